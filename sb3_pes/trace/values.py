"""What traced code computes with. Constants and tuples are themselves; everything else has a stand-in here."""

import collections
import itertools
import types
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sb3_pes.jit.graph import Node, Scalar, Untraceable, apply, cast
from sb3_pes.jit.maths import KEEP_WHOLE
from sb3_pes.jit.scalars import pick
from sb3_pes.trace.paths import MISSING, Path

type Value = Any

NUMBERS = (bool, int, float, np.bool_, np.integer, np.floating)
serial_numbers = itertools.count(1)


class Obstacle(NamedTuple):
    """Something that keeps an env off a faster back end."""

    what: str
    way_out: str = ""
    file: str = ""
    line: int = 0
    may_act: bool = False  # whether running it could affect anything outside the env

    def __str__(self) -> str:
        return self.what + (f" ({self.file}:{self.line})" if self.file else "")


@dataclass(frozen=True, eq=False)
class Unknown:
    """A value that the graph can't hold. It is an obstacle only if results depend on it."""

    cause: Obstacle
    has_acted: bool = False  # whether the call that gave it has had its effect all the same


def scalar_type(dtype: Any) -> type:
    """The graph's type for numbers of a dtype or a class."""
    dtype = np.dtype(dtype)
    if dtype.kind not in "biuf" or dtype in (np.float16, np.uint64) or dtype.itemsize > 8:
        raise Untraceable(f"it computes with {dtype}")
    return {"b": bool, "f": float}.get(dtype.kind, int)


def convert(cell: Scalar, dtype: Any) -> Scalar:
    """A scalar as NumPy stores it in `dtype`."""
    dtype = np.dtype(dtype)
    cell = cast(cell, scalar_type(dtype))
    if dtype == np.float32:
        return apply("round_to_float32", cell)
    if dtype.kind in "iu" and dtype.itemsize < (4 if KEEP_WHOLE.get() else 8):  # an export's floats can't count to 2³¹
        lowest = int(np.iinfo(dtype).min)
        return apply("add", apply("and", apply("subtract", cell, lowest), 256**dtype.itemsize - 1), lowest)
    return cell


class Number:
    """A simulated number. Where paths have merged it may have several classes, and computes as the widest."""

    __slots__ = ("classes", "node")

    def __init__(self, node: Node, classes: frozenset[type]) -> None:
        self.node, self.classes = node, classes


def widest_class(classes: Iterable[type]) -> type:
    distinct = set(classes)
    if len(distinct) == 1:
        return distinct.pop()
    kinds = {scalar_type(each) for each in distinct}
    if float in kinds:
        return np.float64 if np.float64 in distinct else float
    return (np.int64 if np.int64 in distinct else int) if int in kinds else bool


def number(cell: Scalar, *classes: type) -> Value:
    """A number of these classes: a `Number`, or a constant."""
    widest = widest_class(classes)
    cell = cast(cell, scalar_type(widest))
    return Number(cell, frozenset(classes)) if type(cell) is Node else widest(cell)


def is_number(value: Value) -> bool:
    return type(value) is Number or (isinstance(value, NUMBERS) and type(value).__module__ in ("builtins", "numpy"))


def classes_of(value: Value) -> frozenset[type]:
    return value.classes if type(value) is Number else frozenset([type(value)])


def cell_of(value: Value) -> Scalar:
    """A number as a scalar of the graph."""
    if type(value) is Number:
        return value.node
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise Untraceable("it computes with a whole number beyond 64 bits")
    if isinstance(value, np.generic):
        return value.item()
    return int(value) if isinstance(value, int) and type(value) is not bool else value


@dataclass(frozen=True, eq=False)
class Choice:
    """Values that differ between rows. A row has the first whose condition holds; the last always does."""

    alternatives: tuple[tuple[Scalar, Value], ...]


class Store:
    """Anything mutable. What its slots hold is never changed in place, so a journal can undo every write."""

    def __init__(self, cls: Any, slots: dict[Any, Value] | None = None, born: Scalar = True) -> None:
        self.cls, self.slots, self.serial = cls, {} if slots is None else slots, next(serial_numbers)
        self.born = born  # the rows in which it exists
        self.path: Path | None = None  # where the real one is, unless traced code made it
        self.real: Any = None

    @property
    def real_path(self) -> Path:
        """The path of a store that is known to stand for a real one."""
        assert self.path is not None
        return self.path

    def get(self, key: Hashable) -> Value:
        return self.slots.get(key, MISSING)


