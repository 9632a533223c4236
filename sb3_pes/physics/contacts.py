"""Contacts between spheres, capsules and fixed planes, with pyramidal friction."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import mujoco
import numpy as np

from sb3_pes.jit.graph import Scalar
from sb3_pes.jit.scalars import clip, maximum, where
from sb3_pes.physics.constraints import Constraint, soft_response
from sb3_pes.physics.kinematics import TINY, Frame, cross, norm, unit, vector

PLANE, SPHERE, CAPSULE = (int(getattr(mujoco.mjtGeom, f"mjGEOM_{name}")) for name in ("PLANE", "SPHERE", "CAPSULE"))


@dataclass(frozen=True)
class Contact(Constraint):
    bodies: tuple[int, int]  # the rows push the second away from the first
    point: np.ndarray
    directions: np.ndarray  # one per row


def colliding_pairs(model: mujoco.MjModel) -> Iterator[tuple[int, int]]:
    """The geom pairs that pass MuJoCo's filters, the simpler shape first."""
    if model.opt.disableflags & int(mujoco.mjtDisableBit.mjDSBL_CONTACT):
        return
    for pair in itertools.combinations(np.flatnonzero(model.geom_contype | model.geom_conaffinity).tolist(), 2):
        first, second = sorted(pair, key=lambda geom: model.geom_type[geom])
        low, high = sorted(model.geom_bodyid[[first, second]].tolist())
        welds = model.body_weldid[[low, high]]
        related = welds.all() and (model.body_weldid[model.body_parentid[welds]] == welds[::-1]).any()
        compatible = (model.geom_contype[[first, second]] & model.geom_conaffinity[[second, first]]).any()
        if compatible and welds[0] != welds[1] and not related and (low << 16) + high not in model.exclude_signature:
            yield first, second


def _half_length(model: mujoco.MjModel, geom: int) -> float:
    return float(model.geom_size[geom, 1]) if model.geom_type[geom] == CAPSULE else 0.0


def _any_tangent(normal: np.ndarray) -> np.ndarray:
    use_y = abs(normal[1]) < 0.5
    return vector(0.0, where(use_y, 1.0, 0.0), where(use_y, 0.0, 1.0))


def _closest_points(
    model: mujoco.MjModel, pair: tuple[int, int], a: Frame, b: Frame
) -> Iterator[tuple[np.ndarray, np.ndarray, Scalar, np.ndarray]]:
    """For each contact: the centre of the second shape's nearest sphere, the normal, the gap and a tangent."""
    axis_a, axis_b = a.rotation[:, 2], b.rotation[:, 2]
    (radius_a, radius_b), (half_a, half_b) = model.geom_size[pair, 0].tolist(), (_half_length(model, geom) for geom in pair)
    if model.geom_type[pair[0]] == PLANE:
        for end in (half_b, -half_b) if half_b else (0.0,):
            centre = b.position + axis_b * end
            yield centre, axis_a, (centre - a.position) @ axis_a - radius_b, axis_b if half_b else _any_tangent(axis_a)
        return
    between = b.position - a.position
    cosine, on_a, on_b = axis_a @ axis_b, axis_a @ between, -(axis_b @ between)
    along_a = clip((on_a + cosine * on_b) / maximum(1.0 - cosine * cosine, TINY), -half_a, half_a)
    along_b = clip(on_b + cosine * along_a, -half_b, half_b)
    along_a = clip(on_a + cosine * along_b, -half_a, half_a)
    offset = between + axis_b * along_b - axis_a * along_a
    yield b.position + axis_b * along_b, unit(offset), norm(offset) - radius_a - radius_b, _any_tangent(unit(offset))


def _friction_edges(normal: np.ndarray, hint: np.ndarray, friction: float) -> np.ndarray:
    flat = hint - normal * (hint @ normal)
    tangent = vector(*map(partial(where, norm(flat) > TINY), unit(flat), (1.0, 0.0, 0.0), strict=True))
    return np.array([normal + side * (sign * friction) for side in (tangent, cross(normal, tangent)) for sign in (1, -1)])


def contacts(model: mujoco.MjModel, frames: list[Frame]) -> Iterator[Contact]:
    def rows(
        pair: tuple[int, int], point: np.ndarray, directions: np.ndarray, depth: Scalar, softness: float
    ) -> tuple[np.ndarray, Scalar, np.ndarray]:
        bodies = model.geom_bodyid[list(pair)]
        a, b = (frames[body].moved(point - frames[body].position) for body in bodies)
        solref, solimp = model.geom_solref[list(pair)].mean(axis=0), model.geom_solimp[list(pair)].mean(axis=0)
        inverse_mass = softness * float(model.body_invweight0[bodies, 0].sum())
        response = soft_response(model, depth, directions @ (b.velocity - a.velocity), solref, solimp, inverse_mass)
        return directions @ (b.linear_jacobian - a.linear_jacobian), *response

    for pair in colliding_pairs(model):
        a, b = (frames[model.geom_bodyid[geom]].child(model.geom_pos[geom], model.geom_quat[geom]) for geom in pair)
        friction = max(float(model.geom_friction[pair, 0].max()), mujoco.mjMINMU)
        for centre, normal, gap, tangent in _closest_points(model, pair, a, b):
            point = centre - normal * (float(model.geom_size[pair[1], 0]) + gap * 0.5)
            depth = float(model.geom_margin[list(pair)].sum()) - gap
            if model.geom_condim[list(pair)].max() == 1:
                directions, softness = normal[None], 1.0
            else:
                directions, softness = _friction_edges(normal, tangent, friction), 2 * friction**2 * (1 + friction**2)
            bodies = int(model.geom_bodyid[pair[0]]), int(model.geom_bodyid[pair[1]])
            yield Contact(depth > 0.0, partial(rows, pair, point, directions, depth, softness), bodies, point, directions)
