"""HTTP connections: uvicorn's h11 protocol on our own sockets, with connection limits and a request timeout.

This is the only module that uses uvicorn's internals, so pyproject.toml pins its version. `uvicorn.Server`
is not used: it polls ten times a second and exposes no peer credentials.
"""

import asyncio
import json
import socket
import struct
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from typing import override

import h11
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn import Config
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.server import ServerState

MAX_CONNECTIONS = 256
"""For each listening socket, so that tailnet clients cannot exhaust the local socket's limit."""
MAX_CONNECTIONS_PER_ADDRESS = 128
MAX_HEADER_BYTES = 16 * 1024
HEADERS_TOO_LARGE = f"The request's URL and headers are larger than {MAX_HEADER_BYTES // 1024} KiB"
REQUEST_TIMEOUT_SECONDS = 10.0
"""For receiving a whole request."""

_PEER_CREDENTIALS = struct.Struct("iII")


@dataclass(frozen=True)
class ConnectionInfo:
    """The kernel's information on a connection, available to requests as `scope["state"]["connection"]`."""

    peer_address: str | None
    """The peer's IP address, or None on the unix socket."""
    peer_uid: int | None
    """The peer's user id on the unix socket, or None on a TCP socket."""
    abort: Callable[[], None]


class _LimitedH11Protocol(H11Protocol):
    def __init__(self, config: Config, state: ServerState, connection_counts: Counter[str]) -> None:
        super().__init__(config, state, {})
        self._connection_counts = connection_counts
        self._peer_address: str | None = None
        self._request_timeout: asyncio.TimerHandle | None = None

    @override
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        sock, uid = transport.get_extra_info("socket"), None
        if sock.family == socket.AF_UNIX:
            credentials = sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER_CREDENTIALS.size)
            _, uid, _ = _PEER_CREDENTIALS.unpack(credentials)
        else:
            self._peer_address = self.client[0] if self.client else ""
            self._connection_counts[self._peer_address] += 1
        self.app_state = {"connection": ConnectionInfo(self._peer_address, uid, transport.abort)}
        self._restart_request_timeout()
        if self._connection_counts[self._peer_address or ""] > MAX_CONNECTIONS_PER_ADDRESS:
            self._refuse_connection(
                429, f"One address may open at most {MAX_CONNECTIONS_PER_ADDRESS} connections"
            )
        elif len(self.connections) > MAX_CONNECTIONS:
            self._refuse_connection(429, f"At most {MAX_CONNECTIONS} connections may be open")

    @override
    def send_400_response(self, msg: str) -> None:
        is_too_large = self.conn.our_state is h11.IDLE and len(self.conn.trailing_data[0]) > MAX_HEADER_BYTES
        self._refuse_connection(400, HEADERS_TOO_LARGE if is_too_large else "The request is not valid HTTP")

    @override
    def on_response_complete(self) -> None:
        self._restart_request_timeout()
        super().on_response_complete()

    @override
    def connection_lost(self, exc: Exception | None) -> None:
        if self._request_timeout:
            self._request_timeout.cancel()
        if self._peer_address is not None:
            self._connection_counts -= Counter([self._peer_address])
        super().connection_lost(exc)

    def _restart_request_timeout(self) -> None:
        if self._request_timeout:
            self._request_timeout.cancel()
        if self in self.connections:
            self._request_timeout = self.loop.call_later(REQUEST_TIMEOUT_SECONDS, self._abort_if_incomplete)

    def _abort_if_incomplete(self) -> None:
        if self.conn.their_state is h11.IDLE and not self.conn.trailing_data[0]:
            self.transport.abort()  # No request has begun.
        elif self.conn.their_state in (h11.IDLE, h11.SEND_BODY):
            self._refuse_connection(408, f"The request did not arrive within {REQUEST_TIMEOUT_SECONDS:g} s")

    def _refuse_connection(self, status_code: int, detail: str) -> None:
        """Send an error unless a response has begun, and close without waiting for the client to read it."""
        if self.conn.our_state in (h11.IDLE, h11.SEND_RESPONSE):
            body = json.dumps({"detail": detail})
            self.transport.write(
                f"HTTP/1.1 {status_code} {HTTPStatus(status_code).phrase}\r\nconnection: close\r\n"
                f"content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode()
            )
        self.transport.abort()


@asynccontextmanager
async def serve_socket(app: ASGIApp, sock: socket.socket) -> AsyncIterator[None]:
    """Serve `app` on the bound socket `sock`. On exit, abort every connection."""

    async def call_app(scope: Scope, receive: Receive, send: Send) -> None:
        with suppress(asyncio.CancelledError):  # uvicorn would log each cancelled request as an exception.
            await app(scope, receive, send)

    config = Config(
        call_app,
        interface="asgi3",
        http="h11",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        timeout_keep_alive=int(REQUEST_TIMEOUT_SECONDS),  # The default equals the console's polling interval.
        h11_max_incomplete_event_size=MAX_HEADER_BYTES,
    )
    state, connection_counts = ServerState(), Counter[str]()
    server = await asyncio.get_running_loop().create_server(
        lambda: _LimitedH11Protocol(config, state, connection_counts), sock=sock
    )
    try:
        yield
    finally:
        server.close()
        server.abort_clients()
        for task in state.tasks:
            task.cancel()
        await asyncio.gather(*state.tasks, return_exceptions=True)
