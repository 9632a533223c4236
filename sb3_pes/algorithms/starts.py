"""Several starts take turns, and the worse half is dropped from time to time. A gait is chosen early, and a bad one stays."""

import copy
import math
from typing import Any, TypedDict

from sb3_pes.algorithms.model import Model

# The share of the budget after which one start is left.
_RACE_SHARE = 0.4


class Start(TypedDict):
    policy: dict[str, Any]
    optimizer: dict[str, Any]
    settling: Any
    outcome: dict[str, float]


def _put_aside(model: Model) -> Start:
    weights = {name: value.cpu() for name, value in model.policy.state_dict().items()}
    return copy.deepcopy(
        Start(policy=weights, optimizer=model.policy.optimizer.state_dict(), settling=model._settling, outcome=model._outcome)
    )


def _take_up(model: Model, start: Start) -> None:
    model.policy.load_state_dict(start["policy"])
    model.policy.optimizer.load_state_dict(start["optimizer"])
    model._settling, model._outcome = start["settling"], start["outcome"]


def _recent_return(start: Start) -> float:
    return start["outcome"].get("return", -math.inf)


def take_turn(model: Model, progress: float) -> None:
    """Put the start that has waited longest into the model."""
    n_starts = model.settings.n_starts
    if model.iteration == 0:
        model._rivals = [_put_aside(model) for _ in range(n_starts - 1)]
    elif model._rivals:
        halvings = int(progress / _RACE_SHARE * math.ceil(math.log2(n_starts)))
        queue = [*model._rivals, _put_aside(model)]
        ranking = sorted(range(len(queue)), key=lambda index: -_recent_return(queue[index]))
        following, *model._rivals = (queue[index] for index in sorted(ranking[: math.ceil(n_starts / 2**halvings)]))
        _take_up(model, following)


def show_leader(model: Model) -> None:
    """For a call of `learn` that ends before the race does."""
    if model._rivals:
        leader, *model._rivals = sorted([_put_aside(model), *model._rivals], key=lambda start: -_recent_return(start))
        _take_up(model, leader)
