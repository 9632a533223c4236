"""Action noise and parameter noise: how each is drawn, and how its episodes become gradients."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch as th

from sb3_pes import estimators
from sb3_pes.controller import Controller, DenseNetwork
from sb3_pes.policies import DeterministicPolicy
from sb3_pes.rollout.batch import Batch, Plan, mirror

EXPLORATIONS = ("action", "parameter")
BASELINES = ("auto", None, "leave_one_out", "fitted")

_BACKWARD_CHUNK = 4096
_FISHER_SAMPLES = 512
# Beyond this many inputs the Fisher matrix is too big to write down, and conjugate gradients take over.
_MAX_CLOSED_FORM_INPUTS = 1024


class Estimate(NamedTuple):
    theta: np.ndarray  # ∇θ J
    log_sigma: np.ndarray  # ∂J/∂log σ, for each dimension of the noise
    direction: np.ndarray  # what θ follows: the gradient, or the natural gradient at unit length


@dataclass(frozen=True)
class Exploration:
    """The settings are those of the algorithms."""

    n_episodes: int
    gamma: float
    baseline: str | None
    mirrored: bool
    elite_fraction: float
    natural_gradient: bool
    fisher_damping: float
    survival_bonus: float

    @property
    def n_groups(self) -> int:
        return (self.n_episodes + 1) // 2 if self.mirrored else self.n_episodes

    def plan(self, controller: Controller, theta: np.ndarray, sigma: np.ndarray, rng: np.random.Generator, turn: int) -> Plan:
        raise NotImplementedError

    def estimate(self, policy: DeterministicPolicy, plan: Plan, batch: Batch, sigma: np.ndarray) -> Estimate:
        raise NotImplementedError


class ParameterExploration(Exploration):
    """θ + σz, drawn once per episode (PGPE)."""

    def plan(self, controller: Controller, theta: np.ndarray, sigma: np.ndarray, rng: np.random.Generator, turn: int) -> Plan:
        noise = mirror(rng.standard_normal((self.n_groups, len(theta))), self.n_episodes, axis=0)
        return Plan(
            controller, theta + sigma * noise, self.n_episodes, self.n_groups, self.gamma, rng, turn, theta_noise=noise
        )

    def estimate(self, policy: DeterministicPolicy, plan: Plan, batch: Batch, sigma: np.ndarray) -> Estimate:
        assert plan.theta_noise is not None
        returns = batch.discounted_returns
        if self.survival_bonus:
            returns = returns - self.survival_bonus * estimators.discounted_length(batch.lengths, self.gamma)
        advantages = returns
        if self.baseline:
            advantages = estimators.leave_one_out(advantages[None], np.ones((1, len(returns)), bool), self.n_groups)[0]
            advantages = estimators.without_rounding_noise(advantages, returns[None])
        advantages = advantages / len(returns)
        log_sigma = estimators.log_sigma_gradient(plan.theta_noise, advantages)
        if self.elite_fraction < 1:
            advantages = advantages * estimators.elite(returns, self.n_groups, self.elite_fraction)
        # Pairs are subtracted first, so that equal returns cancel exactly.
        weights = advantages[: self.n_groups].copy()
        weights[: len(returns) - self.n_groups] -= advantages[self.n_groups :]
        gradient = weights @ plan.theta_noise[: self.n_groups] / sigma
        if not self.natural_gradient:
            return Estimate(gradient, log_sigma, gradient)
        return Estimate(gradient, log_sigma, estimators.unit_step(sigma**2 * gradient, gradient, len(gradient)))


class ActionExploration(Exploration):
    """μ_θ(s) + σz, drawn at every step (GPOMDP)."""

    def plan(self, controller: Controller, theta: np.ndarray, sigma: np.ndarray, rng: np.random.Generator, turn: int) -> Plan:
        return Plan(controller, theta, self.n_episodes, self.n_groups, self.gamma, rng, turn, action_sigma=sigma)

    def _advantages(self, batch: Batch, alive: np.ndarray) -> np.ndarray:
        assert batch.steps is not None
        rewards = batch.steps.rewards - self.survival_bonus * alive if self.survival_bonus else batch.steps.rewards
        returns = estimators.returns_to_go(rewards, self.gamma)
        if self.baseline is None:
            return returns
        if self.baseline == "fitted":
            advantages = estimators.fitted_advantages(returns, batch.steps.inputs, alive, self.n_groups, self.gamma)
        else:
            advantages = estimators.leave_one_out(returns, alive, self.n_groups)
        return estimators.without_rounding_noise(advantages, returns)

    def estimate(self, policy: DeterministicPolicy, plan: Plan, batch: Batch, sigma: np.ndarray) -> Estimate:
        assert batch.steps is not None
        alive = np.arange(len(batch.steps.rewards))[:, None] < batch.lengths
        advantages = self._advantages(batch, alive).ravel() / len(batch.lengths)
        inputs, noise = (array.reshape(alive.size, -1) for array in (batch.steps.inputs, batch.steps.noise))
        if not alive[-1].all():
            played = np.flatnonzero(alive)
            inputs, noise, advantages = (array.take(played, axis=0) for array in (inputs, noise, advantages))
        network, pulls = plan.controller.network, noise.T * advantages
        layers = network.layers if isinstance(network, DenseNetwork) else ()
        if [layer.activation for layer in layers] == ["identity"] and policy.n_inputs <= _MAX_CLOSED_FORM_INPUTS:
            gradient, natural = self._linear(inputs, pulls, sigma, layers[0].has_bias)
        else:
            gradient, natural = self._by_autograd(policy, inputs, pulls.T, sigma)
        direction = gradient if natural is None else estimators.unit_step(natural, gradient, len(sigma))
        return Estimate(gradient, estimators.log_sigma_gradient(noise, advantages), direction)

    def _linear(
        self, inputs: np.ndarray, pulls: np.ndarray, sigma: np.ndarray, has_bias: bool
    ) -> tuple[np.ndarray, np.ndarray | None]:
        def as_theta(matrix: np.ndarray) -> np.ndarray:
            return np.concatenate([matrix[:, :-1].ravel(), matrix[:, -1]]) if has_bias else matrix.ravel()

        if has_bias:
            inputs = np.column_stack([inputs, np.ones(len(inputs))])
        gradient = pulls @ inputs / sigma[:, None]
        if not self.natural_gradient:
            return as_theta(gradient), None
        return as_theta(gradient), as_theta(
            estimators.linear_natural_gradient(gradient, inputs.T @ inputs / len(inputs), sigma, self.fisher_damping)
        )

    @th.enable_grad()
    def _by_autograd(
        self, policy: DeterministicPolicy, inputs: np.ndarray, pulls: np.ndarray, sigma: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None]:
        def tensor(array: np.ndarray) -> th.Tensor:
            return th.as_tensor(array, device=policy.device)

        def pull_back(outputs: th.Tensor, weights: th.Tensor, keep: bool = False) -> th.Tensor:
            parts = th.autograd.grad(
                outputs, policy.trainable, weights, create_graph=keep, retain_graph=True, materialize_grads=True
            )
            return th.cat([part.reshape(-1) for part in parts])

        def outputs_at(rows: np.ndarray) -> th.Tensor:
            """μ_θ in units of σ, where the Fisher matrix is E[JᵀJ]."""
            return policy.network(tensor(rows)) / tensor(sigma.copy())

        chunks = (slice(start, start + _BACKWARD_CHUNK) for start in range(0, len(inputs), _BACKWARD_CHUNK))
        gradient = sum(pull_back(outputs_at(inputs[chunk]), tensor(pulls[chunk])).numpy(force=True) for chunk in chunks)
        assert isinstance(gradient, np.ndarray)
        if not self.natural_gradient:
            return gradient, None

        outputs = outputs_at(inputs[np.linspace(0, len(inputs) - 1, min(len(inputs), _FISHER_SAMPLES)).astype(int)])
        probe = th.zeros_like(outputs, requires_grad=True)
        pulled = pull_back(outputs, probe, keep=True)

        def damped_fisher(vector: np.ndarray) -> np.ndarray:
            [pushed] = th.autograd.grad(pulled, probe, tensor(vector), retain_graph=True)
            return (
                pull_back(outputs, pushed / len(outputs)).numpy(force=True) + self.fisher_damping / np.mean(sigma**2) * vector
            )

        return gradient, estimators.conjugate_gradient(damped_fisher, gradient)
