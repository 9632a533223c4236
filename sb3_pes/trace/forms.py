"""The forms that values take from one step, or one pass of a loop, to the next, and their layout as scalars.

A form is widened until it includes every value met. It has a variant for each family of values, and a tag if it has several.
"""

import contextlib
import itertools
import operator
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from sb3_pes.jit.graph import Scalar, cast, identity, widest
from sb3_pes.jit.maths import add
from sb3_pes.jit.scalars import both, equal, negate
from sb3_pes.trace.flow import Flow, select
from sb3_pes.trace.heap import is_atom
from sb3_pes.trace.paths import MISSING
from sb3_pes.trace.values import (
    CONTENT,
    Array,
    Bound,
    Buffer,
    Choice,
    Run,
    Store,
    Stream,
    Unknown,
    Value,
    cell_of,
    classes_of,
    is_constant,
    is_number,
    is_tuple,
    new_array,
    number,
    scalar_type,
    tuple_like,
    widest_class,
)

type Family = tuple[type[_Variant], object]  # a kind of variant, and what all its values have in common

_MAX_VARIANTS = 128
# A list that has changed its form so often is a queue: what it holds anywhere will come to be everywhere.
_PATIENCE = 2
_EXACT_GROWTH = 6


class Mismatch(Exception):
    """A value is not of the form that was compiled."""


@dataclass(frozen=True, eq=False)
class _Link:
    """A store that the walk has met before."""

    target: _Made


@dataclass(frozen=True, eq=False)
class _Own:
    store: Store


class Walk:
    """One pass over some values.

    :param older_than: stores made before this serial number keep their identity, as real ones do. None copies all.
    """

    def __init__(self, flow: Flow, older_than: int | None, varies: bool = False) -> None:
        self.flow, self.older_than, self.varies, self.widened = flow, older_than, varies, False
        self.met: dict[Store, list[tuple[Scalar, _Made]]] = {}
        self.copied: dict[Buffer, _View] = {}
        self.made: dict[_Made, Store] = {}

    def keeps(self, value: Value) -> bool:
        if self.older_than is None:
            return False
        return getattr(value, "path", None) is not None or getattr(value, "serial", self.older_than) < self.older_than

    def copies(self, array: Array) -> bool:
        return self.older_than is None or not self.flow.exact_aliases or array.selector is not None

    def alternatives(self, value: Value) -> Iterator[tuple[Scalar, Value]]:
        """Each with its condition, and with the flow's mask narrowed to it."""
        flow, value = self.flow, self.flow.narrow(value)
        flow.spend(0.5)
        if isinstance(value, Store) and value in self.met and self.older_than is not None:
            value = flow.narrow(Choice((*((mask, _Link(made)) for mask, made in self.met[value]), (True, _Own(value)))))
        if type(value) is not Choice:
            yield True, value.store if type(value) is _Own else value
            return
        rest = entry = flow.mask
        for condition, each in value.alternatives:
            flow.mask, rest = both(rest, condition), both(rest, negate(condition))
            yield from ((both(condition, inner), part) for inner, part in self.alternatives(each))
        flow.mask = entry

    def family(self, value: Value) -> Family | None:
        if is_number(value):
            return _Numeric, None
        if type(value) is np.ndarray:
            return _Cells, value.size
        if type(value) is Run:
            return _Sequence, value.maxlen
        if is_tuple(value) or type(value) is Bound:
            return _Tuple, (type(value), len(value))
        if type(value) is Array:
            return _View, (value.shape, None if self.copies(value) else value.index.tobytes())
        if type(value) is _Link:
            return _Linked, value.target
        if type(value) is Stream and (value.maker or value.path is None) and self.older_than is not None:
            return _Variant, Stream
        if self.keeps(value):
            return _Variant, id(value)
        if type(value) is Buffer:
            return _Made, (value.cls.kind, value.get(CONTENT).size)
        if isinstance(value, Store) and type(value) is not Stream and value.path is None:
            return _Made, (value.cls, getattr(value, "maxlen", None))
        if isinstance(value, Store) and self.older_than is None and not hasattr(value, "fetch"):
            return _Made, value.cls
        return (_Variant, (type(value), value)) if is_atom(value) and isinstance(value, Hashable) else None


class _Variant:
    """A constant."""

    def __init__(self, example: Value) -> None:
        self.example = example

    def include(self, walk: Walk, value: Value) -> None:
        pass

    def types(self) -> list[type]:
        return []

    def flatten(self, walk: Walk, value: Value) -> list[Scalar | None]:
        return []

    def build(self, walk: Walk, cells: Iterator[Scalar]) -> Value:
        return self.example


