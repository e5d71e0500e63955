"""Further evidence for a wake word with a marginal score: its level, and its transcript."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from rapidfuzz.fuzz import ratio

from roomside.audio.input.blocks import (
    WAKE_WORD_BLOCKS,
    AnalyzedBlock,
    measure_active_level_db,
    seconds_to_blocks,
)
from roomside.audio.input.wake_word import WakeWordMatch
from roomside.audio.stt.hallucination_filters import split_words

VERIFICATION_AUDIO_BLOCKS = seconds_to_blocks(1.5)
VERIFICATION_TIMEOUT_BLOCKS = seconds_to_blocks(1.1)
"""A later wake could no longer be arbitrated against another room's detection of the same utterance."""
HIGH_SCORE = 0.9
MIN_SIMILARITY_PERCENT, MIN_HIGH_SCORE_SIMILARITY_PERCENT = 85, 55
_BACKGROUND_BLOCKS = slice(-seconds_to_blocks(3.2), -seconds_to_blocks(1.1))
_MIN_PROMINENCE_DB, _MAX_PROMINENCE_DB = 8.0, 25.0
_MIN_MODULATION_DB = 8.0


def is_word_over_background(levels_db: Sequence[float]) -> bool:
    """Whether the last second of `levels_db` is clearly louder than continuous speech before it."""
    if not (background_db := levels_db[_BACKGROUND_BLOCKS]):
        return False
    word_db = measure_active_level_db(levels_db[-WAKE_WORD_BLOCKS:])
    low_db, median_db, high_db = map(float, np.percentile(background_db, [10, 50, 90]))
    return (
        high_db - low_db >= _MIN_MODULATION_DB
        and word_db - median_db <= _MAX_PROMINENCE_DB
        and word_db - measure_active_level_db(background_db) >= _MIN_PROMINENCE_DB
    )


@dataclass
class WakeVerification:
    match: WakeWordMatch
    job_id: int
    snr_db: float
    held_blocks: list[AnalyzedBlock] = field(default_factory=list)
    """The blocks captured since the candidate, which may contain the start of the request."""

    def is_confirmed(self, transcript: str) -> bool:
        words, phrase_words = split_words(transcript), split_words(self.match.phrase)
        is_high_score = self.match.score >= HIGH_SCORE
        min_similarity = MIN_HIGH_SCORE_SIMILARITY_PERCENT if is_high_score else MIN_SIMILARITY_PERCENT
        return any(
            ratio("".join(words[start : start + length]), "".join(phrase_words)) >= min_similarity
            for length in (len(phrase_words), len(phrase_words) + 1)
            for start in range(len(words) - length + 1)
        )
