"""A small arm with servos, dry friction, sensors and a random payload."""

from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv


class Arm(MujocoEnv):
    def __init__(self) -> None:
        super().__init__(
            str(Path(__file__).resolve().with_name("arm.xml")), 5, gym.spaces.Box(-np.inf, np.inf, (15,), np.float64)
        )

    def reset_model(self) -> np.ndarray:
        self.model.body("payload").mass[:] = self.np_random.uniform(0.02, 0.2)
        self.target = self.np_random.uniform([0.1, -0.1, 0.2], [0.2, 0.1, 0.4])
        self.set_state(self.np_random.uniform(-0.3, 0.3, 3), np.zeros(3))
        return np.concatenate([self.data.sensordata, self.target])

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.do_simulation(action, self.frame_skip)
        distance = float(np.linalg.norm(self.data.sensordata[:3] - self.target))
        return np.concatenate([self.data.sensordata, self.target]), -distance, False, False, {}


gym.register("Arm-v0", Arm, max_episode_steps=100)
