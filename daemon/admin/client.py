"""A blocking client of the admin API. It uses only the standard library, to keep the CLI's start-up short."""

import http.client
import json
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Self, override
from urllib.parse import urlencode, urlsplit

from roomside.daemon.admin import addresses

TIMEOUT_SECONDS = 30.0
"""Socket timeout. It exceeds the event stream's heartbeat interval."""


class ClientError(Exception):
    """A request failed. The message names the cause."""


class DaemonUnreachableError(ClientError):
    """The connection failed, or the response had a 5xx status."""


class _UnixConnection(http.client.HTTPConnection):
    def __init__(self, path: Path) -> None:
        super().__init__("localhost")
        self._path = path

    @override
    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(TIMEOUT_SECONDS)
        with addresses.open_short_path(self._path) as short_path:
            self.sock.connect(short_path)


class AdminClient:
    def __init__(
        self, address: str, create_connection: Callable[[], http.client.HTTPConnection], base_path: str = ""
    ) -> None:
        self.address = address
        self._create_connection = create_connection
        self._base_path = base_path + addresses.API_PREFIX

    @classmethod
    def for_state_directory(cls, state_directory: Path | None) -> Self:
        """Create a client of the daemon that uses `state_directory`, or of the system service if None."""
        path = state_directory / addresses.SOCKET_NAME if state_directory else addresses.SERVICE_SOCKET_PATH
        if state_directory and not os.path.exists(path):
            path = addresses.get_socket_path(state_directory)
        return cls(str(path), partial(_UnixConnection, path))

    @classmethod
    def for_host(cls, host: str) -> Self:
        """Create a client of `host`: a tailnet name, `name:port`, or a `tailscale serve` URL."""
        try:
            url = urlsplit(host if "://" in host else f"//{host}")
            port = url.port or {"": addresses.DEFAULT_PORT, "http": 80, "https": 443}[url.scheme]
            factory = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
            create_connection = partial(factory, url.hostname or "", port, timeout=TIMEOUT_SECONDS)
            if not create_connection().host.encode("idna"):
                raise ValueError(host)
        except ValueError, KeyError, http.client.InvalidURL:
            raise ClientError(f"{host!r} is not a host name, name:port or an http(s) URL") from None
        return cls(host, create_connection, url.path.rstrip("/"))

    def get(self, path: str, **query: Any) -> Any:
        return self.send_request("GET", path, **query)

    def send_request(
        self, method: str, path: str, body: Any = None, *, blocking: bool = False, **query: Any
    ) -> Any:
        """Return the decoded JSON response. With `blocking`, wait for it with no timeout."""
        with self._open_response(method, path, body, query, blocking=blocking) as response:
            return json.loads(response.read() or "null")

    def stream_events(self, **query: Any) -> Iterator[dict[str, Any]]:
        """Yield events until the stream ends."""
        with self._open_response("GET", "/events", None, query) as response:
            for line in response:
                if line.startswith(b"data:") and line.endswith(b"\n"):
                    yield json.loads(line[5:])

    @contextmanager
    def _open_response(
        self, method: str, path: str, body: Any, query: dict[str, Any], *, blocking: bool = False
    ) -> Iterator[http.client.HTTPResponse]:
        parameters = {key: value for key, value in query.items() if value is not None}
        try:
            with closing(self._create_connection()) as connection:
                connection.request(
                    method,
                    f"{self._base_path}{path}?{urlencode(parameters)}",
                    None if body is None else json.dumps(body).encode(),
                    {"Content-Type": "application/json"},
                )
                if blocking:
                    connection.sock.settimeout(None)
                response = connection.getresponse()
                if response.status >= 300:
                    error_class = DaemonUnreachableError if response.status >= 500 else ClientError
                    raise error_class(
                        _read_error_detail(response)
                        or f"{self.address} answered {response.status} {response.reason}"
                    )
                yield response
        except PermissionError:
            raise ClientError(
                f"Permission denied for {self.address}: use sudo, or join the group roomside"
            ) from None
        except FileNotFoundError, ConnectionRefusedError:
            raise DaemonUnreachableError(f"No Roomside is running at {self.address}") from None
        except (OSError, http.client.HTTPException) as error:
            raise DaemonUnreachableError(f"Cannot reach {self.address}: {error}") from None
        except ValueError:
            raise ClientError(f"The response from {self.address} is not Roomside's JSON") from None


def _read_error_detail(response: http.client.HTTPResponse) -> str:
    if response.headers.get_content_type() != "application/json":
        return ""
    body = json.load(response)
    return str(body.get("detail", "")) if isinstance(body, dict) else ""
