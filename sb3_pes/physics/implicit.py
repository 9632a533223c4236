"""Damping taken at the end of the step: (M + h D) a′ = M a, for `Euler` and `implicitfast` [Computation: Integrators]."""

import itertools

import numpy as np

from sb3_pes.jit.graph import Scalar
from sb3_pes.physics.algebra import cross_force, cross_motion, eye, is_zero, vector, weighted_gram, zeros
from sb3_pes.physics.forward import Forward
from sb3_pes.physics.inertia import Metric, link_inertias
from sb3_pes.physics.parameters import FREE, IMPLICITFAST, Parameters, is_on
from sb3_pes.physics.solver import LinearSystem
from sb3_pes.physics.transmission import tendon

type Damper = tuple[np.ndarray, Scalar]  # a moment arm and a coefficient


def _is_within_a_branch(model: Parameters, moment: np.ndarray) -> bool:
    """MuJoCo leaves out a damper that couples degrees of freedom of which neither carries the other."""
    dofs = [dof for dof in range(model.nv) if not is_zero(moment[dof])]
    return all(above in model.dofs_above(below) for above, below in itertools.pairwise(dofs))


def _dampers(data: Forward) -> list[Damper]:
    model, actuation = data.model, data.actuation
    is_fast = model.opt.integrator == IMPLICITFAST
    dampers: list[Damper] = []
    if is_on(model, "damper") and (is_fast or is_on(model, "eulerdamp")):
        dampers += zip(eye(model.nv), model.dof_damping, strict=True)
    if is_fast:
        dampers += zip(actuation.moments, actuation.damping, strict=True)
        for index in range(model.ntendon if is_on(model, "damper") else 0):
            dampers.append((tendon(data.kinematics, index).moment, model.tendon_damping[index]))
    return [(moment, each) for moment, each in dampers if not is_zero(each) and _is_within_a_branch(model, moment)]


def _solve_dense(matrix: np.ndarray, rhs: np.ndarray) -> np.ndarray:
    """Gauss–Jordan, for a matrix that is nearly positive definite."""
    rows = np.column_stack([matrix, rhs])
    for pivot in range(len(rhs)):
        scaled = rows[pivot] * (1.0 / rows[pivot, pivot])
        rows = rows - np.outer(rows[:, pivot], scaled)
        rows[pivot] = scaled
    return rows[:, -1]


def _tumbling(data: Forward, first: int, damping: Metric, dampers: list[Damper]) -> np.ndarray:
    """A lone free body's gyroscopic forces count as well [Computation: Gyroscopic derivatives for free bodies]."""
    dofs, link, kinematics = slice(first, first + 6), first + 5, data.kinematics
    cdof, inertia, qvel = kinematics.cdof[dofs], link_inertias(kinematics)[link], data.state.qvel[dofs]

    def bias(rates: np.ndarray) -> np.ndarray:
        velocity = rates @ cdof
        acceleration = cross_motion(rates[:3] @ cdof[:3], rates[3:] @ cdof[3:])
        return cdof @ (inertia @ acceleration + cross_force(velocity, inertia @ velocity))

    # The bias is quadratic, so this difference is its exact derivative. It doesn't depend on the linear velocity.
    spin = vector(0.0, 0.0, 0.0, *qvel[3:])
    slopes = np.column_stack([zeros(6, 3), *(bias(spin + axis) - bias(spin) - bias(axis) for axis in eye(6)[3:])])
    slopes = slopes * data.model.opt.timestep + weighted_gram(cdof.T, damping.links[link])
    for moment, coefficient in dampers:
        slopes = slopes + np.outer(moment[dofs] * coefficient, moment[dofs])
    mass = weighted_gram(cdof.T, data.mass.links[link]) + eye(6) * data.mass.diagonal[dofs]
    return _solve_dense(mass + slopes, mass @ data.qacc[dofs])


def damped_acceleration(data: Forward) -> np.ndarray:
    model, kinematics, timestep = data.model, data.kinematics, data.model.opt.timestep
    dampers = [(moment, coefficient * timestep) for moment, coefficient in _dampers(data)]
    drag = Metric([zeros(6, 6)] * (model.nv + 1), zeros(model.nv))
    for each in data.drags if model.opt.integrator == IMPLICITFAST else ():
        drag.links[each.link] = drag.links[each.link] + weighted_gram(each.wrenches, eye(6) * (each.slopes * timestep))

    # a′ = a − (M + h D)⁻¹ h D a
    system = LinearSystem(data.graph, kinematics, data.mass + drag, zeros(model.nv), len(dampers))
    for moment, coefficient in dampers:
        system.add_anywhere(moment, coefficient, coefficient * (moment @ data.qacc))
    result = data.qacc - system.solve(list(map(np.matmul, drag.links, kinematics.motions(data.qacc), strict=True)))
    for first in model.jnt_dofadr[model.jnt_type == FREE].tolist() if model.opt.integrator == IMPLICITFAST else ():
        if first + 5 not in model.dof_parentid:
            result[first : first + 6] = _tumbling(data, first, drag, dampers)
    return result
