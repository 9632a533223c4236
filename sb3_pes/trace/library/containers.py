"""Lists, deques and dicts. Their own methods run on a real container of stand-ins."""

import collections
import functools
import operator
import types
from collections.abc import Callable
from typing import Any

from sb3_pes.jit.graph import Node, Untraceable
from sb3_pes.jit.maths import add
from sb3_pes.jit.scalars import equal, minimum, pick
from sb3_pes.trace.flow import Flow, NotKnown
from sb3_pes.trace.heap import MAPPINGS, SEQUENCES, is_atom
from sb3_pes.trace.library.indexing import checked_index, window
from sb3_pes.trace.library.protocols import Slice, elements, force, index_of, iterator, run_of, truth
from sb3_pes.trace.library.table import follows, primitive
from sb3_pes.trace.paths import MISSING
from sb3_pes.trace.scopes import may_be_missing, present
from sb3_pes.trace.values import (
    CONTENT,
    Items,
    Mapping,
    Number,
    Run,
    Unknown,
    Value,
    cell_of,
    classes_of,
    is_number,
    is_tuple,
    new_items,
    number,
)

deque = collections.deque


def _sequence_key(flow: Flow, key: Value, length: int) -> int | slice:
    key = flow.read_only(key)
    if type(key) in (slice, Slice):
        return key if type(key) is slice else key.decided(flow, length)
    return flow.decide(number(index_of(flow, key), int), range(-length, length + 1))


def _is_in_tail(key: int | slice, length: int) -> bool:
    if isinstance(key, slice):
        return -length <= (key.start or 0) < 0 and (key.stop or -1) < 0 and (key.step or 1) > 0 and key.stop != 0
    return -length <= key < 0


def get_item(flow: Flow, sequence: Value, key: Value) -> Value:
    """From a list, a deque, a tuple or a string."""
    run = run_of(flow, sequence) if type(sequence) is Items else Run(sequence)
    key, length = flow.read_only(key), len(run.items)
    if run.forgotten is not None and (type(key) not in (int, slice) or not _is_in_tail(key, length)):
        raise NotKnown(flow.forgotten())
    if type(key) is Slice and (span := window(flow, key, length)) is not None:
        items = tuple(get_item(flow, sequence, number(add(span[0], offset), int)) for offset in range(span[1]))
    elif type(key) in (slice, Slice):
        items = run.items[_sequence_key(flow, key, length)]
    elif type(index := index_of(flow, key)) is not Node or not length:
        return flow.narrow(flow.native(operator.getitem, run.items, index if length else 0))
    else:
        return _pick(flow, checked_index(flow, index, length), [flow.narrow(each) for each in run.items])
    return new_items(list, items, flow.mask) if type(sequence) is Items else items


def _pick(flow: Flow, index: Node, items: list[Value]) -> Value:
    if all(map(is_number, items)):
        return number(pick(index, [cell_of(each) for each in items]), *frozenset().union(*map(classes_of, items)))
    if all(type(each) is tuple and len(each) == len(items[0]) for each in items):
        return tuple(_pick(flow, index, [flow.narrow(each) for each in column]) for column in zip(*items, strict=True))
    return flow.choose([(equal(index, position), each) for position, each in enumerate(items)])


def edit(flow: Flow, items: Value, change: Callable[[Any], Value], only_the_end: bool = False) -> Value:
    """Apply `change` to a real list or deque of the items."""
    items = flow.resolve(items)
    if type(content := flow.read(items, CONTENT)) is Unknown:
        return Unknown(content.cause, has_acted=True)
    run = flow.resolve(content)
    if run.forgotten is not None and not only_the_end:
        unknown = flow.forgotten()
        flow.write(items, CONTENT, unknown)
        return Unknown(unknown.cause, has_acted=True)
    real = deque(run.items, run.maxlen) if items.cls is deque else list(run.items)
    result, forgotten = flow.native(change, real), run.forgotten
    if forgotten is not None and run.maxlen:
        forgotten = minimum(forgotten, run.maxlen - len(real)) if len(real) < run.maxlen else None
    flow.write(items, CONTENT, Run(tuple(real), run.maxlen, forgotten))
    return flow.narrow(result)


