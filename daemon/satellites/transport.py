"""The host's transport for a satellite. It outlives a connection, so a room survives a disconnect."""

import asyncio
import time
from collections.abc import Callable
from typing import NamedTuple

from roomside.audio.interfaces import OUTPUT_SAMPLE_RATE, AudioCallbacks, HealthIssue
from roomside.audio.satellite.protocol import (
    BLOCK_SECONDS,
    Blocks,
    Discard,
    Listen,
    Message,
    ProtocolError,
    Report,
    Status,
)
from roomside.audio.transports.resampling import CaptureResampler, PlaybackResampler
from roomside.daemon.logs import escape_control_characters
from roomside.daemon.satellites.send_window import SendWindow

RECONNECT_TIMEOUT_SECONDS = 600.0
"""A room closes when its satellite has been disconnected for this long."""
MIN_BATCH_BLOCKS = 4
"""Smaller batches would wake the satellite more often for no benefit."""
IDLE_INTERVAL_SECONDS = 0.2
MAX_HEALTH_ISSUE_CHARS = 500


class _RoomStreams(NamedTuple):
    callbacks: AudioCallbacks
    capture: CaptureResampler
    playback: PlaybackResampler


class SatelliteTransport:
    """All methods run on the event loop."""

    def __init__(self) -> None:
        self._send: Callable[[Message], None] | None = None
        self._status = Status(0, None)
        self._window = SendWindow()
        self._is_muted = False
        self._last_message_at = time.monotonic()
        self._streams: _RoomStreams | None = None

    def attach_connection(self, send: Callable[[Message], None]) -> None:
        self.detach_connection()
        self._send = send
        send(Listen(not self._is_muted))

    def detach_connection(self) -> None:
        self._send, self._status, self._last_message_at = None, Status(0, None), time.monotonic()
        self.clear_output_buffer()

    def handle_message(self, message: Message) -> None:
        self._last_message_at = time.monotonic()
        match message:
            case Report():
                self._handle_report(message)
            case Status():
                if self._status.output_rate not in (0, message.output_rate):
                    self.clear_output_buffer()
                self._status = message
            case _:
                raise ProtocolError(f"a satellite does not send {type(message).__name__}")
        self._send_blocks()

    async def run(self, callbacks: AudioCallbacks) -> None:
        """The satellite's reports clock playback. This loop does so only while none arrive."""
        self._streams = _RoomStreams(callbacks, CaptureResampler(callbacks), PlaybackResampler(callbacks))
        while self._send or time.monotonic() - self._last_message_at < RECONNECT_TIMEOUT_SECONDS:
            if self.has_loudspeaker and time.monotonic() - self._last_message_at > IDLE_INTERVAL_SECONDS:
                self._send_blocks()
                await asyncio.sleep(BLOCK_SECONDS)
                continue
            await asyncio.sleep(IDLE_INTERVAL_SECONDS)
            if not self.has_loudspeaker:  # Otherwise queued speech would all play on reconnection.
                callbacks.render(int(IDLE_INTERVAL_SECONDS * OUTPUT_SAMPLE_RATE))

    def _handle_report(self, report: Report) -> None:
        if not self._streams:
            return
        for sequence_number in report.sequence_numbers:
            self._streams.callbacks.push_render_audio(self._window.acknowledge_block(sequence_number))
        if report.pcm and not self._is_muted:
            self._streams.capture(report.pcm, report.sample_rate)

    def _send_blocks(self) -> None:
        sample_rate, available_count = self._status.output_rate, self._window.available_block_count
        if not (self._send and self._streams and sample_rate) or available_count < MIN_BATCH_BLOCKS:
            return
        sequence_numbers, blocks = [], []
        for _ in range(available_count):
            pcm, reference = self._streams.playback.render_block(
                int(sample_rate * BLOCK_SECONDS), sample_rate
            )
            if pcm is None:
                break
            sequence_numbers.append(self._window.add_block(reference))
            blocks.append(pcm.tobytes())
        if blocks:
            self._send(Blocks(sequence_numbers[0], len(blocks), b"".join(blocks)))

    @property
    def has_loudspeaker(self) -> bool:
        return self._status.output_rate > 0

    def clear_output_buffer(self) -> int:
        """Return an upper bound on the discarded samples: one round trip of them does play."""
        sample_count = self._window.in_flight_block_count * round(BLOCK_SECONDS * OUTPUT_SAMPLE_RATE)
        self._window.abandon_blocks()
        if self._streams:
            sample_count += self._streams.playback.clear_output_buffer()
        if self._send:
            self._send(Discard())
        return sample_count

    def set_muted(self, muted: bool) -> None:
        self._is_muted = muted
        if self._send:
            self._send(Listen(not muted))

    def get_health_issue(self) -> HealthIssue | None:
        if not self._send:
            return (
                "the satellite is not connected, so the room has no microphone or loudspeaker",
                "Check its power, its network and roomside-satellite.",
            )
        if self._status.health_issue:
            cause, fix = (
                escape_control_characters(text[:MAX_HEALTH_ISSUE_CHARS]) for text in self._status.health_issue
            )
            return f"on the satellite, {cause}", fix
        return None
