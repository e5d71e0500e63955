"""One job's transactional outbox, and the set of fingerprints that its store is known to contain."""

import json
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from roomside.bridge.memory.facts import EndReason, Fact
from roomside.bridge.memory.storage.database import SyncDatabase
from roomside.bridge.memory.storage.fact_repository import convert_row_to_fact

IMPORTS_JOB_NAME = "imports"
MAX_RETRY_DELAY_SECONDS = 3600.0
MAX_UNREPORTED_ATTEMPTS = 3
MAX_LISTED_GROUPS = 20

type EntryKind = Literal["fact", "notice", "import", "turn"]


class Resolution(NamedTuple):
    """A new state for an entry. The state of an unconfirmed write, stored as 'unsure', has its own method."""

    state: Literal["pending", "sent", "withheld", "skipped", "failed"]
    reason: str = ""
    fingerprint: str | None = None


class UndeliveredGroup(NamedTuple):
    state: Literal["withheld", "failed", "unconfirmed"]
    reason: str
    entry_count: int
    example_id: str


@dataclass(frozen=True)
class OutboxEntry:
    id: int
    kind: EntryKind
    key: str
    is_unconfirmed: bool
    fingerprint: str | None
    """Of the last attempt's payload."""
    attempt_count: int
    body: str | None
    fact: Fact | None
    end_reason: EndReason | None


