"""Contacts between two shapes, in one table keyed by their types [Computation: Pair-wise colliders]."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import mujoco
import numpy as np

from sb3_pes.jit.graph import Graph, Node, Scalar
from sb3_pes.jit.scalars import both, clip, either, loop, maximum, minimum, negate, when, where
from sb3_pes.physics.algebra import TINY, cross, norm, select, unit, vector

PLANE, HFIELD, SPHERE, CAPSULE, ELLIPSOID, CYLINDER, BOX, MESH = (
    int(getattr(mujoco.mjtGeom, f"mjGEOM_{name}"))
    for name in ("PLANE", "HFIELD", "SPHERE", "CAPSULE", "ELLIPSOID", "CYLINDER", "BOX", "MESH")
)
# Between centres this close, rounding decides the normal.
_COINCIDENT = 1e-7
_ABSENT = 1e6
# The sines below which MuJoCo takes two capsules for parallel, and an axis for upright on a plane.
_PARALLEL, UPRIGHT = 1e-4, 2e-6


class Geom(NamedTuple):
    position: np.ndarray
    rotation: np.ndarray
    size: np.ndarray

    @property
    def axis(self) -> np.ndarray:
        return self.rotation[:, 2]


class Touch(NamedTuple):
    """A point of contact, if `distance` is below the pair's margin."""

    distance: Scalar
    position: np.ndarray  # midway between the surfaces
    normal: np.ndarray  # from the first shape to the second
    tangent: np.ndarray | None = None  # what the first direction of friction is made from, if not the default
    is_doubtful: Scalar = False  # whether MuJoCo might find something else, and had better take the step

    def only_if(self, condition: Scalar) -> Touch:
        return self._replace(distance=where(condition, self.distance, _ABSENT))


def _on_plane(plane: Geom, point: np.ndarray, radius: Scalar = 0.0) -> Touch:
    distance = (point - plane.position) @ plane.axis - radius
    return Touch(distance, point - plane.axis * (radius + distance * 0.5), plane.axis)


def _plane_sphere(plane: Geom, sphere: Geom, margin: Scalar) -> list[Touch]:
    return [_on_plane(plane, sphere.position, sphere.size[0])]


def _plane_capsule(plane: Geom, capsule: Geom, margin: Scalar) -> list[Touch]:
    half = capsule.axis * capsule.size[1]
    ends = (_on_plane(plane, capsule.position + end, capsule.size[0]) for end in (half, -half))
    return [end._replace(tangent=capsule.axis) for end in ends]


def _plane_ellipsoid(plane: Geom, ellipsoid: Geom, margin: Scalar) -> list[Touch]:
    lowest = unit(ellipsoid.size * (plane.axis @ ellipsoid.rotation)) * -ellipsoid.size
    return [_on_plane(plane, ellipsoid.position + ellipsoid.rotation @ lowest)]


def _plane_box(plane: Geom, box: Geom, margin: Scalar) -> list[Touch]:
    """Of each two opposite corners, the lower."""
    x, y, z = (box.rotation * box.size).T
    corners = z + x + y, z + x - y, z - x + y, z - x - y
    return [_on_plane(plane, box.position + corner * where(corner @ plane.axis > 0.0, -1.0, 1.0)) for corner in corners]


def _plane_cylinder(plane: Geom, cylinder: Geom, margin: Scalar) -> list[Touch]:
    """The lowest point of each rim, and two more that make a triangle on the lower one."""
    down = cylinder.axis * where(cylinder.axis @ plane.axis > 0.0, -1.0, 1.0)
    slope = down * (down @ plane.axis) - plane.axis
    radial = select(slope @ slope >= UPRIGHT**2, unit(slope), cylinder.rotation[:, 0]) * cylinder.size[0]
    sideways, half = unit(cross(radial, down)) * (cylinder.size[0] * math.sqrt(3) / 2), down * cylinder.size[1]
    offsets = half + radial, radial - half, half - radial * 0.5 + sideways, half - radial * 0.5 - sideways
    return [_on_plane(plane, cylinder.position + offset) for offset in offsets]


def _balls(first: np.ndarray, first_radius: Scalar, second: np.ndarray, second_radius: Scalar) -> Touch:
    separation, normal = norm(second - first), unit(second - first)
    distance = separation - first_radius - second_radius
    return Touch(distance, first + normal * (first_radius + distance * 0.5), normal, is_doubtful=separation < _COINCIDENT)


def _nearest_on_axis(capsule: Geom, point: np.ndarray) -> np.ndarray:
    return capsule.position + capsule.axis * clip((point - capsule.position) @ capsule.axis, -capsule.size[1], capsule.size[1])


def _nearest_in_box(box: Geom, point: np.ndarray) -> np.ndarray:
    local = (point - box.position) @ box.rotation
    return box.position + box.rotation @ vector(*map(clip, local, -box.size, box.size, strict=True))


def _nearest_in_cylinder(cylinder: Geom, point: np.ndarray) -> np.ndarray:
    offset = point - cylinder.position
    radial = offset - cylinder.axis * (offset @ cylinder.axis)
    return _nearest_on_axis(cylinder, point) + radial * minimum(cylinder.size[0] / norm(radial), 1.0)


def _sphere_sphere(first: Geom, second: Geom, margin: Scalar) -> list[Touch]:
    return [_balls(first.position, first.size[0], second.position, second.size[0])]


