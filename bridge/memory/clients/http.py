"""The HTTP client of all three stores, and the translation of every failure into StoreError."""

import base64
import email.utils
import functools
import json
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, override
from urllib.parse import quote

import httpx

from roomside.bridge.memory.errors import ResponseTooLargeError, StoreError

CONNECT_TIMEOUT_SECONDS = 10.0
KEEPALIVE_SECONDS = 3.0
"""Below uvicorn's 5 s, so that a write never uses a connection that the server is closing."""
MAX_RETRY_AFTER_SECONDS = 3600.0
MAX_READ_RETRIES = 3
MAX_RESPONSE_BYTES = 32 * 2**20
MAX_ERROR_DETAIL_CHARS = 200

type ReadHook = Callable[[], None]
"""Called before each read request. It may block or raise."""


@dataclass(frozen=True)
class HttpClientFactory:
    """Creates clients for one store. The fields are the names that its error messages use."""

    store_name: str
    url_setting: str
    key_setting: str

    def create_client(self, timeout_seconds: float, before_read: ReadHook | None = None) -> httpx.Client:
        """The client follows no redirect, which could send a key or a fact to another host."""
        return _StoreHttpClient(self.store_name, self._create_status_error, timeout_seconds, before_read)

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Convert SDK exceptions, and exceptions caused by a malformed response, to StoreError."""
        try:
            yield
        except StoreError:
            raise
        except Exception as error:
            cause = error.__cause__ if isinstance(error.__cause__, StoreError | httpx.HTTPError) else error
            if isinstance(cause, StoreError):
                raise cause from None
            fix = f"Check that {self.store_name} is running, and {self.url_setting}."
            # The cause is not chained: its text can quote a header or a response, and so the key.
            if isinstance(cause, httpx.ConnectError | httpx.ConnectTimeout | httpx.PoolTimeout):
                raise StoreError(f"{self.store_name} cannot be reached: {cause}", fix) from None
            failure = "did not answer" if isinstance(cause, httpx.HTTPError) else "sent a malformed response"
            message = f"{self.store_name} {failure} ({type(cause).__name__})"
            raise StoreError(message, fix, may_be_in_flight=True) from None

    def _create_status_error(self, response: httpx.Response) -> StoreError:
        status_code = response.status_code
        setting = self.key_setting if status_code in (401, 403) else self.url_setting
        return StoreError(
            f"{self.store_name} answered {status_code}: {_get_error_detail(response)}",
            f"Look in {self.store_name}'s log." if status_code >= 500 else f"Check {setting}.",
            status_code=status_code,
            retry_after_seconds=_parse_retry_after(response.headers.get("retry-after", "")),
            may_be_in_flight=status_code in (408, 502, 504),
        )


class _StoreHttpClient(httpx.Client):
    """Raises StoreError for an error status or an oversized body, before an SDK can parse or log either."""

    def __init__(
        self,
        store_name: str,
        create_status_error: Callable[[httpx.Response], StoreError],
        timeout_seconds: float,
        before_read: ReadHook | None,
    ) -> None:
        super().__init__(
            timeout=httpx.Timeout(timeout_seconds, connect=min(timeout_seconds, CONNECT_TIMEOUT_SECONDS)),
            verify=_get_ssl_context(),
            limits=httpx.Limits(keepalive_expiry=KEEPALIVE_SECONDS),
        )
        self._store_name = store_name
        self._create_status_error = create_status_error
        self._timeout_seconds = timeout_seconds
        self._before_read = before_read

    @override
    def send(self, request: httpx.Request, *, stream: bool = False, **options: Any) -> httpx.Response:
        """Retry a read after a short rate limit here; otherwise a long listing would restart indefinitely."""
        is_read = request.method == "GET" or request.url.path.endswith(("/list", "/lookup"))
        options["follow_redirects"] = False
        retry_count = 0
        while True:
            if is_read and self._before_read:
                self._before_read()
            response = super().send(request, stream=True, **options)
            if response.is_success:
                return response if stream else self._buffer_response(response)
            error = self._create_status_error(self._buffer_response(response))
            delay_seconds = error.retry_after_seconds or 0
            is_retryable = is_read and error.is_rate_limited and 0 < delay_seconds <= self._timeout_seconds
            if not is_retryable or retry_count == MAX_READ_RETRIES:
                raise error
            time.sleep(delay_seconds)
            retry_count += 1

    def _buffer_response(self, response: httpx.Response) -> httpx.Response:
        """Return a new response. The original is in a reference cycle, which would retain a large body."""
        body = bytearray()
        with closing(response):
            for chunk in response.iter_bytes():
                body += chunk
                if len(body) > MAX_RESPONSE_BYTES:
                    raise ResponseTooLargeError(
                        f"{self._store_name} sent a response larger than {MAX_RESPONSE_BYTES // 2**20} MiB",
                        f"Look in {self._store_name}'s log.",
                        may_be_in_flight=True,
                    )
        headers = [
            (name, value) for name, value in response.headers.raw if name.lower() != b"content-encoding"
        ]
        return httpx.Response(
            response.status_code, headers=headers, content=bytes(body), request=response.request
        )


def parse_http_date(header: str) -> float | None:
    try:
        return email.utils.parsedate_to_datetime(header).timestamp()
    except ValueError:
        return None


@functools.cache
def _get_ssl_context() -> ssl.SSLContext:
    return httpx.create_ssl_context()


def _get_error_detail(response: httpx.Response) -> str:
    """Return the body's message, without credentials. A structured detail quotes the request: skip it."""
    if response.status_code != 401:
        with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            body = response.json()
            detail = body.get("detail") or body["error"]["message"]
            if isinstance(detail, str):
                # Redaction comes before truncation, which could leave a prefix of the secret.
                for secret in _list_credentials(response.request):
                    detail = detail.replace(secret, "[secret]")
                return "".join(filter(str.isprintable, detail[:MAX_ERROR_DETAIL_CHARS]))
    return httpx.codes.get_reason_phrase(response.status_code)


def _list_credentials(request: httpx.Request) -> list[str]:
    """Return the request's credentials in each encoding that a server may echo, longest first."""
    scheme, _, credential = request.headers.get("authorization", "").partition(" ")
    secrets = [credential, request.url.password]
    if scheme == "Basic":
        secrets.append(base64.b64decode(credential).decode(errors="replace").partition(":")[2])
    encodings = {
        encoded
        for secret in filter(None, secrets)
        for encoded in (secret, quote(secret, safe=""), json.dumps(secret)[1:-1], repr(secret)[1:-1])
    }
    return sorted(encodings, key=len, reverse=True)


def _parse_retry_after(header: str) -> float | None:
    try:
        seconds = float(header)
    except ValueError:
        seconds = (parse_http_date(header) or 0) - time.time()
    return min(seconds, MAX_RETRY_AFTER_SECONDS) if seconds > 0 else None
