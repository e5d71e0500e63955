"""The daemon's sync. All I/O runs on daemon threads, which the event loop never waits for."""

import asyncio
import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from roomside.bridge.database import DatabaseError
from roomside.bridge.letta.settings import LettaSettings
from roomside.bridge.memory.clients.letta_archive import NO_ARCHIVE_FIX, NO_ARCHIVE_MESSAGE, is_app_server_url
from roomside.bridge.memory.settings import MemorySettings
from roomside.bridge.memory.status import SyncStatus, WorkerStatus
from roomside.bridge.memory.storage.database import SyncDatabase
from roomside.bridge.memory.storage.outbox import IMPORTS_JOB_NAME, Outbox
from roomside.bridge.memory.sync.job import HealthIssue, JobContext
from roomside.bridge.memory.sync.job_factory import create_jobs
from roomside.bridge.memory.sync.letta_mirror import LettaMirror
from roomside.bridge.memory.sync.stigmem_feed import FEED_JOB_NAME
from roomside.bridge.memory.sync.throttle import ActivityThrottle
from roomside.bridge.memory.sync.transcripts import TRANSCRIPTS_JOB_NAME, TranscriptSender
from roomside.bridge.memory.sync.worker import SyncWorker

log = logging.getLogger(__name__)

ACTIVITY_POLL_SECONDS = 0.2


class MemorySync:
    """Runs one worker for each job. Only `run` starts I/O; the other methods do not block."""

    def __init__(
        self,
        settings: MemorySettings,
        letta_settings: LettaSettings,
        state_directory: Path,
        is_busy: Callable[[], bool],
    ) -> None:
        """`is_busy` is polled on the event loop, and pauses the sync while it returns True."""
        self._is_busy = is_busy
        self._throttle = ActivityThrottle()
        self._database = SyncDatabase(state_directory)
        self._workers: dict[str, SyncWorker] = {}
        self._disabled_statuses: list[WorkerStatus] = []
        context = JobContext(settings, letta_settings, self._database, self._throttle.wait, self._on_progress)
        for job in create_jobs(context):
            if isinstance(job, LettaMirror) and is_app_server_url(letta_settings.url):
                status = WorkerStatus(job.name, "off", problem=NO_ARCHIVE_MESSAGE, fix=NO_ARCHIVE_FIX)
                self._disabled_statuses.append(status)
            else:
                self._workers[job.name] = SyncWorker(job, self._throttle.stop_event)

    async def run(self) -> None:
        """Run until cancelled; call it once. Requests in flight are abandoned as unconfirmed."""
        if self._disabled_statuses:
            log.warning(NO_ARCHIVE_MESSAGE, extra={"fix": NO_ARCHIVE_FIX})
        try:
            self._throttle.set_busy(self._is_busy())
            threading.Thread(target=self._run_workers, name="memory", daemon=True).start()
            while True:
                await asyncio.sleep(ACTIVITY_POLL_SECONDS)
                self._throttle.set_busy(self._is_busy())
        except Exception:
            log.exception("The memory sync has stopped")
        finally:
            self._throttle.stop_event.set()
            for worker in self._workers.values():
                worker.wakeup_event.set()

    def get_status(self) -> SyncStatus:
        statuses = (*(worker.status for worker in self._workers.values()), *self._disabled_statuses)
        fact_count = max((worker.fact_count for worker in self._workers.values()), default=0)
        return SyncStatus(fact_count, self._throttle.is_paused, statuses)

    def get_health_issue(self) -> HealthIssue | None:
        return next(
            ((status.problem, status.fix) for status in self.get_status().workers if status.problem), None
        )

    def request_sync(self) -> None:
        """Start a full scan of every store, including those in backoff."""
        for worker in self._workers.values():
            worker.is_full_scan_requested = True
            worker.wakeup_event.set()

    def retry_failed(self) -> None:
        """Requeue the failed entries, and close the circuit breakers."""
        for worker in self._workers.values():
            worker.is_retry_requested = True
            worker.wakeup_event.set()

    def record_turn(self, room: str, user_text: str, reply: str) -> None:
        """Queue a turn for Zep. It does nothing unless `memory.zep.transcripts` is true."""
        worker = self._workers.get(TRANSCRIPTS_JOB_NAME)
        if worker and isinstance(worker.job, TranscriptSender):
            worker.job.record_turn(room, user_text, reply)
            worker.wakeup_event.set()

    def _run_workers(self) -> None:
        if TRANSCRIPTS_JOB_NAME not in self._workers:
            # Transcripts that were queued before the setting was disabled must never be sent.
            with suppress(DatabaseError):  # The workers get the same error, and report it.
                Outbox(self._database, TRANSCRIPTS_JOB_NAME).clear()
        threads = [
            threading.Thread(target=worker.run, name=f"memory {name}", daemon=True)
            for name, worker in self._workers.items()
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        self._database.close()

    def _on_progress(self, job_name: str) -> None:
        """Wake the workers downstream of `job_name`."""
        self._workers[job_name].on_progress()
        for name, worker in self._workers.items():
            if name != job_name and (job_name == FEED_JOB_NAME or name == IMPORTS_JOB_NAME):
                worker.wakeup_event.set()
