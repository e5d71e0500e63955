"""The single WebSocket to an App Server: requests with their responses, and each conversation's frames."""

import asyncio
import itertools
import json
import logging
from collections.abc import Callable
from typing import override
from urllib.parse import urlsplit

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.frames import CloseCode

from roomside.bridge.agent import AgentError, Failure
from roomside.bridge.letta.errors import (
    BackendClosedError,
    MessageLimitError,
    NotFoundError,
    describe_connect_error,
    describe_redirect,
    summarize_server_text,
)
from roomside.bridge.letta.messages import MAX_MESSAGE_BYTES, Json, create_size_error, parse_json
from roomside.bridge.letta.settings import LettaSettings

# At the debug level, the library logs its request headers, which contain the token.
protocol_log = logging.getLogger(f"{__name__}.wire")
protocol_log.setLevel(logging.INFO)

type FrameListener = Callable[[Json | AgentError], None]
"""Receives a conversation's frames, and the error that ended the connection."""


class _ConnectWithoutRedirects(connect):
    """A redirect would send the token to another address."""

    @override
    def process_redirect(self, exc: Exception) -> Exception | str:
        return exc


class Connection:
    def __init__(self, settings: LettaSettings) -> None:
        self._settings = settings
        self._socket: ClientConnection | None = None
        self._reader: asyncio.Task[None] | None = None
        self._connect_lock = asyncio.Lock()
        self._file_read_lock = asyncio.Lock()
        self._is_closed = False
        self._request_numbers = itertools.count()
        self._pending_responses: dict[str, asyncio.Future[Json | AgentError]] = {}
        self.listeners: dict[tuple[str, str], FrameListener] = {}
        """By agent id and conversation id."""

    async def send_request(self, request_type: str, **fields: object) -> Json:
        """Return the response, or raise `AgentError` if it reports an error."""
        response = await self._exchange_request(request_type, **fields)
        if error := summarize_server_text(response.get("error"), self._settings):
            if "not found" in error.lower():
                raise NotFoundError(error)
            raise AgentError(Failure.OFFLINE, f"the server rejected {request_type}: {error}")
        return response

    async def _exchange_request(self, request_type: str, **fields: object) -> Json:
        """Connect if necessary, and return the response with any `error` field."""
        await self._connect()
        request_id = f"roomside-{next(self._request_numbers)}"
        future = self._pending_responses[request_id] = asyncio.Future[Json | AgentError]()
        try:
            async with asyncio.timeout(self._settings.request_timeout_seconds):
                await self.send_frame(request_type, request_id=request_id, **fields)
                response = await future
        except TimeoutError:
            raise self._create_timeout_error() from None
        finally:
            del self._pending_responses[request_id]
        if isinstance(response, AgentError):
            raise response
        return response

    async def send_frame(self, frame_type: str, **fields: object) -> None:
        """Send without connecting: a turn's frames are valid only on the connection that started it."""
        if self._socket is None:
            raise self._create_disconnect_error()
        try:
            await self._socket.send(json.dumps({"type": frame_type, **fields}))
        except ConnectionClosed:
            raise self._create_disconnect_error() from None

    async def read_file(self, path: str) -> str | None:
        """Return a file on the server's host, or None if it is missing or the server may not read it."""
        async with self._file_read_lock:  # Newer servers refuse a third concurrent read.
            response = await self._exchange_request("read_file", path=path)
        if not (error := summarize_server_text(response.get("error"), self._settings)):
            return str(response["content"])
        if error.startswith(("ENOENT", "ENOTDIR", "EACCES", "EISDIR")):
            return None
        raise AgentError(Failure.BUSY, f"the server could not read {path}: {error}")

    async def list_messages(self, agent_id: str, conversation_id: str, query: Json) -> list[Json]:
        response = await self.send_request(
            "conversation_messages_list",
            conversation_id=conversation_id,
            query={"agent_id": agent_id, **query},
        )
        return list(response["messages"])

    async def close(self) -> None:
        self._is_closed = True
        if self._socket:
            await self._socket.close()
        if self._reader:
            await self._reader

    async def _connect(self) -> None:
        async with self._connect_lock:
            if self._is_closed:
                raise BackendClosedError
            if self._socket is None:
                self._socket = await self._open_socket()
                self._reader = asyncio.create_task(self._read_frames(self._socket))

    async def _open_socket(self) -> ClientConnection:
        settings, url = self._settings, self._settings.url or ""
        token = settings.token.get_secret_value() if settings.token else ""
        try:
            return await _ConnectWithoutRedirects(
                url if urlsplit(url).path else f"{url}/ws",
                additional_headers={"Authorization": f"Bearer {token}"} if token else None,
                open_timeout=settings.request_timeout_seconds,
                ping_interval=settings.quiet_seconds,
                ping_timeout=settings.request_timeout_seconds,
                close_timeout=1,
                compression=None,
                max_size=MAX_MESSAGE_BYTES,
                logger=protocol_log,
            )
        except InvalidStatus as error:
            status = error.response.status_code
            if status == 401:
                raise AgentError(Failure.UNAUTHORISED, "the server refused the token (HTTP 401)") from None
            if 300 <= status < 400:
                detail = describe_redirect(status, error.response.headers.get("Location", ""), settings)
            else:
                hint = "; a REST server needs http://" if status in (403, 404) else ""
                detail = f"{url} answered the WebSocket handshake with HTTP {status}{hint}"
            raise AgentError(Failure.OFFLINE, detail) from None
        except TimeoutError:
            raise self._create_timeout_error() from None
        except (OSError, EOFError, WebSocketException) as error:
            raise AgentError(Failure.OFFLINE, describe_connect_error(error, settings)) from None

    async def _read_frames(self, socket: ClientConnection) -> None:
        error = self._create_disconnect_error()
        try:
            while True:
                self._dispatch_frame(parse_json(await socket.recv(decode=False)))
        except ConnectionClosed as closed:
            if closed.sent and closed.sent.code == CloseCode.MESSAGE_TOO_BIG:
                error = create_size_error()
            elif closed.sent and "keepalive" in closed.sent.reason:
                error = self._create_timeout_error()
        except MessageLimitError as limit_error:
            error = limit_error
            await socket.close()
        except ValueError, LookupError, TypeError, AttributeError:
            error = AgentError(Failure.OFFLINE, f"{self._settings.url} does not answer like an App Server")
            await socket.close()
        finally:
            self._socket = None
            for future in self._pending_responses.values():
                if not future.done():
                    future.set_result(error)
            for listener in self.listeners.values():
                listener(error)

    def _dispatch_frame(self, frame: Json) -> None:
        scope = frame.get("runtime") or frame
        if listener := self.listeners.get((scope.get("agent_id", ""), scope.get("conversation_id", ""))):
            listener(frame)
        if (future := self._pending_responses.get(frame.get("request_id", ""))) and not future.done():
            future.set_result(frame)

    def _create_disconnect_error(self) -> AgentError:
        return AgentError(Failure.OFFLINE, f"the connection to {self._settings.url} broke")

    def _create_timeout_error(self) -> AgentError:
        return AgentError(Failure.TIMEOUT, f"{self._settings.url} has stopped answering")
