"""What the defaults and each option achieve, for docs/results.md. Usage: python benchmarks/learning.py [section ...]"""

import sys
import warnings
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from joblib import Parallel, delayed

from sb3_pes import GPOMDP, PES, PGPE, SLPG, evaluate_deployment
from sb3_pes.study.tables import markdown

Rows = Iterator[dict[str, object]]
ACTION = {"exploration": "action"}
BUDGETS = {
    "InvertedPendulum-v5": 2e6,
    "CartPole-v1": 1e6,
    "Swimmer-v5": 1e6,
    "Reacher-v5": 1e6,
    "Pendulum-v1": 3e5,
    "Hopper-v5": 1.5e5,
}
RAW = {"policy_kwargs": {"normalize_obs": False}}
HOPPER = {"sigma_max": 0.1, "sigma_exponent": 0.4}
CHEETAH = {"sigma_max": 0.12, "sigma_exponent": 0.4, "n_episodes": 64, "learning_rate": 0.35}
# Option, task, steps, algorithm, settings without it, what turns it on.
OPTIONS: list[tuple[str, str, float, type, dict[str, Any], dict[str, Any]]] = [
    ("leave-one-out baseline", "Reacher-v5", 1e6, PES, ACTION | {"baseline": None}, {"baseline": "leave_one_out"}),
    (
        "fitted baseline, over leave-one-out",
        "Reacher-v5",
        1e6,
        PES,
        ACTION | {"baseline": "leave_one_out"},
        {"baseline": "fitted"},
    ),
    ("mirrored", "Reacher-v5", 1e6, PES, {"mirrored": False}, {"mirrored": True}),
    ("natural_gradient, parameter noise", "Swimmer-v5", 5e5, PES, {"natural_gradient": False}, {"natural_gradient": True}),
    ("natural_gradient, action noise", "Swimmer-v5", 1e6, GPOMDP, {"natural_gradient": False}, {"natural_gradient": True}),
    ("elite_fraction 0.25", "HalfCheetah-v5", 12e6, PES, CHEETAH, {"elite_fraction": 0.25}),
    ("survival_bonus 1", "Hopper-v5", 1.5e6, PES, HOPPER, {"survival_bonus": 1}),
    ("normalize_obs", "Hopper-v5", 1.5e6, PES, HOPPER | RAW | {"survival_bonus": 1}, {"policy_kwargs": {}}),
    (
        "sigma_per_dimension, on raw observations",
        "Reacher-v5",
        4e6,
        SLPG,
        RAW | {"sigma_init": 0.1, "sigma_learning_rate": 0.05, "n_episodes": 128},
        {"sigma_per_dimension": True},
    ),
]


def score(algorithm: type, env_id: str, steps: float, settings: dict[str, Any], seed: int) -> float:
    """J_D on plain Gymnasium. Every run meets the same resets."""
    warnings.simplefilter("ignore")
    th.set_num_threads(1)
    model = algorithm("LinearPolicy", env_id, seed=seed, **settings).learn(int(steps))
    episodes = 100 if gym.spec(env_id).max_episode_steps <= 200 else 10
    return evaluate_deployment(model, env_id, episodes).deterministic_return.mean


def scores(cases: list[tuple[Any, ...]], seeds: int) -> np.ndarray:
    return np.reshape(Parallel(n_jobs=-1)(delayed(score)(*case, seed) for case in cases for seed in range(seeds)), (-1, seeds))


def defaults() -> Rows:
    """Mean J_D (and the worst) over 3 seeds, with nothing set but policy, env and seed."""
    start = scores([(PES, env_id, 0, {}) for env_id in BUDGETS], seeds=1)
    yield {"": "θ = 0"} | {env_id: f"{value:.4g}" for env_id, [value] in zip(BUDGETS, start, strict=True)}
    for algorithm, settings in [(PES, {}), (PES, ACTION), (SLPG, {}), (SLPG, ACTION), (PGPE, {}), (GPOMDP, {})]:
        results = scores([(algorithm, env_id, steps, settings) for env_id, steps in BUDGETS.items()], seeds=3)
        cells = (f"{values.mean():.4g} ({values.min():.4g})" for values in results)
        yield {"": algorithm.__name__ + ", action" * bool(settings)} | dict(zip(BUDGETS, cells, strict=True))


def options() -> Rows:
    """J_D without and with each option, as mean ± standard deviation over 5 seeds."""
    for name, env_id, steps, algorithm, settings, change in OPTIONS:
        results = scores([(algorithm, env_id, steps, each) for each in (settings, settings | change)], seeds=5)
        without, with_it = (f"{values.mean():.4g} ± {values.std(ddof=1):.3g}" for values in results)
        yield {"option": name, "task": env_id, "steps": f"{steps / 1e6:g}e6", "without": without, "with": with_it}


SECTIONS = {each.__name__: each for each in (defaults, options)}

if __name__ == "__main__":
    for name in sys.argv[1:] or SECTIONS:
        print(f"## {name}: {SECTIONS[name].__doc__}\n\n{markdown(list(SECTIONS[name]()))}", flush=True)
