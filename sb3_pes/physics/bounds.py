"""Proofs that two convex shapes don't touch, for the pairs that have no collider here.

Where no proof is found, MuJoCo takes the step, so these may fail but must never be wrong.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np
from scipy.spatial import ConvexHull, QhullError

from sb3_pes.jit.graph import Graph, Scalar
from sb3_pes.jit.scalars import both, clip, either, loop, maximum, negate, repeat, when, where
from sb3_pes.jit.tables import Catalog
from sb3_pes.physics.algebra import cross, norm, select, unit, vector, zeros
from sb3_pes.physics.colliders import BOX, CAPSULE, CYLINDER, ELLIPSOID, MESH, SPHERE, Geom

_MAX_VERTICES = 48
_MAX_GJK_PASSES = 12
# Shapes that are apart by less than this may touch as far as MuJoCo's own iteration can tell.
_SLACK = 1e-6


@functools.lru_cache(maxsize=256)
def _outer_polytope(vertex_bytes: bytes) -> np.ndarray:
    """Few vertices whose hull holds all those of a mesh: the most prominent ones, moved outwards as far as that takes."""
    points = np.frombuffer(vertex_bytes, np.float32).reshape(-1, 3).astype(float)
    corners = np.array(list(itertools.product(*zip(points.min(axis=0), points.max(axis=0), strict=True))))
    try:
        points = points[ConvexHull(points).vertices]
        chosen = np.unique((points @ (corners - corners.mean(axis=0)).T).argmax(axis=0))
        while len(points) > _MAX_VERTICES:
            faces = ConvexHull(points[chosen]).equations
            heights = points @ faces[:, :3].T + faces[:, 3]
            if len(chosen) == _MAX_VERTICES or heights.max() < 1e-9:
                centre = points[chosen].mean(axis=0)
                growth = (heights.max(axis=0) / -(faces[:, :3] @ centre + faces[:, 3])).max()
                return centre + (points[chosen] - centre) * (1 + max(growth, 0))
            chosen = np.append(chosen, heights.max(axis=1).argmax())
    except QhullError:  # it is flat
        return corners
    return points


class Shapes:
    """Each geom as the sum of a box, a ball, a disc, an ellipsoid and a polytope, of which most are empty."""

    def __init__(self, graph: Graph, model: mujoco.MjModel, geoms: Sequence[int]) -> None:
        self._graph, vertices, rows = graph, [np.zeros(3)], []
        for geom in geoms:
            kind, size, first = model.geom_type[geom], model.geom_size[geom], len(vertices)
            if kind == MESH:
                start, count = model.mesh_vertadr[model.geom_dataid[geom]], model.mesh_vertnum[model.geom_dataid[geom]]
                vertices += list(_outer_polytope(model.mesh_vert[start : start + count].tobytes()))
            ball = size[0] * (kind in (SPHERE, CAPSULE))
            box = size * (kind == BOX) + np.array([0, 0, size[1]]) * (kind in (CAPSULE, CYLINDER))
            parts = {"ball": ball, "box": box, "disc": size[0] * (kind == CYLINDER), "ellipsoid": size * (kind == ELLIPSOID)}
            bounding = {"centre": model.geom_aabb[geom, :3], "half": box if ball else model.geom_aabb[geom, 3:]}
            rows.append(parts | bounding | {"first": first, "count": len(vertices) - first})
        self.catalog, self._vertices = Catalog(graph, rows), Catalog(graph, [{"at": each} for each in vertices])

    def _farthest(self, geom: Geom, shape: Any, direction: np.ndarray) -> np.ndarray:
        """The support point of the shape without its ball."""
        local = direction @ geom.rotation

        def compare(index: Scalar, best: np.ndarray, height: Scalar) -> list[Any]:
            vertex = self._vertices[shape.first + index].at
            return [select(vertex @ local > height, vertex, best), maximum(vertex @ local, height)]

        point = repeat(self._graph, shape.count, compare, [zeros(3), -1e30])[0]
        point = point + shape.box * vector(*(where(each < 0.0, -1.0, 1.0) for each in local))
        point = point + vector(*unit(local[:2]), 0.0) * shape.disc + unit(shape.ellipsoid * local) * shape.ellipsoid
        return geom.position + geom.rotation @ point

    def may_touch_plane(self, plane: Geom, geom: Geom, shape: Any, margin: Scalar) -> Scalar:
        normal, clearance = plane.axis, shape.ball + margin + _SLACK
        centre = geom.position + geom.rotation @ shape.centre
        is_near = (centre - plane.position) @ normal - abs(normal @ geom.rotation) @ shape.half < clearance
        [height] = when(is_near, lambda: [(self._farthest(geom, shape, -normal) - plane.position) @ normal], [0.0])
        return both(is_near, height < clearance)

    def may_touch(self, geoms: tuple[Geom, Geom], shapes: tuple[Any, Any], margin: Scalar) -> Scalar:
        """First by the faces of their bounding boxes, then by their own shapes."""
        clearance = shapes[0].ball + shapes[1].ball + margin + _SLACK
        centres = [geom.position + geom.rotation @ shape.centre for geom, shape in zip(geoms, shapes, strict=True)]
        between, overlap = centres[0] - centres[1], abs(geoms[0].rotation.T @ geoms[1].rotation)
        gaps = [
            *(abs(between @ geoms[0].rotation) - shapes[0].half - overlap @ shapes[1].half),
            *(abs(between @ geoms[1].rotation) - shapes[1].half - shapes[0].half @ overlap),
        ]
        is_near = functools.reduce(maximum, gaps) < clearance
        [is_apart] = when(is_near, lambda: [self._are_apart(geoms, shapes, between, clearance, is_near)], [0.0])
        return both(is_near, negate(is_apart))

    def _are_apart(
        self, geoms: tuple[Geom, Geom], shapes: Any, between: np.ndarray, clearance: Scalar, asked: Scalar
    ) -> Scalar:
        """GJK: walk through the shapes' difference towards the origin, until a plane shows that it stays away."""

        def walk(passes: Scalar, nearest: np.ndarray, simplex: np.ndarray, going: Scalar, found: Scalar) -> Any:
            direction = unit(nearest)
            newest = self._farthest(geoms[0], shapes[0], -direction) - self._farthest(geoms[1], shapes[1], direction)
            found = either(found, both(going, newest @ direction > clearance))
            closer, simplex = _nearest_with(newest, select(passes < 1, newest, simplex))
            is_closer = both(either(passes < 1, closer @ closer < nearest @ nearest), norm(closer) > clearance)
            going = both(both(going, negate(found)), both(is_closer, passes < _MAX_GJK_PASSES))
            return [closer, simplex, going, found], going

        return loop(walk, [between, zeros(3, 3), asked, False], self._graph)[3]


def _nearest_with(newest: np.ndarray, simplex: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of the triangles that `newest` makes with two of the simplex's points: the nearest point to 0, and its triangle."""
    options = []
    for first, second in zip(simplex, np.roll(simplex, 1, axis=0), strict=True):
        edge, other = first - newest, second - newest
        on_edge = newest + edge * clip(-(newest @ edge) / maximum(edge @ edge, 1e-30), 0.0, 1.0)
        normal = cross(edge, other)
        area = maximum(normal @ normal, 1e-30)
        shares = cross(other, newest) @ normal, cross(newest, edge) @ normal
        is_inside = both(both(shares[0] > 0.0, shares[1] > 0.0), shares[0] + shares[1] < area)
        point = select(is_inside, normal * ((normal @ newest) / area), on_edge)
        options.append(np.array([point, newest, first, second]))
    best = functools.reduce(lambda a, b: select(a[0] @ a[0] < b[0] @ b[0], a, b), options)
    return best[0], best[1:]
