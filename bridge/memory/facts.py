"""The Stigmem fact model: validation, fingerprints, and the facts derived from other facts and stores."""

import hashlib
import json
import math
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from roomside.bridge.memory.settings import Scope

# Stigmem's own limits.
MAX_VALUE_CHARS = 256 * 1024
MAX_FIELD_CHARS = 2048

MAX_NOTICE_VALUE_CHARS = 1000
REINSTATED_ID_SUFFIX = ":reinstated"

type EndReason = Literal["retracted", "expired", "tombstoned"]
type ImportOrigin = Literal["letta", "zep"]

_VALUE_TYPE_BY_CLASS = {str: "string", bool: "boolean", int: "number", float: "number", type(None): "null"}
_MESSAGE_BY_ERROR_TYPE = {
    "missing": "is missing",
    "string_pattern_mismatch": "is empty",
    "model_type": "must be a JSON object",
}


class FactValue(BaseModel):
    model_config = ConfigDict(frozen=True)

    type: Literal["string", "text", "number", "boolean", "datetime", "ref", "null"]
    v: Any = None

    @model_validator(mode="before")
    @classmethod
    def _wrap_scalar(cls, raw_value: Any) -> Any:
        value_type = _VALUE_TYPE_BY_CLASS.get(type(raw_value))
        return {"type": value_type, "v": raw_value} if value_type else raw_value

    @model_validator(mode="after")
    def _validate_type(self) -> Self:
        if self.type != "null" and "v" not in self.model_fields_set:
            raise ValueError('"v" is missing')
        expected_type = self.type if self.type in ("number", "boolean", "null") else "string"
        if self.v is not None and _VALUE_TYPE_BY_CLASS.get(type(self.v)) != expected_type:
            raise ValueError(f'"v" must be a JSON {expected_type} when "type" is {self.type}')
        if expected_type == "number" and self.v is not None and not abs(self.v) < 1.7e308:
            raise ValueError('"v" must be a finite number')
        if isinstance(self.v, str):
            if len(self.v) > MAX_VALUE_CHARS:
                raise ValueError(f'"v" is longer than {MAX_VALUE_CHARS:,} characters, got {len(self.v):,}')
            self.v.encode()  # Rejects lone surrogates.
        return self

    @property
    def text(self) -> str:
        return "null" if self.v is None else str(self.v)


