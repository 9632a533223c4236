"""Gradients and natural steps of μ_θ(s) + σz for affine layers, by back-propagation and K-FAC.

K-FAC (Martens and Grosse, 2015) takes a layer's Fisher matrix for E[δδᵀ] ⊗ E[xxᵀ], where x is the layer's input and δ
the slope of μ/σ by its output. For a linear policy that is exact.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch as th

from sb3_pes.gradient import backprop, estimators
from sb3_pes.gradient.shape import Shape
from sb3_pes.policy.controller import DenseNetwork

# So many samples stay in the cache on their way through the layers.
_CHUNK = 2048
_FISHER_SAMPLES = 2048
_MAX_INPUTS_TO_FACTORISE = 1024
# Beyond this many products in a batch, float32 saves real time, and its rounding is lost in the sampling noise.
_MAX_FLOAT64_WORK = 2e7


def _per_second_moment(matrix: np.ndarray, x: np.ndarray, ridges: np.ndarray, is_sampled: bool) -> np.ndarray:
    """matrix (E[xxᵀ] + ridges)⁻¹, where each ridge is relative to its input's mean square."""
    squares = np.einsum("si,si->i", x, x).astype(float) / len(x)
    # An input that is rarely on may be all but missing from a sample.
    sizes = np.sqrt(np.maximum(squares, np.median(squares)) if is_sampled else squares)
    per_size = np.divide(1, sizes, out=np.zeros_like(sizes), where=sizes > 0)
    if x.shape[1] <= _MAX_INPUTS_TO_FACTORISE:
        moments = (x.T @ x).astype(float) / len(x) * np.outer(per_size, per_size)
        return np.linalg.solve(moments + np.diag(ridges), (matrix * per_size).T).T * per_size

    def product(vector: np.ndarray) -> np.ndarray:
        rows = vector.reshape(matrix.shape)
        return (((rows * per_size) @ x.T) @ x * (per_size / len(x)) + rows * ridges).ravel()

    return estimators.conjugate_gradient(product, (matrix * per_size).ravel()).reshape(matrix.shape) * per_size


class DenseModel:
    """:param alive: for a recurrent network, which steps of which episodes the `inputs` are"""

    def __init__(
        self, network: DenseNetwork, theta: np.ndarray, inputs: np.ndarray, noise: Shape, alive: np.ndarray | None = None
    ) -> None:
        self._network, self._inputs, self._noise, self._alive = network, inputs, noise, alive
        is_large = len(network.layers) > 1 and len(inputs) * len(theta) > _MAX_FLOAT64_WORK
        self._dtype = np.float32 if is_large else np.float64
        self._layers = network.unpack(theta.astype(self._dtype))

    def _forward(self, rows: slice | np.ndarray) -> list[np.ndarray]:
        """Each layer's input, and then the last one's output, if that isn't the plain sum."""
        layers = self._layers[: -1 if self._layers[-1][2] == "identity" else None]
        return backprop.forward(layers, self._inputs[rows].astype(self._dtype, copy=False))

    def _backward(self, values: list[np.ndarray], pulls: np.ndarray) -> list[np.ndarray]:
        return backprop.backward(self._layers, values, (pulls / self._noise.scales).astype(self._dtype, copy=False))

    def _through_time(self, alive: np.ndarray, deltas: np.ndarray, hidden: np.ndarray) -> np.ndarray:
        """The first layer's δ, with what its outputs do as its own later inputs."""
        feedback = np.ascontiguousarray(self._layers[0][0][:, -hidden.shape[1] :])
        totals, slopes = np.zeros((2, *alive.shape, hidden.shape[1]), self._dtype)
        totals[alive], slopes[alive] = deltas, backprop.slope("tanh", hidden)
        for step in reversed(range(len(alive) - 1)):
            totals[step] += (totals[step + 1] @ feedback) * slopes[step]
        return totals[alive]

    def _gradient_of(self, rows: slice, pulls: np.ndarray) -> np.ndarray:
        values = self._forward(rows)
        deltas = self._backward(values, pulls[rows])
        if self._alive is not None:
            deltas[0] = self._through_time(self._alive, deltas[0], values[1])
        return backprop.gradient(self._layers, values, deltas).astype(float)

    def gradient(self, pulls: np.ndarray) -> np.ndarray:
        """:param pulls: a row for each sample: the noise's score times the advantage"""
        if self._dtype is np.float64 or self._alive is not None:
            return self._gradient_of(slice(None), pulls)
        chunks = [slice(start, start + _CHUNK) for start in range(0, len(pulls), _CHUNK)]
        with ThreadPoolExecutor(th.get_num_threads()) as pool:
            return np.sum(list(pool.map(lambda rows: self._gradient_of(rows, pulls), chunks)), axis=0)

    def _squared_length(self, values: list[np.ndarray], direction: np.ndarray) -> float:
        """The mean square of what `direction` does to μ/σ."""
        change, moves = None, self._network.unpack(direction.astype(self._dtype))
        for (weight, _, _), (by_weight, by_bias, _), x, slope in zip(
            self._layers, moves, values, backprop.slopes(self._layers, values), strict=False
        ):
            own = x @ by_weight.T + (0 if by_bias is None else by_bias)
            change = (own if change is None else own + change @ weight.T) * slope
        return float(np.square(change / self._noise.scales).sum() / len(values[0]))

    def natural_step(self, gradient: np.ndarray, damping: float) -> np.ndarray:
        """F⁻¹ `gradient`, of the length that moves each action by one σ."""
        rng, sigma, n_samples = np.random.default_rng(0), self._noise.scales, len(self._inputs)
        is_deep = len(self._layers) > 1
        values = self._forward(rng.permutation(n_samples)[:_FISHER_SAMPLES] if is_deep else slice(None))
        deltas = self._backward(values, rng.choice([-1.0, 1.0], (len(values[0]), len(sigma)))) if is_deep else []
        direction = np.empty_like(gradient)
        views = zip(self._network.unpack(gradient), self._network.unpack(direction), values, strict=False)
        for index, ((by_weight, by_bias, _), (weight, bias, _), x) in enumerate(views):
            is_last = index == len(self._layers) - 1
            if bias is not None:
                x, by_weight = np.column_stack([x, np.ones(len(x), x.dtype)]), np.column_stack([by_weight, by_bias])
            ridges = np.full(x.shape[1], damping)
            ridges[-1] *= self._noise.constant_share**-2 if is_last and bias is not None else 1
            matrix = _per_second_moment(by_weight, x, ridges, is_deep)
            if is_last:
                matrix *= sigma[:, None] ** 2
            else:
                # Moving a hidden unit's input by 1 counts like moving the actions by half their range.
                ridge = damping * len(sigma) / len(matrix) / self._noise.hidden**2
                curvature = (deltas[index].T @ deltas[index]).astype(float) / len(x)
                matrix = np.linalg.solve(curvature + ridge * np.eye(len(matrix)), matrix)
            weight[:] = matrix[:, : weight.shape[1]]
            if bias is not None:
                bias[:] = matrix[:, -1]
        # The layers' moves add up, which K-FAC doesn't see.
        squared_length = max(direction @ gradient, self._squared_length(values, direction) if is_deep else 0)
        return estimators.unit_step(direction, squared_length, len(sigma))
