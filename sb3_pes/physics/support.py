"""Which models the compiled dynamics reproduce. An allow-list: a feature unknown to it is refused."""

import copy
import functools
from collections.abc import Collection, Iterator

import mujoco
import numpy as np

from sb3_pes.physics.actuation import BIASES, DYNAMICS, GAINS
from sb3_pes.physics.colliders import BOX, CAPSULE, CYLINDER, ELLIPSOID, MESH, PLANE, SPHERE
from sb3_pes.physics.constraints import EQUALITIES
from sb3_pes.physics.model import array_fields, option_fields
from sb3_pes.physics.pairs import Pair
from sb3_pes.physics.parameters import BALL, EULER, IMPLICITFAST, RK4
from sb3_pes.physics.sensors import OBJECTS, ON_FRAMES, ON_OBJECTS, TOUCH_ZONES, type_name
from sb3_pes.physics.transmission import TRANSMISSIONS

# Beyond these sizes the generated code gains too little to be worth compiling.
MAX_DOFS = 40
MAX_GEOM_PAIRS = 4000

_SIZES = """na nB nC nD nJmom nJten nM nactuator narena nbody nbuffer ncam nconmax nemax neq nexclude ngeom ngravcomp njmax
    njnt nkey nlight nmat nmocap nnames nnames_map noct nout npair npaths npolygonmax nq nsite ntendon ntree nu nv nwrap"""
_SIZE_PREFIXES = ("nbvh", "nhfield", "nmesh", "nnumeric", "nsensor", "nskin", "ntex", "ntuple", "nuser")

# Per element: the fields that the dynamics read or that can't affect them. Others must hold their defaults.
_FIELDS = {
    "body": "bvhadr bvhnum conaffinity contype dofadr dofnum geomadr geomnum gravcomp inertia invweight0 ipos iquat jntadr "
    "jntnum margin mass mocapid parentid pos quat rootid sameframe simple subtreemass treeid user weldid",
    "jnt": "actfrclimited actfrcrange actgravcomp axis bodyid dofadr group limited margin pos qposadr range solimp solref "
    "stiffness type user",
    "dof": "M0 Madr armature bodyid damping frictionloss invweight0 jntid length parentid simplenum solimp solref treeid",
    "geom": "aabb bodyid castshadow conaffinity condim contype dataid friction gap group margin matid pos priority quat "
    "rbound rgba sameframe size solimp solref type user",
    "pair": "dim friction gap geom1 geom2 margin signature solimp solref solreffriction",
    "eq": "active0 data obj1id obj2id objtype solimp solref type",
    "tendon": "adr damping frictionloss group invweight0 length0 lengthspring limited margin matid num range rgba "
    "solimp_fri solimp_lim solref_fri solref_lim stiffness treeid treenum user width",
    "actuator": "acc0 actadr actearly actlimited actnum actrange biasprm biastype ctrladr ctrllimited ctrlrange ctrlspec "
    "dynprm dyntype forcelimited forcerange gainprm gaintype gear group length0 lengthrange outadr trnid trntype user",
}
_OPTIONS = """ccd_iterations ccd_tolerance cone density disableflags enableflags gravity impratio integrator iterations
    jacobian ls_iterations ls_tolerance magnetic solver timestep tolerance viscosity wind"""
_KNOWN_DISABLED = """CONSTRAINT EQUALITY FRICTIONLOSS LIMIT CONTACT SPRING DAMPER GRAVITY CLAMPCTRL WARMSTART FILTERPARENT
    ACTUATION REFSAFE SENSOR MIDPHASE EULERDAMP AUTORESET ISLAND MULTICCD"""

