"""All that is known about `VecNormalize`."""

import contextlib
import copy
from collections.abc import Iterator, Sequence
from typing import Any, TypedDict

import numpy as np
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize


class VecStatistics(TypedDict):
    """The attributes by which a `VecNormalize` normalises observations."""

    obs_rms: Any  # a RunningMeanStd, or a dict of them
    epsilon: float
    clip_obs: float


def coefficients(statistics: VecStatistics, shape: tuple[int, ...] | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean, scale and limit that do the same to flattened observations of this shape."""
    running = statistics["obs_rms"]
    if isinstance(running, dict) or running.mean.shape != shape:
        raise ValueError(
            "The model's VecNormalize is over Dict observations or beneath another wrapper, so its statistics "
            "can't be folded into the controller: train with normalize_obs instead"
        )
    mean = running.mean.ravel()
    return mean, 1 / np.sqrt(running.var.ravel() + statistics["epsilon"]), np.full_like(mean, statistics["clip_obs"])


class Normalization:
    """The `VecNormalize` in a VecEnv. Without one, nothing here has any effect."""

    def __init__(self, venv: VecEnv | None) -> None:
        self._wrapper: Any = None if venv is None else unwrap_vec_normalize(venv)
        self._pending: RunningMeanStd | dict[str, RunningMeanStd] | None = None

    @property
    def statistics(self) -> VecStatistics | None:
        wrapper = self._wrapper
        if wrapper is None or not wrapper.norm_obs:
            return None
        return VecStatistics(obs_rms=wrapper.obs_rms, epsilon=wrapper.epsilon, clip_obs=wrapper.clip_obs)

    @property
    def learns(self) -> bool:
        return self.statistics is not None and self._wrapper.training

    @property
    def is_blank(self) -> bool:
        return self.learns and self._wrapper.obs_rms.count < 1

    def normalize(self, observation: Any) -> Any:
        return observation if self._wrapper is None else self._wrapper.normalize_obs(observation)

    def restore(self, statistics: VecStatistics | None) -> None:
        if statistics is not None and self.statistics is not None:
            vars(self._wrapper).update(copy.deepcopy(statistics))

    def add(self, mean: np.ndarray, var: np.ndarray, count: int) -> None:
        """Take in the moments of observations that bypassed the wrapper."""
        if self.learns:
            running = self._wrapper.obs_rms
            running.update_from_moments(mean.reshape(running.mean.shape), var.reshape(running.mean.shape), count)

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        """Fixed statistics and raw rewards. What `note` is shown meanwhile waits for `commit`."""
        self._pending = copy.deepcopy(self._wrapper.obs_rms) if self.learns else None
        with contextlib.ExitStack() as stack:
            for name in () if self._wrapper is None else ("training", "norm_reward"):
                stack.callback(setattr, self._wrapper, name, getattr(self._wrapper, name))
                setattr(self._wrapper, name, False)
            yield

    def note(self, indices: Sequence[int]) -> None:
        """Count the latest observations of these envs."""
        if isinstance(self._pending, dict):
            for key, running in self._pending.items():
                running.update(self._wrapper.old_obs[key][indices])
        elif self._pending is not None:
            self._pending.update(self._wrapper.old_obs[indices])

    def commit(self) -> None:
        if self._pending is not None:
            self._wrapper.obs_rms = self._pending
