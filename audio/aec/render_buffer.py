"""A ring buffer of the most recent render (loudspeaker) samples."""

import threading

import numpy as np

from roomside.audio.aec.constants import FULL_SCALE, Samples
from roomside.audio.interfaces import INPUT_SAMPLE_RATE, Pcm, is_silent

CAPACITY_SAMPLES = 8 * INPUT_SAMPLE_RATE


class RenderBuffer:
    """One thread writes and another reads. Positions count samples since construction."""

    def __init__(self) -> None:
        self.position = 0
        self.silence_start = 0
        """Only zeros were written from this position on. They are stored once nonzero audio follows."""
        self._ring = np.zeros(CAPACITY_SAMPLES, np.int16)
        self._lock = threading.Lock()

    def write(self, pcm: Pcm) -> None:
        if is_silent(pcm):
            self.position += len(pcm)
            return
        with self._lock:
            if zero_count := min(self.position - self.silence_start, CAPACITY_SAMPLES):
                self._store_samples(np.zeros(zero_count, np.int16), self.position)
            self.silence_start = self.position + len(pcm)
            self.position = self.silence_start
            self._store_samples(pcm[-CAPACITY_SAMPLES:], self.position)

    def _store_samples(self, pcm: Pcm, end: int) -> None:
        index = (end - len(pcm)) % CAPACITY_SAMPLES
        head_count = min(len(pcm), CAPACITY_SAMPLES - index)
        self._ring[index : index + head_count] = pcm[:head_count]
        self._ring[: len(pcm) - head_count] = pcm[head_count:]

    def read(self, start: int, end: int) -> Samples:
        """Return positions [`start`, `end`), with zeros for those overwritten or not yet written."""
        samples = np.zeros(end - start, np.float32)
        with self._lock:
            first, last = max(start, self.position - CAPACITY_SAMPLES), min(end, self.silence_start)
            if first < last:
                stored, index = samples[first - start : last - start], first % CAPACITY_SAMPLES
                head_count = min(len(stored), CAPACITY_SAMPLES - index)
                stored[:head_count] = self._ring[index : index + head_count]
                stored[head_count:] = self._ring[: len(stored) - head_count]
        samples /= FULL_SCALE
        return samples
