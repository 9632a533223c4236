"""Runs a function, or an env, both compiled and as Python."""

import linecache
from functools import partial

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_pes import PGPE, make_batched_env
from sb3_pes.jit.draws import stream_of
from sb3_pes.jit.pipeline import Pipeline
from sb3_pes.trace.passes import Entry
from sb3_pes.trace.program import trace


class Holder:
    def __init__(self, function, seed=0):
        self.function, self.rng = function, np.random.default_rng(seed)

    def reset(self):
        return {}, {}

    def step(self, x):
        return {"y": np.ravel(self.function(x, self.rng))}, {}


def run_both(function, rows):
    """`function(x, rng)` on each row, by the kernel and by Python. A row that faults or raises gives None."""
    program = trace(Holder(function), Entry(Holder.reset, Holder.step, rows.shape[1], {}))
    arrays, holders = program.allocate(len(rows)), [Holder(function, seed) for seed in range(len(rows))]
    arrays["input"][:] = rows
    arrays["streams"][:] = [[stream_of(holder.rng)] for holder in holders]
    Pipeline(program.step.stages(None), arrays).run(np.arange(len(rows), dtype=np.int32))

    def in_python(holder, x):
        try:
            with np.errstate(all="ignore"):
                return holder.step(x.copy())[0]["y"].astype(float)
        except Exception:
            return None

    ours = [None if fault else y for y, fault in zip(arrays["y"], arrays["fault"], strict=True)]
    return ours, [in_python(holder, x) for holder, x in zip(holders, rows, strict=True)]


def assert_same(function, n_inputs=6, rtol=1e-12, rows=None):
    rows = np.random.default_rng(0).normal(0, 2, (40, n_inputs)) if rows is None else np.array(rows, float)
    ours, theirs = run_both(function, rows)
    assert [each is None for each in ours] == [each is None for each in theirs]
    assert any(each is not None for each in theirs)
    for our, their in zip(ours, theirs, strict=True):
        if their is not None:
            np.testing.assert_allclose(our, their, rtol=rtol, atol=rtol)


def define(source):
    """The function `f` of generated source, which tracebacks and the tracer can read."""
    name, scope = f"<generated {hash(source)}>", {}
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    exec(compile(source, name, "exec"), scope)
    return scope["f"]


class Plant(gym.Env):
    """A small plant to vary: override `start` and `advance`, which returns the reward."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = spaces.Box(-1, 1, (1,))
    gain = 0.3

    def start(self):
        pass

    def advance(self, action):
        return -self.x @ self.x

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t = self.np_random.uniform(-1, 1, 2), 0
        self.start()
        return self.x.copy(), {}

    def step(self, action):
        self.x, self.t = self.x + self.gain * np.array([self.x[1], action[0]]), self.t + 1
        reward = self.advance(action)
        return self.x.copy(), reward, bool(abs(self.x[0]) > 4), self.t >= 20, {"t": self.t}


def plant(start=Plant.start, advance=Plant.advance, **attributes):
    return type("Varied", (Plant,), {"start": start, "advance": advance, **attributes})


def batched(make, n=3, backend="auto", **kwargs):
    return make_batched_env(
        EnvSpec("Test-v0", lambda: make(), disable_env_checker=True, order_enforce=False), n, backend, 7, **kwargs
    )


def assert_close(ours, theirs, tolerance):
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        for key, value in theirs.items():
            assert_close(ours[key], value, tolerance)
    elif isinstance(theirs, tuple):
        assert_close(dict(enumerate(ours)), dict(enumerate(theirs)), tolerance)
    elif isinstance(theirs, str) or theirs is None:
        assert ours == theirs
    else:
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


def assert_steps_like_the_env(make, steps=50, backend="compiled", tolerance=1e-6, pair=None):
    """From the same seeds and actions, with no audit to mend anything. Gives the number of episodes that ended."""
    ours, theirs = pair or (batched(make, backend=backend), DummyVecEnv([make] * 3))
    if pair is None:
        theirs.seed(7)
        assert_close(ours.reset(), theirs.reset(), tolerance)
    theirs.action_space.seed(0)
    endings = 0
    for _ in range(steps):
        if ours._live.audit is not None:
            ours._live.audit.budget = -np.inf
        actions = np.array([theirs.action_space.sample() for _ in range(3)])
        (*our_arrays, our_infos), (*their_arrays, their_infos) = ours.step(actions), theirs.step(actions)
        for our, their in zip([*our_arrays, *our_infos], [*their_arrays, *their_infos], strict=True):
            assert_close(our, their, tolerance)
        for our, their in zip(ours.reset_infos, theirs.reset_infos, strict=True):
            assert_close(our, their, tolerance)
        endings += their_arrays[2].sum()
    assert ours.active_backend == backend
    return endings


WIDE_PGPE = partial(PGPE, sigma=0.5)


def trained_under_audit(env, iterations=4, algorithm=WIDE_PGPE, **kwargs):
    """A model whose every batch has been audited."""
    model = algorithm("LinearPolicy", env, seed=0, **kwargs)
    for _ in range(iterations):
        if audit := model.player().backend.audit:
            audit.budget = 0
        model.learn(1)
    return model
