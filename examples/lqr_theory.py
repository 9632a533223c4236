"""The paper's theory on a regulator with a known optimum. Usage: python lqr_theory.py [picture.png [iterations]]"""

import itertools
import sys

import numpy as np
from lqr import HORIZON, OPTIMAL_RETURN, Regulator, exact_return
from matplotlib.figure import Figure
from stable_baselines3.common.callbacks import BaseCallback

from sb3_pes import PES, PGPE, SLPG

N_EPISODES, SEEDS, POINTS = 100, 5, 30
SETTINGS = {"n_episodes": N_EPISODES, "policy_kwargs": {"normalize_obs": False}}
METHODS = {
    "PES, σ from 0.4 to 0.016": (PES, {"sigma_max": 0.4, "n_phases": 25}, "o-"),
    "SL-PG, σ from 0.4": (SLPG, {"sigma_init": 0.4}, "s--"),
    "PGPE, σ = 0.4": (PGPE, {"sigma": 0.4}, "^-."),
    "PGPE, σ = 0.016": (PGPE, {"sigma": 0.016}, "v:"),
}


class Suboptimality(BaseCallback):
    """J* − J_D of each iterate, as a share of |J*|."""

    needs_every_step = False

    def _on_training_start(self) -> None:
        self.values: list[float] = []

    def _on_step(self) -> bool:
        return True

    def _on_rollout_end(self) -> None:
        self.values.append(exact_return(self.model.policy.parameters_to_vector()) / OPTIMAL_RETURN - 1)


def main(path: str = "lqr_theory.png", iterations: int | str = 600) -> None:
    figure = Figure(figsize=(11, 4), layout="constrained")
    learning, bound = figure.subplots(1, 2)
    steps = N_EPISODES * HORIZON * np.arange(1, int(iterations) + 1)
    windows = np.array_split(np.arange(len(steps)), min(POINTS, len(steps)))
    for label, (algorithm, settings, style) in METHODS.items():
        curves = []
        for seed in range(SEEDS):
            model = algorithm("LinearPolicy", Regulator(N_EPISODES), seed=seed, **SETTINGS, **settings)
            model.learn(steps[-1], callback=(recorder := Suboptimality()))
            curves.append(recorder.values)
        means = [np.mean(np.array(curves)[:, window]) for window in windows]
        learning.semilogy([steps[window].mean() for window in windows], means, style, markersize=4, label=label)
        print(f"{label}: suboptimality {means[-1]:.3%}".replace("σ", "sigma"))
    learning.set(
        xlabel="samples", ylabel="(J* − J_D) / |J*|", title=f"Suboptimality with the noise off, mean of {SEEDS} seeds"
    )

    gain, sigmas = model.policy.parameters_to_vector(), np.linspace(0, 0.4, 9)
    for exploration, marker, dashes in (("parameter", "o", "-"), ("action", "x", "--")):
        returns = [exact_return(gain, sigma, exploration) for sigma in sigmas]
        distance, change = np.abs([np.subtract(*pair) for pair in itertools.combinations(np.c_[sigmas, returns], 2)]).T
        [points] = bound.plot(distance, change, marker, markersize=4, label=f"{exploration} noise")
        slope = (change / distance).max()
        bound.plot(sigmas, slope * sigmas, dashes, color=points.get_color(), label=f"{slope:.2f} · |σ₁ − σ₂|")
    bound.set(xlabel="|σ₁ − σ₂|", ylabel="|J(σ₁) − J(σ₂)|", title="Theorem 5.1 at a learned gain, with the tightest slopes")
    for axes in (learning, bound):
        axes.legend()
        axes.grid(alpha=0.3)
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    main(*sys.argv[1:])
