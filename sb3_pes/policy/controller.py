"""A policy as plain maths: what rollouts, `predict`, `forward` and the exporters follow."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from torch import nn

from sb3_pes.envs.spaces import choices, is_continuous
from sb3_pes.policy.memory import Array, Memory

ACTIVATIONS: dict[type[nn.Module], str] = {nn.Tanh: "tanh", nn.ReLU: "relu"}
APPLY: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "identity": lambda x: x,
    "tanh": lambda x: np.tanh(x, out=x),
    "relu": lambda x: np.maximum(x, 0.0, out=x),
}

type Outputs = Callable[[Array], Array]


class Normalizer(NamedTuple):
    """clip((x − mean) · scale, −limit, limit)"""

    mean: Array
    scale: Array
    limit: Array

    def __call__(self, features: Array) -> Array:
        return ((features - self.mean) * self.scale).clip(-self.limit, self.limit)


class Layer(NamedTuple):
    n_inputs: int
    n_outputs: int
    has_bias: bool
    activation: str

    @property
    def n_parameters(self) -> int:
        return self.n_outputs * (self.n_inputs + self.has_bias)


@dataclass(frozen=True)
class DenseNetwork:
    """Affine layers with known activations."""

    layers: tuple[Layer, ...]

    @staticmethod
    def describe(module: nn.Module) -> DenseNetwork | None:
        layers: list[Layer] = []
        for part in module if type(module) is nn.Sequential else [module]:
            if type(part) is nn.Linear and all(parameter.requires_grad for parameter in part.parameters()):
                layers.append(Layer(part.in_features, part.out_features, part.bias is not None, "identity"))
            elif type(part) in ACTIVATIONS and layers and layers[-1].activation == "identity":
                layers[-1] = layers[-1]._replace(activation=ACTIVATIONS[type(part)])
            else:
                return None
        shares_weights = len(list(module.parameters())) != sum(1 + layer.has_bias for layer in layers)
        return None if shares_weights else DenseNetwork(tuple(layers))

    def unpack(self, theta: np.ndarray) -> list[tuple[np.ndarray, np.ndarray | None, str]]:
        """Each layer's weight, bias and activation. Leading axes of `theta` are kept."""
        unpacked, start = [], 0
        for n_inputs, n_outputs, has_bias, activation in self.layers:
            end = start + n_inputs * n_outputs
            weight = theta[..., start:end].reshape(*theta.shape[:-1], n_outputs, n_inputs)
            start = end + n_outputs * has_bias
            unpacked.append((weight, theta[..., end:start] if has_bias else None, activation))
        return unpacked

    def bind(self, theta: np.ndarray) -> list[Outputs]:
        """Each layer over a batch of inputs, for one θ or for one θ per row."""
        return [functools.partial(apply_layer, *layer) for layer in self.unpack(theta)]

    @property
    def is_linear(self) -> bool:
        return [layer.activation for layer in self.layers] == ["identity"]


def apply_layer(weight: np.ndarray, bias: np.ndarray | None, activation: str, x: np.ndarray) -> np.ndarray:
    x = x @ weight.T if weight.ndim == 2 else (weight @ x[:, :, None])[:, :, 0]
    if bias is not None:
        x += bias
    return APPLY[activation](x)


@dataclass(frozen=True)
class TorchNetwork:
    """Any other module, evaluated by torch."""

    module: nn.Module
    is_linear = False

    def as_function(self, theta: np.ndarray) -> tuple[Callable[..., th.Tensor], dict[str, th.Tensor]]:
        """A function of weights and inputs, and `theta` as those weights."""
        named = {name: parameter for name, parameter in self.module.named_parameters() if parameter.requires_grad}
        device = next(iter(named.values())).device
        pieces = th.tensor(theta, device=device).split([parameter.numel() for parameter in named.values()], dim=-1)
        weights = {name: each.reshape(*theta.shape[:-1], *named[name].shape) for name, each in zip(named, pieces, strict=True)}

        def call(weights: dict[str, th.Tensor], x: th.Tensor) -> th.Tensor:
            return th.func.functional_call(self.module, weights, (x,))

        return call, weights

    def bind(self, theta: np.ndarray) -> list[Outputs]:
        call, weights = self.as_function(theta)
        device = next(iter(weights.values())).device

        def outputs(x: np.ndarray) -> np.ndarray:
            inputs = th.tensor(x, device=device)
            with th.no_grad():
                result = call(weights, inputs) if theta.ndim == 1 else th.vmap(call)(weights, inputs[:, None])
            return result.reshape(len(x), -1).cpu().numpy()

        return [outputs]


