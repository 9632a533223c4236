"""The policies that can be given by name."""

import copy
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from gymnasium import spaces
from torch import nn

from sb3_pes import checks
from sb3_pes.policy.base import DeterministicPolicy, class_in
from sb3_pes.policy.memory import Memory


def _zeroed(layer: nn.Linear) -> nn.Linear:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class LinearPolicy(DeterministicPolicy):
    """a = Ks + b, starting from K = 0.

    :param with_bias: whether there is a b. The algorithm turns it on, unless `normalize_obs=False` is given.
    """

    def __init__(
        self, observation_space: spaces.Space, action_space: spaces.Space, with_bias: bool = False, **kwargs: Any
    ) -> None:
        self.with_bias = checks.flag("with_bias", with_bias)
        super().__init__(observation_space, action_space, **kwargs)

    def make_network(self, n_inputs: int, n_outputs: int) -> nn.Module:
        return _zeroed(nn.Linear(n_inputs, n_outputs, bias=self.with_bias))

    def load_from_vector(self, vector: np.ndarray) -> None:
        """θ is K row by row, and then b. K alone leaves b zero."""
        lacks_bias = self.with_bias and np.size(vector) == self.n_inputs * self.n_outputs
        super().load_from_vector(np.append(vector, np.zeros(self.n_outputs)) if lacks_bias else vector)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {**super()._get_constructor_parameters(), "with_bias": self.with_bias}


class MlpPolicy(DeterministicPolicy):
    """A multilayer perceptron whose last layer starts at zero.

    :param net_arch: the hidden layers' widths, by default [64, 64], or [16] with memory; or a dict that has them as "pi"
    :param activation_fn: a class from `torch.nn` or its name
    :param with_bias: give every layer a constant term
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        net_arch: Sequence[int] | dict[str, Sequence[int]] | None = None,
        activation_fn: type[nn.Module] | str = "Tanh",
        with_bias: bool = True,
        **kwargs: Any,
    ) -> None:
        if net_arch is None:
            net_arch = [16] if kwargs.get("memory") else [64, 64]
        net_arch = net_arch.get("pi", net_arch) if isinstance(net_arch, dict) else net_arch
        if not isinstance(net_arch, list | tuple):
            raise ValueError(f"net_arch must be a list of layer widths, got {net_arch!r}")
        self.net_arch = [checks.count("net_arch", width) for width in net_arch]
        self.activation_fn = class_in(nn, nn.Module, "activation_fn", activation_fn)
        self.with_bias = checks.flag("with_bias", with_bias)
        super().__init__(observation_space, action_space, **kwargs)

    def make_network(self, n_inputs: int, n_outputs: int) -> nn.Module:
        widths, hidden = [n_inputs, *self.net_arch], []
        for before, after in pairwise(widths):
            hidden += [nn.Linear(before, after, bias=self.with_bias), self.activation_fn()]
        return nn.Sequential(*hidden, _zeroed(nn.Linear(widths[-1], n_outputs, bias=self.with_bias)))

    def _get_constructor_parameters(self) -> dict[str, Any]:
        own = {"net_arch": self.net_arch, "activation_fn": self.activation_fn, "with_bias": self.with_bias}
        return {**super()._get_constructor_parameters(), **own}


class RecurrentPolicy(MlpPolicy):
    """An MLP whose first layer also gets its own last outputs, the observations' differences and the last action."""

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space, **kwargs: Any) -> None:
        kwargs["memory"] = kwargs.get("memory") or 1
        super().__init__(observation_space, action_space, **kwargs)

    def _make_memory(self, n_observations: int) -> Memory:
        if not self.net_arch or self.activation_fn is not nn.Tanh:
            raise ValueError("RecurrentPolicy needs a hidden layer in net_arch, and Tanh, which keeps its state bounded")
        memory = super()._make_memory(n_observations)
        assert memory is not None
        return copy.replace(memory, n_hidden=self.net_arch[0])
