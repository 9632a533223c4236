"""What a trace comes to: routines for `reset` and `step`, the state between them, and the constants that they rest on."""

import hashlib
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from sb3_pes.jit.draws import STREAM_SIZE
from sb3_pes.jit.frame import Column
from sb3_pes.jit.graph import Node, Scalar, identity, needed_for, walk
from sb3_pes.jit.routine import EFFECTS, Record, Routine
from sb3_pes.trace.extras import Extras
from sb3_pes.trace.heap import Place
from sb3_pes.trace.passes import Entry, Pass, Passes, Refused, describe_place, settle
from sb3_pes.trace.paths import MISSING, describe, follow
from sb3_pes.trace.transfer import Streams, read_places, write_places
from sb3_pes.trace.values import CONTENT, Buffer, Items, Obstacle
from sb3_pes.trace.watch import Watch

# Beyond this many operations, compiling takes minutes.
_MAX_OPERATIONS = 60_000
_MAX_RESET_OPERATIONS = 8_000
_MAX_EXTRA_SIZE = 256
_HISTORY = "it keeps a history in {}, which training would not fill"


def _roots(trace: Pass | None) -> list[Scalar]:
    if trace is None:
        return []
    return [
        *(cell for cells in trace.results.values() for cell in cells.flat),
        *(each for each in walk(trace.graph.nodes) if each.op in EFFECTS),
    ]


def _used(trace: Pass, needed: set[Node]) -> set[int]:
    return {
        index for index, cell in enumerate(trace.before) if cell in needed or any(each in needed for each in walk_down(cell))
    }


def walk_down(cell: Scalar) -> Iterable[Node]:
    """The load beneath a truth value's conversion."""
    return needed_for([cell]) if cell.type is bool else ()


