"""Observations as flat float64 rows, and the number of outputs that an action needs."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

_OBSERVATION_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def check_spaces(space: spaces.Space, action_space: spaces.Space) -> None:
    parts = space.values() if isinstance(space, spaces.Dict) else [space]
    if not all(isinstance(part, _OBSERVATION_SPACES) for part in parts):
        raise ValueError(f"Observations must be Box, Discrete, MultiDiscrete, MultiBinary or a Dict of them, got {space}")
    if not isinstance(action_space, spaces.Box | spaces.Discrete):
        raise ValueError(f"The action space must be Box or Discrete, got {action_space}")
    if isinstance(action_space, spaces.Box) and not np.issubdtype(action_space.dtype, np.floating):
        raise ValueError(f"A Box action space must hold floats, got {action_space}")


def is_supported(space: spaces.Space, action_space: spaces.Space) -> bool:
    try:
        check_spaces(space, action_space)
    except ValueError:
        return False
    return True


def n_outputs(action_space: Any) -> int:
    return int(action_space.n) if isinstance(action_space, spaces.Discrete) else math.prod(action_space.shape)


def flatten(space: Any, observations: Any) -> np.ndarray:
    """One row per observation, laid out as `gymnasium.spaces.flatten` does: discrete values become one-hot."""
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return np.asarray(observations, dtype=np.float64).reshape(-1, math.prod(space.shape))
    if isinstance(space, spaces.Dict):
        return np.concatenate([flatten(part, observations[key]) for key, part in space.items()], axis=1)
    sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
    values = np.reshape(observations, (-1, len(sizes))).astype(np.int64) - np.ravel(space.start)
    if ((values < 0) | (values >= sizes)).any():
        raise ValueError(f"The observation {observations!r} is outside {space}")
    return np.concatenate([values[:, [index]] == np.arange(size) for index, size in enumerate(sizes)], axis=1).astype(float)


def unflatten(space: Any, rows: np.ndarray) -> Any:
    """A batch of observations, from `flatten`'s rows."""
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return rows.astype(space.dtype).reshape(-1, *space.shape)
    if isinstance(space, spaces.Dict):
        parts = np.split(rows, np.cumsum([spaces.flatdim(part) for part in space.values()])[:-1], axis=1)
        return {key: unflatten(part, each) for (key, part), each in zip(space.items(), parts, strict=True)}
    sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
    values = np.column_stack([part.argmax(1) for part in np.split(rows, np.cumsum(sizes)[:-1], axis=1)])
    return (values.reshape(-1, *space.shape) + space.start).astype(space.dtype)
