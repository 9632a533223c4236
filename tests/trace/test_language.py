"""Python's own constructs, compiled and not."""

import collections
import dataclasses
import enum
import functools
import math
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tracing import assert_same, define


class Mode(enum.Enum):
    OFF = 0
    ON = 1

    def flipped(self):
        return Mode.ON if self is Mode.OFF else Mode.OFF


class Point(NamedTuple):
    x: float
    y: float = 2.0


@dataclasses.dataclass(frozen=True)
class Spring:
    stiffness: float
    history: list = dataclasses.field(default_factory=list)

    def __post_init__(self):
        object.__setattr__(self, "period", 1 / self.stiffness**2)


class Vector:
    __slots__ = ("x", "y")

    def __init__(self, x, y):
        self.x, self.y = x, y

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __rmul__(self, factor):
        return Vector(factor * self.x, factor * self.y)

    @property
    def length(self):
        return math.hypot(self.x, self.y)

    @staticmethod
    def unit():
        return Vector(1, 0)


class Scaled(Vector):
    __slots__ = ("__factor",)

    def __init__(self, x):
        super().__init__(x, 1)
        self.__factor = x

    def __call__(self, value):
        return self.__factor * value


def early_returns(x, rng):
    if x[0] > 1:
        return 1
    elif x[1] > 0 and not -1 < x[2] <= 1:
        return x[3] or 2
    for value in x:
        if value < -2:
            break
        if value < 0:
            continue
        if value > 3:
            return value
    else:
        return 5
    return value


def while_on_data(x, rng):
    value, count, total = 20 * x[0], 0, np.zeros(2)
    while abs(value) > 1:
        value, count = value / 2, count + 1
        total[count % 2] += value
        if value > 9:
            continue
        inner = 0
        while inner < count:
            inner += 1.5
        if value < -9:
            return [inner, 0, 0]
    return [count, *total]


def rejection(x, rng):
    while True:
        point = rng.uniform(-1, 1, 2)
        if point @ point < 0.3:
            break
    return [*point, rng.random()]


def long_loop(x, rng):
    state = x[:2].copy()
    for step in range(500):
        state = state + 0.01 * np.array([state[1], -np.sin(state[0]) + step % 3])
    return state


def counted_by_data(x, rng):
    total = 0
    for _ in range(rng.poisson(3)):
        total += rng.exponential()
    return total


def aliases(x, rng):
    a = x.copy()
    view, same, other = a[1:4], a, a if x[0] > 0 else a.copy()
    view *= 2
    other += 1
    same[int(x[1] > 0)] = 7
    a[1:] = a[:-1]
    a[a < 0] *= 3
    row = a.reshape(2, 3)[int(x[2] > 0)]
    row[0] = 9
    return [*a, *other]


def memory_order(x, rng):
    by_columns, by_rows = x.reshape(2, 3).T * 2, x.reshape(2, 3).T.copy()
    for matrix in (by_columns, by_rows):
        flat = matrix.reshape(-1)
        flat *= 0.5
    return by_columns + 3 * by_rows


def default_dicts(x, rng):
    totals = collections.defaultdict(float)
    totals["up" if x[0] > 0 else "down"] += x[1]
    copy = totals.copy()
    return [copy["up"], len(totals), len(copy)]


def integer_arrays(x, rng):
    counts = np.zeros(4, int)
    counts[0] = x[0] * 3
    counts[abs(x[1:3]).astype(int) % 4] += 2
    return counts // 2


def containers(x, rng):
    kept, queue, table = [each for each in x if each > 0], collections.deque([1.0], maxlen=3), {"a": x[0]}
    for each in kept:
        queue.appendleft(each)
    if x[1] > 0:
        table["b"] = 2
    first, *rest = [0, *kept]
    table.setdefault("c", []).append(len(rest))
    return [len(kept), sum(queue), queue[-1], table.get("b", -1), "b" in table, table.pop("c")[0], len(table), first]


def options(x, rng):
    target = None if x[0] > 0 else (x[1], x[2])
    name = "low" if x[3] < 0 else "high"
    mode = Mode(int(x[4] > 0)).flipped()
    function = {"low": math.sin, "high": lambda value: value + x[5]}[name]
    match mode, name:
        case Mode.ON, "low":
            bonus = 1
        case _ if x[5] > 1:
            bonus = 2
        case _:
            bonus = mode.value
    return [0 if target is None else target[1], function(x[0]), bonus]


