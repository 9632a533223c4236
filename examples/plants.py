"""Seven plants in physical units, written as plain Gymnasium envs, each with the controller that a textbook would give it.

Importing this module registers them. Run it to train on each plant whose state can be seen.
"""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.envs.mujoco import MujocoEnv
from scipy.integrate import solve_ivp
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_pes import PES

type Step = tuple[Any, float, bool, bool, dict]
type Controller = Callable[[Any, Any], tuple[Any, Any]]  # from an observation and its state to an action and its state


class Reactor(gym.Env):
    """Hold an exothermic stirred tank at its unstable steady state. The action is the coolant's temperature, in K."""

    observation_space = spaces.Box(np.float32([0, 200]), np.float32([1, 600]))
    action_space = spaces.Box(250.0, 350.0, (1,))
    dt = 0.02

    def _rates(self, x: np.ndarray, coolant: float) -> np.ndarray:
        concentration, temperature = x
        reaction = 7.2e10 * np.exp(-8750 / temperature) * concentration
        heating = 350 - temperature + 209.2 * reaction + self.transfer * (coolant - temperature)
        return np.array([1 - concentration - reaction, heating])

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.transfer = 2.092 * self.np_random.uniform(0.95, 1.05)
        self.x = np.array([0.5, 350.0]) + self.np_random.uniform(-1, 1, 2) * [0.05, 4]
        return self.x.astype(np.float32), {}

    def step(self, action: Any) -> Step:
        coolant, h = float(np.clip(action[0], 250, 350)), self.dt / 2
        for _ in range(2):
            k1 = self._rates(self.x, coolant)
            k2 = self._rates(self.x + h / 2 * k1, coolant)
            self.x = self.x + h * k2
        cost = min((self.x[1] - 350) ** 2 / 25, 10.0) + (coolant - 300) ** 2 / 2500
        runaway = bool(self.x[1] > 400)
        return self.x.astype(np.float32), -cost - 2000 * runaway, runaway, False, {"temperature": self.x[1]}


class Room(gym.Env):
    """Heater power in W and fresh air in kg/s. It sees the room and the outside in K, CO2 in ppm and a constant pressure."""

    observation_space = spaces.Box(-np.inf, np.inf, (4,), np.float64)
    action_space = spaces.Box(np.float32([0, 0.005]), np.float32([6000, 0.12]))
    dt = 60.0
    tau = 9000.0  # the walls' time constant, in s

    def _observe(self) -> Any:
        return np.array([self.inside, self.outside, self.co2, 101325.0])

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.inside, self.outside = self.np_random.normal(293, 1), self.np_random.uniform(270, 283)
        self.co2, self.people = 700.0, int(self.np_random.integers(2, 7))
        return self._observe(), {}

    def step(self, action: Any) -> Step:
        power, air = np.clip(action, self.action_space.low, self.action_space.high)
        heat = power + 90 * self.people + air * 1005 * (self.outside - self.inside)
        self.inside += self.dt * (heat / 4e5 + (self.outside - self.inside) / self.tau)
        self.co2 += self.dt * (0.045 * self.people + air / 140 * (420 - self.co2))
        self.outside += self.np_random.normal(0, 0.03)
        cost = (self.inside - 294) ** 2 + (max(0.0, self.co2 - 900) / 100) ** 2 + power / 1e4
        return self._observe(), -float(cost), False, False, {}


@dataclass
class Airframe:
    mass: float = 0.8
    arm: float = 0.15
    inertia: float = 0.008


class Quadrotor(gym.Env):
    """Hover at the origin in gusts, in a plane. The actions are two thrusts, in N."""

    observation_space = spaces.Box(-np.inf, np.inf, (6,), np.float32)
    action_space = spaces.Box(0.0, 10.0, (2,))
    dt = 0.02

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.frame = Airframe(mass=self.np_random.uniform(0.75, 0.85))
        self.state = np.zeros(6)
        self.state[:3] = self.np_random.uniform(-0.5, 0.5, size=3)
        self.steps = 0
        return self.state.astype(np.float32), {}

    def step(self, action: Any) -> Step:
        left, right = np.clip(action, 0, 10)
        frame, tilt = self.frame, self.state[2]
        force = (left + right) * np.array([-np.sin(tilt), np.cos(tilt)]) + 0.3 * self.np_random.standard_normal(2)
        self.state[3:5] += self.dt * (force / frame.mass - [0, 9.81])
        self.state[5] += self.dt * frame.arm * (right - left) / frame.inertia
        self.state[:3] += self.dt * self.state[3:]
        self.steps += 1
        distance = np.linalg.norm(self.state[:2])
        reward = -(self.state @ np.diag([1, 1, 0.5, 0.1, 0.1, 0.01]) @ self.state) - 0.01 * np.sum((action - 3.924) ** 2)
        crashed = bool(distance > 3 or abs(self.state[2]) > np.pi / 2)
        if crashed:
            reward -= 20 * (250 - self.steps)
        return self.state.astype(np.float32), float(reward), crashed, self.steps >= 250, {"is_success": distance < 0.1}


