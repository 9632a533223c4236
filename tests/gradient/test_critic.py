"""The critic against closed forms, and as a part of the model's state."""

import copy

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lqr import A, B, Q, R, exact_return
from regulator import PlainRegulator
from scipy.linalg import solve_discrete_lyapunov
from support import RAW, make, one_estimate, theta
from test_estimators import GAIN, SIGMA, finite_differences, sampled_gradients

from sb3_pes.gradient.critic import Transitions, generalised_advantages


def test_the_critic_is_near_the_exact_gradient_with_less_variance():
    exact = finite_differences(lambda gain: exact_return(gain, SIGMA), GAIN)
    plain, ours = (sampled_gradients("action", 60, 200, baseline=each)[:, :2] for each in ("leave_one_out", "critic"))
    assert np.linalg.norm(ours.mean(axis=0) - exact) < 0.12 * np.linalg.norm(exact)
    assert ours.var(axis=0).sum() < 0.3 * plain.var(axis=0).sum()


class Endless(PlainRegulator):
    """The regulator without an end. It is cut short, or said to be over, after three steps."""

    def __init__(self, terminates):
        self.terminates = terminates

    def step(self, u):
        reward = self.advance(u)
        return self.x, reward, self.terminates and self.time == 3, self.time == 3, {}


@pytest.mark.parametrize("backend", ["compiled", "env"])
@pytest.mark.parametrize("terminates", [False, True])
def test_the_critic_looks_past_a_truncation_but_not_past_a_termination(terminates, backend):
    settings = {"gamma": 0.6, "sigma": 0.5, "n_episodes": 1500, "policy_kwargs": RAW, "backend": backend}
    model = make("gpomdp", Endless(terminates), baseline="critic", **settings)
    model.policy.load_from_vector(GAIN)
    batch = one_estimate(model)[1]
    inputs, noise, rewards = batch.steps
    advantages = generalised_advantages(None, Transitions(rewards, inputs, batch.alive, batch.last_inputs), 0.6, 0.9)[0]
    # Q's slope by the last action: its own cost, and the next state's value if there is one.
    closed = A + B @ GAIN[None]
    cost_to_go = solve_discrete_lyapunov(np.sqrt(0.6) * closed.T, Q + GAIN[:, None] @ R @ GAIN[None])
    exact = -2 * (R @ GAIN[None] + 0.6 * (not terminates) * B.T @ cost_to_go @ closed)[0]
    design = np.column_stack(
        [inputs[2] * 0.5 * noise[2], inputs[2] ** 2, inputs[2].prod(axis=1), noise[2] ** 2, np.ones(1500)]
    )
    np.testing.assert_allclose(np.linalg.lstsq(design, advantages[2])[0][:2], exact, atol=0.15)


def walk(rng, n_episodes=4, n_steps=10):
    """Rewards whose value is exactly V(s) = sin(s₀) s₁ at γ = 0.5, so that every true advantage is zero."""
    states = rng.normal(size=(n_steps + 1, n_episodes, 2))
    values = np.sin(states[..., 0]) * states[..., 1]
    return Transitions(values[:-1] - 0.5 * values[1:], states[:-1], np.ones((n_steps, n_episodes), bool), states[-1])


def test_the_critic_learns_from_many_batches_what_one_is_too_small_for():
    rng, critic = np.random.default_rng(0), None
    for _ in range(60):
        critic = generalised_advantages(critic, walk(rng), 0.5, 0.9)[1]
    first = generalised_advantages(None, walk(rng), 0.5, 0.9)[1]
    batch = walk(rng, n_episodes=200)
    late, early = (generalised_advantages(each, batch, 0.5, 0.9)[0].var() for each in (critic, first))
    assert late < 0.1 * batch.rewards.var() and late < 0.3 * early


def test_at_lambda_1_the_critic_takes_nothing_from_a_batchs_own_luck():
    rng = np.random.default_rng(0)
    batch = walk(rng)
    critic = generalised_advantages(None, batch, 1.0, 1.0)[1]
    before, luck = copy.deepcopy(critic), rng.normal(size=batch.rewards.shape)
    plain, lucky = (generalised_advantages(critic, batch._replace(rewards=batch.rewards + x), 1.0, 1.0)[0] for x in (0, luck))
    luck_to_go = luck[::-1].cumsum(axis=0)[::-1]
    np.testing.assert_allclose(lucky - plain, luck_to_go - luck_to_go.mean(), atol=1e-9)
    np.testing.assert_equal(critic, before)  # an update that fails must leave it as it was


@settings(max_examples=5)
@given(st.integers(-30, 30), st.integers(-30, 30))
def test_units_do_not_matter_to_the_critic(reward_power, input_power):
    def advantages(reward_unit, input_unit):
        rng, critic = np.random.default_rng(0), None
        for rewards, inputs, alive, last in (walk(rng), walk(rng)):
            batch = Transitions(rewards * reward_unit, inputs * input_unit, alive, last * input_unit)
            found, critic = generalised_advantages(critic, batch, 0.5, 0.9)
        return found / reward_unit

    np.testing.assert_allclose(advantages(2.0**reward_power, 2.0**input_power), advantages(1, 1), atol=1e-3)


def test_each_start_has_its_own_critic_and_a_saved_model_goes_on_with_them():
    def pendulum():
        return gym.make("Pendulum-v1", max_episode_steps=20)

    model = make("gpomdp", pendulum(), baseline="critic", gamma=0.9, sigma=0.5, n_starts=2, backend="env")
    model.learn(4000, callback=lambda *_: model.iteration < 4).save("model")
    [rival] = model._race["rivals"]
    assert rival["critic"]["steps"] == model._critic["steps"] and (rival["critic"]["theta"] != model._critic["theta"]).any()
    loaded = type(model).load("model", pendulum())
    np.testing.assert_array_equal(*(theta(each.learn(400, reset_num_timesteps=False)) for each in (model, loaded)))
