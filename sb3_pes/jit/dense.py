"""A network's layer as a loop over blocks of outputs. Each weight is read from memory where it is used."""

from collections.abc import Callable, Sequence

from sb3_pes.jit.graph import Scalar
from sb3_pes.jit.kernel import TracedRows
from sb3_pes.jit.scalars import repeat
from sb3_pes.jit.tables import Table

# So many sums at once hide the latency of each, and still fit in registers.
_BLOCK = 8


def dense(
    rows: TracedRows,
    array: str,
    first: int,
    inputs: Sequence[Scalar],
    n_outputs: int,
    has_bias: bool,
    activation: Callable[[Scalar], Scalar],
) -> list[Scalar]:
    """activation(W inputs + b), where each row of `array` has W from column `first` on, and then b."""
    n_inputs, results = len(inputs), Table(rows.graph, n_outputs)

    def compute(start: Scalar, size: int) -> list[Scalar]:
        biases, weights = first + n_inputs * n_outputs, start * n_inputs
        sums = [rows.element(array, start, biases + output) if has_bias else 0.0 for output in range(size)]
        for column, value in enumerate(inputs):
            for output in range(size):
                sums[output] += rows.element(array, weights, first + output * n_inputs + column) * value
        for output, total in enumerate(sums):
            results.put(start + output, value=activation(total))
        return []

    n_blocks, rest = divmod(n_outputs, _BLOCK)
    repeat(rows.graph, n_blocks, lambda block: compute(block * _BLOCK, _BLOCK), [])
    compute(n_blocks * _BLOCK, rest)
    return [results.get(output).value for output in range(n_outputs)]
