"""What a set of envs is right now: their traced program, and their MuJoCo models."""

import contextlib
import copy
import io
import math
from collections.abc import Callable, Collection, Iterator, Sequence, Sized

import gymnasium as gym
import mujoco
import numpy as np

from sb3_pes.envs import entry
from sb3_pes.physics.model import ModelSnapshot
from sb3_pes.physics.support import DERIVED
from sb3_pes.trace.forms import Mismatch
from sb3_pes.trace.heap import Place
from sb3_pes.trace.passes import Entry, Refused
from sb3_pes.trace.paths import describe, follow, step_into
from sb3_pes.trace.program import Program, trace
from sb3_pes.trace.transfer import global_generators_kept, state_of
from sb3_pes.trace.twin import twin_of
from sb3_pes.trace.values import CONTENT, Obstacle

_SAMPLE_RESETS = 6
_MAX_INPUT_SIZE = 512
_CALLBACKS = [getattr(mujoco, name) for name in dir(mujoco) if name.startswith("get_mjcb_") and name != "get_mjcb_time"]


def has_mujoco_callback() -> bool:
    return any(get() is not None for get in _CALLBACKS)


@contextlib.contextmanager
def unnoticed(twin: gym.Env) -> Iterator[None]:
    """For running a twin's real code without a trace in the output, the monitors or the global generators."""
    with entry.with_stand_ins(twin), global_generators_kept(), contextlib.redirect_stdout(io.StringIO()):
        yield


def reset_twin(env: gym.Env, seed: int) -> gym.Env:
    twin = twin_of(env)
    with unnoticed(twin):
        twin.reset(seed=seed)
    return twin


def _is_small(place: Place, env: gym.Env) -> bool:
    """A large table is quicker to compile again than to carry in every row."""
    holder = follow(place[0], env)
    value = holder if place[1] == CONTENT else step_into(holder, place[1]).get(holder, place[1], None)
    return (value.size if isinstance(value, np.ndarray) else len(value) if isinstance(value, Sized) else 1) <= _MAX_INPUT_SIZE


class Models:
    """The envs' `MjModel`s: one to simulate, and the fields in which the others differ from it."""

    def __init__(self, models: Sequence[mujoco.MjModel], varying: Collection[str]) -> None:
        self.model, snapshot = copy.copy(models[0]), ModelSnapshot(models[0])
        self.varying = sorted({*varying, *(name for model in models[1:] for name in snapshot.differences(model))})
        self._snapshot = ModelSnapshot(self.model, self.varying)

    def edits(self, model: mujoco.MjModel) -> list[str]:
        return self._snapshot.differences(model)


class Blueprint:
    """Raises `Refused` if the envs can't be traced.

    :param inputs: places that have been edited, whose numbers become inputs of the program
    :param edited_fields: likewise, fields of the MuJoCo model
    :param in_full: keep all of the state and of `info`, and not only what training needs
    """

    def __init__(
        self,
        envs: Sequence[gym.Env],
        inputs: Collection[Place],
        edited_fields: Collection[str],
        in_full: bool,
        may_reset_for_real: bool = True,
    ) -> None:
        self.envs, self.inputs, self._in_full = envs, dict.fromkeys(inputs), in_full
        self.reset_obstacles: list[Obstacle] = []
        self.seeded_streams: list[int] = []
        roots = list(envs)
        try:
            self.program = self._cover(roots, entry.reset)
        except Refused as refusal:
            if not (refusal.in_reset and may_reset_for_real) or any(obstacle.may_act for obstacle in refusal.obstacles):
                raise
            self.reset_obstacles = refusal.obstacles
            roots = [reset_twin(envs[seed % len(envs)], seed) for seed in range(max(len(envs), _SAMPLE_RESETS))]
            roots += [env for env in envs if getattr(env.unwrapped, "_np_random_seed", None) is not None]
            self.program = self._cover(roots, None)
            self._check_real_reset(envs[0])
        engine, self.models = self.program.engine, None
        if engine.data is not None:
            self._data_path = engine.data.real_path
            written = {name.removeprefix("model.") for name in self.program.arrays_used("store") if name.startswith("model.")}
            if any(call.detail.kind == "set_const" for call in self.program.calls):
                written |= {name for name in DERIVED if getattr(self.data_of(roots[0]).model, name).size}
            self.models = Models([self.data_of(root).model for root in roots], {*written, *edited_fields})

    def data_of(self, env: gym.Env) -> mujoco.MjData:
        return follow(self._data_path, env)

    def _cover(self, roots: Sequence[gym.Env], reset: Callable[[gym.Env], entry.Results] | None) -> Program:
        """A program for all the roots. What differs between them becomes an input."""
        functions = Entry(reset, entry.step, math.prod(roots[0].action_space.shape or ()), entry.STAND_INS)
        while True:
            try:
                program = trace(roots[0], functions, self.inputs, roots[1:], self._in_full)
            except Mismatch:
                raise Refused(
                    [Obstacle("the envs are built differently", "Give them one class and the same wrappers.")]
                ) from None
            differences = {path: place for root in roots[1:] for path, place in program.watch.differences(root).items()}
            if not differences:
                return program
            for path, place in differences.items():
                if place is None or place in self.inputs or path[-1].key in ("env", "__code__"):
                    raise Refused([Obstacle(f"the envs differ in {describe(path)}", "Let them differ only in numbers.")])
            self.inputs |= {place: None for place in differences.values() if place is not None}

    def _check_real_reset(self, env: gym.Env) -> None:
        """A real reset never sees the compiled steps, so its outcome must not depend on what they write."""
        program, untouched, disturbed = self.program, reset_twin(env, 0), reset_twin(env, 0)
        before = [state_of(generator) for generator in program.streams.generators(untouched)]
        program.disturb(disturbed)
        datas = [follow(program.engine.data.real_path, each) for each in (untouched, disturbed) if program.engine.data]
        for data in datas[1:]:
            data.qpos, data.qvel, data.act = data.qpos + 0.1, data.qvel + 1, data.act + 1
        states = []
        for twin, n_draws in ((untouched, 1), (disturbed, 2)):
            with unnoticed(twin):
                for generator in program.streams.generators(twin) * n_draws:
                    generator.random()
                twin.reset(seed=1)
                states.append([state_of(generator) for generator in program.streams.generators(twin)])
        # A row goes on from a generator that the reset seeds, and gets a fresh stream in place of any other.
        after, others = states
        self.seeded_streams = [index for index, state in enumerate(after) if state == others[index]]
        for index in set(self.seeded_streams) & set(program.streams.inexact):
            if after[index] == before[index] or after.count(after[index]) > 1:
                raise Refused([Obstacle("its reset gives a legacy generator a fixed seed", "Draw from `self.np_random`.")])
        program.check_independent(untouched, disturbed)
        if datas and not all(np.array_equal(*(getattr(data, name) for data in datas)) for name in ("qpos", "qvel", "act")):
            raise Refused([Obstacle("its MjData carries over from one episode to the next", "Call mj_resetData in `reset`.")])

    def edits(self, env: gym.Env) -> tuple[list[Place | None], list[str]]:
        """What has changed in an env since it was traced: places, and fields of its model."""
        watch = self.program.watch
        if not watch.holds_for(env):
            return [place if place and _is_small(place, env) else None for place in watch.differences(env).values()], []
        return [], self.models.edits(self.data_of(env).model) if self.models else []
