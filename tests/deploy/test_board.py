"""Exports with memory and with wrappers folded in, against the real ones; and the header on small boards."""

import re
import shutil
import subprocess
from pathlib import Path

import gymnasium as gym
import numpy as np
import plants
import pytest
from exported import FORMATS, RUNNERS, WARNINGS, actions_of
from gymnasium import spaces, wrappers
from rl_zoo3.wrappers import ActionSmoothingWrapper, HistoryWrapper
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecNormalize
from support import Toy, make, randomised

from sb3_pes import PES, PGPE, export


class Tap(gym.Wrapper):
    """Notes the raw signals."""

    def reset(self, **options):
        observation, info = self.env.reset(**options)
        self.sensed, self.commands = [spaces.flatten(self.observation_space, observation)], []
        return observation, info

    def step(self, action):
        result = self.env.step(action)
        self.sensed.append(spaces.flatten(self.observation_space, result[0]))
        self.commands.append(np.array(action))
        return result


class Filtered(gym.ObservationWrapper):
    """A user's own: a low-pass filter, and a rate from the plant's `dt`."""

    def reset(self, **options):
        self.smooth = None
        return super().reset(**options)

    def observation(self, observation):
        before = observation if self.smooth is None else self.smooth
        self.smooth = 0.7 * before + 0.3 * observation
        return self.smooth + 0.01 * (self.smooth - before) / self.unwrapped.dt


def all_functions(x):
    a, b, c = x.astype(float)
    smooth = np.sin(a) + np.cos(b) + np.tanh(c) + np.exp(a) + np.log(2 + b) + np.sqrt(abs(c)) + abs(a) ** 1.5 + np.log10(2 + c)
    angles = np.arctan2(a, b) + np.arctan(c) + np.arcsin(a / 2) + np.arccos(b / 2)
    steps = round(3 * a) + int(3 * b) + np.ceil(2 * c) + (5 * a) % 1 + np.copysign(b, c) + [1.0, 4.0, 2.0][int(1.4 * (a + 1))]
    steps += float((300 * x).astype(int).astype(np.int8)[0]) / 100
    return np.array([smooth, angles, steps if (a > 0) != (b > 0) or c <= -0.5 else -1.0]) / 10


def plant(**spaces):
    vars(env := Toy(length=12, **spaces)).update(dt=0.1)
    return env


def on_gym(wrap, **spaces):
    return lambda tap: DummyVecEnv([lambda: wrap(tap(plant(**spaces)))])


def bare(tap):
    return DummyVecEnv([lambda: tap(plant())])


def rescaled(env):
    return wrappers.ClipAction(
        wrappers.RescaleAction(wrappers.RescaleObservation(env, np.float32(0), np.float32(5)), *np.float32([0, 3]))
    )


MIXED = spaces.Dict(position=spaces.Box(-1, 1, (2,)), mode=spaces.Discrete(3))
CASES = {
    "pid": (bare, "LinearPolicy", "pid"),
    "history": (bare, "MlpPolicy", 3),
    "recurrent": (bare, "RecurrentPolicy", None),
    "discrete, pid": (
        on_gym(lambda env: env, observation_space=MIXED, action_space=spaces.Discrete(3, start=1)),
        "MlpPolicy",
        "pid",
    ),
    "rescaled": (on_gym(rescaled), "LinearPolicy", None),
    "frame stack": (on_gym(lambda env: wrappers.FrameStackObservation(rescaled(env), 3)), "LinearPolicy", "pid"),
    "delay, filter": (on_gym(lambda env: wrappers.DelayObservation(Filtered(env), 2)), "LinearPolicy", None),
    "time-aware": (on_gym(lambda env: wrappers.TimeAwareObservation(wrappers.TimeLimit(env, 12))), "LinearPolicy", None),
    "flattened": (on_gym(wrappers.FlattenObservation, observation_space=MIXED), "LinearPolicy", None),
    "the zoo's": (on_gym(lambda env: HistoryWrapper(ActionSmoothingWrapper(env, 0.5))), "LinearPolicy", None),
    "functions": (on_gym(lambda env: wrappers.TransformObservation(env, all_functions, None)), "LinearPolicy", None),
    "VecFrameStack": (lambda tap: VecNormalize(VecFrameStack(bare(tap), 2)), "LinearPolicy", None),
    "over VecNormalize": (lambda tap: VecFrameStack(VecNormalize(bare(tap), clip_obs=1.5), 2), "LinearPolicy", None),
}


