"""The wrappers between an env's raw signals and the policy, traced on their own so that an export can include them."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any, TypedDict

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common import vec_env

from sb3_pes.envs import entry
from sb3_pes.envs.normalization import Normalization, coefficients
from sb3_pes.envs.record import may_change_signals, vec_wrappers_on_signals
from sb3_pes.envs.spaces import check_spaces, flatten, row_of, unflatten
from sb3_pes.envs.wrappers import wrappers_of
from sb3_pes.jit import listing
from sb3_pes.jit.graph import Scalar, Untraceable, cast
from sb3_pes.jit.kernel import TracedRows
from sb3_pes.jit.maths import KEEP_WHOLE
from sb3_pes.jit.routine import Routine
from sb3_pes.jit.scalars import where
from sb3_pes.trace.passes import Entry, Refused
from sb3_pes.trace.program import Program, trace
from sb3_pes.trace.twin import twin_of


class Wiring(TypedDict):
    """The state is zero at a reset."""

    observation_space: spaces.Space  # of the raw signals
    action_space: spaces.Space
    state_size: int
    sense: listing.Listing  # from "sensed" and "state" to the policy's "observation" and the "state"
    drive: listing.Listing  # from the policy's "action" and that "state" to the "command" and the next "state"
    normalizes: bool  # whether a VecNormalize is included


class _Info:
    """Whatever is read from it is something that a controller can't know."""

    def __init__(self, hidden: Any) -> None:
        self.hidden = hidden

    def get(self, key: object, default: object = None) -> Any:
        return self.hidden

    __getitem__ = get

    def __contains__(self, key: object) -> bool:
        return self.hidden > 0

    def __setitem__(self, key: object, value: object) -> None:
        pass


class _Terminals(gym.Env):
    """Stands in for the plant: it shows what was sensed, and keeps the command."""

    def __init__(self, plant: gym.Env) -> None:
        self.observation_space, self.action_space = plant.observation_space, plant.action_space
        self.signals, self.command, self.n_commands = np.zeros(0), np.zeros(0), 0

    def _observation(self) -> Any:
        sensed = self.signals[1 : 1 + spaces.flatdim(self.observation_space)]
        return row_of(self.observation_space, unflatten(self.observation_space, sensed[None]), 0)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, Any]:
        return self._observation(), _Info(self.signals[0])

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, Any]:
        self.command, self.n_commands = np.ravel(np.array(action, dtype=float)), self.n_commands + 1
        return self._observation(), self.signals[0], False, False, _Info(self.signals[0])


class _Stacked(gym.ObservationWrapper):
    """What a `VecFrameStack` does."""

    def __init__(self, env: gym.Env, stack: vec_env.VecFrameStack) -> None:
        super().__init__(env)
        self.observation_space, self.axis = stack.observation_space, 0 if stack.stacked_obs.channels_first else -1
        self.blank = self.frames = [np.zeros(env.observation_space.shape or ())] * stack.stacked_obs.n_stack

    def reset(self, **options: Any) -> tuple[Any, dict]:
        self.frames = [np.zeros_like(each) for each in self.blank]
        return super().reset(**options)

    def observation(self, observation: Any) -> Any:
        self.frames = [*self.frames[1:], np.array(observation, dtype=float)]
        return np.concatenate(self.frames, axis=self.axis)


def _like_vec_wrapper(env: gym.Env, wrapper: vec_env.VecEnvWrapper) -> gym.Env:
    if not isinstance(env.observation_space, spaces.Box):
        raise Untraceable(f"{type(wrapper).__name__} is over observations that aren't a Box")
    if type(wrapper) is vec_env.VecFrameStack:
        return _Stacked(env, wrapper)
    if type(wrapper) is not vec_env.VecNormalize:
        raise Untraceable(f"what {type(wrapper).__name__} does is unknown; write it as a Gymnasium wrapper")
    if (statistics := Normalization(wrapper).statistics) is None:
        return env
    mean, scale, limit = (
        each.reshape(wrapper.observation_space.shape or ()) for each in coefficients(statistics, env.observation_space.shape)
    )
    return gym.wrappers.TransformObservation(env, lambda x: np.clip((x - mean) * scale, -limit, limit), None)


def _reset(env: Any, signals: np.ndarray) -> entry.Results:
    """The signals are one number that stands for all that is hidden, then what is sensed, and then the action."""
    env.unwrapped.signals, env.unwrapped.command, env.unwrapped.n_commands = signals, np.zeros(env.unwrapped.command.shape), 0
    observation = flatten(env.observation_space, env.reset()[0])[0]
    return {"obs": observation, "n_commands": env.unwrapped.n_commands}, {}


def _step(env: Any, signals: np.ndarray) -> entry.Results:
    terminals = env.unwrapped
    terminals.signals, terminals.n_commands = signals, 0
    action = entry.as_action(env.action_space, signals[1 + spaces.flatdim(terminals.observation_space) :])
    observation = flatten(env.observation_space, env.step(action)[0])[0]
    return {"obs": observation, "command": terminals.command, "n_commands": terminals.n_commands}, {}


def _n_numbers(space: spaces.Space) -> int:
    return math.prod(space.shape or ())


