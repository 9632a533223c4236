"""Exported controllers, run by NumPy, onnxruntime and a C compiler."""

import json
import subprocess
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch as th
from exported import FORMATS, GCC, actions_of, from_header
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from support import SoftsignPolicy, Toy, make, plain_returns, randomised, reacher, zoo

from sb3_pes import PES, PGPE, export
from sb3_pes.cli import main

MIXED = spaces.Dict(position=spaces.Box(-1, 1, (2,)), mode=spaces.Discrete(3))
MODELS = {
    "linear": lambda: make("pes-action"),
    "unclipped": lambda: make("pgpe", policy_kwargs={"clip_actions": False, "normalize_obs": False, "with_bias": True}),
    "tanh": lambda: make("slpg-parameter", None, "MlpPolicy"),
    "relu, discrete": lambda: make(
        "pgpe", Toy(action_space=spaces.Discrete(3, start=-1)), "MlpPolicy", policy_kwargs={"activation_fn": "ReLU"}
    ),
    "dict, matrix": lambda: make("gpomdp", Toy(MIXED, spaces.Box(-1, 2, (2, 2)))),
    "tuple, multi-discrete": lambda: make(
        "pgpe", Toy(spaces.Tuple(MIXED.values()), spaces.MultiDiscrete([2, 4, 3], start=[0, -2, 1]))
    ),
    "multi-binary": lambda: make("gpomdp", Toy(action_space=spaces.MultiBinary(3))),
    "integers": lambda: make("pgpe", Toy(action_space=spaces.Box(-1, 2, (2,), np.int16))),
    "VecNormalize": lambda: make("gpomdp", VecNormalize(make_vec_env(reacher), clip_obs=2)),
}


@pytest.mark.parametrize(("suffix", "precision"), FORMATS)
@pytest.mark.parametrize("name", MODELS)
def test_exports_match_predict_on_raw_observations(name, suffix, precision):
    model = randomised(MODELS[name]().learn(80))
    export(model, path := Path(f"model{suffix}"), precision)
    space, normalize = model.observation_space, model.get_vec_normalize_env()
    space.seed(0)
    raw = [space.sample() for _ in range(50)]
    expected = np.array(
        [model.predict(normalize.normalize_obs(each) if normalize else each, deterministic=True)[0] for each in raw]
    )
    actions = actions_of(path, precision, np.array([spaces.flatten(space, each) for each in raw]))
    assert len(np.unique(expected)) > 1
    np.testing.assert_allclose(
        actions.reshape(expected.shape), expected, rtol=1e-6, atol=1e-4 if precision == "float" else 1e-6
    )


def test_the_c_controller_balances_the_pendulum():
    export(PES("LinearPolicy", "InvertedPendulum-v5", seed=0).learn(1_000_000), "model.h")
    act = from_header(Path("model.h"), "float")
    controller = SimpleNamespace(predict=lambda observation, deterministic: act(observation, None))
    assert plain_returns(controller, gym.make("InvertedPendulum-v5"), range(3)).tolist() == [1000] * 3


def test_two_headers_share_a_program_and_the_self_test_can_fail():
    hostile = randomised(make("pgpe", "CartPole-v1"))
    hostile.env_record["id"] = 'a"*/\n#error ??/ é'
    export(hostile, "2 poles.h", "double")
    export(randomised(make("pgpe")), "arm.h")
    Path("main.c").write_text(
        '#include <stdio.h>\n#include "arm.h"\n#include "arm.h"\n#include "2 poles.h"\nint main(void) {\n'
        'printf("%s|%g|%s", ARM_ENV, (double)ARM_CONTROL_PERIOD, CONTROLLER_2_POLES_ENV);\n'
        "return arm_self_test() + controller_2_poles_self_test(); }\n"
    )

    def run():
        subprocess.run([*GCC, "main.c", "-o", "main", "-lm"], check=True)
        return subprocess.run(["./main"], capture_output=True, encoding="utf-8")

    assert ((result := run()).returncode, result.stdout) == (0, f"Reacher-v5|0.02|{hostile.env_record['id']}")
    Path("arm.h").write_text(Path("arm.h").read_text().replace("sum += ", "sum -= "))
    assert run().returncode > 0


