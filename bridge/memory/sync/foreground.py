"""The CLI's sync, which runs on the calling thread until no work is left. The daemon may run concurrently."""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path

from roomside.bridge.letta.settings import LettaSettings
from roomside.bridge.memory.errors import StoreError
from roomside.bridge.memory.settings import MemorySettings
from roomside.bridge.memory.status import SyncStatus, WorkerState, WorkerStatus
from roomside.bridge.memory.storage.database import SyncDatabase
from roomside.bridge.memory.storage.fact_repository import FactRepository
from roomside.bridge.memory.sync.job import (
    PROGRESS_INTERVAL_SECONDS,
    DryRunSink,
    JobContext,
    SyncJob,
    describe_error,
)
from roomside.bridge.memory.sync.job_factory import create_jobs

MAX_FAILURES = 3
MAX_CONSECUTIVE_RATE_LIMITS = 10


class ForegroundSync:
    def __init__(
        self,
        settings: MemorySettings,
        letta_settings: LettaSettings,
        database: SyncDatabase,
        dry_run_sink: DryRunSink | None = None,
    ) -> None:
        context = JobContext(
            settings, letta_settings, database, lambda: None, self._on_progress, dry_run_sink
        )
        self.jobs = create_jobs(context)
        self.on_status: Callable[[SyncStatus], None] = lambda status: None
        self._database = database
        self._change_count = 0
        self._last_report_time = 0.0
        self._retry_times: dict[str, float] = {}

    def get_status(self) -> SyncStatus:
        """It reads only the database."""
        statuses = []
        for job in self.jobs:
            problem, fix = job.load_issue() or job.get_delivery_issue() or ("", "")
            retry_at = self._retry_times.get(job.name)
            status = job.apply_counts(WorkerStatus(job.name, retry_at=retry_at, problem=problem, fix=fix))
            state: WorkerState = "waiting" if problem or retry_at else "working" if status.pending else "idle"
            statuses.append(replace(status, state=state))
        return SyncStatus(FactRepository(self._database).count_facts(), False, tuple(statuses))

    def retry_failed(self) -> None:
        for job in self.jobs:
            job.retry_failed()

    def run_to_completion(self) -> SyncStatus:
        """Run all jobs in rounds until one changes nothing. A job that fails is left out of later rounds."""
        healthy_jobs = self.jobs
        previous_change_count = None
        while previous_change_count != self._change_count:
            previous_change_count = self._change_count
            healthy_jobs = [job for job in healthy_jobs if self._run_with_retries(job)]
        return self.get_status()

    def _run_with_retries(self, job: SyncJob) -> bool:
        """Return whether the job succeeded."""
        failure_count = rate_limit_count = 0
        while True:
            previous_change_count = self._change_count
            try:
                job.update_outbox()
                job.run(full_scan=True)
            except StoreError as error:
                has_progressed = previous_change_count != self._change_count
                rate_limit_count = 0 if has_progressed else rate_limit_count + error.is_rate_limited
                failure_count += not error.is_rate_limited
                is_transient = error.is_rate_limited or error.may_have_committed
                if (
                    not is_transient
                    or failure_count >= MAX_FAILURES
                    or rate_limit_count >= MAX_CONSECUTIVE_RATE_LIMITS
                ):
                    job.save_issue(describe_error(error))
                    return False
                backoff_seconds = min(job.settings.poll_seconds, 1) * 2 ** (failure_count + rate_limit_count)
                delay_seconds = error.retry_after_seconds or backoff_seconds
                self._retry_times[job.name] = time.time() + delay_seconds
                self.on_status(self.get_status())
                time.sleep(delay_seconds)
                del self._retry_times[job.name]
            else:
                job.save_issue(None)
                return True

    def _on_progress(self, job_name: str) -> None:
        self._change_count += 1
        if time.monotonic() - self._last_report_time >= PROGRESS_INTERVAL_SECONDS:
            self.on_status(self.get_status())
            self._last_report_time = time.monotonic()


@contextmanager
def open_foreground_sync(
    settings: MemorySettings,
    letta_settings: LettaSettings,
    state_directory: Path,
    dry_run_sink: DryRunSink | None = None,
) -> Iterator[ForegroundSync]:
    """With `dry_run_sink`, the sync reads the stores, writes to none, and uses a snapshot of the database."""
    with ExitStack() as stack:
        database = stack.enter_context(closing(SyncDatabase(state_directory)))
        if dry_run_sink:
            snapshot_directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            database.copy_to(snapshot_directory)
            database = stack.enter_context(closing(SyncDatabase(snapshot_directory)))
        sync = ForegroundSync(settings, letta_settings, database, dry_run_sink)
        for job in sync.jobs:
            stack.enter_context(job.exit_stack)
        yield sync
