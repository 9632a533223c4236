"""The middle and the size of each action, from its bounds."""

import numpy as np
from gymnasium import spaces

from sb3_pes.envs.spaces import n_outputs

# Some envs write "unbounded" as the largest float.
_UNBOUNDED = 1e30


def half_ranges(space: spaces.Space) -> np.ndarray:
    """Infinite for an action that lacks a bound, and 1 for the outputs of a discrete one."""
    if not isinstance(space, spaces.Box):
        return np.ones(n_outputs(space))
    halves = np.ravel(space.high.astype(float) / 2 - space.low.astype(float) / 2)
    return np.where(halves < _UNBOUNDED, halves, np.inf)


def typical_size(space: spaces.Space | None) -> float:
    """The geometric mean of the half ranges that are finite."""
    halves = half_ranges(space) if isinstance(space, spaces.Box) else np.zeros(0)
    halves = halves[(halves > 0) & (halves < np.inf)]
    return float(np.exp(np.log(halves).mean())) if len(halves) else 1.0


def middles(space: spaces.Space) -> np.ndarray:
    """Where a new policy starts. For an action that lacks a bound, that is as near to zero as it can be."""
    if not isinstance(space, spaces.Box):
        return np.zeros(n_outputs(space))
    low, high, is_bounded = space.low.ravel().astype(float), space.high.ravel().astype(float), half_ranges(space) < np.inf
    return np.where(is_bounded, np.where(is_bounded, low, 0) / 2 + np.where(is_bounded, high, 0) / 2, np.clip(0.0, low, high))