class _Linked(_Variant):
    def build(self, walk: Walk, cells: Iterator[Scalar]) -> Value:
        return self.example.target.store(walk)


class _Numeric(_Variant):
    varies, classes = False, frozenset[type]()

    def include(self, walk: Walk, value: Value) -> None:
        varies = self.varies or walk.varies or hasattr(value, "node") or identity(value) != identity(self.example)
        walk.widened |= (varies, self.classes | classes_of(value)) != (self.varies, self.classes)
        self.varies, self.classes = varies, self.classes | classes_of(value)

    def types(self) -> list[type]:
        return [scalar_type(widest_class(self.classes))] * self.varies

    def flatten(self, walk: Walk, value: Value) -> list[Scalar | None]:
        fits = widest([cell_of(value), *map(operator.call, self.types())]) in self.types()
        if not (fits if self.varies else identity(value) == identity(self.example)):
            raise Mismatch
        return [cell_of(value)] * self.varies

    def build(self, walk: Walk, cells: Iterator[Scalar]) -> Value:
        return number(next(cells), *self.classes) if self.varies else self.example


class _Cells(_Variant):
    """A buffer's content."""

    varies = False
    kind: type = float

    def _differs(self, cells: np.ndarray) -> bool:
        return not is_constant(cells) or not np.array_equal(cells.astype(float), self.example.astype(float), equal_nan=True)

    def include(self, walk: Walk, value: Value) -> None:
        if not self.varies and (walk.varies or self._differs(value)):
            self.varies = walk.widened = True

    def types(self) -> list[type]:
        return [self.kind] * self.example.size * self.varies

    def flatten(self, walk: Walk, value: Value) -> list[Scalar | None]:
        if not self.varies and self._differs(value):
            raise Mismatch
        return value.tolist() if self.varies else []

    def build(self, walk: Walk, cells: Iterator[Scalar]) -> Value:
        return np.fromiter(cells, object, self.example.size) if self.varies else self.example


class _Tuple(_Variant):
    """Anything that has parts."""

    def __init__(self, example: Value) -> None:
        super().__init__(example)
        self.parts: dict[Hashable, Form] = {}

    def split(self, walk: Walk, value: Value) -> dict[Hashable, Value]:
        return dict(enumerate(value))

    def include(self, walk: Walk, value: Value) -> None:
        for key, part in self.split(walk, value).items():
            self.parts.setdefault(key, Form()).include(walk, part)

    def types(self) -> list[type]:
        return [kind for form in self.parts.values() for kind in form.types()]

    def flatten(self, walk: Walk, value: Value) -> list[Scalar | None]:
        parts = self.split(walk, value)
        if parts.keys() - self.parts.keys():
            raise Mismatch
        cells: list[Scalar | None] = []
        for key, form in self.parts.items():
            cells += form.flatten(walk, parts[key]) if key in parts else [None] * len(form.types())
        return cells

    def build_parts(self, walk: Walk, cells: Iterator[Scalar]) -> dict[Any, Value]:
        return {key: form.build(walk, cells) for key, form in self.parts.items()}

    def build(self, walk: Walk, cells: Iterator[Scalar]) -> Value:
        return tuple_like(self.example, self.build_parts(walk, cells).values())


class _View(_Tuple):
    """An array. Unless aliases are exact it gets a buffer of its own, which may not be written if the real one is shared."""

    is_copy = False

    def split(self, walk: Walk, value: Value) -> dict[Hashable, Value]:
        return {CONTENT: new_array(value.cells(), value.dtype).buffer if walk.copies(value) else value.buffer}

    def include(self, walk: Walk, value: Value) -> None:
        super().include(walk, value)
        self.index = np.arange(np.prod(value.shape, dtype=int)).reshape(value.shape) if walk.copies(value) else value.index
        if walk.copies(value) and walk.older_than is not None:
            first = walk.copied.setdefault(value.buffer, self)
            is_transposed = value.index.flags.f_contiguous and not value.index.flags.c_contiguous
            if walk.keeps(value.buffer) or value.buffer.is_copy or first is not self or is_transposed:
                walk.widened |= not (self.is_copy and first.is_copy)
                self.is_copy = first.is_copy = value.buffer.is_copy = True

    def build(self, walk: Walk, cells: Iterator[Scalar]) -> Value:
        def view(buffer: Buffer) -> Array:
            buffer.is_copy |= self.is_copy
            return Array(buffer, self.index)

        buffer = self.build_parts(walk, cells)[CONTENT]
        if type(buffer) is Choice:
            return Choice(tuple((holds, view(each)) for holds, each in buffer.alternatives))
        return view(buffer)


