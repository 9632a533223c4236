"""How hard a constraint pushes: the penalty s(·) of [Computation: Reduced primal problem], and its parameters.

A law maps the rows' excess acceleration, J qacc − aref, to their force −∇s and their stiffness ∇²s.
"""

from types import SimpleNamespace
from typing import Any, NamedTuple, Protocol

import mujoco
import numpy as np

from sb3_pes.jit.graph import Scalar
from sb3_pes.jit.scalars import both, clip, maximum, minimum, negate, where
from sb3_pes.physics.algebra import TINY, eye, norm, symmetric, vector, zeros
from sb3_pes.physics.parameters import Parameters, is_on

type Response = tuple[np.ndarray, np.ndarray]


def softness(model: Parameters, solref: np.ndarray, solimp: np.ndarray) -> Any:
    """`solref` and `solimp`, prepared for `impedance` and `reference` [Modeling: Solver parameters]."""
    start, end, middle = np.clip(np.array(solimp, float)[[0, 1, 3]], mujoco.mjMINIMP, mujoco.mjMAXIMP).tolist()
    width, power = float(solimp[2]), max(1.0, float(solimp[4]))
    if solref[0] > 0:
        time_constant = max(solref[0], 2 * model.opt.timestep * is_on(model, "refsafe"))
        stiffness, damping = 1 / max(TINY, (end * time_constant * solref[1]) ** 2), 2 / max(TINY, end * time_constant)
    else:
        stiffness, damping = -solref[0] / end**2, -solref[1] / end
    if width <= TINY:
        start = end = (start + end) / 2
    shape = {"start": start, "rise": end - start, "per_width": 1 / max(width, TINY), "middle": middle, "power": power}
    factors = {"below": middle ** (1 - power), "above": (1 - middle) ** (1 - power)}
    return SimpleNamespace(**shape, **factors, stiffness=float(stiffness), damping=float(damping))


def impedance(soft: Any, violation: Scalar) -> Scalar:
    """d(r) [Modeling: Impedance]"""
    x = minimum(abs(violation) * soft.per_width, 1.0)
    rising, levelling = x**soft.power * soft.below, 1.0 - (1.0 - x) ** soft.power * soft.above
    return soft.start + where(x <= soft.middle, rising, levelling) * soft.rise


def weight_of(d: Scalar, inverse_mass: Scalar) -> Scalar:
    """1 / R, where R = (1 − d) / d · Â [Computation: Parameters]."""
    return minimum(d / maximum((1.0 - d) * inverse_mass, TINY * TINY), 1 / TINY)


def reference(soft: Any, d: Scalar, residual: Any, speed: Any) -> Any:
    """aref = −b v − k r [Computation: Parameters]"""
    return speed * -soft.damping - residual * (d * soft.stiffness)


class Law(Protocol):
    @property
    def weight(self) -> Scalar:
        """Zero where the constraint is inactive."""

    def __call__(self, excess: np.ndarray) -> Response: ...


class TwoSided(NamedTuple):
    """[Computation: Equality]"""

    weight: Scalar

    def __call__(self, excess: np.ndarray) -> Response:
        return excess * -self.weight, eye(len(excess)) * self.weight


class OneSided(NamedTuple):
    """[Computation: Limit], and a contact without friction."""

    weight: Scalar

    def __call__(self, excess: np.ndarray) -> Response:
        stiffness = where(excess[0] < 0.0, self.weight, 0.0)
        return excess * -stiffness, vector(stiffness)[None]


class DryFriction(NamedTuple):
    """[Computation: Friction loss]"""

    weight: Scalar
    limit: Scalar

    def __call__(self, excess: np.ndarray) -> Response:
        holding = excess[0] * -self.weight
        stiffness = where(abs(holding) < self.limit, self.weight, 0.0)
        return vector(clip(holding, -self.limit, self.limit)), vector(stiffness)[None]


class Pyramid(NamedTuple):
    """Each edge, the normal ± μ times a direction of friction, is a one-sided row [Computation: Friction cones]."""

    weight: Scalar
    friction: np.ndarray

    def __call__(self, excess: np.ndarray) -> Response:
        force, stiffness = zeros(len(excess)), zeros(len(excess), len(excess))
        for row, mu in enumerate(self.friction, 1):
            edges = excess[0] + excess[row] * mu, excess[0] - excess[row] * mu
            plus, minus = (where(edge < 0.0, self.weight, 0.0) for edge in edges)
            force[0] -= plus * edges[0] + minus * edges[1]
            force[row] = (minus * edges[1] - plus * edges[0]) * mu
            stiffness[0, 0] += plus + minus
            stiffness[0, row] = stiffness[row, 0] = (plus - minus) * mu
            stiffness[row, row] = (plus + minus) * (mu * mu)
        return force, stiffness


class Ellipse(NamedTuple):
    """The contact opens, sticks, or slides on the cone's surface [Computation: Friction cones].

    :param mu: the slope of the cone once each row is scaled by its friction
    """

    weight: Scalar
    friction: np.ndarray
    mu: Scalar

    def __call__(self, excess: np.ndarray) -> Response:
        mu, scales = self.mu, vector(self.mu, *self.friction)
        normal, slip = excess[0] * mu, norm(excess[1:] * self.friction)
        gap = normal - mu * slip
        sticks = mu * normal + slip <= 0.0
        slides = both(gap < 0.0, negate(sticks))

        sticking = scales * scales * where(sticks, self.weight / (mu * mu), 0.0)
        sliding = where(slides, self.weight / (mu * mu * (1.0 + mu * mu)), 0.0)
        per_slip = where(slides, 1.0 / slip, 0.0)
        direction = vector(0.0, *(excess[1:] * self.friction**2 * per_slip))  # the slip's gradient
        gradient = vector(mu, *(direction[1:] * -mu))  # the gap's
        bending = sliding * gap * per_slip * -mu
        diagonal = sticking + vector(0.0, *(self.friction**2 * bending))
        pushed, bent = gradient * sliding, direction * bending
        stiffness = symmetric(
            len(excess), lambda i, j: pushed[i] * gradient[j] - bent[i] * direction[j] + diagonal[i] * (i == j)
        )
        return -(sticking * excess) - pushed * gap, stiffness
