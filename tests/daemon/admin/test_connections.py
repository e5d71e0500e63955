"""The subclass of uvicorn's protocol, which depends on internals of the pinned version."""

import asyncio
import os
import socket
from contextlib import asynccontextmanager, suppress

from roomside.daemon.admin import connections

REQUEST = b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"


@asynccontextmanager
async def serve_app(sock):
    """Yield the ConnectionInfo of each request."""
    connection_infos = []

    async def handle_request(scope, receive, send):
        connection_infos.append(scope["state"]["connection"])
        await send({"type": "http.response.start", "status": 204})
        await send({"type": "http.response.body"})

    async with connections.serve_socket(handle_request, sock):
        yield connection_infos


async def send_request(reader, writer):
    """Return the response's head, or b"" if the server aborted the connection."""
    writer.write(REQUEST)
    with suppress(ConnectionError, asyncio.IncompleteReadError):
        return await reader.readuntil(b"\r\n\r\n")
    return b""


async def test_unix_socket_request_has_peer_uid():
    with socket.socket(socket.AF_UNIX) as sock:
        sock.bind("")
        async with serve_app(sock) as connection_infos:
            stream = await asyncio.open_unix_connection(sock.getsockname())
            assert b" 204 " in await send_request(*stream)
    assert [(info.peer_address, info.peer_uid) for info in connection_infos] == [(None, os.geteuid())]
    assert await send_request(*stream) == b""
    stream[1].close()


async def test_connections_over_the_address_limit_are_refused(monkeypatch):
    monkeypatch.setattr(connections, "MAX_CONNECTIONS_PER_ADDRESS", 1)
    with socket.create_server(("127.0.0.1", 0)) as sock:
        async with serve_app(sock) as connection_infos:
            first = await asyncio.open_connection(*sock.getsockname())
            assert b" 204 " in await send_request(*first)
            second = await asyncio.open_connection(*sock.getsockname())
            response = await second[0].read()
            assert b" 429 " in response and b"at most 1 connections" in response
            assert b" 204 " in await send_request(*first)
    assert {(info.peer_address, info.peer_uid) for info in connection_infos} == {("127.0.0.1", None)}
    first[1].close()
    second[1].close()
