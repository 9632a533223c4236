"""Both fast back ends against Gymnasium and MuJoCo, step by step."""

import gymnasium as gym
import mujoco
import pytest
from other_cpus import ARM_CPU, compile_for, kernel_sources
from robots import POSES, RandomModel, Robot, compare_steps
from support import MUJOCO_TASKS, make

from sb3_pes import BackendError
from sb3_pes.jit import native
from sb3_pes.physics.fields import FIELDS
from sb3_pes.sim.choice import Backend

WEIGHTS = {"forward_reward_weight": 2.0, "ctrl_cost_weight": 0.3, "reset_noise_scale": 0.05}
MOVING = WEIGHTS | {"exclude_current_positions_from_observation": False}
HEALTHY = MOVING | {"healthy_reward": 3.0, "healthy_z_range": (0.6, 1.3)}
FEWER = {f"include_{name}_in_observation": False for name in ("cinert", "cvel", "qfrc_actuator", "cfrc_ext")}
KWARGS = {
    "Swimmer": MOVING,
    "Reacher": {"reward_dist_weight": 2.0, "reward_control_weight": 0.3},
    "InvertedPendulum": {"reset_noise_scale": 0.1},
    "InvertedDoublePendulum": {"healthy_reward": 3.0, "reset_noise_scale": 0.05},
    "Hopper": HEALTHY | {"healthy_state_range": (-3.0, 3.0), "healthy_angle_range": (-0.4, 0.3)},
    "Walker2d": HEALTHY | {"healthy_angle_range": (-0.4, 0.3), "terminate_when_unhealthy": False},
    "HalfCheetah": MOVING,
    "Ant": HEALTHY
    | {
        "main_body": "aux_1",
        "contact_cost_weight": 0.1,
        "contact_force_range": (-5, 7),
        "include_cfrc_ext_in_observation": False,
    },
    "Humanoid": HEALTHY | FEWER | {"contact_cost_weight": 1e-4, "contact_cost_range": (0.1, 3.0)},
    "HumanoidStandup": FEWER
    | {"uph_cost_weight": 2.0, "ctrl_cost_weight": 0.3, "impact_cost_weight": 1e-4, "impact_cost_range": (0.1, 3.0)}
    | {"exclude_current_positions_from_observation": False, "reset_noise_scale": 0.05},
    "Pusher": {"reward_near_weight": 2.0, "reward_dist_weight": 3.0, "reward_control_weight": 0.3},
}


@pytest.mark.parametrize("custom", [False, pytest.param(True, marks=pytest.mark.expensive)], ids=["default", "kwargs"])
@pytest.mark.parametrize("backend", ["compiled", "mujoco"])
@pytest.mark.parametrize("task", MUJOCO_TASKS)
def test_steps_agree_with_gymnasium(task, backend, custom):
    env = gym.make(f"{task}-v5", **(KWARGS[task] | {"frame_skip": 3} if custom else {})).unwrapped
    constrained, terminations = compare_steps(env, backend)
    assert constrained
    assert (
        terminations or custom or task not in ("InvertedPendulum", "InvertedDoublePendulum", "Hopper", "Walker2d", "Humanoid")
    )


@pytest.mark.filterwarnings("ignore:.*out of date")
@pytest.mark.parametrize("task", [task for task in MUJOCO_TASKS if task != "Pusher"])
def test_the_v4_tasks_agree_too(task):
    compare_steps(gym.make(f"{task}-v4").unwrapped, "mujoco", steps=20)


EVERYTHING = (*FIELDS, "qpos", "qvel", "sensordata")


@pytest.mark.parametrize(
    ("integrator", "features"),
    [
        ("RK4", "fluid servos"),
        ("Euler", "fluid friction gravcomp servos"),
        ("implicitfast", "fluid servos tendons"),
        ("RK4", "free ball thruster floor"),
        ("implicitfast", "ball loose friction fluid thruster"),
        ("Euler", "free floor condim pairs"),
        ("Euler", "free floor condim elliptic friction pairs"),
        ("implicitfast", "self floor loose"),
        ("Euler", "self elliptic loose"),
        ("Euler", "tendons coupled locked belt"),
        ("RK4", "connect ball"),
        ("Euler", "weld free"),
        ("implicitfast", "mocap loose"),
    ],
)
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.expensive) for seed in range(1, 6))])
def test_random_models_agree_with_mujoco(seed, integrator, features):
    assert compare_steps(Robot(RandomModel([seed, len(features)], integrator, features).xml))[0]


