"""Spells out a tool call's argument values, so that what the user hears is what will run."""

import re
import unicodedata
from contextlib import suppress
from datetime import datetime, timedelta

from roomside.daemon.intents.phrases import Phrases

MAX_DEPTH = 4
MAX_CARDINAL_DIGIT_COUNT = 6
IDENTIFIER_SUFFIX_LENGTH = 4

_SYMBOL_NAMES = {
    "*": "star",
    "`": "backtick",
    "<": "less than",
    ">": "greater than",
    "|": "pipe",
    "~": "tilde",
    "[": "bracket",
    "]": "bracket",
    "{": "brace",
    "}": "brace",
    "(": "parenthesis",
    ")": "parenthesis",
    "#": "hash",
    "/": "slash",
    "\\": "backslash",
    "_": "underscore",
    "$": "dollar",
    "%": "percent",
    "&": "ampersand",
    "@": "at",
    "+": "plus",
    "=": "equals",
    "^": "caret",
    '"': "quote",
    "'": "quote",
    "-": "dash",
    ".": "dot",
    ",": "comma",
    ":": "colon",
    ";": "semicolon",
    "!": "bang",
    "?": "question mark",
}
_MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
_TOKEN = re.compile(
    r"(?P<minus>(?<!\S)-(?=\d))|(?P<number>(?<![.\d])\d+\.\d+(?!\.?\d)|\d+)|(?P<word>[^\W\d_]+(?:['’][^\W\d_]+)*)"
    r"|(?P<pause>(?<=[^\W_])[.,!?](?=\s|$))|(?P<symbol>\S)"
)
_IDENTIFIER = re.compile(
    r"(?=.*\d.*\d.*\d)(?=.*[A-Za-z])(?:[A-Za-z]{1,12}[-_])?(?:[0-9a-fA-F-]{16,80}|[A-Za-z0-9]{20,80})"
)
_LONG_PATH = re.compile(r"(?=.{32})(?!.*\.\.)~?(?:/[\w.-]+){3,}/(?P<name>[\w.-]+)")
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d(?P<time>[T ]\d\d:\d\d(?::\d\d(?:\.0+)?)?(?:Z|[+-]\d\d:\d\d)?)?")


def spell_name(identifier: str) -> str:
    """Convert a tool or parameter name to words: `bodyText` gives "body text"."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", identifier))).lower()


def spell_value(
    value: object, phrases: Phrases, max_length: int, *, is_detailed: bool, depth: int = 0
) -> str:
    """Spell out `value`. Characters beyond `max_length` are counted, and not spoken.

    An opaque identifier or a long path is summarized by its suffix unless `is_detailed`.
    """
    if isinstance(value, dict | list) and value and depth < MAX_DEPTH:
        items = value.items() if isinstance(value, dict) else (("", item) for item in value)
        parts: list[str] = []
        for key, item in items:
            if max_length <= 0:
                parts.append(format_omitted_count(len(value) - len(parts), phrases))
                break
            spoken = spell_value(item, phrases, max_length, is_detailed=is_detailed, depth=depth + 1)
            parts.append(f"{spell_name(str(key))} {spoken}".strip())
            max_length -= len(parts[-1])
        return ", ".join(parts)
    text = str(value).strip()
    if not text:
        return phrases.format_phrase("empty_value")
    if not is_detailed and len(text) <= max_length and _IDENTIFIER.fullmatch(text):
        return phrases.format_phrase("identifier", suffix=" ".join(text[-IDENTIFIER_SUFFIX_LENGTH:].upper()))
    if not is_detailed and len(text) <= max_length and (match := _LONG_PATH.fullmatch(text)):
        return phrases.format_phrase("path", suffix=_spell_tokens(match["name"]))
    if phrases.language == "en" and (match := _ISO_TIME.fullmatch(text)):
        with suppress(ValueError):
            return _spell_time(datetime.fromisoformat(text), has_time=match["time"] is not None)
    spoken = _spell_tokens(text[:max_length])
    omitted_count = len(text) - max_length
    return f"{spoken}, {phrases.format_phrase('more', count=omitted_count)}" if omitted_count > 0 else spoken


def format_omitted_count(count: int, phrases: Phrases) -> str:
    return phrases.format_phrase("one_more_detail" if count == 1 else "more_details", count=count)


def _spell_tokens(text: str) -> str:
    parts: list[str] = []
    for match in _TOKEN.finditer(text):
        token = match[0]
        match match.lastgroup:
            case "minus":
                parts.append("minus")
            case "number":
                whole, _, fraction = token.partition(".")
                is_cardinal = len(whole) <= MAX_CARDINAL_DIGIT_COUNT and not whole.startswith("0")
                parts.append(whole if is_cardinal else " ".join(whole))
                parts += ["point", *fraction] if fraction else []
            case "word":
                is_unit = len(token) <= 2 and text[: match.start()][-1:].isdigit()
                parts.append(" ".join(token.upper()) if is_unit else token)
            case "pause":
                parts[-1] += "" if match.end() == len(text) else ","
            case _:
                parts.append(_SYMBOL_NAMES.get(token) or unicodedata.name(token, "symbol").lower())
    return " ".join(parts)


def _spell_time(time: datetime, *, has_time: bool) -> str:
    text = f"{_MONTHS[time.month - 1]} {time.day}, {time.year}"
    if not has_time:
        return text
    minutes = f" {'oh ' if time.minute < 10 else ''}{time.minute}" if time.minute else ""
    text += f" at {time.hour % 12 or 12}{minutes} {'PM' if time.hour >= 12 else 'AM'}"
    text += f" and {time.second} seconds" if time.second else ""
    if (offset := time.utcoffset()) is None:
        return text
    hours, offset_minutes = divmod(abs(offset) // timedelta(minutes=1), 60)
    sign = "minus" if offset < timedelta() else "plus"
    return (
        f"{text} UTC"
        + (f" {sign} {hours}" if offset else "")
        + (f" {offset_minutes}" if offset_minutes else "")
    )
