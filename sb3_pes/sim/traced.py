"""The simulation of an env's own code."""

import functools
from collections.abc import Callable, Sequence

import gymnasium as gym
import numpy as np

from sb3_pes.envs.entry import with_stand_ins
from sb3_pes.envs.spaces import flatten
from sb3_pes.envs.stack import Records
from sb3_pes.envs.wrappers import recorders_of
from sb3_pes.errors import BackendError
from sb3_pes.jit.draws import fresh_streams
from sb3_pes.jit.pipeline import Pipeline, Stage
from sb3_pes.jit.routine import Routine
from sb3_pes.sim.blueprint import Blueprint, has_mujoco_callback
from sb3_pes.sim.physics import Physics
from sb3_pes.sim.simulation import AuditError, Edited, Info, Simulation, Snapshot
from sb3_pes.trace.engine import Call
from sb3_pes.trace.forms import Mismatch
from sb3_pes.trace.heap import Place

# With more calls than this in a step, the physics is compiled once and called, instead of being copied into each.
_MAX_INLINED_CALLS = 2


class TracedSimulation(Simulation):
    def __init__(self, blueprint: Blueprint, n: int, physics: Physics | None) -> None:
        super().__init__(blueprint.envs, n, physics)
        self.blueprint, self.program = blueprint, blueprint.program
        self.arrays |= self.program.allocate(n)
        self.stages = self._stages(self.program.step)
        self.resets_itself, self.may_fault = self.program.reset is not None, self.program.may_fault
        self._reset_stages = self._stages(self.program.reset) if self.program.reset else []
        self.state_names = [*self.program.state.names, "streams", "obs", *(physics.arrays if physics else ())]
        self.before_reset: Snapshot = {}
        recorders = enumerate(recorders_of(self.envs[0]))
        self._keywords = [(index, name) for index, each in recorders for name in getattr(each, "info_keywords", ())]

    def _stages(self, routine: Routine) -> list[Stage]:
        inlines_steps = len(routine.calls) <= _MAX_INLINED_CALLS

        @functools.cache
        def serve(call: Call, is_masked: bool) -> Stage:
            assert self.physics is not None  # only a traced MjData makes calls
            return self.physics.stage(call, is_masked)._replace(fuses=inlines_steps or call.kind != "step")

        return routine.stages(serve)

    def check_current(self, envs: Sequence[gym.Env]) -> None:
        if self.physics is not None and (self.physics.is_lost or has_mujoco_callback()):
            raise Edited
        for env in envs:
            if any(edits := self.blueprint.edits(env)):
                raise Edited(*edits)

    @functools.cached_property
    def _reset(self) -> Pipeline:
        return Pipeline(self._reset_stages, self.arrays)

    def restart(self, ids: np.ndarray) -> None:
        self._reset.run(ids)
        if self.may_fault and self.arrays["fault"][ids].any():
            raise AuditError("its reset raised an exception or left what was compiled")

    def _read(self, env: gym.Env, only_carried: bool) -> list:
        try:
            return self.program.read(env, self.program.surviving if only_carried else None)
        except Mismatch:
            raise Edited from None

    def start(self, rng: np.random.Generator, groups: np.ndarray, env_indices: np.ndarray) -> None:
        program, arrays = self.program, self.arrays
        streams = fresh_streams(rng, (groups.max() + 1, len(program.streams)))[groups]
        if not self.resets_itself:
            self._start_for_real(rng.integers(2**31, size=len(groups))[groups].tolist(), env_indices.tolist())
            streams[:, self.blueprint.seeded_streams] = arrays["streams"][:, self.blueprint.seeded_streams]
            arrays["streams"][...] = streams
            return
        arrays["streams"][...] = streams
        if program.surviving or (self.physics and self.physics.varying):
            self._load_carried(env_indices)
        self.before_reset = {"streams": streams}
        if program.counters:
            self.before_reset |= {name: arrays[name].copy() for name in program.state.names}
        self.restart(self.ids)

    def _load_carried(self, env_indices: np.ndarray) -> None:
        """Give each row what a reset would leave of its env's state and model."""
        for index, env in enumerate(self.envs):
            rows = slice(None) if len(self.envs) == 1 else env_indices == index
            self.program.state.write(self.arrays, rows, self._read(env, only_carried=True))
            if self.physics is not None:
                self.physics.load_model(rows, self.blueprint.data_of(env).model)

    def _start_for_real(self, seeds: list[int], env_indices: list[int]) -> None:
        for row, (seed, index) in enumerate(zip(seeds, env_indices, strict=True)):
            env = self.envs[index]
            with with_stand_ins(env):
                observation, _ = env.reset(seed=seed)
            self.load(row, env)
            self.arrays["obs"][row] = flatten(env.observation_space, observation)

    def load(self, row: int, env: gym.Env) -> None:
        self.check_current([env])
        self.program.state.write(self.arrays, row, self._read(env, only_carried=False))
        self.program.streams.read(env, self.arrays["streams"][row])
        if self.physics is not None:
            self.physics.load(row, self.blueprint.data_of(env))

    def store(self, row: int, env: gym.Env, arrays: Snapshot | None = None) -> None:
        arrays = arrays or self.arrays
        self.program.write(env, self.program.state.read(arrays, row))
        if self.physics is not None:
            self.physics.store(row, self.blueprint.data_of(env), arrays)
        self.program.streams.write(env, arrays["streams"][row])

    def infos(self) -> Callable[[], list[Info]]:
        return self.program.extras.dicts(self.arrays)

    def reset_infos(self) -> Callable[[], list[Info]]:
        return self.program.reset_extras.dicts(self.arrays)

    def records(self) -> list[Records]:
        records = super().records()
        for index, name in self._keywords:
            records[index].keywords[name] = self.program.extras.column(self.arrays, (index, name))
        return records

    def counts(self, start: Snapshot) -> dict[Place, np.ndarray]:
        program, first = self.program, start | self.before_reset
        columns = {program.counter_place(index): program.state.columns[index] for index in program.counters}
        return {place: self.arrays[name][:, column] - first[name][:, column] for place, (name, column) in columns.items()}


def check_infos(blueprint: Blueprint, needs_all: bool) -> None:
    program = blueprint.program
    if needs_all and program.missing:
        raise BackendError(f"{program.missing[0]} holds text, a growing list or something else that can't be compiled")
    if needs_all and (recorders := recorders_of(blueprint.envs[0])):
        raise BackendError(f"its {type(recorders[0]).__name__} reads a clock; use a VecMonitor instead")
    if lost := [key for key in program.dropped if type(key) is tuple]:
        raise BackendError(f"the Monitor's keyword {lost[0][1]} can't be compiled")
