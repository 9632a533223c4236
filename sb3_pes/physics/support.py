"""Which models the compiled dynamics reproduce. An allow-list: a feature unknown to it is refused."""

import functools
from collections.abc import Iterator

import mujoco
import numpy as np

from sb3_pes.physics.contacts import CAPSULE, PLANE, SPHERE, colliding_pairs
from sb3_pes.physics.dynamics import EULER, IMPLICITFAST, RK4
from sb3_pes.physics.kinematics import FREE, HINGE, SLIDE
from sb3_pes.physics.model import array_fields, option_fields

# Beyond these sizes the generated code takes longer to compile than it saves.
MAX_DOFS = 20
MAX_GEOM_PAIRS = 32

_SIZES = """nB nC nD nJmom nM nactuator narena nbody nbuffer ncam nconmax nemax nexclude ngeom njmax njnt nkey nlight nmat
    nnames nnames_map noct nout npaths npolygonmax nq nsite ntree nu nv"""
_SIZE_PREFIXES = ("nbvh", "nhfield", "nmesh", "nnumeric", "nsensor", "nskin", "ntex", "ntuple", "nuser")

# Per element: the fields that the dynamics read or that can't affect them. Others must hold their defaults.
_FIELDS = {
    "body": "bvhadr bvhnum conaffinity contype dofadr dofnum geomadr geomnum inertia invweight0 ipos iquat jntadr jntnum "
    "margin mass parentid pos quat rootid sameframe simple subtreemass treeid user weldid",
    "jnt": "axis bodyid dofadr group limited margin pos qposadr range solimp solref stiffness type user",
    "dof": "M0 Madr armature bodyid damping invweight0 jntid length parentid simplenum solimp solref treeid",
    "geom": "aabb bodyid castshadow conaffinity condim contype dataid friction group margin matid pos quat rbound rgba "
    "sameframe size solimp solref type user",
    "actuator": "acc0 ctrladr ctrllimited ctrlrange forcelimited forcerange gainprm gear group length0 lengthrange outadr "
    "trnid user",
}
_OPTIONS = """density disableflags enableflags gravity integrator iterations jacobian magnetic solver timestep tolerance
    viscosity wind"""
_HARMLESS_DISABLED = sum(
    int(getattr(mujoco.mjtDisableBit, f"mjDSBL_{name}")) for name in ("CONTACT", "WARMSTART", "SENSOR", "MIDPHASE", "ISLAND")
)


@functools.cache
def _plain_model() -> mujoco.MjModel:
    body = '<body><joint name="j"/><geom size="1"/></body>'
    return mujoco.MjModel.from_xml_string(
        f'<mujoco><worldbody>{body}</worldbody><actuator><motor joint="j"/></actuator></mujoco>'
    )


def _unknown_features(model: mujoco.MjModel) -> Iterator[str]:
    plain = _plain_model()
    for name in dir(model):
        is_unknown = name.startswith("n") and name not in _SIZES.split() and not name.startswith(_SIZE_PREFIXES)
        if is_unknown and isinstance(size := getattr(model, name), int) and size != getattr(plain, name):
            yield f"{name} = {size}"
    for name, array in array_fields(model).items():
        element, _, field = name.partition("_")
        if element in _FIELDS and field not in _FIELDS[element].split() and (array != getattr(plain, name)[-1]).any():
            yield f"an actuator other than a plain motor ({name})" if element == "actuator" else name
    for name in option_fields():
        if name not in _OPTIONS.split() and np.any(getattr(model.opt, name) != getattr(plain.opt, name)):
            yield f"option {name}"
    if model.opt.disableflags & ~_HARMLESS_DISABLED or model.opt.enableflags & ~int(mujoco.mjtEnableBit.mjENBL_ENERGY):
        yield "option flags"


def _contact_obstacles(model: mujoco.MjModel, pairs: list[tuple[int, int]]) -> Iterator[str]:
    if len(pairs) > MAX_GEOM_PAIRS:
        yield f"more than {MAX_GEOM_PAIRS} geom pairs that can touch"
    for pair in map(list, pairs):
        if model.geom_type[pair[0]] not in (PLANE, SPHERE, CAPSULE) or model.geom_type[pair[1]] not in (SPHERE, CAPSULE):
            yield "contacts between shapes other than planes, spheres and capsules"
        if model.geom_condim[pair].max() > 3 or (model.geom_solref[pair] <= 0).any():
            yield "contacts with condim > 3 or a direct solref"
    free = model.jnt_type == FREE
    if free.any() and (model.opt.integrator == IMPLICITFAST or model.jnt_stiffness[free].any()):
        yield "a free joint with a spring or under implicitfast"
    if free[model.actuator_trnid[:, 0]].any():
        yield "a motor on a free joint"


def obstacles(model: mujoco.MjModel, with_contacts: bool) -> Iterator[str]:
    """What the model has that the compiled dynamics lack. Read only the first: later checks rely on earlier ones."""
    pairs = list(colliding_pairs(model))
    if pairs and not with_contacts:
        yield "geoms that can touch (see compile_contacts)"
    if not np.isin(model.jnt_type, (HINGE, SLIDE, FREE) if with_contacts else (HINGE, SLIDE)).all():
        yield "a ball or free joint"
    if model.nv > MAX_DOFS:
        yield f"more than {MAX_DOFS} degrees of freedom"
    if model.opt.integrator not in (EULER, RK4, IMPLICITFAST):
        yield f"the integrator {mujoco.mjtIntegrator(model.opt.integrator).name}"
    yield from _unknown_features(model)
    yield from _contact_obstacles(model, pairs)
    limited = model.jnt_limited.astype(bool)
    if (np.ptp(model.jnt_range[limited], axis=1) <= 2 * model.jnt_margin[limited]).any():
        yield "a joint range narrower than its margins"
    converges = (
        model.opt.solver == mujoco.mjtSolver.mjSOL_NEWTON and model.opt.iterations >= 10 and model.opt.tolerance <= 1e-6
    )
    if (pairs or limited.any()) and not converges:
        yield "a constraint solver other than Newton run to convergence"
