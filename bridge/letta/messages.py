"""Parsing of Letta's JSON messages, which both protocols share."""

import json
import re
from itertools import accumulate
from typing import Any

from roomside.bridge.letta.errors import MessageLimitError

type Json = dict[str, Any]

DEFAULT_CONVERSATION_ID = "default"
SEND_MESSAGE_TOOL = "send_message"
TOOL_CALL_MESSAGE_TYPES = ("tool_call_message", "approval_request_message")
MAX_MESSAGE_BYTES = 16 * 2**20
MAX_JSON_DEPTH = 200

_JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_SURROGATE = re.compile("[\ud800-\udfff]")
_DEPTH_CHANGES = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}
_NON_BRACKETS = bytes(byte for byte in range(256) if byte not in _DEPTH_CHANGES)


def create_size_error() -> MessageLimitError:
    return MessageLimitError(f"exceeds the size limit of {MAX_MESSAGE_BYTES // 2**20} MiB")


def parse_json(data: bytes) -> Any:
    """Parse `data` in linear time. Raises `MessageLimitError` above MAX_JSON_DEPTH, or `ValueError`."""
    if data.count(b"[") + data.count(b"{") > MAX_JSON_DEPTH:
        brackets = _JSON_STRING.sub(b"", data).translate(None, _NON_BRACKETS)
        if max(accumulate(map(_DEPTH_CHANGES.__getitem__, brackets)), default=0) > MAX_JSON_DEPTH:
            raise MessageLimitError(f"exceeds the JSON nesting limit of {MAX_JSON_DEPTH} levels")
    return json.loads(data)


def get_text(content: str | list[Json] | None) -> str:
    """Return the text of a message's `content`, which is a string or a list of parts."""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content or ())


def get_tool_calls(message: Json) -> list[Json]:
    """Return the calls of a stored message, or the single call fragment of a streamed one."""
    calls = message.get("tool_calls") or message.get("tool_call") or []
    return calls if isinstance(calls, list) else [calls]


def replace_surrogates(arguments: Json) -> Json:
    """Replace lone surrogates, which cannot be encoded for a question or an event, with U+FFFD."""
    return dict(json.loads(_SURROGATE.sub("\ufffd", json.dumps(arguments, ensure_ascii=False))))


def parse_arguments(arguments_json: str | None) -> Json:
    """Parse a call's arguments. Anything but a JSON object is returned as text, for a question to quote."""
    try:
        arguments = parse_json((arguments_json or "{}").encode(errors="surrogatepass"))
    except ValueError, MessageLimitError:
        arguments = None
    if not isinstance(arguments, dict):
        arguments = {"arguments": arguments_json}
    arguments.pop("request_heartbeat", None)
    return replace_surrogates(arguments)
