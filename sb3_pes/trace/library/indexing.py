"""Reading and writing arrays by index. A simulated index selects among the views that it could give."""

import functools
import operator
from typing import Any

import numpy as np

from sb3_pes.jit.graph import Node, Scalar, Untraceable, cast
from sb3_pes.jit.maths import add, less, multiply, subtract
from sb3_pes.jit.rules import options
from sb3_pes.jit.scalars import both, clip, either, equal, negate, pick, where
from sb3_pes.trace.flow import Flow
from sb3_pes.trace.library.arrays import copy_of
from sb3_pes.trace.library.protocols import Slice, as_array, index_of, sample
from sb3_pes.trace.values import (
    Array,
    Items,
    Number,
    Unknown,
    Value,
    convert,
    is_constant,
    is_tuple,
    new_array,
    number,
    scalar_type,
)

_MAX_MASKED = 64
_MAX_OVERHANG = 48


def checked_index(flow: Flow, index: Scalar, length: int) -> Scalar:
    """In range(length), with IndexError raised where it is outside."""
    flow.fail_if(either(less(index, -length), less(length - 1, index)), IndexError("index out of range"))
    return where(less(index, 0), add(index, length), index)


def _offset(cell: Scalar) -> tuple[Scalar, int]:
    is_shifted = type(cell) is Node and cell.op == "add" and type(cell.operands[1]) is int
    return cell.operands if is_shifted else (cell, 0)


def _is_drawn_below(cell: Scalar, limit: int) -> bool:
    """Whether it is a random whole number whose range ends below `limit`."""
    base, offset = _offset(cell)
    is_drawn = type(base) is Node and base.op == "draw" and base.detail[2] == "bounded_uint64"
    return is_drawn and all(type(each) is int for each in base.operands[1:]) and sum(base.operands[1:]) + offset < limit


def window(flow: Flow, key: Slice, length: int) -> tuple[Scalar, int] | None:
    """The start and the width of a slice such as [t : t + 5]. Rows in which a wide one is cut short are handed back."""
    if key.step is not None or not all(type(flow.resolve(each)) is Number for each in (key.start, key.stop)):
        return None
    start, stop = index_of(flow, key.start), index_of(flow, key.stop)
    (base, first), (other, last) = _offset(start), _offset(stop)
    if base is not other or not 0 < last - first <= length or options(start):
        return None
    width = visible = last - first
    if width <= _MAX_OVERHANG and not _is_drawn_below(stop, length + 1):
        visible = flow.decide(number(clip(subtract(length, start), 0, width), int), range(width, -1, -1))
    flow.hand_back(either(less(start, 0), visible == width and less(length, stop)))
    return (start, width) if visible == width else (length - visible, visible)


def _parts(flow: Flow, key: Value) -> list[Any]:
    """The key's parts: real where they are constant, and else a scalar, a `Slice` or an `Array`."""
    key, parts = flow.read_only(key), []
    for part in map(flow.read_only, key if is_tuple(key) else [key]):
        if type(part) in (Items, range) or is_tuple(part):
            part = as_array(flow, part, None if sample(flow, part) else int)
        if type(part) is Array and is_constant(part.cells()):
            part = part.cells().astype(part.dtype)
        elif type(part) is Number or (type(part) is Array and part.shape == ()):
            part = index_of(flow, part)
        parts.append(part)
    return parts


def _n_axes_used(part: Any) -> int:
    if part is None or part is ...:
        return 0
    is_mask = hasattr(part, "dtype") and part.dtype == np.bool_
    return len(part.shape) if is_mask else 1


def _axes(parts: list[Any], ndim: int) -> list[int]:
    """The axis at which each part starts."""
    used = [_n_axes_used(part) for part in parts]
    widths = [ndim - sum(used) if part is ... else count for part, count in zip(parts, used, strict=True)]
    return [sum(widths[:position]) for position in range(len(parts))]


