"""Values that a kernel computes on the side, such as an env's `info`, made real for many rows at once."""

import collections
import functools
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from sb3_pes.jit.routine import Record
from sb3_pes.trace.forms import Layout
from sb3_pes.trace.heap import Realizer
from sb3_pes.trace.paths import MISSING
from sb3_pes.trace.values import Array, Number, class_of, is_number


class LazyList(collections.UserList):
    """A list that is made when it is first looked at."""

    def __init__(self, make: Any) -> None:
        self._make = make if callable(make) else lambda: make

    @functools.cached_property
    def data(self) -> list[Any]:  # type: ignore[override]
        return self._make()

    def __reduce__(self) -> tuple[type, tuple[list[Any]]]:
        return list, (self.data,)


class Extras:
    def __init__(self, name: str, layout: Layout[Hashable], examples: Mapping[Hashable, Any], root: object) -> None:
        self._layout, self._root, self.record = layout, root, Record(name, layout.types())
        self._readers = {key: self._reader(key, span, examples[key]) for key, span in layout.spans()}

    def _reader(self, key: Hashable, span: range, example: Any) -> Callable[[Mapping[str, np.ndarray]], Any]:
        """Gives the key's value in every row. Numbers and arrays come straight from their columns."""
        name, first = self.record.columns[span.start] if span else ("", 0)
        if type(example) is Number and len(span) == 1:
            cls = class_of(example)
            convert = list if issubclass(cls, np.generic) else np.ndarray.tolist
            return lambda arrays: convert(arrays[name][:, first].astype(cls))
        if type(example) is Array and span and len(span) == np.prod(example.shape):
            return lambda arrays: arrays[name][:, first : first + len(span)].astype(example.dtype).reshape(-1, *example.shape)
        if is_number(example) and not span:
            return lambda arrays: [example] * len(arrays[self.record.names[0]])

        def build(arrays: Mapping[str, np.ndarray], row: int) -> Any:
            return Realizer(root=self._root)(
                self._layout.build_one(key, self.record.read(arrays, row)[span.start : span.stop])
            )

        return lambda arrays: [build(arrays, row) for row in range(len(arrays[self.record.names[0]]))]

    def column(self, arrays: Mapping[str, np.ndarray], key: Hashable) -> Any:
        return self._readers[key](arrays)

    def dicts(self, arrays: Mapping[str, np.ndarray]) -> Callable[[], list[dict[Any, Any]]]:
        """A function that gives each row's extras as they are now. Keys that are tuples are left out."""
        copies = {name: arrays[name].copy() for name in self.record.names}

        def build() -> list[dict[Any, Any]]:
            rows: list[dict[Any, Any]] = [{} for _ in copies[self.record.names[0]]]
            for key, read in self._readers.items():
                if type(key) is tuple:
                    continue
                for row, value in zip(rows, read(copies), strict=True):
                    if value is not MISSING:
                        row[key] = value
            return rows

        return build
