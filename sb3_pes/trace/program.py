"""What a trace comes to: routines for `reset` and `step`, the state between them, and the constants that they rest on."""

import hashlib
from collections.abc import Collection, Hashable, Iterable, Sequence

import numpy as np

from sb3_pes.jit.draws import STREAM_SIZE
from sb3_pes.jit.frame import Column
from sb3_pes.jit.graph import Node, Scalar, identity, needed_for, walk
from sb3_pes.jit.routine import Record, Routine
from sb3_pes.trace.dependencies import CARRIES_OVER, KEEPS_HISTORY, Dependencies, is_unchanged, roots_of
from sb3_pes.trace.extras import Extras
from sb3_pes.trace.forms import Layout
from sb3_pes.trace.heap import Place
from sb3_pes.trace.passes import Entry, Pass, Passes, Refused, describe_place, settle
from sb3_pes.trace.paths import Path, describe, follow, step_into
from sb3_pes.trace.transfer import Streams, read_places, write_places
from sb3_pes.trace.values import CONTENT, Items, Obstacle, Slot, Stream
from sb3_pes.trace.watch import Watch

# Beyond this many operations, compiling takes minutes.
_MAX_OPERATIONS = 60_000
_MAX_RESET_OPERATIONS = 8_000
_MAX_EXTRA_SIZE = 256


