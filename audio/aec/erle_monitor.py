"""Detection of AEC failure."""

import math
from collections import deque

from roomside.audio.aec.constants import BLOCK_SAMPLES, seconds_to_blocks

SPEECH_MASKING_ENERGY = BLOCK_SAMPLES * 10 ** (-38 / 10)
"""The block energy that masks normal speech from across a room."""
MAX_ERROR_TO_NOISE_RATIO = 20
MIN_ERLE_RATIO = 2
FAILURE_THRESHOLD_BLOCKS = seconds_to_blocks(2.4)
RECOVERY_THRESHOLD_BLOCKS = seconds_to_blocks(0.8)
MAX_NEAR_END_BLOCKS = seconds_to_blocks(1)
"""A barge-in pauses playback sooner, so with a low ERLE, more near-end activity than this is echo."""
RECOVERY_NEAR_END_BLOCKS = seconds_to_blocks(0.1)


class ErleMonitor:
    """Detects AEC failure in the last 4 s of playback.

    That is a low echo return loss enhancement (ERLE), with a residual that is detected as near-end speech.
    """

    def __init__(self) -> None:
        self.cancellation_failed = False
        self._blocks: deque[tuple[float, float, bool, bool]] = deque(maxlen=seconds_to_blocks(4))
        """Capture energy, error energy, low ERLE and near-end activity, for each block."""
        self._low_erle_block_count = self._near_end_block_count = 0

    def add_block(
        self, *, capture_energy: float, error_energy: float, noise_energy: float, is_near_end_active: bool
    ) -> None:
        """Record one far-end-active block and update `cancellation_failed`, with hysteresis."""
        if len(self._blocks) == self._blocks.maxlen:
            self._low_erle_block_count -= self._blocks[0][2]
            self._near_end_block_count -= self._blocks[0][3]
        # The quietest recent block stands for the noise if playback began before that was measured.
        noise_energy = max(noise_energy, min((block[1] for block in self._blocks), default=0.0))
        is_erle_low = error_energy > max(
            SPEECH_MASKING_ENERGY, MAX_ERROR_TO_NOISE_RATIO * noise_energy, capture_energy / MIN_ERLE_RATIO
        )
        self._blocks.append((capture_energy, error_energy, is_erle_low, is_near_end_active))
        self._low_erle_block_count += is_erle_low
        self._near_end_block_count += is_near_end_active
        max_low_erle_blocks, max_near_end_blocks = (
            (RECOVERY_THRESHOLD_BLOCKS, RECOVERY_NEAR_END_BLOCKS)
            if self.cancellation_failed
            else (FAILURE_THRESHOLD_BLOCKS, MAX_NEAR_END_BLOCKS)
        )
        self.cancellation_failed = (
            self._low_erle_block_count > max_low_erle_blocks
            and self._near_end_block_count > max_near_end_blocks
        )

    @property
    def erle_db(self) -> float | None:
        """The median over the louder half of the blocks, which is robust to brief double-talk."""
        louder_blocks = sorted(self._blocks.copy())[len(self._blocks) // 2 :]
        ratios = sorted(capture_energy / error_energy for capture_energy, error_energy, *_ in louder_blocks)
        return 10 * math.log10(ratios[len(ratios) // 2]) if ratios else None
