"""White noise of zero mean and unit variance (Definition 2.1), each kind with its score."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_LOGISTIC_SCALE = math.sqrt(3) / math.pi
# The fewest for which the fourth moment is finite.
_DEGREES_OF_FREEDOM = 5.0


class WhiteNoise(NamedTuple):
    """`scale` times draws from the method `distribution` of NumPy's generators."""

    distribution: str
    parameters: tuple[float, ...]
    scale: float
    score: Callable[[np.ndarray], np.ndarray]  # −d log p(z) / dz

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return self.scale * getattr(rng, self.distribution)(*self.parameters, size=shape)


def _gaussian_score(z: np.ndarray) -> np.ndarray:
    return z


def _logistic_score(z: np.ndarray) -> np.ndarray:
    return np.tanh(z / (2 * _LOGISTIC_SCALE)) / _LOGISTIC_SCALE


def _student_score(z: np.ndarray) -> np.ndarray:
    return (_DEGREES_OF_FREEDOM + 1) * z / (_DEGREES_OF_FREEDOM - 2 + z * z)


NOISES = {
    "gaussian": WhiteNoise("standard_normal", (), 1.0, _gaussian_score),
    "logistic": WhiteNoise("logistic", (0.0, 1.0), _LOGISTIC_SCALE, _logistic_score),
    "student_t": WhiteNoise("standard_t", (_DEGREES_OF_FREEDOM,), math.sqrt(1 - 2 / _DEGREES_OF_FREEDOM), _student_score),
}
