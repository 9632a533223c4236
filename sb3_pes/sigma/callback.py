"""The callback that brings a σ schedule to any algorithm."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.utils import ConstantSchedule

from sb3_pes.sigma.rules import PhasedSigma
from sb3_pes.sigma.schedule import Custom, PhaseSettings, Schedule
from sb3_pes.sigma.targets import first_sigma, is_ars, sigma_setter


class _UpdateWatch:
    """Stands in for a policy's `set_training_mode`, since SB3 doesn't tell callbacks when an exception ends `learn`.

    An update whose rollout the callback didn't see belongs to a later `learn`, which must get its own σ back.
    """

    def __init__(self, policy: Any, release: Callable[[], None]) -> None:
        self._policy, self.release, self.has_rollout = policy, release, False

    def __call__(self, mode: bool) -> None:
        if mode and not self.has_rollout:
            self.release()
        self.has_rollout &= not mode
        type(self._policy).set_training_mode(self._policy, mode)

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial, (type(self._policy).set_training_mode, self._policy)


class SigmaScheduleCallback(BaseCallback):
    """Lowers the exploration noise in phases. It takes the arguments of `PhaseSettings`, as PES does.

    It drives GPOMDP, PGPE and PES (in place of PES's own schedule), and PPO, A2C, TRPO, TD3, DDPG and ARS.
    The position is kept in `model.sigma_schedule_position`, so it is saved and a later `learn` goes on from it.

    :param schedule: instead of the power law: a list with one σ per phase, or a function (or its dotted name) of the
        progress remaining, from 1 to 0. A function is followed continuously unless a number of phases is given.
    """

    model: Any
    needs_every_step = False

    def __init__(self, *args: Any, schedule: Custom = None, verbose: int = 0, **kwargs: Any) -> None:
        super().__init__(verbose)
        self._settings, self._custom = PhaseSettings(*args, **kwargs), schedule
        # Checks the settings now. Where the model decides `sigma_max`, any that `sigma_final` allows will do.
        self.schedule = Schedule(self._settings, self._settings.sigma_final or 1.0, schedule)
        self._cleanup = contextlib.ExitStack()
        self._rule: PhasedSigma | None = None  # only for a model that has none of its own

    def _on_training_start(self) -> None:
        self._cleanup.close()
        model, self._rule = self.model, None
        if isinstance(earlier := vars(model.policy).get("set_training_mode"), _UpdateWatch):
            earlier.release()
        self.schedule = Schedule(self._settings, first_sigma(model), self._custom)
        if isinstance(getattr(model, "sigma_rule", None), PhasedSigma):
            model.sigma_is_default &= not self.schedule.has_set_sigma
            model.follow_schedule(self.schedule)
            return
        self._set_sigma = self._cleanup.enter_context(sigma_setter(model))
        self._rule = PhasedSigma()
        self._rule.position = model.sigma_schedule_position = getattr(model, "sigma_schedule_position", 0.0)
        self._rule.follow(self.schedule, model._total_timesteps - model.num_timesteps)
        self._counted_steps = model.num_timesteps
        self._cleanup.callback(setattr, model, "lr_schedule", model.lr_schedule)
        self._cleanup.callback(self._rule.finish)
        self._watch = vars(model.policy)["set_training_mode"] = _UpdateWatch(model.policy, self._cleanup.close)
        self._cleanup.callback(vars(model.policy).pop, "set_training_mode", None)
        self._on_rollout_start()

    def _on_rollout_start(self) -> None:
        if self._rule is not None:
            self._rule.begin_iteration()
            self._set_sigma(float(self._rule.value))
            if self._rule.learning_rate is not None:
                self.model.lr_schedule = ConstantSchedule(self._rule.learning_rate)

    def _on_step(self) -> bool:
        return True

    def _on_rollout_end(self) -> None:
        if self._rule is not None:
            self._watch.has_rollout = True
            self._rule.end_iteration(self.model.num_timesteps - self._counted_steps)
            self._counted_steps, self.model.sigma_schedule_position = self.model.num_timesteps, self._rule.position
            self.logger.record("train/phase", self._rule.phase)
            self.logger.record("train/sigma", self._rule.value)
            if is_ars(self.model):  # it reads its σ before the next rollout starts
                self._on_rollout_start()

    def _on_training_end(self) -> None:
        self._cleanup.close()
