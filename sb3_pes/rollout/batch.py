"""What is to be played, and what came of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from sb3_pes import checks
from sb3_pes.envs.stack import Records
from sb3_pes.errors import DivergenceError, LimitError
from sb3_pes.policy.controller import Controller, Normalizer
from sb3_pes.policy.statistics import Moments, before_the_runaway
from sb3_pes.policy.white_noise import NOISES, WhiteNoise
from sb3_pes.sim.choice import BACKENDS
from sb3_pes.trace.heap import Place

# The estimators hold about this many copies of a batch at once.
_WORKING_COPIES = 4

type Info = dict[str, Any]


def check_finite(observations: np.ndarray, rewards: np.ndarray) -> None:
    for name, values in (("observation", observations), ("reward", rewards)):
        if not np.isfinite(values).all():
            raise DivergenceError(f"The env returned a NaN or infinite {name}.")


def mirror(noise: np.ndarray, n_episodes: int, axis: int) -> np.ndarray:
    """One draw per group, extended to one per episode: a group's second episode gets the opposite noise."""
    missing = n_episodes - noise.shape[axis]
    return np.concatenate([noise, -noise[(slice(None),) * axis + (slice(missing),)]], axis=axis) if missing else noise


@dataclass(frozen=True)
class Plan:
    """`n_episodes` episodes. Episode `e` is in group `e % n_groups`; a group's episodes share their reset."""

    controller: Controller
    theta: np.ndarray  # one for all episodes, or one row each
    n_episodes: int
    n_groups: int
    gamma: float
    rng: np.random.Generator  # for resets and action noise
    turn: int  # rotates the groups over the envs, so that each env gets its share in the long run
    action_sigma: np.ndarray | None = None
    theta_noise: np.ndarray | None = None
    white_noise: WhiteNoise = NOISES["gaussian"]
    keeps_last_inputs: bool = False  # in the batch
    discounts_runaways: bool = False  # in the batch's moments
    watch: Callable[[np.ndarray, np.ndarray], None] | None = None  # is shown the observations and actions of real envs

    @property
    def groups(self) -> np.ndarray:
        return np.arange(self.n_episodes) % self.n_groups

    def env_indices(self, n_envs: int) -> np.ndarray:
        return (self.groups + self.turn * self.n_groups) % n_envs

    @property
    def centre(self) -> np.ndarray | float:
        """Observations are summed relative to this, which keeps their variance accurate."""
        return 0.0 if self.controller.normalizer is None else self.controller.normalizer.mean


class Steps(NamedTuple):
    """Axes (step, episode, ...). Inputs and rewards are zero past an episode's end."""

    inputs: np.ndarray  # what the network saw
    noise: np.ndarray
    rewards: np.ndarray


@dataclass
class Batch:
    """The episodes of one iteration. `steps` is kept only for action noise, and only until the next batch."""

    returns: np.ndarray
    discounted_returns: np.ndarray
    lengths: np.ndarray
    observations: Moments
    steps: Steps | None
    final_infos: Sequence[Info]
    successes: np.ndarray  # NaN where the env doesn't say
    records: list[Records] = field(default_factory=list)  # for the env's recorders, if they missed the episodes
    counts: dict[Place, np.ndarray] = field(default_factory=dict)  # likewise for the env's own counters
    last_inputs: np.ndarray | None = None  # what the network would see next; NaN after a termination
    were_stepped: bool = False  # whether the episodes were played on real envs
    end_times: np.ndarray = field(default_factory=lambda: np.zeros(0))

    @property
    def alive(self) -> np.ndarray:
        """Whether each episode was still running, with axes (step, episode)."""
        return np.arange(self.lengths.max())[:, None] < self.lengths

    def normalize_inputs(self, normalizer: Normalizer) -> None:
        if self.steps is not None:
            self.steps.inputs[self.alive] = normalizer(self.steps.inputs[self.alive])
        if self.last_inputs is not None:
            self.last_inputs = normalizer(self.last_inputs)

    def episode_infos(self, start_time: float, first: int = 0) -> list[Info]:
        """`Monitor`'s record of each episode from `first` on: the env's own, if it has one."""
        returns, lengths, keywords = self.records[0] if self.records else (self.returns, self.lengths, {})
        if not lengths.all():
            returns, lengths, keywords = self.returns, self.lengths, {}
        columns = (column[first:].tolist() for column in (returns, lengths.astype(int), self.end_times - start_time))
        records = [{"r": total, "l": length, "t": seconds} for total, length, seconds in zip(*columns, strict=True)]
        for name, values in keywords.items():
            for record, value in zip(records, values[first:], strict=True):
                record[name] = value
        if self.were_stepped:
            return [info.get("episode", record) for info, record in zip(self.final_infos[first:], records, strict=True)]
        return records


def moments(plan: Plan, sums: np.ndarray, squares: np.ndarray, last: np.ndarray, lengths: np.ndarray) -> Moments:
    """The batch's observation moments, from each episode's sums and last observation, all about `plan.centre`."""
    count = int(lengths.sum())
    offset = sums.sum(axis=0) / count
    seen = Moments(plan.centre + offset, np.maximum(squares.sum(axis=0) / count - offset * offset, 0), count)
    if not plan.discounts_runaways or count != len(lengths) * lengths.max():
        return seen
    return before_the_runaway(seen, plan.centre, np.einsum("ef,ef->f", last, last) / len(last), lengths[0])


@dataclass(frozen=True, kw_only=True)
class RolloutSettings(checks.Record):
    """How many episodes are played, where, and within which limits."""

    n_episodes: int = checks.setting(16, checks.count)  # N, for each iteration
    backend: str = checks.setting("auto", checks.one_of, choices=BACKENDS)  # a named one that can't serve raises
    compile_contacts: bool | None = checks.setting(None, checks.flag)  # False keeps geoms that can touch on `mujoco`
    ray_workers: int = checks.setting(0, checks.count, minimum=0)  # spread the episodes over so many Ray workers
    max_episode_length: int = checks.setting(100_000, checks.count)  # a longer episode raises LimitError
    max_batch_mb: float = checks.setting(4096, checks.positive)  # and so does a larger batch

    def _too_big(self, what: str) -> LimitError:
        excess = f"A batch of n_episodes={self.n_episodes} {what} needs more than max_batch_mb={self.max_batch_mb:g}."
        return LimitError(f"{excess} Use fewer or shorter episodes, or raise max_batch_mb.")

    def check_episodes(self, numbers_each: int) -> None:
        if 8 * _WORKING_COPIES * self.n_episodes * numbers_each > self.max_batch_mb * 2**20:
            raise self._too_big(f"with {numbers_each} numbers each")

    def longest(self, plan: Plan) -> int:
        """The most steps that an episode of the plan may take."""
        if plan.action_sigma is None:
            return self.max_episode_length
        width = plan.controller.n_inputs + len(plan.action_sigma) + 1
        return min(self.max_episode_length, int(self.max_batch_mb * 2**20) // (8 * _WORKING_COPIES * plan.n_episodes * width))

    def exceeded(self, plan: Plan) -> LimitError:
        if self.longest(plan) < self.max_episode_length:
            return self._too_big(f"that last over {self.longest(plan)} steps")
        return LimitError(
            f"An episode has not ended after max_episode_length={self.max_episode_length} steps. "
            "Give the env a time limit (max_episode_steps), or raise max_episode_length."
        )
