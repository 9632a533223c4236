"""Forward dynamics and its integrators, with every constant read from the `MjModel`."""

import math
from functools import cached_property
from typing import Any

import mujoco
import numpy as np

from sb3_pes.jit.graph import Graph, Scalar
from sb3_pes.jit.scalars import clip, loop, where
from sb3_pes.physics.constraints import Constraint, constrained_acceleration, joint_limits, row_forces, solve_symmetric
from sb3_pes.physics.contacts import Contact, contacts
from sb3_pes.physics.kinematics import FREE, TINY, Frame, body_frames, constant, cross, displaced, displacement_rate, zeros

EULER, RK4, IMPLICITFAST = (int(getattr(mujoco.mjtIntegrator, f"mjINT_{name}")) for name in ("EULER", "RK4", "IMPLICITFAST"))


def _add_weighted_gram(matrix: np.ndarray, jacobian: np.ndarray, weights: np.ndarray) -> None:
    """matrix += Jᵀ diag(weights) J, in the lower triangle."""
    moving = [dof for dof in range(len(matrix)) if any(type(entry) is not float or entry for entry in jacobian[:, dof])]
    for index, dof in enumerate(moving):
        matrix[dof, moving[: index + 1]] += (jacobian[:, dof] * weights) @ jacobian[:, moving[: index + 1]]


def _fluid_coefficients(model: mujoco.MjModel, body: int) -> tuple[np.ndarray, np.ndarray]:
    """Viscous and quadratic drag of the body's inertia box, along and then about its three axes."""
    inertia = model.body_inertia[body]
    half = np.sqrt(1.5 * np.maximum(TINY, inertia.sum() - 2 * inertia) / model.body_mass[body])
    second, third, radius = np.roll(half, 1), np.roll(half, 2), half.mean()
    viscous = math.pi * model.opt.viscosity * np.repeat([6 * radius, 8 * radius**3], 3)
    quadratic = model.opt.density * np.concatenate([2 * second * third, half * (second**4 + third**4) / 2])
    return viscous.astype(object), quadratic.astype(object)


