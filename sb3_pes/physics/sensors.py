"""`mj_sensorPos`, `mj_sensorVel` and `mj_sensorAcc` [XML reference: sensor]."""

from collections.abc import Callable, Collection
from functools import cached_property
from typing import Any, NamedTuple

import mujoco
import numpy as np

from sb3_pes.jit.graph import Scalar
from sb3_pes.jit.scalars import both, clip, maximum, minimum, where
from sb3_pes.physics import passive
from sb3_pes.physics.algebra import conjugate, cross, cross_force, eye, linear_at, quaternion_product, unit, vector, zeros
from sb3_pes.physics.colliders import BOX, CAPSULE, ELLIPSOID, SPHERE
from sb3_pes.physics.constraints import Block
from sb3_pes.physics.fields import quaternion_of, subtree, subtree_com
from sb3_pes.physics.forward import Forward, side_of
from sb3_pes.physics.inertia import body_inertia
from sb3_pes.physics.joints import addresses
from sb3_pes.physics.parameters import is_on
from sb3_pes.physics.transmission import tendon

OBJECTS = {int(getattr(mujoco.mjtObj, f"mjOBJ_{name.upper()}")): name for name in ("body", "xbody", "geom", "site")}


class Mount(NamedTuple):
    """A frame that a sensor measures, or measures from. Its vectors are in the world's axes."""

    body: int
    position: np.ndarray
    rotation: np.ndarray
    quaternion: np.ndarray
    spin: np.ndarray
    velocity: np.ndarray


class Readings:
    """What sensors share, computed when the first of them needs it."""

    def __init__(self, data: Forward) -> None:
        self.data, self.model, self.kinematics = data, data.model, data.kinematics

    def mount(self, object_type: int, index: int) -> Mount:
        kinematics = self.kinematics
        if index < 0:
            return Mount(0, -kinematics.origin, eye(3), vector(1.0, 0.0, 0.0, 0.0), zeros(3), zeros(3))
        if (kind := OBJECTS[object_type]) == "xbody":
            body, frame, quaternion = index, kinematics.frames[index], kinematics.quaternion(index)
        else:
            body, frame, quaternion = (
                kinematics.body_of(kind, index),
                kinematics.frame_of(kind, index),
                quaternion_of(kinematics, kind, index),
            )
        motion = kinematics.velocities[self.model.link_of(body)]
        return Mount(body, *frame, quaternion, motion[:3], linear_at(frame.position, motion))

    @cached_property
    def cacc(self) -> list[np.ndarray]:
        """By link, and as an accelerometer feels it: at rest it reads gravity upwards."""
        lift = np.concatenate([zeros(3), -passive.gravity(self.model)])
        motions = zip(self.kinematics.motions(self.data.qacc), self.kinematics.bias_accelerations, strict=True)
        return [own + bias + lift for own, bias in motions]

    @cached_property
    def _external_wrenches(self) -> np.ndarray:
        return self.data.external_wrenches()

    def inertia(self, body: int) -> np.ndarray:
        return body_inertia(self.model.body_mass[body], self.model.body_inertia[body], self.kinematics.frame_of("body", body))

    def momentum(self, root: int) -> np.ndarray:
        bodies = subtree(self.model, root)
        return sum((self.inertia(body) @ self.kinematics.velocities[self.model.link_of(body)] for body in bodies), zeros(6))

    def cfrc_int(self, root: int) -> np.ndarray:
        """What a body's parent does to it."""
        total = zeros(6)
        for body in subtree(self.model, root):
            link, inertia = self.model.link_of(body), self.inertia(body)
            velocity = self.kinematics.velocities[link]
            total = (
                total + inertia @ self.cacc[link] + cross_force(velocity, inertia @ velocity) - self._external_wrenches[body]
            )
        return total

    def acceleration(self, mount: Mount) -> np.ndarray:
        return linear_at(mount.position, self.cacc[self.model.link_of(mount.body)]) + cross(mount.spin, mount.velocity)


def _ray_meets_box(start: np.ndarray, direction: np.ndarray, size: np.ndarray) -> Scalar:
    enters, leaves = 0.0, np.inf
    for position, slope, half in zip(start, direction, size, strict=True):
        rate = 1.0 / where(abs(slope) < 1e-12, 1e-12, slope)
        crossings = (-half - position) * rate, (half - position) * rate
        enters, leaves = maximum(enters, minimum(*crossings)), minimum(maximum(*crossings), leaves)
    return enters <= leaves


def _ray_meets_capsule(start: np.ndarray, direction: np.ndarray, size: np.ndarray) -> Scalar:
    along_ray = maximum(-(start[:2] @ direction[:2]) / maximum(direction[:2] @ direction[:2], 1e-30), 0.0)
    offset = start - vector(0.0, 0.0, clip(start[2] + direction[2] * along_ray, -size[1], size[1]))
    nearest = start + direction * maximum(-(offset @ direction) / (direction @ direction), 0.0)
    offset = nearest - vector(0.0, 0.0, clip(nearest[2], -size[1], size[1]))
    return offset @ offset <= size[0] * size[0]


TOUCH_ZONES: dict[int, Callable[[np.ndarray, np.ndarray, np.ndarray], Scalar]] = {
    BOX: _ray_meets_box,
    CAPSULE: _ray_meets_capsule,
    SPHERE: lambda start, direction, size: _ray_meets_capsule(start, direction, vector(size[0], 0.0)),
    ELLIPSOID: lambda start, direction, size: _ray_meets_capsule(start / size, direction / size, vector(1.0, 0.0)),
}


