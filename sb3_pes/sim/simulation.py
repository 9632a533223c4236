"""A task on a physics back end: `n` copies of an env that step together."""

import copy
import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from gymnasium.envs.mujoco import MujocoEnv

from sb3_pes.errors import BackendError, DivergenceError
from sb3_pes.jit.pipeline import Pipeline, Rows, Stage, is_traceable
from sb3_pes.physics.model import ModelSnapshot
from sb3_pes.sim import tasks  # noqa: F401  (registers Gymnasium's)
from sb3_pes.sim.compiled import CompiledPhysics
from sb3_pes.sim.engine import EnginePhysics
from sb3_pes.sim.task import TASKS, Lookup, TaskReads

# Beyond this many numbers per simulation, NumPy's call overhead no longer matters and compiling takes long.
_MAX_TRACED_SIZE = 500


class Blueprint:
    """What the unwrapped `envs` are right now: their task, its settings and their models."""

    def __init__(self, envs: Sequence[Any]) -> None:
        for env in envs:
            self._check_replaceable(env)
        if len({type(env) for env in envs}) > 1:
            raise BackendError("the envs are of different classes")
        self.envs: Sequence[MujocoEnv] = envs
        self.task_class = TASKS[type(envs[0])]
        self.reads = TaskReads(self.task_class, envs[0])
        self._settings = self.reads.settings(envs[0])
        if any(self.reads.settings(env) != self._settings for env in envs):
            raise BackendError("the envs' settings differ")
        self._snapshots = [ModelSnapshot(env.model) for env in envs]
        self.distinct_envs = envs[:1] if len({snapshot.contents for snapshot in self._snapshots}) == 1 else envs
        self.models = [copy.copy(env.model) for env in self.distinct_envs]

    @staticmethod
    def _check_replaceable(env: Any) -> None:
        if type(env) not in TASKS:
            raise BackendError(f"{type(env).__module__}.{type(env).__name__} has no batched task")
        if replaced := [name for name in vars(env) if callable(getattr(type(env), name, None))]:
            raise BackendError(f"the env's {replaced[0]} method has been replaced")
        if not isinstance(env.observation_space, spaces.Box) or len(env.observation_space.shape) != 1:
            raise BackendError("the observation is not a flat Box")
        if not isinstance(env.action_space, spaces.Box) or env.action_space.shape != (env.model.nu,):
            raise BackendError("the action is not the model's control vector")

    def is_current(self) -> bool:
        return all(
            snapshot.is_current(env.model) and self.reads.settings(env) == self._settings
            for env, snapshot in zip(self.envs, self._snapshots, strict=True)
        )


class Simulation:
    """Write `arrays["ctrl"]`, step, then read `arrays["obs"]`, `["reward"]` and `["terminated"]`."""

    def __init__(self, blueprint: Blueprint, n: int, backend: str, compile_contacts: bool) -> None:
        env = blueprint.envs[0]
        self.blueprint, self.task = blueprint, blueprint.task_class(env)
        arguments = blueprint.models, n, env.frame_skip, blueprint.reads.fields
        self.physics = (
            CompiledPhysics(*arguments, compile_contacts)
            if backend == "compiled"
            else EnginePhysics(*arguments, th.get_num_threads())
        )
        self.ids = np.arange(n, dtype=np.int32)
        self.arrays: dict[str, np.ndarray] = {
            **self.physics.arrays,
            **{f"before.{field}": np.zeros(self.physics.arrays[field].shape) for field in blueprint.reads.before},
            "obs": np.zeros((n, spaces.flatdim(env.observation_space))),
            "reward": np.zeros(n),
            "terminated": np.zeros(n),
        }
        self.traces_task = (
            all(array.dtype == np.float64 for array in self.arrays.values())
            and sum(math.prod(array.shape[1:]) for array in self.arrays.values()) <= _MAX_TRACED_SIZE
            and is_traceable(self._settle, self.arrays)
        )
        self.stages = [self.physics.step, Stage(self._settle, self.traces_task)]

    def _observe(self, rows: Rows) -> None:
        rows["obs"] = self.task.observe(Lookup(rows.__getitem__))
        for field in self.blueprint.reads.before:
            rows[f"before.{field}"] = rows[field]

    def _settle(self, rows: Rows) -> None:
        before, after = Lookup(lambda field: rows[f"before.{field}"]), Lookup(rows.__getitem__)
        rows["reward"] = self.task.reward(before, after, rows["ctrl"])
        rows["terminated"] = self.task.terminated(after)
        self._observe(rows)

    @cached_property
    def _start(self) -> Pipeline:
        return Pipeline([self.physics.forward, Stage(self._observe, self.traces_task)], self.arrays)

    @cached_property
    def _step(self) -> Pipeline:
        return Pipeline(self.stages, self.arrays)

    def reset(self, ids: np.ndarray, qpos: np.ndarray, qvel: np.ndarray, env_indices: np.ndarray | None = None) -> None:
        """Start the rows `ids` at the given states, each as a copy of the env that `env_indices` names."""
        self.physics.set_state(ids, qpos, qvel, env_indices)
        self._start.run(ids)

    def step(self, actions: np.ndarray) -> None:
        self.arrays["ctrl"][:] = actions
        self._step.run(self.ids, threads=th.get_num_threads())

    def check_stable(self) -> None:
        if not self.physics.is_stable():
            raise DivergenceError("The simulation is unstable: a position, velocity, acceleration or control is NaN or huge.")
