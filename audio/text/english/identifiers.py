"""Numbers that are read digit by digit (telephone numbers and codes), versions and host names."""

import re

from roomside.audio.text.english.rules import NUMBER_END, NUMBER_START, Rule, RuleMatch
from roomside.audio.text.english.units import UNIT_PATTERN

_PHONE_CUES = r"call|dial|ring|phone|telephone|text|fax|hotline|helpline|mobile|extension"
_CODE_CUES = (
    r"code|pin|passcode|password|otp|zip|postcode|id|isbn|combination|reference"
    r"|(?:order|account|card|tracking|confirmation|booking|serial|ticket|phone|emergency"
    r"|your|his|her|their|my) number"
    r"|ending(?: in| with)?|ends (?:in|with)"
)
_LINKING_WORDS = r"(?: (?:is|was|us|me|them|him|her|on|at|number|to)){0,3}"


def _spell_digits(match: RuleMatch) -> str:
    groups = re.findall(r"\d+", match[0])
    if len(groups) == 1 and len(groups[0]) == 10:
        groups = [groups[0][:3], groups[0][3:6], groups[0][6:]]
    return ("plus " if match[0].startswith("+") else "") + ", ".join(" ".join(group) for group in groups)


def _is_quantity(match: RuleMatch) -> bool:
    return bool(
        match.is_followed_by_plural
        or re.match(rf" ?(?:{UNIT_PATTERN})(?!\w)| ?[€£$]", match.after)
        or re.search(r"(?:[$€£¥₹₩]|minus) ?$", match.before[-8:])
    )


def _has_identifier_cue(match: RuleMatch) -> bool:
    return match.is_preceded_by(f"(?:{_PHONE_CUES}|{_CODE_CUES}){_LINKING_WORDS}")


def _expand_digit_groups(match: RuleMatch) -> str | None:
    """Read digits singly if their shape, or the words before them, mark an identifier."""
    groups = re.findall(r"\d+", match[0])
    lengths = [len(group) for group in groups]
    has_leading_zero = any(len(group) > 2 and group[0] == "0" for group in groups[:2])
    if sum(lengths) < 3 or (max(lengths) == 1 and " " in match[0]):
        return None
    if " " in match[0] and lengths[0] <= 3 and set(lengths[1:]) == {3} and groups[0][0] != "0":
        if "-" not in match[0] and not _has_identifier_cue(match):  # spaces as thousands separators
            return ",".join(groups) if lengths[0] < 3 or groups[-1] == "000" else None
    elif has_leading_zero or max(lengths) > 15:
        return _spell_digits(match)
    if _is_quantity(match) and not (len(groups) > 2 or match[0] in ("911", "999", "112")):
        return None
    is_time = match.is_followed_by("[AP]M|hundred|o'clock") or (
        match.is_preceded_by("at|on") and sum(lengths) < 5
    )
    is_identifier = (
        (_has_identifier_cue(match) and (not is_time or match[0] in ("911", "999", "112", "111")))
        or (len(groups) == 1 and lengths[0] >= 10 and not groups[0].endswith("000"))
        or (len(groups) > 2 and max(lengths) > 2 and (" " not in match[0] or min(lengths) > 2))
        or (lengths == [3, 4] and "-" in match[0] and int(groups[1]) % 50 != 0)
        or (lengths == [3, 4] and match.is_preceded_by(_PHONE_CUES, 8))
        or lengths == [5, 4]
        or (
            lengths == [5] and re.search(r"[a-z], [A-Z]\w+(?: [A-Z]\w+)? $", match.before[-40:])
        )  # a ZIP code
        or (match[0] == "911" and match.is_followed_by("call|operator|dispatcher|emergency"))
    )
    return _spell_digits(match) if is_identifier else None


def _expand_alphanumeric_code(match: RuleMatch) -> str | None:
    """Short mixtures of capitals and digits, such as RTX4090, are usually names and stay unchanged."""
    is_code = (
        re.search(r"\d{8}", match[0])
        or _has_identifier_cue(match)
        or match.is_preceded_by(f"(?:flight|order){_LINKING_WORDS}")
    )
    return re.sub(r"(?<=\d)(?=.)|(?<=.)(?=\d)", " ", match[0]) if is_code else None


RULES: list[Rule] = [
    (r"\b(?=\d*[A-Z]+\d)(?=\w*\d{3})[A-Z\d]+\b(?![.,]\d)", _expand_alphanumeric_code),
    (r"(?<![\w)])\+\d{1,3}(?:[ .-]?\(\d{1,4}\))?(?:[ .-]?\d){7,12}(?!\w)", _spell_digits),
    (r"(?:\b1[ -])?\(\d{3,5}\) ?\d{3,4}[-. ]\d{3,4}\b|(?<![\w.])\d{3}\.\d{3}\.\d{4}\b", _spell_digits),
    (r"\b1-8\d\d(?=-[A-Z])", _spell_digits),
    (rf"{NUMBER_START}\d+(?:[- ]\d+(?![.,:/]\d|\w))*{NUMBER_END}", _expand_digit_groups),
    (r"\bv(?=\d+\.\d)", "version "),
    (r"(?<![\d.])\d+(?:\.\d+){2,}", lambda m: m[0].replace(".", " dot ")),
    (r"(?<=[^\W\d]{2})\.(?=[a-z]{2})|(?<=\w)\.(?=(?:com|org|net|io)\b)", " dot "),
]
