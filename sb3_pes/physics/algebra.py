"""Vectors, rotations and spatial quantities, as object arrays of symbolic scalars.

As in MuJoCo, a quaternion is (w, x, y, z), a motion is (angular, linear) and a wrench is (torque, force).
"""

from collections.abc import Callable
from typing import Any

import mujoco
import numpy as np

from sb3_pes.jit.graph import Node, Scalar, apply
from sb3_pes.jit.maths import sincos
from sb3_pes.jit.scalars import maximum, sqrt, where

TINY = mujoco.mjMINVAL


def vector(*values: Scalar) -> np.ndarray:
    return np.array(values, dtype=object)


def zeros(*shape: int) -> np.ndarray:
    return np.full(shape, 0.0, dtype=object)


def eye(size: int) -> np.ndarray:
    return np.eye(size).astype(object)


def is_zero(values: Any) -> bool:
    """Whether they are known to be zero before anything is simulated."""
    return all(type(each) is not Node and each == 0 for each in np.ravel(values))


def without_dust(array: np.ndarray) -> np.ndarray:
    """Constants within rounding of a whole number become that number, so that they fold."""

    def cleaned(value: Scalar) -> Scalar:
        return float(round(value)) if type(value) is not Node and abs(value - round(value)) < 1e-15 else value

    return np.frompyfunc(cleaned, 1, 1)(array)


def select(condition: Scalar, a: Any, b: Any) -> Any:
    return np.frompyfunc(lambda x, y: where(condition, x, y), 2, 1)(a, b)


def symmetric(size: int, entry: Callable[[int, int], Scalar]) -> np.ndarray:
    """`entry` is asked only for the lower triangle."""
    matrix = zeros(size, size)
    for row in range(size):
        for column in range(row + 1):
            matrix[row, column] = matrix[column, row] = entry(row, column)
    return matrix


def weighted_gram(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """rowsᵀ weights rows, for symmetric weights."""
    weighted = weights @ rows
    return symmetric(rows.shape[1], lambda i, j: rows[:, i] @ weighted[:, j])


def cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.array([a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]], dtype=object)


def norm(v: np.ndarray) -> Scalar:
    """Never zero, so that it can divide."""
    return maximum(sqrt(v @ v), TINY)


def unit(v: np.ndarray) -> np.ndarray:
    return v * (1.0 / norm(v))


def quaternion_product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return vector(a[0] * b[0] - a[1:] @ b[1:], *(b[1:] * a[0] + a[1:] * b[0] + cross(a[1:], b[1:])))


def conjugate(quaternion: np.ndarray) -> np.ndarray:
    return vector(quaternion[0], *-quaternion[1:])


def axis_quaternion(axis: np.ndarray, angle: Scalar) -> np.ndarray:
    sine, cosine = sincos(angle * 0.5)
    return vector(cosine, *(axis * sine))


def rotation_vector(quaternion: np.ndarray) -> np.ndarray:
    """The axis times the angle, which is at most π."""
    sine = norm(quaternion[1:])
    angle = 2.0 * apply("arctan2", sine, quaternion[0])
    return quaternion[1:] * (where(angle > np.pi, angle - 2 * np.pi, angle) / sine)


def quaternion_matrix(quaternion: np.ndarray) -> np.ndarray:
    w, v = quaternion[0], quaternion[1:]
    return without_dust(eye(3) * (w * w - v @ v) + symmetric(3, lambda i, j: 2.0 * v[i] * v[j]) - cross(eye(3), v * (2.0 * w)))


def axis_matrix(axis: np.ndarray, angle: Scalar) -> np.ndarray:
    sine, cosine = sincos(angle)
    along = np.outer(axis, axis)
    return along + (eye(3) - along) * cosine - cross(eye(3), axis) * sine


def wrench_at(point: np.ndarray, force: np.ndarray, torque: np.ndarray | float = 0.0) -> np.ndarray:
    """About the origin."""
    return np.concatenate([cross(point, force) + torque, force])


def linear_at(point: np.ndarray, motion: np.ndarray) -> np.ndarray:
    """The linear part of a motion, at another point than the origin."""
    return motion[3:] + cross(motion[:3], point)


def cross_motion(velocity: np.ndarray, motion: np.ndarray) -> np.ndarray:
    """How fast a motion changes that is carried along at `velocity`."""
    spin = velocity[:3]
    return np.concatenate([cross(spin, motion[:3]), cross(spin, motion[3:]) + cross(velocity[3:], motion[:3])])


def cross_force(velocity: np.ndarray, wrench: np.ndarray) -> np.ndarray:
    """Likewise for a wrench or a momentum."""
    spin = velocity[:3]
    return np.concatenate([cross(spin, wrench[:3]) + cross(velocity[3:], wrench[3:]), cross(spin, wrench[3:])])