# What `mj_setConst` derives from the fields that may vary.
DERIVED = (
    "body_invweight0",
    "body_subtreemass",
    "dof_M0",
    "dof_invweight0",
    "tendon_invweight0",
    "actuator_acc0",
    "dof_length",
)
# The fields of which each simulation may have its own.
_MAY_VARY = """body_mass body_inertia body_ipos body_iquat body_pos body_quat dof_damping dof_armature dof_frictionloss
    jnt_stiffness qpos_spring geom_friction pair_friction site_pos site_quat tendon_stiffness tendon_damping
    tendon_frictionloss actuator_gainprm actuator_biasprm actuator_dynprm actuator_gear actuator_ctrlrange
    actuator_forcerange opt.gravity opt.wind opt.density opt.viscosity geom_rgba site_rgba"""
# Edits to these matter to collisions in ways that depend on `mj_setConst`.
_MAY_VARY_WITHOUT_CONTACTS = ("geom_pos", "geom_quat", "geom_size")

# A solver's cap matters if it changes the typical step by more than this share.
_CAP_TOLERANCE = 1e-3


@functools.cache
def _plain_model() -> mujoco.MjModel:
    return mujoco.MjModel.from_xml_string("""<mujoco>
        <worldbody><geom name="a" size="1"/><body><joint name="j"/><geom name="b" size="1"/></body></worldbody>
        <contact><pair geom1="a" geom2="b"/></contact><tendon><fixed><joint joint="j" coef="1"/></fixed></tendon>
        <equality><joint joint1="j"/></equality><actuator><motor joint="j"/></actuator></mujoco>""")


def _unknown_features(model: mujoco.MjModel) -> Iterator[str]:
    plain = _plain_model()
    for name in dir(model):
        is_unknown = name.startswith("n") and name not in _SIZES.split() and not name.startswith(_SIZE_PREFIXES)
        if is_unknown and isinstance(size := getattr(model, name), int) and size != getattr(plain, name):
            yield f"{name} = {size}"
    for name, array in array_fields(model).items():
        element, _, field = name.partition("_")
        if element in _FIELDS and field not in _FIELDS[element].split() and (array != getattr(plain, name)[-1]).any():
            yield "a spatial tendon" if name == "tendon_type" else name
    for name in option_fields():
        if name not in _OPTIONS.split() and np.any(getattr(model.opt, name) != getattr(plain.opt, name)):
            yield f"option {name}"
    known = sum(int(getattr(mujoco.mjtDisableBit, f"mjDSBL_{name}")) for name in _KNOWN_DISABLED.split())
    if model.opt.disableflags & ~known or model.opt.enableflags & ~int(mujoco.mjtEnableBit.mjENBL_ENERGY):
        yield "option flags"


def _unknown_types(model: mujoco.MjModel, pairs: list[Pair]) -> Iterator[str]:
    shapes = [shape for pair in pairs for shape in pair.shapes]
    for values, enum, known in [
        ([model.opt.integrator], mujoco.mjtIntegrator, (EULER, RK4, IMPLICITFAST)),
        (model.actuator_trntype, mujoco.mjtTrn, TRANSMISSIONS),
        (model.actuator_dyntype, mujoco.mjtDyn, DYNAMICS),
        (model.actuator_gaintype, mujoco.mjtGain, GAINS),
        (model.actuator_biastype, mujoco.mjtBias, BIASES),
        (model.eq_type, mujoco.mjtEq, EQUALITIES),
        (shapes, mujoco.mjtGeom, (PLANE, SPHERE, CAPSULE, ELLIPSOID, CYLINDER, BOX, MESH)),
    ]:
        yield from (enum(value).name for value in set(map(int, values)) if value not in known)


def _special_cases(model: mujoco.MjModel) -> Iterator[str]:
    if (model.actuator_trnid[model.actuator_trntype == mujoco.mjtTrn.mjTRN_SITE, 1] >= 0).any():
        yield "an actuator with a refsite"
    on_joints = model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT
    if (model.actuator_biasprm[on_joints, 1] * (model.jnt_type[model.actuator_trnid[on_joints, 0]] == BALL)).any():
        yield "a position servo on a ball joint"
    if (model.actuator_actnum != (model.actuator_dyntype != mujoco.mjtDyn.mjDYN_NONE)).any():
        yield "an actuator with several activations"
    ranges = np.concatenate([model.jnt_range * (1 + (model.jnt_type == BALL))[:, None], model.tendon_range])
    is_narrow = np.ptp(ranges, axis=1) <= 2 * np.concatenate([model.jnt_margin, model.tendon_margin])
    if is_narrow[np.concatenate([model.jnt_limited, model.tendon_limited]).astype(bool)].any():
        yield "a range narrower than its margins"


