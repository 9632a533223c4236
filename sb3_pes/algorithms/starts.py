"""Several starts take turns, and the worse half is dropped from time to time. A gait is chosen early, and a bad one stays."""

import copy
import math
from typing import Any, TypedDict

from sb3_pes.algorithms.model import Model
from sb3_pes.gradient.critic import Critic
from sb3_pes.policy.controller import Normalizer

# The share of the budget after which one start is left.
_RACE_SHARE = 0.4
# In a short run, a halving waits until each start has had about so many turns.
_LEAST_TURNS = 4


class Start(TypedDict):
    policy: dict[str, Any]
    optimizer: dict[str, Any]
    settling: Any
    critic: Critic | None
    outcome: dict[str, float]
    normalizer: tuple | None  # a VecNormalize's, which goes on changing while the start waits


class Race(TypedDict):
    n_starts: int
    first_iteration: int
    rivals: list[Start]  # in the order of their turns
    place: int  # in that order, of the start in the model
    theta: list[float]  # of the start in the model, as training left it


def _outer_normalizer(model: Model) -> Normalizer | None:
    return model._player.normalizer() if model._player else None


def _put_aside(model: Model) -> Start:
    weights, normalizer = {name: value.cpu() for name, value in model.policy.state_dict().items()}, _outer_normalizer(model)
    optimizer, plain = model.policy.optimizer.state_dict(), normalizer and tuple(normalizer)
    start = Start(
        policy=weights,
        optimizer=optimizer,
        settling=model._settling,
        critic=model._critic,
        outcome=model._outcome,
        normalizer=plain,
    )
    return copy.deepcopy(start)


def _take_up(model: Model, start: Start) -> None:
    model.policy.load_state_dict(start["policy"])
    model.policy.optimizer.load_state_dict(start["optimizer"])
    model._settling, model._critic, model._outcome = start["settling"], start["critic"], start["outcome"]
    if start["normalizer"] and model.rescales and (now := _outer_normalizer(model)):
        model.policy.follow_normalizer(Normalizer(*start["normalizer"]), now)
    note_theta(model)


def _recent_return(start: Start) -> float:
    return start["outcome"].get("return", -math.inf)


def _queue(model: Model, race: Race) -> list[Start]:
    """All the starts, in the order of their turns."""
    queue = race["rivals"].copy()
    queue.insert(race["place"], _put_aside(model))
    return queue


def note_theta(model: Model) -> None:
    if model._race and model._race["rivals"]:
        model._race["theta"] = model.policy.parameters_to_vector().tolist()


def forget_if_outdated(model: Model) -> None:
    """Another number of starts, or a θ that the user has set meanwhile, calls for a new race."""
    if race := model._race:
        is_edited = race["rivals"] and race["theta"] != model.policy.parameters_to_vector().tolist()
        model._race = None if is_edited or race["n_starts"] != model.settings.n_starts else race


def take_turn(model: Model, progress: float) -> None:
    """Put the start that has waited longest into the model."""
    n_starts, race = model.settings.n_starts, model._race
    if race is None:
        rivals = [_put_aside(model) for _ in range(n_starts - 1)]
        model._race = Race(n_starts=n_starts, first_iteration=model.iteration, rivals=rivals, place=len(rivals), theta=[])
        note_theta(model)
    elif race["rivals"]:
        halvings = int(progress / _RACE_SHARE * math.ceil(math.log2(n_starts)))
        halvings = min(halvings, (model.iteration - race["first_iteration"]) // (_LEAST_TURNS * n_starts))
        queue = _queue(model, race)
        ranking = sorted(range(len(queue)), key=lambda index: -_recent_return(queue[index]))
        following, *race["rivals"] = (queue[index] for index in sorted(ranking[: max(1, math.ceil(n_starts * 0.5**halvings))]))
        race["place"] = len(race["rivals"])
        _take_up(model, following)


def show_leader(model: Model) -> None:
    """For a call of `learn` that ends before the race does."""
    if (race := model._race) and race["rivals"]:
        queue = _queue(model, race)
        place = max(range(len(queue)), key=lambda index: _recent_return(queue[index]))
        leader = queue.pop(place)
        race["rivals"], race["place"] = queue, place
        _take_up(model, leader)
