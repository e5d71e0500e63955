"""A client for one Zep user's graph and for Roomside's threads in it. It only reads and appends."""

import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal, Self

from roomside.bridge.memory.clients.http import HttpClientFactory, ReadHook
from roomside.bridge.memory.errors import StoreError
from roomside.bridge.memory.facts import Fact, create_imported_fact, format_iso_time, parse_iso_time
from roomside.bridge.memory.formats import MESSAGE_TAG, format_message
from roomside.bridge.memory.settings import Scope

if TYPE_CHECKING:
    from zep_cloud.client import Zep

MAX_BATCH_SIZE = 30
MAX_MESSAGE_CHARS = 4096
PAGE_SIZE = 50
MAX_SEARCHED_THREADS = 200
MAX_INGESTION_DELAY_SECONDS = 3600
"""How long after its `created_at` an edge or an episode may first appear in a listing."""

# Metadata keys of the messages that Roomside has stored in Zep.
_PURPOSE_KEY = "roomside"
_FINGERPRINT_KEY = "mark"

_HTTP = HttpClientFactory("Zep", "ZEP_BASE_URL, which ends in /api/v4", "ZEP_API_KEY")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")

type ThreadPurpose = Literal["facts", "transcripts"]


@dataclass(frozen=True)
class ZepMessage:
    fingerprint: str
    content: str
    role: str = "system"
    name: str = "stigmem"
    metadata: Mapping[str, str] = field(default_factory=dict)
    reference_time: str | None = None

    @classmethod
    def from_fact(cls, fact: Fact) -> Self:
        content, metadata = format_message(fact)
        return cls(fact.fingerprint, content, metadata=metadata, reference_time=fact.timestamp)


@dataclass(frozen=True)
class StoredMessage:
    """A message of Roomside's, as Zep lists it."""

    uuid: str
    fingerprint: str
    content: str
    created_at: float
    is_processed: bool


@dataclass(frozen=True)
class Edge:
    """A fact that Zep extracted."""

    uuid: str
    text: str
    episode_uuids: Sequence[str]
    changed_at: float
    ends_at: float | None

    @property
    def is_valid(self) -> bool:
        return self.ends_at is None or self.ends_at > time.time()

    @property
    def valid_until(self) -> str | None:
        return None if self.ends_at is None else format_iso_time(self.ends_at)


@contextmanager
def open_zep_client(
    api_key: str | None, base_url: str | None, timeout_seconds: float, before_read: ReadHook | None = None
) -> Iterator[Zep]:
    if not api_key:
        raise StoreError("Zep needs an API key", "Set ZEP_API_KEY.")
    from zep_cloud.client import Zep

    with _HTTP.create_client(timeout_seconds, before_read) as http_client:
        yield Zep(
            api_key=api_key,
            base_url=base_url,
            httpx_client=http_client,
            timeout=timeout_seconds,
            max_retries=0,
        )


