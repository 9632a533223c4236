"""The `mujoco` physics back end: the real engine, through `mujoco.batch`."""

import ctypes
import functools
import os
import weakref
from collections.abc import Collection, Sequence

import mujoco
import numpy as np
from mujoco.batch import Batch, SimulationError

from sb3_pes.errors import BackendError, DivergenceError
from sb3_pes.jit.pipeline import Rows, Stage
from sb3_pes.physics.parameters import RK4
from sb3_pes.sim.physics import STATE, Physics
from sb3_pes.trace.engine import Call

INSTABILITIES = [int(getattr(mujoco.mjtWarning, f"mjWARN_BAD{name}")) for name in ("QPOS", "QVEL", "QACC", "CTRL")]

# `mj_rnePostConstraint` fills these, and a batch never calls it.
_POST_CONSTRAINT = ("cacc", "cfrc_int", "cfrc_ext")
_alive: weakref.WeakSet[EnginePhysics] = weakref.WeakSet()


def _abandon_pools() -> None:
    """A forked child has none of a pool's threads, so using a batch would wait for ever, and so would freeing it."""
    for physics in _alive:
        physics.is_lost = True
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(physics._batch))


if hasattr(os, "fork"):
    os.register_at_fork(after_in_child=_abandon_pools)


def engine_nanoseconds(model: mujoco.MjModel, call: Call) -> float:
    return 800 * model.nv * max(call.argument, 0) * (3 if model.opt.integrator == RK4 else 1)


class EnginePhysics(Physics):
    """`n` simulations on MuJoCo's thread pool."""

    name = "mujoco"

    def __init__(self, model: mujoco.MjModel, varying: Sequence[str], n: int, fields: Collection[str], threads: int) -> None:
        super().__init__(model, varying)
        self._scratch = mujoco.MjData(model)
        self._post_fields = [field for field in fields if field in _POST_CONSTRAINT]
        state = [name for name in STATE if np.size(getattr(self._scratch, name))]
        try:
            self._batch = Batch(model, n, min(threads, n), bool(self._post_fields or model.nplugin or model.opt.enableflags))
            self.arrays = {f"data.{name}": self._batch.bind(name) for name in state}
            self.arrays |= {f"model.{name}": self._batch.expand(name) for name in varying}
            self._outputs = {name: self._batch.bind(name) for name in fields if name not in (*STATE, *_POST_CONSTRAINT)}
        except ValueError as error:
            raise BackendError(f"mujoco.batch refuses the model: {error}") from error
        _alive.add(self)
        # A batch's outputs are read-only, and a row's must be set along with its state.
        for name in (*self._outputs, *self._post_fields):
            self.arrays[f"data.{name}"] = np.zeros((n, *np.shape(getattr(self._scratch, name))))

    def stage(self, call: Call, is_masked: bool) -> Stage:
        return Stage(functools.partial(self._run, call, is_masked), compiled=False)

    def _run(self, call: Call, is_masked: bool, rows: Rows) -> None:
        ids = rows.ids[rows["calling"] != 0] if is_masked else rows.ids
        try:
            match call.kind:
                case "step":
                    self._batch.step(ids, call.argument)
                case "forward":
                    self._batch.forward(ids)
                case "reset":
                    self._batch.reset(ids, call.argument, mujoco.mjtStage.mjSTAGE_NONE.value)
                case "set_const":
                    self._batch.set_const(ids)
        except SimulationError as error:
            raise DivergenceError(f"The simulation failed: {error}") from error
        for name in (*self._outputs, *self._post_fields) if call.kind == "reset" else ():
            self.arrays[f"data.{name}"][ids] = 0.0
        for name, output in self._outputs.items() if call.kind in ("step", "forward") else ():
            self.arrays[f"data.{name}"][ids] = output[ids]
        if call.post and self._post_fields:
            self._post_constraint(ids)

    def _post_constraint(self, ids: np.ndarray) -> None:
        copies = [(self.arrays[f"data.{field}"], getattr(self._scratch, field)) for field in self._post_fields]
        for row in ids.tolist():
            model = self._batch.get_model(row) if self.varying else self.model
            mujoco.mj_rnePostConstraint(model, self._batch.get_data(row, self._scratch))
            for target, source in copies:
                target[row] = source

    def load(self, row: int, data: mujoco.MjData) -> None:
        self._batch.reset(np.array([row], np.int32), stage=mujoco.mjtStage.mjSTAGE_NONE.value)
        super().load(row, data)

    def is_stable(self) -> bool:
        return not self._batch.warning[:, INSTABILITIES, 1].any()

    def nanoseconds(self, call: Call) -> float:
        return engine_nanoseconds(self.model, call)
