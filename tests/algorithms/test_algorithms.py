"""The four algorithms: how they reduce to each other, their σ rules, and that they learn."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from lqr import OPTIMAL_RETURN, Regulator, exact_return
from stable_baselines3.common.env_util import make_vec_env
from support import BACKENDS, EXPLORATIONS, PLAIN, RAW, VARIANTS, make, one_estimate, plain_returns, reacher, record, theta

from sb3_pes import SigmaScheduleCallback

FIXED = {"action": "gpomdp", "parameter": "pgpe"}


@pytest.mark.parametrize("exploration", EXPLORATIONS)
def test_one_phase_pes_is_its_fixed_sigma_algorithm(exploration):
    pes = make(f"pes-{exploration}", sigma_max=0.2, n_phases=1).learn(400)
    assert theta(pes).any()
    np.testing.assert_array_equal(theta(pes), theta(make(FIXED[exploration], sigma=0.2).learn(400)))


@pytest.mark.parametrize("exploration", EXPLORATIONS)
def test_fixed_sigma_algorithm_plus_the_callback_is_pes(exploration):
    schedule = {"sigma_exponent": 0.7, "n_phases": 4}
    driven = make(FIXED[exploration]).learn(400, SigmaScheduleCallback(**schedule))
    np.testing.assert_array_equal(theta(driven), theta(make(f"pes-{exploration}", **schedule).learn(400)))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("variant", ["pes-action", "slpg-parameter"])
def test_a_seed_repeats_a_run_on_any_number_of_threads(variant, backend):
    def run(seed, threads):
        th.set_num_threads(threads)
        n_episodes = 256 if backend == "compiled" else 8
        return theta(
            make(variant, reacher(50), backend=backend, seed=seed, n_episodes=n_episodes, max_iterations=3).learn(10**9)
        )

    np.testing.assert_array_equal(run(1, threads=1), run(1, threads=2))
    assert not np.array_equal(run(1, threads=1), run(2, threads=1))


def test_the_papers_update_is_adam_on_the_estimate():
    model = make("pes-action", learning_rate=0.01, sigma_max=1, n_phases=2, iterations_per_phase=1, policy_kwargs=RAW, **PLAIN)
    expected, first, second = theta(model), 0, 0
    for step, sigma in enumerate([1.0, 0.5, 0.5], start=1):
        model.sigma = sigma
        gradient = one_estimate(model)[2].theta
        first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
        expected = expected + 0.01 * first / (1 - 0.9**step) / (np.sqrt(second / (1 - 0.999**step)) + 1e-8)
        np.testing.assert_allclose(theta(model.learn(1)), expected, rtol=1e-10)


def test_any_torch_optimiser_works():
    options = RAW | {"optimizer_class": "RMSprop", "optimizer_kwargs": {"alpha": 0.75}}
    model = make("pgpe", learning_rate=0.01, natural_gradient=False, policy_kwargs=options).learn(1)
    np.testing.assert_allclose(np.abs(theta(model)), 0.01 / np.sqrt(1 - 0.75), rtol=1e-3)


def test_slpg_stays_within_its_bounds():
    sigmas = record(make("slpg-action", sigma_min=0.2, sigma_max=0.6, sigma_learning_rate=1.0, n_episodes=64), 40_000).sigmas
    assert 0.2 <= min(sigmas) < 0.21 and max(sigmas) < 0.6


def test_slpg_lowers_sigma_only_where_noise_costs():
    class OneCostlyAction(gym.Wrapper):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, action[1] ** 2 - action[0] ** 2, *rest

    model = make("slpg-action", OneCostlyAction(reacher(2)), sigma_init=0.3, sigma_per_dimension=True, n_episodes=32).learn(
        2000
    )
    assert model.sigma[0] < 0.25 and model.sigma[1] > 0.35


@pytest.mark.parametrize("exploration", EXPLORATIONS)
def test_pes_reaches_the_regulators_optimum_within_one_percent(exploration):
    model = make(f"pes-{exploration}", Regulator(100), n_episodes=100, policy_kwargs=RAW).learn(200_000)
    assert exact_return(theta(model)) == pytest.approx(OPTIMAL_RETURN, rel=0.01)


@pytest.mark.parametrize("variant", VARIANTS)
def test_defaults_solve_inverted_pendulum(variant):
    algorithm, settings = VARIANTS[variant]
    model = algorithm("LinearPolicy", "InvertedPendulum-v5", seed=0, **settings).learn(2_000_000)
    assert plain_returns(model, gym.make("InvertedPendulum-v5"), range(3)).tolist() == [1000] * 3


@pytest.mark.parametrize("variant", VARIANTS)
def test_default_steps_ignore_the_rewards_scale_and_offset(variant):
    def run(scale, offset):
        env = make_vec_env(lambda: gym.wrappers.TransformReward(reacher(), lambda reward: scale * reward + offset))
        return theta(make(variant, env, n_episodes=8).learn(800))

    np.testing.assert_allclose(run(1000, 0), run(1, 0), rtol=1e-4, atol=1e-6)
    np.testing.assert_allclose(run(1, 50), run(1, 0), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("variant", VARIANTS)
def test_defaults_ignore_the_actions_units(variant):
    def run(unit):
        env = gym.wrappers.RescaleAction(reacher(), np.float32(-unit), np.float32(unit))
        return theta(make(variant, env, n_episodes=8).learn(400)) / unit

    np.testing.assert_allclose(run(1024), run(1), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("gamma", [1.0, 0.9])
@pytest.mark.parametrize("variant", ["pgpe", "gpomdp"])
def test_survival_bonus_is_left_out_of_the_update_only(variant, gamma):
    def run(offset, **kwargs):
        env = gym.wrappers.TransformReward(gym.make("InvertedDoublePendulum-v5"), lambda reward: reward + offset)
        model = make(variant, env, gamma=gamma, max_iterations=3, **kwargs)
        return record(model, 10**6), theta(model)

    (logged, with_option), (shifted, by_hand) = run(0, survival_bonus=10), run(-10)
    np.testing.assert_allclose(with_option, by_hand, rtol=1e-6)
    np.testing.assert_allclose(logged.returns, np.array(shifted.returns) + 10 * np.array(shifted.lengths))


@pytest.mark.parametrize("variant", ["pgpe", "gpomdp"])
def test_a_warm_start_keeps_its_meaning(variant):
    model, observation = make(variant, "InvertedPendulum-v5", learning_rate=0), np.array([0.1, 0.01, -0.1, 0.2])
    model.policy.load_from_vector([0.5, 6, 1, 1])
    assert model.learn(5000).predict(observation, deterministic=True)[0] == pytest.approx(0.05 + 0.06 - 0.1 + 0.2)


def test_mirrored_pairs_share_a_reset_and_oppose_their_noise():
    model = make("gpomdp", mirrored=True, n_episodes=6)
    steps = one_estimate(model)[1].steps
    np.testing.assert_array_equal(steps.inputs[0, :3], steps.inputs[0, 3:])
    np.testing.assert_array_equal(steps.noise[:, :3], -steps.noise[:, 3:])
    assert not np.array_equal(steps.inputs[0, 0], steps.inputs[0, 1])


def test_observation_statistics_are_those_of_the_observations_seen():
    seen = []

    class Watch(gym.ObservationWrapper):
        def observation(self, observation):
            seen.append(observation)
            return observation

    model = make("pgpe", Watch(reacher()), sigma=0.1, n_episodes=12).learn(120)
    acted_on = np.reshape(seen[-12 * 11 :], (12, 11, -1))[:, :10].reshape(120, -1)
    statistics = model.policy.statistics.seen()
    np.testing.assert_allclose([statistics.mean, statistics.var], [acted_on.mean(axis=0), acted_on.var(axis=0)], atol=1e-12)
