"""From points of contact to constraints: `mj_instantiateContact` [Computation: Contact]."""

from collections.abc import Callable, Sequence
from typing import Any

import mujoco
import numpy as np

from sb3_pes.jit.graph import Graph, Scalar, cast
from sb3_pes.jit.scalars import both, either, equal, loop, repeat, sqrt, when, where
from sb3_pes.jit.tables import Catalog, Table
from sb3_pes.physics import laws
from sb3_pes.physics.algebra import cross, eye, select, unit, vector, wrench_at, zeros
from sb3_pes.physics.colliders import UPRIGHT
from sb3_pes.physics.collision import find_contacts
from sb3_pes.physics.constraints import Block
from sb3_pes.physics.kinematics import Kinematics
from sb3_pes.physics.pairs import Pair, contact_parameters

# With more contacts than this between moving links, MuJoCo takes the step.
MAX_BETWEEN_LINKS = 16


def _wrenches(point: Any, condim: int) -> np.ndarray:
    """What a unit of each row does to the second body (`mju_makeFrame`)."""
    wanted, along_x, along_y = (each - point.normal * (each @ point.normal) for each in (point.tangent, *eye(3)[:2]))
    fallback = select(along_x @ along_x >= UPRIGHT**2, along_x, along_y)
    tangent = unit(select(wanted @ wanted >= UPRIGHT**2, wanted, fallback))
    axes = point.normal, tangent, cross(point.normal, tangent)
    rows = [*(wrench_at(point.position, axis) for axis in axes), *(np.concatenate([axis, zeros(3)]) for axis in axes)]
    return np.array(rows[:condim])


class Contacts:
    """Those of some pairs that have one `condim`, and that are all against the world or all between moving links.

    :param links: those that can touch the world
    """

    def __init__(self, graph: Graph, kinematics: Kinematics, pairs: Sequence[Pair], links: list[int]) -> None:
        self._graph, self._kinematics, self._links = graph, kinematics, links
        self.condim, self.is_on_world = pairs[0].condim, pairs[0].is_on_world
        self._is_elliptic = kinematics.model.opt.cone == mujoco.mjtCone.mjCONE_ELLIPTIC
        self._pairs = Catalog(graph, [self._describe(pair) for pair in pairs])
        self._found, self.doubt = find_contacts(graph, kinematics, pairs)
        if self.is_on_world:
            self._rows, self._count = self._found.rows, self._found.count
            self._velocities = Catalog(graph, [{"of_link": kinematics.velocities[link]} for link in links])
            repeat(graph, self._count, self._prepare_on_world, [])
        else:
            self._rows = Table(graph, MAX_BETWEEN_LINKS, changes=True)
            count, self.doubt = repeat(graph, self._found.count, self._prepare_between_links, [0.0, self.doubt])
            self._count = cast(count, int)

    def _describe(self, pair: Pair) -> dict[str, Any]:
        model = self._kinematics.model
        row = contact_parameters(model, pair) | {"bodies": [float(model.geom_bodyid[geom]) for geom in pair.geoms]}
        if self.is_on_world:
            return row | {"link": self._links.index(max(pair.links)), "sign": 1.0 if pair.links[1] >= 0 else -1.0}
        first, second = (np.isin(range(model.nv), model.dofs_above(link)) for link in pair.links)
        return row | {"signs": second.astype(float) - first}

    def _soften(self, pair: Any, point: Any, speeds: np.ndarray) -> dict[str, Any]:
        """`mj_makeImpedance`"""
        d, inverse_mass = laws.impedance(pair, point.residual), pair.inverse_mass
        if self.condim > 1 and not self._is_elliptic:
            mu = pair.friction[0]
            inverse_mass *= 2.0 * mu * mu * (1.0 + mu * mu) / self._kinematics.model.opt.impratio
        aref = vector(laws.reference(pair, d, point.residual, speeds[0]), *(speeds[1:] * -pair.friction_damping))
        return {"weight": where(point.touches, laws.weight_of(d, inverse_mass), 0.0), "aref": aref}

    def _prepare_on_world(self, index: Scalar) -> list[Scalar]:
        point = self._found.rows.get(index)
        pair = self._pairs[point.pair]
        jacobian = _wrenches(point, self.condim) * pair.sign
        self._rows.put(index, jacobian=jacobian, **self._soften(pair, point, jacobian @ self._velocities[pair.link].of_link))
        return []

    def _prepare_between_links(self, index: Scalar, count: Scalar, doubt: Scalar) -> list[Scalar]:
        """Each lane packs its own contacts together, since every row of this kind costs a solve."""
        point = self._found.rows.get(index)
        pair, wrenches = self._pairs[point.pair], _wrenches(point, self.condim)
        jacobian = (wrenches @ self._kinematics.cdof.T) * pair.signs
        fields = {"jacobian": jacobian, "wrenches": wrenches, "position": point.position, "bodies": pair.bodies}
        fields |= {"friction": pair.friction, **self._soften(pair, point, jacobian @ self._kinematics.state.qvel)}
        # What is the same for all pairs needs no memory.
        self._shared = {name: np.asarray(value, object) for name, value in fields.items()}
        fits = both(point.touches, count < MAX_BETWEEN_LINKS)
        when(fits, lambda: self._pack(fields, count, fits))
        return [count + where(fits, 1.0, 0.0), either(doubt, both(point.touches, count >= MAX_BETWEEN_LINKS))]

    def _pack(self, fields: dict[str, Any], count: Scalar, fits: Scalar) -> None:
        """Slots that a lane hasn't filled get a copy without weight, so that they hold no stale numbers."""
        self._rows.declare(**fields)

        def write(slot: Scalar) -> tuple[list[Any], Scalar]:
            new = fields | {"weight": where(both(fits, equal(count, slot)), fields["weight"], 0.0)}
            old = vars(self._rows.get(slot))
            self._rows.put(slot, **{name: select(count > slot, old[name], value) for name, value in new.items()})
            return [], both(fits, count > slot)

        loop(write, [], self._graph)

    def _block(self, index: Scalar) -> Block:
        row = self._rows.get(index)
        if self.is_on_world:
            pair = self._pairs[row.pair]
            link, row.friction, row.bodies, row.wrenches = pair.link, pair.friction, pair.bodies, row.jacobian * pair.sign
        else:
            link, row = None, _with_constants(row, self._shared)
        law: laws.Law = laws.OneSided(row.weight) if self.condim == 1 else laws.Pyramid(row.weight, row.friction)
        if self.condim > 1 and self._is_elliptic:
            law = laws.Ellipse(row.weight, row.friction, row.friction[0] / sqrt(self._kinematics.model.opt.impratio))
        return Block(row.jacobian, row.aref, law, link, row)

    def fold(self, visit: Callable[..., list[Any]], sums: Sequence[Any]) -> list[Any]:
        """`sums = visit(block, *sums)` for each contact."""
        return repeat(self._graph, self._count, lambda index, *sums: visit(self._block(index), *sums), sums)


def _with_constants(row: Any, examples: dict[str, np.ndarray]) -> Any:
    keep = np.frompyfunc(lambda stored, example: example if type(example) is float else stored, 2, 1)
    vars(row).update({name: keep(getattr(row, name), example) for name, example in examples.items()})
    return row
