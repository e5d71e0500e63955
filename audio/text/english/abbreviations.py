"""Titles, street addresses and general abbreviations."""

import re

from roomside.audio.text.english.dates import MONTH_PATTERN
from roomside.audio.text.english.rules import (
    ABBREVIATION_PERIOD,
    FUNCTION_WORDS,
    Rule,
    RuleMatch,
    join_alternatives,
)

_TITLES = {
    "Mr": "Mister", "Mrs": "Missus", "Ms": "Miz", "Prof": "Professor", "Mt": "Mount", "Ft": "Fort",
    "Capt": "Captain", "Sgt": "Sergeant", "Lt": "Lieutenant", "Gen": "General", "Col": "Colonel",
    "Sen": "Senator", "Rep": "Representative", "Gov": "Governor", "Pres": "President", "Rev": "Reverend",
    "Fr": "Father", "Drs": "Doctors",
}  # fmt: skip
_STREET_TYPES = {
    "Ave": "Avenue", "Rd": "Road", "Blvd": "Boulevard", "Ln": "Lane", "Ct": "Court", "Pl": "Place",
    "Sq": "Square", "Hwy": "Highway", "Pkwy": "Parkway", "Cres": "Crescent", "Cir": "Circle",
    "Ter": "Terrace",
}  # fmt: skip
_GENERAL = {
    "etc": "et cetera", "jr": "Junior", "sr": "Senior", "dept": "department", "ltd": "Limited",
    "corp": "Corporation", "bros": "Brothers", "misc": "miscellaneous", "appt": "appointment",
    "avg": "average", "qty": "quantity", "govt": "government", "bldg": "building", "incl": "including",
    "excl": "excluding",
}  # fmt: skip
_CONNECTIVES = {
    "e.g": "for example", "i.e": "that is", "vs": "versus", "approx": "approximately",
    "a.k.a": "also known as",
}  # fmt: skip
_BEFORE_NUMBER = {
    "apt": "apartment", "ste": "suite", "rm": "room", "hwy": "highway", "rte": "route", "ext": "extension",
    "tel": "telephone", "pg": "page", "pp": "pages", "fig": "figure", "vol": "volume", "ch": "chapter",
    "ca": "circa",
}  # fmt: skip
_DIRECTIONS = {"N": "north", "S": "south", "E": "east", "W": "west"}
_STATES = {
    "AL": "Alabama", "AK": "Alaska", "AZ": "Arizona", "AR": "Arkansas", "CA": "California", "CO": "Colorado",
    "CT": "Connecticut", "DE": "Delaware", "FL": "Florida", "GA": "Georgia", "HI": "Hawaii", "ID": "Idaho",
    "IL": "Illinois", "IN": "Indiana", "IA": "Iowa", "KS": "Kansas", "KY": "Kentucky", "LA": "Louisiana",
    "ME": "Maine", "MD": "Maryland", "MA": "Massachusetts", "MI": "Michigan", "MN": "Minnesota",
    "MS": "Mississippi", "MO": "Missouri", "MT": "Montana", "NE": "Nebraska", "NV": "Nevada",
    "NH": "New Hampshire", "NJ": "New Jersey", "NM": "New Mexico", "NY": "New York", "NC": "North Carolina",
    "ND": "North Dakota", "OH": "Ohio", "OK": "Oklahoma", "OR": "Oregon", "PA": "Pennsylvania",
    "RI": "Rhode Island", "SC": "South Carolina", "SD": "South Dakota", "TN": "Tennessee", "TX": "Texas",
    "UT": "Utah", "VT": "Vermont", "VA": "Virginia", "WA": "Washington", "WV": "West Virginia",
    "WI": "Wisconsin", "WY": "Wyoming",
}  # fmt: skip
_UNAMBIGUOUS_STATES = "AK|AZ|FL|IL|KS|KY|MN|NV|NH|NJ|NM|NY|NC|TN|TX|VT|WV|WI|WY"
_SAINTS = (
    "Albans|Andrews?|Ann[ae]?|Anthony|Augustine|Barts|Bernard|Catherine|Charles|Clair|Croix|David|Denis|Etienne"
    "|Francis|Georges?|Germain|Helen[as]?|Ives|James|Johns?|Joseph|Jude|Kitts|Laurent|Lawrence|Louis|Lucia|Luke"
    "|Mark|Martin|Mary|Michael|Michel|Moritz|Nicholas|Pancras|Patrick|Pauli?|Peter|Petersburg|Stephen|Thomas"
    "|Tropez|Valentine|Vincent"
)
_SURNAME_START = r" (?:(?:van|von|de[lnr]?|d[aiou]|dos|l[ae]|te[nr]|bin|ibn) |(?:al|el)-|d['’])*(\w+)"
_CALENDAR_WORD = rf"[AP]\.?M\.?|\w+day|{MONTH_PATTERN}"

NON_FINAL_ABBREVIATIONS = frozenset(
    {*_TITLES, *_STREET_TYPES, "Dr", "St", "Inc", "bzw", "c", "p"}
    | {form for word in (*_GENERAL, *_CONNECTIVES, *_BEFORE_NUMBER) for form in (word, word.capitalize())}
)
"""Words whose period does not, by itself, end a sentence."""


def _get_street_name(match: RuleMatch) -> str | None:
    """Return the capitalized or ordinal word before the match, unless it is a time or starts the sentence."""
    name = re.search(r"(?<=[^.!?:] )([A-Z][\w'’]*|\d+(?:st|nd|rd|th)) $", match.before[-60:])
    return name[1] if name and not re.fullmatch(_CALENDAR_WORD, name[1]) else None


