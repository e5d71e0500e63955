"""Roman numerals: ordinals after a ruler's name, and cardinals after a label or a title."""

import itertools
import re

from roomside.audio.text.english.rules import Rule, RuleMatch, spell_number

_VALUES = {"I": 1, "V": 5, "X": 10, "L": 50, "C": 100, "D": 500, "M": 1000}
_NUMERAL = r"(?=[IVXLCDM])M{0,3}(?:C[MD]|D?C{0,3})(?:X[CL]|L?X{0,3})(?:I[XV]|V?I{0,3})(?<=[IVXLCDM])"
_RULER_TITLES = "king|queen|pope|emperor|empress|tsar|czar|kaiser|pharaoh|sultan|prince|duke"
_RULER_NAMES = (
    "Alexander|Alfonso|Amenhotep|Benedict|Boniface|Carlos|Catherine|Charles|Christian|Clement|Cleopatra"
    "|Constantine|Darius|Edward|Elizabeth|Felipe|Ferdinand|Francis|Frederick|Frederik|George|Gregory|Gustaf"
    "|Gustav|Harald|Henry|Innocent|Isabella|Ivan|James|John|Joseph|Julius|Leo|Leopold|Louis|Ludwig|Margrethe"
    "|Mary|Mehmed|Napoleon|Nicholas|Otto|Paul|Peter|Philip|Pius|Ptolemy|Rameses|Ramesses|Ramses|Richard|Robert"
    "|Thutmose|Urban|Wilhelm|William"
)
_LABELS = (
    "war|part|chapter|volume|book|act|scene|section|article|title|phase|stage|type|class|level|grade|episode"
    "|season|bowl|mark|apollo|vatican|saturn|psalm|schedule|division|tier"
)


def _parse_numeral(numeral: str) -> int:
    values = [_VALUES[letter] for letter in numeral]
    return sum(
        -value if value < following else value for value, following in itertools.pairwise([*values, 0])
    )


def _expand_numeral(match: RuleMatch) -> str | None:
    numeral, value = match[0], _parse_numeral(match[0])
    previous = re.search(r"(\w+) $", match.before[-40:])
    is_after_name = previous is not None and previous[1][0].isupper()
    has_title = (
        is_after_name and match.is_preceded_by(_RULER_TITLES, 3) and not match.is_preceded_by(_RULER_TITLES)
    )
    if numeral == "I":  # usually the pronoun
        is_numeral = re.match(r"[.,;:!?)]|['’]s|$", match.after) or match.is_followed_by(
            "of|is|and|or|in|reigned|ruled|became|died|ascended|succeeded|begins|covers|has"
        )
        if not (is_numeral or (is_after_name and match.is_preceded_by("world war")) or has_title):
            return None
        if has_title and not is_numeral and match.is_preceded_by("tell|told|ask|asked|the", 4):
            return None
    if previous and match.is_preceded_by(_LABELS):
        is_letter = numeral in ("C", "D", "L", "M", "X") and not match.is_preceded_by("bowl|chapter")
        return None if is_letter or (value >= 100 and len(numeral) < 3) else str(value)
    if is_after_name and value < 40 and (has_title or match.is_preceded_by(_RULER_NAMES)):
        is_initial = len(numeral) == 1 and not has_title and re.match(r"\.? [A-Z]", match.after)
        return None if is_initial else f"the {spell_number(value, 'ordinal')}"
    if len(numeral) == 1 or numeral in ("XX", "XXX"):
        return None
    if numeral == "IV":  # also "intravenous"
        is_title = is_after_name and not match.is_followed_by("drip|fluids?|line|bag|therapy|antibiotics")
        return str(value) if is_title and not match.is_preceded_by("an|the|your|no") else None
    return str(value) if value < 40 or len(numeral) >= 4 else None


RULES: list[Rule] = [
    (r"\bWW(II|I|1|2)\b", lambda m: f"World War {m[1] if m[1].isdigit() else len(m[1])}"),
    (rf"(?<![\w./&-]){_NUMERAL}(?![\w/&+#-]|\.\w)", _expand_numeral),
]