def _touch(readings: Readings, site: int) -> np.ndarray:
    """The normal forces of the contacts whose outward ray meets the site."""
    model, zone = readings.model, readings.mount(int(mujoco.mjtObj.mjOBJ_SITE), site)

    def pressure(block: Block, forces: np.ndarray) -> np.ndarray:
        side = side_of(block, zone.body)
        start, outwards = block.contact.position - zone.position, block.contact.wrenches[0, 3:] * where(side > 0.0, -1.0, 1.0)
        is_in_zone = TOUCH_ZONES[model.site_type[site]](start @ zone.rotation, outwards @ zone.rotation, model.site_size[site])
        return vector(where(both(side, is_in_zone), forces[0], 0.0))

    return readings.data.sum_over_contacts(pressure, zeros(1))


def _torque(readings: Readings, mount: Mount, _: Mount) -> np.ndarray:
    wrench = readings.cfrc_int(mount.body)
    return (wrench[:3] - cross(mount.position, wrench[3:])) @ mount.rotation


def _relative_velocity(readings: Readings, mount: Mount, base: Mount) -> np.ndarray:
    return (mount.velocity - base.velocity - cross(base.spin, mount.position - base.position)) @ base.rotation


def _angular_momentum(readings: Readings, body: int) -> np.ndarray:
    momentum = readings.momentum(body)
    return momentum[:3] - cross(subtree_com(readings.kinematics, body), momentum[3:])


# From the sensor's frame and its reference frame.
ON_FRAMES: dict[str, Callable[[Readings, Mount, Mount], np.ndarray]] = {
    "framepos": lambda r, mount, base: (mount.position - base.position) @ base.rotation,
    "framequat": lambda r, mount, base: quaternion_product(conjugate(base.quaternion), mount.quaternion),
    "framexaxis": lambda r, mount, base: mount.rotation[:, 0] @ base.rotation,
    "frameyaxis": lambda r, mount, base: mount.rotation[:, 1] @ base.rotation,
    "framezaxis": lambda r, mount, base: mount.rotation[:, 2] @ base.rotation,
    "framelinvel": _relative_velocity,
    "frameangvel": lambda r, mount, base: (mount.spin - base.spin) @ base.rotation,
    "framelinacc": lambda r, mount, _: r.acceleration(mount),
    "frameangacc": lambda r, mount, _: r.cacc[r.model.link_of(mount.body)][:3],
    "gyro": lambda r, mount, _: mount.spin @ mount.rotation,
    "velocimeter": lambda r, mount, _: mount.velocity @ mount.rotation,
    "accelerometer": lambda r, mount, _: r.acceleration(mount) @ mount.rotation,
    "magnetometer": lambda r, mount, _: r.model.opt.magnetic @ mount.rotation,
    "force": lambda r, mount, _: r.cfrc_int(mount.body)[3:] @ mount.rotation,
    "torque": _torque,
}
# From the index of the sensor's object.
ON_OBJECTS: dict[str, Callable[[Readings, int], Any]] = {
    "jointpos": lambda r, joint: r.data.state.qpos[addresses(r.model, joint)[0]],
    "jointvel": lambda r, joint: r.data.state.qvel[addresses(r.model, joint)[1]],
    "jointactfrc": lambda r, joint: r.data.actuation.qfrc_actuator[addresses(r.model, joint)[1]],
    "ballquat": lambda r, joint: unit(r.data.state.qpos[addresses(r.model, joint)[0]]),
    "ballangvel": lambda r, joint: r.data.state.qvel[addresses(r.model, joint)[1]],
    "tendonpos": lambda r, index: tendon(r.kinematics, index).length,
    "tendonvel": lambda r, index: tendon(r.kinematics, index).moment @ r.data.state.qvel,
    "actuatorpos": lambda r, index: r.data.actuation.actuator_length[index],
    "actuatorvel": lambda r, index: r.data.actuation.actuator_velocity[index],
    "actuatorfrc": lambda r, index: r.data.actuation.actuator_force[index],
    "subtreecom": lambda r, body: subtree_com(r.kinematics, body) + r.kinematics.origin,
    "subtreelinvel": lambda r, body: r.momentum(body)[3:] / r.model.body_subtreemass[body],
    "subtreeangmom": _angular_momentum,
    "touch": _touch,
    "clock": lambda r, _: r.data.state.time,
}


def type_name(model: Any, sensor: int) -> str:
    return mujoco.mjtSensor(model.sensor_type[sensor]).name.removeprefix("mjSENS_").lower()


def call_post_constraint(model: mujoco.MjModel) -> bool:
    """Whether the model's sensors make MuJoCo fill `cfrc_ext` by itself."""
    names = {type_name(model, sensor) for sensor in range(model.nsensor)}
    return is_on(model, "sensor") and bool(names & {"accelerometer", "force", "torque", "framelinacc", "frameangacc"})


def sensordata(data: Forward, sensors: Collection[int]) -> np.ndarray:
    """Zero for the other sensors."""
    model, readings, values = data.model, Readings(data), zeros(data.model.nsensordata)
    for sensor in sensors:
        name, index = type_name(model, sensor), int(model.sensor_objid[sensor])
        if name in ON_FRAMES:
            base = readings.mount(model.sensor_reftype[sensor], model.sensor_refid[sensor])
            value = ON_FRAMES[name](readings, readings.mount(model.sensor_objtype[sensor], index), base)
        else:
            value = np.ravel(ON_OBJECTS[name](readings, index))
        if (cutoff := model.sensor_cutoff[sensor]) > 0:
            value = vector(*(clip(each, -cutoff, cutoff) for each in value))
        values[model.sensor_adr[sensor] : model.sensor_adr[sensor] + len(value)] = value
    return values
