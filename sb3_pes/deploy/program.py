"""All that a controller does around its network, as a listing: wrappers, memory, clipping and the choice of an action."""

import functools
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from sb3_pes.envs.spaces import choices, is_continuous, n_outputs
from sb3_pes.envs.wiring import Wiring
from sb3_pes.jit import listing
from sb3_pes.jit.arrays import traced
from sb3_pes.jit.graph import Graph, Node, Scalar, needed_for
from sb3_pes.jit.maths import is_nan
from sb3_pes.jit.scalars import where
from sb3_pes.policy.controller import Controller, Law, action_numbers


class Step(NamedTuple):
    features: list[Scalar]
    action: list[Scalar]
    state: list[Scalar]


def lowest_action(space: Any) -> list[int]:
    """For a space of whole numbers."""
    if isinstance(space, spaces.Box):
        return space.low.ravel().tolist()
    return [low for low, _ in choices(space)] or [0] * n_outputs(space)


def _row(values: list[Scalar]) -> Any:
    return traced(np.array([values], object))


def state_size(controller: Controller, wiring: Wiring | None) -> int:
    return controller.blank_state(1).size + (0 if wiring is None else wiring["state_size"])


def step(controller: Controller, law: Law, wiring: Wiring | None, sensed: list[Scalar], state: list[Scalar]) -> Step:
    """One period of the controller, on numbers or on symbols."""
    n_remembered, space = controller.blank_state(1).size, controller.action_space
    observation, remembered, of_wrappers = sensed, state[:n_remembered], state[n_remembered:]
    if wiring is not None:
        observation, of_wrappers = listing.evaluate(wiring["sense"], sensed=sensed, state=of_wrappers).values()
    decision = law.decide(_row(observation), _row(remembered))
    action, raw_space = (
        action_numbers(space, decision.outputs)[0].tolist(),
        space if wiring is None else wiring["action_space"],
    )
    if wiring is not None:
        action, of_wrappers = listing.evaluate(wiring["drive"], action=action, state=of_wrappers).values()
    if not (is_continuous(space) and is_continuous(raw_space)):
        total = sum(abs(each) for each in [*decision.features[0].tolist(), *decision.outputs[0].tolist()])
        invalid = [total] * len(action) if is_continuous(raw_space) else [low - 1.0 for low in lowest_action(raw_space)]
        action = [where(is_nan(total), bad, good) for bad, good in zip(invalid, action, strict=True)]
    return Step(decision.features[0].tolist(), action, [*decision.state[0].tolist(), *of_wrappers])


def _without_idle_sums(state: list[Scalar], controller: Controller, law: Law) -> list[Scalar]:
    """Keep only the part of the sums that a linear policy acts on.

    The sums of a reading and of its set point grow for ever, and after hours a float would lose their difference.
    """
    if controller.memory is None or law.sum_gains is None or not law.sum_gains.size:
        return state
    columns = controller.memory.columns.sums
    gains = law.sum_gains * (1.0 if controller.normalizer is None else controller.normalizer.scale[columns])
    if np.linalg.matrix_rank(gains) == gains.any(axis=0).sum():
        projection = np.diag(gains.any(axis=0).astype(float))
    else:
        projection = np.linalg.pinv(gains) @ gains
    first, end = 1 + columns.start, 1 + columns.stop
    return [*state[:first], *(projection.astype(object) @ np.array(state[first:end], object)).tolist(), *state[end:]]


def _without_unused_state(result: Step, state: list[Node]) -> Step:
    needed, kept = needed_for([*result.features, *result.action]), list[int]()
    while new := [index for index, cell in enumerate(state) if cell in needed and index not in kept]:
        kept += new
        needed_for([result.state[index] for index in new], needed)
    for place, index in enumerate(sorted(kept)):
        state[index].detail = f"state{place}"
    return result._replace(state=[result.state[index] for index in sorted(kept)])


def program(controller: Controller, theta: np.ndarray, wiring: Wiring | None, n_sensed: int) -> dict[str, Any]:
    """The lines "before" the network give its "features". Those "after" it, given its outputs, give the rest."""
    graph, memory = Graph(), controller.memory

    def layer(name: str, size: int, _: object) -> Any:
        return _row(listing.inputs(graph, name, size))

    n_hidden = 0 if memory is None else memory.n_hidden
    layers = [
        functools.partial(layer, *each) for each in (("hidden", n_hidden), ("output", n_outputs(controller.action_space)))
    ]
    law, state = (
        controller.law(theta)._replace(normalizer=None, layers=layers),
        listing.inputs(graph, "state", state_size(controller, wiring)),
    )
    result = step(controller, law, wiring, listing.inputs(graph, "observation", n_sensed), state)
    result = result._replace(state=_without_idle_sums(result.state, controller, law))
    whole = listing.listing_of(_without_unused_state(result, state)._asdict())
    before = listing.lines_for(whole, "features")
    names = {line[0] for line in before}
    return {"before": before, "after": [line for line in whole["lines"] if line[0] not in names], **whole["results"]}
