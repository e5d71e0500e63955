"""The job that exports facts to one agent's archive and, on request, imports the agent's own passages."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, override

from roomside.bridge.memory.clients.letta_archive import (
    MAX_BATCH_SIZE,
    LettaArchive,
    Passage,
    create_letta_client,
)
from roomside.bridge.memory.export_policy import ExportPolicy
from roomside.bridge.memory.facts import Fact, get_import_prefix
from roomside.bridge.memory.formats import format_passage, has_passage_tag, parse_passage
from roomside.bridge.memory.settings import get_secret_value
from roomside.bridge.memory.storage.outbox import OutboxEntry
from roomside.bridge.memory.sync.job import JobContext
from roomside.bridge.memory.sync.mirror import FactMirror
from roomside.bridge.memory.sync.outbox_sender import OutboxPayload

if TYPE_CHECKING:
    from letta_client import Letta

CURSOR_LAG_SECONDS = 2
"""A passage can commit this long after a newer one, so the cursor passes only older passages."""


class LettaMirror(FactMirror[str]):
    lock_name = "letta"
    max_batch_size = MAX_BATCH_SIZE
    _archive: LettaArchive

    def __init__(self, context: JobContext, agent: str) -> None:
        policy = ExportPolicy.create_for_letta(context.settings, context.letta_settings.url)
        super().__init__(f"letta:{agent}", context, policy)
        self._agent = agent
        self._client: Letta | None = None

    @override
    def connect(self) -> None:
        if self._client is None:
            client = create_letta_client(
                self.context.letta_settings.url,
                get_secret_value(self.context.letta_settings.token),
                self.settings.timeout_seconds,
                self.context.wait_for_throttle,
            )
            self._client = self.exit_stack.enter_context(client)
        self._archive = LettaArchive(self._client, self._agent)
        self.set_target_id(self._archive.agent_id)

    @override
    def is_imported_from_store(self, fact: Fact) -> bool:
        if fact.entity.startswith(get_import_prefix("letta", self._archive.agent_id)):
            return True
        # Another agent may have written the passage into an archive that both share.
        passage_id = fact.entity.rpartition("/")[2]
        return fact.entity.startswith(get_import_prefix("letta")) and self.outbox.is_in_store(passage_id)

    @override
    def serialize_fact(self, fact: Fact) -> OutboxPayload[str]:
        text = format_passage(fact)
        return OutboxPayload(fact.fingerprint, text, text)

    @override
    def prepare_batch(self, items: Sequence[str]) -> int:
        return self._archive.get_batch_size(items)

    @override
    def send_items(self, items: Sequence[str]) -> None:
        self._archive.add_passages(items)

    @override
    def is_delivered(self, entry: OutboxEntry) -> bool:
        assert entry.fact
        return entry.fingerprint in self._archive.list_fingerprints(self.redactor.redact_fact(entry.fact))

    @override
    def poll_store(self, *, full_scan: bool) -> None:
        if self.settings.letta.learn:
            self.refresh_store_index()

    @override
    def refresh_store_index(self) -> None:
        is_import_enabled = self.settings.letta.learn
        cursor, was_import_enabled = self.database.get_bookmark(self.name, "cursor") or (
            None,
            is_import_enabled,
        )
        if is_import_enabled and not was_import_enabled:
            cursor = None
        # The cursor stays one passage before the end, so an empty listing means that its passage was deleted.
        if not self._index_passages(cursor) and cursor:
            self._index_passages(None)

    def _index_passages(self, cursor: str | None) -> bool:
        """Index and import the passages after `cursor`. Return whether there were any."""
        last_committed_id, has_passages = cursor, False
        for page in self._archive.iterate_pages(cursor):
            has_passages = True
            store_keys, imports = [], []
            for passage in page:
                if passage.age_seconds > CURSOR_LAG_SECONDS:
                    cursor, last_committed_id = last_committed_id, passage.id
                if not has_passage_tag(passage.text):
                    store_keys.append(passage.id)
                    if new_fact := self._create_import(passage):
                        imports.append(new_fact)
                elif fact := parse_passage(passage.text):
                    store_keys.append(fact.fingerprint)
            with self.database.open_transaction():
                self.outbox.record_in_store(store_keys)
                for new_fact in imports:
                    self.enqueue_import(new_fact)
                self.database.set_bookmark(self.name, "cursor", [cursor, self.settings.letta.learn])
            if imports:
                self.report_progress()
        if not has_passages:
            self.database.set_bookmark(self.name, "cursor", None)
        return has_passages

    def _create_import(self, passage: Passage) -> Fact | None:
        """Return None if imports are disabled, or the passage is blank or already imported."""
        if not (self.settings.letta.learn and passage.text.strip()):
            return None
        source, scope = self.settings.stigmem.source_entity, self.settings.import_scope
        fact = self._archive.convert_to_fact(passage, source=source, scope=scope)
        return None if self.imports_outbox.find_entry("import", fact.entity) else fact
