"""What `evaluate_deployment` finds, and how that is printed."""

from dataclasses import asdict, dataclass, field

import numpy as np
from numpy.typing import ArrayLike


def half_width(std: ArrayLike, n: int | np.ndarray) -> np.ndarray:
    """Half of Student's 95% interval for a mean of `n` values with sample standard deviation `std`."""
    from scipy.special import stdtrit  # slow to import, and training never needs it

    return stdtrit(n - 1, 0.975) * std / np.sqrt(n)


@dataclass(frozen=True)
class Interval:
    """A mean and its 95% confidence interval."""

    mean: float
    low: float
    high: float

    @classmethod
    def of(cls, values: np.ndarray) -> Interval:
        mean, half = float(values.mean()), float(half_width(values.std(ddof=1), len(values)))
        return cls(mean, mean - half, mean + half)

    def __str__(self) -> str:
        return f"{self.mean:.6g}  (95% interval {self.low:.6g} to {self.high:.6g})"


def _share(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.1%}"


@dataclass(frozen=True)
class SweepPoint:
    name: str
    value: object
    deterministic_return: Interval
    success_rate: float | None
    works: bool
    baseline_return: Interval | None

    def __str__(self) -> str:
        success = "" if self.success_rate is None else f", success {_share(self.success_rate)}"
        baseline = "" if self.baseline_return is None else f", baseline {self.baseline_return.mean:.6g}"
        return f"{'works' if self.works else 'FAILS'}: J_D {self.deterministic_return.mean:.6g}{success}{baseline}"


@dataclass(frozen=True)
class DeploymentReport:
    deterministic_return: Interval  # J_D
    stochastic_return: Interval  # J
    gap: Interval  # Δ = J_D − J
    worst_return: float  # of the noise-free episodes
    saturated_share: float | None  # of the noise-free action components; None for Discrete actions
    sigma: float
    n_episodes: int
    success_rate: float | None = None  # of the noise-free episodes; None if the env's info has no "is_success"
    baseline_return: Interval | None = None
    baseline_success_rate: float | None = None
    improvement: Interval | None = None  # J_D minus the baseline's return, reset by reset
    gains: dict[str, list] | None = None  # "K" and "b" of a linear policy
    sweep: list[SweepPoint] = field(default_factory=list)

    def to_dict(self) -> dict[str, object]:
        return asdict(self)

    def __str__(self) -> str:
        lines: list[tuple[str, object]] = [
            ("J_D, noise off", self.deterministic_return),
            (f"J, sigma {self.sigma:.3g}", self.stochastic_return),
            ("gap, J_D - J", self.gap),
            ("worst episode", f"{self.worst_return:.6g}"),
            ("saturated actions", _share(self.saturated_share)),
            *[("success rate", _share(self.success_rate))] * (self.success_rate is not None),
            ("episodes", self.n_episodes),
        ]
        if change := self.improvement:
            verdict = "better" if change.low > 0 else "worse" if change.high < 0 else "no clear difference"
            lines += [("baseline", self.baseline_return), ("J_D - baseline", f"{change}: {verdict}")]
            lines += [("baseline's success", _share(self.baseline_success_rate))] * (self.baseline_success_rate is not None)
        for index, (row, offset) in enumerate(zip(self.gains["K"], self.gains["b"], strict=True) if self.gains else ()):
            lines.append((f"gains, action {index}", f"K = [{', '.join(f'{each:.5g}' for each in row)}], b = {offset:.5g}"))
        lines += [(f"{point.name} = {point.value}", point) for point in self.sweep]
        return "\n".join(f"{name:<18} {value}" for name, value in lines)
