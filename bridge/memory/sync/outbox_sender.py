"""Exactly-once delivery of an outbox to a store that does not deduplicate writes.

Each write is recorded before its request. A write with no response is repeated only after
`memory.settle_seconds`, and only if the store still lacks it. The store is read from the last cursor
before any write, so a stale or lost database causes no duplicates.
"""

import math
import time
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import override

from roomside.bridge.memory.errors import StoreError
from roomside.bridge.memory.export_policy import Redactor
from roomside.bridge.memory.facts import Fact
from roomside.bridge.memory.storage.outbox import IMPORTS_JOB_NAME, Outbox, OutboxEntry, Resolution
from roomside.bridge.memory.sync.job import JobContext, SyncJob

MAX_BATCHED_ATTEMPTS = 2
"""After this many attempts an entry is sent alone, so that it cannot block others."""


@dataclass(frozen=True)
class OutboxPayload[Item]:
    fingerprint: str
    dry_run_text: str
    item: Item


class OutboxSender[Item](SyncJob):
    max_batch_size: int

    def __init__(self, name: str, context: JobContext) -> None:
        super().__init__(name, context)
        self.redactor = Redactor(context.settings)
        self.imports_outbox = Outbox(context.database, IMPORTS_JOB_NAME)
        self.commit_timeout_seconds = context.settings.settle_seconds
        self._is_connected = False
        self._last_poll_time = -math.inf

    @abstractmethod
    def connect(self) -> None:
        """Create the client if necessary, and resolve the agent or user to write to."""

    @abstractmethod
    def build_payload(self, entry: OutboxEntry) -> OutboxPayload[Item] | Resolution:
        """Return what to send, or the entry's new state if nothing is to be sent."""

    @abstractmethod
    def send_items(self, items: Sequence[Item]) -> None:
        """Write `items` in one request."""

    def prepare_batch(self, items: Sequence[Item]) -> int:
        """Make the requests that precede a write, and return how many leading `items` fit one request."""
        return len(items)

    def refresh_store_index(self) -> None:
        """Record in the outbox what any writer has added to the store since the last call."""

    def is_delivered(self, entry: OutboxEntry) -> bool:
        """Search the store for an unconfirmed entry, as the last check before it is sent again."""
        return False

    def poll_store(self, *, full_scan: bool) -> None:
        """Look for facts to import and for dropped writes. It runs every `memory.learn_seconds`."""

    @override
    def sync_store(self, *, full_scan: bool) -> None:
        is_poll_due = full_scan or time.monotonic() - self._last_poll_time >= self.settings.learn_seconds
        unconfirmed_since = time.time() - self.commit_timeout_seconds
        if is_poll_due or not self._is_connected:
            self._is_connected = False
            self.context.wait_for_throttle()
            self.connect()
            self.update_outbox()
        self._is_connected = False  # After an exception, the next run resolves the agent or user again.
        if self.outbox.has_work(unconfirmed_since):
            self.refresh_store_index()
            while self._process_batch():
                self.report_progress()
                self.update_outbox()
        if is_poll_due:
            self.poll_store(full_scan=full_scan)
            self._last_poll_time = time.monotonic()
        self._is_connected = True

    def enqueue_import(self, fact: Fact) -> None:
        """Enqueue an imported fact, or its retraction, for Stigmem."""
        # The entity consists of ids that identify the origin, so only the value is redacted.
        fact = fact.model_copy(update={"value": self.redactor.redact_fact(fact).value})
        with self.database.open_transaction():
            if fact.retracts:
                self.imports_outbox.enqueue_body("notice", fact.entity, fact.model_dump_json())
            else:
                self.imports_outbox.enqueue_body("import", fact.entity, fact.model_dump_json(), self.name)
            if not self.settings.stigmem.url:  # Without Stigmem, the local replica is the hub.
                self.repository.add_fact(fact, time.time())
                self.repository.advance_watermark()

    def _process_batch(self) -> bool:
        """Resolve or send the oldest due entries. Return whether there were any."""
        self.context.wait_for_throttle()
        entries = self.outbox.list_due_entries(self.max_batch_size)
        resolutions: dict[int, Resolution] = {}
        batch_by_fingerprint: dict[str, tuple[OutboxEntry, OutboxPayload[Item]]] = {}
        for entry in entries:
            if entry.is_unconfirmed and (
                self.outbox.is_in_store(entry.fingerprint) or self.is_delivered(entry)
            ):
                resolutions[entry.id] = Resolution("sent")
            elif isinstance(payload := self.build_payload(entry), Resolution):
                resolutions[entry.id] = payload
            elif self.outbox.is_in_store(payload.fingerprint):
                resolutions[entry.id] = Resolution("sent", fingerprint=payload.fingerprint)
            elif entry.attempt_count < MAX_BATCHED_ATTEMPTS:
                batch_by_fingerprint.setdefault(payload.fingerprint, (entry, payload))
            else:
                batch_by_fingerprint = batch_by_fingerprint or {payload.fingerprint: (entry, payload)}
                break
        self.outbox.resolve_entries(resolutions)
        if batch := list(batch_by_fingerprint.values()):
            if not self.context.dry_run_sink:
                batch = batch[: self.prepare_batch([payload.item for _, payload in batch])]
            self._deliver_batch(batch)
        return bool(entries)

    def _deliver_batch(self, batch: Sequence[tuple[OutboxEntry, OutboxPayload[Item]]]) -> None:
        fingerprint_by_id = {entry.id: payload.fingerprint for entry, payload in batch}
        self.outbox.record_attempt(fingerprint_by_id, self.commit_timeout_seconds)
        try:
            if self.context.dry_run_sink:
                for _, payload in batch:
                    self.context.dry_run_sink(self.name, payload.dry_run_text)
            else:
                self.send_items([payload.item for _, payload in batch])
        except StoreError as error:
            if error.may_have_committed:
                attempt_count = max(entry.attempt_count for entry, _ in batch)
                backoff_seconds = self.settings.poll_seconds * 2 ** min(attempt_count, 20)
                min_delay_seconds = self.commit_timeout_seconds if error.may_be_in_flight else 0
                self.outbox.postpone_entries(
                    fingerprint_by_id, max(backoff_seconds, min_delay_seconds), str(error)
                )
                raise
            if not error.is_payload_rejected:
                self.outbox.resolve_entries(
                    dict.fromkeys(fingerprint_by_id, Resolution("pending")), undo_attempt=True
                )
                raise
            resolution = Resolution("failed" if len(batch) == 1 else "pending", str(error))
            self.outbox.resolve_entries(dict.fromkeys(fingerprint_by_id, resolution))
        else:
            with self.database.open_transaction():
                self.outbox.record_in_store(fingerprint_by_id.values())
                self.outbox.resolve_entries(dict.fromkeys(fingerprint_by_id, Resolution("sent")))
