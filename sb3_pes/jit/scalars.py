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


def pick(index: Scalar, options: Sequence[Scalar]) -> Scalar:
    """`options[index]`. An index out of range gives one of the options."""
    if type(index) is not Node:
        return options[min(max(index, 0), len(options) - 1)]
    if len(options) < _MIN_TABLE:
        result = options[-1]
        for position in reversed(range(len(options) - 1)):
            result = where(equal(index, position), options[position], result)
        return result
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
    initial = [cast(value, float) for value in _flatten([0.0, *start])]
    with graph.region("loop") as region:
        carried = [graph.effect("carried", float) for _ in initial]
        values, again = body(*_unflatten(carried, [0.0, *start]))
        for node, first, following in zip(carried, initial, _flatten([carried[0] + 1.0, *values]), strict=True):
            node.operands = first, cast(following, float)
        region.operands = (cast(again, bool),)
    return list(values)


def when(condition: Scalar, compute: Callable[[], Sequence[Any]], otherwise: Sequence[Any] | None = None) -> list[Any]:
    """`compute()` if `condition` holds in any row, else `otherwise`.

    Without `otherwise` the results are undefined, and may be read only under the same condition.
    """
    if type(condition) is not Node:
        return list(compute() if condition or otherwise is None else otherwise)
    graph, skipped = condition.graph, None if otherwise is None else [cast(value, float) for value in _flatten(otherwise)]
    with graph.region("when") as region:
        region.operands, results = (condition,), compute()
        values = [cast(value, float) for value in _flatten(results)]
    for index, value in enumerate(values):
        if skipped is not None and identity(skipped[index]) != identity(value):
            values[index] = graph.effect("merged", float, (value, skipped[index]), region)
        elif skipped is None and type(value) is Node and value.number > region.number:
            values[index] = graph.effect("merged", float, (value,), region)
    return _unflatten(values, results)
