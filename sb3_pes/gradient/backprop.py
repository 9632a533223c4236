"""Back-propagation through affine layers. Arrays have a row for each sample."""

import numpy as np

from sb3_pes.policy.controller import apply_layer

type Layers = list[tuple[np.ndarray, np.ndarray | None, str]]  # each one's weight, bias and activation


def slope(activation: str, outputs: np.ndarray) -> np.ndarray | float:
    return 1 - outputs * outputs if activation == "tanh" else outputs > 0 if activation == "relu" else 1.0


def forward(layers: Layers, inputs: np.ndarray) -> list[np.ndarray]:
    """The inputs, and then each layer's outputs."""
    values = [inputs]
    for layer in layers:
        values.append(apply_layer(*layer, values[-1]))
    return values


def slopes(layers: Layers, values: list[np.ndarray]) -> list[np.ndarray | float]:
    """Each activation's. `values` may lack the outputs of a last layer that has none."""
    outputs = [*values[1:], values[0]]
    return [slope(activation, each) for (_, _, activation), each in zip(layers, outputs, strict=False)]


def backward(layers: Layers, values: list[np.ndarray], pulls: np.ndarray) -> list[np.ndarray]:
    """Each layer's δ: the slope of `pulls` · outputs by its sums."""
    *earlier, last = slopes(layers, values)
    deltas = [pulls * last]
    for (weight, _, _), each in zip(layers[:0:-1], reversed(earlier), strict=True):
        deltas.insert(0, np.dot(deltas[0], weight))
        deltas[0] *= each
    return deltas


def gradient(layers: Layers, values: list[np.ndarray], deltas: list[np.ndarray]) -> np.ndarray:
    """Summed over the samples, in the order of θ."""
    parts = []
    for (_, bias, _), x, delta in zip(layers, values, deltas, strict=False):
        parts.append((delta.T @ x).ravel())
        if bias is not None:
            parts.append(np.ones(len(x), x.dtype) @ delta)
    return np.concatenate(parts)