class Instant:
    """The model at one state and control. Attributes named as in `MjData` mean what they do there."""

    def __init__(self, model: mujoco.MjModel, qpos: np.ndarray, qvel: np.ndarray, ctrl: np.ndarray) -> None:
        self.model, self.qpos, self.qvel, self.ctrl = model, qpos, qvel, ctrl
        self.frames = body_frames(model, qpos, qvel)
        self.qacc = zeros(model.nv)

    @cached_property
    def _inertial_frames(self) -> list[Frame]:
        return list(map(Frame.child, self.frames, self.model.body_ipos, self.model.body_iquat, strict=True))

    @cached_property
    def _constraints(self) -> list[Constraint]:
        return [*joint_limits(self.model, self.qpos, self.qvel), *contacts(self.model, self.frames)]

    @cached_property
    def smooth(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mass matrix, every force but the constraints', and the damping that the integrator treats implicitly."""
        model = self.model
        mass, damping = np.diag(model.dof_armature).astype(object), np.diag(model.dof_damping).astype(object)
        force = self.qfrc_actuator - self.qvel * model.dof_damping
        for joint in np.flatnonzero(model.jnt_type != FREE):
            stretch = self.qpos[model.jnt_qposadr[joint]] - model.qpos_spring[model.jnt_qposadr[joint]]
            force[model.jnt_dofadr[joint]] -= stretch * model.jnt_stiffness[joint]

        for body in np.flatnonzero(model.body_weldid).tolist():
            frame, inertia = self._inertial_frames[body], model.body_inertia[body].astype(object)
            body_mass, to_local = float(model.body_mass[body]), frame.rotation.T
            spin, angular_jacobian = to_local @ frame.spin, to_local @ frame.angular_jacobian
            jacobian = np.concatenate([frame.linear_jacobian, angular_jacobian])
            _add_weighted_gram(mass, jacobian, np.array([body_mass] * 3 + list(inertia), dtype=object))
            linear = (model.opt.gravity - frame.acceleration) * body_mass
            angular = cross(inertia * spin, spin) - inertia * (to_local @ frame.spin_rate)

            if (model.opt.density > 0 or model.opt.viscosity > 0) and body_mass >= TINY:
                viscous, quadratic = _fluid_coefficients(model, body)
                flow = np.concatenate([to_local @ (frame.velocity - model.opt.wind), spin])
                drag = (viscous + quadratic * abs(flow)) * flow
                linear, angular = linear - frame.rotation @ drag[:3], angular - drag[3:]
                if model.opt.integrator == IMPLICITFAST:
                    local_jacobian = np.concatenate([to_local @ frame.linear_jacobian, angular_jacobian])
                    _add_weighted_gram(damping, local_jacobian, viscous + 2.0 * quadratic * abs(flow))
            force = force + np.concatenate([linear, angular]) @ jacobian
        return mass, force, damping

    def solve(self, graph: Graph, guess: np.ndarray) -> np.ndarray:
        self.qacc = constrained_acceleration(graph, self.smooth[0], self.smooth[1], self._constraints, guess)
        return self.qacc

    def _points(self, bodies: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        frames = [self.frames[body] for body in bodies]
        return np.array([frame.position + frame.rotation @ constant(at) for frame, at in zip(frames, offsets, strict=True)])

    @property
    def xpos(self) -> np.ndarray:
        return np.array([frame.position for frame in self.frames])

    @property
    def xmat(self) -> np.ndarray:
        return np.array([frame.rotation.ravel() for frame in self.frames])

    @property
    def xipos(self) -> np.ndarray:
        return np.array([frame.position for frame in self._inertial_frames])

    @property
    def site_xpos(self) -> np.ndarray:
        return self._points(self.model.site_bodyid, self.model.site_pos)

    @property
    def geom_xpos(self) -> np.ndarray:
        return self._points(self.model.geom_bodyid, self.model.geom_pos)

    @property
    def qfrc_actuator(self) -> np.ndarray:
        model, total = self.model, zeros(self.model.nv)
        for motor, ctrl in enumerate(self.ctrl):
            if model.actuator_ctrllimited[motor]:
                ctrl = clip(ctrl, *model.actuator_ctrlrange[motor])
            force = ctrl * model.actuator_gainprm[motor, 0]
            if model.actuator_forcelimited[motor]:
                force = clip(force, *model.actuator_forcerange[motor])
            total[model.jnt_dofadr[model.actuator_trnid[motor, 0]]] += force * model.actuator_gear[motor, 0]
        return total

    @property
    def qfrc_constraint(self) -> np.ndarray:
        solved = (row_forces(constraint, self.qacc) for constraint in self._constraints)
        return sum((forces @ jacobian for jacobian, forces in solved), zeros(self.model.nv))

    @property
    def cfrc_ext(self) -> np.ndarray:
        model, total, centres = self.model, zeros(self.model.nbody, 6), self.xipos
        for contact in self._constraints:
            if isinstance(contact, Contact):
                force = row_forces(contact, self.qacc)[1] @ contact.directions
                for body, push in zip(contact.bodies, (-force, force), strict=True):
                    root = model.body_rootid[body]
                    if body:
                        centre = (model.body_mass * (model.body_rootid == root) / model.body_subtreemass[root]) @ centres
                        total[body] += np.concatenate([cross(contact.point - centre, push), push])
        return total


# Both integrators return the new position and velocity, then the state at which forces were last
# evaluated and its acceleration: MuJoCo's derived fields describe that state, not the new one.


def _euler(graph: Graph, model: mujoco.MjModel, ctrl: np.ndarray, qpos: np.ndarray, qvel: np.ndarray, guess: Any) -> list[Any]:
    instant, timestep = Instant(model, qpos, qvel, ctrl), model.opt.timestep
    qacc = effective = instant.solve(graph, guess)
    mass, _, damping = instant.smooth
    if model.dof_damping.any() or model.opt.integrator == IMPLICITFAST:
        effective = solve_symmetric(mass + damping * timestep, np.where(np.tri(model.nv, dtype=bool), mass, mass.T) @ qacc)
    new_qvel = qvel + effective * timestep
    return [displaced(model, qpos, new_qvel * timestep), new_qvel, qpos, qvel, qacc]


def _rk4(graph: Graph, model: mujoco.MjModel, ctrl: np.ndarray, qpos: np.ndarray, qvel: np.ndarray, guess: Any) -> list[Any]:
    timestep = model.opt.timestep

    def stage(index: Scalar, *carried: np.ndarray) -> tuple[list[np.ndarray], Scalar]:
        displacement, stage_qvel, mean_rate, mean_qacc, _, _, previous_qacc = carried
        stage_qpos, rate = displaced(model, qpos, displacement), displacement_rate(model, displacement, stage_qvel)
        qacc = Instant(model, stage_qpos, stage_qvel, ctrl).solve(graph, previous_qacc)
        weight, reach = where(abs(index - 1.5) < 1.0, 1 / 3, 1 / 6), where(index < 2.0, timestep / 2, timestep)
        means = [mean_rate + rate * weight, mean_qacc + qacc * weight]
        return [rate * reach, qvel + qacc * reach, *means, stage_qpos, stage_qvel, qacc], index < 3.0

    still = zeros(model.nv)
    _, _, mean_rate, mean_qacc, *evaluated = loop(stage, [still, qvel, still, still, qpos, qvel, guess], graph)
    return [displaced(model, qpos, mean_rate * timestep), qvel + mean_qacc * timestep, *evaluated]


def simulate(
    graph: Graph,
    model: mujoco.MjModel,
    frame_skip: int,
    qpos: np.ndarray,
    qvel: np.ndarray,
    ctrl: np.ndarray,
    guess: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, Instant]:
    """`mj_step` taken `frame_skip` times: the new position and velocity, and the derived fields."""
    integrate = _rk4 if model.opt.integrator == RK4 else _euler

    def substep(index: Scalar, *carried: np.ndarray) -> tuple[list[Any], Scalar]:
        return integrate(graph, model, ctrl, carried[0], carried[1], carried[4]), index < frame_skip - 1.0

    qpos, qvel, last_qpos, last_qvel, qacc = loop(substep, [qpos, qvel, qpos, qvel, guess], graph)
    derived = Instant(model, last_qpos, last_qvel, ctrl)
    derived.qacc = qacc
    return qpos, qvel, derived
