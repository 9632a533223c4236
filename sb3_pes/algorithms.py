"""The four algorithms: an exploration times a rule for σ. Shared arguments are on `EpisodicPolicyGradient`."""

from collections.abc import Sequence
from typing import Any

from stable_baselines3.common.type_aliases import GymEnv, Schedule

from sb3_pes import checks
from sb3_pes.base import EpisodicPolicyGradient
from sb3_pes.callbacks import SigmaScheduleCallback
from sb3_pes.exploration import Estimate
from sb3_pes.learned_sigma import LearnedSigma
from sb3_pes.policies import DeterministicPolicy
from sb3_pes.settings import default_sigma

type Policy = str | type[DeterministicPolicy]
type Env = GymEnv | str | None
type LearningRate = float | Schedule | None


class _GivenSigma(EpisodicPolicyGradient):
    """σ is set from outside: it stays as it is unless a `SigmaScheduleCallback` changes it."""

    def set_scheduled_sigma(self, sigma: float) -> None:
        self.sigma = sigma

    def _setup_sigma(self) -> None:
        given = vars(self)["sigma"]
        self.sigma = default_sigma(self.exploration, self.action_space, changing=False) if given is None else given

    @classmethod
    def setting_names(cls) -> set[str]:
        return super().setting_names() - ({"exploration"} if issubclass(cls, GPOMDP | PGPE) else set())


class GPOMDP(_GivenSigma):
    """Gaussian noise on every action, at a fixed σ.

    :param sigma: the noise's standard deviation; by default 0.5 times half the action range
    :param kwargs: see `EpisodicPolicyGradient`
    """

    def __init__(
        self,
        policy: Policy,
        env: Env,
        learning_rate: LearningRate = None,
        sigma: float | None = None,
        **kwargs: Any,
    ) -> None:
        vars(self)["sigma"] = sigma
        super().__init__(policy, env, learning_rate, exploration="action", **kwargs)


class PGPE(_GivenSigma):
    """Gaussian noise on θ, drawn once per episode, at a fixed σ.

    :param sigma: the noise's standard deviation; by default 0.1 times half the action range
    :param kwargs: see `EpisodicPolicyGradient`
    """

    def __init__(
        self,
        policy: Policy,
        env: Env,
        learning_rate: LearningRate = None,
        sigma: float | None = None,
        **kwargs: Any,
    ) -> None:
        vars(self)["sigma"] = sigma
        super().__init__(policy, env, learning_rate, exploration="parameter", **kwargs)


class PES(_GivenSigma):
    """Phased exploration: GPOMDP or PGPE at σ_p = sigma_max · (p + 1)^−sigma_exponent in phase p, then at the last σ.

    :param exploration: "action" or "parameter"
    :param sigma_max: σ in the first phase; by default 0.3 (parameter noise) or 0.6 times half the action range
    :param sigma_exponent: y
    :param n_phases: P; 10 unless another setting implies it
    :param sigma_final: instead of `n_phases`: use the fewest phases that reach this σ or less
    :param iterations_per_phase: K_p: a number, a list, or None to spread the phases over `learn`'s budget
    :param phase_learning_rates: ζ_p, one per phase, in place of `learning_rate`
    :param kwargs: see `EpisodicPolicyGradient`
    """

    def __init__(
        self,
        policy: Policy,
        env: Env,
        learning_rate: LearningRate = None,
        exploration: str = "parameter",
        sigma_max: float | None = None,
        sigma_exponent: float = 1.0,
        n_phases: int | None = None,
        sigma_final: float | None = None,
        iterations_per_phase: int | Sequence[int] | None = None,
        phase_learning_rates: Sequence[float] | None = None,
        **kwargs: Any,
    ) -> None:
        self.sigma_max = sigma_max
        self.sigma_exponent = sigma_exponent
        self.n_phases = n_phases
        self.sigma_final = sigma_final
        self.iterations_per_phase = iterations_per_phase
        self.phase_learning_rates = phase_learning_rates
        self.sigma_schedule_position = 0.0
        super().__init__(policy, env, learning_rate, exploration=exploration, **kwargs)

    def _own_schedule(self) -> SigmaScheduleCallback:
        return SigmaScheduleCallback(
            self.sigma_max,
            self.sigma_exponent,
            self.n_phases,
            self.sigma_final,
            self.iterations_per_phase,
            self.phase_learning_rates,
        )

    def _setup_sigma(self) -> None:
        if self.sigma_max is None:
            self.sigma_max = default_sigma(self.exploration, self.action_space, changing=True)
        first = self._own_schedule().schedule.sigma(0)
        self.sigma = vars(self)["sigma"] if self.iteration else first


