"""`sb3-pes study` and `sb3-pes reproduce`."""

import contextlib
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from support import reacher, theta, zoo

from sb3_pes import PES, evaluate_deployment
from sb3_pes.cli import main
from sb3_pes.study import paper
from sb3_pes.study.figures import mean_curves
from sb3_pes.study.fingerprint import fingerprint
from sb3_pes.study.grid import Run, configure, read_study
from sb3_pes.study.runner import run_study
from sb3_pes.study.worker import execute

STUDY = """\
envs: Reacher-v5
configurations:
  "=a | $b$":
    algo: pes
    hyperparams: {n_timesteps: 4e2, n_episodes: 4, env_kwargs: {max_episode_steps: 10}}
  longer:
    algo: slpg
    hyperparams: {n_timesteps: 800, n_episodes: 4, env_kwargs: {max_episode_steps: 10}, exploration: action}
  broken:
    algo: pgpe
    hyperparams: {sigma: -1}
"""


def test_a_study_survives_a_failure_resumes_and_reports(capsys):
    Path("study.yml").write_text(STUDY)
    command = ["study", "study.yml", "-f", "out", "--seeds", "2", "--eval-episodes", "3", "-j", "1"]
    assert main(command) == 1
    assert "FAILED broken on Reacher-v5, seed 0: ValueError: sigma" in capsys.readouterr().err

    seeds, summary = pd.read_csv("out/results_seeds.csv"), pd.read_csv("out/results.csv")
    assert summary["configuration"].tolist() == ["'=a | $b$", "longer"]
    assert summary["J_D_std"][1] == pytest.approx(np.std(seeds["J_D"][2:], ddof=1), rel=1e-3)
    assert "| =a \\| $b$ | 2 |" in Path("out/results.md").read_text(encoding="utf-8")
    assert imread("out/Reacher-v5.png").std() > 0.05
    first = Path("out/=a_b/pes/Reacher-v5_1")
    report = evaluate_deployment(PES.load(first / "Reacher-v5.zip"), reacher(), 3, seed=0)
    assert seeds["J_D"][0] == pytest.approx(report.deterministic_return.mean, rel=1e-5)

    before, lost = (first / "result.json").stat().st_mtime_ns, first.with_name("Reacher-v5_2")
    expected = theta(PES.load(lost / "Reacher-v5.zip"))
    shutil.rmtree(lost)
    Path("study.yml").write_text(STUDY.split("  broken")[0])
    assert main(command) == 0
    assert "3 already finished" in capsys.readouterr().err and (first / "result.json").stat().st_mtime_ns == before
    np.testing.assert_array_equal(theta(PES.load(lost / "Reacher-v5.zip")), expected)

    zoo("train", "--algo pes --env Reacher-v5 -i", first / "Reacher-v5.zip")
    assert PES.load("logs/pes/Reacher-v5_1/Reacher-v5.zip").iteration == 20

    assert main([*command, "-n", "40"]) == 2
    assert "other settings" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "YAML mapping"),
        ("envs: [a]\n", "configurations"),
        (STUDY.replace("slpg", "ppo"), "'ppo'"),
        (STUDY.replace("algo:", "algos:"), "algos"),
        ("a: [", "expected"),
        (STUDY.replace("{sigma: -1}", "[x]"), "hyperparams of 'broken'"),
        (STUDY.replace("Reacher-v5", "[]"), "at least one env"),
    ],
)
def test_a_bad_study_file_names_the_cause(text, message, capsys):
    Path("study.yml").write_text(text)
    assert main(["study", "study.yml"]) == 2
    assert message in capsys.readouterr().err


def test_curves_of_unequal_length_average_over_the_runs_that_are_there():
    curves = [
        pd.DataFrame({"iteration": range(1, len(values) + 1), "J": values, "sigma": 1.0}) for values in ([1, 2, 3], [3, 6])
    ]
    assert mean_curves(curves)["J"][["mean", "count"]].to_numpy().tolist() == [[2, 2], [4, 2], [3, 1]]


@pytest.mark.expensive
def test_reproduce_writes_one_table_and_one_figure_from_one_seed(capsys):
    assert (
        main(["reproduce", "table5", "figure7", "--seeds", "1", "-n", "2000", "--eval-episodes", "2", "-f", "out", "-j", "1"])
        == 0
    )
    assert capsys.readouterr().out.count("InvertedPendulum-v5") == 6
    assert sorted(path.name for path in Path("out").glob("[tf]*[0-9].*")) == ["figure7.png", "table5.md"]


