"""Converts exceptions to the API's error responses."""

from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.exceptions import HTTPException

from roomside.bridge.agent import AgentError, Failure
from roomside.bridge.database import DatabaseError
from roomside.daemon.admin import schemas
from roomside.daemon.admin.access import RequestRefusedError
from roomside.daemon.admin.middleware import BODY_TOO_LARGE
from roomside.daemon.config.schema import ConfigError
from roomside.daemon.logs import redact_secrets
from roomside.daemon.room.registry import RoomError
from roomside.daemon.speakers.errors import SpeakerError, SpeakerNotFoundError

MAX_DETAIL_CHARS = 2000
MAX_REPORTED_FIELDS = 5
HANDLED_ERRORS = (
    RequestValidationError,
    ValueError,
    ConfigError,
    AgentError,
    DatabaseError,
    RoomError,
    SpeakerError,
    RequestRefusedError,
)
VALIDATION_MESSAGES = {
    "missing": "is required",
    "extra_forbidden": "is not a known field",
    "json_invalid": "is not valid JSON",
    "string_too_short": "must not be blank",
    "string_too_long": "must have at most {max_length:,} characters",
    "greater_than": "must be greater than {gt:,.12g}",
    "greater_than_equal": "must be at least {ge:,.12g}",
    "less_than_equal": "must be at most {le:,.12g}",
}
"""By pydantic's error type."""


def add_error_handlers(app: FastAPI) -> None:
    for error_class in HANDLED_ERRORS:
        app.add_exception_handler(error_class, _create_error_response)
    app.add_exception_handler(413, _create_error_response)


def format_validation_error(error: Mapping[str, Any]) -> str:
    """Describe one of pydantic's errors. Unlike FastAPI's default response, it omits the input."""
    location, context = error["loc"], error.get("ctx", {})
    field = ".".join(part for part in location[1:] if isinstance(part, str)) or location[0]
    if context.get("pattern") == schemas.NON_BLANK_PATTERN:
        return f"{field} must not be blank"
    if message := VALIDATION_MESSAGES.get(error["type"]):
        return f"{field} {message.format_map(context)}"
    return f"{field}: {error['msg']}"


async def _create_error_response(request: Request, error: Exception) -> Response:
    status_code, detail = 422, str(error)
    match error:
        case RequestValidationError():
            detail = "; ".join(map(format_validation_error, error.errors()[:MAX_REPORTED_FIELDS]))
        case ValidationError():
            raise error  # A ValueError subclass, but raised by a response model: a server error.
        case HTTPException(status_code=413):  # A chunked body, which has no declared length.
            status_code, detail = 413, BODY_TOO_LARGE
        case RequestRefusedError():
            status_code = error.status_code
        case AgentError():
            status_code = 404 if error.failure is Failure.NO_AGENT else 503
        case SpeakerNotFoundError():
            status_code = 404
        case RoomError():
            status_code = 409
        case DatabaseError():
            status_code = 503
    detail = redact_secrets(detail)[:MAX_DETAIL_CHARS].encode(errors="replace").decode()
    return Response(
        schemas.Error(detail=detail).model_dump_json(), status_code, media_type="application/json"
    )
