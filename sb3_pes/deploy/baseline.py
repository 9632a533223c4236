"""A controller to compare with, in the form that rollouts play."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_pes.algorithms.loop import EpisodicPolicyGradient
from sb3_pes.envs.normalization import Normalization
from sb3_pes.envs.spaces import flatten, n_outputs, row_of, unflatten
from sb3_pes.policy.controller import Controller, Decision

type Function = Callable[[Any, Any], tuple[Any, Any]]  # from an observation and a state to an action and the next state
type Baseline = BaseAlgorithm | Function


@dataclass(frozen=True, kw_only=True)
class _FunctionController(Controller):
    """It is its own law. A row's state is zero at a reset, and afterwards holds the function's in a list."""

    function: Function

    def blank_state(self, n: int) -> np.ndarray:
        return np.zeros(n, object)

    def law(self, theta: np.ndarray) -> Any:
        return self

    def _act(self, observation: Any, state: Any) -> tuple[np.ndarray, Any]:
        result = self.function(observation, state)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise ValueError(f"baseline must return the pair (action, state), got {result!r}")
        if np.size(result[0]) != np.prod(self.action_space.shape or ()) or np.isnan(result[0]).any():
            raise ValueError(f"baseline's action {result[0]!r} doesn't fit {self.action_space}")
        return flatten(self.action_space, result[0]), result[1]

    def decide(self, features: np.ndarray, states: np.ndarray, noise: None) -> Decision:
        observations, outputs = (
            unflatten(self.observation_space, features),
            np.zeros((len(states), n_outputs(self.action_space))),
        )
        for row, held in enumerate(states):
            outputs[row], state = self._act(row_of(self.observation_space, observations, row), held[0] if held else None)
            states[row] = [state]
        return Decision(features, features, outputs, states)


def _predicting(model: Any) -> Function:
    normalize = Normalization(getattr(model, "env", None)).normalize
    return lambda observation, state: model.predict(normalize(observation), state, deterministic=True)


def as_controller(baseline: Baseline, like: Controller) -> tuple[Controller, np.ndarray]:
    """With its θ."""
    if hasattr(baseline, "predict"):
        for name in ("observation_space", "action_space"):
            if (space := getattr(baseline, name, getattr(like, name))) != getattr(like, name):
                raise ValueError(f"baseline has the {name} {space}, where the model has {getattr(like, name)}")
    if isinstance(baseline, EpisodicPolicyGradient):
        return baseline.deployed_controller(), baseline.policy.parameters_to_vector()
    function = _predicting(baseline) if hasattr(baseline, "predict") else baseline
    if not callable(function):
        raise TypeError(f"baseline must be a model, or a function (observation, state) -> (action, state), got {baseline!r}")
    return _FunctionController(
        like.observation_space, like.action_space, None, like.network, None, function=function
    ), np.zeros(0)
