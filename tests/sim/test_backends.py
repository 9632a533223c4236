"""Which back end is picked, that it follows edits, and the compile cache."""

import subprocess
import sys
import time

import gymnasium as gym
import mujoco
import numpy as np
import own_robot
import pytest
from gymnasium.envs.mujoco.swimmer_v5 import SwimmerEnv
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack
from support import BACKENDS, ROOT, make, plain_returns, randomised, reacher, record
from tracing import assert_steps_like_the_env, plant

from sb3_pes import PES, BackendError, BatchedTask, register_task
from sb3_pes.jit import native
from sb3_pes.jit.kernel import Kernel


class SwimmerSubclass(SwimmerEnv):
    pass


class Untraceable(own_robot.Crane):
    def step(self, action):
        return super().step(action + 0 * time.time())


class CraneTask(BatchedTask):
    def observe(self, data):
        return np.concatenate([data.qpos, data.qvel], axis=1)

    def reward(self, before, after, action):
        return -np.sum(after.site_xpos[:, 0, :2] ** 2, axis=1) - self.env.effort_cost * np.sum(action**2, axis=1)

    def terminated(self, data):
        return (np.abs(data.qpos[:, 2:]) > 3).any(axis=1)

    def reset(self, rng, n):
        return rng.uniform(-1, 1, (n, 4)) * [1, 1, 0.3, 0.3], np.zeros((n, 4))


register_task(Untraceable)(CraneTask)


def crane_with(method, replacement):
    env_class = type("OtherCrane", (Untraceable,), {})
    register_task(env_class)(type("Wrong", (CraneTask,), {method: replacement}))
    return make("pgpe", gym.wrappers.TimeLimit(env_class(), 5))


def with_noslip():
    env = reacher()
    env.unwrapped.model.opt.noslip_iterations = 3
    return env


def with_replaced_method():
    env = gym.make("Swimmer-v5")
    env.unwrapped.control_cost = lambda action: 0.0
    return env


@pytest.mark.filterwarnings("ignore:.*out of date")
@pytest.mark.parametrize(
    ("env", "backend", "reason"),
    [
        (lambda: "Swimmer-v5", "compiled", "it reproduces the env"),
        (lambda: "InvertedDoublePendulum-v5", "compiled", "it reproduces the env"),
        (lambda: "Crane-v0", "compiled", "it reproduces the env"),
        (lambda: "Hopper-v5", "compiled", "it reproduces the env"),
        (with_noslip, "mujoco", "noslip"),
        (lambda: "Swimmer-v4", "compiled", "it reproduces the env"),
        (lambda: gym.wrappers.TimeLimit(SwimmerSubclass(), 5), "compiled", "it reproduces the env"),
        (lambda: Monitor(reacher(), info_keywords=("reward_dist",)), "compiled", "it reproduces the env"),
        (with_replaced_method, "compiled", "it reproduces the env"),
        (lambda: DummyVecEnv([lambda: reacher(5), lambda: reacher(6, reward_dist_weight=2)]), "compiled", "it reproduces"),
        (lambda: gym.wrappers.TimeLimit(Untraceable(), 5), "compiled", "it reproduces the env"),
        (lambda: gym.wrappers.ClipReward(gym.wrappers.TimeLimit(Untraceable(), 5), -1, 1), "env", "the wrapper ClipReward"),
        (lambda: DummyVecEnv([reacher, lambda: gym.wrappers.ClipReward(reacher(), -1, 1)]), "env", "the envs"),
        (lambda: VecFrameStack(DummyVecEnv([reacher]), 2), "env", "can't see through VecFrameStack"),
    ],
)
def test_the_log_says_which_back_end_and_why(env, backend, reason, capsys):
    model = make("pgpe", env(), verbose=1).learn(1)
    [line] = [line for line in capsys.readouterr().out.splitlines() if "back end" in line]
    assert model.active_backend == backend and backend in line and reason in line
    if backend != "compiled":
        with pytest.raises(BackendError, match=reason):
            make("pgpe", env(), backend="compiled")


def test_an_explicit_false_keeps_contacts_on_mujoco(tmp_path):
    model = make("pgpe", "Hopper-v5", compile_contacts=False)
    model.save(tmp_path / "model")
    assert model.active_backend == type(model).load(tmp_path / "model", "Hopper-v5").active_backend == "mujoco"


