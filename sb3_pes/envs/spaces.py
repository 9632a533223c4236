"""Observations as flat float64 rows, and the number of outputs that an action needs."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

_PLAIN_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_NAMES = "Box, Discrete, MultiDiscrete or MultiBinary"


def parts_of(space: spaces.Space) -> dict[Any, spaces.Space]:
    """Those of a Dict or a Tuple, by their keys. Any other space has none."""
    if isinstance(space, spaces.Tuple):
        return dict(enumerate(space.spaces))
    return space.spaces if isinstance(space, spaces.Dict) else {}


def check_spaces(space: spaces.Space, action_space: spaces.Space) -> None:
    if not all(isinstance(part, _PLAIN_SPACES) for part in parts_of(space).values() or [space]):
        raise ValueError(f"Observations must be {_NAMES}, or a Dict or a Tuple of them, got {space}")
    if not isinstance(action_space, _PLAIN_SPACES):
        raise ValueError(f"The action space must be {_NAMES}, got {action_space}")


def is_supported(space: spaces.Space, action_space: spaces.Space) -> bool:
    try:
        check_spaces(space, action_space)
    except ValueError:
        return False
    return True


def is_continuous(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating)


def choices(space: spaces.Space) -> list[tuple[int, int]]:
    """For each number of a Discrete or a MultiDiscrete space: its first value, and how many it has."""
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return []
    sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return list(zip(np.ravel(space.start).tolist(), np.ravel(sizes).tolist(), strict=True))


def n_outputs(action_space: spaces.Space) -> int:
    return int(spaces.flatdim(action_space))


def flatten(space: Any, observations: Any) -> np.ndarray:
    """One row per observation, laid out as `gymnasium.spaces.flatten` does: discrete values become one-hot."""
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return np.asarray(observations, dtype=np.float64).reshape(-1, math.prod(space.shape))
    if parts := parts_of(space):
        return np.concatenate([flatten(part, observations[key]) for key, part in parts.items()], axis=1)
    sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
    values = np.reshape(observations, (-1, len(sizes))).astype(np.int64) - np.ravel(space.start)
    if ((values < 0) | (values >= sizes)).any():
        raise ValueError(f"The observation {observations!r} is outside {space}")
    return np.concatenate([values[:, [index]] == np.arange(size) for index, size in enumerate(sizes)], axis=1).astype(float)


def map_parts(space: spaces.Space, function: Any) -> Any:
    """A Dict's or a Tuple's value, from `function(key, part)`."""
    values = {key: function(key, part) for key, part in parts_of(space).items()}
    return tuple(values.values()) if isinstance(space, spaces.Tuple) else values


def unflatten(space: Any, rows: np.ndarray) -> Any:
    """A batch of observations, from `flatten`'s rows."""
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return rows.astype(space.dtype).reshape(-1, *space.shape)
    if parts := parts_of(space):
        columns = iter(np.split(rows, np.cumsum([spaces.flatdim(part) for part in parts.values()])[:-1], axis=1))
        return map_parts(space, lambda _, part: unflatten(part, next(columns)))
    ends = np.cumsum([size for _, size in choices(space)])
    values = np.column_stack([part.argmax(1) for part in np.split(rows, ends[:-1], axis=1)])
    return (values.reshape(-1, *space.shape) + space.start).astype(space.dtype)


def row_of(space: spaces.Space, batch: Any, index: int) -> Any:
    return map_parts(space, lambda key, _: batch[key][index]) if parts_of(space) else batch[index]
