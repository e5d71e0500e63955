"""Adapts text to a Piper voice with `phoneme_type = "text"`, which drops characters outside its alphabet."""

import re
import unicodedata
from collections.abc import Container
from decimal import Decimal

from num2words import CONVERTER_CLASSES, num2words

_MAX_CARDINAL_DIGITS = 12
_NUMBER = re.compile(
    r"(?P<sign>(?<!\w)-)?(?P<whole>[0-9]+)(?:[.,](?P<fraction>[0-9]{1,6})(?![0-9]|[.,][0-9]))?"
)


def adapt_text_to_alphabet(text: str, alphabet: Container[str], language: str) -> str:
    """Spell out numbers in `language`, and convert letters to lower case, where `alphabet` lacks them."""
    language = re.split("[-_]", language)[0]
    if "1" not in alphabet and language in CONVERTER_CLASSES:
        text = _NUMBER.sub(lambda match: f" {_spell_number(match, language)} ", text)
        text = re.sub(r" (?=[.,!?;:])", "", " ".join(text.split()))
    if "’" not in alphabet:
        text = re.sub("[’ʼ]", "'", text)
    return "".join(
        character if character in alphabet else character.lower()
        for character in unicodedata.normalize("NFD", text)
    )


def _spell_number(match: re.Match[str], language: str) -> str:
    sign, whole, fraction = match["sign"] or "", match["whole"], match["fraction"]
    if len(whole) > _MAX_CARDINAL_DIGITS:
        return " ".join(num2words(int(digit), lang=language) for digit in whole + (fraction or ""))
    number = Decimal(f"{sign}{whole}.{fraction}") if fraction else int(sign + whole)
    return str(num2words(number, lang=language))
