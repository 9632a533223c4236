"""Edits to a live env: noticing them in microseconds, and keeping them in a copy."""

import functools
import operator
from collections.abc import Callable, Collection
from typing import Any

import mujoco
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv

# Large, and either only drawn or fixed when the model is compiled.
_UNWATCHED = ("tex_", "skin_", "mat_", "mesh_", "bvh_", "oct_", "light_", "cam_", "name", "path", "key_")


def plain_state(env: MujocoEnv) -> dict[str, Any]:
    """The env's attributes as they are now. Copying or pickling the env itself would rebuild it and lose edits."""
    return {**vars(env), "render_mode": None, "mujoco_renderer": None}


def array_fields(model: mujoco.MjModel) -> dict[str, np.ndarray]:
    values = {name: getattr(model, name) for name in dir(model) if not name.startswith("_")}
    return {name: value for name, value in values.items() if isinstance(value, np.ndarray) and value.size}


@functools.cache
def option_fields() -> list[str]:
    return [name for name in dir(mujoco.MjOption()) if not name.startswith("_")]


class ModelSnapshot:
    """The physics of a model as it is now, except for the `ignored` fields."""

    def __init__(self, model: mujoco.MjModel, ignored: Collection[str] = ()) -> None:
        names = [
            *(name for name in array_fields(model) if not name.startswith(_UNWATCHED)),
            *(f"opt.{name}" for name in option_fields()),
        ]
        self._values = {name: np.copy(operator.attrgetter(name)(model)) for name in names if name not in ignored}
        self._readers: dict[int, tuple[Callable[[], object], object]] = {}

    def _reader(self, model: mujoco.MjModel) -> Callable[[], object]:
        values = {name: operator.attrgetter(name)(model) for name in self._values}
        views = [value.data for value in values.values() if isinstance(value, np.ndarray)]
        scalars = operator.attrgetter(*(name for name, value in values.items() if not isinstance(value, np.ndarray)))
        return lambda: (b"".join(views), scalars(model))

    def differences(self, model: mujoco.MjModel) -> list[str]:
        """The fields in which `model` differs. Asked about the same model again, it answers in microseconds."""
        if (known := self._readers.get(id(model))) and known[0]() == known[1]:
            return []
        changed = [
            name
            for name, value in self._values.items()
            if not np.array_equal(operator.attrgetter(name)(model), value, equal_nan=True)
        ]
        if not changed:
            self._readers[id(model)] = (reader := self._reader(model)), reader()
        return changed
