"""Rings the timers and alarms that are due, and announces those that were missed."""

import asyncio
import logging
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Protocol

from roomside.daemon.timers.items import Alarm, Timer
from roomside.daemon.timers.scheduler import MAX_LATENESS_SECONDS, Scheduler
from roomside.daemon.timers.settings import TimerSettings
from roomside.daemon.timers.stable_clock import Instant

log = logging.getLogger(__name__)

RING_INTERVAL_SECONDS = 2.5
MAX_RING_SECONDS = 300.0
VOLUME_RAMP_SECONDS = 30.0
CLOCK_POLL_SECONDS = 10.0
RECENT_DISMISSAL_SECONDS = 30.0
"""For this long, "snooze" and "stop the timer" refer to what the wake word silenced."""


class RingOutput(Protocol):
    """A room with a loudspeaker."""

    def set_ringing(self, is_ringing: bool) -> None: ...

    def play_ring(self, volume_percent: float | None) -> None:
        """None is the volume of timers in this room."""

    def announce_item(self, item: Timer | Alarm, *, was_missed: bool) -> None: ...


class Ringer:
    """`get_outputs` returns the rooms that can ring, by name. An item waits while there are none."""

    def __init__(
        self,
        scheduler: Scheduler,
        get_outputs: Callable[[], Mapping[str, RingOutput]],
        get_settings: Callable[[], TimerSettings],
    ) -> None:
        self._scheduler = scheduler
        self._get_outputs = get_outputs
        self._get_settings = get_settings
        self._rooms_by_item: dict[str, set[str]] = {}
        self._ringing_outputs: dict[str, RingOutput] = {}
        self._next_ring_at = 0.0
        self._dismissals: dict[str, tuple[float, list[Timer | Alarm]]] = {}

    async def run(self) -> None:
        while True:
            try:
                wait_seconds = self.update_rooms()
            except Exception:  # One fault must not silence every later alarm.
                log.exception("Ringing failed")
                wait_seconds = CLOCK_POLL_SECONDS
            self._scheduler.changed.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(None if wait_seconds == math.inf else wait_seconds):
                    await self._scheduler.changed.wait()

    def silence_room(self, room: str, *, is_provisional: bool) -> None:
        """Dismiss what rings in `room`. If `is_provisional`, the user's next words may refer to it."""
        items = [item for item in self._scheduler.items if room in self._rooms_by_item.get(item.id, ())]
        for item in items:
            self._scheduler.dismiss_item(item)
        self._dismissals[room] = (self._scheduler.get_instant().monotonic, items if is_provisional else [])

    def list_active_items(self, room: str) -> list[Timer | Alarm]:
        """Return the items that the wake word has just silenced in `room`, or else all that ring."""
        dismissed_at, items = self._dismissals.get(room, (0.0, []))
        if items and self._scheduler.get_instant().monotonic - dismissed_at < RECENT_DISMISSAL_SECONDS:
            return items
        return [item for item in self._scheduler.items if item.id in self._scheduler.ringing_since]

    def clear_dismissals(self, room: str) -> None:
        self._dismissals.pop(room, None)

    def update_rooms(self) -> float:
        """Start, continue and end rings. Returns the seconds until the next call is due."""
        scheduler, outputs = self._scheduler, self._get_outputs()
        now = scheduler.get_instant()
        volumes: dict[str, float | None] = {}
        rooms_by_item, wait_seconds = {}, CLOCK_POLL_SECONDS if scheduler.items else math.inf
        announcements = []
        for item in scheduler.items if outputs else ():
            room = scheduler.resolve_room(item.room)
            room = room if room in outputs else next(iter(outputs))
            if not self._update_item(item, outputs[room], now):
                if not (isinstance(item, Timer) and item.paused_seconds is not None):
                    wait_seconds = min(wait_seconds, max(0.0, item.get_remaining_seconds(now)))
                continue
            ring_seconds = max(0.0, now.monotonic - scheduler.ringing_since[item.id])
            has_spread = isinstance(item, Timer) and ring_seconds >= self._get_settings().spread_after_seconds
            rooms_by_item[item.id] = set(outputs) if has_spread else {room}
            for name in rooms_by_item[item.id]:
                volumes[name] = self._get_volume_percent(item, ring_seconds) or volumes.get(name)
                if name not in self._rooms_by_item.get(item.id, ()):
                    announcements.append((outputs[name], item))
        self._rooms_by_item = rooms_by_item
        for name, output in (self._ringing_outputs | dict(outputs)).items():
            output.set_ringing(name in volumes)
        self._ringing_outputs = {name: outputs[name] for name in volumes}
        if volumes and (announcements or now.monotonic >= self._next_ring_at):
            self._next_ring_at = now.monotonic + RING_INTERVAL_SECONDS
            for name, volume_percent in volumes.items():
                outputs[name].play_ring(volume_percent)
        for output, item in announcements:
            output.announce_item(item, was_missed=False)
        return min(wait_seconds, self._next_ring_at - now.monotonic) if volumes else wait_seconds

    def _update_item(self, item: Timer | Alarm, output: RingOutput, now: Instant) -> bool:
        """Returns whether `item` rings."""
        scheduler = self._scheduler
        if (ringing_since := scheduler.ringing_since.get(item.id)) is not None:
            if now.monotonic - ringing_since >= MAX_RING_SECONDS:
                scheduler.dismiss_item(item)
        elif (seconds := item.get_remaining_seconds(now)) < -MAX_LATENESS_SECONDS:
            output.announce_item(item, was_missed=True)
            scheduler.dismiss_item(item, was_missed=True)
        elif seconds <= 1e-3:
            scheduler.mark_ringing(item)
        return item.id in scheduler.ringing_since

    def _get_volume_percent(self, item: Timer | Alarm, ring_seconds: float) -> float | None:
        """An alarm rises from half of its volume."""
        if isinstance(item, Timer):
            return None
        return self._get_settings().alarm_volume * (1 + min(1.0, ring_seconds / VOLUME_RAMP_SECONDS)) / 2