def set_item(flow: Flow, items: Items, key: Value, value: Value) -> None:
    length = len(run_of(flow, items).items)
    if type(flow.narrow(key)) is Number and (run := run_of(flow, items)).forgotten is None:
        index = checked_index(flow, index_of(flow, key), length)
        chosen = (flow.choose([(equal(index, position), value), (True, old)]) for position, old in enumerate(run.items))
        return flow.write(items, CONTENT, run._replace(items=tuple(chosen)))
    position = _sequence_key(flow, key, length)
    new = elements(flow, value) if isinstance(position, slice) else value
    edit(flow, items, lambda real: operator.setitem(real, position, new), _is_in_tail(position, length))


def delete_item(flow: Flow, items: Items, key: Value) -> None:
    position = _sequence_key(flow, key, len(run_of(flow, items).items))
    edit(flow, items, lambda real: operator.delitem(real, position))


def _method(name: str, flow: Flow, items: Value, *args: Value) -> Value:
    arguments = list(args)
    if name in ("extend", "extendleft"):
        try:
            arguments[0] = elements(flow, args[0])
        except NotKnown as not_known:
            return flow.write(flow.resolve(items), CONTENT, not_known.value)
    elif name in ("pop", "insert", "rotate") and args:
        arguments[0] = _sequence_key(flow, args[0], len(run_of(flow, flow.resolve(items)).items))
    return edit(flow, items, operator.methodcaller(name, *arguments), name in ("append", "extend"))


_cls: Any
for _cls in SEQUENCES:
    for _name in ("append", "extend", "pop", "insert", "reverse", "appendleft", "extendleft", "popleft", "rotate"):
        if hasattr(_cls, _name):
            primitive(getattr(_cls, _name))(functools.partial(_method, _name))


@primitive(deque.maxlen)
def _maxlen(flow: Flow, items: Value) -> Value:
    return flow.resolve(items).maxlen


@primitive(list.clear, deque.clear)
def _clear(flow: Flow, items: Value) -> None:
    target = flow.resolve(items)
    flow.write(target, CONTENT, Run((), target.maxlen))


@primitive(list.copy, deque.copy)
def _copy_items(flow: Flow, items: Value) -> Value:
    items = flow.resolve(items)
    copy = new_items(items.cls, (), flow.mask, items.maxlen)
    copy.slots[CONTENT] = flow.read(items, CONTENT)
    return copy


@primitive(list, always=True)
def _list(flow: Flow, iterable: Value = ()) -> Value:
    source = flow.resolve(iterable)
    if type(source) is Items and source.cls in SEQUENCES and (run := run_of(flow, source)).forgotten is not None:
        return Items(list, {CONTENT: run._replace(maxlen=None)}, flow.mask)
    return new_items(list, elements(flow, source), flow.mask)


@primitive(tuple)
def _tuple(flow: Flow, iterable: Value = ()) -> Value:
    return tuple(elements(flow, iterable))


@primitive(deque, always=True)
def _deque(flow: Flow, iterable: Value = (), maxlen: Value = None) -> Value:
    limit = flow.decide(maxlen)
    return new_items(deque, elements(flow, iterable), flow.mask, None if limit is None else int(limit))


@primitive(next, always=True)
def _next(flow: Flow, source: Value, default: Value = MISSING) -> Value:
    items = flow.resolve(source)
    if type(items) is not Items or items.cls is not types.GeneratorType:
        raise Untraceable("it advances an iterator that it has kept", "Keep an index instead.")
    if not run_of(flow, items).items:
        return present(flow, default, StopIteration())
    return force(flow, edit(flow, items, lambda real: real.pop(0)))


@follows(list.index, deque.index, tuple.index)
def _index(items: list, wanted: object) -> int:
    for position, each in enumerate(items):
        if each == wanted:
            return position
    raise ValueError


@follows(list.count, deque.count, tuple.count)
def _count(items: list, wanted: object) -> int:
    return sum(1 if each == wanted else 0 for each in items)


@follows(list.remove, deque.remove)
def _remove(items: list, wanted: object) -> None:
    del items[items.index(wanted)]


@follows(list.sort)
def _sort(items: list, key: Any = None, reverse: bool = False) -> None:
    items[:] = sorted(items, key=key, reverse=reverse)


def _is_constant_key(key: Value) -> bool:
    return all(map(_is_constant_key, key)) if is_tuple(key) else is_atom(key)


def with_key(flow: Flow, mapping: Mapping, key: Value, use: Callable[[Any], Value], otherwise: Callable[[], Value]) -> Value:
    """`use` the key as a constant. A simulated key is each of the dict's in turn, and `otherwise` none of them."""
    key = flow.resolve(key)
    if _is_constant_key(key):
        return use(key)
    arms = [(truth(flow, flow.call(operator.eq, key, each)), functools.partial(use, each)) for each in list(mapping.slots)]
    return flow.branch([*arms, (True, otherwise)])


