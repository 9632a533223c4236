"""The one learning loop: σ → noise → episodes → gradient → update."""

import contextlib
import copy
import functools
import warnings
from typing import Self

import numpy as np
from stable_baselines3.common.type_aliases import MaybeCallback

from sb3_pes import checks
from sb3_pes.algorithms import logs, outcome, starts
from sb3_pes.algorithms.cadence import Cadence, leaves
from sb3_pes.algorithms.model import DEFAULT_STEP
from sb3_pes.algorithms.probing import Probes, is_due
from sb3_pes.algorithms.saving import SavedModel
from sb3_pes.envs.making import naming_wrong_observations
from sb3_pes.envs.normalization import Normalization
from sb3_pes.errors import DivergenceError
from sb3_pes.gradient import harpg
from sb3_pes.gradient.noise import EXPLORATIONS, Estimate, Exploration
from sb3_pes.gradient.settling import network_step_factor, search_decay, step_factor
from sb3_pes.gradient.shape import Shape
from sb3_pes.policy.statistics import standardizer
from sb3_pes.policy.units import typical_size
from sb3_pes.rollout.batch import Batch, Plan
from sb3_pes.rollout.player import Player
from sb3_pes.sigma.callback import SigmaScheduleCallback
from sb3_pes.sigma.rules import PhasedSigma
from sb3_pes.sigma.schedule import Schedule
from sb3_pes.signals import uninterrupted
from sb3_pes.threads import blas_threads


