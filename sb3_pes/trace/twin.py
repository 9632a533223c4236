"""A copy of an env as it is now. `deepcopy` would rebuild an `EzPickle` env, and leave stored lambdas on the original."""

import collections
import contextlib
import copy
import functools
import types
from typing import Any

import mujoco
import numpy as np

from sb3_pes.trace.engine import Fields, accessor_of, is_named_view
from sb3_pes.trace.heap import GENERATORS, LIBRARIES, MAPPINGS, address, attributes_of, is_atom, memory_of, package_of


class _Copier:
    def __init__(self) -> None:
        self._copies: dict[Any, Any] = {}
        self._datas: list[tuple[mujoco.MjData, Fields]] = []

    def __call__(self, value: Any) -> Any:
        if is_atom(value):
            return value
        if id(value) not in self._copies:
            self._copies[id(value)] = self._copy(value), value  # the original is kept, so that its id stays its own
        return self._copies[id(value)][0]

    def _started[T](self, value: object, empty: T) -> T:
        """Note a copy before its parts are made, since they may lead back to it."""
        self._copies[id(value)] = empty, value
        return empty

    def _copy(self, value: Any) -> Any:
        cls: Any = type(value)
        if isinstance(value, tuple):
            return tuple.__new__(cls, map(self, value)) if cls.__module__ != "time" else value
        if cls in (list, collections.deque):
            items: Any = self._started(value, [] if cls is list else cls(maxlen=value.maxlen))
            items.extend(map(self, value))
            return items
        if cls in MAPPINGS:
            entries = self._started(value, copy.copy(value))
            entries.update({key: self(each) for key, each in value.items()})
            return entries
        if cls is np.ndarray and value.dtype != object:
            return self._array(value)
        if cls in (types.MethodType, types.BuiltinMethodType):
            owner = self(value.__self__)
            return types.MethodType(self(value.__func__), owner) if cls is types.MethodType else getattr(owner, value.__name__)
        if cls is types.FunctionType:
            return self._function(value)
        if cls is functools.partial:
            return functools.partial(self(value.func), *self(value.args), **self(value.keywords))
        if package_of(cls) == "mujoco":
            return self._mujoco(value)
        if hasattr(cls, "__del__") and not hasattr(cls, "step"):
            return value  # it holds something outside, which a copy would release
        if (package_of(cls) in LIBRARIES and cls is not types.SimpleNamespace) or isinstance(value, (*GENERATORS, dict, list)):
            with contextlib.suppress(Exception):  # a lock or a file; traced code doesn't touch it
                return copy.deepcopy(value)
            return value
        instance = self._started(value, object.__new__(cls))
        for name, each in sorted(attributes_of(value).items(), key=lambda entry: not isinstance(entry[1], mujoco.MjData)):
            if name in getattr(value, "__dict__", ()):
                vars(instance)[name] = self(each)
            else:
                object.__setattr__(instance, name, self(each))
        return instance

    def _function(self, function: types.FunctionType) -> types.FunctionType:
        if not function.__closure__ and not function.__defaults__:
            return function
        cells = tuple(self._copies.setdefault(id(cell), (types.CellType(), cell))[0] for cell in function.__closure__ or ())
        made = self._started(function, types.FunctionType(function.__code__, function.__globals__, closure=cells))
        for cell, original in zip(cells, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # an empty cell
                cell.cell_contents = self(original.cell_contents)
        made.__defaults__, made.__kwdefaults__ = self(function.__defaults__), self(function.__kwdefaults__)
        if vars(function):
            functools.update_wrapper(made, function)
        return made

    def _array(self, view: np.ndarray) -> np.ndarray:
        memory = memory_of(view)
        if not view.size or not np.may_share_memory(view, memory):
            return view.copy()
        found = next(filter(None, (fields.find(view) for _, fields in self._datas if view.base is not None)), None)
        if found is not None:
            memory, copied = found[2], getattr(self(found[0]), found[1])
        else:
            copied = self._copies.setdefault((address(memory), memory.size), (memory.copy(), memory))[0]
        return np.ndarray(view.shape, view.dtype, copied, address(view) - address(memory), view.strides)

    def _mujoco(self, value: Any) -> Any:
        if isinstance(value, mujoco.MjModel):
            model = copy.copy(value)
            self._started(value.opt, model.opt)
            return model
        if isinstance(value, mujoco.MjData):
            data = mujoco.MjData(self(value.model))
            mujoco.mj_copyData(data, data.model, value)
            self._datas.append((value, Fields(value, value.model, value.model.opt)))
            return data
        if is_named_view(value) and self._datas:
            struct, accessor, index = accessor_of(value, self(self._datas[0][0]))
            return getattr(struct, accessor)(index)
        return value


def twin_of[T](root: T) -> T:
    return _Copier()(root)
