"""Python's operators, which mean one thing for numbers, another for sequences, and anything for a user's class."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from sb3_pes.jit.graph import Untraceable
from sb3_pes.jit.maths import add
from sb3_pes.jit.scalars import equal
from sb3_pes.trace.attributes import known_target, special_method
from sb3_pes.trace.flow import Flow, NotKnown
from sb3_pes.trace.library import containers, indexing
from sb3_pes.trace.library.elementwise import compute
from sb3_pes.trace.library.protocols import elements, run_of, sample
from sb3_pes.trace.library.table import primitive
from sb3_pes.trace.paths import MISSING
from sb3_pes.trace.scopes import present
from sb3_pes.trace.values import (
    Array,
    Choice,
    Instance,
    Items,
    Mapping,
    Number,
    Store,
    Unknown,
    Value,
    cell_of,
    class_of,
    classes_of,
    is_number,
    is_tuple,
    number,
)

_UFUNC_NAMES = {
    "add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "floordiv": "floor_divide", "mod": "remainder",
    "pow": "power", "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor", "lshift": "left_shift",
    "rshift": "right_shift", "matmul": "matmul", "eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal",
    "gt": "greater", "ge": "greater_equal", "neg": "negative", "pos": "positive", "invert": "invert", "abs": "absolute",
}  # fmt: skip
_MIRRORED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}


def _is_sequence(value: Value) -> bool:
    return type(value) is Items or is_tuple(value)


def _makes_arrays(value: Value) -> bool:
    """Whether NumPy takes over an operation between this value and a sequence."""
    return type(value) is Array or (is_number(value) and issubclass(class_of(value), np.floating))


def _same_items(a: Any, b: Any) -> bool:
    return len(a) == len(b) and all([bool(x == y) for x, y in zip(a, b)])  # noqa: B905, C419


def _comes_before(a: Any, b: Any, or_equal: bool) -> bool:
    for x, y in zip(a, b):  # noqa: B905
        if x != y:
            return x < y
    return len(a) < len(b) or (or_equal and len(a) == len(b))


def _on_sequences(flow: Flow, name: str, a: Value, b: Value) -> Value:
    cls = class_of(a if _is_sequence(a) else b)
    cls = tuple if issubclass(cls, tuple) else cls
    is_alike = all(_is_sequence(each) and issubclass(class_of(each), cls) for each in (a, b))
    if name in ("eq", "ne"):
        same = is_alike and flow.call(_same_items, a, b)
        return same if name == "eq" else flow.call(operator.xor, same, True)
    if name in _MIRRORED and is_alike:
        return flow.call(_comes_before, *((a, b) if name[0] == "l" else (b, a)), name[1] == "e")
    if name == "add" and is_alike:
        return flow.call(cls, (*elements(flow, a), *elements(flow, b)))
    if name == "mul":
        sequence, count = (a, b) if _is_sequence(a) else (b, a)
        return flow.call(cls, flow.native(operator.mul, tuple(elements(flow, sequence)), flow.decide(count)))
    raise flow.fail(TypeError(f"unsupported operands for {name}"))


def _on_objects(flow: Flow, name: str, operands: list[Value]) -> Value:
    for method, values in ((name, operands), (_MIRRORED.get(name, f"r{name}"), operands[::-1])):
        found = special_method(flow, values[0], f"__{method}__")
        if found is not MISSING and (result := flow.call(found, *values[1:])) is not NotImplemented:
            return result
    if name == "ne":
        return flow.call(operator.not_, flow.call(operator.eq, *operands))
    return operands[0] is operands[1] if name == "eq" else MISSING


def _operate(name: str, flow: Flow, *values: Value) -> Value:
    operands = [flow.read_only(value) for value in values]
    if any(isinstance(each, Instance) or (is_tuple(each) and type(each) is not tuple) for each in operands):
        is_object = any(isinstance(each, Instance) for each in operands)
        if (is_object or name not in _MIRRORED) and (result := _on_objects(flow, name, operands)) is not MISSING:
            return result
    if name == "matmul":
        return flow.call(np.matmul, *operands)
    if isinstance(operands[0], str) and name == "mod":
        raise NotKnown(Unknown(flow.obstacle("it uses text made from a simulated value")))
    if name == "or" and type(operands[0]) is Mapping:
        merged = flow.call(dict, operands[0])
        flow.call(dict.update, merged, operands[1])
        return merged
    if len(operands) == 2 and any(map(_is_sequence, operands)) and not any(map(_makes_arrays, operands)):
        return _on_sequences(flow, name, *operands)
    return compute(flow, _UFUNC_NAMES[name], getattr(operator, f"__{name}__"), *operands)


def _operate_in_place(name: str, flow: Flow, target: Value, value: Value) -> Value:
    target, function = flow.resolve(target), getattr(operator, f"__{name}__")
    if type(target) is Array:
        if type(flow.narrow(value)) is not Unknown:
            flow.native(getattr(operator, f"__i{name}__"), sample(flow, target), sample(flow, value))
        flow.call(operator.setitem, target, ..., flow.call(function, target, value))
    elif type(target) is Items and name == "add":
        flow.call(list.extend, target, value)
    elif type(target) is Items:
        flow.call(operator.setitem, target, slice(None), flow.call(function, target, value))
    elif type(target) is Mapping:
        flow.for_effect(flow.call(dict.update, target, value))
    elif type(target) is frozenset:
        raise Untraceable("it changes a set", "Use an array of flags.")
    else:
        method = special_method(flow, target, f"__i{name}__")
        return flow.call(function, target, value) if method is MISSING else flow.call(method, value)
    return target


for _name in _UFUNC_NAMES:
    primitive(getattr(operator, f"__{_name}__"))(functools.partial(_operate, _name))
    if hasattr(operator, f"__i{_name}__"):
        primitive(getattr(operator, f"__i{_name}__"), always=True)(functools.partial(_operate_in_place, _name))
primitive(abs)(functools.partial(_operate, "abs"))
primitive(pow)(functools.partial(_operate, "pow"))


def _special(flow: Flow, owner: Value, name: str, *args: Value) -> Value:
    if (method := special_method(flow, owner, name)) is not MISSING:
        return flow.call(method, *args)
    if isinstance(owner, Store) and hasattr(owner.cls, name):
        raise Untraceable(f"it uses a {owner.cls.__name__} as a container", "Use a plain list, dict or array.")
    raise flow.fail(TypeError(f"{class_of(owner).__name__} has no {name}"))


@primitive(operator.getitem)
def _getitem(flow: Flow, owner: Value, key: Value) -> Value:
    is_list = type(choice := flow.narrow(owner)) is Choice and type(choice.alternatives[0][1]) is Items
    owner = flow.read_only(owner) if is_list else flow.resolve(owner)
    if type(owner) is Array:
        return indexing.get(flow, owner, key)
    if _is_sequence(owner) or isinstance(owner, str | range):
        return containers.get_item(flow, owner, key)
    if type(owner) is Mapping:
        if owner.default_factory is not None:
            return flow.call(containers.with_default, owner, key, owner.default_factory)
        return present(flow, containers.get_entry(flow, owner, key, MISSING), KeyError())
    if getattr(owner, "real", None) is np.r_ and type(key) is not slice:
        return flow.call(np.hstack, key if is_tuple(key) else (key,))
    if is_number(owner) and issubclass(class_of(owner), np.generic):
        return flow.call(operator.getitem, flow.call(np.array, owner), key)
    return _special(flow, owner, "__getitem__", key)


@primitive(operator.setitem, always=True)
def _setitem(flow: Flow, owner: Value, key: Value, value: Value) -> None:
    owner = known_target(flow, owner)
    setters: dict[type, Callable[..., None]] = {Array: indexing.put, Items: containers.set_item, Mapping: containers.set_entry}
    try:
        if type(owner) in setters:
            setters[type(owner)](flow, owner, key, value)
        else:
            _special(flow, owner, "__setitem__", key, value)
    except NotKnown as unknown:
        flow.obstacles[unknown.value.cause] = None


@primitive(operator.delitem, always=True)
def _delitem(flow: Flow, owner: Value, key: Value) -> None:
    owner = known_target(flow, owner)
    if type(owner) is Items:
        containers.delete_item(flow, owner, key)
    elif type(owner) is Mapping:
        flow.call(operator.getitem, owner, key)
        containers.set_entry(flow, owner, key, MISSING)
    else:
        _special(flow, owner, "__delitem__", key)


@primitive(len)
def _len(flow: Flow, value: Value) -> Value:
    value = flow.read_only(value)
    if type(value) is Items:
        run = run_of(flow, value)
        return number(add(len(run.items), 0 if run.forgotten is None else run.forgotten), int)
    if type(value) is Mapping:
        return len(flow.entries(value))
    if type(value) in (Array, Number):
        return flow.native(len, sample(flow, value))
    return len(value) if is_tuple(value) else _special(flow, value, "__len__")


def _is_among(items: Any, wanted: object) -> bool:
    return any([each is wanted or bool(each == wanted) for each in items])  # noqa: C419


@primitive(operator.contains)
def _contains(flow: Flow, container: Value, wanted: Value) -> Value:
    container = flow.read_only(container)
    if type(container) is Array:
        return flow.call(bool, flow.call(np.any, flow.call(operator.eq, container, wanted)))
    if type(container) is Mapping:
        entry = containers.get_entry(flow, container, wanted, MISSING)
        return flow.call(operator.not_, flow.call(operator.is_, entry, MISSING))
    if isinstance(container, Instance) and hasattr(container.cls, "__contains__"):
        return _special(flow, container, "__contains__", wanted)
    if isinstance(container, str):
        return flow.resolve(wanted) in container
    return flow.call(_is_among, container, wanted)


@primitive(operator.is_, always=True)
def _is(flow: Flow, a: Value, b: Value) -> Value:
    if b is MISSING and type(flow.narrow(a)) is Unknown:
        return False
    a, b = flow.resolve(a), flow.resolve(b)
    if is_number(a) and is_number(b) and Number in (type(a), type(b)):
        if bool in (class_of(a), class_of(b)) and any(len(classes_of(each)) > 1 for each in (a, b)):
            raise Untraceable("it applies `is` to a number of varying class", "Use `==`.")
        return class_of(a) is class_of(b) is bool and number(equal(cell_of(a), cell_of(b)), bool)
    if type(a) is Array and type(b) is Array and (a.buffer.is_copy or b.buffer.is_copy):
        raise Untraceable("it compares arrays with `is`", "Compare their values.")
    return a is b or (type(a) is type(b) is Array and a.buffer is b.buffer and np.array_equal(a.index, b.index))
