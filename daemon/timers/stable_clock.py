"""A wall clock that follows a step of the system clock only once the step has lasted."""

from dataclasses import dataclass
from datetime import tzinfo

from roomside.daemon.clock import Clock

STEP_THRESHOLD_SECONDS = 2.0
STEP_CONFIRMATION_SECONDS = 10.0


@dataclass(frozen=True)
class Instant:
    monotonic: float
    unix: float
    boot_id: str
    time_zone: tzinfo | None


class StableClock:
    """A board has no battery-backed clock, so its date can be wrong for a moment or until it synchronizes."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._offset = clock.convert_to_unix_time(0.0)
        self._candidate: tuple[float, float] | None = None
        """A different offset, and the monotonic time at which it was first seen."""

    def get_instant(self) -> Instant:
        clock = self._clock
        monotonic = clock.get_monotonic_time()
        return Instant(monotonic, monotonic + self._offset, clock.boot_id, clock.get_time_zone())

    def follow_system_clock(self, *, immediately: bool = False) -> float:
        """Returns the size of the step that was accepted, in seconds, or 0."""
        offset, now = self._clock.convert_to_unix_time(0.0), self._clock.get_monotonic_time()
        step_seconds = offset - self._offset
        if abs(step_seconds) <= STEP_THRESHOLD_SECONDS:
            self._offset, self._candidate = offset, None
            return 0.0
        if self._candidate is None or abs(offset - self._candidate[0]) > STEP_THRESHOLD_SECONDS:
            self._candidate = (offset, now)
        if not immediately and now - self._candidate[1] < STEP_CONFIRMATION_SECONDS:
            return 0.0
        self._offset, self._candidate = offset, None
        return step_seconds
