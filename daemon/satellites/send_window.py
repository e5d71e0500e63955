"""Flow control for playback on a satellite."""

from collections import deque

import numpy as np

from roomside.audio.interfaces import INPUT_SAMPLE_RATE, Pcm
from roomside.audio.satellite.protocol import BLOCK_SECONDS, SILENCE_SEQUENCE_NUMBER

MIN_WINDOW_BLOCKS, MAX_WINDOW_BLOCKS = 13, 27
"""Blocks sent and not yet acknowledged. The window minus the round trip is the satellite's jitter buffer."""
SHRINK_INTERVAL_BLOCKS = 500
"""The window shrinks by one block after this many with no underrun."""

_SILENT_REFERENCE: Pcm = np.zeros(round(INPUT_SAMPLE_RATE * BLOCK_SECONDS), np.int16)


class SendWindow:
    """Tracks the blocks in flight and their AEC references. The window grows after an underrun."""

    def __init__(self) -> None:
        self._size_blocks = MIN_WINDOW_BLOCKS
        self._references: deque[tuple[int, Pcm]] = deque(maxlen=20 * MAX_WINDOW_BLOCKS)
        self._last_sent = self._last_acknowledged = 0
        self._is_playing = False
        self._stable_block_count = 0

    @property
    def in_flight_block_count(self) -> int:
        return self._last_sent - self._last_acknowledged

    @property
    def available_block_count(self) -> int:
        return self._size_blocks - self.in_flight_block_count

    def add_block(self, reference: Pcm) -> int:
        """Return the block's sequence number."""
        self._last_sent += 1
        self._references.append((self._last_sent, reference))
        return self._last_sent

    def abandon_blocks(self) -> None:
        """Stop awaiting the blocks in flight. Their references stay: some play before a Discard arrives."""
        self._last_acknowledged, self._is_playing = self._last_sent, False

    def acknowledge_block(self, sequence_number: int) -> Pcm:
        """Record that a block was played, and return its AEC reference."""
        if sequence_number == SILENCE_SEQUENCE_NUMBER:
            if self._is_playing and self.in_flight_block_count:  # An underrun.
                self._size_blocks, self._stable_block_count = min(self._size_blocks + 3, MAX_WINDOW_BLOCKS), 0
            self._is_playing = False
            return _SILENT_REFERENCE
        if self._last_acknowledged < sequence_number <= self._last_sent:
            self._last_acknowledged, self._is_playing = sequence_number, True
            self._stable_block_count += 1
            if self._stable_block_count >= SHRINK_INTERVAL_BLOCKS:
                self._size_blocks, self._stable_block_count = max(self._size_blocks - 1, MIN_WINDOW_BLOCKS), 0
        while self._references and self._references[0][0] <= sequence_number <= self._last_sent:
            oldest_number, reference = self._references.popleft()
            if oldest_number == sequence_number:
                return reference
        return _SILENT_REFERENCE
