"""The level gate that stops background speech, on which the VAD also fires, from extending an utterance."""

from collections.abc import Sequence

import numpy as np

from roomside.audio.input.blocks import BLOCK_SAMPLES, SILENCE_DB, AnalyzedBlock, seconds_to_blocks
from roomside.audio.input.caller_tracker import CallerTracker
from roomside.audio.interfaces import Pcm

HANGOVER_BLOCKS = seconds_to_blocks(0.8)
"""The gate stays open for this long after a block above its threshold."""
BACKGROUND_HANGOVER_BLOCKS = seconds_to_blocks(0.32)
"""The same with background speech, which keeps the VAD active."""
TAIL_BLOCKS = seconds_to_blocks(0.19)
"""The typical duration of the weak sounds that precede the first block above the gate, or follow the last."""
_BACKGROUND_GAIN = 0.1
_UNATTENUATED_BLOCKS = seconds_to_blocks(0.38)


class SpeechGate:
    def __init__(self, caller: CallerTracker) -> None:
        self._caller = caller
        self._previous_level_db = SILENCE_DB
        self.blocks_below_threshold = 0

    @property
    def is_open(self) -> bool:
        hangover_blocks = BACKGROUND_HANGOVER_BLOCKS if self._caller.has_background else HANGOVER_BLOCKS
        return self.blocks_below_threshold <= hangover_blocks

    def add_block(self, level_db: float, utterance_level_db: float | None) -> None:
        """With background speech, two levels are averaged so that its single peaks stay below the gate."""
        averaged_db, self._previous_level_db = (level_db + self._previous_level_db) / 2, level_db
        threshold_db = self._caller.get_gate_db(utterance_level_db)
        is_above = (averaged_db if self._caller.has_background else level_db) > threshold_db
        self.blocks_below_threshold = 0 if is_above else self.blocks_below_threshold + 1

    def extract_speech(self, blocks: Sequence[AnalyzedBlock], utterance_level_db: float) -> Pcm:
        """Concatenate `blocks`, and attenuate background speech wherever the gate was closed."""
        pcm = np.concatenate([block.pcm for block in blocks])
        if not self._caller.has_background:
            return pcm
        levels_db = np.convolve([SILENCE_DB, *(block.level_db for block in blocks)], [0.5, 0.5], "valid")
        is_above = levels_db > self._caller.get_gate_db(utterance_level_db)
        window = np.ones(TAIL_BLOCKS + _UNATTENUATED_BLOCKS)
        is_open = np.convolve(is_above, window)[TAIL_BLOCKS : TAIL_BLOCKS + len(blocks)] > 0
        block_centers = (np.arange(len(blocks)) + 0.5) * BLOCK_SAMPLES
        gains = np.interp(np.arange(len(pcm)), block_centers, np.where(is_open, 1, _BACKGROUND_GAIN))
        speech: Pcm = (pcm * gains).astype(np.int16)
        return speech
