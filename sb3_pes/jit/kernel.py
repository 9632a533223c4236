"""One traced function, run over chosen rows of a set of arrays, on several threads."""

import contextlib
import ctypes
import math
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from sb3_pes.jit import frame, host, native
from sb3_pes.jit.arrays import Traced, traced
from sb3_pes.jit.graph import Graph, Scalar, cast, walk
from sb3_pes.signals import uninterrupted

_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)

# Waking a thread takes about a third of this, so shorter calls stay on the caller's.
_SECONDS_PER_THREAD = 1.5e-4
_helpers = ThreadPoolExecutor(thread_name_prefix="sb3_pes")


class TracedRows:
    """`Rows` that builds a graph instead of computing."""

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.graph, self._arrays = Graph(), arrays
        self.stores: dict[frame.Column, Scalar] = {}
        self._loads: dict[frame.Column, Scalar] = {}

    def _type(self, name: str) -> type:
        return {"float64": float, "int64": int}[self._arrays[name].dtype.name]

    def get(self, name: str, column: int) -> Scalar:
        place = name, column
        if place not in self.stores and place not in self._loads:
            op = "shared" if self._arrays[name].strides[0] == 0 else "load"
            self._loads[place] = self.graph.source(op, self._type(name), place)
        return self.stores[place] if place in self.stores else self._loads[place]

    def set(self, name: str, column: int, value: Scalar) -> None:
        self.stores[name, column] = cast(value, self._type(name))

    def fetch(self, name: str, index: Scalar, column: int = 0) -> Scalar:
        """`array[row, index, column]`, from an array that the kernel doesn't write there."""
        return self.graph.pure("fetch", self._type(name), (cast(index, int),), (name, column))

    def element(self, name: str, index: Scalar, offset: int) -> Scalar:
        """`array[row, index + offset]`, from a float array that the kernel doesn't write. The index is one for all lanes."""
        array = self._arrays[name]
        op = "shared_element" if array.strides[0] == 0 else "own_element"
        return self.graph.effect(op, float, (index,), (name, offset, array.shape[1]))

    def __getitem__(self, name: str) -> Any:
        return _array(self._arrays[name].shape[1:], lambda column: self.get(name, column))

    def __setitem__(self, name: str, value: Any) -> None:
        values = np.empty((1, *self._arrays[name].shape[1:]), dtype=object)
        values[...] = value
        for column, each in enumerate(values.flat):
            self.set(name, column, each)

    def draw(self, streams: str, size: int, distribution: str, *parameters: float) -> Any:
        """Draws from the one stream that each row has in the array `streams`."""
        return _array((size,), lambda _: self.graph.effect("draw", float, (True, *parameters), (streams, 0, distribution)))

    def record(self, name: str, step: Any, value: Any) -> None:
        for column, each in enumerate(value.flat):
            self.graph.effect("record", None, (cast(step.item(), int), cast(each, float)), (name, column))


def _array(shape: tuple[int, ...], element: Callable[[int], Scalar]) -> Traced:
    return traced(np.fromiter(map(element, range(math.prod(shape))), object).reshape(1, *shape))


class Kernel:
    """`function` compiled for float64 and int64 `arrays`, whose rows must each be contiguous.

    :param going: the array that turns zero when a row has finished, if any
    """

    def __init__(self, function: Callable[[Any], None], arrays: Mapping[str, np.ndarray], going: str | None) -> None:
        rows = TracedRows(arrays)
        function(rows)
        self._width = native.vector_width()
        source, names = frame.source(rows.graph, rows.stores, cast(rows.get(going, 0), bool) if going else True, self._width)
        self._engine = native.load(source)
        self._calls_python = any(node.op == "host" for node in walk(rows.graph.nodes))
        self._run = _SIGNATURE(self._engine.get_function_address("run"))
        self._arrays = [arrays[name] for name in names]  # the table points into these
        self._table = np.array([(array.ctypes.data, *(*array.strides, 0)[:2]) for array in self._arrays], dtype=np.int64)
        self._table_address = self._table.ctypes.data
        self._seconds_per_row = 0.0

    def _work(self, ids: np.ndarray, steps: int, next_row: ctypes.c_int64) -> float:
        start = time.perf_counter()
        # An exception that a signal raised on the way back into Python would be lost.
        with uninterrupted() if self._calls_python else contextlib.nullcontext():
            self._run(self._table_address, ids.ctypes.data, len(ids), steps, ctypes.byref(next_row))
            host.raise_pending()
        return time.perf_counter() - start

    def __call__(self, ids: np.ndarray, steps: int, max_threads: int) -> None:
        """Run the int32 rows `ids` for `steps` steps. No row's result depends on the threads or on other rows."""
        worthwhile = int(self._seconds_per_row * len(ids) / _SECONDS_PER_THREAD)
        threads, next_row = min(max_threads, math.ceil(len(ids) / self._width), worthwhile), ctypes.c_int64(0)
        # Interrupted while it starts a thread, the pool would lose track of it, and the process could never exit.
        with uninterrupted() if threads > 1 else contextlib.nullcontext():
            helpers = [_helpers.submit(self._work, ids, steps, next_row) for _ in range(threads - 1)]
            try:
                seconds = self._work(ids, steps, next_row)
            finally:
                helped = sum(helper.result() for helper in helpers if not helper.cancel())
        self._seconds_per_row = (seconds + helped) / len(ids)
