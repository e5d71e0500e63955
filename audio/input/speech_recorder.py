"""Collects speech without its pauses, for a speaker's enrolment."""

from concurrent.futures import Future

import numpy as np

from roomside.audio.input.blocks import AnalyzedBlock, seconds_to_blocks
from roomside.audio.interfaces import Pcm

END_SILENCE_BLOCKS, MAX_TRAILING_BLOCKS = seconds_to_blocks(0.3), seconds_to_blocks(3)
"""A complete recording ends at the next pause, so that the room does not receive half of a sentence."""


class SpeechRecorder:
    def __init__(self, seconds: float) -> None:
        self._block_count = seconds_to_blocks(seconds)
        self._blocks: list[Pcm] = []
        self._silence_block_count = self._trailing_block_count = 0
        self.result: Future[Pcm] = Future()
        """Cancelling it ends the recording."""

    def add_block(self, block: AnalyzedBlock) -> None:
        is_near_end_speech = block.is_speech and not (block.over_playback or block.suspected_earcon)
        if len(self._blocks) < self._block_count:
            if is_near_end_speech:
                self._blocks.append(block.pcm)
            return
        self._silence_block_count = 0 if is_near_end_speech else self._silence_block_count + 1
        self._trailing_block_count += 1
        is_over = self._silence_block_count >= END_SILENCE_BLOCKS
        if (
            is_over or self._trailing_block_count >= MAX_TRAILING_BLOCKS
        ) and self.result.set_running_or_notify_cancel():
            self.result.set_result(np.concatenate(self._blocks))
