"""The tables of docs/speed.md. Run `make benchmark [SECTIONS="name ..."]` on an idle machine."""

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
from unittest import mock

import arm  # noqa: F401  (registers Arm-v0)
import gymnasium as gym
import numpy as np
from measure import N_ENVS, envpool_rate, learning_rate, paper_model, rate, steady_model, vec_env_rate
from other_cpus import ARM_CPU, AVX2_CPU, AVX512_CPU, compile_for, kernel_sources
from plants import GAINS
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


def own_envs() -> Rows:
    """Whole `learn` on the compiled back end, over the env back end. The first iteration has an empty cache."""
    for name in (
        "Reactor-v0",
        "Room-v0",
        "Quadrotor-v0",
        "Servo-v0",
        "Stock-v0",
        "Pendulum-v1",
        "Acrobot-v1",
        "Furuta-v0",
        "Arm-v0",
    ):

        def model(name: str = name, **settings: object) -> PES:
            made = steady_model(gym.make(name), **settings)
            if name in GAINS:  # so that episodes last as they do for most of a run
                made.policy.set_gains(*GAINS[name])
                made.sigma_max = 1e-3
            return made

        slow = learning_rate(model(backend="env", n_episodes=4))
        with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, SB3_PES_CACHE=folder):
            start = time.perf_counter()
            model().learn(1)
        row = {"env": name, "env back end": thousands(slow), "first iteration": f"{time.perf_counter() - start:.1f} s"}
        yield row | {
            f"{exploration}, {n}": times(learning_rate(model(exploration=exploration, n_episodes=n)), slow)
            for exploration in EXPLORATIONS
            for n in (16, 128)
        }


def against_gymnax() -> Rows:
    """Steps per CPU-second at 1024 episodes: whole `learn`, over gymnax's rollout alone."""
    names = ["Pendulum-v1", "CartPole-v1", "Acrobot-v1", "MountainCar-v0"]
    command = [Path(sys.prefix, "gymnax/bin/python"), Path(__file__).with_name("gymnax_rate.py"), *names]
    for name, theirs in json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout).items():
        row = {"env": name, "gymnax": thousands(theirs)}
        for exploration in EXPLORATIONS:
            model = steady_model(gym.make(name), exploration=exploration, n_episodes=1024)
            if name == "CartPole-v1":
                model.policy.set_gains([[0, 0, 0, 0], [0.1, 0.5, 10, 2]])
            model.learn(1)
            start = time.process_time()
            row[exploration] = times(model.learn(10_000_000).num_timesteps / (time.process_time() - start), theirs)
        yield row


def contacts() -> Rows:
    """Whole `learn` with 100 episodes of at most 100 steps."""
    for task in ("Hopper", "Walker2d", "HalfCheetah", "Ant", "Humanoid", "HumanoidStandup", "Pusher"):
        env = partial(gym.make, f"{task}-v5", max_episode_steps=100)
        ours = learning_rate(steady_model(env(), n_episodes=N_ENVS))
        yield {"task": task, "learn": thousands(ours), "over envpool": times(ours, envpool_rate(f"{task}-v5"))} | {
            "over the mujoco back end": times(ours, learning_rate(steady_model(env(), backend="mujoco")))
        }


def policies() -> Rows:
    """Whole `learn` on Swimmer-v5 with 16 episodes, as a share of a linear policy's rate on the bare env."""

    def wrapped() -> gym.Env:
        env = gym.wrappers.RescaleAction(gym.make("Swimmer-v5"), np.float32(0), np.float32(1))
        return gym.wrappers.TransformReward(gym.wrappers.ClipAction(env), lambda reward: 0.1 * reward)

    for exploration in EXPLORATIONS:
        model = partial(steady_model, exploration=exploration)
        bare = learning_rate(model("Swimmer-v5"))
        others = {
            "three wrappers": model(wrapped()),
            "pid memory": model("Swimmer-v5", policy_kwargs={"memory": "pid"}),
            "RecurrentPolicy": model("Swimmer-v5", "RecurrentPolicy"),
            "64 × 64 units": model("Swimmer-v5", "MlpPolicy"),
        }
        shares = {name: f"{learning_rate(each) / bare:.0%}" for name, each in others.items()}
        yield {"noise": exploration, "linear": thousands(bare), **shares}


def compiling() -> Rows:
    """Seconds that LLVM takes for Ant-v5's kernels, by the CPU that they are for."""
    row = {}
    for name, cpu in {"AVX-512": AVX512_CPU, "AVX2": AVX2_CPU, "ARM": ARM_CPU}.items():
        with kernel_sources(cpu) as sources:
            steady_model("Ant-v5").learn(1)
        start = time.perf_counter()
        for source in sources:
            compile_for(cpu, source)
        row[name] = f"{time.perf_counter() - start:.1f} s"
    yield row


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


def workers() -> Rows:
    """Two local workers over one, on Tanks."""
    one, two = (
        learning_rate(steady_model(gym.make("Tanks-v0"), sigma_max=1e-5, ray_workers=n, n_episodes=64)) for n in (1, 2)
    )
    yield {"one worker, steps/s": round(one), "two workers": times(two, one)}


_ALL = (
    own_envs,
    against_gymnax,
    compiled,
    contacts,
    policies,
    compiling,
    stepping,
    workers,
    batched_env,
    against_ars,
    scaling,
    whole_run,
)
SECTIONS = {each.__name__: each for each in _ALL}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in sys.argv[1:] or SECTIONS:
        print(f"## {name}: {SECTIONS[name].__doc__}\n\n{markdown(list(SECTIONS[name]()))}", flush=True)
