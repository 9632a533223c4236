"""A plant in physical units that shows only its sensor, and the PID that runs it today. See docs/tutorial.md."""

from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np


class Oven(gym.Env):
    """Heat a small oven to its set point. The action is in W, and the observation is the temperature's error, in K."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float32)
    action_space = gym.spaces.Box(0.0, 1500.0, (1,))
    dt = 2.0

    def __init__(self, delay: int = 4) -> None:
        self.delay = delay  # of the sensor, in steps

    def _error(self) -> np.ndarray:
        reading = round(self.readings[0] * 4) / 4
        return np.array([self.set_point - reading], np.float32)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.set_point, self.capacity = self.np_random.uniform(350, 420), self.np_random.uniform(600, 900)  # K; J/K
        self.element = self.air = 295.0
        self.readings = deque([self.air] * (self.delay + 1), maxlen=self.delay + 1)
        return self._error(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        flow = 15 * (self.element - self.air)
        self.element += self.dt * (float(np.clip(action[0], 0, 1500)) - flow) / 300
        self.air += self.dt * (flow - 4 * (self.air - 295)) / self.capacity
        self.readings.append(self.air + self.np_random.normal(0, 0.05))
        error = self.set_point - self.air
        cost = abs(error) + 4 * max(0.0, -error)  # overshoot spoils the load
        return self._error(), -cost / 100, False, False, {"is_success": abs(error) < 1}


def pid(observation: np.ndarray, state: Any) -> tuple[np.ndarray, Any]:
    error = float(observation[0])
    total, before = state or (0.0, error)
    wanted = 30 * error + 0.4 * (total + error) + 150 * (error - before)
    power = min(max(wanted, 0.0), 1500.0)
    return np.float32([power]), (total + error if power == wanted else total, error)


gym.register("Oven-v0", Oven, max_episode_steps=300)
