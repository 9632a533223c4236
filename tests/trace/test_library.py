"""Each row of the library's table against the real function. `x` has six numbers, and `m` is it as a 2 × 3 matrix."""

import numpy as np
import pytest
from tracing import assert_same, define

from sb3_pes.jit.maths import UFUNCS

HEADER = """
import bisect, collections, copy, functools, itertools, math, operator, statistics
import numpy as np, scipy.special
TABLE, GRID = np.arange(40.0) ** 1.5, np.arange(24.0).reshape(4, 6)
def f(x, rng):
    m, a, b, k = x.reshape(2, 3), float(x[0]), float(x[1]), int(abs(x[2]) * 3) % 4
    s = x.astype(np.float32)
    return np.hstack([np.ravel(each) * 1.0 for each in ({},)])
"""

LINES = {
    "arithmetic": "a // b, a % b, divmod(a, 0.3), -a, +a, abs(a), a**2, abs(a) ** b, 2**k, k**3, a**-2, pow(a, 3)",
    "whole numbers": """(k - 2) // 3, (k - 2) % -3, int(9 * a) // (k + 1), k << 3, k >> 1, ~k, k & 2, k | 4, k ^ 1,
        k / 3, True + k""",
    "rounding": """int(a), round(a), round(a, 2), math.floor(a), math.ceil(a), math.trunc(a), np.round(x, 1), np.fix(x),
        round(k + 0.5)""",
    "small types": """x.astype(np.int32), (50 * abs(x)).astype(np.uint8) * np.uint8(7), np.int8(20 * k) + np.int8(100),
        x > 0, (x > 0) + (x > 1)""",
    "math": """math.sin(a), math.cos(b), math.tan(a), math.atan2(a, b), math.exp(a), math.log(abs(a), 3),
        math.hypot(a, b), math.tanh(a)""",
    "more math": """math.copysign(2, a), math.fmod(a, b), math.remainder(a, b), math.dist((a, b), (1, 2)),
        math.degrees(a), math.isclose(a, b, abs_tol=1)""",
    "built-ins": """min(a, b, 0), max([a, b]), max(x, key=abs), sum(x), any(x > 2), all(v < 2 for v in x), sorted(x),
        math.prod(x)""",
    "iterators": """[i * v for i, v in enumerate(x)], [p - q for p, q in zip(x, reversed(x))], list(map(abs, x)),
        sum(filter(None, x))""",
    "itertools": """[p * q for p, q in itertools.combinations(x, 2)], list(itertools.chain(x, [a])),
        functools.reduce(operator.sub, x)""",
    "search": """bisect.bisect([-1, 0, 1], a), next((i for i, v in enumerate(x) if v > 1), -1), k in (1, 3),
        [0, 1, 2, 3].index(k), (k, 1) == (2, 1)""",
    "making": """np.array([[a, 1], [k, b]]), np.full(3, a), np.full_like(x, k), np.zeros_like(x), np.linspace(a, b, 4),
        np.r_[a, x], np.diag(x)""",
    "joining": """np.concatenate([x, [a]]), np.stack([x, -x], 1), np.vstack([m, m]), np.append(x, a),
        np.insert(x, 2, a), np.column_stack([x, x])""",
    "moving": """np.roll(x, 2), np.roll(x, k), np.tile(x, 2), x.repeat(2), np.delete(x, 1), m.T, np.flip(m, 1),
        np.pad(x, 2, constant_values=a), np.triu(m)""",
    "splitting": """np.split(x, 3)[1], m.flatten(), np.squeeze(m[:1]), np.atleast_2d(a), x[::-2], m[:, 1], m[..., None],
        x[[3, 0]], m.tolist(), x[0].item()""",
    "tables": """TABLE[k], TABLE[-k], TABLE[k : k + 3].sum(), TABLE[k + 36 : k + 39].mean(), GRID[k], GRID[k, k + 1],
        GRID[k][k], GRID[:, k], x[k], TABLE[abs(x).astype(int)], x[:k].sum()""",
    "masks": """x[x > 0].sum(), len(x[x > 1]), np.flatnonzero(x > 0).sum(), np.where(x > 0, x, k),
        np.select([x > 1, x > 0], [x, -x]), np.isin(k, [1, 2])""",
    "reductions": """m.sum(0), m.prod(1), m.max(), np.min(m, 1, keepdims=True), m.mean(1), x.std(), np.var(x, ddof=1),
        np.ptp(x), (x > 0).any(), np.count_nonzero(x > 0)""",
    "running": """x.cumsum(), np.cumprod(m, 1), np.diff(x, 2), np.trapezoid(x, dx=0.1),
        np.average(x, weights=np.arange(6)), statistics.mean([a, b])""",
    "order": """x.argmax(), m.argmin(0), np.argsort(x), np.sort(m), np.median(x), np.percentile(x, 30),
        np.unravel_index(x.argmax(), (2, 3))""",
    "interpolation": """np.interp(x, [-2, 0, 1], [3, 1, 5]), np.interp(a * 20, TABLE, -TABLE, left=7),
        np.digitize(x, [-1, 0, 2]), np.polyval([1, b, 3], x)""",
    "comparison": """np.isclose(x, 1, atol=1), np.allclose(x, 0, atol=3), np.array_equal(x > 0, x > -1),
        np.clip(x, -1, b), x.clip(min=0), np.sinc(x)""",
    "not finite": """np.nan_to_num(np.log(x)), np.nansum(np.sqrt(x)), np.maximum(0, np.sqrt(x)), np.fmin(np.sqrt(x), 1),
        np.isnan(np.sqrt(x))""",
    "products": """m @ m.T, np.dot(x, x), np.outer(x, x), np.einsum('ij,j', m, x[:3]), np.cross(*m), np.kron(m, m),
        np.trace(m), np.convolve(x, [1, 2])""",
    "norms": """np.linalg.norm(x), np.linalg.norm(m, axis=1), np.linalg.norm(x, 1), np.linalg.norm(x, np.inf),
        np.linalg.matrix_power(m[:, :2], 3)""",
    "solving": "np.linalg.solve(m.T @ m + np.eye(3), x[:3]), np.linalg.inv(m[:, :2]), np.linalg.det(m[:, 1:])",
    "Python's floats": """round(k * 0.05 + 0.05, 1), round(k + 0.675, 2), int(sum([0.1 + 0 * a] * 10)),
        math.fsum([1e16, a, -1e16])""",
    "special": "scipy.special.expit(x), scipy.special.softmax(x), np.gradient(x, 0.5), np.linalg.norm(x, -np.inf)",
    "uniform draws": """rng.random(), rng.uniform(a, a + 1, 3), rng.integers(5), rng.integers(-3, k + 1, 4),
        rng.random(2, np.float32), rng.integers(2**40)""",
    "normal draws": """rng.normal(x, 2), rng.standard_normal((2, 2)), rng.lognormal(),
        rng.multivariate_normal(x[:2], [[2, 1], [1, 3]])""",
    "counts": "rng.poisson(abs(x) * 9), rng.binomial(k + 40, 0.3), rng.geometric(0.2), rng.negative_binomial(3, 0.4)",
    "other draws": """rng.exponential(2), rng.gamma(2, size=2), rng.beta(1, 3), rng.laplace(a), rng.triangular(0, 1, 3),
        rng.weibull(2), rng.standard_t(3)""",
    "choices": """rng.choice(7), rng.choice([3.5, 1], 3), rng.choice(x, p=np.arange(6) / 15),
        rng.choice(9, 4, replace=False), rng.permutation(x)""",
}  # fmt: skip


