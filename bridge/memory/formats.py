"""The text formats of a fact: Letta's `[stigmem]` passage and Zep's `[STIGMEM]` message."""

import json
import re
from typing import Any

from roomside.bridge.memory.facts import Fact
from roomside.bridge.memory.settings import Scope

PASSAGE_TAG = "[stigmem]"
MESSAGE_TAG = "[STIGMEM]"

_METADATA_FIELDS = ("stigmem_id", "value_type", "source", "confidence", "valid_until", "retracts")
# The separators of `str.splitlines`, and NUL, which Letta drops.
_UNSAFE_CHARACTER = re.compile("[\0\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")
# The value group is greedy, so that line breaks which another writer left unescaped cannot inject fields.
_PASSAGE = re.compile(
    r"\[stigmem\]\nentity:([^\n]*)\nrelation:([^\n]*)\nvalue:(.*)\n(value_type:.*)", re.DOTALL
)


def format_passage(fact: Fact) -> str:
    """Return the 0.1.0 adapter's text, followed by optional fields that its parser ignores."""
    fields, escaped_names = _serialize_fields(fact)
    if escaped_names:
        fields["escaped"] = ",".join(escaped_names)
    return "\n".join([PASSAGE_TAG, *(f"{name}:{text}" for name, text in fields.items())])


def has_passage_tag(text: str) -> bool:
    return text.lstrip().partition("\n")[0].rstrip() == PASSAGE_TAG


def parse_passage(text: str, default_scope: Scope = "company") -> Fact | None:
    """Return None unless `text` is a complete, valid fact."""
    if not (match := _PASSAGE.fullmatch(text.strip())):
        return None
    entity, relation, value, remainder = match.groups()
    pairs = [line.partition(":")[::2] for line in remainder.split("\n")]
    pairs += [("entity", entity), ("relation", relation), ("value", value)]
    fields: dict[str, Any] = {"scope": default_scope} | {name.strip(): field.strip() for name, field in pairs}
    try:
        for name in filter(None, fields.get("escaped", "").split(",")):
            fields[name] = json.loads(fields[name])
        value_type = fields["value_type"]
        fields["value"] = {"type": value_type, "v": _parse_value(value_type, fields["value"])}
        return Fact.from_record(
            fields | {"id": fields.get("stigmem_id"), "timestamp": fields.get("asserted_at")}
        )
    except ValueError, LookupError, TypeError, AttributeError, RecursionError:
        return None


def format_message(fact: Fact) -> tuple[str, dict[str, str]]:
    """Return the message's content, and metadata with the fields that the content omits."""
    fields, escaped_names = _serialize_fields(fact)
    content = (
        f"{MESSAGE_TAG} {fields['entity']} | {fields['relation']}: {fields['value']}"
        f" (scope={fact.scope}, confidence={fact.confidence:.2f})"
    )
    metadata = {name: fields.get(name) for name in _METADATA_FIELDS} | {"escaped": ",".join(escaped_names)}
    return content, {name: text for name, text in metadata.items() if text}


def _serialize_fields(fact: Fact) -> tuple[dict[str, str], list[str]]:
    """Return each field as one line of text, and the names of the fields that were escaped."""
    fields = {
        "entity": fact.entity,
        "relation": fact.relation,
        "value": None if fact.value.v is None and fact.value.type != "null" else fact.value.text,
        "value_type": fact.value.type,
        "source": fact.source,
        "scope": fact.scope,
        "confidence": str(fact.confidence),
        "stigmem_id": fact.id,
    }
    optional_fields = {
        "valid_until": fact.valid_until,
        "retracts": fact.retracts,
        "asserted_at": fact.timestamp,
        "reinstated": "The withdrawal of this fact was revoked." if fact.is_reinstatement else None,
    }
    fields |= {name: text for name, text in optional_fields.items() if text}
    escaped_names = [name for name, text in fields.items() if _needs_escaping(text)]
    serialized = {
        name: _escape_text(text) if name in escaped_names else str(text) for name, text in fields.items()
    }
    return serialized, escaped_names


def _needs_escaping(text: str | None) -> bool:
    return text is None or text != text.strip() or bool(_UNSAFE_CHARACTER.search(text))


def _escape_text(text: str | None) -> str:
    """Return a one-line JSON string. Other non-ASCII text is kept, so that the agent can search for it."""
    return _UNSAFE_CHARACTER.sub(
        lambda match: f"\\u{ord(match[0]):04x}", json.dumps(text, ensure_ascii=False)
    )


def _parse_value(value_type: str, text: str | None) -> object:
    if value_type == "null" or text is None:
        return None
    if value_type == "boolean":
        return {"true": True, "false": False}[text.lower()]
    if value_type == "number":
        exceeds_float_precision = re.fullmatch(r"-?\d{16,}", text)
        return int(text) if exceeds_float_precision else float(text)
    return text
