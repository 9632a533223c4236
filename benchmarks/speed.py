"""The tables of docs/speed.md. Usage: python benchmarks/speed.py [section ...]. Run it on an idle machine."""

import json
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
from local_cluster import local_cluster
from measure import N_ENVS, bare_batch_rate, envpool_rate, learning_rate, paper_model, rate, vec_env_rate
from sb3_contrib import ARS
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from torch import nn

from sb3_pes import PES, make_batched_env
from sb3_pes.study.tables import markdown

type Rows = Iterator[dict[str, object]]
EXPLORATIONS = ("parameter", "action")


def times(ours: float, theirs: float) -> str:
    return f"{ours / theirs:.0f}×" if ours > 10 * theirs else f"{ours / theirs:.2f}×"


def thousands(steps_per_second: float) -> str:
    return f"{steps_per_second / 1000:,.0f}k"


def compiled() -> Rows:
    """Whole `learn` with the paper's settings, over envpool's bare stepping."""
    for env_id in ("Swimmer-v5", "Reacher-v5", "InvertedPendulum-v5"):
        peer = envpool_rate(env_id)
        for exploration in EXPLORATIONS:
            whole, small = (learning_rate(paper_model(env_id, exploration, n_episodes=n)) for n in (100, 16))
            yield {"task": env_id, "noise": exploration, "envpool": thousands(peer), "learn": thousands(whole)} | {
                "100 episodes": times(whole, peer),
                "16 episodes": times(small, peer),
            }


def contacts() -> Rows:
    """Whole `learn` with 100 episodes on the mujoco back end, then with `compile_contacts`."""
    for task in ("Hopper", "Walker2d", "HalfCheetah", "Ant", "Humanoid", "Pusher"):
        env_id, settings = (
            f"{task}-v5",
            {"n_episodes": N_ENVS, "sigma_max": 0.05, "n_phases": 1, "learning_rate": 0, "seed": 0},
        )
        env = partial(gym.make, env_id, max_episode_steps=100)
        model = PES("LinearPolicy", env(), **settings)
        ours, pool = learning_rate(model), envpool_rate(env_id)
        ars = learning_rate(ARS("LinearPolicy", env(), n_delta=8, delta_std=0.05, learning_rate=0, seed=0))
        fast = PES("LinearPolicy", env(), compile_contacts=True, **settings)
        yield {
            "task": env_id,
            "mean length": round(np.mean([info["l"] for info in model.ep_info_buffer])),
            "learn": thousands(ours),
            "of mujoco.batch": f"{ours / bare_batch_rate(model):.0%}",
            "over envpool": times(ours, pool),
            "over ARS": times(ours, ars),
            "compiled, over envpool": times(learning_rate(fast), pool) if fast.active_backend == "compiled" else "–",
        }


def stepping() -> Rows:
    """Whole `learn` on the env back end, as a share of the VecEnv's bare stepping."""
    for env_id in ("Pendulum-v1", "HalfCheetah-v5"):
        for n_envs in (1, 8):
            venv = make_vec_env(env_id, n_envs, env_kwargs={"max_episode_steps": 200})
            bare = vec_env_rate(venv)
            models = {each: PES("LinearPolicy", venv, exploration=each, backend="env", seed=0) for each in EXPLORATIONS}
            shares = {f"{name} noise": f"{learning_rate(model) / bare:.0%}" for name, model in models.items()}
            yield {"task": env_id, "envs": n_envs, "VecEnv": thousands(bare), **shares}


def batched_env() -> Rows:
    """Bare stepping of `make_batched_env`, over SB3's DummyVecEnv and envpool, 100 envs each."""
    for env_id in ("Swimmer-v5", "InvertedPendulum-v5", "Hopper-v5"):
        ours = vec_env_rate(make_batched_env(env_id, N_ENVS))
        yield {"task": env_id, "steps/s": thousands(ours)} | {
            "over DummyVecEnv": times(ours, vec_env_rate(make_vec_env(env_id, N_ENVS))),
            "over envpool": times(ours, envpool_rate(env_id)),
        }


