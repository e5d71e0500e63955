"""Executes the spoken commands for timers and alarms, and says what each did."""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from typing import assert_never

from roomside.daemon.intents.commands import ChangeItems, ItemAction, ItemSelector, SetAlarm, StartTimer
from roomside.daemon.intents.phrases import Phrases, split_words
from roomside.daemon.timers.items import Alarm, Timer
from roomside.daemon.timers.limits import MAX_SECONDS
from roomside.daemon.timers.ringer import Ringer
from roomside.daemon.timers.scheduler import Scheduler
from roomside.daemon.timers.settings import TimerSettings
from roomside.daemon.timers.speech import TimeSpeech

CLARIFICATION_SECONDS = 30.0
"""For this long after "which one?", a bare name completes the command."""


class TimerCommands:
    """New items belong to `room`. Items of any room can be selected, and those of `room` are preferred."""

    def __init__(
        self,
        room: str,
        scheduler: Scheduler,
        ringer: Ringer,
        phrases: Phrases,
        get_settings: Callable[[], TimerSettings],
    ) -> None:
        self._room = room
        self._scheduler = scheduler
        self._ringer = ringer
        self._get_settings = get_settings
        self._format = phrases.format_phrase
        self._speech = TimeSpeech(phrases)
        self._ambiguous: tuple[float, ChangeItems] | None = None

    def is_applicable(self, command: ChangeItems) -> bool:
        """A name that matches nothing here, as in "the burglar alarm", may mean something to the agent."""
        is_specific = command.selector.name is not None or command.selector.kind is None
        return not is_specific or bool(self.select_items(command))

    def complete_command(self, name: str, seconds: float | None) -> ChangeItems | None:
        """Return the command that was ambiguous, if `name` or `seconds` now selects one item."""
        if self._ambiguous is None or self._scheduler.get_instant().monotonic > self._ambiguous[0]:
            return None
        command = self._ambiguous[1]
        selector = replace(command.selector, name=None if seconds else name, duration_seconds=seconds)
        command = replace(command, selector=selector)
        return command if len(self.select_items(command)) == 1 else None

    def select_items(self, command: ChangeItems) -> list[Timer | Alarm]:
        """Return the items that `command` could mean. What rings, or has just been silenced, comes first."""
        selector, action = command.selector, command.action
        active = [
            item for item in self._ringer.list_active_items(self._room) if self._is_selected(item, selector)
        ]
        if action is ItemAction.SNOOZE:
            return active
        kinds = {"timer": Timer, "alarm": Alarm, None: Timer}
        if action is ItemAction.EXTEND:
            active = [item for item in active if isinstance(item, Timer)]
        if active and action in (ItemAction.CANCEL, ItemAction.EXTEND) and not selector.is_all:
            return active
        items = [
            item
            for item in self._scheduler.items
            if isinstance(item, kinds[selector.kind]) and self._is_selected(item, selector)
        ]
        preferences: list[Callable[[Timer | Alarm], bool]] = []
        if selector.name:
            preferences.append(lambda item: split_words(item.name) == split_words(selector.name or ""))
        if action in (ItemAction.PAUSE, ItemAction.RESUME):
            is_resume = action is ItemAction.RESUME
            preferences.append(
                lambda item: isinstance(item, Timer) and (item.paused_seconds is not None) == is_resume
            )
        if action is not ItemAction.REPORT:
            preferences.append(lambda item: self._scheduler.resolve_room(item.room) == self._room)
        for is_preferred in preferences:
            items = list(filter(is_preferred, items)) or items
        now = self._scheduler.get_instant()
        items.sort(key=lambda item: item.get_remaining_seconds(now))
        return items[:1] if action is ItemAction.SKIP else items

    def start_timer(self, command: StartTimer) -> str:
        timer = self._scheduler.start_timer(self._room, command.seconds, command.name)
        label = self._speech.describe_item(timer) if timer.name else self._format("timer")
        return self._format_sentence(
            "timer_set", item=label, duration=self._speech.describe_duration(command.seconds)
        )

    def set_alarm(self, command: SetAlarm) -> str:
        now = self._scheduler.get_instant()
        time_of_day, on_date = command.when.resolve_time(datetime.fromtimestamp(now.unix, now.time_zone))
        weekdays = command.when.weekdays if command.when.is_repeating else ()
        alarm = self._scheduler.set_alarm(
            self._room, time_of_day, on_date=on_date, weekdays=weekdays, name=command.name
        )
        return self._report_item(alarm)

    def change_items(self, command: ChangeItems) -> str:
        items, kind = self.select_items(command), command.selector.kind or "timer"
        self._ambiguous = None
        if not items:
            is_generic = command.selector == ItemSelector(kind, is_all=command.selector.is_all)
            return self._format(f"no_{kind}s" if is_generic else f"no_such_{kind}")
        active = self._ringer.list_active_items(self._room)
        is_plural = command.selector.is_all or command.action is ItemAction.REPORT or items[0] in active
        if len(items) > 1 and not is_plural:
            self._ambiguous = (self._scheduler.get_instant().monotonic + CLARIFICATION_SECONDS, command)
            return self._format(f"which_{kind}")
        sentences = [self._change_item(item, command, is_active=item in active) for item in items]
        if command.action is not ItemAction.REPORT:
            self._ringer.clear_dismissals(self._room)
        return " ".join(sentences)

    def _change_item(self, item: Timer | Alarm, command: ChangeItems, *, is_active: bool) -> str:
        scheduler, label = self._scheduler, self._speech.describe_item(item)
        match command.action:
            case ItemAction.CANCEL if is_active and not command.selector.is_all:
                scheduler.dismiss_item(item)
                return self._format_sentence("item_stopped", item=label)
            case ItemAction.CANCEL:
                scheduler.cancel_item(item)
                return f"{self._format_sentence('item_label', item=label)} {self._format('timer_cancelled')}"
            case ItemAction.SNOOZE:
                seconds = command.seconds or self._get_settings().snooze_minutes * 60
                if isinstance(item, Alarm):
                    scheduler.snooze_alarm(item, seconds)
                else:
                    scheduler.extend_timer(item, seconds)
                return self._format("snoozed", duration=self._speech.describe_duration(seconds))
            case ItemAction.SKIP:
                assert isinstance(item, Alarm)
                now = scheduler.get_instant()
                occurrence = item.find_next_occurrence(now) or datetime.fromtimestamp(now.unix, now.time_zone)
                scheduler.skip_alarm(item)
                return self._format_sentence(
                    "alarm_skipped", item=label, day=self._speech.describe_day(occurrence.date(), now)
                )
            case ItemAction.EXTEND | ItemAction.PAUSE | ItemAction.RESUME:
                assert isinstance(item, Timer)
                seconds = max(0.0, item.get_remaining_seconds(scheduler.get_instant())) + command.seconds
                if not 0 < seconds <= MAX_SECONDS:
                    return f"{self._format('timer_unchanged')} {self._report_item(item)}"
                if command.action is ItemAction.EXTEND:
                    scheduler.extend_timer(item, command.seconds)
                else:
                    scheduler.set_timer_paused(item, command.action is ItemAction.PAUSE)
                return self._report_item(item)
            case ItemAction.REPORT:
                return self._report_item(item)
            case _:
                assert_never(command.action)

    def _report_item(self, item: Timer | Alarm) -> str:
        speech, now = self._speech, self._scheduler.get_instant()
        room = self._scheduler.resolve_room(item.room)
        label = speech.describe_item(item) if item.name or isinstance(item, Timer) else self._format("alarm")
        label = label if room == self._room else self._format("item_in_room", item=label, room=room)
        seconds = item.get_remaining_seconds(now)
        duration = speech.describe_duration(min(seconds, MAX_SECONDS), max_unit_count=2)
        if isinstance(item, Alarm) and not item.snooze:
            time_of_day, days = speech.describe_time(item.time_of_day), speech.describe_schedule(item, now)
            return self._format_sentence("alarm_set", item=label, time=time_of_day, days=days)
        is_paused = isinstance(item, Timer) and item.paused_seconds is not None
        key = "timer_paused" if is_paused else "timer_left" if seconds > 0 else "timer_expired"
        return self._format_sentence(key, item=label, duration=duration)

    def _is_selected(self, item: Timer | Alarm, selector: ItemSelector) -> bool:
        if selector.room not in (None, self._scheduler.resolve_room(item.room)):
            return False
        if selector.name and not set(split_words(selector.name)) <= set(split_words(item.name)):
            return False
        if isinstance(item, Timer):
            return selector.when is None and selector.duration_seconds in (None, item.duration_seconds)
        if selector.when is None:
            return selector.duration_seconds is None
        now = self._scheduler.get_instant()
        occurrence = item.find_next_occurrence(now)
        local_now = datetime.fromtimestamp(now.unix, now.time_zone)
        return selector.when.matches_alarm(
            item.time_of_day, item.weekdays, occurrence and occurrence.date(), local_now
        )

    def _format_sentence(self, key: str, **values: object) -> str:
        sentence = self._format(key, **values)
        return sentence[:1].upper() + sentence[1:]


def describe_due_item(item: Timer | Alarm, phrases: Phrases, *, was_missed: bool) -> str:
    speech = TimeSpeech(phrases)
    if was_missed:
        return phrases.format_phrase("item_missed", item=speech.describe_item(item))
    if isinstance(item, Alarm) and not item.name:
        return phrases.format_phrase("alarm_done", time=speech.describe_time(item.time_of_day))
    return phrases.format_phrase("named_timer_done" if item.name else "timer_done", name=item.name)
