"""The live event stream. Publishing never blocks: a reader that falls behind loses its oldest events."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol, Self

type Event = dict[str, Any]
"""`type`, `time` (Unix seconds) and JSON fields; docs/api.md lists them."""

MAX_BUFFERED_EVENT_COUNT = 512


class PublishEvent(Protocol):
    def __call__(self, event_type: str, /, **fields: Any) -> None: ...


class EventReader:
    def __init__(self) -> None:
        self._events: deque[Event] = deque(maxlen=MAX_BUFFERED_EVENT_COUNT)
        self._has_events = asyncio.Event()

    def append(self, event: Event) -> None:
        self._events.append(event)
        self._has_events.set()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        while not self._events:
            self._has_events.clear()
            await self._has_events.wait()
        return self._events.popleft()


class EventBus:
    def __init__(self) -> None:
        self._listeners: list[Callable[[Event], None]] = []

    def publish_event(self, event_type: str, /, **fields: Any) -> None:
        event = {"type": event_type, "time": time.time(), **fields}
        for listener in self._listeners:
            listener(event)

    @contextmanager
    def add_listener(self, listener: Callable[[Event], None]) -> Iterator[None]:
        """Call `listener` on the event loop for each event. It must not block or raise."""
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)

    @contextmanager
    def open_reader(self) -> Iterator[EventReader]:
        reader = EventReader()
        with self.add_listener(reader.append):
            yield reader
