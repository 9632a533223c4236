"""The built-in functions, and the standard library's that envs use."""

import bisect
import contextlib
import copy
import dataclasses
import functools
import itertools
import logging
import math
import operator
import statistics
import types
import typing
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_pes.jit.graph import Untraceable
from sb3_pes.trace.attributes import find_attribute, get_attribute, set_attribute
from sb3_pes.trace.flow import Flow
from sb3_pes.trace.heap import attributes_of, is_atom
from sb3_pes.trace.library.containers import copy_mapping
from sb3_pes.trace.library.protocols import Slice, elements, force, index_of, iterator, pending, truth
from sb3_pes.trace.library.table import follows, primitive
from sb3_pes.trace.paths import MISSING
from sb3_pes.trace.scopes import Closure
from sb3_pes.trace.values import (
    Array,
    Instance,
    Items,
    Mapping,
    Number,
    Obstacle,
    Stream,
    Thunk,
    Unknown,
    Value,
    class_of,
    is_tuple,
    new_items,
    number,
    tuple_like,
)

# Objects


@primitive(bool, operator.truth)
def _bool(flow: Flow, value: Value = False) -> Value:
    return number(truth(flow, value), bool)


@follows(operator.not_)
def _not(value: object) -> bool:
    return not value


def _by_class(flow: Flow, value: Value, answer: Callable[[type], Any]) -> Any:
    value = flow.read_only(value)
    answers = {answer(cls) for cls in (value.classes if type(value) is Number else [class_of(value)])}
    if len(answers) > 1:
        raise Untraceable("it asks for the class of a number whose class varies", "Convert it with `float` first.")
    return answers.pop()


@primitive(isinstance, always=True)
def _isinstance(flow: Flow, value: Value, classes: Value) -> Value:
    return _by_class(flow, value, lambda cls: flow.native(issubclass, types.FunctionType if cls is Closure else cls, classes))


@primitive(type, always=True)
def _type(flow: Flow, value: Value) -> Value:
    return _by_class(flow, value, lambda cls: cls)


@primitive(callable)
def _callable(flow: Flow, value: Value) -> Value:
    return _by_class(flow, value, lambda cls: cls is Closure or "__call__" in dir(cls))


def _attribute_or(flow: Flow, owner: Value, name: Value, default: Value) -> Value:
    return default if (value := find_attribute(flow, owner, flow.resolve(name))) is MISSING else value


@primitive(getattr, always=True)
def _getattr(flow: Flow, owner: Value, name: Value, *default: Value) -> Value:
    return _attribute_or(flow, owner, name, *default) if default else get_attribute(flow, owner, flow.resolve(name))


@primitive(hasattr, always=True)
def _hasattr(flow: Flow, owner: Value, name: Value) -> Value:
    return _attribute_or(flow, owner, name, MISSING) is not MISSING


primitive(setattr, always=True)(lambda flow, owner, name, value: set_attribute(flow, owner, flow.resolve(name), value))
primitive(object.__setattr__)(lambda flow, owner, name, value: set_attribute(flow, owner, name, value, plainly=True))
primitive(object.__init__)(lambda flow, owner: None)
primitive(typing.cast)(lambda flow, cls, value: value)
primitive(types.SimpleNamespace)(lambda flow, **fields: Instance(types.SimpleNamespace, fields, flow.mask))


@primitive(slice)
def _slice(flow: Flow, *parts: Value) -> Value:
    start_stop_step = (None, *parts, None) if len(parts) == 1 else (*parts, None)[:3]
    return Slice(*start_stop_step).simplified()


@primitive(functools.partial)
def _partial(flow: Flow, function: Value, *args: Value, **keywords: Value) -> Value:
    return Instance(
        functools.partial, {"func": function, "args": args, "keywords": Mapping(dict, keywords, flow.mask)}, flow.mask
    )


def _copy(deep: bool, flow: Flow, value: Value) -> Value:
    def part(each: Value) -> Value:
        return flow.call(copy.deepcopy, each) if deep else each

    value = flow.read_only(value)
    if type(value) is Array:
        return flow.call(np.array, value)
    if is_tuple(value):
        return tuple_like(value, map(part, value))
    if type(value) is Items:
        return new_items(value.cls, map(part, elements(flow, value)), flow.mask, value.maxlen)
    if type(value) is Mapping:
        made = copy_mapping(flow, value)
        made.slots = {key: part(each) for key, each in made.slots.items()}
        return made
    has_own_way = any(hasattr(class_of(value), name) for name in ("__setstate__", "__copy__", "__deepcopy__"))
    if (type(value) is Stream or has_own_way) and not is_atom(value) and type(value) is not Number:
        raise Untraceable(f"it copies a {class_of(value).__name__}")
    if type(value) is Instance and value.cls is not types.FunctionType:
        names = dict.fromkeys([*(() if value.real is None else attributes_of(value.real)), *value.slots])
        return Instance(value.cls, {name: part(flow.read(value, name)) for name in names}, flow.mask)
    return value


primitive(copy.copy)(functools.partial(_copy, False))
primitive(copy.deepcopy)(functools.partial(_copy, True))


