"""Random MuJoCo models with chosen features, and a comparison of a back end's steps with MuJoCo's."""

from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv

from sb3_pes.physics.support import converged
from sb3_pes.sim.choice import Backend

POSES = ("qpos", "qvel", "act", "xpos", "xmat", "xipos", "geom_xpos")


class Robot(MujocoEnv):
    """Any model, observed through some of its data's fields."""

    def __init__(self, xml, fields=POSES, spread=0.3):
        (path := Path("robot.xml").resolve()).write_text(xml)
        super().__init__(str(path), frame_skip=2, observation_space=None)
        self.fields, self.spread = fields, spread
        self.action_space = gym.spaces.Box(-1, 1, (self.model.nu,))
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, self.observe().shape, np.float64)

    def observe(self):
        return np.concatenate([getattr(self.data, name).ravel() for name in self.fields])

    def reset_model(self):
        qpos = self.init_qpos + self.spread * self.np_random.uniform(-1, 1, self.model.nq)
        self.set_state(qpos, 3 * self.spread * self.np_random.uniform(-1, 1, self.model.nv))
        return self.observe()

    def step(self, action):
        self.do_simulation(action, self.frame_skip)
        return self.observe(), 0.0, False, False, {}


def compare_steps(env, backend="compiled", steps=120, tolerance=1e-7, max_handed_over=0.1):
    """Play the same held, oversized actions in both. Returns how many steps met a constraint, and a termination."""
    if backend == "compiled":
        converged(env.model)
    simulation, rng = Backend([env], 1, backend, compile_contacts=None).simulation, np.random.default_rng(0)
    ours, constrained, terminations = simulation.arrays, 0, 0

    def assert_same(theirs):
        np.testing.assert_allclose(ours["obs"][0], theirs, rtol=tolerance, atol=tolerance * (1 + np.abs(theirs).max() / 100))

    for step in range(steps):
        if step % 60 == 0:
            env.reset(seed=step)
            simulation.load(0, env)
            simulation.restart(simulation.ids)
            assert_same(env.reset()[0])
        if step % 15 == 0:
            action = np.float32(1.2 * rng.uniform(env.action_space.low, env.action_space.high))
        simulation.load(0, env)  # chaos would amplify rounding errors
        observation, reward, terminated, _, _ = env.step(action)
        ours["input"][0] = action
        simulation.step(simulation.ids)
        assert_same(observation)
        np.testing.assert_allclose(ours["reward"], reward, 1e-6, 1e-6)  # the cost of control is a float32
        assert bool(ours["terminated"][0]) == terminated
        constrained, terminations = constrained + (env.data.nefc > 0), terminations + terminated
    if backend == "compiled":
        assert len(simulation.physics._handover.steps_taken) <= max_handed_over * steps
    return constrained, terminations


SITE_SENSORS = ["accelerometer", "velocimeter", "gyro", "force", "torque", "magnetometer", "touch"]
FRAME_SENSORS = ["pos", "quat", "xaxis", "yaxis", "zaxis", "linvel", "angvel"]


