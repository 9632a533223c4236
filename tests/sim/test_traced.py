"""Envs as users write them, compiled and compared with themselves step by step."""

import collections
import copy
import dataclasses
import random
import re
import threading
import time
from functools import partial

import gymnasium as gym
import mujoco
import numpy as np
import own_robot
import pytest
import scipy.linalg
import scipy.optimize
from gymnasium import spaces, wrappers
from rl_zoo3 import wrappers as zoo_wrappers
from scipy.stats import ks_2samp
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor, load_results
from stable_baselines3.common.vec_env import SubprocVecEnv
from support import make, record, unprobed
from tracing import Plant, assert_steps_like_the_env, plant, trained_under_audit

from sb3_pes import explain_backend
from sb3_pes.cli import main

pytestmark = pytest.mark.filterwarnings("error:Leaving the")
CLASSIC = ["Pendulum-v1", "CartPole-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0", "FrozenLake-v1"]


@pytest.mark.parametrize("env_id", CLASSIC)
def test_gymnasiums_own_envs(env_id):
    assert assert_steps_like_the_env(partial(gym.make, env_id, max_episode_steps=15), tolerance=1e-5)


class Warehouse(gym.Env):
    observation_space = spaces.Dict(shelf=spaces.Box(0, np.inf, (1,)), day=spaces.Discrete(3, start=1))
    action_space = spaces.Discrete(4, start=-1)

    def observe(self):
        return {"shelf": np.float32([self.shelf]), "day": self.day % 3 + 1}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shelf, self.orders, self.day = 5, [0, 2], int(self.np_random.choice(3))
        return self.observe(), {}

    def step(self, action):
        self.orders.append(max(0, int(action)))
        self.shelf += self.orders.pop(0)
        sold = min(self.shelf, self.np_random.poisson((1, 2, 4)[self.day % 3]))
        self.shelf, self.day = self.shelf - sold, self.day + 1
        return self.observe(), sold - 0.1 * self.shelf, False, self.day > 9, {"sold_out": True} if not self.shelf else {}


@dataclasses.dataclass
class Load:
    mass: float
    position: np.ndarray


def start_with_objects(env):
    env.load, env.goal, env.recent = Load(env.np_random.uniform(1, 2), env.x[:1]), None, collections.deque(maxlen=4)
    env.gusts = env.np_random.normal(size=24)


def advance_with_objects(env, action):
    env.recent.append(float(action[0]))
    env.load.position += env.gusts[env.t] / env.load.mass
    if env.goal is None and env.t > 3 and action[0] > 0:
        env.goal = env.x
    return (
        np.mean(env.recent)
        + env.load.position[0]
        + env.gusts[env.t : env.t + 6].sum()
        + (env.goal is not None and env.goal[0])
    )


def advance_in_place(env, action):
    env.x *= 0.9
    env.velocity += action
    return env.x[1] - env.before[0]


def start_with_views(env):
    env.state = np.concatenate([env.x, env.x])
    env.velocity, env.before = env.state[2:3], env.state[2:]


def advance_with_window(env, action):
    env.window.append(action[0])
    if len(env.window) > 12:
        env.window.pop(0)
    return max(env.window)


@pytest.mark.parametrize(
    "env_class",
    [
        Warehouse,
        plant(start_with_objects, advance_with_objects),
        plant(start_with_views, advance_in_place),
        plant(lambda env: setattr(env, "window", []), advance_with_window),
        plant(
            lambda env: setattr(env, "drift", scipy.linalg.expm(np.diag(env.x))), lambda env, action: env.drift[1, 1] * env.t
        ),
    ],
    ids=["integers", "objects", "views", "window", "real reset"],
)
def test_plants(env_class):
    assert assert_steps_like_the_env(env_class)


class Repeat(gym.Wrapper):
    def step(self, action):
        total = 0.0
        for _ in range(2):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += reward
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info


STACKS = {
    "actions": lambda env: wrappers.ClipAction(wrappers.RescaleAction(wrappers.TransformAction(env, np.tanh, None), 0, 5)),
    "rewards": lambda env: wrappers.ClipReward(wrappers.TransformReward(Repeat(env), lambda reward: 2 * reward), -9, -1),
    "observations": lambda env: wrappers.RescaleObservation(wrappers.TransformObservation(env, lambda o: o / 2, None), -1, 1),
    "memory": lambda env: wrappers.FlattenObservation(wrappers.FrameStackObservation(wrappers.DelayObservation(env, 2), 3)),
    "time": lambda env: wrappers.FilterObservation(wrappers.TimeAwareObservation(env, flatten=False), ["time"]),
    "flat time": lambda env: wrappers.DtypeObservation(wrappers.TimeAwareObservation(env), np.float64),
    "sticky": lambda env: wrappers.StickyAction(env, 0.4),
    "zoo": lambda env: zoo_wrappers.HistoryWrapper(
        zoo_wrappers.ActionSmoothingWrapper(zoo_wrappers.DelayedRewardWrapper(env, 3), 0.5)
    ),
    "more zoo": lambda env: zoo_wrappers.TimeFeatureWrapper(zoo_wrappers.FrameSkip(zoo_wrappers.MaskVelocityWrapper(env), 2)),
}  # fmt: skip


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("stack", STACKS)
def test_wrappers(stack):
    assert assert_steps_like_the_env(lambda: STACKS[stack](gym.make("Pendulum-v1", max_episode_steps=9)), tolerance=1e-4)


