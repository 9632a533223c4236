"""The zoo's own commands, with this package's algorithms."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import pytest
import yaml
from stable_baselines3.common.monitor import load_results
from stable_baselines3.common.vec_env import VecNormalize
from support import BACKENDS, ROOT, python, theta, zoo
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sb3_pes import PES, DivergenceError
from sb3_pes.zoo import ALGORITHMS

RUN = Path("logs/pes/Reacher-v5_1")
CONFIG = """\
Reacher-v5:
  policy: LinearPolicy
  n_timesteps: 400
  n_episodes: 4
  env_kwargs: {max_episode_steps: 10}
"""


def train(extra_lines="", flags="", config=CONFIG, algo="pes"):
    Path("config.yml").write_bytes(config if isinstance(config, bytes) else (config + extra_lines).encode())
    zoo("train", f"--algo {algo} --env Reacher-v5 --conf-file config.yml --seed 0 {flags}")
    return ALGORITHMS[algo].load(path) if (path := Path(f"logs/{algo}/Reacher-v5_1/Reacher-v5.zip")).exists() else None


def enjoy(flags="", algo="pes", env="Reacher-v5"):
    zoo("enjoy", f"--algo {algo} --env {env} -f logs --no-render -n 30 {flags}")


def test_the_literal_commands_work_from_any_folder():
    assert "compiled back end" in python("-m", "rl_zoo3.train", "--algo", "pes", "--env", "InvertedPendulum-v5")
    enjoyed = python("-m", "rl_zoo3.enjoy", "--algo", "pes", "--env", "InvertedPendulum-v5", "-f", "logs", "--no-render")
    assert "Episode Reward: 1000.00" in enjoyed


def test_the_hook_is_lazy_and_its_failure_leaves_the_zoo_working():
    code = "import sys; assert not {'torch', 'sb3_pes'} & set(sys.modules); sys.modules['sb3_pes.zoo'] = None; import rl_zoo3"
    assert python("-c", f"{code}; print('ppo' in rl_zoo3.ALGOS, 'pes' in rl_zoo3.ALGOS)").split() == ["True", "False"]


def test_register_does_the_hooks_work_by_hand():
    code = (
        "import sys; sys.meta_path = [each for each in sys.meta_path if type(each).__name__ != '_ZooFinder']; import rl_zoo3"
    )
    code += "; print('pes' in rl_zoo3.ALGOS); import sb3_pes.zoo; sb3_pes.zoo.register(); print('pes' in rl_zoo3.ALGOS)"
    assert python("-c", code).split() == ["False", "True"]


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_the_default_env_trains_and_leaves_the_usual_files(algo, capsys):
    zoo("train", f"--algo {algo} -n 3000 -P -tb board")
    files = {path.name for path in Path(f"logs/{algo}/CartPole-v1_1").iterdir()}
    assert {"0.monitor.csv", "evaluations.npz", "best_model.zip", "CartPole-v1.zip"} <= files
    assert list(Path("board").rglob("events.*"))
    enjoy("-n 600", algo, "CartPole-v1")
    assert "Mean reward" in capsys.readouterr().out


def test_other_algorithms_are_untouched():
    zoo("train", "--algo a2c -n 40")
    assert not Path("logs/a2c/CartPole-v1_1/evaluations.npz").exists()  # the zoo's own rate of 25000 steps


@pytest.mark.parametrize(
    "path", sorted((ROOT / "hyperparams").rglob("*.yml")), ids=lambda path: f"{path.parent.name}/{path.name}"
)
def test_every_shipped_entry_builds_a_model(path):
    entries, algo = yaml.safe_load(path.read_text()), path.stem.split("_")[0]
    assert ("default" in entries) == (path.parent.name != "paper")
    for env_id, entry in entries.items():
        assert path.parent.name == "paper" or "env_kwargs" not in entry, "defaults use the standard horizon"
        settings = {
            key: value for key, value in entry.items() if key not in ("n_timesteps", "n_envs", "env_kwargs", "normalize")
        }
        if str(settings.get("learning_rate")).startswith("lin_"):
            settings["learning_rate"] = settings["learning_rate"][4:]
        ALGORITHMS[algo](env="Pendulum-v1" if env_id == "default" else env_id, **settings)


def test_the_papers_files_are_found_from_any_folder():
    zoo("train", "--algo pes --env Reacher-v5 --conf-file hyperparams/paper/pes_b_action.yml -n 5000")
    model = PES.load(RUN / "Reacher-v5.zip")
    assert (model.exploration, model.baseline, model.n_episodes, model.policy.clip_actions) == ("action", None, 100, False)


@pytest.mark.parametrize(
    ("config", "flags"),
    [
        *((CONFIG + f"  backend: {backend}\n", "") for backend in BACKENDS),
        (CONFIG, "--env-kwargs reward_dist_weight:2"),
        (CONFIG.replace("steps: 10", "steps: 30"), "--env-kwargs max_episode_steps:10"),
        (CONFIG.replace("env_kwargs: ", "env_wrapper:\n    - gymnasium.wrappers.TimeLimit: "), ""),
    ],
)
def test_training_evaluation_logs_and_enjoy_share_the_horizon(config, flags, capsys):
    train(config=config, flags=flags)
    assert load_results(RUN)["l"].tolist() == [10] * 40
    assert (np.load(RUN / "evaluations.npz")["ep_lengths"] == 10).all()
    enjoy()
    assert "Mean episode length: 10.00" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "steps"),
    [
        ("--eval-freq 100", [100, 200, 300, 400]),
        ("-n 1000000", range(50_000, 1_000_001, 50_000)),
        ("-n 1000000 --eval-freq 25000", range(25_000, 1_000_001, 25_000)),
    ],
)
def test_evaluation_is_rare_by_default_and_exact_on_request(flags, steps):
    train("  n_envs: 2\n", f"{flags} --eval-episodes 1 -params n_episodes:{4 if '-n' not in flags else 1000}")
    assert np.load(RUN / "evaluations.npz")["timesteps"].tolist() == list(steps)


def test_a_long_run_has_an_early_evaluation_for_all_plots(monkeypatch):
    monkeypatch.setattr("sb3_pes.zoo.manager._ALL_PLOTS_RANGE", 10_000)
    train("  n_envs: 2\n", "-n 75000 --eval-episodes 1 -params n_episodes:500")
    assert np.load(RUN / "evaluations.npz")["timesteps"].tolist() == [10_000, 25_000, 50_000, 75_000]


@pytest.mark.parametrize("backend", BACKENDS)
def test_enjoy_finds_every_model_and_the_normalisation(backend, capsys):
    model = train(f"  sigma_max: 0.3\n  normalize: true\n  backend: {backend}\n", "--save-freq 200")
    assert f"{backend} back end" in capsys.readouterr().out and not model.policy.normalize_obs
    assert PES.load(RUN / "rl_model_200_steps").iteration == 5
    rewards = []
    for flags in ("", "--load-best", "--load-checkpoint 200", "--stochastic"):
        enjoy(flags)
        out = capsys.readouterr().out
        assert "Loading running average" in out
        rewards.append(next(line for line in out.splitlines() if "Mean reward" in line))
    assert rewards[0] == rewards[1] and len(set(rewards)) == 3


def test_zoo_callbacks_and_a_custom_schedule_from_yaml():
    callbacks = """  callback:
    - rl_zoo3.callbacks.RawStatisticsCallback
    - sb3_pes.DeploymentCallback
    - sb3_pes.SigmaScheduleCallback: {schedule: [0.3, 2e-2]}
