"""MuJoCo itself takes a call for one simulation, where the compiled physics can't vouch for its own result."""

import copy
import threading
from collections.abc import Mapping

import mujoco
import numpy as np

from sb3_pes.jit.graph import Graph, Scalar
from sb3_pes.jit.host import HostFunction
from sb3_pes.physics.algebra import vector
from sb3_pes.physics.support import converged
from sb3_pes.sim.engine import INSTABILITIES
from sb3_pes.trace.engine import Call

_KINDS = ("step", "forward", "set_const")


class Handover:
    """Fields are named like the simulation's arrays, as "data.qpos" and "model.body_mass"."""

    def __init__(self, model: mujoco.MjModel, inputs: Mapping[str, tuple], outputs: Mapping[str, tuple]) -> None:
        self._model, self._inputs, self._outputs, self._local = model, inputs, outputs, threading.local()
        n_inputs, n_outputs = (sum(int(np.prod(shape)) for shape in each.values()) for each in (inputs, outputs))
        self.function = HostFunction(self._serve, len(Call._fields) + n_inputs, 1 + n_outputs)
        self.steps_taken: list[int] = []  # appending is safe on any thread

    def _own_simulation(self) -> dict[str, object]:
        if not vars(self._local):
            converged(model := copy.copy(self._model))
            vars(self._local).update({"model": model, "model.opt": model.opt, "data": mujoco.MjData(model)})
        return vars(self._local)

    def _serve(self, numbers: np.ndarray) -> np.ndarray:
        structs, (kind, n_steps, post) = self._own_simulation(), numbers[:3].astype(int).tolist()
        model, data, start = self._local.model, self._local.data, 3
        for name, shape in self._inputs.items():
            holder, _, field = name.rpartition(".")
            values = numbers[start : (start := start + int(np.prod(shape)))]
            setattr(structs[holder], field, values.reshape(shape) if shape else values.item())
        if _KINDS[kind] == "step":
            mujoco.mj_step(model, data, n_steps)
            self.steps_taken.append(n_steps)
        else:
            (mujoco.mj_forward if _KINDS[kind] == "forward" else mujoco.mj_setConst)(model, data)
        if post:
            mujoco.mj_rnePostConstraint(model, data)
        is_stable = not data.warning.number[INSTABILITIES].any()
        data.warning.number[INSTABILITIES] = 0
        outputs = [np.ravel(getattr(structs[name.rpartition(".")[0]], name.rpartition(".")[2])) for name in self._outputs]
        return np.concatenate([[is_stable], *outputs])

    def take(self, graph: Graph, address: Scalar, mask: Scalar, call: Call, inputs: Mapping[str, np.ndarray]) -> dict:
        """The outputs, and "stable", in the lanes of `mask`."""
        numbers = [_KINDS.index(call.kind), *call[1:], *(each for name in self._inputs for each in np.ravel(inputs[name]))]
        stable, *results = self.function.call(graph, address, mask, numbers)
        ends = np.cumsum([int(np.prod(shape)) for shape in self._outputs.values()])
        parts = zip(self._outputs.items(), np.split(vector(*results), ends[:-1]), strict=True)
        return {"stable": vector(stable).reshape(())} | {name: part.reshape(shape) for (name, shape), part in parts}
