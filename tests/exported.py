"""Exported files as functions from an observation and a state to an action and the next state."""

import ctypes
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
from support import ROOT

WARNINGS = ["-pedantic", "-Wall", "-Wextra", "-Wdouble-promotion", "-Werror"]
GCC = ["gcc", "-std=c99", *WARNINGS]


def from_json(path, _precision):
    """The code in the manual."""
    blocks = [
        block
        for block in (ROOT / "docs/deployment.md").read_text().split("```")
        if "def act(" in block or "def step(" in block
    ]
    Path("controller.json").write_bytes(path.read_bytes())
    exec("".join(block.removeprefix("python") for block in blocks), names := {})
    return names["step"] if "program" in names["controller"] else lambda observation, state: (names["act"](observation), None)


def from_onnx(path, precision):
    session, dtype = onnxruntime.InferenceSession(path), "f4" if precision == "float" else "f8"
    blank = {each.name: np.zeros((1, each.shape[1]), dtype) for each in session.get_inputs()}

    def step(observation, state):
        action, *state = session.run(
            None, blank | dict(zip(blank, [np.array([observation], dtype), *(state or ())], strict=False))
        )
        return action[0], state

    return step


def from_header(path, precision):
    text, dtype = path.read_text(), np.dtype("f4" if precision == "float" else "f8")
    is_discrete, has_state = "int model_act" in text, "model_reset" in text
    inputs = "&state, " * has_state + "observation"
    call = f"{'long' if 'long *action' in text else precision} own[MODEL_ACTION_SIZE]; "
    call += f"own[0] = ({precision})model_act({inputs});" if is_discrete else f"model_act({inputs}, own);"
    Path("shim.c").write_text(f"""#include "{path}"
        int size = {1 if is_discrete else "MODEL_ACTION_SIZE"};
        int test(void) {{ return model_self_test(); }}
        {"static model_state state;" * has_state}
        void reset(void) {{ {"model_reset(&state);" * has_state} }}
        void act(const {precision} *observation, {precision} *action)
        {{ {call} for (int i = 0; i < size; i++) action[i] = ({precision})own[i]; }}
        """)
    subprocess.run([*GCC, "-O1", "-shared", "-fPIC", "shim.c", "-o", "shim.so", "-lm"], check=True)
    library = ctypes.CDLL(str(Path("shim.so").resolve()))
    assert library.test() == 0

    def step(observation, state):
        if state is None:
            library.reset()
        action = np.zeros(ctypes.c_int.in_dll(library, "size").value, dtype)
        library.act(np.array(observation, dtype).ctypes, action.ctypes)
        return action, "in the library"

    return step


RUNNERS = {".json": from_json, ".onnx": from_onnx, ".h": from_header}
FORMATS = [(".json", "double"), *((suffix, precision) for suffix in (".onnx", ".h") for precision in ("float", "double"))]


def actions_of(path, precision, observations):
    """One after the other, from a reset."""
    step, state, actions = RUNNERS[path.suffix](path, precision), None, []
    for observation in observations:
        action, state = step(observation, state)
        actions.append(action)
    return np.array(actions)
