"""A controller as plain data. This is the .json export, and what the other formats are written from."""

import copy
import functools
import json
import math
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_pes.algorithms.loop import EpisodicPolicyGradient
from sb3_pes.deploy import program
from sb3_pes.envs.spaces import choices, flatten, is_continuous, parts_of
from sb3_pes.envs.wiring import Wiring
from sb3_pes.jit.arrays import traced
from sb3_pes.jit.listing import UNBOUNDED
from sb3_pes.policy.base import DeterministicPolicy
from sb3_pes.policy.controller import Controller, DenseNetwork, Normalizer, Outputs

FORMULA = (
    "x = clip((observation - mean) * scale, -limit, limit); for each layer: x = activation(weight @ x + bias); "
    "action = clip(x, low, high) for a box, or start + argmax(x) for a discrete action, or start - 1 if x has a NaN. "
    "An integer_box is a box, rounded; multi_binary is x > 0; multi_discrete is low + the argmax of each run of "
    "`counts` outputs; each is low - 1 if x has a NaN. "
    "A bound of the largest float32 means no bound."
)
PROGRAM_FORMULA = (
    "The state starts as zeros. Run the program's lines `before`, each a name, an operation and its operands, on the values "
    "observation0, ... and state0, ...; x = clip((features - mean) * scale, -limit, limit); "
    "for each layer: x = activation(weight @ x + bias); run the lines `after`, with the first layer's x as hidden0, ... "
    "and the last one's as output0, ...; then read `action` and the next `state`."
)
_N_TESTS, _HUGE = 5, 1e6


def _bound(values: np.ndarray) -> list[float]:
    return np.clip(values.astype(float), -UNBOUNDED, UNBOUNDED).tolist()


def _layout(space: spaces.Space, name: str = "observation") -> list[dict[str, Any]]:
    if parts := parts_of(space):
        return [entry for key, part in parts.items() for entry in _layout(part, str(key))]
    one_hot = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
    return [{"name": name, "size": int(spaces.flatdim(space)), "one_hot": one_hot}]


def _test_observations(space: spaces.Space, normalizer: Normalizer | None) -> np.ndarray:
    """Typical observations, then wider ones that reach the clipping. Without a normalizer, samples of the space."""
    if normalizer is None or any(part["one_hot"] for part in _layout(space)):
        space = copy.deepcopy(space)
        space.seed(0)
        observations = np.concatenate([flatten(space, space.sample()) for _ in range(_N_TESTS)])
        # A huge bound only says that there is none.
        observations = np.where(np.abs(observations) > _HUGE, np.sign(observations), observations)
    else:
        mean, scale, _ = (each[: spaces.flatdim(space)] for each in normalizer)
        spread = np.geomspace(0.03, 3, _N_TESTS)[:, None]
        observations = mean + spread * np.random.default_rng(0).standard_normal((_N_TESTS, len(mean))) / scale
    # Rounded to float32, so that a controller of either precision gets the very same input.
    return observations.astype(np.float32).astype(np.float64)


def _tests(controller: Controller, theta: np.ndarray, wiring: Wiring | None) -> list[dict[str, Any]]:
    """One after the other, from a reset."""
    law, state, tests = controller.law(theta), [0.0] * program.state_size(controller, wiring), []
    law = law._replace(layers=[functools.partial(_on_floats, layer) for layer in law.layers])
    if wiring is None:
        observations, space = _test_observations(controller.observation_space, law.normalizer), controller.action_space
    else:
        observations, space = _test_observations(wiring["observation_space"], None), wiring["action_space"]
    for observation in observations.tolist():
        _, action, following = program.step(controller, law, wiring, observation, state)
        if np.isfinite([*action, *following]).all():  # or else it is a sample that the wrappers weren't made for
            state, action = following, action if is_continuous(space) else list(map(int, action))
            tests.append({"observation": observation, "action": action[0] if isinstance(space, spaces.Discrete) else action})
    if not tests:
        raise ValueError("Can't export: samples of the env's observation_space give no finite action to test the file with")
    return tests


def _on_floats(layer: Outputs, inputs: np.ndarray) -> np.ndarray:
    return traced(layer(np.array(inputs, float)).astype(object))


def _action(space: spaces.Space, bounds: tuple[np.ndarray, np.ndarray] | None) -> dict[str, Any]:
    if isinstance(space, spaces.Discrete):
        return {"type": "discrete", "size": int(space.n), "start": int(space.start)}
    size = math.prod(space.shape or ())
    common = {"size": size, "shape": list(space.shape or ())}
    if ranges := choices(space):
        return {"type": "multi_discrete", **common, "low": program.lowest_action(space), "counts": [n for _, n in ranges]}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "multi_binary", **common, "low": program.lowest_action(space)}
    low, high = map(_bound, bounds or np.outer([-np.inf, np.inf], np.ones(size)))
    if not is_continuous(space) and np.abs([low, high]).max() > 2**24:
        raise ValueError(f"Can't export whole-number actions beyond ±2**24, which a float can't hold: got {space}")
    return {"type": "box" if is_continuous(space) else "integer_box", **common, "low": low, "high": high}


def describe(model: EpisodicPolicyGradient) -> dict[str, Any]:
    """Raises ValueError if the data could not reproduce the model's actions."""
    if isinstance(wiring := model.wiring(), str):
        raise ValueError(f"Can't export: the model was trained behind {', '.join(model.env_record['wrappers'])}, and {wiring}")
    controller = model.policy.controller() if wiring and wiring["normalizes"] else model.deployed_controller()
    if not isinstance(controller.network, DenseNetwork) or type(model.policy).predict is not DeterministicPolicy.predict:
        raise ValueError(
            f"Can't export {type(model.policy).__name__}: only Linear layers with Tanh or ReLU between them can be written. "
            "For a custom network, pass model.policy to torch.onnx.export."
        )
    theta, size, layers = model.policy.parameters_to_vector(), controller.n_inputs, []
    for weight, bias, activation in controller.network.unpack(theta):
        offsets = np.zeros(len(weight)) if bias is None else bias
        layers.append({"weight": weight.tolist(), "bias": offsets.tolist(), "activation": activation})
    normalizer = controller.normalizer or Normalizer(np.zeros(size), np.ones(size), np.full(size, np.inf))
    sensors = model.observation_space if wiring is None else wiring["observation_space"]
    n_sensed = int(spaces.flatdim(sensors))
    return {
        "format_version": 1 if wiring is None and controller.memory is None else 2,
        "env": model.env_record["id"],
        "control_period": model.env_record["control_period"],
        "formula": PROGRAM_FORMULA,
        "observation": {"size": n_sensed, "layout": _layout(sensors)},
        "features": {"mean": normalizer.mean.tolist(), "scale": normalizer.scale.tolist(), "limit": _bound(normalizer.limit)},
        "layers": layers,
        "program": program.program(controller, theta, wiring, n_sensed),
        "action": _action(model.action_space, controller.bounds) if wiring is None else _command(wiring["action_space"]),
        "tests": _tests(copy.replace(controller, normalizer=normalizer), theta, wiring),
    }


def _command(space: spaces.Space) -> dict[str, Any]:
    return _action(space, (space.low.ravel(), space.high.ravel()) if isinstance(space, spaces.Box) else None)


def to_json(description: dict[str, Any]) -> bytes:
    """Without memory or wrappers, a short formula does the program's work."""
    if description["format_version"] == 1:
        description = description | {"formula": FORMULA, "observation": description["observation"] | description["features"]}
        del description["features"], description["program"]
    return json.dumps(description, indent=1, allow_nan=False).encode()
