"""Whisper's byte-pair tokenizer.

The vocabulary is one string with a token on each line. The `tokenizers` library would need 50 MB for it.
"""

import json
import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from roomside.audio.interfaces import SpeechError

MAX_PROMPT_TOKENS = 216
"""With the start tokens and the longest transcript, this fills the decoder's 448 positions."""
PROMPT_SUFFIX = "OK"
"""Follows the hints in a prompt. Without it, Whisper skips a spoken name that also ends the prompt."""

# The vocabulary represents each byte as one printable character.
_PRINTABLE_BYTES = [*range(33, 127), *range(161, 173), *range(174, 256)]
_CHARACTER_TO_BYTE = dict(enumerate(sorted(set(range(256)) - set(_PRINTABLE_BYTES)), 256))
_BYTE_TO_CHARACTER = {byte: character for character, byte in _CHARACTER_TO_BYTE.items()}


def read_vocabulary(directory: Path) -> list[str]:
    """The tokens of the model in `directory`, ordered by id."""
    tokenizer = json.loads((directory / "tokenizer.json").read_bytes())
    ids = tokenizer["model"]["vocab"] | {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    return sorted(ids, key=ids.__getitem__)


def format_prompt(hints: Sequence[str]) -> str:
    """Format `hints` as the transcript of preceding speech."""
    return f" {', '.join(hints)}. {PROMPT_SUFFIX}."[-4 * MAX_PROMPT_TOKENS :]


class WhisperTokenizer:
    def __init__(self, vocabulary: str, language: str, is_multilingual: bool) -> None:
        self._vocabulary = f"\n{vocabulary}\n"
        code_units = np.frombuffer(self._vocabulary.encode("utf-16-le"), "<u2")
        self._line_offsets = np.flatnonzero(code_units == ord("\n"))
        if not (f"\n<|{language}|>\n" in self._vocabulary if is_multilingual else language == "en"):
            raise SpeechError(f"stt.model does not support the language {language!r}")
        task = [f"<|{language}|>", "<|transcribe|>"] if is_multilingual else []
        self.start_tokens = list(map(self._get_id, ("<|startoftranscript|>", *task, "<|notimestamps|>")))
        self.terminator_tokens = list(map(self._get_id, ".?!"))
        self.end_token = self._get_id("<|endoftext|>")
        self.encode_prompt = lru_cache(16)(self._encode_prompt)

    def encode(self, text: str) -> list[int]:
        words = re.findall(r"'(?:s|t|re|ve|m|ll|d)\b| ?[^\W\d]+| ?\d+|\W", text)
        return [token for word in words for token in self._encode_word(word)]

    def decode(self, tokens: Sequence[int]) -> str:
        """The text of `tokens`, without special tokens."""
        offsets = self._line_offsets
        text = "".join(
            self._vocabulary[offsets[token] + 1 : offsets[token + 1]]
            for token in tokens
            if token < self.end_token
        )
        return text.translate(_CHARACTER_TO_BYTE).encode("latin-1").decode(errors="ignore")

    def _encode_prompt(self, *hints: str) -> Sequence[int]:
        """The decoder's prompt. If `hints` exceed MAX_PROMPT_TOKENS, the first of them are dropped."""
        if not hints:
            return self.start_tokens
        tokens = self.encode(format_prompt(hints))
        return [self._get_id("<|startofprev|>"), *tokens[-MAX_PROMPT_TOKENS:], *self.start_tokens]

    def _encode_word(self, word: str) -> list[int]:
        """Byte-pair encoding. A token's id is also the rank of the merge that produces it."""
        parts = list(word.encode().decode("latin-1").translate(_BYTE_TO_CHARACTER))
        while len(parts) > 1:
            rank, index = min(
                (self._get_id(parts[index] + parts[index + 1]), index) for index in range(len(parts) - 1)
            )
            if rank >= self.end_token:
                break
            parts[index : index + 2] = [parts[index] + parts[index + 1]]
        return [self._get_id(part) for part in parts]

    def _get_id(self, token: str) -> int:
        """The id of `token`, or a value above every id if it is not in the vocabulary."""
        offset = self._vocabulary.find(f"\n{token}\n")
        return int(self._line_offsets.searchsorted(offset)) if offset >= 0 else len(self._line_offsets)
