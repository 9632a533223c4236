"""The `mujoco` physics back end: the real engine, through `mujoco.batch`."""

from collections.abc import Sequence

import mujoco
import numpy as np
from mujoco.batch import Batch, SimulationError

from sb3_pes.errors import BackendError, DivergenceError
from sb3_pes.jit.pipeline import Rows, Stage

INSTABILITIES = [int(getattr(mujoco.mjtWarning, f"mjWARN_BAD{name}")) for name in ("QPOS", "QVEL", "QACC", "CTRL")]

# Gymnasium fills these with `mj_rnePostConstraint` after a step, which a batch never calls.
_POST_CONSTRAINT = ("cacc", "cfrc_int", "cfrc_ext")


class EnginePhysics:
    """`n` simulations, each of one of `models`, on MuJoCo's thread pool."""

    name = "mujoco"

    def __init__(self, models: Sequence[mujoco.MjModel], n: int, frame_skip: int, fields: Sequence[str], threads: int) -> None:
        self._models, self._frame_skip = models, frame_skip
        self._row_models = [models[row % len(models)] for row in range(n)]
        self._scratch = mujoco.MjData(models[0])
        self._post_fields = [field for field in fields if field in _POST_CONSTRAINT]
        try:
            persistent = bool(self._post_fields or models[0].nplugin or models[0].opt.enableflags)
            self._batch = Batch(models[0], n, min(threads, n), persistent)
            if len(models) > 1:
                self._batch.set_models(self._row_models)
            self.arrays = {
                field: np.zeros((n, *getattr(self._scratch, field).shape))
                if field in _POST_CONSTRAINT
                else self._batch.bind(field)
                for field in ("qpos", "qvel", "ctrl", *fields)
            }
        except ValueError as error:
            raise BackendError(f"mujoco.batch refuses the model: {error}") from error
        self.forward, self.step = Stage(self._forward, compiled=False), Stage(self._step, compiled=False)

    def set_state(self, ids: np.ndarray, qpos: np.ndarray, qvel: np.ndarray, model_indices: np.ndarray | None) -> None:
        if len(self._models) > 1 and model_indices is not None:
            for row, index in zip(ids, model_indices, strict=True):
                self._row_models[row] = self._models[index % len(self._models)]
            self._batch.set_models(self._row_models)
        self._batch.reset(ids, stage=mujoco.mjtStage.mjSTAGE_NONE.value)
        self.arrays["qpos"][ids], self.arrays["qvel"][ids] = qpos, qvel

    def _forward(self, rows: Rows) -> None:
        self._batch.forward(rows.ids)
        for field in self._post_fields:
            rows[field] = 0.0

    def _step(self, rows: Rows) -> None:
        try:
            self._batch.step(rows.ids, self._frame_skip)
        except SimulationError as error:
            raise DivergenceError(f"The simulation failed: {error}") from error
        if self._post_fields:
            copies = [(self.arrays[field], getattr(self._scratch, field)) for field in self._post_fields]
            for row in rows.ids.tolist():
                mujoco.mj_rnePostConstraint(self._row_models[row], self._batch.get_data(row, self._scratch))
                for target, source in copies:
                    target[row] = source

    def is_stable(self) -> bool:
        return not self._batch.warning[:, INSTABILITIES, 1].any()