def _check_constant(plant: gym.Env, names: set[Any]) -> None:
    """Its own code must be known to leave these attributes alone."""
    with contextlib.suppress(Refused):
        functions = Entry(entry.reset, entry.step, _n_numbers(plant.action_space), {})
        written = trace(plant, functions).attributes_used(plant)[1] | {"data", "model"}
        computed = {name for name in names if hasattr(getattr(type(plant), name, None), "__get__")}
        if names.isdisjoint(written | computed):
            return
    raise Untraceable(f"a wrapper uses the env's own {', '.join(sorted(names))}, which is not among its observations")


def _trace(env: gym.Env, original: gym.Env, vec_wrappers: Sequence[vec_env.VecEnvWrapper]) -> tuple[Program, gym.Env]:
    """:param env: a twin of `original`, which is taken apart"""
    plant = env.unwrapped
    root: Any = (terminals := _Terminals(plant))
    terminals.command = np.zeros(_n_numbers(plant.action_space))
    for wrapper in filter(may_change_signals, reversed(wrappers_of(env))):
        wrapper.env, root = root, wrapper
    for vec_wrapper in reversed(vec_wrappers):
        root = _like_vec_wrapper(root, vec_wrapper)
    n_signals = 1 + spaces.flatdim(plant.observation_space) + _n_numbers(root.action_space)
    functions, own = Entry(_reset, _step, n_signals, {}, reset_has_inputs=True), set(dir(terminals))
    # The wrappers may look at the plant's settings. Until it is known which, the terminals show all its attributes.
    vars(terminals).update({name: getattr(plant, name, None) for name in set(dir(plant)) - own if name[:2] != "__"})
    program = trace(root, functions)
    used = {name for each in (terminals, plant, original.unwrapped) for name in program.attributes_used(each)[0]} - own
    if used := used - {"dt"}:  # the period is fixed for an export anyway
        _check_constant(plant, used)
    if program.guards:
        raise Refused(program.guards)
    return program, root


def _run(
    routine: Routine, program: Program, rows: TracedRows, signals: list[Scalar], state: list[Scalar]
) -> tuple[list[Scalar], list[Scalar]]:
    """The policy's observation, and the state afterwards."""
    for column, value in [
        *zip(program.state.columns, state, strict=True),
        *((("input", i), x) for i, x in enumerate(signals)),
    ]:
        rows.set(*column, value)
    [stage] = routine.stages(serve=None)  # type: ignore[arg-type]
    stage.function(rows)
    if rows.get("n_commands", 0) != (routine is program.step):
        raise Untraceable("a wrapper doesn't step the env exactly once for each action")
    return rows["obs"][0].tolist(), [cast(rows.get(*column), float) for column in program.state.columns]


def _wiring(env: gym.Env, vec_wrappers: Sequence[vec_env.VecEnvWrapper]) -> Wiring:
    plant = env.unwrapped
    check_spaces(plant.observation_space, plant.action_space)
    program, root = _trace(twin_of(env), env, vec_wrappers)
    assert program.reset is not None
    rows, n_actions = TracedRows(program.allocate(2)), _n_numbers(root.action_space)
    hidden, sensed = (
        rows.graph.source("hidden", float, None),
        listing.inputs(rows.graph, "sensed", spaces.flatdim(plant.observation_space)),
    )
    action, state = (
        listing.inputs(rows.graph, "action", n_actions),
        listing.inputs(rows.graph, "state", 1 + n_actions + len(program.state.types)),
    )
    has_started, last_action, cells = state[0] > 0, state[1 : 1 + n_actions], state[1 + n_actions :]

    # A wrapper's step sends a command and then takes the answer. A controller does the first half a period earlier.
    settings = [cell or 0.0 for cell in program.read(root, program.surviving)]
    first = _run(program.reset, program, rows, [hidden, *sensed, *last_action], settings)
    later = _run(program.step, program, rows, [hidden, *sensed, *last_action], cells)
    observation, new_cells = (
        [where(has_started, *pair) for pair in zip(*both, strict=True)] for both in zip(later, first, strict=True)
    )
    _run(program.step, program, rows, [*[hidden] * (1 + len(sensed)), *action], cells)
    command = rows["command"][0].tolist()
    if len(command) != _n_numbers(plant.action_space):
        raise Untraceable(f"the wrappers' command doesn't fit the env's action space, {plant.action_space}")

    # Cells that only rewards depend on may hold anything.
    new_cells = [cell if index in program.essential else 0.0 for index, cell in enumerate(new_cells)]
    return Wiring(
        observation_space=plant.observation_space,
        action_space=plant.action_space,
        state_size=len(state),
        sense=listing.listing_of({"observation": observation, "state": [1.0, *last_action, *new_cells]}),
        drive=listing.listing_of({"command": command, "state": [state[0], *action, *cells]}),
        normalizes=any(type(each) is vec_env.VecNormalize for each in vec_wrappers),
    )


def trace_wiring(env: gym.Env, venv: vec_env.VecEnv) -> Wiring | str:
    """For one of the envs in `venv`; or else the reason why it can't be had. Nothing is stepped."""
    try:
        with KEEP_WHOLE.set(True):
            return _wiring(env, vec_wrappers_on_signals(venv))
    except Exception as error:  # wrappers can be anything, and must not cost a save
        return str(error)