def converged(model: mujoco.MjModel) -> None:
    """Let MuJoCo's own iterations run to the answer that the compiled code gives."""
    options = model.opt
    options.solver, options.iterations, options.ls_iterations = mujoco.mjtSolver.mjSOL_NEWTON, 100, 50
    options.tolerance, options.ccd_tolerance, options.ccd_iterations = 0, 1e-12, 200


def _cap_matters(model: mujoco.MjModel) -> bool:
    """Tried on MuJoCo itself, with random controls from the model's own poses."""
    options = model.opt
    is_newton = options.solver == mujoco.mjtSolver.mjSOL_NEWTON
    if is_newton and options.iterations >= 50 and options.ls_iterations >= 20 and options.tolerance <= 1e-6:
        return False
    converged(exact := copy.copy(model))
    data, twin, rng, errors = mujoco.MjData(model), mujoco.MjData(exact), np.random.default_rng(0), [0.0]
    low, high = np.where(model.actuator_ctrllimited, model.actuator_ctrlrange.T, [[-1], [1]])
    for key in range(-1, min(model.nkey, 2)):
        mujoco.mj_resetDataKeyframe(model, data, key)
        for step in range(400):
            if step % 10 == 0:
                data.ctrl = rng.uniform(low, high)
                mujoco.mj_copyData(twin, exact, data)
                mujoco.mj_step(exact, twin)
            mujoco.mj_step(model, data)
            if step % 10 == 0 and data.nefc:
                errors.append(float(np.linalg.norm(data.qvel - twin.qvel) / (np.linalg.norm(twin.qvel) + 1e-9)))
    return bool(np.quantile(errors, 0.9) > _CAP_TOLERANCE)


def obstacles(model: mujoco.MjModel, pairs: list[Pair], varying: Collection[str]) -> Iterator[str]:
    """What the model has that the compiled dynamics lack. Read only the first: later checks rely on earlier ones."""
    if not 0 < model.nv <= MAX_DOFS:
        yield f"{model.nv} degrees of freedom, where 1 to {MAX_DOFS} compile"
    if len(pairs) > MAX_GEOM_PAIRS:
        yield f"more than {MAX_GEOM_PAIRS} pairs of geoms that can touch"
    yield from _unknown_types(model, pairs)
    yield from _unknown_features(model)
    yield from _special_cases(model)
    may_vary = [*_MAY_VARY.split(), *DERIVED, *(() if pairs else _MAY_VARY_WITHOUT_CONTACTS)]
    yield from (f"a field that varies between episodes, {name}" for name in varying if name not in may_vary)
    if _cap_matters(model):
        yield f"a solver that stops short of the answer, after {model.opt.iterations} iterations at most"


def unreadable(model: mujoco.MjModel, sensors: Collection[int], reads_wrenches: bool) -> Iterator[str]:
    """Likewise, for what a task reads."""
    for sensor in sensors:
        name, index, reference = type_name(model, sensor), model.sensor_objid[sensor], model.sensor_refid[sensor]
        types = [model.sensor_objtype[sensor], *[model.sensor_reftype[sensor]] * int(reference >= 0)]
        is_known = name in ON_OBJECTS or (name in ON_FRAMES and all(each in OBJECTS for each in types))
        if not is_known or (name == "touch" and model.site_type[index] not in TOUCH_ZONES):
            yield f"a {name} sensor of this kind"
        reads_wrenches |= name in ("force", "torque")
    if reads_wrenches and np.isin(model.eq_type, (mujoco.mjtEq.mjEQ_CONNECT, mujoco.mjtEq.mjEQ_WELD)).any():
        yield "the forces on bodies that are connected or welded"
