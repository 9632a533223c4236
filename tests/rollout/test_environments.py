"""Spaces, policies and kinds of VecEnv."""

import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecCheckNan, VecFrameStack, VecMonitor, VecNormalize
from support import (
    BACKENDS,
    RAW,
    ResidualPolicy,
    SoftsignPolicy,
    Toy,
    make,
    one_estimate,
    plain_returns,
    randomised,
    reacher,
    record,
    theta,
    unprobed,
)
from torch.utils._pytree import tree_map

from sb3_pes import PES, LinearPolicy, MlpPolicy
from sb3_pes.envs.spaces import flatten

FIXED = ["gpomdp", "pgpe"]
OBSERVATIONS = {
    "matrix": spaces.Box(-1, 1, (2, 3)),
    "discrete": spaces.Discrete(3),
    "multi-discrete": spaces.MultiDiscrete([2, 3]),
    "multi-binary": spaces.MultiBinary(3),
    "dict": spaces.Dict(position=spaces.Box(-1, 1, (2,)), mode=spaces.Discrete(2, start=1)),
    "tuple": spaces.Tuple([spaces.Box(-1, 1, (2,)), spaces.Discrete(2)]),
}
ACTIONS = {
    "matrix": spaces.Box(-1, 1, (2, 2)),
    "scalar": spaces.Box(-1, 1, ()),
    "unbounded": spaces.Box(-np.inf, np.inf, (1,)),
    "discrete": spaces.Discrete(3, start=-1),
    "multi-discrete": spaces.MultiDiscrete([[2, 3]], start=[[1, -1]]),
    "multi-binary": spaces.MultiBinary(3),
    "integers": spaces.Box(0, 9, (2,), np.uint8),
}


def assert_learns(variant, make_env, policy="LinearPolicy", **policy_kwargs):
    model = make(variant, make_env(), policy, n_episodes=16, policy_kwargs=policy_kwargs)
    before = plain_returns(model, make_env(), range(10)).mean()
    assert plain_returns(model.learn(2400), make_env(), range(10)).mean() > before + 0.2
    return model


@pytest.mark.parametrize("variant", FIXED)
@pytest.mark.parametrize(
    ("observation", "action"),
    [*((each, "matrix") for each in OBSERVATIONS), *(("matrix", each) for each in list(ACTIONS)[1:])],
)
def test_it_learns_in_every_space(variant, observation, action):
    model = assert_learns(variant, lambda: Toy(OBSERVATIONS[observation], ACTIONS[action]), with_bias=True)
    venv = make_vec_env(lambda: Toy(OBSERVATIONS[observation], ACTIONS[action]), 3)
    batch = venv.reset()
    tensors = tree_map(th.tensor, batch)
    expected = model.predict(batch, deterministic=True)[0]
    assert expected.shape == (3, *ACTIONS[action].shape)
    np.testing.assert_allclose(model.policy(tensors, deterministic=True).detach(), expected, rtol=1e-6)


@pytest.mark.parametrize("variant", FIXED)
def test_images_train_in_little_memory(variant):
    tracemalloc.start()
    model = make(variant, Toy(spaces.Box(0, 255, (64, 64, 3), np.uint8))).learn(40)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert theta(model).any() and peak < 10**8
    assert model.predict(np.zeros((64, 64, 3), np.uint8))[0].shape == (2,)


@given(st.sampled_from(list(OBSERVATIONS.values())), st.integers(0, 1000))
def test_flattening_agrees_with_gymnasium(space, seed):
    space.seed(seed)
    np.testing.assert_array_equal(flatten(space, sample := space.sample())[0], spaces.flatten(space, sample))


@pytest.mark.parametrize("variant", FIXED)
@pytest.mark.parametrize(
    ("policy", "kwargs"),
    [
        ("MlpPolicy", {"net_arch": [8]}),
        ("MlpPolicy", {"net_arch": [8], "activation_fn": "ELU"}),
        (SoftsignPolicy, {}),
        (ResidualPolicy, {}),
    ],
)
def test_networks_learn(variant, policy, kwargs):
    assert_learns(variant, Toy, policy, **kwargs)


