"""A real cluster of two nodes on the loopback address."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from local_cluster import local_cluster
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import load_results
from support import make, reacher, theta, unprobed

from sb3_pes import PES, DivergenceError
from sb3_pes.cli import main


@pytest.fixture(scope="module")
def cluster():
    with local_cluster() as nodes:
        assert [node.node_ip_address for node in nodes.list_all_nodes()] == ["127.0.0.1"] * 2
        yield nodes


@pytest.mark.parametrize("variant", ["pes-action", "slpg-parameter"])
def test_the_result_does_not_depend_on_the_workers(cluster, variant):
    def run(**kwargs):
        env = make_vec_env("InvertedPendulum-v5", monitor_dir=".")
        env.get_attr("model")[0].opt.gravity[2] = -20
        return theta(unprobed(variant, env, n_episodes=7, max_iterations=3, **kwargs).learn(10**6))

    local = run(backend="env")
    for workers in (1, 2, 3):
        np.testing.assert_array_equal(run(ray_workers=workers), local)
    assert len(load_results(".")) == 21


def test_a_killed_worker_is_replaced_and_the_result_unchanged(cluster, tmp_path):
    def note_the_node_and_die_once(reward):
        import ray

        (tmp_path / f"node-{ray.get_runtime_context().get_node_id()}").touch()
        # Ray gives a task to whichever worker is free. Under load, one node would finish both before the other had started.
        deadline = time.monotonic() + 120
        while len(list(tmp_path.glob("node-*"))) < 2 and time.monotonic() < deadline:
            time.sleep(0.05)
        if reward < -0.3 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return reward

    model = make("gpomdp", gym.wrappers.TransformReward(reacher(20), note_the_node_and_die_once), ray_workers=2).learn(800)
    assert (tmp_path / "died").exists() and len(list(tmp_path.glob("node-*"))) == 2
    np.testing.assert_array_equal(theta(model), theta(make("gpomdp", reacher(20), backend="env").learn(800)))


def test_a_workers_error_arrives_as_itself(cluster):
    with pytest.raises(DivergenceError, match="reward"):
        make("pgpe", gym.wrappers.TransformReward(reacher(), lambda _: np.nan), ray_workers=2).learn(1)


@pytest.mark.expensive
def test_a_study_on_the_cluster_equals_a_local_one(cluster):
    command = ["study", "--algo", "pes", "--env", "Reacher-v5", "-n", "2000", "--seeds", "2", "--eval-episodes", "2"]
    assert main([*command, "-f", "remote", "--ray", cluster.address]) == main([*command, "-f", "local", "-j", "1"]) == 0
    assert Path("remote/results.csv").read_text() == Path("local/results.csv").read_text()
    assert theta(PES.load("remote/pes/pes/Reacher-v5_2/Reacher-v5.zip")).any()


@pytest.mark.parametrize("has_token", [True, False])
def test_ray_address_connects_only_with_the_clusters_token(cluster, has_token, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", cluster.address)
    if not has_token:
        monkeypatch.setenv("RAY_AUTH_TOKEN", "0" * 64)
    code = "import sb3_pes, ray; sb3_pes.PGPE('LinearPolicy', 'CartPole-v1', ray_workers=2).learn(1); print(len(ray.nodes()))"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=200)
    assert result.stdout.split()[-1:] == ["2"] if has_token else result.returncode and "token" in result.stderr
