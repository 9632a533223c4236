"""The `compiled` physics back end."""

import functools
import operator
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import mujoco
import numpy as np

from sb3_pes.errors import BackendError
from sb3_pes.jit.graph import Scalar
from sb3_pes.jit.kernel import TracedRows
from sb3_pes.jit.pipeline import Stage
from sb3_pes.jit.scalars import both, when, where
from sb3_pes.jit.tables import Table
from sb3_pes.physics.algebra import select
from sb3_pes.physics.fields import AFTER_THE_SOLVER, FIELDS
from sb3_pes.physics.forward import Forward
from sb3_pes.physics.integrate import CHANGING, simulate
from sb3_pes.physics.pairs import colliding_pairs
from sb3_pes.physics.parameters import RK4, Parameters, State, is_on
from sb3_pes.physics.sensors import call_post_constraint, sensordata
from sb3_pes.physics.support import DERIVED, obstacles, unreadable
from sb3_pes.sim.engine import engine_nanoseconds
from sb3_pes.sim.handover import Handover
from sb3_pes.sim.physics import STATE, Physics
from sb3_pes.sim.simulation import Edited
from sb3_pes.trace.engine import Call

# These count as zero unless the task uses them.
_OPTIONAL = ("qfrc_applied", "xfrc_applied")
# What a handover costs besides MuJoCo's own work, in nanoseconds, and over how many steps their share is judged.
_HANDOVER_COST = 6e4
_STEPS_TO_JUDGE = 2000

type Arrays = dict[str, np.ndarray]