class Servo(gym.Env):
    """A motor with stiction, an unknown load and two steps of delay. It sees only its encoder's error, so it needs memory."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float32)
    action_space = spaces.Box(-12.0, 12.0, (1,))
    dt = 0.005

    def _error(self) -> np.ndarray:
        tick = 2 * math.pi / 2048
        return np.array([self.target - round(self.angle / tick) * tick], dtype=np.float32)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.angle = self.speed = 0.0
        self.target, self.load = self.np_random.uniform(-1, 1), self.np_random.uniform(-0.1, 0.1)
        self.sent = deque([0.0, 0.0], maxlen=3)
        return self._error(), {}

    def step(self, action: Any) -> Step:
        self.sent.append(max(-12.0, min(12.0, float(action[0]))))
        volts = self.sent.popleft()
        for _ in range(10):
            torque = 0.03 * (volts - 0.03 * self.speed) - self.load
            if abs(self.speed) > 1e-2:
                torque -= math.copysign(0.004, self.speed)
            elif abs(torque) < 0.006:
                torque = self.speed = 0.0
            self.speed += torque / 4e-4 * self.dt / 10
            self.angle += self.speed * self.dt / 10
        return self._error(), -min(abs(self.target - self.angle), 3.0) - 1e-4 * volts**2, False, False, {}


class Stock(gym.Env):
    """Order goods that arrive two days later: integers, a Dict and a Discrete action."""

    observation_space = spaces.Dict(
        shelf=spaces.Box(0, np.inf, (1,)), on_order=spaces.Box(0, 20, (2,)), weekday=spaces.Discrete(7)
    )
    action_space = spaces.Discrete(5)
    DEMAND = (4, 4, 5, 6, 9, 12, 2)

    def _observe(self) -> Any:
        return {"shelf": np.float32([self.shelf]), "on_order": np.float32(self.on_order), "weekday": self.day % 7}

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.shelf, self.on_order, self.day = 10, [0, 0], int(self.np_random.choice(7))
        return self._observe(), {}

    def step(self, action: Any) -> Step:
        self.shelf += self.on_order.pop(0)
        self.on_order.append(5 * int(action))
        sold = min(self.shelf, self.np_random.poisson(self.DEMAND[self.day % 7]))
        self.shelf -= sold
        self.day += 1
        return self._observe(), 3.0 * sold - 1.0 * self.on_order[-1] - 0.3 * self.shelf, False, False, {}


class Tanks(gym.Env):
    """Two tanks under SciPy's adaptive solver. It runs on the `env` back end."""

    observation_space = spaces.Box(0, np.inf, (2,), np.float64)
    action_space = spaces.Box(0.0, 2e-4, (1,))
    dt = 5.0

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.levels = self.np_random.uniform(0.1, 0.4, 2)
        return self.levels.copy(), {}

    def step(self, action: Any) -> Step:
        def rates(_: float, levels: np.ndarray) -> np.ndarray:
            out = 1.6e-4 * np.sqrt(np.maximum(levels, 0))
            return np.array([action[0] - out[0], out[0] - out[1]]) / 0.01

        self.levels = solve_ivp(rates, (0, self.dt), self.levels).y[:, -1]
        return self.levels.copy(), -100 * float(self.levels[1] - 0.2) ** 2, False, False, {}


class Furuta(MujocoEnv):
    """Swing up and balance a desk-top rotary pendulum: volts in, encoders out, a step of delay, a mass that varies."""

    def __init__(self, start: float = np.pi, sees_speeds: bool = True, **kwargs: Any) -> None:
        space = spaces.Box(-np.inf, np.inf, (5 if sees_speeds else 3,), np.float64)
        super().__init__(str(Path(__file__).resolve().with_name("furuta.xml")), 2, space, **kwargs)
        self.start, self.sees_speeds = start, sees_speeds
        self.nominal_mass = self.model.body("pole").mass.copy()

    def _observe(self) -> Any:
        arm, pole = np.round(self.data.qpos * 2048 / (2 * np.pi)) * 2 * np.pi / 2048
        angles = [arm, np.sin(pole), np.cos(pole)]
        return np.concatenate([angles, self.data.qvel]) if self.sees_speeds else np.array(angles)

    def reset_model(self) -> np.ndarray:
        self.model.body("pole").mass[:] = self.nominal_mass * self.np_random.uniform(0.9, 1.1)
        self.model.dof_damping[0] = self.np_random.uniform(2e-4, 4e-4)
        self.pending = np.zeros(1)
        self.set_state(np.array([0, self.start]) + self.np_random.uniform(-0.1, 0.1, 2), np.zeros(2))
        return self._observe()

    def step(self, action: Any) -> Step:
        self.do_simulation(self.pending, self.frame_skip)
        self.pending = np.array(action, dtype=np.float64)
        arm, pole = self.data.joint("arm").qpos[0], self.data.joint("pole").qpos[0]
        upright = (1 + np.cos(pole)) / 2
        reward = upright**2 * (1 - 0.1 * min(arm**2, 4)) * (0.5 + 0.5 * np.exp(-0.02 * self.data.qvel[1] ** 2))
        info = {"is_success": bool(upright > 0.99 and abs(self.data.qvel[1]) < 2)}
        return self._observe(), float(reward - 0.002 * action[0] ** 2), False, False, info


