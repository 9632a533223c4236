"""Replays steps and resets that a simulation has really taken on a twin of the env, with the same draws."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np
from numpy.typing import ArrayLike

from sb3_pes.envs import entry
from sb3_pes.physics.support import converged
from sb3_pes.sim.blueprint import reset_twin
from sb3_pes.sim.engine import INSTABILITIES
from sb3_pes.sim.simulation import AuditError, Snapshot
from sb3_pes.sim.traced import TracedSimulation
from sb3_pes.trace.forms import Mismatch

# A difference counts above this share of the quantity's size. float32 and MuJoCo's solver are good to about 1e-6.
RELATIVE_TOLERANCE = 1e-4
ABSOLUTE_TOLERANCE = 1e-9
# Contact forces are the solver's least exact result.
_ABSOLUTE_TOLERANCE_WITH_PHYSICS = 1e-6
SHARE_OF_TIME = 0.05

_NAMES = {"obs": "observation", "terminated": "termination", "truncated": "truncation", "records": "monitor record"}


@contextlib.contextmanager
def without_mujoco_warnings() -> Iterator[None]:
    handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda _: None)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(handler)


def _label(name: str, size: int, index: int) -> str:
    title = _NAMES.get(name, name)
    return f"{title}[{index}]" if size > 1 else title


class Audit:
    """Its budget grows with the steps taken, at costs estimated from sizes, so that no clock decides anything."""

    def __init__(self, simulation: TracedSimulation) -> None:
        self.simulation, self._program = simulation, simulation.program
        self._twins: dict[int, gym.Env] = {}
        self._sizes: dict[str, np.ndarray] = {}
        physics, calls = simulation.physics, [call.detail for call in self._program.step.calls]
        self.step_cost = 4 + 0.06 * self._program.step.size + sum(physics.nanoseconds(call) for call in calls if physics)
        self.replay_cost = 5e5 + 600 * self._program.step.size + sum(6e4 * max(call.argument, 0) for call in calls)
        self._floor = ABSOLUTE_TOLERANCE if physics is None else _ABSOLUTE_TOLERANCE_WITH_PHYSICS
        self.budget = 0.0  # in nanoseconds

    def earn(self, steps: int, overhead: float) -> None:
        self.budget += SHARE_OF_TIME * (steps * self.step_cost + overhead)

    def _twin(self, index: int) -> gym.Env:
        if index not in self._twins:
            twin = self._twins[index] = reset_twin(self.simulation.envs[index], 0)
            if self.simulation.physics is not None and self.simulation.name == "compiled":
                converged(self.simulation.blueprint.data_of(twin).model)
        return self._twins[index]

    def _compare(self, name: str, our_values: ArrayLike, their_values: ArrayLike, label: Callable[[int], str]) -> None:
        ours, theirs = np.ravel(np.array(our_values, float)), np.ravel(np.array(their_values, float))
        if ours.shape != theirs.shape:
            raise AuditError(f"its {name} has {ours.size} numbers where the env's has {theirs.size}")
        sizes = self._sizes[name] = np.fmax(0.9 * self._sizes.get(name, 0.0), np.where(np.isfinite(theirs), np.abs(theirs), 0))
        is_wrong = ~(np.abs(ours - theirs) <= RELATIVE_TOLERANCE * sizes + self._floor) & (ours != theirs)
        for index in np.flatnonzero(is_wrong).tolist():
            if not (np.isnan(ours[index]) and np.isnan(theirs[index])):
                raise AuditError(f"its {label(index)} was {ours[index]:.8g} where the env's is {theirs[index]:.8g}")

    def _replay(self, row: int, twin: gym.Env, before: Snapshot, run: Callable[[], entry.Results], after: Snapshot) -> None:
        simulation, program = self.simulation, self._program
        self.budget -= self.replay_cost
        with entry.with_stand_ins(twin), program.streams.replaying(twin, before["streams"][row]), without_mujoco_warnings():
            try:
                simulation.store(row, twin, before)
                with warnings.catch_warnings(action="ignore"):
                    results = run()[0]
            except Exception as error:
                raise AuditError(f"the env raises {type(error).__name__}: {error}") from error
        if simulation.arrays["fault"][row]:
            lines = "; ".join(map(str, program.guards))
            cases = "a whole number beyond 64 bits, a power that isn't real, a new key of a dict or a slice cut short"
            raise AuditError(f"an episode reached a case that isn't compiled: {lines or cases}")
        if simulation.physics is not None:
            data = simulation.blueprint.data_of(twin)
            if data.warning.number[INSTABILITIES].any():
                data.warning.number = 0
                return
            results |= {name: getattr(data, name.removeprefix("data.")) for name in ("data.qpos", "data.qvel")}
        for name, theirs in results.items():
            self._compare(name, after[name][row], theirs, functools.partial(_label, name, np.size(theirs)))
        try:
            their_state = program.read(twin)
        except Mismatch:
            raise AuditError("the env's state has taken a form that wasn't compiled") from None
        our_state = program.state.read(after, row)
        is_used = [index in program.essential and cell is not None for index, cell in enumerate(their_state)]

        def only_used(cells: list[Any]) -> list[float]:
            return [cell if used else 0 for cell, used in zip(cells, is_used, strict=True)]

        self._compare("state", only_used(our_state), only_used(their_state), program.name_of)

    def check_step(self, row: int, env_index: int, before: Snapshot) -> None:
        """The row has taken one step since `before`."""
        simulation, twin = self.simulation, self._twin(env_index)
        with np.errstate(all="ignore"):
            inputs = simulation.arrays["input"][row].copy()
            self._replay(row, twin, before, lambda: entry.step(twin, inputs), simulation.arrays)

    def check_reset(self, row: int, env_index: int, streams: np.ndarray, after: Snapshot) -> None:
        """The row was reset with these `streams`. The twin does the same from the row's present state."""
        twin, before = self._twin(env_index), self.simulation.arrays | {"streams": streams}
        with np.errstate(all="ignore"):
            self._replay(row, twin, before, lambda: entry.reset(twin), after)
