"""Target-speaker tracking by level: the thresholds that separate the caller's speech from other speech.

The wake word and the first utterance give the caller's active speech level. All other recent speech gives the
background's. Two thresholds follow from them:

- The gate applies to single blocks. Speech continues only for a hangover after a block above the gate, so
  background speech cannot hold an utterance open.
- The minimum level applies to the active speech level of a whole utterance, which is otherwise ignored.
"""

import math
from collections import deque
from collections.abc import Iterable

from roomside.audio.input.blocks import AnalyzedBlock, measure_active_level_db, seconds_to_blocks

BACKGROUND_WINDOW_BLOCKS = seconds_to_blocks(5)
MIN_BACKGROUND_BLOCKS = seconds_to_blocks(0.4)
MIN_AMBIGUOUS_BLOCKS = seconds_to_blocks(1.2)
"""Less speech than this at the caller's level is probably the caller's own, such as a missed wake word."""
MAX_BACKGROUND_RANGE_DB = 30.0
"""A background further than this below the caller has no effect."""

CALLER_RANGE_DB = 8.0
"""Midway between a caller who speaks 6 dB lower and another talker who is 10 dB lower."""
FIRST_UTTERANCE_RANGE_DB = 20.0
"""The range until the first utterance, because a wake word is often much louder than the request."""
MAX_WAKE_OVER_REQUEST_DB, MAX_REQUEST_OVER_WAKE_DB = 4.0, 6.0
"""The first utterance corrects the wake word's level if they differ by more than this."""
BACKGROUND_MARGIN_DB = 5.0
AMBIGUITY_RANGE_DB = 7.0
GATE_RANGE_DB = 12.0
BACKGROUND_CREST_DB = 9.0
"""The typical peak of a talker's block levels over their active speech level."""
MIN_RANGE_DB = 3.0
"""No threshold is closer than this to the caller's level."""


class CallerTracker:
    def __init__(self) -> None:
        self.level_db: float | None = None
        """The caller's active speech level in dBFS. While None, all speech is accepted."""
        self.is_set_by_wake_word = False
        self._awaits_first_utterance = False
        self._background: deque[float | None] = deque(maxlen=BACKGROUND_WINDOW_BLOCKS)
        """The level of each recent block that was neither the caller's nor echo; None if it had no speech."""
        self._background_db = -math.inf
        self._is_ambiguous = self._is_estimate_stale = False

    def reset(self) -> None:
        self.level_db, self.is_set_by_wake_word, self._awaits_first_utterance = None, False, False
        self._is_estimate_stale = True

    def set_wake_level(self, level_db: float) -> None:
        self.level_db, self.is_set_by_wake_word, self._awaits_first_utterance = level_db, True, True
        self._is_estimate_stale = True

    def add_caller_utterance(self, level_db: float) -> None:
        """Only the first utterance changes the level, so that a series of quieter talkers cannot lower it."""
        if self.level_db is None:
            self.level_db = level_db
        elif self._awaits_first_utterance:
            self.level_db = min(
                max(self.level_db, level_db - MAX_REQUEST_OVER_WAKE_DB), level_db + MAX_WAKE_OVER_REQUEST_DB
            )
        self._awaits_first_utterance, self._is_estimate_stale = False, True

    def add_background_blocks(self, blocks: Iterable[AnalyzedBlock]) -> None:
        for block in blocks:
            if not (block.over_playback or block.suspected_earcon or block.onset_blocks is not None):
                self._background.append(block.level_db if block.is_speech else None)
                self._is_estimate_stale = True

    def remove_background_blocks(self, count: int) -> None:
        """Remove the latest `count` blocks, which turned out to be the caller's."""
        for _ in range(min(count, len(self._background))):
            self._background.pop()
        self._is_estimate_stale = True

    @property
    def is_ambiguous(self) -> bool:
        """Whether the background is too loud to be told from the caller."""
        self._update_estimate()
        return self._is_ambiguous

    @property
    def has_background(self) -> bool:
        """Whether there is background speech that the thresholds can exclude."""
        self._update_estimate()
        return self._background_db > -math.inf

    @property
    def min_level_db(self) -> float:
        """The lowest active speech level of an utterance by the caller."""
        range_db = FIRST_UTTERANCE_RANGE_DB if self._awaits_first_utterance else CALLER_RANGE_DB
        return self._compute_threshold_db(self.level_db, range_db, BACKGROUND_MARGIN_DB)

    def get_gate_db(self, utterance_level_db: float | None = None) -> float:
        """The block level that starts speech or, given the level of an utterance so far, continues it."""
        if self.level_db is None or utterance_level_db is None:
            range_db = FIRST_UTTERANCE_RANGE_DB if self._awaits_first_utterance else GATE_RANGE_DB
            return self._compute_threshold_db(self.level_db, range_db, BACKGROUND_CREST_DB)
        reference_db = min(self.level_db, utterance_level_db)
        return self._compute_threshold_db(reference_db, GATE_RANGE_DB, BACKGROUND_CREST_DB)

    def _compute_threshold_db(self, reference_db: float | None, range_db: float, margin_db: float) -> float:
        if reference_db is None:
            return -math.inf
        self._update_estimate()
        return min(max(reference_db - range_db, self._background_db + margin_db), reference_db - MIN_RANGE_DB)

    def _update_estimate(self) -> None:
        if not self._is_estimate_stale:
            return
        self._background_db, self._is_ambiguous, self._is_estimate_stale = -math.inf, False, False
        levels_db = [level_db for level_db in self._background if level_db is not None]
        if self.level_db is None or not self.is_set_by_wake_word or len(levels_db) < MIN_BACKGROUND_BLOCKS:
            return
        background_db = measure_active_level_db(levels_db)
        if background_db > self.level_db - AMBIGUITY_RANGE_DB:
            self._is_ambiguous = len(levels_db) >= MIN_AMBIGUOUS_BLOCKS
        elif background_db > self.level_db - MAX_BACKGROUND_RANGE_DB:
            self._background_db = background_db
