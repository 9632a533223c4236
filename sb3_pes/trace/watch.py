"""Notices edits to whatever a trace took for constant."""

import functools
import itertools
import operator
from collections.abc import Callable, Collection, Hashable
from typing import Any

import numpy as np

from sb3_pes.trace.heap import GENERATORS, MAPPINGS, SEQUENCES, Heap, Place, address, is_atom, memory_of
from sb3_pes.trace.paths import MISSING, Path, item, own
from sb3_pes.trace.values import CONTENT, Array

_MAX_REMEMBERED = 1024


def _outline(real: Any) -> object:
    """What a trace relies on in a value, besides its content and its parts."""
    if is_atom(real):
        return type(real), repr(real) if isinstance(real, float | np.floating) else real
    if isinstance(real, GENERATORS):
        return type(real)
    if isinstance(real, np.ndarray):
        return real.dtype, real.shape, real.strides, address(real) - address(memory_of(real))
    if isinstance(real, tuple):
        return type(real), tuple(_outline(each) if is_atom(each) else None for each in real)
    return type(real), getattr(real, "maxlen", None) if type(real) in SEQUENCES else None


def _reader(real: Any) -> Callable[[], Any] | None:
    """A function that takes a comparable copy of the value's content, if it has any."""
    if type(real) is np.ndarray and real.dtype != object:
        return memory_of(real).tobytes
    if type(real) in SEQUENCES:
        return lambda: [_outline(each) if is_atom(each) else None for each in real]
    if type(real) in MAPPINGS:
        return lambda: list(real)
    return real.copy if type(real) is set else None


def _known_reader(real: Any) -> Callable[[], Any]:
    """For a value of the same outline as one that had content."""
    reader = _reader(real)
    assert reader is not None
    return reader


def _getter(get: Callable[..., Any], holder: Any) -> Callable[[Any, object], Any]:
    return vars(holder).get if get is own and hasattr(holder, "__dict__") else functools.partial(get, holder)


def _is_ours(path: Path) -> bool:
    """Whether it leads through this package's own code, which nobody edits while training."""
    target = getattr(path[0], "target", None)
    module = target.get("__name__", "") if type(target) is dict else getattr(target, "__module__", None) or ""
    return module.startswith("sb3_pes.")


class Watch:
    """Everything that `heap` has read, except the `state` and what is reached through it."""

    def __init__(self, heap: Heap, state: Collection[Place]) -> None:
        self._places = heap.places
        self._outlines: dict[Path, object] = {}
        self._firsts: dict[Path, Path] = {}  # the first path that leads to the same object
        self._contents: dict[Path, tuple[frozenset[Hashable] | None, Any]] = {}  # for a dict, after the keys that are state
        self._content_places: dict[Path, Place] = {}
        firsts: dict[Hashable, Path] = {}
        for path, real in heap.seen.items():
            if heap.places[path] in state or _is_ours(path) or (len(path) > 1 and path[:-1] not in self._outlines):
                continue
            self._outlines[path] = _outline(real)
            if (key := self._identity(real)) is not None:
                self._firsts[path] = firsts.setdefault(key, path)
            if (reader := _reader(real)) is None:
                continue
            value = heap.at(path)
            holder = value.buffer.path if type(value) is Array else getattr(value, "path", path)
            if type(real) in MAPPINGS:
                changing = frozenset(key for each, key in state if each == holder)
                self._contents[path] = changing, [key for key in real if key not in changing]
            elif holder is not None and (holder, CONTENT) not in state:
                self._contents[path] = None, reader()
                self._content_places[path] = holder, CONTENT
        self._checked: dict[int, tuple[object, Callable[[], bool]]] = {}

    @staticmethod
    def _identity(real: object) -> Hashable | None:
        """Equal for two paths to one mutable object."""
        if isinstance(real, np.ndarray):
            return address(memory_of(real)) if real.size else None
        return None if is_atom(real) or isinstance(real, tuple) or callable(real) else id(real)

    def _content(self, path: Path, real: object) -> Any:
        changing, content = self._contents[path][0], _known_reader(real)()
        return content if changing is None else [key for key in content if key not in changing]

    def differences(self, root: object) -> dict[Path, Place | None]:
        """Where `root` is unlike the traced object, each with the slot that would have to vary."""
        reals: dict[Path, Any] = {}
        found: dict[Path, Place | None] = {}
        firsts: dict[Hashable, Path] = {}
        for path, outline in self._outlines.items():
            if len(path) > 1 and path[:-1] not in reals:
                continue
            start = root if path[0] is None else path[0].target
            real = path[-1].get(reals[path[:-1]], path[-1].key, MISSING) if len(path) > 1 else start
            if _outline(real) != outline:
                found[path] = self._places[path]
            elif path in self._firsts and firsts.setdefault(self._identity(real), path) != self._firsts[path]:
                found[path] = None
            elif path in self._contents and self._content(path, real) != self._contents[path][1]:
                found[path] = self._content_places.get(path, self._places[path])
            else:
                reals[path] = real
        if not found:
            if len(self._checked) > _MAX_REMEMBERED:
                del self._checked[next(iter(self._checked))]
            self._checked[id(root)] = root, self._quick_check(reals)
        return found

    def _quick_check(self, reals: dict[Path, Any]) -> Callable[[], bool]:
        """A function that says, in microseconds, that these very objects are still in place and unchanged."""
        steps = [path for path in reals if len(path) > 1 and path[-1].get is not item]
        # A property may give a new number each time, so those are compared by value.
        properties = [path for path in steps if path[-1].get is getattr and type(reals[path]) is float]
        holders, names = [reals[path[:-1]] for path in properties], [path[-1].key for path in properties]
        numbers, steps = [reals[path] for path in properties], list(set(steps) - set(properties))
        getters = [_getter(path[-1].get, reals[path[:-1]]) for path in steps]
        keys, values = [path[-1].key for path in steps], [reals[path] for path in steps]
        sequences = [reals[path] for path in self._contents if type(reals[path]) in SEQUENCES]
        readers = [_known_reader(reals[path]) for path in self._contents if type(reals[path]) not in SEQUENCES]
        items, contents = [list(each) for each in sequences], list(map(operator.call, readers))

        classes = list(map(type, objects := list(reals.values())))

        def is_unchanged() -> bool:
            present = map(operator.call, getters, keys, itertools.repeat(MISSING), strict=False)
            return (
                all(map(operator.is_, present, values, strict=True))
                and list(map(getattr, holders, names, itertools.repeat(MISSING), strict=False)) == numbers
                and list(map(type, objects)) == classes
                and list(map(operator.call, readers)) == contents
                and all(
                    len(a) == len(b) and all(map(operator.is_, a, b, strict=True))
                    for a, b in zip(sequences, items, strict=True)
                )
            )

        return is_unchanged

    def holds_for(self, root: object) -> bool:
        return (id(root) in self._checked and self._checked[id(root)][1]()) or not self.differences(root)