class CompiledPhysics(Physics):
    """`n` simulations of one model, stepped by code generated from it.

    :param fields: those of `MjData` that the task uses, each with the columns that it reads, or None for all
    """

    name = "compiled"

    def __init__(
        self,
        model: mujoco.MjModel,
        varying: Sequence[str],
        n: int,
        fields: Mapping[str, Collection[int] | None],
        with_contacts: bool,
    ) -> None:
        super().__init__(model, varying)
        self._pairs = list(colliding_pairs(Parameters(model, {})))
        self._state = [name for name in State._fields if name in fields or name not in _OPTIONAL]
        self._derived = sorted(field for field in fields if field not in self._state)
        self._sensors = self._sensors_in(fields.get("sensordata", ()))
        self._sensors_fill_wrenches = "cfrc_ext" in fields and call_post_constraint(model)
        self._check(with_contacts)
        self._blank = mujoco.MjData(model)
        shapes = {f"data.{name}": np.shape(getattr(self._blank, name)) for name in (*self._state, *self._derived)}
        shapes |= {f"model.{name}": np.shape(operator.attrgetter(name)(model)) for name in varying}
        self.arrays = {name: np.zeros((n, *shape)) for name, shape in shapes.items()} | {"stable": np.ones(n)}
        self.load_model(slice(None), model)

        inputs = {name: shape for name, shape in shapes.items() if name.removeprefix("data.") not in self._derived}
        outputs = {
            name: shape for name, shape in shapes.items() if name[:5] == "data." or name.removeprefix("model.") in DERIVED
        }
        self._handover = Handover(model, inputs, outputs)
        self.arrays["handover"] = np.lib.stride_tricks.as_strided(np.array(self._handover.function.address), (n,), (0,))
        self._steps_seen = 0

    def _sensors_in(self, columns: Collection[int] | None) -> list[int]:
        of_columns = np.repeat(np.arange(self.model.nsensor), self.model.sensor_dim)
        sensors = np.unique(of_columns if columns is None else of_columns[list(columns)]).tolist()
        return sensors if is_on(self.model, "sensor") else []

    def _check(self, with_contacts: bool) -> None:
        if self._pairs and not with_contacts:
            raise BackendError("the model has geoms that can touch, and compile_contacts is False")
        if obstacle := next(obstacles(self.model, self._pairs, self.varying), None):
            raise BackendError(f"the model has {obstacle}")
        if missing := [field for field in self._derived if field not in FIELDS and field != "sensordata"]:
            raise BackendError(f"the task uses data.{missing[0]}")
        if obstacle := next(unreadable(self.model, self._sensors, "cfrc_ext" in self._derived), None):
            raise BackendError(f"the task reads {obstacle}")

    def stage(self, call: Call, is_masked: bool) -> Stage:
        if call.kind == "post":
            raise BackendError("it calls mj_rnePostConstraint other than straight after a step")
        return Stage(functools.partial(self._run, call, is_masked), compiled=True)

    def _run(self, call: Call, is_masked: bool, rows: TracedRows) -> None:
        before = {name: np.asarray(rows[name])[0, ...] for name in self.arrays}
        is_called = rows.get("calling", 0) if is_masked else True
        changes, needs_mujoco = getattr(self, f"_{call.kind}")(call, rows, before)
        # A simulation that has already blown up would only make MuJoCo complain.
        needs_mujoco = both(both(needs_mujoco, is_called), both(before["stable"].item(), _is_tame(before)))

        def hand_over() -> list[np.ndarray]:
            theirs = self._handover.take(rows.graph, before["handover"].item(), needs_mujoco, call, before)
            return [np.asarray(select(needs_mujoco, theirs[name], ours), object) for name, ours in changes.items()]

        results = when(needs_mujoco, hand_over, [np.asarray(each, object) for each in changes.values()])
        for name, value in zip(changes, results, strict=True):
            rows[name] = select(both(is_called, True), value, before[name])

    def _inputs(self, arrays: Arrays) -> tuple[Parameters, State]:
        model = Parameters(self.model, {name: arrays[f"model.{name}"][()] for name in self.varying})
        zeros = {f"data.{name}": np.zeros(getattr(self._blank, name).shape).astype(object) for name in _OPTIONAL}
        return model, State(*((zeros | arrays)[f"data.{name}"][()] for name in State._fields))

    def _reset(self, call: Call, rows: TracedRows, before: Arrays) -> tuple[dict[str, Any], Scalar]:
        mujoco.mj_resetDataKeyframe(self.model, self._blank, call.argument)
        changes = {f"data.{name}": np.array(getattr(self._blank, name), object) for name in (*self._state, *self._derived)}
        if call.argument < 0:
            model, bodies = self._inputs(before)[0], np.flatnonzero(self.model.body_mocapid >= 0)
            changes |= {"data.mocap_pos": model.body_pos[bodies], "data.mocap_quat": model.body_quat[bodies]}
        return changes | {"stable": 1.0}, False

    def _set_const(self, call: Call, rows: TracedRows, before: Arrays) -> tuple[dict[str, Any], Scalar]:
        names = [*(f"model.{name}" for name in DERIVED), "data.qpos"]
        return {name: before[name] for name in names if name in before}, True

    def _note(self, outputs: Table, call: Call, data: Forward, for_sensors: Scalar, for_fields: Scalar) -> None:
        names = [name for name in self._derived if name != "sensordata" and (call.post or name != "cfrc_ext")]
        shapes = {name: self.arrays[f"data.{name}"].shape[1:] for name in names}

        def note_fields() -> None:
            outputs.put(0, **{f"data.{name}": np.array(FIELDS[name](data), object).reshape(shapes[name]) for name in names})

        when(for_fields, note_fields)
        if self._sensors:
            when(for_sensors, lambda: outputs.put(0, **{"data.sensordata": sensordata(data, self._sensors)}))
        if self._sensors_fill_wrenches and not call.post:
            when(for_sensors, lambda: outputs.put(0, **{"data.cfrc_ext": FIELDS["cfrc_ext"](data)}))

    def _forward(self, call: Call, rows: TracedRows, before: Arrays) -> tuple[dict[str, Any], Scalar]:
        names = {name for name in self._derived if name != "cfrc_ext" or self._sensors_fill_wrenches}
        if not names:
            return {}, False
        is_late = self.model.sensor_needstage[self._sensors] == mujoco.mjtStage.mjSTAGE_ACC
        solves = is_late.any() or not names.isdisjoint(AFTER_THE_SOLVER)
        model, state = self._inputs(before)
        data, outputs = Forward(rows.graph, model, self._pairs if solves else [], state), Table(rows.graph)
        self._note(outputs, call, data, True, True)
        return vars(outputs.get(0)), data.needs_mujoco if solves else False

    def _step(self, call: Call, rows: TracedRows, before: Arrays) -> tuple[dict[str, Any], Scalar]:
        (model, state), outputs = self._inputs(before), Table(rows.graph)
        watch = functools.partial(self._note, outputs, call)
        state, mean_qacc, needs_mujoco = simulate(rows.graph, model, self._pairs, state, call.argument, watch)
        changes = {f"data.{name}": getattr(state, name) for name in CHANGING}
        stable = where(_is_tame(changes), before["stable"].item(), 0.0)
        changes |= vars(outputs.get(0)) | {"stable": stable}
        if "qacc" in self._derived and self.model.opt.integrator == RK4:
            changes["data.qacc"] = mean_qacc
        return changes, needs_mujoco

    def load(self, row: int, data: mujoco.MjData) -> None:
        others = (name for name in STATE if name not in self._state and name != "eq_active")
        if any(np.any(getattr(data, name)) for name in others) or (data.eq_active != self.model.eq_active0).any():
            raise Edited(needs_engine=True)
        super().load(row, data)
        self.arrays["stable"][row] = 1.0

    def is_stable(self) -> bool:
        return bool(self.arrays["stable"].all())

    def nanoseconds(self, call: Call) -> float:
        evaluations = max(call.argument, 0) * (4 if self.model.opt.integrator == RK4 else 1)
        return evaluations * (self.model.nv * (30 if self._pairs else 8) + len(self._pairs))

    def waste(self, n_steps: int) -> str | None:
        self._steps_seen += n_steps
        if self._steps_seen < _STEPS_TO_JUDGE:
            return None
        taken, share = self._handover.steps_taken, len(self._handover.steps_taken) / self._steps_seen
        call, self._steps_seen = Call("step", max(taken, default=1)), 0
        taken.clear()
        engine = engine_nanoseconds(self.model, call)
        if self.nanoseconds(call) + share * (engine + _HANDOVER_COST) < 0.7 * engine or share < 0.05:
            return None
        return f"MuJoCo had to take {min(share, 1):.0%} of the steps, for contacts that aren't compiled"


def _is_tame(arrays: Mapping[str, Any]) -> Scalar:
    """Whether MuJoCo would accept these positions, velocities and the like."""
    names = ("data.qpos", "data.qvel", "data.qacc_warmstart")
    values = (each for name in names for each in arrays[name])
    return functools.reduce(both, (abs(each) < mujoco.mjMAXVAL for each in values), True)