@pytest.mark.parametrize("name", CASES)
def test_a_file_maps_raw_signals_as_the_wrapped_model_does(name, monkeypatch):
    build, policy, memory = CASES[name]
    model = make("pgpe", build(lambda env: env), policy, backend="env", sigma=0.1, policy_kwargs={"memory": memory})
    randomised(model.learn(100), 0.15).save("model")

    tapped, state = build(Tap), None
    if normalize := model.get_vec_normalize_env():
        vars(type(model)(policy, tapped).get_vec_normalize_env()).update(obs_rms=normalize.obs_rms, training=False)
    observation = tapped.reset()
    for _ in range(11):
        action, state = model.predict(observation, state, deterministic=True)
        observation = tapped.step(action)[0]
    sensed, commands = (np.array(tapped.get_attr(each)[0]) for each in ("sensed", "commands"))
    assert len(np.unique(commands)) > 1

    for suffix, precision in FORMATS:
        Path(suffix + precision).mkdir()
        with monkeypatch.context() as patch:
            loaded = PGPE.load("model")
            patch.chdir(suffix + precision)
            export(loaded, path := Path(f"model{suffix}"), precision)
            actions = actions_of(path, precision, sensed[:-1]).reshape(commands.shape)
        np.testing.assert_allclose(actions, commands, atol=1e-4 if precision == "float" else 3e-6)


def test_wrappers_inside_a_subproc_vec_env_are_folded_in():
    def pendulum():
        return wrappers.RescaleAction(gym.make("Pendulum-v1"), *np.float32([0, 1]))

    export(make("pgpe", pendulum()), "here.json")
    export(make("pgpe", venv := SubprocVecEnv([pendulum], "fork")), "there.json")
    venv.close()
    assert Path("here.json").read_text() == Path("there.json").read_text()


def test_a_model_is_saved_whole_after_its_workers_have_gone():
    model = make("pgpe", venv := VecFrameStack(SubprocVecEnv([plant], "fork"), 2)).learn(1)
    venv.close()
    model.save("model")
    export(PGPE.load("model"), "model.h")
    assert "model_reset" in Path("model.h").read_text()


def test_an_export_has_the_latest_statistics_of_a_vec_normalize_beneath_a_frame_stack():
    def exported(saves_early):
        model = make("pgpe", VecFrameStack(VecNormalize(DummyVecEnv([plant])), 2), sigma=0.1)
        model.learn(200, CheckpointCallback(50, ".") if saves_early else None).save("model")
        export(PGPE.load("model"), "model.json")
        return Path("model.json").read_text()

    assert exported(saves_early=True) == exported(saves_early=False)


def test_huge_bounds_do_not_spoil_the_self_test():
    env = wrappers.RescaleAction(Toy(spaces.Box(-3e38, 3e38, (3,))), *np.float32([0, 1]))
    export(randomised(make("pgpe", env, "MlpPolicy", policy_kwargs={"memory": "pid"})), "model.h")
    assert np.isfinite(actions_of(Path("model.h"), "float", np.ones((2, 3)))).all()


class Peeking(gym.ObservationWrapper):
    def observation(self, observation):
        return observation + self.unwrapped.state[0]


class FromInfo(gym.Wrapper):
    def step(self, action):
        observation, *rest, info = self.env.step(action)
        return observation + info.get("offset", 0.0), *rest, info