def _select(flow: Flow, array: Array, parts: list[Any]) -> tuple[Array, bool, bool]:
    """The part of the array that the key names, whether NumPy gives that as a view, and whether as a number."""
    selector: Scalar
    index, selector = (array.index[None], 0) if array.selector is None else (array.index, array.selector)
    key, axes = list(parts), _axes(parts, len(array.shape))
    if any(axis >= len(array.shape) for axis, part in zip(axes, parts, strict=True) if type(part) in (Node, Slice)):
        raise flow.fail(IndexError("too many indices"))
    for position, (part, axis) in enumerate(zip(parts, axes, strict=True)):
        if type(part) not in (Node, Slice):
            continue
        length = array.shape[axis]
        if length == 0 and type(part) is Node:
            raise flow.fail(IndexError("the array is empty"))
        span = (checked_index(flow, part, length), 1) if type(part) is Node else window(flow, part, length)
        if span is None:
            key[position] = part.decided(flow, length)
            continue
        if type(span[0]) is not Node:
            key[position] = slice(span[0], span[0] + span[1]) if type(part) is Slice else span[0]
            continue
        views = np.moveaxis(np.lib.stride_tricks.sliding_window_view(index, span[1], axis + 1), (axis + 1, -1), (1, axis + 2))
        index, selector = views.reshape(-1, *views.shape[2:]), add(multiply(selector, views.shape[1]), span[0])
        key[position] = 0 if type(part) is Node else slice(None)
    example = flow.native(operator.getitem, index[0], tuple(key))
    is_view = not any(isinstance(part, np.ndarray) for part in key)
    if type(selector) is not Node:
        chosen = Array(array.buffer, np.asarray(index[selector][tuple(key)] if selector else example))
    else:
        choices = index[(slice(None), *key)] if is_view else np.stack([each[tuple(key)] for each in index])
        chosen = Array(array.buffer, choices, selector)
    return chosen, is_view, not isinstance(example, np.ndarray)


def _elementwise_keys(flow: Flow, parts: list[Any]) -> tuple[tuple[int, ...], list[tuple[Value, ...]]]:
    """For a key with a simulated array of whole numbers: the arrays' common shape, and a key for each of their elements."""
    count = next((position for position, part in enumerate(parts) if type(part) in (slice, Slice) or part is ...), len(parts))
    if any(type(part) is Array or isinstance(part, np.ndarray) for part in parts[count:]):
        raise Untraceable("it has a simulated index array after a slice", "Transpose the array first.")
    columns = np.broadcast_arrays(
        *(part.cells() if type(part) is Array else np.asarray(part, object) for part in parts[:count])
    )
    keys = [
        (*(number(cell, int) for cell in cells), *parts[count:])
        for cells in zip(*(each.flat for each in columns), strict=True)
    ]
    return columns[0].shape, keys


def _ranks(flow: Flow, mask: Array, array: Array) -> tuple[list[Scalar], list[Scalar]]:
    """A mask's cells, and how many hold before each and in all."""
    flow.native(operator.getitem, sample(flow, array), sample(flow, mask))
    cells, ranks = mask.cells().ravel().tolist(), [0]
    for cell in cells:
        ranks.append(add(ranks[-1], cast(cell, int)))
    return cells, ranks


def _is_mask(parts: list[Any]) -> bool:
    return len(parts) == 1 and type(parts[0]) is Array and parts[0].dtype == bool


def get(flow: Flow, array: Array, key: Value) -> Value:
    parts = _parts(flow, key)
    if _is_mask(parts):
        return _get_masked(flow, array, parts[0])
    if any(type(part) is Array for part in parts):
        shape, keys = _elementwise_keys(flow, parts)
        rows = as_array(flow, tuple(get(flow, array, each) for each in keys), array.dtype)
        return Array(rows.buffer, rows.index.reshape(shape + rows.shape[1:]))
    chosen, is_view, is_number = _select(flow, array, parts)
    if is_number:
        cell = chosen.cells().item()
        return number(cell, array.dtype.type) if array.dtype.kind in "biuf" else cell
    return chosen if is_view else copy_of(flow, chosen)


