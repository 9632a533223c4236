"""Traces `reset` and `step` over and over, until the state that they write has stable forms."""

import contextlib
import random
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sb3_pes.jit.graph import Graph, Scalar, Untraceable, cast
from sb3_pes.jit.routine import Record
from sb3_pes.trace.calls import Tracer
from sb3_pes.trace.engine import Engine
from sb3_pes.trace.flow import Dead, NeedsAliases
from sb3_pes.trace.forms import Layout
from sb3_pes.trace.heap import Heap, Place
from sb3_pes.trace.library.protocols import as_array
from sb3_pes.trace.logic import TooLarge
from sb3_pes.trace.paths import ROOT, describe, step_into
from sb3_pes.trace.transfer import read_places
from sb3_pes.trace.values import CONTENT, Obstacle, Slot, Store, Unknown, Value, new_array

_MAX_PASSES = 60
# How far lists may grow before their start is forgotten, on each try.
_KEEPS = (0, 24, 128)


@dataclass(frozen=True)
class Entry:
    """What to trace. Each function returns a dict of arrays that must be reproduced, and a dict of anything else.

    :param reset: takes the root. Without it, the root has just been reset for real.
    :param step: takes the root and a vector of `n_inputs` floats
    :param stand_ins: functions to follow in place of others
    :param reset_has_inputs: whether `reset` takes such a vector too
    """

    reset: Callable[..., Any] | None
    step: Callable[..., Any]
    n_inputs: int
    stand_ins: dict[Any, Any]
    reset_has_inputs: bool = False


class Refused(Exception):
    def __init__(self, obstacles: Collection[Obstacle], in_reset: bool = False) -> None:
        super().__init__("; ".join(map(str, obstacles)))
        self.obstacles, self.in_reset = list(obstacles), in_reset


@dataclass
class Pass:
    """One call of `reset` or `step`, from a state of the layout's forms."""

    graph: Graph
    before: list[Scalar]
    after: list[Scalar]
    results: dict[str, np.ndarray]
    extras: Layout[Hashable]
    extra_cells: list[Scalar]
    extra_values: dict[Hashable, Value]
    obstacles: list[Obstacle]


class _MoreState(BaseException):
    """The code writes to places that were taken for constant."""


