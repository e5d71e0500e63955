"""Limits how often each caller can guess the PIN."""

import hmac
import time
from collections import Counter
from collections.abc import Callable

MAX_FAILURE_COUNT = 3
MIN_LOCKOUT_SECONDS, MAX_LOCKOUT_SECONDS = 15 * 60, 24 * 3600


class PinGuard:
    """Counts failures across calls. Each lockout is twice as long as the last, until the PIN is correct."""

    def __init__(self, pin: str, get_time: Callable[[], float] = time.monotonic) -> None:
        self.digit_count = len(pin)
        self._pin = pin
        self._get_time = get_time
        self._failure_counts = Counter[str]()
        self._locked_until: dict[str, float] = {}

    def is_locked_out(self, number: str) -> bool:
        return number in self._locked_until and self._get_time() < self._locked_until[number]

    def verify_pin(self, number: str, digits: str) -> bool:
        """During a lockout even the correct PIN fails, so a concurrent call gains no attempts."""
        if self.is_locked_out(number):
            return False
        if hmac.compare_digest(digits.encode(), self._pin.encode()):
            del self._failure_counts[number]
            return True
        self._failure_counts[number] += 1
        lockout_count, remainder = divmod(self._failure_counts[number], MAX_FAILURE_COUNT)
        if not remainder:
            seconds = min(MIN_LOCKOUT_SECONDS * 2 ** (lockout_count - 1), MAX_LOCKOUT_SECONDS)
            self._locked_until[number] = self._get_time() + seconds
        return False
