"""SmolLM2 on CTranslate2, which Roomside already has for Whisper. Needs no torch and no compiler."""

import json
import shutil

import ctranslate2
import ml_dtypes
import numpy as np
import safetensors
from ctranslate2.specs import Activation, TransformerDecoderModelSpec
from tokenizers import Tokenizer

from roomside.audio import model_cache

REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"
_END_TOKEN = "<|im_end|>"
_MAX_TOKENS = 80
_MAX_PROMPT_TOKENS = 1500


class SmallModel:
    def __init__(self):
        directory = model_cache.build_derived_model(REPO, 1, _convert_checkpoint)
        self._tokenizer = Tokenizer.from_file(str(directory / "tokenizer.json"))
        self._generator = ctranslate2.Generator(str(directory), compute_type="int8")

    def generate_reply(self, messages):
        """`messages` are (role, text). Generation stops after two sentences, to stay on topic."""
        prompt = "".join(f"<|im_start|>{role}\n{text}{_END_TOKEN}\n" for role, text in messages)
        tokens = self._tokenizer.encode(f"{prompt}<|im_start|>assistant\n").tokens[-_MAX_PROMPT_TOKENS:]
        token_ids = []
        for step in self._generator.generate_tokens(tokens, max_length=_MAX_TOKENS, end_token=_END_TOKEN):
            token_ids.append(step.token_id)
            if sum(self._tokenizer.id_to_token(each) in (".", "!", "?") for each in token_ids) == 2:
                break
        return self._tokenizer.decode(token_ids).strip()


def _convert_checkpoint(target):
    source = model_cache.fetch_files(REPO, ["config.json", "tokenizer.json", "model.safetensors"])
    config = json.loads((source / "config.json").read_text())
    tensors = dict(safetensors.deserialize((source / "model.safetensors").read_bytes()))

    def load_weight(*names):
        parts = [tensors[f"model.{name}.weight"] for name in names]
        arrays = [np.frombuffer(part["data"], ml_dtypes.bfloat16).reshape(part["shape"]) for part in parts]
        return np.concatenate(arrays).astype(np.float32)

    spec = TransformerDecoderModelSpec.from_config(
        config["num_hidden_layers"],
        config["num_attention_heads"],
        num_heads_kv=config["num_key_value_heads"],
        activation=Activation.SWISH,
        ffn_glu=True,
        rms_norm=True,
        rotary_dim=0,
        rotary_interleave=False,
        rotary_base=config["rope_theta"],
    )
    decoder = spec.decoder
    decoder.scale_embeddings = False
    decoder.embeddings.weight = decoder.projection.weight = load_weight("embed_tokens")
    decoder.layer_norm.gamma = load_weight("norm")
    for index, layer in enumerate(decoder.layer):
        prefix, attention = f"layers.{index}", layer.self_attention
        attention.layer_norm.gamma = load_weight(f"{prefix}.input_layernorm")
        attention.linear[0].weight = load_weight(*(f"{prefix}.self_attn.{part}_proj" for part in "qkv"))
        attention.linear[1].weight = load_weight(f"{prefix}.self_attn.o_proj")
        layer.ffn.layer_norm.gamma = load_weight(f"{prefix}.post_attention_layernorm")
        layer.ffn.linear_0.weight = load_weight(f"{prefix}.mlp.gate_proj")
        layer.ffn.linear_0_noact.weight = load_weight(f"{prefix}.mlp.up_proj")
        layer.ffn.linear_1.weight = load_weight(f"{prefix}.mlp.down_proj")

    ids = Tokenizer.from_file(str(source / "tokenizer.json")).get_vocab()
    spec.register_vocabulary(sorted(ids, key=ids.get))
    spec.config.bos_token, spec.config.eos_token = "<|im_start|>", _END_TOKEN
    spec.config.unk_token = "<|endoftext|>"
    spec.config.layer_norm_epsilon = config["rms_norm_eps"]
    spec.validate()
    spec.optimize(quantization="int8")
    spec.save(str(target))
    shutil.copyfile(source / "tokenizer.json", target / "tokenizer.json")
