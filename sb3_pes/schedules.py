"""σ as a function of a position that counts phases, and how that position follows training."""

import bisect
import itertools
import math
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from sb3_pes import checks

DEFAULT_N_PHASES = 10
# Keeps a position that should be whole from falling short by a rounding error.
_SLACK = 1e-9


@dataclass(frozen=True)
class Schedule:
    """Phases 0 to `n_phases` − 1. Position 2.5 is halfway through the third; past the last, σ holds."""

    n_phases: int
    sigma_at: Callable[[float], float]
    iterations: int | list[int] | None  # per phase; None spreads the phases over a budget
    learning_rates: list[float] | None
    continuous: bool = False

    def finished_phases(self, position: float) -> int:
        return min(int(position + _SLACK), self.n_phases)

    def phase(self, position: float) -> int:
        return min(self.finished_phases(position), self.n_phases - 1)

    def sigma(self, position: float) -> float:
        return self.sigma_at(min(position, 1.0) if self.continuous else self.phase(position))

    def pace(self, start: float) -> tuple[Callable[[int], float], int]:
        """With fixed phase lengths: the position a number of iterations after `start`, and how many are left."""
        lengths = [self.iterations] * self.n_phases if isinstance(self.iterations, int) else self.iterations
        assert lengths is not None
        begins, phase = [0, *itertools.accumulate(lengths)], self.phase(start)
        done = min(begins[-1], begins[phase] + round((start - phase) * lengths[phase]))

        def position(iterations: int) -> float:
            if done + iterations >= begins[-1]:
                return float(self.n_phases)
            current = bisect.bisect_right(begins, done + iterations) - 1
            return current + (done + iterations - begins[current]) / lengths[current]

        return position, begins[-1] - done


def _phases_to_reach(sigma_final: Any, sigma_max: float, exponent: float) -> int:
    """Theorem 6.1: P = ⌈(σ_final / σ_max)^(−1/y)⌉."""
    final = checks.number(
        "sigma_final", sigma_final, lambda x: 0 < x <= sigma_max, f"above 0 and at most sigma_max={sigma_max}"
    )
    if math.log(sigma_max / final) / exponent > math.log(1e9):
        raise ValueError(f"sigma_final={sigma_final!r} takes over 1e9 phases at sigma_exponent={exponent}: raise the exponent")
    return math.ceil((final / sigma_max) ** (-1 / exponent) * (1 - 1e-12))


def make_schedule(
    sigma_max: float,
    sigma_exponent: float,
    n_phases: int | None,
    sigma_final: float | None,
    iterations_per_phase: int | Sequence[int] | None,
    phase_learning_rates: Sequence[float] | None,
    custom: Callable[[float], float] | Sequence[float] | str | None = None,
) -> Schedule:
    """Check the settings of `SigmaScheduleCallback` and combine them."""
    first, exponent = checks.positive("sigma_max", sigma_max), checks.positive("sigma_exponent", sigma_exponent)
    if sigma_final is not None and (n_phases is not None or custom is not None):
        other = f"n_phases={n_phases!r}" if custom is None else "a custom schedule"
        raise ValueError(f"Give sigma_final={sigma_final!r} or {other}, not both")

    counts: dict[str, int] = {}
    if n_phases is not None:
        counts[f"n_phases={n_phases!r}"] = checks.count("n_phases", n_phases)
    if sigma_final is not None:
        counts[f"sigma_final={sigma_final!r}"] = _phases_to_reach(sigma_final, first, exponent)

    def per_phase(check: Callable[[str, Any], Any], name: str, values: Any) -> list[Any]:
        checked = checks.each(check, name, values)
        counts[f"{name}={checked}"] = len(checked)
        return checked

    iterations: int | list[int] | None
    if hasattr(iterations_per_phase, "__len__") and not isinstance(iterations_per_phase, str):
        iterations = per_phase(checks.count, "iterations_per_phase", iterations_per_phase)
    else:
        iterations = checks.optional(checks.count, "iterations_per_phase", iterations_per_phase)
    rates = None if phase_learning_rates is None else per_phase(checks.positive, "phase_learning_rates", phase_learning_rates)
    function: Any = pkgutil.resolve_name(custom) if isinstance(custom, str) else custom
    sigmas = None if function is None or callable(function) else per_phase(checks.positive, "schedule", function)
    if len(set(counts.values())) > 1:
        raise ValueError(
            "The number of phases is contradictory: " + ", ".join(f"{key} means {n}" for key, n in counts.items())
        )

    continuous = callable(function) and not counts and iterations is None
    total = next(iter(counts.values()), 1 if continuous else DEFAULT_N_PHASES)

    def sigma_at(position: float) -> float:
        if sigmas is not None:
            return sigmas[int(position)]
        if function is None:
            return first * (position + 1) ** -exponent
        remaining = 1 - position / max(1, total - 1)
        return checks.positive(f"schedule({remaining:g})", function(remaining))

    schedule = Schedule(total, sigma_at, iterations, rates, continuous)
    for position in (0, total):  # a bad custom σ should fail now, not at the end of the run
        schedule.sigma(position)
    return schedule
