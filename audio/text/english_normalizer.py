"""Text normalization for English: rewrites numbers, units and abbreviations as they are read aloud.

Plain numbers stay as digits, which every synthesizer reads correctly. Ambiguous matches stay unchanged.
"""

import functools
import re

from roomside.audio.text.english import (
    abbreviations,
    arithmetic,
    dates,
    identifiers,
    money,
    roman_numerals,
    tennis,
    times,
    units,
)
from roomside.audio.text.english.rules import Replacement, RuleMatch, TextContext

CODE_BLOCK_NOTICE = "Code skipped."
NON_FINAL_ABBREVIATIONS = (
    abbreviations.NON_FINAL_ABBREVIATIONS | dates.NON_FINAL_ABBREVIATIONS | units.NON_FINAL_ABBREVIATIONS
)
"""Words whose period does not, by itself, end a sentence."""

_MAX_CONTEXT_CHARACTERS = 200

# The order matters: each group sees the output of the earlier ones, and the most specific come first.
_RULES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        *arithmetic.NOTATION_RULES,
        *money.SEPARATOR_RULES,
        *roman_numerals.RULES,
        *dates.RULES,
        *abbreviations.RULES,
        *times.RULES,
        *tennis.RULES,
        *identifiers.RULES,
        *money.RULES,
        *units.RULES,
        *dates.YEAR_RULES,
        *arithmetic.RULES,
    )
]


def normalize_english(clause: str, context: TextContext) -> str:
    """Return the spoken form of `clause`, which has no markup and only single spaces."""
    for pattern, replacement in _RULES:
        if pattern.search(clause):
            clause = pattern.sub(functools.partial(_apply_replacement, replacement, context), clause)
            clause = " ".join(clause.split())
    return clause


def advance_context(context: TextContext, clause: str, *, is_sentence_end: bool) -> TextContext:
    """Return the context of the text after `clause`."""
    return TextContext(
        "" if is_sentence_end else f"{context.sentence_prefix}{clause} "[-_MAX_CONTEXT_CHARACTERS:],
        context.is_about_tennis or bool(tennis.TENNIS_CUE.search(context.sentence_prefix + clause)),
    )


def _apply_replacement(replacement: Replacement, context: TextContext, match: re.Match[str]) -> str:
    if isinstance(replacement, str):
        return match.expand(replacement)
    spoken = replacement(RuleMatch(match, context))
    return match[0] if spoken is None else spoken
