"""Finds what may have been said in place of a transcript: a similar-sounding command, or a filler.

They are only candidates: the speech model scores each against the audio.
"""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

from rapidfuzz.fuzz import ratio

from roomside.audio.input.near_miss import NearMiss
from roomside.daemon.intents.commands import ChangeItems, Command, ItemAction
from roomside.daemon.intents.phrases import Phrases, split_words

MAX_SEARCHED_WORD_COUNT = 12
MAX_SPAN_WORD_COUNT = 6
MAX_EXTRA_WORD_COUNT = 2
"""A span may have this many more words than its replacement."""
MAX_DISTANCE_PERCENT, MAX_SUBJECT_DISTANCE_PERCENT = 62, 52
"""From a span to its replacement. The second applies if the replacement is the only subject."""
LONG_PHRASE_PENALTY_PERCENT = 13
"""For each word after the second, because unrelated long phrases share many letters by chance."""
MAX_TESTED_COUNT = 90
MAX_NEAR_MISS_COUNT = 6
ONSET_BONUS_PERCENT = 15
"""Subtracted from the distance at the first word, which is the most often misrecognised."""
LOG_PRIOR, DESTRUCTIVE_LOG_PRIOR = 5.8, 2.8
"""A misrecognised command usually scores within 4 of the transcript, and an unspoken one over 6 below."""
MAX_FILLER_WORD_COUNT = 3
_PLAYBACK_NEAR_MISSES = (
    *(NearMiss(filler, 8.0) for filler in ("Hmm.", "Uh.", "Mm-hmm.", "Ha ha.")),
    NearMiss("Stop.", DESTRUCTIVE_LOG_PRIOR),
)
"""Whisper avoids writing fillers, so their prior is high. Clear words score 10 or more above them."""

# English consonants that reverberation makes alike. "h" is dropped.
_SOUND_CLASSES = {
    ord(letter): letters[0] for letters in ("bcdgkpqt", "mn", "fjsvxz", "lrw", "aeiouy") for letter in letters
} | {ord("h"): "", ord("'"): ""}


@dataclass(frozen=True)
class Keywords:
    subjects: Collection[str]
    """Replacement phrases whose longest word is typical of a command."""
    others: Collection[str]
    """Replacement phrases that are tried only in a text that already has a subject."""
    named: Collection[str]
    """Further subjects, with `{name}` for the name of each timer and alarm."""
    vocabulary: frozenset[str]
    """The words of all templates, without their optional suffixes."""

    def add_names(self, room_names: Collection[str], item_names: Collection[str]) -> Keywords:
        """Return a copy that also has these names."""
        named = [template.format(name=name) for name in item_names for template in self.named]
        return Keywords(
            [*self.subjects, *filter(str.strip, room_names), *named],
            [*self.others, *item_names],
            (),
            self.vocabulary.union(*map(split_words, item_names)),
        )

    def is_known_word(self, word: str) -> bool:
        return word[0].isdigit() or not self.vocabulary.isdisjoint((word, word.removesuffix("s")))


def list_near_misses(
    text: str, keywords: Keywords, match_command: Callable[[str], Command | None]
) -> list[NearMiss]:
    """Return the most similar variants of `text` that are commands, or nothing if `text` is one."""
    variants = sorted(_generate_variants(text, keywords))
    if not variants or match_command(text):
        return []
    near_misses = (
        NearMiss(
            variant,
            DESTRUCTIVE_LOG_PRIOR if _has_unheard_destructive_verb(command, variant, text) else LOG_PRIOR,
        )
        for variant in islice(dict.fromkeys(variant for _, variant in variants), MAX_TESTED_COUNT)
        if (command := match_command(variant))
    )
    return list(islice(near_misses, MAX_NEAR_MISS_COUNT))


def list_playback_near_misses(text: str, phrases: Phrases) -> Sequence[NearMiss]:
    """Under residual echo, Whisper writes a few unrelated words for a murmur, a laugh or a faint "stop"."""
    words = phrases.remove_fillers(split_words(text))
    if phrases.language != "en" or not 0 < len(words) <= MAX_FILLER_WORD_COUNT:
        return ()
    return () if phrases.consists_of(words, "stop", "no", "yes", "aside") else _PLAYBACK_NEAR_MISSES


def _has_unheard_destructive_verb(command: Command, variant: str, text: str) -> bool:
    """Verbs are easily confused: "resume" sounds like "remove"."""
    return (
        split_words(variant)[:1] != split_words(text)[:1]
        and isinstance(command, ChangeItems)
        and (command.action in (ItemAction.CANCEL, ItemAction.SKIP) or command.seconds < 0)
    )


def _generate_variants(text: str, keywords: Keywords) -> Iterator[tuple[float, str]]:
    """Yield (distance in percent, `text` with one span of words replaced by a keyword).

    This is on the latency path of every request. A text with no subject is rarely a command, so it yields
    only the variants in which every word is known.
    """
    words = list(re.finditer(r"[^\W_]+(?:['’.:][^\W_]+)*", text))
    subjects = {max(subject.casefold().split(), key=len) for subject in keywords.subjects}
    has_subject = any(word[0].casefold() in subjects for word in words)
    phrases = [*keywords.subjects, *(keywords.others if has_subject else ())]
    is_unknown = [not keywords.is_known_word(word[0].casefold()) for word in words]
    for start, first in enumerate(words[:MAX_SEARCHED_WORD_COUNT]):
        for end, last in enumerate(words[start : start + MAX_SPAN_WORD_COUNT], start + 1):
            span = text[first.start() : last.end()]
            if re.search(r"\d", span) or (not has_subject and any(is_unknown[:start] + is_unknown[end:])):
                continue
            letters, sounds = _compute_keys(span)
            for phrase in phrases:
                if end - start > phrase.count(" ") + 1 + MAX_EXTRA_WORD_COUNT:
                    continue
                phrase_letters, phrase_sounds = _compute_keys(phrase)
                distance = 100 - (ratio(letters, phrase_letters) + ratio(sounds, phrase_sounds)) / 2
                distance -= ONSET_BONUS_PERCENT if has_subject and not start else 0
                max_distance = MAX_DISTANCE_PERCENT if has_subject else MAX_SUBJECT_DISTANCE_PERCENT
                max_distance -= max(phrase.count(" ") - 1, 0) * LONG_PHRASE_PENALTY_PERCENT
                if distance <= max_distance and letters != phrase_letters:
                    replacement = phrase[0].upper() + phrase[1:] if span[0].isupper() else phrase
                    yield distance, text[: first.start()] + replacement + text[last.end() :]


@lru_cache(256)
def _compute_keys(text: str) -> tuple[str, str]:
    """Return the letters of `text`, and its sequence of sound classes."""
    letters = "".join(split_words(text))
    return letters, re.sub(r"(.)\1+", r"\1", letters.translate(_SOUND_CLASSES))
