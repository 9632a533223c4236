"""Policies with memory, against controllers written out by hand, and on every back end."""

import gymnasium as gym
import numpy as np
import plants
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize
from support import BACKENDS, PLAIN, RAW, VARIANTS, Toy, make, one_estimate, randomised, record, theta

from sb3_pes import PES, RecurrentPolicy

KINDS = {"pid": ("LinearPolicy", "pid"), "history": ("MlpPolicy", 2), "recurrent": ("RecurrentPolicy", None)}


def with_memory(kind, variant, env, policy_kwargs=None, **kwargs):
    policy, memory = KINDS[kind]
    small = {} if policy == "LinearPolicy" else {"net_arch": [3]}
    return make(variant, env, policy, policy_kwargs={"memory": memory, **small, **(policy_kwargs or {})}, **kwargs)


def actions_for(model, observations):
    state, actions = None, []
    for observation in observations:
        action, state = model.predict(observation, state, deterministic=True)
        actions.append(action)
    return np.array(actions)


def box(size, bound=np.inf):
    return gym.spaces.Box(-bound, bound, (size,), np.float64)


@given(st.integers(0, 2**32 - 1), st.sampled_from(["pid", 1, 3]))
def test_gains_refer_to_the_documented_inputs(seed, memory):
    rng, model = np.random.default_rng(seed), make("pgpe", Toy(box(2), box(2)), policy_kwargs={"memory": memory}, sigma=0.1)
    model.learn(40)  # so that there are statistics
    gains, offsets, seen = 0.3 * rng.normal(size=model.policy.gains()[0].shape), rng.normal(size=2), rng.normal(size=(6, 2))
    model.policy.set_gains(gains, offsets)
    np.testing.assert_allclose(model.policy.gains()[0], gains, atol=1e-12)
    depth = 1 if memory == "pid" else memory
    observations, actions = [seen[0]] * depth, [np.zeros(2)] * depth
    for step, now in enumerate(seen):
        earlier = [seen[: step + 1].sum(axis=0), now - observations[0]] if memory == "pid" else observations[:depth]
        actions.insert(0, gains @ np.concatenate([now, *earlier, *actions[:depth]]) + offsets)
        observations.insert(0, now)
    np.testing.assert_allclose(actions_for(model, seen), actions[5::-1], atol=1e-9)


def test_a_sum_stops_only_while_it_pushes_its_own_action_beyond_a_bound():
    model = make("pgpe", Toy(box(2), box(2, 1)), policy_kwargs={"memory": "pid"})
    model.policy.set_gains(np.hstack([np.zeros((2, 2)), np.diag([0.25, 0.001]), np.zeros((2, 4))]))
    actions = actions_for(model, [[1.0, 1.0]] * 500 + [[-1.0, 1.0]] * 2)
    np.testing.assert_allclose(actions[-3:], [[1, 0.5], [0.75, 0.501], [0.5, 0.502]])


def test_the_sum_of_a_reading_far_from_zero_is_left_out():
    model = make("pes-parameter", "Room-v0", policy_kwargs={"memory": "pid"}).learn(20_000)
    gains = model.policy.gains()[0]
    assert gains[:, 0].all() and not gains[:, [4, 5, 7]].any()


def still_pendulum():
    env = gym.make("InvertedDoublePendulum-v5", reset_noise_scale=0, max_episode_steps=12)
    env.unwrapped.init_qpos[1] = 0.05
    return env


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("kind", "variant"), [("pid", "pgpe"), ("history", "gpomdp"), ("recurrent", "pgpe"), ("recurrent", "gpomdp")]
)
def test_training_plays_what_predict_does(kind, variant, backend):
    model = with_memory(
        kind, variant, still_pendulum(), {"normalize_obs": False}, sigma=1e-13, learning_rate=0, backend=backend
    )
    returns = record(randomised(model, 0.05), 100).returns
    np.testing.assert_allclose(returns, plants.score(model, still_pendulum(), [0]), atol=1e-5)
    assert len(returns) > 1