@pytest.mark.parametrize("variant", FIXED)
@pytest.mark.parametrize(
    ("policy", "kwargs"), [("LinearPolicy", {}), ("MlpPolicy", {"net_arch": [4]}), ("MlpPolicy", {}), (SoftsignPolicy, {})]
)
def test_both_fast_back_ends_make_the_same_run(variant, policy, kwargs):
    compiled, engine = (
        theta(make(variant, None, policy, backend=each, policy_kwargs=kwargs).learn(120)) for each in BACKENDS[:2]
    )
    np.testing.assert_allclose(compiled, engine, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("policy", ["LinearPolicy", "MlpPolicy"])
@pytest.mark.parametrize("clip", [True, False])
def test_rollouts_earn_what_predict_earns_in_gymnasium(backend, policy, clip):
    def env():
        made = gym.make("Swimmer-v5", max_episode_steps=20, reset_noise_scale=0, ctrl_cost_weight=0.1)
        made.unwrapped.init_qpos[2:] = 0.5
        return made

    model = make(
        "pgpe", env(), policy, sigma=1e-12, learning_rate=0, backend=backend, gamma=0.5, policy_kwargs={"clip_actions": clip}
    )
    [expected] = plain_returns(randomised(model.learn(1), scale=0.5), env(), [0])
    np.testing.assert_allclose(record(model, 1).returns, expected, rtol=1e-4)


@pytest.mark.parametrize("variant", FIXED)
def test_the_number_of_envs_does_not_change_the_run(variant):
    one, three = (
        theta(make(variant, make_vec_env("CartPole-v1", n), n_episodes=8, max_iterations=3).learn(10**6)) for n in (1, 3)
    )
    np.testing.assert_allclose(one, three, rtol=1e-9)


class ShortOrLong(Toy):
    def reset(self, **kwargs):
        result = super().reset(**kwargs)
        self.length = self.np_random.choice([1, 12])
        return result


@pytest.mark.parametrize("wrap", [lambda venv: venv, VecCheckNan], ids=["direct", "through the VecEnv"])
def test_short_episodes_are_not_over_sampled(wrap):
    lengths = np.array(
        record(make("gpomdp", wrap(make_vec_env(ShortOrLong, 5)), n_episodes=7, max_iterations=100), 10**6).lengths
    )
    assert lengths.shape == (100, 7)
    assert np.mean(lengths == 1) == pytest.approx(0.5, abs=0.06)


def test_rewards_keep_double_precision():
    env = gym.wrappers.TransformReward(Toy(), lambda _: 1 + 1e-12)
    assert record(make("pgpe", env), 1).returns[0][0] == pytest.approx(5 + 5e-12, abs=1e-14)


def test_the_discount_runs_on_through_a_long_episode():
    env = gym.wrappers.TransformReward(Toy(length=300), lambda _: 1.0)
    batch = one_estimate(make("pgpe", env, backend="env", n_episodes=2, gamma=0.99))[1]
    np.testing.assert_allclose(batch.discounted_returns, (1 - 0.99**300) / (1 - 0.99), rtol=1e-12)


@pytest.mark.parametrize("backend", ["compiled", "env"])
def test_subprocess_envs_train_and_evaluate(backend):
    venv = make_vec_env("CartPole-v1", 2, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "fork"})
    model = make("pgpe", venv, n_episodes=9, backend=backend).learn(6000)
    assert model.env_record["wrappers"] == []
    assert evaluate_policy(model, venv, 4)[0] > 50
    venv.close()


@pytest.mark.parametrize("variant", FIXED)
def test_frame_stacks_train(variant):
    venv = VecFrameStack(make_vec_env("CartPole-v1", 4), 2)
    model = make(variant, venv, n_episodes=16).learn(10_000)
    assert model.policy.gains()[0].shape == (2, 8)
    assert evaluate_policy(model, venv, 4)[0] > 50


@pytest.mark.parametrize("variant", FIXED)
@pytest.mark.parametrize("backend", BACKENDS)
def test_vec_normalize_keeps_the_back_end_and_gets_the_statistics(variant, backend):
    venv = VecNormalize(VecMonitor(DummyVecEnv([lambda: reacher(50)])))
    model = unprobed(variant, venv, backend=backend, n_episodes=40)
    run = record(model, 2000)
    assert model.active_backend == backend and not model.policy.normalize_obs
    assert venv.obs_rms.count == pytest.approx(2000, abs=0.01)
    # The target is uniform on a disc of radius 0.2.
    np.testing.assert_allclose(venv.obs_rms.var[4:6], 0.2**2 / 4, rtol=0.6)
    assert np.mean([info["r"] for info in model.ep_info_buffer]) == pytest.approx(run.returns[0].mean())


