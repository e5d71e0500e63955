"""The WebSocket server that gives each satellite on the tailnet a room. Satellites can send only audio."""

import asyncio
import logging
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus

import numpy as np
import soxr
from websockets.asyncio.server import Server, ServerConnection, broadcast, serve
from websockets.exceptions import ConnectionClosed
from websockets.http11 import Request, Response

from roomside.audio.interfaces import OUTPUT_SAMPLE_RATE, Pcm, SpeechError, Synthesizer
from roomside.audio.satellite import protocol
from roomside.audio.satellite.protocol import Message, Notice, ProtocolError, Report, Status
from roomside.audio.satellite.tasks import run_until_first_completes
from roomside.daemon.config.schema import Config
from roomside.daemon.health import Health
from roomside.daemon.room.registry import RoomError, RoomRegistry
from roomside.daemon.room.session import RoomSession
from roomside.daemon.satellites.admission import AdmissionError, authorize_satellite
from roomside.daemon.satellites.transport import SatelliteTransport
from roomside.daemon.tailscale import Peer, TailnetListener, TailscaleClient, TailscaleError
from roomside.daemon.token_bucket import TokenBucket

log = logging.getLogger(__name__)
_websockets_log = log.getChild("websockets")
_websockets_log.setLevel(logging.CRITICAL)  # It would log a traceback for each port scan.

HANDSHAKE_TIMEOUT_SECONDS = 5.0
REAUTHORIZATION_INTERVAL_SECONDS = 5.0
"""A satellite keeps its room for at most this long after its authorization is revoked."""
MAX_NOTICE_SECONDS = 5
MAX_CLOSE_REASON_BYTES = 123


@dataclass
class _RoomLease:
    """A room, bound to one Tailscale node for as long as it is open."""

    node_id: str
    room: asyncio.Future[RoomSession] = field(default_factory=asyncio.Future)
    transport: SatelliteTransport = field(default_factory=SatelliteTransport)
    connection: ServerConnection | None = None
    revoked: asyncio.Event = field(default_factory=asyncio.Event)
    connection_limiter: TokenBucket = field(default_factory=lambda: TokenBucket(20, 0.2))


