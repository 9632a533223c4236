"""A brief comparison of a simulation with the env that it is to stand in for."""

import copy
from collections.abc import Callable
from typing import Any

import mujoco
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv

from sb3_pes.errors import BackendError
from sb3_pes.physics.model import ModelSnapshot, plain_state
from sb3_pes.physics.support import converged
from sb3_pes.sim.audit import without_mujoco_warnings
from sb3_pes.sim.engine import INSTABILITIES
from sb3_pes.sim.task_simulation import TaskBlueprint, TaskSimulation

_STEPS = 12
_RESETS = 64
_SPREADS = np.geomspace(0.05, 8, 16)


class SelfCheckError(BackendError):
    """The back end accepts the env, but behaves differently."""


def _twin(env: MujocoEnv, seed: int) -> Any:
    twin = object.__new__(type(env))
    state = plain_state(env)
    vars(twin).update(
        {key: copy.copy(value) if isinstance(value, np.ndarray | list | dict) else value for key, value in state.items()}
    )
    twin.model = copy.copy(env.model)
    twin.data = mujoco.MjData(twin.model)
    twin.np_random = np.random.default_rng(seed)
    return twin


def _compare(name: str, ours: np.ndarray, theirs: Any, tolerance: float) -> None:
    theirs = np.array(theirs)
    if len(wrong := np.argwhere(~np.isclose(ours, theirs, rtol=tolerance, atol=tolerance / 10))):
        place, index = tuple(wrong[0]), "".join(f"[{index}]" for index in wrong[0][1:])
        raise SelfCheckError(f"its {name}{index} is {ours[place]:.8g} where the env's is {theirs[place]:.8g}, in a self-check")


def _compare_step(simulation: TaskSimulation, twins: list[Any], actions: np.ndarray, tolerance: float) -> bool:
    """Whether the envs stayed stable, without which there is nothing to compare."""
    counters = {name: value for name, value in vars(twins[0]).items() if isinstance(value, int | float)}
    observations, rewards, terminations, truncations, _ = zip(
        *map(type(twins[0]).step, twins, actions, strict=True), strict=True
    )
    if any(truncations):
        raise SelfCheckError("the env truncates episodes by itself")
    if changed := [name for name, value in counters.items() if getattr(twins[0], name) != value]:
        raise SelfCheckError(f"the env's step changes its attribute {changed[0]}, and a batched task has no such state")
    if any(twin.data.warning.number[INSTABILITIES].any() for twin in twins):
        return False
    simulation.arrays["input"][:] = actions
    simulation.step(simulation.ids)
    _compare("observation", simulation.arrays["obs"], observations, tolerance)
    _compare("termination", simulation.arrays["terminated"], terminations, tolerance)
    _compare("reward", simulation.arrays["reward"], rewards, tolerance)
    return True


def _check_resets(blueprint: TaskBlueprint) -> None:
    twin = _twin(blueprint.envs[0].unwrapped, seed=0)
    model, starts = ModelSnapshot(twin.model), []
    for _ in range(_RESETS):
        twin.reset()
        starts.append(twin.state_vector())
    if model.differences(twin.model):
        raise SelfCheckError("the env edits its model at each reset")
    theirs, ours = np.array(starts), np.hstack(blueprint.task_class(twin).reset(np.random.default_rng(1), 4096))
    spread = ours.std(axis=0)
    # Six standard errors; the spread's follows from the fourth moment.
    for power in (1, 2):
        our_moments, their_moments = ((states - ours.mean(axis=0)) ** power for states in (ours, theirs))
        allowed = 6 * our_moments.std(axis=0) / np.sqrt(_RESETS) + 1e-3 * spread**power + 1e-9**power
        if (np.abs(our_moments.mean(axis=0) - their_moments.mean(axis=0)) > allowed).any():
            raise SelfCheckError("its resets are distributed differently from the env's in a self-check")


def _place_at_limits(twin: Any, rng: np.random.Generator) -> None:
    model, qpos = twin.model, twin.data.qpos.copy()
    limited = np.flatnonzero(model.jnt_limited)
    qpos[model.jnt_qposadr[limited]] = model.jnt_range[limited, rng.integers(2, size=len(limited))] * 1.001
    twin.set_state(qpos, twin.data.qvel.copy())


def _scatter(twin: Any, spread: float, rng: np.random.Generator) -> None:
    """Move some joints far from a reset, though not much beyond their limits."""
    twin.reset()
    model, qpos, qvel = twin.model, twin.data.qpos.copy(), twin.data.qvel.copy()
    shift, kick = spread * rng.standard_normal((2, model.nv)) * (rng.random((2, model.nv)) < 0.5)
    mujoco.mj_integratePos(model, qpos, shift, 1.0)
    limited = np.flatnonzero(model.jnt_limited & (model.jnt_type != mujoco.mjtJoint.mjJNT_BALL))
    low, high = model.jnt_range[limited].T
    qpos[model.jnt_qposadr[limited]] = np.clip(qpos[model.jnt_qposadr[limited]], low - 0.01, high + 0.01)
    twin.set_state(qpos, qvel + kick)


def self_check(simulate: Callable[[int], TaskSimulation], blueprint: TaskBlueprint) -> None:
    """Raise `BackendError` unless the back end agrees with copies of the envs. The envs themselves are untouched."""
    indices = np.arange(max(3, len(blueprint.envs) * bool(blueprint.models.varying))) % len(blueprint.envs)
    envs: list[Any] = [blueprint.envs[index].unwrapped for index in indices.tolist()]
    simulation, rng = simulate(len(envs)), np.random.default_rng(0)
    arrays, backend = simulation.arrays, simulation.name
    twins = [_twin(env, seed) for seed, env in enumerate(envs)]
    if backend == "compiled":
        for twin in twins:
            converged(twin.model)

    def copy_states() -> None:
        simulation.place(np.array([twin.data.qpos for twin in twins]), np.array([twin.data.qvel for twin in twins]), indices)

    def random_actions() -> np.ndarray:
        low, high = (np.clip(bound, -10, 10) for bound in (envs[0].action_space.low, envs[0].action_space.high))
        return 1.2 * rng.uniform(low, high, arrays["input"].shape)

    _check_resets(blueprint)
    first_observations = [twin.reset()[0] for twin in twins]
    copy_states()
    _compare("first observation", arrays["obs"], first_observations, 1e-6)
    if backend == "compiled":
        _place_at_limits(twins[0], rng)
        copy_states()
    for _ in range(_STEPS):
        if not _compare_step(simulation, twins, random_actions(), 1e-6):
            raise SelfCheckError("the env's own simulation is unstable in a self-check")
    # Terminations and their penalties lie where a few steps don't reach. The physics is stiffer there.
    with without_mujoco_warnings():
        for spread in _SPREADS:
            for twin in twins:
                _scatter(twin, spread, rng)
                # Where shapes pass through each other, rounding decides the contact's direction.
                if backend == "compiled" and (twin.data.contact.dist < -0.02).any():
                    twin.reset()
            copy_states()
            _compare_step(simulation, twins, random_actions(), 1e-4)
