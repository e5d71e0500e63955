"""Disables streaming temporarily on a server whose streams fail."""

import logging
import math
import time

log = logging.getLogger(__name__)

FAILURE_THRESHOLD = 2
"""Consecutive stream faults. A single one can be the network's."""
OPEN_SECONDS = 1800.0


class StreamingCircuitBreaker:
    def __init__(self, is_enabled: bool) -> None:
        self._is_enabled = is_enabled
        self._failure_count = 0
        self._opened_at = -math.inf

    @property
    def allows_streaming(self) -> bool:
        return self._is_enabled and time.monotonic() - self._opened_at > OPEN_SECONDS

    def record_result(self, *, succeeded: bool) -> None:
        self._failure_count = 0 if succeeded else self._failure_count + 1
        if self._failure_count >= FAILURE_THRESHOLD:
            self.open_circuit()

    def open_circuit(self) -> None:
        log.warning("Streaming from Letta failed, and is disabled for now", extra={"seconds": OPEN_SECONDS})
        self._opened_at = time.monotonic()