@primitive(dict.get)
def get_entry(flow: Flow, mapping: Value, key: Value, default: Value = None) -> Value:
    def read(constant: Any) -> Value:
        value = flow.read(target, constant)
        if value is MISSING:
            return default
        return flow.attempt(lambda: known(value)) if may_be_missing(value) else value

    def known(value: Value) -> Value:
        narrowed = flow.narrow(value)
        if narrowed is MISSING:
            return default
        return flow.resolve(narrowed) if may_be_missing(narrowed) else narrowed

    target = flow.resolve(mapping)
    return with_key(flow, target, key, read, lambda: default)


def set_entry(flow: Flow, mapping: Mapping, key: Value, value: Value) -> None:
    if not mapping.slots and not _is_constant_key(flow.resolve(key)):
        raise Untraceable("it makes a dict's key from a simulated value", "Use an array or a list.")
    with_key(flow, mapping, key, lambda constant: flow.write(mapping, constant, value), lambda: flow.hand_back(True))


@primitive(dict.update, collections.OrderedDict.update)
def _update(flow: Flow, mapping: Value, other: Value = (), **more: Value) -> None:
    target, source = flow.resolve(mapping), flow.resolve(other)
    if type(source) is Mapping:
        pairs = [(key, flow.read(source, key)) for key in source.slots]
    else:
        pairs = [elements(flow, pair) for pair in elements(flow, source)]
    for key, value in (*pairs, *more.items()):
        if may_be_missing(value):
            value = get_entry(flow, source, key, flow.read(target, key))
        flow.call(operator.setitem, target, key, value)


def _make_mapping(cls: type, flow: Flow, *args: Value, **more: Value) -> Value:
    mapping = Mapping(cls, None, flow.mask)
    if cls is collections.defaultdict:
        mapping.default_factory = args[0] if args else None
        args = args[1:]
    _update(flow, mapping, *args, **more)
    return mapping


def _dict_view(part: Callable[[Any, Value], Value], flow: Flow, mapping: Value) -> Value:
    return new_items(list, [part(key, value) for key, value in flow.entries(flow.resolve(mapping)).items()], flow.mask)


def copy_mapping(flow: Flow, mapping: Value) -> Mapping:
    source = flow.resolve(mapping)
    made = Mapping(source.cls, {key: flow.read(source, key) for key in source.slots}, flow.mask)
    made.default_factory = source.default_factory
    return made


def with_default(mapping: Any, key: object, factory: Any) -> object:
    """A `defaultdict`'s item."""
    if key not in mapping:
        mapping[key] = factory()
    return mapping.get(key)


for _cls in MAPPINGS:
    primitive(_cls, always=True)(functools.partial(_make_mapping, _cls))
    primitive(_cls.copy)(copy_mapping)
    primitive(_cls.keys)(functools.partial(_dict_view, lambda key, value: key))
    primitive(_cls.values)(functools.partial(_dict_view, lambda key, value: value))
    primitive(_cls.items)(functools.partial(_dict_view, lambda key, value: (key, value)))


@primitive(dict.clear)
def _clear_mapping(flow: Flow, mapping: Value) -> None:
    target = flow.resolve(mapping)
    for key in list(target.slots):
        flow.write(target, key, MISSING)


@follows(dict.pop, collections.OrderedDict.pop)
def _pop(mapping: dict, key: object, *default: object) -> object:
    if default and key not in mapping:
        return default[0]
    value = mapping[key]
    del mapping[key]
    return value


@follows(dict.setdefault)
def _setdefault(mapping: dict, key: object, default: object = None) -> object:
    if key not in mapping:
        mapping[key] = default
    return mapping[key]


@follows(vars(dict)["fromkeys"])
def _fromkeys(cls: type, keys: Any, value: object = None) -> dict:
    return {key: value for key in keys}  # noqa: C420


@follows(collections.abc.Mapping.keys)
def _keys(mapping: Any) -> list:
    return list(mapping)


@follows(collections.abc.Mapping.values)
def _values(mapping: Any) -> list:
    return [mapping[key] for key in mapping]


@follows(collections.abc.Mapping.items)
def _entries(mapping: Any) -> list:
    return [(key, mapping[key]) for key in mapping]


@primitive(iter, always=True)
def _iter(flow: Flow, iterable: Value) -> Value:
    return iterator(flow, elements(flow, iterable))