def test_the_false_that_format_1_saved_becomes_the_default():
    path = ROOT / "tests/saved_models/format1_pes-action.zip"
    assert PES.load(path).compile_contacts is None and PES.load(path, compile_contacts=False).compile_contacts is False


@pytest.mark.parametrize(
    ("method", "wrong", "named"),
    [
        ("reward", lambda self, before, after, action: -after.qpos[:, 0], "reward"),
        ("observe", lambda self, data: np.concatenate([data.qvel, data.qpos], axis=1), "observation"),
        ("reset", lambda self, rng, n: (rng.uniform(0, 1, (n, 4)), np.zeros((n, 4))), "resets"),
        ("terminated", lambda self, data: False, "termination"),
        ("terminated", lambda self, data: (np.abs(data.qpos[:, 2:]) > 5).any(axis=1), "termination"),
    ],
)
def test_a_wrong_batched_task_is_caught_by_the_self_check(method, wrong, named):
    with pytest.warns(UserWarning, match=f"Wrong is not used.*{named}"):
        assert crane_with(method, wrong).active_backend == "env"


def test_an_env_with_a_clock_of_its_own_is_caught():
    class Counting(Untraceable):
        steps = 0

        def reset_model(self):
            self.steps = 0
            return super().reset_model()

        def step(self, action):
            self.steps += 1
            observation, reward, terminated, *rest = super().step(action)
            return observation, reward, terminated or self.steps > 200, *rest

    register_task(Counting)(CraneTask)
    with pytest.warns(UserWarning, match="attribute steps"):
        assert make("pgpe", Counting()).active_backend == "env"


@pytest.mark.parametrize(
    ("method", "wrong", "message"),
    [
        ("observe", lambda self, data: np.concatenate([data.qpos, data.qvel]), r"Wrong.observe must have shape \(2, 8\)"),
        ("reset", lambda self, rng, n: (np.zeros(4), np.zeros(4)), "reset's qpos"),
        ("reward", lambda self, before, after, action: after.site("load").xpos, "site_xpos"),
    ],
)
def test_a_malformed_batched_task_is_an_error(method, wrong, message):
    with pytest.raises(ValueError, match=message):
        crane_with(method, wrong).learn(1)


def test_a_task_that_does_not_trace_still_uses_compiled_physics():
    slow = crane_with("observe", lambda self, data: np.ascontiguousarray(CraneTask.observe(self, data), dtype=float))
    fast = make("pgpe", gym.wrappers.TimeLimit(Untraceable(), 5))
    np.testing.assert_allclose(record(slow, 40).returns, record(fast, 40).returns, rtol=1e-9)
    assert slow.active_backend == "compiled"


def test_a_batched_task_serves_a_batched_env():
    assert assert_steps_like_the_env(lambda: gym.wrappers.TimeLimit(Untraceable(), 5), 12)


def still_pendulum():
    env = gym.make("InvertedDoublePendulum-v5", reset_noise_scale=0, max_episode_steps=8)
    env.unwrapped.init_qpos[1] = 0.05
    return env


def noise_free(env, backend):
    kwargs = {"sigma": 1e-13, "learning_rate": 0, "policy_kwargs": {"normalize_obs": False}}
    return randomised(make("pgpe", env, backend=backend, **kwargs), scale=0.03)


