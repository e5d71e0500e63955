"""Errors from an address that is not a working Letta server. A fake on loopback gives each response."""

import asyncio
import json
from contextlib import asynccontextmanager, suppress

import pytest
from websockets.asyncio.server import serve

from roomside.bridge.agent import AgentError
from roomside.bridge.letta.messages import MAX_MESSAGE_BYTES
from tests.support.letta_bridge import open_backend

TOKEN = "s3cret/token"
HTML_PAGE = b"<!DOCTYPE html><html><head><title>Bad &amp; broken\ngateway</title></head><body><p>x</p></body>"


@asynccontextmanager
async def serve_response(status, body, headers=b""):
    """Yield a port that answers every request alike, and the list of requests."""
    requests = []

    async def handle_connection(reader, writer):
        requests.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n%s\r\n" % (status, len(body), headers) + body)
        with suppress(ConnectionError):
            await writer.drain()
        writer.close()

    async with await asyncio.start_server(handle_connection, "127.0.0.1", 0) as server:
        yield server.sockets[0].getsockname()[1], requests


async def get_error_message(url):
    async with open_backend({"url": url, "token": TOKEN}) as backend:
        with pytest.raises(AgentError) as error:
            await backend.list_agents()
        assert "s3cret" not in f"{error.value} {backend.get_health_issue()}"
        return str(error.value)


@pytest.mark.parametrize("scheme", ["http", "ws"])
async def test_redirect_is_named_and_not_followed(scheme):
    async with serve_response(308, b"", b"Location: /letta/?session=s3cret\r\n") as (port, requests):
        assert "redirects to /letta/ (HTTP 308)" in await get_error_message(f"{scheme}://127.0.0.1:{port}")
    assert len(requests) == 1


@pytest.mark.parametrize("status", [200, 400, 404, 502])
async def test_html_page_is_described_without_markup(status):
    async with serve_response(status, HTML_PAGE, b"Content-Type: text/html\r\n") as (port, _):
        message = await get_error_message(f"http://127.0.0.1:{port}")
    assert 'an HTML page titled "Bad & broken gateway"' in message
    assert "<" not in message


@pytest.mark.parametrize("prefix", ["", "x" * 280])
@pytest.mark.parametrize("echo", [TOKEN, "s3cret%2Ftoken"])
async def test_echoed_token_is_redacted_before_truncation(prefix, echo):
    async with serve_response(500, json.dumps({"detail": f"{prefix} Bearer {echo}"}).encode()) as (port, _):
        assert "Bearer [redacted]" in await get_error_message(f"http://127.0.0.1:{port}")


@pytest.mark.parametrize("status", [200, 500])
async def test_response_above_size_limit_is_refused(status):
    async with serve_response(status, b" " * (MAX_MESSAGE_BYTES + 1)) as (port, _):
        assert "size limit of 16 MiB" in await get_error_message(f"http://127.0.0.1:{port}")


@pytest.mark.parametrize(
    ("create_frame", "expected"),
    [
        (lambda request: json.dumps(request | {"error": f"bad {TOKEN}"}), "bad [redacted]"),
        (lambda request: "[" * 100_000, "nesting limit of 200 levels"),
        (lambda request: " " * (MAX_MESSAGE_BYTES + 1), "size limit of 16 MiB"),
    ],
    ids=["token", "nesting", "size"],
)
async def test_invalid_app_server_frame_is_explained(create_frame, expected):
    async def handle_connection(socket):
        await socket.send(create_frame(json.loads(await socket.recv())))
        await socket.wait_closed()

    async with serve(handle_connection, "127.0.0.1", 0) as server:
        assert expected in await get_error_message(f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}")
