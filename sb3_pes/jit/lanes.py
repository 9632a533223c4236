"""Symbolic scalars that write LLVM IR as they are computed with.

A `Lane` stands for one number in each of `WIDTH` independent simulations. Constants stay Python
floats, so zeros and ones fold away while tracing; LLVM removes repeated and dead expressions.
"""

import math
import operator
import struct
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import numpy as np

WIDTH = 8
REAL = f"<{WIDTH} x double>"
MASK = f"<{WIDTH} x i1>"

type Scalar = Any  # a Lane, a float or a bool


class Untraceable(TypeError):
    """The traced code did something that has no branch-free translation."""


class Code:
    """The body of a function being written."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.declarations: dict[str, None] = {}
        self.block = ""
        self._count = 0

    def name(self) -> str:
        self._count += 1
        return f"%v{self._count}"

    def emit(self, instruction: str) -> str:
        name = self.name()
        self.lines.append(f"{name} = {instruction}")
        return name

    def enter(self, block: str) -> None:
        self.lines.append(f"{block[1:]}:")
        self.block = block

    def call(self, result: str, intrinsic: str, *arguments: tuple[str, str]) -> str:
        self.declarations[f"declare {result} @llvm.{intrinsic}({', '.join(kind for kind, _ in arguments)})"] = None
        instruction = f"call {result} @llvm.{intrinsic}({', '.join(map(' '.join, arguments))})"
        if result != "void":
            return self.emit(instruction)
        self.lines.append(instruction)
        return ""

    def any_lane(self, mask: str) -> str:
        return self.call("i1", f"vector.reduce.or.v{WIDTH}i1", (MASK, mask))


def _operator(function: Callable[[Scalar, Scalar], Scalar], reflected: bool = False) -> Callable[..., Scalar]:
    def method(self: Lane, other: Any) -> Scalar:
        if type(other) is not float and not isinstance(other, Lane | Real | np.bool_):
            return NotImplemented
        return function(other, self) if reflected else function(self, other)

    return method


def real(value: Scalar) -> str:
    """The IR operand for `value` as a number."""
    if not isinstance(value, Lane):
        return f"splat (double 0x{struct.pack('>d', value).hex()})"
    return value.code.emit(f"uitofp {MASK} {value.name} to {REAL}") if value.is_mask else value.name


def mask(value: Scalar) -> str:
    """The IR operand for `value` as a truth value."""
    if not isinstance(value, Lane):
        return f"splat (i1 {'true' if value else 'false'})"
    return value.name if value.is_mask else (value != 0.0).name


def _code(*values: Scalar) -> Code | None:
    return next((value.code for value in values if isinstance(value, Lane)), None)


def _is(value: Scalar, constant: float) -> bool:
    return not isinstance(value, Lane) and value == constant


def _arithmetic(opcode: str, a: Scalar, b: Scalar) -> Lane:
    code = a.code if isinstance(a, Lane) else b.code
    return Lane(code, code.emit(f"{opcode} contract {REAL} {real(a)}, {real(b)}"))


def _add(a: Scalar, b: Scalar) -> Scalar:
    return b if _is(a, 0) else a if _is(b, 0) else _arithmetic("fadd", a, b)


def _subtract(a: Scalar, b: Scalar) -> Scalar:
    return -b if _is(a, 0) else a if _is(b, 0) else _arithmetic("fsub", a, b)


def _multiply(a: Scalar, b: Scalar) -> Scalar:
    if isinstance(b, Lane) and not isinstance(a, Lane):
        a, b = b, a
    return 0.0 if _is(b, 0) else a if _is(b, 1) else -a if _is(b, -1) else _arithmetic("fmul", a, b)


def _divide(a: Scalar, b: Scalar) -> Scalar:
    if not isinstance(b, Lane):
        return a * (1.0 / b)
    return 0.0 if _is(a, 0) else _arithmetic("fdiv", a, b)


def _power(a: Scalar, b: Scalar) -> Scalar:
    if not isinstance(b, Lane) and b in range(9):
        return math.prod([a] * int(b), start=1.0)
    return _pow(a, b)


def _comparison(predicate: str) -> Callable[..., Scalar]:
    return _operator(lambda a, b: Lane(a.code, a.code.emit(f"fcmp {predicate} {REAL} {real(a)}, {real(b)}"), True))


def _logical(opcode: str, constant: Callable[[bool, bool], bool]) -> Callable[[Scalar, Scalar], Scalar]:
    def function(a: Scalar, b: Scalar) -> Scalar:
        code = _code(a, b)
        if code is None:
            return constant(bool(a), bool(b))
        return Lane(code, code.emit(f"{opcode} {MASK} {mask(a)}, {mask(b)}"), True)

    return function


both = _logical("and", operator.and_)
either = _logical("or", operator.or_)
differ = _logical("xor", operator.xor)


def negate(value: Scalar) -> Scalar:
    return differ(value, True)


def _intrinsic(name: str, constant: Callable[..., float]) -> Callable[..., Scalar]:
    def function(*values: Scalar) -> Scalar:
        code = _code(*values)
        if code is None:
            return float(constant(*values))
        return Lane(code, code.call(REAL, f"{name}.v{WIDTH}f64", *((REAL, real(value)) for value in values)))

    return function


sqrt = _intrinsic("sqrt", np.sqrt)
floor = _intrinsic("floor", np.floor)
rint = _intrinsic("rint", np.rint)
exp = _intrinsic("exp", np.exp)
log = _intrinsic("log", np.log)
tanh = _intrinsic("tanh", np.tanh)
arctan2 = _intrinsic("atan2", np.arctan2)
_pow = _intrinsic("pow", np.power)
_fabs = _intrinsic("fabs", abs)


class Lane:
    """One number, or one truth value, per simulation."""

    __slots__ = ("code", "is_mask", "name")

    def __init__(self, code: Code, name: str, is_mask: bool = False) -> None:
        self.code, self.name, self.is_mask = code, name, is_mask

    __add__ = __radd__ = _operator(_add)
    __mul__ = __rmul__ = _operator(_multiply)
    __sub__, __rsub__ = _operator(_subtract), _operator(_subtract, reflected=True)
    __truediv__, __rtruediv__ = _operator(_divide), _operator(_divide, reflected=True)
    __pow__, __rpow__ = _operator(_power), _operator(_power, reflected=True)
    __lt__, __le__, __gt__, __ge__ = _comparison("olt"), _comparison("ole"), _comparison("ogt"), _comparison("oge")
    __eq__, __ne__ = _comparison("oeq"), _comparison("une")

    def __neg__(self) -> Lane:
        return Lane(self.code, self.code.emit(f"fneg {REAL} {real(self)}"))

    def __abs__(self) -> Lane:
        return _fabs(self)

    def __bool__(self) -> bool:
        raise Untraceable("it branches on a simulated value")


def where(condition: Scalar, a: Scalar, b: Scalar) -> Scalar:
    if not isinstance(condition, Lane):
        return a if condition else b
    if a is b or (not isinstance(a, Lane) and _is(b, a)):
        return a
    code = condition.code
    return Lane(code, code.emit(f"select {MASK} {mask(condition)}, {REAL} {real(a)}, {REAL} {real(b)}"))


def maximum(value: Scalar, bound: Scalar) -> Scalar:
    return value if _is(bound, -math.inf) else where(value < bound, bound, value)


def minimum(value: Scalar, bound: Scalar) -> Scalar:
    return value if _is(bound, math.inf) else where(value > bound, bound, value)


def clip(value: Scalar, low: Scalar, high: Scalar) -> Scalar:
    return minimum(maximum(value, low), high)


# π in two parts: the first has 24 bits, so its product with a whole number of half turns is exact.
_PI_HIGH = float(np.float32(math.pi))
_PI_LOW = (math.pi - _PI_HIGH) + math.sin(math.pi)


def sincos(angle: Scalar) -> tuple[Scalar, Scalar]:
    """Sine and cosine as polynomials on [-π/2, π/2]: a call into libm would not vectorise."""
    half_turns = rint(angle * (1 / math.pi))
    rest = (angle - half_turns * _PI_HIGH) - half_turns * _PI_LOW
    sign = 1.0 - 2.0 * abs(half_turns - 2.0 * rint(half_turns * 0.5))
    square = rest * rest
    fourth = square * square

    def series(first_power: int) -> Scalar:
        # Even and odd terms apart: two short dependency chains instead of one long one.
        halves: list[Scalar] = [0.0, 0.0]
        for term in range(10, -1, -1):
            halves[term % 2] = halves[term % 2] * fourth + (-1) ** term / math.factorial(2 * term + first_power)
        return halves[0] + halves[1] * square

    return sign * rest * series(1), sign * series(0)


def _flatten(arrays: Sequence[Any]) -> list[Scalar]:
    return [value for array in arrays for value in np.asarray(array, dtype=object).flat]


def _unflatten(values: list[Scalar], like: Sequence[Any]) -> list[Any]:
    remaining = iter(values)
    return [
        np.fromiter(remaining, object, array.size).reshape(array.shape) if isinstance(array, np.ndarray) else next(remaining)
        for array in like
    ]


def loop(body: Callable[..., tuple[Sequence[Any], Scalar]], start: Sequence[Any], code: Code) -> list[Any]:
    """Repeat `values, again = body(passes_done, *values)` until `again` holds in no lane."""
    initial = [real(value) for value in _flatten([0.0, *start])]
    before, head, after = code.block, code.name(), code.name()
    code.lines.append(f"br label {head}")
    code.enter(head)
    first_phi = len(code.lines)
    carried = [Lane(code, code.name()) for _ in initial]
    values, again = body(*_unflatten(carried, [0.0, *start]))
    updated = [real(value) for value in _flatten([carried[0] + 1.0, *values])]
    code.lines[first_phi:first_phi] = [
        f"{lane.name} = phi {REAL} [{old}, {before}], [{new}, {code.block}]"
        for lane, old, new in zip(carried, initial, updated, strict=True)
    ]
    code.lines.append(f"br i1 {code.any_lane(mask(again))}, label {head}, label {after}")
    code.enter(after)
    return list(values)


def when(condition: Scalar, compute: Callable[[], Sequence[Any]], otherwise: Sequence[Any] | None = None) -> list[Any]:
    """`compute()` if `condition` holds in any lane, else `otherwise`.

    Without `otherwise` the results are undefined, and may be read only under the same condition.
    """
    code = condition.code
    skipped = None if otherwise is None else _flatten(otherwise)
    defaults = None if skipped is None else [real(value) for value in skipped]
    before, taken, after = code.block, code.name(), code.name()
    code.lines.append(f"br i1 {code.any_lane(mask(condition))}, label {taken}, label {after}")
    code.enter(taken)
    results = compute()
    values = _flatten(results)
    operands, end = [real(value) for value in values], code.block
    code.lines.append(f"br label {after}")
    code.enter(after)
    for index, value in enumerate(values):
        default = defaults[index] if defaults else "undef" if isinstance(value, Lane) else operands[index]
        if default != operands[index]:
            values[index] = Lane(code, code.emit(f"phi {REAL} [{operands[index]}, {end}], [{default}, {before}]"))
    return _unflatten(values, results)
