"""Checks of settings. Each returns the value as a plain Python type, or raises naming the setting and the value.

Numbers may be text, because YAML reads `1e-3` and `2e6` as strings.
"""

import dataclasses
import difflib
import functools
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

type Check[T] = Callable[[str, Any], T]


def number(name: str, value: Any, valid: Callable[[float], bool] = lambda _: True, expected: str = "a finite number") -> float:
    try:
        parsed = math.nan if isinstance(value, bool) else float(value)
    except TypeError, ValueError:
        parsed = math.nan
    if not (math.isfinite(parsed) and valid(parsed)):
        raise ValueError(f"{name} must be {expected}, got {value!r}")
    return parsed


def positive(name: str, value: object) -> float:
    return number(name, value, lambda x: x > 0, "a positive, finite number")


def non_negative(name: str, value: object) -> float:
    return number(name, value, lambda x: x >= 0, "a finite number, zero or more")


def rate(name: str, value: Any) -> Any:
    """A step size, or a function from the progress remaining to one."""
    if not callable(value):
        return non_negative(name, value)
    non_negative(f"{name}(1.0)", value(1.0))
    return value


def fraction(name: str, value: object) -> float:
    return number(name, value, lambda x: 0 < x <= 1, "above 0 and at most 1")


def share(name: str, value: object) -> float:
    return number(name, value, lambda x: 0 <= x <= 1, "from 0 to 1")


def count(name: str, value: object, minimum: int = 1) -> int:
    return int(number(name, value, lambda x: x >= minimum and x.is_integer(), f"a whole number, {minimum} or more"))


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def one_of[T](name: str, value: T, choices: Collection[T]) -> T:
    if value not in list(choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
    return value


def known(owner: str, given: Mapping[str, object], names: Collection[str], hints: Mapping[str, str] | None = None) -> None:
    for name in sorted(given.keys() - set(names)):
        hint = "".join(f"; did you mean {close!r}?" for close in difflib.get_close_matches(name, names, n=1))
        hint = f"; {hints[name]}" if hints and name in hints else hint
        raise TypeError(f"{owner} has no setting {name!r} (given {given[name]!r}){hint}")


def optional[T](check: Check[T], name: str, value: object) -> T | None:
    return None if value is None else check(name, value)


def each[T](check: Check[T], name: str, values: object) -> list[T]:
    if not isinstance(values, list | tuple | np.ndarray) or not len(values):
        raise ValueError(f"{name} must be a list with one value per phase, got {values!r}")
    return [check(f"{name}[{index}]", value) for index, value in enumerate(values)]


def setting(default: object, check: Callable[..., object], **limits: object) -> Any:
    """A field of a `Record`. One whose default is None may be None."""
    checker: Check[object] = functools.partial(check, **limits)
    checker = functools.partial(optional, checker) if default is None else checker
    return dataclasses.field(default=default, metadata={"check": checker})


class Record:
    """The base of frozen dataclasses whose `setting` fields are checked as they are set."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):  # type: ignore[arg-type]
            if check := field.metadata.get("check"):
                object.__setattr__(self, field.name, check(field.name, getattr(self, field.name)))
