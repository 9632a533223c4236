"""Equalities, dry friction and limits: `mj_makeConstraint` and `mj_referenceConstraint` [Computation: Constraint model]."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import mujoco
import numpy as np

from sb3_pes.jit.graph import Scalar
from sb3_pes.jit.scalars import maximum, when, where
from sb3_pes.physics import laws
from sb3_pes.physics.algebra import (
    conjugate,
    cross,
    eye,
    is_zero,
    linear_at,
    norm,
    quaternion_product,
    rotation_vector,
    unit,
    vector,
    wrench_at,
    zeros,
)
from sb3_pes.physics.joints import addresses
from sb3_pes.physics.kinematics import Kinematics
from sb3_pes.physics.parameters import BALL, FREE, is_on
from sb3_pes.physics.transmission import Transmission, tendon

_SITE = int(mujoco.mjtObj.mjOBJ_SITE)


class Block(NamedTuple):
    """Rows of `efc_J` and `efc_aref` that one law ties together."""

    jacobian: np.ndarray  # by degree of freedom, or if there is a `link`, by that link's motion
    aref: np.ndarray
    law: laws.Law
    link: Scalar | None = None  # its place among the links that can touch the world
    contact: Any = None


class Coordinate(NamedTuple):
    """A scalar joint or a tendon."""

    length: Scalar
    moment: np.ndarray
    rest: Scalar
    inverse_mass: Scalar


def _joint(kinematics: Kinematics, joint: int) -> Coordinate:
    model = kinematics.model
    address, dof = model.jnt_qposadr[joint], model.jnt_dofadr[joint]
    return Coordinate(kinematics.state.qpos[address], eye(model.nv)[dof], model.qpos0[address], model.dof_invweight0[dof])


def _tendon(kinematics: Kinematics, index: int) -> Coordinate:
    return Coordinate(
        *tendon(kinematics, index), kinematics.model.tendon_length0[index], kinematics.model.tendon_invweight0[index]
    )


class Residual(NamedTuple):
    values: np.ndarray
    jacobian: np.ndarray
    inverse_masses: list[Scalar]
    drift: np.ndarray | float = 0.0  # J̇ qvel


def _coupled(kinematics: Kinematics, index: int, coordinate: Callable[[Kinematics, int], Coordinate]) -> Residual:
    """The first coordinate is a polynomial in the second."""
    model, coefficients = kinematics.model, kinematics.model.eq_data[index, :5]
    first, has_second = coordinate(kinematics, model.eq_obj1id[index]), model.eq_obj2id[index] >= 0
    second = coordinate(kinematics, model.eq_obj2id[index]) if has_second else Coordinate(0.0, zeros(model.nv), 0.0, 0.0)
    powers = vector(*((second.length - second.rest) ** power for power in range(5)))
    value = first.length - first.rest - coefficients @ powers
    slope = (coefficients[1:] * vector(1.0, 2.0, 3.0, 4.0)) @ powers[:4]
    return Residual(vector(value), (first.moment - second.moment * slope)[None], [first.inverse_mass + second.inverse_mass])


def _anchors(kinematics: Kinematics, index: int, offsets: tuple[np.ndarray, np.ndarray]) -> list[tuple[int, np.ndarray]]:
    """The two bodies, each with its point."""
    model = kinematics.model
    ids = int(model.eq_obj1id[index]), int(model.eq_obj2id[index])
    if model.eq_objtype[index] == _SITE:
        return [(kinematics.body_of("site", site), kinematics.frame_of("site", site).position) for site in ids]
    return [(body, kinematics.frames[body].point(offset)) for body, offset in zip(ids, offsets, strict=True)]


def _coinciding(kinematics: Kinematics, anchors: list[tuple[int, np.ndarray]]) -> Residual:
    jacobians, drifts = [], []
    for body, point in anchors:
        link = kinematics.model.link_of(body)
        velocity = kinematics.velocities[link]
        jacobians.append(kinematics.jacobian(body, np.array([wrench_at(point, axis) for axis in eye(3)])))
        drifts.append(linear_at(point, kinematics.bias_accelerations[link]) + cross(velocity[:3], linear_at(point, velocity)))
    inverse_mass = sum(kinematics.model.body_invweight0[body, 0] for body, _ in anchors)
    return Residual(anchors[0][1] - anchors[1][1], jacobians[0] - jacobians[1], [inverse_mass] * 3, drifts[0] - drifts[1])


def _connect(kinematics: Kinematics, index: int) -> Residual:
    data = kinematics.model.eq_data[index]
    return _coinciding(kinematics, _anchors(kinematics, index, (data[:3], data[3:6])))


def _weld(kinematics: Kinematics, index: int) -> Residual:
    """The points coincide, and the vector part of the quaternion between the two frames is zero."""
    model, data = kinematics.model, kinematics.model.eq_data[index]
    anchors = _anchors(kinematics, index, (data[3:6], data[:3]))
    points, bodies = _coinciding(kinematics, anchors), [body for body, _ in anchors]
    offsets = data[6:10], vector(1.0, 0.0, 0.0, 0.0)
    if model.eq_objtype[index] == _SITE:
        offsets = model.site_quat[model.eq_obj1id[index]], model.site_quat[model.eq_obj2id[index]]
    first, second = (quaternion_product(kinematics.quaternion(body), each) for body, each in zip(bodies, offsets, strict=True))

    def between(middle: np.ndarray) -> np.ndarray:
        return quaternion_product(conjugate(second), quaternion_product(middle, first))[1:] * data[10]

    links = [model.link_of(body) for body in bodies]
    spins = [vector(0.0, *kinematics.velocities[link][:3]) * 0.5 for link in links]
    spin_rates = [vector(0.0, *kinematics.bias_accelerations[link][:3]) * 0.5 for link in links]
    relative = spins[0] - spins[1]
    drift = between(
        spin_rates[0] - spin_rates[1] + quaternion_product(relative, spins[0]) - quaternion_product(spins[1], relative)
    )
    torques = np.column_stack([*(between(vector(0.0, *axis) * 0.5) for axis in eye(3)), zeros(3, 3)])
    return Residual(
        np.concatenate([points.values, between(vector(1.0, 0.0, 0.0, 0.0))]),
        np.concatenate([points.jacobian, kinematics.jacobian(bodies[0], torques) - kinematics.jacobian(bodies[1], torques)]),
        points.inverse_masses + [sum(model.body_invweight0[body, 1] for body in bodies)] * 3,
        np.concatenate([points.drift, drift]),
    )


EQUALITIES: dict[int, Callable[[Kinematics, int], Residual]] = {
    int(mujoco.mjtEq.mjEQ_CONNECT): _connect,
    int(mujoco.mjtEq.mjEQ_WELD): _weld,
    int(mujoco.mjtEq.mjEQ_JOINT): lambda kinematics, index: _coupled(kinematics, index, _joint),
    int(mujoco.mjtEq.mjEQ_TENDON): lambda kinematics, index: _coupled(kinematics, index, _tendon),
}


def equalities(kinematics: Kinematics) -> Iterator[Block]:
    """[Computation: Equality]. The rows of one equality share the impedance of their residual's length."""
    model = kinematics.model
    for index in np.flatnonzero(model.eq_active0).tolist():
        residual = EQUALITIES[model.eq_type[index]](kinematics, index)
        soft = laws.softness(model, model.eq_solref[index], model.eq_solimp[index])
        d = laws.impedance(soft, residual.values[0] if len(residual.values) == 1 else norm(residual.values))
        aref = laws.reference(soft, d, residual.values, residual.jacobian @ kinematics.state.qvel) - residual.drift
        for row, target, inverse_mass in zip(residual.jacobian, aref, residual.inverse_masses, strict=True):
            if not is_zero(row):
                yield Block(row[None], vector(target), laws.TwoSided(laws.weight_of(d, inverse_mass)))


