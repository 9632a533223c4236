"""The graph. A node is one number in each of many independent rows; constants stay Python numbers."""

import contextlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from numbers import Real
from typing import Any

import numpy as np

from sb3_pes.jit.operations import OPERATIONS, TYPES

type Scalar = Any  # a Node, a float, an int or a bool

# Operation → its simplifications, each giving a replacement or None. `rules.py` fills it.
RULES: dict[str, list[Callable[..., Scalar | None]]] = {}


class Untraceable(TypeError):
    """The code did something that has no translation into the graph."""


def _operator(operation: str, reflected: bool = False) -> Callable[[Node, Any], Scalar]:
    def method(self: Node, other: Any) -> Scalar:
        if type(other) is not float and not isinstance(other, Node | Real | np.bool_):
            return NotImplemented
        return apply(operation, other, self) if reflected else apply(operation, self, other)

    return method


class Node:
    """A pure operation, an effect, or a region: a "loop" or a "when", which has a `body`."""

    __slots__ = ("body", "detail", "graph", "number", "op", "operands", "region", "type")

    def __init__(self, graph: Graph, op: str, kind: type | None, operands: Sequence[Scalar], detail: Any) -> None:
        self.graph, self.op, self.type, self.operands, self.detail = graph, op, kind, tuple(operands), detail
        self.region: Node | None = graph.regions[-1] if graph.regions else None
        self.body: list[Node] = []
        self.number = graph.size = graph.size + 1

    __add__ = __radd__ = _operator("fast_add")
    __mul__ = __rmul__ = _operator("fast_multiply")
    __sub__, __rsub__ = _operator("fast_subtract"), _operator("fast_subtract", reflected=True)
    __truediv__, __rtruediv__ = _operator("fast_divide"), _operator("fast_divide", reflected=True)
    __pow__, __rpow__ = _operator("power"), _operator("power", reflected=True)
    __lt__, __gt__ = _operator("less"), _operator("less", reflected=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", reflected=True)

    def __neg__(self) -> Scalar:
        return apply("negative", self)

    def __abs__(self) -> Scalar:
        return apply("absolute", self)

    def __bool__(self) -> bool:
        raise Untraceable("it branches on a simulated value")


def type_of(value: Scalar) -> Any:
    return value.type if type(value) is Node else type(value)


def identity(value: Scalar) -> Hashable:
    """Equal for the same node or the same constant, where 0.0 is neither 0 nor −0.0 and NaN is itself."""
    return value.number if type(value) is Node else repr(value)


class Graph:
    """Nodes in an order in which they can be computed. Equal pure nodes are made once."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.regions: list[Node] = []
        self.size = 0
        self._known: dict[Hashable, Node] = {}

    def effect(self, op: str, kind: type | None, operands: Sequence[Scalar] = (), detail: Any = None) -> Node:
        """A node that is not merged with its like."""
        node = Node(self, op, kind, operands, detail)
        (self.regions[-1].body if self.regions else self.nodes).append(node)
        return node

    def pure(self, op: str, kind: type, operands: Sequence[Scalar], detail: Hashable = None) -> Node:
        key = (op, detail, *map(identity, operands))
        if (node := self._known.get(key)) is None:
            node = self._known[key] = self.effect(op, kind, operands, detail)
        return node

    def source(self, op: str, kind: type, detail: Any) -> Node:
        """A node without operands, placed outside every region."""
        node = Node(self, op, kind, (), detail)
        node.region = None
        self.nodes.append(node)
        return node

    @contextlib.contextmanager
    def region(self, op: str) -> Iterator[Node]:
        """Nodes made meanwhile form its body. It joins the graph only if it has been given its condition as operand.

        A "when" is skipped if the condition holds in no row, and "merged" nodes carry its results out. A "loop" repeats
        while the condition holds in any row; its "carried" nodes have a first and a next value as operands.
        """
        region, n_known = Node(self, op, None, (), None), len(self._known)
        self.regions.append(region)
        try:
            yield region
        finally:
            self.regions.pop()
            while len(self._known) > n_known:
                self._known.popitem()
        if region.operands:
            (self.regions[-1].body if self.regions else self.nodes).append(region)


def cast(value: Scalar, kind: type) -> Scalar:
    if isinstance(value, np.generic):
        value = value.item()
    if type_of(value) is kind:
        return value
    if kind is bool:
        return apply("not", apply("equal", value, 0))
    operation = f"to_{kind.__name__}"
    return value.graph.pure(operation, kind, (value,)) if type(value) is Node else OPERATIONS[operation].fold(value)


def widest(values: Iterable[Scalar]) -> type:
    kinds = {type_of(value.item() if isinstance(value, np.generic) else value) for value in values}
    return float if float in kinds else int if int in kinds else bool


def apply(op: str, *operands: Scalar) -> Scalar:
    """A pure operation, promoted as in Python, folded and simplified."""
    operation, n_conditions = OPERATIONS[op], int(op == "select")
    needed = TYPES.index(widest(operands[n_conditions:]))
    kind = next((each for each in TYPES[needed:] if each in operation.templates), None)
    if kind is None:
        raise Untraceable(f"it applies {op} to a {TYPES[needed].__name__}")
    operands = tuple([cast(value, bool if index < n_conditions else kind) for index, value in enumerate(operands)])
    node = next((value for value in operands if type(value) is Node), None)
    if node is None:
        return operation.fold(*operands)
    for rule in RULES.get(op, ()):
        if (simpler := rule(*operands)) is not None:
            return simpler
    return node.graph.pure(op, operation.result or kind, operands)


def walk(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        if node.body:
            yield from walk(node.body)


def needed_for(roots: Iterable[Scalar], known: set[Node] | None = None) -> set[Node]:
    """The nodes that `roots` depend on, added to `known`."""
    needed, pending = set() if known is None else known, list(roots)
    while pending:
        node = pending.pop()
        if type(node) is Node and node not in needed:
            needed.add(node)
            pending += (*node.operands, node.region, node.detail)
    return needed
