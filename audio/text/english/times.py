"""Times of day and durations."""

import re

from roomside.audio.text.english.rules import (
    ABBREVIATION_PERIOD,
    NUMBER_START,
    Rule,
    RuleMatch,
    format_count,
    join_alternatives,
)

_DURATION_UNITS = {
    abbreviation: unit
    for unit, abbreviations in {
        "year|s": "y yr yrs", "month|s": "mo mos", "week|s": "w wk wks", "day|s": "d", "hour|s": "h hr hrs",
        "minute|s": "m min mins", "second|s": "s sec secs",
    }.items()
    for abbreviation in abbreviations.split()
}  # fmt: skip
_DURATION_PART = rf"(\d+(?:\.\d+)?) ?({join_alternatives(_DURATION_UNITS)})(?![^\W\d])"
_CUES_AFTER_DURATION = "left|remaining|remains?|to go|long|elapsed|per|pace|on the (?:timer|clock)"
_CUES_BEFORE_DURATION = (
    "timer|countdown|stopwatch|took|takes|lasts?|lasted|duration|elapsed|remaining|length|runtime|uptime|record"
    "|pace|lap"
)


def _join_duration(*parts: tuple[str, str]) -> str:
    """Join (count, unit) pairs, omitting zero counts."""
    spoken = [format_count(re.sub(r"^0(?=\d)", "", count), unit) for count, unit in parts if float(count)]
    if len(spoken) < 2:
        return spoken[0] if spoken else "0 seconds"
    return f"{' '.join(spoken[:-1])} and {spoken[-1]}"


def _expand_compound_duration(match: RuleMatch) -> str | None:
    parts = [(count, _DURATION_UNITS[unit]) for count, unit in re.findall(_DURATION_PART, match[0])]
    unit_order = list(dict.fromkeys(_DURATION_UNITS.values()))
    indexes = [unit_order.index(unit) for _, unit in parts]
    if indexes != sorted(set(indexes)):
        return None
    return " ".join(format_count(re.sub(r"^0(?=\d)", "", count), unit) for count, unit in parts)


def _format_clock_time(hour: int, minute: str, *, has_meridiem: bool) -> str:
    if minute == "00":
        if has_meridiem:
            return str(hour)
        return "midnight" if hour == 0 else f"{hour} o'clock" if hour <= 12 else f"{hour} hundred"
    return f"{hour} oh {minute[1]}" if minute[0] == "0" else f"{hour} {minute}"


def _expand_three_fields(match: RuleMatch) -> str:
    """H:MM:SS is a duration, unless the context makes it a time of day."""
    has_meridiem = match.is_followed_by("[AP]M")
    is_clock_time = has_meridiem or (
        (match.is_preceded_by("at|is|now|until|by|since|from|to") or match.is_followed_by("UTC|GMT"))
        and not match.is_followed_by(_CUES_AFTER_DURATION)
        and not match.is_preceded_by(f"{_CUES_BEFORE_DURATION}|best|marathon", 4)
    )
    if not is_clock_time or int(match[1]) > 24:
        return _join_duration((match[1], "hour|s"), (match[2], "minute|s"), (match[3], "second|s"))
    has_seconds = float(match[3]) != 0
    time = _format_clock_time(int(match[1]), match[2], has_meridiem=has_meridiem and not has_seconds)
    return f"{time} and {_join_duration((match[3], 'second|s'))}" if has_seconds else time


