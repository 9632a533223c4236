"""Stand-ins for real objects, which tracing therefore never changes, and real objects for stand-ins."""

import collections
import enum
import random
import sys
import types
from collections.abc import Callable, Hashable
from pathlib import PurePath
from typing import Any

import numpy as np

from sb3_pes.jit.graph import Scalar, Untraceable
from sb3_pes.trace.generators import LegacyNumPy, StandardLibrary
from sb3_pes.trace.paths import MISSING, ROOT, Path, Shared, Step, follow, item, step_into
from sb3_pes.trace.values import (
    CONTENT,
    Array,
    Bound,
    Buffer,
    Instance,
    Items,
    Mapping,
    Number,
    Run,
    Store,
    Stream,
    Thunk,
    Unknown,
    Value,
    is_constant,
    is_tuple,
    tuple_like,
)

type Place = tuple[Path, Hashable]  # a store, and one of its slots

# Their code is not followed: a call into one is in the library's table, or refused.
LIBRARIES = sys.stdlib_module_names | {"numpy", "scipy", "pandas", "casadi", "torch", "jax", "sympy", "sklearn", "control"}
LIBRARIES |= {"mujoco", "matplotlib", "pygame", "tensorflow", "networkx", "PIL", "cv2"}
GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
STAND_INS = (LegacyNumPy, StandardLibrary)
SEQUENCES = (list, collections.deque)
MAPPINGS = (dict, collections.OrderedDict, collections.defaultdict)
_ATOMS = (
    types.NoneType, types.EllipsisType, types.NotImplementedType, int, float, complex, str, bytes, range, slice, frozenset,
    type, types.UnionType, types.ModuleType, types.CodeType, enum.Enum, PurePath, BaseException,
    np.generic, np.dtype, np.ufunc, np.finfo, np.iinfo,
    types.MethodDescriptorType, types.WrapperDescriptorType, types.GetSetDescriptorType, types.MemberDescriptorType,
    types.ClassMethodDescriptorType,
)  # fmt: skip


class NotConstant(Exception):
    """A value has no real counterpart."""


def package_of(value: object) -> str:
    if isinstance(value, types.FunctionType):
        return (value.__module__ or "").partition(".")[0]
    owner = getattr(value, "__objclass__", None) or value
    return (getattr(owner, "__module__", None) or type(getattr(value, "__self__", value)).__module__).partition(".")[0]


def is_atom(real: object) -> bool:
    """Whether traced code can use the real thing: it is immutable, or a library's function."""
    if isinstance(real, _ATOMS) or hasattr(type(real), "__members__"):
        return True
    if isinstance(real, types.BuiltinFunctionType | types.MethodType):
        owner = real.__self__
        if isinstance(owner, type | types.ModuleType | types.NoneType) and package_of(real) in LIBRARIES:
            return True
        return type(owner).__module__.startswith("pybind11") or type(owner).__name__ == "PyCapsule"
    return callable(real) and hasattr(real, "__name__") and package_of(real) in LIBRARIES


def memory_of(array: np.ndarray) -> np.ndarray:
    """The contiguous array whose memory `array` views, flattened."""
    while isinstance(array.base, np.ndarray) and array.base.dtype == array.dtype:
        array = array.base
    return array.ravel(order="K")


def address(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]


