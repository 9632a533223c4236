"""GAE(λ) (Schulman et al., 2016) on a critic that is fitted to each batch by least squares."""

import numpy as np

from sb3_pes.gradient.estimators import discounted_sums, regularised_solve

_MAX_FIT_SAMPLES = 4096
_MAX_RANDOM_FEATURES = 128
_MAX_SQUARED_INPUTS = 64
_SAMPLES_PER_FEATURE = 30
# The first fit is to the plain returns, and each further one to the λ-returns of the fit before.
_FITS = 3


def _features(inputs: np.ndarray, times: np.ndarray) -> np.ndarray:
    """A cubic in the time, the inputs, their squares, and random ramps in them. float32 is ample for a fit."""
    n_samples, n_inputs = inputs.shape
    typical = inputs[:: 1 + n_samples // 1000]
    mean, spread = typical.mean(axis=0), typical.std(axis=0)
    varies = spread > 1e-6 * np.abs(mean)
    x = ((inputs[:, varies] - mean[varies]) / spread[varies]).astype(np.float32).clip(-5, 5)
    rng, n_ramps = np.random.default_rng(0), min(_MAX_RANDOM_FEATURES, n_samples // _SAMPLES_PER_FEATURE)
    ramps = x @ (rng.standard_normal((x.shape[1], n_ramps), np.float32) / np.float32(np.sqrt(max(1, x.shape[1]))))
    np.maximum(ramps, rng.standard_normal(n_ramps, np.float32) / 2, out=ramps)
    squares = [x * x] * (n_inputs <= _MAX_SQUARED_INPUTS)
    powers = np.column_stack([times, times * times, times * times * times])
    return np.concatenate([powers, x, *squares, ramps], axis=1, dtype=np.float32)


def generalised_advantages(
    rewards: np.ndarray, inputs: np.ndarray, alive: np.ndarray, last_inputs: np.ndarray, gamma: float, gae_lambda: float
) -> np.ndarray:
    """A_t = Σ_l (γλ)^l δ_{t+l}, where δ_t = r_t + γ V(s_{t+1}) − V(s_t).

    With γ < 1 the task goes on after a truncation, so the value of `last_inputs` counts. With γ = 1 it is over there.
    """
    (n_steps, n_episodes), lengths = alive.shape, alive.sum(axis=0)
    going_on = np.flatnonzero(np.isfinite(last_inputs).all(axis=1) & (gamma < 1))
    played = np.flatnonzero(alive)
    places = np.concatenate([played, lengths[going_on] * n_episodes + going_on])  # among the values, flattened
    states = np.concatenate([inputs.reshape(alive.size, -1)[played], last_inputs[going_on]])
    features = _features(states, places // n_episodes / n_steps - 0.5)

    chosen = np.random.default_rng(0).permutation(len(played))[:_MAX_FIT_SAMPLES]
    design = features[chosen]
    means = design.mean(axis=0)
    design -= means
    gram = (design.T @ design).astype(float)
    fit = regularised_solve(gram, np.eye(len(gram)), ridge=max(1e-4, 0.1 * len(gram) / len(chosen) / _SAMPLES_PER_FEATURE))

    values, advantages = np.zeros((n_steps + 1, n_episodes)), discounted_sums(rewards, gamma)
    for _ in range(_FITS):
        targets = (advantages + values[:-1]).ravel()[played[chosen]]
        level, size = targets.mean(), targets.std() or 1.0
        weights = (fit @ (((targets - level) / size).astype(np.float32) @ design)).astype(np.float32)
        values.flat[places] = level + size * (features @ weights - means @ weights).astype(float)
        advantages = discounted_sums((rewards + gamma * values[1:] - values[:-1]) * alive, gamma * gae_lambda)
    return (advantages - advantages.sum() / len(played)) * alive