def _sphere_capsule(sphere: Geom, capsule: Geom, margin: Scalar) -> list[Touch]:
    return [_balls(sphere.position, sphere.size[0], _nearest_on_axis(capsule, sphere.position), capsule.size[0])]


def _sphere_cylinder(sphere: Geom, cylinder: Geom, margin: Scalar) -> list[Touch]:
    return [_balls(sphere.position, sphere.size[0], _nearest_in_cylinder(cylinder, sphere.position), 0.0)]


def _sphere_box(sphere: Geom, box: Geom, margin: Scalar) -> list[Touch]:
    return [_balls(sphere.position, sphere.size[0], _nearest_in_box(box, sphere.position), 0.0)]


def _numbers(touch: Touch) -> np.ndarray:
    return vector(touch.distance, *touch.position, *touch.normal, where(touch.is_doubtful, 1.0, 0.0))


def _touch(numbers: np.ndarray) -> Touch:
    return Touch(numbers[0], numbers[1:4], numbers[4:7], is_doubtful=numbers[7] > 0.0)


def _parallel_capsules(first: Geom, second: Geom) -> list[np.ndarray]:
    """A contact at each end of the stretch along which they lie side by side."""
    contacts = []
    for sign in (1.0, -1.0):
        end = second.position + second.axis * (second.size[1] * sign)
        on_first, sticks_out = _nearest_on_axis(first, end), abs((end - first.position) @ first.axis) > first.size[1]
        on_second = select(sticks_out, _nearest_on_axis(second, on_first), end)
        contacts.append(_numbers(_balls(on_first, first.size[0], on_second, second.size[0])))
    return contacts


def _capsule_capsule(first: Geom, second: Geom, margin: Scalar) -> list[Touch]:
    half_first, half_second, between = first.size[1], second.size[1], second.position - first.position
    cosine, on_first, on_second = first.axis @ second.axis, first.axis @ between, -(second.axis @ between)
    squared_sine = 1.0 - cosine * cosine
    along_first = clip((on_first + cosine * on_second) / maximum(squared_sine, TINY), -half_first, half_first)
    along_second = clip(on_second + cosine * along_first, -half_second, half_second)
    along_first = clip(on_first + cosine * along_second, -half_first, half_first)
    nearest = first.position + first.axis * along_first, second.position + second.axis * along_second
    crossing = _balls(nearest[0], first.size[0], nearest[1], second.size[0])
    is_parallel, usual = squared_sine < _PARALLEL**2, [_numbers(crossing), _numbers(crossing.only_if(False))]
    unusual = when(is_parallel, lambda: select(is_parallel, _parallel_capsules(first, second), usual), usual)
    return [_touch(numbers) for numbers in unusual]


def _graph_of(*geoms: Geom) -> Graph:
    return next(each.graph for geom in geoms for each in (*geom.position, *geom.axis) if type(each) is Node)


def _capsule_cylinder(capsule: Geom, cylinder: Geom, margin: Scalar) -> list[Touch]:
    """The distance is convex along the capsule's axis, so bisection finds its least."""

    def nearest(along: Scalar) -> tuple[np.ndarray, np.ndarray]:
        centre = capsule.position + capsule.axis * along
        return centre, _nearest_in_cylinder(cylinder, centre)

    def halve(passes: Scalar, along: Scalar, reach: Scalar) -> tuple[list[Any], Scalar]:
        centre, point = nearest(along)
        could_touch = norm(point - centre) - reach * 2.0 < capsule.size[0] + margin
        step = where(could_touch, where((point - centre) @ capsule.axis > 0.0, reach, -reach), 0.0)
        return [along + step, reach * 0.5], both(could_touch, passes < 45)

    along, _ = loop(halve, [0.0, capsule.size[1] * 0.5], _graph_of(capsule, cylinder))
    centre, point = nearest(along)
    touch = _balls(centre, capsule.size[0], point, 0.0)
    # Along the cylinder's side or across its end, MuJoCo makes two contacts.
    is_flush = abs(touch.normal @ capsule.axis) < 0.01
    is_on_rim = both(abs(capsule.axis @ cylinder.axis) < 0.9999, abs(touch.normal @ cylinder.axis) < 0.9999)
    return [touch._replace(is_doubtful=either(touch.is_doubtful, both(is_flush, negate(is_on_rim))))]


class Collider(NamedTuple):
    function: Callable[[Geom, Geom, Scalar], list[Touch]]
    max_contacts: int


COLLIDERS = {
    (PLANE, SPHERE): Collider(_plane_sphere, 1),
    (PLANE, CAPSULE): Collider(_plane_capsule, 2),
    (PLANE, ELLIPSOID): Collider(_plane_ellipsoid, 1),
    (PLANE, CYLINDER): Collider(_plane_cylinder, 4),
    (PLANE, BOX): Collider(_plane_box, 4),
    (SPHERE, SPHERE): Collider(_sphere_sphere, 1),
    (SPHERE, CAPSULE): Collider(_sphere_capsule, 1),
    (SPHERE, CYLINDER): Collider(_sphere_cylinder, 1),
    (SPHERE, BOX): Collider(_sphere_box, 1),
    (CAPSULE, CAPSULE): Collider(_capsule_capsule, 2),
    (CAPSULE, CYLINDER): Collider(_capsule_cylinder, 1),
}
