"""Gradients and natural gradients of a Gaussian around μ_θ(s).

`pulls` has one row per sample: the noise times the advantage. Then ∇θ J = Σ (∂μ/∂θ)ᵀ pull / σ.
"""

import functools

import numpy as np
import torch as th
from torch import nn

from sb3_pes.gradient import estimators

_BACKWARD_CHUNK = 4096
_FISHER_SAMPLES = 512


class LinearModel:
    """μ = Ws + b, in closed form."""

    def __init__(self, inputs: np.ndarray, sigma: np.ndarray, has_bias: bool, constant_share: float = 1.0) -> None:
        self._constant_share = constant_share
        self._inputs = np.column_stack([inputs, np.ones(len(inputs))]) if has_bias else inputs
        self._sigma, self._has_bias = sigma[:, None], has_bias

    def _as_theta(self, matrix: np.ndarray) -> np.ndarray:
        return np.concatenate([matrix[:, :-1].ravel(), matrix[:, -1]]) if self._has_bias else matrix.ravel()

    def gradient(self, pulls: np.ndarray) -> np.ndarray:
        self._matrix = pulls.T @ self._inputs / self._sigma
        return self._as_theta(self._matrix)

    def natural_gradient(self, gradient: np.ndarray, damping: float) -> np.ndarray:
        """Row a of W has the Fisher matrix E[ssᵀ] / σ_a²."""
        second_moment = self._inputs.T @ self._inputs / len(self._inputs)
        ridges = np.full(len(second_moment), damping)
        ridges[-1] *= self._constant_share**-2 if self._has_bias else 1
        return self._as_theta(self._sigma**2 * estimators.regularised_solve(second_moment, self._matrix.T, ridges).T)


class NetworkModel:
    """Any module, by autograd. J is the Jacobian of μ/σ, so the Fisher matrix is E[JᵀJ]."""

    def __init__(self, inputs: np.ndarray, sigma: np.ndarray, network: nn.Module) -> None:
        self._inputs, self._sigma, self._network = inputs, sigma, network
        self._parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]

    def _tensor(self, array: np.ndarray) -> th.Tensor:
        return th.as_tensor(array, device=self._parameters[0].device)

    def _outputs(self, rows: slice | np.ndarray) -> th.Tensor:
        return self._network(self._tensor(self._inputs[rows])) / self._tensor(self._sigma)

    def _pull_back(self, outputs: th.Tensor, weights: th.Tensor, differentiable: bool = False) -> th.Tensor:
        """Jᵀ · weights"""
        options = {"create_graph": differentiable, "retain_graph": True, "materialize_grads": True}
        return th.cat([part.reshape(-1) for part in th.autograd.grad(outputs, self._parameters, weights, **options)])

    @th.enable_grad()
    def gradient(self, pulls: np.ndarray) -> np.ndarray:
        chunks = [slice(start, start + _BACKWARD_CHUNK) for start in range(0, len(pulls), _BACKWARD_CHUNK)]
        parts = (self._pull_back(self._outputs(rows), self._tensor(pulls[rows])) for rows in chunks)
        return functools.reduce(th.add, parts).numpy(force=True)

    @th.enable_grad()
    def natural_gradient(self, gradient: np.ndarray, damping: float) -> np.ndarray:
        n_samples = min(len(self._inputs), _FISHER_SAMPLES)
        outputs = self._outputs(np.linspace(0, len(self._inputs) - 1, n_samples).astype(int))
        # Jᵀu is linear in u, so pulling a vector v back through it gives Jv.
        u = th.zeros_like(outputs, requires_grad=True)
        transposed_product = self._pull_back(outputs, u, differentiable=True)
        ridge = damping / np.mean(self._sigma**2)

        def damped_fisher_product(vector: np.ndarray) -> np.ndarray:
            [jacobian_product] = th.autograd.grad(transposed_product, u, self._tensor(vector), retain_graph=True)
            fisher_product = self._pull_back(outputs, jacobian_product / n_samples)
            return fisher_product.numpy(force=True) + ridge * vector

        return estimators.conjugate_gradient(damped_fisher_product, gradient)
