"""Gymnasium's eleven v5 MuJoCo tasks. Resets draw in Gymnasium's order, so a seed gives the same start in both."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.envs.mujoco import (
    ant_v5,
    half_cheetah_v5,
    hopper_v5,
    humanoid_v5,
    humanoidstandup_v5,
    inverted_double_pendulum_v5,
    inverted_pendulum_v5,
    pusher_v5,
    reacher_v5,
    swimmer_v5,
    walker2d_v5,
)

from sb3_pes.sim.task import BatchedTask, register_task


def _join(*parts: np.ndarray) -> np.ndarray:
    return np.concatenate([part.reshape(len(part), -1) for part in parts if part.size], axis=1)


def _squared_norm(values: np.ndarray) -> np.ndarray:
    return np.square(values).reshape(len(values), -1).sum(axis=1)


def _inside(values: np.ndarray, bounds: tuple[float, float]) -> np.ndarray:
    return (values > bounds[0]) & (values < bounds[1])


def _rejection_sample(draw: Callable[[int], np.ndarray], accept: Callable[[np.ndarray], np.ndarray], n: int) -> np.ndarray:
    points = draw(0)
    while missing := n - len(points):
        candidates = draw(2 * missing - 1)  # enough for one round, yet one at a time for a single episode
        points = np.concatenate([points, candidates[accept(candidates)][:missing]])
    return points


class NoisyStart(BatchedTask):
    """Starts at the env's initial state plus noise."""

    gaussian_velocity = False

    def reset(self, rng: np.random.Generator, n: int) -> tuple[np.ndarray, np.ndarray]:
        scale, qpos, qvel = self.env._reset_noise_scale, self.env.init_qpos, self.env.init_qvel
        qpos = qpos + rng.uniform(-scale, scale, (n, len(qpos)))
        shape = (n, len(qvel))
        return qpos, qvel + (
            scale * rng.standard_normal(shape) if self.gaussian_velocity else rng.uniform(-scale, scale, shape)
        )


@register_task(inverted_pendulum_v5.InvertedPendulumEnv)
class InvertedPendulum(NoisyStart):
    def observe(self, data: Any) -> np.ndarray:
        return _join(data.qpos, data.qvel)

    def terminated(self, data: Any) -> np.ndarray:
        return np.abs(self.observe(data)[:, 1]) > 0.2

    def reward(self, before: Any, after: Any, action: np.ndarray) -> np.ndarray:
        return np.where(self.terminated(after), 0.0, 1.0)


@register_task(inverted_double_pendulum_v5.InvertedDoublePendulumEnv)
class InvertedDoublePendulum(NoisyStart):
    gaussian_velocity = True

    def observe(self, data: Any) -> np.ndarray:
        angles, rates = data.qpos[:, 1:], _join(data.qvel, data.qfrc_constraint[:, :1])
        return _join(data.qpos[:, :1], np.sin(angles), np.cos(angles), np.clip(rates, -10, 10))

    def terminated(self, data: Any) -> np.ndarray:
        return data.site_xpos[:, 0, 2] <= 1

    def reward(self, before: Any, after: Any, action: np.ndarray) -> np.ndarray:
        tip, qvel = after.site_xpos[:, 0], after.qvel
        cost = 0.01 * tip[:, 0] ** 2 + (tip[:, 2] - 2) ** 2 + 1e-3 * qvel[:, 1] ** 2 + 5e-3 * qvel[:, 2] ** 2
        return np.where(self.terminated(after), 0.0, self.env._healthy_reward) - cost


@register_task(reacher_v5.ReacherEnv)
class Reacher(BatchedTask):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._tip, self._target = env.model.body("fingertip").id, env.model.body("target").id

    def _miss(self, data: Any) -> np.ndarray:
        return data.xpos[:, self._tip] - data.xpos[:, self._target]

    def observe(self, data: Any) -> np.ndarray:
        angles = data.qpos[:, :2]
        return _join(np.cos(angles), np.sin(angles), data.qpos[:, 2:], data.qvel[:, :2], self._miss(data)[:, :2])

    def reward(self, before: Any, after: Any, action: np.ndarray) -> np.ndarray:
        distance = np.linalg.norm(self._miss(after), axis=1)
        return -self.env._reward_dist_weight * distance - self.env._reward_control_weight * _squared_norm(action)

    def reset(self, rng: np.random.Generator, n: int) -> tuple[np.ndarray, np.ndarray]:
        qpos = self.env.init_qpos + rng.uniform(-0.1, 0.1, (n, self.env.model.nq))
        qpos[:, -2:] = _rejection_sample(lambda k: rng.uniform(-0.2, 0.2, (k, 2)), lambda goal: np.hypot(*goal.T) < 0.2, n)
        qvel = self.env.init_qvel + rng.uniform(-0.005, 0.005, (n, self.env.model.nv))
        qvel[:, -2:] = 0
        return qpos, qvel


@register_task(pusher_v5.PusherEnv)
class Pusher(BatchedTask):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._bodies = [env.model.body(name).id for name in ("tips_arm", "object", "goal")]

    def observe(self, data: Any) -> np.ndarray:
        return _join(data.qpos[:, :7], data.qvel[:, :7], data.xpos[:, self._bodies])

    def reward(self, before: Any, after: Any, action: np.ndarray) -> np.ndarray:
        tips, pushed, goal = (after.xpos[:, body] for body in self._bodies)
        return -(
            self.env._reward_near_weight * np.linalg.norm(pushed - tips, axis=1)
            + self.env._reward_dist_weight * np.linalg.norm(pushed - goal, axis=1)
            + self.env._reward_control_weight * _squared_norm(action)
        )

    def reset(self, rng: np.random.Generator, n: int) -> tuple[np.ndarray, np.ndarray]:
        qpos = np.tile(self.env.init_qpos, (n, 1))
        qpos[:, -4:-2] = _rejection_sample(
            lambda k: rng.uniform((-0.3, -0.2), (0, 0.2), (k, 2)), lambda start: np.hypot(*start.T) > 0.17, n
        )
        qvel = self.env.init_qvel + rng.uniform(-0.005, 0.005, (n, self.env.model.nv))
        qpos[:, -2:], qvel[:, -4:] = 0, 0
        return qpos, qvel

    @staticmethod
    def setting(env: Any, name: str) -> Any:
        # The env writes each episode's object position into `init_qpos`.
        return env.init_qpos[:-4] if name == "init_qpos" else getattr(env, name)