def test_the_paper_has_fifty_configurations_with_plain_estimators():
    configurations = paper.all_configurations(paper.ITEMS)
    assert len(configurations) == 3 * 3 * 2 + (4 + 4 + 3) * 2 + 5 * 2
    for settings in (each.hyperparams for each in configurations):
        assert (settings["baseline"], settings["mirrored"], settings["natural_gradient"]) == (None, False, False)
        assert settings["n_timesteps"] == 100 * settings["max_iterations"] * settings["env_kwargs"]["max_episode_steps"]
        assert (
            settings.get("n_phases", 1) * settings.get("iterations_per_phase", settings["max_iterations"])
            == settings["max_iterations"]
        )


@pytest.mark.parametrize(("mean", "std", "agrees"), [(102.9, 0, True), (103.1, 0, False), (108.9, 10, True), (109, 10, False)])
def test_the_agreement_rule(mean, std, agrees):
    assert paper.agrees(mean, std, 5, 100, 0) == agrees


@pytest.mark.expensive
@pytest.mark.parametrize(("exploration", "sigma"), [("parameter", 0.24), ("action", 0.08)])
def test_slpg_ends_on_reacher_at_the_papers_sigma(exploration, sigma):
    [configuration] = [each for each in paper.configurations("table7", exploration) if each.algo == "slpg"]
    Path("run.tar").write_bytes(execute(Run(configuration, 0, 10), threads=2)[0])
    shutil.unpack_archive("run.tar", filter="data")
    assert json.loads(Path("result.json").read_text())["sigma"] == pytest.approx(sigma, rel=0.1)


def test_names_stay_as_they_were_typed():
    names = ["off", "0.10", "1e3", "null", "2027-01-01"]
    Path("study.yml").write_text(
        "envs: Reacher-v5\nconfigurations:\n" + "".join(f"  {each}: {{algo: pes}}\n" for each in names)
    )
    assert [each.name for each in read_study(Path("study.yml"))] == names


OWN_ENV = """
import gymnasium, os, pathlib, gymnasium.envs.classic_control as classic
class Own(classic.CartPoleEnv):
    def reset(self, **options):
        self.gravity = 9.8
        pathlib.Path(f"worker-{os.getpid()}").touch()
        return super().reset(**options)
gymnasium.register("Own-v0", Own, max_episode_steps=20)
"""
OWN_STUDY = [sys.executable, "-c", "import sb3_pes.cli as c; exit(c.main())", "study", "--algo", "pes", "--env", "Own-v0"]
OWN_STUDY += ["--gym-packages", "own", "--seeds", "1", "--eval-episodes", "2"]


def test_an_edit_to_the_envs_code_is_noticed_but_a_comment_is_not(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    digests = []
    for source in (OWN_ENV, f"# A comment\n{OWN_ENV}", OWN_ENV.replace("9.8", "1.62")):
        Path("own.py").write_text(source)
        digests.append(fingerprint(configure("a", "Own-v0", "pes", gym_packages=["own"])))
    assert digests[0] == digests[1] != digests[2]
    run = Run(configure("a", "Own-v0", "pes", gym_packages=["own"]), 0, 2)
    run.folder(tmp_path).mkdir(parents=True)
    (run.folder(tmp_path) / "result.json").write_text(json.dumps({"run": run.signature(), "fingerprint": digests[0]}))
    with pytest.raises(ValueError, match="before the env's code or model changed"):
        run_study([run], tmp_path, 1, None)


def test_a_killed_study_leaves_no_worker():
    Path("own.py").write_text(OWN_ENV)
    with subprocess.Popen([*OWN_STUDY, "-n", "1000000000"]) as study:
        while study.poll() is None and not (found := list(Path().glob("worker-*"))):
            time.sleep(0.1)
        study.kill()
    status, deadline = Path(f"/proc/{found[0].name.split('-')[1]}/status"), time.monotonic() + 20
    with contextlib.suppress(OSError):
        while "zombie" not in status.read_text():
            assert time.monotonic() < deadline
            time.sleep(0.1)