class Decision(NamedTuple):
    features: Array  # the observations, and what is remembered
    inputs: Array  # the same, as the network gets them
    outputs: Array  # within their bounds
    state: Array  # for the next step


class Law(NamedTuple):
    """The one way from observations to bounded outputs. It runs on NumPy's arrays, torch's tensors and a kernel's symbols."""

    normalizer: Normalizer | None
    layers: Sequence[Outputs]
    bounds: tuple[Array, Array] | None
    memory: Memory | None = None
    sum_gains: Array | None = None  # a linear policy's weights on its memory's sums

    def inputs(self, features: Array) -> Array:
        return features if self.normalizer is None else self.normalizer(features)

    def network(self, inputs: Array) -> Array:
        """μ_θ"""
        for layer in self.layers:
            inputs = layer(inputs)
        return inputs

    def decide(self, observations: Array, state: Array = None, noise: Array | None = None) -> Decision:
        features = observations if self.memory is None else self.memory.recall(observations, state)
        inputs = self.inputs(features)
        wanted = hidden = self.layers[0](inputs)
        for layer in self.layers[1:]:
            wanted = layer(wanted)
        if noise is not None:
            wanted = wanted + noise
        outputs = wanted if self.bounds is None else wanted.clip(*self.bounds)
        if self.memory is not None:
            holds_sums = self.memory.winds_up(observations, wanted, self.sum_gains)
            state = self.memory.remember(state, features, _as_taken(self.memory.action_space, outputs), hidden, holds_sums)
        return Decision(features, inputs, outputs, state)


@dataclass(frozen=True)
class Controller:
    """Everything between an observation and an action, except θ."""

    observation_space: spaces.Space
    action_space: spaces.Space
    normalizer: Normalizer | None
    network: DenseNetwork | TorchNetwork
    bounds: tuple[np.ndarray, np.ndarray] | None
    memory: Memory | None = None

    @property
    def n_inputs(self) -> int:
        return spaces.flatdim(self.observation_space) if self.memory is None else self.memory.n_features

    def blank_state(self, n: int) -> np.ndarray:
        return np.zeros((n, 0 if self.memory is None else self.memory.size))

    def law(self, theta: np.ndarray) -> Law:
        sum_gains = None
        if self.memory is not None and isinstance(self.network, DenseNetwork) and self.network.is_linear:
            sum_gains = self.network.unpack(theta)[0][0][..., self.memory.columns.sums]
        return Law(self.normalizer, self.network.bind(theta), self.bounds, self.memory, sum_gains)


def _as_taken(space: spaces.Space, outputs: Array) -> Array:
    """The action that these outputs stand for, with a choice as one-hot."""
    numbers = action_numbers(space, outputs)
    if ranges := choices(space):
        chosen = [numbers[:, [index]] == np.arange(start, start + size) for index, (start, size) in enumerate(ranges)]
        return np.where(np.concatenate(chosen, axis=1), 1.0, 0.0)
    return numbers * 1.0


def action_numbers(space: spaces.Space, outputs: Array) -> Array:
    """The numbers that make up each action, as rows: the largest output of each choice, a sign, or the nearest value."""
    if ranges := choices(space):
        ends = itertools.accumulate(size for _, size in ranges)
        chosen = [outputs[:, end - size : end].argmax(1) + start for (start, size), end in zip(ranges, ends, strict=True)]
        return (th if isinstance(outputs, th.Tensor) else np).stack(chosen, 1)
    if isinstance(space, spaces.MultiBinary):
        return outputs > 0
    return outputs if is_continuous(space) else outputs.round() if isinstance(outputs, th.Tensor) else np.rint(outputs)


def encode(space: spaces.Space, outputs: Array) -> Array:
    """Outputs as actions of `space`."""
    numbers = action_numbers(space, outputs)
    typed = numbers.to(getattr(th, str(space.dtype))) if isinstance(numbers, th.Tensor) else numbers.astype(space.dtype)
    return typed.reshape(-1, *space.shape or ())
