"""The maths of the gradient estimates: pure functions of float64 arrays.

Per-step arrays have axes (step, episode, ...) and are zero past an episode's end. Episode `e` belongs
to group `e % n_groups`: a mirrored pair is one group, and groups are independent of each other.
"""

from collections.abc import Callable

import numpy as np

_MAX_FIT_SAMPLES = 2048


def returns_to_go(rewards: np.ndarray, gamma: float) -> np.ndarray:
    """G_t = Σ_{k ≥ t} γ^k r_k. The exponent is k, not k − t."""
    if gamma != 1:
        rewards = rewards * (gamma ** np.arange(len(rewards)))[:, None]
    return np.cumsum(rewards[::-1], axis=0)[::-1]


def discounted_length(lengths: np.ndarray, gamma: float) -> np.ndarray:
    """Σ_{t < length} γ^t"""
    return lengths if gamma == 1 else (1 - gamma**lengths) / (1 - gamma)


def leave_one_out(values: np.ndarray, alive: np.ndarray, n_groups: int) -> np.ndarray:
    """Each value minus the mean, at its step, over the running episodes of the other groups."""

    def over_others(array: np.ndarray) -> np.ndarray:
        own = array[:, :n_groups].astype(np.float64)
        own[:, : array.shape[1] - n_groups] += array[:, n_groups:]
        return own.sum(axis=1, keepdims=True) - own

    baseline = over_others(values) / np.maximum(over_others(alive[-1:] if alive[-1].all() else alive), 1)
    if n_groups < values.shape[1]:
        baseline = np.concatenate([baseline, baseline[:, : values.shape[1] - n_groups]], axis=1)
    return (values - baseline) * alive


def regularised_solve(gram: np.ndarray, rhs: np.ndarray, ridge: float) -> np.ndarray:
    """The ridge is relative to each feature's own size, so the result doesn't depend on their units."""
    size = np.sqrt(gram.diagonal())
    inverse = np.divide(1, size, out=np.zeros_like(size), where=size > 0)[:, None]
    return inverse * np.linalg.solve(inverse * gram * inverse.T + ridge * np.eye(len(gram)), inverse * rhs)


def fitted_advantages(values: np.ndarray, inputs: np.ndarray, alive: np.ndarray, n_groups: int, gamma: float) -> np.ndarray:
    """Each value minus a baseline a(t) + γ^t (b·s + c·s²).

    b and c are fitted on the other half of the groups and a(t) leaves the group out, so the baseline never
    sees the noise that it multiplies and adds no bias.
    """
    discounts = gamma ** np.arange(len(values))
    is_odd = np.arange(values.shape[1]) % n_groups % 2 == 1
    stride = 1 + int(alive[:, 0].size * is_odd.sum()) // _MAX_FIT_SAMPLES

    def fit(episodes: np.ndarray) -> np.ndarray:
        states, running = inputs[::stride, episodes], alive[::stride, episodes, None]
        states = np.concatenate([states, states * states], axis=2) * discounts[::stride, None, None]
        samples = np.concatenate([states, values[::stride, episodes, None]], axis=2)
        samples -= samples.sum(axis=1, keepdims=True) / np.maximum(running.sum(axis=1, keepdims=True), 1)
        samples = (samples * running).reshape(-1, samples.shape[2])
        gram = samples.T @ samples
        # Few episodes can't support many coefficients: shrink them accordingly.
        return regularised_solve(gram[:-1, :-1], gram[:-1, -1:], 1 / max(1, episodes.sum()))[:, 0]

    linear, quadratic = np.split(np.array([fit(is_odd), fit(~is_odd)]), 2, axis=1)
    states = inputs.reshape(-1, inputs.shape[2]).T
    fitted = (linear @ states + quadratic @ (states * states)).reshape(2, *values.shape) * discounts[:, None]
    for_even, for_odd = (leave_one_out(values - each, alive, n_groups) for each in fitted)
    return np.where(is_odd, for_odd, for_even)


def without_rounding_noise(advantages: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Zeros if all episodes did equally well. A scale-free step would otherwise follow the rounding errors."""
    return np.zeros_like(advantages) if np.abs(advantages).max() <= 1e-12 * np.abs(values[0]).max() else advantages


def elite(returns: np.ndarray, n_groups: int, fraction: float) -> np.ndarray:
    """Whether each episode is in the best `fraction` of the groups, a group being as good as its best episode."""
    groups, best = np.arange(len(returns)) % n_groups, np.full(n_groups, -np.inf)
    np.maximum.at(best, groups, returns)
    return np.isin(groups, np.argsort(-best, kind="stable")[: max(1, round(fraction * n_groups))])


def log_sigma_gradient(noise: np.ndarray, advantages: np.ndarray) -> np.ndarray:
    """Σ (z² − 1) A for each dimension of the noise z, over rows of samples."""
    return advantages @ (noise * noise) - advantages.sum()


def conjugate_gradient(product: Callable[[np.ndarray], np.ndarray], rhs: np.ndarray, iterations: int = 10) -> np.ndarray:
    solution, residual, direction = np.zeros_like(rhs), rhs, rhs
    for _ in range(iterations):
        if (size := residual @ residual) <= 1e-20 * (rhs @ rhs):
            break
        step = size / (direction @ (curved := product(direction)))
        solution, residual = solution + step * direction, residual - step * curved
        direction = residual + direction * (residual @ residual / size)
    return solution


def unit_step(natural_gradient: np.ndarray, gradient: np.ndarray, n_noise: int) -> np.ndarray:
    """F⁻¹g, scaled so that it moves each of the `n_noise` noisy quantities by one σ in root mean square."""
    squared_length = natural_gradient @ gradient / n_noise
    return natural_gradient / np.sqrt(squared_length) if squared_length > 0 else natural_gradient * 0
