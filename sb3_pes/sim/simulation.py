"""`n` copies of an env that step together, as rows of named arrays."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th

from sb3_pes.envs.stack import Records
from sb3_pes.errors import BackendError, DivergenceError
from sb3_pes.jit.pipeline import Pipeline, Stage
from sb3_pes.sim.physics import Physics
from sb3_pes.trace.heap import Place

type Info = dict[str, Any]
type Snapshot = dict[str, np.ndarray]


class Edited(Exception):
    """An env no longer is what was compiled."""

    def __init__(self, places: Sequence[Any] = (), model_fields: Sequence[str] = (), needs_engine: bool = False) -> None:
        self.places, self.model_fields, self.needs_engine = places, model_fields, needs_engine


class AuditError(BackendError):
    """The simulation has done something other than the env does."""


class Simulation(ABC):
    """Write the array "input", run `stages`, then read "obs", "reward", "terminated", "truncated" and "fault"."""

    stages: list[Stage]
    state_names: list[str]  # the arrays that hold all that a step starts from
    compiles_policy = True  # whether a compiled policy would fuse with the step
    resets_itself = False  # whether `restart` can be used
    may_fault = False

    def __init__(self, envs: Sequence[gym.Env], n: int, physics: Physics | None) -> None:
        self.envs, self.physics, self.ids = envs, physics, np.arange(n, dtype=np.int32)
        self.name = "compiled" if physics is None else physics.name
        self.arrays: dict[str, np.ndarray] = {**(physics.arrays if physics else {}), "calling": np.zeros(n)}

    @abstractmethod
    def check_current(self, envs: Sequence[gym.Env]) -> None:
        """Raise `Edited` if one of these envs has been."""

    @abstractmethod
    def start(self, rng: np.random.Generator, groups: np.ndarray, env_indices: np.ndarray) -> None:
        """Reset every row, as the env that `env_indices` names. The rows of a group draw the same numbers."""

    @abstractmethod
    def load(self, row: int, env: gym.Env) -> None:
        """Give a row the env's state. Raises `Edited` if it can't hold that."""

    @abstractmethod
    def store(self, row: int, env: gym.Env, arrays: Snapshot | None = None) -> None:
        """Give the env a row's state, by default its present one."""

    def restart(self, ids: np.ndarray) -> None:
        """Reset these rows from their own generators."""
        raise NotImplementedError

    def infos(self) -> Callable[[], list[Info]]:
        """A function that gives each row's latest `info`."""
        return lambda: [{} for _ in self.ids]

    def reset_infos(self) -> Callable[[], list[Info]]:
        """Likewise for the `info` of each row's latest `restart`."""
        raise NotImplementedError

    def records(self) -> list[Records]:
        """What each of the env's recorders, from the outermost on, would have noted of the rows' episodes."""
        by_recorder = self.arrays["records"].transpose(1, 2, 0).copy()
        return [Records(returns, lengths, {}) for returns, lengths in by_recorder]

    def counts(self, start: Snapshot) -> dict[Place, np.ndarray]:
        """What each row has added, since `start`, to each of the env's counters that outlive episodes."""
        return {}

    @functools.cached_property
    def _step(self) -> Pipeline:
        return Pipeline(self.stages, self.arrays)

    def step(self, ids: np.ndarray) -> None:
        self._step.run(ids, threads=th.get_num_threads())

    def snapshot(self) -> Snapshot:
        return {name: self.arrays[name].copy() for name in self.state_names}

    def restore(self, snapshot: Snapshot) -> None:
        for name, array in snapshot.items():
            self.arrays[name][...] = array

    def check_stable(self) -> None:
        if self.physics is not None and not self.physics.is_stable():
            raise DivergenceError("The simulation is unstable: a position, velocity, acceleration or control is NaN or huge.")
