"""A controller description as an ONNX graph."""

import itertools
import json
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import TensorProto, checker, helper, numpy_helper


class _Builder:
    """Values are names. An operand that isn't one becomes a constant."""

    def __init__(self, precision: str) -> None:
        self.dtype = np.dtype(np.float32 if precision == "float" else np.float64)
        self.element = helper.np_dtype_to_tensor_dtype(self.dtype)
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def constant(self, values: ArrayLike, dtype: Any = None) -> str:
        self.constants.append(numpy_helper.from_array(np.array(values, dtype or self.dtype), f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def whole(self, values: ArrayLike) -> str:
        return self.constant(values, np.int64)

    def __call__(self, operator: str, *operands: Any, output: str | None = None, **attributes: Any) -> str:
        inputs = [each if isinstance(each, str) else self.constant(each) for each in operands]
        self.nodes.append(helper.make_node(operator, inputs, [output or f"{operator}{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def columns(self, x: str, start: int, end: int) -> str:
        return self("Slice", x, self.whole([start]), self.whole([end]), self.whole([1]))


def _network(op: _Builder, description: dict[str, Any], features: str) -> str:
    inputs = description["observation"]
    x = op("Mul", op("Sub", features, inputs["mean"]), inputs["scale"])
    x = op("Min", op("Max", x, np.negative(inputs["limit"])), inputs["limit"])
    for layer in description["layers"]:
        x = op("Add", op("MatMul", x, np.transpose(layer["weight"])), layer["bias"])
        x = x if layer["activation"] == "identity" else op(layer["activation"].capitalize(), x)
    return x


def _action_numbers(op: _Builder, action: dict[str, Any], features: str, outputs: str) -> str:
    """A row for each action."""
    if action["type"] == "discrete":
        action = {"type": "multi_discrete", "low": [action["start"]], "counts": [action["size"]]}
    if action["type"] == "multi_discrete":
        runs = itertools.pairwise([0, *itertools.accumulate(action["counts"])])
        chosen = [op("ArgMax", op.columns(outputs, *run), axis=1) for run in runs]
        numbers = op("Add", op("Concat", *chosen, axis=1), op.whole(action["low"]))
    elif action["type"] == "multi_binary":
        numbers = op("Cast", op("Greater", outputs, 0), to=TensorProto.INT64)
    else:
        numbers = op("Min", op("Max", outputs, action["low"]), action["high"])
        if action["type"] == "box":
            return numbers
        numbers = op("Cast", op("Round", numbers), to=TensorProto.INT64)
    # Runtimes differ on whether Max and Relu keep a NaN, so the features are asked too.
    n_nans = op("ReduceMax", op("Cast", op("IsNaN", op("Concat", features, outputs, axis=1)), to=op.element), axes=[1])
    return op("Where", op("Greater", n_nans, 0), op.whole(np.subtract(action["low"], 1)), numbers)


def to_onnx(description: dict[str, Any], precision: str) -> bytes:
    op, observation, action = _Builder(precision), description["observation"], description["action"]
    numbers = _action_numbers(op, action, "observation", _network(op, description, "observation"))
    shape = action.get("shape", [])
    op("Reshape", numbers, op.whole([-1, *shape]), output="action")
    inputs = [helper.make_tensor_value_info("observation", op.element, ["batch", observation["size"]])]
    action_type = op.element if action["type"] == "box" else TensorProto.INT64
    outputs = [helper.make_tensor_value_info("action", action_type, ["batch", *shape])]
    graph = helper.make_graph(op.nodes, "controller", inputs, outputs, op.constants)
    # Old enough for embedded runtimes.
    model = helper.make_model(graph, producer_name="sb3_pes", opset_imports=[helper.make_opsetid("", 14)], ir_version=7)
    metadata = {key: description[key] for key in ("env", "control_period", "tests")}
    metadata |= {
        "observation_layout": observation["layout"],
        "observation_size": observation["size"],
        "action_size": action["size"],
    }
    helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    checker.check_model(model)
    return model.SerializeToString()