@pytest.mark.parametrize(("integrator", "features"), [("Euler", "free floor self tendons"), ("RK4", "ball floor elliptic")])
def test_sensors_and_derived_fields_agree_with_mujoco(integrator, features):
    assert compare_steps(Robot(RandomModel(1, integrator, f"sensors {features}").xml, EVERYTHING))[0]


@pytest.mark.parametrize(
    ("integrator", "flags"),
    [
        ("Euler", "gravity eulerdamp clampctrl refsafe filterparent equality spring"),
        ("implicitfast", "damper limit frictionloss contact"),
        ("implicitfast", "spring damper constraint actuation"),
    ],
)
def test_disable_flags(integrator, flags):
    compare_steps(
        Robot(RandomModel(2, integrator, "self fluid servos friction gravcomp coupled tendons", flags).xml), steps=30
    )


class Varied(Robot):
    """A payload, a floor, a servo and a target that are drawn anew for each episode, in a gusty wind."""

    derives_constants = False

    def reset_model(self):
        model, factor = self.model, self.np_random.uniform(0.5, 2)
        model.body_mass[2:], model.geom_friction[:, 0], model.actuator_biasprm[0, 2] = factor, factor / 2, -factor / 30
        model.dof_damping[0], model.dof_frictionloss[1], model.opt.gravity[0] = factor, factor, factor
        if self.derives_constants:
            mujoco.mj_setConst(model, self.data)
        self.data.mocap_pos[0, 0] = factor
        return super().reset_model()

    def step(self, action):
        self.data.xfrc_applied[3], self.data.qfrc_applied[0] = self.np_random.normal(size=6), action[0]
        return super().step(action)


SLIDER = '<body pos="0 0 -0.1"><joint type="slide" axis="0 0 1"/><geom size="0.1"/></body></worldbody>'


@pytest.mark.parametrize("derives_constants", [False, True])
def test_a_model_that_varies_between_episodes(derives_constants):
    env = Varied(RandomModel(3, "implicitfast", "floor servos").xml.replace("</worldbody>", SLIDER), (*POSES, "subtree_com"))
    env.derives_constants = derives_constants
    assert env.model.dof_simplenum.any() and compare_steps(env)[0]


def two_shapes(first, second, place='pos="0.03 0.02 0.25"', joints="<freejoint/>"):
    mesh = '<asset><mesh name="m" builtin="sphere" params="2" scale="0.1 0.12 0.08"/></asset>'
    return f"""<mujoco>{mesh}<worldbody><geom {first}/><body {place}>{joints}<geom {second}/><site name="s"/></body>
        </worldbody><actuator><motor site="s" gear="3 2 0 0.1 0.2 0"/></actuator></mujoco>"""


def shape(name):
    return 'type="mesh" mesh="m"' if name == "mesh" else f'type="{name}" size="0.1 0.12 0.08"'


@pytest.mark.parametrize("second", ["cylinder", "box"])
def test_a_sphere_on_a_solid(second):
    assert compare_steps(Robot(two_shapes(shape(second), shape("sphere")), spread=0.02))[0] > 5


def test_a_capsule_on_a_cylinder():
    env = Robot(two_shapes(shape("cylinder"), shape("capsule"), 'pos="0.15 0.02 0.28" euler="20 40 0"'), spread=0.02)
    assert compare_steps(env, tolerance=1e-4)[0] > 5


def test_parallel_capsules_get_two_contacts():
    lying, joints = (
        f'{shape("capsule")} euler="0 90 0"',
        '<joint type="slide" axis="0 0 1"/><joint type="slide" axis="1 0 0"/>',
    )
    env = Robot(two_shapes(lying, lying, joints=joints), spread=0.02)
    assert compare_steps(env, max_handed_over=0)[0] and env.data.ncon == 2


@pytest.mark.parametrize("floor", ["0 0 0", "0 0 30", "10 20 30", "90 0 0", "0 90 0"])
def test_the_friction_frame_of_a_capsule_that_stands_upright(floor):
    joints = "".join(f'<joint type="slide" axis="{axis}"/>' for axis in ("1 0 0", "0 1 0", "0 0 1"))
    xml = two_shapes(
        f'type="plane" size="1 1 1" euler="{floor}"', f'{shape("capsule")} euler="{floor}"', 'pos="0 0 0"', joints
    )
    assert compare_steps(Robot(xml, spread=0.05), steps=30, max_handed_over=1)[0]


@pytest.mark.parametrize(
    ("first", "second"), [("box", "box"), ("cylinder", "ellipsoid"), ("mesh", "capsule"), ("plane", "mesh")]
)
def test_mujoco_takes_the_steps_with_contacts_that_are_not_compiled_and_few_others(first, second):
    env = Robot(two_shapes(shape(first), shape(second), 'pos="0.03 0.02 0.35" euler="20 40 0"'), spread=0.02)
    touching = compare_steps(env, max_handed_over=1, tolerance=1e-6)[0]
    assert touching and compare_steps(env, max_handed_over=(touching + 12) / 120, tolerance=1e-6)