def objects(x, rng):
    spring, point, vector = Spring(x[0]), Point(x[1]), 2.0 * Vector(x[2], x[3]) + Vector.unit()
    spring.history.append(point.y)
    faster = dataclasses.replace(spring, stiffness=3)
    return [
        spring.period,
        faster.period,
        spring.history[0],
        point.x,
        vector.length,
        Scaled(x[4])(2),
        isinstance(vector, Vector),
    ]


def closures(x, rng):
    calls = 0

    def count(step=1, *more, scale, **others):
        nonlocal calls
        calls += step * scale + len(more) + others.get("extra", 0)

    bound = functools.partial(count, scale=2)
    if (first := x[0]) > 0:
        bound(*x[1:4], **{"extra": first})
    bound()
    return calls


def exceptions(x, rng):
    def checked(value):
        if value > 1:
            raise KeyError(f"{value} is too large")
        return 1 / int(value)

    try:
        result = checked(x[0])
    except KeyError:
        result = -1
    except ArithmeticError, TypeError:
        result = -2
    else:
        result += 10
    finally:
        x[1] = 0
    assert x[2] < 2, "too large"
    with np.errstate(divide="ignore"):
        return [result, x[1]]


@pytest.mark.parametrize(
    "function",
    [
        early_returns, while_on_data, rejection, long_loop, counted_by_data,
    aliases, memory_order, default_dicts, integer_arrays, containers, options,
        objects, closures, exceptions,
    ],
)  # fmt: skip
def test_a_construct(function):
    assert_same(function)


def random_program(rng):
    """Floats a and b, whole numbers i and j, a float32 s, arrays p and q that may share memory, and a list."""

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def whole(depth=2):
        if depth == 0:
            return pick("i", "j", "3", "-2", "len(items)", "int(rng.integers(5))")
        left, right = whole(depth - 1), whole(depth - 1)
        return pick(
            f"({left} + {right})", f"({left} * {right} % 17)", f"({left} // 3)", f"int({real(0)})", f"max({left}, {right})"
        )

    def real(depth=2):
        if depth == 0:
            return pick("a", "b", "0.7", "float(s)", f"float(p[{whole(0)} % 3])", "float(q[0])", "rng.normal()", "items[-1]")
        left, right = real(depth - 1), real(depth - 1)
        return pick(
            f"({left} - {right})",
            f"({left} * {right} % 5)",
            f"({left} / 3)",
            f"({left} if {test()} else {right})",
            f"({whole(1)} * 0.3)",
        )

    def test():
        return pick(f"{real(0)} > {real(0)}", f"{whole(0)} == {whole(0)}", f"(a > 0 or {whole(0)} < 1)", "not s < 0.1")

    def block(depth, in_loop):
        return [f"    {line}" for _ in range(rng.integers(1, 4)) for line in statement(depth, in_loop)]

    def statement(depth, in_loop):
        kind = rng.integers(12 if depth else 8)
        if kind == 8:
            return [f"for _ in range({pick('2', whole(0) + ' % 3')}):", *block(depth - 1, True)]
        if kind == 9:
            return [
                f"n{depth} = 0",
                f"while n{depth} < abs({pick('a', 'b')}) % 3 and n{depth} < 4:",
                f"    n{depth} += 1",
                *block(depth - 1, True),
            ]
        if kind >= 10:
            return [f"if {test()}:", *block(depth - 1, in_loop), "else:", *block(depth - 1, in_loop)]
        leave = pick("break", "continue") if in_loop else f"return [{real(1)}] * 13"
        return [
            [f"{pick('a', 'b')} = {real()}"],
            [f"{pick('i', 'j')} = {whole()}"],
            [f"s = s * 0.9 + {real(1)}"],
            [f"{pick('p', 'q')}[{whole(0)} % 3] {pick('=', '+=')} {real(1)}"],
            [pick("q = p", "q = p.copy()", "p = p - q", "q = p[::-1]", "p *= 0.5")],
            [f"items.append({real(1)})", "items.pop(0)"],
            [f"if {test()}:", f"    {leave}"],
            [f"a, b = b, {real(1)}"],
        ][kind]

    start = "a, b, i, j, s, p, items = float(x[0]), float(x[1]), int(x[2]), 1, np.float32(x[3]), x[3:].copy(), [0.5, 1.5]"
    body = [line for _ in range(3) for line in block(2, False)]
    lines = [
        "import numpy as np",
        "def f(x, rng):",
        f"    {start}",
        "    q = p + 1",
        *body,
        "    return [a, b, i, j, s, *p, *q, *items]",
    ]
    return "\n".join(lines) + "\n"


@settings(max_examples=40)
@given(st.integers(0, 10**6))
def test_random_programs_give_pythons_results_to_the_last_bit(seed):
    assert_same(define(random_program(np.random.default_rng(seed))), rtol=0)