def _expand_dr_or_st(match: RuleMatch) -> str | None:
    """Choose between Doctor and Drive, or between Saint and Street."""
    is_dr = match[1] == "Dr"
    following = re.match(_SURNAME_START, match.after)
    next_word = following[1] if following else ""
    precedes_name = next_word[:1].isupper() and next_word.lower() not in FUNCTION_WORDS - {
        "will",
        "may",
        "who",
    }
    street_name = _get_street_name(match)
    has_house_number = street_name and re.search(
        r"\b\d+\w* (?:[A-Z][\w.'’]* |\d+\w\w )+$", match.before[-60:]
    )
    if precedes_name:
        if is_dr:
            is_street = street_name and (has_house_number or match.is_preceded_by("on|onto|along|down", 2))
        else:
            is_street = street_name and (has_house_number or not re.fullmatch(_SAINTS, next_word))
        if not is_street:
            return "Doctor" if is_dr else "Saint"
    elif not (street_name or re.fullmatch(r"[A-Z]\w+ ", match.before)):
        return f"doctor{_get_sentence_period(match)}" if is_dr else None
    return ("Drive" if is_dr else "Street") + _get_sentence_period(match)


def _get_sentence_period(match: RuleMatch) -> str:
    return "." if match[0].endswith(".") and re.match(r" [A-Z][a-z ]|$", match.after) else ""


def _expand_state(match: RuleMatch) -> str | None:
    follows_city = re.search(r"[A-Z][a-z]+, $", match.before[-40:])
    is_certain = re.match(r" \d{5}\b", match.after) or re.fullmatch(_UNAMBIGUOUS_STATES, match[0])
    return _STATES[match[0]] if follows_city and is_certain else None


def _spell_direction(letters: str) -> str:
    return " ".join(_DIRECTIONS[letter] for letter in letters)


_STREET_TYPE = f"(?:St|Street|Dr|Drive|{'|'.join([*_STREET_TYPES, *_STREET_TYPES.values()])})"

RULES: list[Rule] = [
    (rf"(?<=\d )([NS][EW]?|[EW])\.?(?= (?:\w+ ){{1,2}}{_STREET_TYPE}\b)", lambda m: _spell_direction(m[1])),
    (rf"\b({_STREET_TYPE})\. (?=[NS][EW]\b)", r"\1 "),
    (r"(\b(?:I|US|Route|Highway)[- ]\d+ )([NSEW])\b", lambda m: m[1] + _spell_direction(m[2])),
    (r"\b(Dr|St)\b\.?", _expand_dr_or_st),
    (rf"\b({join_alternatives(_STREET_TYPES)})\b{ABBREVIATION_PERIOD}",
     lambda m: _STREET_TYPES[m[1]] if re.search(r"\b(?:[A-Z]|\d)[\w'’]* $", m.before[-40:]) else None),
    (r"(?:(?<=Street )|(?<=Avenue )|(?<=Road )|(?<=mph )|(?<=km/h ))[NSEW]{1,3}\b",
     lambda m: _spell_direction(m[0])),
    (r"\b(?:[NS]|[NSEW]?[NS][EW]|[EW])\b",
     lambda m: _spell_direction(m[0]) if m.is_preceded_by(r"(?:winds?|from the|breeze)") else None),
    (r"\bJr\.(?= (?:Day|Boulevard|Drive|Avenue|Street)\b)", "Junior"),
    (rf"\b(?:{join_alternatives(_STATES)})\b", _expand_state),
    (rf"\b({join_alternatives(_TITLES)})(?:\.|(?<=Mr)|(?<=Mrs)|(?<=Ms)|(?<=Mt)|(?<=Prof))(?= \w)",
     lambda m: _TITLES[m[1]] if m[1] in ("Mr", "Mrs") or m.after[1].isupper()
     or m.is_followed_by("van|von|de") else None),
    (rf"(?<![\w/.])(?!VS\b)((?ai:{join_alternatives(_CONNECTIVES)}))(?!\w)\.?",
     lambda m: _CONNECTIVES[m[1].lower()]),
    (rf"(?<![\w/.])(?![A-Z]{{2}})((?ai:{join_alternatives(_GENERAL)}))(?![\w/]|\.\w){ABBREVIATION_PERIOD}",
     lambda m: _GENERAL[m[1].lower()]),
    (rf"\bInc\b{ABBREVIATION_PERIOD}", "Incorporated"),
    (rf"\b(?![A-Z]{{2}})((?ai:{join_alternatives(_BEFORE_NUMBER)}))(?:\. ?| )#?(?=\d)",
     lambda m: f"{_BEFORE_NUMBER[m[1].lower()]} " if "." in m[0] or m[1][0].isupper() else None),
    (r"(?<![\w.])(?<!\d )c\. ?(?=\d{3,4}\b)", "circa "),
    (r"(?<![\w.])(?<!\d )p\. ?(?=\d)", "page "),
    (r"\b(?:[A-Z]\. ){2,}(?=[A-Z])|\b(?!Plan|Option|Type|Group|Gate|Vitamin)[A-Z]\w+ [A-HJ-Z]\. (?=[A-Z])",
     lambda m: m[0].replace(".", "")),
    (r"(?:\bNo\. ?|\bno\. ?|№ ?|(?<!\w)#)(?=\d)", lambda m: "" if m.is_preceded_by("number") else "number "),
    (r"\bw/o\b", "without"),
    (r"\bw/(?= )", "with"),
    (r"\b(?:N/A|n/a)\b", "not applicable"),
]  # fmt: skip