def test_files_record_the_env_and_test_vectors():
    model = randomised(make("pgpe"))
    export(model, "model.json"), export(model, "model.onnx")
    description = json.loads(Path("model.json").read_text())
    metadata = onnxruntime.InferenceSession("model.onnx").get_modelmeta().custom_metadata_map
    assert (description["env"], description["control_period"], description["action"]["size"]) == ("Reacher-v5", 0.02, 2)
    assert all(json.loads(metadata[key]) == description[key] for key in ("env", "control_period", "tests"))
    observations, actions = zip(*((test["observation"], test["action"]) for test in description["tests"]), strict=True)
    np.testing.assert_allclose(model.predict(np.array(observations), deterministic=True)[0], actions, rtol=1e-6)


class OwnVecEnv(DummyVecEnv):
    pass


def test_a_checkpoint_exports_with_its_own_statistics_and_no_side_file():
    venv = VecNormalize(make_vec_env(reacher))
    model = make("pgpe", venv).learn(40)
    model.save("early"), export(model, "expected.json")
    model.learn(400)
    for env in (None, venv):
        export(PGPE.load("early", env), "model.json")
        assert Path("model.json").read_text() == Path("expected.json").read_text()


@pytest.mark.parametrize(
    ("model", "path", "reason"),
    [
        (lambda: make("pgpe", gym.wrappers.NormalizeObservation(reacher())), "out.onnx", "NormalizeObservation"),
        (
            lambda: make("pgpe", OwnVecEnv([lambda: gym.wrappers.NormalizeObservation(reacher())])),
            "out.h",
            "NormalizeObservation",
        ),
        (
            lambda: make("pgpe", VecNormalize(make_vec_env(lambda: Toy(MIXED)), norm_obs_keys=["position"])),
            "out.h",
            "statistics",
        ),
        (lambda: make("pgpe", None, SoftsignPolicy), "out.h", "SoftsignPolicy"),
        (lambda: make("pgpe"), "out.c", "suffix"),
    ],
)
def test_what_cannot_be_faithful_is_refused(model, path, reason):
    with pytest.raises(ValueError, match=reason):
        export(model(), path)
    assert not Path(path).exists()


@pytest.mark.filterwarnings("ignore")
def test_sb3s_onnx_recipe_works_for_a_custom_policy():
    class Onnxable(th.nn.Module):
        def __init__(self, policy):
            super().__init__()
            self.policy = policy

        def forward(self, observation):
            return self.policy(observation, deterministic=True)

    model, observations = make("pgpe", None, SoftsignPolicy).learn(80), np.full((1, 10), 0.1, np.float32)
    th.onnx.export(Onnxable(model.policy), (th.tensor(observations),), "model.onnx", input_names=["observation"], dynamo=False)
    np.testing.assert_allclose(
        actions_of(Path("model.onnx"), "float", observations), model.predict(observations, deterministic=True)[0], atol=1e-6
    )


def test_the_command_folds_in_a_runs_vec_normalize():
    zoo("train", "--algo pes --env Reacher-v5 -n 3000 -params normalize:True")
    assert main(["export", "logs/pes/Reacher-v5_1", "model.json"]) == 0
    normalize = VecNormalize.load("logs/pes/Reacher-v5_1/Reacher-v5/vecnormalize.pkl", make_vec_env(reacher))
    assert json.loads(Path("model.json").read_text())["observation"]["mean"] == normalize.obs_rms.mean.tolist()


@pytest.mark.parametrize(("suffix", "precision"), FORMATS)
@pytest.mark.parametrize(("name", "invalid"), [("relu, discrete", [-2]), ("multi-binary", [-1] * 3), ("integers", [-2] * 2)])
def test_a_nan_observation_gives_no_valid_discrete_action(name, invalid, suffix, precision):
    model, observations = randomised(MODELS[name]()), np.array([[0.5, np.nan, 0.5], [0.5, 0.5, 0.5]])
    export(model, path := Path(f"model{suffix}"), precision)
    assert actions_of(path, precision, observations).ravel().tolist() == [
        *invalid,
        *np.ravel(model.predict(observations[1], deterministic=True)[0]),
    ]
    with pytest.raises(ValueError, match="NaN"):
        model.predict(observations, deterministic=True)


@pytest.mark.parametrize(
    ("attributes", "given", "expected"),
    [({"tau": 9000.0}, None, None), ({"dt": np.float32(0.1)}, None, 0.1), ({"dt": "fast"}, None, None), ({"dt": 1}, 0.5, 0.5)],
)
def test_the_control_period(attributes, given, expected):
    vars(env := Toy()).update(attributes)
    export(make("pgpe", env), "model.json", control_period=given)
    assert json.loads(Path("model.json").read_text())["control_period"] == expected
    assert make("pgpe", "CartPole-v1").env_record["control_period"] == 0.02
