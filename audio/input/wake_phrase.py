"""Finds the wake phrase in a transcript."""

import re
from itertools import islice

from rapidfuzz.fuzz import ratio

from roomside.audio.stt.hallucination_filters import split_words

_WORD = re.compile(r"\w+(?:['’]\w+)*")
_MAX_SEARCHED_WORDS = 8
_MIN_DETECTED_SIMILARITY_PERCENT = 60.0
_MIN_UNDETECTED_SIMILARITY_PERCENT = 90.0
_PENALTY_PERCENT_PER_WORD = 4
"""A later match must be clearly better, because the request may mention the name again."""


def strip_wake_phrase(text: str, phrase: str, *, was_detected: bool) -> str | None:
    """Return the text after `phrase`, or None if `text` does not contain it.

    If the wake word model detected it, the phrase may be misspelt and may follow other words.
    Otherwise it must be the start of `text`.
    """
    phrase_words = split_words(phrase)
    matches = list(islice(_WORD.finditer(text), _MAX_SEARCHED_WORDS))
    best_score = _MIN_DETECTED_SIMILARITY_PERCENT if was_detected else _MIN_UNDETECTED_SIMILARITY_PERCENT
    end_offset = None
    for first in range(len(matches) if was_detected else min(len(matches), 1)):
        for last in range(first, min(first + len(phrase_words) + 2, len(matches))):
            span = "".join(match[0] for match in matches[first : last + 1]).lower()
            score = ratio(span, "".join(phrase_words)) - _PENALTY_PERCENT_PER_WORD * first
            if score > best_score:
                best_score, end_offset = score, matches[last].end()
    if end_offset is None:
        return None
    remainder = text[end_offset:].lstrip(" ,.!?:;-—…")
    return remainder[:1].upper() + remainder[1:]
