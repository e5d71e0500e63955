"""The job that replicates Stigmem's facts and tombstones into `memory.db`."""

import json
import logging
import math
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from itertools import batched
from typing import override

from roomside.bridge.memory.clients.stigmem import (
    AUDIT_KEY_FIX,
    MAX_EXPORTED_AUDIT_ENTRIES,
    Record,
    StigmemClient,
)
from roomside.bridge.memory.errors import StoreError
from roomside.bridge.memory.facts import Fact, format_iso_time, parse_iso_time
from roomside.bridge.memory.settings import get_secret_value
from roomside.bridge.memory.sync.job import JobContext, SyncJob

log = logging.getLogger(__name__)

FEED_JOB_NAME = "stigmem"
FACTS_PER_TRANSACTION = 50
MIN_FACTS_FOR_SOURCE_QUERY = 4
"""From this many unknown facts of one source, one query by source is tried before a request for each."""
MAX_SERVER_ERRORS_PER_FACT = 8
RECONCILIATION_INTERVAL_SECONDS = 600

_TOMBSTONE_EVENTS = ("tombstone_created", "tombstone_federation_ingested")
_REVOCATION_EVENTS = ("tombstone_revoked", "tombstone_revocation_federation_ingested")


def open_stigmem_client(job: SyncJob) -> StigmemClient:
    """Create a client that is closed with `job`."""
    settings = job.settings.stigmem
    api_key, timeout_seconds = get_secret_value(settings.api_key), job.settings.timeout_seconds
    client = StigmemClient(str(settings.url), api_key, timeout_seconds, job.context.wait_for_throttle)
    return job.exit_stack.enter_context(closing(client))


