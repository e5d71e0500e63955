"""Runs the encoder and decoder graphs that `to_onnx` builds."""

import json
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from roomside.audio.stt.local import FloatArray
from roomside.audio.stt.runtime import create_onnx_session
from roomside.audio.stt.whisper.features import LogMelExtractor
from roomside.audio.stt.whisper.search import Hypothesis, find_best_hypothesis

# The stored format, which `model_files.FORMAT_VERSIONS` versions.
ENCODER_FILE, DECODER_FILE = "encoder.onnx", "decoder.onnx"
EMBEDDINGS_FILE, METADATA_FILE = "embeddings.f16", "whisper.json"
CROSS_ATTENTION_INPUT, SELF_ATTENTION_INPUT = "heard", "past"
"""The prefixes of the decoder's numbered key and value inputs."""
SUPPRESSED_TOKENS_KEY, SUPPRESSED_FIRST_TOKENS_KEY = "never", "never_first"

_EXACT_LOGIT_COUNT = 12
_EXACT_LOGIT_RANGE = 12.0
"""A logit further than this below the highest has no effect, so its approximation is kept."""


@dataclass(frozen=True)
class DecodingResult:
    tokens: list[int]
    no_speech_probability: float
    mean_log_probability: float
    last_probabilities: FloatArray | None
    """The distribution from which the last token was chosen. None if there are no tokens."""


class WhisperRuntime:
    def __init__(self, directory: Path, threads: int) -> None:
        self._metadata = json.loads((directory / METADATA_FILE).read_bytes())
        self._encoder = create_onnx_session(directory / ENCODER_FILE, threads)
        self._decoder = create_onnx_session(directory / DECODER_FILE, threads)
        self._extractor = LogMelExtractor(self._metadata["mels"])
        # Rows are read on demand: loaded or memory-mapped, the table would add a third to the model's RSS.
        self._embeddings_file = (directory / EMBEDDINGS_FILE).open("rb", buffering=0)
        self.is_multilingual: bool = self._metadata["multilingual"]

    def __del__(self) -> None:
        if hasattr(self, "_embeddings_file"):
            self._embeddings_file.close()

    def encode(self, samples: FloatArray, window_seconds: float) -> FloatArray:
        """The cross-attention keys and values of each decoder layer. Axis -2 is time."""
        features = self._extractor.extract_features(samples, window_seconds)
        return np.stack(self._encoder.run(None, {"features": features}))

    def decode(
        self, encoding: FloatArray, prompt: Sequence[int], token_limit: int, is_cancelled: Callable[[], bool]
    ) -> DecodingResult:
        """Search for the most probable sequence of at most `token_limit` tokens."""
        metadata, end_token = self._metadata, self._metadata["end"]
        (start_logits, first_logits), prompt_cache = self._run_decoder(
            encoding, None, prompt, [prompt.index(metadata["start"]), -1]
        )
        first_logits[metadata[SUPPRESSED_FIRST_TOKENS_KEY]] = -np.inf

        def extend_greedily(hypothesis: Hypothesis) -> Hypothesis | None:
            if hypothesis.is_complete or len(hypothesis.tokens) >= token_limit or is_cancelled():
                return None
            logits, cache = first_logits, hypothesis.kv_cache
            if hypothesis.tokens:
                (logits,), cache = self._run_decoder(encoding, cache, hypothesis.tokens[-1:], [0])
            logits[metadata[SUPPRESSED_TOKENS_KEY]] = logits[end_token + 1 :] = -np.inf
            probabilities = _compute_softmax(logits)
            token = int(probabilities.argmax())
            if token == end_token:
                return hypothesis.mark_complete(probabilities[token])
            return hypothesis.append_token(token, probabilities, cache)

        best = find_best_hypothesis(Hypothesis([], 0.0, prompt_cache, None), extend_greedily, end_token)
        return DecodingResult(
            best.tokens,
            float(_compute_softmax(start_logits)[metadata["no_speech"]]),
            best.log_probability / max(len(best.tokens), 1),
            best.last_probabilities,
        )

    def score_tokens(
        self, encoding: FloatArray, prompt: Sequence[int], tokens: Sequence[int], final_tokens: Sequence[int]
    ) -> float:
        """The log probability of `tokens` followed by any of `final_tokens`, in one pass of the decoder."""
        rows = range(len(prompt) - 1, len(prompt) + len(tokens))
        expected_tokens = [*([token] for token in tokens), list(final_tokens)]
        logits, _ = self._run_decoder(encoding, None, [*prompt, *tokens], rows, expected_tokens)
        return sum(
            math.log(max(float(_compute_softmax(row)[expected].sum()), 1e-30))
            for row, expected in zip(logits, expected_tokens, strict=True)
        )

    def _run_decoder(
        self,
        encoding: FloatArray,
        kv_cache: list[FloatArray] | None,
        tokens: Sequence[int],
        output_rows: Sequence[int],
        exact_tokens: Sequence[Sequence[int]] = (),
    ) -> tuple[FloatArray, list[FloatArray]]:
        """Return the logits after the `tokens` at `output_rows`, and `kv_cache` extended by `tokens`.

        In each row, the highest logits and those of its `exact_tokens` are exact.
        """
        kv_cache = kv_cache or [tensor[:, :, :0] for tensor in encoding]
        offset = kv_cache[0].shape[2]
        inputs = {
            "embedded": self._read_embeddings(tokens)[None],
            "positions": np.arange(offset, offset + len(tokens)),
            "rows": np.array(output_rows),
            **{f"{CROSS_ATTENTION_INPUT}{index}": tensor for index, tensor in enumerate(encoding)},
            **{f"{SELF_ATTENTION_INPUT}{index}": tensor for index, tensor in enumerate(kv_cache)},
        }
        (logits,), (states,), *extended_cache = self._decoder.run(None, inputs)
        for row, state, required in zip(logits, states, exact_tokens or [()] * len(logits), strict=True):
            highest = np.flatnonzero(row > np.max(row) - _EXACT_LOGIT_RANGE)
            indices = [*highest[np.argsort(row[highest])[-_EXACT_LOGIT_COUNT:]].tolist(), *required]
            row[indices] = self._read_embeddings(indices) @ state
        return logits, extended_cache

    def _read_embeddings(self, tokens: Sequence[int]) -> FloatArray:
        descriptor, row_bytes = self._embeddings_file.fileno(), 2 * self._metadata["width"]
        data = b"".join(os.pread(descriptor, row_bytes, token * row_bytes) for token in tokens)
        return np.frombuffer(data, np.float16).astype(np.float32).reshape(len(tokens), -1)


def _compute_softmax(logits: FloatArray) -> FloatArray:
    probabilities: FloatArray = np.exp(logits - logits.max())
    probabilities /= probabilities.sum()
    return probabilities
