"""The default learning rate shrinks while θ only wanders about, and recovers when θ makes headway again."""

from typing import NotRequired, TypedDict

import numpy as np

_MIN_WINDOW = 40
_MIN_SHARE = 0.02
_FEW_DIMENSIONS = 16
# A new network searches for this share of the budget.
_SEARCH_BUDGET = 0.3
# Meanwhile a step of σ = half the actions' range takes this share off its last layer's weights.
_SEARCH_DECAY = 0.067
# Over this last share its steps shrink to nothing. The noise is by then too small to show where failures begin.
_LANDING_BUDGET = 0.6
_MAX_RELATIVE_SIZE, _MEAN_RELATIVE_SIZE, _RECENT_WEIGHT = 4.0, 1.2, 0.1


class Settling(TypedDict):
    share: float  # of the learning rate
    path: list[float]  # the sum of the window's steps, each of length 1
    steps: int
    log_size: NotRequired[float]  # of the recent gradients


def _take_note(state: Settling, direction: np.ndarray, iteration: int) -> None:
    """Independent steps add up to √(their number). Steps that undo each other fall short of that."""
    if not (length := np.sqrt(direction @ direction)):
        return
    path = direction / length + (state["path"] or 0.0)
    state["path"], state["steps"] = path.tolist(), state["steps"] + 1
    if state["steps"] >= max(_MIN_WINDOW, iteration / 10):
        headway = path @ path / state["steps"]
        chance = min(1.0, np.sqrt(_FEW_DIMENSIONS / (np.count_nonzero(path) or 1)))  # how far that is from 1 by chance alone
        change = 0.7 if headway < 1 - 0.2 * chance else 1.4 if headway > 1 + 0.6 * chance else 1.0
        state["share"] = min(1.0, max(_MIN_SHARE, state["share"] * change))
        state["path"], state["steps"] = [], 0


def _relative_size(state: Settling, gradient: np.ndarray) -> float:
    """A gradient's length over that of the recent ones, which it joins.

    Steps of one length would take no more notice of a rare failure than of a small gain, and drift up to the failure's edge.
    """
    if not (length := np.sqrt(gradient @ gradient)):
        return 1.0
    usual = state.get("log_size", np.log(length))
    state["log_size"] = float(usual + _RECENT_WEIGHT * (np.log(length) - usual))
    return float(min(length / np.exp(usual), _MAX_RELATIVE_SIZE) / _MEAN_RELATIVE_SIZE)


def step_factor(state: Settling, heading: np.ndarray, iteration: int) -> float:
    """The factor on the learning rate for this step, of which it takes note."""
    factor = state["share"]
    _take_note(state, heading, iteration)
    return factor


def search_decay(relative_sigma: float, progress: float, is_new: bool) -> float:
    """Outputs that grow beyond the bounds hide the noise, and the search would end at the first bang-bang law that it met."""
    return _SEARCH_DECAY * min(relative_sigma, 1.0) if is_new and progress < _SEARCH_BUDGET else 0.0


def network_step_factor(state: Settling, heading: np.ndarray, iteration: int, progress: float, is_new: bool) -> float:
    """The same for a network under parameter noise. Long steps take a new one off its plateaus, so they hold for a while."""
    factor = state["share"] * _relative_size(state, heading) * min(1.0, (1 - progress) / _LANDING_BUDGET)
    if not (is_new and progress < _SEARCH_BUDGET):
        _take_note(state, heading, iteration)
    return factor
