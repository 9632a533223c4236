"""J_D, J and their gap Δ, measured on pairs of episodes that share their resets."""

from dataclasses import asdict, dataclass, replace

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.utils import check_for_correct_spaces

from sb3_pes import checks
from sb3_pes.algorithms.loop import EpisodicPolicyGradient, check_model
from sb3_pes.envs.making import as_env
from sb3_pes.gradient.noise import EXPLORATIONS
from sb3_pes.policy.controller import Controller
from sb3_pes.rollout.batch import Plan
from sb3_pes.rollout.player import Player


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


@dataclass(frozen=True)
class DeploymentReport:
    deterministic_return: Interval  # J_D
    stochastic_return: Interval  # J
    gap: Interval  # Δ = J_D − J
    worst_return: float  # of the noise-free episodes
    saturated_share: float | None  # of the noise-free action components; None for Discrete actions
    sigma: float
    n_episodes: int

    def to_dict(self) -> dict[str, object]:
        return asdict(self)

    def __str__(self) -> str:
        lines = {
            "J_D, noise off": self.deterministic_return,
            f"J, sigma {self.sigma:.3g}": self.stochastic_return,
            "gap, J_D - J": self.gap,
            "worst episode": f"{self.worst_return:.6g}",
            "saturated actions": "n/a" if self.saturated_share is None else f"{self.saturated_share:.1%}",
            "episodes": self.n_episodes,
        }
        return "\n".join(f"{name:<19}{value}" for name, value in lines.items())


def paired_plans(model: EpisodicPolicyGradient, controller: Controller, n_episodes: int, seed: list[int]) -> tuple[Plan, Plan]:
    """The same resets, played without noise and with the model's."""
    theta, noise = model.policy.parameters_to_vector(), model.noise_shape(model.reach()).times(model.sigma)
    explorer = EXPLORATIONS[model.settings.exploration](replace(model.settings, n_episodes=n_episodes, mirrored=False))
    noisy = explorer.plan(controller, theta, noise, np.random.default_rng([*seed, 1]), turn=0)
    clean = Plan(controller, theta, n_episodes, n_episodes, model.settings.gamma, np.random.default_rng(seed), turn=0)
    return clean, replace(noisy, rng=np.random.default_rng(seed))


def evaluate_deployment(
    model: EpisodicPolicyGradient, env: GymEnv | str, n_episodes: int = 100, seed: int = 0
) -> DeploymentReport:
    """Play `n_episodes` with the noise off and as many with it on, by stepping `env` itself.

    :param env: a Gymnasium env, its id or a VecEnv. Returns are undiscounted, and ignore a VecNormalize's reward scaling.
    :param seed: fixes the resets and the noise
    """
    check_model(model)
    n_episodes, seed = checks.count("n_episodes", n_episodes, minimum=2), checks.count("seed", seed, minimum=0)
    venv = model._wrap_env(as_env(env))
    check_for_correct_spaces(venv, model.observation_space, model.action_space)
    player = Player(venv, replace(model.settings, n_episodes=n_episodes, backend="env", ray_workers=0))
    # An outermost VecNormalize is bypassed in favour of the model's own statistics; a deeper one can't be.
    if player.stack.inner.statistics is None:
        controller = model.deployed_controller()
    elif model.vec_normalize_statistics() is None:
        raise ValueError("env has a VecNormalize with norm_obs=True, but the model was trained on raw observations")
    else:
        controller = model.policy.controller()

    clean, noisy = paired_plans(model, controller, n_episodes, [seed])
    counts, space = np.zeros(2), model.action_space
    if isinstance(space, spaces.Box):

        def count_saturated(actions: np.ndarray) -> None:
            counts[:] += np.array([np.count_nonzero((actions <= space.low) | (actions >= space.high)), actions.size])

        clean = replace(clean, watch_actions=count_saturated)
    deterministic, stochastic = player.play(clean).returns, player.play(noisy).returns
    return DeploymentReport(
        deterministic_return=Interval.of(deterministic),
        stochastic_return=Interval.of(stochastic),
        gap=Interval.of(deterministic - stochastic),
        worst_return=float(deterministic.min()),
        saturated_share=float(counts[0] / counts[1]) if counts[1] else None,
        sigma=float(np.mean(model.sigma)),
        n_episodes=n_episodes,
    )
