"""Random draws. A `Generator`'s methods take from a row's stream exactly what NumPy would."""

import functools
import inspect
import random
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_pes.jit.draws import SIGNATURES
from sb3_pes.jit.graph import Untraceable, cast
from sb3_pes.jit.scalars import both, negate
from sb3_pes.trace.flow import Flow
from sb3_pes.trace.generators import LegacyNumPy, StandardLibrary
from sb3_pes.trace.library.arrays import constant
from sb3_pes.trace.library.protocols import as_array, result_like
from sb3_pes.trace.library.table import follows, primitive
from sb3_pes.trace.paths import Shared, step_into
from sb3_pes.trace.values import Instance, Stream, Value

type ArrayLike = Any
type Size = Any

Generator = np.random.Generator
STAND_INS: dict[type, type[LegacyNumPy | StandardLibrary]] = {
    np.random.RandomState: LegacyNumPy,
    random.Random: StandardLibrary,
}


def draw(generator: Generator, distribution: str, size: Size, *parameters: ArrayLike) -> ArrayLike:
    """Only traced code calls this."""
    raise NotImplementedError


@primitive(draw)
def _draw(flow: Flow, generator: Value, distribution: str, size: Value, *parameters: Value) -> Value:
    stream = flow.resolve(generator)
    kind, kinds = SIGNATURES[distribution]
    shape = constant(flow, size)
    stream = stream.get("stream") if type(stream) is Instance else stream
    if stream.path is None:
        raise Untraceable("it draws from a generator that it keeps with its state", "Draw from `self.np_random`.")
    if stream not in flow.streams:
        flow.streams.append(stream)
    columns = [as_array(flow, each).cells().astype(object) for each in parameters]
    is_number = shape is None and not any(column.ndim for column in columns)
    shape = flow.native(np.broadcast_shapes, *(column.shape for column in columns)) if shape is None else shape
    example, mask = np.zeros(shape, kind), both(flow.mask, negate(flow.fault))
    columns = [flow.native(np.broadcast_to, column, example.shape).ravel() for column in columns]
    detail = "streams", flow.streams.index(stream), distribution
    cells = []
    for index in range(example.size):
        arguments = [cast(column[index], wanted) for column, wanted in zip(columns, kinds, strict=True)]
        cells.append(flow.graph.effect("draw", kind, (mask, *arguments), detail))
    return result_like(flow, np.fromiter(cells, object), kind() if is_number else example)


@primitive(gym.Env.np_random.fget, gym.Space.np_random.fget)  # type: ignore[attr-defined]
def _own_generator(flow: Flow, owner: Value) -> Value:
    """Gymnasium makes it when it is first needed."""
    owner = flow.resolve(owner)
    if owner.path is None or "_np_random" in owner.slots:
        return flow.read(owner, "_np_random")
    path = (*owner.path, step_into(owner.real, "_np_random"))
    real = owner.real._np_random
    if real is None:
        stream = flow.heap.known.setdefault(path, Stream(Generator))
    elif id(real) not in flow.heap.known:
        stream = flow.heap.known[id(real)] = Stream(type(real))
    else:
        return flow.heap.known[id(real)]
    stream.path, stream.real = path, real
    return stream


def _require_no_seed(flow: Flow, seed: Value) -> None:
    if flow.resolve(seed) is not None:
        raise Untraceable("it seeds a generator with a number of its own", "Draw from `self.np_random`.")


def _new_generator(maker: Any, cls: type, flow: Flow, seed: Value = None) -> Value:
    """An unseeded generator is as good as any other, so all that `maker` makes are one stream."""
    _require_no_seed(flow, seed)
    stream = flow.heap.known.setdefault(maker, Stream(cls))
    stream.path, stream.maker = (Shared(flow.heap.made.setdefault(maker, maker())),), maker
    return stream


for _maker, _cls in ((np.random.default_rng, Generator), *((each, each) for each in STAND_INS)):
    primitive(_maker, always=True)(functools.partial(_new_generator, _maker, _cls))


@follows(gym.utils.seeding.np_random)
def _seeding(seed: int | None = None) -> tuple[Generator, int]:
    return np.random.default_rng(seed), 0


