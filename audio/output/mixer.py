"""Mixes speech and earcons for the transport. `render` may run on any thread, and clocks the playback."""

import threading
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from roomside.audio.interfaces import OUTPUT_SAMPLE_RATE, Pcm
from roomside.audio.output.playout_buffer import LOW_WATERMARK_SAMPLES, PlayoutBuffer

_FADE_IN_GAINS = (0.5 - 0.5 * np.cos(np.linspace(0, np.pi, OUTPUT_SAMPLE_RATE // 200))).astype(np.float32)
_MAX_OVERLAY_COUNT = 8


class _Overlay(NamedTuple):
    """An earcon, or the fade-out of a stopped speech."""

    samples: NDArray[np.float32]
    volume: float | None


def _convert_volume_to_gain(volume: float) -> float:
    """The square approximates perceived loudness better than a linear scale."""
    return min(max(volume, 0.0), 1.0) ** 2


class AudioMixer:
    """Plays queued buffers in order, and overlays on top of them.

    Args:
        on_progress: Called from `render` when a buffer starts, falls below a watermark or runs empty.
    """

    def __init__(self, on_progress: Callable[[PlayoutBuffer], None]) -> None:
        self.lock = threading.Lock()
        self.volume = 1.0
        self.is_speech_playing = False
        self._on_progress = on_progress
        self._queue: list[PlayoutBuffer] = []
        self._active_buffer: PlayoutBuffer | None = None
        self._overlays: list[_Overlay] = []
        self._fade_in_position = 0
        self._previous_gain = 1.0

    def is_queued(self, buffer: PlayoutBuffer) -> bool:
        return buffer in self._queue

    def enqueue_buffer(self, buffer: PlayoutBuffer) -> None:
        """Start or resume `buffer` after those that are already queued."""
        with self.lock:
            if buffer not in self._queue:
                self._queue.append(buffer)

    def remove_buffer(self, buffer: PlayoutBuffer) -> bool:
        """Fade out `buffer` and dequeue it. Returns whether it was read since it was enqueued."""
        with self.lock:
            if buffer in self._queue:
                self._queue.remove(buffer)
            if buffer is not self._active_buffer:
                return False
            if self.is_speech_playing:
                tail = buffer.peek_samples(len(_FADE_IN_GAINS))
                self._overlays.append(_Overlay(tail * _FADE_IN_GAINS[::-1][: len(tail)], buffer.volume))
            self._active_buffer, self.is_speech_playing, self._fade_in_position = None, False, 0
            return True

    def add_overlay(self, pcm: Pcm, volume: float | None = None) -> None:
        """Play `pcm` once, at `volume` or, if that is None, at the mixer's volume."""
        with self.lock:
            if len(self._overlays) < _MAX_OVERLAY_COUNT:
                self._overlays.append(_Overlay(pcm.astype(np.float32), volume))

    def render(self, sample_count: int) -> Pcm:
        if not (self._queue or self._overlays):
            return np.zeros(sample_count, np.int16)
        output = np.zeros(sample_count, np.float32)
        progressed_buffer = None
        with self.lock:
            sources = [_Overlay(samples[:sample_count], volume) for samples, volume in self._overlays]
            self._overlays = [
                _Overlay(samples[sample_count:], volume)
                for samples, volume in self._overlays
                if len(samples) > sample_count
            ]
            if self._queue:
                buffer = self._queue[0]
                samples, has_progressed = self._read_speech(buffer, sample_count)
                sources.append(_Overlay(samples, buffer.volume))
                progressed_buffer = buffer if has_progressed else None
            for samples, volume in sources:
                if volume is None:
                    output[: len(samples)] += samples
            self._apply_mixer_volume(output)
        for samples, volume in sources:
            if volume is not None:
                output[: len(samples)] += samples * _convert_volume_to_gain(volume)
        if progressed_buffer:
            self._on_progress(progressed_buffer)
        return output.clip(-32768, 32767).astype(np.int16)

    def _apply_mixer_volume(self, output: NDArray[np.float32]) -> None:
        """Ramp to a new gain across the block, unless the block starts in silence."""
        gain = _convert_volume_to_gain(self.volume)
        needs_ramp = gain != self._previous_gain and output[:1].any()
        output *= np.linspace(self._previous_gain, gain, len(output)) if needs_ramp else gain
        self._previous_gain = gain

    def _read_speech(self, buffer: PlayoutBuffer, sample_count: int) -> tuple[NDArray[np.float32], bool]:
        """Return up to `sample_count` samples, and whether `on_progress` is due."""
        samples = buffer.read(0 if buffer.is_buffering else sample_count).astype(np.float32)
        fade_gains = _FADE_IN_GAINS[self._fade_in_position :][: len(samples)]
        samples[: len(fade_gains)] *= fade_gains
        has_started = bool(len(samples)) and buffer.started_at is None
        if has_started:
            buffer.started_at = time.monotonic()
        if len(samples):
            self._active_buffer = buffer
        if buffer.is_drained:
            self._queue.pop(0)
            self._active_buffer = None
        self.is_speech_playing = len(samples) == sample_count and not buffer.is_drained
        self._fade_in_position = self._fade_in_position + len(samples) if self.is_speech_playing else 0
        level = buffer.buffered_sample_count
        has_crossed_watermark = any(
            level < watermark <= level + len(samples)
            for watermark in (1, LOW_WATERMARK_SAMPLES, buffer.high_watermark)
        )
        return samples, has_started or has_crossed_watermark or buffer.is_drained
