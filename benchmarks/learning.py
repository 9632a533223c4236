"""What the defaults and each option achieve, for docs/results.md.

Usage: PYTHONPATH=examples python benchmarks/learning.py [section ...]. Finished runs are kept in logs/learning.
"""

import sys
import warnings
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
import plants
import torch as th
from joblib import Memory, Parallel, delayed
from lqr import OPTIMAL_RETURN, Regulator, exact_return

from sb3_pes import GPOMDP, PES, PGPE, SLPG, DivergenceError, evaluate_deployment
from sb3_pes.study.tables import markdown

type Rows = Iterator[dict[str, object]]
type Case = tuple[type, str, float, dict[str, Any]]  # the algorithm, the env's id, the steps and the settings

ACTION, NETWORK = {"exploration": "action"}, {"policy": "MlpPolicy"}
BUDGETS = {"InvertedPendulum-v5": 2e6, "CartPole-v1": 1e6, "Swimmer-v5": 1e6, "Reacher-v5": 1e6, "Pendulum-v1": 3e5}
BUDGETS |= {"Hopper-v5": 1.5e5}
RAW = {"policy_kwargs": {"normalize_obs": False}}
HOPPER = {"sigma_max": 0.1, "sigma_exponent": 0.4}
WALKER = {"sigma_max": 0.07, "sigma_exponent": 0.45, "n_episodes": 40, "learning_rate": 0.28, "survival_bonus": 1}
CHEETAH = ACTION | NETWORK | {"policy_kwargs": {"net_arch": [32]}, "gamma": 0.99, "n_episodes": 8, "learning_rate": 0.1}
CHEETAH |= {"fisher_damping": 0.1, "sigma_max": 0.6, "sigma_exponent": 0.4}
PER_DIMENSION = RAW | {"sigma_init": 0.1, "sigma_learning_rate": 0.05, "n_episodes": 128}
# Each option: its case without it, and what turns it on.
OPTIONS: dict[str, tuple[Case, dict[str, Any]]] = {
    "leave-one-out baseline": ((PES, "Reacher-v5", 1e6, ACTION | {"baseline": None}), {"baseline": "leave_one_out"}),
    "fitted baseline, over leave-one-out": (
        (PES, "Reacher-v5", 1e6, ACTION | {"baseline": "leave_one_out"}),
        {"baseline": "fitted"},
    ),
    "critic, over the fitted baseline": ((PES, "HalfCheetah-v5", 3e6, CHEETAH), {"baseline": "critic"}),
    "critic, where rewards come late": ((PES, "Swimmer-v5", 1e6, ACTION), {"baseline": "critic"}),
    "n_starts 4, on a short budget": ((PES, "HalfCheetah-v5", 3e6, CHEETAH | {"baseline": "critic"}), {"n_starts": 4}),
    "mirrored": ((PES, "Reacher-v5", 1e6, {"mirrored": False}), {"mirrored": True}),
    "natural_gradient, parameter noise": ((PES, "Swimmer-v5", 5e5, {"natural_gradient": False}), {"natural_gradient": True}),
    "natural_gradient, action noise": ((GPOMDP, "Swimmer-v5", 1e6, {"natural_gradient": False}), {"natural_gradient": True}),
    "elite_fraction 0.3": ((PES, "Walker2d-v5", 2e6, WALKER), {"elite_fraction": 0.3}),
    "survival_bonus 1": ((PES, "Hopper-v5", 1.5e6, HOPPER), {"survival_bonus": 1}),
    "normalize_obs": ((PES, "Hopper-v5", 1.5e6, HOPPER | RAW | {"survival_bonus": 1}), {"policy_kwargs": {}}),
    "sigma_per_dimension, on raw observations": ((SLPG, "Reacher-v5", 4e6, PER_DIMENSION), {"sigma_per_dimension": True}),
}


cached = Memory("logs/learning", verbose=0).cache


