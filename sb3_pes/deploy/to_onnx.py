"""A controller description as an ONNX graph."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import TensorProto, checker, helper, numpy_helper

from sb3_pes.jit.listing import UNBOUNDED, Operand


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


def _on_float32(op: _Builder, operator: str, x: str) -> str:
    """ONNX Runtime has some functions only for that."""
    return op("Cast", op(operator, op("Cast", x, to=TensorProto.FLOAT)), to=op.element)


def _copysign(op: _Builder, size: str, sign: str) -> str:
    return op("Where", op("Less", sign, 0), op("Neg", op("Abs", size)), op("Abs", size))


def _arctan2(op: _Builder, y: str, x: str) -> str:
    angle = _on_float32(op, "Atan", op("Where", op("Equal", y, 0), 0, op("Div", y, x)))
    return op("Where", op("Less", x, 0), op("Add", angle, _copysign(op, op.constant(np.pi), y)), angle)


# Any other operation has its own name, capitalised.
_OPERATORS = {"subtract": "Sub", "multiply": "Mul", "divide": "Div", "negative": "Neg", "absolute": "Abs", "power": "Pow"}
_OPERATORS |= {"less_equal": "LessOrEqual", "select": "Where", "rint": "Round"}
_COMPOSED: dict[str, Callable[..., str]] = {
    "to_float": lambda op, x: op("Cast", x, to=op.element),
    "trunc": lambda op, x: _copysign(op, op("Floor", op("Abs", x)), x),
    "copysign": _copysign,
    "arctan2": _arctan2,
    "arctan": lambda op, x: _on_float32(op, "Atan", x),
    "arcsin": lambda op, x: _on_float32(op, "Asin", x),
    "arccos": lambda op, x: _on_float32(op, "Acos", x),
    "cos": lambda op, x: op("Sin", op("Add", x, np.pi / 2)),
}


class _Values:
    """The program's values, each a column of the batch."""

    def __init__(self, op: _Builder) -> None:
        self._op, self.arrays, self._columns = op, {"observation": "observation", "state": "state"}, dict[str, str]()

    def column(self, operand: Operand) -> str:
        if not isinstance(operand, str):
            return self._op.constant(operand, bool if isinstance(operand, bool) else None)
        if operand not in self._columns:
            array = operand.rstrip("0123456789")
            index = int(operand.removeprefix(array))
            self._columns[operand] = self._op.columns(self.arrays[array], index, index + 1)
        return self._columns[operand]

    def run(self, lines: list[list[Any]]) -> None:
        for name, operation, *operands in lines:
            columns, operator = list(map(self.column, operands)), _OPERATORS.get(operation, operation.capitalize())
            self._columns[name] = (
                _COMPOSED[operation](self._op, *columns) if operation in _COMPOSED else self._op(operator, *columns)
            )

    def matrix(self, operands: list[Operand]) -> str:
        op = self._op
        if operands == [f"observation{index}" for index in range(len(operands))]:
            return op.columns("observation", 0, len(operands))
        shape = op("Shape", self.column("observation0"))
        columns = [self.column(each) if isinstance(each, str) else op("Expand", each, shape) for each in operands]
        return op("Concat", *columns, axis=1)


def _add_controller(op: _Builder, description: dict[str, Any]) -> None:
    program, inputs, action, values = description["program"], description["features"], description["action"], _Values(op)
    values.run(program["before"])
    x = op("Mul", op("Sub", values.matrix(program["features"]), inputs["mean"]), inputs["scale"])
    if min(inputs["limit"]) < UNBOUNDED:
        low, high = op.constant(np.negative(inputs["limit"])), op.constant(inputs["limit"])
        x = op("Where", op("Less", x, low), low, op("Where", op("Greater", x, high), high, x))
    for layer in description["layers"]:
        x = op("Add", op("MatMul", x, np.transpose(layer["weight"])), layer["bias"])
        x = x if layer["activation"] == "identity" else op(layer["activation"].capitalize(), x)
        values.arrays = {"hidden": x} | values.arrays | {"output": x}
    values.run(program["after"])
    numbers = values.matrix(program["action"])
    numbers = numbers if action["type"] == "box" else op("Cast", numbers, to=TensorProto.INT64)
    op("Reshape", numbers, op.whole([-1, *action.get("shape", [])]), output="action")
    if program["state"]:
        op("Identity", values.matrix(program["state"]), output="next_state")


def to_onnx(description: dict[str, Any], precision: str) -> bytes:
    op, observation, action = _Builder(precision), description["observation"], description["action"]
    _add_controller(op, description)
    inputs = [helper.make_tensor_value_info("observation", op.element, ["batch", observation["size"]])]
    action_type = op.element if action["type"] == "box" else TensorProto.INT64
    outputs = [helper.make_tensor_value_info("action", action_type, ["batch", *action.get("shape", [])])]
    if state_size := len(description["program"]["state"]):
        inputs.append(helper.make_tensor_value_info("state", op.element, ["batch", state_size]))
        outputs.append(helper.make_tensor_value_info("next_state", op.element, ["batch", state_size]))
    graph = helper.make_graph(op.nodes, "controller", inputs, outputs, op.constants)
    # Old enough for embedded runtimes.
    model = helper.make_model(graph, producer_name="sb3_pes", opset_imports=[helper.make_opsetid("", 14)], ir_version=7)
    metadata = {key: description[key] for key in ("env", "control_period", "tests")}
    metadata |= {
        "observation_layout": observation["layout"],
        "observation_size": observation["size"],
        "action_size": action["size"],
        "state_size": state_size,
    }
    helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    checker.check_model(model)
    return model.SerializeToString()
