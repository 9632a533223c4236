"""The size and the centre of each observation, as recent episodes have shown them."""

from typing import NamedTuple

import numpy as np
import torch as th
from torch import nn

from sb3_pes.policy.controller import Normalizer

# The least weight of a new batch. Statistics that remembered the first wild episodes would be too coarse later.
_MIN_WEIGHT = 0.1
# The last step's square is 3 times the mean for a drift, and 5 times for a constant push.
_RUNAWAY_PEAK = 8


class Moments(NamedTuple):
    mean: np.ndarray
    var: np.ndarray
    n: int

    @property
    def varies(self) -> np.ndarray:
        """Whether each feature varies by more than rounding."""
        return self.var > 1e-13 * np.square(self.mean)


def blend(old: Moments, new: Moments) -> Moments:
    """Variances are averaged as logarithms and means by their precision, so that one runaway batch counts for little."""
    if old.n == 0:
        return new._replace(n=1)  # the first batch has only stirred the plant, so the next outweighs it
    weight = max(new.n / (old.n + new.n), _MIN_WEIGHT)
    old_var = np.where(old.varies, old.var, 0.0)
    widened = new._replace(var=new.var + weight * (1 - weight) * np.square(new.mean - old.mean))
    new_var = np.where(widened.varies, widened.var, old_var)
    # A batch in which a rare signal stays off says nothing of its size.
    new_var = np.where(new.varies, new_var, np.maximum(new_var, old_var))
    old_var = np.where(old_var > 0, old_var, new_var)
    precisions = weight * old_var + (1 - weight) * new_var
    share = np.divide(weight * old_var, precisions, out=np.ones_like(old_var), where=precisions > 0)
    return Moments(old.mean + share * (new.mean - old.mean), old_var ** (1 - weight) * new_var**weight, old.n + new.n)


def before_the_runaway(moments: Moments, centre: np.ndarray | float, last_squares: np.ndarray, length: float) -> Moments:
    """For a feature that grows exponentially all episode, its size near the start: a controller must act there.

    With x = x₀aᵗ about `centre`, the last x² is about length · (1 − a⁻²) times the mean x², which gives a.
    """
    mean_squares = moments.var + np.square(moments.mean - centre)
    peak = np.divide(last_squares, mean_squares, out=np.zeros_like(mean_squares), where=mean_squares > 0)
    if not (runs_away := (peak > _RUNAWAY_PEAK) & (peak < 0.99 * length)).any():
        return moments
    early_squares = 100 * last_squares * np.exp(length * np.log1p(-np.where(runs_away, peak, 0) / length))
    runs_away &= early_squares < moments.var
    return Moments(np.where(runs_away, centre, moments.mean), np.where(runs_away, early_squares, moments.var), moments.n)


def standardizer(moments: Moments, centre: np.ndarray | None = None) -> Normalizer:
    """Unit root mean square, about a centre that by default moves from zero to the mean as that gets from 1 to 3 standard
    deviations away.

    Zero is where a regulator settles: centring on the mean would move its set point along with its drift.
    """
    var = moments.var * moments.varies
    if centre is None:
        distance = np.divide(np.abs(moments.mean), np.sqrt(var), out=np.full(len(var), np.inf), where=var > 0)
        centre = moments.mean * np.clip((distance - 1) / 2, 0, 1)
    size = np.sqrt(var + np.square(moments.mean - centre))
    size = np.where(size > 0, size, np.abs(moments.mean) + (moments.mean == 0))
    return Normalizer(centre, 1 / size, np.full(len(size), np.inf))


class ObservationStatistics(nn.Module):
    """Running moments, and the normalizer that the policy's θ goes with."""

    moments: th.Tensor  # mean, variance, count
    coefficients: th.Tensor  # mean, scale, limit

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("moments", th.zeros((3, size), dtype=th.float64))
        self.register_buffer("coefficients", th.tensor(np.array(standardizer(self.seen()))))

    def seen(self) -> Moments:
        mean, var, count = self.moments.numpy(force=True).copy()
        return Moments(mean, var, int(count[0]))

    def normalizer(self) -> Normalizer:
        return Normalizer(*self.coefficients.numpy(force=True).copy())

    def set(self, moments: Moments, normalizer: Normalizer) -> None:
        self.moments.copy_(th.from_numpy(np.array([moments.mean, moments.var, np.full(len(moments.mean), float(moments.n))])))
        self.coefficients.copy_(th.from_numpy(np.array(normalizer)))
