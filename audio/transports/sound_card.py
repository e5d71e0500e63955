"""The transport for this machine's sound card."""

import asyncio

from roomside.audio.device.duplex_stream import DuplexAudioDevice
from roomside.audio.interfaces import INPUT_SAMPLE_RATE, OUTPUT_SAMPLE_RATE, AudioCallbacks, HealthIssue
from roomside.audio.transports.resampling import CaptureResampler, PlaybackResampler
from roomside.audio.transports.settings import AudioSettings

DRAIN_INTERVAL_SECONDS = 0.5


class SoundCardTransport:
    def __init__(self, settings: AudioSettings) -> None:
        self._settings = settings
        self._device: DuplexAudioDevice | None = None
        self._playback: PlaybackResampler | None = None
        self._is_muted = False
        self._initialized = asyncio.Event()

    async def run(self, callbacks: AudioCallbacks) -> None:
        capture, playback = CaptureResampler(callbacks), PlaybackResampler(callbacks)

        def on_capture(data: bytes, sample_rate: int) -> None:
            if not self._is_muted:
                capture(data, sample_rate)

        def on_render(frame_count: int, sample_rate: int) -> bytes | None:
            pcm, reference = playback.render_block(frame_count, sample_rate)
            callbacks.push_render_audio(reference)
            return None if pcm is None else pcm.tobytes()

        device = DuplexAudioDevice(
            self._settings.input,
            self._settings.output,
            on_capture,
            on_render,
            (INPUT_SAMPLE_RATE, OUTPUT_SAMPLE_RATE),
            self._settings.input_channel,
        )
        self._device, self._playback = device, playback
        device.start()
        try:
            while not device.is_initialized:
                await asyncio.sleep(0.01)
            self._initialized.set()
            while True:
                await asyncio.sleep(DRAIN_INTERVAL_SECONDS)
                if not device.has_loudspeaker:  # Otherwise queued speech would all play on reconnection.
                    callbacks.render(int(DRAIN_INTERVAL_SECONDS * OUTPUT_SAMPLE_RATE))
        finally:
            await asyncio.to_thread(device.close)

    async def wait_until_initialized(self) -> None:
        """Wait for the microphone's first block or its first fault, which `get_health_issue` then reports."""
        await self._initialized.wait()

    @property
    def has_loudspeaker(self) -> bool:
        return self._device is None or self._device.has_loudspeaker

    def clear_output_buffer(self) -> int:
        return self._playback.clear_output_buffer() if self._playback else 0

    def set_muted(self, muted: bool) -> None:
        self._is_muted = muted

    def get_health_issue(self) -> HealthIssue | None:
        return self._device.get_health_issue() if self._device else None
