"""Runs one job repeatedly on its own thread, and maintains its status."""

import logging
import math
import threading
import time
from contextlib import suppress
from dataclasses import replace

from roomside.bridge.database import DatabaseError
from roomside.bridge.memory.errors import StoreError
from roomside.bridge.memory.status import WorkerStatus
from roomside.bridge.memory.sync.circuit_breaker import CircuitBreaker
from roomside.bridge.memory.sync.job import PROGRESS_INTERVAL_SECONDS, HealthIssue, SyncJob, describe_error
from roomside.bridge.memory.sync.throttle import SyncStopped

log = logging.getLogger(__name__)


class SyncWorker:
    """Other threads may read `status` and `fact_count`, set the two request flags and set `wakeup_event`."""

    def __init__(self, job: SyncJob, stop_event: threading.Event) -> None:
        self.job = job
        self.status = WorkerStatus(job.name)
        self.fact_count = 0
        self.wakeup_event = threading.Event()
        self.is_full_scan_requested = False
        self.is_retry_requested = False
        self._stop_event = stop_event
        self._breaker = CircuitBreaker(min(job.settings.poll_seconds, 2) / 2)
        self._change_token: object = None
        self._last_count_time = -math.inf

    def run(self) -> None:
        with suppress(SyncStopped), self.job.exit_stack:
            while not self._stop_event.is_set():
                self.wakeup_event.clear()
                try:
                    self._run_iteration()
                except Exception as error:
                    self._handle_error(error)
                backoff_seconds = self._breaker.get_remaining_seconds(time.monotonic())
                self.wakeup_event.wait(min(backoff_seconds or math.inf, self.job.settings.poll_seconds))

    def on_progress(self) -> None:
        """Call it on the worker's thread."""
        self.status = replace(self.status, state="working")
        if time.monotonic() - self._last_count_time >= PROGRESS_INTERVAL_SECONDS:
            self._refresh_counts()

    def _run_iteration(self) -> None:
        if self.is_retry_requested:
            self.is_retry_requested = False
            self._breaker.reset()
            self.job.retry_failed()
        if self.is_full_scan_requested:
            self._breaker.backoff_deadline = 0
        self.job.update_outbox()
        self._refresh_counts()
        if self._breaker.get_remaining_seconds(time.monotonic()):
            return
        full_scan, self.is_full_scan_requested = self.is_full_scan_requested, False
        previous_sent_count = self.status.sent
        try:
            self.job.run(full_scan=full_scan)
        finally:
            self._refresh_counts()
            if self.status.sent > previous_sent_count:
                self._breaker.reset()
        self._breaker.reset()
        status = replace(self.status, state="idle", last_ok=time.time(), retry_at=None)
        self._publish_status(status, self.job.get_delivery_issue())

    def _refresh_counts(self) -> None:
        """Counting scans every row, so it is skipped while the database is unchanged."""
        change_token = self.job.database.get_change_token()
        if change_token != self._change_token:
            self.status = self.job.apply_counts(self.status)
            self.fact_count = self.job.repository.count_facts()
            self._change_token, self._last_count_time = change_token, time.monotonic()

    def _handle_error(self, error: Exception) -> None:
        now = time.monotonic()
        retry_after_seconds = error.retry_after_seconds if isinstance(error, StoreError) else None
        is_rate_limited = isinstance(error, StoreError) and error.is_rate_limited
        if retry_after_seconds:
            self._breaker.record_rate_limit(now, retry_after_seconds)
        if not (is_rate_limited and retry_after_seconds):
            self._breaker.record_failure(now)
        if not isinstance(error, StoreError | DatabaseError | OSError) and self._breaker.failure_count == 1:
            log.exception("The memory sync failed", extra={"worker": self.job.name})
        status = replace(
            self.status,
            state=self._breaker.state,
            errors=self.status.errors + 1,
            retry_at=time.time() + self._breaker.get_remaining_seconds(now),
        )
        self._publish_status(
            status, None if is_rate_limited and status.state != "open" else describe_error(error)
        )

    def _publish_status(self, status: WorkerStatus, issue: HealthIssue | None) -> None:
        problem, fix = issue or ("", "")
        if problem != self.status.problem:
            if problem:
                log.warning(
                    "The memory sync has a problem", extra={"worker": status.name, "problem": problem}
                )
            else:
                log.info("The memory sync has recovered", extra={"worker": status.name})
        self.status = replace(status, problem=problem, fix=fix)
        with suppress(DatabaseError):
            self.job.save_issue(issue)
