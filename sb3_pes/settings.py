"""The settings that all four algorithms share: their defaults, and the checks between them."""

from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_pes import checks
from sb3_pes.exploration import BASELINES, EXPLORATIONS
from sb3_pes.sim.choice import BACKENDS

_FIXED_SIGMA = {"action": 0.5, "parameter": 0.1}
_FIRST_SIGMA = {"action": 0.6, "parameter": 0.3}
# A batch is too small to fit a baseline on more features, and the fit grows slow.
_MAX_FITTED_INPUTS = 128

_CHECKS: dict[str, Any] = {
    "exploration": partial(checks.one_of, choices=EXPLORATIONS),
    "backend": partial(checks.one_of, choices=BACKENDS),
    "baseline": partial(checks.one_of, choices=BASELINES),
    "n_episodes": checks.count,
    "gamma": checks.fraction,
    "max_iterations": partial(checks.optional, checks.count),
    "mirrored": partial(checks.optional, checks.flag),
    "natural_gradient": checks.flag,
    "fisher_damping": checks.positive,
    "elite_fraction": checks.fraction,
    "survival_bonus": checks.number,
    "compile_contacts": checks.flag,
    "ray_workers": partial(checks.count, minimum=0),
    "max_episode_length": checks.count,
    "max_batch_mb": checks.positive,
    "seed": partial(checks.optional, partial(checks.count, minimum=0)),
}


def default_sigma(exploration: str, action_space: Any, changing: bool) -> float:
    """In proportion to the actions' range, so that their units don't matter. A σ that will change starts higher."""
    sigma = (_FIRST_SIGMA if changing else _FIXED_SIGMA)[exploration]
    if not isinstance(action_space, spaces.Box):
        return sigma
    half_ranges = np.ravel(action_space.high.astype(float) / 2 - action_space.low / 2)
    # Some envs write "unbounded" as the largest float.
    half_ranges = half_ranges[(half_ranges > 0) & (half_ranges < 1e30)]
    return sigma * float(np.exp(np.log(half_ranges).mean())) if len(half_ranges) else sigma


def resolve(model: Any) -> None:
    """Check the model's settings and fill in the automatic ones. Runs after `load` too, which skips the constructor."""
    for name, check in _CHECKS.items():
        setattr(model, name, check(name, getattr(model, name)))
    on_parameters = model.exploration == "parameter"
    if model.mirrored is None:
        model.mirrored = on_parameters
    baseline = model.baseline
    if baseline == "auto":
        fits = not on_parameters and spaces.flatdim(model.observation_space) <= _MAX_FITTED_INPUTS
        model.baseline = "fitted" if fits else "leave_one_out"
    if model.learning_rate is None:
        model.learning_rate = 0.2 if model.natural_gradient else 0.01
    if callable(model.learning_rate):
        checks.non_negative("learning_rate(1.0)", model.learning_rate(1.0))
    else:
        model.learning_rate = checks.non_negative("learning_rate", model.learning_rate)

    if model.baseline and model.n_episodes < 2:
        raise ValueError(f"baseline={baseline!r} needs two episodes or more, got n_episodes={model.n_episodes}")
    if model.baseline == "fitted" and on_parameters:
        raise ValueError("baseline='fitted' needs exploration='action'; use 'leave_one_out' with parameter noise")
    if model.elite_fraction < 1 and not on_parameters:
        raise ValueError(f"elite_fraction={model.elite_fraction!r} needs exploration='parameter'")
    if model.ray_workers and model.backend not in ("auto", "env"):
        raise ValueError(f"ray_workers={model.ray_workers} steps real envs, so it can't use backend={model.backend!r}")
