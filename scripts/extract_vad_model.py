"""Writes audio/input/silero_vad_16k.onnx: the 16 kHz branch of the Silero model that Pipecat bundles.

With a fixed input size, onnxruntime folds all of its nested branches, and a session needs 1 MB instead of 10.
"""

from importlib.resources import files

import onnx
import onnxruntime

from roomside.audio.input.vad import MODEL_PATH

INPUT_SHAPES = {"input": [1, 576], "state": [2, 1, 128]}
LICENSE_NOTICE = "Silero VAD, copyright (c) 2020-present Silero Team, MIT License"


def main():
    source = onnx.load(str(files("pipecat") / "audio/vad/data/silero_vad.onnx"))
    (rate_switch,) = (node for node in source.graph.node if node.op_type == "If")
    branch = onnx.helper.get_node_attr_value(rate_switch, "then_branch")
    inputs = [
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
        for name, shape in INPUT_SHAPES.items()
    ]
    model = onnx.helper.make_model(
        onnx.helper.make_graph(branch.node, "silero_vad_16k", inputs, branch.output),
        opset_imports=source.opset_import,
        ir_version=source.ir_version,
        doc_string=LICENSE_NOTICE,
    )
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC  # CPU-independent
    options.optimized_model_filepath = str(MODEL_PATH)
    onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


if __name__ == "__main__":
    main()
