"""Action noise and parameter noise: how each is drawn, and how its episodes become gradients."""

import copy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sb3_pes import checks
from sb3_pes.gradient import estimators
from sb3_pes.gradient.critic import Critic, Transitions, generalised_advantages
from sb3_pes.gradient.fisher import TorchModel
from sb3_pes.gradient.layers import DenseModel
from sb3_pes.gradient.shape import Shape
from sb3_pes.policy.controller import Controller, DenseNetwork
from sb3_pes.policy.white_noise import NOISES
from sb3_pes.rollout.batch import Batch, Plan, RolloutSettings, mirror

BASELINES = ("auto", None, "leave_one_out", "fitted", "critic")
_NUDGE = 1e-4


class Estimate(NamedTuple):
    theta: np.ndarray  # ∇θ J
    log_sigma: np.ndarray  # ∂J/∂log σ, for each dimension of the noise
    direction: np.ndarray  # what θ follows: the gradient, or the natural gradient at unit length
    heading: np.ndarray  # the same way, in terms that don't depend on the actions' units
    critic: Critic | None = None  # once it has learned from the batch


@dataclass(frozen=True, kw_only=True)
class GradientSettings(RolloutSettings):
    """How noise is drawn, and how episodes become a step."""

    gamma: float = checks.setting(1.0, checks.fraction)  # the discount
    baseline: str | None = checks.setting("auto", checks.one_of, choices=BASELINES)  # None is the paper's
    gae_lambda: float = checks.setting(0.9, checks.share)  # how far the critic's advantages look ahead
    noise: str = checks.setting("gaussian", checks.one_of, choices=NOISES)
    mirrored: bool | None = checks.setting(None, checks.flag)  # pairs with opposite noise from one reset; on for θ's noise
    natural_gradient: bool = checks.setting(True, checks.flag)  # a step of fixed length, instead of giving Adam the gradient
    fisher_damping: float = checks.setting(1.0, checks.positive)  # for action noise, relative to the matrix's diagonal
    elite_fraction: float = checks.setting(1.0, checks.fraction)  # the best share of the pairs, which alone move θ
    survival_bonus: float = checks.setting(0.0, checks.number)  # taken off every reward in the update, not in the logs


class Exploration:
    def __init__(self, settings: GradientSettings, critic: Critic | None = None) -> None:
        self.settings, self.n_episodes, self.gamma, self.critic = settings, settings.n_episodes, settings.gamma, critic
        self.n_groups = (self.n_episodes + 1) // 2 if settings.mirrored else self.n_episodes
        self.white_noise = NOISES[settings.noise]

    def plan(self, controller: Controller, theta: np.ndarray, noise: Shape, rng: np.random.Generator, turn: int) -> Plan:
        raise NotImplementedError

    def estimate(self, theta: np.ndarray, plan: Plan, batch: Batch, noise: Shape) -> Estimate:
        raise NotImplementedError

    def hessian_product(self, theta: np.ndarray, plan: Plan, batch: Batch, noise: Shape, vector: np.ndarray) -> np.ndarray:
        """An unbiased estimate of ∇²J · `vector`: ∇Φ (∇log p · `vector`) + ∇²Φ `vector`, where ∇Φ estimates ∇J."""
        raise NotImplementedError


