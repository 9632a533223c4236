"""The code in the manual runs, and its links lead somewhere."""

import re
import subprocess
from pathlib import Path

import pytest
from support import ROOT, zoo

from sb3_pes import PES
from sb3_pes.cli import main
from sb3_pes.study.grid import read_study

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python") and page.name != "tutorial.md"], ids=lambda page: page.name
)
def test_python_and_c_run(page):
    exec("\n".join(blocks(page, "python")), {})
    for code in blocks(page, "c"):
        Path("main.c").write_text(code)
        subprocess.run(["gcc", "-Wall", "-Wextra", "-Werror", "main.c", "-o", "main", "-lm"], check=True)
        subprocess.run(["./main"], check=True)


def test_the_hyperparameter_file_trains():
    Path("own.yml").write_text(*blocks(ROOT / "docs/zoo.md", "yaml"))
    zoo("train", "--algo pes --env Reacher-v5 --conf-file own.yml -n 19200")
    assert PES.load("logs/pes/Reacher-v5_1/Reacher-v5.zip").sigma == 0.01


def test_study_files_are_valid():
    Path("study.yml").write_text(*blocks(ROOT / "docs/studies.md", "yaml"))
    assert len(read_study(Path("study.yml"))) == 4
    assert all(read_study(path) for path in (ROOT / "benchmarks/studies").glob("*.yml"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = "".join(page.read_text(encoding="utf-8").split("```")[::2])
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / (path or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


BOARD = """#include <cstdio>
#include <cstdlib>
static unsigned long now;
static unsigned long millis() { return now; }
static void halt() { std::exit(1); }
static float set_point_kelvin() { return 400; }
static float read_kelvin() { return now < 9000 ? 300.0f : 450.0f; }
static void set_heater_watts(float watts) { std::printf("%g ", watts); }
%s
int main() { for (setup(); now < 12500; now++) loop(); }
"""


def test_the_tutorial_runs_from_the_check_to_the_board(capsys):
    page = ROOT / "docs/tutorial.md"
    assert main(blocks(page, "sh")[0].split()[1:]) == 0 and "Back end: compiled" in capsys.readouterr().out
    exec("\n".join(blocks(page, "python")), {})
    Path("sketch.cpp").write_text(BOARD.replace("%s", *blocks(page, "cpp")))
    subprocess.run(["g++", "-Wall", "-Wextra", "-Werror", "sketch.cpp", "-o", "sketch"], check=True)
    assert subprocess.run(["./sketch"], capture_output=True, check=True).stdout.split() == [b"1500"] * 4 + [b"0"] * 2
