"""The `compiled` physics back end."""

import functools
from collections.abc import Collection, Sequence
from typing import Any

import mujoco
import numpy as np

from sb3_pes.errors import BackendError
from sb3_pes.jit.pipeline import Stage
from sb3_pes.physics.dynamics import RK4, Instant, simulate
from sb3_pes.physics.support import obstacles
from sb3_pes.sim.physics import STATE, Physics
from sb3_pes.sim.simulation import Edited
from sb3_pes.trace.engine import Call

_STATE = ("time", "qpos", "qvel", "ctrl", "qacc_warmstart")
_DERIVED = ("xpos", "xmat", "xipos", "site_xpos", "geom_xpos", "qfrc_actuator", "qfrc_constraint", "cfrc_ext")


class CompiledPhysics(Physics):
    """`n` simulations of one model, stepped by code generated from it."""

    name = "compiled"

    def __init__(
        self, model: mujoco.MjModel, varying: Sequence[str], n: int, fields: Collection[str], with_contacts: bool
    ) -> None:
        super().__init__(model, varying)
        self._derived = sorted(field for field in fields if field not in _STATE)
        if obstacle := next(obstacles(model, with_contacts), None):
            raise BackendError(f"the model has {obstacle}")
        if varying:
            raise BackendError(f"the model's {varying[0]} varies between episodes")
        if missing := [field for field in self._derived if field not in _DERIVED]:
            raise BackendError(f"the task uses data.{missing[0]}")
        self._blank = mujoco.MjData(model)
        self.arrays = {
            f"data.{name}": np.zeros((n, *np.shape(getattr(self._blank, name)))) for name in (*_STATE, *self._derived)
        }
        self.arrays["stable"] = np.ones(n)

    def stage(self, call: Call, is_masked: bool) -> Stage:
        if call.kind not in ("reset", "forward", "step"):
            raise BackendError(f"it calls MuJoCo's {call.kind} on its own")
        return Stage(functools.partial(self._run, call, is_masked), compiled=True)

    def _run(self, call: Call, is_masked: bool, rows: Any) -> None:
        state = {name: np.asarray(rows[f"data.{name}"])[0] for name in _STATE}
        changes = {f"data.{name}": value for name, value in getattr(self, f"_{call.kind}")(call, rows.graph, state).items()}
        if call.kind == "step":
            numbers = np.concatenate([changes[f"data.{name}"] for name in ("qpos", "qvel", "qacc_warmstart")])
            changes["stable"] = rows["stable"] * (np.abs(numbers.view(type(rows["stable"]))) < mujoco.mjMAXVAL).all()
        elif call.kind == "reset":
            changes["stable"] = 1.0
        for name, value in changes.items():
            rows[name] = np.where(rows["calling"], value, rows[name]) if is_masked else value

    def _reset(self, call: Call, graph: Any, state: dict[str, Any]) -> dict[str, Any]:
        mujoco.mj_resetDataKeyframe(self.model, self._blank, call.argument)
        return {name: np.copy(getattr(self._blank, name)) for name in (*_STATE, *self._derived)}

    def _fields_of(self, instant: Instant, call: Call) -> dict[str, Any]:
        return {name: getattr(instant, name) for name in self._derived if call.post or name != "cfrc_ext"}

    def _forward(self, call: Call, graph: Any, state: dict[str, Any]) -> dict[str, Any]:
        instant = Instant(self.model, state["qpos"], state["qvel"], state["ctrl"])
        if "qfrc_constraint" in self._derived:
            instant.solve(graph, instant.qacc)
        return self._fields_of(instant, call)

    def _step(self, call: Call, graph: Any, state: dict[str, Any]) -> dict[str, Any]:
        time, *vectors = state.values()
        qpos, qvel, derived = simulate(graph, self.model, call.argument, *vectors)
        for _ in range(call.argument):
            time = time + self.model.opt.timestep
        return {"time": time, "qpos": qpos, "qvel": qvel, "qacc_warmstart": derived.qacc} | self._fields_of(derived, call)

    def load(self, row: int, data: mujoco.MjData) -> None:
        if any(np.any(getattr(data, name)) for name in STATE if name not in _STATE):
            raise Edited(needs_engine=True)
        super().load(row, data)
        self.arrays["stable"][row] = 1.0

    def is_stable(self) -> bool:
        return bool(self.arrays["stable"].all())

    def nanoseconds(self, call: Call) -> float:
        return 1.5 * self.model.nv**2 * max(call.argument, 0) * (4 if self.model.opt.integrator == RK4 else 1)
