"""NumPy's composite functions, in plain NumPy that the tracer follows. A new one needs a line in the tests too."""

from typing import Any, Literal

import numpy as np
import scipy.special

from sb3_pes.trace.library.table import follows, with_method

type ArrayLike = Any
type Axis = int | None
type Flag = Literal[False, True]  # NumPy's overloads take each value, but not a `bool`

# Statistics


@follows(*with_method("mean"))
def mean(a: ArrayLike, axis: Axis = None, dtype: Any = None, *, keepdims: Flag = False) -> ArrayLike:
    total = np.sum(a, axis, dtype, keepdims=keepdims)
    return total / (np.size(a) // np.size(total))


@follows(*with_method("var"))
def var(a: ArrayLike, axis: Axis = None, *, ddof: int = 0, keepdims: Flag = False) -> ArrayLike:
    total = np.sum(np.square(a - np.mean(a, axis, keepdims=True)), axis, keepdims=keepdims)
    return total / (np.size(a) // np.size(total) - ddof)


@follows(*with_method("std"))
def std(a: ArrayLike, axis: Axis = None, *, ddof: int = 0, keepdims: Flag = False) -> ArrayLike:
    return np.sqrt(np.var(a, axis, ddof=ddof, keepdims=keepdims))


@follows(np.average)
def average(a: ArrayLike, axis: Axis = None, weights: ArrayLike = None) -> ArrayLike:
    if weights is None:
        return np.mean(a, axis)
    if np.ndim(weights) != np.ndim(a):
        return np.moveaxis(a, axis or 0, -1) @ np.asarray(weights) / np.sum(weights)
    return np.sum(np.multiply(a, weights), axis) / np.sum(weights, axis)


@follows(np.ptp)
def ptp(a: ArrayLike, axis: Axis = None) -> ArrayLike:
    highest: ArrayLike = np.max(a, axis)
    return highest - np.min(a, axis)


@follows(np.count_nonzero)
def count_nonzero(a: ArrayLike, axis: Axis = None) -> ArrayLike:
    return np.sum(np.not_equal(a, 0), axis)


@follows(np.nansum)
def nansum(a: ArrayLike, axis: Axis = None) -> ArrayLike:
    return np.sum(np.where(np.isnan(a), 0, a), axis)


@follows(np.nanmean)
def nanmean(a: ArrayLike, axis: Axis = None) -> ArrayLike:
    return np.nansum(a, axis) / np.sum(~np.isnan(a), axis)


def _running(combine: Any, a: ArrayLike, axis: Axis) -> np.ndarray:
    rows = np.ravel(a) if axis is None else np.moveaxis(a, axis, 0)
    totals = [rows[0] + 0]
    for row in rows[1:]:
        totals.append(combine(totals[-1], row))
    return np.moveaxis(np.array(totals), 0, axis or 0)


@follows(*with_method("cumsum"))
def cumsum(a: ArrayLike, axis: Axis = None) -> np.ndarray:
    return _running(np.add, a, axis)


@follows(*with_method("cumprod"))
def cumprod(a: ArrayLike, axis: Axis = None) -> np.ndarray:
    return _running(np.multiply, a, axis)


@follows(np.diff)
def diff(a: ArrayLike, n: int = 1, axis: int = -1) -> np.ndarray:
    rows = np.moveaxis(a, axis, 0)
    for _ in range(n):
        rows = rows[1:] - rows[:-1]
    return np.moveaxis(rows, 0, axis)


@follows(np.trapezoid)
def trapezoid(y: ArrayLike, x: ArrayLike = None, dx: float = 1.0) -> ArrayLike:
    y = np.asarray(y)
    return np.sum((dx if x is None else np.diff(x)) * (y[..., 1:] + y[..., :-1]) / 2.0, -1)


# Order and search


def _position_of_best(beats: Any, a: ArrayLike, axis: Axis) -> ArrayLike:
    rows = np.ravel(a) if axis is None else np.moveaxis(a, axis, 0)
    best, position = rows[0], np.zeros(rows.shape[1:], np.int64)
    for index in range(1, len(rows)):
        is_better = beats(rows[index], best) | (np.isnan(rows[index]) & ~np.isnan(best))
        best, position = np.where(is_better, rows[index], best), np.where(is_better, index, position)
    return position[()]


@follows(*with_method("argmax"))
def argmax(a: ArrayLike, axis: Axis = None) -> ArrayLike:
    return _position_of_best(np.greater, a, axis)


@follows(*with_method("argmin"))
def argmin(a: ArrayLike, axis: Axis = None) -> ArrayLike:
    return _position_of_best(np.less, a, axis)


@follows(*with_method("argsort"))
def argsort(a: ArrayLike, axis: int = -1, kind: str | None = None) -> np.ndarray:
    """Each element's rank is the number of those that go before it."""
    rows = np.moveaxis(np.where(np.isnan(a), np.inf, a), axis, -1)
    index, each, other = np.arange(rows.shape[-1]), rows[..., :, None], rows[..., None, :]
    ranks = np.sum((other < each) | ((other == each) & (index < index[:, None])), -1)
    return np.moveaxis(np.sum((ranks[..., None, :] == index[:, None]) * index, -1), -1, axis)


@follows(np.sort)
def sort(a: ArrayLike, axis: int = -1) -> np.ndarray:
    rows = list(np.moveaxis(a, axis, 0))
    for end in range(len(rows) - 1, 0, -1):
        for index in range(end):
            rows[index : index + 2] = np.fmin(rows[index], rows[index + 1]), np.maximum(rows[index], rows[index + 1])
    return np.moveaxis(np.array(rows), 0, axis)


@follows(np.ndarray.sort, always=True)
def sort_in_place(a: np.ndarray, axis: int = -1) -> None:
    a[...] = np.sort(a, axis)


@follows(np.quantile)
def quantile(a: ArrayLike, q: ArrayLike) -> ArrayLike:
    return np.interp(q, np.linspace(0, 1, np.size(a)), np.sort(np.ravel(a)))


@follows(np.percentile)
def percentile(a: ArrayLike, q: ArrayLike) -> ArrayLike:
    return np.quantile(a, np.divide(q, 100))


@follows(np.median)
def median(a: ArrayLike, axis: Axis = None) -> ArrayLike:
    rows = np.sort(np.ravel(a) if axis is None else np.moveaxis(a, axis, 0), 0)
    return np.where(np.isnan(rows[-1]), rows[-1], (rows[(len(rows) - 1) // 2] + rows[len(rows) // 2]) / 2)[()]


@follows(*with_method("searchsorted"))
def searchsorted(a: ArrayLike, v: ArrayLike, side: str = "left") -> ArrayLike:
    a, v = np.asarray(a), np.asarray(v)
    before = np.less if side == "left" else np.less_equal
    if len(a) <= 16:
        return np.sum(before(a, v[..., None]), -1)
    count = np.zeros(v.shape, np.int64)
    for power in range(len(a).bit_length() - 1, -1, -1):
        further = np.minimum(count + 2**power, len(a))
        count = np.where(before(a[further - 1], v), further, count)
    return count[()]


@follows(np.digitize)
def digitize(x: ArrayLike, bins: ArrayLike, right: bool = False) -> ArrayLike:
    side: Literal["left", "right"] = "left" if right else "right"
    return np.searchsorted(bins, x, side) if bins[0] <= bins[-1] else len(bins) - np.searchsorted(bins[::-1], x, side)


@follows(np.interp)
def interp(x: ArrayLike, xp: ArrayLike, fp: ArrayLike, left: ArrayLike = None, right: ArrayLike = None) -> ArrayLike:
    x, xp, fp = np.asarray(x, float), np.asarray(xp, float), np.asarray(fp, float)
    index = np.clip(np.searchsorted(xp, x, "right") - 1, 0, len(xp) - 2)
    inside = (fp[index + 1] - fp[index]) / (xp[index + 1] - xp[index]) * (x - xp[index]) + fp[index]
    inside = np.where(x > xp[-1], fp[-1] if right is None else right, np.where(x == xp[-1], fp[-1], inside))
    return np.where(x < xp[0], fp[0] if left is None else left, inside)[()]


@follows(*with_method("nonzero"))
def nonzero(a: ArrayLike) -> tuple[np.ndarray, ...]:
    return tuple(np.argwhere(a).T)


@follows(np.argwhere)
def argwhere(a: ArrayLike) -> np.ndarray:
    return np.moveaxis(np.indices(np.shape(a)), 0, -1)[np.not_equal(a, 0)]


@follows(np.flatnonzero)
def flatnonzero(a: ArrayLike) -> np.ndarray:
    return np.arange(np.size(a))[np.ravel(a) != 0]


@follows(*with_method("take"))
def take(a: ArrayLike, indices: ArrayLike) -> ArrayLike:
    return np.ravel(a)[np.asarray(indices)]


@follows(np.roll)
def roll(a: ArrayLike, shift: int, axis: Axis = None) -> np.ndarray:
    rows = np.ravel(a) if axis is None else np.moveaxis(a, axis, 0)
    rolled = rows[(np.arange(len(rows)) - shift) % len(rows)]
    return rolled.reshape(np.shape(a)) if axis is None else np.moveaxis(rolled, 0, axis)


@follows(np.select)
def select(condlist: ArrayLike, choicelist: ArrayLike, default: ArrayLike = 0) -> np.ndarray:
    for condition, choice in zip(condlist[::-1], choicelist[::-1], strict=True):
        default = np.where(condition, choice, default)
    return default


@follows(np.isin)
def isin(element: ArrayLike, test_elements: ArrayLike) -> ArrayLike:
    return np.any(np.asarray(element)[..., None] == np.ravel(test_elements), -1)


@follows(np.unravel_index)
def unravel_index(indices: ArrayLike, shape: tuple[int, ...]) -> tuple[ArrayLike, ...]:
    return tuple(indices // np.prod(shape[axis + 1 :], dtype=np.int64) % shape[axis] for axis in range(len(shape)))


@follows(np.ravel_multi_index)
def ravel_multi_index(multi_index: ArrayLike, dims: tuple[int, ...]) -> ArrayLike:
    return sum(multi_index[axis] * np.prod(dims[axis + 1 :], dtype=np.int64) for axis in range(len(dims)))


# Elementwise


@follows(np.isclose)
def isclose(a: ArrayLike, b: ArrayLike, rtol: float = 1e-5, atol: float = 1e-8) -> ArrayLike:
    return ((np.abs(np.subtract(a, b)) <= atol + rtol * np.abs(b)) & np.isfinite(b)) | np.equal(a, b)


@follows(np.allclose)
def allclose(a: ArrayLike, b: ArrayLike, rtol: float = 1e-5, atol: float = 1e-8) -> bool:
    return bool(np.all(np.isclose(a, b, rtol, atol)))


@follows(np.array_equal)
def array_equal(a: ArrayLike, b: ArrayLike) -> bool:
    return np.shape(a) == np.shape(b) and bool(np.all(np.equal(a, b)))


@follows(*with_method("round"), np.around)
def round_(a: ArrayLike, decimals: int = 0) -> ArrayLike:
    a = np.asarray(a)
    if decimals < 0:
        return (np.rint(a / 10**-decimals) * 10**-decimals).astype(a.dtype)
    return np.rint(a * 10**decimals) / 10**decimals if a.dtype.kind == "f" else +a


@follows(np.fix)
def fix(x: ArrayLike) -> ArrayLike:
    return np.trunc(x)


@follows(np.nan_to_num)
def nan_to_num(x: ArrayLike, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> ArrayLike:
    x = np.asarray(x)
    if x.dtype.kind != "f":
        return +x
    x = np.where(x == np.inf, np.finfo(x.dtype).max if posinf is None else posinf, np.where(np.isnan(x), nan, x))
    return np.where(x == -np.inf, np.finfo(x.dtype).min if neginf is None else neginf, x)[()]


@follows(np.sinc)
def sinc(x: ArrayLike) -> ArrayLike:
    angle = np.pi * np.where(np.equal(x, 0), 1e-20, x)
    return np.sin(angle) / angle


@follows(scipy.special.expit)
def expit(x: ArrayLike) -> ArrayLike:
    return 1 / (1 + np.exp(np.negative(x)))


@follows(scipy.special.logsumexp)
def logsumexp(a: ArrayLike) -> ArrayLike:
    return np.max(a) + np.log(np.sum(np.exp(a - np.max(a))))


@follows(scipy.special.softmax)
def softmax(x: ArrayLike) -> np.ndarray:
    return np.exp(x - scipy.special.logsumexp(x))


@follows(np.gradient)
def gradient(f: ArrayLike, spacing: float = 1.0) -> np.ndarray:
    first, second, *_ = values = np.asarray(f) * 1.0
    return np.array([float(second - first), *((values[2:] - values[:-2]) / 2), values[-1] - values[-2]]) / float(spacing)


@follows(np.polyval)
def polyval(p: ArrayLike, x: ArrayLike) -> ArrayLike:
    total = np.zeros_like(x)
    for coefficient in np.asarray(p):
        total = total * x + coefficient
    return total


@follows(np.linspace)
def linspace(start: ArrayLike, stop: ArrayLike, num: int = 50, endpoint: bool = True, dtype: Any = None) -> np.ndarray:
    step = np.subtract(stop, start) / max(1, num - endpoint)
    return np.array(
        [stop if endpoint and 0 < index == num - 1 else index * step + start for index in range(num)], dtype or float
    )


# Linear algebra


@follows(np.linalg.norm)
def norm(x: ArrayLike, ord: Any = None, axis: Axis = None, keepdims: Flag = False) -> ArrayLike:
    size = np.abs(x) * 1.0
    if ord is None or ord == "fro":
        return np.sqrt(np.sum(size * size, axis, keepdims=keepdims))
    if axis is None and np.ndim(x) > 1:
        return np.max(np.sum(size, {1: 0, np.inf: 1}[ord]))
    if ord == -np.inf:
        return np.min(size, axis, keepdims=keepdims)
    if ord == 0:
        return np.sum(size > 0, axis, keepdims=keepdims) * 1.0
    if ord == np.inf:
        return np.max(size, axis, keepdims=keepdims)
    return np.sum(size**ord, axis, keepdims=keepdims) ** (1 / ord)


@follows(np.cross, np.linalg.cross)
def cross(a: ArrayLike, b: ArrayLike) -> np.ndarray:
    a, b, following, preceding = np.asarray(a), np.asarray(b), [1, 2, 0], [2, 0, 1]
    return a[..., following] * b[..., preceding] - a[..., preceding] * b[..., following]


@follows(*with_method("trace"))
def trace(a: ArrayLike) -> ArrayLike:
    return np.sum(np.diagonal(a), -1)


def _eliminated(a: ArrayLike, right: np.ndarray) -> tuple[list[np.ndarray], ArrayLike]:
    """The rows of [a | right] after Gauss–Jordan elimination with partial pivoting, and a's determinant."""
    rows = list(np.hstack([a, right]) * 1.0)
    determinant: ArrayLike = 1.0
    for pivot in range(len(rows)):
        for other in range(pivot + 1, len(rows)):
            swaps = np.abs(rows[other][pivot]) > np.abs(rows[pivot][pivot])
            rows[pivot], rows[other] = np.where(swaps, rows[other], rows[pivot]), np.where(swaps, rows[pivot], rows[other])
            determinant = np.where(swaps, -determinant, determinant)
        determinant = np.where(determinant == 0, 0, determinant * rows[pivot][pivot])
        scaled = rows[pivot] * (1 / rows[pivot][pivot])
        rows = [scaled if index == pivot else row - row[pivot] * scaled for index, row in enumerate(rows)]
    return rows, determinant


@follows(np.linalg.solve)
def solve(a: ArrayLike, b: ArrayLike) -> np.ndarray:
    rows, determinant = _eliminated(a, np.reshape(b, (len(a), -1)))
    if determinant == 0:
        raise np.linalg.LinAlgError
    return np.array(rows)[:, len(a) :].reshape(np.shape(b))


@follows(np.linalg.inv)
def inv(a: np.ndarray) -> np.ndarray:
    return np.linalg.solve(a, np.eye(len(a), dtype=np.asarray(a).dtype))


@follows(np.linalg.det)
def det(a: np.ndarray) -> ArrayLike:
    return _eliminated(a, np.zeros((len(a), 0), np.asarray(a).dtype))[1][()]


@follows(np.linalg.matrix_power)
def matrix_power(a: np.ndarray, n: int) -> np.ndarray:
    result = np.eye(len(a), dtype=a.dtype)
    for _ in range(abs(n)):
        result = result @ a
    return result if n >= 0 else np.linalg.inv(result)
