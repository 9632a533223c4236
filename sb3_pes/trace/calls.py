"""Calls: Python functions are followed, a library's come from the table, and any other is refused."""

import collections
import dataclasses
import enum
import functools
import inspect
import operator
import types
from collections.abc import Iterable
from typing import Any

from sb3_pes.jit.graph import Untraceable, walk
from sb3_pes.trace.attributes import get_attribute, lookup, special_method
from sb3_pes.trace.flow import Flow
from sb3_pes.trace.heap import LIBRARIES, Heap, NotConstant, Realizer, is_atom, package_of
from sb3_pes.trace.library import TABLE, is_harmless, is_pure
from sb3_pes.trace.library.protocols import Slice, truth
from sb3_pes.trace.paths import Shared
from sb3_pes.trace.scopes import Closure
from sb3_pes.trace.statements import follow_function
from sb3_pes.trace.values import Array, Bound, Choice, Instance, Store, Unknown, Value, class_of, is_tuple

_MAX_DEPTH = 40


def _name(function: Any) -> str:
    module = getattr(function, "__module__", None) or package_of(function)
    public = [part for part in module.split(".") if not part.startswith("_") and part != "builtins"]
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", repr(function))
    return ".".join([*public[:2], name.split(".")[-1] if "pybind11" in name else name])


def _is_plain(value: Value) -> bool:
    return all(map(_is_plain, value)) if is_tuple(value) else is_atom(value)


def _has_generated_init(cls: Any) -> bool:
    code = getattr(cls.__init__, "__code__", None)
    return dataclasses.is_dataclass(cls) and code is not None and code.co_filename.startswith("<string")


