"""Action noise and parameter noise: how each is drawn, and how its episodes become gradients."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import nn

from sb3_pes import checks
from sb3_pes.gradient import estimators
from sb3_pes.gradient.fisher import LinearModel, NetworkModel
from sb3_pes.gradient.shape import Shape
from sb3_pes.policy.controller import Controller, DenseNetwork
from sb3_pes.rollout.batch import Batch, Plan, RolloutSettings, mirror

BASELINES = ("auto", None, "leave_one_out", "fitted")
# Beyond this many inputs the Fisher matrix is too big to write down, and conjugate gradients take over.
_MAX_CLOSED_FORM_INPUTS = 1024


class Estimate(NamedTuple):
    theta: np.ndarray  # ∇θ J
    log_sigma: np.ndarray  # ∂J/∂log σ, for each dimension of the noise
    direction: np.ndarray  # what θ follows: the gradient, or the natural gradient at unit length
    heading: np.ndarray  # the same way, in terms that don't depend on the actions' units


@dataclass(frozen=True, kw_only=True)
class GradientSettings(RolloutSettings):
    """How noise is drawn, and how episodes become a step."""

    gamma: float = checks.setting(1.0, checks.fraction)  # the discount
    baseline: str | None = checks.setting("auto", checks.one_of, choices=BASELINES)  # None is the paper's
    mirrored: bool | None = checks.setting(None, checks.flag)  # pairs with opposite noise from one reset; on for θ's noise
    natural_gradient: bool = checks.setting(True, checks.flag)  # a step of fixed length, instead of giving Adam the gradient
    fisher_damping: float = checks.setting(1.0, checks.positive)  # for action noise, relative to the matrix's diagonal
    elite_fraction: float = checks.setting(1.0, checks.fraction)  # the best share of the pairs, which alone move θ
    survival_bonus: float = checks.setting(0.0, checks.number)  # taken off every reward in the update, not in the logs


class Exploration:
    def __init__(self, settings: GradientSettings) -> None:
        self.settings, self.n_episodes, self.gamma = settings, settings.n_episodes, settings.gamma
        self.n_groups = (self.n_episodes + 1) // 2 if settings.mirrored else self.n_episodes

    def plan(self, controller: Controller, theta: np.ndarray, noise: Shape, rng: np.random.Generator, turn: int) -> Plan:
        raise NotImplementedError

    def estimate(self, network: nn.Module, plan: Plan, batch: Batch, noise: Shape) -> Estimate:
        raise NotImplementedError


class ParameterExploration(Exploration):
    """θ + σz, drawn once per episode (PGPE)."""

    def plan(self, controller: Controller, theta: np.ndarray, noise: Shape, rng: np.random.Generator, turn: int) -> Plan:
        # Only dimensions that have an effect draw, so that one without doesn't change what the others get.
        draws, is_used = np.zeros((self.n_groups, len(theta))), noise.scales > 0
        draws[:, is_used] = rng.standard_normal((self.n_groups, is_used.sum()))
        draws = mirror(draws, self.n_episodes, axis=0)
        return Plan(
            controller, theta + noise.spread(draws), self.n_episodes, self.n_groups, self.gamma, rng, turn, theta_noise=draws
        )

    def estimate(self, network: nn.Module, plan: Plan, batch: Batch, noise: Shape) -> Estimate:
        assert plan.theta_noise is not None
        returns = batch.discounted_returns
        if self.settings.survival_bonus:
            returns = returns - self.settings.survival_bonus * estimators.discounted_length(batch.lengths, self.gamma)
        advantages = returns
        if self.settings.baseline:
            advantages = estimators.leave_one_out(advantages[None], np.ones((1, len(returns)), bool), self.n_groups)[0]
            advantages = estimators.without_rounding_noise(advantages, returns[None])
        advantages = advantages / len(returns)
        log_sigma = estimators.log_sigma_gradient(plan.theta_noise, advantages)
        if self.settings.elite_fraction < 1:
            advantages = advantages * estimators.elite(returns, self.n_groups, self.settings.elite_fraction)
        # Pairs are subtracted first, so that equal returns cancel exactly.
        weights = advantages[: self.n_groups].copy()
        weights[: len(returns) - self.n_groups] -= advantages[self.n_groups :]
        pull, is_used = weights @ plan.theta_noise[: self.n_groups], noise.scales > 0
        gradient = noise.gradient(pull)
        if not self.settings.natural_gradient:
            return Estimate(gradient, log_sigma * is_used, gradient, pull)
        return Estimate(
            gradient, log_sigma * is_used, noise.spread(estimators.unit_step(pull, pull, max(1, int(is_used.sum())))), pull
        )


class ActionExploration(Exploration):
    """μ_θ(s) + σz, drawn at every step (GPOMDP)."""

    def plan(self, controller: Controller, theta: np.ndarray, noise: Shape, rng: np.random.Generator, turn: int) -> Plan:
        return Plan(controller, theta, self.n_episodes, self.n_groups, self.gamma, rng, turn, action_sigma=noise.scales)

    def _advantages(self, batch: Batch, alive: np.ndarray) -> np.ndarray:
        assert batch.steps is not None
        bonus = self.settings.survival_bonus
        rewards = batch.steps.rewards - bonus * alive if bonus else batch.steps.rewards
        returns = estimators.returns_to_go(rewards, self.gamma)
        if self.settings.baseline is None:
            return returns
        if self.settings.baseline == "fitted":
            advantages = estimators.fitted_advantages(returns, batch.steps.inputs, alive, self.n_groups, self.gamma)
        else:
            advantages = estimators.leave_one_out(returns, alive, self.n_groups)
        return estimators.without_rounding_noise(advantages, returns)

    def estimate(self, network: nn.Module, plan: Plan, batch: Batch, noise: Shape) -> Estimate:
        assert batch.steps is not None
        alive, sigma = batch.alive, noise.scales
        advantages = self._advantages(batch, alive).ravel() / len(batch.lengths)
        inputs, draws = (array.reshape(alive.size, -1) for array in (batch.steps.inputs, batch.steps.noise))
        if not alive[-1].all():
            played = np.flatnonzero(alive)
            inputs, draws, advantages = (array.take(played, axis=0) for array in (inputs, draws, advantages))
        layers = plan.controller.network.layers if isinstance(plan.controller.network, DenseNetwork) else ()
        is_linear = [layer.activation for layer in layers] == ["identity"] and inputs.shape[1] <= _MAX_CLOSED_FORM_INPUTS
        model = (
            LinearModel(inputs, sigma, layers[0].has_bias, noise.constant_share)
            if is_linear
            else NetworkModel(inputs, sigma, network)
        )
        direction = gradient = model.gradient((draws.T * advantages).T)
        if self.settings.natural_gradient:
            natural = model.natural_gradient(gradient, self.settings.fisher_damping)
            direction = estimators.unit_step(natural, gradient, len(sigma))
        return Estimate(gradient, estimators.log_sigma_gradient(draws, advantages), direction, np.sign(direction))


EXPLORATIONS = {"action": ActionExploration, "parameter": ParameterExploration}
