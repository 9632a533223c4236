"""Truth, iteration and conversion to arrays, for every kind of value."""

import math
import operator
import types
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sb3_pes.jit.graph import Scalar, Untraceable, cast
from sb3_pes.jit.rules import options
from sb3_pes.trace.attributes import special_method
from sb3_pes.trace.flow import Flow, NotKnown
from sb3_pes.trace.heap import is_atom
from sb3_pes.trace.paths import MISSING
from sb3_pes.trace.values import (
    CONTENT,
    Array,
    Choice,
    Instance,
    Items,
    Mapping,
    Number,
    Run,
    Thunk,
    Unknown,
    Value,
    cell_of,
    class_of,
    convert,
    is_constant,
    is_number,
    is_tuple,
    new_array,
    new_items,
    number,
    scalar_type,
)


@dataclass(frozen=True, eq=False)
class Slice:
    """A slice with a simulated bound."""

    start: Value
    stop: Value
    step: Value

    def simplified(self) -> Slice | slice:
        parts = self.start, self.stop, self.step
        return slice(*parts) if all(map(is_atom, parts)) else self

    def decided(self, flow: Flow, length: int) -> slice:
        return slice(*(flow.decide(part, range(-length, 2 * length + 1)) for part in (self.start, self.stop, self.step)))


def truth(flow: Flow, value: Value) -> Scalar:
    def evaluate() -> Value:
        known = flow.read_only(value)
        if type(known) is Number:
            return number(known.node, bool)
        if type(known) is Array:
            flow.native(bool, sample(flow, known))
            return number(known.cells().ravel().tolist()[0], bool)
        if isinstance(known, Instance) and (method := special_method(flow, known, "__bool__")) is not MISSING:
            return flow.call(method)
        if isinstance(known, Items | Mapping) or (isinstance(known, Instance) and hasattr(known.cls, "__len__")):
            return known.cls is types.GeneratorType or flow.call(operator.gt, flow.call(len, known), 0)
        return bool(known)

    if type(value) is bool:
        return value
    result = flow.attempt(evaluate)
    if type(result) is Unknown:
        return flow.poison(result, bool)
    return cell_of(result) if is_number(result) else cell_of(scalar(flow, result, bool))


def scalar(flow: Flow, value: Value, cls: type) -> Value:
    """A number for a value that may be unknown in some rows."""

    def known() -> Value:
        narrowed = flow.narrow(value)
        return number(flow.poison(narrowed, scalar_type(cls)), cls) if type(narrowed) is Unknown else flow.resolve(narrowed)

    return flow.attempt(known)


def run_of(flow: Flow, items: Items) -> Run:
    return flow.resolve(flow.read(items, CONTENT))


def _items(flow: Flow, value: Value) -> list[Value]:
    if type(value) is Items:
        run = run_of(flow, value)
        if run.forgotten is not None:
            raise NotKnown(flow.forgotten())
        if value.cls is types.GeneratorType:
            return list(run.items)
        return [Thunk(partial(_item_now, flow, value, index, len(run.items))) for index in range(len(run.items))]
    if type(value) is Array:
        return [
            Thunk(partial(flow.call, operator.getitem, value, index)) for index in range(flow.native(len, sample(flow, value)))
        ]
    if type(value) is Mapping:
        return list(flow.entries(value))
    if class_of(value) is range and isinstance(value, Instance):
        return list(range(*(flow.decide(value.get(name)) for name in ("start", "stop", "step"))))
    if (method := special_method(flow, value, "__iter__")) is not MISSING:
        return _items(flow, flow.resolve(flow.call(method)))
    if is_tuple(value) or is_atom(value) or type(value) is Number:
        return flow.native(list, sample(flow, value) if type(value) is Number else value)
    raise Untraceable(f"it iterates over a {class_of(value).__name__}")


def _item_now(flow: Flow, items: Items, index: int, length: int) -> Value:
    def read() -> Value:
        if len((run := run_of(flow, items)).items) != length:
            raise Untraceable("it changes a list's length while iterating over it", "Iterate over a copy.")
        return run.items[index]

    return flow.attempt(read)


def force(flow: Flow, item: Value) -> Value:
    return item.read() if type(item) is Thunk else flow.narrow(item)


def _holds_lists(value: Value) -> bool:
    return type(value) is Choice and type(value.alternatives[0][1]) is Items