@primitive(np.random.seed, always=True)
def _seed_global(flow: Flow, seed: Value = None) -> None:
    _require_no_seed(flow, seed)


@follows(gym.Space.seed)
def _seed_space(space: gym.Space, seed: int | None = None) -> None:
    np.random.seed(seed)


@primitive(np.random.RandomState.seed, random.Random.seed)
def _seed(flow: Flow, generator: Value, seed: Value = None) -> None:
    _require_no_seed(flow, seed)


def _require(holds: ArrayLike) -> None:
    if not np.all(holds):
        raise ValueError


@follows(Generator.random)
def _random(generator: Generator, size: Size = None, dtype: Any = np.float64) -> ArrayLike:
    if dtype == np.float32:
        return np.float32((draw(generator, "bounded_uint64", size, 0, 2**32 - 1) >> 8) / 2**24)
    return draw(generator, "standard_uniform", size)


def _shape(size: Size, *parameters: ArrayLike) -> Size:
    return np.broadcast_shapes(*[np.shape(each) for each in parameters]) or None if size is None else size


def _as_float(value: ArrayLike) -> ArrayLike:
    return np.asarray(value, float) if np.ndim(value) else float(value)


@follows(Generator.uniform)
def _uniform(generator: Generator, low: ArrayLike = 0.0, high: ArrayLike = 1.0, size: Size = None) -> ArrayLike:
    low, high = _as_float(low), _as_float(high)
    _require(high - low >= 0)
    return low + (high - low) * draw(generator, "standard_uniform", _shape(size, low, high))


@follows(Generator.standard_normal)
def _standard_normal(generator: Generator, size: Size = None) -> ArrayLike:
    return draw(generator, "standard_normal", size)


@follows(Generator.normal)
def _normal(generator: Generator, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Size = None) -> ArrayLike:
    _require(_as_float(scale) >= 0)
    return _as_float(loc) + _as_float(scale) * draw(generator, "standard_normal", _shape(size, loc, scale))


@follows(Generator.multivariate_normal)
def _multivariate_normal(generator: Generator, mean: ArrayLike, cov: ArrayLike, size: Size = None) -> np.ndarray:
    left, singular, _ = tuple(np.linalg.svd(np.asarray(cov, float)))
    shape = () if size is None else tuple(np.atleast_1d(size).tolist())
    return np.asarray(mean) + generator.standard_normal((*shape, len(mean))) @ (left * np.sqrt(singular)).T


@follows(Generator.integers)
def _integers(
    generator: Generator,
    low: ArrayLike,
    high: ArrayLike = None,
    size: Size = None,
    dtype: Any = np.int64,
    endpoint: bool = False,
) -> ArrayLike:
    if high is None:
        low, high = 0, low
    span = np.asarray(high, np.int64) - np.asarray(low, np.int64) - (not endpoint)
    _require(span >= 0)
    values = draw(generator, "bounded_uint64", size, low, span)
    return dtype(values) if dtype is int and np.ndim(values) == 0 else np.asarray(values, dtype)[()]


@follows(Generator.binomial)
def _binomial(generator: Generator, n: ArrayLike, p: ArrayLike, size: Size = None) -> ArrayLike:
    _require(np.greater_equal(n, 0) & np.greater_equal(p, 0) & np.less_equal(p, 1))
    return draw(generator, "binomial", size, p, n)


@follows(Generator.shuffle)
def _shuffle(generator: Generator, x: Any) -> None:
    for index in range(len(x) - 1, 0, -1):
        other = draw(generator, "interval", None, index)
        x[index], x[other] = (np.copy(x[other]), np.copy(x[index])) if isinstance(x, np.ndarray) else (x[other], x[index])


@follows(Generator.permutation)
def _permutation(generator: Generator, x: ArrayLike) -> np.ndarray:
    result = np.array(x) if np.ndim(x) else np.arange(x)
    generator.shuffle(result)
    return result


def _distinct(generator: Generator, population: int, count: int | np.integer) -> np.ndarray:
    """Floyd's algorithm, and then a shuffle."""
    chosen = np.full(count, -1)
    for index in range(count):
        highest = population - count + index
        candidate = generator.integers(highest + 1)
        chosen[index] = highest if candidate in chosen else candidate
    for index in range(count - 1, 0, -1):
        other = generator.integers(index + 1)
        chosen[index], chosen[other] = chosen[other], chosen[index]
    return chosen


