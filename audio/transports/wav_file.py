"""The transport that captures from one audio file and renders to another."""

import asyncio
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from roomside.audio.interfaces import INPUT_SAMPLE_RATE, OUTPUT_SAMPLE_RATE, AudioCallbacks, HealthIssue, Pcm
from roomside.audio.transports.audio_file import check_output_path, read_audio_file, write_audio_file

RENDER_INTERVAL_SECONDS = 0.02
TRAILING_SILENCE_SECONDS = 5
"""Pushed at full speed after the source, so that its last utterance is endpointed at once."""
_CAPTURE_BLOCK_SAMPLES = INPUT_SAMPLE_RATE // 10
_MAX_BACKLOG_SECONDS = 0.5


class WavTransport:
    """With neither path it renders in real time and discards the audio. A bad path raises AudioFileError."""

    def __init__(self, source: Path | None, sink: Path | None) -> None:
        self.get_backlog_seconds: Callable[[], float] = lambda: 0.0
        """Returns the input worker's backlog, which throttles the source."""
        self._source = read_audio_file(source) if source else None
        self._sink = sink
        self._rendered: list[Pcm] = []
        self._source_consumed = asyncio.Event()
        if sink:
            check_output_path(sink)

    async def run(self, callbacks: AudioCallbacks) -> None:
        try:
            if self._source is not None:
                await self._push_source(callbacks, self._source)
            self._source_consumed.set()
            await self._render_periodically(callbacks)
        finally:
            if self._sink and self._rendered:
                write_audio_file(self._sink, np.concatenate(self._rendered), OUTPUT_SAMPLE_RATE)

    async def wait_until_source_consumed(self) -> None:
        """Wait until the source and its trailing silence have been pushed."""
        await self._source_consumed.wait()

    async def _push_source(self, callbacks: AudioCallbacks, source: Pcm) -> None:
        # The padding continues any DC offset, because a step to zero would be a click.
        padding = TRAILING_SILENCE_SECONDS * INPUT_SAMPLE_RATE
        source = np.pad(source, (0, padding), constant_values=int(source.mean()) if len(source) else 0)
        for start in range(0, len(source), _CAPTURE_BLOCK_SAMPLES):
            callbacks.push_capture_audio(source[start : start + _CAPTURE_BLOCK_SAMPLES])
            await asyncio.sleep(0)
            while self.get_backlog_seconds() > _MAX_BACKLOG_SECONDS:
                await asyncio.sleep(0.002)

    async def _render_periodically(self, callbacks: AudioCallbacks) -> None:
        last_render_at = time.monotonic()
        while True:
            await asyncio.sleep(RENDER_INTERVAL_SECONDS)
            now = time.monotonic()
            elapsed_seconds, last_render_at = min(now - last_render_at, 1.0), now
            if self._source is None and not self._sink:
                callbacks.render(round(elapsed_seconds * OUTPUT_SAMPLE_RATE))
            else:
                self._render_available_audio(callbacks)

    def _render_available_audio(self, callbacks: AudioCallbacks) -> None:
        """Keep zeros inside the audio, which are pauses, and trim those at its ends, which are underruns."""
        blocks = []
        while (block := callbacks.render(OUTPUT_SAMPLE_RATE // 2)).any():
            blocks.append(block)
        if blocks and self._sink:
            self._rendered.append(np.trim_zeros(np.concatenate(blocks)))

    @property
    def has_loudspeaker(self) -> bool:
        """Always true: the caller chose where the audio goes."""
        return True

    def clear_output_buffer(self) -> int:
        """Rendered audio is already in the sink, so none is discarded."""
        return 0

    def set_muted(self, muted: bool) -> None:
        """A file has no microphone to close."""

    def get_health_issue(self) -> HealthIssue | None:
        return None
