"""Saved functions and classes, under the Python that wrote them and under another."""

import json
import shutil
import sys
import zipfile
from unittest import mock

import numpy as np
import pytest
from support import ROOT, SoftsignPolicy, make, python, reacher, record, theta, unprobed, zoo
from torch import nn

from sb3_pes import GPOMDP, PES, PGPE, DeterministicPolicy
from sb3_pes.cli import main

SAVED = ROOT / "tests" / "saved_models"


def assert_whole(model, name):
    """It acts as it did in the release that saved it, and trains on as it would have there."""
    expected = json.loads((SAVED / f"{name}.json").read_text())
    np.testing.assert_allclose(model.predict(np.full(10, 0.01), deterministic=True)[0], expected["action"], rtol=1e-6)
    model.backend = "env"  # the fast back ends draw their resets differently from release to release
    # That release kept its statistics differently, so both have them held.
    with mock.patch.object(model.policy, "update_statistics"):
        model.learn(120, reset_num_timesteps=False)
    assert (model.iteration, model.sigma) == (expected["iteration_later"], pytest.approx(expected["sigma_later"]))
    np.testing.assert_allclose(theta(model), expected["theta_later"], rtol=1e-6, atol=1e-9)
    assert model.learn(40, reset_num_timesteps=False).iteration > expected["iteration_later"]


def as_if_from_another_python(path):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["system_info.txt"] = b"- Python: 3.1.4\n"
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


@pytest.mark.parametrize(("algorithm", "name"), [("PES", "format1_pes-action"), ("SLPG", "format1_slpg-parameter")])
def test_models_saved_by_releases_open_whole(algorithm, name):
    assert_whole(getattr(sys.modules["sb3_pes"], algorithm).load(SAVED / name, reacher()), name)


def test_an_old_function_gives_way_to_its_last_value():
    with pytest.warns(UserWarning, match=r"last value, 0\.1\..*PES\.load\(path, env, learning_rate=function\)"):
        model = PES.load(SAVED / "format1_lambda", reacher())
    assert_whole(model, "format1_lambda")


@pytest.mark.filterwarnings("error::UserWarning")
def test_an_old_function_can_be_passed_again():
    for way in ({"learning_rate": lambda left: left}, {"custom_objects": {"learning_rate": lambda left: left}}):
        assert record(PES.load(SAVED / "format1_lambda", reacher(), n_phases=3, **way), 120).rates == pytest.approx(
            [1, 2 / 3, 1 / 3]
        )


@pytest.mark.parametrize("key", ["ScriptPolicy", "policy_class"])
def test_an_old_class_comes_from_custom_objects(key):
    model = GPOMDP.load(SAVED / "format1_script-policy", reacher(), custom_objects={key: SoftsignPolicy})
    assert_whole(model, "format1_script-policy")


def test_an_old_class_comes_from_the_running_script(monkeypatch):
    monkeypatch.setattr(sys.modules["__main__"], "ScriptPolicy", SoftsignPolicy, raising=False)
    assert_whole(GPOMDP.load(SAVED / "format1_script-policy", reacher()), "format1_script-policy")
    assert SoftsignPolicy.__module__ == "support" and callable(SoftsignPolicy.make_network)


def test_an_old_class_is_found_after_a_move_to_another_module():
    class ScriptActivation(nn.Softsign):
        pass

    assert_whole(PGPE.load(SAVED / "format1_script-activation", reacher()), "format1_script-activation")


def test_a_missing_class_is_named_with_the_way_out():
    with pytest.raises(ValueError, match=r"__main__\.ScriptPolicy.*custom_objects=\{'ScriptPolicy': ScriptPolicy\}"):
        GPOMDP.load(SAVED / "format1_script-policy")


def test_a_class_whose_module_is_gone_is_named(monkeypatch):
    make("pgpe", None, SoftsignPolicy).save("model")
    monkeypatch.setitem(sys.modules, "support", None)
    with pytest.raises(ValueError, match=r"support\.SoftsignPolicy.*custom_objects"):
        PGPE.load("model")
    assert type(PGPE.load("model", custom_objects={"SoftsignPolicy": SoftsignPolicy}).policy) is SoftsignPolicy


def test_the_same_python_needs_nothing_but_the_file():
    class Local(DeterministicPolicy):
        def make_network(self, n_inputs, n_outputs):
            return nn.Linear(n_inputs, n_outputs)

    make("pgpe", None, Local, learning_rate=lambda left: left**7).save("model")
    code = "import sb3_pes; m = sb3_pes.PGPE.load('model'); print(type(m.policy).__name__, m.learning_rate(0.12345))"
    assert python("-c", code).split() == ["Local", str(0.12345**7)]


def test_a_class_with_helpers_and_methods_of_every_kind_needs_only_itself():
    def define():
        class Helper:
            width = 3

        class Rich(DeterministicPolicy):
            size = property(lambda self: Helper.width)
            build = classmethod(lambda cls, *sizes: nn.Linear(*sizes))
            unused = staticmethod(lambda: None)

            def make_network(self, n_inputs, n_outputs):
                return self.build(n_inputs, n_outputs)

        return Rich

    model = make("pgpe", None, define()).learn(40)
    model.save("model")
    as_if_from_another_python("model.zip")
    np.testing.assert_array_equal(theta(PGPE.load("model", custom_objects={"Rich": define()})), theta(model))


@pytest.mark.filterwarnings("error:This model")
def test_a_new_save_keeps_its_schedule_under_any_python():
    model = unprobed("pgpe", learning_rate=lambda left: 0.1 + 0.2 * left**2).learn(80)
    for _ in range(2):
        model.save("model")
        as_if_from_another_python("model.zip")
        model = PGPE.load("model", reacher())
        assert record(model, 120).rates == pytest.approx(0.1 + 0.2 * np.array([1, 2 / 3, 1 / 3]) ** 2, rel=1e-6)


def test_saving_leaves_a_schedules_state_alone():
    calls = []
    model = make("pgpe", learning_rate=lambda left: calls.append(left) or 0.1)
    before = len(calls)
    model.save("model")
    assert len(calls) == before


def test_an_old_zoo_run_is_evaluated_played_and_continued(capsys):
    shutil.copytree(SAVED / "format1_zoo", "logs")
    assert main(["evaluate", "logs/pes/Reacher-v5_1", "-n", "3", "--json"]) == 0
    # What the release printed.
    assert json.loads(capsys.readouterr().out)["deterministic_return"]["mean"] == pytest.approx(-1.9012215385692326)
    zoo("enjoy", "--algo pes --env Reacher-v5 -f logs --no-render -n 20")
    assert "Mean episode length: 10.00" in capsys.readouterr().out
    zoo("train", "--algo pes --env Reacher-v5 -i logs/pes/Reacher-v5_1/Reacher-v5.zip --eval-freq -1")
    assert PES.load("logs/pes/Reacher-v5_2/Reacher-v5.zip").iteration == 100
