"""A graph without loops as plain data, in operations that C, ONNX and NumPy all have. Its values are reals and truths."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypedDict

import numpy as np

from sb3_pes.jit.graph import Graph, Node, Scalar, Untraceable, apply, cast, needed_for, type_of
from sb3_pes.jit.scalars import both, either, negate, pick_by_selecting, where

type Operand = str | float | bool  # the name of a value, or a constant

# Finite, because neither JSON nor every C library has an infinity.
UNBOUNDED = float(np.finfo(np.float32).max)
TRUTHS = ("less", "less_equal", "equal", "and", "or", "xor", "not")
_REALS = "add subtract multiply divide negative absolute select to_float sqrt floor ceil trunc rint copysign power"
_FUNCTIONS = "exp log sin cos tanh arctan arctan2 arcsin arccos"
PORTABLE = (*TRUTHS, *_REALS.split(), *_FUNCTIONS.split())
_COMPLAINTS = {"draw": "it draws random numbers", "carried": "it has a loop", "hidden": "it uses the env's reward or info"}


class Listing(TypedDict):
    """Inputs are named by their array and their place in it, as "state3"."""

    lines: list[list[Any]]  # a new name, an operation, and its operands
    results: dict[str, list[Operand]]


def inputs(graph: Graph, array: str, size: int) -> list[Node]:
    return [graph.source("input", float, f"{array}{index}") for index in range(size)]


def _select(holds: Scalar, a: Scalar, b: Scalar) -> Scalar:
    return either(both(holds, a), both(negate(holds), b)) if type_of(a) is type_of(b) is bool else where(holds, a, b)


# Other operations, in terms of those. Whole numbers become reals.
_REWRITES: dict[str, Callable[..., Scalar]] = {
    **{f"fast_{name}": partial(apply, name) for name in ("add", "subtract", "multiply", "divide")},
    "to_float": lambda x: cast(x, float),
    "to_int": lambda x: cast(x, float) if type_of(x) is bool else apply("trunc", x),
    "round_to_float32": lambda x: x,
    "quotient": lambda a, b: apply("trunc", apply("divide", a, b)),
    "fused_multiply_add": lambda a, b, c: apply("add", apply("multiply", a, b), c),
    "log2": lambda x: apply("divide", apply("log", x), math.log(2)),
    "log10": lambda x: apply("divide", apply("log", x), math.log(10)),
    "select": _select,
    "pick": pick_by_selecting,
}


def _in_order(results: Mapping[str, Sequence[Scalar]]) -> list[Node]:
    needed = needed_for(value for values in results.values() for value in values)
    return sorted(needed, key=lambda node: node.number)


def _portable(results: Mapping[str, Sequence[Scalar]]) -> dict[str, list[Scalar]]:
    graph, copies = Graph(), dict[Node, Scalar]()

    def copy_of(value: Scalar) -> Scalar:
        return copies[value] if type(value) is Node else value if type(value) is bool else float(value)

    for node in _in_order(results):
        is_bitwise = node.op in TRUTHS and node.type is int
        if node.op == "input":
            copies[node] = graph.source("input", float, node.detail)
        elif node.op == "and" and type(mask := node.operands[1]) is int and 0 < mask < 2**16 and not mask & (mask + 1):
            value = copy_of(node.operands[0])
            copies[node] = value - apply("floor", value / (mask + 1)) * (mask + 1)
        elif is_bitwise or (node.op not in PORTABLE and node.op not in _REWRITES):
            raise Untraceable(_COMPLAINTS.get(node.op, f"it works on the bits of a number ({node.op})"))
        else:
            copies[node] = _REWRITES.get(node.op, partial(apply, node.op))(*map(copy_of, node.operands))
    return {name: [cast(copy_of(value), float) for value in values] for name, values in results.items()}


def listing_of(results: Mapping[str, Sequence[Scalar]]) -> Listing:
    """Raises `Untraceable` if the results need an operation that isn't portable."""
    names, lines, portable = dict[Node, str](), list[list[Any]](), _portable(results)

    def operand(value: Scalar) -> Operand:
        if value != value:
            raise Untraceable("it has a NaN as a constant")
        return (
            names[value] if type(value) is Node else value if type(value) is bool else min(max(value, -UNBOUNDED), UNBOUNDED)
        )

    for node in _in_order(portable):
        names[node] = node.detail if node.op == "input" else f"v{len(lines)}"
        if node.op != "input":
            lines.append([names[node], node.op.removeprefix("fast_"), *map(operand, node.operands)])
    return Listing(lines=lines, results={name: list(map(operand, values)) for name, values in portable.items()})


def evaluate(listing: Listing, **arrays: Sequence[Scalar]) -> dict[str, list[Scalar]]:
    """On numbers, or on the nodes of another graph."""
    values = {f"{name}{index}": value for name, array in arrays.items() for index, value in enumerate(array)}

    def read(operands: Sequence[Operand]) -> list[Scalar]:
        return [values[each] if isinstance(each, str) else each for each in operands]

    for name, op, *operands in listing["lines"]:
        values[name] = cast(read(operands)[0], float) if op == "to_float" else apply(op, *read(operands))
    return {name: read(operands) for name, operands in listing["results"].items()}


def lines_for(listing: Listing, result: str) -> list[list[Any]]:
    """Those that one of the results needs."""
    needed, lines = set(listing["results"][result]), []
    for line in reversed(listing["lines"]):
        if line[0] in needed:
            needed.update(line[2:])
            lines.append(line)
    return lines[::-1]