class RandomModel:
    """A tree of a few bodies. Each word of `features` adds something."""

    def __init__(self, seed, integrator, features="", flags=""):
        self.rng, self.has = np.random.default_rng(seed), features.split().__contains__
        self.scalars, self.balls, self.bodies, self.tendons = [], [], [], []
        tree = self.body(0) + (self.body(2, is_free=True) if self.has("loose") else "")
        fluid = f'density="{self.numbers(1, 0, 500)}" viscosity="{self.numbers(1, 0, 1)}" wind="{self.numbers(3)}"'
        cone = 'cone="elliptic"' * self.has("elliptic") + f' impratio="{self.numbers(1, 1, 5)}"'
        floor = (
            f'<geom name="floor" type="plane" size="9 9 1" pos="0 0 -0.2" quat="1 0.1 0 0" conaffinity="1" {self.surface()}/>'
        )
        self.xml = f"""<mujoco><compiler angle="radian"/>
            <option integrator="{integrator}" timestep="0.004" gravity="{self.numbers(2, -3, 3)} -9" {cone}
            {fluid * self.has("fluid")}>
            <flag {" ".join(f'{flag}="disable"' for flag in flags.split())}/></option>
            <default><geom contype="{int(self.has("floor") or self.has("self"))}" conaffinity="{int(self.has("self"))}"/>
            </default>
            <worldbody>{floor * self.has("floor")}
            <body name="mocap" mocap="true" pos="0.1 0 0.1"><site name="mocap"/></body>{tree}</worldbody>
            <tendon>{self.tendon_elements()}</tendon><actuator>{self.actuators()}</actuator>
            <equality>{self.equalities()}</equality><contact>{self.pairs()}</contact><sensor>{self.sensors()}</sensor></mujoco>"""

    def numbers(self, count=1, low=-1.0, high=1.0):
        return " ".join(f"{value:.3f}" for value in self.rng.uniform(low, high, count))

    def softness(self, suffix=""):
        solref = f"{self.numbers(1, 0.001, 0.05)} {self.numbers(1, 0.6, 1.2)}" if self.rng.random() < 0.8 else "-900 -50"
        solimp = f"0.8 0.97 {self.numbers(1, 0.01, 0.1)} {self.numbers(1, 0.2, 0.8)} {self.rng.choice([1, 2, 2.5])}"
        return f' solref{suffix}="{solref}" solimp{suffix}="{solimp}"'

    def surface(self):
        condim = self.rng.choice([1, 3, 4, 6] if self.has("condim") else [1, 3, 3])
        friction = f'friction="{self.numbers(1, 0.3, 1.2)} {self.numbers(2, 0.01, 0.05)}"'
        priority = f'priority="{self.rng.integers(2)}"'
        return f'condim="{condim}" {friction} {priority} margin="{self.numbers(1, 0, 0.01)}"{self.softness()}'

    def joint(self, may_be_ball):
        kind = (
            "ball" if may_be_ball and self.has("ball") and self.scalars else self.rng.choice(["hinge", "slide"], p=[0.7, 0.3])
        )
        name, (low, high) = f"j{len(self.scalars) + len(self.balls)}", self.rng.uniform(0.2, 0.4, 2)
        (self.balls if kind == "ball" else self.scalars).append(name)
        text = f'name="{name}" type="{kind}" axis="{self.numbers(3)}" pos="{self.numbers(3, -0.1, 0.1)}"'
        text += (
            f' damping="{self.numbers(1, 0, 1)}" armature="{self.numbers(1, 0.01, 0.1)}" stiffness="{self.numbers(1, 0, 5)}"'
        )
        if name == "j0" or self.rng.random() < 0.6:
            text += f' range="{-low * (kind != "ball")} {high}" margin="{self.numbers(1, 0, 0.05)}"{self.softness("limit")}'
        if self.has("friction"):
            text += f' frictionloss="{self.numbers(1, 0.1, 3)}"{self.softness("friction")}'
        if kind != "ball":
            text += f' springref="{self.numbers()}" ref="{self.numbers(1, -0.1, 0.1)}"'
            text += ' actuatorfrcrange="-9 7"' * (self.has("servos") and self.rng.random() < 0.5)
            text += ' actuatorgravcomp="true"' * (self.has("gravcomp") and self.rng.random() < 0.5)
        return f"<joint {text}/>"

    def body(self, depth, is_free=False):
        name, count = f"b{len(self.bodies)}", self.rng.integers(depth < 2, 3)
        self.bodies.append(name)
        if is_free or (depth == 0 and self.has("free")):
            joints = f'<joint type="free" damping="{self.numbers(1, 0, 0.1)}" stiffness="{self.numbers(1, 0, 1)}"/>'
        else:
            joints = "".join(self.joint(index == count - 1) for index in range(count))
        shape = self.rng.choice(
            ["sphere", "capsule"] if self.has("self") else ["sphere", "capsule", "box", "cylinder", "ellipsoid"]
        )
        place = f'pos="{self.numbers(3, -0.1, 0.1)}" quat="{self.numbers(4)}"'
        geom = f'<geom name="{name}" type="{shape}" size="{self.numbers(3, 0.05, 0.15)}" {place} {self.surface()}/>'
        zone = self.rng.choice(["sphere", "capsule", "box", "ellipsoid"])
        site = f'<site name="{name}" type="{zone}" size="{self.numbers(3, 0.1, 0.2)}" {place}/>'
        children = "".join(self.body(depth + 1) for _ in range(2 if depth == 0 else self.rng.integers(2) * (depth < 2)))
        compensation = f'gravcomp="{self.numbers(1, 0, 1.5)}"' * self.has("gravcomp")
        pose = f'pos="{self.numbers(3, -0.15, 0.15)}" quat="{self.numbers(4)}"'
        return f'<body name="{name}" {pose} {compensation}>{joints}{geom}{site}{children}</body>'

    def tendon_elements(self):
        elements = []
        for size in (2, 3) * self.has("tendons"):
            self.tendons.append(name := f"t{size}")
            joints = self.rng.choice(self.scalars, min(size, len(self.scalars)), replace=False)
            text = f'name="{name}" stiffness="4" springlength="-0.05 0.1" damping="{self.numbers(1, 0, 2)}" range="-0.1 0.1"'
            text += f' frictionloss="{self.numbers(1, 0, 1)}"{self.softness("limit")}{self.softness("friction")}'
            wraps = "".join(f'<joint joint="{joint}" coef="{self.numbers()}"/>' for joint in joints)
            elements.append(f"<fixed {text}>{wraps}</fixed>")
        return "".join(elements)

    def actuators(self):
        kinds = ['motor forcerange="-0.9 2"']
        if self.has("servos"):
            affine = 'gaintype="affine" gainprm="1 0.3 -0.05" biastype="affine" biasprm="0.1 -0.5 -0.02"'
            kinds = ['position kp="1" kv="0.03" forcerange="-0.6 0.7"', 'velocity kv="0.05"', f"general {affine}"]
            kinds += ['position timeconst="0.03"', f'general dyntype="filter" dynprm="0.05" actearly="true" {affine}']
            kinds += ['intvelocity actrange="-0.03 0.03"']
        targets = [f'joint="{name}"' for name in self.scalars] + [f'tendon="{name}"' for name in self.tendons]
        elements = [
            f'<{kinds[i % len(kinds)]} {target} gear="{self.numbers(1, 5, 20)}"' for i, target in enumerate(targets * 2)
        ]
        elements += [f'<motor joint="{name}" gear="{self.numbers(3, -5, 5)}"' for name in self.balls]
        elements += [f'<motor site="{self.bodies[-1]}" gear="{self.numbers(6, -5, 5)}"'] * self.has("thruster")
        return "".join(f'{element} name="a{index}" ctrlrange="-1 1"/>' for index, element in enumerate(elements))

    def equalities(self):
        first, last, joints = self.bodies[1], self.bodies[-1], f'joint1="{self.scalars[0]}" joint2="{self.scalars[-1]}"'
        elements = {
            "coupled": f'<joint {joints} polycoef="{self.numbers(5, -0.5, 0.5)}"',
            "locked": f'<joint joint1="{self.scalars[len(self.scalars) // 2]}" polycoef="0.1 0 0 0 0"',
            "belt": '<tendon tendon1="t2" tendon2="t3" polycoef="0 0.5 0.1 0 0"',
            "connect": f'<connect body1="{first}" body2="{last}" anchor="{self.numbers(3, -0.2, 0.2)}"',
            "weld": f'<weld body1="{last}" body2="{first}" anchor="{self.numbers(3, -0.2, 0.2)}" torquescale="0.7"',
            "mocap": f'<weld site1="mocap" site2="{last}"',
        }
        return "".join(f"{text}{self.softness()}/>" for name, text in elements.items() if self.has(name))

    def pairs(self):
        pair = f'<pair geom1="b1" geom2="floor" condim="4" friction="0.9 0.5 0.02 0.01 0.01" margin="0.02"{self.softness()}'
        pair += ' solreffriction="0.03 1"' * self.has("elliptic")
        return f'{pair}/><exclude body1="b0" body2="{self.bodies[-1]}"/>' * self.has("pairs")

    def sensors(self):
        last, joint = self.bodies[-1], self.scalars[0]
        elements = [f'{name} site="{body}"' for name in SITE_SENSORS for body in ("b1", last)]
        for index, name in enumerate(FRAME_SENSORS):
            kind = ["body", "xbody", "geom", "site"][index % 4]
            elements += [
                f'frame{name} objtype="{kind}" objname="{last}"{base}' for base in ("", ' reftype="site" refname="b1"')
            ]
        elements += [f'frame{name} objtype="site" objname="{last}" cutoff="20"' for name in ("linacc", "angacc")]
        elements += [f'{name} joint="{joint}"' for name in ("jointpos", "jointvel", "jointactuatorfrc")]
        elements += [f'actuator{name} actuator="a0"' for name in ("pos", "vel", "frc")]
        elements += [f'subtree{name} body="b0"' for name in ("com", "linvel", "angmom")]
        elements += [f'ball{name} joint="{ball}"' for name in ("quat", "angvel") for ball in self.balls[:1]]
        elements += [f'tendon{name} tendon="{each}"' for name in ("pos", "vel") for each in self.tendons[:1]]
        return "".join(f"<{element}/>" for element in [*elements, "clock"]) * self.has("sensors")
