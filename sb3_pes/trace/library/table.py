"""The table of library functions. A row is plain Python that the tracer follows, or a primitive that builds the graph."""

import itertools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sb3_pes.trace.heap import package_of


class Row(NamedTuple):
    function: Callable[..., Any]
    is_followed: bool
    always: bool  # used even for constant arguments, as by functions that make views or write to their arguments


TABLE: dict[Any, Row] = {}


def _registering[F: Callable[..., Any]](keys: tuple[Any, ...], is_followed: bool, always: bool) -> Callable[[F], F]:
    def register(function: F) -> F:
        TABLE.update(dict.fromkeys(keys, Row(function, is_followed, always)))
        return function

    return register


def follows[F: Callable[..., Any]](*functions: Any, always: bool = False) -> Callable[[F], F]:
    """Decorates plain Python that does what the library's `functions` do, in terms of other rows."""
    return _registering(functions, True, always)


def primitive[F: Callable[..., Any]](*functions: Any, always: bool = False) -> Callable[[F], F]:
    """Decorates a function of the flow and of the arguments' stand-ins."""
    return _registering(functions, False, always)


def with_method(name: str) -> tuple[Any, Any]:
    """A NumPy function and the array method of the same name."""
    return getattr(np, name), getattr(np.ndarray, name)


_NUMPY_MODULES = ("numpy", "numpy.linalg", "numpy.fft", "numpy.ndarray")
_IMPURE = """load save savez savez_compressed loadtxt savetxt genfromtxt fromfile fromregex tofile dump memmap seterr
    seterrcall setbufsize set_printoptions printoptions errstate info show_config show_runtime copyto put putmask place
    put_along_axis fill_diagonal fill sort partition resize setflags setfield byteswap nditer view frombuffer"""
_PURE_BUILTINS = {abs, all, any, bin, bool, chr, complex, divmod, float, format, hex, int, issubclass, len, max, min, ord, pow}
_PURE_BUILTINS |= {range, repr, round, slice, sorted, str, sum, tuple, frozenset, callable}
_IMMUTABLE = (str, bytes, int, float, tuple, frozenset, range, slice, np.generic, np.dtype)
_FINITE = (itertools.product, itertools.combinations, itertools.permutations, itertools.pairwise)
_ONLY_COMPUTE = {"numpy", "scipy", "pandas", "casadi", "control", "mujoco", "sympy", "networkx", "torch", "math", "statistics"}
_ONLY_COMPUTE |= {
    "itertools",
    "functools",
    "collections",
    "copy",
    "random",
    "_random",
    "datetime",
    "heapq",
    "_heapq",
    "_bisect",
}


WRITING = ("save", "to_csv", "to_pickle", "to_parquet", "to_json", "to_excel", "tofile", "dump", "write", "memmap")


def is_pure(function: Any, on_immutables: bool) -> bool:
    """Whether the function may really be called, while tracing, on constant arguments."""
    owner, module = getattr(function, "__objclass__", None), getattr(function, "__module__", None)
    if isinstance(function, np.ufunc) or module in ("math", "cmath") or function in _FINITE:
        return True
    if module in _NUMPY_MODULES or owner is np.ndarray or (module or "").startswith("scipy.linalg"):
        return function is np.sort or function.__name__ not in _IMPURE.split()
    if owner is not None:
        return issubclass(owner, _IMMUTABLE) and (on_immutables or owner is not tuple)
    return on_immutables and (function in _PURE_BUILTINS or module == "_operator")


def is_harmless(function: Any) -> bool:
    """Whether a function that is refused can still be run on a copy of the env without changing anything outside it."""
    name = getattr(function, "__name__", "")
    if package_of(function) in _ONLY_COMPUTE or getattr(function, "__objclass__", None) in (list, dict, set, frozenset):
        return not name.startswith(WRITING)
    return function in (print, set, time.time, time.time_ns, time.perf_counter, time.monotonic, *_PURE_BUILTINS)
