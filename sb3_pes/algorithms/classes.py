"""The four algorithms: an exploration times a rule for σ."""

from typing import Any

from sb3_pes import checks
from sb3_pes.algorithms.loop import EpisodicPolicyGradient
from sb3_pes.algorithms.model import Env, LearningRate, Policy
from sb3_pes.algorithms.settings import PESSettings, SLPGSettings
from sb3_pes.sigma.rules import LearnedSigma, PhasedSigma, SigmaRule, default_sigma
from sb3_pes.sigma.schedule import Schedule


class _FixedSigma(EpisodicPolicyGradient):
    """σ stays as it is, unless a `SigmaScheduleCallback` changes it."""

    _noise_on: str

    def __init__(
        self, policy: Policy, env: Env, learning_rate: LearningRate = None, sigma: float | None = None, **kwargs: Any
    ) -> None:
        vars(self)["sigma"] = sigma  # where `load` puts it too
        super().__init__(policy, env, learning_rate, exploration=self._noise_on, **kwargs)

    def _make_sigma_rule(self, saved_sigma: object) -> SigmaRule:
        default = default_sigma(self._noise_on, self.action_space, changing=False)
        self.sigma_is_default |= saved_sigma is None
        return PhasedSigma(checks.optional(checks.positive, "sigma", saved_sigma) or default)

    @classmethod
    def setting_names(cls) -> set[str]:
        return super().setting_names() - {"exploration"}


class GPOMDP(_FixedSigma):
    """Gaussian noise on every action, at a fixed `sigma`: by default 0.5 times half the action range."""

    _noise_on = "action"


class PGPE(_FixedSigma):
    """Gaussian noise on θ, drawn once per episode, at a fixed `sigma`: by default 0.1 times half the action range."""

    _noise_on = "parameter"


class PES(EpisodicPolicyGradient):
    """Phased exploration: GPOMDP or PGPE at a σ that falls in phases, and then holds. It also takes `PhaseSettings`."""

    settings_class = PESSettings
    settings: PESSettings

    def _own_schedule(self) -> Schedule:
        return Schedule(self.settings, default_sigma(self.settings.exploration, self.action_space, changing=True))

    def _make_sigma_rule(self, saved_sigma: object) -> SigmaRule:
        self.sigma_is_default |= not self._own_schedule().has_set_sigma
        self.sigma_max = first = self._own_schedule().sigma(0)
        return PhasedSigma(checks.positive("sigma", saved_sigma) if self.iteration else first)


class SLPG(EpisodicPolicyGradient):
    """Stochasticity learning: σ = f(ξ), where ξ is learned from the same episodes as θ. It also takes `LearningSettings`."""

    settings_class = SLPGSettings
    settings: SLPGSettings
    fixed_settings = (
        *EpisodicPolicyGradient.fixed_settings,
        "sigma_min",
        "sigma_max",
        "sigma_per_dimension",
        "sigma_optimizer",
    )

    def _make_sigma_rule(self, saved_sigma: object) -> SigmaRule:
        settings = self.settings
        self.sigma_is_default |= settings.sigma_init is settings.sigma_min is settings.sigma_max is None
        self.sigma_init = settings.first_sigma(default_sigma(settings.exploration, self.action_space, changing=True))
        if settings.sigma_learning_rate is None and settings.natural_gradient:
            if settings.sigma_optimizer == "SGD":
                raise ValueError("sigma_optimizer='SGD' needs a sigma_learning_rate that suits the size of the rewards")
            self.sigma_learning_rate = 0.02  # θ's rate is in other units
        self.learned_sigma = LearnedSigma(self.settings, self.sigma_init, self.noise_size)
        return self.learned_sigma

    def _sigma_rate(self, learning_rate: float) -> float:
        rate = learning_rate if self.settings.sigma_learning_rate is None else self.settings.sigma_learning_rate
        return checks.non_negative("sigma_learning_rate", rate(self._current_progress_remaining) if callable(rate) else rate)

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return [*super()._get_torch_save_params()[0], "learned_sigma", "learned_sigma.optimizer"], []
