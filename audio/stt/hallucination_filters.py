"""Filters for the hallucinations of a speech model: repetition loops, leaked prompts and audio captions."""

import re
from collections.abc import Sequence

from rapidfuzz.fuzz import partial_ratio

_CAPTION = re.compile(r"\[[^\]]*\]?|\([^)]*\)?|\*[^*]*\*|[♪♫]")
_MAX_TOKENS_PER_SECOND = {"en": 7}
_DEFAULT_MAX_TOKENS_PER_SECOND = 14
"""Languages other than English need more tokens per word."""
_MIN_HINT_SIMILARITY_PERCENT = 55


def get_token_limit(seconds: float, language: str) -> int:
    """The token count at which a transcript of `seconds` of audio must be a repetition loop."""
    return 8 + int(seconds * _MAX_TOKENS_PER_SECOND.get(language, _DEFAULT_MAX_TOKENS_PER_SECOND))


def split_words(text: str) -> list[str]:
    """The lowercase words of `text`, without punctuation."""
    return re.findall(r"\w+(?:'\w+)*", text.lower().replace("’", "'"))


def is_repetition(text: str) -> bool:
    """Whether `text` consists of one phrase, repeated."""
    words = split_words(text)
    return any(words[period:] == words[:-period] for period in range(1, len(words) // 2 + 1))


def are_hints_confirmed(prompted_text: str, unprompted_text: str, hints: Sequence[str]) -> bool:
    """Whether each word of `hints` in `prompted_text` has a similar spelling in `unprompted_text`."""
    hint_words = set(split_words(prompted_text)) & set(split_words(" ".join(hints)))
    letters = "".join(split_words(unprompted_text))
    return all(partial_ratio(word, letters) >= _MIN_HINT_SIMILARITY_PERCENT for word in hint_words)


def truncate_repetition(tokens: Sequence[int]) -> list[int]:
    """Truncate `tokens` after the first period of the repetition loop that they end in."""
    length = len(tokens)
    for period in range(1, len(tokens) // 2 + 1):
        end = len(tokens)
        while end > period and tokens[end - 1] == tokens[end - 1 - period]:
            end -= 1
        if len(tokens) - end >= period:
            length = min(length, end)
    return list(tokens[:length])


def strip_captions(text: str) -> str:
    """Remove audio captions such as "[coughs]". The result is empty if no word remains."""
    text = " ".join(_CAPTION.sub(" ", text).split())
    return text if split_words(text) else ""
