"""The `compiled` physics back end."""

from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np

from sb3_pes.errors import BackendError
from sb3_pes.jit.pipeline import Stage
from sb3_pes.physics.dynamics import Instant, simulate
from sb3_pes.physics.kinematics import zeros
from sb3_pes.physics.support import obstacles

_STATE = ("qpos", "qvel", "ctrl")
_DERIVED = ("xpos", "xmat", "xipos", "site_xpos", "geom_xpos", "qfrc_actuator", "qfrc_constraint", "cfrc_ext")


def _vectors(rows: Any, *names: str) -> list[np.ndarray]:
    return [np.asarray(rows[name])[0] for name in names]


class CompiledPhysics:
    """`n` simulations of one model, stepped by code generated from it."""

    name = "compiled"

    def __init__(
        self, models: Sequence[mujoco.MjModel], n: int, frame_skip: int, fields: Sequence[str], with_contacts: bool
    ) -> None:
        self._model, self._frame_skip = models[0], frame_skip
        self._derived = [field for field in fields if field not in _STATE]
        if obstacle := next(obstacles(self._model, with_contacts), None):
            raise BackendError(f"the model has {obstacle}")
        if len(models) > 1:
            raise BackendError("the envs' models differ")
        if missing := [field for field in self._derived if field not in _DERIVED]:
            raise BackendError(f"the task reads {missing[0]}")
        data = mujoco.MjData(self._model)
        self.arrays = {name: np.zeros((n, *getattr(data, name).shape)) for name in (*_STATE, "qacc", *self._derived)}
        self.arrays["stable"] = np.ones(n)
        self.forward, self.step = Stage(self._forward, compiled=True), Stage(self._step, compiled=True)

    def set_state(self, ids: np.ndarray, qpos: np.ndarray, qvel: np.ndarray, model_indices: np.ndarray | None) -> None:
        self.arrays["qpos"][ids], self.arrays["qvel"][ids] = qpos, qvel

    def _forward(self, rows: Any) -> None:
        instant = Instant(self._model, *_vectors(rows, "qpos", "qvel"), zeros(self._model.nu))  # type: ignore[call-arg]
        if "qfrc_constraint" in self._derived:
            instant.solve(rows.graph, instant.qacc)
        rows["ctrl"], rows["qacc"], rows["stable"] = 0.0, 0.0, 1.0
        for field in self._derived:
            # Gymnasium computes contact forces after a step, but not after a reset.
            rows[field] = 0.0 if field == "cfrc_ext" else getattr(instant, field)

    def _step(self, rows: Any) -> None:
        qpos, qvel, derived = simulate(rows.graph, self._model, self._frame_skip, *_vectors(rows, *_STATE, "qacc"))
        rows["qpos"], rows["qvel"], rows["qacc"] = qpos, qvel, derived.qacc
        for field in self._derived:
            rows[field] = getattr(derived, field)
        state = np.concatenate([rows["qpos"], rows["qvel"], rows["qacc"]], axis=1)
        rows["stable"] = rows["stable"] * (np.abs(state) < mujoco.mjMAXVAL).all(axis=1)

    def is_stable(self) -> bool:
        return bool(self.arrays["stable"].all())