class Outbox:
    def __init__(self, database: SyncDatabase, job_name: str) -> None:
        self._database = database
        self._job_name = job_name

    def enqueue_facts(self, watermark: int) -> None:
        """Add an entry for each new fact whose sequence number is at most `watermark`."""
        enqueued_until = self._database.get_bookmark(self._job_name, "planned") or 0
        if watermark > enqueued_until:
            with self._database.open_transaction() as connection:
                connection.execute(
                    "INSERT OR IGNORE INTO outbox (worker, kind, key, fact) SELECT ?, 'fact', seq, seq"
                    " FROM facts WHERE seq > ? AND seq <= ? AND ending IS NOT 'retraction'",
                    (self._job_name, enqueued_until, watermark),
                )
                self._database.set_bookmark(self._job_name, "planned", watermark)

    def enqueue_body(self, kind: EntryKind, key: str, body: str, importing_job: str | None = None) -> None:
        with self._database.open_transaction() as connection:
            connection.execute(
                "INSERT OR IGNORE INTO outbox (worker, kind, key, body, learned_by) VALUES (?, ?, ?, ?, ?)",
                (self._job_name, kind, key, body, importing_job),
            )

    def find_entry(self, kind: EntryKind, key: str) -> Mapping[str, str | None] | None:
        """Return the entry's `state` and `body`."""
        query = "SELECT state, body FROM outbox WHERE worker = ? AND kind = ? AND key = ?"
        return next(map(dict, self._database.fetch_rows(query, self._job_name, kind, key)), None)

    def list_due_entries(self, limit: int) -> list[OutboxEntry]:
        """Return the oldest. A due time beyond the maximum delay means that the clock was set back."""
        now = time.time()
        rows = [
            row
            for state in ("unsure", "pending")
            for row in self._database.fetch_rows(
                "SELECT outbox.id AS entry_id, kind, key, state, mark, attempts, body, facts.*"
                " FROM outbox LEFT JOIN facts ON seq = fact"
                " WHERE worker = ? AND state = ? AND due_at NOT BETWEEN ? AND ? ORDER BY outbox.id LIMIT ?",
                *(self._job_name, state, now, now + 2 * MAX_RETRY_DELAY_SECONDS, limit),
            )
        ]
        return [
            OutboxEntry(
                id=row["entry_id"],
                kind=row["kind"],
                key=row["key"],
                is_unconfirmed=row["state"] == "unsure",
                fingerprint=row["mark"],
                attempt_count=row["attempts"],
                body=row["body"],
                fact=convert_row_to_fact(row) if row["seq"] else None,
                end_reason=row["ending"],
            )
            for row in sorted(rows, key=lambda row: row["entry_id"])[:limit]
        ]

    def has_work(self, unconfirmed_since: float) -> bool:
        """Return whether an entry is due, or a write attempted after `unconfirmed_since` is unconfirmed."""
        query = "SELECT 1 FROM outbox WHERE worker = ? AND state = 'unsure' AND tried_at > ? LIMIT 1"
        return bool(
            self._database.fetch_rows(query, self._job_name, unconfirmed_since) or self.list_due_entries(1)
        )

    def record_attempt(self, fingerprint_by_id: Mapping[int, str], commit_timeout_seconds: float) -> None:
        """Call it before the request, so that a crash leaves the entries unconfirmed and not pending."""
        now = time.time()
        with self._database.open_transaction() as connection:
            connection.executemany(
                "UPDATE outbox SET state = 'unsure', mark = ?, attempts = attempts + 1, tried_at = ?,"
                " due_at = ? WHERE id = ?",
                [
                    (fingerprint, now, now + commit_timeout_seconds, entry_id)
                    for entry_id, fingerprint in fingerprint_by_id.items()
                ],
            )

    def postpone_entries(self, entry_ids: Iterable[int], delay_seconds: float, reason: str) -> None:
        due_at = time.time() + min(delay_seconds, MAX_RETRY_DELAY_SECONDS)
        with self._database.open_transaction() as connection:
            connection.executemany(
                "UPDATE outbox SET due_at = ?, note = ? WHERE id = ?",
                [(due_at, reason, entry_id) for entry_id in entry_ids],
            )

    def resolve_entries(
        self, resolution_by_id: Mapping[int, Resolution], *, undo_attempt: bool = False
    ) -> None:
        """With `undo_attempt`, decrement the entries' attempt counts."""
        if resolution_by_id:
            with self._database.open_transaction() as connection:
                connection.executemany(
                    "UPDATE outbox SET state = ?, note = ?, mark = coalesce(?, mark), due_at = 0,"
                    " attempts = attempts - ? WHERE id = ?",
                    [
                        (*resolution, undo_attempt, entry_id)
                        for entry_id, resolution in resolution_by_id.items()
                    ],
                )

    def is_in_store(self, key: str | None) -> bool:
        """`key` is a fingerprint or one of the store's own ids."""
        query = "SELECT 1 FROM present WHERE worker = ? AND mark = ?"
        return bool(self._database.fetch_rows(query, self._job_name, key))

    def record_in_store(self, keys: Iterable[str]) -> None:
        """Record fingerprints or ids that the store contains, and confirm the writes that match them."""
        if new_rows := [(self._job_name, key) for key in keys if not self.is_in_store(key)]:
            with self._database.open_transaction() as connection:
                connection.executemany("INSERT OR IGNORE INTO present VALUES (?, ?)", new_rows)
                connection.execute(
                    "UPDATE outbox SET state = 'sent', note = '' WHERE worker = ?1 AND state = 'unsure'"
                    " AND EXISTS (SELECT 1 FROM present WHERE worker = ?1 AND mark = outbox.mark)",
                    (self._job_name,),
                )

    def record_dropped(self, fingerprints: Sequence[str], reason: str) -> None:
        """Fail the entries that the store accepted and later dropped, so that a retry sends them again."""
        is_listed = "worker = :worker AND mark IN (SELECT value FROM json_each(:fingerprints))"
        parameters = {"worker": self._job_name, "fingerprints": json.dumps(fingerprints)}
        with self._database.open_transaction() as connection:
            connection.execute(f"DELETE FROM present WHERE {is_listed}", parameters)
            connection.execute(
                f"UPDATE outbox SET state = 'failed', note = :reason, tried_at = :now WHERE {is_listed}"
                " AND state = 'sent'",
                parameters | {"reason": reason, "now": time.time()},
            )

    def requeue_entries(self, state: Literal["withheld", "failed"]) -> None:
        with self._database.open_transaction() as connection:
            connection.execute(
                "UPDATE outbox SET state = 'pending', note = '', attempts = 0 WHERE worker = ? AND state = ?",
                (self._job_name, state),
            )

    def reset_backoff(self, commit_timeout_seconds: float) -> None:
        """Make each unconfirmed entry due as soon as its last write can no longer commit."""
        with self._database.open_transaction() as connection:
            connection.execute(
                "UPDATE outbox SET due_at = min(due_at, tried_at + ?) WHERE worker = ? AND state = 'unsure'",
                (commit_timeout_seconds, self._job_name),
            )

    def clear(self) -> None:
        """Delete all of the job's state, including its bookmarks."""
        with self._database.open_transaction() as connection:
            for table in ("outbox", "present", "bookmarks"):
                connection.execute(f"DELETE FROM {table} WHERE worker = ?", (self._job_name,))

    def count_entries(self) -> dict[str, int]:
        """Return the counters of WorkerStatus by field name."""
        query = "SELECT state, count(*) FROM outbox WHERE worker = ? GROUP BY state"
        counts = {row[0]: row[1] for row in self._database.fetch_rows(query, self._job_name)}
        query = "SELECT count(*) FROM outbox WHERE learned_by = ?"
        return {state: counts.get(state, 0) for state in ("sent", "withheld", "failed")} | {
            "pending": counts.get("pending", 0) + counts.get("unsure", 0),
            "learned": self._database.fetch_rows(query, self._job_name)[0][0],
        }

    def get_failure_reason(self, since: float) -> str | None:
        """Return the reason of an entry that failed, or failed repeatedly, after `since`."""
        rows = self._database.fetch_rows(
            "SELECT note FROM outbox WHERE worker = ? AND state IN ('failed', 'unsure') AND tried_at > ?"
            " AND (state = 'failed' OR attempts > ? AND note != '') LIMIT 1",
            *(self._job_name, since, MAX_UNREPORTED_ATTEMPTS),
        )
        return rows[0][0] if rows else None

    def list_undelivered_groups(self) -> list[UndeliveredGroup]:
        """Group undelivered entries by state and reason, largest group first."""
        rows = self._database.fetch_rows(
            "SELECT replace(state, 'unsure', 'unconfirmed'), note, count(*),"
            " coalesce(min(facts.id), min(key)) FROM outbox LEFT JOIN facts ON seq = fact"
            " WHERE worker = ? AND state IN ('withheld', 'failed', 'unsure')"
            " GROUP BY state, note ORDER BY count(*) DESC LIMIT ?",
            *(self._job_name, MAX_LISTED_GROUPS),
        )
        return [UndeliveredGroup(*row) for row in rows]