def _get_masked(flow: Flow, array: Array, mask: Array) -> Value:
    """The chosen rows move to the front, and the result is a choice of how many they are."""
    cells, ranks = _ranks(flow, mask, array)
    if len(cells) > _MAX_MASKED:
        raise Untraceable(f"it selects from over {_MAX_MASKED} elements with a simulated mask", "Use np.where.")
    rows = array.cells().astype(object).reshape(len(cells), *array.shape[len(mask.shape) :])
    packed = rows.copy()
    for slot in range(len(cells)):
        for source in range(slot + 1, len(cells)):
            is_here = both(cells[source], equal(ranks[source], slot))
            packed[slot] = np.frompyfunc(functools.partial(where, is_here), 2, 1)(rows[source], packed[slot])
    return flow.choose([(equal(ranks[-1], n), new_array(packed[:n], array.dtype, flow.mask)) for n in range(len(cells) + 1)])


def _source(flow: Flow, value: Value, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """The value's cells, converted and broadcast."""
    if type(unknown := flow.narrow(value)) is Unknown:
        return np.full(shape, convert(flow.poison(unknown, scalar_type(dtype)), dtype), object)
    source = as_array(flow, value, dtype)
    flow.native(operator.setitem, np.zeros(shape), () if shape == () else ..., np.zeros(source.shape))
    cells = source.cells()
    return np.broadcast_to(cells.reshape(cells.shape[max(0, cells.ndim - len(shape)) :]), shape)


def _write(flow: Flow, target: Array, cells: np.ndarray, condition: Scalar = True) -> None:
    if target.selector is None:
        flow.write_cells(target.buffer, target.index.ravel(), cells.ravel(), [condition] * cells.size)
        return
    conditions = [both(condition, equal(target.selector, option)) for option in range(len(target.index))]
    flow.write_cells(
        target.buffer,
        target.index.ravel(),
        np.tile(cells.ravel(), len(conditions)),
        np.repeat(np.fromiter(conditions, object), cells.size),
    )


def put(flow: Flow, array: Array, key: Value, value: Value) -> None:
    parts = _parts(flow, key)
    if _is_mask(parts):
        _put_masked(flow, array, parts[0], value)
    elif any(type(part) is Array for part in parts):
        shape, keys = _elementwise_keys(flow, parts)
        targets = [_select(flow, array, _parts(flow, each))[0] for each in keys]
        cells = _source(flow, value, shape + targets[0].shape, array.dtype).reshape(len(keys), -1)
        for target, each in zip(targets, cells, strict=True):
            _write(flow, target, each)
    else:
        target = _select(flow, array, parts)[0]
        _write(flow, target, _source(flow, value, target.shape, array.dtype))


def _put_masked(flow: Flow, array: Array, mask: Array, value: Value) -> None:
    cells, ranks = _ranks(flow, mask, array)
    source = as_array(flow, value, array.dtype)
    row_shape = array.shape[len(mask.shape) :]
    is_one_row = len(source.shape) <= len(row_shape) or source.shape[0] == 1
    count = 1 if is_one_row else source.shape[0]
    rows = _source(flow, source, (count, *row_shape), array.dtype).reshape(count, int(np.prod(row_shape)))
    if not is_one_row:
        flow.fail_if(negate(equal(ranks[-1], count)), ValueError("the mask and the values differ in number"))
    if not count:
        return
    for position, cell, rank in zip(np.ndindex(mask.shape), cells, ranks, strict=False):
        values = np.fromiter((pick(rank, column) for column in rows.T.tolist()), object)
        _write(flow, _select(flow, array, list(position))[0], values, cell)