class _SatelliteServer:
    def __init__(
        self,
        get_config: Callable[[], Config],
        rooms: RoomRegistry,
        synthesizer: Synthesizer,
        get_disconnect_notice: Callable[[], str],
        tailscale: TailscaleClient,
        tasks: asyncio.TaskGroup,
    ) -> None:
        self._get_config, self._rooms, self._synthesizer = get_config, rooms, synthesizer
        self._get_disconnect_notice = get_disconnect_notice
        self._tailscale, self._tasks = tailscale, tasks
        self._leases: dict[str, _RoomLease] = {}
        self._notice_task: asyncio.Task[Pcm | None] | None = None
        self._log_limiter = TokenBucket(10, 1 / 600)

    def serve_socket(self, sock: socket.socket) -> Server:
        return serve(
            self._handle_connection,
            sock=sock,
            origins=[None],  # Rejects web pages on an authorized machine.
            process_request=self._reject_unknown_peer,
            compression=None,
            server_header=None,
            open_timeout=HANDSHAKE_TIMEOUT_SECONDS,
            ping_interval=protocol.PING_INTERVAL_SECONDS,
            ping_timeout=protocol.PING_TIMEOUT_SECONDS,
            close_timeout=1,
            max_size=protocol.MAX_UPLINK_BYTES,
            logger=_websockets_log,
        )

    async def _reject_unknown_peer(self, connection: ServerConnection, _request: Request) -> Response | None:
        """Only tailnet peers complete the WebSocket handshake and learn why they are refused."""
        with suppress(TailscaleError):
            if await self._tailscale.identify_peer(connection.remote_address[0]):
                return None
        self._log_refusal(connection.remote_address[0], "Tailscale does not know it as a peer")
        return connection.respond(HTTPStatus.FORBIDDEN, "Forbidden\n")

    async def _authorize_address(self, address: str) -> tuple[Peer, str]:
        if not (peer := await self._tailscale.identify_peer(address)):
            raise AdmissionError("it is not a peer on the host's tailnet")
        return peer, authorize_satellite(peer, await self._tailscale.get_node(), self._get_config())

    async def _handle_connection(self, connection: ServerConnection) -> None:
        address = connection.remote_address[0]
        try:
            async with asyncio.timeout(HANDSHAKE_TIMEOUT_SECONDS):
                first_message = await connection.recv()
            peer, room_name = await self._authorize_address(address)
            if not connection.request or connection.request.path != protocol.PATH:
                raise AdmissionError(
                    f"the host uses protocol version {protocol.PROTOCOL_VERSION}; upgrade whichever is older"
                )
            if not isinstance(status := protocol.decode(first_message), Status):
                raise ProtocolError("the first message must be a status")
            await self._run_connection(self._acquire_lease(room_name, peer), connection, status)
        except (AdmissionError, RoomError, ProtocolError, TailscaleError) as error:
            self._log_refusal(address, str(error))
            reason = str(error).encode()[:MAX_CLOSE_REASON_BYTES].decode(errors="ignore")
            await connection.close(protocol.REFUSED_CLOSE_CODE, reason)
        except ConnectionClosed, TimeoutError:
            pass
        except Exception:
            log.exception("A satellite's connection failed", extra={"address": address})

    def _log_refusal(self, address: str, cause: str) -> None:
        if self._log_limiter.try_consume():
            log.warning("Refused a satellite", extra={"address": address, "cause": cause})

    def _acquire_lease(self, room_name: str, peer: Peer) -> _RoomLease:
        if room_name not in self._leases:
            if len(self._leases) >= self._get_config().satellites.max_rooms:
                raise AdmissionError("the host has as many satellites as its satellites.max_rooms")
            self._leases[room_name] = _RoomLease(peer.id)
            self._tasks.create_task(self._run_room(room_name, self._leases[room_name]))
        lease = self._leases[room_name]
        if lease.node_id != peer.id:
            raise AdmissionError(f"the room {room_name!r} is still another machine's")
        if not lease.connection_limiter.try_consume():
            raise AdmissionError("it connects too often")
        return lease

    async def _run_room(self, room_name: str, lease: _RoomLease) -> None:
        try:
            async with self._rooms.open_room(room_name, lease.transport, kind="satellite") as room:
                lease.room.set_result(room)
                await run_until_first_completes(room.wait_closed(), lease.revoked.wait())
        except RoomError as error:
            lease.room.set_exception(error)
        except Exception:  # One room's failure must not close the others.
            log.exception("A satellite's room failed", extra={"room": room_name})
        finally:
            del self._leases[room_name]
            if not lease.room.done():
                lease.room.set_exception(RoomError("the host could not open the room"))

    async def _run_connection(self, lease: _RoomLease, connection: ServerConnection, status: Status) -> None:
        room = await asyncio.shield(lease.room)
        if lease.connection:  # A half-open connection, or a second satellite on the same machine.
            self._tasks.create_task(
                lease.connection.close(protocol.REFUSED_CLOSE_CODE, "its machine connected again")
            )
        lease.connection = connection

        def send(message: Message) -> None:
            # No backpressure is needed: the transport's send window bounds the write buffer.
            broadcast([connection], protocol.encode(message))

        log.info("A satellite connected", extra={"room": room.name})
        lease.transport.attach_connection(send)
        lease.transport.handle_message(status)
        notice_task = asyncio.create_task(self._send_notice(send, room, status.output_rate))
        try:
            await run_until_first_completes(
                self._receive_messages(lease, connection),
                self._reauthorize_periodically(lease, connection.remote_address[0], room.name),
                room.wait_closed(),
            )
        finally:
            notice_task.cancel()
            if lease.connection is connection:
                lease.connection = None
                lease.transport.detach_connection()
                log.info("A satellite disconnected", extra={"room": room.name})

    async def _receive_messages(self, lease: _RoomLease, connection: ServerConnection) -> None:
        audio_seconds_limiter = TokenBucket(30, 2)
        while True:
            message = protocol.decode(await connection.recv())
            if lease.connection is not connection:
                return
            if not audio_seconds_limiter.try_consume(_get_duration_seconds(message)):
                raise AdmissionError("it sends audio much faster than real time")
            lease.transport.handle_message(message)
            if connection.transport.get_write_buffer_size() > 2 * protocol.MAX_DOWNLINK_BYTES:
                raise AdmissionError("it does not read what it is sent")

    async def _reauthorize_periodically(self, lease: _RoomLease, address: str, room_name: str) -> None:
        while True:
            await asyncio.sleep(REAUTHORIZATION_INTERVAL_SECONDS)
            try:
                peer, authorized_name = await self._authorize_address(address)
                if (peer.id, authorized_name) != (lease.node_id, room_name):
                    raise AdmissionError("its room has changed")
            except AdmissionError:
                lease.revoked.set()
                raise

    async def _send_notice(
        self, send: Callable[[Message], None], room: RoomSession, sample_rate: int
    ) -> None:
        self._notice_task = self._notice_task or self._tasks.create_task(self._synthesize_notice())
        if sample_rate and (speech := await asyncio.shield(self._notice_task)) is not None:
            pcm = (speech * (room.controls.volume / 100) ** 2).astype(np.int16)
            send(Notice(sample_rate, soxr.resample(pcm, OUTPUT_SAMPLE_RATE, sample_rate).tobytes()))

    async def _synthesize_notice(self) -> Pcm | None:
        with suppress(SpeechError):  # The satellite falls back to tones.
            if chunks := [
                chunk async for chunk in self._synthesizer.synthesize(self._get_disconnect_notice())
            ]:
                return np.concatenate(chunks)[: MAX_NOTICE_SECONDS * OUTPUT_SAMPLE_RATE]
        self._notice_task = None
        return None


def _get_duration_seconds(message: Message) -> float:
    """Return the audio duration of `message` for rate limiting; at least one block."""
    if not isinstance(message, Report):
        return protocol.BLOCK_SECONDS
    played_seconds = max(len(message.sequence_numbers), 1) * protocol.BLOCK_SECONDS
    return max(len(message.pcm) / 2 / message.sample_rate, played_seconds)


async def serve_satellites(
    *,
    get_config: Callable[[], Config],
    rooms: RoomRegistry,
    health: Health,
    synthesizer: Synthesizer,
    get_disconnect_notice: Callable[[], str],
) -> None:
    """Serve until cancelled. While Tailscale is down no satellite is admitted, and `health` reports it.

    `get_disconnect_notice` returns the text that a satellite speaks after losing its host.
    """
    config = get_config()
    async with TailscaleClient(config.admin.tailscale_socket) as tailscale, asyncio.TaskGroup() as tasks:
        server = _SatelliteServer(get_config, rooms, synthesizer, get_disconnect_notice, tailscale, tasks)
        listener = TailnetListener(tailscale, config.satellites.port)
        with health.register_probe("satellites", listener.get_health_issue):
            await listener.run(server.serve_socket)
