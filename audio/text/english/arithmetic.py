"""Signs, ranges, fractions, powers and the remaining symbols."""

import re
import unicodedata

from roomside.audio.text.english.rules import (
    NUMBER,
    NUMBER_END,
    NUMBER_START,
    Rule,
    RuleMatch,
    join_alternatives,
    spell_number,
)

_SYMBOLS = {
    "=": "equals", "==": "equals", "&": "and", "+": "plus", "@": "at", "×": "times", "÷": "divided by",
    "±": "plus or minus", "+/-": "plus or minus", "≈": "about", "→": "to", "->": "to", "=>": "to", "⇒": "to",
    "≤": "at most", "<=": "at most", "≥": "at least", ">=": "at least", "≠": "is not", "!=": "is not",
    "%": "percent", "°": "degrees", " < ": "is less than", " > ": "is greater than", "−": "minus",
    "¢": "cents", "√": "the square root of", "∛": "the cube root of", "π": "pi", "∞": "infinity",
    "∑": "the sum of", "§": "section", "¶": "paragraph", "©": "copyright", "♯": "sharp", "♭": "flat",
    "↑": "up", "↓": "down",
}  # fmt: skip
_CURRENCY_SYMBOL = r"[$£¥฿\u20a0-\u20c0]"
_AMOUNT_START = rf"(?:[A-Z]{{0,2}}{_CURRENCY_SYMBOL})?\.?\d"
_FRACTION_DENOMINATORS = frozenset((*range(2, 11), 12, 16, 32, 64, 100, 1000))


def _expand_fraction_glyph(match: RuleMatch) -> str:
    return f"{' ' if match.before[-1:].isdigit() else ''}{unicodedata.normalize('NFKC', match[0])}"


def _format_power(exponent: str) -> str:
    exponent = exponent.replace("−", "-").strip("()")
    if exponent in ("2", "3"):
        return " squared " if exponent == "2" else " cubed "
    return f" to the power of {exponent.replace('-', ' minus ')} "


def _expand_superscript(match: RuleMatch) -> str:
    is_footnote = re.search(r"[a-z]{4}[.,]?$", match.before[-6:]) and not re.search(r"\d", match.before[-16:])
    return "" if is_footnote else _format_power(unicodedata.normalize("NFKC", match[0]))


def _is_in_equation(match: RuleMatch) -> bool:
    return bool(
        re.match(r"[\d., ()+*/×÷^x-]*(?:=| (?:equals|is) (?:minus )?\d)", match.after)
        or match.is_preceded_by("what is|what's|calculate|compute")
        or re.search(r"[=+*×÷] ?\(?$", match.before[-4:])
    )


def _expand_dash(match: RuleMatch) -> str:
    """A dash between numbers is a subtraction, a range, or a separator in a longer sequence."""
    numbers = re.split(r" ?[-–] ?", match[0])
    return (" minus " if _is_in_equation(match) else " to " if len(numbers) == 2 else ", ").join(numbers)


def _expand_slash(match: RuleMatch) -> str:
    whole, top, bottom = match[1], match[2], match[3]
    prefix = f"{whole} " if whole else ""
    numerator, denominator = float(top.replace(",", "")), float(bottom.replace(",", ""))
    if match.is_followed_by("mmHg|mm Hg") or match.is_preceded_by("pressure|bp", 6):
        return f"{prefix}{top} over {bottom}"
    if f"{top}/{bottom}" in ("24/7", "50/50", "9/11", "20/20") and not match.is_preceded_by("scored?|got"):
        return f"{prefix}{top} {bottom}"
    is_fraction = top.isdigit() and bottom.isdigit() and 0 < numerator < denominator in _FRACTION_DENOMINATORS
    is_rating = numerator <= denominator and (
        match.is_preceded_by(r"scor\w+|got|rat(?:ed|ing)|step|page|question|completed?|passed", 3)
        or match.is_followed_by("stars|correct|done|complete|tasks|tests")
        or (denominator in (5, 10, 100) and not whole and not re.match(r" [a-z]", match.after))
        or (denominator in (5, 10, 100) and not is_fraction)
    )
    if is_rating and not match.is_followed_by("of"):
        return f"{prefix}{top} out of {bottom}"
    if not is_fraction:
        if _is_in_equation(match):
            return f"{prefix}{top} divided by {bottom}"
        is_blood_pressure = (
            90 <= numerator <= 200 and 50 <= denominator <= 120 and numerator >= denominator + 20
        )
        return f"{prefix}{top} {'over' if is_blood_pressure else 'slash'} {bottom}"
    part = {2: "half", 4: "quarter"}.get(int(bottom)) or spell_number(bottom, "ordinal").removeprefix("one ")
    if numerator > 1:
        return f"{whole} and {top} {part}s" if whole else f"{top} {part}s"
    return f"{whole} and {'an' if part == 'eighth' else 'a'} {part}" if whole else f"one {part}"


