"""The graph's pure operations: what each does to constants, and how LLVM spells it for each type.

A value is a `bool`, a 64-bit `int` or a 64-bit `float`. In a template, {0}, {1} and {2} are the operands,
{r} is the result, {T} the operands' vector type, and {F}, {I}, {B} and {S} are vectors of float, int, bool and float32.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

TYPES: tuple[type, ...] = (bool, int, float)


class Operation(NamedTuple):
    fold: Callable[..., Any]
    templates: dict[type, str]  # operands are promoted to the first of these types that holds them all
    result: type | None = None  # by default the operands' type


def _quiet(function: Callable[..., Any]) -> Callable[..., float]:
    """NumPy's answer, which is infinite or NaN where Python would raise."""
    return np.errstate(all="ignore")(lambda *operands: float(function(*operands)))


def _binary(fold: Callable[..., Any], on_ints: str, on_floats: str) -> Operation:
    return Operation(fold, {int: f"{on_ints} {{T}} {{0}}, {{1}}", float: f"{on_floats} {{T}} {{0}}, {{1}}"})


def _comparison(fold: Callable[..., Any], on_ints: str, on_floats: str) -> Operation:
    return _binary(fold, f"icmp {on_ints}", f"fcmp {on_floats}")._replace(result=bool)


def _bitwise(fold: Callable[..., Any], opcode: str) -> Operation:
    return Operation(fold, dict.fromkeys((bool, int), f"{opcode} {{T}} {{0}}, {{1}}"))


def _intrinsic(name: str, function: Callable[..., Any], n_operands: int = 1) -> Operation:
    operands = ", ".join(f"{{T}} {{{index}}}" for index in range(n_operands))
    return Operation(_quiet(function), {float: f"call {{T}} @llvm.{name}({operands})"})


def _reinterpret(source: str, target: str) -> Callable[[Any], Any]:
    return lambda value: np.array(value, source).view(target).item()


OPERATIONS: dict[str, Operation] = {
    "add": _binary(operator.add, "add", "fadd"),
    "subtract": _binary(operator.sub, "sub", "fsub"),
    "multiply": _binary(operator.mul, "mul", "fmul"),
    "divide": Operation(_quiet(np.divide), {float: "fdiv {T} {0}, {1}"}),
    # These may fuse, and take every number for finite. Those above round exactly as Python does.
    "fast_add": _binary(operator.add, "add", "fadd contract"),
    "fast_subtract": _binary(operator.sub, "sub", "fsub contract"),
    "fast_multiply": _binary(operator.mul, "mul", "fmul contract"),
    "fast_divide": Operation(_quiet(np.divide), {float: "fdiv {T} {0}, {1}"}),
    "negative": Operation(operator.neg, {int: "sub {T} zeroinitializer, {0}", float: "fneg {T} {0}"}),
    "absolute": Operation(abs, {int: "call {T} @llvm.abs({T} {0}, i1 false)", float: "call {T} @llvm.fabs({T} {0})"}),
    "quotient": Operation(lambda a, b: abs(a) // b * (1 if a > 0 else -1), {int: "sdiv {T} {0}, {1}"}),  # for b > 0
    "less": _comparison(operator.lt, "slt", "olt"),
    "less_equal": _comparison(operator.le, "sle", "ole"),
    "equal": _comparison(operator.eq, "eq", "oeq"),
    "and": _bitwise(operator.and_, "and"),
    "or": _bitwise(operator.or_, "or"),
    "xor": _bitwise(operator.xor, "xor"),
    "not": Operation(operator.not_, {bool: "xor {T} {0}, splat (i1 true)"}),
    "shift_left": Operation(operator.lshift, {int: "{r}.a = shl {T} {0}, {1}\n{r} = freeze {T} {r}.a"}),
    "shift_right": Operation(operator.rshift, {int: "{r}.a = ashr {T} {0}, {1}\n{r} = freeze {T} {r}.a"}),
    "select": Operation(lambda holds, a, b: a if holds else b, dict.fromkeys(TYPES, "select {B} {0}, {T} {1}, {T} {2}")),
    "to_float": Operation(float, {bool: "uitofp {T} {0} to {F}", int: "sitofp {T} {0} to {F}"}, float),
    "to_int": Operation(
        lambda a: int(a) if abs(a) < 2**63 else -(2**63),
        {bool: "zext {T} {0} to {I}", float: "{r}.a = fptosi {T} {0} to {I}\n{r} = freeze {I} {r}.a"},
        int,
    ),
    "round_to_float32": Operation(_quiet(np.float32), {float: "{r}.a = fptrunc {T} {0} to {S}\n{r} = fpext {S} {r}.a to {T}"}),
    "bits": Operation(_reinterpret("f8", "i8"), {float: "bitcast {T} {0} to {I}"}, int),
    "from_bits": Operation(_reinterpret("i8", "f8"), {int: "bitcast {T} {0} to {F}"}, float),
    "fused_multiply_add": _intrinsic("fma", math.fma, 3),
    "copysign": _intrinsic("copysign", np.copysign, 2),
    "sqrt": _intrinsic("sqrt", np.sqrt),
    "floor": _intrinsic("floor", np.floor),
    "ceil": _intrinsic("ceil", np.ceil),
    "trunc": _intrinsic("trunc", np.trunc),
    "rint": _intrinsic("rint", np.rint),
    # LLVM calls the C library for these, one lane at a time.
    "power": _intrinsic("pow", np.power, 2),
    "arctan2": _intrinsic("atan2", np.arctan2, 2),
    "arctan": _intrinsic("atan", np.arctan),
    "arcsin": _intrinsic("asin", np.arcsin),
    "arccos": _intrinsic("acos", np.arccos),
    **{name: _intrinsic(name, getattr(np, name)) for name in ("exp", "log", "sin", "cos", "tanh")},
    "log2": _intrinsic("log2", np.log2),
    "log10": _intrinsic("log10", np.log10),
}
