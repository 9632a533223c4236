"""What each type of joint does [Overview: Joint]."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sb3_pes.physics.algebra import (
    axis_matrix,
    axis_quaternion,
    conjugate,
    cross,
    eye,
    norm,
    quaternion_matrix,
    quaternion_product,
    rotation_vector,
    unit,
)
from sb3_pes.physics.parameters import BALL, FREE, HINGE, SLIDE, Parameters


class Frame(NamedTuple):
    position: np.ndarray
    rotation: np.ndarray

    def point(self, local: np.ndarray) -> np.ndarray:
        return self.position + self.rotation @ local

    def child(self, position: np.ndarray, quaternion: np.ndarray) -> Frame:
        return Frame(self.point(position), self.rotation @ quaternion_matrix(quaternion))


class Axes(NamedTuple):
    """Degrees of freedom that act together: rotations about an anchor, or translations if there is none."""

    directions: np.ndarray  # a row for each
    anchor: np.ndarray | None


type Moved = tuple[Frame, list[Axes]]


def _turned(frame: Frame, local_anchor: np.ndarray, turn: np.ndarray) -> tuple[Frame, np.ndarray]:
    anchor, rotation = frame.point(local_anchor), frame.rotation @ turn
    return Frame(anchor - rotation @ local_anchor, rotation), anchor


def _slide(model: Parameters, joint: int, frame: Frame, offset: np.ndarray) -> Moved:
    axis = frame.rotation @ model.jnt_axis[joint]
    return Frame(frame.position + axis * offset[0], frame.rotation), [Axes(axis[None], None)]


def _hinge(model: Parameters, joint: int, frame: Frame, offset: np.ndarray) -> Moved:
    moved, anchor = _turned(frame, model.jnt_pos[joint], axis_matrix(model.jnt_axis[joint], offset[0]))
    return moved, [Axes((frame.rotation @ model.jnt_axis[joint])[None], anchor)]


def _ball(model: Parameters, joint: int, frame: Frame, qpos: np.ndarray) -> Moved:
    moved, anchor = _turned(frame, model.jnt_pos[joint], quaternion_matrix(unit(qpos)))
    return moved, [Axes(moved.rotation.T, anchor)]


def _free(model: Parameters, joint: int, frame: Frame, qpos: np.ndarray) -> Moved:
    moved = Frame(qpos[:3], quaternion_matrix(unit(qpos[3:])))
    return moved, [Axes(eye(3), None), Axes(moved.rotation.T, moved.position)]


class JointType(NamedTuple):
    """Its positions are `n_scalars` numbers, and then a quaternion if it has one."""

    n_scalars: int
    has_quaternion: bool
    move: Callable[[Parameters, int, Frame, np.ndarray], Moved]


JOINTS = {
    SLIDE: JointType(1, False, _slide),
    HINGE: JointType(1, False, _hinge),
    BALL: JointType(0, True, _ball),
    FREE: JointType(3, True, _free),
}


def addresses(model: Parameters, joint: int) -> tuple[slice, slice]:
    """In `qpos` and in `qvel`."""
    kind, position, dof = JOINTS[model.jnt_type[joint]], model.jnt_qposadr[joint], model.jnt_dofadr[joint]
    n_positions, n_dofs = kind.n_scalars + 4 * kind.has_quaternion, kind.n_scalars + 3 * kind.has_quaternion
    return slice(position, position + n_positions), slice(dof, dof + n_dofs)


def coordinates(model: Parameters, joint: int, qpos: np.ndarray) -> np.ndarray:
    """What `move` takes: a scalar joint is measured from its reference."""
    place = addresses(model, joint)[0]
    return qpos[place] if JOINTS[model.jnt_type[joint]].has_quaternion else qpos[place] - model.qpos0[place]


def difference(model: Parameters, joint: int, qpos: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """`qpos` minus `reference`, in the joint's degrees of freedom (`mj_differentiatePos`)."""
    kind, place = JOINTS[model.jnt_type[joint]], addresses(model, joint)[0]
    scalars = (qpos[place] - reference[place])[: kind.n_scalars]
    if not kind.has_quaternion:
        return scalars
    return np.concatenate(
        [scalars, rotation_vector(quaternion_product(conjugate(reference[place][-4:]), unit(qpos[place][-4:])))]
    )


def displaced(model: Parameters, qpos: np.ndarray, displacement: np.ndarray) -> np.ndarray:
    """`mj_integratePos`"""
    parts = []
    for joint in range(model.njnt):
        kind, (place, dofs) = JOINTS[model.jnt_type[joint]], addresses(model, joint)
        parts.append(qpos[place][: kind.n_scalars] + displacement[dofs][: kind.n_scalars])
        if kind.has_quaternion:
            angles = displacement[dofs][-3:]
            parts.append(quaternion_product(unit(qpos[place][-4:]), axis_quaternion(unit(angles), norm(angles))))
    return np.concatenate(parts)


def displacement_rate(model: Parameters, displacement: np.ndarray, qvel: np.ndarray) -> np.ndarray:
    """How fast `displacement` grows at `qvel`. For rotations that is not `qvel` itself (Munthe-Kaas's correction)."""
    rate = qvel.copy()
    for joint in range(model.njnt):
        if JOINTS[model.jnt_type[joint]].has_quaternion:
            end = addresses(model, joint)[1].stop
            angles = displacement[end - 3 : end]
            bracket, square = cross(angles, qvel[end - 3 : end]), angles @ angles
            series = 1 / 12 + square * (1 / 720 + square * (1 / 30240 + square / 1209600))  # (1 − (a/2) cot(a/2)) / a²
            rate[end - 3 : end] += bracket * 0.5 + cross(angles, bracket) * series
    return rate
