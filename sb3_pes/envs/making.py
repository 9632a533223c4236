"""From what a user passes as `env` to an env."""

import contextlib
import traceback
import warnings
from collections.abc import Iterator

import gymnasium as gym
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import VecEnv


def as_env(env: object, verbose: int = 0) -> GymEnv:
    """An id is made as SB3 makes it. Anything that is no env is named, with the way out."""
    if isinstance(env, str):
        with warnings.catch_warnings():  # SB3 asks every env for pictures
            warnings.filterwarnings("ignore", ".*not in the possible render_modes")
            return maybe_make_env(env, verbose)
    if isinstance(env, gym.vector.VectorEnv):
        raise TypeError("env is a Gymnasium vector env: pass a single env, its id, or SB3's make_vec_env(...)")
    if callable(env) and not isinstance(env, gym.Env | VecEnv):
        raise TypeError(f"env must be an instance, so call it first: pass {getattr(env, '__name__', 'env')}()")
    if not hasattr(env, "step"):
        raise TypeError(f"env must be a Gymnasium env, its id or a VecEnv, got {env!r}")
    for name in ("observation_space", "action_space"):
        if not isinstance(getattr(env, name, None), gym.Space) and isinstance(env, gym.Env):
            raise ValueError(f"env has no {name}: set one in its __init__, such as gymnasium.spaces.Box(low, high, shape)")
    return env  # type: ignore[return-value]


@contextlib.contextmanager
def naming_wrong_observations(space: gym.Space) -> Iterator[None]:
    """A `DummyVecEnv` reports an observation of the wrong shape only in NumPy's words."""
    try:
        yield
    except (ValueError, KeyError, IndexError) as error:
        if traceback.extract_tb(error.__traceback__)[-1].name != "_save_obs":
            raise
        raise ValueError(f"The env's reset gives an observation that doesn't fit its observation_space {space}") from error
