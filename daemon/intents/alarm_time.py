"""Parses when an alarm should ring: "half past 7 tomorrow", "6:30 am on weekdays", "9 on march 3rd"."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from typing import Literal

type Vocabulary = Mapping[str, Sequence[str]]
"""A language's `time_words` from sentences.toml. Each entry is a regular expression."""


@dataclass(frozen=True)
class AlarmTime:
    """Any part can be absent, as in "cancel my alarm for tomorrow"."""

    hours: tuple[int, ...] = ()
    """On the 24-hour clock. Two values if the user said neither AM nor PM."""
    minute: int = 0
    day_offset: Literal[0, 1] | None = None
    month_and_day: tuple[int, int] | None = None
    weekdays: frozenset[int] = frozenset()
    is_repeating: bool = False

    def resolve_time(self, now: datetime) -> tuple[time, date | None]:
        """Return the time of day, and the date if one was given.

        With neither AM nor PM it means the next such time, or, on another day, a time from 5 AM to 4:59 PM.
        """
        times = [time(hour, self.minute) for hour in self.hours]
        if self.day_offset or self.month_and_day or self.weekdays:
            time_of_day = next((each for each in times if each.hour >= 5), times[0])
        else:
            time_of_day = next((each for each in times if each > now.time()), times[0])
        return time_of_day, None if self.is_repeating else self._resolve_date(now, time_of_day)

    def matches_alarm(
        self, time_of_day: time, weekdays: Collection[int], next_date: date | None, now: datetime
    ) -> bool:
        if self.hours and (time_of_day.hour not in self.hours or time_of_day.minute != self.minute):
            return False
        if self.is_repeating:
            return self.weekdays == frozenset(weekdays)
        return self._resolve_date(now, time_of_day) in (None, next_date)

    def _resolve_date(self, now: datetime, time_of_day: time) -> date | None:
        if self.day_offset is not None:
            return now.date() + timedelta(days=self.day_offset)
        if not (self.weekdays or self.month_and_day):
            return None
        days = (now.date() + timedelta(days=offset) for offset in range(time_of_day <= now.time(), 4 * 366))
        if self.month_and_day:
            return next((day for day in days if (day.month, day.day) == self.month_and_day), date.max)
        return next(day for day in days if day.weekday() in self.weekdays)


class _Scanner:
    """Removes what it recognizes from a text, so that anything left over shows that it was not understood."""

    def __init__(self, text: str) -> None:
        self.text = text

    def take_match(self, *patterns: str) -> re.Match[str] | None:
        if match := re.search(rf"(?<!\S)(?:{'|'.join(patterns) or '(?!)'})(?!\S)", self.text):
            self.text = f"{self.text[: match.start()]}\n{self.text[match.end() :]}"
        return match


def parse_alarm_time(text: str, words: Vocabulary, *, prefers_morning: bool = False) -> AlarmTime | None:
    """Return None unless all of `text` is understood. Its numbers are in digits."""
    scanner = _Scanner(text)
    is_morning, is_evening = scanner.take_match(*words["am"]), scanner.take_match(*words["pm"])
    weekdays: set[int] = set()
    for group, days in (("daily", range(7)), ("workdays", range(5)), ("weekends", (5, 6))):
        weekdays.update(days if scanner.take_match(*words[group]) else ())
    is_repeating = bool(scanner.take_match(*words["every"]) or weekdays)
    for index, name in enumerate(words["weekdays"]):
        if match := scanner.take_match(f"{name}(?P<plural>s)?"):
            weekdays.add(index)
            is_repeating = is_repeating or match["plural"] is not None
    if is_repeating and not weekdays and (is_morning or is_evening):
        weekdays.update(range(7))
    is_today = scanner.take_match(*words["today"]) or (
        is_evening and re.fullmatch(words["tonight"][0], is_evening[0])
    )
    day_offset: Literal[0, 1] | None = (
        1 if scanner.take_match(*words["tomorrow"]) else 0 if is_today else None
    )
    month_and_day = _take_date(scanner, words)
    clock = _take_clock_time(scanner, words)
    is_morning, is_evening = (
        scanner.take_match(*words["am"]) or is_morning,
        scanner.take_match(*words["pm"]) or is_evening,
    )
    while scanner.take_match(*words["filler"]):
        pass
    day_part_count = bool(weekdays) + bool(month_and_day) + (day_offset is not None)
    is_consistent = (
        day_part_count <= 1
        and not (is_morning and is_evening)
        and is_repeating == (len(weekdays) > 1 or (is_repeating and bool(weekdays)))
    )
    if scanner.text.strip() or not is_consistent or not (clock or day_part_count):
        return None
    hours: tuple[int, ...] = ()
    if clock:
        hour, minute, is_exact = clock
        if is_exact or hour > 12:
            hours = (hour,)
        elif is_evening:
            is_after_midnight = hour in (12, 1, 2, 3, 4) and re.fullmatch(words["night"][0], is_evening[0])
            hours, day_offset = (
                ((hour % 12,), day_offset or None) if is_after_midnight else ((hour % 12 + 12,), day_offset)
            )
        else:
            hours = (
                (hour % 12,)
                if is_morning or (prefers_morning and 4 <= hour < 12)
                else (hour % 12, hour % 12 + 12)
            )
        if minute < 0:
            hours = tuple(sorted((each - 1) % 24 for each in hours))
    return AlarmTime(
        hours, clock[1] % 60 if clock else 0, day_offset, month_and_day, frozenset(weekdays), is_repeating
    )


def _take_date(scanner: _Scanner, words: Vocabulary) -> tuple[int, int] | None:
    for month, name in enumerate(words["months"], start=1):
        if name not in scanner.text:
            continue
        day_first = rf"(?P<day>20 seconds|\d\d?|second)(?:st|nd|rd|th|er)? (?:of |de )?{name}"
        month_first = rf"{name} (?:the )?(?P<day>20 seconds|\d\d?|second)(?:st|nd|rd|th)?"
        is_month_first = re.search(rf"{name} (?:the )?(\d\d?(st|nd|rd|th)|second|20 seconds)\b", scanner.text)
        for pattern in (month_first,) if is_month_first else (day_first, month_first):
            if match := scanner.take_match(pattern):
                day = {"second": 2, "20 seconds": 22}.get(match["day"]) or int(match["day"])
                with suppress(ValueError):
                    return month, date(2028, month, day).day
                scanner.text += " invalid date"
    return None


def _take_clock_time(scanner: _Scanner, words: Vocabulary) -> tuple[int, int, bool] | None:
    """Returns the hour, the minutes after it (negative for before), and whether the hour is unambiguous."""
    for name, hour in (("noon", 12), ("midnight", 0)):
        if scanner.take_match(*words[name]):
            return hour, 0, True
    if match := scanner.take_match(r"(?:a )?(half|quarter|\d+ seconds|\d\d?) (past|after|to|before) (\d\d?)"):
        amount = match[1]
        minute = {"half": 30, "quarter": 15}.get(amount) or int(amount.split()[0]) // (
            60 if "seconds" in amount else 1
        )
        digits, minute = match[3], minute if match[2] in ("past", "after") else -minute
    elif match := scanner.take_match(
        r"(\d\d?)(?:(?:[:.h]| oh | (?:uhr|h|heures?|y) | |)(\d\d|(?<=oh )\d))?h?"
    ):
        digits, minute = match[1], int(match[2] or 0)
    else:
        return None
    if int(digits) > 23 or abs(minute) > 59:
        scanner.text += " invalid time"
    return int(digits), minute, digits.startswith("0") or words["clock"][0] == "24"
