"""The pickled parts of a saved model, read without ever building bytecode that another Python wrote.

cloudpickle stores a function or a class that can't be imported, such as one from a script, as bytecode. Under
another Python version that crashes the interpreter. So classes are found by name, and schedules are kept as numbers too.
"""

import base64
import contextlib
import functools
import io
import json
import pickle
import sys
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
from stable_baselines3.common.save_util import open_path

from sb3_pes.envs.normalization import VecStatistics

# The progress remaining at which a schedule is sampled. Training never asks for it at exactly 0.
_PROGRESS = np.linspace(1e-9, 1, 1001)


def sample_schedule(schedule: object) -> list[float] | None:
    """The values of a schedule that is not saved by name. They are taken from a copy, in case it keeps state."""
    with contextlib.suppress(Exception):  # the user's code must not cost them the save
        if callable(schedule) and (twin := pickle.loads(cloudpickle.dumps(schedule))) is not schedule:
            return [float(twin(progress)) for progress in _PROGRESS.tolist()]
    return None


def sampled_schedule(samples: list[float]) -> Callable[[float], Any]:
    return functools.partial(np.interp, xp=_PROGRESS, fp=np.array(samples))


def _descendants(cls: type) -> Iterator[type]:
    children: list[type] = type.__subclasses__(cls)
    for child in children:
        yield child
        yield from _descendants(child)


class _Missing(Exception):
    """Says what a pickle needs and this program lacks."""


class _Code:
    """Stands in for another Python's code object, and for the function made from it."""

    def __init__(self, *_: object) -> None:
        pass


class _Unpickler(pickle.Unpickler):
    def __init__(self, pickled: bytes, given: Mapping[str, object], runs_bytecode: bool) -> None:
        super().__init__(io.BytesIO(pickled))
        self._given, self._runs_bytecode = given, runs_bytecode
        self._named: list[object] = []  # classes taken from this program, which the pickle must not alter
        self._open_classes = 0  # functions inside those are methods, which nothing needs

    def _by_name(self, module: str, name: str, base: type = object) -> object:
        found = self._given.get(name) or getattr(sys.modules.get(module), name, None)
        namesakes = {each for each in _descendants(base) if each.__name__ == name} if base is not object else set()
        if found is None and len(namesakes) != 1:
            raise _Missing(
                f"your {module}.{name}, which this program doesn't have. Define or import it before load, "
                f"or pass custom_objects={{{name!r}: {name}}}."
            )
        return found or namesakes.pop()

    def _make_class(self, original: Callable[..., type], *arguments: Any) -> object:
        is_enum = isinstance(arguments[0], tuple)
        name, bases = arguments[1], arguments[0 if is_enum else 2]
        if self._runs_bytecode and name not in self._given:
            return original(*arguments)
        try:
            self._named.append(self._by_name(arguments[4] if is_enum else arguments[3].get("__module__"), name, bases[0]))
        except _Missing:
            if not self._open_classes:
                raise
            self._named.append(original(*arguments))  # only the dropped methods refer to it
        self._open_classes += 1
        return self._named[-1]

    def _fill_class(self, original: Callable[..., type], cls: type, state: object) -> None:
        if any(cls is each for each in self._named):
            self._open_classes -= 1
        else:
            original(cls, state)

    def _make_function(self, *_: object) -> _Code:
        if not self._open_classes:
            raise _Missing("a function that was saved by another version of Python, whose code can't run here.")
        return _Code()

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("sb3_pes.") and name in sys.modules["sb3_pes"].__all__:
            module = "sb3_pes"  # public names stay, wherever their definitions move
        try:
            found: Any = self._given[name] if isinstance(self._given.get(name), type) else super().find_class(module, name)
        except ImportError, AttributeError:
            return self._by_name(module, name)
        if not module.startswith("cloudpickle"):
            return found
        replacements: dict[str, object] = {
            "_make_skeleton_class": functools.partial(self._make_class, found),
            "_make_skeleton_enum": functools.partial(self._make_class, found),
            "_class_setstate": functools.partial(self._fill_class, found),
        }
        if not self._runs_bytecode:
            replacements |= {
                "_builtin_type": lambda kind: _Code if kind in ("CodeType", "MethodType") else found(kind),
                "_make_function": self._make_function,
                "_function_setstate": _Code,
            }
        return replacements.get(name, found)


def read_objects(path: str | Path | io.BufferedIOBase, given: Mapping[str, object]) -> tuple[dict[str, Any], dict[str, str]]:
    """`given` plus the file's other pickled attributes; and, for each that can't be rebuilt, what it needs."""
    file = open_path(path, "r", suffix="zip")
    try:
        with contextlib.nullcontext() if file is path else file, zipfile.ZipFile(file) as archive:
            data, system = json.loads(archive.read("data")), archive.read("system_info.txt").decode()
    except (zipfile.BadZipFile, KeyError) as error:
        raise ValueError(f"{path} is not a saved model: {error}") from error
    runs_bytecode = "- Python: {}.{}.".format(*sys.version_info) in system
    objects, lost = dict(given), {}
    for name, entry in data.items():
        if name not in given and isinstance(entry, dict) and ":serialized:" in entry:
            try:
                objects[name] = _Unpickler(base64.b64decode(entry[":serialized:"]), given, runs_bytecode).load()
            except _Missing as missing:
                lost[name] = str(missing)
    return objects, lost


def saved_statistics(path: str | Path | io.BufferedIOBase) -> VecStatistics | None:
    """Those of the VecNormalize that a saved model was trained under."""
    return read_objects(path, {})[0].get("_vec_statistics")