class Gusty(own_robot.Crane):
    """A payload and a wind that vary, and its own loop over substeps."""

    def reset_model(self):
        self.model.body_mass[-1] = self.np_random.uniform(1, 3)
        self.model.opt.gravity[0] = self.np_random.normal()
        return super().reset_model()

    def step(self, action):
        for _ in range(3):
            self.data.ctrl = action - 0.1 * self.data.qvel[:2]
            self.data.xfrc_applied[-1, 0] = self.np_random.normal() * self.data.time
            mujoco.mj_step(self.model, self.data)
        return self.state_vector(), self.data.body(1).xpos[0], False, False, {}


class Substepping(own_robot.Crane):
    def step(self, action):
        for _ in range(3):
            self.do_simulation(action - 0.1 * self.data.qvel[:2], 1)
        return self.state_vector(), self.data.time, False, False, {}


@pytest.mark.parametrize(
    ("make_env", "backend"),
    [
        (Gusty, "mujoco"),
        (Substepping, "compiled"),
        (lambda: Repeat(wrappers.TimeLimit(own_robot.Crane(), 7)), "compiled"),
        (lambda: Repeat(wrappers.TimeLimit(own_robot.Crane(), 7)), "mujoco"),
    ],
)
def test_users_own_robots(make_env, backend):
    assert assert_steps_like_the_env(lambda: wrappers.TimeLimit(make_env(), 8), 20, backend)
    assert trained_under_audit(wrappers.TimeLimit(make_env(), 8), 2, backend=backend).active_backend == backend


def own_generator(env):
    env.rng = np.random.default_rng()


DRAWS = {
    "global numpy": plant(advance=lambda env, action: np.random.randn() + np.random.randint(3) * np.random.uniform(2, 1)),
    "global random": plant(advance=lambda env, action: random.gauss(0, 1) + random.choice([0, 3]) * random.randint(1, 2)),
    "RandomState": plant(advance=lambda env, action: env.legacy.exponential(2), legacy=np.random.RandomState(0)),
    "made in reset": plant(own_generator, lambda env, action: env.rng.laplace()),
    "space": plant(advance=lambda env, action: env.action_space.sample()[0]),
}


@pytest.mark.parametrize("source", DRAWS)
def test_any_generator_gives_its_distribution(source):
    def one_step():
        return wrappers.TimeLimit(DRAWS[source](), 1)

    np.random.seed(0), random.seed(0)
    fast = trained_under_audit(one_step(), n_episodes=1500, mirrored=False)
    slow = make("pgpe", one_step(), n_episodes=1500, mirrored=False, backend="env")
    assert fast.active_backend == "compiled" and fast.player().backend.simulation.resets_itself
    assert ks_2samp(record(fast, 1).returns[0], record(slow, 1).returns[0]).pvalue > 1e-5


def keep_history(env, action):
    env.history.append((env.t, f"{action}"))
    env.total_steps += 1
    return env.history[-1][0] - len(env.history)


def test_a_history_that_resets_is_no_obstacle_and_counters_count_on():
    env = plant(lambda env: setattr(env, "history", []), keep_history, total_steps=5)()
    env.total_steps = 5
    model = trained_under_audit(env, 1)
    assert model.active_backend == "compiled" and env.total_steps == 5 + model.num_timesteps


def daily_bill(env, action):
    env.history.append(1.0)
    return sum(env.history[-12:]) if env.t % 12 == 0 else 0.0


def test_a_sum_over_the_end_of_a_growing_list():
    model = make("pgpe", plant(lambda env: setattr(env, "history", []), daily_bill, gain=0.0)())
    assert record(model, 1).returns[0].tolist() == [12] * 4 and model.active_backend == "compiled"


def test_a_real_reset_that_acts_outside_the_env_is_not_run_to_explain_it(tmp_path):
    def start(env):
        scipy.linalg.expm(np.diag(env.x)).tofile("state.bin")

    def count(env):
        scipy.optimize.brentq(lambda x: CALLS.append(x) or x - env.x[0], -1, 1)

    assert all(explain_backend(plant(each)()).startswith("Back end: env") for each in (start, count))
    assert not CALLS and not list(tmp_path.iterdir())


def test_generators_that_a_real_reset_seeds_alike_stay_alike():
    def start(env):
        seed = env.np_random.integers(9999)
        env.first, env.second = np.random.default_rng(seed), np.random.default_rng(seed)

    model = make("pgpe", plant(start, lambda env, action: env.first.normal() - env.second.normal())())
    assert not record(model, 1).returns[0].any() and model.active_backend == "compiled"


