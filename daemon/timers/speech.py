"""Describes durations, times, timers and alarms in the words of the phrase table."""

from datetime import date, datetime, time

from roomside.daemon.intents.phrases import Phrases
from roomside.daemon.timers.items import Alarm, Timer
from roomside.daemon.timers.stable_clock import Instant

_UNITS = (("day", 86_400), ("hour", 3600), ("minute", 60), ("second", 1))
_WEEKDAY_SET_KEYS = {
    frozenset(range(7)): "daily",
    frozenset(range(5)): "weekdays",
    frozenset({5, 6}): "weekends",
}


class TimeSpeech:
    def __init__(self, phrases: Phrases) -> None:
        self._phrases = phrases
        self._format = phrases.format_phrase

    def join_parts(self, parts: list[str]) -> str:
        return self._format("and").join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))

    def describe_duration(self, seconds: float, *, max_unit_count: int = len(_UNITS)) -> str:
        parts: list[str] = []
        remainder = max(1, round(seconds))
        for unit, unit_seconds in _UNITS:
            count, remainder = divmod(remainder, unit_seconds)
            if count or parts:
                parts.append(self._format(unit if count == 1 else f"{unit}s", count=count) if count else "")
        return self.join_parts(list(filter(None, parts[:max_unit_count])))

    def describe_time(self, value: time) -> str:
        hour_12, period = value.hour % 12 or 12, "PM" if value.hour >= 12 else "AM"
        time_12 = f"{hour_12}:{value.minute:02} {period}" if value.minute else f"{hour_12} {period}"
        return time_12 if self._phrases.language == "en" else f"{value.hour}:{value.minute:02}"

    def describe_date(self, value: date) -> str:
        month = self._format("month_names").split()[value.month - 1]
        return self._format(
            "date", weekday=self._get_weekday_name(value.weekday()), month=month, day=value.day
        )

    def describe_day(self, value: date, now: Instant) -> str:
        day_count = (value - datetime.fromtimestamp(now.unix, now.time_zone).date()).days
        if day_count in (0, 1):
            return self._format("tomorrow" if day_count else "today")
        return self._format("on_day", day=self.describe_date(value))

    def describe_schedule(self, alarm: Alarm, now: Instant) -> str:
        if alarm.on_date:
            return self.describe_day(alarm.on_date, now)
        if key := _WEEKDAY_SET_KEYS.get(alarm.weekdays):
            return self._format(key)
        return self._format(
            "every_day", days=self.join_parts(list(map(self._get_weekday_name, sorted(alarm.weekdays))))
        )

    def describe_item(self, item: Timer | Alarm) -> str:
        """Return a noun phrase with no article: "pasta timer", "timer for 5 minutes", "7 AM alarm"."""
        if isinstance(item, Alarm):
            name = item.name or self.describe_time(item.time_of_day)
            return self._format("named_alarm", name=name)
        if item.name:
            return self._format("named_timer", name=item.name)
        if item.duration_seconds is None:
            return self._format("timer")
        return self._format("timer_of_duration", duration=self.describe_duration(item.duration_seconds))

    def _get_weekday_name(self, weekday: int) -> str:
        return self._format("weekday_names").split()[weekday]
