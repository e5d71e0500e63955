"""The job that asserts in Stigmem the facts imported from Letta and Zep."""

import json
from collections.abc import Sequence
from typing import override

from roomside.bridge.memory.clients.stigmem import StigmemClient
from roomside.bridge.memory.facts import Fact, ImportOrigin, compute_digest, get_import_prefix
from roomside.bridge.memory.storage.outbox import IMPORTS_JOB_NAME, OutboxEntry, Resolution
from roomside.bridge.memory.sync.job import JobContext
from roomside.bridge.memory.sync.outbox_sender import OutboxPayload, OutboxSender
from roomside.bridge.memory.sync.stigmem_feed import open_stigmem_client


class StigmemImportSender(OutboxSender[Fact]):
    lock_name = "imports"
    max_batch_size = 1

    def __init__(self, context: JobContext) -> None:
        super().__init__(IMPORTS_JOB_NAME, context)
        self.commit_timeout_seconds = 0  # Stigmem deduplicates a repeated assertion.
        self._client: StigmemClient | None = None
        self._is_enabled_by_origin: dict[ImportOrigin, bool] = {
            "letta": context.settings.letta.learn,
            "zep": context.settings.zep.learn,
        }

    @override
    def connect(self) -> None:
        self._client = self._client or open_stigmem_client(self)

    @override
    def update_outbox(self) -> None:
        self.requeue_on_policy_change(compute_digest(self._is_enabled_by_origin))

    @override
    def build_payload(self, entry: OutboxEntry) -> OutboxPayload[Fact] | Resolution:
        fact = Fact.model_validate_json(entry.body) if entry.body else None
        is_retraction = entry.kind == "notice"
        # A fact that is asserted after its own retraction would stay active.
        is_superseded = not is_retraction and self.outbox.find_entry("notice", entry.key)
        if fact is None or is_superseded or self.repository.is_tombstoned(fact):
            return Resolution("skipped")
        if self.repository.find_replicated_fact(fact.entity, is_retraction=is_retraction):
            return Resolution("sent")
        for origin, is_enabled in self._is_enabled_by_origin.items():
            if not (is_enabled or is_retraction) and fact.entity.startswith(get_import_prefix(origin)):
                return Resolution("withheld", f"memory.{origin}.learn is false")
        return OutboxPayload(fact.fingerprint, json.dumps(fact.to_record(), ensure_ascii=False), fact)

    @override
    def send_items(self, items: Sequence[Fact]) -> None:
        assert self._client
        self._client.assert_fact(items[0])
