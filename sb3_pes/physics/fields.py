"""`MjData`'s derived fields, for the tasks that read them."""

from collections.abc import Callable

import numpy as np

from sb3_pes.physics.algebra import TINY, cross, linear_at, quaternion_product, vector
from sb3_pes.physics.forward import Forward
from sb3_pes.physics.inertia import body_inertia
from sb3_pes.physics.joints import Frame
from sb3_pes.physics.kinematics import Kinematics
from sb3_pes.physics.parameters import Parameters
from sb3_pes.physics.transmission import tendon


def subtree(model: Parameters, root: int) -> list[int]:
    members = [root]
    for body in range(root + 1, model.nbody):
        members += [body] * (model.body_parentid[body] in members)
    return members


def subtree_com(kinematics: Kinematics, root: int) -> np.ndarray:
    """From the kinematics' origin. MuJoCo divides by `body_subtreemass`, which doesn't follow an edit to a mass."""
    model = kinematics.model
    if model.real.body_subtreemass[root] < TINY:
        return kinematics.frame_of("body", root).position
    bodies = subtree(model, root)
    moment = sum(kinematics.frame_of("body", body).position * model.body_mass[body] for body in bodies)
    excess = sum(model.body_mass[bodies]) / model.body_subtreemass[root] - 1.0
    return moment * (1.0 / model.body_subtreemass[root]) + kinematics.origin * excess


def quaternion_of(kinematics: Kinematics, kind: str, index: int) -> np.ndarray:
    own = getattr(kinematics.model, "body_iquat" if kind == "body" else f"{kind}_quat")[index]
    return quaternion_product(kinematics.quaternion(kinematics.body_of(kind, index)), own)


def _centres(data: Forward) -> list[np.ndarray]:
    """For each body, the point that its `c` quantities are about [Programming: Coordinate frames and transformations]."""
    of_roots = {root: subtree_com(data.kinematics, root) for root in set(data.model.body_rootid.tolist())}
    return [of_roots[root] for root in data.model.body_rootid]


def _cvel(data: Forward) -> list[np.ndarray]:
    velocities = [data.kinematics.velocities[data.model.link_of(body)] for body in range(data.model.nbody)]
    return [
        np.concatenate([each[:3], linear_at(centre, each)]) for each, centre in zip(velocities, _centres(data), strict=True)
    ]


def _cinert(data: Forward) -> list[np.ndarray]:
    rows = [vector(*[0.0] * 10)]
    for body, centre in list(enumerate(_centres(data)))[1:]:
        mass, (position, rotation) = data.model.body_mass[body], data.kinematics.frame_of("body", body)
        matrix = body_inertia(mass, data.model.body_inertia[body], Frame(position - centre, rotation))
        rows.append(vector(*matrix[[0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]], *((position - centre) * mass), mass))
    return rows


def _cfrc_ext(data: Forward) -> list[np.ndarray]:
    wrenches = zip(data.external_wrenches(), _centres(data), strict=True)
    return [np.concatenate([wrench[:3] - cross(centre, wrench[3:]), wrench[3:]]) for wrench, centre in wrenches]


def _frames(data: Forward, kind: str) -> list[Frame]:
    return [data.kinematics.frame_of(kind, index) for index in range(getattr(data.model, f"n{kind}"))]


def _positions(data: Forward, frames: list[Frame]) -> list[np.ndarray]:
    return [frame.position + data.kinematics.origin for frame in frames]


def _tendons(data: Forward) -> list:
    return [tendon(data.kinematics, index) for index in range(data.model.ntendon)]


FIELDS: dict[str, Callable[[Forward], object]] = {
    "xpos": lambda data: _positions(data, data.kinematics.frames),
    "xmat": lambda data: [frame.rotation for frame in data.kinematics.frames],
    "xquat": lambda data: [data.kinematics.quaternion(body) for body in range(data.model.nbody)],
    "xipos": lambda data: _positions(data, _frames(data, "body")),
    "ximat": lambda data: [frame.rotation for frame in _frames(data, "body")],
    "geom_xpos": lambda data: _positions(data, _frames(data, "geom")),
    "geom_xmat": lambda data: [frame.rotation for frame in _frames(data, "geom")],
    "site_xpos": lambda data: _positions(data, _frames(data, "site")),
    "site_xmat": lambda data: [frame.rotation for frame in _frames(data, "site")],
    "subtree_com": lambda data: [
        subtree_com(data.kinematics, each) + data.kinematics.origin for each in range(data.model.nbody)
    ],
    "cinert": _cinert,
    "cvel": _cvel,
    "ten_length": lambda data: [each.length for each in _tendons(data)],
    "ten_velocity": lambda data: [each.moment @ data.state.qvel for each in _tendons(data)],
    "actuator_length": lambda data: data.actuation.actuator_length,
    "actuator_velocity": lambda data: data.actuation.actuator_velocity,
    "actuator_force": lambda data: data.actuation.actuator_force,
    "qfrc_actuator": lambda data: data.actuation.qfrc_actuator,
    "qfrc_bias": lambda data: data.kinematics.project(data.bias),
    "qfrc_constraint": lambda data: data.constraint_forces(),
    "qacc": lambda data: data.qacc,
    "cfrc_ext": _cfrc_ext,
}
# These are known only once the constraints are solved.
AFTER_THE_SOLVER = ("qfrc_constraint", "qacc", "cfrc_ext")
