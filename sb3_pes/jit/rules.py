"""Simplifications, tried in order whenever a node is made. Each gives a replacement, or None if it doesn't apply."""

import math
from collections.abc import Callable
from functools import partial

from sb3_pes.jit.graph import RULES, Node, Scalar, apply, identity, type_of

type Rule = Callable[..., Scalar | None]


def _is(value: Scalar, constant: float) -> bool:
    return type(value) is not Node and value == constant


def _made_by(value: Scalar, op: str) -> bool:
    return type(value) is Node and value.op == op


def _either_way(rule: Rule) -> Rule:
    return lambda a, b: rule(b, a) if (result := rule(a, b)) is None else result


def options(value: Scalar, limit: int = 256) -> list[Scalar] | None:
    """The constants among which `value` selects, if it is no more than that."""
    found: list[Scalar] = []
    pending = [value]
    while pending and len(found) < limit:
        if _made_by(last := pending.pop(), "select"):
            pending += last.operands[1:]
        elif type(last) is Node:
            return None
        else:
            found.append(last)
    return None if pending else found


def _into_selection(op: str, a: Scalar, b: Scalar) -> Scalar | None:
    """op(select(c, 1, 2), 3) → select(c, op(1, 3), op(2, 3)), which keeps a choice among whole numbers visible."""
    if type_of(a) is int and _made_by(a, "select") and type(b) is not Node and options(a):
        return apply("select", a.operands[0], apply(op, a.operands[1], b), apply(op, a.operands[2], b))
    if type_of(b) is int and _made_by(b, "select") and type(a) is not Node and options(b):
        return apply("select", b.operands[0], apply(op, a, b.operands[1]), apply(op, a, b.operands[2]))
    return None


def _select_truth(holds: Scalar, a: Scalar, b: Scalar) -> Scalar | None:
    if type(a) is bool:
        return apply("or", holds, b) if a else apply("and", apply("not", holds), b)
    if type(b) is bool:
        return apply("or", apply("not", holds), a) if b else apply("and", holds, a)
    return None


def _select_twice(holds: Scalar, a: Scalar, b: Scalar) -> Scalar | None:
    if _made_by(a, "select") and a.operands[0] is holds:
        return apply("select", holds, a.operands[1], b)
    if _made_by(b, "select") and b.operands[0] is holds:
        return apply("select", holds, a, b.operands[2])
    return None


def _truth_of_number(a: Scalar, b: Scalar) -> Scalar | None:
    """float(c) == 0 → not c"""
    is_truth = (_made_by(a, "to_float") or _made_by(a, "to_int")) and a.operands[0].type is bool
    return apply("not", a.operands[0]) if is_truth and _is(b, 0) else None


def _whole_power(a: Scalar, b: Scalar) -> Scalar | None:
    if type(b) is Node or b not in range(-8, 9):
        return None
    product = math.prod([a] * abs(int(b)), start=1.0)
    return product if b >= 0 else apply("divide", 1.0, product)


def _int_offsets(a: Scalar, b: Scalar) -> Scalar | None:
    """(t + 1) + 2 → t + 3, so that the length of a window x[t + 1 : t + 3] is plain to see."""
    if type(b) is int and _made_by(a, "add") and type(a.operands[1]) is int:
        return apply("add", a.operands[0], a.operands[1] + b)
    return apply("add", b, a) if type(a) is int else None


_plus_zero = _either_way(lambda a, b: a if _is(b, 0) else None)
_times_one = _either_way(lambda a, b: a if _is(b, 1) else apply("negative", a) if _is(b, -1) else None)

RULES |= {
    "add": [lambda a, b: _plus_zero(a, b) if type_of(a) is int else None, partial(_into_selection, "add"), _int_offsets],
    "subtract": [lambda a, b: apply("add", a, -b) if type(b) is int else None, partial(_into_selection, "subtract")],
    "multiply": [_times_one, partial(_into_selection, "multiply")],
    "divide": [lambda a, b: apply("multiply", a, 1 / b) if type(b) is float and math.frexp(b)[0] == 0.5 else None],
    "fast_add": [_plus_zero],
    "fast_subtract": [lambda a, b: a if _is(b, 0) else -b if _is(a, 0) else type_of(a)(0) if a is b else None],
    "fast_multiply": [_either_way(lambda a, b: type_of(a)(0) if _is(b, 0) else None), _times_one],
    "fast_divide": [lambda a, b: 0.0 if _is(a, 0) else a * apply("divide", 1.0, b) if type(b) is float else None],
    "negative": [lambda a: a.operands[0] if _made_by(a, "negative") else None],
    "power": [_whole_power, lambda a, b: apply("sqrt", a) if _is(b, 0.5) else None],
    "less": [lambda a, b: False if _is(a, math.inf) or _is(b, -math.inf) else None, partial(_into_selection, "less")],
    "less_equal": [partial(_into_selection, "less_equal")],
    "equal": [partial(_into_selection, "equal"), _truth_of_number],
    "and": [_either_way(lambda a, b: a if b is True or a is b else False if b is False else None)],
    "or": [_either_way(lambda a, b: a if b is False or a is b else True if b is True else None)],
    "xor": [_either_way(lambda a, b: a if b is False else apply("not", a) if b is True else None)],
    "not": [lambda a: a.operands[0] if _made_by(a, "not") else None],
    "select": [
        lambda holds, a, b: (a if holds else b) if type(holds) is bool else None,
        lambda holds, a, b: a if identity(a) == identity(b) else None,
        lambda holds, a, b: apply("select", holds.operands[0], b, a) if _made_by(holds, "not") else None,
        _select_truth,
        _select_twice,
    ],
    "round_to_float32": [lambda a: a if _made_by(a, "round_to_float32") else None],
}
