"""`mj_step` [Computation: Numerical integration]."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from sb3_pes.jit.graph import Graph, Scalar
from sb3_pes.jit.scalars import both, either, equal, loop, where
from sb3_pes.physics.actuation import next_activations
from sb3_pes.physics.algebra import zeros
from sb3_pes.physics.forward import Forward
from sb3_pes.physics.implicit import damped_acceleration
from sb3_pes.physics.joints import displaced, displacement_rate
from sb3_pes.physics.pairs import Pair
from sb3_pes.physics.parameters import RK4, Parameters, State

CHANGING = ("time", "qpos", "qvel", "act", "qacc_warmstart")

# It is shown each evaluation, with whether that is the first of its step and whether it is the last.
# Sensors describe the first, and the other derived fields the last. None describes the new state.
type Watch = Callable[[Forward, Scalar, Scalar], None]
type Evaluate = Callable[[State, Scalar, Scalar], Forward]


def _advanced(model: Parameters, state: State, qacc: np.ndarray, rate: np.ndarray | None, act_dot: np.ndarray) -> State:
    """`mj_advance`. Without a `rate`, positions move at the new velocity."""
    timestep = model.opt.timestep
    qvel = state.qvel + qacc * timestep
    qpos = displaced(model, state.qpos, (qvel if rate is None else rate) * timestep)
    return state._replace(time=state.time + timestep, qpos=qpos, qvel=qvel, act=next_activations(model, state.act, act_dot))


def _single_step(graph: Graph, model: Parameters, state: State, evaluate: Evaluate) -> tuple[State, Scalar]:
    data = evaluate(state, True, True)
    following = _advanced(model, state, damped_acceleration(data), None, data.actuation.act_dot)
    return following._replace(qacc_warmstart=data.qacc), data.needs_mujoco


def _runge_kutta(graph: Graph, model: Parameters, state: State, evaluate: Evaluate) -> tuple[State, Scalar]:
    """A slope is the rates of the position, the velocity and the activations, as one array."""
    timestep, cuts = model.opt.timestep, [model.nv, 2 * model.nv]

    def stage(
        index: Scalar, change: np.ndarray, mean: np.ndarray, guess: np.ndarray, failed: Scalar
    ) -> tuple[list[Any], Scalar]:
        displacement, kick, drift = np.split(change, cuts)
        moved = {"qpos": displaced(model, state.qpos, displacement), "qvel": state.qvel + kick, "act": state.act + drift}
        data = evaluate(state._replace(**moved, qacc_warmstart=guess), equal(index, 0), equal(index, 3))
        slope = np.concatenate([displacement_rate(model, displacement, data.state.qvel), data.qacc, data.actuation.act_dot])
        weight = where(either(equal(index, 0), equal(index, 3)), 1 / 6, 1 / 3)
        reach = where(index < 2, timestep / 2, timestep)
        return [slope * reach, mean + slope * weight, data.qacc, either(failed, data.needs_mujoco)], index < 3

    still = zeros(2 * model.nv + model.na)
    _, mean, last_qacc, needs_mujoco = loop(stage, [still, still, state.qacc_warmstart, False], graph)
    rate, qacc, act_dot = np.split(mean, cuts)
    return _advanced(model, state, qacc, rate, act_dot)._replace(qacc_warmstart=last_qacc), needs_mujoco


class Outcome(NamedTuple):
    state: State
    mean_qacc: np.ndarray  # over the last step
    needs_mujoco: Scalar


def simulate(graph: Graph, model: Parameters, pairs: list[Pair], state: State, n_steps: int, watch: Watch) -> Outcome:
    """Take `n_steps`. Only the last is watched."""
    integrate = _runge_kutta if model.opt.integrator == RK4 else _single_step

    def with_values(values: Sequence[Any]) -> State:
        return state._replace(**dict(zip(CHANGING, values, strict=True)))

    def step(index: Scalar, failed: Scalar, _: np.ndarray, *values: Any) -> tuple[list[Any], Scalar]:
        def evaluate(at: State, is_first: Scalar, is_last: Scalar) -> Forward:
            data = Forward(graph, model, pairs, at)
            watch(data, both(is_first, index >= n_steps - 1), both(is_last, index >= n_steps - 1))
            return data

        start = with_values(values)
        end, needs_mujoco = integrate(graph, model, start, evaluate)
        mean_qacc = (end.qvel - start.qvel) * (1 / model.opt.timestep)
        return [either(failed, needs_mujoco), mean_qacc, *(getattr(end, name) for name in CHANGING)], index < n_steps - 1

    first_values = [getattr(state, name) for name in CHANGING]
    needs_mujoco, mean_qacc, *values = loop(step, [False, zeros(model.nv), *first_values], graph)
    return Outcome(with_values(values), mean_qacc, needs_mujoco)
