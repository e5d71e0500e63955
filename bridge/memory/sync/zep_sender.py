"""The base of the jobs that write messages to one Zep thread."""

import math
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, override

from roomside.bridge.memory.clients.zep_graph import (
    MAX_BATCH_SIZE,
    MAX_MESSAGE_CHARS,
    StoredMessage,
    ThreadPurpose,
    ZepGraph,
    ZepMessage,
    open_zep_client,
)
from roomside.bridge.memory.settings import get_secret_value
from roomside.bridge.memory.sync.outbox_sender import OutboxSender

if TYPE_CHECKING:
    from zep_cloud.client import Zep

EXPIRY_CHECK_INTERVAL_SECONDS = 6 * 3600
"""An episode expires after 7 days, and each check lists every episode since the oldest unprocessed one."""
EXPIRED_REASON = "Zep accepted it, but its episode expired unprocessed and is not in the graph"


class ZepSender(OutboxSender[ZepMessage]):
    lock_name = "zep"
    max_batch_size = MAX_BATCH_SIZE
    purpose: ThreadPurpose
    graph: ZepGraph
    _client: Zep | None = None
    _last_expiry_check_time = -math.inf

    @override
    def connect(self) -> None:
        settings = self.settings.zep
        if self._client is None:
            client = open_zep_client(
                get_secret_value(settings.api_key),
                settings.base_url,
                self.settings.timeout_seconds,
                self.context.wait_for_throttle,
            )
            self._client = self.exit_stack.enter_context(client)
        self.graph = ZepGraph(self._client, settings.user, self.purpose)

    @override
    def refresh_store_index(self) -> None:
        thread_uuid, cursor = self.database.get_bookmark(self.name, "thread") or (None, None)
        self.graph.find_thread(thread_uuid)
        if thread_uuid != self.graph.thread_uuid:
            cursor = None
        store_keys = []
        for message in self.graph.iterate_messages(since=cursor):
            cursor = max(cursor or 0, message.created_at)
            if not self.outbox.is_in_store(_get_expiry_key(message)):
                store_keys += [message.fingerprint, message.uuid]
        with self.database.open_transaction():
            self.outbox.record_in_store(store_keys)
            self.database.set_bookmark(self.name, "thread", [self.graph.thread_uuid, cursor])

    @override
    def prepare_batch(self, items: Sequence[ZepMessage]) -> int:
        if not self.graph.thread_uuid:
            self.database.set_bookmark(self.name, "thread", [self.graph.ensure_thread(), None])
            self.on_thread_created()
        oversized_indexes = (
            index for index, item in enumerate(items) if len(item.content) > MAX_MESSAGE_CHARS
        )
        return max(next(oversized_indexes, len(items)), 1)

    def on_thread_created(self) -> None:
        """The user may have been created too."""

    @override
    def send_items(self, items: Sequence[ZepMessage]) -> None:
        self.graph.add_messages(items)

    @override
    def poll_store(self, *, full_scan: bool) -> None:
        if full_scan or time.monotonic() - self._last_expiry_check_time >= EXPIRY_CHECK_INTERVAL_SECONDS:
            self._fail_expired_messages()
            self._last_expiry_check_time = time.monotonic()

    def _fail_expired_messages(self) -> None:
        thread_uuid, _ = self.database.get_bookmark(self.name, "thread") or (None, None)
        if thread_uuid:
            self.graph.find_thread(thread_uuid)
        if not self.graph.thread_uuid:
            return
        messages, cursor = self.graph.find_expired_messages(self.database.get_bookmark(self.name, "episodes"))
        if unreported := [
            message for message in messages if not self.outbox.is_in_store(_get_expiry_key(message))
        ]:
            with self.database.open_transaction():
                self.outbox.record_dropped([message.fingerprint for message in unreported], EXPIRED_REASON)
                self.outbox.record_in_store(map(_get_expiry_key, unreported))
        self.database.set_bookmark(self.name, "episodes", cursor)


def _get_expiry_key(message: StoredMessage) -> str:
    """Return the index key which records that `message`, although still in its thread, has expired."""
    return f"expired:{message.uuid}"