class Passes:
    """One try, with a given set of places for state.

    :param inputs: the places whose numbers vary though traced code may never write them
    :param others: copies of the root whose values in those places must fit too
    """

    def __init__(
        self, flow: Tracer, entry: Entry, places: dict[Place, None], inputs: Collection[Place], others: Sequence[object]
    ) -> None:
        self.entry, self.places, self._inputs, self._roots = entry, places, inputs, [flow.heap.root, *others]
        self.flow = flow
        self.engine, self.layout = Engine(self.flow), Layout[Slot](self.flow, older_than=0)
        self.slots: dict[Place, Slot] = {(path, key): (self.flow.heap.store_at(path), key) for path, key in places}
        self.surviving: dict[Place, None] = {}  # those that a reset reads or leaves as they were
        self.is_in_reset = False

    def _survive(self, places: Collection[Place]) -> bool:
        """Include what the real objects hold in places that outlive a reset."""
        new = {place: self.slots[place] for place in places if place not in self.surviving}
        self.surviving |= dict.fromkeys(new)
        varying = [self.slots[place] for place in self._inputs if place in new]
        widened = False
        for root in self._roots:
            widened |= self.layout.include(read_places(self.flow, root, new), varying)
        return widened

    def _call(self, function: Callable[..., Any]) -> Value:
        flow, self.is_in_reset = self.flow, function is self.entry.reset
        inputs = np.fromiter(
            (flow.graph.source("load", float, ("input", index)) for index in range(self.entry.n_inputs)), object
        )
        arguments = [new_array(inputs, float)] if self.entry.reset_has_inputs or not self.is_in_reset else []
        try:
            result = flow.call(function, flow.heap.at(ROOT), *arguments)
        except Dead:
            error, flow.where = flow.last_error or (None, flow.where)
            what = f"it always raises {type(error).__name__}" + f": {error}" * bool(str(error))
            self._refuse_shared_effects()
            raise Refused([*flow.obstacles] or [flow.obstacle(what, "")], self.is_in_reset) from None
        if self.is_in_reset and flow.obstacles:
            self._refuse_shared_effects()
            raise Refused(flow.obstacles, in_reset=True)
        self.engine.store()
        return result

    def _written(self) -> dict[Place, Store]:
        fields = set(self.engine.buffers.values())
        return {(store.path, key): store for store, key, _ in self.flow.journal if store.path and store not in fields}

    def _refuse_shared_effects(self) -> None:
        flow = self.flow
        for stream in flow.streams if self.is_in_reset and flow.obstacles else ():
            is_restored = stream.maker or stream.real is np.random.random.__self__ or stream.real is random.random.__self__  # type: ignore[attr-defined]
            if stream.real_path[0] is not None and not is_restored:
                flow.refuse(f"it draws from {describe(stream.real_path)}", "Draw from `self.np_random`.", may_act=True)
        for (path, key), store in self._written().items():
            if path[0] is not None and (path, key) not in self._inputs:
                flow.where = flow.written_at[store, key]
                flow.refuse(f"it changes {describe_place((path, key), store)}", "Keep it on the env.", may_act=True)

    def _check_writes(self) -> None:
        self._refuse_shared_effects()
        flow = self.flow
        if new := [place for place in self._written() if place not in self.places and place[0][0] is None]:
            self.places |= dict.fromkeys(new)
            for path, key in list(self.places):
                if any(flow.heap.places.get(path[:end]) in self.places for end in range(2, len(path) + 1)):
                    del self.places[path, key]
            if any(place in self.places for place in new):
                raise _MoreState

    def _begin(self, state: dict[Slot, Value] | None = None) -> list[Scalar]:
        flow = self.flow
        flow.begin()
        self.engine.load()
        record = Record("state", self.layout.types() if state is None else [])
        loads = [
            flow.graph.source("load", float if kind is float else int, column)
            for kind, column in zip(record.types, record.columns, strict=True)
        ]
        cells = [cast(load, kind) for load, kind in zip(loads, record.types, strict=True)]
        for (store, key), value in (self.layout.build(cells) if state is None else state).items():
            if getattr(store, "is_copy", False):
                raise NeedsAliases
            flow.put(store, key, value)
        self.engine.note_state()
        return cells

    def _trace(self, function: Callable[..., Any], state: dict[Slot, Value] | None = None) -> Pass | None:
        """None if it has widened the forms."""
        flow, before = self.flow, self._begin(state)
        n_installed = len(flow.journal)
        result = self._call(function)
        self._check_writes()
        after = {slot: slot[0].get(slot[1]) for slot in self.slots.values()}
        widened = self.layout.include(after)
        if self.is_in_reset:
            kept = [place for place, slot in self.slots.items() if slot in flow.consulted or slot not in flow.overwritten]
            widened |= self._survive(kept)
        if widened or state is not None:
            return None
        results, extras = self._split(result)
        cells, written = self.layout.flatten(after), {(store, key) for store, key, _ in flow.journal[n_installed:]}
        for slot, span in self.layout.spans():
            if slot not in written and not self.layout.forms[slot].is_mutable():
                cells[span.start : span.stop] = before[span.start : span.stop]
        layout = Layout[Hashable](flow, older_than=None)
        layout.include(extras)
        return Pass(flow.graph, before, cells, results, layout, layout.flatten(extras), extras, list(flow.obstacles))

    def _split(self, result: Value) -> tuple[dict[str, np.ndarray], dict[Hashable, Value]]:
        flow = self.flow
        if type(result) is not tuple:
            raise Refused([*flow.obstacles] or [result.cause], self.is_in_reset)
        required, extras = result
        results = {name: self._cells_of(required, name) for name in required.slots}
        results["fault"] = np.array(flow.fault, object)
        return results, {key: flow.read(extras, key) for key in extras.slots}

    def _cells_of(self, results: Store, name: str) -> np.ndarray:
        flow = self.flow
        converted = flow.attempt(lambda: as_array(flow, flow.read(results, name), float))
        array = flow.attempt(lambda: flow.read_only(converted))
        if not hasattr(array, "cells"):
            causes = [each.cause for _, each in getattr(array, "alternatives", [(True, array)]) if type(each) is Unknown]
            raise Refused([*flow.obstacles] or causes or [flow.obstacle(f"its {name} varies in shape")], self.is_in_reset)
        return array.cells()

    def run(self) -> tuple[Pass | None, Pass]:
        """The passes of `reset` and of `step` that widened nothing."""
        reset, step = self.entry.reset, self.entry.step
        if reset is None:
            self._survive(self.places)
        else:
            if not self.places.keys() - self._inputs:  # find what both write in one go
                self._begin({})
                self._call(reset)
                with contextlib.suppress(Refused):
                    self._call(step)
                self._check_writes()
            self._trace(reset, read_places(self.flow, self._roots[0], self.slots))
        for _ in range(_MAX_PASSES):
            if (stepped := self._trace(step)) is None:
                continue
            if reset is None:
                return None, stepped
            if (was_reset := self._trace(reset)) is not None:
                return was_reset, stepped
        raise Refused([self.flow.obstacle("its state keeps changing in form", "Keep lengths and shapes fixed.")])


def describe_place(place: Place, store: Store) -> str:
    path, key = place
    if key == CONTENT and not hasattr(store, "fetch"):
        return describe(path)
    return describe((*path, step_into(store.real, key)))


def settle[T](
    root: object, entry: Entry, inputs: Collection[Place], others: Sequence[object], finish: Callable[[Passes], T]
) -> T:
    """`finish` the first try that has all the state, exact enough aliases and long enough lists."""
    places, exact_aliases, keeps = dict.fromkeys(inputs), False, list(_KEEPS)
    while True:
        flow, passes = Tracer(Heap(root), entry.stand_ins), None
        flow.exact_aliases, flow.keep = exact_aliases, keeps[0]
        try:
            passes = Passes(flow, entry, places, inputs, others)
            return finish(passes)
        except _MoreState:
            continue
        except NeedsAliases:
            if not exact_aliases:
                exact_aliases = True
                continue
            obstacle = flow.obstacle("it writes through a view that a simulated index chose", "Index the array itself.")
        except Refused:
            if flow.has_forgotten and len(keeps) > 1:
                del keeps[0]
                continue
            raise
        except TooLarge, RecursionError:
            flow.where = flow.busy_at
            obstacle = flow.obstacle("it is too large to compile", "Use smaller arrays or fewer branches.")
        except Untraceable as error:
            obstacle = flow.obstacle(*error.args)
        except Exception as error:  # user code can be anything, and a slower back end is always right
            obstacle = flow.obstacle(f"the tracer can't follow it ({type(error).__name__}: {error})")
        raise Refused([*flow.obstacles, obstacle], passes is not None and passes.is_in_reset)