class ZepGraph:
    def __init__(self, client: Zep, session_id: str, purpose: ThreadPurpose = "facts") -> None:
        """Resolve `session_id`, a user's id or an existing thread's UUID. It creates nothing."""
        from zep_cloud.graph.edge.client import EdgeClient
        from zep_cloud.graph.episode.client import EpisodeClient

        self._client = client
        # `client.graph` imports every graph API, which takes 7 MB.
        self._edge_client = EdgeClient(client_wrapper=client._client_wrapper)
        self._episode_client = EpisodeClient(client_wrapper=client._client_wrapper)
        self._session_id = session_id
        self._purpose = purpose
        self.user_uuid: str | None = None
        self.thread_uuid: str | None = None
        if _UUID.fullmatch(session_id) and (thread := _get_or_none(lambda: client.thread.get(session_id))):
            self.user_uuid, self.thread_uuid = thread.user_uuid, thread.uuid_
        elif user := _get_or_none(lambda: client.user.lookup(user_id=session_id)):
            self.user_uuid = user.uuid_

    def find_thread(self, cached_uuid: str | None = None) -> None:
        """Set `thread_uuid` if the thread exists. It has no name, so its first message identifies it."""
        if self.thread_uuid or not self.user_uuid:
            return
        threads = self._client.thread
        cached_thread = _get_or_none(lambda: threads.get(cached_uuid)) if cached_uuid else None
        if cached_thread and cached_thread.user_uuid == self.user_uuid:
            self.thread_uuid = cached_uuid
            return
        with _HTTP.translate_errors():
            pager = threads.list(
                user_uuid=self.user_uuid, order_by="updated_at", order="desc", page_size=PAGE_SIZE
            )
            for thread in islice(pager, MAX_SEARCHED_THREADS):
                messages = threads.list_messages(str(thread.uuid_), order="asc", page_size=1).items
                if messages and (messages[0].metadata or {}).get(_PURPOSE_KEY) == self._purpose:
                    self.thread_uuid = thread.uuid_
                    return

    def ensure_thread(self) -> str:
        """Create the user and the thread unless they exist, and return the thread's UUID."""
        with _HTTP.translate_errors():
            self.user_uuid = self.user_uuid or str(self._client.user.create(user_id=self._session_id).uuid_)
            self.thread_uuid = self.thread_uuid or str(
                self._client.thread.create(user_uuid=self.user_uuid).uuid_
            )
        return self.thread_uuid

    def iterate_messages(self, since: float | None) -> Iterator[StoredMessage]:
        """Yield Roomside's messages created at or after `since`, newest first."""
        if not self.thread_uuid:
            return
        with _HTTP.translate_errors():
            for message in self._client.thread.list_messages(
                self.thread_uuid, order="desc", page_size=PAGE_SIZE
            ):
                created_at = _parse_time(message.created_at) or 0
                if since is not None and created_at < since:
                    return
                if fingerprint := (message.metadata or {}).get(_FINGERPRINT_KEY):
                    yield StoredMessage(
                        str(message.uuid_),
                        str(fingerprint),
                        message.content or "",
                        created_at,
                        bool(message.processed),
                    )

    def add_messages(self, messages: Sequence[ZepMessage]) -> None:
        from zep_cloud import AddMessage

        if (char_count := max(len(message.content) for message in messages)) > MAX_MESSAGE_CHARS:
            raise StoreError(
                f"A Zep message is limited to {MAX_MESSAGE_CHARS:,} characters, got {char_count:,}",
                status_code=413,
            )
        thread_uuid = self.ensure_thread()
        with _HTTP.translate_errors():
            batch = [
                AddMessage(
                    role=message.role,
                    name=message.name,
                    content=message.content,
                    metadata={
                        **message.metadata,
                        _PURPOSE_KEY: self._purpose,
                        _FINGERPRINT_KEY: message.fingerprint,
                    },
                    **_omit_none(reference_time=message.reference_time),
                )
                for message in messages
            ]
            # The agent's replies repeat synced facts, which must not be extracted as new ones.
            ignored_roles = ["assistant"] if self._purpose == "transcripts" else None
            self._client.thread.add_messages(
                thread_uuid, messages=batch, **_omit_none(ignore_roles=ignored_roles)
            )

    def find_expired_messages(self, since: float | None) -> tuple[list[StoredMessage], float | None]:
        """Find the messages whose episodes Zep dropped unprocessed, and that were not sent again afterwards.

        Returns them and the `since` of the next call: every earlier episode is processed or has expired.
        """
        expiry_by_content: dict[str, float] = {}
        oldest_expired_at = next_since = None
        with _HTTP.translate_errors():
            pager = self._episode_client.list(
                str(self.user_uuid), order_by="created_at", order="desc", page_size=PAGE_SIZE
            )
            for episode in pager:
                created_at = _parse_time(episode.created_at) or 0
                if since is not None and created_at < since:
                    break
                next_since = next_since or created_at
                if episode.thread_uuid != self.thread_uuid:
                    continue
                if expired_at := _parse_time(episode.expired_at):
                    expiry_by_content.setdefault(episode.content or "", expired_at)
                    oldest_expired_at = created_at
                elif not episode.processed:
                    next_since = created_at
        expired_messages = []
        if oldest_expired_at is not None:
            # The API documents no id that a message shares with its episode, so they are matched by content.
            newer_fingerprints = set()
            for message in self.iterate_messages(oldest_expired_at - MAX_INGESTION_DELAY_SECONDS):
                is_expired = not message.is_processed and message.created_at <= expiry_by_content.get(
                    message.content, -1
                )
                if is_expired and message.fingerprint not in newer_fingerprints:
                    expired_messages.append(message)
                newer_fingerprints.add(message.fingerprint)
        return expired_messages, next_since or since

    def iterate_edges(self, changed_since: float | None = None) -> Iterator[Edge]:
        if not self.user_uuid:
            return
        filters = None
        if changed_since is not None:
            condition = {"operator": "gte", "value": datetime.fromtimestamp(changed_since, UTC)}
            groups = [{"all_of": [{"field": name, **condition}]} for name in ("created_at", "expired_at")]
            filters = {"date_filters": {"any_of": groups}}
        with _HTTP.translate_errors():
            pager = self._edge_client.list(
                self.user_uuid,
                page_size=PAGE_SIZE,
                order_by="created_at",
                order="asc",
                **_omit_none(filters=filters),
            )
            for edge in pager:
                if not (edge.uuid_ and edge.fact):
                    continue
                # `expired_at` can be set as soon as an end date is known, so `invalid_at` takes precedence.
                invalid_at, expired_at = _parse_time(edge.invalid_at), _parse_time(edge.expired_at)
                has_expired = expired_at is not None and expired_at <= time.time()
                yield Edge(
                    edge.uuid_,
                    edge.fact,
                    edge.episode_uuids or (),
                    changed_at=(expired_at if has_expired else _parse_time(edge.created_at)) or 0,
                    ends_at=expired_at if invalid_at is None else invalid_at,
                )

    def convert_to_fact(self, edge: Edge, *, source: str, scope: Scope) -> Fact:
        valid_until = edge.valid_until if edge.is_valid else None
        return create_imported_fact(
            "zep",
            str(self.user_uuid),
            edge.uuid,
            edge.text,
            source=source,
            scope=scope,
            valid_until=valid_until,
        )

    def is_episode_from_stigmem(self, episode_uuid: str) -> bool | None:
        """Return None while Zep answers 404 for the episode."""
        episode = _get_or_none(lambda: self._episode_client.get(str(self.user_uuid), episode_uuid))
        if episode is None:
            return None
        return (episode.metadata or {}).get(_PURPOSE_KEY) == "facts" or MESSAGE_TAG in (
            episode.content or ""
        )[:40]


def _get_or_none[T](send_request: Callable[[], T]) -> T | None:
    """Return None for status 404."""
    try:
        with _HTTP.translate_errors():
            return send_request()
    except StoreError as error:
        if error.status_code != 404:
            raise
        return None


def _omit_none(**arguments: object) -> dict[str, Any]:
    """The SDK sends None as JSON null, which differs from an omitted field."""
    return {name: value for name, value in arguments.items() if value is not None}


def _parse_time(text: str | None) -> float | None:
    return parse_iso_time(text) if text else None
