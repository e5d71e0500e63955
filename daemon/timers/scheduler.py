"""The timers and alarms of every room. They persist across restarts, and do not depend on Letta."""

import asyncio
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import date, datetime, time

from roomside.daemon.clock import Clock
from roomside.daemon.store import Store
from roomside.daemon.timers.items import Alarm, Countdown, Item, Timer
from roomside.daemon.timers.limits import MAX_ITEM_COUNT, MAX_NAME_CHARS, MAX_SECONDS
from roomside.daemon.timers.stable_clock import Instant, StableClock
from roomside.daemon.timers.storage import STORE_KEY, dump_schedule, load_schedule

MAX_LATENESS_SECONDS = 3600.0
"""An item that is overdue by more than this is announced as missed, and does not ring."""


@dataclass(frozen=True)
class TimerStatus:
    id: str
    name: str
    room: str
    due_at: float
    """Unix time. For a paused timer, the time at which it would ring if it were resumed now."""
    seconds_left: float
    ringing: bool
    paused: bool


@dataclass(frozen=True)
class AlarmStatus:
    id: str
    name: str
    room: str
    time: time
    date: date | None
    weekdays: list[int]
    """0 is Monday. Empty unless it repeats."""
    due_at: float
    """Unix time of the next ring."""
    ringing: bool
    snoozed: bool


