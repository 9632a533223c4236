"""Saving, loading and resuming."""

import base64
import io
import json
import os
import signal
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from support import BACKENDS, PLAIN, VARIANTS, make, python, reacher, record, theta, unprobed

from sb3_pes import GPOMDP, PES, SLPG

RESUME = """
import sys, gymnasium, sb3_pes
for path in sys.argv[1:]:
    model = getattr(sb3_pes, path.split("_")[0]).load(path, gymnasium.make("Reacher-v5", max_episode_steps=10))
    model.max_iterations = 20
    model.learn(10**6, reset_num_timesteps=False).save(path)
"""


@pytest.mark.expensive
def test_resuming_in_a_new_process_is_bit_for_bit():
    whole = {}
    for variant, (algorithm, _) in VARIANTS.items():
        for backend in BACKENDS:
            for name, options in (("plain", PLAIN), ("default", {})):
                options = (
                    options
                    | {"backend": backend, "max_iterations": 5}
                    | ({"iterations_per_phase": 2} if algorithm is PES else {})
                )
                path = f"{algorithm.__name__}_{variant}_{backend}_{name}"
                make(variant, **options).learn(10**6).save(path)
                whole[path] = make(variant, **options | {"max_iterations": 20}).learn(10**6)
    python("-c", RESUME, *whole)
    for path, expected in whole.items():
        resumed = type(expected).load(path)
        assert (resumed.iteration, resumed.num_timesteps, resumed.sigma) == (20, expected.num_timesteps, expected.sigma), path
        np.testing.assert_array_equal(theta(resumed), theta(expected), path)


def test_a_checkpoint_resumes_a_spread_schedule_exactly():
    whole = make("pes-action", n_phases=5).learn(400, CheckpointCallback(90, "."))
    resumed = PES.load("rl_model_90_steps", reacher())
    resumed.learn(400 - resumed.num_timesteps, reset_num_timesteps=False)
    np.testing.assert_array_equal(theta(resumed), theta(whole))


def test_vec_normalize_resumes_exactly_without_its_side_file():
    def env():
        return VecNormalize(make_vec_env(reacher))

    unprobed("gpomdp", env()).learn(80).save("model")
    moved = unprobed("gpomdp", env()).learn(80)
    moved.set_env(env())
    for resumed in (GPOMDP.load("model", env()), moved):
        np.testing.assert_array_equal(theta(resumed.learn(80)), theta(unprobed("gpomdp", env()).learn(160)))
    with pytest.raises(ValueError, match="trained under a VecNormalize"):
        GPOMDP.load("model", reacher()).learn(1)


@pytest.mark.parametrize("change", [{"exploration": "parameter"}, {"natural_gradient": False}, {"sigma_max": 2.0}])
def test_load_refuses_to_change_the_meaning_of_what_was_learned(change):
    make("slpg-action").learn(40).save("model")
    with pytest.raises(ValueError, match=f"trained with {next(iter(change))}="):
        SLPG.load("model", **change)


def test_an_unseeded_model_resumes_exactly_too():
    model = make("slpg-parameter", seed=None).learn(80)
    model.save(buffer := io.BytesIO())
    np.testing.assert_array_equal(theta(SLPG.load(buffer, reacher()).learn(80)), theta(model.learn(80)))


@pytest.mark.parametrize("policy", ["LinearPolicy", "MlpPolicy"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_a_saved_model_needs_no_env_and_pickles_nothing_of_ours(variant, policy):
    model, observations = make(variant, None, policy).learn(80), np.random.default_rng(0).normal(size=(3, 10))
    model.save("model")
    loaded = type(model).load("model")
    np.testing.assert_array_equal(*(each.predict(observations, deterministic=True)[0] for each in (loaded, model)))
    with zipfile.ZipFile("model.zip") as archive:
        data = json.loads(archive.read("data"))
        pickles = [archive.read(name) for name in archive.namelist() if name.endswith(".pth")]
    pickles += [
        base64.b64decode(value[":serialized:"])
        for value in data.values()
        if isinstance(value, dict) and ":serialized:" in value
    ]
    assert data["format_version"] == 2 and len(pickles) > 2
    assert not [each for each in pickles if b"sb3_pes" in each]


def test_a_failed_save_leaves_the_earlier_file(monkeypatch):
    model = make("gpomdp").learn(40)
    model.save("model")

    def killed(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "replace", killed)
    with pytest.raises(KeyboardInterrupt):
        model.learn(40).save("model")
    assert GPOMDP.load("model").iteration == 1 and os.listdir() == ["model.zip"]


def test_ctrl_c_inside_an_update_waits_for_it():
    model = unprobed("pes-action", iterations_per_phase=1, **PLAIN)
    model.policy.optimizer.register_step_post_hook(lambda *_: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        model.learn(400)
    model.save("model")
    resumed = PES.load("model", reacher()).learn(360)
    np.testing.assert_array_equal(theta(resumed), theta(unprobed("pes-action", iterations_per_phase=1, **PLAIN).learn(400)))


@pytest.mark.parametrize("variant", ["pes-action", "slpg-parameter"])
def test_get_and_set_parameters(variant):
    source, target = unprobed(variant, **PLAIN).learn(120), unprobed(variant, **PLAIN)
    target.set_parameters(source.get_parameters())
    np.testing.assert_array_equal(*(each.predict(np.ones(10), deterministic=True)[0] for each in (source, target)))
    assert target.get_parameters()["policy.optimizer"]["state"][0]["step"] == 3
    # ξ is a parameter, but a schedule's position is not.
    assert source.sigma != 0.6 and source.sigma != 0.3
    assert target.sigma == target.policy.sigma == (0.6 if variant == "pes-action" else source.sigma)


def test_set_env_changes_the_problem_and_the_back_end():
    model = make("pgpe").learn(40)
    model.set_env(make_vec_env(lambda: gym.wrappers.NormalizeReward(reacher(5)), 3))
    assert model.learn(20).active_backend == "env" and model.ep_info_buffer[-1]["l"] == 5
    with pytest.raises(ValueError, match="spaces do not match"):
        model.set_env(gym.make("Swimmer-v5"))


def test_load_overrides_are_applied_and_checked():
    make("gpomdp").learn(40).save("model")
    assert GPOMDP.load("model", reacher(), sigma=0.25, n_episodes=6).learn(1).num_timesteps == 60
    assert GPOMDP.load("model", sigma=0.25).sigma == 0.25
    with pytest.raises(ValueError, match=r"sigma.*-1"):
        GPOMDP.load("model", sigma=-1)
    with pytest.raises(TypeError, match="sigmaa"):
        GPOMDP.load("model", sigmaa=1)
    with pytest.raises(ValueError, match=r"GPOMDP\.load"):
        PES.load("model")


def test_a_newer_format_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("sb3_pes.algorithms.saving.FORMAT_VERSION", 99)
        make("gpomdp").save(Path("model.zip"))
    with pytest.raises(ValueError, match="upgrade sb3_pes"):
        GPOMDP.load("model")


def test_a_networks_steps_are_as_long_in_a_later_call_and_resume_exactly():
    def network():
        return unprobed("pgpe", None, "MlpPolicy", policy_kwargs={"net_arch": [3]})

    model = network().learn(4000, CheckpointCallback(2500, "."))
    resumed = type(model).load("rl_model_2500_steps", reacher())
    np.testing.assert_array_equal(theta(resumed.learn(4000 - resumed.num_timesteps, reset_num_timesteps=False)), theta(model))
    rates = record(model, 400, reset_num_timesteps=False).rates
    assert max(rates[:4]) > 0.08 > rates[-1]
