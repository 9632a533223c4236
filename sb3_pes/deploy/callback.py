"""Watching J_D and Δ during training."""

from stable_baselines3.common.callbacks import BaseCallback

from sb3_pes import checks
from sb3_pes.algorithms.loop import EpisodicPolicyGradient, check_model
from sb3_pes.deploy.evaluation import paired_plans


class DeploymentCallback(BaseCallback):
    """Logs J_D, J and Δ at the end of each phase, or at even intervals where σ has no phases. The run is unchanged.

    Each evaluation plays two of the model's batches on its back end. Results are also kept in `history`.

    :param max_evaluations: per call of `learn`; with more phases than this, evenly spaced ones are evaluated
    """

    model: EpisodicPolicyGradient
    needs_every_step = False

    def __init__(self, max_evaluations: int = 25, verbose: int = 0) -> None:
        super().__init__(verbose)
        self.max_evaluations = checks.count("max_evaluations", max_evaluations)
        self.history: list[dict[str, object]] = []

    def _init_callback(self) -> None:
        check_model(self.model)

    def _stage(self) -> int:
        schedule = self.model.sigma_rule.schedule
        if schedule is None or schedule.continuous:
            return int(self.model.progress() * self.max_evaluations)
        n_phases = schedule.n_phases
        finished = schedule.finished_phases(self.model.sigma_schedule_position)
        return finished * min(n_phases, self.max_evaluations) // n_phases

    def _on_rollout_start(self) -> None:
        self._stage_before = self._stage()

    def _on_step(self) -> bool:
        return True

    def _on_rollout_end(self) -> None:
        if self._stage() == self._stage_before:
            return
        model, player = self.model, self.model.player()
        plans = paired_plans(model, player.adapt(model.policy.controller()), model.settings.n_episodes, [model.iteration, 2])
        with player.stack.unrecorded():
            deterministic, stochastic = (float(player.play(plan).returns.mean()) for plan in plans)
        values = {"deterministic_return": deterministic, "stochastic_return": stochastic, "gap": deterministic - stochastic}
        self.history.append({"iteration": model.iteration, "timesteps": model.num_timesteps, "sigma": model.sigma, **values})
        for name, value in values.items():
            self.logger.record(f"deploy/{name}", value)
        model.dump_logs()