@primitive(dataclasses.replace, copy.replace)
def _replace(flow: Flow, value: Value, /, **changes: Value) -> Value:
    value = flow.resolve(value)
    names = getattr(value, "_fields", None) or [field.name for field in dataclasses.fields(value.cls) if field.init]
    return flow.call(class_of(value), **{name: get_attribute(flow, value, name) for name in names} | changes)


@primitive(dataclasses.asdict)
def _asdict(flow: Flow, value: Value) -> Value:
    value = flow.resolve(value)
    fields = {
        field.name: flow.call(copy.deepcopy, get_attribute(flow, value, field.name)) for field in dataclasses.fields(value.cls)
    }
    if any(dataclasses.is_dataclass(class_of(each)) for each in fields.values()):
        raise Untraceable("it turns nested dataclasses into dicts")
    return Mapping(dict, fields, flow.mask)


@primitive(frozenset, set)
def _set(flow: Flow, iterable: Value = ()) -> Value:
    items = [flow.resolve(each) for each in elements(flow, iterable)]
    if not all(is_atom(each) or (is_tuple(each) and all(map(is_atom, each))) for each in items):
        raise Untraceable("it makes a set of simulated values", "Use a list.")
    return frozenset(items)


# Text and messages


@primitive(str, repr, format, str.format, str.join, np.array2string)
def _text(flow: Flow, *parts: Value, **more: Value) -> Value:
    return Unknown(flow.obstacle("it uses text made from a simulated value"))


@primitive(print, warnings.warn, gym.logger.warn, gym.logger.error, always=True)
def _message(flow: Flow, *args: Value, **options: Value) -> None:
    _report(flow, flow.obstacle("it prints a message", "Remove it, or put it behind a flag."))


def _report(flow: Flow, obstacle: Obstacle) -> None:
    """A message in a branch is taken to be rare: a row that reaches it is handed back."""
    if flow.is_unconditional:
        flow.obstacles[obstacle] = None
        return
    flow.guards[obstacle] = None
    flow.hand_back(True)


def _log(level: int, has_logger: bool, flow: Flow, *args: Value, **options: Value) -> None:
    logger = flow.resolve(args[0]).real if has_logger else logging.getLogger()
    if logger.isEnabledFor(level):
        _report(flow, flow.obstacle("it logs a message", "Lower the logger's level, or remove it.", may_act=True))


for _name in ("debug", "info", "warning", "error"):
    primitive(getattr(logging.Logger, _name))(functools.partial(_log, getattr(logging, _name.upper()), True))
    primitive(getattr(logging, _name))(functools.partial(_log, getattr(logging, _name.upper()), False))


@primitive(np.errstate, warnings.catch_warnings, contextlib.nullcontext, always=True)
def _quietly(flow: Flow, **options: Value) -> Value:
    if "raise" in options.values():
        raise Untraceable("it makes NumPy raise on floating-point errors")
    return contextlib.nullcontext


# Iteration


@primitive(range)
def _range(flow: Flow, *bounds: Value) -> Value:
    start, stop, *step = (number(index_of(flow, each), int) for each in ((0, *bounds) if len(bounds) == 1 else bounds))
    return Instance(range, {"start": start, "stop": stop, "step": flow.decide(step[0]) if step else 1}, flow.mask)


@primitive(zip, always=True)
def _zip(flow: Flow, *iterables: Value, strict: bool = False) -> Value:
    def read(row: tuple[Value, ...]) -> Value:
        return tuple(force(flow, each) for each in row)

    rows = flow.native(list, zip(*pending(flow, *iterables), strict=strict))
    return iterator(flow, [Thunk(functools.partial(read, row)) for row in rows])


@primitive(enumerate, always=True)
def _enumerate(flow: Flow, iterable: Value, start: Value = 0) -> Value:
    length = len(pending(flow, iterable)[0])
    indices = tuple(flow.call(operator.add, start, index) for index in range(length))
    return _zip(flow, indices, iterable)


@primitive(reversed, always=True)
def _reversed(flow: Flow, iterable: Value) -> Value:
    return iterator(flow, pending(flow, iterable)[0][::-1])


def _combine(function: Callable[..., Any], n_iterables: int | None, flow: Flow, *args: Value, **options: Value) -> Value:
    iterables = [elements(flow, each) for each in args[:n_iterables]]
    others = args[n_iterables:] if n_iterables else ()
    return iterator(flow, flow.native(lambda: list(function(*iterables, *map(flow.decide, others), **options))))


_function: Callable[..., Any]
for _function in (itertools.product, itertools.chain):
    primitive(_function, always=True)(functools.partial(_combine, _function, None))
for _function in (itertools.combinations, itertools.permutations, itertools.pairwise, itertools.islice):
    primitive(_function, always=True)(functools.partial(_combine, _function, 1))


@follows(map, always=True)
def _map(function: Callable[..., Any], *iterables: Iterable[Any]) -> Iterable[Any]:
    return (function(*args) for args in zip(*iterables))  # noqa: B905


