"""HTTP calls through letta-client, with plain JSON in and out. Every failure is an `AgentError`.

The SDK's generic `get` and `post` are used instead of its typed resources, which would cost start-up time
and memory and would build a model for every token.
"""

import asyncio
import re
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING, Any, Literal

import httpx

from roomside.bridge.agent import AgentError, Failure
from roomside.bridge.letta.errors import (
    BackendClosedError,
    MessageLimitError,
    NotFoundError,
    describe_connect_error,
    iterate_causes,
)
from roomside.bridge.letta.messages import Json, parse_json
from roomside.bridge.letta.rest.errors import (
    RequestRejectedError,
    ResponseLostError,
    UnreachableError,
    create_response_error,
    describe_html_page,
)
from roomside.bridge.letta.rest.event_stream import iterate_events, limit_body_size
from roomside.bridge.letta.settings import LettaSettings

if TYPE_CHECKING:
    from letta_client import AsyncLetta

KEEP_ALIVE_SECONDS = 4.0
"""The server closes an idle connection after 5 s."""
MIN_CLIENT_TOOLS_VERSION = (0, 16, 7)
"""The oldest server known to let a client tool override a server-side tool."""


class RestApi:
    def __init__(self, settings: LettaSettings) -> None:
        self._settings = settings
        self._client: AsyncLetta | None = None
        self._client_lock = asyncio.Lock()
        self._clock_offset = timedelta()
        self._supports_client_tools = False

    def get_age_seconds(self, timestamp: str) -> float:
        """Return the age of `timestamp` on the server's clock, which may differ from this device's."""
        moment = datetime.fromisoformat(timestamp)
        server_now = datetime.now(UTC) + self._clock_offset
        return (server_now - moment.replace(tzinfo=moment.tzinfo or UTC)).total_seconds()

    async def supports_client_tools(self) -> bool:
        """An older server ignores unknown request fields, so an unknown version counts as unsupported."""
        if not self._supports_client_tools:
            with suppress(RequestRejectedError, NotFoundError):
                version = str((await self.get("/v1/health/")).get("version"))
                if match := re.match(r"(\d{1,5})\.(\d{1,5})\.(\d{1,5})", version):
                    self._supports_client_tools = tuple(map(int, match.groups())) >= MIN_CLIENT_TOOLS_VERSION
        return self._supports_client_tools

    async def get(self, path: str, **query: Any) -> Any:
        client = await self._get_client()
        with self._convert_errors():
            async with asyncio.timeout(self._settings.request_timeout_seconds):
                response = await client.get(path, cast_to=httpx.Response, options={"params": query})
            if date := response.headers.get("date"):
                self._clock_offset = parsedate_to_datetime(date) - datetime.now(UTC)
            return self._parse_response(response)

    async def send(self, method: Literal["post", "patch"], path: str, body: Json, **query: Any) -> Any:
        send_request = getattr(await self._get_client(), method)
        with self._convert_errors():
            async with asyncio.timeout(self._settings.request_timeout_seconds):
                response = await send_request(
                    path, cast_to=httpx.Response, body=body, options={"params": query}
                )
            return self._parse_response(response) if response.content else None

    async def start_run(self, path: str, body: Json) -> AsyncGenerator[Json]:
        """Yield a run's messages, streamed or not. There is no timeout: the caller monitors the run."""
        client = await self._get_client()
        from letta_client import AsyncStream

        with self._convert_errors():
            if not body["streaming"]:
                result = self._parse_response(await client.post(path, cast_to=httpx.Response, body=body))
                for message in (
                    *result["messages"],
                    {**result["stop_reason"], "message_type": "stop_reason"},
                ):
                    yield message
                return
            stream = await client.post(
                path, cast_to=object, body=body, stream=True, stream_cls=AsyncStream[Any]
            )
            async with stream:
                async for name, data in iterate_events(stream.response.aiter_bytes()):
                    if data.startswith(b"[DONE]"):
                        break
                    if name == b"error":
                        raise create_response_error(200, _parse_error_body(data), self._settings)
                    if name in (b"", b"message"):
                        yield parse_json(data)

    async def close(self) -> None:
        if self._client:
            await self._client.close()

    async def _get_client(self) -> AsyncLetta:
        if not self._settings.url:
            raise AgentError(Failure.OFFLINE, "no server is set: give letta.url in the config, or LETTA_URL")
        async with self._client_lock:
            self._client = self._client or await asyncio.to_thread(self._create_client)
        if self._client.is_closed():
            raise BackendClosedError
        return self._client

    def _create_client(self) -> AsyncLetta:
        from letta_client import AsyncLetta

        timeout = httpx.Timeout(None, connect=self._settings.request_timeout_seconds / 2)
        http_client = httpx.AsyncClient(
            limits=httpx.Limits(max_connections=None, keepalive_expiry=KEEP_ALIVE_SECONDS),
            timeout=timeout,
            follow_redirects=False,
            event_hooks={"response": [limit_body_size]},
        )
        client = AsyncLetta(
            base_url=self._settings.url, max_retries=0, timeout=timeout, http_client=http_client
        )
        # Without a key, the SDK would use LETTA_API_KEY, which may be meant for another server.
        client.api_key = self._settings.token.get_secret_value() if self._settings.token else None
        return client

    def _parse_response(self, response: httpx.Response) -> Any:
        try:
            return parse_json(response.content)
        except ValueError:
            if html_page := describe_html_page(response.text, self._settings):
                detail = f"{self._settings.url} is not a Letta REST API; it returned {html_page}"
                raise ResponseLostError(Failure.OFFLINE, detail) from None
            raise

    @contextmanager
    def _convert_errors(self) -> Iterator[None]:
        from letta_client import APIConnectionError, APIStatusError

        url = self._settings.url
        try:
            yield
        except APIStatusError as error:
            location = error.response.headers.get("location", "")
            raise create_response_error(error.status_code, error.body, self._settings, location) from None
        except TimeoutError:
            raise ResponseLostError(Failure.TIMEOUT, f"{url} has stopped answering") from None
        except (APIConnectionError, httpx.HTTPError) as error:
            causes = list(iterate_causes(error))
            if limit_errors := [cause for cause in causes if isinstance(cause, MessageLimitError)]:
                raise limit_errors[0] from None
            if any(isinstance(cause, httpx.ConnectError | httpx.ConnectTimeout) for cause in causes):
                is_refused = any(isinstance(cause, ConnectionRefusedError) for cause in causes)
                detail = describe_connect_error(error, self._settings)
                raise UnreachableError(detail, is_refused=is_refused) from None
            raise ResponseLostError(Failure.OFFLINE, f"the connection to {url} broke") from None
        except ValueError, LookupError, TypeError:
            raise ResponseLostError(Failure.OFFLINE, f"{url} does not answer like a Letta server") from None


def _parse_error_body(data: bytes) -> object:
    try:
        return parse_json(data)
    except ValueError:
        return data.decode(errors="replace")
