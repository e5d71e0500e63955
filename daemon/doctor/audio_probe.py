"""Plays and records test audio through the daemon's own sound card transport."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import numpy as np

from roomside.audio.aec import BLOCK_SAMPLES, EchoCanceller, EchoStats
from roomside.audio.device.discovery import DeviceError
from roomside.audio.interfaces import INPUT_SAMPLE_RATE, HealthIssue, Pcm
from roomside.audio.transports.settings import AudioSettings
from roomside.audio.transports.sound_card import SoundCardTransport

SILENCE_DB = -120.0
MAX_ECHO_DELAY_SECONDS = 0.6
POLL_INTERVAL_SECONDS = 0.02


def measure_ac_level_db(pcm: Pcm) -> float:
    """Return the RMS level in dBFS, excluding the DC offset that many microphones have."""
    rms = float(pcm.std()) if len(pcm) else 0.0
    return max(20 * float(np.log10(rms / 32768)), SILENCE_DB) if rms else SILENCE_DB


class AudioProbe:
    """The `AudioCallbacks` of a transport under test."""

    def __init__(self, get_health_issue: Callable[[], HealthIssue | None]) -> None:
        self._get_health_issue = get_health_issue
        self._pending_audio: Pcm = np.zeros(0, np.int16)
        self.blocks: list[tuple[bool, Pcm]] = []
        """(is_capture, samples) for each capture and render block, in order of arrival."""
        self._capture_blocks: list[Pcm] = []

    def render(self, sample_count: int) -> Pcm:
        block = self._pending_audio[:sample_count]
        if len(block):
            self._pending_audio = self._pending_audio[sample_count:]
        return np.pad(block, (0, sample_count - len(block)))

    def push_render_audio(self, pcm: Pcm) -> None:
        self.blocks.append((False, pcm.copy()))

    def push_capture_audio(self, pcm: Pcm) -> None:
        self.blocks.append((True, block := pcm.copy()))
        self._capture_blocks.append(block)

    async def record_audio(self, duration_seconds: float) -> Pcm:
        """Return the next captured audio. Raises DeviceError if a device fails."""
        start_index = len(self._capture_blocks)
        while sum(map(len, self._capture_blocks[start_index:])) < duration_seconds * INPUT_SAMPLE_RATE:
            await self._poll_device()
        return np.concatenate(self._capture_blocks[start_index:])

    async def play_audio(self, pcm: Pcm) -> Pcm:
        """Play `pcm`, and return the audio captured until its echo has ended."""
        start_index, self._pending_audio = len(self._capture_blocks), pcm
        while len(self._pending_audio):
            await self._poll_device()
        await self.record_audio(MAX_ECHO_DELAY_SECONDS)
        return np.concatenate(self._capture_blocks[start_index:])

    def measure_echo(self) -> EchoStats:
        """Run the echo canceller offline over all blocks so far, and return its statistics."""
        canceller, capture = EchoCanceller(), np.zeros(0, np.int16)
        for is_capture, pcm in list(self.blocks):
            if not is_capture:
                canceller.push_render_audio(pcm)
                continue
            capture = np.concatenate([capture, pcm])
            while len(capture) >= BLOCK_SAMPLES:
                canceller.process_capture_block(capture[:BLOCK_SAMPLES], canceller.render_position)
                capture = capture[BLOCK_SAMPLES:]
        return canceller.stats

    async def _poll_device(self) -> None:
        await asyncio.sleep(POLL_INTERVAL_SECONDS)
        if issue := self._get_health_issue():
            raise DeviceError(issue[0])


@asynccontextmanager
async def open_audio_probe(settings: AudioSettings) -> AsyncIterator[AudioProbe]:
    transport = SoundCardTransport(settings)
    probe = AudioProbe(transport.get_health_issue)
    transport_task = asyncio.create_task(transport.run(probe))
    try:
        yield probe
    finally:
        transport_task.cancel()
        await asyncio.wait([transport_task])
