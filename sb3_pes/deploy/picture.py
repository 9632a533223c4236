"""One episode's observations and actions over time, for each controller."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from sb3_pes.files import replacing

_MAX_PANELS = {"observation": 8, "action": 4}
_STYLES = ({"color": "#0072B2"}, {"color": "#D55E00", "linestyle": "--"})


def draw_episode(path: Path, episodes: Mapping[str, Mapping[str, np.ndarray]], period: float | None) -> None:
    """:param episodes: by controller, and then by "observation" or "action": a row for each step"""
    first = next(iter(episodes.values()))
    panels = [(kind, index) for kind, most in _MAX_PANELS.items() for index in range(min(most, first[kind].shape[1]))]
    figure = Figure(figsize=(8, 0.8 + 1.3 * len(panels)), layout="constrained")
    all_axes = figure.subplots(len(panels), sharex=True)
    for axes, (kind, index) in zip(all_axes, panels, strict=True):
        for (name, signals), style in zip(episodes.items(), _STYLES, strict=False):
            axes.plot(np.arange(len(signals[kind])) * (period or 1), signals[kind][:, index], label=name, **style)
        axes.set_ylabel(f"{kind} {index}")
        axes.grid(alpha=0.3)
    all_axes[0].legend()
    all_axes[-1].set_xlabel("seconds" if period else "steps")
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:] or "png", dpi=90)
