"""Observations as a user passes them to a policy, turned into rows of features."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import maybe_transpose
from stable_baselines3.common.utils import is_vectorized_observation

from sb3_pes.envs.spaces import choices, flatten, map_parts, parts_of


def features_of(space: spaces.Space, observation: Any) -> tuple[np.ndarray, bool]:
    """The rows, and whether `observation` is a batch."""
    if isinstance(observation, tuple) and len(observation) == 2 and isinstance(observation[1], dict):
        raise ValueError("predict got the tuple that a Gymnasium reset() returns: use `obs, info = env.reset()`")
    if not (parts := parts_of(space)):
        array = maybe_transpose(np.asarray(observation), space)
        is_batch = is_vectorized_observation(array, space)
        return flatten(space, array), is_batch
    try:
        arrays = map_parts(space, lambda key, part: maybe_transpose(np.asarray(observation[key]), part))
    except KeyError, IndexError, TypeError:
        raise ValueError(f"The observation must have the parts {list(parts)} of {space}, got {observation!r}") from None
    are_batches = [is_vectorized_observation(arrays[key], part) for key, part in parts.items()]
    return flatten(space, arrays), any(are_batches)


def feature_tensor(space: spaces.Space, observations: Any) -> th.Tensor:
    """`flatten`, in operations that torch can trace."""
    if parts := parts_of(space):
        return th.cat([feature_tensor(part, observations[key]) for key, part in parts.items()], dim=1)
    rows = observations.reshape(observations.shape[0], -1)
    if ranges := choices(space):
        columns = [column for column, (_, size) in enumerate(ranges) for _ in range(size)]
        values = [start + offset for start, size in ranges for offset in range(size)]
        rows = rows[:, columns] == th.as_tensor(values, device=rows.device)
    return rows.double()
