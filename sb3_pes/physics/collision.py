"""The loops over pairs of geoms: `mj_collision` [Computation: Collision detection].

The lanes go through the pairs together, and skip what none of them is near.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sb3_pes.jit.graph import Graph, Scalar
from sb3_pes.jit.scalars import both, either, repeat, when, where
from sb3_pes.jit.tables import AnyLaneList, Catalog
from sb3_pes.physics.algebra import quaternion_matrix, vector
from sb3_pes.physics.bounds import Shapes
from sb3_pes.physics.colliders import COLLIDERS, PLANE, Geom, Touch
from sb3_pes.physics.kinematics import Kinematics
from sb3_pes.physics.pairs import Pair

type Visit = Callable[[Any, Geom, Geom, Scalar], Scalar]  # from a pair's row, its geoms and who is near, to who is in doubt


class _Side:
    """The geoms that are first, or second, in some pairs."""

    def __init__(self, graph: Graph, kinematics: Kinematics, geoms: Sequence[int]) -> None:
        model, self.geoms = kinematics.model, sorted(set(geoms))
        bodies = sorted({int(model.geom_bodyid[geom]) for geom in self.geoms})
        rows = [
            {
                "position": kinematics.frames[model.geom_bodyid[geom]].point(model.local_frame("geom", geom)[0]),
                "rotation": quaternion_matrix(model.local_frame("geom", geom)[1]),
                "body": bodies.index(model.geom_bodyid[geom]),
                "size": model.geom_size[geom],
            }
            for geom in self.geoms
        ]
        self._geoms = Catalog(graph, rows)
        self._bodies = Catalog(graph, [{"rotation": kinematics.frames[body].rotation} for body in bodies])

    def __getitem__(self, index: Scalar) -> Geom:
        row = self._geoms[index]
        return Geom(row.position, self._bodies[row.body].rotation @ row.rotation, row.size)


class _Sweep:
    """Pairs of which all or none begin with a plane."""

    def __init__(self, graph: Graph, kinematics: Kinematics, pairs: dict[int, Pair]) -> None:
        self._graph, self.has_planes = graph, next(iter(pairs.values())).shapes[0] == PLANE
        self.sides = [_Side(graph, kinematics, [pair.geoms[end] for pair in pairs.values()]) for end in (0, 1)]
        rows = [
            {
                "number": number,
                "places": [side.geoms.index(geom) for side, geom in zip(self.sides, pair.geoms, strict=True)],
                "margin": pair.margin,
                "reach": sum(kinematics.model.geom_rbound[list(pair.geoms)]) + pair.margin,
            }
            for number, pair in pairs.items()
        ]
        self._pairs = Catalog(graph, rows)

    def run(self, visit: Visit, doubt: Scalar) -> Scalar:
        """Visit the pairs whose bounding spheres meet [Computation: Selection]."""

        def geoms_of(row: Any) -> list[Geom]:
            return [side[place] for side, place in zip(self.sides, row.places, strict=True)]

        def test(index: Scalar, doubt: Scalar) -> list[Scalar]:
            row = self._pairs[index]
            first, second = geoms_of(row)
            between = second.position - first.position
            is_near = between @ first.axis < row.reach if self.has_planes else between @ between < row.reach * row.reach

            def look_closer() -> list[Scalar]:
                return [either(doubt, visit(row, *geoms_of(row), is_near))]  # type: ignore[call-arg]

            return when(is_near, look_closer, [doubt])

        return repeat(self._graph, len(self._pairs), test, [doubt])[0]


def _grouped(pairs: Sequence[Pair], key: Callable[[Pair], Any]) -> list[dict[int, Pair]]:
    numbered = sorted(enumerate(pairs), key=lambda entry: key(entry[1]))
    return [dict(group) for _, group in itertools.groupby(numbered, lambda entry: key(entry[1]))]


def _default_tangent(normal: np.ndarray) -> np.ndarray:
    """`mju_makeFrame`"""
    uses_y = abs(normal[1]) < 0.5
    return vector(0.0, where(uses_y, 1.0, 0.0), where(uses_y, 0.0, 1.0))


def find_contacts(graph: Graph, kinematics: Kinematics, pairs: Sequence[Pair]) -> tuple[AnyLaneList, Scalar]:
    """The points at which compiled pairs touch in any lane, and whether MuJoCo might find others."""
    found, doubt = AnyLaneList(graph, sum(COLLIDERS[pair.shapes].max_contacts for pair in pairs)), False

    def note(row: Any, touch: Touch, is_near: Scalar) -> Scalar:
        touches = both(is_near, touch.distance < row.margin)
        tangent = _default_tangent(touch.normal) if touch.tangent is None else touch.tangent
        fields = {
            "position": touch.position,
            "normal": touch.normal,
            "tangent": tangent,
            "residual": touch.distance - row.margin,
        }
        when(touches, lambda: found.append(pair=row.number, touches=touches, **fields))
        return both(touches, touch.is_doubtful)

    for group in _grouped(pairs, lambda pair: pair.shapes):
        collider = COLLIDERS[next(iter(group.values())).shapes].function

        def collide(row: Any, first: Geom, second: Geom, is_near: Scalar, collider: Any = collider) -> Scalar:
            doubt = False
            for touch in collider(first, second, row.margin):
                doubt = either(doubt, note(row, touch, is_near))
            return doubt

        doubt = _Sweep(graph, kinematics, group).run(collide, doubt)
    return found, doubt


def may_touch(graph: Graph, kinematics: Kinematics, pairs: Sequence[Pair]) -> Scalar:
    """Whether any of the pairs that aren't compiled might."""
    doubt = False
    for group in _grouped(pairs, lambda pair: pair.shapes[0] == PLANE):
        sweep = _Sweep(graph, kinematics, group)
        shapes = Shapes(graph, kinematics.model.real, [*sweep.sides[0].geoms, *sweep.sides[1].geoms])

        def bound(
            row: Any, first: Geom, second: Geom, is_near: Scalar, sweep: _Sweep = sweep, shapes: Shapes = shapes
        ) -> Scalar:
            parts = shapes.catalog[row.places[0]], shapes.catalog[row.places[1] + len(sweep.sides[0].geoms)]
            if sweep.has_planes:
                return both(is_near, shapes.may_touch_plane(first, second, parts[1], row.margin))
            return both(is_near, shapes.may_touch((first, second), parts, row.margin))

        doubt = sweep.run(bound, doubt)
    return doubt
