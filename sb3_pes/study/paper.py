"""The experiments of Montenegro, Mussi, Papini and Metelli, and how ours compare with their results."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sb3_pes.study.figures import write_figure
from sb3_pes.study.grid import Configuration, Run, configure
from sb3_pes.study.tables import markdown, per_seed, plus_minus, summarise, write_tables
from sb3_pes.zoo.config import packaged

_SWIMMER, _PENDULUM, _REACHER = "Swimmer-v5", "InvertedPendulum-v5", "Reacher-v5"
_EXPLORATIONS = ("parameter", "action")
_METHODS = {"PES-A": "pes_a", "SL-PG": "slpg", "PES-B": "pes_b"}
_FIXED_SIGMAS = {_SWIMMER: (1, 0.5, 0.04, 0.014), _PENDULUM: (1, 0.5, 0.04, 0.028), _REACHER: (0.5, 0.08, 0.02)}
_TABLES = {"table1": _SWIMMER, "table5": _PENDULUM, "table7": _REACHER}
_FIGURES = {"figure1": _SWIMMER, "figure4": _PENDULUM, "figure5": _REACHER}
# Exponent, phases, iterations per phase.
_SENSITIVITY = {"figure6": ((1, 25, 40), (0.5, 25, 40), (0.1, 25, 40)), "figure7": ((1, 25, 40), (1, 10, 100), (1, 1000, 1))}
ITEMS = (*_TABLES, *_FIGURES, *_SENSITIVITY)

# J_D as mean and standard deviation over five runs, then Δ; for parameter noise and for action noise.
_PUBLISHED_RUNS = 5
_PUBLISHED = {
    (_SWIMMER, "PES-A"): ((61.14, 1.1, -0.12), (28.93, 9.89, 0.44)),
    (_SWIMMER, "SL-PG"): ((61.43, 2.73, -0.21), (49.83, 13.38, -1.19)),
    (_SWIMMER, "PES-B"): ((60.40, 2.31, -0.27), (29.24, 8.74, 0.33)),
    (_PENDULUM, "PES-A"): ((200, 0, 0.08), (200, 0, 0.21)),
    (_PENDULUM, "SL-PG"): ((199.97, 0.06, 0.6), (200, 0, 0.018)),
    (_PENDULUM, "PES-B"): ((198.37, 2.3, 0.53), (200, 0, 0)),
    (_REACHER, "PES-A"): ((-11.47, 0.35, 0.37), (-7.38, 0.2, 0.02)),
    (_REACHER, "SL-PG"): ((-102.85, 8.1, 187.13), (-6.83, 0.34, 0.66)),
    (_REACHER, "PES-B"): ((-8.73, 0.29, 0.06), (-9.66, 0.74, -0.01)),
}


def _configuration(name: str, env: str, method: str, exploration: str, **overrides: Any) -> Configuration:
    conf_file = packaged(f"paper/{method}_{exploration}.yml")
    return configure(f"{name} {exploration}", env, method.split("_")[0], conf_file, overrides)


def configurations(item: str, exploration: str) -> list[Configuration]:
    if item in _SENSITIVITY:
        shorter = {"env_kwargs": {"max_episode_steps": 100}, "max_iterations": 1000, "n_timesteps": 10_000_000}
        return [
            _configuration(
                f"PES y={y} P={phases} K={iterations}",
                _PENDULUM,
                "pes_a",
                exploration,
                sigma_exponent=y,
                n_phases=phases,
                iterations_per_phase=iterations,
                **shorter,
            )
            for y, phases, iterations in _SENSITIVITY[item]
        ]
    env, fixed = (_TABLES | _FIGURES)[item], "gpomdp" if exploration == "action" else "pgpe"
    sigmas = _FIXED_SIGMAS[env] if item in _FIGURES else ()
    return [
        *(_configuration(name, env, method, exploration) for name, method in _METHODS.items()),
        *(_configuration(f"{fixed.upper()} sigma={sigma}", env, fixed, exploration, sigma=sigma) for sigma in sigmas),
    ]


def all_configurations(items: Sequence[str]) -> list[Configuration]:
    needed = (each for item in items for exploration in _EXPLORATIONS for each in configurations(item, exploration))
    return list({each.key: each for each in needed}.values())


def agrees(mean: float, std: float, n: int, published_mean: float, published_std: float) -> bool:
    """Whether two means differ by less than twice the standard error of their difference, or by less than 3%."""
    error = math.sqrt((std**2 / n if n > 1 else 0) + published_std**2 / _PUBLISHED_RUNS)
    return abs(mean - published_mean) < max(2 * error, 0.03 * abs(published_mean))


def _comparison(runs: Sequence[Run], root: Path) -> str:
    rows: list[dict[str, object]] = []
    for row in summarise(per_seed(runs, root)).to_dict("records"):
        method, exploration = row["configuration"].split()
        mean, std, gap = _PUBLISHED[row["env"], method][_EXPLORATIONS.index(exploration)]
        rows.append(
            {
                "task": row["env"],
                "method": method,
                "noise": exploration,
                "paper J_D": plus_minus(mean, std),
                "our J_D": plus_minus(row["J_D_mean"], row["J_D_std"]),
                "agrees": "yes" if agrees(row["J_D_mean"], row["J_D_std"], row["seeds"], mean, std) else "no",
                "paper Δ": f"{gap:.2f}",
                "our Δ": f"{row['gap_mean']:.2f}",
                "final σ": f"{row['final_sigma_mean']:.3g}",
            }
        )
    return markdown(rows)


def write_report(items: Sequence[str], runs: Sequence[Run], root: Path) -> str:
    """Write each item from the finished `runs`, and return the tables as text."""
    write_tables(runs, root, "results")
    texts = []
    for item in items:
        chosen = {
            exploration: [
                run for each in configurations(item, exploration) for run in runs if run.configuration.key == each.key
            ]
            for exploration in _EXPLORATIONS
        }
        panels = {f"{some[0].configuration.env}, {exploration} noise": some for exploration, some in chosen.items() if some}
        if panels and item in _TABLES:
            texts.append(_comparison([run for some in panels.values() for run in some], root))
            (root / f"{item}.md").write_text(texts[-1], encoding="utf-8")
        elif panels:
            write_figure(panels, root, root / f"{item}.png")
    return "\n".join(texts)
