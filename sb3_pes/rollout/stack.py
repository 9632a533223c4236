"""A VecEnv's layers: the wrappers whose work a rollout does for them, and the envs beneath."""

import contextlib
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecMonitor, VecNormalize

from sb3_pes.rollout.batch import Batch
from sb3_pes.sim.vec_env import BatchedVecEnv
from sb3_pes.wrappers import horizon_of, wrappers_of


def _write(monitor: Monitor | VecMonitor, returns: np.ndarray, lengths: np.ndarray, end_times: np.ndarray) -> None:
    seconds = end_times - monitor.t_start
    if isinstance(monitor, VecMonitor):
        monitor.episode_count += len(returns)
    else:
        monitor.episode_returns += returns.tolist()
        monitor.episode_lengths += lengths.tolist()
        monitor.episode_times += seconds.tolist()
        monitor.total_steps += int(lengths.sum())
    if monitor.results_writer is not None:
        # One write for the batch: `write_row` flushes every line, which costs more than simulating the episode.
        rows = np.column_stack([returns, lengths, seconds]).ravel().tolist()
        monitor.results_writer.file_handler.write("%.6f,%d,%.6f\r\n" * len(returns) % tuple(rows))
        monitor.results_writer.file_handler.flush()


class EnvStack:
    """`venv` with its outer `VecNormalize` and `VecMonitor` peeled off."""

    def __init__(self, venv: VecEnv) -> None:
        self.normalize: VecNormalize | None = None
        self._vec_monitors: list[VecMonitor] = []
        core: Any = venv
        while True:
            if type(core) is VecNormalize and self.normalize is None and isinstance(core.observation_space, spaces.Box):
                self.normalize = core
            elif type(core) is VecMonitor and not core.info_keywords:
                self._vec_monitors.append(core)
            else:
                break
            core = core.venv
        self.core: VecEnv = core

    @property
    def envs(self) -> list[gym.Env]:
        """The Gymnasium envs, if nothing else stands in between."""
        core: Any = self.core
        return core.envs if type(core) is DummyVecEnv else [core.template] if type(core) is BatchedVecEnv else []

    def layout(self) -> list[tuple[list[gym.Wrapper], gym.Env, int | None]]:
        """Changes when a wrapper, an env or a horizon does."""
        return [(wrappers_of(env), env.unwrapped, horizon_of(env)) for env in self.envs]

    def _monitors(self, env: gym.Env) -> list[Monitor]:
        return [wrapper for wrapper in wrappers_of(env) if isinstance(wrapper, Monitor)]

    def record(self, batch: Batch, env_indices: np.ndarray | None) -> None:
        """Enter the episodes in the monitors that didn't see them; `env_indices` is None if the envs were stepped."""
        columns = batch.returns, batch.lengths, batch.end_times
        for vec_monitor in self._vec_monitors:
            _write(vec_monitor, *columns)
        if env_indices is not None:
            for index, env in enumerate(self.envs):
                for monitor in self._monitors(env):
                    _write(monitor, *(column[env_indices == index] for column in columns))

    @contextlib.contextmanager
    def unrecorded(self) -> Iterator[None]:
        """Episodes played meanwhile leave no trace in the envs' monitors."""
        blank = {"results_writer": None, "total_steps": 0}
        monitors = [monitor for env in getattr(self.core.unwrapped, "envs", ()) for monitor in self._monitors(env)]
        saved = []
        for monitor in monitors:
            fresh: dict[str, Any] = blank | {name: [] for name in ("episode_returns", "episode_lengths", "episode_times")}
            saved.append({name: getattr(monitor, name) for name in fresh})
            vars(monitor).update(fresh)
        try:
            yield
        finally:
            for monitor, state in zip(monitors, saved, strict=True):
                vars(monitor).update(state)
