"""`RandomState` and `random.Random` in terms of a `Generator`: the same distributions, from a stream that a row can hold.

The tracer follows these classes, and the audit's copy of the env is given them in place of the real ones.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np


class LegacyNumPy:
    SAME_AS_GENERATOR = """random normal standard_normal multivariate_normal binomial shuffle permutation choice exponential
        standard_exponential standard_cauchy rayleigh poisson standard_gamma gamma beta chisquare standard_t f pareto power
        weibull zipf geometric negative_binomial laplace gumbel logistic lognormal wald vonmises triangular""".split()  # noqa: SIM905

    def __init__(self, generator: np.random.Generator) -> None:
        self.generator = generator

    def __getattr__(self, name: str) -> Any:
        return getattr(self.generator, name)

    def seed(self, seed: None = None) -> None:
        pass

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        return self.generator.uniform(np.minimum(low, high), np.maximum(low, high), size)

    def rand(self, *shape: int) -> Any:
        return self.generator.random(shape or None)

    def randn(self, *shape: int) -> Any:
        return self.generator.standard_normal(shape or None)

    def random_sample(self, size: Any = None) -> Any:
        return self.generator.random(size)

    def randint(self, low: Any, high: Any = None, size: Any = None, dtype: Any = int) -> Any:
        return self.generator.integers(low, high, size, dtype)


class StandardLibrary:
    SAME_AS_GENERATOR = ("random", "shuffle")

    def __init__(self, generator: np.random.Generator) -> None:
        self.generator = generator

    def __getattr__(self, name: str) -> Any:
        return getattr(self.generator, name)

    def seed(self, seed: None = None) -> None:
        pass

    def uniform(self, a: float, b: float) -> float:
        return a + (b - a) * self.generator.random()

    def gauss(self, mu: float = 0.0, sigma: float = 1.0) -> float:
        return mu + sigma * self.generator.standard_normal()

    normalvariate = gauss

    def lognormvariate(self, mu: float, sigma: float) -> float:
        return self.generator.lognormal(mu, sigma)

    def expovariate(self, lambd: float = 1.0) -> float:
        return self.generator.standard_exponential() / lambd

    def betavariate(self, alpha: float, beta: float) -> float:
        return self.generator.beta(alpha, beta)

    def gammavariate(self, alpha: float, beta: float) -> float:
        return self.generator.gamma(alpha, beta)

    def triangular(self, low: float = 0.0, high: float = 1.0, mode: float | None = None) -> float:
        return self.generator.triangular(low, (low + high) / 2 if mode is None else mode, high)

    def randint(self, a: int, b: int) -> int:
        return int(self.generator.integers(a, b + 1))

    def randrange(self, start: int, stop: int | None = None, step: int = 1) -> int:
        if stop is None:
            start, stop = 0, start
        return start + step * int(self.generator.integers(-((start - stop) // step)))

    def choice(self, seq: Sequence[Any]) -> Any:
        return seq[int(self.generator.integers(len(seq)))]

    def choices(self, population: Sequence[Any], weights: Sequence[float] | None = None, *, k: int = 1) -> list[Any]:
        shares = None if weights is None else np.divide(weights, np.sum(weights))
        indices: Iterable[Any] = self.generator.choice(len(population), k, p=shares)
        return [population[index] for index in indices]

    def sample(self, population: Sequence[Any], k: int) -> list[Any]:
        indices: Iterable[Any] = self.generator.choice(len(population), k, replace=False)
        return [population[index] for index in indices]
