"""Correlation ids, by which Roomside finds its own runs even when it never received their ids.

A run keeps almost nothing of its request, and the user message is stored only after the first step. It
does keep `include_return_message_types`, with its order and duplicates. Each request therefore lists every
type that it needs, followed by base-5 digits encoded as duplicates: owner, process slot, request nonce.
"""

import hashlib
import secrets

from roomside.bridge.letta.messages import Json
from roomside.bridge.letta.recovery_state import MAX_PROCESS_SLOTS, ConversationRecord

DIGIT_SYMBOLS = [
    "assistant_message",
    "reasoning_message",
    "tool_call_message",
    "tool_return_message",
    "approval_request_message",
]
OWNER_DIGIT_COUNT = 10
SLOT_DIGIT_COUNT = 3
NONCE_DIGIT_COUNT = 10

type CorrelationId = list[str]


def get_correlation_id(run: Json) -> CorrelationId:
    return (run.get("request_config") or {}).get("include_return_message_types") or []


def create_correlation_id(record: ConversationRecord) -> CorrelationId:
    return [
        *_encode_owner(record),
        *_encode_number(record.recovery_state.process_slot, SLOT_DIGIT_COUNT),
        *_encode_number(secrets.randbits(32), NONCE_DIGIT_COUNT),
    ]


def get_process_slot(run: Json, record: ConversationRecord) -> int | None:
    """Return the slot from which this device sent `run` to the conversation, or None if it did not."""
    correlation_id, owner = get_correlation_id(run), _encode_owner(record)
    if correlation_id[: len(owner)] != owner:
        return None
    digits = correlation_id[len(owner) :][:SLOT_DIGIT_COUNT]
    slots = range(MAX_PROCESS_SLOTS)
    return next((slot for slot in slots if _encode_number(slot, SLOT_DIGIT_COUNT) == digits), None)


def _encode_owner(record: ConversationRecord) -> CorrelationId:
    digest = hashlib.sha256(f"{record.recovery_state.device_id}/{record.id}".encode()).digest()
    return [*DIGIT_SYMBOLS, *_encode_number(int.from_bytes(digest[:8]), OWNER_DIGIT_COUNT)]


def _encode_number(number: int, digit_count: int) -> CorrelationId:
    base = len(DIGIT_SYMBOLS)
    return [DIGIT_SYMBOLS[number // base**index % base] for index in range(digit_count)]
