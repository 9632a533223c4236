"""The owners of σ. A model has one rule; its policy, its loop and its callbacks ask that."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch as th
from gymnasium import spaces
from torch import nn

from sb3_pes import checks
from sb3_pes.errors import DivergenceError
from sb3_pes.policy.units import typical_size
from sb3_pes.sigma.schedule import Schedule

type Rate = float | Callable[[float], float]  # a number, or a function of the progress remaining

_FIXED_SIGMA = {"action": 0.5, "parameter": 0.1}
_FIRST_SIGMA = {"action": 0.6, "parameter": 0.3}
# A step in ξ that changes σ a thousandfold.
_MAX_XI_STEP = math.log(1000)


def default_sigma(exploration: str, action_space: spaces.Space | None, changing: bool) -> float:
    """In proportion to the actions' range, so that their units don't matter. A σ that will change starts higher."""
    return (_FIRST_SIGMA if changing else _FIXED_SIGMA)[exploration] * typical_size(action_space)


class SigmaRule:
    """A fixed σ, and the hooks by which other rules change it."""

    schedule: Schedule | None = None
    position = 0.0
    learning_rate: float | None = None  # in place of the model's
    enters_last_phases = False  # whether the next iteration is the first of a schedule's last three tenths

    def __init__(self, value: float | np.ndarray = 1.0) -> None:
        self.value = value

    def begin_iteration(self) -> None:
        """Settle the σ that the next episodes use."""

    def check_step(self, log_sigma_gradient: np.ndarray, learning_rate: float) -> None:
        """Raise, before anything has changed, if `end_iteration` would ruin σ."""

    def end_iteration(self, steps: int, log_sigma_gradient: np.ndarray, learning_rate: float) -> None:
        """Take in an iteration that played `steps` steps."""

    def finish(self) -> None:
        """The call of `learn` is over."""


class PhasedSigma(SigmaRule):
    """σ holds, except between `follow` and `finish`, where it moves along a schedule."""

    def rewind(self, schedule: Schedule, steps_so_far: int, step_budget: int) -> None:
        """Go back up a schedule that an earlier budget has used up: the further, the larger this budget's share of all.

        The phases of many equal calls then start at about σ_max / √(calls so far), and each call ends at the last σ.
        """
        if schedule.iterations is None and self.position >= schedule.n_phases - 1e-6 and step_budget > 0:
            self.position = min(math.sqrt(1 + steps_so_far / step_budget) - 1, schedule.n_phases - 1)

    def follow(self, schedule: Schedule, step_budget: int, max_iterations: int | None = None, iteration: int = 0) -> None:
        self.schedule, self._start = schedule, self.position
        self._steps, self._step_budget = 0, max(1, step_budget)
        self._iterations, self._iteration_budget = 0, max(1, (max_iterations or math.inf) - iteration)
        self._warned = False
        if schedule.iterations is not None:
            needed = schedule.iterations_before(schedule.n_phases) - schedule.iterations_before(self._start)
            if needed > self._iteration_budget:
                self._warn(f"it needs {needed} more iterations, beyond max_iterations={max_iterations}")
        self.begin_iteration()

    def begin_iteration(self) -> None:
        if schedule := self.schedule:
            self.phase, self.value = schedule.phase(self.position), schedule.sigma(self.position)
            self.learning_rate = schedule.learning_rates[self.phase] if schedule.learning_rates else None

    def end_iteration(self, steps: int, *_: object) -> None:
        if schedule := self.schedule:
            self._steps, self._iterations, before = self._steps + steps, self._iterations + 1, self.position
            if schedule.iterations is None:
                self.position = self._start + max(0.0, schedule.n_phases - self._start) * self._budget_used()
            else:
                self.position = schedule.position_after(schedule.iterations_before(self._start) + self._iterations)
            self.enters_last_phases = schedule.iterations is None and before < 0.7 * schedule.n_phases <= self.position

    def finish(self) -> None:
        schedule, self.schedule, self.learning_rate, self.enters_last_phases = self.schedule, None, None, False
        if schedule is None or not schedule.has_set_phases or self._warned or self._budget_used() < 1:
            return
        if self.phase < schedule.n_phases - 1 or self.position < schedule.n_phases:
            self._warn(
                f"after {self._iterations} iterations, it ended in phase {self.phase + 1} of {schedule.n_phases} "
                f"at σ = {self.value:.3g}. Raise total_timesteps, or use fewer phases or episodes"
            )

    def _budget_used(self) -> float:
        return min(1.0, max(self._steps / self._step_budget, self._iterations / self._iteration_budget))

    def _warn(self, why: str) -> None:
        self._warned = True
        warnings.warn(f"The budget is too small to finish the σ schedule: {why}.", stacklevel=2)


@dataclass(frozen=True)
class LearningSettings(checks.Record):
    """How SL-PG learns σ."""

    sigma_init: float | None = None  # strictly between the bounds; by default as PES's `sigma_max`
    sigma_min: float | None = checks.setting(None, checks.non_negative)
    sigma_max: float | None = checks.setting(None, checks.positive)
    sigma_learning_rate: Rate | None = checks.setting(None, checks.rate)  # by default 0.02, or θ's under Adam
    sigma_optimizer: str = checks.setting("Adam", checks.one_of, choices=("Adam", "SGD"))  # SGD is plain gradient ascent
    sigma_per_dimension: bool = checks.setting(False, checks.flag)  # one σ for each action or each parameter

    def first_sigma(self, default: float) -> float:
        low, high = self.sigma_min or 0.0, self.sigma_max or math.inf
        if low >= high:
            raise ValueError(f"sigma_min={self.sigma_min!r} must be below sigma_max={self.sigma_max!r}")
        first = min(max(default, 2 * low), (low + high) / 2) if self.sigma_init is None else self.sigma_init
        return self.within_bounds("sigma_init", first)

    def within_bounds(self, name: str, sigma: object) -> float:
        low, high = self.sigma_min or 0.0, self.sigma_max or math.inf
        between = f"strictly between sigma_min={low} and sigma_max={self.sigma_max}"
        return checks.number(name, sigma, lambda x: low < x < high, between)


class LearnedSigma(SigmaRule):
    """σ = f(ξ): low + e^ξ without an upper bound, and low + (high − low) · sigmoid(ξ) with one. ξ has its own optimiser."""

    def __init__(self, settings: LearningSettings, first: float, noise_size: int) -> None:
        self.settings, self._low, self._high = settings, settings.sigma_min or 0.0, settings.sigma_max
        self.xi = nn.Parameter(th.zeros(noise_size if settings.sigma_per_dimension else 1, dtype=th.float64))
        self.value = first
        self.optimizer = getattr(th.optim, settings.sigma_optimizer)([self.xi])
        module = nn.ParameterDict({"xi": self.xi})  # SB3 saves whatever has these two methods
        self.state_dict, self.load_state_dict = module.state_dict, module.load_state_dict

    @property
    def value(self) -> float | np.ndarray:
        values = self.value_and_slope()[0]
        return values if self.settings.sigma_per_dimension else float(values[0])

    @value.setter
    def value(self, sigma: float | np.ndarray) -> None:
        sigma = self.settings.within_bounds("sigma", sigma)
        xi = np.log(sigma - self._low) - (0 if self._high is None else np.log(self._high - sigma))
        self.xi.detach().fill_(xi)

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

    def check_step(self, log_sigma_gradient: np.ndarray, learning_rate: float) -> None:
        if self.settings.sigma_optimizer != "SGD":
            return  # Adam's step is about its rate, whatever the gradient
        step = learning_rate * np.abs(self.gradient(log_sigma_gradient)).max()
        if step > _MAX_XI_STEP:
            raise DivergenceError(
                f"sigma_learning_rate={learning_rate:g} is too large for these rewards: ξ would move by {step:.3g}. "
                "Lower it, or use sigma_optimizer='Adam'."
            )

    def end_iteration(self, steps: int, log_sigma_gradient: np.ndarray, learning_rate: float) -> None:
        self.xi.grad = th.from_numpy(-self.gradient(log_sigma_gradient))
        self.optimizer.param_groups[0]["lr"] = learning_rate
        self.optimizer.step()