class ParameterExploration(Exploration):
    """θ + σz, drawn once per episode (PGPE)."""

    def plan(self, controller: Controller, theta: np.ndarray, noise: Shape, rng: np.random.Generator, turn: int) -> Plan:
        # Only dimensions that have an effect draw, so that one without doesn't change what the others get.
        draws, is_used = np.zeros((self.n_groups, len(theta))), noise.scales > 0
        draws[:, is_used] = self.white_noise.draw(rng, (self.n_groups, int(is_used.sum())))
        draws = mirror(draws, self.n_episodes, axis=0)
        return Plan(
            controller, theta + noise.spread(draws), self.n_episodes, self.n_groups, self.gamma, rng, turn, theta_noise=draws
        )

    def _advantages(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """Each episode's share of the mean, and its return."""
        returns = batch.discounted_returns
        if self.settings.survival_bonus:
            returns = returns - self.settings.survival_bonus * estimators.discounted_length(batch.lengths, self.gamma)
        advantages = returns
        if self.settings.baseline:
            advantages = estimators.leave_one_out(advantages[None], np.ones((1, len(returns)), bool), self.n_groups)[0]
            advantages = estimators.without_rounding_noise(advantages, returns[None])
        return advantages / len(returns), returns

    def estimate(self, theta: np.ndarray, plan: Plan, batch: Batch, noise: Shape) -> Estimate:
        assert plan.theta_noise is not None
        (advantages, returns), scores = self._advantages(batch), self.white_noise.score(plan.theta_noise)
        is_used = noise.scales > 0
        log_sigma = estimators.log_sigma_gradient(plan.theta_noise, scores, advantages) * is_used
        if self.settings.elite_fraction < 1:
            advantages = advantages * estimators.elite(returns, self.n_groups, self.settings.elite_fraction)
        # Pairs are subtracted first, so that equal returns cancel exactly.
        weights = advantages[: self.n_groups].copy()
        weights[: len(returns) - self.n_groups] -= advantages[self.n_groups :]
        pull = weights @ scores[: self.n_groups]
        direction = gradient = noise.gradient(pull)
        if self.settings.natural_gradient:
            direction = noise.spread(estimators.unit_step(pull, pull @ pull, max(1, int(is_used.sum()))))
        return Estimate(gradient, log_sigma, direction, pull)

    def hessian_product(self, theta: np.ndarray, plan: Plan, batch: Batch, noise: Shape, vector: np.ndarray) -> np.ndarray:
        assert plan.theta_noise is not None
        draws, score, shift = plan.theta_noise, self.white_noise.score, vector / noise.scales
        slopes = (score(draws + _NUDGE) - score(draws - _NUDGE)) / (2 * _NUDGE)
        return noise.gradient(self._advantages(batch)[0] @ (score(draws) * (score(draws) @ shift)[:, None] - slopes * shift))


class Samples(NamedTuple):
    """A row for each step that was played."""

    inputs: np.ndarray
    draws: np.ndarray
    advantages: np.ndarray  # each as its share of the mean over episodes


class ActionExploration(Exploration):
    """μ_θ(s) + σz, drawn at every step (GPOMDP)."""

    def plan(self, controller: Controller, theta: np.ndarray, noise: Shape, rng: np.random.Generator, turn: int) -> Plan:
        plan = Plan(controller, theta, self.n_episodes, self.n_groups, self.gamma, rng, turn, action_sigma=noise.scales)
        return copy.replace(plan, white_noise=self.white_noise, keeps_last_inputs=self.settings.baseline == "critic")

    def _advantages(self, batch: Batch, alive: np.ndarray) -> tuple[np.ndarray, Critic | None]:
        assert batch.steps is not None
        bonus, inputs = self.settings.survival_bonus, batch.steps.inputs
        rewards = batch.steps.rewards - bonus * alive if bonus else batch.steps.rewards
        returns = estimators.returns_to_go(rewards, self.gamma)
        if self.settings.baseline is None:
            return returns, None
        if self.settings.baseline == "fitted":
            advantages = estimators.fitted_advantages(returns, inputs, alive, self.n_groups, self.gamma)
        else:
            advantages = estimators.leave_one_out(returns, alive, self.n_groups)
        advantages = estimators.without_rounding_noise(advantages, returns)
        # Where all episodes earn the same, a critic's errors would pass for a gradient.
        if batch.last_inputs is None or not advantages.any():
            return advantages, self.critic
        transitions = Transitions(rewards, inputs, alive, batch.last_inputs)
        return generalised_advantages(self.critic, transitions, self.gamma, self.settings.gae_lambda)

    def _samples(self, batch: Batch) -> tuple[Samples, Critic | None]:
        assert batch.steps is not None
        alive = batch.alive
        advantages, critic = self._advantages(batch, alive)
        advantages = advantages.ravel() / len(batch.lengths)
        samples = Samples(batch.steps.inputs.reshape(alive.size, -1), batch.steps.noise.reshape(alive.size, -1), advantages)
        if alive[-1].all():
            return samples, critic
        played = np.flatnonzero(alive)
        return Samples(*(array.take(played, axis=0) for array in samples)), critic

    @staticmethod
    def _model(theta: np.ndarray, plan: Plan, batch: Batch, inputs: np.ndarray, noise: Shape) -> DenseModel | TorchModel:
        network, memory = plan.controller.network, plan.controller.memory
        if isinstance(network, DenseNetwork):
            return DenseModel(network, theta, inputs, noise, batch.alive if memory and memory.n_hidden else None)
        return TorchModel(network, theta, inputs, noise.scales)

    def estimate(self, theta: np.ndarray, plan: Plan, batch: Batch, noise: Shape) -> Estimate:
        (inputs, draws, advantages), critic = self._samples(batch)
        model, scores = self._model(theta, plan, batch, inputs, noise), self.white_noise.score(draws)
        direction = gradient = model.gradient((scores.T * advantages).T)
        if self.settings.natural_gradient:
            direction = model.natural_step(gradient, self.settings.fisher_damping)
        log_sigma = estimators.log_sigma_gradient(draws, scores, advantages)
        return Estimate(gradient, log_sigma, direction, np.sign(direction), critic)

    def hessian_product(self, theta: np.ndarray, plan: Plan, batch: Batch, noise: Shape, vector: np.ndarray) -> np.ndarray:
        """By central differences in θ, with the actions held."""
        (inputs, draws, advantages), episodes = self._samples(batch)[0], np.nonzero(batch.alive)[1]
        step, means = _NUDGE / (np.abs(vector).max() or 1.0), plan.controller.law(theta).network(inputs)
        gradients = []
        for nudged in (theta + step * vector, theta - step * vector):
            shifts = (plan.controller.law(nudged).network(inputs) - means) / noise.scales
            log_ratios = np.bincount(episodes, (self.white_noise.score(draws) * shifts).sum(axis=1))
            pulls = self.white_noise.score(draws - shifts) * (advantages * (1 + log_ratios[episodes]))[:, None]
            gradients.append(self._model(nudged, plan, batch, inputs, noise).gradient(pulls))
        return (gradients[0] - gradients[1]) / (2 * step)


EXPLORATIONS = {"action": ActionExploration, "parameter": ParameterExploration}