def dry_friction(kinematics: Kinematics) -> Iterator[Block]:
    """[Computation: Friction loss]"""
    model = kinematics.model
    tendons = [tendon(kinematics, index).moment for index in range(model.ntendon)]
    on_dofs = eye(model.nv), model.dof_frictionloss, model.dof_invweight0, model.dof_solref, model.dof_solimp
    on_tendons = tendons, model.tendon_frictionloss, model.tendon_invweight0, model.tendon_solref_fri, model.tendon_solimp_fri
    for moment, limit, inverse_mass, solref, solimp in (*zip(*on_dofs, strict=True), *zip(*on_tendons, strict=True)):
        if not is_zero(limit):
            soft = laws.softness(model, solref, solimp)
            aref = laws.reference(soft, soft.start, 0.0, moment @ kinematics.state.qvel)
            yield Block(moment[None], vector(aref), laws.DryFriction(laws.weight_of(soft.start, inverse_mass), limit))


def _limit(kinematics: Kinematics, gap: Transmission, inverse_mass: Scalar, solref: np.ndarray, solimp: np.ndarray) -> Block:
    """:param gap: the distance to the limit less its margin"""

    def prepare() -> list[Scalar]:
        soft = laws.softness(kinematics.model, solref, solimp)
        d = laws.impedance(soft, gap.length)
        aref = laws.reference(soft, d, gap.length, gap.moment @ kinematics.state.qvel)
        return [where(gap.length < 0.0, laws.weight_of(d, inverse_mass), 0.0), aref]

    weight, aref = when(gap.length < 0.0, prepare, [0.0, 0.0])
    return Block(gap.moment[None], vector(aref), laws.OneSided(weight))


