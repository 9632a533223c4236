"""`ray_workers` without a cluster."""

import os
import signal
import socket
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from support import make, python, reacher, theta

from sb3_pes.cli import main

SCRIPT = """
import os, sys
import gymnasium, sb3_pes

class Own(gymnasium.RewardWrapper):
    def reward(self, reward):
        sockets = [os.readlink(each.path) for each in os.scandir("/proc/self/fd") if os.path.exists(each.path)]
        assert not [each for each in sockets if each.startswith("socket")] and "ray" not in sys.modules
        return reward

sb3_pes.PGPE("LinearPolicy", Own(gymnasium.make("CartPole-v1")), sigma=1, n_episodes=2, ray_workers=2).learn(1)
print("ray" in sys.modules)
"""


def test_a_plain_script_needs_no_guard_no_ray_and_no_socket():
    Path("script.py").write_text(SCRIPT)
    assert python("script.py").split() == ["False"]


def test_a_killed_workers_episodes_are_played_again_with_the_same_result(tmp_path):
    def die_once(reward):
        if reward < -0.3 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return reward

    model = make("gpomdp", gym.wrappers.TransformReward(reacher(), die_once), ray_workers=2).learn(400)
    assert (tmp_path / "died").exists()
    np.testing.assert_array_equal(theta(model), theta(make("gpomdp", backend="env").learn(400)))


def test_an_address_with_no_cluster_is_a_clear_error(capsys, monkeypatch):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))  # bound and not listening, so nothing else can answer there
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        assert main(["study", "--algo", "pes", "--env", "Reacher-v5", "--ray", address]) == 2
    assert f"No Ray cluster answers at {address}" in capsys.readouterr().err
    monkeypatch.setenv("RAY_ADDRESS", "local")  # Ray's word for "start one"
    with pytest.raises(ValueError, match="HOST:PORT"):
        make("pgpe", ray_workers=2).learn(1)
