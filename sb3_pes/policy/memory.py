"""What a policy remembers of its episode. It runs on NumPy's arrays and on a kernel's symbols, with a row for each env."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from sb3_pes import checks
from sb3_pes.envs.spaces import n_outputs
from sb3_pes.policy.units import half_ranges, middles

type Array = Any  # a NumPy array, a torch tensor or a kernel's symbols

# An observation whose mean is this many standard deviations from zero is no error signal, and its sum only tells the time.
_MAX_OFFSET_OF_AN_ERROR = 5


class Parts[T](NamedTuple):
    """A policy's features, in their order. The newest difference and the newest action come first."""

    observations: T
    sums: T
    differences: T
    actions: T
    hidden: T


@dataclass(frozen=True)
class Memory:
    """The state is zero at a reset. It is a flag for having started, and then what the next features are made from.

    Earlier observations enter as their differences, which tell far more for their size than near copies would.

    :param depth: how many steps back it reaches
    :param n_hidden: how many units of the network's first layer it feeds back
    """

    n_observations: int
    action_space: spaces.Space
    depth: int
    has_sums: bool = False
    n_hidden: int = 0

    @staticmethod
    def check(name: str, value: object) -> str | int:
        try:
            return "pid" if value == "pid" else checks.count(name, value)
        except ValueError:
            raise ValueError(f"{name} must be 'pid', or a number of steps from 1 up, got {value!r}") from None

    @cached_property
    def columns(self) -> Parts[slice]:
        n, n_actions = self.n_observations, n_outputs(self.action_space)
        ends = np.cumsum([0, n, n * self.has_sums, n * self.depth, n_actions * self.depth, self.n_hidden]).tolist()
        return Parts(*map(slice, ends[:-1], ends[1:], strict=True))

    @property
    def n_features(self) -> int:
        return self.columns.hidden.stop

    @property
    def size(self) -> int:
        return 1 + self.n_features

    @cached_property
    def _idle_actions(self) -> np.ndarray:
        """What the actions before an episode count as."""
        return np.tile(middles(self.action_space), self.depth)

    def _split(self, features: Array) -> Parts[Array]:
        return Parts(*(features[:, columns] for columns in self.columns))

    def recall(self, observations: Array, state: Array) -> Array:
        """The features."""
        has_started, before = state[:, :1] > 0, self._split(state[:, 1:])
        sums = before.sums + observations if self.has_sums else before.sums
        difference = np.where(has_started, observations - before.observations, 0.0)
        older_differences = before.differences[:, : -self.n_observations]
        actions = before.actions + self._idle_actions
        return np.concatenate([observations, sums, difference, older_differences, actions, before.hidden], axis=1)

    def remember(self, state: Array, features: Array, action: Array, hidden: Array, holds_sums: Array) -> Array:
        """The next state.

        :param action: as it was taken, flattened like an observation
        :param holds_sums: where a sum is to go without this step's observation
        """
        now = self._split(features)
        sums = np.where(holds_sums, self._split(state[:, 1:]).sums, now.sums) if self.has_sums else now.sums
        actions = np.concatenate([action, now.actions[:, : -action.shape[1]]], axis=1) - self._idle_actions
        parts = [np.ones((len(state), 1)), now.observations, sums, now.differences, actions, hidden[:, : self.n_hidden]]
        return np.concatenate(parts, axis=1)

    def winds_up(self, observations: Array, wanted: Array, sum_gains: Array | None) -> Array:
        """Whether each sum would push an action further beyond its bound. For a network, any that is beyond counts."""
        if not (self.has_sums and isinstance(space := self.action_space, spaces.Box)):
            return False
        excess = wanted - wanted.clip(space.low.ravel().astype(float), space.high.ravel().astype(float))
        if sum_gains is None:
            return abs(excess).sum(axis=1, keepdims=True) > 0
        pushes = excess[:, :, None] * sum_gains * observations[:, None, :]
        return np.maximum(pushes, 0.0).sum(axis=1) > 0

    def useful_features(self, mean: np.ndarray, var: np.ndarray) -> np.ndarray:
        """All but those that could grow without end: the sums of offsets, and the actions that nothing clips."""
        is_useful, own = np.ones(self.n_features, bool), self.columns.observations
        is_useful[self.columns.actions] = np.tile(np.isfinite(half_ranges(self.action_space)), self.depth)
        if self.has_sums:
            is_useful[self.columns.sums] = np.square(mean[own]) <= _MAX_OFFSET_OF_AN_ERROR**2 * var[own]
        return is_useful

    def emphasis(self) -> np.ndarray:
        """How much a network's noise should stir each feature. What is old or drifts would blur what is happening now."""
        by_age = 1 / np.arange(1, self.depth + 1) ** 2
        sizes = [columns.stop - columns.start for columns in self.columns]
        shares = Parts[Any](observations=[1.0], sums=[0.1], differences=by_age, actions=by_age / 2, hidden=[0.2])
        return np.concatenate([np.repeat(each, size // len(each)) for each, size in zip(shares, sizes, strict=True)])

    def features_from_inputs(self) -> np.ndarray:
        """The matrix that gives the features from the inputs that gains refer to. Those have the earlier observations."""
        matrix, n = np.eye(self.n_features), self.n_observations
        for column in range(n, n + n * self.depth) if not self.has_sums else ():
            matrix[column, [column - n, column]] = 1, -1
        return matrix
