"""Snapshots of a room's state, for the API and for other rooms."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from roomside.bridge.agent import PendingToolCall

type RoomKind = Literal["local", "satellite", "browser", "phone", "file"]
type RunPhase = Literal["queued", "running", "background"]


@dataclass(frozen=True)
class PendingConfirmation:
    id: int
    question: str
    actions: Sequence[PendingToolCall]
    expires_at: float | None
    """Unix time. None while the question is being spoken."""


@dataclass(frozen=True)
class RunStatus:
    """An unfinished turn."""

    generation: int
    agent: str
    text: str
    source: Literal["voice", "text"]
    started_at: float
    """Unix time."""
    phase: RunPhase
    reply: str
    tool_calls: Sequence[str]
