"""An array of symbolic scalars that answers NumPy's own functions, so that batched code needs no second copy."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from sb3_pes.jit import lanes
from sb3_pes.jit.lanes import Untraceable

_UFUNCS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "power": operator.pow,
    "remainder": lambda a, b: a - b * lanes.floor(a / b),
    "negative": operator.neg,
    "absolute": abs,
    "square": lambda a: a * a,
    "sqrt": lanes.sqrt,
    "hypot": lambda a, b: lanes.sqrt(a * a + b * b),
    "floor": lanes.floor,
    "sign": lambda a: lanes.where(a > 0, 1.0, lanes.where(a < 0, -1.0, a)),
    "sin": lambda a: lanes.sincos(a)[0],
    "cos": lambda a: lanes.sincos(a)[1],
    "arctan2": lanes.arctan2,
    "tanh": lanes.tanh,
    "exp": lanes.exp,
    "log": lanes.log,
    "minimum": lanes.minimum,
    "maximum": lanes.maximum,
    "clip": lanes.clip,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "isfinite": lambda a: abs(a) < math.inf,
    "logical_and": lanes.both,
    "bitwise_and": lanes.both,
    "logical_or": lanes.either,
    "bitwise_or": lanes.either,
    "logical_not": lanes.negate,
    "invert": lanes.negate,
}


def _plain(value: Any) -> np.ndarray:
    return np.asarray(value, dtype=object)


def _norm(array: Traced, axis: int) -> Traced:
    return np.sqrt(np.square(array).sum(axis=axis))


def _where(*arrays: Any) -> np.ndarray:
    return np.frompyfunc(lanes.where, 3, 1)(*map(_plain, arrays))


_FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {np.where: _where, np.linalg.norm: _norm}


def traced(value: Any) -> Any:
    return value.view(Traced) if isinstance(value, np.ndarray) else value


class Traced(np.ndarray):
    """An object array of `Lane`s and constants. Its batch axis has length one."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, out: Any = None, **options: Any) -> Any:
        operands = [_plain(value) for value in inputs]
        if ufunc is np.matmul:
            result = np.matmul(*operands)
        elif ufunc.__name__ in _UFUNCS and method == "__call__" and not options:
            result = np.frompyfunc(_UFUNCS[ufunc.__name__], ufunc.nin, 1)(*operands)
        elif ufunc.__name__ in _UFUNCS and method == "reduce":
            result = self._reduce(ufunc, operands[0], **options)
        else:
            raise Untraceable(f"it uses numpy.{ufunc.__name__}")
        if out is not None:
            out[0][...] = result
            return out[0]
        return traced(result)

    @staticmethod
    def _reduce(ufunc: np.ufunc, array: np.ndarray, axis: Any = 0, keepdims: bool = False, **options: Any) -> np.ndarray:
        if options.get("where", True) is not True:
            raise Untraceable("it reduces with `where`")
        initial = options.get("initial", ufunc.identity)
        reduce = functools.partial(np.frompyfunc(_UFUNCS[ufunc.__name__], 2, 1, identity=None).reduce, keepdims=keepdims)
        return reduce(array, axis=axis) if initial is None else reduce(array, axis=axis, initial=initial)

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, kwargs: Any) -> Any:
        if function in _FUNCTIONS:
            return traced(_FUNCTIONS[function](*args, **kwargs))
        return traced(super().__array_function__(function, types, args, kwargs))

    def astype(self, dtype: Any, *args: Any, **kwargs: Any) -> Any:
        if np.dtype(dtype) != np.float64:
            raise Untraceable(f"it converts to {np.dtype(dtype)}")
        return self.copy()
