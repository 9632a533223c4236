"""A finished graph over named arrays, replayed into kernels. A "call" node parts it into stages."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from sb3_pes.jit.frame import Column
from sb3_pes.jit.graph import Node, Scalar, apply, cast, needed_for, type_of, walk
from sb3_pes.jit.kernel import TracedRows
from sb3_pes.jit.operations import OPERATIONS
from sb3_pes.jit.pipeline import Stage
from sb3_pes.jit.scalars import pick

EFFECTS = ("draw", "store", "call")


class Record:
    """Scalars of mixed types, kept in one array of floats and one of whole numbers."""

    def __init__(self, name: str, types: Sequence[type]) -> None:
        self.types, self.names = list(types), (f"{name}.float", f"{name}.int")
        self._sizes, self.columns = [0, 0], list[Column]()
        for kind in types:
            self.columns.append((self.names[kind is not float], self._sizes[kind is not float]))
            self._sizes[kind is not float] += 1
        self._order = [column + self._sizes[0] * (name == self.names[1]) for name, column in self.columns]

    def allocate(self, n: int) -> dict[str, np.ndarray]:
        return {
            name: np.zeros((n, size), kind) for name, size, kind in zip(self.names, self._sizes, (float, int), strict=True)
        }

    def read(self, arrays: Mapping[str, np.ndarray], row: int) -> list[Scalar]:
        values = arrays[self.names[0]][row].tolist() + arrays[self.names[1]][row].tolist()
        return [
            values[index] != 0 if kind is bool else values[index] for index, kind in zip(self._order, self.types, strict=True)
        ]

    def write(self, arrays: Mapping[str, np.ndarray], rows: Any, cells: Sequence[Scalar | None]) -> None:
        """A cell that is None doesn't matter."""
        values = [0] * len(cells)
        for index, cell in zip(self._order, cells, strict=True):
            values[index] = cell or 0
        arrays[self.names[0]][rows], arrays[self.names[1]][rows] = values[: self._sizes[0]], values[self._sizes[0] :]


class Routine:
    """Runs the effects among `nodes`, and at the end writes `stores`.

    :param steady: the arrays that only `stores` writes, so that any stage can read them again
    """

    def __init__(self, name: str, nodes: list[Node], stores: Mapping[Column, Scalar], steady: Iterable[str]) -> None:
        self._stores, self._steady = stores, set(steady)
        self._needed = needed_for([*stores.values(), *(node for node in walk(nodes) if node.op in EFFECTS)])
        self._segments: list[list[Node]] = [[]]
        for node in nodes:
            if node in self._needed:
                self._segments[-1].append(node)
                if node.op == "call":
                    self._segments.append([])
        self.calls = [segment[-1] for segment in self._segments[:-1]]
        born = {node: index for index, segment in enumerate(self._segments) for node in walk(segment) if node in self._needed}
        uses = [(each, index) for node, index in born.items() for each in node.operands]
        uses += [(each, len(self._segments) - 1) for each in stores.values()]
        crossing = dict.fromkeys(
            each for each, index in uses if type(each) is Node and born[each] < index and not self._is_steady(each)
        )
        self.spills = Record(f"{name}.spill", [type_of(node) for node in crossing])
        self._spilled = dict(zip(crossing, self.spills.columns, strict=True))

    def _is_steady(self, node: Scalar) -> bool:
        return type(node) is Node and node.op == "load" and node.detail[0] in self._steady

    def arrays_used(self, op: str) -> set[str]:
        """The arrays that it reads ("load") or writes before its end ("store")."""
        return {node.detail[0] for node in self._needed if node.op == op}

    def columns_read(self, array: str) -> set[int]:
        return {node.detail[1] for node in self._needed if node.op == "load" and node.detail[0] == array}

    @property
    def size(self) -> int:
        return len(self._needed)

    def stages(self, serve: Callable[[Any, bool], Stage]) -> list[Stage]:
        """:param serve: gives the stage for a call's detail, and for whether only the rows of the array "calling" take part"""
        stages = []
        for index, segment in enumerate(self._segments):
            stages.append(Stage(functools.partial(self._replay, segment, index == len(self.calls)), compiled=True))
            stages += [serve(call.detail, call.operands[0] is not True) for call in self.calls[index : index + 1]]
        return stages

    def _replay(self, segment: list[Node], is_last: bool, rows: TracedRows) -> None:
        values: dict[Node, Scalar] = {}

        def value(node: Scalar) -> Scalar:
            if type(node) is Node and node not in values:
                values[node] = cast(rows.get(*self._spilled.get(node, node.detail)), type_of(node))
            return values[node] if type(node) is Node else node

        def replay(nodes: list[Node]) -> None:
            for node in nodes:
                if node in self._needed and not self._is_steady(node):
                    values[node] = self._copy(node, rows, value, replay)

        replay(segment)
        written = {self._spilled[node]: values[node] for node in walk(segment) if node in self._spilled}
        if is_last:
            written |= {column: value(node) for column, node in self._stores.items()}
        for column, each in written.items():
            rows.set(*column, each)

    def _copy(
        self, node: Node, rows: TracedRows, value: Callable[[Scalar], Scalar], replay: Callable[[list[Node]], None]
    ) -> Scalar:
        if node.op in OPERATIONS:
            return apply(node.op, *map(value, node.operands))
        match node.op:
            case "load":
                return rows.get(*node.detail)
            case "store":
                name, column = node.detail
                rows.set(name, column, value(node.operands[0]))
                return None
            case "call":
                if node.operands[0] is not True:
                    rows.set("calling", 0, value(node.operands[0]))
                return None
            case "pick":
                return self._pick(node, rows, value)
            case "carried":
                return rows.graph.effect("carried", node.type)
            case "loop":
                carried = [each for each in node.body if each.op == "carried" and each in self._needed]
                firsts = [value(each.operands[0]) for each in carried]
                with rows.graph.region("loop") as region:
                    replay(node.body)
                    for each, first in zip(carried, firsts, strict=True):
                        value(each).operands = first, value(each.operands[1])
                    region.operands = (value(node.operands[0]),)
                return region
        return rows.graph.effect(node.op, node.type, list(map(value, node.operands)), node.detail)

    def _pick(self, node: Node, rows: TracedRows, value: Callable[[Scalar], Scalar]) -> Scalar:
        """Options that lie evenly spaced in a row and never change are read from there, one at a time."""
        index, options = value(node.operands[0]), node.operands[1:]
        if all(self._is_steady(each) and each.detail not in self._stores for each in options):
            (name, first), stride = options[0].detail, options[1].detail[1] - options[0].detail[1]
            if all(each.detail == (name, first + stride * position) for position, each in enumerate(options)):
                return rows.fetch(name, index * stride + first)
        return pick(index, list(map(value, options)))
