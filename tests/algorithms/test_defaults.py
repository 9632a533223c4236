"""With nothing set: units don't matter, a working controller is safe, and a run that fails says why."""

import gymnasium as gym
import numpy as np
import plants
import pytest
import torch as th
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from support import VARIANTS, make, record
from torch import nn
from tracing import plant

from sb3_pes import PES, SLPG, DeterministicPolicy


class InOtherUnits(gym.Env):
    """A double integrator with two actions."""

    def __init__(self, centres=(0, 0), halves=(1, 1), scales=(1, 1), constants=(), worth=1.0, offset=0.0):
        self.centres, self.halves, self.scales = (np.array(each, float) for each in (centres, halves, scales))
        self.constants, self.worth, self.offset = np.array(constants, float), worth, offset
        self.observation_space = spaces.Box(-np.inf, np.inf, (2 + len(constants),), np.float64)
        self.action_space = spaces.Box(self.centres - self.halves, self.centres + self.halves, dtype=np.float64)

    def observe(self):
        return np.concatenate([self.x * self.scales + self.offset, self.constants])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t = self.np_random.uniform(-1, 1, 2), 0
        return self.observe(), {}

    def step(self, action):
        push, brake = (action - self.centres) / self.halves
        self.x, self.t = self.x + 0.1 * np.array([self.x[1] + 0.1 * brake, 3 * push]), self.t + 1
        return self.observe(), -self.worth * float(self.x @ self.x), False, self.t >= 20, {}


sizes = st.floats(-4, 4).map(lambda exponent: 10**exponent)


@settings(max_examples=12)
@given(
    st.sampled_from(list(VARIANTS)),
    st.tuples(*[st.floats(-30, 30)] * 2),
    st.tuples(sizes, sizes),
    st.tuples(sizes, sizes),
    st.lists(sizes, max_size=1),
    sizes,
)
def test_units_change_the_first_iterations_only_by_rounding(variant, shifts, halves, scales, constants, worth):
    def returns(env):
        return np.array(record(make(variant, env, n_episodes=8, max_iterations=4, backend="env"), 10**6).returns)

    other = InOtherUnits(np.multiply(shifts, halves), halves, scales, constants, worth)
    np.testing.assert_allclose(returns(other) / worth, returns(InOtherUnits()), rtol=1e-5)


def test_offsets_in_observations_are_learned_and_a_regulator_keeps_its_set_point():
    plain, shifted = (PES("LinearPolicy", InOtherUnits(offset=each), seed=0).learn(100_000) for each in (0.0, 300.0))
    best = plants.score(plain, InOtherUnits())
    assert plants.score(shifted, InOtherUnits(offset=300.0)) > 1.05 * best
    assert abs(plain.predict(np.zeros(2), deterministic=True)[0][0]) < 0.05


