"""Python's rules for reading and writing attributes."""

import enum
import functools
import inspect
import types

import numpy as np

from sb3_pes.jit.graph import Untraceable
from sb3_pes.trace.flow import Flow
from sb3_pes.trace.heap import LIBRARIES, is_atom, package_of
from sb3_pes.trace.paths import MISSING
from sb3_pes.trace.scopes import may_be_missing
from sb3_pes.trace.values import Bound, Instance, Number, Store, Stream, Unknown, Value, class_of, is_tuple

_IMMUTABLE_TYPE = 1 << 8


class Super:
    def __init__(self, after: type, owner: Value) -> None:
        self.after, self.owner = after, owner


class Foreign(Instance):
    """An object whose attributes follow rules of its own."""

    def attribute(self, flow: Flow, name: str) -> Value:
        raise NotImplementedError

    def assign(self, flow: Flow, name: str, value: Value) -> None:
        raise NotImplementedError


def lookup(flow: Flow, cls: type, name: str, after: type | None = None) -> Value:
    """An attribute of a class or of its bases, as it is stored."""
    for base in cls.__mro__[cls.__mro__.index(after) + 1 if after else 0 :]:
        if base.__flags__ & _IMMUTABLE_TYPE or package_of(base) in LIBRARIES:
            found = vars(base).get(name, MISSING)
        else:
            found = flow.read(flow.heap.shared(base), name)
        if found is not MISSING:
            return found
    return MISSING


def _field(flow: Flow, holder: Value, name: str) -> Value:
    """A field of a descriptor, which is real if its class is a library's."""
    return flow.read(holder, name) if isinstance(holder, Store) else getattr(holder, name)


def _bind(flow: Flow, found: Value, owner: Value, cls: type) -> Value:
    """What a class's attribute is for `owner`, which is MISSING for the class itself."""
    kind = class_of(found)
    if kind is staticmethod:
        return _field(flow, found, "__func__")
    if kind is classmethod:
        return Bound(_field(flow, found, "__func__"), cls)
    if kind is types.ClassMethodDescriptorType:
        return Bound(found, cls)
    if owner is MISSING or not hasattr(kind, "__get__"):
        return found
    if kind is property or kind is functools.cached_property:
        value = flow.call(_field(flow, found, "fget" if kind is property else "func"), owner)
        if kind is not property:
            flow.write(owner, _field(flow, found, "attrname"), value)
        return value
    if kind is types.GetSetDescriptorType or kind is types.MemberDescriptorType:
        return flow.call(found, owner)
    if is_atom(found) or callable(getattr(found, "real", found)):
        return Bound(found, owner)
    return flow.call(Bound(lookup(flow, kind, "__get__"), found), owner, cls)


def find_attribute(flow: Flow, owner: Value, name: str) -> Value:
    """The attribute, or MISSING."""
    owner = flow.resolve(owner)
    if type(owner) is Super:
        cls = owner.owner if isinstance(owner.owner, type) else class_of(owner.owner)
        return _bind(flow, lookup(flow, cls, name, owner.after), MISSING if owner.owner is cls else owner.owner, cls)
    if isinstance(owner, Foreign):
        return owner.attribute(flow, name)
    if isinstance(owner, types.ModuleType):
        getattr(owner, name, None)  # it may be imported lazily
        return flow.read(flow.heap.shared(vars(owner)), name)
    if isinstance(owner, type) and not issubclass(owner, enum.Enum) and (found := lookup(flow, owner, name)) is not MISSING:
        return _bind(flow, found, MISSING, owner)
    if is_atom(owner) or (is_tuple(owner) and name in getattr(owner, "_fields", ())):
        found = lookup(flow, type(owner), name) if isinstance(owner, enum.Enum) else MISSING
        if class_of(found) in (types.FunctionType, property) and not is_atom(found):
            return _bind(flow, found, owner, type(owner))
        if type(owner) is frozenset and hasattr(set, name) and not hasattr(frozenset, name):
            raise Untraceable("it changes a set", "Use an array of flags.")
        value = getattr(owner, name, MISSING)
        return value if is_tuple(owner) else flow.heap.copy(value, flow.mask)

    cls = class_of(owner)
    if name == "__class__":
        return cls
    if type(owner) is Number and issubclass(cls, np.generic):
        cls = np.ndarray
    if isinstance(cls.__getattribute__, types.FunctionType) or name == "__dict__":
        raise Untraceable(f"it reads {cls.__name__}.{name} in an unusual way", "Use plain attributes.")
    if type(owner) is Stream:
        return Bound(getattr(cls, name), owner) if hasattr(cls, name) else MISSING
    static = inspect.getattr_static(cls, name, None)
    if isinstance(owner, Instance) and (not hasattr(static, "__set__") or type(static) is types.MemberDescriptorType):
        value = flow.read(owner, name)
        if value is not MISSING:
            return flow.resolve(value) if may_be_missing(value) else value
        if type(static) is types.MemberDescriptorType:
            return MISSING
    if (found := lookup(flow, cls, name)) is not MISSING:
        return _bind(flow, found, owner, cls)
    fallback = lookup(flow, cls, "__getattr__") if hasattr(cls, "__getattr__") else MISSING
    return MISSING if fallback is MISSING else flow.call(fallback, owner, name)


def get_attribute(flow: Flow, owner: Value, name: str) -> Value:
    def get() -> Value:
        if (value := find_attribute(flow, owner, name)) is MISSING:
            raise flow.fail(AttributeError(f"{class_of(flow.resolve(owner)).__name__} has no attribute {name!r}"))
        return value

    return flow.attempt(get)


def known_target(flow: Flow, owner: Value) -> Value:
    """What is about to be written to."""
    if type(unknown := flow.narrow(owner)) is Unknown:
        flow.obstacles[unknown.cause] = None
    return flow.resolve(owner)


def set_attribute(flow: Flow, owner: Value, name: str, value: Value, plainly: bool = False) -> None:
    def put() -> None:
        target = known_target(flow, owner)
        if isinstance(target, Foreign):
            return target.assign(flow, name, value)
        if isinstance(target, type | types.ModuleType):
            return flow.write(flow.heap.shared(target if isinstance(target, type) else vars(target)), name, value)
        cls = class_of(target)
        if not isinstance(target, Instance) or (package_of(cls) in LIBRARIES and cls is not types.SimpleNamespace):
            raise Untraceable(f"it sets {cls.__name__}.{name}")
        static = inspect.getattr_static(cls, name, None)
        if isinstance(cls.__setattr__, types.FunctionType) and not plainly:
            flow.call(lookup(flow, cls, "__setattr__"), target, name, value)
        elif type(static) is property:
            flow.call(_field(flow, lookup(flow, cls, name), "fset"), target, value)
        elif hasattr(static, "__set__") and type(static) is not types.MemberDescriptorType:
            flow.call(lookup(flow, type(static), "__set__"), lookup(flow, cls, name), target, value)
        else:
            flow.write(target, name, value)
        return None

    flow.attempt(put)


def special_method(flow: Flow, owner: Value, name: str) -> Value:
    """A method such as `__add__` that a user's class defines, or MISSING."""
    if not isinstance(owner, Instance | tuple) or (found := lookup(flow, class_of(owner), name)) is MISSING:
        return MISSING
    return MISSING if isinstance(found, types.WrapperDescriptorType | types.MethodDescriptorType) else Bound(found, owner)
