"""Lengths and moment arms: `mj_tendon` and `mj_transmission` [Computation: Transmission]."""

from collections.abc import Callable
from typing import NamedTuple

import mujoco
import numpy as np

from sb3_pes.jit.graph import Scalar
from sb3_pes.physics.algebra import rotation_vector, unit, wrench_at, zeros
from sb3_pes.physics.joints import addresses
from sb3_pes.physics.kinematics import Kinematics
from sb3_pes.physics.parameters import BALL, FREE


class Transmission(NamedTuple):
    length: Scalar
    moment: np.ndarray  # the length's derivative by each degree of freedom


def tendon(kinematics: Kinematics, index: int) -> Transmission:
    """A fixed tendon is a weighted sum of scalar joints [XML reference: tendon/fixed]."""
    model, length, moment = kinematics.model, 0.0, zeros(kinematics.model.nv)
    for wrap in range(model.tendon_adr[index], model.tendon_adr[index] + model.tendon_num[index]):
        joint, weight = model.wrap_objid[wrap], model.wrap_prm[wrap]
        length += kinematics.state.qpos[model.jnt_qposadr[joint]] * weight
        moment[model.jnt_dofadr[joint]] += weight
    return Transmission(length, moment)


def _on_joint(kinematics: Kinematics, joint: int, gear: np.ndarray) -> Transmission:
    model, moment = kinematics.model, zeros(kinematics.model.nv)
    place, dofs = addresses(model, joint)
    moment[dofs], position = gear[: dofs.stop - dofs.start], kinematics.state.qpos[place]
    if model.jnt_type[joint] == BALL:
        return Transmission(rotation_vector(unit(position)) @ gear[:3], moment)
    return Transmission(0.0 if model.jnt_type[joint] == FREE else position[0] * gear[0], moment)


def _on_tendon(kinematics: Kinematics, index: int, gear: np.ndarray) -> Transmission:
    length, moment = tendon(kinematics, index)
    return Transmission(length * gear[0], moment * gear[0])


def _on_site(kinematics: Kinematics, site: int, gear: np.ndarray) -> Transmission:
    """A thruster: the gear is a force and a torque in the site's frame."""
    position, rotation = kinematics.frame_of("site", site)
    wrench = wrench_at(position, rotation @ gear[:3], rotation @ gear[3:])
    return Transmission(0.0, kinematics.jacobian(kinematics.body_of("site", site), wrench[None])[0])


TRANSMISSIONS: dict[int, Callable[[Kinematics, int, np.ndarray], Transmission]] = {
    int(mujoco.mjtTrn.mjTRN_JOINT): _on_joint,
    int(mujoco.mjtTrn.mjTRN_TENDON): _on_tendon,
    int(mujoco.mjtTrn.mjTRN_SITE): _on_site,
}


def transmission(kinematics: Kinematics, actuator: int) -> Transmission:
    model = kinematics.model
    target, gear = model.actuator_trnid[actuator, 0], model.actuator_gear[actuator]
    return TRANSMISSIONS[model.actuator_trntype[actuator]](kinematics, target, gear)
