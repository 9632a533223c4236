"""SB3's callbacks, logger and monitors, on every back end."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from stable_baselines3.common import callbacks as sb3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import configure
from stable_baselines3.common.monitor import Monitor, load_results
from support import BACKENDS, VARIANTS, make, reacher, record, theta, unprobed
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sb3_pes import PGPE

every_backend = pytest.mark.parametrize("backend", BACKENDS)


def pendulums(n_envs, **kwargs):
    """Episodes of unequal length."""
    return make_vec_env("InvertedPendulum-v5", n_envs, env_kwargs={"max_episode_steps": 40}, **kwargs)


@every_backend
@pytest.mark.parametrize("n_envs", [1, 3])
def test_evaluations_and_checkpoints_come_within_one_iteration(backend, n_envs):
    model = unprobed("pgpe", pendulums(n_envs), backend=backend)
    evaluation = sb3.EvalCallback(
        pendulums(1), n_eval_episodes=1, eval_freq=300 // n_envs, best_model_save_path=".", log_path="."
    )
    run = record(model, 1200, evaluation, sb3.CheckpointCallback(600 // n_envs, ".", "at"))
    assert np.load("evaluations.npz")["timesteps"].tolist() == [300, 600, 900, 1200]
    ends = np.cumsum(np.sum(run.lengths, axis=1))
    assert PGPE.load("at_600_steps").iteration == 1 + np.searchsorted(ends, 600)
    np.testing.assert_array_equal(theta(PGPE.load("at_1200_steps")), theta(model))
    assert Path("best_model.zip").exists()


@every_backend
def test_an_unknown_callback_gets_every_step_and_every_episode(backend):
    class Counter(sb3.BaseCallback):
        def _on_step(self):
            assert self.num_timesteps == 3 * self.n_calls
            returns.extend(
                info["episode"]["r"] for info, done in zip(self.locals["infos"], self.locals["dones"], strict=False) if done
            )
            return True

    returns, model = [], unprobed("gpomdp", make_vec_env(reacher, 3), backend=backend)
    run = record(model, 120, counter := Counter())
    assert counter.n_calls == 40
    np.testing.assert_allclose(returns, np.ravel(run.returns), atol=1e-5)


def test_known_callbacks_skip_idle_steps():
    calls, callback = [], sb3.CheckpointCallback(10**9, ".")
    callback._on_step = lambda: calls.append(1) or True
    unprobed("pgpe", reacher(50), n_episodes=100).learn(50_000, callback)
    assert callback.n_calls == 50_000 and len(calls) == 10


@every_backend
@pytest.mark.parametrize(
    ("callback", "iterations"),
    [
        (lambda: lambda _locals, _globals: False, 1),
        (lambda: sb3.StopTrainingOnMaxEpisodes(10), 3),
        (lambda: sb3.EveryNTimesteps(100, sb3.ConvertCallback(lambda *_: False)), 3),
        (lambda: sb3.EvalCallback(Monitor(reacher()), sb3.StopTrainingOnRewardThreshold(-1e9), eval_freq=70), 2),
    ],
)
def test_callbacks_stop_training(backend, callback, iterations):
    assert unprobed("pes-action", backend=backend).learn(10**4, callback()).iteration == iterations


def test_a_step_that_stops_training_still_reaches_the_later_callbacks():
    stop, later = sb3.ConvertCallback(lambda *_: stop.n_calls < 7), sb3.ConvertCallback(lambda *_: True)
    make("pgpe", backend="env").learn(400, [stop, later])
    assert stop.n_calls == later.n_calls == 7


def test_training_stops_when_evaluations_stop_improving():
    env = Monitor(gym.make("InvertedPendulum-v5", reset_noise_scale=0, max_episode_steps=2))
    callback = sb3.EvalCallback(env, callback_after_eval=sb3.StopTrainingOnNoModelImprovement(2), eval_freq=8)
    assert unprobed("pgpe", env).learn(10**4, callback).iteration == 4


def logged(model, steps, *callbacks, **kwargs):
    model.set_logger(configure(".", ["csv"]))
    run = record(model, steps, *callbacks, **kwargs)
    return run, pd.read_csv("progress.csv") if Path("progress.csv").stat().st_size else []


@every_backend
def test_logged_values(backend):
    run, log = logged(
        make("pes-parameter", backend=backend, sigma_max=1, n_phases=2, stats_window_size=4), 160, log_interval=1
    )
    assert log["train/sigma"].tolist() == [1, 1, 0.5, 0.5] and log["train/phase"].tolist() == [0, 0, 1, 1]
    assert log["time/total_timesteps"].tolist() == [40, 80, 120, 160]
    np.testing.assert_allclose(log["rollout/ep_rew_mean"], np.mean(run.returns, axis=1), atol=1e-5)
    assert (log[["train/gradient_norm", "time/fps"]] > 0).all(axis=None)


@pytest.mark.parametrize(("log_interval", "rows"), [(-1, 21), (50, 4), (0, 0), (None, 0)])
def test_logs_come_at_a_readable_rate(log_interval, rows):
    assert len(logged(unprobed("pgpe"), 8000, log_interval=log_interval)[1]) == rows


def test_log_every_n_timesteps():
    assert logged(make("pgpe"), 400, sb3.LogEveryNTimesteps(100), log_interval=None)[1]["time/total_timesteps"].tolist() == [
        100,
        200,
        300,
        400,
    ]


@pytest.mark.parametrize("variant", VARIANTS)
def test_tensorboard_and_progress_bar(variant, capsys):
    model = make(variant, tensorboard_log="board").learn(400, progress_bar=True)
    events = EventAccumulator(f"board/{type(model).__name__}_1").Reload()
    assert events.Scalars("train/sigma")[-1].step == 400
    assert "400/400" in "".join(capsys.readouterr())


@pytest.mark.parametrize("backend", ["mujoco", "env"])
def test_envs_take_turns_and_their_monitors_count_the_steps(backend):
    venv = make_vec_env(reacher, 3)
    unprobed("gpomdp", venv, backend=backend, n_episodes=2).learn(60)
    assert venv.env_method("get_episode_lengths") == [[10, 10]] * 3
    assert venv.env_method("get_total_steps") == [20] * 3


@every_backend
def test_monitor_files_hold_every_episode_in_time_order(backend):
    run = record(unprobed("gpomdp", pendulums(3, monitor_dir="."), backend=backend), 500)
    table = load_results(".")
    assert sorted(zip(table["r"], table["l"], strict=True)) == sorted(
        zip(np.ravel(run.returns), np.ravel(run.lengths), strict=True)
    )
    assert pd.read_csv("0.monitor.csv", skiprows=1)["t"].is_monotonic_increasing
