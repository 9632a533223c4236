"""Which geoms can touch, and with what parameters [Computation: Selection; Modeling: Contact parameters]."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import mujoco
import numpy as np

from sb3_pes.jit.scalars import maximum
from sb3_pes.physics import laws
from sb3_pes.physics.algebra import vector
from sb3_pes.physics.colliders import COLLIDERS, HFIELD, PLANE
from sb3_pes.physics.parameters import Parameters, is_on


class Pair(NamedTuple):
    geoms: tuple[int, int]  # the simpler shape first
    shapes: tuple[int, int]
    links: tuple[int, int]
    condim: int
    margin: float
    explicit: int | None  # its index among the model's <pair> elements

    @property
    def is_on_world(self) -> bool:
        """Whether only one of the two can move."""
        return min(self.links) < 0

    @property
    def is_compiled(self) -> bool:
        """The others are only bounded. Between two moving links, spinning and rolling friction are rare and costly."""
        return self.shapes in COLLIDERS and (self.is_on_world or self.condim <= 3)


def _deciding(model: Parameters, geoms: tuple[int, int]) -> list[int]:
    """The geom of higher priority, or both."""
    return [geom for geom in geoms if model.geom_priority[geom] == model.geom_priority[list(geoms)].max()]


def _passes_filters(model: Parameters, first: int, second: int) -> bool:
    types, affinities = model.geom_contype, model.geom_conaffinity
    if not (types[first] & affinities[second] or types[second] & affinities[first]):
        return False
    low, high = sorted((int(model.geom_bodyid[first]), int(model.geom_bodyid[second])))
    welds = model.body_weldid[low], model.body_weldid[high]
    parents = [model.body_weldid[model.body_parentid[weld]] for weld in welds]
    is_child = all(welds) and (parents[0] == welds[1] or parents[1] == welds[0]) and is_on(model, "filterparent")
    return not is_child and (low << 16) + high not in model.exclude_signature


def colliding_pairs(model: Parameters) -> Iterator[Pair]:
    if not is_on(model, "constraint", "contact"):
        return
    explicit = {frozenset(geoms): index for index, geoms in enumerate(zip(model.pair_geom1, model.pair_geom2, strict=True))}
    colliding = np.flatnonzero(model.geom_contype | model.geom_conaffinity).tolist()
    candidates = [(int(model.pair_geom1[index]), int(model.pair_geom2[index]), index) for index in range(model.npair)]
    for first, second in itertools.combinations(colliding, 2):
        if frozenset((first, second)) not in explicit and _passes_filters(model, first, second):
            candidates.append((first, second, None))  # type: ignore[arg-type]
    links = [model.link_of(body) for body in model.geom_bodyid]
    for first, second, index in candidates:
        if model.geom_type[first] > model.geom_type[second]:
            first, second = second, first
        shapes = int(model.geom_type[first]), int(model.geom_type[second])
        if links[first] != links[second] and shapes[1] not in (PLANE, HFIELD):
            if index is None:
                condim = model.geom_condim[_deciding(model, (first, second))].max()
                margin = model.geom_margin[first] + model.geom_margin[second]
            else:
                condim, margin = model.pair_dim[index], model.pair_margin[index]
            yield Pair((first, second), shapes, (links[first], links[second]), int(condim), margin, index)


def contact_parameters(model: Parameters, pair: Pair) -> dict[str, Any]:
    """`laws.softness`, and the pair's friction and inverse mass."""
    if pair.explicit is None:
        geoms = _deciding(model, pair.geoms)
        sliding, spinning, rolling = (functools.reduce(maximum, column) for column in model.geom_friction[geoms].T)
        friction, solrefs = vector(sliding, sliding, spinning, rolling, rolling), model.real.geom_solref[geoms]
        solref = solrefs.mean(axis=0) if (solrefs[:, 0] > 0).all() else solrefs.min(axis=0)
        solimp, friction_solref = model.real.geom_solimp[geoms].mean(axis=0), solref
    else:
        friction, solref, solimp = (
            each[pair.explicit] for each in (model.pair_friction, model.pair_solref, model.pair_solimp)
        )
        own = model.real.pair_solreffriction[pair.explicit]
        friction_solref = own if own.any() and model.opt.cone == mujoco.mjtCone.mjCONE_ELLIPTIC else solref
    return vars(laws.softness(model, solref, solimp)) | {
        "friction": vector(*(maximum(each, mujoco.mjMINMU) for each in friction[: pair.condim - 1])),
        "friction_damping": laws.softness(model, friction_solref, solimp).damping,
        "inverse_mass": sum(model.body_invweight0[model.geom_bodyid[geom], 0] for geom in pair.geoms),
    }
