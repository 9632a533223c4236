"""Arithmetic: Python's on its own numbers, and NumPy's ufuncs. The real function, run on samples, gives each result's type."""

import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from sb3_pes.jit.graph import Scalar, Untraceable, apply, cast, type_of
from sb3_pes.jit.maths import UFUNCS, is_finite, less
from sb3_pes.jit.scalars import both, equal, negate, where
from sb3_pes.trace.flow import Flow
from sb3_pes.trace.library.protocols import as_array, result_like, sample
from sb3_pes.trace.library.table import primitive, with_method
from sb3_pes.trace.values import Array, Items, Value, cell_of, classes_of, convert, is_number, is_tuple, number, scalar_type

_DIVISIONS = ("divide", "floor_divide", "remainder")
_LOGICAL = ("logical_and", "logical_or", "logical_xor", "logical_not")
# The operations whose whole numbers can outgrow 64 bits, as estimates in floats.
_IN_FLOATS: dict[str, Callable[[Scalar, Scalar], Scalar]] = {
    "multiply": operator.mul,
    "power": operator.pow,
    "left_shift": lambda a, b: a * 2.0**b,
}


def _operand(flow: Flow, value: Value) -> Value:
    value = flow.read_only(value)
    return as_array(flow, value) if type(value) in (Items, range) or is_tuple(value) else value


def _cells(value: Value) -> np.ndarray:
    return np.asarray(value.cells() if type(value) is Array else cell_of(value), object)


def _map(function: Callable[..., Scalar], *operands: np.ndarray) -> np.ndarray:
    arrays = np.broadcast_arrays(*operands)
    return np.fromiter(map(function, *(array.flat for array in arrays), strict=True), object).reshape(arrays[0].shape)


def _raise_as_python(flow: Flow, name: str, operands: list[Scalar], result: Scalar) -> None:
    """Python's own numbers raise where NumPy's give infinity or NaN, and its whole numbers don't wrap around."""
    if name in _DIVISIONS:
        flow.fail_if(equal(operands[1], 0), ZeroDivisionError())
    elif name == "power" and type_of(result) is float and not (type(operands[1]) is float and operands[1] in (1, 2, 3, 4)):
        flow.hand_back(negate(is_finite(result)))
    elif name in _IN_FLOATS and type_of(result) is int:
        a, b = (cast(each, float) for each in operands)
        flow.hand_back(less(2.0**62, abs(_IN_FLOATS[name](a, b))))


def compute(flow: Flow, name: str, real: Callable[..., Any], *values: Value) -> Value:
    """`real(*values)`, where each element is computed by the ufunc `name`."""
    operands = [_operand(flow, value) for value in values]
    samples = [sample(flow, each) for each in operands]
    example = flow.native(real, *samples)
    if not all(type(each) is Array or is_number(each) or isinstance(each, int) for each in operands):
        if real in (operator.eq, operator.ne) and not isinstance(example, np.ndarray):
            return example
        raise Untraceable(f"it applies {name} to something other than real numbers")
    common = np.result_type(*samples)
    if name in _LOGICAL or (common.kind == "b" and np.asarray(example).dtype.kind == "b"):
        common = np.dtype(bool)
    elif common.kind != "f":
        common = np.result_type(example, np.int64)

    def as_common(cell: Scalar) -> Scalar:
        return convert(cell, common)

    flow.spend(np.size(example))
    columns = [_map(as_common, _cells(each)) for each in operands]
    cells = _map(UFUNCS[name], *columns)
    if isinstance(example, np.ndarray):
        return result_like(flow, cells, example)
    if not isinstance(example, np.generic):
        _raise_as_python(flow, name, [column.item() for column in columns], cells.item())
    classes = {type(example)}
    if all(map(is_number, operands)) and any(len(classes_of(each)) > 1 for each in operands):
        classes |= {_result_class(real, each) for each in itertools.product(*map(classes_of, operands))} - {None}
    return number(convert(cells.item(), type(example)), *classes)


@functools.cache
def _result_class(real: Callable[..., Any], classes: tuple[type, ...]) -> Any:
    try:
        with np.errstate(all="ignore"):
            return type(real(*(cls(1) for cls in classes)))
    except TypeError:
        return None


def into(flow: Flow, out: Value, result: Value) -> Value:
    if out is None:
        return result
    flow.call(operator.setitem, out, ..., result)
    return out


def _ufunc(ufunc: np.ufunc, flow: Flow, *args: Value, out: Value = None, dtype: Any = None, where: Value = True) -> Value:
    operands = args[: ufunc.nin] if dtype is None else [flow.call(np.asarray, each, dtype) for each in args[: ufunc.nin]]
    if len(args) > ufunc.nin:
        out = args[ufunc.nin]
    result = compute(flow, ufunc.__name__, ufunc, *operands)
    return into(flow, out, result if where is True else flow.call(np.where, where, result, out))


for _name in UFUNCS.keys() - {"clip"}:
    primitive(getattr(np, _name))(functools.partial(_ufunc, getattr(np, _name)))


@primitive(*with_method("clip"))
def _clip(
    flow: Flow, a: Value, a_min: Value = None, a_max: Value = None, out: Value = None, *, min: Value = None, max: Value = None
) -> Value:
    low, high = flow.read_only(min if a_min is None else a_min), flow.read_only(max if a_max is None else a_max)
    if low is None:
        return flow.call(np.minimum, a, high, out=out)
    if high is None:
        return flow.call(np.maximum, a, low, out=out)
    return into(flow, out, compute(flow, "clip", np.clip, a, low, high))


