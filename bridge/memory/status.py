"""The sync's status. These class and field names are public: the API and `roomside memory status --json`."""

from dataclasses import dataclass
from typing import Literal

WorkerState = Literal["starting", "idle", "working", "waiting", "open", "off"]
"""`waiting` is a backoff or a rate limit; `open` means that the circuit breaker is open."""


@dataclass(frozen=True)
class WorkerStatus:
    name: str
    state: WorkerState = "starting"
    pending: int = 0
    sent: int = 0
    withheld: int = 0
    failed: int = 0
    learned: int = 0
    errors: int = 0
    last_ok: float | None = None
    retry_at: float | None = None
    problem: str = ""
    fix: str = ""


@dataclass(frozen=True)
class SyncStatus:
    facts: int = 0
    paused: bool = False
    workers: tuple[WorkerStatus, ...] = ()
