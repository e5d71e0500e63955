"""AudioCallbacks for a transport under test, and measurements of test tones."""

import threading

import numpy as np

from roomside.audio.interfaces import INPUT_SAMPLE_RATE, OUTPUT_SAMPLE_RATE

ACTIVE_AMPLITUDE = 500


def create_tone(hertz, seconds, rate=INPUT_SAMPLE_RATE):
    return (8000 * np.cos(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)).astype(np.int16)


def measure_peak_frequency(pcm, rate=INPUT_SAMPLE_RATE):
    """Return the strongest frequency to the nearest 10 Hz, or 0 below ACTIVE_AMPLITUDE."""
    if not len(pcm) or np.abs(pcm).max() < ACTIVE_AMPLITUDE:
        return 0
    return int(round(np.abs(np.fft.rfft(pcm)).argmax() * rate / len(pcm), -1))


def measure_active_seconds(pcm, rate=INPUT_SAMPLE_RATE):
    """Return the total duration of the 5 ms frames that exceed ACTIVE_AMPLITUDE."""
    frame_size = rate // 200
    peaks = np.abs(pcm[: len(pcm) // frame_size * frame_size]).reshape(-1, frame_size).max(axis=1)
    return float((peaks > ACTIVE_AMPLITUDE).sum() / 200)


class FakeAudioCallbacks:
    """Renders queued audio, and records the capture audio and the AEC reference."""

    def __init__(self):
        self._lock = threading.Lock()
        self.pending = np.zeros(0, np.int16)
        self._reference_blocks, self._capture_blocks = [self.pending], [self.pending]

    def queue_audio(self, pcm):
        with self._lock:
            self.pending = np.concatenate([self.pending, pcm])

    def queue_tone(self, hertz, seconds):
        self.queue_audio(create_tone(hertz, seconds, OUTPUT_SAMPLE_RATE))

    def clear_queue(self):
        with self._lock:
            self.pending = self.pending[:0]

    def render(self, sample_count):
        with self._lock:
            pcm, self.pending = self.pending[:sample_count], self.pending[sample_count:]
        return np.pad(pcm, (0, sample_count - len(pcm)))

    def push_render_audio(self, pcm):
        self._reference_blocks.append(pcm)

    def push_capture_audio(self, pcm):
        self._capture_blocks.append(pcm)

    @property
    def reference(self):
        return np.concatenate(self._reference_blocks)

    @property
    def captured(self):
        return np.concatenate(self._capture_blocks)