def _expand_two_fields(match: RuleMatch) -> str | None:
    first, second, unit = match[1], match[2], match[3]
    if unit:
        if not unit.startswith(" h"):
            return _join_duration((first, "minute|s"), (second, "second|s"))
        if not match.is_preceded_by("at|by|until|from|to"):
            return _join_duration((first, "hour|s"), (second, "minute|s"))
    if re.match(r"(?: min)?/(?:km|mi|mile)\b", match.after):  # a running pace
        return _join_duration((first, "minute|s"), (second, "second|s"))
    has_meridiem = match.is_followed_by("[AP]M|noon|midnight|o'clock")
    if match.is_preceded_by("ratio|scale|odds|diluted?", 3) or match.is_followed_by("ratio|scale|dilution"):
        return f"{first} to {second}"
    is_duration = (
        "." in second
        or match.is_followed_by(_CUES_AFTER_DURATION)
        or (
            match.is_preceded_by(_CUES_BEFORE_DURATION, 2)
            and not match.is_preceded_by("at|until|for|from|by")
        )
    )
    if is_duration and not has_meridiem:
        if second == "00" or "." in second or int(first) > 23 or not int(first):
            return _join_duration((first, "minute|s"), (second, "second|s"))
        if match.is_followed_by(_CUES_AFTER_DURATION) and match.is_preceded_by("timer|song|track|clock", 4):
            return _join_duration((first, "minute|s"), (second, "second|s"))
    if int(first) > 24:
        return None
    return _format_clock_time(int(first), second, has_meridiem=has_meridiem) + unit


def _expand_utc_offset(match: RuleMatch) -> str:
    minutes = "" if match[3] in ("", "00") else f" {match[3]}"
    return f"{'plus' if match[1] == '+' else 'minus'} {int(match[2])}{minutes}"


def _expand_bare_seconds(match: RuleMatch) -> str | None:
    """A number followed by "s" can also be a decade or a plural."""
    is_duration = (
        "." in match[1]
        or match.is_preceded_by(
            f"in|for|after|within|every|wait|under|about|hold|rest|{_CUES_BEFORE_DURATION}"
        )
        or match.is_followed_by(f"ago|timer|timeout|delay|{_CUES_AFTER_DURATION}")
    )
    return f"{match[1]} sec" if is_duration else None


RULES: list[Rule] = [
    (rf"(?<=\d) ?([AaPp])(?:\.[Mm]\b{ABBREVIATION_PERIOD}|[Mm]\b)", lambda m: f" {m[1].upper()}M"),
    (rf"{NUMBER_START}(?<![$€£])(\d\d?)\.([0-5]\d)(?= [AP]M|(?: ?[-–] ?| to )[\d.:]+ [AP]M)", r"\1:\2"),
    (rf"{NUMBER_START}(1[0-2]|[1-9])([0-5]\d)(?= [AP]M)", r"\1:\2"),
    (r"(?<=:\d\d)Z\b", " UTC"),
    (r"(?<=\d:\d\d:\d\d)([-+])([01]\d):?([0134][05])(?![\d:])", lambda m: f" UTC {_expand_utc_offset(m)}"),
    (r"(?:(?<=UTC)|(?<=GMT))([-+–])(\d\d?)(?::(\d\d))?\b", lambda m: f" {_expand_utc_offset(m)}"),
    (r"(\d:\d\d|\d [AP]M|\bnoon) ?[-–] ?(?=\d|noon|midnight)", r"\1 to "),
    (r"(?<=\d) ?[-–] ?(?=\d\d?:\d\d)", " to "),
    (rf"{NUMBER_START}(\d{{1,3}}):([0-5]\d):([0-5]\d(?:\.\d+)?)(?!\w|:\d)", _expand_three_fields),
    (rf"{NUMBER_START}(\d\d?):([0-5]\d(?:\.\d+)?)(?!\w|:\d)( (?:hours?|hrs?|minutes?|mins?)\b)?",
     _expand_two_fields),
    (rf"{NUMBER_START}(\d\d?)h([0-5]\d)\b(?! ?(?:m|min|mins|minutes)\b)",
     lambda m: f"{m[1]} {m[2]}" if m.is_preceded_by("at|until") else f"{m[1]}h {m[2]}m"),
    (rf"{NUMBER_START}{_DURATION_PART}(?:,? ?{_DURATION_PART})+", _expand_compound_duration),
    (rf"{NUMBER_START}(\d+(?:\.\d+)?) ?s\b", _expand_bare_seconds),
]  # fmt: skip
