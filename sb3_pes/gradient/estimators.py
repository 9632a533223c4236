"""The maths of the gradient estimates: pure functions of float64 arrays.

Per-step arrays have axes (step, episode, ...) and are zero past an episode's end. Episode `e` belongs
to group `e % n_groups`: a mirrored pair is one group, and groups are independent of each other.
"""

import functools
from collections.abc import Callable

import numpy as np

_MAX_FIT_SAMPLES = 2048
_BLOCK = 32


@functools.lru_cache(maxsize=8)
def _discounts(factor: float) -> np.ndarray:
    """Row t has factor^(k − t) in column k ≥ t. The last column is for the first step of the next block."""
    return np.triu(factor ** np.abs(np.arange(_BLOCK + 1) - np.arange(_BLOCK)[:, None]))


def discounted_sums(values: np.ndarray, factor: float) -> np.ndarray:
    """Σ_{k ≥ t} factor^(k − t) values_k"""
    # Sums within blocks of steps are one matrix product, which is several times faster than going step by step.
    sums, later, discounts = np.empty(values.shape), np.zeros(values.shape[1]), _discounts(factor)
    for start in reversed(range(0, len(values), _BLOCK)):
        size = len(block := values[start : start + _BLOCK])
        sums[start : start + size] = discounts[:size, :size] @ block + discounts[:size, size, None] * later
        later = sums[start]
    return sums


def returns_to_go(rewards: np.ndarray, gamma: float) -> np.ndarray:
    """G_t = Σ_{k ≥ t} γ^k r_k. The exponent is k, not k − t."""
    return discounted_sums(rewards if gamma == 1 else rewards * (gamma ** np.arange(len(rewards)))[:, None], 1.0)


def discounted_length(lengths: np.ndarray, gamma: float) -> np.ndarray:
    """Σ_{t < length} γ^t"""
    return lengths if gamma == 1 else (1 - gamma**lengths) / (1 - gamma)


def _group_sums(array: np.ndarray, n_groups: int) -> np.ndarray:
    """For each episode, the sum over its group."""
    n_pairs = array.shape[1] - n_groups
    if not n_pairs:
        return array
    sums = array.astype(np.float64)
    sums[:, :n_pairs] = sums[:, n_groups:] = sums[:, :n_pairs] + sums[:, n_groups:]
    return sums


def leave_one_out(values: np.ndarray, alive: np.ndarray, n_groups: int, totals: np.ndarray | None = None) -> np.ndarray:
    """Each value minus the mean, at its step, over the running episodes of the other groups.

    :param totals: the sum over all episodes that each value is compared with, if not that of `values`
    """
    all_run = alive[-1].all()
    running = alive[-1:] if all_run else alive
    own_count = 1 if n_groups == values.shape[1] else _group_sums(running, n_groups)
    n_others = np.maximum(np.count_nonzero(running, axis=1, keepdims=True) - own_count, 1)
    advantages = _group_sums(values, n_groups) - (values.sum(axis=1, keepdims=True) if totals is None else totals)
    advantages *= 1 / n_others
    advantages += values
    return advantages if all_run else np.multiply(advantages, alive, out=advantages)


def regularised_solve(gram: np.ndarray, rhs: np.ndarray, ridge: float | np.ndarray) -> np.ndarray:
    """The ridge is relative to each feature's own size, so the result doesn't depend on their units."""
    size = np.sqrt(gram.diagonal(axis1=-2, axis2=-1))
    inverse = np.divide(1, size, out=np.zeros_like(size), where=size > 0)[..., None]
    return inverse * np.linalg.solve(inverse * gram * inverse.mT + ridge * np.eye(gram.shape[-1]), inverse * rhs)


def fitted_advantages(values: np.ndarray, inputs: np.ndarray, alive: np.ndarray, n_groups: int, gamma: float) -> np.ndarray:
    """Each value minus a baseline a(t) + γ^t (b·s + c·s²).

    b and c are fitted on the other half of the groups and a(t) leaves the group out, so the baseline never
    sees the noise that it multiplies and adds no bias.
    """
    discounts = gamma ** np.arange(len(values))
    is_odd = np.arange(values.shape[1]) % n_groups % 2 == 1
    stride = 1 + int(alive[:, 0].size * is_odd.sum()) // _MAX_FIT_SAMPLES

    # Axes (half, step, episode, feature), where the value is the last feature.
    states, in_half = inputs[::stride], (np.array([is_odd, ~is_odd])[:, None] & alive[::stride]).astype(float)
    features = np.concatenate([states, states * states], axis=2) * discounts[::stride, None, None]
    samples = np.concatenate([features, values[::stride, :, None]], axis=2)
    means = (in_half[:, :, None] @ samples) / np.maximum(in_half.sum(axis=2), 1)[:, :, None, None]
    centred = ((samples - means) * in_half[..., None]).reshape(2, -1, samples.shape[2])
    grams = centred.mT @ centred
    # Few episodes can't support many coefficients: shrink them accordingly.
    ridges = 1 / np.maximum([is_odd.sum(), (~is_odd).sum()], 1)[:, None, None]
    coefficients = regularised_solve(grams[:, :-1, :-1], grams[:, :-1, -1:], ridges)[..., 0]

    flat, n_inputs = inputs.reshape(-1, inputs.shape[2]).T, inputs.shape[2]
    fitted = coefficients[:, :n_inputs] @ flat
    fitted += coefficients[:, n_inputs:] @ (flat * flat)
    fitted = fitted.reshape(2, *values.shape)
    if gamma != 1:
        fitted *= discounts[:, None]
    residuals = np.subtract(values, fitted, out=fitted)
    totals = residuals.sum(axis=2).T @ np.array([~is_odd, is_odd], float)
    return leave_one_out(np.where(is_odd, residuals[1], residuals[0]), alive, n_groups, totals)


def without_rounding_noise(advantages: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Zeros if all episodes did equally well. A scale-free step would otherwise follow the rounding errors."""
    return (
        np.zeros_like(advantages)
        if max(advantages.max(), -advantages.min()) <= 1e-12 * np.abs(values[0]).max()
        else advantages
    )


def elite(returns: np.ndarray, n_groups: int, fraction: float) -> np.ndarray:
    """Whether each episode is in the best `fraction` of the groups, a group being as good as its best episode."""
    groups, best = np.arange(len(returns)) % n_groups, np.full(n_groups, -np.inf)
    np.maximum.at(best, groups, returns)
    return np.isin(groups, np.argsort(-best, kind="stable")[: max(1, round(fraction * n_groups))])


def log_sigma_gradient(noise: np.ndarray, scores: np.ndarray, advantages: np.ndarray) -> np.ndarray:
    """Σ (z · score(z) − 1) A for each dimension of the noise z, over rows of samples."""
    return advantages @ (noise * scores) - advantages.sum()


def conjugate_gradient(product: Callable[[np.ndarray], np.ndarray], rhs: np.ndarray, iterations: int = 10) -> np.ndarray:
    solution, residual, direction = np.zeros_like(rhs), rhs, rhs
    for _ in range(iterations):
        if (size := residual @ residual) <= 1e-20 * (rhs @ rhs):
            break
        step = size / (direction @ (curved := product(direction)))
        solution, residual = solution + step * direction, residual - step * curved
        direction = residual + direction * (residual @ residual / size)
    return solution


def unit_step(direction: np.ndarray, squared_length: float, n_noise: int) -> np.ndarray:
    """Scaled to move each of the `n_noise` noisy quantities by one σ in root mean square. The length is by Fisher's matrix."""
    return direction / np.sqrt(squared_length / n_noise) if squared_length > 0 else direction * 0
