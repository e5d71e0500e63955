"""The satellite's connection to its host, with reconnection. It must run on websockets 10.4 and later."""

import asyncio
import ipaddress
import logging
import socket
import time
from collections.abc import Callable
from typing import Any

import websockets
from websockets.exceptions import ConnectionClosed, WebSocketException

from roomside.audio.device.duplex_stream import DuplexAudioDevice
from roomside.audio.satellite import protocol
from roomside.audio.satellite.protocol import Listen, ProtocolError, Report, Status
from roomside.audio.satellite.relay import AudioRelay
from roomside.audio.satellite.tasks import run_until_first_completes

log = logging.getLogger(__name__)

PREFERRED_SAMPLE_RATES = (16_000, 24_000)
"""The host's capture and render rates. It resamples any others."""
CONNECT_TIMEOUT_SECONDS = 5.0
RETRY_DELAY_SECONDS = 1.0
REFUSED_RETRY_DELAY_SECONDS = 10.0
NOTICE_DELAY_SECONDS = 10.0
"""A shorter outage, such as a host restart, plays no disconnect notice."""
MAX_WRITE_BUFFER_BYTES = 200_000

_ALLOWED_NETWORKS = [
    ipaddress.ip_network(network)
    for network in ("100.64.0.0/10", "fd7a:115c:a1e0::/48", "127.0.0.0/8", "::1")
]


def connect_over_tailnet(host: str, port: int) -> socket.socket:
    """Connect only to a tailnet or loopback address of `host`, because the protocol is unencrypted."""
    addresses = [str(entry[4][0]) for entry in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]
    failure = OSError(f"{host} is at {addresses[0]}, which is not a tailnet address; use its Tailscale name")
    for address in addresses:
        if any(ipaddress.ip_address(address) in network for network in _ALLOWED_NETWORKS):
            try:
                return socket.create_connection((address, port), CONNECT_TIMEOUT_SECONDS)
            except OSError as error:
                failure = error
    raise failure


class SatelliteClient:
    def __init__(self, host: str, port: int, create_device: Callable[..., DuplexAudioDevice]) -> None:
        """`create_device` is DuplexAudioDevice with its device names already bound."""
        self._host, self._port = host, port
        self._websocket: Any = None
        loop = asyncio.get_running_loop()
        self._relay = AudioRelay(lambda report: loop.call_soon_threadsafe(self._send_report, report))
        self._device = create_device(
            self._relay.push_capture_audio, self._relay.render_block, PREFERRED_SAMPLE_RATES
        )
        self._is_muted = True
        self._disconnected_at: float | None = None
        self._is_admitted = False

    async def run(self) -> None:
        self._device.start()
        try:
            while not self._device.is_initialized:
                await asyncio.sleep(0.02)
            self._disconnected_at = time.monotonic()
            await run_until_first_completes(self._maintain_connection(), self._announce_outages())
        finally:
            await asyncio.to_thread(self._device.close)

    def _send_report(self, report: Report) -> None:
        if self._is_muted:  # Drop capture audio that was queued before the mute.
            report = Report(report.sequence_numbers, report.sample_rate, b"")
        if self._websocket:
            websockets.broadcast([self._websocket], protocol.encode(report))  # A synchronous send.

    async def _announce_outages(self) -> None:
        while True:
            await asyncio.sleep(1)
            is_due = self._disconnected_at and time.monotonic() - self._disconnected_at > NOTICE_DELAY_SECONDS
            if is_due and self._device.has_loudspeaker:
                self._disconnected_at = None
                log.info("Playing the disconnect notice")
                self._relay.play_disconnect_notice(self._device.output_sample_rate)

    async def _maintain_connection(self) -> None:
        logged_cause = ""
        while True:
            delay_seconds = RETRY_DELAY_SECONDS
            try:
                await self._run_connection()
            except ConnectionClosed as closed:
                cause = str(closed)
                if closed.rcvd and closed.rcvd.code == protocol.REFUSED_CLOSE_CODE:
                    cause, delay_seconds = f"refused: {closed.rcvd.reason}", REFUSED_RETRY_DELAY_SECONDS
            except (OSError, EOFError, WebSocketException, ProtocolError) as error:
                cause = str(error) or type(error).__name__
            if self._is_admitted:
                self._is_admitted, self._disconnected_at, logged_cause = False, time.monotonic(), ""
            if cause != logged_cause:
                log.warning("No connection to the host", extra={"host": self._host, "cause": cause})
                logged_cause = cause
            await asyncio.sleep(delay_seconds)

    async def _run_connection(self) -> None:
        """Never returns normally."""
        authority = f"[{self._host}]" if ":" in self._host else self._host
        with await asyncio.to_thread(connect_over_tailnet, self._host, self._port) as sock:
            async with websockets.connect(
                f"ws://{authority}:{self._port}{protocol.PATH}",
                sock=sock,
                compression=None,
                open_timeout=CONNECT_TIMEOUT_SECONDS,
                ping_interval=protocol.PING_INTERVAL_SECONDS,
                ping_timeout=protocol.PING_TIMEOUT_SECONDS,
                close_timeout=0.5,
                max_size=protocol.MAX_DOWNLINK_BYTES,
            ) as websocket:
                self._websocket, self._is_muted = websocket, True
                try:
                    await run_until_first_completes(
                        self._receive_messages(websocket), self._send_status_updates(websocket)
                    )
                finally:
                    self._websocket = None
                    self._relay.reset()

    async def _send_status_updates(self, websocket: Any) -> None:
        device, sent_status = self._device, None
        while True:
            status = Status(
                device.output_sample_rate if device.has_loudspeaker else 0, device.get_health_issue()
            )
            if status != sent_status:
                await websocket.send(protocol.encode(status))
                sent_status = status
            if websocket.transport.get_write_buffer_size() > MAX_WRITE_BUFFER_BYTES:
                raise TimeoutError("the connection is too slow for the capture audio")
            await asyncio.sleep(0.5)

    async def _receive_messages(self, websocket: Any) -> None:
        while True:
            message = protocol.decode(await websocket.recv())
            self._relay.handle_message(message)
            if isinstance(message, Listen):
                self._is_admitted, self._disconnected_at, self._is_muted = True, None, not message.enabled
                log.info("Listening" if message.enabled else "Muted", extra={"host": self._host})
