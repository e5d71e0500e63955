"""Rewrites English numbers, durations and clock times in one canonical form.

The package's templates accept only whole numbers up to 100 of each unit. After this step every duration
is `N seconds`, so "an hour and a half" and "2.5 minutes" fit each template that takes seconds.
"""

import re
from functools import cache

from num2words import num2words

_UNIT_SECONDS = {"day": 86_400, "hour": 3600, "hr": 3600, "minute": 60, "min": 60, "second": 1, "sec": 1}
_FRACTIONS = {"half": 0.5, "1/2": 0.5, "quarter": 0.25, "1/4": 0.25, "3 quarters": 0.75, "3/4": 0.75}
_UNIT = f"(?:{'|'.join(_UNIT_SECONDS)})s?"
_FRACTION = rf"(?:an? )?(?:{'|'.join(_FRACTIONS)})"
_TERM = re.compile(
    rf"(?:(?P<count>\d{{1,8}}(?:\.\d{{1,4}})?|an?(?= (?!second (?:timer|alarm))))"
    rf"(?: and (?P<before>{_FRACTION}))?"
    rf"|(?P<only>{_FRACTION})(?: of)?(?: an?)?) (?:more )?(?P<unit>{_UNIT})"
    rf"(?: and (?P<after>{_FRACTION})(?! (?:of )?(?:an? )?{_UNIT}\b))?\b"
)
_UNNAMED_TERM = re.sub(r"\(\?P<\w+>", "(?:", _TERM.pattern)
_DURATION = re.compile(rf"(?<![\w.:/]){_UNNAMED_TERM}(?: (?:and )?{_UNNAMED_TERM}){{0,3}}")


@cache
def _index_number_words() -> tuple[dict[str, int], re.Pattern[str]]:
    """Ordinals are negative. Those that end in "second" are left out, as they are also durations."""
    numbers = {num2words(number).replace("-", " "): number for number in range(100)}
    numbers |= {num2words(day, to="ordinal").replace("-", " "): -day for day in range(1, 32) if day % 20 != 2}
    return numbers, re.compile(rf"\b(?:{'|'.join(sorted(numbers, key=len, reverse=True))})\b")


def normalize_quantities(text: str) -> str:
    """`text` is lower case, with hyphens replaced by spaces."""
    numbers, number_pattern = _index_number_words()
    text = number_pattern.sub(lambda match: str(n) if (n := numbers[match[0]]) >= 0 else f"{-n}th", text)
    text = re.sub(
        r"\b(?:([1-9])|an?) hundred(?: (?:and )?(\d\d?))?\b",
        lambda match: str(int(match[1] or 1) * 100 + int(match[2] or 0)),
        text,
    )
    text = re.sub(r"\b(\d+) point (\d)\b", r"\1.\2", text)
    text = re.sub(r"\ba couple(?: of)?\b", "2", text)
    text = re.sub(r"\banother (?=hour|minute)", "1 ", text)
    return _DURATION.sub(lambda match: f"{_sum_seconds(match[0])} seconds", text)


def _sum_seconds(duration: str) -> int:
    total = 0.0
    for term in _TERM.finditer(duration):
        count = 1.0 if term["count"] in ("a", "an") else float(term["count"] or 0)
        fractions = filter(None, term.group("before", "only", "after"))
        count += sum(_FRACTIONS[re.sub(r"^an? ", "", fraction)] for fraction in fractions)
        total += count * _UNIT_SECONDS[term["unit"].removesuffix("s")]
    return round(total)
