"""θ as one vector: where each of a network's parameters lies in it, and its affine layers as views of it."""

from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
import torch as th
from torch import nn

from sb3_pes.policy.controller import Normalizer

type Affine = tuple[np.ndarray, np.ndarray | None]  # a weight and a bias


class Layout:
    def __init__(self, network: nn.Module) -> None:
        self.trainable = [parameter for parameter in network.parameters() if parameter.requires_grad]
        self._modules = list(network) if type(network) is nn.Sequential else [network]
        starts = [0, *accumulate(parameter.numel() for parameter in self.trainable)]
        slices = [slice(*ends) for ends in pairwise(starts)]
        self._places: dict[th.Tensor, slice] = dict(zip(self.trainable, slices, strict=True))
        self.size = starts[-1]

    def split(self, vector: np.ndarray) -> list[th.Tensor]:
        """A vector like θ, as one tensor per parameter."""
        return [th.from_numpy(vector[place].reshape(each.shape)).to(each.device) for each, place in self._places.items()]

    def _views(self, theta: np.ndarray, layer: nn.Module) -> Affine | None:
        if type(layer) is not nn.Linear or not layer.weight.requires_grad or not getattr(layer.bias, "requires_grad", True):
            return None
        weight = theta[self._places[layer.weight]].reshape(layer.weight.shape)
        return weight, None if layer.bias is None else theta[self._places[layer.bias]]

    def first(self, theta: np.ndarray) -> Affine | None:
        """The network's first module, if that is affine."""
        return self._views(theta, self._modules[0])

    def last(self, theta: np.ndarray) -> Affine | None:
        return self._views(theta, self._modules[-1])

    def last_weights(self, theta: np.ndarray) -> np.ndarray:
        """θ with zeros for all but an affine last module's weights."""
        weights = np.zeros_like(theta)
        if self.last(theta):
            place = self._places[self._modules[-1].get_parameter("weight")]
            weights[place] = theta[place]
        return weights

    def layers(self, theta: np.ndarray, n_outputs: int) -> list[Affine]:
        """Empty, unless the network begins with an affine layer and all of θ is in such layers."""
        layers = [layer for module in self._modules if (layer := self._views(theta, module))]
        size = sum(np.size(weight) + (0 if bias is None else len(bias)) for weight, bias in layers)
        is_whole = size == len(theta) and self.first(theta) is not None and len(layers[-1][0]) == n_outputs
        return layers if is_whole else []

    @cached_property
    def can_centre(self) -> bool:
        """Whether the first layer has a constant term, which can make up for a shift of its inputs."""
        first = self.first(np.zeros(self.size))
        return first is not None and first[1] is not None

    def is_blank(self, theta: np.ndarray) -> bool:
        """Whether there are hidden layers, and they have no effect yet."""
        last = self.last(theta) if len(self.trainable) > 1 + self.can_centre else None
        return last is not None and not last[0].any()


def follow(layer: Affine, before: Normalizer, after: Normalizer) -> None:
    """Rewrite a first layer, so that it makes of `after`'s inputs what it made of `before`'s."""
    weight, bias = layer
    if bias is not None:
        bias += weight @ ((after.mean - before.mean) * before.scale)
    weight *= before.scale / after.scale


def restart(layer: Affine, is_used: np.ndarray) -> None:
    """Make it a new first layer on the features that are used."""
    (weight, bias), rng, bound = layer, np.random.default_rng(th.initial_seed()), 1 / np.sqrt(max(1, is_used.sum()))
    weight[:] = 0
    weight[:, is_used] = rng.uniform(-bound, bound, (len(weight), is_used.sum()))
    if bias is not None:
        bias[:] = rng.uniform(-bound, bound, len(bias))
