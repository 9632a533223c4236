"""Gradients and natural steps of μ_θ(s) + σz, for a network that only torch can differentiate.

`pulls` has one row per sample: the noise's score times the advantage. Then ∇θ J = Σ (∂μ/∂θ)ᵀ pull / σ.
"""

import functools

import numpy as np
import torch as th

from sb3_pes.gradient import estimators
from sb3_pes.policy.controller import TorchNetwork

_BACKWARD_CHUNK = 4096
_FISHER_SAMPLES = 512


class TorchModel:
    """Any module, by autograd. J is the Jacobian of μ/σ, so the Fisher matrix is E[JᵀJ]."""

    def __init__(self, network: TorchNetwork, theta: np.ndarray, inputs: np.ndarray, sigma: np.ndarray) -> None:
        call, weights = network.as_function(theta)
        self._inputs, self._sigma, self._network = inputs, sigma, functools.partial(call, weights)
        self._parameters = [weight.requires_grad_() for weight in weights.values()]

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
    def natural_step(self, gradient: np.ndarray, damping: float) -> np.ndarray:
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

        direction = estimators.conjugate_gradient(damped_fisher_product, gradient)
        return estimators.unit_step(direction, direction @ gradient, len(self._sigma))
