"""A controller description as an ONNX graph."""

import json
from typing import Any

import numpy as np


def to_onnx(description: dict[str, Any], precision: str) -> bytes:
    from onnx import TensorProto, checker, helper, numpy_helper  # slow to import, and training never needs it

    dtype: Any
    dtype, element = (np.float32, TensorProto.FLOAT) if precision == "float" else (np.float64, TensorProto.DOUBLE)
    nodes: list[Any] = []
    constants: list[Any] = []
    last = "observation"

    def apply(operator: str, *operands: np.ndarray, **attributes: Any) -> None:
        nonlocal last
        names = [f"{operator}_{len(nodes)}_{index}" for index in range(len(operands))]
        constants.extend(map(numpy_helper.from_array, operands, names, strict=True))
        nodes.append(helper.make_node(operator, [last, *names], [last := f"{operator}_{len(nodes)}"], **attributes))

    observation, action = description["observation"], description["action"]
    apply("Sub", np.array(observation["mean"], dtype))
    apply("Mul", np.array(observation["scale"], dtype))
    apply("Max", -np.array(observation["limit"], dtype))
    apply("Min", np.array(observation["limit"], dtype))
    for layer in description["layers"]:
        apply("MatMul", np.array(layer["weight"], dtype).T)
        apply("Add", np.array(layer["bias"], dtype))
        if layer["activation"] != "identity":
            apply(layer["activation"].capitalize())
    if action["type"] == "discrete":
        outputs = last
        # Runtimes differ on whether Max and Relu keep a NaN, so the observation itself is asked too.
        apply("Concat", axis=1)
        nodes[-1].input.append("observation")
        apply("IsNaN")
        apply("Cast", to=element)
        apply("ReduceMax", axes=[1], keepdims=0)
        apply("Cast", to=TensorProto.BOOL)
        is_nan, last = last, outputs
        apply("ArgMax", axis=1, keepdims=0)
        apply("Add", np.array(action["start"], np.int64))
        apply("Where", np.array(action["start"] - 1, np.int64))
        nodes[-1].input[:] = [is_nan, *reversed(nodes[-1].input)]
        output = helper.make_tensor_value_info("action", TensorProto.INT64, ["batch"])
    else:
        apply("Max", np.array(action["low"], dtype))
        apply("Min", np.array(action["high"], dtype))
        apply("Reshape", np.array([-1, *action["shape"]], np.int64))
        output = helper.make_tensor_value_info("action", element, ["batch", *action["shape"]])
    nodes[-1].output[0] = "action"

    inputs = [helper.make_tensor_value_info("observation", element, ["batch", observation["size"]])]
    graph = helper.make_graph(nodes, "controller", inputs, [output], constants)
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
