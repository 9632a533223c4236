"""A step made of stages, each compiled if it can be and run by NumPy if not."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sb3_pes.jit.kernel import Kernel, TracedRows


class Rows:
    """What a stage sees: the rows `ids` of named arrays, one row per simulation."""

    def __init__(self, arrays: Mapping[str, np.ndarray], ids: np.ndarray) -> None:
        self._arrays, self.ids = arrays, ids

    def __getitem__(self, name: str) -> Any:
        array = self._arrays[name]
        if len(array) == len(self.ids) or array.strides[0] == 0:  # every row, or one value shared by all
            return array[: len(self.ids)]
        return array.take(self.ids, axis=0)

    def __setitem__(self, name: str, value: Any) -> None:
        self._arrays[name][self.ids] = value

    def record(self, name: str, step: Any, value: Any) -> None:
        """Write to an array whose axes are (row, step, ...)."""
        self._arrays[name][self.ids, step.astype(int)] = value


class Stage(NamedTuple):
    function: Callable[[Any], None]
    compiled: bool
    fuses: bool = True  # whether it may share a kernel with its neighbours


def is_traceable(function: Callable[[Any], None], arrays: Mapping[str, np.ndarray]) -> bool:
    try:
        function(TracedRows(arrays))
    except Exception:  # NumPy rejects symbolic values in many ways; a real fault shows again when NumPy runs the stage
        return False
    return True


class Pipeline:
    """Runs `stages` in order, step after step. Neighbouring compiled stages become one kernel.

    :param going: the array that turns zero when a row has finished, if any
    """

    def __init__(self, stages: Sequence[Stage], arrays: Mapping[str, np.ndarray], going: str | None = None) -> None:
        self._arrays, self._going = arrays, going
        self._fused = all(stage.compiled and stage.fuses for stage in stages)
        self._parts: list[Callable[[np.ndarray, int, int], None]] = []
        kernels: dict[tuple[Stage, ...], Kernel] = {}
        for (compiled, _), members in itertools.groupby(stages, lambda stage: (stage.compiled, stage.fuses)):
            group = tuple(members)
            function = functools.partial(self._run_stages, group)
            if compiled:
                kernels[group] = kernels.get(group) or Kernel(function, arrays, going if self._fused else None)
                self._parts.append(kernels[group])
            else:
                self._parts.append(functools.partial(self._run_in_numpy, function))

    def _run_in_numpy(self, function: Callable[[Rows], None], ids: np.ndarray, steps: int, threads: int) -> None:
        function(Rows(self._arrays, ids))

    @staticmethod
    def _run_stages(stages: Sequence[Stage], rows: Any) -> None:
        for stage in stages:
            stage.function(rows)

    def run(self, ids: np.ndarray, steps: int = 1, threads: int = 1) -> np.ndarray:
        """Advance the sorted int32 rows `ids` by up to `steps` steps, and return those still going."""
        for _ in range(1 if self._fused else steps):
            for part in self._parts:
                part(ids, steps if self._fused else 1, threads)
            if self._going:
                ids = ids[self._arrays[self._going].take(ids) != 0]
            if not len(ids):
                break
        return ids
