"""Edits to a live env: noticing them in microseconds, and keeping them in a copy."""

import functools
import operator
from typing import Any

import mujoco
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv

# Large, and either only drawn or fixed when the model is compiled.
_UNWATCHED = ("tex_", "skin_", "mat_", "mesh_", "bvh_", "oct_", "light_", "name", "path", "key_")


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
    """The physics of a model as it is now."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self._model, self._options = model, model.opt
        options = {name: getattr(model.opt, name) for name in option_fields()}
        arrays = [array for name, array in array_fields(model).items() if not name.startswith(_UNWATCHED)]
        self._views = [array.data for array in (*arrays, *options.values()) if isinstance(array, np.ndarray)]
        self._scalars = operator.attrgetter(*(name for name, value in options.items() if not isinstance(value, np.ndarray)))
        self.contents = self._read()

    def _read(self) -> tuple[bytes, tuple[float, ...]]:
        return b"".join(self._views), self._scalars(self._options)

    def is_current(self, model: mujoco.MjModel) -> bool:
        return model is self._model and self._read() == self.contents
