"""The middleware in front of every route: rate limits, authorization, CORS, security headers, audit log."""

import json
import logging
import time
from typing import Any

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from roomside.daemon.admin.access import (
    AuthenticatedUser,
    Authorizer,
    RequestContext,
    RequestRefusedError,
    Role,
)
from roomside.daemon.admin.connections import HEADERS_TOO_LARGE, MAX_HEADER_BYTES

log = logging.getLogger(__name__)
audit_log = logging.getLogger("roomside.audit")

SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
READS_PER_SECOND = 100.0
WRITES_PER_SECOND = 10.0
BURST_SECONDS = 5.0
MAX_RATE_LIMITED_CLIENTS = 1024
MAX_BODY_BYTES = 256 * 1024
BODY_TOO_LARGE = f"The request body is larger than {MAX_BODY_BYTES // 1024} KiB"
DEADLINE_HEADER = "roomside-deadline"

CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
SECURITY_HEADERS = [
    (b"content-security-policy", CONTENT_SECURITY_POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"referrer-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
    (b"vary", b"origin"),
]
PREFLIGHT_HEADERS = [
    (b"access-control-allow-methods", b"GET, POST, PUT, PATCH, DELETE"),
    (b"access-control-allow-headers", f"content-type, {DEADLINE_HEADER}".encode()),
    (b"access-control-allow-private-network", b"true"),
    (b"access-control-max-age", b"600"),
]


class TokenBucket:
    """A token bucket for each client, stored as the monotonic time at which it is full again."""

    def __init__(self, tokens_per_second: float) -> None:
        self._seconds_per_token = 1 / tokens_per_second
        self._full_at: dict[object, float] = {}

    def try_acquire(self, client_key: object) -> bool:
        now = time.monotonic()
        full_at = max(self._full_at.get(client_key, now), now) + self._seconds_per_token
        if full_at - now > BURST_SECONDS:
            return False
        if len(self._full_at) > MAX_RATE_LIMITED_CLIENTS:
            self._full_at.clear()
        self._full_at[client_key] = full_at
        return True


class AccessMiddleware:
    """Every unsafe method requires an operator, so a new route is closed to viewers unless it is a GET."""

    def __init__(self, app: ASGIApp, authorizer: Authorizer) -> None:
        self._app = app
        self._authorizer = authorizer
        self._read_bucket = TokenBucket(READS_PER_SECOND)
        self._write_bucket = TokenBucket(WRITES_PER_SECOND)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = _decode_headers(scope)
        request = RequestContext(scope["state"]["connection"], headers)
        is_read = scope["method"] in SAFE_METHODS
        response_headers, status_code = list(SECURITY_HEADERS), 0
        action = f"{scope['method']} {scope['path']}"

        async def send_with_headers(message: Message) -> None:
            nonlocal status_code
            if message["type"] == "http.response.start":
                status_code = message["status"]
                message = {**message, "headers": [*message.get("headers", ()), *response_headers]}
            await send(message)

        user: AuthenticatedUser | None = None
        try:
            bucket = self._read_bucket if is_read else self._write_bucket
            if not bucket.try_acquire((request.client_address, request.connection.peer_uid)):
                response_headers.append((b"retry-after", b"1"))
                kind, rate = ("reads", READS_PER_SECOND) if is_read else ("writes", WRITES_PER_SECOND)
                raise RequestRefusedError(f"Too many requests: {kind} are limited to {rate:g} a second", 429)
            user = await self._authorizer.authorize_request(request)
            if "origin" in headers:
                response_headers.append((b"access-control-allow-origin", headers["origin"].encode("latin-1")))
            if not is_read and user.role is not Role.OPERATOR:
                raise RequestRefusedError(f"{user.name} is a viewer, and has read-only access")
            _check_size(scope, headers)
            if DEADLINE_HEADER in headers:
                _check_deadline(headers[DEADLINE_HEADER])
        except RequestRefusedError as error:
            client_name = user.name if user else request.client_address
            log.warning("Request refused", extra={"who": client_name, "action": action, "reason": str(error)})
            response_headers.append((b"content-type", b"application/json"))
            body = json.dumps({"detail": str(error)}).encode()
            return await _send_response(send_with_headers, error.status_code, body)

        if scope["method"] == "OPTIONS" and "access-control-request-method" in headers:
            response_headers += PREFLIGHT_HEADERS
            return await _send_response(send_with_headers, 200, b"")

        audit_fields: dict[str, Any] = {}
        scope["state"] |= {"user": user, "audit_fields": audit_fields}
        try:
            await self._app(scope, receive, send_with_headers)
        finally:
            if not is_read:
                fields = {"who": user.name, "action": action, "status": status_code, **audit_fields}
                audit_log.info("Admin change", extra=fields)


def _decode_headers(scope: Scope) -> dict[str, str]:
    """The values of a repeated header are joined, so that they match no address, host or origin."""
    headers: dict[str, str] = {}
    for raw_name, raw_value in scope["headers"]:
        name, value = raw_name.decode("latin-1"), raw_value.decode("latin-1")
        headers[name] = f"{headers[name]},{value}" if name in headers else value
    return headers


def _check_size(scope: Scope, headers: dict[str, str]) -> None:
    """h11 limits only headers that are still incomplete, and Starlette's 413 does not name its limit."""
    parts = [scope["path"], scope["query_string"], *headers, *headers.values()]
    if sum(map(len, parts)) > MAX_HEADER_BYTES:
        raise RequestRefusedError(HEADERS_TOO_LARGE, 400)
    if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise RequestRefusedError(BODY_TOO_LARGE, 413)


def _check_deadline(header_value: str) -> None:
    """Refuse an expired request: TCP delivers buffered data even after the client has timed out."""
    try:
        deadline = float(header_value)
    except ValueError:
        raise RequestRefusedError("Roomside-Deadline must be a Unix time in seconds", 400) from None
    if time.time() > deadline:
        raise RequestRefusedError("The request arrived after its deadline, so it was not executed", 408)


async def _send_response(send: Send, status_code: int, body: bytes) -> None:
    content_length = (b"content-length", b"%d" % len(body))
    await send({"type": "http.response.start", "status": status_code, "headers": [content_length]})
    await send({"type": "http.response.body", "body": body})
