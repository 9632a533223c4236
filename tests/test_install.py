"""The package in a clean environment outside the checkout."""

import json
import subprocess
import venv
from pathlib import Path

import pytest
from support import ROOT, python


def run(command, *more, check=True):
    program, *arguments = command.split()
    result = subprocess.run([f"clean/bin/{program}", *arguments, *more], capture_output=True, text=True)
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


@pytest.mark.expensive
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_install_use_and_uninstall(source):
    if source == "wheel":
        python("-m", "build", "--outdir", "dist", ROOT)
    venv.create("clean", with_pip=True)
    run(
        "pip install --no-compile --constraint",
        ROOT / "constraints.txt",
        *(Path("dist").glob("*.whl") if source == "wheel" else [f"git+{ROOT.as_uri()}"]),
    )

    run("python -m rl_zoo3.train --algo pes --env InvertedPendulum-v5 --seed 0")
    assert "1000.00" in run("rl_zoo3 enjoy --algo pes --env InvertedPendulum-v5 -f logs --no-render")
    assert "J_D, noise off     1000" in run("sb3-pes evaluate logs/pes/InvertedPendulum-v5_1 -n 3")
    run("sb3-pes export logs/pes/InvertedPendulum-v5_1 controller.onnx")
    assert Path("controller.onnx").stat().st_size
    run("sb3-pes study --algo pes gpomdp --env Reacher-v5 -n 5000 --seeds 1 --eval-episodes 2")
    assert json.loads(Path("logs/study/gpomdp/gpomdp/Reacher-v5_1/result.json").read_text())["timesteps"] >= 5000
    run("python -m rl_zoo3.train --algo slpg --env Reacher-v5 --conf-file hyperparams/paper/slpg_action.yml -n 5000")

    run("pip uninstall --yes sb3_pes")
    assert "invalid choice: 'pes'" in run("python -m rl_zoo3.train --algo pes", check=False)
    assert "sb3_pes" not in run("python -m rl_zoo3.train --algo a2c -n 40")
