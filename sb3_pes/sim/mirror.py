"""Local copies of a `SubprocVecEnv`'s envs, kept up to date.

A copy could differ from its original: pickling parts arrays that share memory, and a worker has globals of its own.
So each worker traces its env too, and a copy is used only if it gives the same program.
"""

import functools
import io
import pickle
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import SubprocVecEnv

from sb3_pes.envs.pickling import pickled
from sb3_pes.sim.blueprint import Blueprint, has_mujoco_callback
from sb3_pes.trace.heap import Place
from sb3_pes.trace.passes import Refused
from sb3_pes.trace.values import Obstacle


def _call(env: gym.Env, function: Callable[[gym.Env], Any]) -> Any:
    try:
        return function(env)
    except Refused as refusal:
        return refusal.obstacles
    except Exception as error:  # it would end the worker
        return [Obstacle(f"a worker can't send a copy of its env ({type(error).__name__}: {error})")]


def _install() -> str:
    gym.Env._sb3_pes_call = _call  # type: ignore[attr-defined]
    return "_sb3_pes_call"


class _MethodName:
    """A worker can only be asked to call a method of its env. Unpickled, this is the name of one that calls any function."""

    def __reduce__(self) -> tuple[Callable[[], str], tuple[()]]:
        return _install, ()


class _Original:
    """What a worker knows of its env."""

    def __init__(self) -> None:
        self.blueprint: Blueprint | None = None
        self.inputs: dict[Place, None] = {}
        self.parameters: object = None

    def _read_parameters(self, env: gym.Env) -> object:
        assert self.blueprint is not None
        program = self.blueprint.program
        return [cell for index, cell in enumerate(program.read(env, program.surviving)) if index in program.fixed]

    def report(self, env: gym.Env, is_first: bool) -> tuple[bytes, list[Place], str] | None:
        """A copy of the env, its inputs and its program's digest, unless nothing has changed."""
        places, fields = ([None], []) if self.blueprint is None else self.blueprint.edits(env)
        if places or fields:
            self.inputs |= {place: None for place in places if place and place[0][0] is None}
            self.blueprint = Blueprint([env], self.inputs, (), in_full=False, may_reset_for_real=False)
        assert self.blueprint is not None
        if self.blueprint.models and has_mujoco_callback():
            raise Refused([Obstacle("a MuJoCo callback is set")])
        earlier, self.parameters = self.parameters, self._read_parameters(env)
        if places or fields or is_first or earlier != self.parameters:
            return pickled(env), list(self.inputs), self.blueprint.program.digest()
        return None


_original = _Original()


def _report(is_first: bool, env: gym.Env) -> object:
    return _original.report(env, is_first)


class Mirror:
    def __init__(self, venv: SubprocVecEnv) -> None:
        self._venv, self.n_programs = venv, 0  # how often the originals have been traced anew
        self._programs: dict[int, tuple[list[Place], str]] = {}
        self.envs: list[gym.Env] = []

    def call(self, functions: Sequence[Callable[[gym.Env], Any]]) -> list[Any]:
        """Run one function on each original."""
        for remote, function in zip(self._venv.remotes, functions, strict=True):
            remote.send(("env_method", (_MethodName(), (function,), {})))
        return [remote.recv() for remote in self._venv.remotes]

    def first_copy(self) -> gym.Env:
        """Unchecked. Raises `Refused`."""
        if isinstance(data := self.call([pickled] * self._venv.num_envs)[0], list):
            raise Refused(data)
        return _load(data)

    def refresh(self) -> bool:
        """Replace the copies whose originals have been edited, and say whether any were. Raises `Refused`."""
        reports = self.call([functools.partial(_report, not self.envs)] * self._venv.num_envs)
        if obstacles := next((report for report in reports if isinstance(report, list)), None):
            raise Refused(obstacles)
        if not any(reports):
            return False
        copies, earlier = dict(enumerate(self.envs)), dict(self._programs)
        for index, report in enumerate(reports):
            if report is not None:
                copies[index], self._programs[index] = _load(report[0]), report[1:]
        self.envs[:] = copies.values()
        if self._programs != earlier:
            self.n_programs += 1
            self._verify()
        return True

    def _verify(self) -> None:
        examples = {digest: (self.envs[index], inputs) for index, (inputs, digest) in self._programs.items()}
        for digest, (env, inputs) in examples.items():
            if Blueprint([env], inputs, (), in_full=False, may_reset_for_real=False).program.digest() != digest:
                self.envs.clear()
                self._programs.clear()
                raise Refused([Obstacle("a copy of a worker's env is not the same as the env", "Use a DummyVecEnv.")])


class _Unpickler(pickle.Unpickler):
    """Classes that come by value become one copy for all workers. cloudpickle would overwrite the user's own."""

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if not name.startswith("_make_skeleton_"):
            return found
        return lambda *args: found(*args[:-2], f"mirror of {args[1]}", args[-1])


def _load(data: bytes) -> gym.Env:
    try:
        return _Unpickler(io.BytesIO(data)).load()
    except Exception as error:
        raise Refused([Obstacle(f"a worker's env can't be copied ({type(error).__name__}: {error})")]) from error