class Tracer(Flow):
    """:param stand_ins: functions to follow in place of others"""

    def __init__(self, heap: Heap, stand_ins: dict[Any, Any]) -> None:
        super().__init__(heap)
        self._stand_ins, self._depth = stand_ins, 0

    def call(self, function: Value, /, *args: Value, **kwargs: Value) -> Value:
        return self.attempt(lambda: self._call(self.resolve(function), args, kwargs))

    def _call(self, function: Value, args: tuple[Value, ...], kwargs: dict[str, Value]) -> Value:
        if type(function) is Bound:
            return self.call(function.function, function.owner, *args, **kwargs)
        if type(function) is Closure:
            return self._follow(function, args, kwargs)
        if isinstance(function, Instance):
            return self._call_object(function, args, kwargs)
        if not callable(function) and not hasattr(function, "__objclass__"):
            raise self.fail(TypeError(f"{class_of(function).__name__} is not callable"))
        if isinstance(function, type) and function not in TABLE and package_of(function) not in LIBRARIES:
            return self._instantiate(function, args, kwargs)
        if isinstance(function, type) and issubclass(function, BaseException):
            return function.__new__(function)
        if not is_atom(function) and function not in TABLE:
            return self._call_object(self.heap.shared(function), args, kwargs)
        return self._call_library(function, args, kwargs)

    def _follow(self, function: Closure, args: tuple[Value, ...], kwargs: dict[str, Value]) -> Value:
        if self._depth > _MAX_DEPTH:
            raise Untraceable("it recurses too deeply", "Write it as a loop.")
        self._depth += 1
        try:
            return follow_function(self, function, args, kwargs)
        finally:
            self._depth -= 1

    def _call_object(self, function: Instance, args: tuple[Value, ...], kwargs: dict[str, Value]) -> Value:
        real = function.real
        if function.cls is types.FunctionType:
            if real in self._stand_ins:
                return self.call(self.heap.shared(self._stand_ins[real]), *args, **kwargs)
            if real in TABLE:
                return self._call_library(real, args, kwargs)
            if hasattr(real, "dispatch") and hasattr(real, "registry"):  # functools.singledispatch
                return self.call(self.heap.shared(real.dispatch(class_of(self.resolve(args[0])))), *args, **kwargs)
            return self._follow(Closure.of(self, function), args, kwargs)
        if function.cls is functools.partial:
            given = self.entries(self.read(function, "keywords"))
            return self.call(self.read(function, "func"), *self.read(function, "args"), *args, **(given | kwargs))
        if hasattr(function.cls, "cache_info"):
            return self._call_cached(self.read(function, "__wrapped__"), args, kwargs)
        if package_of(function.cls) == "numba":
            return self.call(self.read(function, "__wrapped__"), *args, **kwargs)
        return self.call(special_method(self, function, "__call__"), *args, **kwargs)

    def _call_cached(self, function: Value, args: tuple[Value, ...], kwargs: dict[str, Value]) -> Value:
        """A cache changes nothing as long as the function is pure and what it gives is left alone."""
        size, n_written = self.graph.size, len(self.journal)
        result = self.call(function, *args, **kwargs)
        draws = any(node.op == "draw" and node.number > size for node in walk([*self.graph.nodes, *self.graph.regions]))
        if draws or isinstance(result, Store) or any(store.path for store, _, _ in self.journal[n_written:]):
            raise Untraceable("it caches a function that isn't pure", "Compute it in `__init__`.")
        for each in result if is_tuple(result) else [result]:
            if type(each) is Array:
                each.buffer.is_copy = True
        return result

    def _look_into_callbacks(self, args: Iterable[Value]) -> None:
        """Follow the functions that a refused one is given, to see whether they act outside the env."""
        for each in args:
            function = each.function if type(each) is Bound else each
            if isinstance(function, Instance) and function.cls is types.FunctionType:
                function = Closure.of(self, function)
            if type(function) is Closure:
                unknown = Unknown(self.obstacle("it passes a function to a library"))
                n_unknown = len(function.definition.args.args) - len(function.defaults) - (type(each) is Bound)
                known = dict(self.obstacles)
                self.call(each, *[unknown] * n_unknown)
                self.obstacles = known | {obstacle: None for obstacle in self.obstacles if obstacle.may_act}

    def _call_library(self, function: Any, args: tuple[Value, ...], kwargs: dict[str, Value]) -> Value:
        row = TABLE.get(function)
        args, kwargs = tuple(map(self.narrow, args)), {name: self.narrow(value) for name, value in kwargs.items()}
        is_plain = _is_plain(args) and _is_plain(tuple(kwargs.values()))
        if callable(function) and is_pure(function, is_plain) and not (row and row.always) and "out" not in kwargs:
            try:
                return self._call_natively(function, args, kwargs)
            except NotConstant:
                pass
        if row is None:
            self._look_into_callbacks((*args, *kwargs.values()))
            if is_pure(function, False):
                for value in (*args, *kwargs.values()):
                    self.read_only(value)  # an unknown argument gives an unknown result
            way_out = (
                "Write it with arithmetic, NumPy or `math`." if is_harmless(function) else "Move it out of step and reset."
            )
            raise Untraceable(f"it calls {_name(function)}", way_out, not is_harmless(function))
        if row.is_followed:
            return self._follow(Closure.of(self, self.heap.shared(row.function)), args, kwargs)
        try:
            return row.function(self, *args, **kwargs)
        except TypeError as error:
            if type(error) is TypeError and error.__traceback__ and error.__traceback__.tb_next is None:
                raise Untraceable(f"it calls {_name(function)} with arguments that are not supported") from None
            raise

    def _call_natively(self, function: Any, args: tuple[Value, ...], kwargs: dict[str, Value]) -> Value:
        def constant(value: Value) -> Value:
            if isinstance(value := self.narrow(value), Choice | Unknown | Closure | Slice):
                raise NotConstant
            return value

        real = Realizer(constant)
        result = self.native(function, *map(real, args), **{name: real(value) for name, value in kwargs.items()})
        if isinstance(result, collections.abc.Iterator):
            result = tuple(result)
        return self.heap.copy(result, self.mask)

    def _instantiate(self, cls: type, args: tuple[Value, ...], kwargs: dict[str, Value]) -> Value:
        if issubclass(cls, BaseException):
            return cls.__new__(cls)
        if issubclass(cls, enum.Enum):
            arms = [(truth(self, self.call(operator.eq, args[0], each.value)), lambda each=each: each) for each in cls]
            return self.branch([*arms, (True, lambda: self.fail_if(True, ValueError(f"not a valid {cls.__name__}")))])
        if issubclass(cls, tuple) and hasattr(cls, "_fields"):
            return self.native(cls, *args, **kwargs)
        if cls.__new__ is not object.__new__ or isinstance(type(cls).__call__, types.FunctionType):
            raise Untraceable(f"it makes a {cls.__name__}, which is not a plain class", "Make it in `__init__`.", True)
        instance, initialise = Instance(cls, None, self.mask), lookup(self, cls, "__init__")
        if _has_generated_init(cls):
            self._fill_fields(instance, self.native(inspect.signature(cls).bind, *args, **kwargs).arguments)
        else:
            self.call(initialise, instance, *args, **kwargs)
        return instance

    def _fill_fields(self, instance: Instance, given: dict[str, Value]) -> None:
        """A dataclass's `__init__`, which has no source."""
        for field in dataclasses.fields(instance.cls):
            if field.name in given:
                instance.slots[field.name] = given.pop(field.name)
            elif field.default_factory is not dataclasses.MISSING:
                instance.slots[field.name] = self.call(self.heap.wrap(field.default_factory, (Shared(field.default_factory),)))
            elif field.default is not dataclasses.MISSING:
                instance.slots[field.name] = self.heap.copy(field.default, self.mask)
        if hasattr(instance.cls, "__post_init__"):
            self.call(get_attribute(self, instance, "__post_init__"), *given.values())
