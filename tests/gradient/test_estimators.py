"""The gradient estimates, against the paper's formulas, finite differences and an exactly solvable regulator."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from hypothesis import given
from hypothesis import strategies as st
from lqr import Regulator, exact_return
from regulator import PlainRegulator
from scipy.stats import norm
from support import EXPLORATIONS, PLAIN, RAW, SoftsignPolicy, Toy, make, one_estimate, randomised, theta, unprobed

from sb3_pes.gradient import estimators, fisher
from sb3_pes.gradient.layers import DenseModel
from sb3_pes.gradient.shape import Shape
from sb3_pes.policy.controller import TorchNetwork
from sb3_pes.sigma.rules import LearnedSigma, LearningSettings

GAIN, SIGMA = np.array([0.1, -0.3]), 0.15
seeds = st.integers(0, 2**32 - 1)


def finite_differences(function, point, step=1e-6):
    return np.array([(function(point + shift) - function(point - shift)) / (2 * step) for shift in np.eye(len(point)) * step])


def sampled_gradients(exploration, n_batches=60, n_episodes=800, gamma=1.0, **options):
    """Rows of (∇θ, ∂/∂log σ) at GAIN and SIGMA."""
    settings = PLAIN | options | {"n_episodes": n_episodes, "gamma": gamma, "sigma_init": SIGMA, "policy_kwargs": RAW}
    model = make(f"slpg-{exploration}", PlainRegulator(), **settings)
    model.policy.load_from_vector(GAIN)
    rows = []
    for model.iteration in range(n_batches):
        estimate = one_estimate(model)[2]
        model._critic = estimate.critic
        rows.append([*estimate.theta, estimate.log_sigma.sum()])
    return np.array(rows)


@pytest.mark.parametrize("gamma", [1.0, 0.7])
@pytest.mark.parametrize(
    ("exploration", "options"),
    [
        *((each, options) for each in EXPLORATIONS for options in ({}, {"baseline": "leave_one_out"}, {"mirrored": True})),
        *((each, {"baseline": "leave_one_out", "mirrored": True}) for each in EXPLORATIONS),
        ("action", {"baseline": "fitted"}),
    ],
)
def test_estimates_average_to_the_exact_gradient(exploration, options, gamma):
    exact = finite_differences(lambda x: exact_return(x[:2], np.exp(x[2]), exploration, gamma), np.r_[GAIN, np.log(SIGMA)])
    samples = sampled_gradients(exploration, gamma=gamma, **options)
    error = samples.std(axis=0, ddof=1) / np.sqrt(len(samples))
    assert (np.abs(samples.mean(axis=0) - exact) < 4 * error).all()
    assert np.linalg.norm(error[:2]) < 0.3 * np.linalg.norm(exact[:2]), "too noisy to tell"


@pytest.mark.parametrize(
    ("exploration", "baseline"), [("parameter", "leave_one_out"), ("action", "leave_one_out"), ("action", "fitted")]
)
def test_baselines_are_unbiased_in_tiny_batches(exploration, baseline):
    # A baseline that saw its own episode would shrink the gradient by a half or more here.
    exact = finite_differences(lambda gain: exact_return(gain, SIGMA, exploration), GAIN)
    samples = sampled_gradients(exploration, 1500, 4, baseline=baseline, mirrored=True)[:, :2]
    assert (np.abs(samples.mean(axis=0) - exact) < 4 * samples.std(axis=0) / np.sqrt(len(samples))).all()
    assert samples[:, 0].mean() == pytest.approx(exact[0], rel=0.2)


@pytest.mark.parametrize(
    ("exploration", "worse", "better"),
    [
        *((each, {}, option) for each in EXPLORATIONS for option in ({"baseline": "leave_one_out"}, {"mirrored": True})),
        ("action", {"baseline": "leave_one_out"}, {"baseline": "fitted"}),
    ],
)
def test_options_lower_the_variance(exploration, worse, better):
    before, after = (sampled_gradients(exploration, 150, 100, **each)[:, :2].var(axis=0).sum() for each in (worse, better))
    assert after < 0.85 * before


@pytest.mark.parametrize("policy", ["LinearPolicy", "MlpPolicy", SoftsignPolicy])
def test_action_estimate_is_the_papers_double_sum_of_finite_difference_scores(policy):
    kwargs = RAW | ({"net_arch": [3]} if policy == "MlpPolicy" else {"with_bias": True} if policy == "LinearPolicy" else {})
    env, gamma, sigma = gym.make("InvertedPendulum-v5"), 0.9, 0.7
    model = randomised(make("gpomdp", env, policy, sigma=sigma, gamma=gamma, policy_kwargs=kwargs, **PLAIN))
    plan, batch, estimate = one_estimate(model)
    assert len(set(batch.lengths)) > 1

    def mean(vector, states):
        model.policy.load_from_vector(vector)
        return model.policy.network(th.tensor(states)).detach().numpy()

    def surrogate(point):
        total = 0.0
        for episode, length in enumerate(batch.lengths):
            states, noise, rewards = (array[:length, episode] for array in batch.steps)
            log_densities = norm.logpdf(mean(plan.theta, states) + sigma * noise, mean(point[:-1], states), np.exp(point[-1]))
            total += sum(log_densities[: t + 1].sum() * gamma**t * rewards[t] for t in range(length))
        return total / len(batch.lengths)

    expected = finite_differences(surrogate, np.r_[plan.theta, np.log(sigma)])
    np.testing.assert_allclose([*estimate.theta, estimate.log_sigma.sum()], expected, rtol=1e-5, atol=1e-6)


def test_parameter_estimate_is_the_finite_difference_score_times_the_return():
    model = randomised(make("pgpe", sigma=0.3, gamma=0.9, policy_kwargs=RAW, **PLAIN))
    plan, batch, estimate = one_estimate(model)

    def surrogate(point):
        return np.mean(norm.logpdf(plan.theta, point[:-1], np.exp(point[-1])).sum(axis=1) * batch.discounted_returns)

    expected = finite_differences(surrogate, np.r_[theta(model), np.log(0.3)])
    np.testing.assert_allclose([*estimate.theta, estimate.log_sigma.sum()], expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(("low", "high"), [(0.0, None), (0.1, None), (0.1, 2.0)])
def test_xi_gradient_follows_the_chain_rule(low, high):
    learned = LearnedSigma(LearningSettings(sigma_min=low, sigma_max=high), 0.4, 2)
    assert learned.value_and_slope()[0] == pytest.approx(0.4)
    # For J = σ³, ∂J/∂log σ = 3σ³, here split over two dimensions.
    gradient = learned.gradient(np.array([1, 2]) * 0.4**3)

    def cube(xi):
        learned.xi.data = th.tensor(xi)
        return learned.value_and_slope()[0][0] ** 3

    assert gradient == pytest.approx(finite_differences(cube, learned.xi.numpy(force=True).copy()))


@pytest.mark.parametrize("policy", ["LinearPolicy", SoftsignPolicy])
def test_natural_gradient_solves_the_fisher_system_and_steps_one_sigma(policy, monkeypatch):
    monkeypatch.setattr(estimators.conjugate_gradient, "__defaults__", (50,))
    kwargs = RAW | ({"with_bias": True} if policy == "LinearPolicy" else {})
    model = randomised(
        make("gpomdp", Regulator(20), policy, n_episodes=20, sigma=0.3, fisher_damping=0.1, policy_kwargs=kwargs)
    )
    plan, batch, estimate = one_estimate(model)
    states = batch.steps.inputs.reshape(-1, 2)
    jacobian = finite_differences(lambda vector: plan.controller.law(vector).network(states)[:, 0], plan.theta)
    fisher = jacobian @ jacobian.T / len(states) / 0.3**2
    fisher += 0.1 * (np.diag(fisher.diagonal()) if policy == "LinearPolicy" else np.eye(len(fisher)) / 0.3**2)
    expected = np.linalg.solve(fisher, estimate.theta)
    np.testing.assert_allclose(estimate.direction, expected / np.sqrt(expected @ fisher @ expected), rtol=1e-5)


def test_a_networks_step_moves_the_action_by_one_sigma_and_gains_more_than_the_gradients():
    kwargs = {"n_episodes": 50, "sigma": 0.3, "fisher_damping": 0.001, "policy_kwargs": RAW | {"net_arch": [5, 4]}}
    plan, batch, estimate = one_estimate(randomised(make("gpomdp", Regulator(50), "MlpPolicy", **kwargs)))
    states = batch.steps.inputs.reshape(-1, 2)
    jacobian = finite_differences(lambda vector: plan.controller.law(vector).network(states)[:, 0], plan.theta)

    def size(step):
        return np.sqrt(np.mean((step @ jacobian / 0.3) ** 2))

    assert size(estimate.direction) == pytest.approx(1, rel=1e-5)
    assert estimate.direction @ estimate.theta > estimate.theta @ estimate.theta / size(estimate.theta)


def test_natural_gradient_on_parameters_weighs_each_by_its_own_sigma():
    model = unprobed("slpg-parameter", Toy(), backend="env", sigma_per_dimension=True, policy_kwargs={"normalize_obs": False})
    model.sigma_rule.xi.data = th.linspace(-3, 0, model.noise_size, dtype=th.float64)
    estimate, information = one_estimate(model)[2], np.diag(model.sigma**-2)
    expected = np.linalg.solve(information, estimate.theta)
    expected /= np.sqrt(np.mean((expected / model.sigma) ** 2))
    np.testing.assert_allclose(estimate.direction, expected, rtol=1e-9)


def test_a_large_batch_gives_autograds_gradient_on_any_number_of_threads():
    rng, n_samples, sigma = np.random.default_rng(0), 2 * fisher._BACKWARD_CHUNK + 1, np.array([0.5, 2.0])
    policy = randomised(make("gpomdp", Toy(), "MlpPolicy"), 0.1).policy
    inputs, pulls, vector = rng.normal(size=(n_samples, 3)), rng.normal(size=(n_samples, 2)), policy.parameters_to_vector()
    (policy.network(th.tensor(inputs)) * th.tensor(pulls / sigma)).sum().backward()
    expected = np.concatenate([each.grad.ravel() for each in policy.trainable])
    np.testing.assert_allclose(
        fisher.TorchModel(TorchNetwork(policy.network), vector, inputs, sigma).gradient(pulls), expected, 1e-9
    )
    model = DenseModel(policy.controller().network, vector, inputs, Shape(sigma))
    alone = model.gradient(pulls)
    th.set_num_threads(2)
    np.testing.assert_array_equal(model.gradient(pulls), alone)
    np.testing.assert_allclose(alone, expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("gamma", [1.0, 0.9])
@pytest.mark.parametrize("variant", ["pgpe", "gpomdp"])
def test_a_survival_bonus_equal_to_every_reward_leaves_no_gradient(variant, gamma):
    def gradient(bonus):
        env = gym.make("CartPole-v1")  # pays 1 a step
        return one_estimate(make(variant, env, backend="env", gamma=gamma, survival_bonus=bonus, **PLAIN))[2].theta

    assert np.abs(gradient(0)).max() > 0.1
    np.testing.assert_allclose(gradient(1), 0, atol=1e-9)


@given(seeds, st.floats(0.1, 1))
def test_returns_to_go_match_a_naive_sum(seed, gamma):
    rewards = np.random.default_rng(seed).normal(size=(70, 3))
    naive = [sum(gamma**k * rewards[k] for k in range(t, 70)) for t in range(70)]
    from_now = [sum(gamma ** (k - t) * rewards[k] for k in range(t, 70)) for t in range(70)]
    np.testing.assert_allclose(estimators.discounted_sums(rewards, gamma), from_now, atol=1e-12)
    np.testing.assert_allclose(estimators.returns_to_go(rewards, gamma), naive, atol=1e-12)


@given(seeds, st.integers(2, 9), st.booleans())
def test_leave_one_out_matches_a_naive_mean(seed, n, mirrored):
    rng, n_groups = np.random.default_rng(seed), (n + 1) // 2 if mirrored else n
    alive = np.arange(4)[:, None] < rng.integers(1, 5, n)
    values = rng.normal(size=(4, n)) * alive
    result = estimators.leave_one_out(values, alive, n_groups)
    for step, episode in np.ndindex(4, n):
        others = [values[step, e] for e in range(n) if alive[step, e] and e % n_groups != episode % n_groups]
        assert result[step, episode] == pytest.approx((values[step, episode] - np.mean(others or 0)) * alive[step, episode])


def test_elite_keeps_whole_pairs_by_their_better_episode():
    returns = np.array([0.0, 5, 1, 2, 9, 4, 1, 2])
    assert np.flatnonzero(estimators.elite(returns, 4, 0.5)).tolist() == [0, 1, 4, 5]