class Fact(BaseModel):
    """The field names are Stigmem's, and are also stored as JSON keys in `memory.db`."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    id: str = Field("", max_length=MAX_FIELD_CHARS)
    entity: str = Field(pattern=r"\S", max_length=MAX_FIELD_CHARS)
    relation: str = Field(pattern=r"\S", max_length=MAX_FIELD_CHARS)
    value: FactValue
    source: str = Field("", max_length=MAX_FIELD_CHARS)
    scope: Scope = "company"
    confidence: int | float = 1.0
    timestamp: str | None = None
    """The assertion time, in the format of `format_assertion_time`. None if it is unknown."""
    valid_until: str | None = Field(None, max_length=MAX_FIELD_CHARS)
    retracts: str | None = Field(None, max_length=MAX_FIELD_CHARS)
    """In a notice, the id of the fact that has ended."""
    garden_id: str | None = None
    sanitizer_warnings: tuple[str, ...] = ()
    sanitizer_redacted: bool = False

    @model_validator(mode="before")
    @classmethod
    def _drop_null_fields(cls, record: Any) -> Any:
        """A null field takes its default, except `value`, for which null is a valid value."""
        if not isinstance(record, Mapping):
            return record
        return {name: field for name, field in record.items() if field is not None or name == "value"}

    @field_validator("confidence", mode="plain")
    @classmethod
    def _validate_confidence(cls, raw_value: Any) -> int | float:
        is_numeric_text = isinstance(raw_value, str) and re.fullmatch(
            r"\s*+(\d++\.?+\d*+|\.\d++)([eE][-+]?\d+)?\s*", raw_value
        )
        number = float(raw_value) if is_numeric_text else raw_value
        if isinstance(number, bool) or not isinstance(number, int | float) or not 0 <= number <= 1:
            raise ValueError("must be a number from 0 to 1")
        return number

    @field_validator("timestamp", mode="plain")
    @classmethod
    def _normalize_timestamp(cls, raw_value: Any) -> str | None:
        try:
            return format_assertion_time(parse_iso_time(str(raw_value)))
        except ValueError, OverflowError:
            return None

    @classmethod
    def from_record(cls, record: object) -> Self:
        """Validate `record`. Raises a one-line ValueError that names each invalid field."""
        try:
            return cls.model_validate(record)
        except ValidationError as error:
            messages = (
                f"{'.'.join(map(str, detail['loc']))}: "
                + _MESSAGE_BY_ERROR_TYPE.get(detail["type"], detail["msg"])
                for detail in error.errors()[:10]
            )
            raise ValueError("; ".join(messages).replace("Value error, ", "").removeprefix(": ")) from None

    @property
    def fingerprint(self) -> str:
        """A hash of all but `id` and `timestamp`. `memory.db` and Zep store it, so it must never change."""
        if self.is_reinstatement:
            # It must differ from the original's, and be computable after a tombstone has erased the value.
            return compute_digest(self.id)
        scalar = self.value.v
        if self.value.type == "number" and scalar is not None and scalar == math.floor(scalar):
            scalar = int(scalar)
        expiry = self.expires_at or self.valid_until or None
        return compute_digest(
            [self.entity, self.relation, self.value.type, scalar],
            [self.source, self.scope, float(self.confidence), expiry, self.retracts],
        )

    @property
    def expires_at(self) -> float | None:
        """`valid_until` as Unix time. Stigmem accepts any text there; unparsable text never expires."""
        try:
            return parse_iso_time(self.valid_until) if self.valid_until else None
        except ValueError:
            return None

    @property
    def is_reinstatement(self) -> bool:
        return self.id.endswith(REINSTATED_ID_SUFFIX)

    def to_record(self) -> dict[str, Any]:
        """Return the record format of Stigmem and of the adapters."""
        record = self.model_dump(
            include={"id", "entity", "relation", "value", "source", "scope", "confidence"}
        )
        if self.value.type == "null":
            record["value"] = {"type": "null"}
        optional = {"valid_until": self.valid_until, "retracts": self.retracts, "timestamp": self.timestamp}
        return record | {"contradicted": False} | {name: text for name, text in optional.items() if text}

    def create_notice(self, reason: EndReason, ended_at: float | None = None) -> Fact:
        """Return a fact that says this one has ended. The agent's search for either finds both."""
        text = (
            "Withdrawn: forget what you were told about this, and do not repeat it."
            if reason == "tombstoned"
            else f"No longer true ({reason}): {self.value.text[:MAX_NOTICE_VALUE_CHARS]}"
        )
        return self.model_copy(
            update={
                "id": f"{self.id}:{reason}",
                "retracts": self.id,
                "value": FactValue(type="text", v=text),
                "confidence": 0.0,
                "valid_until": None,
                "timestamp": format_assertion_time(ended_at) if ended_at else None,
            }
        )

    def create_reinstatement(self) -> Fact:
        """Return the copy that follows this fact's withdrawal notice once the tombstone is revoked."""
        return self.model_copy(update={"id": self.id + REINSTATED_ID_SUFFIX})


def compute_digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def parse_iso_time(text: str) -> float:
    """Convert ISO 8601 to Unix time. A time with no offset is UTC, as in Stigmem."""
    parsed = datetime.fromisoformat(text)
    return (parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)).timestamp()


def format_iso_time(unix_time: float) -> str:
    return datetime.fromtimestamp(unix_time, UTC).isoformat()


def format_assertion_time(unix_time: float) -> str:
    """Return UTC at a fixed width, so that the order of the texts is the order of the times."""
    return datetime.fromtimestamp(unix_time, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def get_import_prefix(origin: ImportOrigin, owner_id: str | None = None) -> str:
    """Return the entity prefix of the facts imported from `origin`, or from one agent or user there."""
    return (f"stigmem://{origin}/" + (f"{owner_id}/" if owner_id else "")).lower()


def create_imported_fact(
    origin: ImportOrigin,
    owner_id: str,
    item_id: str,
    text: str,
    *,
    source: str,
    scope: Scope,
    valid_until: str | None = None,
) -> Fact:
    """Convert a passage or an edge. The entity is unique: facts that share entity and relation conflict."""
    return Fact(
        id=item_id,
        entity=get_import_prefix(origin, owner_id) + item_id.lower(),
        relation="letta:archival_memory" if origin == "letta" else "zep:episodic_fact",
        value=FactValue(type="text", v=text[:MAX_VALUE_CHARS]),
        source=source,
        scope=scope,
        valid_until=valid_until,
    )
