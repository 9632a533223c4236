"""SL-PG's σ = f(ξ)."""

import numpy as np
import torch as th
from torch import nn


class LearnedSigma(nn.Module):
    """f(ξ) = low + e^ξ without an upper bound, and low + (high − low) · sigmoid(ξ) with one. ξ has its own Adam."""

    def __init__(self, initial: float, low: float, high: float | None, size: int) -> None:
        super().__init__()
        self._low, self._high = low, high
        xi = np.log(initial - low) - (0 if high is None else np.log(high - initial))
        self.xi = nn.Parameter(th.full((size,), float(xi), dtype=th.float64))
        self.optimizer = th.optim.Adam([self.xi])

    def value_and_slope(self) -> tuple[np.ndarray, np.ndarray]:
        """f(ξ) and f′(ξ)."""
        xi = self.xi.numpy(force=True)
        if self._high is None:
            return self._low + np.exp(xi), np.exp(xi)
        sigmoid, span = np.exp(-np.logaddexp(0, -xi)), self._high - self._low
        return self._low + span * sigmoid, span * sigmoid * (1 - sigmoid)

    def gradient(self, log_sigma_gradient: np.ndarray) -> np.ndarray:
        """∇ξ J, from ∂J/∂log σ in each dimension of the noise."""
        sigma, slope = self.value_and_slope()
        return slope / sigma * (log_sigma_gradient if len(sigma) > 1 else log_sigma_gradient.sum())

    def ascend(self, log_sigma_gradient: np.ndarray, learning_rate: float) -> None:
        self.xi.grad = th.from_numpy(-self.gradient(log_sigma_gradient))
        self.optimizer.param_groups[0]["lr"] = learning_rate
        self.optimizer.step()