class _Made(_Tuple):
    """A store that traced code has made."""

    dtype: Any = bool
    has_included = False

    def split(self, walk: Walk, value: Value) -> dict[Hashable, Value]:
        walk.met.setdefault(value, []).append((walk.flow.mask, self))
        return dict.fromkeys(self.parts, MISSING) | value.slots

    def include(self, walk: Walk, value: Value) -> None:
        for key in value.slots:
            if self.has_included and key not in self.parts:
                self.parts.setdefault(key, Form()).include(walk, MISSING)
        super().include(walk, value)
        self.has_included = True
        if type(value) is Buffer:
            walk.widened |= np.result_type(self.dtype, value.cls) != self.dtype
            self.dtype = np.result_type(self.dtype, value.cls)
            self.parts[CONTENT].hold(scalar_type(self.dtype))

    def store(self, walk: Walk) -> Store:
        if self not in walk.made:
            cls = self.dtype if type(self.example) is Buffer else self.example.cls
            walk.made[self] = made = type(self.example)(cls)
            for name in vars(self.example).keys() & {"default_factory", "maxlen"}:
                setattr(made, name, getattr(self.example, name))
        return walk.made[self]

    def build(self, walk: Walk, cells: Iterator[Scalar]) -> Value:
        self.store(walk).slots |= self.build_parts(walk, cells)
        return self.store(walk)


class _Sequence(_Tuple):
    """A list's content. Its items are counted from the end, so that appending moves them alike at every length."""

    def __init__(self, example: Value) -> None:
        super().__init__(example)
        self.lengths: set[int] = set()
        self.limit: int | None = None  # the items kept, once the list has outgrown that
        self._walks: list[Walk] = []
        self._grown_in: set[Walk] = set()

    def split(self, walk: Walk, value: Value) -> dict[Hashable, Value]:
        kept = value.items[-self.limit :] if self.limit else value.items
        length = number(add(0 if value.forgotten is None else value.forgotten, len(value.items)), int)
        return dict([("length", length), *enumerate(reversed(kept))])

    def _grow(self, walk: Walk, length: int) -> None:
        if self.lengths and length > max(self.lengths):
            self._grown_in.add(walk)
        if len(self._grown_in) > _EXACT_GROWTH:
            longest = min(min(self.lengths) + walk.flow.keep, self.example.maxlen or np.inf)
            if length > longest:
                self.limit = max(self.lengths)
                return
            self.lengths |= set(range(length, int(longest) + 1))
        self.lengths.add(length)

    def include(self, walk: Walk, value: Value) -> None:
        widened, walk.widened, length = walk.widened, False, len(value.items)
        if length not in self.lengths and not (self.limit and length > self.limit):
            self._grow(walk, length)
            walk.widened = True
        super().include(walk, value)
        if walk.widened and walk not in self._walks:
            self._walks.append(walk)
        if walk.widened and len(self._walks) > _PATIENCE + 1:
            for position in range(max(self.lengths)):
                for each in value.items[:1] + value.items[-1:]:
                    self.parts.setdefault(position, Form()).include(Walk(walk.flow, walk.older_than, varies=True), each)
        walk.widened |= widened

    def flatten(self, walk: Walk, value: Value) -> list[Scalar | None]:
        if len(value.items) not in self.lengths and not (self.limit and len(value.items) > self.limit):
            raise Mismatch
        return super().flatten(walk, value)

    def build(self, walk: Walk, cells: Iterator[Scalar]) -> Value:
        parts, maxlen = self.build_parts(walk, cells), self.example.maxlen
        length = cell_of(parts.pop("length"))
        items = tuple(parts[position] for position in sorted(parts, reverse=True))
        runs = [(equal(length, each), Run(items[len(items) - each :], maxlen)) for each in sorted(self.lengths)]
        if self.limit:
            runs.append((True, Run(items[-self.limit :], maxlen, add(length, -self.limit))))
        return _choice(runs)


def _choice(alternatives: list[tuple[Scalar, Value]]) -> Value:
    possible = [each for each in alternatives[:-1] if each[0] is not False] + alternatives[-1:]
    return possible[0][1] if len(possible) == 1 or possible[0][0] is True else Choice(tuple(possible))


