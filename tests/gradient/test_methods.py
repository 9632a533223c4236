"""Other noises, HARPG, plain ascent on ξ and several starts, against closed forms."""

import gymnasium as gym
import numpy as np
import pytest
from lqr import Regulator, exact_return
from regulator import PlainRegulator
from scipy import stats
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from support import EXPLORATIONS, PLAIN, RAW, make, one_estimate, record, theta
from test_estimators import GAIN, SIGMA, finite_differences, sampled_gradients

from sb3_pes import PES, SLPG, DivergenceError
from sb3_pes.gradient import harpg
from sb3_pes.policy.white_noise import NOISES


def assert_unbiased(samples, exact):
    error = np.std(samples, axis=0, ddof=1) / np.sqrt(len(samples))
    assert (np.abs(np.mean(samples, axis=0) - exact) < 4 * error).all()
    assert np.linalg.norm(error) < 0.1 * np.linalg.norm(exact), "too noisy to tell"


DENSITIES = {
    "gaussian": stats.norm(),
    "logistic": stats.logistic(scale=3**0.5 / np.pi),
    "student_t": stats.t(5, scale=0.6**0.5),
}


@pytest.mark.parametrize("backend", ["compiled", "env"])
@pytest.mark.parametrize("name", NOISES)
def test_each_noise_has_its_density_and_its_score(name, backend):
    density, points = DENSITIES[name], np.linspace(-4, 4, 9)
    slopes = (density.logpdf(points - 1e-6) - density.logpdf(points + 1e-6)) / 2e-6
    np.testing.assert_allclose(NOISES[name].score(points), slopes, atol=1e-6)
    model = make("gpomdp", "Pendulum-v1", noise=name, backend=backend, sigma=0.1, n_episodes=50)
    predicted = model.predict(np.zeros((10_000, 3)))[0] / 0.1
    on_theta = one_estimate(make("pgpe", "Pendulum-v1", "MlpPolicy", noise=name, sigma=0.1, policy_kwargs=RAW))[0].theta_noise[
        :2
    ]
    for draws in (one_estimate(model)[1].steps.noise, predicted, on_theta):
        assert density.var() == pytest.approx(1) and stats.kstest(draws.ravel(), density.cdf).pvalue > 0.001


@pytest.mark.parametrize("name", ["logistic", "student_t"])
def test_other_action_noises_give_the_exact_gradient(name):
    # The return of a regulator depends only on the noise's variance.
    exact = finite_differences(lambda x: exact_return(x[:2], np.exp(x[2])), np.r_[GAIN, np.log(SIGMA)])
    assert_unbiased(sampled_gradients("action", noise=name, baseline="fitted"), exact)