@pytest.mark.parametrize("name", LINES)
def test_a_line_of_library_calls(name):
    assert_same(define(HEADER.format(LINES[name])), rtol=1e-10)


def test_every_ufunc_on_floats_from_tiny_to_huge():
    names = sorted(
        name
        for name in UFUNCS
        if name != "clip" and any("d" * getattr(np, name).nin + "-" in each for each in getattr(np, name).types)
    )
    calls = ", ".join(f"np.{name}({', '.join(['x[0]', 'x[1]'][: getattr(np, name).nin])})" for name in names)
    rng = np.random.default_rng(0)
    rows = rng.normal(0, 1, (300, 6)) * 10.0 ** rng.integers(-3, 4, (300, 6))
    rows[:4, 0] = 0.0, 1.0, -1.0, 1e-310
    assert len(names) > 60
    assert_same(define(HEADER.format(calls)), rtol=1e-11, rows=rows)


def test_float32_rounds_exactly_as_numpy_does():
    lines = "s * 0.1 + s / 3, s[0] * a - 0.7, s * x, np.sqrt(abs(s)), s.sum(), np.float32(a) > 0.1, s**2"
    assert_same(define(HEADER.format(lines)), rtol=0)


@pytest.mark.parametrize(
    "line",
    [
        "1 / (k - 1)",
        "a % k",
        "math.sqrt(a)",
        "math.log(a)",
        "[1, 2][k]",
        "x[4 + k]",
        "{0: 1, 3: 2}[k]",
        "int(np.sqrt(x[0]))",
        "rng.normal(0, a)",
    ],
)
def test_rows_fault_exactly_where_python_raises(line):
    assert_same(define(HEADER.format(line)))