def positions(view: np.ndarray, memory: np.ndarray) -> np.ndarray:
    """Where each element of `view` lies in the flat array `memory`."""
    index = np.full_like(view, (address(view) - address(memory)) // view.itemsize if view.size else 0, int)
    for axis, stride in enumerate(view.strides):
        index += (np.arange(view.shape[axis]) * (stride // view.itemsize)).reshape(-1, *[1] * (view.ndim - axis - 1))
    return index


def _kind_of_store(real: object) -> type[Store]:
    if isinstance(real, GENERATORS):
        return Stream
    if type(real) in SEQUENCES:
        return Items
    return Mapping if type(real) in MAPPINGS else Instance


class Heap:
    """What a trace has read of `root` and of all that its code reaches."""

    def __init__(self, root: object) -> None:
        self.root = root
        self.seen: dict[Path, Any] = {}  # each real value, holders first
        self.places: dict[Path, Place | None] = {}  # the slot in which each is kept
        self.known: dict[Hashable, Value] = {}
        self.made: dict[Any, Any] = {}  # a real generator for each function by which traced code makes one
        self.foreign: Callable[[Any, Path | None], Value | None] = lambda real, path: None

    def at(self, path: Path) -> Value:
        if len(path) == 1:
            return self.wrap(self.root, ROOT) if path == ROOT else self.shared(path[0].target)
        holder = self.at(path[:-1])
        place: Place | None
        if isinstance(holder, Store):
            place = holder.real_path, CONTENT if path[-1].get is item else path[-1].key
        else:
            place = self.places.get(path[:-1])
        return self.wrap(follow(path, self.root), path, place)

    def store_at(self, path: Path) -> Store:
        value = self.at(path)
        return value.buffer if type(value) is Array else value

    def shared(self, target: object) -> Value:
        """A class's own attributes, a module's globals, or an object that is reached through neither."""
        if not isinstance(target, type | dict):
            return self.wrap(target, (Shared(target),))
        if (key := ("namespace", id(target))) not in self.known:
            path = (Shared(target),)
            self.seen[path], self.places[path] = target, None
            self.known[key] = self.instance(Instance(None), target, path)
        return self.known[key]

    def instance(self, instance: Instance, real: object, path: Path) -> Instance:
        def fetch(key: Hashable) -> Value:
            step = step_into(real, key)
            return self.wrap(step.get(real, key, MISSING), (*path, step), (path, key))

        instance.real, instance.path, instance.fetch = real, path, fetch
        return instance

    def wrap(self, real: Any, path: Path | None, place: Place | None = None, born: Scalar = True) -> Value:
        """The stand-in for a real value. Without a `path` it is a copy that traced code owns."""
        if path is not None:
            self.seen.setdefault(path, real)
            self.places.setdefault(path, place)

        def child(step: Step, value: object, place: Place | None) -> Value:
            if path is None or (step.get is item and is_atom(value)):
                return self.wrap(value, None, place, born)
            return self.wrap(value, (*path, step), place, born)

        if is_atom(real):
            return real
        if isinstance(real, tuple):
            return tuple_like(real, (child(Step(item, index), each, place) for index, each in enumerate(real)))
        if type(real) is set:
            return frozenset(real)
        if isinstance(real, types.MethodType | types.BuiltinMethodType | types.MethodWrapperType):
            owner = child(Step(getattr, "__self__"), real.__self__, place)
            if not isinstance(real, types.MethodType) or type(owner) is Stream:
                return Bound(getattr(type(real.__self__), real.__name__, MISSING), owner)
            return Bound(child(Step(getattr, "__func__"), real.__func__, place), owner)
        if (foreign := self.foreign(real, path)) is not None:
            return foreign
        if type(real) is np.ndarray and real.dtype != object:
            return self.array(real, memory_of(real), path, born)
        if id(real) in self.known:
            return self.known[id(real)]

        cls = type(real)
        if path is None and isinstance(real, STAND_INS):
            return Stream(cls)
        store = self.known[id(real)] = _kind_of_store(real)(cls, None, born)
        store.real, store.path = real, path
        if isinstance(store, Items):
            items = (child(Step(item, index), each, path and (path, CONTENT)) for index, each in enumerate(real))
            store.maxlen = getattr(real, "maxlen", None)
            store.slots[CONTENT] = Run(tuple(items), store.maxlen)
        elif isinstance(store, Mapping):
            store.slots |= {key: child(Step(dict.get, key), each, path and (path, key)) for key, each in real.items()}
            store.default_factory = self.wrap(getattr(real, "default_factory", None), None)
        elif isinstance(store, Instance) and path is not None:
            self.instance(store, real, path)
        elif isinstance(store, Instance):
            store.slots |= {name: self.wrap(each, None, None, born) for name, each in attributes_of(real).items()}
        return store

    def copy(self, real: Any, born: Scalar = True, known: dict[Hashable, Value] | None = None) -> Value:
        """A stand-in that traced code owns. Only the `known` objects in it keep their identity."""
        heap = Heap(None)
        heap.known |= known or {}
        return heap.wrap(real, None, None, born)

    def array(self, real: np.ndarray, memory: np.ndarray, path: Path | None, born: Scalar = True) -> Array:
        if real.size and not np.may_share_memory(real, memory):
            raise Untraceable("it holds an array with an unusual memory layout", "Store a copy of that array.")
        if (key := (address(memory), memory.size, memory.dtype)) not in self.known:
            buffer = self.known[key] = Buffer(real.dtype, {CONTENT: memory.copy()}, born)
            buffer.real, buffer.path = memory, path
        return Array(self.known[key], positions(real, memory))


def attributes_of(real: object) -> dict[str, Any]:
    cls = type(real)
    if package_of(cls) in LIBRARIES and cls is not types.SimpleNamespace:
        raise Untraceable(f"it makes a {cls.__name__}")
    slots = [name for base in cls.__mro__ for name, each in vars(base).items() if type(each) is types.MemberDescriptorType]
    in_slots = {name: getattr(real, name) for name in slots if not name.startswith("__") and hasattr(real, name)}
    return in_slots | getattr(real, "__dict__", {})


class Realizer:
    """Makes real objects of constant values.

    :param root: the env in which stores that have a path are looked up. Without one, they are copied too.
    """

    def __init__(self, resolve: Callable[[Value], Value] = lambda value: value, root: object = None) -> None:
        self._resolve, self._root = resolve, root
        self._made: dict[Store, Any] = {}

    def __call__(self, value: Value) -> Any:
        value = self._resolve(value)
        match value:
            case Unknown():
                return None
            case Number() | Thunk():
                raise NotConstant
            case Array():
                return self._array(value)
            case Store():
                return self._store(value)
            case Bound():
                return self(value.function).__get__(self(value.owner))
            case Run():
                items = [self(each) for each in value.items]
                return items[:1] * (value.forgotten or 0) + items
        return tuple_like(value, map(self, value)) if is_tuple(value) else value

    def _array(self, array: Array) -> np.ndarray:
        if self._root is None:
            if not is_constant(cells := array.cells()):
                raise NotConstant
            real = np.empty_like(array.index, array.dtype) if array.selector is None else np.empty(array.shape, array.dtype)
            real[...] = cells
            return real
        memory, index = self._store(array.buffer), array.index
        if not index.size:
            return np.zeros(index.shape, array.dtype)
        first = int(index.flat[0])
        strides = [int(index.take(min(1, n - 1), axis).flat[0]) - first for axis, n in enumerate(index.shape)]
        return np.ndarray(index.shape, memory.dtype, memory, first * memory.itemsize, [s * memory.itemsize for s in strides])

    def _store(self, store: Store) -> Any:
        if store.path is not None and self._root is not None:
            real = follow(store.path, self._root)
            return memory_of(real) if type(store) is Buffer else real
        if store in self._made:
            return self._made[store]
        if type(store) is Buffer:
            made = self._made[store] = store.get(CONTENT).astype(store.cls)
        elif type(store) is Items and store.cls in SEQUENCES:
            run = self._resolve(store.get(CONTENT))
            made = self._made[store] = [] if store.cls is list else store.cls(maxlen=store.maxlen)
            if self._root is None and run.forgotten is not None:
                raise NotConstant
            made.extend(self(run) or ())
        elif type(store) is Mapping or (type(store) is Instance and self._root is not None):
            made = self._made[store] = store.cls.__new__(store.cls)
            if type(store) is Mapping and store.cls is collections.defaultdict:
                made.default_factory = store.default_factory
            put = store.cls.__setitem__ if type(store) is Mapping else object.__setattr__
            for key, each in store.slots.items():
                if (real := self(each)) is not MISSING:
                    put(made, key, real)
        else:
            raise NotConstant
        return made