def test_a_solve_that_does_not_converge_goes_to_mujoco(monkeypatch):
    monkeypatch.setattr("sb3_pes.physics.solver.MAX_PASSES", 0)
    env = Robot(RandomModel(0, "Euler", "friction").xml)
    compare_steps(env, max_handed_over=1)
    with pytest.raises(AssertionError):
        compare_steps(env, max_handed_over=0.05)


def test_auto_leaves_for_mujoco_when_it_takes_most_steps():
    def model(height):
        env = Robot(two_shapes(shape("box"), shape("box"), f'pos="0 0 {height}"'), spread=0.001)
        return make("pgpe", gym.wrappers.TimeLimit(env, 50), sigma=1e-3).learn(4000)

    assert model(height=9).active_backend == "compiled"
    assert (
        "MuJoCo had to take" in (resting := model(height=0.16)).player().backend.reason and resting.active_backend == "mujoco"
    )


ARM = """<mujoco><option {option}/><asset><hfield name="h" nrow="2" ncol="2" size="1 1 0.1 0.1"/></asset>
    <worldbody>{world}<site name="w"/><body pos="0 0 0.3">
    <joint name="a" axis="0 1 0" range="-9 9" {joint}/><geom type="capsule" fromto="0 0 0 0.4 0 0" size="0.05" {geom}/>
    <body pos="0.4 0 0"><joint name="b" range="-9 9" frictionloss="0.1"/><geom pos="0.2 0 0" size="0.05"/><site name="s"/>
    </body></body></worldbody><actuator><{actuator} joint="a" ctrlrange="0 1"/><motor joint="b"/></actuator>{extra}</mujoco>"""
PLAIN_ARM = dict.fromkeys(["option", "world", "joint", "geom", "extra"], "") | {"actuator": "motor"}


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"world": '<geom type="hfield" hfield="h"/>'}, "HFIELD"),
        ({"joint": 'stiffness="1 2"'}, "stiffnesspoly"),
        ({"geom": 'fluidshape="ellipsoid"', "option": 'density="100"'}, "geom_fluid"),
        ({"actuator": 'muscle lengthrange="0 1"'}, "MUSCLE"),
        ({"option": 'integrator="implicit"'}, "IMPLICIT"),
        ({"option": 'noslip_iterations="3"'}, "noslip"),
        ({"option": 'iterations="1" ls_iterations="1" solver="CG"', "joint": 'frictionloss="9"'}, "stops short"),
        ({"extra": '<tendon><spatial stiffness="2"><site site="w"/><site site="s"/></spatial></tendon>'}, "spatial tendon"),
        ({"extra": '<sensor><rangefinder site="s"/></sensor>'}, "rangefinder"),
        ({"extra": '<option><flag override="enable"/></option>'}, "flags"),
    ],
)
def test_other_features_are_left_to_mujoco(change, reason):
    Backend([Robot(ARM.format(**PLAIN_ARM))], 1, "compiled", compile_contacts=None)
    env = Robot(ARM.format(**PLAIN_ARM | change), ("qpos", "sensordata"))
    with pytest.raises(BackendError, match=reason):
        Backend([env], 1, "compiled", compile_contacts=None)
    compare_steps(env, "mujoco", steps=30)


def test_xml_file_is_honoured(tmp_path):
    original = gym.make("Swimmer-v5").unwrapped.fullpath
    spec = mujoco.MjSpec.from_file(original)
    spec.option.viscosity, spec.option.timestep = 0.7, 0.004
    (tmp_path / "thick.xml").write_text(spec.to_xml())
    assert compare_steps(gym.make("Swimmer-v5", xml_file=str(tmp_path / "thick.xml")).unwrapped, "compiled")[0]


@pytest.mark.skipif("+avx2" not in native._host()[1], reason="needs a CPU with AVX2")
def test_code_for_avx2_agrees_too(monkeypatch):
    monkeypatch.setattr(native, "_host", lambda: ("haswell", "+avx2,+fma"))
    assert native.vector_width() == 4 and compare_steps(gym.make("Hopper-v5").unwrapped)[0]


def test_a_kernel_compiles_for_arm():
    with kernel_sources(ARM_CPU) as sources:
        make("gpomdp", "Hopper-v5").learn(1)
    header = compile_for(ARM_CPU, max(sources, key=len))[:20]
    assert header[:4] == b"\x7fELF" and header[18] == 183  # AArch64