@follows(Generator.choice)
def _choice(generator: Generator, a: ArrayLike, size: Size = None, replace: bool = True, p: ArrayLike = None) -> ArrayLike:
    is_count = not isinstance(a, list | tuple | range) and np.ndim(a) == 0
    population = a if is_count else len(a)
    if p is not None:
        totals = np.cumsum(np.asarray(p, float))
        _require(np.all(np.greater_equal(p, 0)) and abs(totals[-1] - 1) < 4e-4 and (replace or np.prod(size or 1) == 1))
        index = np.searchsorted(totals / totals[-1], generator.random(size), "right")
    elif replace:
        index = generator.integers(population, size=size)
    else:
        index = _distinct(generator, population, np.prod(size or 1)).reshape(() if size is None else size)[()]
    if is_count:
        return int(index) if size is None else index
    return a[index] if size is None and not isinstance(a[0], int | float | list | tuple) else np.asarray(a)[index]


# Each distribution's parameters, with their defaults and what NumPy requires of them.
_DISTRIBUTIONS: dict[str, Any] = {
    "standard_exponential": lambda: True,
    "standard_cauchy": lambda: True,
    "exponential": lambda scale=1.0: scale >= 0,
    "rayleigh": lambda scale=1.0: scale >= 0,
    "poisson": lambda lam=1.0: (lam >= 0) & (lam < 1e18),
    "standard_gamma": lambda shape: shape >= 0,
    "gamma": lambda shape, scale=1.0: (shape >= 0) & (scale >= 0),
    "beta": lambda a, b: (a > 0) & (b > 0),
    "chisquare": lambda df: df > 0,
    "standard_t": lambda df: df > 0,
    "f": lambda dfnum, dfden: (dfnum > 0) & (dfden > 0),
    "pareto": lambda a: a > 0,
    "power": lambda a: a > 0,
    "weibull": lambda a: a >= 0,
    "zipf": lambda a: a > 1,
    "geometric": lambda p: (p > 0) & (p <= 1),
    "negative_binomial": lambda n, p: (n > 0) & (p > 0) & (p <= 1),
    "laplace": lambda loc=0.0, scale=1.0: scale >= 0,
    "gumbel": lambda loc=0.0, scale=1.0: scale >= 0,
    "logistic": lambda loc=0.0, scale=1.0: scale >= 0,
    "lognormal": lambda mean=0.0, sigma=1.0: sigma >= 0,
    "wald": lambda mean, scale: (mean > 0) & (scale > 0),
    "vonmises": lambda mu, kappa: kappa >= 0,
    "triangular": lambda left, mode, right: (left <= mode) & (mode <= right) & (left < right),
}


def _distribution(name: str, flow: Flow, generator: Value, *args: Value, size: Value = None, **kwargs: Value) -> Value:
    is_valid = _DISTRIBUTIONS[name]
    signature = inspect.signature(is_valid)
    bound = flow.native(signature.bind, *args[: len(signature.parameters)], **kwargs)
    bound.apply_defaults()
    parameters = [as_array(flow, each, float) for each in bound.args]
    flow.call(_require, flow.call(is_valid, *parameters))
    return flow.call(draw, generator, name, args[-1] if len(args) > len(parameters) else size, *parameters)


for _name in _DISTRIBUTIONS:
    primitive(getattr(Generator, _name))(functools.partial(_distribution, _name))


def _through_stand_in(stand_in: type, name: str, flow: Flow, generator: Value, *args: Value, **kwargs: Value) -> Value:
    source = Instance(Generator, {"stream": flow.resolve(generator)})
    if name not in vars(stand_in):
        return flow.call(getattr(Generator, name), source, *args, **kwargs)
    return flow.call(getattr(stand_in, name), Instance(stand_in, {"generator": source}), *args, **kwargs)


for _cls, _stand_in in STAND_INS.items():
    for _name in (*vars(_stand_in), *_stand_in.SAME_AS_GENERATOR):
        if not _name.startswith(("_", "seed")) and hasattr(_cls, _name):
            primitive(getattr(_cls, _name))(functools.partial(_through_stand_in, _stand_in, _name))
