"""What SB3's users do with any model: copy it, fork, give it their own VecEnv, and make slips."""

import copy
import multiprocessing
import pickle

import gymnasium as gym
import numpy as np
import own_robot
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import load_results
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnvWrapper, VecMonitor, VecNormalize
from support import Toy, make, reacher, theta, unprobed
from tracing import Plant, assert_steps_like_the_env, plant

from sb3_pes import PES, evaluate_deployment, make_batched_env
from sb3_pes.envs.pickling import pickled


def edited_reacher():
    env = reacher()
    env.unwrapped.model.body_mass[2] *= 9
    return env


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))], ids=["copy", "pickle"])
@pytest.mark.parametrize(
    "make_env",
    [
        edited_reacher,
        lambda: VecNormalize(VecMonitor(make_vec_env(edited_reacher, monitor_dir="."), "all")),
        lambda: make_batched_env("Reacher-v5", 2, max_episode_steps=10),
    ],
    ids=["env", "wrapped", "batched"],
)
def test_a_copy_of_a_trained_model_trains_on_as_the_original(clone, make_env):
    model = make("slpg-parameter", make_env(), tensorboard_log="board").learn(400)
    twin, before = clone(model), theta(model)
    twin.learn(200)
    np.testing.assert_array_equal(theta(model), before)
    np.testing.assert_array_equal(theta(twin), theta(model.learn(200)))
    assert twin.policy.sigma == twin.sigma


def test_a_copy_of_an_env_keeps_its_views():
    env = own_robot.Crane()
    env.state = np.zeros(4)
    env.speeds, env.masses, env.hook = env.state[2:], env.model.body_mass[1:], env.data.body(1)
    twin = pickle.loads(pickled(env))
    twin.speeds[0], twin.masses[0], twin.hook.xpos[0] = 1, 2, 3
    assert (twin.state[2], twin.model.body_mass[1], twin.data.xpos[1, 0]) == (1, 2, 3)


def test_a_copy_of_a_policy_leaves_its_model_behind():
    venv = make_vec_env("CartPole-v1", 2, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "fork"})
    model = make("pgpe", venv).learn(200)
    np.testing.assert_array_equal(copy.deepcopy(model.policy).gains()[0], model.policy.gains()[0])
    with pytest.raises(TypeError, match="SubprocVecEnv"):
        copy.deepcopy(model)
    venv.close()


def in_a_forked_child(function):
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    child.join(60)
    code = child.exitcode
    child.kill()
    return code


@pytest.mark.parametrize("backend", ["compiled", "mujoco"])
def test_a_forked_child_of_a_process_that_has_trained_can_train(backend):
    th.set_num_threads(2)
    model = make("gpomdp", reacher(50), "MlpPolicy", backend=backend, n_episodes=64, policy_kwargs={"net_arch": [128] * 2})
    model.learn(1)
    assert in_a_forked_child(lambda: model.learn(1)) == 0


def test_a_forked_child_steps_a_batched_env():
    th.set_num_threads(2)
    pair = make_batched_env("Reacher-v5", 3, "mujoco", seed=7), make_vec_env("Reacher-v5", 3, seed=7)
    np.testing.assert_allclose(*(venv.reset() for venv in pair))
    assert in_a_forked_child(lambda: assert_steps_like_the_env(None, 3, "mujoco", pair=pair)) == 0


@pytest.mark.parametrize(("backend", "kind"), [("compiled", DummyVecEnv), ("env", DummyVecEnv), ("compiled", SubprocVecEnv)])
def test_monitors_keep_the_latest_episodes_and_their_files_all(backend, kind, monkeypatch):
    monkeypatch.setattr("sb3_pes.envs.stack.MAX_KEPT_EPISODES", 10)
    options = {"start_method": "fork"} if kind is SubprocVecEnv else {}
    venv = make_vec_env(reacher, monitor_dir=".", vec_env_cls=kind, vec_env_kwargs=options)
    unprobed("pgpe", venv, backend=backend).learn(400)
    assert venv.env_method("get_episode_rewards")[0] == pytest.approx(load_results(".")["r"].tolist()[-10:], abs=1e-5)
    assert len(load_results(".")) == 40 and venv.env_method("get_total_steps") == [400]
    venv.close()


@pytest.mark.parametrize("source", ["file", "dict"])
def test_set_parameters_brings_the_statistics_that_theta_needs(source):
    first, second = (make("pgpe", VecNormalize(make_vec_env(reacher)), seed=seed) for seed in (0, 1))
    first.learn(400).save("first")
    parameters = "first" if source == "file" else first.get_parameters()
    second.set_parameters(parameters)
    np.testing.assert_array_equal(second.policy.gains()[0], first.policy.gains()[0])
    with pytest.raises(ValueError, match="trained under a VecNormalize"):
        make("pgpe").set_parameters(parameters)


