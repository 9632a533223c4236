"""Deterministic return against the clock: PES beside the zoo's tuned SAC, PPO and ARS, each on one core for the same time.

Usage: python benchmarks/race.py [folder]. It takes about 15 core-minutes; finished runs are not repeated.
"""

import contextlib
import io
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium as gym
import pandas as pd
import rl_zoo3
import torch as th
import yaml
from joblib import Parallel, delayed
from matplotlib.figure import Figure
from rl_zoo3.train import train
from stable_baselines3 import SAC
from stable_baselines3.common.callbacks import BaseCallback

from sb3_pes.study.figures import line_style
from sb3_pes.zoo.config import packaged, read_mapping

SECONDS, ALGORITHMS = {"Hopper-v5": 120, "Swimmer-v5": 30}, ("pes", "sac", "ppo", "ars")
LEGGED, SAC_STEPS = ("Hopper-v5", "Walker2d-v5", "HalfCheetah-v5", "Ant-v5", "Humanoid-v5"), 600
EPISODES, FINAL_EPISODES = 3, 20


class Stopwatch(BaseCallback):
    """Evaluates on plain Gymnasium with the clock stopped, each time that has run on by a half. It ends the run on time."""

    needs_every_step = False

    def __init__(self, env_id: str, path: str) -> None:
        super().__init__()
        self._start, self._env, self._path, self._limit = time.perf_counter(), gym.make(env_id), path, SECONDS[env_id]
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

    def _on_step(self) -> bool:
        seconds = time.perf_counter() - self._start
        if seconds > (1.5 * self._rows[-1][0] if self._rows else 0.2):
            self._evaluate(EPISODES)
        return seconds < self._limit

    def _on_rollout_start(self) -> None:
        if not self._on_step():  # ARS takes no notice of the answer
            self._on_training_end()
            raise KeyboardInterrupt

    def _on_training_end(self) -> None:
        self._evaluate(FINAL_EPISODES)
        pd.DataFrame(self._rows, columns=["seconds", "steps", "return"]).to_csv(self._path, index=False)


def settings_for(algo: str, env_id: str) -> dict[str, Any]:
    if algo == "pes":
        return read_mapping(packaged("pes.yml"))[env_id]
    # The zoo lists its tuned settings under v4.
    return read_mapping(Path(rl_zoo3.__path__[0]) / "hyperparams" / f"{algo}.yml")[env_id.replace("v5", "v4")]


def run(algo: str, env_id: str, folder: Path) -> pd.DataFrame:
    if not (path := folder / f"{algo}_{env_id}.csv").exists():
        th.set_num_threads(1)
        settings = settings_for(algo, env_id) | {"callback": [{"race.Stopwatch": {"env_id": env_id, "path": str(path)}}]}
        with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(io.StringIO()):
            Path(scratch, "settings.yml").write_text(yaml.safe_dump({env_id: settings}))
            sys.argv = ["train", "--algo", algo, "--env", env_id, "--seed", "0", "--eval-freq", "-1", "--device", "cpu"]
            sys.argv += ["--conf-file", f"{scratch}/settings.yml", "--log-folder", scratch]
            train()
    return pd.read_csv(path)


def sac_hours(env_id: str) -> float:
    """CPU-hours for 1e6 steps with the zoo's settings, scaled up from a few hundred that each make an update."""
    th.set_num_threads(1)
    settings = {name: value for name, value in settings_for("sac", env_id).items() if name != "n_timesteps"}
    model = SAC(env=env_id, device="cpu", **settings | {"learning_starts": 256, "buffer_size": 10_000}).learn(300)
    start = time.process_time()
    model.learn(SAC_STEPS, reset_num_timesteps=False)
    return (time.process_time() - start) / SAC_STEPS * 1e6 / 3600


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    jobs = [(algo, env_id) for env_id in SECONDS for algo in ALGORITHMS]
    curves = dict(zip(jobs, Parallel(n_jobs=-1, batch_size=1)(delayed(run)(*job, folder) for job in jobs), strict=True))
    figure = Figure(figsize=(11, 3.8), layout="constrained")
    for env_id, axes in zip(SECONDS, figure.subplots(1, 2), strict=True):
        for index, algo in enumerate(ALGORITHMS):
            seconds, steps, score = (curve := curves[algo, env_id]).iloc[-1]
            axes.plot(curve["seconds"], curve["return"], label=algo.upper(), **line_style(index))
            print(f"{env_id} {algo}: {score:.0f} after {seconds:.1f} s and {steps:.2g} steps")
        axes.set(title=env_id, xscale="log", xlabel="seconds on one core", ylabel="deterministic return")
        axes.grid(alpha=0.3)
        axes.legend(loc="upper left")
    figure.savefig(folder / "race.png", dpi=90)
    for env_id in LEGGED:
        print(f"{env_id}: SAC's 1e6 steps would take {sac_hours(env_id):.1f} CPU-hours")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "logs/race"))