class Unstable(gym.Env):
    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float64)

    def __init__(self, low, high):
        self.action_space = spaces.Box(low, high, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t = self.np_random.uniform(-1, 1, 1), 0
        return self.x, {}

    def step(self, action):
        self.x, self.t = 1.03 * self.x + action - 2 * (self.action_space.low[0] == 0), self.t + 1
        return self.x, -float(self.x @ self.x), False, self.t >= 100, {}


@pytest.mark.parametrize("bounds", [(-np.inf, np.inf), (0, np.inf), (-1e6, 1e6)], ids=str)
def test_an_unstable_plant_is_learned_with_any_kind_of_bounds(bounds):
    model = PES("LinearPolicy", Unstable(*bounds), seed=0).learn(1_000_000)
    assert plants.score(model, Unstable(*bounds), range(20)) > -1  # the best gain earns 0, and none about −2000


@pytest.mark.parametrize("algorithm", [PES, SLPG])
@pytest.mark.parametrize("name", ["Reactor-v0", "Room-v0", "Stock-v0"])
def test_the_classical_design_is_beaten(algorithm, name):
    model = algorithm("LinearPolicy", name, seed=0).learn(2_000_000)
    assert plants.score(model, gym.make(name)) > plants.CLASSICAL[name]


@pytest.mark.parametrize("name", ["Reactor-v0", "Room-v0", "Quadrotor-v0"])
def test_a_working_controller_is_never_made_worse(name):
    model, seeds = PES("LinearPolicy", name, seed=0), range(30)
    model.policy.set_gains(*plants.GAINS[name])
    start = plants.score(model, gym.make(name), seeds)
    for steps in (10_000, 90_000):
        assert plants.score(model.learn(steps), gym.make(name), seeds) > 1.03 * start


class Opaque(nn.Sequential):
    """Nothing is known of what is inside a subclass."""


@pytest.mark.parametrize("container", [nn.Sequential, Opaque])
@pytest.mark.expensive
def test_a_users_own_network_is_improved_from_its_start(container):
    class Tuned(DeterministicPolicy):
        def make_network(self, n_inputs, n_outputs):
            network = container(nn.Linear(n_inputs, n_outputs), nn.Identity())
            network[0].weight.data, network[0].bias.data = (th.tensor(each) * 1.0 for each in plants.GAINS["Reactor-v0"])
            return network

    model = PES(Tuned, "Reactor-v0", seed=0).learn(200_000)
    assert plants.score(model, gym.make("Reactor-v0")) > plants.CLASSICAL["Reactor-v0"]


@pytest.mark.parametrize("normalized", [False, True])
def test_gains_are_in_the_envs_units_and_statistics_leave_them_alone(normalized):
    env = make_vec_env("Room-v0")
    model = PES("LinearPolicy", VecNormalize(env, clip_obs=1e9) if normalized else env, learning_rate=0, seed=0)
    model.policy.set_gains(*plants.GAINS["Room-v0"])
    for ours, given_ in zip(model.learn(20_000).policy.gains(), plants.GAINS["Room-v0"], strict=True):
        np.testing.assert_allclose(ours, given_, rtol=1e-7, atol=1e-9)


def test_gains_are_the_controller():
    model, observation = PES("LinearPolicy", "Reactor-v0", seed=0).learn(50_000), np.array([0.5, 350.5])
    gains, offsets = model.policy.gains()
    assert model.predict(observation, deterministic=True)[0] == pytest.approx(gains @ observation + offsets)


@pytest.mark.parametrize(
    ("policy", "options", "arguments", "message"),
    [
        ("MlpPolicy", {}, ([[1, 2]],), "Only a linear policy"),
        ("LinearPolicy", {}, ([[1, 2, 3]],), r"K must have shape \(1, 2\)"),
        ("LinearPolicy", {}, ([[1, np.nan]],), "finite"),
        ("LinearPolicy", {"with_bias": False}, ([[1, 2]], [3]), "with_bias"),
    ],
)
def test_gains_that_do_not_fit_are_refused(policy, options, arguments, message):
    with pytest.raises(ValueError, match=message):
        PES(policy, "Reactor-v0", policy_kwargs=options).policy.set_gains(*arguments)


@pytest.mark.parametrize("reset_num_timesteps", [True, False])
def test_learning_in_a_loop_ends_like_one_call(reset_num_timesteps):
    model = PES("LinearPolicy", "Swimmer-v5", seed=0)
    for _ in range(20):
        model.learn(50_000, reset_num_timesteps=reset_num_timesteps)
    assert plants.score(model, gym.make("Swimmer-v5"), range(2)) > 0.95 * 355


@pytest.mark.expensive
def test_the_default_network_improves_on_reacher():
    model = PES("MlpPolicy", "Reacher-v5", seed=0)
    before = plants.score(model, gym.make("Reacher-v5"))
    assert plants.score(model.learn(1_000_000), gym.make("Reacher-v5")) > before


@pytest.mark.expensive
def test_the_default_network_swings_a_pendulum_up():
    assert plants.score(PES("MlpPolicy", "Pendulum-v1", seed=0).learn(20_000_000), gym.make("Pendulum-v1")) > -180


@pytest.mark.filterwarnings("ignore:Training has not")
def test_a_trained_network_does_not_decay_in_a_later_call():
    model = PES("MlpPolicy", InOtherUnits(), seed=0, backend="env").learn(4000)
    observations = np.random.default_rng(0).uniform(-0.5, 0.5, (10, 2))
    before = model.predict(observations, deterministic=True)[0]
    assert before.std() > 0.01
    model.set_env(InOtherUnits(worth=0.0))  # so that there is no gradient
    np.testing.assert_allclose(model.learn(8000).predict(observations, deterministic=True)[0], before, atol=1e-9)


def test_probes_count_as_steps_and_reach_monitors_and_callbacks():
    def count_endings(variables, _):
        endings.append(variables["dones"].sum())
        return True

    endings, model = [], make("pes-parameter")
    model.learn(1, count_endings)
    assert model.iteration == 1 and model.num_timesteps == model.env.envs[0].total_steps == 10 * sum(endings) > 40


class Fragile(gym.Wrapper):
    def step(self, action):
        observation, _, _, truncated, info = self.env.step(action)
        return observation, -1.0, bool(action[0] > 0.02), truncated, info


@pytest.mark.parametrize(
    ("make_env", "steps", "cause"),
    [
        (plant(advance=lambda env, action: 0.0), 5000, "every episode had the same return"),
        (lambda: Fragile(plant()()), 50_000, "Episodes now end after"),
        (plant(advance=lambda env, action: env.np_random.normal() - 9 * action[0] ** 2), 1, "budget was too small"),
    ],
)
def test_a_run_that_has_not_learned_names_the_cause(make_env, steps, cause):
    with pytest.warns(UserWarning, match=cause):
        PES("LinearPolicy", make_env(), seed=0).learn(steps)


def test_actions_stuck_at_a_bound_are_named():
    model = PES("LinearPolicy", plant(advance=lambda env, action: env.np_random.normal() * 1e-3 - action[0] ** 2)(), seed=0)
    model.learn(20_000).policy.set_gains([[0, 0]], [50])
    with pytest.warns(UserWarning, match=r"actions \[0\] are stuck at a bound"):
        model.learn(20_000)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_good_run_prints_nothing(capsys):
    PES("LinearPolicy", "Reactor-v0", seed=0).learn(500_000)
    assert capsys.readouterr() == ("", "")
