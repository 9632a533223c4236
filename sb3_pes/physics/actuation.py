"""From controls to forces: `mj_fwdActuation` [Computation: Actuation model]."""

from collections.abc import Callable
from typing import NamedTuple

import mujoco
import numpy as np

from sb3_pes.jit.graph import Scalar
from sb3_pes.jit.maths import exp
from sb3_pes.jit.scalars import both, clip, maximum, where
from sb3_pes.physics.algebra import TINY, vector, zeros
from sb3_pes.physics.kinematics import Kinematics
from sb3_pes.physics.parameters import Parameters, is_on
from sb3_pes.physics.transmission import transmission


class Dynamics(NamedTuple):
    """[Computation: Stateful actuators]"""

    rate: Callable[[Scalar, Scalar, Scalar], Scalar]  # of the activation, from the control, itself and the time constant
    duration: Callable[[float, Scalar], Scalar]  # for which that rate holds, from the timestep and the time constant


def _filter(ctrl: Scalar, act: Scalar, tau: Scalar) -> Scalar:
    return (ctrl - act) / tau


DYNAMICS: dict[int, Dynamics | None] = {
    int(mujoco.mjtDyn.mjDYN_NONE): None,
    int(mujoco.mjtDyn.mjDYN_INTEGRATOR): Dynamics(lambda ctrl, act, tau: ctrl, lambda h, tau: h),
    int(mujoco.mjtDyn.mjDYN_FILTER): Dynamics(_filter, lambda h, tau: h),
    int(mujoco.mjtDyn.mjDYN_FILTEREXACT): Dynamics(_filter, lambda h, tau: tau * (1.0 - exp(-h / tau))),
}
# Which of the terms in 1, the length and the velocity each type has [Computation: Force generation].
GAINS = {int(mujoco.mjtGain.mjGAIN_FIXED): vector(1.0, 0.0, 0.0), int(mujoco.mjtGain.mjGAIN_AFFINE): vector(1.0, 1.0, 1.0)}
BIASES = {int(mujoco.mjtBias.mjBIAS_NONE): zeros(3), int(mujoco.mjtBias.mjBIAS_AFFINE): vector(1.0, 1.0, 1.0)}


def _time_constant(model: Parameters, actuator: int) -> Scalar:
    return maximum(model.actuator_dynprm[actuator, 0], TINY)


def _next_activation(model: Parameters, actuator: int, act: Scalar, rate: Scalar) -> Scalar:
    dynamics = DYNAMICS[model.actuator_dyntype[actuator]]
    assert dynamics is not None
    following = act + rate * dynamics.duration(model.opt.timestep, _time_constant(model, actuator))
    return clip(following, *model.actuator_actrange[actuator]) if model.actuator_actlimited[actuator] else following


def next_activations(model: Parameters, act: np.ndarray, act_dot: np.ndarray) -> np.ndarray:
    if not is_on(model, "actuation"):
        return act
    stateful = np.flatnonzero(model.actuator_actnum).tolist()
    return vector(*(_next_activation(model, *each) for each in zip(stateful, act, act_dot, strict=True)))


def _is_within(value: Scalar, bounds: np.ndarray) -> Scalar:
    return both(value > bounds[0], value < bounds[1])


class Actuation:
    """Attributes named as in `MjData` mean what they do there.

    :param compensation: the part of gravity compensation that the actuators supply
    """

    def __init__(self, kinematics: Kinematics, compensation: np.ndarray) -> None:
        self._model, self._state = model, state = kinematics.model, kinematics.state
        transmissions = [transmission(kinematics, actuator) for actuator in range(model.nu)]
        self.actuator_length = vector(*(each.length for each in transmissions))
        self.moments = np.array([each.moment for each in transmissions], object).reshape(model.nu, model.nv)
        self.actuator_velocity = self.moments @ state.qvel if is_on(model, "actuation") else zeros(model.nu)
        self.act_dot, self.actuator_force, self.qfrc_actuator = zeros(model.na), zeros(model.nu), zeros(model.nv)
        self.damping = zeros(model.nu)  # how fast each force falls with its own velocity
        if is_on(model, "actuation"):
            for actuator in range(model.nu):
                self._generate_force(actuator)
            self.qfrc_actuator = self.qfrc_actuator + self.actuator_force @ self.moments + compensation
            self._limit_joint_forces()

    def _drive(self, actuator: int) -> Scalar:
        """What the gain multiplies: the control, or the activation."""
        model, ctrl = self._model, self._state.ctrl[actuator]
        if model.actuator_ctrllimited[actuator] and is_on(model, "clampctrl"):
            ctrl = clip(ctrl, *model.actuator_ctrlrange[actuator])
        if (dynamics := DYNAMICS[model.actuator_dyntype[actuator]]) is None:
            return ctrl
        address = model.actuator_actadr[actuator]
        act = self._state.act[address]
        self.act_dot[address] = dynamics.rate(ctrl, act, _time_constant(model, actuator))
        return _next_activation(model, actuator, act, self.act_dot[address]) if model.actuator_actearly[actuator] else act

    def _generate_force(self, actuator: int) -> None:
        model, drive = self._model, self._drive(actuator)
        gain = model.actuator_gainprm[actuator, :3] * GAINS[model.actuator_gaintype[actuator]]
        bias = model.actuator_biasprm[actuator, :3] * BIASES[model.actuator_biastype[actuator]]
        terms = vector(1.0, self.actuator_length[actuator], self.actuator_velocity[actuator])
        force, damping = (gain @ terms) * drive + bias @ terms, -(gain[2] * drive + bias[2])
        if model.actuator_forcelimited[actuator]:
            bounds = model.actuator_forcerange[actuator]
            force, damping = clip(force, *bounds), where(_is_within(force, bounds), damping, 0.0)
        self.actuator_force[actuator], self.damping[actuator] = force, damping

    def _limit_joint_forces(self) -> None:
        """[XML reference: joint/actuatorfrcrange]"""
        model = self._model
        for joint in np.flatnonzero(model.jnt_actfrclimited):
            dof, bounds = model.jnt_dofadr[joint], model.jnt_actfrcrange[joint]
            on_joint = (model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT) & (model.actuator_trnid[:, 0] == joint)
            for actuator in np.flatnonzero(on_joint):
                self.damping[actuator] = where(_is_within(self.qfrc_actuator[dof], bounds), self.damping[actuator], 0.0)
            self.qfrc_actuator[dof] = clip(self.qfrc_actuator[dof], *bounds)
