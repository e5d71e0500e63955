"""The evidence for "why did it wake?": wakes with no request, and ignored speech. It contains no words."""

from dataclasses import asdict, dataclass
from typing import Literal

from roomside.audio.frames import IgnoredSpeechFrame, WakeWordFrame
from roomside.daemon.clock import Clock
from roomside.daemon.events import PublishEvent
from roomside.daemon.store import Store

STORE_KEY = "detections/1"
"""The suffix is the version of the stored format: a list of Detection fields."""
MAX_COUNT_PER_KIND = 100


@dataclass(frozen=True)
class Detection:
    time: float
    """Unix time."""
    room: str
    kind: Literal["wake_without_request", "ignored_speech"]
    level_db: float
    """A wake word's level above the noise floor, or ignored speech's level relative to the caller's."""
    score: float | None
    word: str | None = None


class DetectionLog:
    """Shared by all rooms. Only wakes are written to disk, as a radio causes ignored speech continually."""

    def __init__(self, store: Store, clock: Clock, publish: PublishEvent) -> None:
        self._store = store
        self._clock = clock
        self._publish = publish
        self._wakes = [Detection(**fields) for fields in store.get(STORE_KEY) or ()]
        self._ignored: list[Detection] = []

    def list_detections(self) -> list[Detection]:
        """Newest first."""
        return sorted([*self._wakes, *self._ignored], key=lambda detection: -detection.time)

    def add_detection(self, room: str, frame: WakeWordFrame | IgnoredSpeechFrame) -> None:
        now, level_db = self._clock.get_unix_time(), round(frame.level_db, 1)
        if isinstance(frame, WakeWordFrame):
            detection = Detection(now, room, "wake_without_request", level_db, frame.score, frame.word)
            self._wakes = [*self._wakes, detection][-MAX_COUNT_PER_KIND:]
            self._store.save_value(STORE_KEY, [asdict(wake) for wake in self._wakes])
        else:
            detection = Detection(now, room, "ignored_speech", level_db, frame.score)
            self._ignored = [*self._ignored, detection][-MAX_COUNT_PER_KIND:]
        self._publish("detections", room=room)
