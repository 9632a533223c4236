"""The package in a clean environment outside the checkout."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, make, python

PINNED, LATEST = (ROOT / ".python-version").read_text().strip(), "3.15"


@pytest.fixture(autouse=True)
def _remove_the_gigabytes(tmp_path):
    yield
    shutil.rmtree(tmp_path / "clean", ignore_errors=True)


def run(command, *more, check=True):
    program, *arguments = command.split()
    result = subprocess.run([f"clean/bin/{program}", *arguments, *more], capture_output=True, text=True)
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


@pytest.mark.expensive
@pytest.mark.parametrize(("source", "version"), [("wheel", PINNED), ("wheel", LATEST), ("git", PINNED)])
def test_install_use_and_uninstall(source, version):
    if source == "wheel":
        python("-m", "build", "--outdir", "dist", ROOT)
    interpreter = sys.executable if version == PINNED else shutil.which(f"python{version}")
    assert interpreter, f"This needs python{version} on PATH: get it with `uv python install {version}`, or from python.org"
    subprocess.run([interpreter, "-m", "venv", "clean"], check=True)
    # The latest Python gets what the README's command would: the latest libraries, and nothing built from source.
    run(
        "pip install --no-compile",
        *(["--constraint", ROOT / "constraints.txt"] if version == PINNED else ["--only-binary", ":all:"]),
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

    # A schedule is saved by this Python, and followed by that one.
    make("pgpe", learning_rate=lambda left: 0.5 * left).save("scheduled")
    assert "0.250" in run("python -c", "import sb3_pes; print(f'{sb3_pes.PGPE.load(\"scheduled\").learning_rate(0.5):.3f}')")

    run("pip uninstall --yes sb3_pes")
    assert "invalid choice: 'pes'" in run("python -m rl_zoo3.train --algo pes", check=False)
    assert "sb3_pes" not in run("python -m rl_zoo3.train --algo a2c -n 40")
