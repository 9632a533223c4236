"""A study's results as tables."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from sb3_pes.study.grid import Run
from sb3_pes.study.worker import RESULT_FILE

_MEASURES = {"J_D": "deterministic_return", "J": "stochastic_return", "gap": "gap"}


def per_seed(runs: Sequence[Run], root: Path) -> pd.DataFrame:
    rows = []
    for run in runs:
        result = json.loads((run.folder(root) / RESULT_FILE).read_text())
        row = {"env": run.configuration.env, "configuration": run.configuration.name, "seed": run.seed}
        row |= {name: result[key]["mean"] for name, key in _MEASURES.items()}
        rows.append(row | {"final_sigma": result["sigma"], "timesteps": result["timesteps"]})
    return pd.DataFrame(rows)


def summarise(seeds: pd.DataFrame) -> pd.DataFrame:
    """Mean and sample standard deviation over each configuration's seeds."""
    measures = {f"{name}_{kind}": (name, kind) for name in (*_MEASURES, "final_sigma") for kind in ("mean", "std")}
    return seeds.groupby(["env", "configuration"], sort=False).agg(seeds=("seed", "size"), **measures).reset_index()


def plus_minus(mean: float, std: float) -> str:
    return f"{mean:.2f}" if pd.isna(std) else f"{mean:.2f} ± {std:.2f}"


def markdown(rows: Sequence[dict[str, object]]) -> str:
    def line(cells: Sequence[object]) -> str:
        texts = (re.sub(r"([\\|*`<\[])", r"\\\1", " ".join(str(cell).split())) for cell in cells)
        return f"| {' | '.join(texts)} |\n"

    return line(list(rows[0])) + "|---" * len(rows[0]) + "|\n" + "".join(line(list(row.values())) for row in rows)


def summary_markdown(summary: pd.DataFrame) -> str:
    return markdown(
        [
            {"env": row["env"], "configuration": row["configuration"], "seeds": row["seeds"]}
            | {name.replace("gap", "Δ"): plus_minus(row[f"{name}_mean"], row[f"{name}_std"]) for name in _MEASURES}
            | {"final σ": f"{row['final_sigma_mean']:.3g}"}
            for row in summary.to_dict("records")
        ]
    )


def write_csv(table: pd.DataFrame, path: Path) -> None:
    # A spreadsheet would run a name that starts like a formula.
    names = table["configuration"].str.replace(r"^(?=[=+@-])", "'", regex=True)
    table.assign(configuration=names).to_csv(path, index=False, float_format="%.6g")


def write_tables(runs: Sequence[Run], root: Path, name: str) -> str:
    """Write <name>.csv, <name>.md and <name>_seeds.csv, and return the Markdown."""
    seeds = per_seed(runs, root)
    write_csv(seeds, root / f"{name}_seeds.csv")
    write_csv(summary := summarise(seeds), root / f"{name}.csv")
    (root / f"{name}.md").write_text(text := summary_markdown(summary), encoding="utf-8")
    return text
