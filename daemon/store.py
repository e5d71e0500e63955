"""Turn records and a JSON key-value store in `roomside.db`. All disk I/O runs on one worker thread."""

import asyncio
import json
import logging
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from roomside.bridge.database import (
    Database,
    DatabaseError,
    NewerDatabaseError,
    erase_file,
    list_quarantined_files,
    open_database,
)
from roomside.daemon.store_schema import (
    FILE_NAME,
    MIGRATIONS,
    SECONDS_PER_DAY,
    TURN_COLUMNS,
    RetentionClock,
    decode_turn,
    insert_turn,
    sanitize_column,
)
from roomside.daemon.store_settings import TranscriptSettings
from roomside.daemon.turn_record import TurnRecord

log = logging.getLogger(__name__)

EXPIRY_INTERVAL_SECONDS = 3600.0
RETRY_INTERVAL_SECONDS = 10.0
MAX_PENDING_TURNS = 200
PUT_TIMEOUT_SECONDS = 2.0
"""The maximum delay that a stalled disk adds to a turn."""
COMMIT_TIMEOUT_SECONDS = 5.0


class Store:
    """A write-behind cache over the database. Failed writes stay queued in memory and are retried.

    The constructor blocks while it loads the values, and never raises: `get_health_issue` reports failures.
    """

    def __init__(self, state_dir: Path, settings: TranscriptSettings) -> None:
        self.path = state_dir / FILE_NAME
        self._settings = settings
        self._values_lock = threading.Lock()
        self._values: dict[str, str] = {}
        self._pending_values: dict[str, str | None] = {}  # None is a pending deletion.
        # Only the worker thread uses the next four.
        self._pending_turns: deque[TurnRecord] = deque(maxlen=MAX_PENDING_TURNS)
        self._database: Database | None = None
        self._clock: RetentionClock
        self._flush_timer: threading.Timer | None = None
        self._health_issue: tuple[str, str] | None = None
        self._is_closed = False
        self._executor = ThreadPoolExecutor(max_workers=1, thread_name_prefix="store")
        self._executor.submit(self._flush_pending).result()

    def get(self, key: str) -> Any:
        """Return a copy of the value, or None. Performs no I/O."""
        return json.loads(self._values.get(key, "null"))

    def list_keys(self, prefix: str) -> list[str]:
        """Return the keys that start with `prefix`, sorted. Performs no I/O."""
        return sorted(key for key in self._values if key.startswith(prefix))

    def save_value(self, key: str, value: Any) -> None:
        """Set `key` and return immediately. A `value` of None deletes the key."""
        if self._update_cache(key, value):
            self._submit_job(self._flush_pending)

    async def put(self, key: str, value: Any) -> None:
        """Set `key` and wait up to PUT_TIMEOUT_SECONDS for the write. A failed write does not raise."""
        with suppress(DatabaseError):
            await self._write_value(key, value, PUT_TIMEOUT_SECONDS)

    async def commit_value(self, key: str, value: Any) -> None:
        """Set `key` and return once it is durable. On DatabaseError the value stays set and queued."""
        await self._write_value(key, value, COMMIT_TIMEOUT_SECONDS)

    def save_turn(self, record: TurnRecord) -> None:
        """Queue `record` and return immediately."""
        if self._settings.enabled:
            self._submit_job(lambda: self._append_turn(record))

    async def list_turns(
        self, limit: int = 50, before: str | None = None, room: str | None = None
    ) -> list[TurnRecord]:
        """Return turns, newest first. `before` is the id of the last turn of the previous page."""
        return await self._run_job(lambda: self._select_turns(limit, before, room))

    async def delete_turns(self, id: str | None = None) -> int:
        """Securely delete one turn, or all turns, and return the count. Raises DatabaseError."""
        return await self._run_job(lambda: self._erase_turns(id))

    def get_health_issue(self) -> tuple[str, str] | None:
        return self._health_issue

    async def close(self) -> None:
        """Flush pending writes and stop the worker. Later calls perform their I/O on the caller's thread."""
        if not self._is_closed:
            self._is_closed = True
            closing = self._executor.submit(self._flush_and_disconnect)
            self._executor.shutdown(wait=False)
            await asyncio.shield(asyncio.wrap_future(closing))

    def _update_cache(self, key: str, value: Any) -> bool:
        """Update the cache, and return whether `key` has a pending write."""
        encoded = None if value is None else json.dumps(value)
        with self._values_lock:
            if self._values.get(key) != encoded:
                self._pending_values[key] = encoded
                self._values = _apply_changes(self._values, {key: encoded})
            return key in self._pending_values

    async def _write_value(self, key: str, value: Any, timeout_seconds: float) -> None:
        if not self._update_cache(key, value):
            return
        try:
            async with asyncio.timeout(timeout_seconds):
                error = await self._run_job(self._flush_pending)
        except TimeoutError:
            raise DatabaseError(f"cannot write {self.path}: timed out after {timeout_seconds:g} s") from None
        if error:
            raise error

    def _submit_job(self, job: Callable[[], object]) -> None:
        if self._is_closed:
            self._run_after_close(job)
        else:
            self._executor.submit(job)

    async def _run_job[T](self, job: Callable[[], T]) -> T:
        """Run `job` on the worker thread. Cancelling the caller does not cancel the job."""
        if self._is_closed:
            return self._run_after_close(job)
        return await asyncio.shield(asyncio.wrap_future(self._executor.submit(job)))

    def _run_after_close[T](self, job: Callable[[], T]) -> T:
        self._executor.shutdown()
        try:
            return job()
        finally:
            self._disconnect_database()

    def _run_transaction[T](self, operation: Callable[[Database], T]) -> T:
        """Run one transaction. Retry it once on a new connection, which quarantines a corrupt file."""
        try:
            try:
                return self._attempt_transaction(operation)
            except sqlite3.Error:
                return self._attempt_transaction(operation)
        except (sqlite3.Error, DatabaseError) as error:
            self._report_failure(error)
            raise DatabaseError(f"cannot use {self.path}: {error.__cause__ or error}") from error

    def _attempt_transaction[T](self, operation: Callable[[Database], T]) -> T:
        try:
            with self._database or self._connect_database() as database:
                return operation(database)
        except sqlite3.Error:
            self._disconnect_database()
            raise

    def _connect_database(self) -> Database:
        self._database = database = open_database(self.path, MIGRATIONS)
        self._clock = RetentionClock(database)
        if self._clock.is_new_database:  # It may replace a corrupt file, so write every cached value.
            with self._values_lock:
                self._pending_values = {**self._values, **self._pending_values}
        return database

    def _disconnect_database(self) -> None:
        if self._database is not None:
            self._database.close()
            self._database = None

    def _report_failure(self, error: Exception) -> None:
        if isinstance(error, NewerDatabaseError):
            fix = "Upgrade Roomside again, or move that file away."
        else:
            fix = f"Free some space, and check that {self.path.parent} is writable. Saving resumes by itself."
        if self._health_issue is None:
            log.error("State cannot be saved", extra={"path": self.path, "cause": str(error)})
        self._health_issue = (f"Transcripts, timers and settings are not being saved: {error}", fix)
        self._schedule_flush(RETRY_INTERVAL_SECONDS)

    def _schedule_flush(self, delay_seconds: float) -> None:
        def submit_flush() -> None:
            with suppress(RuntimeError):  # The executor has been shut down.
                self._executor.submit(self._flush_pending)

        if self._flush_timer:
            self._flush_timer.cancel()
        if not self._is_closed:
            self._flush_timer = threading.Timer(delay_seconds, submit_flush)
            self._flush_timer.daemon = True
            self._flush_timer.start()

    def _append_turn(self, record: TurnRecord) -> None:
        self._pending_turns.append(record)
        self._flush_pending()

    def _flush_pending(self) -> DatabaseError | None:
        """Write all pending changes and delete expired turns. Return the error, if any."""
        try:
            written_values, stored_values = self._run_transaction(self._write_pending)
        except DatabaseError as error:
            return error
        self._pending_turns.clear()
        with self._values_lock:
            self._pending_values = dict(self._pending_values.items() - written_values.items())
            self._values = _apply_changes(stored_values, self._pending_values)
        self._health_issue = None
        self._erase_expired_quarantined_files()
        self._schedule_flush(EXPIRY_INTERVAL_SECONDS)
        return None

    def _write_pending(self, database: Database) -> tuple[dict[str, str | None], dict[str, str]]:
        """Return the changes written, and all stored values, including those of other processes."""
        with self._values_lock:
            changes = dict(self._pending_values)
        for key, encoded in changes.items():
            if encoded is None:
                database.execute("DELETE FROM notes WHERE key = ?", (key,))
            else:
                database.execute("INSERT OR REPLACE INTO notes VALUES (?, ?)", (key, encoded))
        for record in self._pending_turns:
            insert_turn(database, record, self._clock.elapsed_seconds)
        self._delete_expired_turns(database)
        if database.in_transaction:
            self._clock.save(database)
        return changes, dict(database.execute("SELECT key, value FROM notes").fetchall())

    def _delete_expired_turns(self, database: Database) -> None:
        (last_position,) = database.execute(
            "SELECT max(position) FROM (SELECT position FROM turns WHERE stored_at < ?"
            " UNION ALL SELECT * FROM (SELECT position FROM turns ORDER BY position DESC LIMIT 1 OFFSET ?))",
            (self._clock.elapsed_seconds - self._settings.days * SECONDS_PER_DAY, self._settings.max_turns),
        ).fetchone()
        if last_position is not None:
            database.execute("DELETE FROM turns WHERE position <= ?", (last_position,))

    def _erase_expired_quarantined_files(self) -> None:
        try:
            for path in list_quarantined_files(self.path):
                # A quarantined file predates the current database, whose clock started at zero.
                age_seconds = max(time.time() - path.stat().st_mtime, self._clock.elapsed_seconds)
                if age_seconds > self._settings.days * SECONDS_PER_DAY:
                    erase_file(path)
        except OSError as error:
            log.warning("Cannot erase an expired corrupt database", extra={"cause": str(error)})

    def _select_turns(self, limit: int, before: str | None, room: str | None) -> list[TurnRecord]:
        pending_turns = list(reversed(self._pending_turns))
        pending_ids = [record.id for record in pending_turns]
        if before in pending_ids:
            pending_turns, before = pending_turns[pending_ids.index(before) + 1 :], None
        elif before is not None:
            pending_turns = []
        query = (
            f"SELECT {TURN_COLUMNS} FROM turns WHERE (:room IS NULL OR room = :room)"
            " AND (:before IS NULL OR position < (SELECT position FROM turns WHERE id = :before))"
            " ORDER BY position DESC LIMIT :limit"
        )
        parameters = {"room": sanitize_column(room), "before": sanitize_column(before), "limit": limit}
        try:
            rows = self._run_transaction(lambda database: database.execute(query, parameters).fetchall())
        except DatabaseError:
            rows = []  # The health issue reports the cause.
        pending_turns = [record for record in pending_turns if room in (None, record.room)]
        return [*pending_turns, *map(decode_turn, rows)][:limit]

    def _erase_turns(self, id: str | None) -> int:
        pending_turns = [record for record in self._pending_turns if id in (None, record.id)]
        for record in pending_turns:
            self._pending_turns.remove(record)
        if id is not None and pending_turns:
            return len(pending_turns)
        query, parameters = "DELETE FROM turns WHERE :id IS NULL OR id = :id", {"id": sanitize_column(id)}
        row_count = self._run_transaction(lambda database: database.execute(query, parameters).rowcount)
        if id is None:
            for path in list_quarantined_files(self.path):
                try:
                    erase_file(path)
                except OSError as error:
                    raise DatabaseError(f"cannot erase {path}: {error.strerror}") from error
        return len(pending_turns) + row_count

    def _flush_and_disconnect(self) -> None:
        self._flush_pending()
        if self._database is not None and self._clock.unsaved_seconds > EXPIRY_INTERVAL_SECONDS:
            with suppress(DatabaseError):  # On failure, turns only expire later.
                self._run_transaction(self._clock.save)
        self._disconnect_database()


def _apply_changes(values: dict[str, str], changes: dict[str, str | None]) -> dict[str, str]:
    return {key: encoded for key, encoded in (values | changes).items() if encoded is not None}
