"""Each algorithm's settings as one record. A model shows its fields as attributes, and saves them as such."""

import copy
from dataclasses import KW_ONLY, dataclass

from sb3_pes import checks
from sb3_pes.gradient.noise import EXPLORATIONS, GradientSettings
from sb3_pes.sigma.rules import LearningSettings
from sb3_pes.sigma.schedule import PhaseSettings

# A batch is too small to fit a baseline on more features, and the fit grows slow.
_MAX_FITTED_INPUTS = 128


@dataclass(frozen=True)
class Settings(GradientSettings):
    """What all four algorithms take, beside SB3's own arguments."""

    exploration: str = checks.setting("parameter", checks.one_of, choices=EXPLORATIONS)  # where the noise goes
    _: KW_ONLY
    max_iterations: int | None = checks.setting(None, checks.count)  # `learn` stops after so many in all
    n_starts: int = checks.setting(1, checks.count)  # so many take turns at first, and the best is kept
    harpg: bool = checks.setting(False, checks.flag)  # momentum with a Hessian correction, at two batches an iteration

    def resolved(self, n_inputs: int) -> Settings:
        """With the automatic settings filled in, and the combination checked."""
        on_parameters, baseline = self.exploration == "parameter", self.baseline
        if baseline and self.n_episodes < 2:
            raise ValueError(f"baseline={baseline!r} needs two episodes or more, got n_episodes={self.n_episodes}")
        if baseline in ("fitted", "critic") and on_parameters:
            raise ValueError(f"baseline={baseline!r} needs exploration='action'; use 'leave_one_out' with parameter noise")
        if self.elite_fraction < 1 and not on_parameters:
            raise ValueError(f"elite_fraction={self.elite_fraction!r} needs exploration='parameter'")
        if self.harpg and (self.natural_gradient or self.n_starts > 1 or isinstance(self, LearningSettings)):
            raise ValueError(
                "harpg=True needs natural_gradient=False, n_starts=1, and a σ that holds for a phase, unlike SLPG's"
            )
        if self.ray_workers and self.backend not in ("auto", "env"):
            raise ValueError(f"ray_workers={self.ray_workers} steps real envs, so it can't use backend={self.backend!r}")
        if baseline == "auto":
            baseline = "leave_one_out" if on_parameters or n_inputs > _MAX_FITTED_INPUTS else "fitted"
        return copy.replace(self, baseline=baseline, mirrored=on_parameters if self.mirrored is None else self.mirrored)


@dataclass(frozen=True)
class PESSettings(PhaseSettings, Settings): ...


@dataclass(frozen=True)
class SLPGSettings(LearningSettings, Settings): ...
