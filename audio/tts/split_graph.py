"""Splits a Piper voice into its encoder, flow and decoder, so that the last two can run in chunks.

Runs in a subprocess, `python -m roomside.audio.tts.split_graph MODEL DIRECTORY`, because it allocates several
times the size of its result, and the daemon would not return that memory to the kernel.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper
from onnx.utils import Extractor


def split_voice_graph(source: Path, output_directory: Path, quantize: bool = True) -> None:
    """With `quantize`, the encoder and flow, which have 90% of the weights, store them as int8."""
    model = onnx.load(source)
    nodes = list(model.graph.node)

    def find_consumer(tensor: str) -> onnx.NodeProto | None:
        return next((node for node in nodes if tensor in node.input), None)

    # Old exports have no node names, so match weight names and the graph's topology.
    if not (decoder_input_node := find_consumer("dec.conv_pre.weight")):
        raise ValueError("it has no Piper decoder")
    latent = decoder_input_node.input[0]
    mask = next(node.input[1] for node in nodes if latent in node.output)
    speaker = [node.input[0]] if (node := find_consumer("dec.cond.weight")) else []
    waveform = next(node.output[0] for node in reversed(nodes) if node.op_type == "Tanh")
    node = next(node for node in reversed(nodes) if node.op_type == "RandomNormalLike")
    while node and node.op_type != "Add":  # prior = mean + noise * deviation * scale
        node = find_consumer(node.output[0])
    if not node:
        raise ValueError("it has no Piper prior")
    prior = node.output[0]

    model.graph.value_info.extend(
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
        for name in (prior, mask, latent, waveform, *speaker)
    )
    extract = Extractor(model).extract_model
    _save_optimized_model(
        extract([value.name for value in model.graph.input], [prior, mask, *speaker]),
        output_directory / "encoder",
    )
    _save_optimized_model(extract([prior, mask, *speaker], [latent]), output_directory / "flow")
    _save_optimized_model(extract([latent, *speaker], [waveform]), output_directory / "decoder")
    if quantize:
        for name in ("encoder", "flow"):
            _quantize_weights(output_directory / name)
    shutil.copyfile(f"{source}.json", output_directory / "config.json")


def _save_optimized_model(model: onnx.ModelProto, stem: Path) -> None:
    """Apply the CPU-independent optimizations, and store the weights in a file that is memory-mapped."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = f"{stem}.onnx"
    options.add_session_config_entry(
        "session.optimized_model_external_initializers_file_name", f"{stem.name}.weights"
    )
    onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def _quantize_weights(stem: Path) -> None:
    """Store each large convolution's weights as int8, dequantized on each run. Arithmetic stays float32."""
    model = onnx.load(f"{stem}.onnx")
    graph = model.graph
    large_tensors = {each.name: each for each in graph.initializer if np.prod(each.dims) > 50_000}
    for index, node in reversed(list(enumerate(graph.node))):
        if node.op_type == "Conv" and (tensor := large_tensors.pop(node.input[1], None)):
            name, weight = tensor.name, numpy_helper.to_array(tensor)
            scale = np.abs(weight).max(axis=(1, 2)) / 127 + np.float32(1e-12)
            quantized = np.round(weight / scale[:, None, None]).astype(np.int8)
            tensor.CopyFrom(numpy_helper.from_array(quantized, f"{name}.packed"))
            graph.initializer.append(numpy_helper.from_array(scale, f"{name}.scale"))
            dequantize_node = onnx.helper.make_node(
                "DequantizeLinear", [tensor.name, f"{name}.scale"], [name], axis=0
            )
            graph.node.insert(index, dequantize_node)
    Path(f"{stem}.weights").unlink()
    onnx.save(model, f"{stem}.onnx", save_as_external_data=True, location=f"{stem.name}.weights")


if __name__ == "__main__":
    split_voice_graph(Path(sys.argv[1]), Path(sys.argv[2]))