CALLS = []


def several_obstacles(env, action):
    CALLS.append(1)
    print(time.time())
    return 0.0


def warm_up(env, action):
    env.heat = getattr(env, "heat", 0) + 0.01
    return env.heat


@pytest.mark.parametrize(
    ("advance", "reasons"),
    [
        (several_obstacles, ["calls time.time", "prints a message", "changes the global CALLS"]),
        (warm_up, ["self.heat, which carries over"]),
        (lambda env, action: env.log.append(env.t) or 0.0, ["history in self.log"]),
        (lambda env, action: open("step.log", "a").write("x"), ["calls io.open|calls open"]),  # noqa: SIM115
        (lambda env, action: scipy.linalg.expm(np.diag(env.x))[0, 0], ["calls scipy.linalg.expm"]),
    ],
)
def test_what_is_refused_is_listed_with_its_line_and_tracing_leaves_no_trace(advance, reasons, tmp_path, capsys):
    env = plant(advance=advance)()
    env.log, env.lock = [], threading.Lock()
    env.reset(seed=0)
    before = copy.deepcopy(
        [env.x, env.log, env.np_random.bit_generator.state, np.random.get_state()[1], CALLS, list(vars(env))]
    )
    text = explain_backend(env)
    assert text.startswith("Back end: env")
    assert all(re.search(rf"test_traced.py:\d+: .*({reason}).*\. \w", text) for reason in reasons), text
    np.testing.assert_equal(
        [env.x, env.log, env.np_random.bit_generator.state, np.random.get_state()[1], CALLS, list(vars(env))], before
    )
    assert not list(tmp_path.iterdir()) and not capsys.readouterr().out


def test_running_statistics_take_the_env_back_end():
    assert "carries over" in explain_backend(wrappers.NormalizeObservation(Plant()))


def test_the_check_command(capsys):
    assert main(["check", "Hopper-v5", "--env-kwargs", "frame_skip:2"]) == 0
    assert capsys.readouterr().out.startswith("Back end: ")
    assert main(["check", "Hoper-v5"]) == 2 and "Hopper" in capsys.readouterr().err


def test_a_reset_that_counts_episodes_runs_for_real():
    def start(env):
        env.episodes += 1

    env = plant(start, lambda env, action: min(env.episodes, 12), episodes=0)()
    model = make("gpomdp", wrappers.TimeLimit(env, 1))
    model.learn(1)
    first = env.episodes + 2  # `learn` resets once itself
    assert np.concatenate(record(model, 8).returns).tolist() == np.minimum(np.arange(first, first + 8), 12).tolist()
    assert model.active_backend == "compiled" and "reset runs in Python" in explain_backend(env)


def test_a_real_reset_that_reads_what_steps_wrote_is_refused():
    def start(env):
        env.gain = float(scipy.linalg.expm(np.diag(env.x))[0, 0]) if env.successes > 1000 else 0.1

    def advance(env, action):
        env.successes += env.x[0] > 3
        return 0.0

    assert explain_backend(plant(start, advance, successes=0)()).startswith("Back end: env")


class Scoring(Plant):
    def step(self, action):
        *results, _ = super().step(action)
        return *results, {"is_success": self.x[0] > 0, "last": self.x[0], "text": f"{self.t}"}


def test_final_infos_and_the_inner_monitors_records_reach_the_logs(tmp_path):
    env = wrappers.TransformReward(Monitor(Scoring(), str(tmp_path), info_keywords=("last",)), lambda reward: 2 * reward)
    model = unprobed("gpomdp", env, n_episodes=30)
    run, rows = record(model, 1), load_results(str(tmp_path))
    assert model.active_backend == "compiled"
    np.testing.assert_allclose(rows["r"], run.returns[0] / 2, atol=1e-5)
    assert list(model.ep_success_buffer) == (rows["last"] > 0).tolist() and 0 < sum(model.ep_success_buffer) < 30
    assert [info["last"] for info in model.ep_info_buffer] == pytest.approx(rows["last"].tolist())


@pytest.mark.parametrize("start_method", ["fork", pytest.param("forkserver", marks=pytest.mark.expensive)])
def test_subprocess_envs_compile_follow_edits_and_keep_their_monitors(start_method):
    env_class = plant(advance=lambda env, action: env.bonus, bonus=1.0, gain=0.0)
    venv = make_vec_env(env_class, 2, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": start_method})
    model = unprobed("gpomdp", venv)
    assert record(model, 1).returns[0].tolist() == [20] * 4
    for bonus in (2.0, 3.0):
        venv.env_method("set_wrapper_attr", "bonus", bonus, indices=1)
        assert record(model, 1).returns[0].tolist() == [20, 20 * bonus] * 2
    assert model.active_backend == "compiled" and venv.env_method("get_episode_rewards")[1] == [20, 20, 40, 40, 60, 60]
    venv.close()
