"""Observation statistics: the policy's own, and those of a `VecNormalize`."""

from typing import NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.running_mean_std import RunningMeanStd
from torch import nn

from sb3_pes.policy.controller import Normalizer


class Moments(NamedTuple):
    mean: np.ndarray
    var: np.ndarray
    n: int


class ObservationStatistics(nn.Module):
    """The running moments of every observation so far, and the normalizer that follows from them."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("moments", th.zeros((3, size), dtype=th.float64))  # mean, variance, count
        self.register_buffer("coefficients", th.tensor(np.array(standardizer(self.seen()))))  # mean, scale, limit

    def seen(self) -> Moments:
        mean, var, count = self.get_buffer("moments").numpy(force=True)
        return Moments(mean, var, int(count[0]))

    def normalizer(self) -> Normalizer:
        return Normalizer(*self._buffers["coefficients"].numpy(force=True).copy())  # type: ignore[union-attr]

    def hold_at_identity(self) -> None:
        """Leave observations as they are for good: no run can outweigh this many samples."""
        size = len(self.seen().mean)
        self.update(Moments(np.zeros(size), np.ones(size), 2**128))

    def update(self, batch: Moments) -> None:
        running = RunningMeanStd()
        running.mean, running.var, running.count = self.seen()
        running.update_from_moments(batch.mean, batch.var, float(batch.n))
        moments = np.array(np.broadcast_arrays(running.mean, running.var, running.count))
        self.get_buffer("moments").copy_(th.from_numpy(moments))
        self.get_buffer("coefficients").copy_(th.from_numpy(np.array(standardizer(self.seen()))))


def standardizer(moments: Moments) -> Normalizer:
    """Unit root mean square, about a centre that stays at zero until the mean is a standard deviation away.

    Zero is where a regulator settles: centring on the mean would move its set point along with its drift.
    A feature that has never varied passes through unchanged, so a constant input still acts as a bias.
    """
    varies = moments.var > 1e-12 * np.square(moments.mean) + 1e-24
    spread = np.sqrt(moments.var)
    offset = np.minimum(np.maximum(moments.mean, -spread), spread)
    scale = 1 / np.sqrt(np.where(varies, moments.var + offset * offset, 1.0))
    return Normalizer((moments.mean - offset) * varies, scale, np.full_like(scale, np.inf))
