"""Both fast back ends against Gymnasium and MuJoCo, step by step."""

import gymnasium as gym
import mujoco
import numpy as np
import pytest
from gymnasium.envs.mujoco import MujocoEnv
from support import COMPILABLE_TASKS, MUJOCO_TASKS

from sb3_pes import BackendError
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


def compare_steps(env, backend, steps=120, tolerance=1e-10):
    """Play the same held, oversized actions in both. Returns how many steps met a constraint, and a termination."""
    env.model.opt.tolerance = 0
    simulation, rng = Backend([env], 1, backend, compile_contacts=True).simulation, np.random.default_rng(0)
    ours, constrained, terminations = simulation.arrays, 0, 0
    for step in range(steps):
        if step % 60 == 0:
            env.reset(seed=step)
            simulation.load(0, env)
            simulation.restart(simulation.ids)
            np.testing.assert_allclose(ours["obs"][0], env.reset()[0], rtol=tolerance, atol=tolerance)
        if step % 15 == 0:
            action = np.float32(1.2 * rng.uniform(env.action_space.low, env.action_space.high))
        simulation.load(0, env)  # chaos would amplify rounding errors
        observation, reward, terminated, _, _ = env.step(action)
        ours["input"][0] = action
        simulation.step(simulation.ids)
        np.testing.assert_allclose(ours["obs"][0], observation, tolerance, tolerance)
        np.testing.assert_allclose(ours["reward"], reward, 1e-6, 1e-6)  # the cost of control is a float32
        assert bool(ours["terminated"][0]) == terminated
        constrained, terminations = constrained + (env.data.nefc > 0), terminations + terminated
    return constrained, terminations


@pytest.mark.parametrize("custom", [False, True], ids=["default", "kwargs"])
@pytest.mark.parametrize(
    ("task", "backend"), [*((each, "mujoco") for each in MUJOCO_TASKS), *((each, "compiled") for each in COMPILABLE_TASKS)]
)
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


class Robot(MujocoEnv):
    """Any model, observed in full."""

    def __init__(self, path, xml):
        path.write_text(xml)
        super().__init__(str(path), frame_skip=2, observation_space=None)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, self.observe().shape, np.float64)

    def observe(self):
        return np.concatenate(
            [getattr(self.data, name).ravel() for name in ("qpos", "qvel", "xpos", "xmat", "xipos", "geom_xpos")]
        )

    def reset_model(self):
        self.set_state(
            self.init_qpos + self.np_random.uniform(-0.3, 0.3, self.model.nq), self.np_random.uniform(-1, 1, self.model.nv)
        )
        return self.observe()

    def step(self, action):
        self.do_simulation(action, self.frame_skip)
        return self.observe(), 0.0, False, False, {}


def random_tree(rng, integrator, with_floor=False):
    def numbers(count=1, low=-1.0, high=1.0):
        return " ".join(f"{value:.3f}" for value in rng.uniform(low, high, count))

    def joint():
        names.append(f"j{len(names)}")
        kind, (low, high) = rng.choice(["hinge", "slide"], p=[0.7, 0.3]), rng.uniform(0.2, 0.4, 2)
        limits = f'range="{-low} {high}" margin="{numbers(1, 0, 0.05)}"'
        limits += f' solreflimit="{numbers(1, 0.001, 0.05)} {numbers(1, 0.6, 1.2)}"'
        limits += f' solimplimit="0.8 0.97 {numbers(1, 0.01, 0.1)} {numbers(1, 0.2, 0.8)} {rng.choice([1, 2, 2.5])}"'
        return (
            f'<joint name="{names[-1]}" type="{kind}" axis="{numbers(3)}" pos="{numbers(3, -0.1, 0.1)}" '
            f'damping="{numbers(1, 0, 1)}" armature="{numbers(1, 0.01, 0.1)}" stiffness="{numbers(1, 0, 5)}" '
            f'springref="{numbers()}" ref="{numbers(1, -0.1, 0.1)}" {limits * (len(names) == 1 or rng.random() < 0.6)}/>'
        )

    def body(depth):
        joints = "".join(joint() for _ in range(rng.integers(depth == 0, 3)))
        shape = rng.choice(["sphere", "capsule"] if with_floor else ["box", "capsule", "ellipsoid"])
        geom = f'<geom type="{shape}" size="{numbers(3, 0.05, 0.15)}" pos="{numbers(3, -0.2, 0.2)}" quat="{numbers(4)}"/>'
        children = "".join(body(depth + 1) for _ in range(rng.integers(1, 3) if depth == 0 else rng.integers(2) * (depth < 2)))
        return f'<body pos="{numbers(3, -0.2, 0.2)}" quat="{numbers(4)}">{joints}{geom}{children}</body>'

    names = []
    bodies = body(0)
    motors = "".join(
        f'<motor joint="{name}" gear="{numbers(1, 5, 40)}" ctrlrange="-1 1" forcerange="-0.9 2"/>' for name in names
    )
    fluid = f'density="{numbers(1, 0, 500)}" viscosity="{numbers(1, 0, 1)}" wind="{numbers(3)}"' * (rng.random() < 0.5)
    floor = '<geom type="plane" size="9 9 1" pos="0 0 -0.1" conaffinity="1"/>' * with_floor
    return f"""<mujoco><compiler angle="radian"/>
        <option integrator="{integrator}" timestep="0.005" gravity="{numbers(3, -9, 9)}" {fluid}/>
        <default><geom contype="{int(with_floor)}" conaffinity="0"/></default>
        <worldbody>{floor}{bodies}</worldbody><actuator>{motors}</actuator></mujoco>"""


