"""Maps HTTP responses to errors. The error's class says whether the server may have acted."""

import html
import re

from roomside.bridge.agent import AgentError, Failure
from roomside.bridge.letta.errors import (
    ApprovalPendingError,
    NotFoundError,
    describe_redirect,
    summarize_server_text,
)
from roomside.bridge.letta.settings import LettaSettings

REJECTION_STATUSES = {400, 405, 406, 413, 415, 422, 501}
"""A proxy can send other statuses, such as 303, 408 or 502, after it has forwarded the request."""

_HTML_START = re.compile(r"\s*<(?:!doctype|\?xml|html|head|body|title|h1)", re.IGNORECASE)
_HTML_TITLE = re.compile(r"<(?:title|h1)[^<>]{0,200}>([^<]*)", re.IGNORECASE)


class ResponseLostError(AgentError):
    """No usable response arrived, so the server may or may not have acted."""


class UnreachableError(AgentError):
    """No connection was made, so the server has not acted."""

    def __init__(self, detail: str, *, is_refused: bool) -> None:
        super().__init__(Failure.OFFLINE, detail)
        self.is_refused = is_refused


class RequestRejectedError(AgentError):
    """The server did not accept the request in this form, and has not acted."""


class StreamFaultError(AgentError):
    """The run failed for a reason that a request without streaming may avoid."""


def describe_html_page(body: object, settings: LettaSettings) -> str | None:
    """Return a description of `body` without its markup, or None if it is not HTML."""
    if not isinstance(body, str) or not _HTML_START.match(body):
        return None
    title = _HTML_TITLE.search(body)
    title_text = summarize_server_text(html.unescape(title[1]), settings) if title else ""
    return f'an HTML page titled "{title_text}"' if title_text else "an HTML page"


def create_response_error(
    status: int, body: object, settings: LettaSettings, location: str = ""
) -> AgentError:
    """Return the error for a failed response. An error event inside a stream has `status` 200."""
    fields = body if isinstance(body, dict) else {"detail": body}
    html_page = describe_html_page(body, settings)
    detail = html_page or summarize_server_text(
        fields.get("detail") or fields.get("message") or fields.get("error"), settings
    )
    error_type = str(fields.get("error_type") or fields.get("error")).lower()
    if status in (200, 409) and "waiting for approval" in str(body):
        return ApprovalPendingError()
    if 300 <= status < 400:
        return ResponseLostError(Failure.OFFLINE, describe_redirect(status, location, settings))
    if status in (401, 403) and "llm" not in error_type:
        sender = f"a proxy ({html_page})" if html_page else "the server"
        return AgentError(Failure.UNAUTHORISED, f"{sender} refused the token (HTTP {status})")
    if status == 404:
        if isinstance(body, dict) and detail not in ("", "Not Found"):
            return NotFoundError(detail)
        hint = f"it returned {html_page} (HTTP 404)" if html_page else "an App Server needs ws://"
        return RequestRejectedError(Failure.OFFLINE, f"{settings.url} has no Letta REST API; {hint}")
    if status == 409:
        return AgentError(Failure.BUSY, f"the server reports that the conversation is in use: {detail}")
    if error_type == "llm_timeout":
        return AgentError(Failure.TIMEOUT, detail)
    if status == 200 or "llm" in error_type:
        # A provider that cannot stream says so. Rate limits, authentication and quotas are unrelated.
        is_stream_fault = "llm" not in error_type or bool(re.search(r"\bstream", detail, re.IGNORECASE))
        return (StreamFaultError if is_stream_fault else AgentError)(Failure.MODEL_ERROR, detail)
    if status in (402, 429):
        return AgentError(Failure.MODEL_ERROR, f"HTTP {status}: {detail}")
    if status in REJECTION_STATUSES:
        return RequestRejectedError(
            Failure.OFFLINE, f"the server rejected the request (HTTP {status}): {detail}"
        )
    return ResponseLostError(Failure.OFFLINE, f"{settings.url} failed with HTTP {status}: {detail}")