class Twice(gym.Wrapper):
    def step(self, action):
        self.env.step(action)
        return self.env.step(action)


@pytest.mark.parametrize(
    ("wrap", "reason"),
    [
        (Peeking, "the env's own state"),
        (lambda env: wrappers.TransformObservation(env, lambda x: x + env.unwrapped.state[0], None), "the env's own state"),
        (FromInfo, "reward or info"),
        (Twice, "exactly once"),
        (lambda env: wrappers.TransformObservation(env, lambda x: x + np.random.normal(), None), "random"),
        (wrappers.NormalizeObservation, "carries over"),
    ],
)
def test_a_wrapper_that_a_board_could_not_repeat_is_refused(wrap, reason):
    model = make("pgpe", wrap(gym.make("Pendulum-v1")), backend="env").learn(1)
    model.save("model")
    with pytest.raises(ValueError, match=reason):
        export(PGPE.load("model"), "model.h")


@pytest.fixture(scope="module")
def servo():
    env = wrappers.RescaleAction(gym.make("Servo-v0"), *np.float32([-1, 1]))
    model = PES("LinearPolicy", env, policy_kwargs={"memory": "pid"}, seed=0).learn(2_000_000)
    return model, plants.score(model, env, range(20))


@pytest.mark.parametrize("suffix", [".h", ".onnx"])
def test_the_file_earns_pythons_return_on_the_real_plant(servo, suffix):
    model, expected = servo
    export(model, path := Path(f"model{suffix}"))
    assert expected > -12
    assert plants.play(RUNNERS[suffix](path, "float"), gym.make("Servo-v0"), range(20)) == pytest.approx(expected, rel=0.01)


def test_the_sums_of_a_reading_and_its_set_point_keep_their_difference_in_a_float():
    model = make("pgpe", Toy(spaces.Box(0, 3000, (2,)), spaces.Box(-10, 10, (1,))), policy_kwargs={"memory": "pid"})
    model.policy.set_gains([[0, 0, -0.01, 0.01, 0, 0, 0]])
    export(model, "model.h")
    actions = actions_of(Path("model.h"), "float", [[1999.3, 2000.3], [2001.3, 2000.3]] * 10_000)
    np.testing.assert_allclose(actions[-2:, 0], [0.01, 0], atol=1e-3)


MAIN = """#include "model.h"
static model_state state;
volatile float in, out;
int main(void)
{
    float observation[MODEL_OBSERVATION_SIZE], action[MODEL_ACTION_SIZE];
    for (int i = 0; i < MODEL_OBSERVATION_SIZE; i++) observation[i] = in;
    model_reset(&state);
    model_act(&state, observation, action);
    out = action[0];
    return model_self_test();
}
"""
AVR, ARM = ["-mmcu=atmega2560"], ["-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"]


@pytest.mark.parametrize(
    "compiler",
    [
        ["gcc", "-std=c99"],
        ["g++", "-xc++"],
        ["avr-gcc", "-std=c99", *AVR],
        ["avr-g++", "-xc++", "-std=c++11", *AVR],
        ["arm-none-eabi-gcc", "-std=c99", *ARM],
    ],
    ids=lambda command: command[0],
)
def test_a_float_header_compiles_cleanly_without_doubles_or_weights_in_ram(compiler):
    if not shutil.which(compiler[0]):
        pytest.skip(f"needs {compiler[0]}")
    export(randomised(make("pgpe", CASES["functions"][0](lambda env: env), "RecurrentPolicy", backend="env")), "model.h")
    Path("main.c").write_text(MAIN)
    subprocess.run([*compiler, *WARNINGS, "-Os", "-S", "main.c"], check=True)
    assembly = Path("main.s").read_text()
    assert "model_weight0" in assembly and not re.search(r"__aeabi_(d\w+|f2d)|cvtss2sd", assembly)
    if compiler[0].startswith("avr"):
        assert set(re.findall(r"\.section\s+\.(progmem|rodata|data)", assembly)) == {"progmem"}
