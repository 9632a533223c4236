"""An array of symbolic scalars that answers NumPy's own functions, so that batched code needs no second copy."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from sb3_pes.jit import maths, scalars
from sb3_pes.jit.graph import Untraceable

_UFUNCS = maths.UFUNCS | {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "divide": operator.truediv}


def _plain(value: Any) -> np.ndarray:
    return np.asarray(value, dtype=object)


def _norm(array: Traced, axis: int) -> Traced:
    return np.sqrt(np.square(array).sum(axis=axis))


def _where(*arrays: Any) -> np.ndarray:
    return np.frompyfunc(scalars.where, 3, 1)(*map(_plain, arrays))


_FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {np.where: _where, np.linalg.norm: _norm}


def traced(value: Any) -> Any:
    return value.view(Traced) if isinstance(value, np.ndarray) else value


class Traced(np.ndarray):
    """An object array of nodes and constants. Its batch axis has length one."""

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

    def argmax(self, axis: int) -> Any:  # type: ignore[override]
        columns = np.moveaxis(self, axis, 0)
        best, position = columns[0], columns[0] * 0.0
        for index, column in enumerate(columns[1:], 1):
            best, position = np.where(column > best, column, best), np.where(column > best, index, position)
        return position

    def astype(self, dtype: Any, *args: Any, **kwargs: Any) -> Any:
        if np.dtype(dtype) != np.float64:
            raise Untraceable(f"it converts to {np.dtype(dtype)}")
        return self.copy()