class SLPG(EpisodicPolicyGradient):
    """Stochasticity learning: σ = f(ξ), where Adam learns ξ from the same episodes as θ.

    Without bounds f is exp. With `sigma_max` it is a sigmoid between the bounds.

    :param exploration: "action" or "parameter"
    :param sigma_init: σ at the start, strictly between the bounds; by default as PES's `sigma_max`
    :param sigma_min: a lower bound on σ
    :param sigma_max: an upper bound on σ
    :param sigma_learning_rate: ξ's; by default θ's, or 0.02 where `natural_gradient` gives that other units
    :param sigma_per_dimension: learn one σ for each action or each parameter
    :param kwargs: see `EpisodicPolicyGradient`
    """

    fixed_settings = (*EpisodicPolicyGradient.fixed_settings, "sigma_min", "sigma_max", "sigma_per_dimension")

    def __init__(
        self,
        policy: Policy,
        env: Env,
        learning_rate: LearningRate = None,
        exploration: str = "parameter",
        sigma_init: float | None = None,
        sigma_min: float | None = None,
        sigma_max: float | None = None,
        sigma_learning_rate: float | None = None,
        sigma_per_dimension: bool = False,
        **kwargs: Any,
    ) -> None:
        self.sigma_init = sigma_init
        self.sigma_min = sigma_min
        self.sigma_max = sigma_max
        self.sigma_learning_rate = sigma_learning_rate
        self.sigma_per_dimension = sigma_per_dimension
        super().__init__(policy, env, learning_rate, exploration=exploration, **kwargs)

    @property  # type: ignore[misc]
    def sigma(self) -> Any:
        """f(ξ): a number, or an array with `sigma_per_dimension`."""
        values = self.learned_sigma.value_and_slope()[0]
        return values if self.sigma_per_dimension else float(values[0])

    def _setup_sigma(self) -> None:
        low = checks.optional(checks.non_negative, "sigma_min", self.sigma_min) or 0.0
        high = checks.optional(checks.positive, "sigma_max", self.sigma_max)
        if high is not None and low >= high:
            raise ValueError(f"sigma_min={self.sigma_min!r} must be below sigma_max={self.sigma_max!r}")
        if self.sigma_init is None:
            self.sigma_init = min(
                max(default_sigma(self.exploration, self.action_space, changing=True), 2 * low),
                (low + high) / 2 if high else float("inf"),
            )
        between = f"strictly between sigma_min={low} and sigma_max={high}" if low or high else "a positive, finite number"
        self.sigma_init = checks.number("sigma_init", self.sigma_init, lambda x: low < x < (high or float("inf")), between)
        self.sigma_learning_rate = checks.optional(checks.non_negative, "sigma_learning_rate", self.sigma_learning_rate)
        if self.sigma_learning_rate is None and self.natural_gradient:
            self.sigma_learning_rate = 0.02
        size = self.noise_size if checks.flag("sigma_per_dimension", self.sigma_per_dimension) else 1
        self.learned_sigma = LearnedSigma(self.sigma_init, low, high, size)
        self.policy.sigma = self.sigma

    def _step(self, estimate: Estimate, learning_rate: float) -> None:
        super()._step(estimate, learning_rate)
        self.learned_sigma.ascend(
            estimate.log_sigma, learning_rate if self.sigma_learning_rate is None else self.sigma_learning_rate
        )
        self.policy.sigma = self.sigma

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return [*super()._get_torch_save_params()[0], "learned_sigma", "learned_sigma.optimizer"], []

    def set_parameters(self, *args: Any, **kwargs: Any) -> None:
        super().set_parameters(*args, **kwargs)
        self.policy.sigma = self.sigma
