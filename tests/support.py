"""Envs, models and commands that several test files share."""

import subprocess
import sys
from pathlib import Path
from unittest import mock

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from torch import nn

from sb3_pes import GPOMDP, PES, PGPE, SLPG, DeterministicPolicy

ROOT = Path(__file__).parent.parent
BACKENDS = ["compiled", "mujoco", "env"]
EXPLORATIONS = ["action", "parameter"]
MUJOCO_TASKS = ["Swimmer", "Reacher", "InvertedPendulum", "InvertedDoublePendulum", "Hopper", "Walker2d", "HalfCheetah"]
MUJOCO_TASKS += ["Ant", "Humanoid", "HumanoidStandup", "Pusher"]
VARIANTS = {
    "gpomdp": (GPOMDP, {}),
    "pgpe": (PGPE, {}),
    **{f"pes-{each}": (PES, {"exploration": each}) for each in EXPLORATIONS},
    **{f"slpg-{each}": (SLPG, {"exploration": each}) for each in EXPLORATIONS},
}
PLAIN = {"baseline": None, "mirrored": False, "natural_gradient": False}
RAW = {"normalize_obs": False, "clip_actions": False}


def reacher(horizon=10, **kwargs):
    return gym.make("Reacher-v5", max_episode_steps=horizon, **kwargs)


def make(variant, env=None, policy="LinearPolicy", **kwargs):
    algorithm, settings = VARIANTS[variant]
    return algorithm(policy, reacher() if env is None else env, **{"seed": 0, "n_episodes": 4, **settings, **kwargs})


def unprobed(variant, env=None, policy="LinearPolicy", **kwargs):
    """With an explicit σ, for which no batches are played to measure it."""
    name = "sigma_max" if variant.startswith("pes") else "sigma_init" if variant.startswith("slpg") else "sigma"
    return make(variant, env, policy, **{name: getattr(make(variant, env, policy, **kwargs), name), **kwargs})


def theta(model):
    return model.policy.parameters_to_vector()


def randomised(model, scale=0.3):
    model.policy.load_from_vector(theta(model) + scale * np.random.default_rng(0).standard_normal(len(theta(model))))
    return model


def one_estimate(model):
    """The plan, the batch and the gradient estimate of the model's next iteration, without its update."""
    player, sigma = model.player(), model.noise_shape(model.reach()).times(model.sigma)
    plan = model._draw_noise(player, sigma)
    batch = player.play(plan)
    return plan, batch, model._estimate(player, plan, batch, sigma)


class Recorder(BaseCallback):
    """Each iteration's σ, learning rate, returns and lengths."""

    needs_every_step = False

    def __init__(self):
        super().__init__()
        self.sigmas, self.rates, self.returns, self.lengths = [], [], [], []

    def _on_rollout_start(self):
        self.sigmas.append(self.model.sigma)

    def _on_step(self):
        return True

    def _on_rollout_end(self):
        self.rates.append(self.model.policy.optimizer.param_groups[0]["lr"])
        self.returns.append(self.locals["batch"].returns)
        self.lengths.append(self.locals["batch"].lengths)


def record(model, steps, *callbacks, **kwargs):
    model.learn(steps, callback=[*callbacks, recorder := Recorder()], **kwargs)
    return recorder


class Toy(gym.Env):
    """Random observations from any space; pays for actions near 0.5, or for large whole numbers."""

    def __init__(self, observation_space=None, action_space=None, length=5):
        self.observation_space = observation_space or spaces.Box(-1, 1, (3,))
        self.action_space = action_space or spaces.Box(-1, 1, (2,))
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(1 << 30)))
        self.time = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.time += 1
        is_continuous = np.issubdtype(self.action_space.dtype, np.floating)
        reward = -np.square(action - 0.5).mean() if is_continuous else np.mean(action)
        return self.observation_space.sample(), float(reward), self.time >= self.length, False, {}


class SoftsignPolicy(DeterministicPolicy):
    def make_network(self, n_inputs, n_outputs):
        return nn.Sequential(nn.Linear(n_inputs, 4), nn.Softsign(), nn.Linear(4, n_outputs))


class Residual(nn.Module):
    def __init__(self, n_inputs, n_outputs):
        super().__init__()
        self.direct, self.inner, self.outer = nn.Linear(n_inputs, n_outputs), nn.Linear(n_inputs, 4), nn.Linear(4, n_outputs)

    def forward(self, inputs):
        return self.direct(inputs) + 0.1 * self.outer(self.inner(inputs).relu())


class ResidualPolicy(DeterministicPolicy):
    def make_network(self, n_inputs, n_outputs):
        return Residual(n_inputs, n_outputs)


def plain_returns(model, env, seeds):
    """Noise-free returns from nothing but `predict` and Gymnasium."""
    returns = []
    for seed in seeds:
        (observation, _), total, done = env.reset(seed=seed), 0.0, False
        while not done:
            observation, reward, terminated, truncated, _ = env.step(model.predict(observation, deterministic=True)[0])
            total, done = total + reward, terminated or truncated
        returns.append(total)
    return np.array(returns)


def python(*arguments):
    result = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def zoo(command, arguments, *more):
    """One of the zoo's commands, in this process."""
    from rl_zoo3.cli import main

    with mock.patch("sys.argv", ["rl_zoo3", command, *arguments.split(), *map(str, more)]):
        main()