class EpisodicPolicyGradient(SavedModel):
    """What PES, SLPG, GPOMDP and PGPE share. Each iteration plays `n_episodes` whole episodes, then updates θ once."""

    _counted_steps: int  # those that the rule for σ has been told of

    def _iterate(self) -> list[Batch]:
        """The batches that were played. θ has learned from the last."""
        player = self.player()
        others = self._measure_reach(player)
        if self.settings.n_starts > 1:
            with uninterrupted():
                starts.take_turn(self, self._course_progress())
        noise = self.noise_shape(self.reach()).times(self.sigma)
        plan = self._draw_noise(player, noise)
        batch = player.play(plan)
        estimate = self._estimate(player, plan, batch, noise)
        momentum = self._carry_momentum(player, noise, estimate, others) if self.settings.harpg else None
        self._update(player, plan, batch, estimate, momentum)
        return [*others, batch]

    def _exploration(self) -> Exploration:
        return EXPLORATIONS[self.settings.exploration](self.settings, self._critic)

    def _draw_noise(self, player: Player, noise: Shape, is_probe: bool = False) -> Plan:
        # A function of the seed and the iteration alone, so there is no generator state to lose or to save.
        rng = np.random.Generator(np.random.SFC64([self._noise_seed or 0, self.iteration]))
        controller, theta = player.adapt(self.policy.controller()), self.policy.parameters_to_vector()
        plan = self._exploration().plan(controller, theta, noise, rng, self.iteration)
        rng = np.random.default_rng([self._noise_seed or 0, self.iteration, 1]) if is_probe else rng
        return copy.replace(plan, rng=rng, discounts_runaways=self.policy.statistics is not None)

    def _probe(self, player: Player, noise: Shape) -> Batch:
        """A batch from the same resets as every other probe. It counts, but nothing learns from it."""
        plan = self._draw_noise(player, noise.times(self.sigma), is_probe=True)
        batch = player.play(plan)
        with uninterrupted():
            self._count(player, plan, batch)
        return batch

    def _measure_reach(self, player: Player) -> list[Batch]:
        """Fit a default σ before the first iteration, and check now and then that the controller can bear it."""
        if not (self._reach is None or is_due(self)) or (reach := self.reach()) is None:
            return []
        probes = Probes(self, reach, functools.partial(self._probe, player))
        if self._reach is None:
            self._outcome = outcome.of_the_start(probes.quiet) | {"is_warm": probes.is_warm}
            reach = probes.first_reach()
            self._reach = reach.actions.tolist(), reach.hidden
        else:
            factor = probes.bearable_factor(ceiling=1 / self._restraint)
            self._restraint *= factor
            if self._settling:  # less noise is no reason for shorter steps
                self._settling["share"] = min(1.0, self._settling["share"] / factor)
        return probes.played

    def _prepare_inputs(self, player: Player, batch: Batch) -> None:
        """The first batch has seen raw observations, but its step will be applied to normalised ones."""
        normalizer, statistics = None, self.policy.statistics
        if self.iteration == 0 and player.stack.bypassed.is_blank:
            normalizer = standardizer(batch.observations)
        elif statistics is not None and statistics.seen().n == 0:
            self.policy.update_statistics(batch.observations)
            normalizer = statistics.normalizer()
        if normalizer is not None:
            batch.normalize_inputs(normalizer)
        if batch.steps is not None and not (informative := self.policy.informative_features()).all():
            batch.steps.inputs[..., ~informative] = 0  # a scale-free step would follow their rounding errors

    def _estimate(self, player: Player, plan: Plan, batch: Batch, noise: Shape) -> Estimate:
        if batch.steps is not None:
            self._prepare_inputs(player, batch)
        with np.errstate(all="ignore"):
            estimate = self._exploration().estimate(self.policy.parameters_to_vector(), plan, batch, noise)
        if not np.isfinite(np.concatenate([estimate.theta, estimate.log_sigma, estimate.direction])).all():
            raise DivergenceError("The gradient is NaN or infinite.")
        return estimate

    def _carry_momentum(self, player: Player, noise: Shape, estimate: Estimate, played: list[Batch]) -> harpg.Momentum:
        """The batch for the Hessian joins those `played`."""
        rng, exploration = np.random.default_rng([self._noise_seed or 0, self.iteration, 2]), self._exploration()

        def product(theta: np.ndarray, vector: np.ndarray) -> np.ndarray:
            plan = exploration.plan(self.policy.controller(), theta, noise, rng, self.iteration)
            played.append(batch := player.play(plan))
            with uninterrupted():
                self._count(player, plan, batch)
            return exploration.hessian_product(theta, plan, batch, noise, vector)

        return harpg.advance(
            self._momentum, float(self.sigma), self.policy.parameters_to_vector(), estimate.theta, product, rng.random()
        )

    def _count(self, player: Player, plan: Plan, batch: Batch) -> None:
        before = player.normalizer()
        player.record(plan, batch)
        if before and self.rescales and (after := player.normalizer()):
            self.policy.follow_normalizer(before, after)
        self._episode_num += len(batch.lengths)
        self.num_timesteps += batch.observations.n
        self._lifetime_steps += batch.observations.n

    def _update(self, player: Player, plan: Plan, batch: Batch, estimate: Estimate, momentum: harpg.Momentum | None) -> None:
        rate = self.sigma_rule.learning_rate or self.lr_schedule(self._current_progress_remaining)
        rate = checks.non_negative("learning_rate", rate)
        direction = estimate.direction
        if momentum is not None:
            rate, direction = rate * harpg.weight(momentum) ** 0.5, np.array(momentum["direction"])
        self.sigma_rule.check_step(estimate.log_sigma, self._sigma_rate(rate))
        with uninterrupted():
            factor, direction = self._settled(estimate.heading, direction)
            rate *= factor
            logs.record_update(self, rate, estimate)
            # In this order, a step made for observations that have since grown is not magnified with them.
            self.policy.update_statistics(batch.observations)
            self._count(player, plan, batch)
            self.policy.ascend(direction, rate)
            self.sigma_rule.end_iteration(self.num_timesteps - self._counted_steps, estimate.log_sigma, self._sigma_rate(rate))
            self._counted_steps, self._momentum, self._critic = self.num_timesteps, momentum, estimate.critic
            outcome.note(self._outcome, batch)
            self.iteration += 1
            self._n_updates += 1
            starts.note_theta(self)

    def _settled(self, heading: np.ndarray, direction: np.ndarray) -> tuple[float, np.ndarray]:
        """The factor on the default learning rate for this step, of which it takes note, and the step's direction."""
        if not (settling := self._settling) or self.learning_rate != DEFAULT_STEP or self.sigma_rule.learning_rate:
            return 1.0, direction
        if self.settings.exploration == "action" or self.policy.controller().network.is_linear:
            return step_factor(settling, heading, self.iteration), direction
        progress, is_new = self._course_progress(), self._course[0] == 0 and not self._outcome.get("is_warm")
        decay = search_decay(float(np.mean(self.sigma)) / typical_size(self.action_space), progress, is_new)
        if decay and self.policy.controller().memory is None:  # with memory, balancing takes gains that decay would wear down
            direction = direction - decay * self.policy.layout.last_weights(self.policy.parameters_to_vector())
        return network_step_factor(settling, heading, self.iteration, progress, is_new), direction

    def _sigma_rate(self, learning_rate: float) -> float:
        return learning_rate

    def _own_schedule(self) -> Schedule | None:
        return None

    def follow_schedule(self, schedule: Schedule) -> None:
        """Move σ along `schedule` for the rest of this call of `learn`."""
        assert isinstance(self.sigma_rule, PhasedSigma)
        steps_left = self._total_timesteps - self.num_timesteps
        self.sigma_rule.rewind(schedule, self._lifetime_steps, steps_left)
        self.sigma_rule.follow(schedule, steps_left, self.settings.max_iterations, self.iteration)

    def progress(self) -> float:
        """The share of `learn`'s budget that is used, by steps or by `max_iterations`, whichever is further."""
        return self._share_used(self.num_timesteps, self._total_timesteps)

    def _course_progress(self) -> float:
        """Likewise, but from where this budget began. A call that finishes an interrupted one goes on from there."""
        first, end = self._course
        return self._share_used(self._lifetime_steps - first, end - first)

    def _share_used(self, steps: int, budget: int) -> float:
        by_steps = steps / budget if budget else 1.0
        return min(1.0, max(by_steps, self.iteration / (self.settings.max_iterations or np.inf)))

    def dump_logs(self) -> None:
        """Write the logged values."""
        logs.dump(self)

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int | None = -1,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Train for at least `total_timesteps` steps, in whole iterations, or until `max_iterations`.

        :param log_interval: iterations between logs. None or 0 is never; −1 is 20 times a run and at least every 10 s.
        """
        total_timesteps = checks.count("total_timesteps", total_timesteps, minimum=0)
        self._resolve_settings()
        backend = self.player().backend.name
        self._keep_inputs_consistent()
        with Normalization(self.env).frozen(), naming_wrong_observations(self.observation_space):
            name = tb_log_name or type(self).__name__
            total_timesteps, callback = self._setup_learn(total_timesteps, callback, reset_num_timesteps, name, progress_bar)
        self._record_env(self.player().venv)
        self._counted_steps, end = self.num_timesteps, self._lifetime_steps + total_timesteps - self.num_timesteps
        self._course = self._course if end == self._course[1] else [self._lifetime_steps, end]
        starts.forget_if_outdated(self)
        if self.iteration >= (self.settings.max_iterations or np.inf):
            warnings.warn(f"Nothing to do: the model has reached max_iterations={self.settings.max_iterations}.", stacklevel=2)
        n_schedules = sum(isinstance(each, SigmaScheduleCallback) for each in leaves(callback, open_subclasses=True))
        if n_schedules > 1:
            raise ValueError(f"callback has {n_schedules} SigmaScheduleCallbacks; σ can follow only one")

        # BLAS threads gain nothing at these sizes, and would spin on the cores that the simulation needs.
        with contextlib.ExitStack() as cleanup:
            cleanup.enter_context(blas_threads(None if backend == "env" else 1))
            cleanup.callback(self.sigma_rule.finish)
            going = True
            # A callback that stops the run has judged the start that is in the model.
            cleanup.callback(lambda: starts.show_leader(self) if going else None)
            cleanup.callback(self.player().trim_monitors)
            if not n_schedules and (schedule := self._own_schedule()):
                self.follow_schedule(schedule)
            callback.on_training_start(locals(), globals())
            cadence, log = Cadence(self, callback), logs.Log(self, log_interval)
            while going and self.progress() < 1:
                self._current_progress_remaining = 1 - self.progress()
                self.sigma_rule.begin_iteration()
                callback.on_rollout_start()
                batches = self._iterate()
                log.add(batches[-1], self.progress())
                going = cadence.replay(batches)
                callback.on_rollout_end()
        callback.on_training_end()
        if going and total_timesteps and (advice := outcome.diagnose(self._outcome, self)):
            self._outcome["has_warned"] = True  # once is enough for `learn` in a loop
            warnings.warn(advice, stacklevel=2)
        return self


def check_model(model: object) -> None:
    if not isinstance(model, EpisodicPolicyGradient):
        raise TypeError(f"model must be a PES, SLPG, GPOMDP or PGPE, got {type(model).__name__}")
