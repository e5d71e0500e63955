"""A telephone call's audio, over baresip."""

import asyncio
import time
from contextlib import suppress

from baresip import AudioNotActive, AudioRestarted
from baresip.audio import CallAudio

from roomside.audio.interfaces import INPUT_SAMPLE_RATE, OUTPUT_SAMPLE_RATE, AudioCallbacks, HealthIssue
from roomside.audio.transports.resampling import CaptureResampler, PlaybackResampler

BLOCKS_PER_SECOND = 50
BLOCK_SECONDS = 1 / BLOCKS_PER_SECOND
SAMPLE_BYTES = 2
RENDER_AHEAD_SECONDS = 0.1
"""Covers stalls of the event loop. Silence is never queued, so speech starts in the next packet."""
MAX_CATCH_UP_SECONDS = 0.2
CAPTURE_GAP_SECONDS = 0.2
"""A phone with silence suppression stops sending. A longer gap is filled, so that the utterance ends."""


class SipTransport:
    """Mono codecs only. `transfer_audio` runs throughout the call: first for `prompts`, then for a room."""

    def __init__(self, call_audio: CallAudio, prompts: AudioCallbacks) -> None:
        self.has_loudspeaker = True
        """Its owner clears it when the call ends before the room does."""
        self._call_audio = call_audio
        self._is_muted = False
        self._is_audible = False
        self._rendered_until = self._captured_until = time.monotonic()
        self._has_capture_gap = False
        self._attach_callbacks(prompts)

    async def transfer_audio(self) -> None:
        """Run until cancelled."""
        while True:
            now = time.monotonic()
            self._capture_audio(now)
            self._render_audio(now)
            await asyncio.sleep(BLOCK_SECONDS)

    async def run(self, callbacks: AudioCallbacks) -> None:
        with suppress(AudioNotActive, AudioRestarted):  # Discard what was received before the room opened.
            self._call_audio.read(self._call_audio.info().rx_capacity or 1)
        self._attach_callbacks(callbacks)
        await asyncio.Future[None]()

    def clear_output_buffer(self) -> int:
        sample_count = self._playback.clear_output_buffer()
        with suppress(AudioNotActive, AudioRestarted):
            if (info := self._call_audio.info()).tx_ready:
                self._call_audio.flush_tx()
                sample_count += info.tx_buffered // SAMPLE_BYTES * OUTPUT_SAMPLE_RATE // info.tx_sample_rate
        return sample_count

    def set_muted(self, muted: bool) -> None:
        self._is_muted = muted

    def get_health_issue(self) -> HealthIssue | None:
        return None

    def _attach_callbacks(self, callbacks: AudioCallbacks) -> None:
        self._callbacks = callbacks
        self._capture = CaptureResampler(callbacks)
        self._playback = PlaybackResampler(callbacks)

    def _capture_audio(self, now: float) -> None:
        data, sample_rate = b"", INPUT_SAMPLE_RATE
        with suppress(AudioNotActive, AudioRestarted):
            if (info := self._call_audio.info()).rx_buffered:
                data, sample_rate = self._call_audio.read(info.rx_buffered), info.rx_sample_rate
        gap_seconds = now - self._captured_until
        self._has_capture_gap = not data and (self._has_capture_gap or gap_seconds > CAPTURE_GAP_SECONDS)
        if self._has_capture_gap:
            data = bytes(round(gap_seconds * sample_rate) * SAMPLE_BYTES)
        if data:
            self._captured_until = now
            if not self._is_muted:
                self._capture(data, sample_rate)

    def _render_audio(self, now: float) -> None:
        sample_rate = INPUT_SAMPLE_RATE
        with suppress(AudioNotActive):
            sample_rate = self._call_audio.info().tx_sample_rate or sample_rate
        self._rendered_until = max(self._rendered_until, now - MAX_CATCH_UP_SECONDS)
        while self._rendered_until < now + (RENDER_AHEAD_SECONDS if self._is_audible else 0):
            pcm, reference = self._playback.render_block(sample_rate // BLOCKS_PER_SECOND, sample_rate)
            self._callbacks.push_render_audio(reference)
            self._rendered_until += BLOCK_SECONDS
            self._is_audible = pcm is not None
            if pcm is not None:
                with suppress(AudioNotActive, AudioRestarted):
                    self._call_audio.write(pcm.tobytes())
