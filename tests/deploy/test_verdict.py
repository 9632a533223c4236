"""Success rates, baselines, pictures and sweeps, against plain loops over Gymnasium."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import plants
import pytest
from matplotlib.image import imread
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from support import make, zoo

from sb3_pes import evaluate_deployment
from sb3_pes.cli import main

SEEDS = np.random.default_rng([0]).integers(2**31, size=6).tolist()


def with_gains(env_id, gains, offsets=None, **policy_kwargs):
    model = make("pgpe", env_id, policy_kwargs=policy_kwargs)
    model.policy.set_gains(gains, offsets)
    return model


def lqr():
    return with_gains("Quadrotor-v0", *plants.GAINS["Quadrotor-v0"])


@pytest.mark.parametrize("n_envs", [1, 4])
@pytest.mark.parametrize(("name", "function"), [("Servo-v0", plants.pid), ("Stock-v0", plants.base_stock)])
def test_a_function_with_a_state_is_played_from_the_models_resets(name, function, n_envs):
    model = make("pgpe", name)
    report = evaluate_deployment(model, make_vec_env(name, n_envs), 6, baseline=function)
    ours, theirs = plants.score(model, gym.make(name), SEEDS), plants.play(function, gym.make(name), SEEDS)
    assert (report.deterministic_return.mean, report.baseline_return.mean) == pytest.approx((ours, theirs))
    assert report.improvement.mean == pytest.approx(ours - theirs) and report.success_rate is None and "worse" in str(report)


def test_a_model_as_the_baseline_and_the_success_rate():
    report = evaluate_deployment(lqr(), "Quadrotor-v0", 6, baseline=make("pgpe", "Quadrotor-v0"))
    assert (report.success_rate, report.baseline_success_rate) == (1, 0) and report.improvement.low > 0
    np.testing.assert_allclose(report.gains["K"], plants.GAINS["Quadrotor-v0"][0])
    ppo = PPO("MlpPolicy", "Quadrotor-v0", device="cpu")
    theirs = evaluate_deployment(lqr(), "Quadrotor-v0", 6, baseline=ppo).baseline_return.mean
    assert theirs == pytest.approx(plants.score(ppo, gym.make("Quadrotor-v0"), SEEDS))


def test_a_sweep_over_an_argument():
    model = with_gains("Pendulum-v1", [[0, -5, -1]])
    report = evaluate_deployment(model, "Pendulum-v1", 6, sweep={"g": np.array([1.0, 20.0])})
    expected = [plants.score(model, gym.make("Pendulum-v1", g=g), SEEDS) for g in (1, 20)]
    assert [point.deterministic_return.mean for point in report.sweep] == pytest.approx(expected)
    assert json.loads(json.dumps(report.to_dict()))["sweep"][1]["value"] == 20


def test_a_sweep_over_an_argument_keeps_edits_to_the_env_and_its_model():
    model, env = with_gains("InvertedPendulum-v5", [[0.5, 3, 1, 0.3]]), gym.make("InvertedPendulum-v5")
    env.unwrapped.init_qpos[1], env.unwrapped.model.opt.gravity[0] = 0.1, 3
    report = evaluate_deployment(model, env, 4, sweep={"reset_noise_scale": [0.01, 0.1], "max_episode_steps": [2]})
    same, other, short = (point.deterministic_return.mean for point in report.sweep)
    assert same == report.deterministic_return.mean != other and short == 2


def test_a_controller_that_never_succeeds_does_not_work():
    assert not evaluate_deployment(make("pgpe", "Quadrotor-v0"), "Quadrotor-v0", 2, sweep={"dt": [0.01]}).sweep[0].works


def test_wrappers_that_could_mislead_are_named():
    model = make("pgpe", wrapped := gym.wrappers.TransformAction(gym.make("Servo-v0"), lambda action: -action, None))
    with pytest.warns(UserWarning, match="baseline is played behind TransformAction"):
        evaluate_deployment(model, wrapped, 2, baseline=plants.pid)
    with pytest.warns(UserWarning, match="TransformAction, which this env lacks"):
        evaluate_deployment(model, "Servo-v0", 2)


def test_a_sweep_holds_an_attribute_that_reset_draws_and_leaves_the_env_alone():
    env = gym.make("Quadrotor-v0")
    report = evaluate_deployment(lqr(), env, 6, sweep={"frame.mass": [0.8, 1.6], "dt": [0.2]})
    assert [point.works for point in report.sweep] == [True, False, False] and "frame.mass = 1.6   FAILS" in str(report)
    assert env.unwrapped.frame.mass < 0.86 and env.unwrapped.dt == 0.02


def test_a_sweep_that_changes_nothing_says_so():
    with pytest.warns(UserWarning, match="No value of screen_dim"):
        evaluate_deployment(make("pgpe", "Pendulum-v1"), "Pendulum-v1", 2, sweep={"screen_dim": [1, 2]})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sweep": {"frame.mas": [1]}}, "no argument or attribute 'frame.mas'"),
        ({"sweep": {"dt": 1}}, "map a name to its values"),
        ({"baseline": lambda observation, state: np.zeros(2)}, "must return the pair"),
        ({"baseline": lambda observation, state: (0.0, None)}, "doesn't fit"),
        ({"baseline": "pid"}, "must be a model, or a function"),
    ],
)
def test_slips_are_named(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        evaluate_deployment(lqr(), "Quadrotor-v0", 2, **arguments)


def test_the_command_gives_it_all_for_a_run_with_memory(capsys):
    Path("servo.yml").write_text("Servo-v0: {policy: LinearPolicy, n_timesteps: 1e6, policy_kwargs: {memory: pid}}")
    zoo("train", "--algo pes --env Servo-v0 --gym-packages plants --conf-file servo.yml --seed 0")
    zoo("enjoy", "--algo pes --env Servo-v0 --gym-packages plants -f logs --no-render -n 400")
    assert "Mean reward" in capsys.readouterr().out
    arguments = "evaluate logs/pes/Servo-v0_1 -n 10 --baseline plants:pid --picture servo.png --sweep load 0 -0.5 --json"
    assert main(arguments.split()) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["improvement"]["mean"] > -2 and len(report["gains"]["K"][0]) == 4
    assert [point["works"] for point in report["sweep"]] == [True, False]
    colours = {tuple(each) for each in (255 * imread("servo.png")[..., :3]).round().reshape(-1, 3).tolist()}
    assert {(0x00, 0x72, 0xB2), (0xD5, 0x5E, 0x00)} <= colours
