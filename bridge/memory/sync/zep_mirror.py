"""The job that exports facts to Zep, and imports the edges that Zep extracted from other sources."""

import math
import time
from typing import override

from roomside.bridge.memory.clients.zep_graph import MAX_INGESTION_DELAY_SECONDS, PAGE_SIZE, Edge, ZepMessage
from roomside.bridge.memory.export_policy import ExportPolicy
from roomside.bridge.memory.facts import Fact, get_import_prefix
from roomside.bridge.memory.sync.job import JobContext
from roomside.bridge.memory.sync.mirror import FactMirror
from roomside.bridge.memory.sync.outbox_sender import OutboxPayload
from roomside.bridge.memory.sync.zep_sender import ZepSender

RESCAN_INTERVAL_SECONDS = 600


class ZepMirror(FactMirror[ZepMessage], ZepSender):
    purpose = "facts"

    def __init__(self, context: JobContext) -> None:
        super().__init__("zep", context, ExportPolicy(context.settings.zep.scopes, "memory.zep.scopes"))
        self._last_rescan_time = -math.inf
        self._unsaved_own_episodes: set[str] = set()

    @override
    def connect(self) -> None:
        super().connect()
        self.set_target_id(self.graph.user_uuid)

    @override
    def on_thread_created(self) -> None:
        self.set_target_id(self.graph.user_uuid)

    @override
    def is_imported_from_store(self, fact: Fact) -> bool:
        return fact.entity.startswith(get_import_prefix("zep", str(self.graph.user_uuid)))

    @override
    def serialize_fact(self, fact: Fact) -> OutboxPayload[ZepMessage]:
        message = ZepMessage.from_fact(fact)
        return OutboxPayload(message.fingerprint, message.content, message)

    @override
    def poll_store(self, *, full_scan: bool) -> None:
        if self.settings.zep.learn:
            self._import_edges(full_scan=full_scan)
        super().poll_store(full_scan=full_scan)

    def _import_edges(self, *, full_scan: bool) -> None:
        """Read from the newest known edge, and periodically from an earlier cursor for late edges."""
        cursor, rescan_cursor = self.database.get_bookmark(self.name, "edges") or (None, None)
        end_times: dict[str, float] = self.database.get_bookmark(self.name, "scheduled_retractions") or {}
        is_rescan = full_scan or time.monotonic() - self._last_rescan_time >= RESCAN_INTERVAL_SECONDS
        started_at = time.time()
        try:
            for edge in self.graph.iterate_edges(rescan_cursor if is_rescan else cursor):
                cursor = max(cursor or 0, edge.changed_at)
                self._process_edge(edge, end_times)
        finally:
            self._save_own_episodes()
        if is_rescan and cursor:
            # It never passes the newest edge, because the local clock may be ahead of Zep's.
            rescan_cursor = min(cursor, started_at - MAX_INGESTION_DELAY_SECONDS)
            self._last_rescan_time = time.monotonic()
        for entity in [entity for entity, ends_at in end_times.items() if ends_at <= time.time()]:
            self._retract_import(entity)
            del end_times[entity]
        self.database.set_bookmark(self.name, "scheduled_retractions", end_times or None)
        self.database.set_bookmark(self.name, "edges", [cursor, rescan_cursor])

    def _process_edge(self, edge: Edge, end_times: dict[str, float]) -> None:
        """Import a new edge. If an imported edge ends before its import expires, add it to `end_times`."""
        source, scope = self.settings.stigmem.source_entity, self.settings.import_scope
        fact = self.graph.convert_to_fact(edge, source=source, scope=scope)
        if imported := self._find_import(fact.entity):
            # Stigmem cannot change a fact's `valid_until`, so a new end date needs a retraction on that date.
            if edge.ends_at is not None and edge.ends_at < (imported.expires_at or math.inf):
                end_times[fact.entity] = edge.ends_at
            else:
                end_times.pop(fact.entity, None)
        elif (
            edge.is_valid
            and not self.imports_outbox.find_entry("import", fact.entity)
            and (not edge.episode_uuids or any(map(self._is_external_episode, edge.episode_uuids)))
        ):
            self.enqueue_import(fact)
            self.report_progress()

    def _find_import(self, entity: str) -> Fact | None:
        """The replica has the imports that a restored or rebuilt database has no outbox entry for."""
        if entry := self.imports_outbox.find_entry("import", entity):
            return Fact.model_validate_json(entry["body"]) if entry["body"] else None
        return self.repository.find_replicated_fact(entity, is_retraction=False)

    def _retract_import(self, entity: str) -> None:
        if not self.imports_outbox.find_entry("notice", entity) and (imported := self._find_import(entity)):
            self.enqueue_import(imported.create_notice("retracted"))
            self.report_progress()

    def _is_external_episode(self, episode_uuid: str) -> bool:
        """Zep paraphrases its input, so only an edge's episodes show whether it came from Stigmem."""
        if episode_uuid in self._unsaved_own_episodes or self.outbox.is_in_store(episode_uuid):
            return False
        is_from_stigmem = self.graph.is_episode_from_stigmem(episode_uuid)
        if is_from_stigmem:
            self._unsaved_own_episodes.add(episode_uuid)
        if len(self._unsaved_own_episodes) >= PAGE_SIZE:
            self._save_own_episodes()
        return is_from_stigmem is False

    def _save_own_episodes(self) -> None:
        self.outbox.record_in_store(self._unsaved_own_episodes)
        self._unsaved_own_episodes.clear()
