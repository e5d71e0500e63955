"""Errors that both protocols raise, and safe quoting of a server's text in their messages."""

import json
import ssl
from collections.abc import Iterator, Sequence
from urllib.parse import quote

from roomside.bridge.agent import AgentError, Failure
from roomside.bridge.letta.settings import LettaSettings

MAX_QUOTED_CHARS = 300


class NotFoundError(AgentError):
    """The server does not have the agent or the conversation, so nothing was delivered."""

    def __init__(self, detail: str) -> None:
        super().__init__(Failure.NO_AGENT, detail)


class ApprovalPendingError(AgentError):
    """Another client's approval is pending. Only that client may answer it, so waiting would not help."""

    def __init__(self, tool_names: Sequence[str] = ()) -> None:
        subject = f"an approval of {', '.join(tool_names)}" if tool_names else "an approval"
        super().__init__(Failure.BUSY, f"another client is waiting for {subject}; answer it there first")


class BackendClosedError(AgentError):
    def __init__(self) -> None:
        super().__init__(Failure.OFFLINE, "the connection to Letta was closed")


class MessageLimitError(AgentError):
    """A message from the server exceeds a size or nesting limit."""

    def __init__(self, violation: str) -> None:
        super().__init__(Failure.MODEL_ERROR, f"a message from Letta {violation}")


def summarize_server_text(text: object, settings: LettaSettings) -> str:
    """Return `text` as one short, printable line, with `settings.token` redacted."""
    summary = str(text or "")
    if settings.token:
        token = settings.token.get_secret_value()
        encodings = {token, quote(token, safe=""), json.dumps(token)[1:-1], repr(token)[1:-1]}
        for encoded_token in sorted(encodings, key=len, reverse=True):
            summary = summary.replace(encoded_token, "[redacted]")
    summary = " ".join(summary[: 10 * MAX_QUOTED_CHARS].split())[:MAX_QUOTED_CHARS]
    return "".join(filter(str.isprintable, summary))


def iterate_causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield `error` and its chain of causes, following the first member of an exception group."""
    while error:
        yield error
        members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
        error = members[0] if members else error.__cause__ or error.__context__


def describe_connect_error(error: BaseException, settings: LettaSettings) -> str:
    """Return a message that names the reason why no connection was made."""
    causes = list(iterate_causes(error))
    reason = summarize_server_text(causes[-1], settings) or "no response"
    for cause in reversed(causes):
        if isinstance(cause, ConnectionRefusedError):
            reason = "connection refused"
        elif isinstance(cause, ssl.SSLCertVerificationError):
            reason = f"its TLS certificate was rejected ({cause.verify_message})"
        elif isinstance(cause, ssl.SSLError) and not isinstance(cause, ssl.SSLWantReadError):
            plain_scheme = "ws" if str(settings.url).startswith("ws") else "http"
            reason = f"the TLS handshake failed; if that port has no TLS, use {plain_scheme}://"
    return f"cannot reach {settings.url}: {reason}"


def describe_redirect(status: int, location: str, settings: LettaSettings) -> str:
    """Redirects are never followed, because they could repeat a turn or disclose the token."""
    target = summarize_server_text(location.partition("?")[0], settings) or "another address"
    return f"{settings.url} redirects to {target} (HTTP {status}); set letta.url to the final address"
