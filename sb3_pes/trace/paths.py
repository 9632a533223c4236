"""Ways from an env to what it holds, which serve any copy of that env as well."""

import enum
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple


class _Missing(enum.Enum):
    MISSING = "missing"


MISSING = _Missing.MISSING


def own(holder: Any, name: str, default: object) -> Any:
    """An attribute in the holder's own `__dict__`."""
    return getattr(holder, "__dict__", {}).get(name, default)


def item(holder: Any, index: int, default: object) -> Any:
    return holder[index] if index < len(holder) else default


class Step(NamedTuple):
    get: Callable[[Any, Any, object], Any]  # `own`, `getattr`, `dict.get` or `item`
    key: Any


class Shared:
    """Where a path starts if not at the env: a class or a module's globals, which all copies have in common."""

    def __init__(self, target: object) -> None:
        self.target = target

    def __hash__(self) -> int:
        return id(self.target)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Shared) and other.target is self.target


type Path = tuple[Any, ...]  # None or a Shared, and then steps

ROOT: Path = (None,)


def follow(path: Path, root: object) -> Any:
    value = root if path[0] is None else path[0].target
    for get, key in path[1:]:
        value = get(value, key, MISSING)
    return value


def step_into(holder: object, key: Hashable) -> Step:
    """How to reach one of an object's slots: a dict's entry, or an attribute wherever it is kept."""
    if type(holder).__module__ in ("builtins", "collections") and isinstance(holder, dict):
        return Step(dict.get, key)
    descriptor = None if isinstance(holder, type) else getattr(type(holder), str(key), None)
    return Step(getattr if hasattr(descriptor, "__set__") else own, key)


def assign(holder: Any, step: Step, value: object) -> None:
    if step.get is getattr or isinstance(holder, type):
        if value is not MISSING:
            setattr(holder, step.key, value)
        return
    entries = vars(holder) if step.get is own else holder
    if value is MISSING:
        entries.pop(step.key, None)
    else:
        entries[step.key] = value


def describe(path: Path) -> str:
    """A path as it would be written, from the innermost env or wrapper on."""
    names = [f".{key}" if get in (own, getattr) else f"[{key!r}]" for get, key in path[1:] if key != "env"]
    text = "".join(names)
    if path[0] is None:
        return f"self{text}"
    target = path[0].target
    if isinstance(target, type):
        return f"{target.__name__}{text}"
    variable = str(path[1].key) if len(path) > 1 else ""
    return f"the global {variable}{''.join(names[1:])}"
