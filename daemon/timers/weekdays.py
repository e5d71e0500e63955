"""The notation for the days on which an alarm repeats, in tools, the API and the CLI."""

import re

_FULL_NAMES = ("mondays", "tuesdays", "wednesdays", "thursdays", "fridays", "saturdays", "sundays")
WEEKDAY_NAMES = tuple(name[:3] for name in _FULL_NAMES)
_GROUPS = {"daily": range(7), "weekdays": range(5), "weekends": (5, 6), "once": (), "none": (), "never": ()}


def parse_weekdays(text: str) -> frozenset[int]:
    """Parse `daily`, `weekdays`, `weekends` or a list such as `mon,thu`. Monday is 0."""
    weekdays: set[int] = set()
    for word in filter(None, re.split(r"[,\s]+", text.casefold())):
        if word in _GROUPS:
            weekdays.update(_GROUPS[word])
        elif word[:3] in WEEKDAY_NAMES and _FULL_NAMES[index := WEEKDAY_NAMES.index(word[:3])].startswith(
            word
        ):
            weekdays.add(index)
        else:
            raise ValueError(
                f"repeat must be daily, weekdays, weekends or days such as mon,thu, got {word!r:.40}"
            )
    return frozenset(weekdays)
