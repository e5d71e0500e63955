"""Delays the sync's requests while a conversation is active."""

import threading
import time
from collections.abc import Callable

MAX_PAUSE_SECONDS = 60.0
THROTTLED_INTERVAL_SECONDS = 2.0
POLL_INTERVAL_SECONDS = 0.25


class SyncStopped(BaseException):
    """Unwinds a job at shutdown. It is a BaseException so that no SDK's `except Exception` catches it."""


class ActivityThrottle:
    """Blocks requests for the first MAX_PAUSE_SECONDS of activity, then limits each thread's request rate."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.stop_event = threading.Event()
        self._clock = clock
        self._pause_deadline: float | None = None

    @property
    def is_paused(self) -> bool:
        return self._pause_deadline is not None

    def set_busy(self, is_busy: bool) -> None:
        if is_busy != self.is_paused:
            self._pause_deadline = self._clock() + MAX_PAUSE_SECONDS if is_busy else None

    def is_request_allowed(self, waiting_since: float) -> bool:
        deadline = self._pause_deadline
        return deadline is None or self._clock() >= max(deadline, waiting_since + THROTTLED_INTERVAL_SECONDS)

    def wait(self) -> None:
        """Block until a request is allowed. Raises SyncStopped once `stop_event` is set."""
        waiting_since = self._clock()
        while not (self.stop_event.is_set() or self.is_request_allowed(waiting_since)):
            self.stop_event.wait(POLL_INTERVAL_SECONDS)
        if self.stop_event.is_set():
            raise SyncStopped
