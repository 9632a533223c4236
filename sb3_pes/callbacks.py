"""The callback that applies a σ schedule."""

import contextlib
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from stable_baselines3 import TD3
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.utils import ConstantSchedule

from sb3_pes import checks
from sb3_pes.noise_targets import is_ars, sigma_setter
from sb3_pes.schedules import make_schedule
from sb3_pes.settings import default_sigma


class SigmaScheduleCallback(BaseCallback):
    """Lowers the exploration noise in phases: σ_p = sigma_max · (p + 1)^−sigma_exponent.

    It drives GPOMDP, PGPE and PES (in place of PES's own schedule), and PPO, A2C, TRPO, TD3, DDPG and ARS.
    The position is kept in `model.sigma_schedule_position`, so it is saved and a later `learn` goes on from it.

    :param sigma_max: σ in the first phase; by default as PES's
    :param sigma_exponent: y
    :param n_phases: P; 10 unless another setting implies it
    :param sigma_final: instead of `n_phases`: use the fewest phases that reach this σ or less
    :param iterations_per_phase: K_p in rollouts: a number, a list, or None to spread the phases over `learn`'s budget
    :param phase_learning_rates: ζ_p, one per phase, in place of the model's learning rate
    :param schedule: instead of the power law: a list with one σ per phase, or a function (or its dotted name) of the
        progress remaining, from 1 to 0. A function is followed continuously unless a number of phases is given.
    """

    model: Any
    needs_every_step = False

    def __init__(
        self,
        sigma_max: float | None = None,
        sigma_exponent: float = 1.0,
        n_phases: int | None = None,
        sigma_final: float | None = None,
        iterations_per_phase: int | Sequence[int] | None = None,
        phase_learning_rates: Sequence[float] | None = None,
        schedule: Callable[[float], float] | Sequence[float] | str | None = None,
        verbose: int = 0,
    ) -> None:
        super().__init__(verbose)
        self._sigma_max = sigma_max
        self._settings = sigma_exponent, n_phases, sigma_final, iterations_per_phase, phase_learning_rates, schedule
        # Checks the settings now. Where the model decides `sigma_max`, any that `sigma_final` allows will do.
        stand_in = 1.0 if sigma_final is None else checks.positive("sigma_final", sigma_final)
        self.schedule = make_schedule(stand_in if sigma_max is None else sigma_max, *self._settings)
        self.cleanup = contextlib.ExitStack()

    def _on_training_start(self) -> None:
        self.cleanup.close()
        model = self.model
        if self._sigma_max is None:
            exploration = "parameter" if is_ars(model) else getattr(model, "exploration", "action")
            units = None if isinstance(model, TD3) else model.action_space  # TD3 adds its noise to actions scaled to ±1
            self.schedule = make_schedule(default_sigma(exploration, units, changing=True), *self._settings)
        self._set_sigma = self.cleanup.enter_context(sigma_setter(model))
        self.cleanup.callback(setattr, model, "lr_schedule", model.lr_schedule)
        self.cleanup.callback(self._check_finished)
        self._start = model.sigma_schedule_position = getattr(model, "sigma_schedule_position", 0.0)
        self._first_step, self._iterations, self._warned = model.num_timesteps, 0, False
        self._step_budget = max(1, model._total_timesteps - model.num_timesteps)
        limit = getattr(model, "max_iterations", None)
        self._iteration_budget = float("inf") if limit is None else max(1, limit - model.iteration)
        if self.schedule.iterations is not None:
            self._position_after, self._needed = self.schedule.pace(self._start)
            if self._needed > self._iteration_budget:
                self._warn(f"it needs {self._needed} more iterations, beyond max_iterations={limit}")
        self._apply()

    def _apply(self) -> None:
        position = self.model.sigma_schedule_position
        self.phase, self.sigma = self.schedule.phase(position), self.schedule.sigma(position)
        self._set_sigma(self.sigma)
        if self.schedule.learning_rates is not None:
            self.model.lr_schedule = ConstantSchedule(self.schedule.learning_rates[self.phase])

    def _budget_used(self) -> float:
        return min(
            1.0,
            max((self.model.num_timesteps - self._first_step) / self._step_budget, self._iterations / self._iteration_budget),
        )

    def advance(self) -> None:
        """Count one finished iteration."""
        self._iterations += 1
        if self.schedule.iterations is None:
            position = self._start + max(0.0, self.schedule.n_phases - self._start) * self._budget_used()
        else:
            position = self._position_after(self._iterations)
        self.model.sigma_schedule_position = position
        self.logger.record("train/phase", self.phase)

    def _on_rollout_start(self) -> None:
        self._apply()

    def _on_step(self) -> bool:
        return True

    def _on_rollout_end(self) -> None:
        # This package's models call `advance` inside their update, so that a checkpoint is never a step behind.
        if not hasattr(self.model, "set_scheduled_sigma"):
            self.advance()
            self.logger.record("train/sigma", self.sigma)
            if is_ars(self.model):  # it reads its σ before the next rollout starts
                self._apply()

    def _warn(self, why: str) -> None:
        self._warned = True
        warnings.warn(f"The budget is too small to finish the σ schedule: {why}.", stacklevel=2)

    def _check_finished(self) -> None:
        if not self._warned and self._iterations and self._budget_used() == 1:
            skipped_the_end = self.phase < self.schedule.n_phases - 1
            if skipped_the_end or self.model.sigma_schedule_position < self.schedule.n_phases:
                self._warn(
                    f"after {self._iterations} iterations, it ended in phase {self.phase + 1} of {self.schedule.n_phases} "
                    f"at σ = {self.sigma:.3g}. Raise total_timesteps, or use fewer phases or episodes"
                )

    def _on_training_end(self) -> None:
        self.cleanup.close()