@pytest.mark.parametrize(("seed", "integrator"), list(enumerate(["RK4", "Euler", "implicitfast"] * 5)))
def test_random_trees_agree_with_mujoco(seed, integrator, tmp_path):
    xml = random_tree(np.random.default_rng(seed), integrator, with_floor=seed >= 12)
    assert compare_steps(Robot(tmp_path / "robot.xml", xml), "compiled")[0]


ARM = """<mujoco><option {option}/><worldbody>{world}<body pos="0 0 0.3" {body}>
    <joint name="a" axis="0 1 0" {joint}/><geom type="capsule" fromto="0 0 0 0.4 0 0" size="0.05" {geom}/>
    <body pos="0.4 0 0"><joint name="b" {elbow}/><geom pos="0.2 0 0" size="0.05"/></body></body></worldbody>
    <actuator><{actuator} joint="a" ctrlrange="-1 1"/></actuator>{extra}</mujoco>"""
PLAIN_ARM = dict.fromkeys(["option", "world", "body", "joint", "geom", "elbow", "extra"], "") | {"actuator": "motor"}


@pytest.mark.parametrize(
    "change",
    [
        {"world": '<geom type="plane" size="1 1 1"/>'},
        {"elbow": 'type="ball"'},
        {"joint": 'frictionloss="0.3"'},
        {"joint": 'actuatorfrcrange="-0.1 0.1"'},
        {"body": 'gravcomp="1"'},
        {"geom": 'fluidshape="ellipsoid"', "option": 'density="100"'},
        {"actuator": 'position kp="3"'},
        {"actuator": 'general dyntype="filter"'},
        {"option": 'integrator="implicit"'},
        {"extra": '<tendon><fixed stiffness="2"><joint joint="a" coef="1"/></fixed></tendon>'},
        {"extra": '<equality><joint joint1="a" joint2="b"/></equality>'},
        {"extra": '<option><flag gravity="disable"/></option>'},
    ],
    ids=lambda change: next(iter(change.values()))[:24],
)
def test_other_features_are_left_to_mujoco(change, tmp_path):
    Backend([Robot(tmp_path / "plain.xml", ARM.format(**PLAIN_ARM))], 1, "compiled", compile_contacts=False)
    env = Robot(tmp_path / "robot.xml", ARM.format(**PLAIN_ARM | change))
    with pytest.raises(BackendError, match="the model has"):
        Backend([env], 1, "compiled", compile_contacts=False)
    compare_steps(env, "mujoco", steps=30)


def test_xml_file_is_honoured(tmp_path):
    original = gym.make("Swimmer-v5").unwrapped.fullpath
    spec = mujoco.MjSpec.from_file(original)
    spec.option.viscosity, spec.option.timestep = 0.7, 0.004
    (tmp_path / "thick.xml").write_text(spec.to_xml())
    assert compare_steps(gym.make("Swimmer-v5", xml_file=str(tmp_path / "thick.xml")).unwrapped, "compiled")[0]