type Slot = tuple[Store, Hashable]


class Instance(Store):
    """An object with attributes. Those of a real one are fetched when first needed."""

    fetch: Callable[[Any], Value] | None = None

    def get(self, key: Hashable) -> Value:
        if key not in self.slots and self.fetch is not None:
            self.slots[key] = self.fetch(key)
        return super().get(key)


class Mapping(Store):
    """A dict. A key that is absent in some rows has `MISSING` there."""

    default_factory: Value = None


CONTENT = "content"


class Run(NamedTuple):
    """A list's items at one length. Of a list that grows without bound only the end is kept."""

    items: tuple[Value, ...]
    maxlen: int | None = None
    forgotten: Scalar | None = None  # how many items come before these


class Items(Store):
    """A list, a deque or an iterator. Its content is a `Run`, or a choice of them."""

    maxlen: int | None = None


class Thunk(NamedTuple):
    """An iterator's item, which is read when its turn comes."""

    read: Callable[[], Value]


class Buffer(Store):
    """An array's memory; `cls` is its dtype. Its content is flat, and an object array unless it is all constant."""

    is_copy = False  # it stands for memory that may be shared, so writing to it would be wrong


def is_constant(cells: np.ndarray) -> bool:
    return cells.dtype != object or Node not in set(map(type, cells.flat))


class Array:
    """A view of a buffer, as the position of each element. With a `selector`, that picks along `index`'s first axis."""

    def __init__(self, buffer: Buffer, index: np.ndarray, selector: Node | None = None) -> None:
        self.buffer, self.index, self.selector = buffer, index, selector
        self.shape: tuple[int, ...] = index.shape[selector is not None :]
        self.dtype: np.dtype = buffer.cls

    def cells(self) -> np.ndarray:
        content = self.buffer.get(CONTENT)
        cells = content[self.index.ravel()].reshape(self.index.shape)
        if self.selector is None:
            return cells
        scalar_type(self.dtype)
        columns = cells.reshape(len(cells), -1).T.tolist()
        return np.fromiter((pick(self.selector, column) for column in columns), object).reshape(self.shape)


def new_array(cells: np.ndarray, dtype: Any, born: Scalar = True, like: np.ndarray | None = None) -> Array:
    """`cells` must hold what the dtype can. They lie in memory as those of `like` do, which decides what reshaping copies."""
    if like is not None and not like.flags.c_contiguous:
        axes = np.argsort(np.negative(np.abs(like.strides)), kind="stable").tolist()
        ordered = new_array(cells.transpose(axes), dtype, born)
        return Array(ordered.buffer, ordered.index.transpose(np.argsort(axes).tolist()))
    content = cells.astype(dtype).ravel() if is_constant(cells) else cells.flatten()
    return Array(Buffer(np.dtype(dtype), {CONTENT: content}, born), np.arange(cells.size).reshape(cells.shape))


class Stream(Store):
    """A source of random numbers; `cls` is the real one's class."""

    maker: Any = None  # the function by which traced code makes it, if it does


class Bound(NamedTuple):
    function: Value
    owner: Value


def is_tuple(value: Value) -> bool:
    return isinstance(value, tuple) and type(value) not in (Run, Bound, Thunk)


def tuple_like(example: tuple, items: Iterable[Value]) -> tuple:
    return tuple.__new__(type(example), items)


def class_of(value: Value) -> type:
    match value:
        case Number():
            return widest_class(value.classes)
        case Array():
            return np.ndarray
        case Store():
            return value.cls
        case Bound():
            return types.MethodType
    return type(value)


def new_items(cls: type, items: Iterable[Value], born: Scalar, maxlen: int | None = None) -> Items:
    made = Items(cls, {CONTENT: Run(tuple(collections.deque(items, maxlen)), maxlen)}, born)
    made.maxlen = maxlen
    return made
