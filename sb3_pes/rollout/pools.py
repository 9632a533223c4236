"""Real envs behind one interface: each has a slot, and plays one episode at a time."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.envs.mujoco import MujocoEnv
from stable_baselines3.common.vec_env import VecEnv

from sb3_pes.envs.spaces import flatten
from sb3_pes.envs.stack import EnvStack
from sb3_pes.errors import DivergenceError
from sb3_pes.rollout.batch import Info
from sb3_pes.sim.engine import INSTABILITIES

# Slots whose episode ended, with its last info, and its last observation if it was only cut short.
type Ended = list[tuple[int, Info, Any]]


class GymPool:
    """Gymnasium envs stepped directly: idle ones rest, each episode has its seed, and rewards stay float64."""

    def __init__(self, envs: Sequence[gym.Env]) -> None:
        self._envs, self._space = envs, envs[0].observation_space
        self._is_flat = isinstance(self._space, spaces.Box) and len(self._space.shape) == 1
        self.features = np.zeros((len(envs), spaces.flatdim(self._space)))

    def start(self, seeds: dict[int, int]) -> None:
        for slot, seed in seeds.items():
            self.restart(slot, seed)

    def restart(self, slot: int, seed: int) -> None:
        self.features[slot] = flatten(self._space, self._envs[slot].reset(seed=seed)[0])

    def step(self, slots: Sequence[int], actions: np.ndarray, rewards: np.ndarray) -> Ended:
        ended: Ended = []
        for slot in slots:
            env = self._envs[slot]
            observation, rewards[slot], terminated, truncated, info = env.step(actions[slot])
            if terminated or truncated:
                ended.append((slot, info, None if terminated else observation))
                # MuJoCo answers an unstable step with a silent reset.
                if isinstance(env.unwrapped, MujocoEnv) and env.unwrapped.data.warning.number[INSTABILITIES].any():
                    raise DivergenceError("The simulation is unstable: MuJoCo met a NaN or huge value.")
            else:
                self.features[slot] = observation if self._is_flat else flatten(self._space, observation)
        return ended


class VecPool:
    """A VecEnv. It steps all of its envs together and resets them by itself, so only `start` can seed."""

    def __init__(self, stack: EnvStack) -> None:
        self._venv, self._bottom, self._normalization = stack.core, stack.bottom, stack.inner
        self.features = np.zeros((self._venv.num_envs, spaces.flatdim(self._venv.observation_space)))

    def start(self, seeds: dict[int, int]) -> None:
        # `VecEnv.seed` gives consecutive seeds, and a mirrored pair needs equal ones.
        if isinstance(self._bottom, VecEnv):
            self._bottom._seeds = [seeds.get(slot) for slot in range(self._venv.num_envs)]
        self.features = flatten(self._venv.observation_space, self._venv.reset())

    def restart(self, slot: int, seed: int) -> None:
        pass

    def step(self, slots: Sequence[int], actions: np.ndarray, rewards: np.ndarray) -> Ended:
        self._normalization.note(slots)
        observations, rewards[:], dones, infos = self._venv.step(actions)
        self.features = flatten(self._venv.observation_space, observations)
        ended = [(slot, infos[slot]) for slot in slots if dones[slot]]
        return [
            (slot, info, info.get("terminal_observation") if info.get("TimeLimit.truncated") else None) for slot, info in ended
        ]
