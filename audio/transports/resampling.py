"""Sample rate conversion between a room's fixed rates and a device's rates."""

import numpy as np
import soxr

from roomside.audio.interfaces import INPUT_SAMPLE_RATE, OUTPUT_SAMPLE_RATE, AudioCallbacks, Pcm, is_silent

RENDER_BLOCK_SAMPLES = OUTPUT_SAMPLE_RATE // 50
_FADE_OUT_SAMPLES = OUTPUT_SAMPLE_RATE // 200
"""The mixer's fade-out after a pause. It continues discarded audio, so it is discarded too."""
_SILENCE_HANGOVER_BLOCKS = 35
"""Silence is resampled for this long, so that rendering ahead does not shorten the pauses in a reply."""


class Resampler:
    """A streaming resampler. Its output comes in bursts, up to 40 ms late."""

    def __init__(self, source_rate: int, target_rate: int) -> None:
        self.source_rate = source_rate
        # In floats, because soxr dithers integers and digital silence must stay zero.
        self._stream = (
            soxr.ResampleStream(source_rate, target_rate, 1) if source_rate != target_rate else None
        )

    def __call__(self, pcm: Pcm, last: bool = False) -> Pcm:
        if not self._stream:
            return pcm
        samples = self._stream.resample_chunk(pcm.astype(np.float32), last)
        result: Pcm = np.rint(samples).clip(-32768, 32767).astype(np.int16)
        return result


class CaptureResampler:
    """Converts microphone blocks to INPUT_SAMPLE_RATE and pushes them to `callbacks`."""

    def __init__(self, callbacks: AudioCallbacks) -> None:
        self._callbacks = callbacks
        self._resampler = Resampler(INPUT_SAMPLE_RATE, INPUT_SAMPLE_RATE)

    def __call__(self, data: bytes, sample_rate: int) -> None:
        if sample_rate != self._resampler.source_rate:
            self._resampler = Resampler(sample_rate, INPUT_SAMPLE_RATE)
        pcm = self._resampler(np.frombuffer(data, np.int16))
        if len(pcm):
            self._callbacks.push_capture_audio(pcm)


class _ResamplingQueue:
    """A FIFO whose input is at OUTPUT_SAMPLE_RATE and whose output is at `sample_rate`."""

    def __init__(self, sample_rate: int) -> None:
        self._resampler = Resampler(OUTPUT_SAMPLE_RATE, sample_rate)
        self.sample_rate = sample_rate
        self.pending: Pcm = np.zeros(0, np.int16)
        self.backlog_seconds = 0.0
        """Pushed and not yet popped, including the audio inside the resampler."""

    def push(self, pcm: Pcm) -> None:
        self.backlog_seconds += len(pcm) / OUTPUT_SAMPLE_RATE
        self.pending = np.concatenate((self.pending, self._resampler(pcm)))

    def pop(self, sample_count: int) -> Pcm:
        self.backlog_seconds -= sample_count / self.sample_rate
        pcm, self.pending = self.pending[:sample_count], self.pending[sample_count:]
        return pcm


class PlaybackResampler:
    """Renders a room's output in device blocks, each with its AEC reference at INPUT_SAMPLE_RATE.

    It renders ahead by the resamplers' delay, so that audio starts in the first block and the reference
    is sample-aligned with it. Long silence bypasses the resamplers.
    """

    def __init__(self, callbacks: AudioCallbacks) -> None:
        self._callbacks = callbacks
        self._queues: tuple[_ResamplingQueue, _ResamplingQueue] | None = None
        """The device's audio and the reference. None during silence."""
        self._reference_remainder = 0
        self._silent_block_count = 0
        self._is_clear_requested = False

    def clear_output_buffer(self) -> int:
        """Discard what was rendered ahead, and return its sample count at OUTPUT_SAMPLE_RATE. Thread-safe."""
        queues = None if self._is_clear_requested else self._queues
        self._is_clear_requested = True
        return round(queues[0].backlog_seconds * OUTPUT_SAMPLE_RATE) if queues else 0

    def render_block(self, frame_count: int, sample_rate: int) -> tuple[Pcm | None, Pcm]:
        """Return `frame_count` samples at `sample_rate`, or None for silence, and their reference."""
        reference_count, self._reference_remainder = divmod(
            frame_count * INPUT_SAMPLE_RATE + self._reference_remainder, sample_rate
        )
        if self._is_clear_requested:
            self._queues, self._is_clear_requested = None, False
            self._callbacks.render(_FADE_OUT_SAMPLES)
        queues = self._queues
        if not queues or queues[0].sample_rate != sample_rate:
            pcm = self._callbacks.render(RENDER_BLOCK_SAMPLES)
            if is_silent(pcm):
                return None, np.zeros(reference_count, np.int16)
            queues = self._queues = (_ResamplingQueue(sample_rate), _ResamplingQueue(INPUT_SAMPLE_RATE))
            self._enqueue_block(queues, pcm)
        output, reference = queues
        while len(output.pending) < frame_count or len(reference.pending) < reference_count:
            self._enqueue_block(queues, self._callbacks.render(RENDER_BLOCK_SAMPLES))
        if self._silent_block_count > _SILENCE_HANGOVER_BLOCKS:
            self._queues = None
        return output.pop(frame_count), reference.pop(reference_count)

    def _enqueue_block(self, queues: tuple[_ResamplingQueue, _ResamplingQueue], pcm: Pcm) -> None:
        self._silent_block_count = self._silent_block_count + 1 if is_silent(pcm) else 0
        for queue in queues:
            queue.push(pcm)
