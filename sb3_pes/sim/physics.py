"""What the two physics back ends have in common: `MjData`'s fields as arrays "data.qpos" and so on, a row per simulation."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import mujoco
import numpy as np

from sb3_pes.jit.pipeline import Stage
from sb3_pes.trace.engine import Call

# What a step starts from, besides the model.
STATE = """time qpos qvel act ctrl qfrc_applied xfrc_applied mocap_pos mocap_quat eq_active userdata qacc_warmstart history
    plugin_state plastic""".split()  # noqa: SIM905


def _set(struct: Any, path: str, value: np.ndarray) -> None:
    holder, _, name = path.rpartition(".")
    holder = operator.attrgetter(holder)(struct) if holder else struct
    old = getattr(holder, name)
    setattr(holder, name, value.reshape(old.shape) if isinstance(old, np.ndarray) else type(old)(value.item()))


class Physics(ABC):
    """:param varying: the model's fields of which each row has its own, as arrays "model.body_mass" and so on"""

    name: str
    arrays: dict[str, np.ndarray]
    is_lost = False  # whether it must be made anew

    def __init__(self, model: mujoco.MjModel, varying: Sequence[str]) -> None:
        self.model, self.varying = model, varying

    @abstractmethod
    def stage(self, call: Call, is_masked: bool) -> Stage:
        """:param is_masked: whether only the rows of the array "calling" take part"""

    @abstractmethod
    def is_stable(self) -> bool: ...

    @abstractmethod
    def nanoseconds(self, call: Call) -> float:
        """A rough cost of the call for one row, from the model's size alone."""

    def waste(self, n_steps: int) -> str | None:
        """Take note of more steps, and say why a slower back end would be faster, if it would."""
        return None

    @staticmethod
    def prepare_drawing(env: object) -> None:
        for data in vars(env).values():
            if isinstance(data, mujoco.MjData):
                mujoco.mj_forward(data.model, data)

    def _fields(self) -> list[str]:
        return [name.removeprefix("data.") for name in self.arrays if name.startswith("data.")]

    def load_model(self, rows: Any, model: mujoco.MjModel) -> None:
        for name in self.varying:
            array = self.arrays[f"model.{name}"]
            array[rows] = np.reshape(operator.attrgetter(name)(model), array.shape[1:])

    def load(self, row: int, data: mujoco.MjData) -> None:
        self.load_model(row, data.model)
        for name in self._fields():
            self.arrays[f"data.{name}"][row] = getattr(data, name)

    def store(self, row: int, data: mujoco.MjData, arrays: Mapping[str, np.ndarray]) -> None:
        for name in self.varying:
            _set(data.model, name, arrays[f"model.{name}"][row])
        for name in self._fields():
            _set(data, name, arrays[f"data.{name}"][row, ...])
