"""Any Gymnasium env works. This one parks a mass at the origin."""

from typing import Any

import gymnasium as gym
import numpy as np

from sb3_pes import PES, evaluate_deployment


class Parking(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gym.spaces.Box(-2.0, 2.0, (1,))
    dt = 0.1

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-1, 1, 2)
        return self.state, {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        position, velocity = self.state
        self.state = self.state + self.dt * np.array([velocity, action[0]])
        return self.state, float(-(position**2) - 0.1 * action[0] ** 2), False, False, {}


# Training plays whole episodes, so they must end.
gym.register("Parking-v0", Parking, max_episode_steps=50)

if __name__ == "__main__":
    model = PES("LinearPolicy", gym.make("Parking-v0"), seed=0).learn(80_000)
    print(evaluate_deployment(model, gym.make("Parking-v0")))
