"""Logic, selection and control flow on scalars, each of which is a node or a constant."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from sb3_pes.jit import rules  # noqa: F401  (fills the table)
from sb3_pes.jit.graph import Graph, Node, Scalar, apply, cast, identity, widest

# From this many options on, reading memory beats a chain of selections.
_MIN_TABLE = 6

where = partial(apply, "select")
equal = partial(apply, "equal")
sqrt = partial(apply, "sqrt")


def both(a: Scalar, b: Scalar) -> Scalar:
    return apply("and", cast(a, bool), cast(b, bool))


def either(a: Scalar, b: Scalar) -> Scalar:
    return apply("or", cast(a, bool), cast(b, bool))


def differ(a: Scalar, b: Scalar) -> Scalar:
    return apply("xor", cast(a, bool), cast(b, bool))


def negate(value: Scalar) -> Scalar:
    return apply("not", cast(value, bool))


def maximum(value: Scalar, bound: Scalar) -> Scalar:
    """A NaN `value` stays."""
    return where(apply("less", value, bound), bound, value)


def minimum(value: Scalar, bound: Scalar) -> Scalar:
    return where(apply("less", bound, value), bound, value)


def clip(value: Scalar, low: Scalar, high: Scalar) -> Scalar:
    return minimum(maximum(value, low), high)


def pick_by_selecting(index: Scalar, *options: Scalar) -> Scalar:
    result = options[-1]
    for position in reversed(range(len(options) - 1)):
        result = where(equal(index, position), options[position], result)
    return result


def pick(index: Scalar, options: Sequence[Scalar]) -> Scalar:
    """`options[index]`. An index out of range gives one of the options."""
    if type(index) is not Node:
        return options[min(max(index, 0), len(options) - 1)]
    if len(options) < _MIN_TABLE:
        return pick_by_selecting(index, *options)
    if len(set(map(identity, options))) == 1:
        return options[0]
    kind = widest(options)
    stored = int if kind is bool else kind
    operands = [clip(index, 0, len(options) - 1), *(cast(option, stored) for option in options)]
    return cast(index.graph.pure("pick", stored, operands), kind)


def _flatten(arrays: Sequence[Any]) -> list[Scalar]:
    return [value for array in arrays for value in np.asarray(array, dtype=object).flat]


def _unflatten(values: list[Scalar], like: Sequence[Any]) -> list[Any]:
    remaining = iter(values)
    return [
        np.fromiter(remaining, object, array.size).reshape(array.shape) if isinstance(array, np.ndarray) else next(remaining)
        for array in like
    ]


def loop(body: Callable[..., tuple[Sequence[Any], Scalar]], start: Sequence[Any], graph: Graph) -> list[Any]:
    """Repeat `values, again = body(passes_done, *values)`, on floats, until `again` holds in no row."""
    initial = [cast(value, float) for value in _flatten(start)]
    with graph.region("loop") as region:
        passes, carried = graph.effect("carried", int), [graph.effect("carried", float) for _ in initial]
        values, again = body(passes, *_unflatten(carried, start))
        passes.operands = 0, passes + 1
        for node, first, following in zip(carried, initial, _flatten(values), strict=True):
            node.operands = first, cast(following, float)
        region.operands = (cast(again, bool),)
    return list(values)


def repeat(graph: Graph, count: Scalar, body: Callable[..., Sequence[Any]], start: Sequence[Any]) -> list[Any]:
    """`values = body(index, *values)` for each index below the largest `count` of any row."""
    if type(count) is not Node and count == 1:
        return list(body(0, *start))
    return when(count > 0, lambda: loop(lambda index, *values: (body(index, *values), index + 1 < count), start, graph), start)


def when(condition: Scalar, compute: Callable[[], Sequence[Any] | None], otherwise: Sequence[Any] = ()) -> list[Any]:
    """`compute()` if `condition` holds in any row, else `otherwise`."""
    if type(condition) is not Node:
        results = compute() if condition else otherwise
        return [] if results is None else list(results)
    graph, skipped = condition.graph, [cast(value, float) for value in _flatten(otherwise)]
    with graph.region("when") as region:
        region.operands, results = (condition,), compute()
        values = [cast(value, float) for value in _flatten(() if results is None else results)]
    merged = [
        value if identity(value) == identity(other) else graph.effect("merged", float, (value, other), region)
        for value, other in zip(values, skipped, strict=True)
    ]
    return _unflatten(merged, otherwise)