@pytest.mark.parametrize("hidden", [False, True])
def test_vec_normalize_is_frozen_within_a_batch_and_its_reward_scale_is_ignored(hidden):
    counts = set()

    class Watch(gym.RewardWrapper):
        def reward(self, reward):
            counts.add(round(normalize.obs_rms.count))
            return 3.0

    normalize = VecNormalize(make_vec_env(lambda: Watch(Toy())))
    run = record(make("gpomdp", VecCheckNan(normalize) if hidden else normalize), 60)
    assert counts == {0, 20, 40} and np.all(np.array(run.returns) == 15)


def test_rollouts_see_the_observations_that_vec_normalize_would_give():
    observation = np.array([0.5, -0.25, 1.0], np.float32)
    venv = make_vec_env(lambda: gym.wrappers.TransformObservation(Toy(), lambda _: observation, None))
    venv = VecNormalize(venv, training=False, epsilon=0.1, clip_obs=2.0)
    venv.obs_rms.mean, venv.obs_rms.var = np.array([0.1, 0.2, -3.0]), np.array([1e-4, 4.0, 1.0])
    inputs = one_estimate(make("gpomdp", venv, backend="env"))[1].steps.inputs
    np.testing.assert_allclose(inputs, np.broadcast_to(venv.normalize_obs(observation), inputs.shape), rtol=1e-6)


def test_predict_clips_only_when_asked():
    observation = np.full(10, 100.0)
    clipped, raw = (
        randomised(make("pgpe", policy_kwargs=each)).predict(observation, deterministic=True)[0] for each in ({}, RAW)
    )
    assert np.abs(raw).max() > 1
    np.testing.assert_array_equal(clipped, np.clip(raw, -1, 1))


def test_stochastic_predictions_have_sigma_and_leave_training_alone():
    model = make("gpomdp", sigma=0.1)
    assert model.predict(np.zeros((2000, 10)))[0].std() == pytest.approx(0.1, rel=0.05)
    np.testing.assert_array_equal(theta(model.learn(80)), theta(make("gpomdp", sigma=0.1).learn(80)))


def test_parameter_noise_is_redrawn_at_episode_starts_and_in_bare_calls():
    model, observations = make("pgpe", policy_kwargs=RAW), np.ones((2, 10))
    first = model.predict(observations, episode_start=np.array([True, True]))[0]
    second = model.predict(observations, episode_start=np.array([False, True]))[0]
    assert (first[0] == second[0]).all() and (first[1] != second[1]).all()
    assert (model.predict(observations)[0] != second).all()


@pytest.mark.parametrize("policy", [LinearPolicy, MlpPolicy])
def test_a_policy_saves_and_loads_alone(policy):
    model, observations = make("pgpe", None, policy).learn(80), np.random.default_rng(0).normal(size=(4, 10))
    model.policy.save("policy.pth")
    loaded = policy.load("policy.pth")
    np.testing.assert_array_equal(*(each.predict(observations, deterministic=True)[0] for each in (loaded, model)))


def test_auto_device_is_the_cpu_even_beside_a_gpu(monkeypatch):
    monkeypatch.setattr(th.cuda, "is_available", lambda: True)
    model = make("pes-action")
    model.save("model")
    assert model.device.type == PES.load("model").device.type == "cpu"


@pytest.mark.skipif(not th.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("variant", ["slpg-action", "pes-parameter"])
@pytest.mark.parametrize("policy", ["LinearPolicy", "MlpPolicy", "RecurrentPolicy", SoftsignPolicy])
def test_cuda_makes_the_same_run(variant, policy):
    cuda, cpu = (make(variant, None, policy, device=each).learn(120) for each in ("cuda", "cpu"))
    assert cuda.policy.device.type == "cuda"
    np.testing.assert_allclose(theta(cuda), theta(cpu), rtol=1e-6, atol=1e-9)
