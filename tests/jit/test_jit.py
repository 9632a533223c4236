"""Compiled stages against the same functions run by NumPy."""

import signal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sb3_pes.jit import kernel
from sb3_pes.jit.kernel import Kernel
from sb3_pes.jit.pipeline import Pipeline, Stage, is_traceable

FUNCTIONS = {
    "trigonometry": lambda x: np.sin(40 * x) + np.cos(x * 7) * np.tanh(x),
    "powers": lambda x: np.exp(x) + np.log(x**2 + 1) - np.sqrt(np.abs(x)) / (2 + np.square(x)) + np.abs(x) ** 1.5,
    "selection": lambda x: np.where(
        (x > 0.1) & ~(x >= 1) | (x < -2), np.clip(x, -0.5, 0.5), np.maximum(x, np.minimum(-x, 0.3))
    ),
    "reductions": lambda x: (
        x * x.sum(axis=1, keepdims=True) + np.linalg.norm(x, axis=1)[:, None] + (x > 0).all(axis=1)[:, None]
    ),
    "layout": lambda x: np.concatenate([x[:, 1:], x[:, :1]], axis=1) @ np.arange(9.0).reshape(3, 3),
    "angles": lambda x: np.arctan2(x, x[:, ::-1] + 0.1) * (x < 0).any(axis=1)[:, None],
}


@pytest.mark.parametrize("name", FUNCTIONS)
@given(seed=st.integers(0, 10**6), n=st.integers(1, 30))
def test_kernels_agree_with_numpy_and_touch_only_their_rows(name, seed, n):
    rng = np.random.default_rng(seed)
    arrays = {"x": rng.normal(0, 2, (n, 3)), "y": np.zeros((n, 3))}
    chosen = np.arange(n) == 0
    chosen |= rng.random(n) < 0.7
    stage = Stage(lambda rows: rows.__setitem__("y", FUNCTIONS[name](rows["x"])), compiled=True)
    Pipeline([stage], arrays).run(np.flatnonzero(chosen).astype(np.int32))
    np.testing.assert_allclose(arrays["y"], FUNCTIONS[name](arrays["x"]) * chosen[:, None], rtol=1e-13, atol=1e-13)


@pytest.mark.parametrize("compiled", [True, False])
@given(st.lists(st.integers(1, 12), min_size=1, max_size=20))
def test_each_row_stops_when_it_finishes(compiled, lengths):
    def count(rows):
        rows["count"] = rows["count"] + 1
        rows["going"] = rows["count"] < rows["length"]

    arrays = {"length": np.array(lengths, float), "count": np.zeros(len(lengths)), "going": np.ones(len(lengths))}
    going = Pipeline([Stage(count, compiled)], arrays, "going").run(np.arange(len(lengths), dtype=np.int32), steps=8)
    assert arrays["count"].tolist() == np.minimum(lengths, 8).tolist()
    assert going.tolist() == np.flatnonzero(np.array(lengths) > 8).tolist()


def test_branching_on_a_value_is_not_traced():
    assert not is_traceable(lambda rows: rows.__setitem__("x", 1 if rows["x"][0] > 0 else 2), {"x": np.zeros(2)})


@pytest.mark.parametrize(("compiled", "kernel_calls"), [((True, True, True), 1), ((True, True, False, True), 10)])
def test_neighbouring_compiled_stages_fuse_into_one_kernel(compiled, kernel_calls, monkeypatch):
    calls, run = [], Kernel.__call__
    monkeypatch.setattr(Kernel, "__call__", lambda *arguments: calls.append(run(*arguments)))
    stages = [Stage(lambda rows: rows.__setitem__("x", rows["x"] + 1), each) for each in compiled]
    Pipeline(stages, arrays := {"x": np.zeros(3)}).run(np.arange(3, dtype=np.int32), steps=5)
    assert len(calls) == kernel_calls and (arrays["x"] == 5 * len(stages)).all()


def test_a_ctrl_c_waits_while_helper_threads_start(monkeypatch):
    arrays, started = {"x": np.zeros((64, 1))}, []
    submit, compiled = kernel._helpers.submit, kernel.Kernel(lambda rows: rows.set("x", 0, 1.0), arrays, None)
    monkeypatch.setattr(
        kernel._helpers, "submit", lambda *job: signal.raise_signal(signal.SIGINT) or started.append(1) or submit(*job)
    )
    compiled._seconds_per_row = 1.0
    with pytest.raises(KeyboardInterrupt):
        compiled(np.arange(64, dtype=np.int32), 1, max_threads=2)
    assert started and arrays["x"].all()