NOTATION_RULES: list[Rule] = [
    (r"[¼-¾⅐-⅞]", _expand_fraction_glyph),
    (r"⁄", "/"),
    (r"(?<![\d/])(\d/\d\d?) ?[-–] ?(?=\d)", r"\1 to "),
    (r" ?\([\u3040-\u9fff\uac00-\ud7af ]+\)", ""),  # a gloss that an English voice cannot read
    (r"(?<=\d)º|º(?=[CF]\b)", "°"),
    (r"\+/?-(?= ?\d)", "±"),
    (rf"(?<![\w.)\]])(?<!\w[%\"'’”])\.(?=\d+{NUMBER_END}|\d+[a-z])", "0."),
    (rf"({_CURRENCY_SYMBOL})[-–−](?=\d)", r"-\1"),
    (r"(?<![\w.])(\d+(?:\.\d+)?)[eE]\+?([-−]?)0*(\d{1,3})\b",
     lambda m: f"{m[1]} times 10 to the power of {'minus ' if m[2] else ''}{m[3]}"),
    (r"(?<=[\d%CF°]) ?[-–] ?[-−](?=\d)", " to -"),
    (rf"(?:(?<![\w)%°^'’\"”.-])[-–]|(?<=[\s(][\"“'‘])[-–]|(?<=^[\"“'‘])[-–]|(?<!\^)−)(?={_AMOUNT_START})"
     r"|(?<!\S)—(?=[\d.]+ ?°)", " minus "),
    (r"(?<=[=(] )- (?=\d)|(?<== )[-−](?=[a-z]\b)", "minus "),
    (r"(?:(?<=[a-z)][²³])|(?<=[a-z)]\^\d))(?<![ckm]m[²³])(?<!\d m[²³]) [-–] (?=\d|[a-z]\b)", " minus "),
    (r"(?<=\d)#|(?<![\w#])#(?=[.,]|$| (?:key|button|to|and|for|when)\b)",
     lambda m: " hash" if m.is_preceded_by("code|pin|press|dial|enter|by|then", 4) else None),
    (r"\b(AB|[A-DO])[-–−](?=[.,;!?)]|$| (?!and |or |to ))", r"\1 minus"),
    (rf"~ ?(?={_AMOUNT_START}| minus)",
     lambda m: " to " if re.search(r"\d ?$", m.before[-2:])
     else "" if m.is_preceded_by("about|around|roughly") else " about "),
    (rf"(?<![\w<=-])([<>])(?={_AMOUNT_START})", lambda m: "under " if m[1] == "<" else "over "),
    (r"(?<=\w)([<>])(?=\d)|(?<=\d)([<>])(?=\w)|(?<=\b[a-z])([<>])(?=[a-z]\b)", lambda m: f" {m[0]} "),
    (r" {2,}", " "),
]  # fmt: skip
"""These run first, and reduce the variants of a notation to one form."""

RULES: list[Rule] = [
    (r"[⁺⁻]?[⁰¹²³⁴-⁹ⁿ]+", _expand_superscript),
    (r"(?<=[\w)]) ?\^ ?(\([^()]{1,12}\)|[-−]?\d+(?:\.\d+)?|[-−]?[a-z]\b)", lambda m: _format_power(m[1])),
    (r"(?<=\d[-–]\d) (?=\d\d?[-–]\d)", ", "),
    (rf"{NUMBER_START}(?:(\d+)[ -])?({NUMBER})/({NUMBER})(?:ths?|nds?|rds?)?(?![\d/]|[.,]\d)", _expand_slash),
    (r"\b(one (?:half|third|quarter|eighth) (?:cup|inch|mile|pound|[a-z]+spoon))e?s\b", r"\1"),
    (rf"(?<![\d.]){NUMBER}(?:(?:[-–]| [-–] ){NUMBER})+", _expand_dash),
    (r"(?<=\d[a-z]) ?[-–] ?(?=\d)|(?<=\b[a-z]) [-–] (?=\w\b)|(?<=[\d)]) [-–] (?=[a-z]\b|\()",
     lambda m: " minus " if re.search("=", m.match.string) else None),
    (r"(?<=\d) ?[x*·⋅] ?(?=\d)|(?<=\d)x\b(?! ?[-+=^]| minus)|(?<=[\w)]) \* (?=[\w(])",
     lambda m: None if m.before.endswith(" 0") and m[0] == "x" else " times "),
    (r"(?<=[\d)]) / (?=[\d(])", " divided by "),
    (r"(?<=\d)!(?= ?=| (?:is|equals) \d)", " factorial"),
    (r"(?<=\d):(?=\d)", lambda m: " " if re.search(r"(?:dot \d+|[a-z])$", m.before[-10:]) else " to "),
    (r"(?<=\b[A-G])#", " sharp"),
    (r"(\d(?:\.\d)?) ?[★⭐]", r"\1 stars"),
    (r"(★+|⭐{2,})(☆*)", lambda m: f" {len(m[1])}{f' out of {len(m[0])}' if m[2] else ''} stars "
     if len(m[0]) > 1 else ""),
    (r"[☆⭐]", ""),
    (r"(?<=\d)/(?=\d)", " slash "),
    (r"/", " "),
    (join_alternatives(_SYMBOLS), lambda m: f" {_SYMBOLS[m[0]]} "),
]  # fmt: skip

SPOKEN_SYMBOLS = frozenset("°^©♯♭↑↓★☆⭐№")
"""Characters that these rules read, although Unicode classifies them with emoji and ornaments."""
