"""Your own MuJoCo env on the compiled back end: a crane that must bring its swinging load to rest at the origin."""

from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv

from sb3_pes import PES, evaluate_deployment


class Crane(MujocoEnv):
    """An ordinary Gymnasium env. Its own `step` and `reset_model` are compiled."""

    def __init__(self, effort_cost: float = 0.1, xml_file: str = str(Path(__file__).resolve().with_name("crane.xml"))) -> None:
        super().__init__(xml_file, frame_skip=4, observation_space=gym.spaces.Box(-np.inf, np.inf, (8,), np.float64))
        self.effort_cost = effort_cost

    def reset_model(self) -> np.ndarray:
        self.set_state(self.np_random.uniform(-1, 1, 4) * [1, 1, 0.3, 0.3], np.zeros(4))
        return self.state_vector()

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.do_simulation(action, self.frame_skip)
        reward = -np.sum(self.data.site_xpos[0, :2] ** 2) - self.effort_cost * np.sum(action**2)
        return self.state_vector(), float(reward), bool(np.abs(self.data.qpos[2:]).max() > 3), False, {}


gym.register("Crane-v0", Crane, max_episode_steps=100)

if __name__ == "__main__":
    model = PES("LinearPolicy", gym.make("Crane-v0"), sigma_max=0.1, seed=0).learn(1_000_000)
    print(f"Back end: {model.active_backend}")
    print(evaluate_deployment(model, gym.make("Crane-v0"), n_episodes=20))
