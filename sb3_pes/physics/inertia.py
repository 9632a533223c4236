"""The bodies' inertia, and solving with it: `mj_crb` and `mj_factorM` [Computation: Stages].

The mass matrix is never written down. Featherstone's articulated-body recursion solves with it in linear time, and
takes in any stiffness that acts on one link or one degree of freedom at no extra cost. That covers most constraints.
"""

from typing import NamedTuple

import numpy as np

from sb3_pes.jit.graph import Node, Scalar
from sb3_pes.physics.algebra import cross, eye, symmetric, zeros
from sb3_pes.physics.joints import Frame
from sb3_pes.physics.kinematics import Kinematics


def rotational_inertia(principal: np.ndarray, rotation: np.ndarray) -> np.ndarray:
    """R diag(principal) Rᵀ, written so that equal moments cost nothing."""
    is_constant = not any(type(each) is Node for each in principal)
    common = sorted(principal)[1] if is_constant else principal[0]
    excess = [0.0 if is_constant and abs(each - common) < 1e-14 * common else each - common for each in principal]
    scaled = rotation * np.array(excess, dtype=object)
    return eye(3) * common + symmetric(3, lambda i, j: scaled[i] @ rotation[j])


def body_inertia(mass: Scalar, principal: np.ndarray, frame: Frame) -> np.ndarray:
    """The 6 × 6 matrix from the body's motion to its momentum, about the origin (`cinert`)."""
    offset, moment = frame.position, frame.position * mass
    others = [[1, 2], [0, 2], [0, 1]]
    shift = symmetric(3, lambda i, j: moment[others[i]] @ offset[others[i]] if i == j else -(moment[i] * offset[j]))
    coupling = cross(eye(3), moment).T
    return np.block([[rotational_inertia(principal, frame.rotation) + shift, coupling], [coupling.T, eye(3) * mass]])


class Metric(NamedTuple):
    """Σ Jᵀ links[link] J + diag(diagonal), where J maps the degrees of freedom to a link's motion."""

    links: list[np.ndarray]
    diagonal: np.ndarray

    def __add__(self, other: Metric) -> Metric:  # type: ignore[override]
        return Metric(list(map(np.add, self.links, other.links, strict=True)), self.diagonal + other.diagonal)

    def squared_length(self, rates: np.ndarray, motions: list[np.ndarray]) -> Scalar:
        on_links = sum(motion @ (matrix @ motion) for matrix, motion in zip(self.links, motions, strict=True))
        return on_links + (self.diagonal * rates) @ rates


def link_inertias(kinematics: Kinematics) -> list[np.ndarray]:
    model, inertias = kinematics.model, [zeros(6, 6)] * (kinematics.model.nv + 1)
    for body in range(1, model.nbody):
        if (link := model.link_of(body)) >= 0:
            own = body_inertia(model.body_mass[body], model.body_inertia[body], kinematics.frame_of("body", body))
            inertias[link] = inertias[link] + own
    return inertias


def mass_matrix(kinematics: Kinematics, inertias: list[np.ndarray]) -> Metric:
    """For a simple body MuJoCo takes `dof_M0`, which doesn't follow an edit to the mass until `mj_setConst`."""
    model = kinematics.model
    is_simple = model.dof_simplenum > 0
    links = [zeros(6, 6) if simple else inertia for inertia, simple in zip(inertias, [*is_simple, True], strict=True)]
    return Metric(links, np.where(is_simple, model.dof_M0, model.dof_armature))


class Factorization:
    def __init__(self, kinematics: Kinematics, metric: Metric) -> None:
        self._cdof, self._parents = kinematics.cdof, list(enumerate(kinematics.model.dof_parentid.tolist()))
        articulated = list(metric.links)
        self._inverses, self._couplings = zeros(len(self._cdof)), zeros(*self._cdof.shape)
        for dof, parent in reversed(self._parents):
            momentum = articulated[dof] @ self._cdof[dof]
            self._inverses[dof] = 1.0 / (self._cdof[dof] @ momentum + metric.diagonal[dof])
            self._couplings[dof] = momentum * self._inverses[dof]
            if parent >= 0:
                articulated[parent] = self._passed_on(articulated[parent], articulated[dof], self._couplings[dof], momentum)

    @staticmethod
    def _passed_on(parent: np.ndarray, child: np.ndarray, coupling: np.ndarray, momentum: np.ndarray) -> np.ndarray:
        """The parent feels the child's inertia, less what the joint between them gives way to."""
        return symmetric(6, lambda i, j: parent[i, j] + (child[i, j] - coupling[i] * momentum[j]))

    def solve(self, forces: np.ndarray, wrenches: list[np.ndarray] | None = None) -> np.ndarray:
        """The accelerations that forces on the degrees of freedom cause, together with wrenches by link."""
        size = len(self._cdof)
        totals, residuals = list(wrenches or [zeros(6)] * (size + 1)), zeros(size)
        for dof, parent in reversed(self._parents):
            residuals[dof] = forces[dof] + self._cdof[dof] @ totals[dof]
            totals[parent] = totals[parent] + (totals[dof] - self._couplings[dof] * residuals[dof])
        motions, result = [zeros(6)] * (size + 1), zeros(size)
        for dof, parent in self._parents:
            result[dof] = residuals[dof] * self._inverses[dof] - self._couplings[dof] @ motions[parent]
            motions[dof] = motions[parent] + self._cdof[dof] * result[dof]
        return result
