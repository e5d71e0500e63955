"""The opt-in job that sends the rooms' transcripts to Zep."""

import json
import time
import uuid
from collections import deque
from typing import override

from roomside.bridge.memory.clients.zep_graph import MAX_MESSAGE_CHARS, ZepMessage
from roomside.bridge.memory.facts import format_iso_time
from roomside.bridge.memory.storage.outbox import OutboxEntry, Resolution
from roomside.bridge.memory.sync.job import JobContext
from roomside.bridge.memory.sync.outbox_sender import OutboxPayload
from roomside.bridge.memory.sync.zep_sender import ZepSender

TRANSCRIPTS_JOB_NAME = "transcripts"
MAX_BACKLOG_MESSAGES = 5000
RETENTION_SECONDS = 86400
PURGE_INTERVAL_SECONDS = 3600


class TranscriptSender(ZepSender):
    """An entry's body is the JSON list `[role, room, text, ISO 8601 time]`. Its key is its fingerprint."""

    purpose = "transcripts"

    def __init__(self, context: JobContext) -> None:
        super().__init__(TRANSCRIPTS_JOB_NAME, context)
        self._unsaved_turns: deque[tuple[float, str, str, str]] = deque(maxlen=MAX_BACKLOG_MESSAGES)
        self._next_purge_time = 0.0

    def record_turn(self, room: str, user_text: str, reply: str) -> None:
        """It is thread-safe and does no I/O."""
        self._unsaved_turns.append((time.time(), room, user_text, reply))

    @override
    def update_outbox(self) -> None:
        while self._unsaved_turns:
            recorded_at, room, *texts = self._unsaved_turns[0]
            with self.database.open_transaction():
                for role, text in zip(
                    ("user", "assistant"), map(self.redactor.redact_text, texts), strict=True
                ):
                    text = text.strip().encode(errors="replace").decode()
                    for offset in range(0, len(text), MAX_MESSAGE_CHARS):
                        body = [
                            role,
                            room,
                            text[offset : offset + MAX_MESSAGE_CHARS],
                            format_iso_time(recorded_at),
                        ]
                        self.outbox.enqueue_body("turn", uuid.uuid4().hex, json.dumps(body))
            self._unsaved_turns.popleft()
            self._next_purge_time = 0
            self.report_progress()
        if time.monotonic() >= self._next_purge_time:
            self._purge_entries()

    @override
    def sync_store(self, *, full_scan: bool) -> None:
        if full_scan or self.outbox.has_work(unconfirmed_since=0):
            try:
                super().sync_store(full_scan=full_scan)
            finally:
                self._purge_entries()

    @override
    def build_payload(self, entry: OutboxEntry) -> OutboxPayload[ZepMessage] | Resolution:
        if entry.body is None:  # A retry after Zep dropped the message: its text was erased on delivery.
            return Resolution("skipped")
        role, room, text, reference_time = json.loads(entry.body)
        return OutboxPayload(
            entry.key, text, ZepMessage(entry.key, text, role, role, {"room": room}, reference_time)
        )

    def _purge_entries(self) -> None:
        """Erase delivered text, and delete the entries beyond MAX_BACKLOG_MESSAGES or RETENTION_SECONDS."""
        parameters = {
            "worker": self.name,
            "max_count": MAX_BACKLOG_MESSAGES,
            "cutoff": format_iso_time(time.time() - RETENTION_SECONDS),
        }
        with self.database.open_transaction() as connection:
            for statement in (
                "UPDATE outbox SET body = NULL WHERE worker = :worker AND state = 'sent' AND body NOT NULL",
                "DELETE FROM outbox WHERE worker = :worker AND id <="
                " (SELECT id FROM outbox WHERE worker = :worker ORDER BY id DESC LIMIT 1 OFFSET :max_count)",
                "DELETE FROM outbox WHERE worker = :worker AND json_extract(body, '$[3]') < :cutoff",
                "DELETE FROM present WHERE worker = :worker"
                " AND mark NOT IN (SELECT key FROM outbox WHERE worker = :worker)",
            ):
                connection.execute(statement, parameters)
        self._next_purge_time = time.monotonic() + PURGE_INTERVAL_SECONDS