class Locomotion(NoisyStart):
    """Paid for speed along x, charged for control."""

    ground_coordinates = 1

    def _x(self, data: Any) -> np.ndarray:
        return data.qpos[:, 0]

    def _positions(self, data: Any) -> np.ndarray:
        return data.qpos[:, self.ground_coordinates if self.env._exclude_current_positions_from_observation else 0 :]

    def observe(self, data: Any) -> np.ndarray:
        return _join(self._positions(data), data.qvel)

    def reward(self, before: Any, after: Any, action: np.ndarray) -> np.ndarray:
        speed = (self._x(after) - self._x(before)) / self.env.dt
        return self.env._forward_reward_weight * speed - self.env._ctrl_cost_weight * _squared_norm(action)


@register_task(swimmer_v5.SwimmerEnv)
class Swimmer(Locomotion):
    ground_coordinates = 2


@register_task(half_cheetah_v5.HalfCheetahEnv)
class HalfCheetah(Locomotion):
    gaussian_velocity = True


class Upright(Locomotion):
    """Also paid for staying healthy."""

    def _healthy(self, data: Any) -> np.ndarray:
        return _inside(data.qpos[:, 2], self.env._healthy_z_range)

    def terminated(self, data: Any) -> np.ndarray | bool:
        return ~self._healthy(data) if self.env._terminate_when_unhealthy else False

    def reward(self, before: Any, after: Any, action: np.ndarray) -> np.ndarray:
        return super().reward(before, after, action) + self.env._healthy_reward * self._healthy(after)


@register_task(walker2d_v5.Walker2dEnv)
class Walker2d(Upright):
    def observe(self, data: Any) -> np.ndarray:
        return _join(self._positions(data), np.clip(data.qvel, -10, 10))

    def _healthy(self, data: Any) -> np.ndarray:
        return _inside(data.qpos[:, 1], self.env._healthy_z_range) & _inside(data.qpos[:, 2], self.env._healthy_angle_range)


@register_task(hopper_v5.HopperEnv)
class Hopper(Walker2d):
    def _healthy(self, data: Any) -> np.ndarray:
        return super()._healthy(data) & _inside(_join(data.qpos[:, 2:], data.qvel), self.env._healthy_state_range).all(axis=1)


@register_task(ant_v5.AntEnv)
class Ant(Upright):
    ground_coordinates = 2
    gaussian_velocity = True

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._main_body = env.model.body(env._main_body).id

    def _x(self, data: Any) -> np.ndarray:
        return data.xpos[:, self._main_body, 0]

    def _healthy(self, data: Any) -> np.ndarray:
        low, high = self.env._healthy_z_range
        return (data.qpos[:, 2] >= low) & (data.qpos[:, 2] <= high)

    def _contact_forces(self, data: Any) -> np.ndarray:
        return np.clip(data.cfrc_ext, *self.env._contact_force_range)

    def observe(self, data: Any) -> np.ndarray:
        if not self.env._include_cfrc_ext_in_observation:
            return super().observe(data)
        return _join(super().observe(data), self._contact_forces(data)[:, 1:])

    def reward(self, before: Any, after: Any, action: np.ndarray) -> np.ndarray:
        return super().reward(before, after, action) - self.env._contact_cost_weight * _squared_norm(
            self._contact_forces(after)
        )


@register_task(humanoid_v5.HumanoidEnv)
class Humanoid(Upright):
    ground_coordinates = 2

    def _x(self, data: Any) -> np.ndarray:
        masses = data.cinert[:, :, 9]  # each simulation's own, where the envs' models differ
        return (masses * data.xipos[:, :, 0]).sum(axis=1) / masses.sum(axis=1)

    def observe(self, data: Any) -> np.ndarray:
        extras = {"cinert": 1, "cvel": 1, "qfrc_actuator": 6, "cfrc_ext": 1}
        included = [name for name in extras if getattr(self.env, f"_include_{name}_in_observation")]
        return _join(super().observe(data), *(getattr(data, name)[:, extras[name] :] for name in included))

    def reward(self, before: Any, after: Any, action: np.ndarray) -> np.ndarray:
        contact_cost = np.clip(self.env._contact_cost_weight * _squared_norm(after.cfrc_ext), *self.env._contact_cost_range)
        return super().reward(before, after, action) - contact_cost


@register_task(humanoidstandup_v5.HumanoidStandupEnv)
class HumanoidStandup(Humanoid):
    def terminated(self, data: Any) -> bool:
        return False

    def reward(self, before: Any, after: Any, action: np.ndarray) -> np.ndarray:
        impact_cost = np.clip(self.env._impact_cost_weight * _squared_norm(after.cfrc_ext), *self.env._impact_cost_range)
        # Gymnasium accepts `uph_cost_weight` but does not apply it.
        height_reward = after.qpos[:, 2] / self.env.model.opt.timestep
        return height_reward - self.env._ctrl_cost_weight * _squared_norm(action) - impact_cost + 1