@cached
def outcome(algorithm: type, env_id: str, steps: float, settings: dict[str, Any], seed: int) -> tuple[float, float | None]:
    """J_D and the success rate on plain Gymnasium. Every run meets the same resets."""
    warnings.simplefilter("ignore")
    th.set_num_threads(1)
    env = gym.make(env_id, **({"sees_speeds": False} if env_id == "Furuta-v0" else {}))
    model = algorithm(env=env, seed=seed, **{"policy": "LinearPolicy"} | settings).learn(int(steps))
    if env_id in plants.CLASSICAL:
        successes = evaluate_deployment(model, env).success_rate if env_id == "Furuta-v0" else None
        return plants.score(model, env), successes
    return evaluate_deployment(model, env, 100 if env.spec.max_episode_steps <= 200 else 10).deterministic_return.mean, None


def outcomes(cases: list[Case], seeds: int) -> np.ndarray:
    """Axes (case, seed, J_D or success)."""
    runs = Parallel(n_jobs=-1)(delayed(outcome)(*case, seed) for case in cases for seed in range(seeds))
    return np.array(runs, float).reshape(len(cases), seeds, 2)


def defaults() -> Rows:
    """Mean J_D (and the worst) over 3 seeds, with nothing set but policy, env and seed."""
    start = outcomes([(PES, env_id, 0, {}) for env_id in BUDGETS], seeds=1)[:, 0, 0]
    yield {"": "before training"} | {env_id: f"{value:.4g}" for env_id, value in zip(BUDGETS, start, strict=True)}
    rows = {"PES": (PES, {}), "PES, action": (PES, ACTION), "SLPG": (SLPG, {}), "SLPG, action": (SLPG, ACTION)}
    rows |= {"PGPE": (PGPE, {}), "GPOMDP": (GPOMDP, {}), "PES, MlpPolicy, 10× the steps": (PES, NETWORK)}
    for name, (algorithm, settings) in rows.items():
        cases = [
            (algorithm, env_id, steps * (10 if settings is NETWORK else 1), settings) for env_id, steps in BUDGETS.items()
        ]
        cells = (f"{values.mean():.4g} ({values.min():.4g})" for values in outcomes(cases, seeds=3)[..., 0])
        yield {"": name} | dict(zip(BUDGETS, cells, strict=True))


def _against_the_classical_design(case: Case, seeds: int) -> dict[str, object]:
    (algorithm, env_id, steps, settings), [results] = case, outcomes([case], seeds)
    wins = (results[:, 0] > plants.CLASSICAL[env_id]) & ~(results[:, 1] < 0.99)
    return {"plant": env_id, "algorithm": algorithm.__name__, "settings": settings or "", "steps": f"{steps:.0e}"} | {
        "classical": plants.CLASSICAL[env_id],
        "J_D, mean (worst)": f"{results[:, 0].mean():.4g} ({results[:, 0].min():.4g})",
        "seeds that beat it": f"{wins.sum()} of {seeds}",
    }


def plant_defaults() -> Rows:
    """A linear policy with nothing set."""
    for env_id in ("Reactor-v0", "Room-v0", "Quadrotor-v0", "Stock-v0"):
        yield from (_against_the_classical_design((algorithm, env_id, 2e7, {}), seeds=10) for algorithm in (PES, SLPG))


def swing_up() -> Rows:
    """The default MlpPolicy on Pendulum, which a linear policy can't solve."""
    yield {
        f"seed {seed}": f"{each:.0f}" for seed, each in enumerate(outcomes([(PES, "Pendulum-v1", 2e7, NETWORK)], 5)[0, :, 0])
    }


@cached
def warm_outcome(env_id: str, steps: int, gain_factor: float, seed: int) -> float:
    """J_D after training from the classical gains, scaled about the mean of the observations that they lead to."""
    warnings.simplefilter("ignore")
    model, env = PES("LinearPolicy", env_id, seed=seed), gym.make(env_id)
    gains, offsets = map(np.array, plants.GAINS[env_id])
    model.policy.set_gains(gains, offsets)
    observations = []

    def classical(observation: np.ndarray, state: Any) -> tuple[Any, Any]:
        observations.append(observation)
        return model.predict(observation, state, deterministic=True)

    plants.play(classical, env, range(5))
    operating_point = np.mean(observations, axis=0)
    model.policy.set_gains(gain_factor * gains, offsets + (1 - gain_factor) * gains @ operating_point)
    return plants.score(model.learn(steps), env)


