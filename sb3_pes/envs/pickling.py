"""An env as bytes, as it is now. Plain pickling would rebuild an `EzPickle` env from its arguments, and lose its edits."""

import io

import cloudpickle
import gymnasium as gym
import mujoco
from gymnasium.envs.mujoco import MujocoEnv
from stable_baselines3.common.monitor import Monitor

from sb3_pes.physics.model import plain_state


def _restore(env: gym.Env, state: dict[str, object]) -> None:
    vars(env).update(state)


def _data_for(model: mujoco.MjModel, state: tuple) -> mujoco.MjData:
    """An unpickled `MjData` would have a model of its own."""
    (loaded := mujoco.MjData.__new__(mujoco.MjData)).__setstate__(state)
    mujoco.mj_copyData(data := mujoco.MjData(model), model, loaded)
    return data


class _EnvPickler(cloudpickle.Pickler):
    def reducer_override(self, value: object) -> object:
        if isinstance(value, mujoco.MjData):
            return _data_for, (value.model, value.__getstate__())
        if not isinstance(value, gym.Env):
            return super().reducer_override(value)
        state = plain_state(value) if isinstance(value, MujocoEnv) else dict(vars(value))
        if isinstance(value, Monitor):  # the original keeps the file and the records
            state |= {
                "results_writer": None,
                "total_steps": 0,
                "episode_returns": [],
                "episode_lengths": [],
                "episode_times": [],
            }
        return object.__new__, (type(value),), state, None, None, _restore


def pickled(env: gym.Env) -> bytes:
    _EnvPickler(buffer := io.BytesIO()).dump(env)
    return buffer.getvalue()
