"""Classifies a transcript by how likely it is to end the turn."""

from enum import Enum, auto

from roomside.audio.stt.hallucination_filters import split_words


class UtteranceCompleteness(Enum):
    COMPLETE = auto()
    SLOW = auto()
    """A complete sentence at a low speaking rate, which predicts long pauses."""
    UNCERTAIN = auto()
    INCOMPLETE = auto()


def _parse_phrases(text: str) -> frozenset[str]:
    return frozenset(entry.replace("_", " ") for entry in text.split())


_COMPLETE_PHRASES = {
    "en": _parse_phrases(
        "stop yes no yeah yep nope okay ok sure cancel next pause resume louder quieter thanks thank_you "
        "never_mind nevermind yes_please no_thanks stop_it be_quiet mm hmm mhm mm_hmm uh_huh"
    ),
    "de": _parse_phrases("stopp stop ja nein danke abbrechen"),
    "es": _parse_phrases("para sí no gracias cancela"),
    "fr": _parse_phrases("stop arrête oui non merci annule"),
}
"""Each of these is a complete utterance on its own."""

_OPENING_PHRASES = {
    "en": _parse_phrases(
        "actually well so now hey hi wait sorry look listen also anyway please hang_on hold_on no_wait "
        "what who where when why how which"
    ),
    "de": _parse_phrases("also warte moment hallo"),
    "es": _parse_phrases("bueno pues oye espera"),
    "fr": _parse_phrases("alors bon attends en_fait"),
}
"""Each of these, on its own, is only the start of an utterance."""

_NON_FINAL_WORDS = {
    "en": _parse_phrases(
        "a an the and or but because if than my your our their its whose of very every um uh er erm "
        "i i'm i'd i'll i've we're you're they're what's where's who's there's let's into versus"
    ),
    "de": _parse_phrases(
        "der den dem des eine einen einem einer und oder aber weil dass wenn mein meine für äh ähm"
    ),
    "es": _parse_phrases("el la los las un una y o pero porque si que de del con mi en eh"),
    "fr": _parse_phrases("le la les un une des du de et ou mais parce que si mon ma mes pour dans euh"),
}
"""No sentence ends with one of these, regardless of its punctuation."""

_RARELY_FINAL_WORDS = {
    "en": _parse_phrases(
        "to for with from at in on by about as is are was were be am do does did have has had can could will "
        "would should some any that when where which who what how so then also like me set turn called"
    )
}
"""A sentence may end with one of these, but is probably incomplete if it has no terminator."""

_CONTINUATION_MARKS = ("...", "…", ",", "-", "—", ":", "，", "、")
_TERMINATORS = (".", "?", "!", "。", "？", "！", "؟", "।")
_SLOW_LETTERS_PER_SECOND = 8
_MIN_RATE_MEASUREMENT_SECONDS = 0.8


def classify_end_of_utterance(text: str, seconds: float, language: str) -> UtteranceCompleteness:
    """`seconds` is the duration of the speech that `text` transcribes."""
    words = split_words(text)
    phrase = " ".join(words)
    if not words or phrase in _COMPLETE_PHRASES.get(language, ()):
        return UtteranceCompleteness.COMPLETE
    if (
        phrase in _OPENING_PHRASES.get(language, ())
        or text.endswith(_CONTINUATION_MARKS)
        or words[-1] in _NON_FINAL_WORDS.get(language, ())
    ):
        return UtteranceCompleteness.INCOMPLETE
    if text.rstrip("\"'”»").endswith(_TERMINATORS):
        is_slow = _count_letters(words) < _SLOW_LETTERS_PER_SECOND * seconds
        if is_slow and seconds > _MIN_RATE_MEASUREMENT_SECONDS:
            return UtteranceCompleteness.SLOW
        return UtteranceCompleteness.COMPLETE
    if words[-1] in _RARELY_FINAL_WORDS.get(language, ()):
        return UtteranceCompleteness.INCOMPLETE
    return UtteranceCompleteness.UNCERTAIN


def _count_letters(words: list[str]) -> int:
    """A digit counts as a word of 4 letters, and a 3-byte character as a syllable of 3."""
    return sum(4 if character.isdigit() else len(character.encode()) for character in "".join(words))
