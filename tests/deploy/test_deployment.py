"""`evaluate_deployment`, `DeploymentCallback` and `sb3-pes evaluate`."""

import json

import gymnasium as gym
import numpy as np
import pytest
from lqr import Regulator, exact_return
from scipy import stats
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import load_results
from stable_baselines3.common.vec_env import VecNormalize
from support import BACKENDS, EXPLORATIONS, RAW, Toy, make, reacher, theta, unprobed, zoo

from sb3_pes import PGPE, DeploymentCallback, evaluate_deployment, make_batched_env
from sb3_pes.cli import main
from sb3_pes.deploy.report import Interval


@pytest.mark.parametrize("exploration", EXPLORATIONS)
def test_intervals_hold_the_exact_values(exploration):
    gain, model = np.array([-0.3, -0.8]), make(f"slpg-{exploration}", Regulator(1), sigma_init=0.3, policy_kwargs=RAW)
    model.policy.load_from_vector(gain)
    report = evaluate_deployment(model, Regulator(4000), 4000)
    clean, noisy = exact_return(gain), exact_return(gain, 0.3, exploration)
    for interval, exact in [
        (report.deterministic_return, clean),
        (report.stochastic_return, noisy),
        (report.gap, clean - noisy),
    ]:
        assert interval.low < exact < interval.high
    assert report.gap.low > 0 and report.worst_return < 5 * clean


def test_the_interval_is_students():
    values = np.array([1.0, 2.0, 4.0, 9.0])
    interval = Interval.of(values)
    assert (interval.low, interval.high) == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())


def test_saturation_counts_the_noise_free_actions_at_a_bound():
    model = make("gpomdp", Toy(), sigma=5, policy_kwargs={"with_bias": True})
    model.policy.load_from_vector([0] * 6 + [7, 0.5])
    report = evaluate_deployment(model, Toy(), 3)
    assert (report.saturated_share, report.worst_return) == (0.5, -5 * 0.5**2 / 2)
    assert evaluate_deployment(make("pgpe", "CartPole-v1"), "CartPole-v1", 2).saturated_share is None


def test_the_models_own_vec_normalize_statistics_are_used():
    venv, fresh = (VecNormalize(make_vec_env(reacher)) for _ in range(2))
    model = make("pgpe", venv).learn(200)
    expected = evaluate_deployment(model, venv, 4)
    model.save("model")
    assert evaluate_deployment(PGPE.load("model"), reacher(), 4) == evaluate_deployment(model, fresh, 4) == expected
    assert venv.obs_rms.count == pytest.approx(200, abs=0.01)
    raw = make("pgpe", policy_kwargs=RAW).learn(200)
    assert evaluate_deployment(raw, venv, 4) == evaluate_deployment(raw, reacher(), 4)


def test_a_batched_env_is_evaluated_on_the_real_one():
    venv = make_batched_env("Reacher-v5", 4)
    evaluate_deployment(make("pgpe"), venv, 2)
    assert venv.envs[0].unwrapped.data.time == pytest.approx(1.0)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("variant", ["pes-action", "pes-parameter"])
def test_the_callback_reports_each_phase_and_changes_nothing(variant, backend):
    watched = unprobed(
        variant, make_vec_env(reacher, monitor_dir="."), backend=backend, n_phases=3, learning_rate=0.001
    ).learn(240, callback := DeploymentCallback())
    assert [entry["iteration"] for entry in callback.history] == [2, 4, 6]
    assert callback.history[0]["gap"] > callback.history[-1]["gap"] > 0
    np.testing.assert_array_equal(
        theta(watched), theta(unprobed(variant, backend=backend, n_phases=3, learning_rate=0.001).learn(240))
    )
    assert len(load_results(".")) == 24


@pytest.mark.parametrize(("variant", "settings"), [("pes-action", {"n_phases": 100}), ("slpg-action", {})])
def test_the_callbacks_cost_is_bounded(variant, settings):
    unprobed(variant, **settings).learn(4000, callback := DeploymentCallback(max_evaluations=4))
    assert [entry["iteration"] for entry in callback.history] == [25, 50, 75, 100]


def test_the_command_evaluates_a_run_on_its_own_env(capsys):
    zoo(
        "train",
        "--algo slpg --env InvertedPendulum-v5 -n 100000 --seed 0 --env-kwargs max_episode_steps:30 -params normalize:True",
    )
    capsys.readouterr()
    assert main(["evaluate", "logs/slpg/InvertedPendulum-v5_1", "-n", "5", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["deterministic_return"]["mean"] == 30
    assert main(["evaluate", "logs/slpg/InvertedPendulum-v5_1", "-n", "5", "--best"]) == 0
    assert "J_D, noise off" in capsys.readouterr().out
    assert main(["evaluate", "logs"]) == 2
    assert "not a zoo run folder" in capsys.readouterr().err


def test_other_algorithms_are_refused():
    with pytest.raises(TypeError, match="got PPO"):
        evaluate_deployment(PPO("MlpPolicy", "Pendulum-v1"), "Pendulum-v1")
    with pytest.raises(TypeError, match="got PPO"):
        PPO("MlpPolicy", "Pendulum-v1").learn(1, DeploymentCallback())


def test_an_env_with_other_spaces_is_refused():
    with pytest.raises(ValueError, match="spaces do not match"):
        evaluate_deployment(make("pgpe"), gym.make("Swimmer-v5"))