class Form:
    """The values that one slot takes."""

    def __init__(self) -> None:
        self.variants: dict[Family, _Variant] = {}
        self.unknown: Unknown | None = None

    def include(self, walk: Walk, value: Value) -> None:
        for _, each in walk.alternatives(value):
            if self.unknown is not None:
                continue
            if (family := walk.family(each)) is None or len(self.variants) > _MAX_VARIANTS:
                name = getattr(getattr(each, "cls", type(each)), "__name__", "")
                what = f"it keeps a value that can't be followed ({name})"
                self.unknown = each if type(each) is Unknown else Unknown(walk.flow.obstacle(what, "Keep numbers instead."))
                self.variants, walk.widened = {}, True
                continue
            if family not in self.variants:
                self.variants[family], walk.widened = family[0](each), True
            self.variants[family].include(walk, each)

    def hold(self, kind: type) -> None:
        """Set the type of a buffer's cells."""
        for variant in self.variants.values():
            if isinstance(variant, _Cells):
                variant.kind = kind

    def walk(self) -> Iterator[Form]:
        yield self
        for variant in self.variants.values():
            for form in getattr(variant, "parts", {}).values():
                yield from form.walk()

    def kept_stores(self) -> Iterator[Store]:
        variants = (variant for form in self.walk() for variant in form.variants.values())
        return (each.example for each in variants if type(each) is _Variant and isinstance(each.example, Store))

    def is_mutable(self) -> bool:
        return any(type(each) is _Made for form in self.walk() for each in form.variants.values())

    def is_partial(self) -> bool:
        """Whether it leaves out something that the real value has."""
        return any(form.unknown or any(getattr(each, "limit", 0) for each in form.variants.values()) for form in self.walk())

    def types(self) -> list[type]:
        return [int] * (len(self.variants) > 1) + [kind for variant in self.variants.values() for kind in variant.types()]

    def flatten(self, walk: Walk, value: Value) -> list[Scalar | None]:
        if self.unknown:
            return []
        conditions, rows = [], []
        for condition, each in walk.alternatives(value):
            if (family := walk.family(each)) not in self.variants:
                raise Mismatch
            row: list[Scalar | None] = [list(self.variants).index(family)] * (len(self.variants) > 1)
            for key, variant in self.variants.items():
                row += variant.flatten(walk, each) if key == family else [None] * len(variant.types())
            conditions.append(condition)
            rows.append(row)
        return rows[0] if len(rows) == 1 else [select(conditions, column) for column in zip(*rows, strict=True)]

    def build(self, walk: Walk, cells: Iterator[Scalar]) -> Value:
        if self.unknown is not None:
            return self.unknown
        tag = next(cells) if len(self.variants) > 1 else 0
        return _choice(
            [(equal(tag, index), variant.build(walk, cells)) for index, variant in enumerate(self.variants.values())]
        )


def _cell_type(slot: Any) -> type:
    """Only a buffer's slot holds bare cells."""
    buffer, _ = slot
    return scalar_type(buffer.cls)


class Layout[K: Hashable]:
    """The forms of several values, laid end to end."""

    def __init__(self, flow: Flow, older_than: int | None) -> None:
        self._flow, self._older_than = flow, older_than
        self.forms: dict[K, Form] = {}

    @contextlib.contextmanager
    def _walk(self) -> Iterator[Walk]:
        mask, self._flow.mask = self._flow.mask, True
        try:
            yield Walk(self._flow, self._older_than)
        finally:
            self._flow.mask = mask

    def include(self, values: dict[K, Value], varying: Any = ()) -> bool:
        """Widen the forms to include `values`, and say whether that changed them. Numbers in `varying` never stay constant."""
        with self._walk() as walk:
            for key, value in values.items():
                walk.varies = key in varying
                self.forms.setdefault(key, Form()).include(walk, value)
                if type(value) is np.ndarray:
                    self.forms[key].hold(_cell_type(key))
        return walk.widened

    def types(self) -> list[type]:
        return [kind for form in self.forms.values() for kind in form.types()]

    def spans(self) -> Iterator[tuple[K, range]]:
        """Where each value's cells lie."""
        ends = itertools.accumulate(len(form.types()) for form in self.forms.values())
        return zip(self.forms, itertools.starmap(range, itertools.pairwise([0, *ends])), strict=True)

    def build_one(self, key: K, cells: list[Scalar]) -> Value:
        with self._walk() as walk:
            return self.forms[key].build(walk, iter(cells))

    def cells(self, values: dict[K, Value]) -> list[Scalar | None]:
        """None stands for a cell that these values don't use."""
        cells: list[Scalar | None] = []
        with self._walk() as walk:
            for key, form in self.forms.items():
                cells += form.flatten(walk, values[key]) if key in values else [None] * len(form.types())
        return cells

    def flatten(self, values: dict[K, Value]) -> list[Scalar]:
        return [cast(0 if cell is None else cell, kind) for cell, kind in zip(self.cells(values), self.types(), strict=True)]

    def build(self, cells: list[Scalar]) -> dict[K, Value]:
        remaining = iter(cells)
        with self._walk() as walk:
            return {key: form.build(walk, remaining) for key, form in self.forms.items()}