class Program:
    """:param in_full: compute all the state and all extras, and not only what the results need"""

    def __init__(self, passes: Passes, in_full: bool) -> None:
        self._reset, self._step = passes.run()
        self._flow, self._layout, self._slots, self.engine = passes.flow, passes.layout, passes.slots, passes.engine
        self.n_inputs, self.guards, self.streams = passes.entry.n_inputs, list(passes.flow.guards), Streams(passes.flow)
        self._flow.is_tracing = False
        self.state = Record("state", self._layout.types())
        self._owners = [slot for slot, span in self._layout.spans() for _ in span]
        if self._step.obstacles:
            raise Refused(self._step.obstacles)
        self.fixed = {
            index
            for index in range(len(self._owners))
            if all(self._is_unchanged(each, index) for each in (self._step, self._reset))
        }
        self.essential = self._check(passes)
        self._keep_extras(in_full)
        self.is_whole &= not any(form.is_partial() for form in self._layout.forms.values())
        everything = [index for index in range(len(self._owners)) if in_full and not self._poison([self._step.before[index]])]
        self.counters = [span.start for slot, span in self._layout.spans() if len(span) == 1 and self._is_counter(span.start)]
        roots = [*_roots(self._step), *self._extra_cells]
        self.live = self._trace_back(roots, _roots(self._reset), [*everything, *self.counters])[0]
        self.may_fault = any(each.results["fault"].item() is not False for each in (self._step, self._reset) if each)
        self.is_whole &= len(self.live) == len(self._owners) or not in_full

        self.surviving = {place: self._slots[place] for place in passes.surviving}
        self._kept = [store for form in self._layout.forms.values() for store in form.kept_stores()]
        self.step = self._routine("step", self._step, dict(zip(self.extras.record.columns, self._extra_cells, strict=True)))
        self.reset = self._reset and self._routine("reset", self._reset, {})
        for routine, limit in ((self.step, _MAX_OPERATIONS), (self.reset, _MAX_RESET_OPERATIONS)):
            if routine and routine.size > limit:
                raise Refused([Obstacle("it is too large to compile", "Use smaller arrays.")], routine is self.reset)
        fields = [(buffer.path, CONTENT) for buffer in self.engine.buffers.values()]
        self.watch = Watch(self._flow.heap, {*self._slots, *fields})
        self.shapes = {name: cells.shape for each in (self._reset, self._step) if each for name, cells in each.results.items()}

    @staticmethod
    def _is_unchanged(trace: Pass | None, index: int) -> bool:
        return trace is None or trace.after[index] is trace.before[index]

    def _is_counter(self, index: int) -> bool:
        """Whether the cell outlives episodes, and only ever has something added to it."""

        def only_adds(cell: Scalar, load: Node) -> bool:
            if cell is load or type(cell) is not Node or cell.op not in ("add", "subtract", "select"):
                return cell is load
            own, others = (
                (cell.operands[1:], cell.operands[:1]) if cell.op == "select" else (cell.operands[:1], cell.operands[1:])
            )
            return all(only_adds(each, load) for each in own) and load not in needed_for(others)

        is_plain = self._reset and index not in self.fixed | self.essential and not self.is_history(self._owners[index])
        return bool(is_plain) and all(
            only_adds(each.after[index], each.before[index]) for each in (self._step, self._reset) if each
        )

    def _trace_back(
        self, in_step: list[Scalar], in_reset: list[Scalar], slots: Collection[int] = ()
    ) -> tuple[set[int], set[Node], set[Node]]:
        """The state that some values depend on, through any number of steps, and the nodes of `step` and `reset` that do."""
        step, live, needed = self._step, set[int](), needed_for(in_step)
        while new := (_used(step, needed) | set(slots)) - live:
            live |= new
            needed_for([step.after[index] for index in new], needed)
        return live, needed, needed_for([*in_reset, *(self._reset.after[index] for index in live if self._reset)])

    def _poison(self, in_step: list[Scalar]) -> list[Obstacle]:
        _, *needed = self._trace_back(in_step, [])
        return [node.detail.cause for nodes in needed for node in nodes if node.op == "unknown"]

    def _obstacle(self, index: int, what: str, way_out: str) -> Obstacle:
        slot = self._owners[index]
        name = describe_place((slot[0].path, slot[1]), slot[0])
        return Obstacle(what.format(name), way_out, *self._flow.written_at.get(slot, ("", 0)))

    def _check(self, passes: Passes) -> set[int]:
        """Refuse what would make the results wrong or lose a side effect. Gives the state that the results depend on."""
        live, in_step, in_reset = self._trace_back(_roots(self._step), _roots(self._reset))
        for needed in (in_step, in_reset):
            if causes := sorted({node.detail.cause for node in needed if node.op == "unknown"}):
                raise Refused(
                    causes,
                    self._reset is not None and (needed is in_reset or bool(self._reset.obstacles) or not causes[0].file),
                )
        if self._reset is None:
            return live
        if outliving := sorted(_used(self._reset, in_reset) - self.fixed):
            by_step = [index for index in outliving if not self._is_unchanged(self._step, index)]
            what = "its results depend on {}, which carries over from one episode to the next"
            obstacles = [self._obstacle(index, what, "Set it in `reset`.") for index in by_step or outliving]
            raise Refused(list(dict.fromkeys(obstacles)), in_reset=not by_step)
        first_call = next((node for node in self._reset.graph.nodes if node.op == "call"), None)
        if self.engine.data and (first_call is None or first_call.detail.kind != "reset"):
            raise Refused([Obstacle("its reset doesn't start with mj_resetData", "Call that first.")], in_reset=True)
        for index, slot in enumerate(self._owners):
            remembers = type(self._reset.after[index]) is Node and index in _used(
                self._reset, needed_for([self._reset.after[index]])
            )
            if remembers and index not in self.fixed and self.is_history(slot):
                raise Refused([self._obstacle(index, _HISTORY, "Empty it in `reset`.")])
        return live

    def is_history(self, slot: Any) -> bool:
        return type(slot[0]) is Items or (
            type(slot[0]) is Buffer and slot[0].path[: len(self._model_path)] != self._model_path
        )

    @property
    def _model_path(self) -> tuple[Any, ...]:
        return self.engine.model.path if self.engine.model else (MISSING,)

    def _keep_extras(self, in_full: bool) -> None:
        """Drop the extras that depend on something unknown, or that are large."""
        layout, cells, self._extra_cells = self._step.extras, self._step.extra_cells, []
        self.dropped = []
        for key, span in list(layout.spans()):
            own = cells[span.start : span.stop]
            if layout.forms[key].is_partial() or self._poison(own) or (len(own) > _MAX_EXTRA_SIZE and not in_full):
                self.dropped.append(key)
                del layout.forms[key]
            else:
                self._extra_cells += own
        self.extras, self.is_whole = Extras(layout, self._step.extra_values, self._flow.heap.root), not self.dropped

    def _routine(self, name: str, trace: Pass, stores: dict[Column, Scalar]) -> Routine:
        stores |= {
            self.state.columns[index]: trace.after[index]
            for index in sorted(self.live)
            if not self._is_unchanged(trace, index)
        }
        stores |= {
            (array, column): cell
            for array, cells in trace.results.items()
            for column, cell in enumerate(cells.ravel().tolist())
        }
        return Routine(name, trace.graph.nodes, stores, [*self.state.names, "input"])

    def allocate(self, n: int) -> dict[str, np.ndarray]:
        arrays = {name: np.zeros((n, *shape)) for name, shape in self.shapes.items()}
        arrays |= {"input": np.zeros((n, self.n_inputs)), "streams": np.zeros((n, len(self.streams), STREAM_SIZE), np.int64)}
        for record in (self.state, self.extras.record, *(each.spills for each in (self.step, self.reset) if each)):
            arrays |= record.allocate(n)
        return arrays

    def read(self, root: object, slots: dict[Place, Any] | None = None) -> list[Scalar | None]:
        """The state that a real object has, by default in all places. Raises `Mismatch` if it doesn't fit."""
        return self._layout.cells(read_places(self._flow, root, self._slots if slots is None else slots, self._kept))

    def write(self, root: object, cells: list[Scalar]) -> None:
        write_places(root, self._layout.build(cells))

    def name_of(self, index: int) -> str:
        return self._obstacle(index, "{}", "").what

    def arrays_used(self, op: str) -> set[str]:
        return self.step.arrays_used(op) | (self.reset.arrays_used(op) if self.reset else set())

    def counter_place(self, index: int) -> Place:
        return self._owners[index][0].path, self._owners[index][1]

    def disturb(self, root: object) -> None:
        """Move all that `step` writes far from where it is."""
        cells = [cell or 0 for cell in self.read(root)]
        for index, kind in enumerate(self.state.types):
            if not self._is_unchanged(self._step, index) and not self._is_shape(index):
                cells[index] = not cells[index] if kind is bool else kind(cells[index] + 1_000_000_007)
        self.write(root, cells)
        for path, _ in self._growing():
            follow(path, root).extend(list(follow(path, root))[-1:] or [None])

    def _growing(self) -> dict[Place, Any]:
        return {
            place: slot
            for place, slot in self._slots.items()
            if type(slot[0]) is Items and self._layout.forms[slot].is_partial()
        }

    def digest(self) -> str:
        """Equal for two programs that compute the same."""
        nodes = [node for each in (self._reset, self._step) if each for node in walk(each.graph.nodes) if node.op != "unknown"]
        cells = [cell for each in (self._reset, self._step) if each for cell in (*each.after, *_roots(each))]
        text = [(node.op, node.detail, *map(identity, node.operands)) for node in nodes], list(map(identity, cells))
        return hashlib.sha256(repr(text).encode()).hexdigest()

    def _is_shape(self, index: int) -> bool:
        return any(
            len(getattr(each, "lengths", ())) > 1
            for form in self._layout.forms[self._owners[index]].walk()
            for each in form.variants.values()
        )

    def check_independent(self, untouched: object, disturbed: object) -> None:
        """Refuse unless two roots that were reset alike, one from a disturbed state, have come out alike."""
        what = "its results depend on {}, which carries over from one episode to the next"
        for path in self.watch.differences(disturbed).keys() - self.watch.differences(untouched).keys():
            raise Refused([Obstacle(what.format(describe(path)), "Set it in `reset`.")])
        for index, (a, b) in enumerate(zip(self.read(untouched), self.read(disturbed), strict=True)):
            if a != b and a == a and (index in self.essential or self.is_history(self._owners[index])):
                raise Refused([self._obstacle(index, what, "Set it in `reset`.")])
        for (path, _), slot in self._growing().items():
            if len(follow(path, disturbed)) != len(follow(path, untouched)):
                raise Refused([self._obstacle(self._owners.index(slot), _HISTORY, "Empty it in `reset`.")])


def trace(
    root: object, entry: Entry, inputs: Collection[Place] = (), others: Sequence[object] = (), in_full: bool = False
) -> Program:
    """Raises `Refused`, with all that stands in the way. Neither `root` nor anything else is changed."""
    return settle(root, entry, inputs, others, lambda passes: Program(passes, in_full))