def _gap_in_range(coordinate: Coordinate, bounds: np.ndarray, margin: float) -> Transmission:
    below, above = coordinate.length - (bounds[0] + margin), (bounds[1] - margin) - coordinate.length
    return Transmission(where(below < above, below, above), coordinate.moment * where(below < above, 1.0, -1.0))


def _gap_in_cone(kinematics: Kinematics, joint: int) -> Transmission:
    """A ball joint's angle is limited, about any axis."""
    model, moment = kinematics.model, zeros(kinematics.model.nv)
    place, dofs = addresses(model, joint)
    angles = rotation_vector(unit(kinematics.state.qpos[place]))
    moment[dofs] = -unit(angles)
    return Transmission(maximum(*model.jnt_range[joint]) - model.jnt_margin[joint] - norm(angles), moment)


def limits(kinematics: Kinematics) -> Iterator[Block]:
    """[Computation: Limit]"""
    model = kinematics.model
    for joint in np.flatnonzero(model.jnt_limited & (model.jnt_type != FREE)).tolist():
        coordinate = _joint(kinematics, joint)
        if model.jnt_type[joint] == BALL:
            gap = _gap_in_cone(kinematics, joint)
        else:
            gap = _gap_in_range(coordinate, model.jnt_range[joint], model.jnt_margin[joint])
        yield _limit(kinematics, gap, coordinate.inverse_mass, model.jnt_solref[joint], model.jnt_solimp[joint])
    for index in np.flatnonzero(model.tendon_limited).tolist():
        coordinate = _tendon(kinematics, index)
        gap = _gap_in_range(coordinate, model.tendon_range[index], model.tendon_margin[index])
        yield _limit(kinematics, gap, coordinate.inverse_mass, model.tendon_solref_lim[index], model.tendon_solimp_lim[index])


# By the flag that disables each.
CONSTRAINTS = {"equality": equalities, "frictionloss": dry_friction, "limit": limits}


def joint_constraints(kinematics: Kinematics) -> list[Block]:
    enabled = [make for flag, make in CONSTRAINTS.items() if is_on(kinematics.model, "constraint", flag)]
    return [block for make in enabled for block in make(kinematics)]