def warm_starts() -> Rows:
    """J_D from the classical gains and from half of them: at the start, and then the worst of 10 seeds."""
    for env_id in ("Reactor-v0", "Room-v0", "Quadrotor-v0"):
        for gain_factor, budgets in ((1.0, (10**4, 10**5, 10**6)), (0.5, (10**6,))):
            start = warm_outcome(env_id, 0, gain_factor, 0)
            for steps in budgets:
                worst = min(Parallel(n_jobs=-1)(delayed(warm_outcome)(env_id, steps, gain_factor, seed) for seed in range(10)))
                yield {"plant": env_id, "gains": f"× {gain_factor:g}", "steps": f"{steps:.0e}"} | {
                    "start": f"{start:.4g}",
                    "worst": f"{worst:.4g}",
                }


def tanks() -> Rows:
    """The same on the plant that doesn't trace."""
    yield from (_against_the_classical_design((algorithm, "Tanks-v0", 1e5, {}), seeds=10) for algorithm in (PES, SLPG))


def memory() -> Rows:
    """Plants that hide their state. On Furuta, a seed counts only if 99% of its episodes end in success."""
    pid = {"policy_kwargs": {"memory": "pid"}}
    yield _against_the_classical_design((PES, "Servo-v0", 5e7, pid), seeds=10)
    yield _against_the_classical_design((PES, "Furuta-v0", 2e8, NETWORK | pid), seeds=10)


def options() -> Rows:
    """J_D without and with each option, as mean ± standard deviation over 5 seeds."""
    for name, (case, change) in OPTIONS.items():
        results = outcomes([case, (*case[:3], case[3] | change)], seeds=5)[..., 0]
        without, with_it = (f"{values.mean():.4g} ± {values.std(ddof=1):.3g}" for values in results)
        yield {"option": name, "task": case[1], "steps": f"{case[2] / 1e6:g}e6", "without": without, "with": with_it}


def harpg() -> Rows:
    """Suboptimality on the regulator, as the median of 5 seeds. Each method has the best of four step sizes on other seeds."""
    plain = {"baseline": "leave_one_out", "natural_gradient": False, "n_episodes": 20, "sigma_max": 0.5, "n_phases": 1}
    plain |= {"policy_kwargs": {"normalize_obs": False, "optimizer_class": "SGD"}} | ACTION

    def suboptimality(steps: int, rate: float, seeds: range, has_momentum: bool) -> float:
        gaps = []
        for seed in seeds:
            try:
                model = PES("LinearPolicy", Regulator(20), rate, seed=seed, harpg=has_momentum, **plain).learn(steps)
                gaps.append(OPTIMAL_RETURN - exact_return(model.policy.parameters_to_vector()))
            except DivergenceError:
                gaps.append(np.inf)
        return float(np.median(gaps))

    for steps in (4_000, 16_000, 64_000):
        row: dict[str, object] = {"steps": steps}
        for name, has_momentum in (("GPOMDP", False), ("HARPG", True)):
            rate = min((1e-3, 3e-3, 1e-2, 3e-2), key=lambda rate: suboptimality(steps, rate, range(100, 103), has_momentum))
            row[name] = f"{suboptimality(steps, rate, range(5), has_momentum):.2g}"
        yield row


SECTIONS = {each.__name__: each for each in (defaults, swing_up, plant_defaults, warm_starts, tanks, memory, options, harpg)}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in sys.argv[1:] or SECTIONS:
        print(f"## {name}: {SECTIONS[name].__doc__}\n\n{markdown(list(SECTIONS[name]()))}", flush=True)