class Program:
    """:param in_full: compute all the state and all extras, and not only what the results need"""

    def __init__(self, passes: Passes, in_full: bool) -> None:
        self._reset, self._step = passes.run()
        self._traces = [each for each in (self._reset, self._step) if each]
        self._flow, self._layout, self._slots, self.engine = passes.flow, passes.layout, passes.slots, passes.engine
        self.n_inputs, self.guards, self.streams = passes.entry.n_inputs, list(passes.flow.guards), Streams(passes.flow)
        self._flow.is_tracing = False
        self.state = Record("state", self._layout.types())
        self._dependencies = dependencies = Dependencies(passes, self._reset, self._step)
        self.fixed, self.essential, self.counters = dependencies.fixed, dependencies.essential, dependencies.counters()

        extra_cells, self.dropped = self._drop_extras(in_full)
        self.extras = Extras("extras", self._step.extras, self._step.extra_values, self._flow.heap.root)
        reset_stores = self._keep_reset_extras(in_full)
        wanted = list(self.counters)
        if in_full:
            wanted += [index for index, cell in enumerate(self._step.before) if dependencies.is_known([cell])]
        self.live = dependencies.live(extra_cells, wanted)
        has_all_cells = not in_full or len(self.live) == len(self.state.types)
        partial = [
            describe_place(place, slot[0]) for place, slot in self._slots.items() if self._layout.forms[slot].is_partial()
        ]
        # What of the state and the extras isn't computed.
        self.missing = [*partial, *(f"info[{key!r}]" for key in self.dropped), *["some of its state"] * (not has_all_cells)]
        self.may_fault = any(each.results["fault"].item() is not False for each in self._traces)

        self.surviving = {place: self._slots[place] for place in passes.surviving}
        for (path, key), slot in self._slots.items():
            if any(type(each.example) is Stream for each in self._layout.forms[slot].variants.values()):
                self.streams.kept_at.append((*path, step_into(slot[0].real, key)))
        self._kept = [store for form in self._layout.forms.values() for store in form.kept_stores()]
        self.step = self._routine("step", self._step, dict(zip(self.extras.record.columns, extra_cells, strict=True)))
        self.reset = self._routine("reset", self._reset, reset_stores) if self._reset else None
        for routine, limit in ((self.step, _MAX_OPERATIONS), (self.reset, _MAX_RESET_OPERATIONS)):
            if routine and routine.size > limit:
                raise Refused([Obstacle("it is too large to compile", "Use smaller arrays.")], routine is self.reset)
        fields = [(buffer.real_path, CONTENT) for buffer in self.engine.buffers.values()]
        self.watch = Watch(self._flow.heap, {*self._slots, *fields})
        self.shapes = {name: cells.shape for each in self._traces for name, cells in each.results.items()}

    def _drop_extras(self, in_full: bool) -> tuple[list[Scalar], list[Hashable]]:
        """Drop the extras that depend on something unknown, or that are large. Gives the cells left and the keys dropped."""
        layout = self._step.extras
        kept: list[Scalar] = []
        dropped = []
        for key, span in list(layout.spans()):
            cells = self._step.extra_cells[span.start : span.stop]
            is_too_large = len(cells) > _MAX_EXTRA_SIZE and not in_full
            if is_too_large or layout.forms[key].is_partial() or not self._dependencies.is_known(cells):
                dropped.append(key)
                del layout.forms[key]
            else:
                kept += cells
        return kept, dropped

    def _keep_reset_extras(self, in_full: bool) -> dict[Column, Scalar]:
        """Training has no use for a reset's extras."""
        layout, values, cells = Layout[Hashable](self._flow, None), {}, list[Scalar]()
        if in_full and self._reset is not None:
            layout, values, cells = self._reset.extras, self._reset.extra_values, self._reset.extra_cells
            if any(form.is_partial() for form in layout.forms.values()) or any(
                each.op == "unknown" for each in needed_for(cells)
            ):
                raise Refused([Obstacle("the info of its reset can't be compiled")], in_reset=True)
        self.reset_extras = Extras("reset.extras", layout, values, self._flow.heap.root)
        return dict(zip(self.reset_extras.record.columns, cells, strict=True))

    def _routine(self, name: str, trace: Pass, stores: dict[Column, Scalar]) -> Routine:
        for index in sorted(self.live):
            if not is_unchanged(trace, index):
                stores[self.state.columns[index]] = trace.after[index]
        for array, cells in trace.results.items():
            for column, cell in enumerate(cells.ravel().tolist()):
                stores[array, column] = cell
        return Routine(name, trace.graph.nodes, stores, [*self.state.names, "input"])

    def allocate(self, n: int) -> dict[str, np.ndarray]:
        arrays = {name: np.zeros((n, *shape)) for name, shape in self.shapes.items()}
        arrays |= {"input": np.zeros((n, self.n_inputs)), "streams": np.zeros((n, len(self.streams), STREAM_SIZE), np.int64)}
        for record in (
            self.state,
            self.extras.record,
            self.reset_extras.record,
            *(each.spills for each in (self.step, self.reset) if each),
        ):
            arrays |= record.allocate(n)
        return arrays

    def read(self, root: object, slots: dict[Place, Slot] | None = None) -> list[Scalar | None]:
        """The state that a real object has, by default in all places. Raises `Mismatch` if it doesn't fit."""
        return self._layout.cells(read_places(self._flow, root, self._slots if slots is None else slots, self._kept))

    def write(self, root: object, cells: list[Scalar]) -> None:
        write_places(root, self._layout.build(cells))

    def attributes_used(self, holder: object) -> tuple[set[Hashable], set[Hashable]]:
        """Those of an object that the code looks up, and those in which it writes."""
        seen = self._flow.heap.seen

        def keys_along(paths: Iterable[Path]) -> set[Hashable]:
            return {path[end].key for path in paths for end in range(1, len(path)) if seen.get(path[:end]) is holder}

        return keys_along(seen), keys_along(
            (*store.real_path, step_into(store.real, key)) for store, key in self._slots.values()
        )

    def name_of(self, index: int) -> str:
        return self._dependencies.name_of(index)

    def arrays_used(self, op: str) -> set[str]:
        return self.step.arrays_used(op) | (self.reset.arrays_used(op) if self.reset else set())

    def columns_read(self, array: str) -> set[int]:
        return self.step.columns_read(array) | (self.reset.columns_read(array) if self.reset else set())

    @property
    def calls(self) -> list[Node]:
        return self.step.calls + (self.reset.calls if self.reset else [])

    def counter_place(self, index: int) -> Place:
        store, key = self._dependencies.owners[index]
        return store.real_path, key

    def disturb(self, root: object) -> None:
        """Move all that `step` writes far from where it is."""
        cells = [cell or 0 for cell in self.read(root)]
        for index, kind in enumerate(self.state.types):
            if not is_unchanged(self._step, index) and not self._is_shape(index):
                cells[index] = not cells[index] if kind is bool else kind(cells[index] + 1_000_000_007)
        self.write(root, cells)
        for path, _ in self._growing():
            items = follow(path, root)
            items.append(items[-1] if items else None)

    def _growing(self) -> dict[Place, Slot]:
        return {
            place: slot
            for place, slot in self._slots.items()
            if type(slot[0]) is Items and self._layout.forms[slot].is_partial()
        }

    def digest(self) -> str:
        """Equal for two programs that compute the same."""
        nodes = [node for each in self._traces for node in walk(each.graph.nodes) if node.op != "unknown"]
        cells = [cell for each in self._traces for cell in (*each.after, *roots_of(each))]
        text = [(node.op, node.detail, *map(identity, node.operands)) for node in nodes], list(map(identity, cells))
        return hashlib.sha256(repr(text).encode()).hexdigest()

    def _is_shape(self, index: int) -> bool:
        """Whether the cell belongs to a value in which some list varies in length."""
        forms = self._layout.forms[self._dependencies.owners[index]].walk()
        return any(len(getattr(variant, "lengths", ())) > 1 for form in forms for variant in form.variants.values())

    def check_independent(self, untouched: object, disturbed: object) -> None:
        """Refuse unless two roots that were reset alike, one from a disturbed state, have come out alike."""
        dependencies = self._dependencies
        if paths := self.watch.differences(disturbed).keys() - self.watch.differences(untouched).keys():
            raise Refused([Obstacle(CARRIES_OVER.format(describe(paths.pop())), "Set it in `reset`.")])
        for index, (a, b) in enumerate(zip(self.read(untouched), self.read(disturbed), strict=True)):
            is_nan = a != a
            if a != b and not is_nan and (index in self.essential or dependencies.is_history(index)):
                raise Refused([dependencies.obstacle(index, CARRIES_OVER, "Set it in `reset`.")])
        for (path, _), slot in self._growing().items():
            if len(follow(path, disturbed)) != len(follow(path, untouched)):
                raise Refused([dependencies.obstacle(dependencies.owners.index(slot), KEEPS_HISTORY, "Empty it in `reset`.")])


def trace(
    root: object, entry: Entry, inputs: Collection[Place] = (), others: Sequence[object] = (), in_full: bool = False
) -> Program:
    """Raises `Refused`, with all that stands in the way. Neither `root` nor anything else is changed."""
    return settle(root, entry, inputs, others, lambda passes: Program(passes, in_full))