class Bowl(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Box(-np.inf, np.inf, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), -(float(action[0] - 1) ** 2), True, False, {}


@pytest.mark.parametrize("name", NOISES)
def test_parameter_noises_give_the_exact_gradient(name):
    # J = −(θ − 1)² − σ²
    model = make("pgpe", Bowl(), noise=name, sigma=0.7, n_episodes=4000, policy_kwargs=RAW, mirrored=False)
    estimates = [one_estimate(model)[2] for model.iteration in range(30)]
    assert_unbiased([[*each.theta, *each.log_sigma] for each in estimates], [2, -2 * 0.7**2])


def test_plain_ascent_on_xi_follows_its_schedule(monkeypatch):
    settings = {"sigma_optimizer": "SGD", "sigma_learning_rate": lambda remaining: 0.2 * remaining, "sigma_init": 1.0}
    model = make("slpg-action", Bowl(), n_episodes=50_000, policy_kwargs=RAW, learning_rate=0, **settings)
    expected = [1.0]
    for step in range(4):
        expected.append(expected[-1] * np.exp(0.2 * (1 - step / 4) * -2 * expected[-1] ** 2))
    np.testing.assert_allclose([*record(model, 200_000).sigmas, model.sigma], expected, rtol=0.03)
    model.save("model")
    monkeypatch.setattr("sb3_pes.algorithms.pickles.sys.version_info", (3, 99))
    assert SLPG.load("model").sigma_learning_rate(0.25) == pytest.approx(0.05)


def test_a_step_that_would_ruin_sigma_is_refused_and_the_run_can_go_on():
    model = make("slpg-action", Bowl(), n_episodes=50, sigma_optimizer="SGD", sigma_learning_rate=1e3, sigma_init=1.0)
    with pytest.raises(DivergenceError, match="sigma_learning_rate=1000 is too large"):
        model.learn(500)
    assert model.sigma == 1 and not theta(model).any()
    model.sigma_learning_rate = 0.1
    assert 0.3 < model.learn(500).sigma < 1


@pytest.mark.parametrize("bounds", [{}, {"sigma_min": 0.1, "sigma_max": 2.0}, {"sigma_per_dimension": True}])
def test_a_learned_sigma_can_be_set_within_its_bounds(bounds):
    model = make("slpg-parameter", Bowl(), **bounds)
    model.sigma = 0.7
    np.testing.assert_allclose(model.sigma, 0.7)
    with pytest.raises(ValueError, match="sigma must be"):
        model.sigma = bounds.get("sigma_max", 0)


@pytest.mark.parametrize(("name", "value"), [("baseline", "critic"), ("harpg", True)])
def test_settings_that_are_assigned_later_must_fit_together_too(name, value):
    model = make("pgpe", Bowl(), policy_kwargs=RAW)
    setattr(model, name, value)
    with pytest.raises(ValueError, match=f"{name}={value!r} needs"):
        model.learn(10)


@pytest.mark.parametrize(("exploration", "noise"), [("action", "gaussian"), ("action", "logistic"), ("parameter", "gaussian")])
def test_the_hessian_product_is_the_closed_forms(exploration, noise):
    sigma, vector = 0.5 if exploration == "action" else 0.2, np.array([0.6, -0.8])

    def gradient(gain):
        return finite_differences(lambda each: exact_return(each, sigma, exploration), gain, 1e-4)

    settings = {"n_episodes": 30_000, "sigma_max": sigma, "policy_kwargs": RAW, "noise": noise, "natural_gradient": False}
    model, samples = make(f"pes-{exploration}", PlainRegulator(), mirrored=False, **settings), []
    model.policy.load_from_vector(GAIN)
    for model.iteration in range(40):
        plan, batch, _ = one_estimate(model)
        samples.append(model._exploration().hessian_product(GAIN, plan, batch, model.noise_shape(None).times(sigma), vector))
    assert_unbiased(samples, (gradient(GAIN + 1e-3 * vector) - gradient(GAIN - 1e-3 * vector)) / 2e-3)


def test_momentum_follows_a_quadratics_gradient_exactly_and_starts_again_with_sigma():
    hessian, momentum = np.array([[-2.0, 1.0], [1.0, -3.0]]), None
    for point in np.random.default_rng(0).normal(size=(5, 2)):
        momentum = harpg.advance(momentum, 1.0, point, hessian @ point, lambda _, step: hessian @ step, 0.3)
        np.testing.assert_allclose(momentum["direction"], hessian @ point)
    assert harpg.weight(momentum) == 2 / 6 and harpg.advance(momentum, 0.5, point, point, None, 0.3)["count"] == 0


@pytest.mark.parametrize("exploration", EXPLORATIONS)
def test_pes_with_harpg_learns_counts_both_batches_and_resumes(exploration):
    settings = PLAIN | {"baseline": "leave_one_out", "policy_kwargs": RAW | {"optimizer_class": "SGD"}, "learning_rate": 0.003}
    model = make(
        f"pes-{exploration}",
        Regulator(100),
        n_episodes=100,
        sigma_max=0.3,
        n_phases=2,
        iterations_per_phase=30,
        harpg=True,
        **settings,
    )
    model.learn(118_000).save("model")
    assert model.iteration == 60 and exact_return(theta(model)) > 0.6 * exact_return(np.zeros(2))
    loaded = PES.load("model", Regulator(100))
    np.testing.assert_array_equal(*(theta(each.learn(4000, reset_num_timesteps=False)) for each in (model, loaded)))
    with pytest.raises(ValueError, match="natural_gradient=False"):
        make("gpomdp", harpg=True)


class TwoHills(Bowl):
    """From the valley at zero, two plateaus are equally steep to climb."""

    def step(self, action):
        height = min(abs(action[0]), 4 if action[0] > 0 else 1) + 0.02 * self.np_random.normal()
        return np.ones(1, np.float32), float(height), True, False, {}


@pytest.mark.expensive
def test_several_starts_find_the_higher_hill_within_the_same_steps():
    def tops(n_starts):
        settings = {"sigma": 0.2, "learning_rate": 1, "policy_kwargs": RAW, "n_episodes": 16, "n_starts": n_starts}
        settings["mirrored"] = False  # in the valley, a pair would cancel exactly
        models = [make("pgpe", TwoHills(), seed=seed, **settings).learn(6400) for seed in range(6)]
        assert {(model.num_timesteps, model.iteration) for model in models} == {(6400, 400)}
        return [theta(model)[0] > 1 for model in models]

    assert all(tops(8)) and not all(tops(1))


def test_a_race_that_is_saved_half_way_goes_on_with_all_its_starts():
    model = make("pgpe", TwoHills(), sigma=0.3, n_starts=4)
    model.learn(4000, callback=lambda *_: model.num_timesteps < 100).save("model")
    loaded = type(model).load("model", TwoHills())
    assert len(loaded._race["rivals"]) == 3
    np.testing.assert_array_equal(*(theta(each.learn(3900, reset_num_timesteps=False)) for each in (model, loaded)))


def test_a_race_goes_the_same_way_however_often_learn_returns():
    whole, pieces = (make("pgpe", TwoHills(), learning_rate=0.5, sigma=0.3, n_starts=4, mirrored=False) for _ in "ab")
    whole.learn(14 * 4)
    for _ in range(14):
        pieces.learn(4, reset_num_timesteps=False)
    assert whole.iteration == pieces.iteration == 14
    np.testing.assert_array_equal(
        *([start["outcome"]["return"] for start in each._race["rivals"]] for each in (whole, pieces))
    )
    np.testing.assert_array_equal(theta(whole), theta(pieces))


@pytest.mark.parametrize("last_iteration", [5, 6])
def test_a_callback_that_stops_a_race_keeps_the_controller_that_it_saw(last_iteration):
    def stop(*_):
        seen.append(theta(model))
        return model.iteration < last_iteration

    model, seen = make("pgpe", TwoHills(), sigma=0.3, n_starts=4, mirrored=False), []
    np.testing.assert_array_equal(theta(model.learn(4000, stop)), seen[-1])


def test_waiting_starts_keep_their_gains_while_a_vec_normalize_learns():
    model = make("pgpe", VecNormalize(make_vec_env("Pendulum-v1")), learning_rate=0, sigma=0.1, n_starts=4)
    model.policy.set_gains([[1, -2, -0.5]])
    np.testing.assert_allclose(np.append(*model.learn(40_000).policy.gains()), [1, -2, -0.5, 0], atol=1e-9)


def test_a_race_ends_on_its_leader_under_ctrl_c_and_gives_way_to_the_users_theta():
    def interrupt(*_):
        if model.iteration == 14:
            raise KeyboardInterrupt
        return True

    model = make("pgpe", TwoHills(), sigma=0.3, n_starts=4, mirrored=False, policy_kwargs=RAW)
    with pytest.raises(KeyboardInterrupt):
        model.learn(4000, interrupt)
    assert model._outcome["return"] > max(start["outcome"]["return"] for start in model._race["rivals"])
    model.policy.set_gains([[-50]])
    assert theta(model.learn(40))[0] < -45
