"""MuJoCo's one-sided soft constraints: joint limits, and the solver that contacts share."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import mujoco
import numpy as np

from sb3_pes.jit.graph import Graph, Scalar
from sb3_pes.jit.scalars import both, clip, differ, either, loop, maximum, minimum, negate, when, where
from sb3_pes.physics.kinematics import TINY, zeros

_FULL_NEWTON_PASSES = 4.0
_MAX_PASSES = 500.0


@dataclass(frozen=True)
class Constraint:
    """Rows that each push with force `weight · max(0, target − jacobian · qacc)` where `touching` holds."""

    touching: Scalar
    rows: Callable[[], tuple[np.ndarray, Scalar, np.ndarray]]  # jacobian, weight, target


def _impedance(depth: Scalar, solimp: np.ndarray) -> Scalar:
    start, end, middle = np.clip(solimp[[0, 1, 3]], mujoco.mjMINIMP, mujoco.mjMAXIMP).tolist()
    width, power = float(solimp[2]), max(1.0, float(solimp[4]))
    if start == end or width <= TINY:
        return (start + end) / 2
    x = clip(depth / width, 0.0, 1.0)
    rising, levelling = x**power / middle ** (power - 1), 1.0 - (1.0 - x) ** power / (1 - middle) ** (power - 1)
    return start + where(x <= middle, rising, levelling) * (end - start)


def soft_response(
    model: mujoco.MjModel, depth: Scalar, speed: np.ndarray, solref: np.ndarray, solimp: np.ndarray, inverse_mass: float
) -> tuple[Scalar, np.ndarray]:
    """The weight and the target accelerations of rows that are violated by `depth` and open at `speed`."""
    limit = float(np.clip(solimp[1], mujoco.mjMINIMP, mujoco.mjMAXIMP))
    if solref[0] > 0:
        time_constant = max(solref[0], 2 * model.opt.timestep)
        stiffness, damping = 1 / (limit * time_constant * solref[1]) ** 2, 2 / (limit * time_constant)
    else:
        stiffness, damping = -solref[0] / limit**2, -solref[1] / limit
    impedance = _impedance(depth, solimp)
    weight = minimum(impedance / maximum((1.0 - impedance) * inverse_mass, TINY * TINY), 1 / TINY)
    return weight, speed * -float(damping) + impedance * depth * float(stiffness)


def joint_limits(model: mujoco.MjModel, qpos: np.ndarray, qvel: np.ndarray) -> Iterator[Constraint]:
    def rows(joint: int, depth: Scalar, at_lower: Scalar) -> tuple[np.ndarray, Scalar, np.ndarray]:
        dof, jacobian = model.jnt_dofadr[joint], zeros(1, model.nv)
        jacobian[0, dof] = where(at_lower, 1.0, -1.0)
        settings = model.jnt_solref[joint], model.jnt_solimp[joint], float(model.dof_invweight0[dof])
        return jacobian, *soft_response(model, depth, jacobian @ qvel, *settings)

    for joint in np.flatnonzero(model.jnt_limited).tolist():
        position, (low, high), margin = qpos[model.jnt_qposadr[joint]], model.jnt_range[joint], model.jnt_margin[joint]
        below, above = float(low + margin) - position, position - float(high - margin)
        depth = maximum(below, above)
        yield Constraint(depth > 0.0, partial(rows, joint, depth, below > 0.0))


def solve_symmetric(matrix: np.ndarray, rhs: np.ndarray) -> np.ndarray:
    """An LDLᵀ solve from the lower triangle. Leaves go first, so a tree's zeros stay zeros."""
    lower, x, size = matrix.copy(), rhs.copy(), len(rhs)
    for pivot in reversed(range(size)):
        inverse = 1.0 / lower[pivot, pivot]
        factors = lower[pivot, :pivot] * inverse
        for row in range(pivot):
            lower[row, : row + 1] -= lower[pivot, : row + 1] * factors[row]
        x[:pivot] -= factors * x[pivot]
        lower[pivot, :pivot], x[pivot] = factors, x[pivot] * inverse
    for row in range(1, size):
        x[row] -= lower[row, :row] @ x[:row]
    return x


def constrained_acceleration(
    graph: Graph, mass: np.ndarray, force: np.ndarray, constraints: list[Constraint], guess: np.ndarray
) -> np.ndarray:
    """Newton passes until the set of pushing rows is stable. The result is then exact, whatever the `guess`."""
    if not constraints:
        return solve_symmetric(mass, force)
    prepared = [(constraint.touching, *when(constraint.touching, constraint.rows)) for constraint in constraints]

    def newton_pass(passes: Scalar, qacc: np.ndarray, solved: Scalar) -> tuple[tuple[np.ndarray, Scalar], Scalar]:
        def add_rows(touching: Scalar, jacobian: np.ndarray, weight: Scalar, target: np.ndarray) -> list[np.ndarray]:
            hessian, rhs = system[0].copy(), system[1]
            for row, goal in zip(jacobian, target, strict=True):
                weighted = row * where(both(touching, row @ qacc < goal), weight, 0.0)
                for index in range(len(row)):
                    hessian[index, : index + 1] += row[: index + 1] * weighted[index]
                rhs = rhs + weighted * goal
            return [hessian, rhs]

        def compare_rows(touching: Scalar, jacobian: np.ndarray, _: Scalar, target: np.ndarray) -> list[Scalar]:
            result = changed
            for row, goal in zip(jacobian, target, strict=True):
                slack = row @ newton - goal
                # A row at the very edge carries no force either way; without this it could flip for ever.
                matters = both(touching, abs(slack) > 1e-12 * (1.0 + abs(goal)))
                result = either(result, both(matters, differ(slack < 0.0, row @ qacc < goal)))
            return [result]

        system = [mass, force]
        for rows in prepared:
            system = when(rows[0], partial(add_rows, *rows), system)
        newton, changed = solve_symmetric(*system), False
        for rows in prepared:
            [changed] = when(rows[0], partial(compare_rows, *rows), [changed])

        # Full steps can cycle between sets; ever shorter ones can't.
        shortfall = where(changed, maximum(1.0 - _FULL_NEWTON_PASSES / (passes + 1.0), 0.0), 0.0)
        updated = np.array([where(solved, old, new + (old - new) * shortfall) for old, new in zip(qacc, newton, strict=True)])
        unsolved = both(changed, negate(solved))
        return (updated, 1.0 - unsolved), both(unsolved, passes < _MAX_PASSES)

    return loop(newton_pass, [guess, 0.0], graph)[0]


def row_forces(constraint: Constraint, qacc: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The constraint's Jacobian, and the force in each of its rows."""
    jacobian, weight, target = constraint.rows()
    forces = [where(constraint.touching, weight * maximum(lack, 0.0), 0.0) for lack in target - jacobian @ qacc]
    return jacobian, np.array(forces, dtype=object)
