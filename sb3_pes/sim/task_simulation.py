"""The simulation of an env through its `BatchedTask`."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_pes.envs.wrappers import horizon_of, is_transparent, recorders_of, time_limits_of, wrappers_of
from sb3_pes.errors import BackendError
from sb3_pes.jit.pipeline import Pipeline, Rows, Stage, is_traceable
from sb3_pes.sim.blueprint import Models, has_mujoco_callback
from sb3_pes.sim.physics import Physics
from sb3_pes.sim.simulation import Edited, Simulation, Snapshot
from sb3_pes.sim.task import TASKS, Lookup, TaskReads
from sb3_pes.trace.engine import Call

# Beyond this many numbers per simulation, NumPy's call overhead no longer matters and compiling takes long.
_MAX_TRACED_SIZE = 500


class TaskBlueprint:
    """What the envs are right now: their task, its settings and their models."""

    def __init__(self, envs: Sequence[Any], edited_fields: Sequence[str] = ()) -> None:
        for env in envs:
            self._check_replaceable(env)
        if len({(type(env.unwrapped), horizon_of(env)) for env in envs}) > 1:
            raise BackendError("the envs' classes or horizons differ")
        self.envs, self.task_class = envs, TASKS[type(envs[0].unwrapped)]
        self.reads = TaskReads(self.task_class, envs[0].unwrapped)
        self.settings = self.settings_of(envs[0])
        if any(self.settings_of(env) != self.settings for env in envs):
            raise BackendError("the envs' settings differ")
        self.models = Models([env.unwrapped.model for env in envs], edited_fields)

    def settings_of(self, env: Any) -> list[object]:
        methods = [each for cls in type(env.unwrapped).__mro__ for each in vars(cls).values() if callable(each)]
        replaced = [name for name in vars(env.unwrapped) if callable(getattr(type(env.unwrapped), name, None))]
        return [self.reads.settings(env.unwrapped), horizon_of(env), methods, replaced]

    @staticmethod
    def _check_replaceable(wrapped: Any) -> None:
        env = wrapped.unwrapped
        for wrapper in wrappers_of(wrapped):
            is_patched = "step" in vars(wrapper) or "reset" in vars(wrapper)
            keywords = getattr(wrapper, "info_keywords", ())
            if not is_transparent(wrapper) or is_patched or keywords:
                raise BackendError(f"its batched task can't stand in for the wrapper {type(wrapper).__name__}")
        if type(env) not in TASKS:
            raise BackendError(f"{type(env).__name__} has no batched task")
        if replaced := [name for name in vars(env) if callable(getattr(type(env), name, None))]:
            raise BackendError(f"the env's {replaced[0]} method has been replaced")
        if not isinstance(env.observation_space, spaces.Box) or len(env.observation_space.shape) != 1:
            raise BackendError("the observation is not a flat Box")
        if not isinstance(env.action_space, spaces.Box) or env.action_space.shape != (env.model.nu,):
            raise BackendError("the action is not the model's control vector")


class TaskSimulation(Simulation):
    physics: Physics

    def __init__(self, blueprint: TaskBlueprint, n: int, physics: Physics) -> None:
        super().__init__(blueprint.envs, n, physics)
        env: Any = blueprint.envs[0]
        self.blueprint, self.task, self._horizon = blueprint, blueprint.task_class(env.unwrapped), horizon_of(env) or math.inf
        self.arrays |= {f"before.{field}": np.zeros(self.arrays[f"data.{field}"].shape) for field in blueprint.reads.before}
        self.arrays |= {name: np.zeros(n) for name in ("reward", "terminated", "truncated", "fault", "elapsed", "total")}
        self.arrays |= {"obs": np.zeros((n, spaces.flatdim(env.observation_space))), "input": np.zeros((n, physics.model.nu))}
        self.arrays |= {"success": np.full(n, math.nan), "records": np.zeros((n, len(recorders_of(env)), 2))}
        self.state_names = []
        size = sum(math.prod(self.arrays[f"data.{field}"].shape[1:]) for field in blueprint.reads.fields)
        self.compiles_policy = size <= _MAX_TRACED_SIZE and is_traceable(self._settle, self.arrays)
        step = physics.stage(Call("step", env.unwrapped.frame_skip, post=True), is_masked=False)
        self.stages = [Stage(self._act, self.compiles_policy), step, Stage(self._settle, self.compiles_policy)]

    def _act(self, rows: Rows) -> None:
        rows["data.ctrl"] = rows["input"]
        for field in self.blueprint.reads.before:
            rows[f"before.{field}"] = rows[f"data.{field}"]

    def _observe(self, rows: Rows) -> None:
        rows["obs"] = self.task.observe(Lookup(lambda field: rows[f"data.{field}"]))

    def _settle(self, rows: Rows) -> None:
        before, after = Lookup(lambda field: rows[f"before.{field}"]), Lookup(lambda field: rows[f"data.{field}"])
        rows["reward"] = self.task.reward(before, after, rows["input"])
        rows["terminated"] = self.task.terminated(after)
        rows["elapsed"], rows["total"] = rows["elapsed"] + 1, rows["total"] + rows["reward"]
        rows["truncated"] = rows["elapsed"] >= self._horizon
        rows["records"] = np.stack([rows["total"], rows["elapsed"]], axis=1)[:, None]
        self._observe(rows)

    @functools.cached_property
    def _starts(self) -> tuple[Pipeline, Pipeline]:
        reset, forward = (self.physics.stage(Call(kind), is_masked=False) for kind in ("reset", "forward"))
        return Pipeline([reset], self.arrays), Pipeline([forward, Stage(self._observe, self.compiles_policy)], self.arrays)

    def place(self, qpos: np.ndarray, qvel: np.ndarray, env_indices: np.ndarray) -> None:
        """Start every row at the given state."""
        for index, env in enumerate(self.blueprint.envs):
            self.physics.load_model(env_indices == index, env.unwrapped.model)
        self._starts[0].run(self.ids)
        self.arrays["data.qpos"][:], self.arrays["data.qvel"][:] = qpos, qvel
        self.arrays["elapsed"][:] = self.arrays["total"][:] = 0
        self._starts[1].run(self.ids)

    def start(self, rng: np.random.Generator, groups: np.ndarray, env_indices: np.ndarray) -> None:
        qpos, qvel = self.task.reset(rng, groups.max() + 1)
        self.place(qpos[groups], qvel[groups], env_indices)

    def check_current(self, envs: Sequence[Any]) -> None:
        if self.physics.is_lost:
            raise Edited
        for env in envs:
            fields = self.blueprint.models.edits(env.unwrapped.model)
            if fields or self.blueprint.settings_of(env) != self.blueprint.settings or has_mujoco_callback():
                raise Edited(model_fields=fields)

    def load(self, row: int, env: Any) -> None:
        self.check_current([env])
        self.physics.load(row, env.unwrapped.data)
        self.arrays["elapsed"][row] = max((each._elapsed_steps or 0 for each in time_limits_of(env)), default=0)

    def store(self, row: int, env: Any, arrays: Snapshot | None = None) -> None:
        self.physics.store(row, env.unwrapped.data, self.arrays)
        for wrapper in time_limits_of(env):
            wrapper._elapsed_steps = int(self.arrays["elapsed"][row])
