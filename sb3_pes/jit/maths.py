"""NumPy's elementwise functions on scalars. The common ones are polynomials, since a call into libm would not vectorise."""

import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial

import numpy as np

from sb3_pes.jit.graph import Node, Scalar, apply, cast, type_of, widest
from sb3_pes.jit.scalars import both, clip, differ, either, equal, maximum, minimum, negate, sqrt, where

# π and log 2 in two parts: the first has 24 bits, so its product with a whole number is exact.
_PI_HIGH = float(np.float32(math.pi))
_PI_LOW = (math.pi - _PI_HIGH) + math.sin(math.pi)
_LOG_2_HIGH = float(np.float32(math.log(2)))
_LOG_2_LOW = -1.904654299957768e-09
# Adding this to a whole number puts it in the last bits of a float.
_SHIFTER = 1.5 * 2.0**52

# While set, they stay single operations, for code that leaves this process.
KEEP_WHOLE = ContextVar("keep_whole", default=False)

add, subtract, multiply, divide = (partial(apply, name) for name in ("add", "subtract", "multiply", "divide"))
less, rint, floor = (partial(apply, name) for name in ("less", "rint", "floor"))


def _polynomial(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    """Σ cᵢ xⁱ by Estrin's scheme, whose chains of dependent operations are short."""
    terms: list[Scalar] = list(coefficients)
    while len(terms) > 1:
        terms = [terms[i] + terms[i + 1] * x if i + 1 < len(terms) else terms[i] for i in range(0, len(terms), 2)]
        x = x * x
    return terms[0]


def sincos(angle: Scalar) -> tuple[Scalar, Scalar]:
    """Taylor's series on [−π/2, π/2]."""
    if type(angle) is not Node or KEEP_WHOLE.get():
        return apply("sin", angle), apply("cos", angle)
    half_turns = rint(angle * (1 / math.pi))
    rest = (angle - half_turns * _PI_HIGH) - half_turns * _PI_LOW
    sign = 1.0 - 2.0 * abs(half_turns - 2.0 * rint(half_turns * 0.5))
    sine, cosine = (
        _polynomial(rest * rest, [(-1) ** k / math.factorial(2 * k + first) for k in range(11)]) for first in (1, 0)
    )
    return sign * rest * sine, sign * cosine


def _power_of_two(whole: Scalar) -> Scalar:
    return apply("from_bits", apply("shift_left", apply("bits", add(whole, _SHIFTER + 1023)), 52))


def _exp_parts(x: Scalar) -> tuple[Scalar, Scalar]:
    """k and r, where eˣ = 2ᵏ (1 + r)."""
    doublings = rint(x * (1 / math.log(2)))
    rest = (x - doublings * _LOG_2_HIGH) - doublings * _LOG_2_LOW
    return doublings, rest + rest * rest * _polynomial(rest, [1 / math.factorial(k) for k in range(2, 14)])


def exp(x: Scalar) -> Scalar:
    if type(x) is not Node or KEEP_WHOLE.get():
        return apply("exp", x)
    doublings, rest = _exp_parts(clip(cast(x, float), -746.0, 710.0))
    half = floor(doublings * 0.5)  # 2ᵏ alone could overflow or be subnormal
    return (1.0 + rest) * _power_of_two(half) * _power_of_two(doublings - half)


def expm1(x: Scalar) -> Scalar:
    return where(abs(x) < 0.3, _exp_parts(x)[1], exp(x) - 1.0)


def tanh(x: Scalar) -> Scalar:
    if KEEP_WHOLE.get():
        return apply("tanh", x)
    doublings, rest = _exp_parts(2.0 * minimum(abs(x), 20.0))
    scale = _power_of_two(doublings)
    growth = scale * rest + (scale - 1.0)
    return apply("copysign", growth / (growth + 2.0), x)


def log(x: Scalar) -> Scalar:
    """With x = 2ᵏ m and m near 1, log m = 2 artanh((m − 1) / (m + 1))."""
    if KEEP_WHOLE.get():
        return apply("log", x)
    is_tiny = x < 1e-300
    bits = apply("bits", where(is_tiny, x * 2.0**100, x))
    doublings = apply("shift_right", subtract(bits, apply("bits", math.sqrt(0.5))), 52)
    mantissa = apply("from_bits", subtract(bits, apply("shift_left", doublings, 52)))
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    series = ratio * _polynomial(ratio * ratio, [2 / (2 * k + 1) for k in range(11)])
    result = (cast(doublings, float) - where(is_tiny, 100.0, 0.0)) * math.log(2) + series
    return where(x > 0.0, where(x < math.inf, result, x), where(equal(x, 0.0), -math.inf, math.nan))


def log1p(x: Scalar) -> Scalar:
    total = add(x, 1.0)
    return where(equal(total, 1.0), x, log(total) * where(abs(x) < 1.0, x / subtract(total, 1.0), 1.0))


def floor_divide_and_remainder(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    """Python's `divmod`. Whole numbers give zeros for b = 0, as in NumPy."""
    if widest((a, b)) is float:
        quotient = floor(divide(a, b))
        rest = apply("fused_multiply_add", -quotient, b, a)
        overshot = where(less(b, 0.0), less(0.0, rest), less(rest, 0.0))  # the division rounded up to a whole number
        quotient = where(overshot, subtract(quotient, 1.0), quotient)
        return quotient, apply("fused_multiply_add", -quotient, b, a)
    top, bottom = where(less(b, 0), apply("negative", a), a), maximum(apply("absolute", b), 1)
    quotient = apply("quotient", top, bottom)
    quotient = subtract(quotient, less(top, multiply(quotient, bottom)))
    return where(equal(b, 0), 0, quotient), where(equal(b, 0), 0, subtract(a, multiply(quotient, b)))


def _fmod(a: Scalar, b: Scalar) -> Scalar:
    rest = floor_divide_and_remainder(abs(a), abs(b))[1]
    return where(less(a, 0), -rest, rest)


def _power(a: Scalar, b: Scalar) -> Scalar:
    if type_of(a) is int and type(b) is int and 0 <= b < 64:
        return math.prod([a] * b)
    return apply("power", a, b)


def is_nan(x: Scalar) -> Scalar:
    return negate(equal(x, x)) if type_of(x) is float else False


def is_finite(x: Scalar) -> Scalar:
    return less(abs(x), math.inf) if type_of(x) is float else True


def _keeping_nan(choose: Callable[[Scalar, Scalar], Scalar]) -> Callable[[Scalar, Scalar], Scalar]:
    return lambda a, b: where(is_nan(b), b, choose(a, b))


def _on_floats(op: str) -> Callable[[Scalar], Scalar]:
    return lambda x: apply(op, x) if type_of(x) is float else x


UFUNCS: dict[str, Callable[..., Scalar]] = {
    **{name: partial(apply, name) for name in ("add", "subtract", "multiply", "divide", "negative", "absolute", "copysign")},
    **{name: partial(apply, name) for name in ("less", "less_equal", "equal", "sqrt", "log2", "log10")},
    **{name: partial(apply, name) for name in ("arctan", "arctan2", "arcsin", "arccos")},
    **{name: _on_floats(name) for name in ("floor", "ceil", "trunc", "rint")},
    "greater": lambda a, b: less(b, a),
    "greater_equal": lambda a, b: apply("less_equal", b, a),
    "not_equal": lambda a, b: negate(equal(a, b)),
    "positive": lambda x: x,
    "conjugate": lambda x: x,
    "fabs": abs,
    "sign": lambda x: where(less(0, x), 1, where(less(x, 0), -1, x)),
    "signbit": lambda x: less(apply("bits", x), 0),
    "heaviside": lambda x, at_zero: where(less(0, x), 1.0, where(less(x, 0), 0.0, where(equal(x, 0), at_zero, x))),
    "floor_divide": lambda a, b: floor_divide_and_remainder(a, b)[0],
    "remainder": lambda a, b: floor_divide_and_remainder(a, b)[1],
    "fmod": _fmod,
    "power": _power,
    "float_power": partial(apply, "power"),
    "square": lambda x: multiply(x, x),
    "reciprocal": lambda x: divide(1.0, x),
    "cbrt": lambda x: apply("copysign", apply("power", abs(x), 1 / 3), x),
    "hypot": lambda a, b: sqrt(a * a + b * b),
    "exp": exp,
    "exp2": lambda x: apply("power", 2.0, x),
    "expm1": expm1,
    "log": log,
    "log1p": log1p,
    "logaddexp": lambda a, b: maximum(a, b) + log1p(exp(-abs(a - b))),
    "sin": lambda x: sincos(x)[0],
    "cos": lambda x: sincos(x)[1],
    "tan": lambda x: divide(*sincos(x)),
    "sinh": lambda x: (expm1(x) - expm1(-x)) * 0.5,
    "cosh": lambda x: (exp(x) + exp(-x)) * 0.5,
    "tanh": tanh,
    "arcsinh": lambda x: apply("copysign", log1p(abs(x) + x * x / (1.0 + sqrt(1.0 + x * x))), x),
    "arccosh": lambda x: log(x + sqrt((x - 1.0) * (x + 1.0))),
    "arctanh": lambda x: (log1p(x) - log1p(-x)) * 0.5,
    **dict.fromkeys(("deg2rad", "radians"), lambda x: multiply(x, math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: multiply(x, 180 / math.pi)),
    "maximum": _keeping_nan(maximum),
    "minimum": _keeping_nan(minimum),
    "fmax": lambda a, b: where(is_nan(a), b, maximum(a, b)),
    "fmin": lambda a, b: where(is_nan(a), b, minimum(a, b)),
    "clip": clip,
    "isnan": is_nan,
    "isfinite": is_finite,
    "isinf": lambda x: equal(abs(x), math.inf),
    "logical_and": both,
    "logical_or": either,
    "logical_xor": differ,
    "logical_not": negate,
    **{f"bitwise_{name}": partial(apply, name) for name in ("and", "or", "xor")},
    "invert": lambda x: negate(x) if type_of(x) is bool else apply("xor", x, -1),
    "left_shift": partial(apply, "shift_left"),
    "right_shift": partial(apply, "shift_right"),
}
