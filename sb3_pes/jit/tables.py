"""Scratch memory for code that loops. A row is chosen by an index that is the same in every lane."""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from sb3_pes.jit.graph import Graph, Node, Scalar, cast, identity, widest


def _numbers(value: Any) -> np.ndarray:
    return np.asarray(value, dtype=object)


class _Column:
    """Its stores are dropped if nothing reads it. While it has only ever been given one constant, it reads as that."""

    def __init__(self, graph: Graph, capacity: int, first: Scalar, may_fold: bool) -> None:
        kind = int if widest([first]) is int else float
        self._memory = graph.source("column", kind, capacity | 1)  # an even size would crowd the cache's sets
        self._constant = cast(first, kind) if may_fold and type(first) is not Node else None
        self._has_folded = False

    def put(self, index: Scalar, value: Scalar) -> None:
        assert self._memory.type is float or widest([value]) is int
        memory, value = self._memory, cast(value, self._memory.type or float)
        if self._constant is not None and (type(value) is Node or value != self._constant):
            assert not self._has_folded, "a table that is read before it is complete must be made with changes=True"
            self._constant = None
        memory.operands += (memory.graph.effect("put", None, (index, value), memory),)

    def get(self, index: Scalar) -> Scalar:
        if self._constant is not None:
            self._has_folded = True
            return self._constant
        return self._memory.graph.effect("get", self._memory.type, (index,), self._memory)


class Table:
    """Rows of named numbers and arrays. Each holds a value for each lane.

    :param changes: whether rows are written again after they have been read
    """

    def __init__(self, graph: Graph, capacity: int = 1, changes: bool = False) -> None:
        self._graph, self._capacity, self._changes = graph, capacity, changes
        self._columns: dict[str, np.ndarray] = {}

    def declare(self, **fields: Any) -> None:
        """Make columns for values like these, if there are none yet."""
        for name in [name for name in fields if name not in self._columns]:
            values = _numbers(fields[name])
            columns = (_Column(self._graph, self._capacity, each, not self._changes) for each in values.flat)
            self._columns[name] = np.fromiter(columns, object).reshape(values.shape)

    def put(self, index: Scalar, **fields: Any) -> None:
        self.declare(**fields)
        for name, value in fields.items():
            for column, each in zip(self._columns[name].flat, _numbers(value).flat, strict=True):
                column.put(index, each)

    def get(self, index: Scalar) -> Any:
        """A row, with its fields as attributes."""
        read = np.frompyfunc(lambda column: column.get(index), 1, 1)
        return SimpleNamespace(**{name: read(columns) for name, columns in self._columns.items()})


class Catalog:
    """Rows that are all known when it is made. A column of constants becomes constant data, and one of equals folds."""

    def __init__(self, graph: Graph, rows: Sequence[Mapping[str, Any]]) -> None:
        self._graph, self._size = graph, len(rows)
        self._columns: dict[str, np.ndarray] = {}
        for name in rows[0]:
            values = np.stack([_numbers(row[name]) for row in rows], axis=-1)
            readers = map(self._reader, values.reshape(-1, len(rows)).tolist())
            self._columns[name] = np.fromiter(readers, object).reshape(values.shape[:-1])

    def __len__(self) -> int:
        return self._size

    def _reader(self, given: list[Scalar]) -> Any:
        kind = int if widest(given) is int else float
        values = [cast(value, kind) for value in given]
        if len(set(map(identity, values))) == 1:
            return lambda _: values[0]
        if not any(type(value) is Node for value in values):
            constants = np.array(values, kind).tobytes()
            return lambda i: self._graph.pure("lookup", kind, (i,), constants) if type(i) is Node else values[i]
        column = _Column(self._graph, len(values), values[0], may_fold=False)
        for index, value in enumerate(values):
            column.put(index, value)
        return lambda index: column.get(index) if type(index) is Node else values[index]

    def __getitem__(self, index: Scalar) -> Any:
        read = np.frompyfunc(lambda reader: reader(index), 1, 1)
        return SimpleNamespace(**{name: read(readers) for name, readers in self._columns.items()})


class AnyLaneList:
    """A row is added for all lanes if any lane wants it. `count` is the same in every lane."""

    def __init__(self, graph: Graph, capacity: int) -> None:
        self.rows, self._count = Table(graph, capacity), Table(graph, changes=True)
        self._count.put(0, n=0)

    @property
    def count(self) -> Scalar:
        return self._count.get(0).n

    def append(self, **fields: Any) -> None:
        count = self.count
        self.rows.put(count, **fields)
        self._count.put(0, n=count + 1)
