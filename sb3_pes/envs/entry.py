"""An env's `reset` and `step` as the tracer enters them, and as the audit runs them: numbers in, numbers out."""

import contextlib
import math
import types
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, RecordEpisodeStatistics
from stable_baselines3.common.monitor import Monitor

from sb3_pes.envs.spaces import flatten
from sb3_pes.envs.wrappers import recorders_of, wrappers_of

type Results = tuple[dict[str, Any], dict[Any, Any]]


def reset(env: gym.Env) -> Results:
    observation, info = env.reset()
    extras: dict[Any, Any] = {}
    extras.update(info)
    return {"obs": flatten(env.observation_space, observation)[0]}, extras


def as_action(space: Any, numbers: np.ndarray) -> Any:
    return np.int64(numbers[0]) if isinstance(space, spaces.Discrete) else numbers.astype(space.dtype).reshape(space.shape)


def step(env: gym.Env, inputs: np.ndarray) -> Results:
    reward: Any  # a number, or an array of one
    observation, reward, terminated, truncated, info = env.step(as_action(env.action_space, inputs))
    results = {
        "obs": flatten(env.observation_space, observation)[0],
        "reward": np.reshape(reward, ()),
        "terminated": bool(terminated),
        "truncated": bool(truncated),
        "success": np.reshape(info.get("is_success", math.nan), ()) if terminated or truncated else np.array(math.nan),
        # Each recorder's return, and its length if the episode has ended there.
        "records": np.reshape([(each._total, each._length * each._has_ended) for each in recorders_of(env)], (-1, 2)),
    }
    extras: dict[Any, Any] = {}
    extras.update(info)
    for index, recorder in enumerate(recorders_of(env)):
        for name in getattr(recorder, "info_keywords", ()):
            extras[index, name] = recorder._keywords.get(name)
    return results, extras


def _pass_step(self: gym.Wrapper, action: Any) -> Any:
    return self.env.step(action)


def _pass_reset(self: gym.Wrapper, **options: Any) -> Any:
    return self.env.reset(**options)


def _count_reset(self: Any, **options: Any) -> Any:
    self._total, self._length, self._has_ended, self._keywords = 0.0, 0, False, {}
    return self.env.reset(**options)


def _count_step(self: Any, action: Any) -> Any:
    observation, reward, terminated, truncated, info = self.env.step(action)
    self._total = getattr(self, "_total", 0.0) + float(np.reshape(reward, ()))
    self._length = getattr(self, "_length", 0) + 1
    self._has_ended = bool(terminated or truncated)
    self._keywords = {name: info[name] for name in getattr(self, "info_keywords", ())} if self._has_ended else {}
    return observation, reward, terminated, truncated, info


# Checkers have nothing to check in compiled code. Recorders only count; their clocks and files are served afterwards.
STAND_INS: dict[Any, Any] = {
    **{cls.step: _pass_step for cls in (OrderEnforcing, PassiveEnvChecker)},
    **{cls.reset: _pass_reset for cls in (OrderEnforcing, PassiveEnvChecker)},
    **{cls.step: _count_step for cls in (Monitor, RecordEpisodeStatistics)},
    **{cls.reset: _count_reset for cls in (Monitor, RecordEpisodeStatistics)},
}


@contextlib.contextmanager
def with_stand_ins(env: gym.Env) -> Iterator[None]:
    """Meanwhile the real env runs what the tracer follows."""
    with contextlib.ExitStack() as stack:
        for wrapper in wrappers_of(env):
            for name in ("step", "reset"):
                if (stand_in := STAND_INS.get(getattr(type(wrapper), name))) and name not in vars(wrapper):
                    vars(wrapper)[name] = types.MethodType(stand_in, wrapper)
                    stack.callback(vars(wrapper).pop, name)
        yield
