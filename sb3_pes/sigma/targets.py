"""Where each kind of SB3 model keeps the scale of its exploration noise."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3 import TD3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.noise import NormalActionNoise, VectorizedActionNoise
from stable_baselines3.common.utils import ConstantSchedule

from sb3_pes.sigma.rules import default_sigma


@contextlib.contextmanager
def _log_std(policy: Any) -> Iterator[Callable[[float], object]]:
    # As a buffer it is saved under the same name, but neither an optimiser nor TRPO's line search moves it.
    parameter = policy.log_std
    del policy.log_std
    policy.register_buffer("log_std", parameter.data)
    try:
        yield lambda sigma: policy.log_std.fill_(math.log(sigma))
    finally:
        del policy.log_std
        policy.log_std = parameter


def _action_noise(model: TD3) -> Callable[[float], None]:
    if model.action_noise is None:
        zeros = np.zeros(model.action_space.shape or ())
        single = NormalActionNoise(zeros, zeros)
        model.action_noise = VectorizedActionNoise(single, model.n_envs) if model.n_envs > 1 else single
    noise = model.action_noise
    noises: list[Any] = [noise.base_noise, *noise.noises] if isinstance(noise, VectorizedActionNoise) else [noise]
    if not all(hasattr(each, "_sigma") for each in noises):
        raise ValueError(f"SigmaScheduleCallback can't scale action_noise={noise!r}")

    def set_sigma(sigma: float) -> None:
        for each in noises:
            each._sigma = np.full(np.shape(each._mu), sigma)

    return set_sigma


def is_ars(model: BaseAlgorithm) -> bool:
    return hasattr(model, "delta_std_schedule")


def first_sigma(model: BaseAlgorithm) -> float:
    exploration = "parameter" if is_ars(model) else getattr(model, "exploration", "action")
    units = None if isinstance(model, TD3) else model.action_space  # TD3 adds its noise to actions scaled to ±1
    return default_sigma(exploration, units, changing=True)


def sigma_setter(model: BaseAlgorithm) -> contextlib.AbstractContextManager[Callable[[float], object]]:
    """A context in which the function that it yields controls the model's σ."""
    if is_ars(model):
        return contextlib.nullcontext(
            lambda sigma: vars(model).update(delta_std=sigma, delta_std_schedule=ConstantSchedule(sigma))
        )
    if isinstance(model, TD3):
        return contextlib.nullcontext(_action_noise(model))
    if isinstance(model.action_space, spaces.Box) and hasattr(model.policy, "log_std"):
        return _log_std(model.policy)
    raise ValueError(
        f"SigmaScheduleCallback finds no Gaussian noise to schedule in {type(model).__name__} on {model.action_space}"
    )