"""
    assert train(callbacks, "-tb board", algo="pgpe").sigma == 0.02
    events = next(Path("board").rglob("events.*")).read_bytes()
    assert events.count(b"raw/rollouts/episodic_return") == 40 and events.count(b"deploy/gap") == 2


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_optimize_and_trial_id(algo):
    storage = "--storage sqlite:///study.db --study-name tuning"
    train(flags=f"-optimize --n-trials 2 --n-evaluations 2 --no-optim-plots {storage}", algo=algo)
    trials = optuna.load_study(study_name="tuning", storage="sqlite:///study.db").trials
    assert np.isfinite([trial.value for trial in trials]).all()
    for number, trial in enumerate(trials):
        train(flags=f"--trial-id {number} {storage} -f trial{number}", algo=algo)
        model = ALGORITHMS[algo].load(f"trial{number}/{algo}/Reacher-v5_1/Reacher-v5.zip")
        assert (model.n_episodes, model.lr_schedule(1)) == (2 ** trial.params["n_episodes_pow"], trial.params["learning_rate"])


def test_optimize_respects_bounds_on_sigma():
    train("  sigma_min: 0.05\n  sigma_max: 0.06\n", "-optimize --n-trials 2 --n-evaluations 1 --no-optim-plots", algo="slpg")
    assert len(pd.read_csv(next(Path("logs/slpg").glob("report*.csv")))) == 2


def test_resuming_goes_on_with_the_runs_own_configuration():
    train("  exploration: action\n  normalize: true\n")
    zoo("train", f"--algo pes --env Reacher-v5 -i {RUN}/Reacher-v5.zip")
    assert load_results("logs/pes/Reacher-v5_2")["l"].tolist() == [10] * 40
    PES("LinearPolicy", "Reacher-v5", exploration="action", n_episodes=3, sigma_max=0.5).save("from_python")
    zoo("train", "--algo pes --env Reacher-v5 -i from_python.zip -n 1")
    assert len(load_results("logs/pes/Reacher-v5_3")) == 3


def test_optimize_reports_a_bad_setting_instead_of_pruning():
    with pytest.raises(ValueError, match="gamma"):
        train("  gamma: 7\n", "-optimize --n-trials 2 --no-optim-plots")


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg")
def test_the_plots_read_our_runs(capsys):
    for seed in (1, 2):
        zoo("train", f"--algo pes --env InvertedPendulum-v5 -n 100000 --eval-episodes 2 --seed {seed}")
    zoo("plot_train", "-a pes -e InvertedPendulum-v5 -f logs -w 10")
    zoo("all_plots", "-a pes -e InvertedPendulum-v5 -f logs -o results --no-display")
    assert pd.read_pickle("results.pkl")["InvertedPendulum-v5"]["PES-logs"]["timesteps"].tolist() == [
        25_000,
        50_000,
        75_000,
        100_000,
    ]
    zoo("plot_from_file", "-i results.pkl -o plot --skip-timesteps")
    assert "InvertedPendulum-v5" in capsys.readouterr().out


@pytest.mark.expensive
def test_record_video():
    zoo("train", "--algo pes --env Pendulum-v1 -n 1 --env-kwargs g:5.0")
    python("-m", "rl_zoo3.record_video", "--algo", "pes", "--env", "Pendulum-v1", "-f", "logs", "-n", "5")
    assert next(Path("logs").rglob("*.mp4")).stat().st_size > 1000


def test_ctrl_c_leaves_a_model_that_goes_on():
    Path("config.yml").write_text(
        CONFIG + "  natural_gradient: false\n  sigma_max: 1\n  n_phases: 1e6\n  iterations_per_phase: 3\n"
    )
    arguments = "--algo pes --env Reacher-v5 --conf-file config.yml"
    command = [sys.executable, "-u", "-m", "rl_zoo3.train", *arguments.split(), "-n", "1000000000", "--log-interval", "50"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler)
    ) as process:
        next(line for line in process.stdout if "iterations  " in line)
        time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=60)
    done = PES.load(RUN / "Reacher-v5.zip").iteration
    zoo("train", f"{arguments} -i {RUN}/Reacher-v5.zip")
    resumed = PES.load("logs/pes/Reacher-v5_2/Reacher-v5.zip")
    assert done >= 50 and resumed.iteration == done + 10
    assert resumed.sigma == 1 / ((done + 9) // 3 + 1)
    assert resumed.get_parameters()["policy.optimizer"]["state"][0]["step"] == done + 10


def test_a_diverged_run_is_saved_at_its_last_good_theta(monkeypatch):
    estimate = PES._estimate

    def fail_later(model, *arguments):
        if model.iteration == 3:
            raise DivergenceError("NaN")
        return estimate(model, *arguments)

    monkeypatch.setattr(PES, "_estimate", fail_later)
    with pytest.raises(DivergenceError):
        train()
    assert PES.load(RUN / "Reacher-v5.zip").iteration == 3


TYPED = (
    CONFIG.replace("400", "4e2").replace("episodes: 4", "episodes: 4.0") + "  learning_rate: 1e-1\n  sigma_max: 2E-1  # σ\n"
)


@pytest.mark.parametrize(
    "content", [TYPED.encode(), TYPED.replace("\n", "\r\n").encode("utf-8-sig")], ids=["1e-1", "CRLF and BOM"]
)
def test_files_as_people_type_them(content):
    typed = theta(train(config=content))
    train("  learning_rate: 0.1\n  sigma_max: 0.2\n", "-f clean")
    np.testing.assert_array_equal(typed, theta(PES.load("clean/pes/Reacher-v5_1/Reacher-v5.zip")))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("", "YAML mapping"),
        (TYPED.encode("utf-16"), "config.yml.*UTF-8"),
        ("n_timesteps: 100\n", "env id or 'default'"),
        (CONFIG.replace("400", "lots"), "n_timesteps.*lots"),
        (CONFIG + "  learning_rate: 0,1\n", "learning_rate.*0,1"),
        (CONFIG + "  sigma: 1\n", "sigma"),
        (CONFIG + "  n_episodes: 8\n", "'n_episodes' is given twice"),
    ],
)
def test_a_bad_file_names_the_cause(config, message):
    with pytest.raises((ValueError, TypeError), match=message):
        train(config=config)


def test_sigterm_saves_the_run_even_where_ctrl_c_is_ignored():
    command = [sys.executable, "-u", "-m", "rl_zoo3.train", "--algo", "pes", "--env", "Reacher-v5", "-n", "2000000000"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_IGN)
    ) as process:
        next(line for line in process.stdout if "iterations  " in line)
        process.terminate()
        process.communicate(timeout=60)
    assert PES.load(RUN / "Reacher-v5.zip").iteration > 0


def test_enjoy_plays_a_checkpoint_with_its_own_statistics(monkeypatch):
    train("  normalize: true\n", "--save-freq 200 -n 2000")
    envs, reset = [], VecNormalize.reset
    monkeypatch.setattr(VecNormalize, "reset", lambda env: envs.append(env) or reset(env))
    enjoy("--load-checkpoint 400"), enjoy()
    assert [round(env.obs_rms.count) for env in envs] == [400, 2000]


@pytest.mark.parametrize("change", ["policy:'MlpPolicy'", "policy_kwargs:dict(with_bias=False)"])
def test_resuming_refuses_another_policy_and_leaves_no_folder(change):
    train()
    with pytest.raises(ValueError, match="can't change the policy"):
        zoo("train", f"--algo pes --env Reacher-v5 -i {RUN}/Reacher-v5.zip -params {change}")
    assert list(RUN.parent.iterdir()) == [RUN]


def test_resuming_records_the_models_policy_counts_on_and_starts_a_rate_again():
    PES("MlpPolicy", "Reacher-v5", policy_kwargs={"net_arch": [2]}, sigma_max=0.1).learn(1600).save("start")
    zoo("train", "--algo pes --env Reacher-v5 -i start.zip -n 1600 -tb board -params learning_rate:'lin_0.4'")
    rates = EventAccumulator(str(next(Path("board").rglob("events.*")))).Reload().Scalars("train/learning_rate")
    assert [(each.step, round(each.value, 3)) for each in rates] == [(2400, 0.4), (3200, 0.2)]
    assert "MlpPolicy" in (RUN / "Reacher-v5/config.yml").read_text()
