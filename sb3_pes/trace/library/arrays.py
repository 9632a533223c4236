"""Making arrays and moving their elements about. The real function is run on the elements' positions."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from sb3_pes.jit.graph import Untraceable
from sb3_pes.trace.flow import Flow
from sb3_pes.trace.library.elementwise import into
from sb3_pes.trace.library.protocols import as_array, elements, result_like, sample
from sb3_pes.trace.library.table import follows, primitive, with_method
from sb3_pes.trace.values import Array, Items, Value, class_of, is_tuple, new_array, number

type ArrayLike = Any


def constant(flow: Flow, value: Value, candidates: range = range(0)) -> Any:
    """An argument that must be known while tracing, such as a shape or an axis."""
    value = flow.decide(flow.read_only(value), candidates)
    if type(value) is Array:
        return np.array([constant(flow, each) for each in elements(flow, value)], value.dtype)
    if type(value) is Items or is_tuple(value):
        return tuple(constant(flow, each) for each in elements(flow, value))
    return sample(flow, value)


def copy_of(flow: Flow, array: Array) -> Array:
    return new_array(array.cells(), array.dtype, flow.mask, sample(flow, array))


def plain(flow: Flow, array: Array) -> Array:
    """A view without a selector. If that takes a copy, neither may be written to."""
    if array.selector is None:
        return array
    copy = copy_of(flow, array)
    copy.buffer.is_copy = True
    return copy


@primitive(np.array, always=True)
def _array(
    flow: Flow, value: Value, dtype: Any = None, *, copy: bool | None = True, ndmin: int = 0, order: Any = "K"
) -> Value:
    resolved = flow.read_only(value) if copy else flow.resolve(value)
    array = as_array(flow, resolved, dtype)
    array = copy_of(flow, array) if copy and array is resolved else array
    return Array(array.buffer, array.index.reshape((1,) * (ndmin - len(array.shape)) + array.shape)) if ndmin else array


@follows(np.asarray, np.asanyarray, np.ascontiguousarray, always=True)
def _asarray(a: ArrayLike, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
    return np.array(a, dtype, copy=copy)


@primitive(*with_method("astype"), always=True)
def _astype(flow: Flow, value: Value, dtype: Any, copy: bool = True) -> Value:
    result = flow.call(np.array, value, dtype, copy=copy or None)
    return result if class_of(flow.read_only(value)) is np.ndarray else flow.call(operator.getitem, result, ())


@follows(np.ndarray.copy, always=True)
def _copy_by_rows(a: ArrayLike) -> ArrayLike:
    return a if isinstance(a, np.generic) else a.flatten().reshape(a.shape)


@follows(np.copy, always=True)
def _copy(a: ArrayLike, order: str = "K") -> ArrayLike:
    return np.array(a)


def _filled(value: int, flow: Flow, shape: Value, dtype: Any = float) -> Value:
    return flow.heap.copy(flow.native(np.full, constant(flow, shape), value, dtype), flow.mask)


def _filled_like(value: int, flow: Flow, a: Value, dtype: Any = None, shape: Value = None) -> Value:
    return flow.heap.copy(flow.native(np.full_like, sample(flow, a), value, dtype, shape=constant(flow, shape)), flow.mask)


primitive(np.zeros, np.empty, always=True)(functools.partial(_filled, 0))
primitive(np.ones)(functools.partial(_filled, 1))
primitive(np.zeros_like, np.empty_like, always=True)(functools.partial(_filled_like, 0))
primitive(np.ones_like)(functools.partial(_filled_like, 1))


@follows(np.full)
def _full(shape: Any, fill_value: ArrayLike, dtype: Any = None) -> np.ndarray:
    return np.array(np.broadcast_to(fill_value, shape), dtype)


@follows(np.full_like)
def _full_like(a: ArrayLike, fill_value: ArrayLike, dtype: Any = None) -> np.ndarray:
    return np.full(np.shape(a), fill_value, dtype or np.asarray(a).dtype)


@follows(np.ndarray.fill, np.copyto, always=True)
def _fill(a: np.ndarray, value: ArrayLike) -> None:
    a[...] = value


@follows(np.fill_diagonal, always=True)
def _fill_diagonal(a: np.ndarray, value: ArrayLike) -> None:
    a[np.diag_indices(min(a.shape))] = value


def _of_sample(real: Callable[..., Any], flow: Flow, *args: Value, **options: Any) -> Value:
    """What depends only on classes and shapes."""
    return flow.heap.copy(flow.native(real, *(sample(flow, each) for each in args), **options), flow.mask)


_function: Any
for _function in (np.shape, np.ndim, np.size, np.isscalar, np.result_type, np.iterable, np.iscomplexobj):
    primitive(_function, always=True)(functools.partial(_of_sample, _function))
for _name in ("shape", "ndim", "size", "dtype"):
    primitive(getattr(np.ndarray, _name), always=True)(functools.partial(_of_sample, operator.attrgetter(_name)))


def _view(real: Callable[..., Any], flow: Flow, a: Value, *args: Value, **options: Value) -> Value:
    """A function that gives views of an array where it can."""
    array = plain(flow, as_array(flow, flow.resolve(a)))
    arguments = [constant(flow, each) for each in args]
    result = flow.native(real, array.index, *arguments, **{name: constant(flow, each) for name, each in options.items()})

    def view(index: np.ndarray) -> Array:
        chosen = Array(array.buffer, index)
        return chosen if np.may_share_memory(index, array.index) else copy_of(flow, chosen)

    return view(result) if isinstance(result, np.ndarray) else flow.call(list, tuple(map(view, result)))


_VIEWS = """reshape ravel squeeze transpose swapaxes moveaxis expand_dims atleast_1d atleast_2d atleast_3d broadcast_to
    flip fliplr flipud rot90 split array_split hsplit vsplit diagonal flatten real"""
for _name in _VIEWS.split():
    for _function in (getattr(np, _name, None), getattr(np.ndarray, _name, None)):
        if callable(_function):
            primitive(_function, always=True)(functools.partial(_view, _function))
primitive(np.ndarray.T, always=True)(functools.partial(_view, np.transpose))
primitive(np.ndarray.real, always=True)(functools.partial(_view, np.real))


@primitive(np.ndarray.flat, always=True)
def _flat(flow: Flow, a: Value) -> Value:
    array = plain(flow, flow.resolve(a))
    return Array(array.buffer, array.index.ravel())


def _rearrange(
    real: Callable[..., Any], data: tuple[int, ...] | None, flow: Flow, *args: Value, out: Value = None, **options: Value
) -> Value:
    """A function that copies elements, or zeros, into a new array.

    :param data: the positions of the arguments that hold the elements. None means a sequence of arrays in the first.
    """
    pool: list[Any] = [0]

    def positions(value: Value) -> np.ndarray:
        array = as_array(flow, value)
        pool.extend(array.cells().ravel().tolist())
        return np.arange(len(pool) - int(np.prod(array.shape)), len(pool)).reshape(array.shape)

    def arguments(replace: Callable[[Value], Any]) -> list[Any]:
        if data is None:
            return [[replace(each) for each in elements(flow, args[0])], *(constant(flow, each) for each in args[1:])]
        return [replace(each) if index in data else constant(flow, each, range(-16, 17)) for index, each in enumerate(args)]

    settings = {name: constant(flow, each) for name, each in options.items()}
    example = flow.native(real, *arguments(functools.partial(sample, flow)), **settings)
    index = flow.native(real, *arguments(positions), **{name: each for name, each in settings.items() if name != "dtype"})
    return into(flow, out, result_like(flow, np.fromiter(pool, object)[np.ravel(index)], example))


for _name in ("concatenate", "stack", "hstack", "vstack", "column_stack", "dstack"):
    primitive(getattr(np, _name))(functools.partial(_rearrange, getattr(np, _name), None))
for _function in (np.tile, *with_method("repeat"), np.delete, np.diag, np.triu, np.tril, np.resize, np.diagflat):
    primitive(_function)(functools.partial(_rearrange, getattr(np, _function.__name__), (0,)))
primitive(np.append)(functools.partial(_rearrange, np.append, (0, 1)))
primitive(np.insert)(functools.partial(_rearrange, np.insert, (0, 2)))


@primitive(np.pad)
def _pad(flow: Flow, array: Value, pad_width: Value, mode: str = "constant", constant_values: Value = 0) -> Value:
    if mode not in ("constant", "edge", "wrap", "reflect", "symmetric") or np.ndim(sample(flow, constant_values)):
        raise Untraceable(f"it pads with mode={mode!r} or with several values")
    padded = _rearrange(np.pad, (0,), flow, array, pad_width, mode)
    inside = flow.call(np.pad, flow.call(np.ones_like, array, bool), constant(flow, pad_width), mode)
    return flow.call(np.ndarray.astype, flow.call(np.where, inside, padded, constant_values), padded.dtype)


@primitive(np.ndarray.item)
def _item(flow: Flow, a: Value, *index: Value) -> Value:
    array = as_array(flow, a)
    if index:
        return flow.call(np.ndarray.item, flow.call(operator.getitem, array if index[1:] else _flat(flow, array), index))
    return number(array.cells().ravel().tolist()[0], type(flow.native(np.ndarray.item, sample(flow, array))))


@follows(np.ndarray.tolist)
def _tolist(a: np.ndarray) -> Any:
    return [row.tolist() for row in a] if a.ndim else a.item()
