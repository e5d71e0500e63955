"""The rule format, and the patterns and context tests that all rule modules share."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from num2words import num2words

NUMBER = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?"
NUMBER_START = r"(?<![\w.])(?<!\d[,:/])"
NUMBER_END = r"(?!\w|[.,:/]\d)"
ABBREVIATION_PERIOD = r"(?:\.(?! [A-Z]|$))?"
"""Consumes an abbreviation's period, unless that also ends the sentence."""

FUNCTION_WORDS = frozenset(
    """a about after against ago all along also although always an and any are around as at
    away be because been before behind below between both but by can could did do does down
    during each either for from had has have he her here his how i if in inside instead into
    is it its just later less like may might more must my near next no not now of off on
    once only onto or our out outside over perhaps please plus right she should since so
    some soon still than that the their them then there these they this those though through
    till to today tomorrow tonight too towards under unless until up us versus via was we
    were what when where whereas which while who why will with within without would yes
    yesterday yet you your""".split()  # noqa: SIM905
)
_COUNTED_WORDS = frozenset(
    """people feet men women children staff fish sheep per percent yen won yuan pence
    thousand million billion trillion square cubic hertz""".split()  # noqa: SIM905
)


@dataclass(frozen=True)
class TextContext:
    """What the rules may know about the text before a clause."""

    sentence_prefix: str = ""
    """The earlier clauses of the same sentence."""
    is_about_tennis: bool = False


@dataclass(frozen=True)
class RuleMatch:
    """A regular expression match, with tests of the words around it."""

    match: re.Match[str]
    context: TextContext

    def __getitem__(self, group: int | str) -> str:
        """Return a group, or "" if it did not participate."""
        return self.match[group] or ""

    @property
    def before(self) -> str:
        """The sentence up to the match."""
        return self.context.sentence_prefix + self.match.string[: self.match.start()]

    @property
    def after(self) -> str:
        return self.match.string[self.match.end() :]

    def is_preceded_by(self, words: str, max_distance: int = 1) -> bool:
        """Whether the alternation `words` ends within the last `max_distance` words. Ignores case."""
        gap = rf"(?:\W+\w+){{0,{max_distance - 1}}}\W*$"
        return bool(re.search(rf"\b(?:{words})(?!\w){gap}", self.before[-120:], re.IGNORECASE))

    def is_followed_by(self, words: str) -> bool:
        """Whether the alternation `words` comes next. Ignores case."""
        return bool(re.match(rf"[ -]?(?:{words})(?!\w)", self.after, re.IGNORECASE))

    @property
    def is_followed_by_plural(self) -> bool:
        """Whether a counted noun follows, possibly after an adjective, so that the match is a quantity."""
        phrase = re.match(r"(?: [a-z]+\b){0,2}", self.after)
        for word in phrase[0].split() if phrase else ():
            if word in FUNCTION_WORDS:
                return False
            if word in _COUNTED_WORDS or (word.endswith("s") and not word.endswith(("ss", "us", "is"))):
                return True
        return False

    @property
    def is_attributive(self) -> bool:
        """Whether the match modifies a noun, as in "a 5 km run", and therefore takes a singular unit."""
        noun = re.match(r" (\d?[A-Za-z]+)", self.after)
        has_determiner = self.is_preceded_by("an?|the|your|my|our") and self.before.endswith(" ")
        return has_determiner and noun is not None and noun[1].lower() not in FUNCTION_WORDS | {"per"}


type Replacement = str | Callable[[RuleMatch], str | None]
"""A template, or a function that returns None to leave an ambiguous match unchanged."""
type Rule = tuple[str, Replacement]


def join_alternatives(literals: Iterable[str]) -> str:
    """Return a pattern for any of `literals`, preferring the longest."""
    return "|".join(map(re.escape, sorted(literals, key=len, reverse=True)))


def inflect_noun(noun: str, *, is_singular: bool) -> str:
    """In `noun`, "|s" marks a regular plural ending, and ";" separates an irregular plural."""
    singular, _, irregular_plural = noun.partition(";")
    return singular.replace("|s", "") if is_singular else irregular_plural or singular.replace("|", "")


def format_count(number: str | int, noun: str) -> str:
    return f"{number} {inflect_noun(noun, is_singular=str(number) == '1')}"


def format_ordinal(number: str | int) -> str:
    """Return, for example, "3rd"."""
    return str(num2words(int(number), to="ordinal_num"))


def spell_number(number: str | int, form: str = "cardinal") -> str:
    """Return `number` in words. `form` is "cardinal", "ordinal" or "year"."""
    return str(num2words(int(number), to=form)).replace("-", " ").replace(",", "")