class Stubs(DummyVecEnv):
    def get_attr(self, attr_name, indices=None):
        if attr_name == "render_mode":
            return [None] * self.num_envs
        raise NotImplementedError

    def env_is_wrapped(self, wrapper_class, indices=None):
        raise NotImplementedError

    env_method = set_attr = env_is_wrapped


class Pool:
    """Little more than `reset` and `step`."""

    num_envs, observation_space, action_space = 4, Plant.observation_space, Plant.action_space

    def __init__(self):
        venv = DummyVecEnv([Plant] * 4)
        venv.seed(0)  # the adapter can't
        self.reset, self.step = venv.reset, venv.step


class Adapter(VecEnvWrapper):
    def reset(self):
        return self.venv.reset()

    def seed(self, seed=None):
        pass

    def step_async(self, actions):
        self.actions = actions

    def step_wait(self):
        return self.venv.step(self.actions)


@pytest.mark.filterwarnings("ignore:The `render_mode` attribute")
@pytest.mark.parametrize(
    "make_env", [lambda: Stubs([Plant] * 2), lambda: VecMonitor(Adapter(Pool()))], ids=["stubs", "adapter"]
)
@pytest.mark.parametrize("variant", ["pgpe", "gpomdp"])
def test_any_vec_env_that_ppo_takes(variant, make_env):
    model = make(variant, make_env(), n_episodes=16)
    before = evaluate_deployment(model, Plant(), 20).deterministic_return.mean
    assert evaluate_deployment(model.learn(8000), Plant(), 20).deterministic_return.mean > before / 2
    assert evaluate_deployment(model, make_env(), 4).n_episodes == 4


@pytest.mark.parametrize(
    "space", [spaces.MultiDiscrete([2, 3], start=[1, -1]), spaces.MultiBinary(2), spaces.Box(-3, 3, (2,), np.int32)], ids=str
)
def test_whole_number_actions_compile(space):
    env = plant(advance=lambda env, action: float(action[1]), action_space=space, gain=0.0)()
    model = make("pgpe", env, n_episodes=16, backend="compiled").learn(80_000)
    assert model.predict(np.zeros(2), deterministic=True)[0][1] == (3 if isinstance(space, spaces.Box) else 1)


def test_a_tuple_observation_compiles():
    assert assert_steps_like_the_env(lambda: gym.wrappers.TransformObservation(Plant(), *AS_A_TUPLE), 25)


AS_A_TUPLE = lambda x: (x, int(x[0] > 0)), spaces.Tuple([Plant.observation_space, spaces.Discrete(2)])


@pytest.mark.parametrize(("net_arch", "widths"), [(None, [64, 64]), ({"pi": [8], "vf": [4]}, [8])])
def test_ppos_policy_arguments(net_arch, widths):
    model = PES("MultiInputPolicy", "Pendulum-v1", policy_kwargs={"net_arch": net_arch})
    assert model.policy.net_arch == widths and model.env.render_mode == "rgb_array"


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda: PES(Toy(), "LinearPolicy"), "first argument, policy, must be 'LinearPolicy'"),
        (lambda: PES("CnnPolicy", Toy()), "'MlpPolicy'.*got 'CnnPolicy'"),
        (lambda: PES("LinearPolicy", Toy), r"pass Toy\(\)"),
        (lambda: PES("LinearPolicy", gym.make_vec("CartPole-v1", 2)), "make_vec_env"),
        (lambda: PES("LinearPolicy", gym.Env()), "env has no observation_space"),
        (lambda: PES("LinearPolicy", Toy(), n_steps=128), "'n_steps'.*n_episodes"),
        (lambda: PES("MlpPolicy", Toy(), net_arch=[8]), "'net_arch'.*policy_kwargs"),
        (lambda: PES("LinearPolicy", Toy(), policy_kwargs={"net_arch": [8]}), "'net_arch'.*MlpPolicy"),
        (lambda: PES("LinearPolicy", Toy(), sigma=0.1), "sigma_max"),
        (lambda: PES("LinearPolicy", Toy(), policy_kwargs="big"), "policy_kwargs must be a dict"),
        (lambda: PES("LinearPolicy", Toy()).predict(np.zeros(5)), r"observation shape \(5,\)"),
        (lambda: PES("LinearPolicy", plant(observation_space=spaces.Box(-9, 9, (3,)))()).learn(1), "observation_space"),
    ],
)
def test_a_slip_is_named_with_the_way_out(slip, message):
    with pytest.raises((TypeError, ValueError), match=message):
        slip()
