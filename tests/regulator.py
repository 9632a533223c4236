"""The example's regulator as a plain env, which compiles."""

import gymnasium as gym
import numpy as np
from lqr import HORIZON, A, B, P, Q, R


class PlainRegulator(gym.Env):
    observation_space, action_space = (gym.spaces.Box(-np.inf, np.inf, (n,), np.float64) for n in (2, 1))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.time = self.np_random.standard_normal(2), 0
        return self.x, {}

    def advance(self, u):
        cost, self.x, self.time = self.x @ Q @ self.x + u @ R @ u, A @ self.x + B @ u, self.time + 1
        return -cost

    def step(self, u):
        reward, is_over = self.advance(u), self.time == HORIZON
        return self.x, reward - is_over * (self.x @ P @ self.x), is_over, False, {}
