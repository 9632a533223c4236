"""How one σ is spread over the noisy dimensions, so that neither the plant's units nor the network's width matter."""

from typing import NamedTuple

import numpy as np
import torch as th

from sb3_pes.policy.controller import DenseNetwork
from sb3_pes.policy.policies import DeterministicPolicy

# For a network of unknown structure: the most directions in one iteration, and the weakest as a share of the strongest.
_MAX_DIRECTIONS = 128
_WEAKEST_DIRECTION = 1e-4


class Shape(NamedTuple):
    """Dimension i of the noise is multiplied by `scales[i]`. With a `basis`, it then moves θ along that row."""

    scales: np.ndarray
    basis: np.ndarray | None = None

    def times(self, sigma: float | np.ndarray) -> Shape:
        return Shape(self.scales * sigma, self.basis)

    def spread(self, draws: np.ndarray) -> np.ndarray:
        """Draws as changes to θ or to the action."""
        scaled = draws * self.scales
        return scaled if self.basis is None else scaled[..., : len(self.basis)] @ self.basis

    def gradient(self, pull: np.ndarray) -> np.ndarray:
        """A gradient by θ, from one by the draws."""
        along = np.divide(pull, self.scales, out=np.zeros_like(pull), where=self.scales > 0)
        return along if self.basis is None else np.linalg.lstsq(self.basis, along[: len(self.basis)])[0]


class Reach(NamedTuple):
    """How far noise of σ = 1 goes."""

    actions: np.ndarray  # in each action's own units
    hidden: float  # in a hidden unit's input

    def times(self, factor: float) -> Reach:
        return Reach(self.actions * factor, self.hidden * min(factor, 1.0))

    def resized(self, is_unbounded: np.ndarray, factor: float) -> Reach:
        """For actions that are `factor` times the size that was assumed, though no larger than their bounds."""
        return Reach(self.actions * np.where(is_unbounded, factor, min(factor, 1.0)), self.hidden)


def constant_share(iteration: int) -> float:
    """How freely the constant term moves. It is the quickest thing to learn, and early on it leads to standing still."""
    return min(1.0, 0.25 + (iteration / 80) ** 2)


def _dense_scales(network: DenseNetwork, informative: np.ndarray, reach: Reach | None, constant_share: float) -> np.ndarray:
    """Each layer's noise moves its outputs as far as a linear policy's would. A feature that never varies gets none."""
    scales = np.ones(sum((layer.n_inputs + layer.has_bias) * layer.n_outputs for layer in network.layers))
    layers, n_features = network.unpack(scales), max(1, informative.sum())
    layers[0][0][:] *= informative
    for index, (weight, bias, _) in enumerate(layers if reach else ()):
        assert reach is not None
        rows = reach.actions if index == len(layers) - 1 else np.full(len(weight), reach.hidden / np.sqrt(n_features))
        weight *= rows[:, None] * (1.0 if index == 0 else np.sqrt(n_features / weight.shape[1]))
        if bias is not None:
            bias *= rows * (constant_share if index == len(layers) - 1 and informative.any() else 1.0)
    return scales


def _whitened(policy: DeterministicPolicy, reach: Reach, rng: np.random.Generator) -> Shape:
    """Directions in θ that each move the actions alike and independently, on observations like the recent ones."""
    named = {name: parameter for name, parameter in policy.network.named_parameters() if parameter.requires_grad}
    observations = policy.typical_inputs(rng, max(policy.n_inputs + 2, _MAX_DIRECTIONS // policy.n_outputs))
    inputs = th.as_tensor(observations, device=policy.device)
    jacobians = th.func.jacrev(lambda weights: th.func.functional_call(policy.network, weights, (inputs,)))(named)
    jacobian = th.cat([each.reshape(len(inputs), policy.n_outputs, -1) for each in jacobians.values()], dim=2).numpy(
        force=True
    )
    jacobian = (jacobian / reach.actions[:, None] / np.sqrt(len(inputs))).reshape(-1, policy.n_parameters)
    sizes = np.linalg.norm(jacobian, axis=0)
    inverse_sizes = np.divide(1, sizes, out=np.zeros_like(sizes), where=sizes > 0)
    _, strengths, directions = np.linalg.svd(jacobian * inverse_sizes, full_matrices=False)
    rank = int((strengths > _WEAKEST_DIRECTION * strengths[0]).sum())
    spread = np.sqrt(min(1.0, (policy.n_inputs + 1) * policy.n_outputs / max(rank, 1)))
    return Shape(spread * (np.arange(policy.n_parameters) < rank), directions[:rank] / strengths[:rank, None] * inverse_sizes)


def parameter_shape(policy: DeterministicPolicy, reach: Reach | None, iteration: int) -> Shape:
    """Without a `reach`, σ is the same for every parameter that has an effect."""
    if isinstance(network := policy.controller().network, DenseNetwork):
        return Shape(_dense_scales(network, policy.informative_features(), reach, constant_share(iteration)))
    if reach is None or policy.statistics is None:
        return Shape(np.ones(policy.n_parameters))
    return _whitened(policy, reach, np.random.default_rng(iteration))
