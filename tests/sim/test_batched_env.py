"""`make_batched_env` against SB3's own VecEnv of Gymnasium envs."""

import numpy as np
import pytest
from sb3_contrib import ARS
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecEnv, VecMonitor, VecNormalize
from support import unprobed
from tracing import Plant, assert_steps_like_the_env, batched

from sb3_pes import BackendError, make_batched_env


@pytest.mark.parametrize(
    ("env_id", "backend"),
    [
        ("InvertedPendulum-v5", "compiled"),
        ("Reacher-v5", "compiled"),
        ("Hopper-v5", "compiled"),
        ("Hopper-v5", "mujoco"),
        ("Pusher-v5", "mujoco"),
        ("Ant-v5", "mujoco"),
        ("Pendulum-v1", "compiled"),
    ],
)
def test_it_steps_resets_and_seeds_like_a_dummy_vec_env(env_id, backend):
    ours, theirs = (
        make_batched_env(env_id, 3, seed=5, max_episode_steps=7, compile_contacts=None if backend == "compiled" else False),
        make_vec_env(env_id, 3, 5, env_kwargs={"max_episode_steps": 7}),
    )
    assert isinstance(ours, VecEnv) and ours.active_backend == backend
    np.testing.assert_allclose(ours.reset(), theirs.reset(), atol=1e-9)
    rng, endings = np.random.default_rng(0), set()
    for _ in range(40):
        actions = rng.uniform(ours.action_space.low, ours.action_space.high, (3, *ours.action_space.shape))
        (*our_arrays, our_infos), (*their_arrays, their_infos) = ours.step(actions), theirs.step(actions)
        for our_array, their_array in zip(our_arrays, their_arrays, strict=True):
            np.testing.assert_allclose(our_array, their_array, rtol=1e-5, atol=1e-5)
        for our_info, their_info in zip(our_infos, their_infos, strict=True):
            assert our_info["TimeLimit.truncated"] == their_info["TimeLimit.truncated"]
            np.testing.assert_allclose(*(info.get("terminal_observation", 0) for info in (our_info, their_info)), atol=1e-5)
            endings |= {our_info["TimeLimit.truncated"]} if "terminal_observation" in our_info else set()
    assert endings == ({True, False} if env_id == "InvertedPendulum-v5" else {True})


@pytest.mark.parametrize("backend", ["compiled", "mujoco"])
def test_an_edit_in_mid_episode_takes_effect(backend):
    ours, theirs = make_batched_env("Swimmer-v5", 1, backend, seed=0), make_vec_env("Swimmer-v5", 1, seed=0)
    results = []
    for venv in (ours, theirs):
        venv.reset(), venv.step(np.ones((1, 2)))
        venv.get_attr("model")[0].opt.viscosity = 30
        results.append(np.append(*venv.step(np.ones((1, 2)))[:2]))
    np.testing.assert_allclose(*results, atol=1e-6)


CALLS = {
    "set_state": lambda venv: venv.env_method("set_state", np.full(5, 0.5), np.ones(5), indices=1),
    "set_attr": lambda venv: venv.env_method("set_wrapper_attr", "_ctrl_cost_weight", 3.0, indices=[0, 2]),
    "push": lambda venv: np.put(venv.get_attr("data", 2)[0].xfrc_applied, 6, 500),
    "mass": lambda venv: np.put(venv.get_attr("model", 0)[0].body_mass, 1, 500),
    "reset": lambda venv: venv.env_method("reset", seed=3, indices=0),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("backend", ["compiled", "mujoco"])
def test_calls_act_on_single_simulations(backend, call):
    pair = [make_batched_env("Swimmer-v5", 3, each, seed=0, max_episode_steps=6) for each in (backend, "env")]
    for venv in pair:
        venv.reset(), venv.step(np.ones((3, 2), np.float32))
        CALLS[call](venv)
    assert assert_steps_like_the_env(None, 8, backend, 1e-5, pair)


def test_attributes_are_each_simulations_own():
    venv = batched(Plant)
    venv.reset()
    observations = venv.step(np.ones((3, 1)))[0]
    venv.set_attr("t", 5, indices=1)
    venv.set_attr("label", "second", indices=1)
    assert [info["t"] for info in venv.step(np.ones((3, 1)))[3]] == venv.get_attr("t") == [2, 6, 2]
    assert venv.get_attr("label", 1) == ["second"] and not venv._real
    np.testing.assert_allclose(np.array(venv.get_attr("x"))[:, 1], observations[:, 1] + 0.3)


@pytest.mark.expensive
def test_ars_trains_on_it_under_monitor_and_normalize():
    venv = VecNormalize(
        VecMonitor(make_batched_env("InvertedPendulum-v5", 1, seed=0, max_episode_steps=100)), norm_reward=False
    )
    assert evaluate_policy(ARS("LinearPolicy", venv, n_delta=4, seed=0).learn(12_000), venv, 3)[0] > 60


def test_our_algorithms_see_through_it():
    venv = VecMonitor(make_batched_env("Reacher-v5", 3, "mujoco"))
    assert unprobed("pgpe", venv).learn(1).active_backend == "mujoco" and venv.episode_count == 4


def test_it_renders_the_chosen_simulation(monkeypatch):
    venv = make_batched_env("InvertedPendulum-v5", 3, seed=0, render_mode="rgb_array")
    env, observations = venv.envs[0].unwrapped, venv.reset()
    monkeypatch.setattr(env.mujoco_renderer, "render", lambda mode: env.state_vector())  # no OpenGL needed
    np.testing.assert_array_equal(venv.render(), observations[0])
    np.testing.assert_array_equal(venv.get_images(), observations)


def test_bad_calls_name_the_cause():
    with pytest.raises(BackendError, match="geoms that can touch"):
        make_batched_env("Hopper-v5", 2, "compiled", compile_contacts=False)
    with pytest.raises(ValueError, match=r"n_envs.*0"):
        make_batched_env("Hopper-v5", 0)
    with pytest.raises(ValueError, match=r"shape \(2, 2\)"):
        make_batched_env("Reacher-v5", 2).step(np.zeros(2))
