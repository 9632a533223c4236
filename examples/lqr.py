"""A linear-quadratic regulator whose returns and optimum are known exactly."""

from typing import Any

import gymnasium as gym
import numpy as np
from scipy.linalg import solve_discrete_are
from stable_baselines3.common.vec_env import DummyVecEnv

A, B = np.array([[0.9, 0.3], [0.0, 0.9]]), np.array([[0.0], [0.3]])
Q, R = np.eye(2), np.array([[0.3]])
HORIZON = 10
# With the Riccati solution as the final cost, one fixed gain is optimal at every step.
P = solve_discrete_are(A, B, Q, R)
OPTIMAL_RETURN = -np.trace(P)


class Regulator(DummyVecEnv):
    """x' = Ax + Bu from x ~ N(0, I), at a cost of xᵀQx + uᵀRu a step. All envs step in one NumPy call."""

    def __init__(self, n_envs: int) -> None:
        def spaces_only() -> gym.Env:
            env = gym.Env()
            env.observation_space, env.action_space = (gym.spaces.Box(-np.inf, np.inf, (n,), np.float64) for n in (2, 1))
            return env

        super().__init__([spaces_only] * n_envs)

    def reset(self) -> np.ndarray:
        # Envs with equal seeds start alike, which mirrored sampling relies on.
        seeds, indices = np.unique([seed or 0 for seed in self._seeds], return_inverse=True)
        self._rng = np.random.default_rng(seeds)
        self._x, self._time = self._rng.standard_normal((len(seeds), 2))[indices], 0
        return self._x

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        x, u = self._x, self.actions
        self._x, self._time = x @ A.T + u @ B.T, self._time + 1
        costs, done = (x @ Q * x).sum(axis=1) + (u @ R * u).sum(axis=1), self._time == HORIZON
        if done:
            costs += (self._x @ P * self._x).sum(axis=1)
            self._x, self._time = self._rng.standard_normal(x.shape), 0
        return self._x, -costs, np.full(self.num_envs, done), [{}] * self.num_envs


def exact_return(gain: np.ndarray, sigma: float = 0.0, exploration: str = "action", gamma: float = 1.0) -> float:
    """J of u = gain · x under Gaussian noise of scale `sigma`."""
    if exploration == "parameter":
        # The return is a polynomial of degree 2 · HORIZON in the gain, which this quadrature integrates exactly.
        nodes, weights = np.polynomial.hermite_e.hermegauss(HORIZON + 1)
        returns = [[exact_return(gain + sigma * np.array([a, b]), gamma=gamma) for b in nodes] for a in nodes]
        return float(weights @ returns @ weights / weights.sum() ** 2)
    gain, covariance, cost = np.reshape(gain, (1, 2)), np.eye(2), 0.0
    for time in range(HORIZON):
        cost += gamma**time * (np.trace((Q + gain.T @ R @ gain) @ covariance) + sigma**2 * np.trace(R))
        covariance = (A + B @ gain) @ covariance @ (A + B @ gain).T + sigma**2 * B @ B.T
    return float(-cost - gamma ** (HORIZON - 1) * np.trace(P @ covariance))
