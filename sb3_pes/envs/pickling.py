"""Envs as bytes, as they are now. Plain pickling would rebuild an `EzPickle` env from its arguments, and lose its edits."""

import inspect
import io
from typing import Any

import cloudpickle
import gymnasium as gym
import mujoco
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnvWrapper

from sb3_pes.physics.model import plain_state
from sb3_pes.trace.engine import Fields, accessor_of, is_named_view
from sb3_pes.trace.heap import address


def _restore(env: object, state: dict[str, object]) -> None:
    vars(env).update(state)
    if isinstance(env, VecEnvWrapper):
        env.class_attributes = dict(inspect.getmembers(type(env)))


def _data_for(model: mujoco.MjModel, state: tuple) -> mujoco.MjData:
    """An unpickled `MjData` would have a model of its own."""
    (loaded := mujoco.MjData.__new__(mujoco.MjData)).__setstate__(state)
    mujoco.mj_copyData(data := mujoco.MjData(model), model, loaded)
    return data


def _view(holder: Any, field: str | None, shape: tuple, dtype: np.dtype, offset: int, strides: tuple) -> np.ndarray:
    return np.ndarray(shape, dtype, holder if field is None else getattr(holder, field), offset, strides)


def _named_view(struct: Any, accessor: str, index: int) -> Any:
    return getattr(struct, accessor)(index)


class _EnvPickler(cloudpickle.Pickler):
    """It also keeps views as views: of an array, and of the fields of a model or its data."""

    _data: mujoco.MjData | None = None
    _fields: Fields | None = None

    def _reduce_view(self, view: np.ndarray) -> object:
        if self._data is not None:
            self._fields = self._fields or Fields(self._data, self._data.model)
            if found := self._fields.find(view):
                struct, field, memory = found
                return _view, (struct, field, view.shape, view.dtype, address(view) - address(memory), view.strides)
        if type(base := view.base) is np.ndarray and base.base is None and base.flags.c_contiguous:
            return _view, (base, None, view.shape, view.dtype, address(view) - address(base), view.strides)
        return NotImplemented

    def _state_of(self, env: object) -> dict[str, Any]:
        state = plain_state(env) if isinstance(env, MujocoEnv) else dict(vars(env))
        for data in (each for each in state.values() if isinstance(each, mujoco.MjData)):
            self._data, self._fields = data, None
        if isinstance(env, Monitor):
            state |= {"total_steps": 0, "episode_returns": [], "episode_lengths": [], "episode_times": []}
        if isinstance(env, Monitor | VecEnvWrapper):  # the original keeps the file and the records
            state |= dict.fromkeys(state.keys() & {"results_writer", "class_attributes"})
        return state

    def reducer_override(self, value: object) -> object:
        if type(value) is np.ndarray and value.base is not None and value.size and value.dtype != object:
            return self._reduce_view(value)
        if isinstance(value, mujoco.MjData):
            return _data_for, (value.model, value.__getstate__())
        if is_named_view(value) and self._data is not None:
            return _named_view, accessor_of(value, self._data)
        if isinstance(value, SubprocVecEnv):
            raise TypeError("A SubprocVecEnv's processes can't be copied: use model.save and load, or a DummyVecEnv")
        if isinstance(value, gym.Env | VecEnvWrapper):
            return object.__new__, (type(value),), self._state_of(value), None, None, _restore
        return super().reducer_override(value)


def pickled(value: object) -> bytes:
    """An env, or anything that holds some."""
    _EnvPickler(buffer := io.BytesIO()).dump(value)
    return buffer.getvalue()
