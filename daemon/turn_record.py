"""The stored record of a finished turn, and its JSON schema in events, the API and the CLI."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Literal, Self

from roomside.bridge.agent import ToolOutcomeKind

TURN_FIELDS = (
    "id",
    "room",
    "agent",
    "generation",
    "started_at",
    "source",
    "text",
    "reply",
    "heard",
    "outcome",
    "transcript_ms",
    "request_ms",
    "first_token_ms",
    "first_audio_ms",
    "trigger",
    "tool_calls",
    "detail",
)
"""The JSON fields and SQL columns of a turn. These are external names and must not change."""


class TurnTrigger(StrEnum):
    """How a turn began. The values are stored, and reported by the API."""

    WAKE_WORD = "wake_word"
    FOLLOW_UP = "follow_up"
    BARGE_IN = "barge_in"
    OPEN_MICROPHONE = "open_microphone"
    TYPED = "typed"
    AGENT = "agent"


@dataclass(frozen=True)
class ToolCallRecord:
    name: str
    outcome: ToolOutcomeKind


@dataclass(frozen=True)
class TurnRecord:
    id: str
    room: str
    agent: str
    generation: int
    started_at: float
    """Unix time of the end of speech. The `*_ms` latencies are relative to it."""
    source: Literal["voice", "text"]
    text: str
    reply: str = ""
    heard: str = ""
    """The prefix of `reply` that was played."""
    outcome: str = "answered"
    transcript_ms: float | None = None
    request_ms: float | None = None
    first_token_ms: float | None = None
    first_audio_ms: float | None = None
    trigger: TurnTrigger | None = None
    """How the turn began. None for a voice turn that Roomside 0.1.0 stored."""
    tool_calls: tuple[ToolCallRecord, ...] = ()
    detail: str = ""
    """The cause of a failed turn, with secrets redacted."""

    def to_json(self) -> dict[str, Any]:
        """Return the JSON object with the keys in `TURN_FIELDS`."""
        tool_calls = [{"name": call.name, "outcome": call.outcome} for call in self.tool_calls]
        return {name: getattr(self, name) for name in TURN_FIELDS} | {"tool_calls": tool_calls}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        """Invert `to_json`. Other keys, such as an event's `type`, are ignored."""
        tool_calls = tuple(ToolCallRecord(call["name"], call["outcome"]) for call in fields["tool_calls"])
        trigger = TurnTrigger(fields["trigger"]) if fields["trigger"] else None
        values: dict[str, Any] = {name: fields[name] for name in TURN_FIELDS}
        values.update(tool_calls=tool_calls, trigger=trigger)
        return cls(**values)
