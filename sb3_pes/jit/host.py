"""Calls from a kernel back into Python, for rare work that is better not compiled."""

import ctypes
import threading
from collections.abc import Callable, Sequence

import numpy as np

from sb3_pes.jit.graph import Graph, Node, Scalar, cast

_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
_pending = threading.local()


class HostFunction:
    """`function` maps one lane's inputs to its outputs. Kernels find it through the array `address`, so they can be cached."""

    def __init__(self, function: Callable[[np.ndarray], np.ndarray], n_inputs: int, n_outputs: int) -> None:
        self._function, self._n_inputs, self._n_outputs = function, n_inputs, n_outputs
        self._callback = _SIGNATURE(self._serve)
        self.address = ctypes.cast(self._callback, ctypes.c_void_p).value

    def _serve(self, block_address: int, width: int, lanes: int) -> None:
        size = (self._n_inputs + self._n_outputs) * width
        block = np.frombuffer((ctypes.c_double * size).from_address(block_address)).reshape(-1, width)
        try:
            for lane in range(width):
                if lanes >> lane & 1:
                    block[self._n_inputs :, lane] = self._function(block[: self._n_inputs, lane])
        except BaseException as error:  # it can't pass through the kernel
            _pending.error = error

    def call(self, graph: Graph, address: Scalar, mask: Scalar, inputs: Sequence[Scalar]) -> list[Node]:
        """The outputs, which are zero in the lanes outside `mask`."""
        operands = (cast(mask, bool), address, *(cast(each, float) for each in inputs))
        call = graph.effect("host", None, operands, self._n_outputs)
        return [graph.effect("result", float, (self._n_inputs + index,), call) for index in range(self._n_outputs)]


def raise_pending() -> None:
    """Raise what a host function on this thread has met."""
    if (error := vars(_pending).pop("error", None)) is not None:
        raise error
