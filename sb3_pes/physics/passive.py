"""Forces that depend only on position and velocity: `mj_passive` and `mj_rne` [Computation: Passive forces]."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sb3_pes.jit.scalars import clip, maximum, sqrt
from sb3_pes.physics.algebra import TINY, cross_force, is_zero, wrench_at, zeros
from sb3_pes.physics.joints import addresses, difference
from sb3_pes.physics.kinematics import Kinematics
from sb3_pes.physics.parameters import Parameters, is_on
from sb3_pes.physics.transmission import tendon


def gravity(model: Parameters) -> np.ndarray:
    return model.opt.gravity if is_on(model, "gravity") else zeros(3)


def _has_passive_forces(model: Parameters) -> bool:
    return is_on(model, "spring") or is_on(model, "damper")


def bias_wrenches(kinematics: Kinematics, inertias: list[np.ndarray]) -> list[np.ndarray]:
    """By link: what it takes to hold `qacc` at zero against gravity, Coriolis and centrifugal forces."""
    lift = np.concatenate([zeros(3), -gravity(kinematics.model)])
    links = zip(inertias, kinematics.velocities, kinematics.bias_accelerations, strict=True)
    return [inertia @ (bias + lift) + cross_force(velocity, inertia @ velocity) for inertia, velocity, bias in links]


def springs_and_dampers(kinematics: Kinematics) -> np.ndarray:
    model, state, forces = kinematics.model, kinematics.state, zeros(kinematics.model.nv)
    has_springs, has_dampers = float(is_on(model, "spring")), float(is_on(model, "damper"))
    for joint in range(model.njnt):
        if not is_zero(stiffness := model.jnt_stiffness[joint] * has_springs):
            forces[addresses(model, joint)[1]] -= difference(model, joint, state.qpos, model.qpos_spring) * stiffness
    for index in range(model.ntendon):
        length, moment = tendon(kinematics, index)
        stretch = length - clip(length, *model.tendon_lengthspring[index])
        forces -= moment * (stretch * (model.tendon_stiffness[index] * has_springs))
        forces -= moment * ((moment @ state.qvel) * (model.tendon_damping[index] * has_dampers))
    return forces - state.qvel * (model.dof_damping * has_dampers)


def gravity_compensation(kinematics: Kinematics) -> np.ndarray:
    model, wrenches = kinematics.model, [zeros(6)] * (kinematics.model.nv + 1)
    for body in range(1, model.nbody) if model.flg_gravcomp and _has_passive_forces(model) else ():
        force, link = gravity(model) * -(model.body_mass[body] * model.body_gravcomp[body]), model.link_of(body)
        wrenches[link] = wrenches[link] + wrench_at(kinematics.frame_of("body", body).position, force)
    return kinematics.project(wrenches)


class Drag(NamedTuple):
    """A fluid's forces on a body, along its three inertial axes and then about them."""

    link: int
    wrenches: np.ndarray  # one for each of those six directions
    forces: np.ndarray
    slopes: np.ndarray  # how fast each force falls with the speed in its direction


def _drag_coefficients(model: Parameters, body: int) -> tuple[np.ndarray, np.ndarray]:
    """Viscous and quadratic, of the box that has the body's inertia [Fluid forces: Inertia model]."""
    inertia = model.body_inertia[body]
    half = np.array([sqrt(1.5 * maximum(sum(inertia) - 2.0 * each, TINY) / model.body_mass[body]) for each in inertia], object)
    second, third, radius = np.roll(half, 1), np.roll(half, 2), sum(half) / 3
    viscous = np.repeat(np.array([6.0 * radius, 8.0 * radius**3], object), 3) * (math.pi * model.opt.viscosity)
    return viscous, np.concatenate([second * third * 2.0, half * (second**4 + third**4) * 0.5]) * model.opt.density


def fluid_drag(kinematics: Kinematics) -> Iterator[Drag]:
    model = kinematics.model
    if not _has_passive_forces(model) or is_zero([model.opt.density, model.opt.viscosity]):
        return
    for body in range(1, model.nbody):
        if (link := model.link_of(body)) >= 0 and model.real.body_mass[body] >= TINY:
            centre, rotation = kinematics.frame_of("body", body)
            pushes = [wrench_at(centre, axis) for axis in rotation.T]
            wrenches = np.array([*pushes, *(wrench_at(centre, zeros(3), axis) for axis in rotation.T)])
            flow = wrenches @ (kinematics.velocities[link] - np.concatenate([zeros(3), model.opt.wind]))
            viscous, quadratic = _drag_coefficients(model, body)
            yield Drag(link, wrenches, -(viscous + quadratic * abs(flow)) * flow, viscous + quadratic * abs(flow) * 2.0)
