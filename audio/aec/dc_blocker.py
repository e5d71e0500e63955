"""Removal of a microphone's DC offset, which would dominate every level and energy measurement."""

import math

import numpy as np

from roomside.audio.aec.constants import BLOCK_SAMPLES, FULL_SCALE
from roomside.audio.interfaces import INPUT_SAMPLE_RATE, Pcm

CUTOFF_HZ = 5.0
_POLE = math.exp(-2 * math.pi * CUTOFF_HZ / INPUT_SAMPLE_RATE)
_DECAY = _POLE ** np.arange(1, BLOCK_SAMPLES + 1)
_INPUT_WEIGHTS = (1 - _POLE) / _DECAY


class DcBlocker:
    """A first-order high-pass filter. Its recursion is evaluated as a weighted cumulative sum."""

    def __init__(self) -> None:
        self._offset: float | None = None

    def process_block(self, pcm: Pcm) -> Pcm:
        """Filter the next BLOCK_SAMPLES. Clipped samples stay at full scale, where the AEC detects them."""
        if self._offset is None:
            self._offset = float(pcm.mean())
        offsets = (np.cumsum(pcm * _INPUT_WEIGHTS) + self._offset) * _DECAY
        self._offset = float(offsets[-1])
        filtered = np.rint(pcm - offsets)
        if max(int(pcm.max()), -int(pcm.min())) + abs(self._offset) > FULL_SCALE // 2:
            is_clipped = (pcm == FULL_SCALE - 1) | (pcm <= 1 - FULL_SCALE)
            filtered = np.where(is_clipped, pcm, filtered.clip(-FULL_SCALE, FULL_SCALE - 1))
        result: Pcm = filtered.astype(np.int16)
        return result
