"""A VecEnv's layers: the wrappers whose work a rollout does for them, and the envs beneath."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import RecordEpisodeStatistics
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper, VecMonitor, VecNormalize

from sb3_pes.envs.normalization import Normalization
from sb3_pes.envs.wrappers import monitors_of, recorders_of

MAX_KEPT_EPISODES = 100_000


class StandInVecEnv(VecEnv):
    """A VecEnv that simulates copies of `envs`."""

    envs: list[gym.Env]


class Records(NamedTuple):
    """What a recorder notes of some episodes. One that didn't end where the recorder sits has length 0."""

    returns: np.ndarray
    lengths: np.ndarray
    keywords: dict[str, Any]

    def of(self, chosen: np.ndarray) -> Records:
        keywords = {name: list(itertools.compress(values, chosen)) for name, values in self.keywords.items()}
        return Records(self.returns[chosen], self.lengths[chosen], keywords)


def _write(recorder: Any, records: Records, end_times: np.ndarray) -> None:
    returns, lengths = records.returns.tolist(), records.lengths.astype(int).tolist()
    if isinstance(recorder, RecordEpisodeStatistics):
        recorder.return_queue.extend(returns)
        recorder.length_queue.extend(lengths)
        recorder.time_queue.extend(np.diff(end_times, prepend=end_times[:1]).tolist())
        recorder.episode_count += len(returns)
        return
    seconds = (end_times - recorder.t_start).tolist()
    if isinstance(recorder, VecMonitor):
        recorder.episode_count += len(returns)
    else:
        recorder.episode_returns += returns
        recorder.episode_lengths += lengths
        recorder.episode_times += seconds
        recorder.total_steps += sum(lengths)
    if (writer := recorder.results_writer) is None:
        return
    # One write for the batch: `write_row` flushes every line, which costs more than simulating the episode.
    if records.keywords:
        columns = {"r": np.round(returns, 6), "l": lengths, "t": np.round(seconds, 6), **records.keywords}
        writer.logger.writerows(dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    else:
        rows = itertools.chain.from_iterable(zip(returns, lengths, seconds, strict=True))
        writer.file_handler.write("%.6f,%d,%.6f\r\n" * len(returns) % tuple(rows))
    writer.file_handler.flush()


def write_records(env: gym.Env, records: Sequence[Records], end_times: np.ndarray, chosen: np.ndarray) -> None:
    """Enter the `chosen` episodes in the env's recorders, which missed them."""
    for recorder, noted in zip(recorders_of(env), records, strict=True):
        has_ended = chosen & (noted.lengths > 0)
        _write(recorder, noted.of(has_ended), end_times[has_ended])


def trim_monitors(env: gym.Env) -> None:
    """Their lists would take gigabytes in a long run. Their files and totals stay whole."""
    for monitor in monitors_of(env):
        for column in (monitor.episode_returns, monitor.episode_lengths, monitor.episode_times):
            del column[:-MAX_KEPT_EPISODES]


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
        while isinstance(venv, VecEnvWrapper):
            venv = venv.venv
        self.bottom: Any = venv  # beneath an adapter, this need not be a VecEnv

    @property
    def envs(self) -> list[gym.Env]:
        """The Gymnasium envs, if nothing else stands in between."""
        return self.core.envs if type(self.core) is DummyVecEnv or isinstance(self.core, StandInVecEnv) else []

    def record(self, returns: np.ndarray, lengths: np.ndarray, end_times: np.ndarray) -> None:
        """Enter episodes in the `VecMonitor`s, which rollouts bypass."""
        for vec_monitor in self._vec_monitors:
            _write(vec_monitor, Records(returns, lengths, {}), end_times)

    @contextlib.contextmanager
    def unrecorded(self) -> Iterator[None]:
        """Episodes played meanwhile leave no trace in the envs' monitors."""
        with contextlib.ExitStack() as stack:
            for monitor in (each for env in getattr(self.bottom, "envs", ()) for each in monitors_of(env)):
                blank: dict[str, object] = {name: [] for name in ("episode_returns", "episode_lengths", "episode_times")}
                blank |= {"results_writer": None, "total_steps": 0}
                stack.callback(vars(monitor).update, {name: getattr(monitor, name) for name in blank})
                vars(monitor).update(blank)
            yield
