"""Models of each kind that release 0.2.0 saved act as they did, export as they did, and train on."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from exported import actions_of
from support import ROOT, theta

import sb3_pes

SAVED = ROOT / "tests" / "saved_models"
KINDS = ["pid", "history", "recurrent", "critic", "starts", "harpg", "xi-schedule", "wrapped"]


def pendulum(kind):
    env = gym.make("Pendulum-v1", max_episode_steps=20)
    if kind == "wrapped":
        return gym.wrappers.FrameStackObservation(gym.wrappers.RescaleAction(env, np.float32(0), np.float32(1)), 2)
    return env


@pytest.mark.parametrize("kind", KINDS)
def test_format_2_opens_whole(kind):
    expected = json.loads((SAVED / f"format2_{kind}.json").read_text())
    algorithm = getattr(sb3_pes, expected["algorithm"])
    sb3_pes.export(model := algorithm.load(SAVED / f"format2_{kind}"), "model.json")
    np.testing.assert_allclose(actions_of(Path("model.json"), "double", expected["sensed"]), expected["commands"], atol=1e-9)
    state = None
    for observation, action in zip(expected["observations"], expected["actions"], strict=True):
        ours, state = model.predict(np.array(observation), state, deterministic=True)
        np.testing.assert_allclose(ours, action, atol=1e-6)
    model = algorithm.load(SAVED / f"format2_{kind}", pendulum(kind)).learn(480, reset_num_timesteps=False)
    np.testing.assert_allclose([*theta(model), model.sigma], expected["later"], rtol=1e-5, atol=1e-7)
