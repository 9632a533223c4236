"""Episodes on real envs, by ordinary stepping. Each env has a quota, so short episodes are not over-sampled."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from sb3_pes.envs.spaces import flatten
from sb3_pes.policy.controller import Law, encode
from sb3_pes.rollout.batch import Batch, Info, Plan, RolloutSettings, Steps, check_finite, moments
from sb3_pes.rollout.pools import Ended, GymPool, VecPool

# Steps are buffered and accounted for in blocks, which keeps NumPy calls out of the stepping loop.
_BLOCK = 256


def _add_in_order(total: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """total + terms[0] + terms[1] + …, so that a sum doesn't depend on where blocks end."""
    return np.concatenate([np.broadcast_to(total, terms[:1].shape), terms]).cumsum(axis=0)[-1].copy()


class Episode:
    """One episode's running totals. Its reset and its noise follow from its seed alone."""

    def __init__(self, plan: Plan, index: int, seed: int) -> None:
        self.index, self.seed, self.length = index, seed, 0
        self._sign = 1.0 if index < plan.n_groups else -1.0
        self._rng = None if plan.action_sigma is None else np.random.default_rng([seed, 1])
        self.total = self.discounted = self.obs_sum = self.obs_squares = np.zeros(())
        self.blocks: list[Steps] = []
        self.final_info: Info = {}
        self.last_inputs = np.full(plan.controller.n_inputs, np.nan)

    def draw_noise(self, plan: Plan, shape: tuple[int, ...]) -> np.ndarray:
        return np.zeros(shape) if self._rng is None else self._sign * plan.white_noise.draw(self._rng, shape)

    def add(self, plan: Plan, features: np.ndarray, noise: np.ndarray, rewards: np.ndarray) -> None:
        check_finite(features, rewards)  # at once, since such an episode may never end
        if self._rng is not None:
            self.blocks.append(Steps(plan.controller.law(plan.theta).inputs(features.copy()), noise.copy(), rewards.copy()))
        centred, discounts = features - plan.centre, plan.gamma ** np.arange(self.length, self.length + len(rewards))
        self.total = _add_in_order(self.total, rewards)
        self.discounted = _add_in_order(self.discounted, discounts * rewards)
        self.obs_sum = _add_in_order(self.obs_sum, centred)
        self.obs_squares = _add_in_order(self.obs_squares, centred * centred)
        self.length, self.obs_last = self.length + len(rewards), centred[-1]


class Round:
    """Plays each slot's queue of episodes. The slots step together, and each step fills a row of the block."""

    def __init__(self, pool: GymPool | VecPool, plan: Plan, queues: dict[int, list[Episode]], limits: RolloutSettings) -> None:
        self._pool, self._plan, self._limits = pool, plan, limits
        self._queues = {slot: deque(queue) for slot, queue in queues.items()}  # each starts with the episode in play
        n_slots, n_inputs = len(pool.features), plan.controller.n_inputs
        self._features, self._rewards = np.zeros((_BLOCK, n_slots, n_inputs)), np.zeros((_BLOCK, n_slots))
        self._noise = np.zeros((_BLOCK, n_slots, 0 if plan.action_sigma is None else len(plan.action_sigma)))
        self._row, self._first_rows = 0, dict.fromkeys(queues, 0)
        self._slot_thetas, self._memory = np.zeros((n_slots, plan.theta.shape[-1])), plan.controller.blank_state(n_slots)

    def play(self) -> None:
        self._pool.start({slot: queue[0].seed for slot, queue in self._queues.items()})
        for slot in self._queues:
            self._open(slot, 0)
        law = self._bind()
        while self._queues:
            ended = self._step(law)
            for slot, info, last_observation in ended:
                self._end_episode(slot, info, last_observation)
            law = self._bind() if ended else law
            if self._row == _BLOCK:
                for slot in self._queues:
                    self._close(slot, steps_to_come=1)
                    self._open(slot, 0)
                self._row = 0

    def _open(self, slot: int, row: int) -> None:
        """Prepare the block from `row` on for the slot's episode."""
        episode = self._queues[slot][0]
        self._first_rows[slot] = row
        self._noise[row:, slot] = episode.draw_noise(self._plan, self._noise[row:, slot].shape)
        if self._plan.theta.ndim == 2:
            self._slot_thetas[slot] = self._plan.theta[episode.index]

    def _bind(self) -> Law:
        per_slot = self._slot_thetas[0] if len(self._slot_thetas) == 1 else self._slot_thetas
        return self._plan.controller.law(per_slot if self._plan.theta.ndim == 2 else self._plan.theta)

    def _close(self, slot: int, steps_to_come: int) -> None:
        """Hand the rows played since `_open` to the slot's episode."""
        episode, rows = self._queues[slot][0], slice(self._first_rows[slot], self._row)
        if rows.stop > rows.start:
            episode.add(self._plan, self._features[rows, slot], self._noise[rows, slot], self._rewards[rows, slot])
        if episode.length + steps_to_come > self._limits.longest(self._plan):
            raise self._limits.exceeded(self._plan)

    def _step(self, law: Law) -> Ended:
        plan, row, slots = self._plan, self._row, list(self._queues)
        offsets = None if plan.action_sigma is None else plan.action_sigma * self._noise[row]
        self._features[row], _, outputs, self._memory = law.decide(self._pool.features, self._memory, offsets)
        actions, self._row = encode(plan.controller.action_space, outputs), row + 1
        if plan.watch is not None:
            plan.watch(self._pool.features[slots], actions[slots])
        return self._pool.step(slots, actions, self._rewards[row])

    def _end_episode(self, slot: int, info: Info, last_observation: Any) -> None:
        self._close(slot, steps_to_come=0)
        plan, episode = self._plan, self._queues[slot].popleft()
        if plan.keeps_last_inputs and last_observation is not None:
            features = flatten(plan.controller.observation_space, last_observation)
            episode.last_inputs = plan.controller.law(plan.theta).decide(features.copy(), self._memory[[slot]]).inputs[0]
        episode.final_info, self._memory[slot] = info, 0
        if self._queues[slot]:
            self._pool.restart(slot, self._queues[slot][0].seed)
            self._open(slot, self._row)
        else:
            del self._queues[slot]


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
    observations = moments(plan, column("obs_sum"), column("obs_squares"), column("obs_last"), lengths)
    infos = [each.final_info for each in episodes]
    successes = np.array([np.mean(each) if (each := info.get("is_success")) is not None else np.nan for info in infos], float)
    batch = Batch(column("total"), column("discounted"), lengths, observations, steps, infos, successes, were_stepped=True)
    batch.last_inputs = column("last_inputs") if plan.keeps_last_inputs else None
    return batch


def play_stepped(pool: GymPool | VecPool, plan: Plan, limits: RolloutSettings) -> Batch:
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
        Round(pool, plan, queues, limits).play()
    return collect(plan, episodes)