@follows(filter, always=True)
def _filter(function: Callable[..., Any] | None, iterable: Iterable[Any]) -> Iterable[Any]:
    return (each for each in iterable if (function or bool)(each))


@follows(functools.reduce)
def _reduce(function: Callable[..., Any], iterable: Iterable[Any], *initial: Any) -> Any:
    result, *items = *initial, *iterable
    for each in items:
        result = function(result, each)
    return result


@follows(sum, math.fsum)
def _sum(iterable: Iterable[Any], start: Any = 0) -> Any:
    """Python's own floats are added with Neumaier's compensation, as it does."""
    lost = 0.0
    for each in iterable:
        total = start + each
        if _is_python_float(total) and _is_python_float(each):
            lost += (start - total) + each if abs(start) >= abs(each) else (each - total) + start
        start = total
    return start + lost if _is_python_float(start) and math.isfinite(lost) else start


def _is_python_float(value: object) -> bool:
    return type(value) is float


primitive(_is_python_float, always=True)(lambda flow, value: class_of(flow.read_only(value)) is float)


@follows(math.prod)
def _prod(iterable: Iterable[Any], start: Any = 1) -> Any:
    return functools.reduce(operator.mul, iterable, start)


@follows(any)
def _any(iterable: Iterable[Any]) -> bool:
    return functools.reduce(operator.or_, [bool(each) for each in iterable], False)


@follows(all)
def _all(iterable: Iterable[Any]) -> bool:
    return functools.reduce(operator.and_, [bool(each) for each in iterable], True)


def _best(beats: Callable[[Any, Any], Any], candidates: list[Any], key: Any, default: Any) -> Any:
    if not candidates:
        if default is ...:
            raise ValueError
        return default
    best = candidates[0]
    best_key = best if key is None else key(best)
    for each in candidates[1:]:
        each_key = each if key is None else key(each)
        best, best_key = (each, each_key) if beats(each_key, best_key) else (best, best_key)
    return best


@follows(max)
def _max(*args: Any, key: Any = None, default: Any = ...) -> Any:
    return _best(operator.gt, list(args if len(args) > 1 else args[0]), key, default)


@follows(min)
def _min(*args: Any, key: Any = None, default: Any = ...) -> Any:
    return _best(operator.lt, list(args if len(args) > 1 else args[0]), key, default)


@follows(sorted)
def _sorted(iterable: Iterable[Any], key: Any = None, reverse: bool = False) -> list[Any]:
    pairs = [(each if key is None else key(each), each) for each in iterable]
    for end in range(len(pairs) - 1, 0, -1):
        for index in range(end):
            left, right = pairs[index], pairs[index + 1]
            is_swapped = left[0] < right[0] if reverse else right[0] < left[0]
            pairs[index], pairs[index + 1] = (right, left) if is_swapped else (left, right)
    return [pair[1] for pair in pairs]


@follows(bisect.bisect_right)
def _bisect_right(items: Sequence[Any], value: Any) -> int:
    return sum([int(each <= value) for each in items])


@follows(bisect.bisect_left)
def _bisect_left(items: Sequence[Any], value: Any) -> int:
    return sum([int(each < value) for each in items])


# Numbers


@follows(round)
def _round(value: float, ndigits: int | None = None) -> float:
    if ndigits is None:
        return int(np.rint(value))
    if not _is_python_float(value) or ndigits < 0:
        return np.round(value, ndigits) if isinstance(value, np.generic) else np.round(value, ndigits).item()
    # Python rounds the exact product, so a tie that only the product's own rounding made is none.
    scaled = value * 10**ndigits
    error = math.fma(value, 10**ndigits, -scaled)
    is_false_tie = abs(scaled - float(np.rint(scaled))) == 0.5 and error != 0
    return float(np.rint(scaled + math.copysign(0.5, error) if is_false_tie else scaled)) / 10**ndigits


@follows(math.floor)
def _floor(value: float) -> int:
    return int(np.floor(value))


@follows(math.ceil)
def _ceil(value: float) -> int:
    return int(np.ceil(value))


@follows(math.trunc, operator.index)
def _trunc(value: float) -> int:
    return int(value)


@follows(divmod, np.divmod)
def _divmod(a: float, b: float) -> tuple[float, float]:
    return a // b, a % b


@follows(math.remainder)
def _remainder(a: float, b: float) -> float:
    return float(a - b * np.rint(a / b))


@follows(math.hypot)
def _hypot(*values: float) -> float:
    return math.sqrt(sum([float(each) ** 2 for each in values]))


@follows(math.dist)
def _dist(p: Sequence[float], q: Sequence[float]) -> float:
    return math.hypot(*[a - b for a, b in zip(p, q, strict=True)])


@follows(math.isclose)
def _isclose(a: float, b: float, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> bool:
    return bool(a == b or (math.isfinite(a - b) and abs(a - b) <= max(rel_tol * max(abs(a), abs(b)), abs_tol)))


@follows(statistics.mean, statistics.fmean)
def _mean(data: Iterable[float]) -> float:
    values = list(data)
    return sum(values) / len(values)
