"""Faults planted in the compiled code, and what else sends training to a slower back end."""

import numpy as np
import pytest
from support import make, record, theta
from tracing import Plant, batched, plant

from sb3_pes import BackendError
from sb3_pes.jit import maths, native
from sb3_pes.jit.scalars import where
from sb3_pes.sim.audit import Audit


def plant_fault(monkeypatch, region):
    """The compiled tanh is wrong by 3 where `region` holds."""
    monkeypatch.setitem(maths.UFUNCS, "tanh", lambda x: maths.tanh(x) + where(region(x), 3.0, 0.0))


def in_state(env, action):
    env.x[1] = np.tanh(env.x[1])
    return 0.0


def at_the_end(env, action):
    return 1e-3 * np.tanh(env.t / 20) + env.x[0]


FAULTS = {
    "everywhere": (plant(advance=lambda env, action: np.tanh(env.x[0])), lambda x: x < 99, "reward"),
    "in a small region": (plant(advance=lambda env, action: np.tanh(env.x[0])), lambda x: abs(x - 0.3) < 1e-5, "reward"),
    "in the last step": (plant(advance=at_the_end), lambda x: x > 0.99, "reward"),
    "in the state": (plant(advance=in_state), lambda x: x > 0, r"observation\[1\]"),
    "in the reset": (plant(lambda env: setattr(env, "gain", np.tanh(env.x[0]) / 99)), lambda x: x < 99, "self.gain"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_found_and_its_batch_is_not_used(fault, monkeypatch):
    env_class, region, named = FAULTS[fault]
    plant_fault(monkeypatch, region)
    model, highest = make("gpomdp", env_class(), n_episodes=64), []
    with pytest.warns(UserWarning, match=f"Leaving the compiled back end for env, because its {named} was"):
        while model.active_backend == "compiled" and model.iteration < 2000:
            highest.append(record(model, 1).locals["batch"].steps.rewards.max())
    assert (model.iteration > 5) == (fault == "in a small region")
    assert fault not in ("everywhere", "in a small region") or max(highest) <= 1


def test_a_named_back_end_raises_instead(monkeypatch):
    plant_fault(monkeypatch, FAULTS["everywhere"][1])
    with pytest.raises(BackendError, match="its reward was"):
        make("pgpe", FAULTS["everywhere"][0](), backend="compiled").learn(1)


def test_a_batched_env_takes_a_wrong_step_again(monkeypatch):
    plant_fault(monkeypatch, FAULTS["everywhere"][1])
    venv = batched(FAULTS["everywhere"][0])
    venv.reset()
    with pytest.warns(UserWarning, match="its reward was"):
        observations, rewards, _, _ = venv.step(np.zeros((3, 1)))
    np.testing.assert_allclose(rewards, np.tanh(observations[:, 0]))


def test_the_audit_goes_on_throughout_and_leaves_the_run_alone(monkeypatch):
    iterations, check = [], Audit.check_step
    monkeypatch.setattr(Audit, "check_step", lambda *arguments: iterations.append(model.iteration) or check(*arguments))
    model = make("gpomdp", Plant(), max_iterations=800, n_episodes=64)
    audited = theta(model.learn(10**9))
    assert min(iterations) == 0 and max(iterations) > 400 and len(set(iterations)) < 40
    model = make("gpomdp", Plant(), max_iterations=800, n_episodes=64)
    model.player().backend.audit.budget = -np.inf
    np.testing.assert_array_equal(theta(model.learn(10**9)), audited)


def check_range(env, action):
    if env.x[0] > 2:
        raise OverflowError("out of range")
    return env.x[0]


def test_an_exception_in_the_env_reaches_the_user():
    model = make("pgpe", plant(advance=check_range)())
    assert model.active_backend == "compiled"
    with pytest.warns(UserWarning, match="OverflowError: out of range"), pytest.raises(OverflowError, match="out of range"):
        model.learn(10_000)


def test_a_rare_message_is_not_lost(capsys):
    model = make("pgpe", plant(advance=lambda env, action: (env.x[0] > 2 and print("far out")) or 0.0)())
    assert model.active_backend == "compiled"
    with pytest.warns(UserWarning, match=r"prints a message \(.*test_audit.py"):
        model.learn(1000)
    assert "far out" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("broken", "reason"), [("_compile", "LLVM failed"), ("llvm.check_jit_execution", "executable memory")]
)
def test_a_failing_compiler_leads_to_a_slower_back_end(broken, reason, monkeypatch, tmp_path, recwarn):
    def fail(*_):
        raise (RuntimeError if broken == "_compile" else OSError)("broken")

    monkeypatch.setenv("SB3_PES_CACHE", str(tmp_path))
    monkeypatch.setattr(f"sb3_pes.jit.native.{broken}", fail)
    native.load.cache_clear()
    model = make("pgpe", Plant()).learn(100)
    assert model.active_backend == "env" and reason in model.player().backend.reason
