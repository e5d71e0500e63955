"""Dates, weekdays, years and decades."""

import re

from roomside.audio.text.english.rules import (
    ABBREVIATION_PERIOD,
    NUMBER_END,
    NUMBER_START,
    Rule,
    RuleMatch,
    format_ordinal,
    join_alternatives,
    spell_number,
)

_MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
_SHORT_MONTHS = {month[:3]: month for month in _MONTHS if month != "May"} | {"Sept": "September"}
_SHORT_DAYS = {
    "Mon": "Monday", "Tue": "Tuesday", "Tues": "Tuesday", "Wed": "Wednesday", "Weds": "Wednesday",
    "Thu": "Thursday", "Thur": "Thursday", "Thurs": "Thursday", "Fri": "Friday", "Sat": "Saturday",
    "Sun": "Sunday",
}  # fmt: skip
NON_FINAL_ABBREVIATIONS = frozenset({*_SHORT_MONTHS, *_SHORT_DAYS})
MONTH_PATTERN = "|".join(_MONTHS)

_SHORT_MONTH, _SHORT_DAY = join_alternatives(_SHORT_MONTHS), join_alternatives(_SHORT_DAYS)
_DAY = r"(0?[1-9]|[12]\d|3[01])(?:st|nd|rd|th)?"
_YEAR = r"(?:1\d|20)\d\d"
_YEAR_CUES = (
    r"in|since|until|till|during|circa|year(?: is| was)?|AD|born|died|founded|Q[1-4]|FY"
    r"|early|late|mid|spring|summer|autumn|winter"
    rf"|(?:spring|summer|autumn|fall|winter|class|end|start|as) of|(?:{MONTH_PATTERN})(?: \d+\w\w| of)?"
)
_DATE_CUES = r"on|due|until|dated|expires|(?:\w+day|date|deadline|anniversary|appointment)(?: is| was)?"
_WEAK_YEAR_CUES = "by|of|around|from|before|after|between|through|the|an?|its|his|her|their|my|your|our|for"
_QUANTITY_CUES = (
    r"r[io]ses?|f[ae]lls?|up|down|grew|grows?|(?:in|de)creas\w+|dropp?\w*|reduc\w+|multipl\w+|divid\w+|costs?"
    r"|total|sum|budget|population|price|score|rating|count|number|average|balance|capacity|limit|maximum"
    r"|minimum|height|length|distance|altitude|elevation|rent|salary|rang\w+|out|won|leads?|sold|pay|paid"
)


def _expand_short_day(match: RuleMatch) -> str | None:
    """Mon, Wed, Sat and Sun are also words or names, so they need a context."""
    if (
        match[1] not in ("Mon", "Wed", "Sat", "Sun")
        or match.is_preceded_by(
            r"on|next|last|this|every|until|before|by"
            rf"|\w+day(?: and| or| to)?|(?:{_SHORT_DAY})(?: and| or| to)?"
        )
        or re.match(
            rf",? (?:{MONTH_PATTERN}|\d)|(?: ?[-–/,&] ?| and | or | to )(?:{_SHORT_DAY})\b", match.after
        )
        or (match[0].endswith(".") and not match.is_preceded_by("the"))
    ):
        return _SHORT_DAYS[match[1]]
    return None


def _expand_short_month(match: RuleMatch) -> str | None:
    """Jan and Mar are also names, so they need a context."""
    if (
        match[1] not in ("Jan", "Mar")
        or re.match(rf" \d|[-–](?:{_SHORT_MONTH}|May)\b", match.after)
        or match.is_preceded_by(r"in|since|until|early|late|mid|\d+(?:st|nd|rd|th)?")
    ):
        return _SHORT_MONTHS[match[1]]
    return None


def _format_day_first(match: RuleMatch, days: str, month: str) -> str:
    return f"{'' if match.is_preceded_by('the') else 'the '}{days} of {month}"


def _expand_numeric_date(match: RuleMatch) -> str | None:
    """The order of day and month is used only if the values determine it."""
    first, second, year = int(match["first"]), int(match["second"]), match["year"]
    if not (1 <= min(first, second) <= 12 and max(first, second) <= 31):
        return None
    if not year and not match.is_preceded_by(_DATE_CUES):
        return None
    if not year and (match.is_followed_by("of|inch|cups?") or match.is_followed_by_plural):
        return None
    spoken_year = spell_number(year, "year") if len(year) == 4 else re.sub("^0", "oh ", year)
    if first > 12:
        date = _format_day_first(match, format_ordinal(first), _MONTHS[second - 1])
    elif second > 12 or first == second:
        date = f"{_MONTHS[first - 1]} {format_ordinal(second)}"
    else:
        return " slash ".join(filter(None, (str(first), str(second), spoken_year)))
    return f"{date}, {spoken_year}" if year else date


def _format_days(first: str, connective: str, last: str) -> str:
    if not last:
        return format_ordinal(first)
    word = "to" if connective.strip() in ("-", "–") else connective.strip()
    return f"{format_ordinal(first)} {word} {format_ordinal(last)}"


