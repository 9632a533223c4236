"""σ as a function of a position that counts phases."""

import bisect
import itertools
import math
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from sb3_pes import checks

DEFAULT_N_PHASES = 10
# Keeps a position that should be whole from falling short by a rounding error.
_SLACK = 1e-9

type Custom = Callable[[float], float] | Sequence[float] | str | None


@dataclass(frozen=True)
class PhaseSettings(checks.Record):
    """Phase p has σ_p = sigma_max · (p + 1)^−sigma_exponent."""

    sigma_max: float | None = checks.setting(None, checks.positive)  # by default 0.3 (on θ) or 0.6 of half the action range
    sigma_exponent: float = checks.setting(1.0, checks.positive)  # y
    n_phases: int | None = checks.setting(None, checks.count)  # P; 10 unless another setting implies it
    sigma_final: float | None = checks.setting(None, checks.positive)  # instead of P: the fewest phases that reach this σ
    iterations_per_phase: int | Sequence[int] | None = None  # K_p; None spreads the phases over `learn`'s budget
    phase_learning_rates: Sequence[float] | None = None  # ζ_p, in place of the model's learning rate


def _phases_to_reach(final: float, first: float, exponent: float) -> int:
    """Theorem 6.1: P = ⌈(σ_final / σ_max)^(−1/y)⌉."""
    checks.number("sigma_final", final, lambda x: x <= first, f"above 0 and at most sigma_max={first}")
    if math.log(first / final) / exponent > math.log(1e9):
        raise ValueError(f"sigma_final={final!r} takes over 1e9 phases at sigma_exponent={exponent}: raise the exponent")
    return math.ceil((final / first) ** (-1 / exponent) * (1 - 1e-12))


class Schedule:
    """Phases 0 to `n_phases` − 1. Position 2.5 is halfway through the third; past the last, σ holds."""

    def __init__(self, settings: PhaseSettings, default_sigma: float, custom: Custom = None) -> None:
        self._first, self._exponent = settings.sigma_max or default_sigma, settings.sigma_exponent
        final, lengths, rates = settings.sigma_final, settings.iterations_per_phase, settings.phase_learning_rates
        if final is not None and (settings.n_phases is not None or custom is not None):
            other = f"n_phases={settings.n_phases!r}" if custom is None else "a custom schedule"
            raise ValueError(f"Give sigma_final={final!r} or {other}, not both")

        self._counts = {} if settings.n_phases is None else {f"n_phases={settings.n_phases}": settings.n_phases}
        if final is not None:
            self._counts[f"sigma_final={final!r}"] = _phases_to_reach(final, self._first, self._exponent)
        self.iterations: int | list[int] | None
        if hasattr(lengths, "__len__") and not isinstance(lengths, str):
            self.iterations = self._per_phase(checks.count, "iterations_per_phase", lengths)
        else:
            self.iterations = checks.optional(checks.count, "iterations_per_phase", lengths)
        self.learning_rates = None if rates is None else self._per_phase(checks.positive, "phase_learning_rates", rates)
        given = pkgutil.resolve_name(custom) if isinstance(custom, str) else custom
        self._custom = given if given is None or callable(given) else self._per_phase(checks.positive, "schedule", given)
        if len(set(self._counts.values())) > 1:
            claims = ", ".join(f"{source} means {count}" for source, count in self._counts.items())
            raise ValueError(f"The number of phases is contradictory: {claims}")

        self.has_set_phases = bool(self._counts) or self.iterations is not None
        self.has_set_sigma = settings.sigma_max is not None or final is not None or custom is not None
        self.continuous = callable(given) and not self._counts and self.iterations is None
        self.n_phases = next(iter(self._counts.values()), 1 if self.continuous else DEFAULT_N_PHASES)
        for position in (0, self.n_phases):  # a bad custom σ should fail now, not at the end of the run
            self.sigma(position)

    def _per_phase[T](self, check: checks.Check[T], name: str, values: object) -> list[T]:
        checked = checks.each(check, name, values)
        self._counts[f"{name}={checked}"] = len(checked)
        return checked

    def finished_phases(self, position: float) -> int:
        return min(int(position + _SLACK), self.n_phases)

    def phase(self, position: float) -> int:
        return min(self.finished_phases(position), self.n_phases - 1)

    def sigma(self, position: float) -> float:
        phase = self.phase(position)
        if self._custom is None:
            return self._first * (phase + 1) ** -self._exponent
        if isinstance(self._custom, list):
            return self._custom[phase]
        remaining = 1 - (min(position, 1.0) if self.continuous else phase / max(1, self.n_phases - 1))
        return checks.positive(f"schedule({remaining:g})", self._custom(remaining))

    @cached_property
    def _begins(self) -> list[int]:
        lengths = self.iterations if isinstance(self.iterations, list) else [self.iterations or 0] * self.n_phases
        return [0, *itertools.accumulate(lengths)]

    def iterations_before(self, position: float) -> int:
        """For phases of fixed lengths."""
        phase = self.phase(position)
        begin, end = self._begins[phase : phase + 2]
        return min(self._begins[-1], begin + round((position - phase) * (end - begin)))

    def position_after(self, iterations: int) -> float:
        """For phases of fixed lengths."""
        if iterations >= self._begins[-1]:
            return float(self.n_phases)
        phase = bisect.bisect_right(self._begins, iterations) - 1
        begin, end = self._begins[phase : phase + 2]
        return phase + (iterations - begin) / (end - begin)
