"""A VecEnv's layers: the wrappers whose work a rollout does for them, and the envs beneath."""

import contextlib
from collections.abc import Iterator

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecMonitor, VecNormalize

from sb3_pes.envs.normalization import Normalization
from sb3_pes.envs.wrappers import monitors_of


class StandInVecEnv(VecEnv):
    """A VecEnv that simulates copies of `template`."""

    template: gym.Env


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
        self._vec_monitors: list[VecMonitor] = []
        outer = None
        while True:
            if type(venv) is VecNormalize and outer is None and isinstance(venv.observation_space, spaces.Box):
                outer, venv = venv, venv.venv
            elif type(venv) is VecMonitor and not venv.info_keywords:
                self._vec_monitors.append(venv)
                venv = venv.venv
            else:
                break
        self.core = venv
        self.bypassed, self.inner = Normalization(outer), Normalization(venv)

    @property
    def envs(self) -> list[gym.Env]:
        """The Gymnasium envs, if nothing else stands in between."""
        if isinstance(self.core, StandInVecEnv):
            return [self.core.template]
        return self.core.envs if type(self.core) is DummyVecEnv else []

    def record(self, episodes: tuple[np.ndarray, np.ndarray, np.ndarray], env_indices: np.ndarray | None) -> None:
        """Enter returns, lengths and end times in the monitors that missed them. Stepped envs have no `env_indices`."""
        for vec_monitor in self._vec_monitors:
            _write(vec_monitor, *episodes)
        for index, env in enumerate([] if env_indices is None else self.envs):
            for monitor in monitors_of(env):
                _write(monitor, *(column[env_indices == index] for column in episodes))

    @contextlib.contextmanager
    def unrecorded(self) -> Iterator[None]:
        """Episodes played meanwhile leave no trace in the envs' monitors."""
        with contextlib.ExitStack() as stack:
            for monitor in (each for env in getattr(self.core.unwrapped, "envs", ()) for each in monitors_of(env)):
                blank: dict[str, object] = {name: [] for name in ("episode_returns", "episode_lengths", "episode_times")}
                blank |= {"results_writer": None, "total_steps": 0}
                stack.callback(vars(monitor).update, {name: getattr(monitor, name) for name in blank})
                vars(monitor).update(blank)
            yield
