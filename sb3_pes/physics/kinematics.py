"""Where each body is and how it moves. Vectors are object arrays of symbolic scalars, in world coordinates."""

from dataclasses import dataclass, replace
from typing import Any

import mujoco
import numpy as np

from sb3_pes.jit.graph import Scalar
from sb3_pes.jit.maths import sincos
from sb3_pes.jit.scalars import maximum, sqrt

FREE, SLIDE, HINGE = (int(getattr(mujoco.mjtJoint, f"mjJNT_{name}")) for name in ("FREE", "SLIDE", "HINGE"))
TINY = mujoco.mjMINVAL


def vector(*values: Scalar) -> np.ndarray:
    return np.array(values, dtype=object)


def zeros(*shape: int) -> np.ndarray:
    return np.full(shape, 0.0, dtype=object)


def constant(array: Any) -> np.ndarray:
    """Model geometry with rounding dust removed from its zeros and ones, so that they fold."""
    whole = np.round(array)
    return np.where(np.abs(array - whole) < 1e-15, whole, array).astype(object)


def cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """a × b, where `a` is a vector or has one in each column."""
    return np.array([a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]], dtype=object)


def norm(v: np.ndarray) -> Scalar:
    return maximum(sqrt(v @ v), TINY)


def unit(v: np.ndarray) -> np.ndarray:
    return v * (1.0 / norm(v))


def quaternion_matrix(quaternion: np.ndarray) -> np.ndarray:
    w, v = quaternion[0], quaternion[1:]
    eye = constant(np.eye(3))
    return eye * (w * w - v @ v) + np.outer(v * 2.0, v) - cross(eye, v * (2.0 * w))


def fixed_rotation(quaternion: np.ndarray) -> np.ndarray:
    return constant(quaternion_matrix(quaternion).astype(float))


def _axis_rotation(axis: np.ndarray, angle: Scalar) -> np.ndarray:
    sine, cosine = sincos(angle)
    along, eye = np.outer(axis, axis), constant(np.eye(3))
    return along + (eye - along) * cosine - cross(eye, axis) * sine


@dataclass(frozen=True)
class Frame:
    """A point on a body. Its accelerations are those at zero joint acceleration."""

    position: np.ndarray
    rotation: np.ndarray
    velocity: np.ndarray
    spin: np.ndarray
    acceleration: np.ndarray
    spin_rate: np.ndarray
    linear_jacobian: np.ndarray
    angular_jacobian: np.ndarray

    def moved(self, offset: np.ndarray) -> Frame:
        """Another point on the same body."""
        swing = cross(self.spin, offset)
        return replace(
            self,
            position=self.position + offset,
            velocity=self.velocity + swing,
            acceleration=self.acceleration + cross(self.spin_rate, offset) + cross(self.spin, swing),
            linear_jacobian=self.linear_jacobian + cross(self.angular_jacobian, offset),
        )

    def child(self, position: np.ndarray, quaternion: np.ndarray) -> Frame:
        """A frame fixed in this one."""
        return replace(self.moved(self.rotation @ constant(position)), rotation=self.rotation @ fixed_rotation(quaternion))


def _with_columns(jacobian: np.ndarray, first: int, columns: np.ndarray) -> np.ndarray:
    result = jacobian.copy()
    result[:, first : first + columns.size // 3] = columns.reshape(3, -1)
    return result


def _through_joint(frame: Frame, model: mujoco.MjModel, joint: int, qpos: np.ndarray, qvel: np.ndarray) -> Frame:
    address, dof = model.jnt_qposadr[joint], model.jnt_dofadr[joint]
    if model.jnt_type[joint] == FREE:
        rotation = quaternion_matrix(unit(qpos[address + 3 : address + 7]))
        return replace(
            frame,
            position=qpos[address : address + 3],
            rotation=rotation,
            velocity=qvel[dof : dof + 3],
            spin=rotation @ qvel[dof + 3 : dof + 6],
            linear_jacobian=_with_columns(frame.linear_jacobian, dof, constant(np.eye(3))),
            angular_jacobian=_with_columns(frame.angular_jacobian, dof + 3, rotation),
        )

    local_axis, displacement = constant(model.jnt_axis[joint]), qpos[address] - model.qpos0[address]
    axis = frame.rotation @ local_axis
    motion = axis * qvel[dof]
    if model.jnt_type[joint] == SLIDE:
        frame = frame.moved(axis * displacement)
        return replace(
            frame,
            velocity=frame.velocity + motion,
            acceleration=frame.acceleration + cross(frame.spin, motion) * 2.0,
            linear_jacobian=_with_columns(frame.linear_jacobian, dof, axis),
        )

    anchor = constant(model.jnt_pos[joint])
    frame = replace(
        frame.moved(frame.rotation @ anchor),
        rotation=frame.rotation @ _axis_rotation(local_axis, displacement),
        spin=frame.spin + motion,
        spin_rate=frame.spin_rate + cross(frame.spin, motion),
        angular_jacobian=_with_columns(frame.angular_jacobian, dof, axis),
    )
    return frame.moved(-(frame.rotation @ anchor))


def body_frames(model: mujoco.MjModel, qpos: np.ndarray, qvel: np.ndarray) -> list[Frame]:
    still, jacobian = zeros(3), zeros(3, model.nv)
    frames = [Frame(still, constant(np.eye(3)), still, still, still, still, jacobian, jacobian)]
    for body in range(1, model.nbody):
        frame = frames[model.body_parentid[body]].child(model.body_pos[body], model.body_quat[body])
        for joint in range(model.body_jntadr[body], model.body_jntadr[body] + model.body_jntnum[body]):
            frame = _through_joint(frame, model, joint, qpos, qvel)
        frames.append(frame)
    return frames


def displaced(model: mujoco.MjModel, qpos: np.ndarray, displacement: np.ndarray) -> np.ndarray:
    result = qpos.copy()
    for kind, address, dof in zip(model.jnt_type, model.jnt_qposadr, model.jnt_dofadr, strict=True):
        size = 3 if kind == FREE else 1
        result[address : address + size] += displacement[dof : dof + size]
        if kind == FREE:
            quaternion, angles = unit(qpos[address + 3 : address + 7]), displacement[dof + 3 : dof + 6]
            sine, cosine = sincos(norm(angles) * 0.5)
            w, v, turn = quaternion[0], quaternion[1:], unit(angles) * sine
            result[address + 3 : address + 7] = vector(w * cosine - v @ turn, *(turn * w + v * cosine + cross(v, turn)))
    return result


def displacement_rate(model: mujoco.MjModel, displacement: np.ndarray, qvel: np.ndarray) -> np.ndarray:
    """How fast `displacement` grows at `qvel`. For rotations that is not `qvel` itself (Munthe-Kaas's correction)."""
    rate = qvel.copy()
    for dof in model.jnt_dofadr[model.jnt_type == FREE]:
        angles = displacement[dof + 3 : dof + 6]
        bracket = cross(angles, qvel[dof + 3 : dof + 6])
        square = angles @ angles
        series = 1 / 12 + square * (1 / 720 + square * (1 / 30240 + square / 1209600))  # (1 − (a/2) cot(a/2)) / a²
        rate[dof + 3 : dof + 6] += bracket * 0.5 + cross(angles, bracket) * series
    return rate