class Scheduler:
    """Each change is saved in the background; await `commit_changes` before acknowledging one.

    Invalid arguments raise ValueError.

    Args:
        resolve_room: Returns the open room that is responsible for the items of a room, which may be closed.
        on_change: Is given the responsible room of an item that changed.
    """

    def __init__(
        self, store: Store, clock: Clock, resolve_room: Callable[[str], str], on_change: Callable[[str], None]
    ) -> None:
        self._store = store
        self._clock = StableClock(clock)
        self._on_change = on_change
        self.resolve_room = resolve_room
        self.changed = asyncio.Event()
        self.ringing_since: dict[str, float] = {}
        """By item id, the monotonic time at which it started to ring."""
        now = self._clock.get_instant()
        self._schedule = load_schedule(store, now)
        for countdown in (
            *(timer.countdown for timer in self.timers),
            *(alarm.snooze for alarm in self.alarms),
        ):
            if countdown:
                countdown.resume_after_restart(now)

    @property
    def timers(self) -> list[Timer]:
        return self._schedule.timers

    @property
    def alarms(self) -> list[Alarm]:
        return self._schedule.alarms

    @property
    def items(self) -> list[Timer | Alarm]:
        return [*self.timers, *self.alarms]

    def get_instant(self) -> Instant:
        """Return the time, after following any confirmed step of the system clock."""
        if step_seconds := self._clock.follow_system_clock(immediately=not self.items):
            now = self._clock.get_instant()
            for timer in self.timers:
                timer.countdown.follow_clock_step(now)
            for alarm in self.alarms:
                alarm.follow_clock_step(step_seconds, now)
            self._save_items(*self.items)
        return self._clock.get_instant()

    def find_item(self, item_id: str) -> Timer | Alarm | None:
        return next((item for item in self.items if item.id == item_id), None)

    def list_timers(self, room: str | None = None) -> list[TimerStatus]:
        """Return the timers that ring in `room`, or in any room, soonest first."""
        statuses = (self.describe_timer(timer) for timer in self.timers)
        return sorted((each for each in statuses if room in (None, each.room)), key=lambda each: each.due_at)

    def list_alarms(self, room: str | None = None) -> list[AlarmStatus]:
        statuses = (self.describe_alarm(alarm) for alarm in self.alarms)
        return sorted((each for each in statuses if room in (None, each.room)), key=lambda each: each.due_at)

    def describe_timer(self, timer: Timer) -> TimerStatus:
        now, is_paused = self.get_instant(), timer.paused_seconds is not None
        seconds = timer.get_remaining_seconds(now)
        due_at = now.unix + seconds if is_paused or timer.countdown.has_rebooted else timer.countdown.due_at
        room, is_ringing = self.resolve_room(timer.room), timer.id in self.ringing_since
        return TimerStatus(timer.id, timer.name, room, due_at, max(0.0, seconds), is_ringing, is_paused)

    def describe_alarm(self, alarm: Alarm) -> AlarmStatus:
        now = self.get_instant()
        return AlarmStatus(
            alarm.id,
            alarm.name,
            self.resolve_room(alarm.room),
            alarm.time_of_day,
            alarm.on_date,
            sorted(alarm.weekdays),
            round(now.unix + alarm.get_remaining_seconds(now)),
            ringing=alarm.id in self.ringing_since,
            snoozed=alarm.snooze is not None,
        )

    def start_timer(self, room: str, seconds: float, name: str = "") -> Timer:
        name = self._validate_new_item(self.timers, room, name)
        timer = Timer(
            room=room, name=name, duration_seconds=seconds, countdown=self._start_countdown(seconds)
        )
        self.timers.append(timer)
        self._save_items(timer)
        return timer

    def extend_timer(self, timer: Timer, seconds: float) -> None:
        """Add `seconds`, which may be negative. A timer that has rung starts again."""
        remaining_seconds = max(0.0, timer.get_remaining_seconds(self.get_instant())) + seconds
        timer.countdown = self._start_countdown(remaining_seconds)
        if timer.paused_seconds is not None:
            timer.paused_seconds = remaining_seconds
        self._rearm_item(timer)

    def set_timer_paused(self, timer: Timer, is_paused: bool) -> None:
        seconds = timer.get_remaining_seconds(self.get_instant())
        if seconds <= 0:
            raise ValueError("the timer has already expired")
        timer.countdown, timer.paused_seconds = self._start_countdown(seconds), seconds if is_paused else None
        self._save_items(timer)

    def set_alarm(
        self,
        room: str,
        time_of_day: time,
        *,
        on_date: date | None = None,
        weekdays: Collection[int] = (),
        name: str = "",
    ) -> Alarm:
        """With neither `on_date` nor `weekdays` (0 is Monday), it rings at the next `time_of_day`."""
        if on_date and weekdays:
            raise ValueError("an alarm has a date or repeats, not both")
        if time_of_day.tzinfo or not set(weekdays) <= set(range(7)):
            raise ValueError("an alarm needs a local time of day, and weekdays in [0, 6]")
        name, now = self._validate_new_item(self.alarms, room, name), self.get_instant()
        alarm = Alarm(
            room=room,
            name=name,
            time_of_day=time_of_day,
            on_date=on_date,
            weekdays=frozenset(weekdays),
            boot_id=now.boot_id,
            armed_at=now.unix,
        )
        if on_date:
            today = datetime.fromtimestamp(now.unix, now.time_zone).date()
            if (
                not 0 <= (on_date - today).days <= MAX_SECONDS // 86_400
                or alarm.get_remaining_seconds(now) <= 0
            ):
                raise ValueError(f"the alarm must be in the next year, got {on_date} {time_of_day:%H:%M}")
        elif not weekdays:
            alarm.infer_date(now)
        self.alarms.append(alarm)
        self._save_items(alarm)
        return alarm

    def snooze_alarm(self, alarm: Alarm, seconds: float) -> None:
        """Ring `alarm`, which is ringing or has just been dismissed, again after `seconds`."""
        countdown = self._start_countdown(seconds)
        self._handle_due_occurrence(alarm)
        alarm.snooze = countdown
        self._rearm_item(alarm)

    def skip_alarm(self, alarm: Alarm) -> None:
        """Omit the next occurrence. An alarm that does not repeat is removed."""
        if occurrence := alarm.find_next_occurrence(self.get_instant()):
            alarm.mark_handled(occurrence.date())
        self.dismiss_item(alarm)

    def dismiss_item(self, item: Timer | Alarm, *, was_missed: bool = False) -> None:
        """End the current ring of `item`. Only a repeating alarm stays in the schedule."""
        if isinstance(item, Alarm):
            self._handle_due_occurrence(item, was_missed=was_missed)
            item.snooze = None
        if isinstance(item, Alarm) and item.weekdays:
            self._rearm_item(item)
        else:
            self.cancel_item(item)

    def cancel_item(self, item: Timer | Alarm) -> None:
        self._schedule.timers = [timer for timer in self.timers if timer is not item]
        self._schedule.alarms = [alarm for alarm in self.alarms if alarm is not item]
        self.ringing_since.pop(item.id, None)
        self._save_items(item)

    def mark_ringing(self, item: Timer | Alarm) -> None:
        self.ringing_since[item.id] = self.get_instant().monotonic
        self._on_change(self.resolve_room(item.room))

    async def commit_changes(self) -> None:
        """Return once the schedule is on disk. On DatabaseError it stays in effect, and saving is retried."""
        await self._store.commit_value(STORE_KEY, self._store.get(STORE_KEY))

    def _handle_due_occurrence(self, alarm: Alarm, *, was_missed: bool = False) -> None:
        """A missed date is not marked, so it still rings if the clock proves to have been ahead."""
        now = self.get_instant()
        occurrence = alarm.find_next_occurrence(now)
        if was_missed:
            alarm.armed_at = max(alarm.armed_at, now.unix - MAX_LATENESS_SECONDS)
        elif occurrence and (
            occurrence.timestamp() <= now.unix or (alarm.id in self.ringing_since and not alarm.snooze)
        ):
            alarm.mark_handled(occurrence.date())
            alarm.armed_at = now.unix

    def _rearm_item(self, item: Timer | Alarm) -> None:
        self.ringing_since.pop(item.id, None)
        if self.find_item(item.id) is None:
            self.timers.append(item) if isinstance(item, Timer) else self.alarms.append(item)
        self._save_items(item)

    def _start_countdown(self, seconds: float) -> Countdown:
        if not 0 < seconds <= MAX_SECONDS:
            raise ValueError(f"seconds must be in (0, {MAX_SECONDS}], got {seconds:g}")
        return Countdown.start(seconds, self.get_instant())

    def _validate_new_item(self, items: Collection[Item], room: str, name: str) -> str:
        """Returns `name` with its whitespace collapsed."""
        if len(name) > MAX_NAME_CHARS:
            raise ValueError(f"name must have at most {MAX_NAME_CHARS} characters, got {len(name)}")
        if sum(item.room == room for item in items) >= MAX_ITEM_COUNT:
            raise ValueError(f"a room has at most {MAX_ITEM_COUNT} timers and {MAX_ITEM_COUNT} alarms")
        return " ".join(name.split())

    def _save_items(self, *changed_items: Item) -> None:
        self._store.save_value(STORE_KEY, dump_schedule(self._schedule))
        self.changed.set()
        for room in {self.resolve_room(item.room) for item in changed_items}:
            self._on_change(room)
