"""Bad input is named at once, and a failure never costs the last good θ."""

import re

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from support import BACKENDS, PLAIN, RAW, Toy, make, reacher, theta, unprobed

from sb3_pes import DivergenceError, LimitError


@pytest.mark.parametrize(
    ("variant", "settings"),
    [
        *(("pgpe", {"sigma": value}) for value in (0, -1.0, float("nan"), float("inf"), "big")),
        *(("gpomdp", {"n_episodes": value}) for value in (0, 1, 2.5, True)),
        ("gpomdp", {"gamma": 1.5}),
        ("gpomdp", {"learning_rate": -0.1}),
        ("gpomdp", {"backend": "gpu"}),
        ("gpomdp", {"baseline": "mean"}),
        ("gpomdp", {"mirrored": "yes"}),
        ("gpomdp", {"elite_fraction": 0.5}),
        ("gpomdp", {"max_iterations": 0}),
        ("pgpe", {"baseline": "fitted"}),
        ("pgpe", {"ray_workers": 2, "backend": "compiled"}),
        ("pes-action", {"exploration": "actions"}),
        ("pes-action", {"sigma_max": 0}),
        ("pes-action", {"sigma_exponent": -1}),
        ("pes-action", {"sigma_final": 2.0}),
        ("pes-action", {"n_phases": 3, "sigma_final": 0.1}),
        ("pes-action", {"n_phases": 3, "iterations_per_phase": [1, 2]}),
        ("pes-action", {"n_phases": 3, "phase_learning_rates": [0.1]}),
        ("slpg-action", {"sigma_min": 0.5, "sigma_max": 0.2}),
        ("slpg-action", {"sigma_init": 3.0, "sigma_max": 2.0}),
    ],
    ids=str,
)
def test_a_bad_setting_is_named_with_its_value(variant, settings):
    with pytest.raises(ValueError) as caught:
        make(variant, **settings)
    for name, value in settings.items():
        assert re.search(f"{name}.*{re.escape(str(value))}", str(caught.value))


@pytest.mark.parametrize("settings", [{"n_episode": 3}, {"policy_kwargs": {"n_episode": 3}}])
def test_an_unknown_name_is_named(settings):
    with pytest.raises(TypeError, match=r"(PES|LinearPolicy) has no setting 'n_episode'"):
        make("pes-action", **settings)


@pytest.mark.parametrize(
    "env",
    [
        Toy(action_space=spaces.Dict(valve=spaces.Discrete(2))),
        Toy(observation_space=spaces.Text(5)),
        Toy(observation_space=spaces.Tuple([spaces.Tuple([spaces.Discrete(2)])])),
    ],
)
def test_unsupported_spaces_are_named(env):
    with pytest.raises(ValueError, match=r"got (Dict|Text|Tuple)"):
        make("pgpe", env)


def test_one_episode_works_without_a_baseline():
    assert theta(make("pgpe", n_episodes=1, **PLAIN).learn(10)).any()


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("variant", ["pgpe", "gpomdp"])
def test_an_endless_episode_meets_the_limit(variant, backend):
    with pytest.raises(LimitError, match="max_episode_length=300"):
        unprobed(variant, reacher().unwrapped, backend=backend, max_episode_length=300).learn(1)
    assert unprobed(variant, reacher(300), backend=backend, max_episode_length=300).learn(1).num_timesteps == 1200


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("n_episodes", "horizon"), [(10**9, 10), (10**4, 10**4)])
def test_an_oversized_batch_meets_the_limit(backend, n_episodes, horizon):
    with pytest.raises(LimitError, match=f"n_episodes={n_episodes}.*max_batch_mb=4096"):
        make("gpomdp", reacher(horizon), backend=backend, n_episodes=n_episodes).learn(1)


@pytest.mark.parametrize("variant", ["pgpe", "slpg-action"])
@pytest.mark.parametrize(
    ("signal", "value"), [("reward", np.nan), ("reward", np.inf), ("observation", np.nan), ("gradient", 1e308)]
)
def test_a_non_finite_signal_stops_training_at_the_last_good_theta(variant, signal, value):
    class Breaks(gym.Wrapper):
        broken = False

        def step(self, action):
            observation, reward, *rest = super().step(np.nan_to_num(action))
            if self.broken:
                observation, reward = (observation * value, reward) if signal == "observation" else (observation, value)
            return observation, reward, *rest

    model = make(variant, env := Breaks(Toy(length=1 if signal == "gradient" else 5))).learn(40)
    good, sigma, env.broken = theta(model), model.sigma, True
    with pytest.raises(DivergenceError, match=signal):
        model.learn(40)
    assert theta(model).tolist() == good.tolist() and model.sigma == sigma


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_unstable_simulation_stops_training(backend):
    env = gym.make("Swimmer-v5", max_episode_steps=20)
    env.unwrapped.model.actuator_ctrllimited[:] = False
    model = make("gpomdp", env, backend=backend, policy_kwargs=RAW).learn(80)
    good, model.sigma = theta(model), 1e9
    with pytest.raises(DivergenceError, match="unstable"):
        model.learn(80)
    assert theta(model).tolist() == good.tolist()
