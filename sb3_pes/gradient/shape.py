"""How one σ is spread over the noisy dimensions, so that neither the plant's units nor the network's width matter."""

from typing import NamedTuple

import numpy as np
import torch as th

from sb3_pes.policy.base import DeterministicPolicy
from sb3_pes.policy.units import typical_size

# For a network of unknown structure: the most directions in one iteration, and the weakest as a share of the strongest.
_MAX_DIRECTIONS = 128
_WEAKEST_DIRECTIONS = (1e-4, 1e-3, 1e-2, 0.03, 0.1, 0.3)
_TRIAL_SIGMA = 0.3
# A network's first layer needs gentle units to regulate, and steep ones to tell one regime from another.
_STEEPNESS = (0.7, 10.0)
_LAST_LAYER_SHARE = 0.5


class Shape(NamedTuple):
    """Dimension i of the noise is multiplied by `scales[i]`. With a `basis`, it then moves θ along that row."""

    scales: np.ndarray
    basis: np.ndarray | None = None
    constant_share: float = 1.0  # for action noise, how freely a constant term follows it
    hidden: float = 1.0  # for action noise, the change in a hidden unit's input that is about as large

    def times(self, sigma: float | np.ndarray) -> Shape:
        return self._replace(scales=self.scales * sigma, hidden=self.hidden * float(np.mean(sigma)))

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
        return Reach(self.actions * np.where(is_unbounded, factor, min(factor, 1.0)), self.hidden * min(factor, 1.0))


def constant_share(iteration: int) -> float:
    """How freely the constant term moves. It is the quickest thing to learn, and early on it leads to standing still."""
    return min(1.0, 0.25 + (iteration / 80) ** 2)


def _layer_scales(policy: DeterministicPolicy, reach: Reach | None, constant_share: float) -> np.ndarray | None:
    """Each layer's noise moves its outputs about as far as a linear policy's would. A feature that never varies gets none."""
    if not (layers := policy.layout.layers(scales := np.ones(policy.n_parameters), policy.n_outputs)):
        return None
    informative = policy.informative_features()
    layers[0][0][:] *= informative
    if reach is None:
        return scales
    n_features = max(1, informative.sum())
    for index, (weight, bias) in enumerate(layers):
        is_last = index == len(layers) - 1
        rows = reach.actions if is_last else np.full(len(weight), reach.hidden / np.sqrt(n_features))
        if index == 0 and not is_last:
            rows = rows * np.geomspace(*_STEEPNESS, len(rows))
            weight *= memory.emphasis() if (memory := policy.controller().memory) else 1.0
        weight *= rows[:, None] * (1.0 if index == 0 else np.sqrt(n_features / weight.shape[1]))
        if is_last and index > 0:  # more at first, when a signal comes out of the new layers weak
            weight *= _LAST_LAYER_SHARE / constant_share
        if bias is not None:
            bias *= rows * (constant_share if informative.any() else 1.0)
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
    theta, law = policy.parameters_to_vector(), policy.controller().law
    # A weak direction takes a long way in θ, over which the network may no longer be linear.
    for weakest in _WEAKEST_DIRECTIONS:
        rank = int((strengths > weakest * strengths[0]).sum())
        spread = np.sqrt(min(1.0, (policy.n_inputs + 1) * policy.n_outputs / max(rank, 1)))
        basis = directions[:rank] / strengths[:rank, None] * inverse_sizes
        changes = (
            _TRIAL_SIGMA * typical_size(policy.action_space) * spread * rng.standard_normal((len(observations), rank)) @ basis
        )
        predicted = np.einsum("nap,np->na", jacobian.reshape(len(changes), policy.n_outputs, -1), changes)
        moved = law(theta + changes).network(observations) - law(theta).network(observations)
        moved /= reach.actions * np.sqrt(len(inputs))
        if np.linalg.norm(moved - predicted) <= np.linalg.norm(predicted) / 2:
            break
    return Shape(spread * (np.arange(policy.n_parameters) < rank), basis)


def parameter_shape(policy: DeterministicPolicy, reach: Reach | None, iteration: int) -> Shape:
    """Without a `reach`, σ is the same for every parameter that has an effect."""
    if (scales := _layer_scales(policy, reach, constant_share(iteration))) is not None:
        return Shape(scales)
    if reach is None or policy.statistics is None:
        return Shape(np.ones(policy.n_parameters))
    return _whitened(policy, reach, np.random.default_rng(iteration))


def action_shape(policy: DeterministicPolicy, reach: Reach | None, iteration: int) -> Shape:
    """Without a `reach`, σ is in each action's own units."""
    if reach is None:
        return Shape(np.ones(policy.n_outputs), hidden=1 / typical_size(policy.action_space))
    return Shape(reach.actions, None, constant_share(iteration), reach.hidden)
