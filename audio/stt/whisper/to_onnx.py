"""Builds Whisper's 8-bit ONNX encoder and decoder directly from a checkpoint.

Unlike an exported graph, the encoder accepts a window of any length and outputs the decoder's cross-attention
keys and values, so those of silence are computed only once.
"""

import itertools
import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from roomside.audio.stt.local import FloatArray
from roomside.audio.stt.whisper.checkpoint import Checkpoint
from roomside.audio.stt.whisper.runtime import (
    CROSS_ATTENTION_INPUT,
    DECODER_FILE,
    EMBEDDINGS_FILE,
    ENCODER_FILE,
    METADATA_FILE,
    SELF_ATTENTION_INPUT,
    SUPPRESSED_FIRST_TOKENS_KEY,
    SUPPRESSED_TOKENS_KEY,
)

_CONTRIB_DOMAIN = "com.microsoft"
_CONTRIB_OPS = ("DynamicQuantizeMatMul", "MatMulNBits", "MultiHeadAttention", "Gelu")
_MAX_QUANTIZED_WEIGHT = 90
"""Not 127, because AVX2 sums pairs of products in 16 bits, and two large weights would overflow."""
_LOGIT_BLOCK_SIZE = 64


class _GraphBuilder:
    def __init__(self, checkpoint: Checkpoint, side: str) -> None:
        self.checkpoint = checkpoint
        self.head_count = checkpoint.config[f"{side}_attention_heads"]
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._names = (f"v{number}" for number in itertools.count())

    def add_multi_output_node(
        self, op_type: str, output_count: int, *inputs: Any, **attributes: Any
    ) -> list[str]:
        """Add a node with `output_count` outputs. A `str` input names a value; any other is a constant."""
        outputs = [next(self._names) for _ in range(output_count)]
        names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        domain = _CONTRIB_DOMAIN if op_type in _CONTRIB_OPS else ""
        self._nodes.append(helper.make_node(op_type, names, outputs, domain=domain, **attributes))
        return outputs

    def add_node(self, op_type: str, *inputs: Any, **attributes: Any) -> str:
        return self.add_multi_output_node(op_type, 1, *inputs, **attributes)[0]

    def add_layer_norm(self, x: str, name: str) -> str:
        return self.add_node(
            "LayerNormalization", x, self.checkpoint[f"{name}.weight"], self.checkpoint[f"{name}.bias"]
        )

    def add_matmul(self, x: str, weight: FloatArray) -> str:
        """Each row of `x` has its own scale, so that an outlier frame does not cost the others precision."""
        scale = np.maximum(np.abs(weight).max(axis=1), 1e-8) / np.float32(_MAX_QUANTIZED_WEIGHT)
        quantized = np.rint(weight.T / scale).astype(np.int8)
        row_scale = self.add_node("ReduceMax", self.add_node("Abs", x), [-1])
        return self.add_node(
            "Mul",
            self.add_node("DynamicQuantizeMatMul", self.add_node("Div", x, row_scale), quantized, scale),
            row_scale,
        )

    def add_approximate_logits(self, x: str, embeddings: FloatArray) -> str:
        """In 4 bits, which halves the largest weight. The runtime recomputes the highest logits exactly."""
        token_count, width = embeddings.shape
        mean = embeddings.mean(axis=0)
        blocks = (embeddings - mean).reshape(token_count, -1, _LOGIT_BLOCK_SIZE)
        scale = np.maximum(np.abs(blocks).max(axis=2), 1e-8) / np.float32(7.5)
        blocks /= scale[..., None]
        nibbles = (np.rint(blocks, out=blocks).clip(-8, 7, out=blocks) + 8).astype(np.uint8)
        centered_logits = self.add_node(
            "MatMulNBits",
            x,
            nibbles[..., 0::2] | nibbles[..., 1::2] << 4,
            scale,
            K=width,
            N=token_count,
            bits=4,
            block_size=_LOGIT_BLOCK_SIZE,
            accuracy_level=4,
        )
        return self.add_node("Add", centered_logits, self.add_node("MatMul", x, mean[:, None]))

    def add_linear(self, x: str, *names: str) -> str:
        weight, bias = self.checkpoint.fuse_projections(*names)
        return self.add_node("Add", self.add_matmul(x, weight), bias)

    def add_projections(self, x: str, *names: str) -> list[str]:
        return self.add_multi_output_node(
            "Split", len(names), self.add_linear(x, *names), axis=-1, num_outputs=len(names)
        )

    def add_self_attention(self, x: str, layer: str, *past: str) -> list[str]:
        """With the `past` keys and values, attention is causal and also outputs the extended cache."""
        name = f"{layer}.self_attn"
        parts = self.add_projections(
            self.add_layer_norm(x, f"{name}_layer_norm"), *(f"{name}.{part}_proj" for part in "qkv")
        )
        extra = ("", "", "", *past) if past else ()
        attended, *present = self.add_multi_output_node(
            "MultiHeadAttention",
            1 + len(past),
            *parts,
            *extra,
            num_heads=self.head_count,
            unidirectional=int(bool(past)),
        )
        return [self.add_node("Add", x, self.add_linear(attended, f"{name}.out_proj")), *present]

    def add_cross_attention(self, x: str, layer: str, keys: str, values: str) -> str:
        name = f"{layer}.encoder_attn"
        query = self.add_linear(self.add_layer_norm(x, f"{name}_layer_norm"), f"{name}.q_proj")
        attended = self.add_node("MultiHeadAttention", query, keys, values, num_heads=self.head_count)
        return self.add_node("Add", x, self.add_linear(attended, f"{name}.out_proj"))

    def add_feed_forward(self, x: str, layer: str) -> str:
        hidden = self.add_node(
            "Gelu", self.add_linear(self.add_layer_norm(x, f"{layer}.final_layer_norm"), f"{layer}.fc1")
        )
        return self.add_node("Add", x, self.add_linear(hidden, f"{layer}.fc2"))

    def save(self, path: Path, inputs: Mapping[str, int], outputs: list[str]) -> None:
        graph = helper.make_graph(
            self._nodes,
            path.stem,
            [helper.make_tensor_value_info(name, kind, None) for name, kind in inputs.items()],
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
            self._constants,
        )
        opsets = [helper.make_opsetid("", 18), helper.make_opsetid(_CONTRIB_DOMAIN, 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=9)
        weights = path.with_suffix(".weights")
        onnx.save(model, path, save_as_external_data=True, location=weights.name)
        shutil.copymode(path, weights)  # onnx writes mode 0600, and the service may run as another user

    def _add_constant(self, value: Any) -> str:
        self._constants.append(numpy_helper.from_array(np.asarray(value), next(self._names)))
        return self._constants[-1].name


def _build_encoder(checkpoint: Checkpoint, path: Path) -> None:
    graph, x = _GraphBuilder(checkpoint, "encoder"), "features"
    for stride, name in enumerate(("encoder.conv1", "encoder.conv2"), 1):
        weights = checkpoint[f"{name}.weight"], checkpoint[f"{name}.bias"]
        x = graph.add_node("Gelu", graph.add_node("Conv", x, *weights, pads=[1, 1], strides=[stride]))
    x = graph.add_node("Transpose", x, perm=[0, 2, 1])
    length = graph.add_node("Shape", x, start=1, end=2)
    x = graph.add_node(
        "Add", x, graph.add_node("Slice", checkpoint["encoder.embed_positions.weight"], [0], length)
    )
    for index in range(checkpoint.config["encoder_layers"]):
        layer = f"encoder.layers.{index}"
        x = graph.add_feed_forward(graph.add_self_attention(x, layer)[0], layer)
    x = graph.add_layer_norm(x, "encoder.layer_norm")
    head_shape = [0, 0, checkpoint.config["decoder_attention_heads"], -1]
    keys_and_values = [
        graph.add_node("Transpose", graph.add_node("Reshape", part, head_shape), perm=[0, 2, 1, 3])
        for index in range(checkpoint.config["decoder_layers"])
        for part in graph.add_projections(
            x, *(f"decoder.layers.{index}.encoder_attn.{kind}_proj" for kind in "kv")
        )
    ]
    graph.save(path, {"features": TensorProto.FLOAT}, keys_and_values)


def _build_decoder(checkpoint: Checkpoint, path: Path) -> None:
    graph, layer_count = _GraphBuilder(checkpoint, "decoder"), checkpoint.config["decoder_layers"]
    x = graph.add_node(
        "Add", "embedded", graph.add_node("Gather", checkpoint["decoder.embed_positions.weight"], "positions")
    )
    presents = []
    for layer_index in range(layer_count):
        layer, kv_indices = f"decoder.layers.{layer_index}", (2 * layer_index, 2 * layer_index + 1)
        x, *present = graph.add_self_attention(
            x, layer, *(f"{SELF_ATTENTION_INPUT}{index}" for index in kv_indices)
        )
        x = graph.add_feed_forward(
            graph.add_cross_attention(x, layer, *(f"{CROSS_ATTENTION_INPUT}{index}" for index in kv_indices)),
            layer,
        )
        presents += present
    x = graph.add_layer_norm(graph.add_node("Gather", x, "rows", axis=1), "decoder.layer_norm")
    logits = graph.add_approximate_logits(x, checkpoint["decoder.embed_tokens.weight"])
    float_inputs = [
        "embedded",
        *(
            f"{kind}{index}"
            for kind in (SELF_ATTENTION_INPUT, CROSS_ATTENTION_INPUT)
            for index in range(2 * layer_count)
        ),
    ]
    inputs = dict.fromkeys(float_inputs, TensorProto.FLOAT) | dict.fromkeys(
        ("positions", "rows"), TensorProto.INT64
    )
    graph.save(path, inputs, [logits, x, *presents])


def convert_checkpoint(source: Path, target: Path) -> None:
    checkpoint = Checkpoint(source)
    _build_encoder(checkpoint, target / ENCODER_FILE)
    _build_decoder(checkpoint, target / DECODER_FILE)
    checkpoint["decoder.embed_tokens.weight"].astype(np.float16).tofile(target / EMBEDDINGS_FILE)
    generation = checkpoint.generation_config
    metadata = {
        "mels": checkpoint.config["num_mel_bins"],
        "width": checkpoint.config["d_model"],
        "multilingual": generation["is_multilingual"],
        "start": generation["decoder_start_token_id"],
        "end": generation["eos_token_id"],
        "no_speech": generation["no_timestamps_token_id"] - 1,
        SUPPRESSED_TOKENS_KEY: generation["suppress_tokens"],
        SUPPRESSED_FIRST_TOKENS_KEY: generation["begin_suppress_tokens"],
    }
    (target / METADATA_FILE).write_text(json.dumps(metadata))