@pytest.mark.parametrize("kind", KINDS)
def test_the_gradient_is_that_of_the_episodes_likelihood(kind):
    sigma, env = 0.7, gym.make("InvertedPendulum-v5")
    model = randomised(with_memory(kind, "gpomdp", env, RAW, sigma=sigma, **PLAIN))
    plan, batch, estimate = one_estimate(model)
    n_hidden = plan.controller.memory.n_hidden
    assert len(set(batch.lengths)) > 1

    def means(vector, inputs):
        """The observations and actions stay, and the hidden units follow θ."""
        law, hidden = plan.controller.law(vector), np.zeros(n_hidden)
        for row in inputs:
            given = np.concatenate([row[: len(row) - n_hidden], hidden])[None]
            hidden = law.layers[0](given)[0, :n_hidden]
            yield law.network(given)[0]

    def surrogate(vector):
        total = 0.0
        for episode, length in enumerate(batch.lengths):
            inputs, noise, rewards = (array[:length, episode] for array in batch.steps)
            densities = norm.logpdf(list(means(plan.theta, inputs)) + sigma * noise, list(means(vector, inputs)), sigma)
            total += densities.sum(axis=1).cumsum() @ rewards
        return total / len(batch.lengths)

    expected = [
        (surrogate(plan.theta + shift) - surrogate(plan.theta - shift)) / 2e-6 for shift in 1e-6 * np.eye(len(plan.theta))
    ]
    np.testing.assert_allclose(estimate.theta, expected, rtol=1e-5, atol=1e-5)


def cart_without_speeds():
    """No policy without memory holds the pole for more than about 50 steps."""
    return gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda x: x[::2], gym.spaces.Box(-5, 5, (2,)))


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("kind", KINDS)
def test_every_algorithm_learns_and_resumes_exactly(kind, variant):
    model = with_memory(kind, variant, env := cart_without_speeds(), {"net_arch": [8]} if kind != "pid" else {}, n_episodes=16)
    model.learn(300_000).save("model")
    assert plants.score(model, env, range(5)) > 150 and model.active_backend == "compiled"
    loaded = type(model).load("model", cart_without_speeds())
    np.testing.assert_array_equal(*(theta(each.learn(6400, reset_num_timesteps=False)) for each in (model, loaded)))


@pytest.mark.parametrize("kind", KINDS)
def test_evaluate_policy_starts_the_memory_afresh_for_each_episode(kind):
    model = randomised(with_memory(kind, "pgpe", still_pendulum()), 0.05)
    returns, _ = evaluate_policy(model, make_vec_env(still_pendulum, 2), 6, return_episode_rewards=True)
    np.testing.assert_allclose(returns, plants.score(model, still_pendulum(), [0]), atol=1e-4)


def test_a_policy_alone_keeps_its_memory():
    model = randomised(with_memory("recurrent", "pgpe", Toy()))
    model.policy.save("policy")
    observations = np.random.default_rng(0).normal(size=(4, 3))
    np.testing.assert_array_equal(
        actions_for(RecurrentPolicy.load("policy", "cpu"), observations), actions_for(model, observations)
    )


def test_slips_are_named():
    with pytest.raises(ValueError, match="memory must be 'pid', or a number"):
        PES("LinearPolicy", "Servo-v0", policy_kwargs={"memory": "pi"})
    with pytest.raises(ValueError, match="norm_obs=False"):
        with_memory("pid", "pgpe", VecNormalize(make_vec_env("Servo-v0")))
    with pytest.raises(ValueError, match="what predict last returned"):
        with_memory("pid", "pgpe", "Servo-v0").predict(np.zeros(1), (np.zeros((2, 5)),))


@pytest.mark.parametrize(("policy", "memory"), [("LinearPolicy", "pid"), ("RecurrentPolicy", None)])
def test_the_defaults_beat_the_servos_pid(policy, memory):
    model = PES(policy, env := gym.make("Servo-v0"), policy_kwargs={"memory": memory}, seed=0).learn(4_000_000)
    assert plants.score(model, env, range(20)) > plants.play(plants.pid, env, range(20))


def test_an_action_without_bounds_is_not_fed_back_until_it_overflows():
    model = PES("LinearPolicy", gym.wrappers.ClipAction(gym.make("Servo-v0")), policy_kwargs={"memory": "pid"}, seed=0)
    gains = model.learn(200_000).policy.gains()[0][0]
    assert gains[:3].all() and gains[3] == 0