def against_ars() -> Rows:
    """Speed over the same call on sb3-contrib's ARS, with a (64, 64) tanh MlpPolicy on Swimmer-v5."""

    def rates(model: PES | ARS) -> dict[str, float]:
        one, many, path = np.ones(8), np.ones((1000, 8)), Path(folder) / "model.zip"
        return {
            "learn": learning_rate(model),
            "predict one": rate(lambda: model.predict(one, deterministic=True)),
            "predict 1000": rate(lambda: model.predict(many, deterministic=True)),
            "evaluate_policy": rate(lambda: evaluate_policy(model, model.env, 1)),
            "save": rate(lambda: model.save(path)),
            "load": rate(lambda: type(model).load(path)),
        }

    with tempfile.TemporaryDirectory() as folder:
        env = partial(gym.make, "Swimmer-v5", max_episode_steps=200)
        theirs = rates(ARS("MlpPolicy", env(), policy_kwargs={"net_arch": [64, 64], "activation_fn": nn.Tanh}, seed=0))
        for exploration in EXPLORATIONS:
            ours = rates(PES("MlpPolicy", env(), exploration=exploration, seed=0))
            yield {"noise": exploration} | {name: times(ours[name], theirs[name]) for name in ours}


def scaling() -> Rows:
    """An iteration's time and peak memory on Swimmer-v5, over those of 100 episodes of 200 steps."""

    def cost(exploration: str, n_episodes: int, horizon: int) -> tuple[float, float]:
        model = paper_model("Swimmer-v5", exploration, horizon, n_episodes=n_episodes)
        seconds = n_episodes * horizon / learning_rate(model)
        tracemalloc.start()
        paper_model("Swimmer-v5", exploration, horizon, n_episodes=n_episodes).learn(1)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return seconds, peak

    for exploration in EXPLORATIONS:
        base = cost(exploration, 100, 200)
        for name, size in (("10× episodes", (1000, 200)), ("10× horizon", (100, 2000))):
            seconds, peak = np.divide(cost(exploration, *size), base)
            yield {"noise": exploration, "change": name, "time": f"{seconds:.1f}×", "memory": f"{peak:.1f}×"}


WHOLE_RUN = """
import json, sys, time
from measure import paper_model
start = time.perf_counter()
model = paper_model("Swimmer-v5", "parameter").learn(1)
result = {"start": time.perf_counter() - start}
for name, steps in zip(("early", "late"), map(int, sys.argv[1:])):
    model.learn(steps)
    result[name] = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1024
print(json.dumps(result | {"learn": time.perf_counter() - start}))
"""


def whole_run() -> Rows:
    """The paper's Swimmer run of 1e8 steps, in new processes."""

    def run(*arguments: str) -> tuple[str, float]:
        start, variables = (
            time.perf_counter(),
            os.environ | {"SB3_PES_CACHE": folder, "PYTHONPATH": str(Path(__file__).parent)},
        )
        output = subprocess.run(
            [sys.executable, *arguments], env=variables, cwd=folder, capture_output=True, check=True
        ).stdout
        return output.decode(), time.perf_counter() - start

    with tempfile.TemporaryDirectory() as folder:
        cold = json.loads(run("-c", WHOLE_RUN)[0])
        warm = json.loads(run("-c", WHOLE_RUN, "10000000", "90000000")[0])
        command = "-m rl_zoo3.train --algo pes --env Swimmer-v5 --conf-file hyperparams/paper/pes_a_parameter.yml"
        zoo = run(*command.split())[1]
    figures = {
        "first iteration done, empty cache, after imports": f"{cold['start']:.1f} s",
        "first iteration done, warm cache, after imports": f"{warm['start']:.1f} s",
        "bare learn(), after imports": f"{warm['learn']:.1f} s",
        "zoo command, with imports and evaluation": f"{zoo:.1f} s, {times(zoo, warm['learn'])}",
        "peak memory after 1e7 and 1e8 steps": f"{warm['early']:.0f} MB, {warm['late']:.0f} MB",
    }
    return ({"measure": name, "value": value} for name, value in figures.items())


def ray() -> Rows:
    """Two Ray workers over one, on a CPU-bound Python env."""

    def busy(reward: float) -> float:
        return reward + 0 * sum(index * index for index in range(10_000))

    with local_cluster():
        env = gym.wrappers.TransformReward(gym.make("Pendulum-v1"), busy)
        one, two = (learning_rate(PES("LinearPolicy", env, ray_workers=workers, seed=0)) for workers in (1, 2))
    yield {"one worker, steps/s": round(one), "two workers": times(two, one)}


SECTIONS = {each.__name__: each for each in (compiled, contacts, stepping, batched_env, against_ars, scaling, whole_run, ray)}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in sys.argv[1:] or SECTIONS:
        print(f"## {name}: {SECTIONS[name].__doc__}\n\n{markdown(list(SECTIONS[name]()))}", flush=True)
