"""Every example runs, and reaches the result that it is there to show."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from support import ROOT


def run(name, capsys):
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    return capsys.readouterr().out


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
@pytest.mark.parametrize(
    ("name", "label", "at_least"),
    [
        ("quick_start", "Deterministic return:", 340),
        ("custom_env", "J_D, noise off", -5),
        ("custom_schedule", "J_D, noise off", 1000),
        ("anneal_ppo", "Deterministic return:", 100),
        ("own_robot", "J_D, noise off", -15),
    ],
)
def test_example_learns(name, label, at_least, capsys):
    assert min(map(float, re.findall(rf"{label} +(\S+)", run(name, capsys)))) >= at_least


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
@pytest.mark.expensive
def test_the_plants_example_matches_the_classical_designs(capsys):
    scores = np.array(re.findall(r": (\S+), where the classical design earns (\S+)", run("plants", capsys)), float)
    assert len(scores) == 4 and (scores[:, 0] > scores[:, 1] - 0.03 * np.abs(scores[:, 1])).all()


def test_the_theory_example_draws_its_picture(capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", ["lqr_theory.py", "theory.png", "5"])
    assert run("lqr_theory", capsys).count("suboptimality") == 4 and Path("theory.png").stat().st_size > 10_000