def _is_year(match: RuleMatch, year: int) -> bool:
    """A quantity read as a year changes its meaning, whereas a year read as a quantity is only unusual."""
    if match.is_followed_by(r"AD|BCE?|CE|A\.D|B\.C"):
        return True
    if (
        match.is_followed_by_plural
        or re.match(r" ?[%°+=×*]", match.after)
        or re.search(r"minus $", match.before)
    ):
        return (
            bool(re.search(rf"(?:{MONTH_PATTERN})(?: \d+\w\w)?,? $|\b[Tt]he $", match.before[-30:]))
            and year > 1900
        )
    if match.is_preceded_by(_YEAR_CUES):
        return True
    if match.is_preceded_by(_QUANTITY_CUES, 3):
        return False
    if match.is_preceded_by(_WEAK_YEAR_CUES):
        return year >= 1500 or match.is_preceded_by(r"built|written|dates|dating|battle|died|born|founded", 3)
    is_parenthesized = match.before.endswith("(") and match.after.startswith(")")
    is_subject = not match.before and match.is_followed_by("was|saw|marked|brought|will")
    return year >= 1500 and (is_parenthesized or is_subject)


def _expand_year_range(match: RuleMatch) -> str | None:
    start, end = int(match[1]), int(match[3])
    is_dash = match[2].strip() in "-–/"
    if len(match[3]) == 2 and not (is_dash and start >= 1800 and end > start % 100):
        return None
    is_plausible = is_dash and start >= 1500 and (end < 100 or 0 < end - start <= 110)
    is_quantity = match.is_followed_by_plural or match.is_preceded_by(_QUANTITY_CUES, 2)
    if not (_is_year(match, start) or (is_plausible and not is_quantity)):
        return None
    return f"{spell_number(start, 'year')}{' to ' if is_dash else match[2]}{spell_number(end, 'year')}"


def _expand_decade(match: RuleMatch) -> str | None:
    is_decade = len(match[1]) == 4 or match[0][0] in "'’" or match.is_preceded_by(
        "the|his|her|their|my|your|our|early|mid|late|low|high|upper|lower|\\d0s (?:and|or|to)"
    )  # fmt: skip
    return re.sub("y$", "ie", spell_number(match[1], "year")) + "s" if is_decade else None


_DAY_RANGE = rf"{_DAY}(?:( ?[-–] ?| to | and | or | through ){_DAY})?"

RULES: list[Rule] = [
    (rf"\b({_SHORT_MONTH})\b{ABBREVIATION_PERIOD}", _expand_short_month),
    (rf"\b({_SHORT_DAY})\b(?:\.(?= (?:{MONTH_PATTERN}))|{ABBREVIATION_PERIOD})", _expand_short_day),
    (rf"(?<=day) ?[-–] ?(?:({_SHORT_DAY})\b|(?=[A-Z][a-z]+day\b))",
     lambda m: f" to {_SHORT_DAYS.get(m[1], '')}"),
    (rf"\b({MONTH_PATTERN})[-–](?={MONTH_PATTERN})", r"\1 to "),
    (r"(?<![\w.-])([12]\d{3})([-/])(0[1-9]|1[0-2])\2(0[1-9]|[12]\d|3[01])(?:(T)(?=\d)|\b(?!-\d))",
     lambda m: f"{_MONTHS[int(m[3]) - 1]} {format_ordinal(m[4])}, {spell_number(m[1], 'year')}"
     + (" at " if m[5] else "")),
    (rf"{NUMBER_START}(?<!-)(?P<first>\d\d?)([-/.])(?P<second>\d\d?)\2(?P<year>{_YEAR}|(?<=/)\d\d){NUMBER_END}",
     _expand_numeric_date),
    (rf"{NUMBER_START}(?P<first>\d\d?)/(?P<second>\d\d?)(?P<year>){NUMBER_END}", _expand_numeric_date),
    (rf"{NUMBER_START}(?<![$€£-]){_DAY_RANGE}[ -](?:of )?({MONTH_PATTERN})\b(?! \d\d?\b)",
     lambda m: None if re.search(rf"(?:{MONTH_PATTERN}) $", m.before[-12:])
     else _format_day_first(m, _format_days(m[1], m[2], m[3]), m[4])),
    (rf"\b({MONTH_PATTERN}) {_DAY_RANGE}{NUMBER_END}(?! ?(?:[AaPp]\.?[Mm]\b|%|°))",
     lambda m: None if m.is_followed_by_plural else f"{m[1]} {_format_days(m[2], m[3], m[4])}"),
    (rf"\b({MONTH_PATTERN}) {_DAY}{NUMBER_END}(?! ?[%°])",
     lambda m: None if m.is_preceded_by("in") and m.is_followed_by_plural
     else f"{m[1]} {format_ordinal(m[2])}"),
    (rf"(\d(?:st|nd|rd|th)|of (?:{MONTH_PATTERN})) ?[-–] ?"
     rf"(?=(?:{MONTH_PATTERN}) \d|the \d|\d+(?:st|nd|rd|th))", r"\1 to "),
]  # fmt: skip

YEAR_RULES: list[Rule] = [
    (rf"{NUMBER_START}({_YEAR})( ?[-–] ?|/| to | and | or | until )({_YEAR}|\d\d){NUMBER_END}(?!-\d)",
     _expand_year_range),
    (rf"{NUMBER_START}{_YEAR}{NUMBER_END}(?![-–]\d)",
     lambda m: spell_number(m[0], "year") if _is_year(m, int(m[0])) else None),
    (r"(?:['’]|\b)((?:1\d|20)\d0|[2-9]0)['’]?s\b", _expand_decade),
]  # fmt: skip
"""These run after units and currencies are spelled out, so that `is_followed_by_plural` detects them."""
