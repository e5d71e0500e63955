"""Connects the ringer to a room's session."""

from dataclasses import dataclass

from roomside.audio.enums import Earcon
from roomside.daemon.conversation import events
from roomside.daemon.intents.phrases import Phrases
from roomside.daemon.room.session import RoomSession
from roomside.daemon.timers.commands import describe_due_item
from roomside.daemon.timers.items import Alarm, Timer

MIN_TIMER_VOLUME_PERCENT = 30


@dataclass
class SessionRingOutput:
    """Timers ring at the room's volume, which quiet hours do not lower."""

    session: RoomSession
    phrases: Phrases

    def set_ringing(self, is_ringing: bool) -> None:
        self.session.post_event(events.RingingChanged(is_ringing))

    def play_ring(self, volume_percent: float | None) -> None:
        self.session.post_event(events.EarconRequested(Earcon.ALARM, self._get_volume(volume_percent)))

    def announce_item(self, item: Timer | Alarm, *, was_missed: bool) -> None:
        text = describe_due_item(item, self.phrases, was_missed=was_missed)
        self.session.post_event(
            events.Announcement(text, volume=None if was_missed else self._get_volume(None))
        )

    def _get_volume(self, volume_percent: float | None) -> float:
        return (volume_percent or max(self.session.controls.volume, MIN_TIMER_VOLUME_PERCENT)) / 100
