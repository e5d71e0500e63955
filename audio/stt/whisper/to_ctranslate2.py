"""Converts a Whisper checkpoint to an 8-bit CTranslate2 model. CTranslate2's own converter needs torch."""

from pathlib import Path
from typing import Any

from ctranslate2.specs import WhisperSpec

from roomside.audio.stt.whisper.checkpoint import Checkpoint
from roomside.audio.stt.whisper.tokenizer import read_vocabulary


def convert_checkpoint(source: Path, target: Path) -> None:
    weights = Checkpoint(source)
    config, generation = weights.config, weights.generation_config

    def copy_linear(spec: Any, *names: str) -> None:
        spec.weight, spec.bias = weights.fuse_projections(*names)

    def copy_layer_norm(spec: Any, name: str) -> None:
        spec.gamma, spec.beta = weights[f"{name}.weight"], weights[f"{name}.bias"]

    def copy_attention(spec: Any, name: str, *groups: str) -> None:
        for projection, group in zip(spec.linear, (*groups, "out"), strict=True):
            copy_linear(projection, *(f"{name}.{part}_proj" for part in group.split()))
        copy_layer_norm(spec.layer_norm, f"{name}_layer_norm")

    spec = WhisperSpec(
        config["encoder_layers"],
        config["encoder_attention_heads"],
        config["decoder_layers"],
        config["decoder_attention_heads"],
    )
    for side, stack in (("encoder", spec.encoder), ("decoder", spec.decoder)):
        stack.position_encodings.encodings = weights[f"{side}.embed_positions.weight"]
        copy_layer_norm(stack.layer_norm, f"{side}.layer_norm")
        for index, layer in enumerate(stack.layer):
            prefix = f"{side}.layers.{index}"
            copy_attention(layer.self_attention, f"{prefix}.self_attn", "q k v")
            if side == "decoder":
                copy_attention(layer.attention, f"{prefix}.encoder_attn", "q", "k v")
            copy_linear(layer.ffn.linear_0, f"{prefix}.fc1")
            copy_linear(layer.ffn.linear_1, f"{prefix}.fc2")
            copy_layer_norm(layer.ffn.layer_norm, f"{prefix}.final_layer_norm")
    copy_linear(spec.encoder.conv1, "encoder.conv1")
    copy_linear(spec.encoder.conv2, "encoder.conv2")
    spec.decoder.embeddings.weight = spec.decoder.projection.weight = weights["decoder.embed_tokens.weight"]

    tokens = read_vocabulary(source)
    timestamps = [f"<|{step * 0.02:.2f}|>" for step in range(config["vocab_size"] - len(tokens))]
    spec.register_vocabulary(tokens + timestamps)
    spec.config.suppress_ids = generation["suppress_tokens"]
    spec.config.suppress_ids_begin = generation["begin_suppress_tokens"]
    spec.config.lang_ids = sorted(generation.get("lang_to_id", {}).values())
    spec.config.alignment_heads = generation.get("alignment_heads", [])
    spec.validate()
    spec.optimize(quantization="int8")
    spec.save(str(target))
