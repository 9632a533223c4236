"""What an env's Gymnasium wrappers are, and which of them leave its task alone."""

from typing import Any

import gymnasium as gym
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, RecordEpisodeStatistics
from stable_baselines3.common.monitor import Monitor

# By name, because importing the zoo replaces Gymnasium's class with a subclass of its own.
_TIME_LIMITS = {("gymnasium.wrappers.common", "TimeLimit"), ("rl_zoo3.gym_patches", "PatchedTimeLimit")}


def wrappers_of(env: gym.Env) -> list[gym.Wrapper]:
    return [env, *wrappers_of(env.env)] if isinstance(env, gym.Wrapper) else []


def monitors_of(env: gym.Env) -> list[Monitor]:
    return [wrapper for wrapper in wrappers_of(env) if isinstance(wrapper, Monitor)]


def recorders_of(env: gym.Env) -> list[Any]:
    """The wrappers that keep a record of episodes."""
    return [wrapper for wrapper in wrappers_of(env) if isinstance(wrapper, Monitor | RecordEpisodeStatistics)]


def is_time_limit(wrapper: gym.Wrapper) -> bool:
    return (type(wrapper).__module__, type(wrapper).__name__) in _TIME_LIMITS


def time_limits_of(env: gym.Env) -> list[Any]:
    return [wrapper for wrapper in wrappers_of(env) if is_time_limit(wrapper)]


def horizon_of(env: gym.Env) -> int | None:
    return min((wrapper._max_episode_steps for wrapper in time_limits_of(env)), default=None)


def is_transparent(wrapper: gym.Wrapper) -> bool:
    """Whether the wrapper leaves observations, actions and rewards alone."""
    return type(wrapper) in (Monitor, OrderEnforcing, PassiveEnvChecker) or is_time_limit(wrapper)
