"""Deterministic return against wall-clock time: PES beside the zoo's tuned ARS and PPO, each run on one core.

Usage: python benchmarks/race.py [folder]. It takes about 50 core-minutes; finished runs are not repeated.
"""

import contextlib
import io
import sys
import tempfile
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import rl_zoo3
import torch as th
import yaml
from joblib import Parallel, delayed
from matplotlib.figure import Figure
from rl_zoo3.train import train
from stable_baselines3.common.callbacks import BaseCallback

from sb3_pes.study.figures import line_style
from sb3_pes.zoo.config import packaged, read_mapping

SEEDS = {"ars": [0], "ppo": [0], "pes_long": range(5), "pes": range(5)}
ENTRANTS = {"Hopper-v5": list(SEEDS), "Swimmer-v5": ["ars", "ppo", "pes"]}
# PES's tuned budget is meant to save steps. This one spends them, as its speed allows.
LONG = {"n_timesteps": 60_000_000, "n_episodes": 128, "sigma_max": 0.07, "sigma_exponent": 0.6}
POINTS, EPISODES, FINAL_EPISODES = 25, 5, 50


class Stopwatch(BaseCallback):
    """Evaluates on plain Gymnasium at even step counts, with the clock stopped."""

    needs_every_step = False

    def __init__(self, env_id: str, path: str) -> None:
        super().__init__()
        self._start, self._env, self._path = time.perf_counter(), gym.make(env_id), path
        self._rows: list[tuple[float, int, float]] = []

    def _evaluate(self, episodes: int) -> None:
        stopped, total, normalize = time.perf_counter(), 0.0, self.model.get_vec_normalize_env()
        for seed in range(episodes):
            (observation, _), done = self._env.reset(seed=10**6 + seed), False
            while not done:
                action, _ = self.model.predict(
                    normalize.normalize_obs(observation) if normalize else observation, deterministic=True
                )
                observation, reward, terminated, truncated, _ = self._env.step(action)
                total, done = total + float(reward), terminated or truncated
        self._rows.append((stopped - self._start, self.model.num_timesteps, total / episodes))
        self._start += time.perf_counter() - stopped

    def _on_rollout_start(self) -> None:
        if self.model.num_timesteps >= len(self._rows) * self.model._total_timesteps / POINTS:
            self._evaluate(EPISODES)

    def _on_step(self) -> bool:
        return True

    def _on_training_end(self) -> None:
        self._evaluate(FINAL_EPISODES)
        pd.DataFrame(self._rows, columns=["seconds", "steps", "return"]).to_csv(self._path, index=False)


def run(name: str, env_id: str, seed: int, folder: Path) -> pd.DataFrame:
    if not (path := folder / f"{name}_{env_id}_{seed}.csv").exists():
        th.set_num_threads(1)
        if (algo := name.removesuffix("_long")) == "pes":
            settings = read_mapping(packaged("pes.yml"))[env_id] | (LONG if name != algo else {})
        else:  # the zoo lists its tuned settings under v4
            settings = read_mapping(Path(rl_zoo3.__path__[0]) / "hyperparams" / f"{algo}.yml")[env_id.replace("v5", "v4")]
        settings["callback"] = [{"race.Stopwatch": {"env_id": env_id, "path": str(path)}}]
        with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(io.StringIO()):
            Path(scratch, "settings.yml").write_text(yaml.safe_dump({env_id: settings}))
            sys.argv = ["train", "--algo", algo, "--env", env_id, "--seed", str(seed), "--eval-freq", "-1", "--device", "cpu"]
            sys.argv += ["--conf-file", f"{scratch}/settings.yml", "--log-folder", scratch]
            train()
    return pd.read_csv(path)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    jobs = [(name, env_id, seed) for env_id, names in ENTRANTS.items() for name in names for seed in SEEDS[name]]
    curves = dict(zip(jobs, Parallel(n_jobs=-1, batch_size=1)(delayed(run)(*job, folder) for job in jobs), strict=True))
    figure = Figure(figsize=(11, 3.8), layout="constrained")
    for (env_id, names), axes in zip(ENTRANTS.items(), figure.subplots(1, 2), strict=True):
        ars_score = curves["ars", env_id, 0]["return"].iloc[-1]
        for name in reversed(names):
            for seed in SEEDS[name]:
                curve, label = curves[name, env_id, seed], None if seed else name.upper().replace("_LONG", ", 17× the steps")
                axes.plot(
                    curve["seconds"][1:], curve["return"][1:], label=label, **line_style(list(reversed(SEEDS)).index(name))
                )
                reached = np.min(curve["seconds"][curve["return"] >= ars_score].to_numpy(), initial=np.inf)
                print(
                    f"{env_id} {name} seed {seed}: {curve['return'].iloc[-1]:.0f} after {curve['seconds'].iloc[-1]:.1f} s; "
                    f"first at ARS's final score after {reached:.2f} s"
                )
        axes.set(title=env_id, xscale="log", xlabel="seconds on one core", ylabel="deterministic return")
        axes.grid(alpha=0.3)
        axes.legend()
    figure.savefig(folder / "race.png", dpi=90)


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "logs/race"))