EDITS = {
    "mass": lambda env: np.multiply.at(env.unwrapped.model.body_mass, 2, 3.0),
    "gravity": lambda env: np.put(env.unwrapped.model.opt.gravity, 2, -20),
    "timestep": lambda env: setattr(env.unwrapped.model.opt, "timestep", 0.02),
    "setting": lambda env: setattr(env.unwrapped, "_healthy_reward", 2.0),
    "horizon": lambda env: setattr(env, "_max_episode_steps", 3),
    "method": lambda env: setattr(env.unwrapped, "_get_rew", lambda x, y, terminated: (x, {})),
    "start": lambda env: np.put(env.unwrapped.init_qpos, 1, 0.2),
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("backend", BACKENDS[:2])
def test_an_env_edited_during_training_is_simulated_as_edited(backend, edit):
    model = noise_free(env := still_pendulum(), backend)
    before = record(model, 1).returns[0][0]
    EDITS[edit](env)
    after = record(model, 1).returns[0][0]
    assert abs(after - before) > 1e-3
    assert after == pytest.approx(plain_returns(model, env, [0])[0], abs=1e-5)


def test_models_that_differ_between_envs_are_each_simulated():
    envs = [still_pendulum(), still_pendulum()]
    EDITS["gravity"](envs[1])
    model = noise_free(DummyVecEnv([lambda: envs[0], lambda: envs[1]]), "auto")
    returns = record(model, 1).returns[0]
    assert model.active_backend == "compiled"
    np.testing.assert_allclose(returns, [plain_returns(model, env, [0])[0] for env in envs] * 2, atol=1e-5)


@pytest.mark.parametrize(("field", "backend"), [("body_mass", "compiled"), ("jnt_pos", "mujoco")])
def test_a_model_edited_at_every_iteration_stops_being_compiled_anew(field, backend):
    model, simulations = noise_free(env := still_pendulum(), "auto"), set()
    for _ in range(8):
        getattr(env.unwrapped.model, field)[2] += 0.01
        returns = record(model, 1).returns[0]
        simulations.add(model.player().backend.simulation)
    assert model.active_backend == backend and len(simulations) <= 5
    assert returns[0] == pytest.approx(plain_returns(model, env, [0])[0], abs=1e-5)


BONUS = 1.0


def test_edits_of_globals_classes_and_closures_take_effect_and_numbers_compile_once(monkeypatch):
    weights = {"reward": 1.0}
    env_class = plant(advance=lambda env, action: BONUS * env.scale * weights["reward"], scale=1.0, gain=0.0)
    model, simulations = make("pgpe", env_class()), set()
    for value in range(1, 20):
        monkeypatch.setitem(globals(), "BONUS", float(value))
        env_class.scale = weights["reward"] = float(value)
        assert record(model, 1).returns[0][0] == 20 * value**3
        simulations.add(model.player().backend.simulation)
    assert len(simulations) == 2
    env_class.advance = lambda env, action: -1
    assert record(model, 1).returns[0][0] == -20 and model.active_backend == "compiled"


def test_a_mujoco_callback_leads_to_the_env_back_end():
    model = make("pgpe").learn(1)
    mujoco.set_mjcb_passive(lambda model, data: None)
    try:
        assert model.learn(1).active_backend == "env"
    finally:
        mujoco.set_mjcb_passive(None)


SOURCE = "define i32 @answer() { ret i32 42 }"


def test_the_cache_is_reused_and_a_damaged_or_unwritable_one_only_costs_time(tmp_path, monkeypatch):
    compilations, compile_source = [], native._compile
    monkeypatch.setattr(native, "_compile", lambda source: compilations.append(source) or compile_source(source))
    monkeypatch.setenv("SB3_PES_CACHE", str(tmp_path / "cache"))
    good = native._object_code(SOURCE)
    assert native._object_code(SOURCE) == good and len(compilations) == 1
    [entry] = (tmp_path / "cache").iterdir()
    for damaged in (b"", entry.read_bytes()[:-9], entry.read_bytes()[:-9] + bytes(range(9))):
        entry.write_bytes(damaged)
        assert native._object_code(SOURCE) == good
    monkeypatch.setenv("SB3_PES_CACHE", str(entry / "below a file"))
    assert native._object_code(SOURCE) == good and len(compilations) == 5


@pytest.mark.expensive
def test_runs_that_start_together_share_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SB3_PES_CACHE", str(tmp_path / "cache"))
    code = "import sb3_pes; m = sb3_pes.PES('LinearPolicy', 'Swimmer-v5', backend='compiled', seed=0).learn(1)"
    code += "; print(m.policy.parameters_to_vector().tolist())"
    processes = [subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) for _ in range(2)]
    first, second = (process.communicate()[0] for process in processes)
    assert [process.returncode for process in processes] == [0, 0] and first == second
    assert {entry.suffix for entry in (tmp_path / "cache").iterdir()} == {".bin"}


@pytest.mark.parametrize("variant", ["pgpe", "gpomdp"])
def test_compiled_episodes_run_without_returning_to_python_at_each_step(variant, monkeypatch):
    model, calls, run = make(variant, reacher(200)).learn(1), [], Kernel.__call__
    monkeypatch.setattr(Kernel, "__call__", lambda *arguments: calls.append(run(*arguments)))
    assert model.learn(1).num_timesteps == 800 and len(calls) <= 2