@primitive(np.where)
def _where(flow: Flow, condition: Value, *choices: Value) -> Value:
    if not choices:
        return flow.call(np.nonzero, condition)
    operands = [_operand(flow, each) for each in (condition, *choices)]
    example = flow.native(np.where, *(sample(flow, each) for each in operands))
    return result_like(flow, _map(where, *map(_cells, operands)), example)


def _math(name: str, real: Callable[..., Any], flow: Flow, *values: Value) -> Value:
    floats = [cell_of(flow.resolve(flow.call(float, each))) for each in values]
    result = UFUNCS[name](*floats)
    if name in ("sqrt", "log", "log2", "log10", "log1p", "arcsin", "arccos", "arccosh", "arctanh", "power", "exp", "fmod"):
        was_finite = functools.reduce(both, map(is_finite, floats))
        flow.fail_if(both(was_finite, negate(is_finite(result))), OverflowError() if name == "exp" else ValueError())
    return number(result, type_of(result))


_MATH = """sqrt exp exp2 expm1 log2 log10 log1p sin cos tan sinh cosh tanh fabs copysign cbrt radians degrees isnan isinf
    isfinite fmod asin=arcsin acos=arccos atan=arctan atan2=arctan2 asinh=arcsinh acosh=arccosh atanh=arctanh pow=power"""
for _entry in _MATH.split():
    _real = getattr(math, _entry.split("=")[0])
    primitive(_real)(functools.partial(_math, _entry.split("=")[-1], _real))


@primitive(math.fma)
def _fma(flow: Flow, *values: Value) -> Value:
    return number(apply("fused_multiply_add", *(cell_of(flow.resolve(each)) for each in values)), float)


@primitive(math.log)
def _log(flow: Flow, value: Value, base: Value = None) -> Value:
    result = _math("log", math.log, flow, value)
    return result if base is None else flow.call(operator.truediv, result, flow.call(math.log, base))


def _convert(cls: type, flow: Flow, value: Value = 0) -> Value:
    """`float(x)`, `int(x)`, `np.float32(x)` and their like."""
    value = flow.read_only(value)
    if issubclass(cls, np.generic) and not is_number(value):
        array = as_array(flow, value, cls)
        return flow.call(operator.getitem, array, ()) if array.shape == () else array
    flow.native(cls, sample(flow, value))
    cell = _cells(value).item()
    if type_of(cell) is float and scalar_type(cls) is int:
        flow.fail_if(negate(less(abs(cell), 2.0**62)), ValueError("can't convert NaN or infinity to a whole number"))
    return number(convert(cell, cls), cls)


_NUMPY_NUMBERS = (np.float64, np.float32, np.int64, np.int32, np.int16, np.int8, np.uint32, np.uint16, np.uint8, np.bool_)
for _cls in (float, int, *_NUMPY_NUMBERS):
    primitive(_cls)(functools.partial(_convert, _cls))


def _combined(name: str, dtype: np.dtype, cells: list[Scalar]) -> Scalar:
    """Few numbers in order and many in halves, as in NumPy."""
    if len(cells) >= 8:
        cells = [_combined(name, dtype, cells[: len(cells) // 2]), _combined(name, dtype, cells[len(cells) // 2 :])]
    return functools.reduce(lambda a, b: convert(UFUNCS[name](a, b), dtype), (convert(cell, dtype) for cell in cells))


def _reduce(
    ufunc: np.ufunc, real: Any, flow: Flow, a: Value, axis: Any = None, dtype: Any = None, *, keepdims: bool = False
) -> Value:
    array, options = as_array(flow, a), {} if dtype is None else {"dtype": dtype}
    example = flow.native(real, sample(flow, array), axis=axis, keepdims=keepdims, **options)
    if 0 in array.shape:
        return flow.heap.copy(example, flow.mask)
    axes = range(len(array.shape)) if axis is None else np.atleast_1d(axis).tolist()
    rows = np.moveaxis(array.cells(), axes, range(-len(axes), 0)).reshape(np.size(example), -1)
    cells = np.fromiter((_combined(ufunc.__name__, example.dtype, row) for row in rows.tolist()), object)
    return result_like(flow, cells, example)


_REDUCTIONS = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "any": np.logical_or,
    "all": np.logical_and,
}
for _name, _function in _REDUCTIONS.items():
    _aliases = [getattr(np, f"a{_name}")] if _name in ("max", "min") else []
    primitive(*with_method(_name), *_aliases)(functools.partial(_reduce, _function, getattr(np, _name)))


def _product(real: Callable[..., Any], flow: Flow, *args: Value, **options: Any) -> Value:
    """A sum of products. NumPy's own code for object arrays does the work."""
    operands = [each if isinstance(each, str) else as_array(flow, each) for each in args]
    example = flow.native(real, *(sample(flow, each) for each in operands), **options)
    cells = [each if isinstance(each, str) else _cells(each) for each in operands]
    flow.spend(np.size(example) * max(np.shape(cells[-1]) or [1]) / 4)
    return result_like(flow, real(*cells, **options), example)


for _name in ("matmul", "dot", "inner", "outer", "vdot", "kron", "tensordot", "einsum", "convolve"):
    primitive(getattr(np, _name))(functools.partial(_product, getattr(np, _name)))
primitive(np.ndarray.dot)(functools.partial(_product, np.dot))
