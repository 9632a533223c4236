"""A controller as plain data. This is the .json export, and what the other formats are written from."""

import copy
import math
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_pes.algorithms.loop import EpisodicPolicyGradient
from sb3_pes.envs.spaces import choices, flatten, is_continuous, parts_of
from sb3_pes.policy.base import DeterministicPolicy
from sb3_pes.policy.controller import DenseNetwork, action_numbers

FORMULA = (
    "x = clip((observation - mean) * scale, -limit, limit); for each layer: x = activation(weight @ x + bias); "
    "action = clip(x, low, high) for a box, or start + argmax(x) for a discrete action, or start - 1 if x has a NaN. "
    "An integer_box is a box, rounded; multi_binary is x > 0; multi_discrete is low + the argmax of each run of "
    "`counts` outputs; each is low - 1 if x has a NaN. "
    "A bound of the largest float32 means no bound."
)
# Finite, because neither JSON nor every C library has an infinity.
_UNBOUNDED = float(np.finfo(np.float32).max)
_N_TESTS = 5


def _bound(values: np.ndarray) -> list[float]:
    return np.clip(values, -_UNBOUNDED, _UNBOUNDED).tolist()


def _layout(space: spaces.Space, name: str = "observation") -> list[dict[str, Any]]:
    if parts := parts_of(space):
        return [entry for key, part in parts.items() for entry in _layout(part, str(key))]
    one_hot = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
    return [{"name": name, "size": int(spaces.flatdim(space)), "one_hot": one_hot}]


def _test_observations(space: spaces.Space, mean: np.ndarray, scale: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Typical observations, then wider ones that reach the clipping."""
    if any(part["one_hot"] for part in _layout(space)):
        space = copy.deepcopy(space)
        space.seed(0)
        return np.concatenate([flatten(space, space.sample()) for _ in range(_N_TESTS)])
    spread = np.geomspace(0.03, 3, _N_TESTS)[:, None]
    # Rounded to float32, so that a controller of either precision gets the very same input.
    return (mean + spread * rng.standard_normal((_N_TESTS, len(mean))) / scale).astype(np.float32).astype(np.float64)


def _action(space: spaces.Space, bounds: tuple[np.ndarray, np.ndarray] | None) -> dict[str, Any]:
    if isinstance(space, spaces.Discrete):
        return {"type": "discrete", "size": int(space.n), "start": int(space.start)}
    size = math.prod(space.shape or ())
    common = {"size": size, "shape": list(space.shape or ())}
    if ranges := choices(space):
        return {"type": "multi_discrete", **common, "low": [low for low, _ in ranges], "counts": [n for _, n in ranges]}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "multi_binary", **common, "low": [0] * size}
    low, high = map(_bound, bounds or np.outer([-np.inf, np.inf], np.ones(size)))
    if not is_continuous(space) and np.abs([low, high]).max() > 2**24:
        raise ValueError(f"Can't export whole-number actions beyond ±2**24, which a float can't hold: got {space}")
    return {"type": "box" if is_continuous(space) else "integer_box", **common, "low": low, "high": high}


def describe(model: EpisodicPolicyGradient) -> dict[str, Any]:
    """Raises ValueError if the data could not reproduce the model's actions."""
    if wrappers := model.env_record["wrappers"]:
        raise ValueError(f"Can't export: the model was trained behind {', '.join(wrappers)}, whose effect can't be included")
    controller, theta, space = model.deployed_controller(), model.policy.parameters_to_vector(), model.action_space
    if not isinstance(controller.network, DenseNetwork) or type(model.policy).predict is not DeterministicPolicy.predict:
        raise ValueError(
            f"Can't export {type(model.policy).__name__}: only Linear layers with Tanh or ReLU between them can be written. "
            "For a custom network, pass model.policy to torch.onnx.export."
        )
    size = model.policy.n_inputs
    mean, scale, limit = controller.normalizer or (np.zeros(size), np.ones(size), np.full(size, np.inf))
    observations = _test_observations(model.observation_space, mean, scale, np.random.default_rng(0))
    actions = controller.law(theta).decide(observations).outputs
    actions = action_numbers(space, actions)
    if not is_continuous(space):
        actions = actions.astype(int)[:, 0] if isinstance(space, spaces.Discrete) else actions.astype(int)
    layers = []
    for weight, bias, activation in controller.network.unpack(theta):
        offsets = np.zeros(len(weight)) if bias is None else bias
        layers.append({"weight": weight.tolist(), "bias": offsets.tolist(), "activation": activation})
    return {
        "format_version": 1,
        "env": model.env_record["id"],
        "control_period": model.env_record["control_period"],
        "formula": FORMULA,
        "observation": {
            "size": size,
            "layout": _layout(model.observation_space),
            "mean": mean.tolist(),
            "scale": scale.tolist(),
            "limit": _bound(limit),
        },
        "layers": layers,
        "action": _action(space, controller.bounds),
        "tests": [{"observation": x, "action": y} for x, y in zip(observations.tolist(), actions.tolist(), strict=True)],
    }
