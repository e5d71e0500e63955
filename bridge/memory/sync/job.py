"""The base class of the sync jobs, and their shared dependencies."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace

from roomside.bridge.database import DatabaseError
from roomside.bridge.letta.settings import LettaSettings
from roomside.bridge.memory.errors import StoreError
from roomside.bridge.memory.settings import MemorySettings, get_secret_value
from roomside.bridge.memory.status import WorkerStatus
from roomside.bridge.memory.storage.database import SyncDatabase
from roomside.bridge.memory.storage.fact_repository import FactRepository
from roomside.bridge.memory.storage.locks import acquire_store_lock
from roomside.bridge.memory.storage.outbox import Outbox

FAILURE_REPORT_SECONDS = 86400
PROGRESS_INTERVAL_SECONDS = 0.5

type HealthIssue = tuple[str, str]
"""A problem and its fix."""
type DryRunSink = Callable[[str, str], None]
"""Receives a job's name and the text that the job would send."""


@dataclass(frozen=True)
class JobContext:
    settings: MemorySettings
    letta_settings: LettaSettings
    database: SyncDatabase
    wait_for_throttle: Callable[[], None]
    """Called before each request. It blocks during a conversation, and raises to stop the job."""
    on_progress: Callable[[str], None]
    """Called with a job's name after the job has changed the database."""
    dry_run_sink: DryRunSink | None = None


class SyncJob(ABC):
    """The work for one store. `name` is public, and is the job's key in `memory.db`."""

    lock_name: str

    def __init__(self, name: str, context: JobContext) -> None:
        self.name = name
        self.context = context
        self.settings = context.settings
        self.database = context.database
        self.repository = FactRepository(context.database)
        self.outbox = Outbox(context.database, name)
        self.exit_stack = ExitStack()

    def update_outbox(self) -> None:
        """Do the work that needs only the database. It runs while the store is down too."""
        return

    def run(self, *, full_scan: bool) -> None:
        """Do the work that is due; with `full_scan`, also the periodic scans. Raises StoreError."""
        with acquire_store_lock(self.database.path.parent, self.lock_name, self.context.wait_for_throttle):
            self.sync_store(full_scan=full_scan)

    @abstractmethod
    def sync_store(self, *, full_scan: bool) -> None:
        """The body of `run`, called with the store's lock held."""

    def retry_failed(self) -> None:
        self.outbox.requeue_entries("failed")
        self.outbox.reset_backoff(self.settings.settle_seconds)

    def report_progress(self) -> None:
        self.context.on_progress(self.name)

    def requeue_on_policy_change(self, policy_digest: str) -> None:
        """Evaluate withheld entries again if `policy_digest` differs from the stored one."""
        if self.database.get_bookmark(self.name, "policy") != policy_digest:
            with self.database.open_transaction():
                self.outbox.requeue_entries("withheld")
                self.database.set_bookmark(self.name, "policy", policy_digest)

    def apply_counts(self, status: WorkerStatus) -> WorkerStatus:
        """Return `status` with the outbox's current counters."""
        return replace(status, **self.outbox.count_entries())  # type: ignore[arg-type]

    def get_delivery_issue(self) -> HealthIssue | None:
        """Describe entries that fail although the store is reachable."""
        if reason := self.outbox.get_failure_reason(time.time() - FAILURE_REPORT_SECONDS):
            return (
                f"Some facts were not delivered. {self._redact_keys(reason)}",
                "See `roomside memory status`, then `roomside memory retry`.",
            )
        return None

    def save_issue(self, issue: HealthIssue | None) -> None:
        """Store the last run's issue for `roomside memory status`, which contacts no store."""
        self.database.set_bookmark(self.name, "problem", list(issue) if issue else None)

    def load_issue(self) -> HealthIssue | None:
        issue = self.database.get_bookmark(self.name, "problem")
        return (self._redact_keys(issue[0]), issue[1]) if issue else None

    def _redact_keys(self, stored_message: str) -> str:
        """Release 0.1.0 stored error messages with any key that the server had echoed."""
        keys = self.settings.stigmem.api_key, self.settings.zep.api_key, self.context.letta_settings.token
        for key in filter(None, map(get_secret_value, keys)):
            stored_message = stored_message.replace(key, "[secret]")
        return stored_message


def describe_error(error: Exception) -> HealthIssue:
    if isinstance(error, StoreError):
        return str(error), error.fix
    if isinstance(error, DatabaseError | OSError):
        return str(error), "Check that the state directory is writable and its disk is not full."
    return f"The sync failed with {type(error).__name__}", "This is a bug: please report it with the log."