HORIZONS = {Reactor: 150, Room: 240, Quadrotor: None, Servo: 200, Stock: 84, Tanks: 60, Furuta: 500}
for plant, horizon in HORIZONS.items():
    gym.register(f"{plant.__name__}-v0", plant, max_episode_steps=horizon)

_LQR = [[-4.81, -6.52, 8.2, -3.27, -3.14, 0.867], [4.81, -6.52, -8.2, 3.27, -3.14, -0.867]]
# The classical designs, as K and b in action = K @ observation + b, or as functions.
GAINS = {
    "Reactor-v0": ([[-100, -6]], [2450]),
    "Room-v0": ([[-2000, -90, 3, 0], [0, 0, 2e-4, 0]], [611835, -0.12]),
    "Quadrotor-v0": (_LQR, [3.924, 3.924]),
    "Tanks-v0": ([[-4e-4, -8e-4]], [3.115e-4]),
}


def base_stock(observation: Any, state: Any) -> tuple[Any, Any]:
    return int(np.clip(round((26 - observation["shelf"][0] - observation["on_order"].sum()) / 5), 0, 4)), state


def pid(observation: Any, state: Any) -> tuple[Any, Any]:
    error = float(observation[0])
    total, before = state or (0.0, error)
    total += error * Servo.dt
    return np.float32([24 * error + 226 * total + 0.955 * (error - before) / Servo.dt]), (total, error)


def energy_then_lqr(observation: Any, before: Any) -> tuple[Any, Any]:
    angles = np.array([observation[0], np.arctan2(observation[1], observation[2])])
    speeds = np.zeros(2) if before is None else ((angles - before + np.pi) % (2 * np.pi) - np.pi) / 0.01
    if abs(angles[1]) < 0.4:
        volts = np.dot([1.209, -29.0, 0.772, -2.351], [*angles, *speeds])
    else:
        excess = speeds[1] ** 2 / 228 + observation[2] - 1.693
        pumping = -9.98 * np.tanh(5.72 * excess * np.sign(speeds[1] * observation[2] + 1e-9))
        volts = pumping + 1.182 * angles[0] - 0.0172 * speeds[0]
    return np.float32([np.clip(volts, -5, 5)]), angles


CONTROLLERS = {"Stock-v0": base_stock, "Servo-v0": pid, "Furuta-v0": energy_then_lqr}
# Their mean returns, from `play`.
CLASSICAL = {
    "Reactor-v0": -1.78, "Room-v0": -55.2, "Quadrotor-v0": -5.78, "Tanks-v0": -3.48,
    "Stock-v0": 706.5, "Servo-v0": -9.13, "Furuta-v0": 389.4,
}  # fmt: skip


def play(act: Controller, env: gym.Env, seeds: range = range(1000, 1100)) -> float:
    """The mean return of `act(observation, state) -> (action, state)` on the real env."""
    total = 0.0
    for seed in seeds:
        (observation, _), state, over = env.reset(seed=seed), None, False
        while not over:
            action, state = act(observation, state)
            observation, reward, terminated, truncated, _ = env.step(action)
            total, over = total + reward, terminated or truncated
    return total / len(seeds)


def score(model: BaseAlgorithm, env: gym.Env, seeds: range = range(1000, 1100)) -> float:
    return play(lambda observation, state: model.predict(observation, state, deterministic=True), env, seeds)


if __name__ == "__main__":
    for name in ("Reactor-v0", "Room-v0", "Quadrotor-v0", "Stock-v0"):
        model = PES("LinearPolicy", name, seed=0).learn(4_000_000)
        print(f"{name}: {score(model, gym.make(name)):.4g}, where the classical design earns {CLASSICAL[name]}")