class StigmemFeed(SyncJob):
    lock_name = "stigmem"

    def __init__(self, context: JobContext) -> None:
        super().__init__(FEED_JOB_NAME, context)
        self._client: StigmemClient | None = None
        self._has_audit_permission = True
        self._server_error_counts: Counter[str] = Counter()
        self._last_reconciliation_time = -math.inf

    @override
    def sync_store(self, *, full_scan: bool) -> None:
        client = self._client = self._client or open_stigmem_client(self)
        watermark = self.repository.get_watermark()
        should_reconcile = (
            full_scan or time.monotonic() - self._last_reconciliation_time >= RECONCILIATION_INTERVAL_SECONDS
        )
        if (self._has_audit_permission or full_scan) and self._follow_audit_feed(client):
            self._has_audit_permission = True
        else:
            self._follow_queries(client)
            if self._has_audit_permission:
                log.warning("The Stigmem key lacks audit.read, so tombstones are not visible")
            self._has_audit_permission = False
        if should_reconcile:
            # Federation and release from quarantine write no `fact_write` entry to the audit feed.
            self._save_query_results(client)
        self.repository.advance_watermark()
        if self.repository.get_watermark() != watermark:
            self.report_progress()
        if should_reconcile:
            self._detect_decayed_facts(client)
            self._last_reconciliation_time = time.monotonic()

    def _follow_audit_feed(self, client: StigmemClient) -> bool:
        """Read the feed to its end. Return False if the key lacks `audit.read`."""
        while True:
            # Each page starts with the last entry already read, which verifies that the history is the same.
            cursor = self.database.get_bookmark(self.name, "audit")
            if (page := client.get_audit_page(cursor["seq"] - 1 if cursor else 0)) is None:
                return False
            entries, is_last_page = page
            entries = [entry for entry in entries if entry["seq"] is not None]
            if cursor and (not entries or entries.pop(0)["id"] != cursor["id"]):
                log.warning("Stigmem's history has changed; reading it from the start")
                self.database.set_bookmark(self.name, "audit", None)
                continue
            self._fetch_facts(client, [entry for entry in entries if entry["event_type"] == "fact_write"])
            if not entries:
                return True
            with self.database.open_transaction():
                rewind_flags = [
                    self._apply_tombstone_event(entry)
                    for entry in entries
                    if entry["event_type"] in _TOMBSTONE_EVENTS + _REVOCATION_EVENTS
                ]
                cursor = None if any(rewind_flags) else {name: entries[-1][name] for name in ("seq", "id")}
                self.database.set_bookmark(self.name, "audit", cursor)
            if rewind_flags:
                self.report_progress()
            if is_last_page and cursor:
                return True

    def _apply_tombstone_event(self, entry: Record) -> bool:
        """Return whether the feed must be read again from the start."""
        if entry["event_type"] in _REVOCATION_EVENTS:
            return self.repository.revoke_tombstone(entry["fact_id"])
        detail = json.loads(entry["detail"])
        self.repository.add_tombstone(
            entry["fact_id"], detail["target_entity_uri"], detail.get("scope") or "*"
        )
        return False

    def _follow_queries(self, client: StigmemClient) -> None:
        """Poll without `audit.read`. Each time range is read twice, because a write can commit late."""
        after, previous_newest = self.database.get_bookmark(self.name, "queries") or (None, None)
        records, is_complete = client.query_newest_facts({"after": after} if after else {})
        self._save_records(records)
        if not is_complete:
            write_entries, entry_count = [], 0
            for entry in client.iterate_audit_export():
                entry_count += 1
                if entry["event_type"] == "fact_write" and not self.repository.has_fact(entry["fact_id"]):
                    write_entries.append({name: entry[name] for name in ("fact_id", "source", "ts")})
            if entry_count >= MAX_EXPORTED_AUDIT_ENTRIES:
                raise StoreError(
                    f"Stigmem's history has {MAX_EXPORTED_AUDIT_ENTRIES:,} entries or more, so"
                    " reading it requires audit.read",
                    AUDIT_KEY_FIX,
                )
            self._fetch_facts(client, write_entries)
        newest = max((record["timestamp"] for record in records), default=previous_newest)
        self.database.set_bookmark(self.name, "queries", [previous_newest, newest])

    def _detect_decayed_facts(self, client: StigmemClient) -> None:
        """Apply the expiries that a decay sweep set, which the audit feed omits.

        A sweep selects by age or by low confidence within a scope. So a fact is unaffected if an older fact
        of no higher confidence is unaffected, and most scopes cost one request.
        """
        min_unaffected_confidence: dict[tuple[str, bool], float] = {}
        for fact_id, scope, confidence, expires_at in self.repository.list_active_facts():
            group = scope, expires_at is None  # The age criterion skips facts that already have an expiry.
            if confidence >= min_unaffected_confidence.get(group, math.inf):
                continue
            if (record := self._fetch_record(client, fact_id)) is None:
                self.repository.clear_content_id(fact_id)
                continue
            fact = _parse_record(record)
            if fact and fact.expires_at is not None and fact.expires_at < (expires_at or math.inf):
                self.repository.set_expiry(fact_id, fact.expires_at)
                self.report_progress()
            else:
                min_unaffected_confidence[group] = confidence

    def _fetch_facts(self, client: StigmemClient, write_entries: Sequence[Record]) -> None:
        missing = {
            entry["fact_id"]: entry
            for entry in write_entries
            if not self.repository.has_fact(entry["fact_id"])
        }
        write_times_by_source: dict[str, list[float]] = {}
        for entry in missing.values():
            write_times_by_source.setdefault(entry["source"], []).append(parse_iso_time(entry["ts"]))
        for source, write_times in write_times_by_source.items():
            if len(write_times) >= MIN_FACTS_FOR_SOURCE_QUERY:
                self._save_query_results(client, source=source, after=format_iso_time(min(write_times) - 1))
        records: list[Record] = []
        try:
            for fact_id in missing:
                if not self.repository.has_fact(fact_id) and (record := self._fetch_record(client, fact_id)):
                    records.append(record)
                if len(records) >= FACTS_PER_TRANSACTION:
                    self._save_records(records)
                    records = []
        except StoreError:
            self._save_records(records)
            raise
        self._save_records(records)

    def _fetch_record(self, client: StigmemClient, fact_id: str) -> Record | None:
        try:
            return client.get_fact(fact_id)
        except StoreError as error:
            self._server_error_counts[fact_id] += error.status_code == 500
            if self._server_error_counts[fact_id] < MAX_SERVER_ERRORS_PER_FACT:
                raise
            log.error("Stigmem cannot serve a fact, which is skipped", extra={"fact": fact_id})
            return None

    def _save_query_results(self, client: StigmemClient, **filters: str) -> None:
        """One corrupt fact fails a whole query, which must not block the facts that can be read by id."""
        try:
            self._save_records(client.query_newest_facts(filters)[0])
        except StoreError as error:
            if error.status_code not in (409, 500):
                raise
            log.warning("A query of Stigmem's newest facts failed", extra={"cause": str(error)})

    def _save_records(self, records: Sequence[Record]) -> None:
        new_records = [
            record
            for record in records
            if record.get("source") != "system:stigmem" and not self.repository.has_fact(record["id"])
        ]
        new_records.sort(key=lambda record: record["timestamp"])
        for batch in batched(new_records, FACTS_PER_TRANSACTION, strict=False):
            self.context.wait_for_throttle()
            with self.database.open_transaction():
                is_added = [
                    self.repository.add_fact(fact, parse_iso_time(record["timestamp"]), record.get("cid"))
                    for record in batch
                    if (fact := _parse_record(record))
                ]
            # An invalid record or a duplicate content id recurs in every scan, and is not progress.
            if any(is_added):
                self.report_progress()


def _parse_record(record: Record) -> Fact | None:
    try:
        fact = Fact.from_record(record)
        if fact.timestamp is None:
            raise ValueError("timestamp: must be an ISO 8601 time")
    except ValueError as error:
        log.warning("A fact is invalid", extra={"fact": record["id"], "cause": str(error)})
        return None
    return fact
