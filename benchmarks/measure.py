"""Rates of this package and of its peers, each measured over a few seconds."""

import itertools
import time
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_pes import PES
from sb3_pes.zoo.config import packaged, read_mapping

SECONDS, REPEATS, N_ENVS = 0.6, 3, 100


def rate(work: Callable[[], Any], seconds: float = SECONDS) -> float:
    """Units per second, the median of a few tries after a warm-up. `work` returns how many units it did, or None for 1."""
    work()
    rates = []
    for _ in range(REPEATS):
        units, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < seconds:
            units += done if isinstance(done := work(), int) else 1
        rates.append(units / elapsed)
    return float(np.median(rates))


def steady_model(env: Any, policy: str = "LinearPolicy", **settings: Any) -> PES:
    """It does all the work of learning but stays as it is, so that its episodes cost the same throughout."""
    return PES(policy, env, **{"sigma_max": 0.05, "n_phases": 1, "learning_rate": 0, "seed": 0} | settings)


def learning_rate(model: BaseAlgorithm) -> float:
    """Steps per second of whole calls of `learn`."""
    model.learn(1)
    start = time.perf_counter()
    steps = model.learn(1).num_timesteps
    budget = int(steps * SECONDS / (time.perf_counter() - start))
    return rate(lambda: int(model.learn(budget).num_timesteps), SECONDS / 2)


def paper_model(env_id: str, exploration: str, horizon: int | None = None, **overrides: Any) -> PES:
    settings = read_mapping(packaged(f"paper/pes_a_{exploration}.yml"))[env_id] | overrides
    del settings["n_timesteps"], settings["max_iterations"]
    papers_horizon = settings.pop("env_kwargs")["max_episode_steps"]
    return PES(env=gym.make(env_id, max_episode_steps=horizon or papers_horizon), seed=0, **settings)


def _actions(space: Any, n: int) -> Any:
    return itertools.cycle(np.random.default_rng(0).uniform(space.low, space.high, (50, n, *space.shape)))


def envpool_rate(env_id: str) -> float:
    import envpool

    pool = envpool.make_gymnasium(env_id, num_envs=N_ENVS, num_threads=th.get_num_threads())
    actions = _actions(pool.action_space, N_ENVS)
    pool.reset()
    return N_ENVS * rate(lambda: pool.step(next(actions)))


def vec_env_rate(venv: VecEnv) -> float:
    actions = _actions(venv.action_space, venv.num_envs)
    venv.reset()
    return venv.num_envs * rate(lambda: venv.step(next(actions)))
