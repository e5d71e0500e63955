"""Timers and alarms. These models are the stored format, so their field names must not change."""

import secrets
from datetime import date, datetime, time, timedelta
from typing import Self

from pydantic import BaseModel, Field

from roomside.daemon.timers.stable_clock import Instant

MAX_HANDLED_DATE_COUNT = 16


class Countdown(BaseModel):
    """A duration that no step of the wall clock changes, and that continues after a restart or a reboot."""

    boot_id: str
    monotonic_deadline: float
    due_at: float
    """Unix time."""
    saved_at: float
    """Unix time at which `due_at` was computed."""
    has_rebooted: bool = False
    """The time spent powered off is known only from the wall clock, which may not be synchronized yet."""

    @classmethod
    def start(cls, seconds: float, now: Instant) -> Self:
        deadline, due_at = now.monotonic + seconds, now.unix + seconds
        return cls(boot_id=now.boot_id, monotonic_deadline=deadline, due_at=due_at, saved_at=now.unix)

    def resume_after_restart(self, now: Instant) -> None:
        if self.boot_id != now.boot_id:
            max_seconds = self.due_at - self.saved_at
            self.boot_id, self.monotonic_deadline = now.boot_id, now.monotonic + max_seconds
            self.has_rebooted = True
        self.follow_clock_step(now)

    def follow_clock_step(self, now: Instant) -> None:
        if not self.has_rebooted:
            self.due_at, self.saved_at = now.unix + self.get_remaining_seconds(now), now.unix

    def get_remaining_seconds(self, now: Instant) -> float:
        """Negative once it is overdue."""
        seconds = self.monotonic_deadline - now.monotonic
        return min(seconds, self.due_at - now.unix) if self.has_rebooted else seconds


class Item(BaseModel):
    id: str = Field(default_factory=lambda: secrets.token_hex(4))
    room: str
    name: str = ""


class Timer(Item):
    duration_seconds: float | None = None
    """As first set. None for a timer that Roomside 0.1.0 stored."""
    countdown: Countdown
    paused_seconds: float | None = None
    """The remaining time, while it is paused."""

    def get_remaining_seconds(self, now: Instant) -> float:
        return (
            self.countdown.get_remaining_seconds(now) if self.paused_seconds is None else self.paused_seconds
        )


class Alarm(Item):
    """Rings at the local time `time_of_day`: once on `on_date`, or on each of `weekdays` (0 is Monday)."""

    time_of_day: time
    on_date: date | None = None
    weekdays: frozenset[int] = frozenset()
    is_date_inferred: bool = False
    """The user gave no date, and meant the next occurrence."""
    boot_id: str
    """Of the boot in which it was set."""
    armed_at: float
    """Unix time. Earlier occurrences of a repeating alarm do not count."""
    handled_dates: list[date] = []
    """Occurrences that were dismissed or skipped, and must not ring even if the clock steps back."""
    snooze: Countdown | None = None

    def find_next_occurrence(self, now: Instant) -> datetime | None:
        """Return the earliest occurrence that is not yet handled. It is in the past if it is due."""
        if self.on_date:
            occurrence = datetime.combine(self.on_date, self.time_of_day, now.time_zone)
            return None if self.on_date in self.handled_dates else occurrence
        day = datetime.fromtimestamp(self.armed_at, now.time_zone).date()
        while True:
            occurrence = datetime.combine(day, self.time_of_day, now.time_zone)
            is_pending = day.weekday() in self.weekdays and day not in self.handled_dates
            if is_pending and occurrence.timestamp() > self.armed_at:
                return occurrence
            day += timedelta(days=1)

    def get_remaining_seconds(self, now: Instant) -> float:
        """Until the snooze ends or the next occurrence, whichever is first."""
        occurrence = self.find_next_occurrence(now)
        seconds = occurrence.timestamp() - now.unix if occurrence else float("inf")
        return min(seconds, self.snooze.get_remaining_seconds(now)) if self.snooze else seconds

    def mark_handled(self, day: date) -> None:
        self.handled_dates = [*self.handled_dates, day][-MAX_HANDLED_DATE_COUNT:]

    def infer_date(self, now: Instant) -> None:
        """Set `on_date` to the first day on which `time_of_day` is after `armed_at`."""
        day = datetime.fromtimestamp(self.armed_at, now.time_zone).date()
        has_passed = datetime.combine(day, self.time_of_day, now.time_zone).timestamp() <= self.armed_at
        self.on_date, self.is_date_inferred = day + timedelta(days=has_passed), True

    def follow_clock_step(self, step_seconds: float, now: Instant) -> None:
        """An alarm that was set in this boot was set under the wrong time, so its date is inferred again."""
        if self.boot_id == now.boot_id:
            self.armed_at += step_seconds
            if self.is_date_inferred and not self.handled_dates:
                self.infer_date(now)
        self.armed_at = min(self.armed_at, now.unix)
        if self.snooze:
            self.snooze.follow_clock_step(now)
