"""Loops. One is unrolled while that is cheap and its end is known; the rest of it becomes a loop in the graph."""

import contextlib
from collections.abc import Callable

from sb3_pes.jit.graph import Untraceable
from sb3_pes.jit.maths import add, less
from sb3_pes.jit.scalars import both, either, negate
from sb3_pes.trace.flow import Dead, Escape, Flow
from sb3_pes.trace.forms import Layout
from sb3_pes.trace.paths import MISSING
from sb3_pes.trace.values import Choice, Slot, Store, Value, cell_of, number

type Body = Callable[[Value], None]  # takes the number of passes so far

_MAX_UNROLLED_NODES = 1500
_MAX_WIDENINGS = 40
# A row that takes more passes is handed back as a fault, since a kernel can't be interrupted.
_MAX_PASSES = 10_000_000


class CannotRoll(BaseException):
    """The loop's body does something that only straight-line code can."""


def one_pass(flow: Flow, body: Body, count: Value) -> None:
    entry, first = flow.mask, len(flow.escapes)
    with contextlib.suppress(Dead):
        body(count)
    flow.take_escapes(first, lambda escape: escape.kind == "continue")
    flow.resume(entry, first)


def _carried_pass(flow: Flow, body: Body, own: Store) -> None:
    """One pass whose ways out are recorded in `own`, where the loop can carry them."""
    entry, first, count = flow.mask, len(flow.escapes), own.get("count")
    flow.mask = both(entry, cell_of(own.get("running")))
    try:
        flow.hand_back(less(_MAX_PASSES, cell_of(count)))
        one_pass(flow, body, count)
    except Dead:
        flow.mask = False
    flow.put(own, "running", number(both(flow.mask, negate(flow.fault)), bool))
    flow.put(own, "count", number(add(cell_of(count), 1), int))
    for kind, mask, payload in flow.take_escapes(first, lambda _: True):
        flow.mask = mask
        if kind == "raise":
            raise CannotRoll
        flow.put(own, kind, number(either(cell_of(own.get(kind)), flow.mask), bool))
        if kind == "return":
            flow.write(own, "value", payload)
    flow.mask = entry


def _returned(flow: Flow, own: Store) -> Value:
    value = flow.read(own, "value")
    return flow.choose([each for each in value.alternatives if each[1] is not MISSING]) if type(value) is Choice else value


def roll(flow: Flow, body: Body, count: int, max_nodes: float = float("inf")) -> None:
    """Repeat `body` until every row has left it. The pass is traced until the forms of what it writes are stable."""
    own = Store(None, {"running": True, "count": count, "return": False, "break": False, "finish": False}, flow.mask)
    layout: Layout[Slot] = Layout(flow, own.serial + 1)
    places: dict[Slot, None] = dict.fromkeys([(own, "running"), (own, "count")])
    entry, sound, handlers = flow.mask, flow.sound, flow.handlers
    mark, first_escape = len(flow.journal), len(flow.escapes)
    for _ in range(_MAX_WIDENINGS):
        before = {(store, key): store.get(key) for store, key in places}
        layout.include(before, varying=list(places)[:2])
        first_values, size = layout.flatten(before), flow.graph.size
        try:
            with flow.graph.region("loop") as region:
                carried = [flow.graph.effect("carried", kind) for kind in layout.types()]
                for (store, key), value in layout.build(carried).items():
                    flow.put(store, key, value)
                _carried_pass(flow, body, own)
                if flow.graph.size - size > max_nodes:
                    raise CannotRoll
                written = dict.fromkeys(
                    (store, key) for store, key, _ in flow.journal[mark:] if store.serial <= own.serial or store.path
                )
                after = {(store, key): store.get(key) for store, key in places}
                if written.keys() <= places.keys() and not layout.include(after):
                    for node, first, following in zip(carried, first_values, layout.flatten(after), strict=True):
                        node.operands = first, following
                    region.operands = (cell_of(own.get("running")),)
        finally:
            flow.mask, flow.sound, flow.handlers = entry, sound, handlers
            if not region.operands:
                flow.undo(mark)
                del flow.escapes[first_escape:]
        if region.operands:
            break
        places |= written
    else:
        raise CannotRoll
    for kind in ("return", "break"):
        if own.get(kind) is not False:
            flow.escapes.append(Escape(kind, both(entry, cell_of(own.get(kind))), _returned(flow, own)))
    raise Dead


def run_while(flow: Flow, body: Body, length: int | None = None) -> None:
    """Passes until all rows have escaped, which they do after `length` passes if that is known."""
    entry, size, count, tried = flow.mask, flow.graph.size, 0, False
    while length is None or count < length:
        per_pass = (flow.graph.size - size) / max(count, 1)
        expected_size = per_pass * (count if length is None else length)
        is_long = expected_size > _MAX_UNROLLED_NODES and (length or 99) - count > 2
        if length is None and flow.mask is not entry:
            try:
                roll(flow, body, count)
            except CannotRoll:
                raise Untraceable(
                    "it has a loop of unknown length that can't be kept as a loop", "Give it a fixed range."
                ) from None
        elif is_long and not tried:
            tried = True
            with contextlib.suppress(CannotRoll):
                roll(flow, body, count, max_nodes=3 * per_pass + 200)
        one_pass(flow, body, count)
        count += 1
