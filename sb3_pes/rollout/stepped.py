"""Episodes on real envs, by ordinary stepping. Each env has a quota, so short episodes are not over-sampled."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sb3_pes.rollout.batch import Batch, Limits, Plan, Steps, check_finite, moments
from sb3_pes.rollout.pools import GymPool, VecPool

# Steps are buffered and accounted for in blocks, which keeps NumPy calls out of the stepping loop.
_BLOCK = 256


class Episode:
    """One episode's running totals. Its reset and its noise follow from its seed alone."""

    def __init__(self, plan: Plan, index: int, seed: int) -> None:
        self.index, self.seed = index, seed
        self._sign = 1.0 if index < plan.n_groups else -1.0
        self._rng = None if plan.action_sigma is None else np.random.default_rng([seed, 1])
        self.length, self.total, self.discounted = 0, 0.0, 0.0
        self.obs_sum: Any = 0.0
        self.obs_squares: Any = 0.0
        self.blocks: list[Steps] = []
        self.final_info: dict[str, Any] = {}

    def noise(self, shape: tuple[int, ...]) -> np.ndarray:
        assert self._rng is not None
        return self._sign * self._rng.standard_normal(shape)

    def add(self, plan: Plan, features: np.ndarray, noise: np.ndarray, rewards: np.ndarray) -> None:
        features, rewards = features.copy(), rewards.copy()
        check_finite(features, rewards)  # at once, since such an episode may never end
        if self._rng is not None:
            self.blocks.append(Steps(plan.controller.inputs(features), noise.copy(), rewards))
        # Running sums in step order, so that the totals don't depend on where blocks end.
        centred, discounts = features - plan.centre, plan.gamma ** np.arange(self.length, self.length + len(rewards))
        terms = (rewards.copy(), discounts * rewards, centred, centred * centred)
        for name, values in zip(("total", "discounted", "obs_sum", "obs_squares"), terms, strict=True):
            values[:1] += getattr(self, name)
            setattr(self, name, values.cumsum(axis=0)[-1].copy())
        self.length += len(rewards)


def play_queues(pool: GymPool | VecPool, plan: Plan, queues: dict[int, list[Episode]], limits: Limits) -> None:
    """Play each slot's episodes in turn."""
    controller, sigma, longest = plan.controller, plan.action_sigma, limits.longest(plan)
    n_slots, n_inputs = pool.features.shape
    features, rewards = np.zeros((_BLOCK, n_slots, n_inputs)), np.zeros((_BLOCK, n_slots))
    noise = np.zeros((_BLOCK, n_slots, 0 if sigma is None else len(sigma)))
    offsets = noise.copy()
    theta = plan.theta if plan.theta.ndim == 1 else np.zeros((n_slots, plan.theta.shape[1]))
    waiting = {slot: iter(queue) for slot, queue in queues.items()}
    playing = {slot: next(queue) for slot, queue in waiting.items()}
    since = dict.fromkeys(playing, 0)

    def prepare(slot: int, row: int) -> None:
        since[slot] = row
        if sigma is not None:
            noise[row:, slot] = playing[slot].noise(noise[row:, slot].shape)
            offsets[row:, slot] = sigma * noise[row:, slot]
        if theta.ndim == 2:
            theta[slot] = plan.theta[playing[slot].index]

    def account(slot: int, row: int, ended: bool) -> None:
        if row > since[slot]:
            playing[slot].add(plan, *(array[since[slot] : row, slot] for array in (features, noise, rewards)))
        if playing[slot].length > longest - (not ended):
            raise limits.exceeded(plan)

    pool.start({slot: episode.seed for slot, episode in playing.items()})
    row, slots = 0, list(playing)
    for slot in slots:
        prepare(slot, row)
    network = controller.network.bind(theta[0] if theta.ndim == 2 and n_slots == 1 else theta)
    while slots:
        features[row] = pool.features
        outputs = network(controller.inputs(pool.features))
        if sigma is not None:
            outputs += offsets[row]
        actions = controller.actions(outputs)
        if plan.watch_actions is not None:
            plan.watch_actions(actions[slots])
        ended = pool.step(slots, actions, rewards[row])
        row += 1
        for slot, info in ended:
            account(slot, row, ended=True)
            playing[slot].final_info = {key: info[key] for key in ("episode", "is_success") if key in info}
            if (episode := next(waiting[slot], None)) is None:
                slots.remove(slot)
            else:
                playing[slot] = episode
                pool.restart(slot, episode.seed)
                prepare(slot, row)
                network = controller.network.bind(theta[0] if theta.ndim == 2 and n_slots == 1 else theta)
        if row == _BLOCK:
            for slot in slots:
                account(slot, row, ended=False)
                prepare(slot, 0)
            row = 0


def new_episodes(plan: Plan) -> list[Episode]:
    seeds = plan.rng.integers(2**31, size=plan.n_groups)[plan.groups]
    return [Episode(plan, index, seed) for index, seed in enumerate(seeds.tolist())]


def collect(plan: Plan, episodes: Sequence[Episode]) -> Batch:
    def column(name: str) -> np.ndarray:
        return np.array([getattr(episode, name) for episode in episodes])

    lengths, steps = column("length"), None
    if plan.action_sigma is not None:
        steps = Steps(*(np.zeros((lengths.max(), len(episodes), *part.shape[1:])) for part in episodes[0].blocks[0]))
        for episode in episodes:
            for array, parts in zip(steps, zip(*episode.blocks, strict=True), strict=True):
                array[: episode.length, episode.index] = np.concatenate(parts)
    observations = moments(plan, column("obs_sum"), column("obs_squares"), lengths)
    return Batch(column("total"), column("discounted"), lengths, observations, steps, [each.final_info for each in episodes])


def play_stepped(pool: GymPool | VecPool, plan: Plan, limits: Limits) -> Batch:
    episodes, n_slots = new_episodes(plan), len(pool.features)
    slots, passes = plan.env_indices(n_slots), [episodes]
    if isinstance(pool, VecPool) and n_slots >= plan.n_episodes:
        slots = (np.arange(plan.n_episodes) + plan.turn * plan.n_episodes) % n_slots
    elif isinstance(pool, VecPool) and plan.n_groups < plan.n_episodes:
        # Seeded alike, a second pass meets the same resets.
        passes = [episodes[: plan.n_groups], episodes[plan.n_groups :]]
    for chosen in passes:
        queues: dict[int, list[Episode]] = {}
        for episode in chosen:
            queues.setdefault(int(slots[episode.index]), []).append(episode)
        play_queues(pool, plan, queues, limits)
    return collect(plan, episodes)
