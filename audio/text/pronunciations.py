"""Applies the owner's `[tts.pronunciations]`."""

import itertools
import re
import unicodedata
from collections.abc import Mapping
from typing import Self


def _canonicalize_text(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).replace("’", "'").split())


class PronunciationLexicon:
    """Replaces whole words and phrases. Only an all-capitals key, such as "US", is case-sensitive."""

    def __init__(self, pronunciations: Mapping[str, str]) -> None:
        entries = {_canonicalize_text(written): spoken for written, spoken in pronunciations.items()}
        keys = sorted(entries, key=len, reverse=True)
        self._replacements = [entries[key] for key in keys]
        # An empty group after each key identifies it. A group around each makes matching quadratic in keys.
        alternatives = "|".join(
            f"{re.escape(key)}()" if key.isupper() else f"(?i:{re.escape(key)})()" for key in keys
        )
        # Chinese and Japanese have no spaces, so their characters do not count as part of a longer word.
        word_character = r"[^\W\u3040-\u9fff]"
        self._pattern = (
            re.compile(f"(?<!{word_character})(?:{alternatives})(?!{word_character})") if keys else None
        )
        self._word_pairs = {pair for key in keys for pair in itertools.pairwise(key.lower().split())}

    def __deepcopy__(self, memo: object) -> Self:
        return self  # immutable

    def replace_words(self, text: str) -> str:
        if not self._pattern:
            return text
        return self._pattern.sub(
            lambda match: self._replacements[(match.lastindex or 1) - 1], _canonicalize_text(text)
        )

    def has_word_pair(self, first: str, second: str) -> bool:
        """Whether the words are adjacent in a key, so that a clause must not end between them."""
        return (_canonicalize_text(first).lower(), _canonicalize_text(second).lower()) in self._word_pairs
