"""An env with another value for one of its arguments or attributes."""

import contextlib
import dataclasses
import functools
import inspect
import operator
import re
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_pes.envs.pickling import pickled
from sb3_pes.envs.stack import EnvStack, StandInVecEnv
from sb3_pes.envs.wrappers import time_limits_of, wrappers_of
from sb3_pes.physics.model import ModelSnapshot
from sb3_pes.trace.twin import twin_of

_SETTINGS = (bool, int, float, str, list, tuple, dict, np.generic, np.ndarray)


def _part(holder: Any, key: str | int) -> Any:
    return holder[key] if isinstance(key, int) or isinstance(holder, dict) else getattr(holder, key)


class _Pinned(gym.Wrapper):
    """Holds an attribute at a value, even one that `reset` draws."""

    def __init__(self, env: gym.Env, name: str, value: object) -> None:
        super().__init__(env)
        self._keys = [int(key) if key.lstrip("-").isdigit() else key for key in re.findall(r"[\w-]+", name)] or [name]
        self._name, self._value = name, value

    def _pin(self) -> None:
        owners = [each for each in (self.unwrapped, *wrappers_of(self.env)) if hasattr(each, str(self._keys[0]))]
        *path, last = self._keys
        holder: Any = functools.reduce(_part, path, (owners or [self.unwrapped])[0])
        _part(holder, last)  # a misspelt name must not become a new attribute
        if isinstance(last, int) or isinstance(holder, dict):
            holder[last] = self._value
        else:
            setattr(holder, last, self._value)

    def reset(self, **options: Any) -> tuple[Any, dict]:
        with contextlib.suppress(AttributeError, LookupError, TypeError):  # the first reset may make it
            self._pin()
        result = self.env.reset(**options)
        try:
            self._pin()
        except (AttributeError, LookupError, TypeError) as error:
            raise ValueError(f"the env has no argument or attribute {self._name!r} that can be set ({error})") from None
        return result


def _carry_edits(edited: Any, fresh: Any, target: Any) -> None:
    """Give `target` what has been changed in a plant since it was made, except where the new argument has a say."""

    def is_same(name: str, other: Any) -> bool:
        return pickled(getattr(fresh, name, None)) == pickled(getattr(other, name, None))

    for name, value in vars(edited).items():
        if isinstance(value, mujoco.MjModel):
            nominal = ModelSnapshot(getattr(fresh, name))
            for field in set(nominal.differences(value)) - set(nominal.differences(getattr(target, name))):
                *path, last = field.split(".")
                setattr(functools.reduce(getattr, path, getattr(target, name)), last, operator.attrgetter(field)(value))
        is_setting = isinstance(value, _SETTINGS) or dataclasses.is_dataclass(value)
        if is_setting and is_same(name, target) and not is_same(name, edited):
            setattr(target, name, value)


def _varied(env: gym.Env, name: str, value: object) -> gym.Env:
    env, plant = twin_of(env), env.unwrapped
    if name == "max_episode_steps" and time_limits_of(env):
        for limit in time_limits_of(env):
            limit._max_episode_steps = value
        return env
    if name not in inspect.signature(type(plant)).parameters:
        return _Pinned(env, name, value)
    if plant.spec is None:
        if not hasattr(plant, name):
            raise ValueError(f"to vary the argument {name!r}, register the env and pass its id")
        return _Pinned(env, name, value)
    rebuilt = type(plant)(**plant.spec.kwargs | {name: value})
    _carry_edits(env.unwrapped, type(plant)(**plant.spec.kwargs), rebuilt)
    if (rebuilt.observation_space.shape, rebuilt.action_space.shape) != (
        plant.observation_space.shape,
        plant.action_space.shape,
    ):
        raise ValueError(f"{name}={value!r} changes the shape of the env's spaces")
    for innermost in wrappers_of(env)[-1:]:
        innermost.env = rebuilt
        return env
    return rebuilt


@contextlib.contextmanager
def varying(venv: VecEnv, name: str, value: object) -> Iterator[None]:
    """Meanwhile `venv` holds changed copies of its envs."""
    bottom = (stack := EnvStack(venv)).bottom
    is_simulated = isinstance(bottom, StandInVecEnv) and bottom is not stack.core
    if is_simulated or not (originals := getattr(bottom, "envs", None)):
        raise ValueError(f"sweep needs a Gymnasium env, its id or a DummyVecEnv, got a {type(bottom).__name__}")
    try:
        bottom.envs = [_varied(env, name, value) for env in originals]
        yield
    except Exception as error:
        raise ValueError(f"The sweep fails at {name}={value!r}: {error}") from error
    finally:
        bottom.envs = originals
