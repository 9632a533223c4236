"""J and σ by iteration: the mean over seeds with its 95% interval. Dashes and markers carry what colour does."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from sb3_pes.deploy.report import half_width
from sb3_pes.study.grid import Run
from sb3_pes.study.worker import CURVE_FILE

_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#000000", "#CC79A7", "#E69F00", "#56B4E9")
_DASHES = ("-", "--", "-.", ":")
_MARKERS = "os^DvPX*<"
_MAX_POINTS = 250


def line_style(index: int) -> dict[str, Any]:
    return {
        "color": _COLOURS[index % len(_COLOURS)],
        "linestyle": _DASHES[index % len(_DASHES)],
        "marker": _MARKERS[index % len(_MARKERS)],
        "markevery": (0.02 * (index % 7), 0.15),
        "markersize": 5,
        "linewidth": 1.3,
    }


def mean_curves(curves: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Statistics over the runs that reach each iteration. Long runs are averaged in windows first."""
    window = 1 + max(map(len, curves)) // _MAX_POINTS
    windows = [curve.groupby((curve["iteration"] - 1) // window)[["iteration", "J", "sigma"]].mean() for curve in curves]
    return pd.concat(windows).groupby(level=0).agg(["mean", "std", "count", "min", "max"])


def _spread_costs(axes: Any) -> None:
    """Give costs that span an order of magnitude a logarithmic axis."""
    means = np.concatenate([line.get_ydata() for line in axes.lines])
    if means.max() < 0 and means.min() < 10 * means.max():
        axes.set_yscale("symlog", linthresh=-means.max() / 2, subs=[2, 5])
        axes.set_ylim(1.3 * means.min(), 0.8 * means.max())
        for set_formatter in (axes.yaxis.set_major_formatter, axes.yaxis.set_minor_formatter):
            set_formatter("{x:g}")


def write_figure(panels: Mapping[str, Sequence[Run]], root: Path, path: Path) -> None:
    """One column per panel, with a line for each of its configurations."""
    figure = Figure(figsize=(6.2 * len(panels), 7), layout="constrained")
    for (title, runs), column in zip(
        panels.items(), figure.subplots(2, len(panels), sharex="col", squeeze=False).T, strict=True
    ):
        lines, names = [], []
        for index, (name, seeds) in enumerate(itertools.groupby(runs, lambda run: run.configuration.name)):
            curves, style = mean_curves([pd.read_csv(run.folder(root) / CURVE_FILE) for run in seeds]), line_style(index)
            for axes, key in zip(column, ("J", "sigma"), strict=True):
                x, mean, half = (
                    curves["iteration", "mean"],
                    curves[key, "mean"],
                    half_width(curves[key, "std"], curves[key, "count"]),
                )
                [line] = axes.plot(x, mean, **style)
                low, high = mean - half, mean + half
                if key == "sigma":  # seeds that change phase an iteration apart would draw spikes
                    low, high = np.maximum(low, curves[key, "min"]), np.minimum(high, curves[key, "max"])
                axes.fill_between(x, low, high, color=style["color"], alpha=0.15, linewidth=0)
                axes.grid(alpha=0.3)
            lines.append(line)
            names.append(name.replace("$", r"\$"))
        column[0].set(title=title, ylabel="J (mean return with noise)")
        _spread_costs(column[0])
        column[1].set(xlabel="iteration", ylabel="σ", yscale="log")
        column[1].legend(
            lines, names, loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=2, fontsize="small", handlelength=4
        )
    figure.savefig(path, dpi=90)
