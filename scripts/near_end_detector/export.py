"""Writes one time step of `train.run_network` as an ONNX graph."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from roomside.audio.aec.near_end_features import FEATURE_COUNT
from roomside.audio.aec.residual_echo_estimator import BAND_COUNT


def export_model(parameters, path):
    nodes, constants = [], []

    def add_node(operator, *inputs, outputs=None, **attributes):
        """An input is a tensor's name or a constant array. Returns the name of the last output."""
        names = []
        for value in inputs:
            if not isinstance(value, str):
                constants.append(numpy_helper.from_array(np.asarray(value), f"constant_{len(constants)}"))
            names.append(value if isinstance(value, str) else constants[-1].name)
        outputs = outputs or [f"{operator.lower()}_{len(nodes)}"]
        nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return outputs[-1]

    def add_dense(name, inputs):
        return add_node(
            "Add", add_node("MatMul", inputs, parameters[name]["weights"]), parameters[name]["bias"]
        )

    def add_gru(name, inputs):
        layers = [parameters[name][part] for part in ("input", "state")]
        weights = [layer["weights"].T[None] for layer in layers]
        bias = np.concatenate([layer["bias"] for layer in layers])[None]
        return add_node(
            "GRU",
            *(inputs, *weights, bias, "", f"{name}_state"),
            outputs=["", f"next_{name}_state"],
            hidden_size=len(layers[1]["weights"]),
            linear_before_reset=1,
        )

    def add_band_layer(name, inputs):
        context = add_node("ReduceMean", inputs, axes=[1])
        neighbours = add_node("MatMul", parameters[f"{name}_mixing"], inputs)
        total = add_node(
            "Sum",
            add_dense(name, inputs),
            add_dense(f"{name}_context", context),
            add_dense(f"{name}_neighbours", neighbours),
        )
        return add_node("Relu", total)

    # Every tensor from here on is (1, band or 1, unit).
    features = add_node("Unsqueeze", "features", [0])
    embedded = add_band_layer("band_input", features)
    hidden = add_band_layer("pool_input", add_node("Concat", embedded, add_gru("band_gru", embedded), axis=2))
    add_node("Sigmoid", add_dense("band_output", hidden), outputs=["band_ratios"])
    pooled = add_node(
        "Concat", *(add_node(name, hidden, axes=[1]) for name in ("ReduceMean", "ReduceMax")), axis=2
    )
    add_node("Sigmoid", add_dense("output", add_gru("global_gru", pooled)), outputs=["probabilities"])

    def describe_tensors(shapes):
        return [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in shapes.items()
        ]

    states = {
        f"{name}_state": (1, row_count, len(parameters[name]["state"]["weights"]))
        for name, row_count in (("band_gru", BAND_COUNT), ("global_gru", 1))
    }
    inputs = describe_tensors({"features": (BAND_COUNT, FEATURE_COUNT)} | states)
    outputs = describe_tensors(
        {"probabilities": (1, 1, 2), "band_ratios": (1, BAND_COUNT, 1)}
        | {f"next_{name}": states[name] for name in states}
    )
    graph = helper.make_graph(nodes, "near_end_detector", inputs, outputs, constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, path)