def pending(flow: Flow, *iterables: Value) -> list[list[Value]]:
    """Each iterable's items, some of them not yet read."""
    resolved = [flow.read_only(each) if _holds_lists(flow.narrow(each)) else flow.resolve(each) for each in iterables]
    return [_items(flow, each) for each in resolved]


def elements(flow: Flow, value: Value, lazily: bool = False) -> Any:
    items = (force(flow, item) for item in pending(flow, value)[0])
    return items if lazily else list(items)


def iterator(flow: Flow, items: Iterator[Value] | list[Value]) -> Items:
    return new_items(types.GeneratorType, items, flow.mask)


def unpack(flow: Flow, value: Value, count: int, star: int | None) -> list[Value]:
    def split() -> tuple[Value, ...]:
        items = elements(flow, value)
        if len(items) != count if star is None else len(items) < count - 1:
            raise flow.fail(ValueError(f"expected {count} values to unpack, got {len(items)}"))
        if star is not None:
            end = len(items) - (count - star - 1)
            items[star:end] = [new_items(list, items[star:end], flow.mask)]
        return tuple(items)

    parts = flow.attempt(split)
    return list(parts) if is_tuple(parts) else [flow.call(operator.getitem, parts, index) for index in range(count)]


def range_of(flow: Flow, value: Value) -> tuple[Value, Value, int] | None:
    """The start, stop and step of a range that should be counted through, instead of being listed."""
    if type(value) is range:
        return value.start, value.stop, value.step
    if isinstance(value, Instance) and value.cls is range:
        bounds = value.get("start"), value.get("stop"), value.get("step")
        return None if all(options(cell_of(each)) for each in bounds[:2]) else bounds
    return None


def sample(flow: Flow, value: Value) -> Any:
    """A real value of the same classes and shape, from which NumPy itself can tell a result's."""
    value = flow.read_only(value)
    if type(value) is Number:
        return class_of(value)(1)
    if type(value) is Array:
        return np.ones(value.shape, value.dtype) if value.selector is not None else np.ones_like(value.index, value.dtype)
    if type(value) is Items or is_tuple(value):
        return [sample(flow, each) for each in elements(flow, value)]
    if not is_atom(value):
        raise Untraceable(f"it computes with a {class_of(value).__name__}")
    return value


def _nested_cells(flow: Flow, value: Value) -> list[Scalar]:
    value = flow.read_only(value)
    if type(value) is Array:
        return value.cells().ravel().tolist()
    if type(value) in (Items, range) or is_tuple(value):
        return [cell for each in elements(flow, value) for cell in _nested_cells(flow, each)]
    return [math.nan if value is None else cell_of(value)]


def as_array(flow: Flow, value: Value, dtype: Any = None) -> Array:
    """The array itself if it is one of this dtype, or else a new one."""
    value = flow.read_only(value)
    if type(value) is Array and (dtype is None or value.dtype == dtype):
        scalar_type(value.dtype)
        return value
    example = flow.native(np.array, sample(flow, value), dtype)
    if example.dtype == object and not flow.is_unconditional:
        raise flow.fail(TypeError("an array holds something other than numbers"))
    scalar_type(example.dtype)
    flow.spend(example.size / 4)
    cells = np.fromiter((convert(cell, example.dtype) for cell in _nested_cells(flow, value)), object)
    return new_array(cells.reshape(example.shape), example.dtype, flow.mask, example)


def result_like(flow: Flow, cells: np.ndarray, example: Any) -> Value:
    """An array or a number of the example's class, holding `cells`."""
    if isinstance(example, np.ndarray):
        cells = np.asarray(cells, object).reshape(example.shape)
        if is_constant(cells):
            return new_array(cells, example.dtype, flow.mask, example)
        converted = np.fromiter((convert(cell, example.dtype) for cell in cells.flat), object)
        return new_array(converted.reshape(example.shape), example.dtype, flow.mask, example)
    return number(convert(np.asarray(cells, object).item(), type(example)), type(example))


def index_of(flow: Flow, value: Value) -> Scalar:
    """A whole number that is used as an index."""
    value = flow.read_only(value)
    if type(value) is Array and value.shape == ():
        value = flow.call(np.ndarray.item, value)
    if type(value) is Number and len(value.classes) > 1 and value.node.type is float:
        raise Untraceable("it indexes with a number that is sometimes a float", "Convert it with `int`.")
    flow.native(operator.index, sample(flow, value))
    return cast(cell_of(value), int)
