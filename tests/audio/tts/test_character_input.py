import string
import unicodedata

import pytest

from roomside.audio.tts.character_input import adapt_text_to_alphabet

UKRAINIAN_ALPHABET = set("абвгґдеєжзиіклмнопрстуфхцчшщьюя' .,!?-\u0306\u0308")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Київ, 21 градус.", "київ, двадцять один градус."),
        ("Надворі -5, об’єм 2,5.", "надворі мінус п'ять, об'єм два кома п'ять."),
    ],
)
def test_capitals_and_digits_are_converted_to_the_alphabet(text, expected):
    adapted = adapt_text_to_alphabet(text, UKRAINIAN_ALPHABET, "uk")
    assert unicodedata.normalize("NFC", adapted) == expected
    assert set(adapted) <= UKRAINIAN_ALPHABET


def test_characters_in_the_alphabet_are_unchanged():
    assert adapt_text_to_alphabet("Room 21.", string.printable, "en-us") == "Room 21."
