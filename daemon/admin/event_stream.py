"""Server-sent events. The publisher only appends to a list; encoding and writing happen later, in batches.

FastAPI's `EventSourceResponse` encodes and writes each event once for each subscriber. Here an event is
encoded once, and a batch is one write.
"""

import asyncio
import json
import logging
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field

from pydantic_core import to_jsonable_python

from roomside.daemon.admin import access
from roomside.daemon.events import Event
from roomside.daemon.room.session import RoomSession

log = logging.getLogger(__name__)

BATCH_INTERVAL_SECONDS = 0.05
LEVEL_INTERVAL_SECONDS = 0.1
MAX_SUBSCRIBERS = 100
MAX_BACKLOG_BYTES = 1 << 20
MIN_LEVEL_DB = -100.0


@dataclass(frozen=True)
class EventFilter:
    room: str | None = None
    types: frozenset[str] = frozenset()
    """Empty means all types."""
    include_levels: bool = False

    def matches_event(self, event: Event) -> bool:
        if self.room is not None and event.get("room", self.room) != self.room:
            return False
        if event["type"] == "level":
            return self.include_levels
        return not self.types or event["type"] in self.types


@dataclass(eq=False)
class _Subscriber:
    event_filter: EventFilter
    disconnect: Callable[[], None]
    backlog: bytearray = field(default_factory=bytearray)
    has_data: asyncio.Event = field(default_factory=asyncio.Event)


def encode_event(event: Event) -> bytes:
    # ASCII-only JSON is a single line for any text.
    return b"data: %s\n\n" % json.dumps(event, default=to_jsonable_python, separators=(",", ":")).encode()


def round_level_db(level_db: float) -> float:
    return round(max(MIN_LEVEL_DB, float(level_db)), 1)


class EventBroadcaster:
    def __init__(self, rooms: Mapping[str, RoomSession]) -> None:
        self._rooms = rooms
        self._subscribers: set[_Subscriber] = set()
        self._batch: list[Event] = []
        self._is_sampling_levels = False

    @property
    def subscriber_count(self) -> int:
        return len(self._subscribers)

    def enqueue_event(self, event: Event) -> None:
        if self._subscribers:
            if not self._batch:
                asyncio.get_running_loop().call_later(BATCH_INTERVAL_SECONDS, self._flush)
            if event["type"] == "runs" and (room := self._rooms.get(event["room"])):
                # Read now, so that each `reply` is consistent with the text events before and after it.
                event = {**event, "runs": list(map(asdict, room.list_runs()))}
            self._batch.append(event)

    async def stream_events(
        self,
        event_filter: EventFilter,
        create_snapshot: Callable[[], Event],
        is_authorized: Callable[[], Awaitable[bool]],
        disconnect: Callable[[], None],
    ) -> AsyncGenerator[bytes]:
        """Yield a snapshot, then every later event, while `is_authorized` returns true.

        `disconnect` is called if the subscriber's backlog exceeds MAX_BACKLOG_BYTES.
        """
        self._flush()
        subscriber, loop = _Subscriber(event_filter, disconnect), asyncio.get_running_loop()
        self._subscribers.add(subscriber)
        try:
            snapshot = encode_event(create_snapshot())
            if event_filter.include_levels and not self._is_sampling_levels:
                self._sample_levels()
            yield b"retry: 2000\n" + snapshot
            while await is_authorized():
                with suppress(TimeoutError):
                    reauthorize_at = loop.time() + access.REAUTHORIZATION_INTERVAL_SECONDS
                    while loop.time() < reauthorize_at:
                        async with asyncio.timeout_at(reauthorize_at):
                            await subscriber.has_data.wait()
                        subscriber.has_data.clear()
                        data, subscriber.backlog = bytes(subscriber.backlog), bytearray()
                        yield data
                yield b": alive\n\n"
        finally:
            self._subscribers.discard(subscriber)

    def _flush(self) -> None:
        batch, self._batch = self._batch, []
        encoded_events = [(event, encode_event(event)) for event in batch]
        data_by_filter: dict[EventFilter, bytes] = {}
        for subscriber in list(self._subscribers):
            event_filter = subscriber.event_filter
            if event_filter not in data_by_filter:
                data_by_filter[event_filter] = b"".join(
                    line for event, line in encoded_events if event_filter.matches_event(event)
                )
            if len(subscriber.backlog) > MAX_BACKLOG_BYTES:
                log.warning("Disconnected an event subscriber that stopped reading")
                self._subscribers.discard(subscriber)
                subscriber.disconnect()
            elif data := data_by_filter[event_filter]:
                subscriber.backlog += data
                subscriber.has_data.set()

    def _sample_levels(self) -> None:
        """Publish each room's microphone level, and reschedule while any subscriber requests levels."""
        self._is_sampling_levels = any(each.event_filter.include_levels for each in self._subscribers)
        if self._is_sampling_levels:
            for name, room in self._rooms.items():
                level_db = round_level_db(room.level_db)
                self.enqueue_event({"type": "level", "time": time.time(), "room": name, "db": level_db})
            asyncio.get_running_loop().call_later(LEVEL_INTERVAL_SECONDS, self._sample_levels)
