"""What is spoken for a text: fixed readings, pronunciations, and properties that hold for any token split."""

import itertools
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from roomside.audio.text.clause_tokenizer import ClauseTokenizer
from roomside.audio.text.english.rules import spell_number
from roomside.audio.text.pronunciations import PronunciationLexicon
from roomside.audio.text.spoken_text import get_spoken_text

READINGS = tomllib.loads(Path(__file__).with_name("readings.toml").read_text(encoding="utf-8"))


def list_clauses(tokens, language="en", *, split_early=False, pronunciations=None):
    tokenizer, clauses = ClauseTokenizer(language, PronunciationLexicon(pronunciations or {})), []
    for token in tokens:
        tokenizer.push_text(token)
        clauses += tokenizer.pop_all_clauses()
        if split_early:
            clauses += iter(tokenizer.pop_early_clause, None)
        else:
            tokenizer.peek_speculative_clause()
    tokenizer.end_text()
    clauses += tokenizer.pop_all_clauses()
    assert tokenizer.is_exhausted
    return clauses


def split_at(text, offsets):
    return [text[start:end] for start, end in itertools.pairwise([0, *sorted(offsets), None])]


def list_words(clauses):
    return re.findall(r"\w+", " ".join(clauses))


@pytest.mark.parametrize("kind", READINGS)
def test_reading_is_correct_for_any_split(kind):
    assert {text: get_spoken_text(text) for text in READINGS[kind]} == READINGS[kind]
    for text in READINGS[kind]:
        assert list_clauses(text) == list_clauses([text])
        for variant in (text, f"Well now listen here {text}"):
            assert list_words(list_clauses(variant, split_early=True)) == list_words(list_clauses([variant]))


@pytest.mark.parametrize("text", ["", " \n", "🎉", "---\n***", "![](a.png)", "...", "<br>", "\ud800\x9b"])
def test_text_without_words_is_not_spoken(text):
    assert list_clauses([text]) == []


def test_control_characters_and_lone_surrogates_are_removed():
    assert get_spoken_text("[[ raw ]] \x00text\ud800 \x9bhere&#xD800;") == "raw text here."


def test_other_languages_lose_markup_and_gain_no_english():
    text = "<think>Hm.</think>Am **3. Januar** kostet es 4,50 € bei –5 °C. 🎉\n```\nx\n```"
    assert list_clauses([text], "de") == ["Am 3. Januar kostet es 4,50 € bei -5 °C."]
    assert list_clauses(["你好。今天很好！"], "zh") == ["你好。", "今天很好！"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Ask **SIOBHAN's** friend.", "Ask shiv awn's friend."),
        ("Siobhans stay.", "Siobhans stay."),
        ("Play AC/DC for us in the US.", "Play A C D C for us in the United States."),
        ("Zoe\u0308 is here.", "zo ee is here."),
        ("We then drove past Bridge of Weir today.", "We then drove past brig o weer today."),
        ("Go to the bridge.", r"Go to the span 1."),
    ],
)
def test_pronunciations_replace_whole_words_and_phrases(text, expected):
    pronunciations = {
        "Siobhan": "shiv awn",
        "AC/DC": "A C D C",
        "US": "United States",
        "Zoë": "zo ee",
        "Bridge of Weir": "brig o weer",
        "bridge": r"span \1",
    }
    assert get_spoken_text(text, "en", pronunciations) == expected
    clauses = list_clauses(text, split_early=True, pronunciations=pronunciations)
    assert list_words(clauses) == list_words([expected])


def test_module_imports_no_model_runtime_or_pipecat():
    program = (
        "import sys, roomside.audio.text.spoken_text;"
        "assert not {'numpy', 'onnxruntime', 'pipecat'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


FRAGMENTS = st.sampled_from(
    [
        *"\n\n     .,:!-–−$€₩*_`~[](){}/\\^%°#<>&|。\"'²½⁻İſ٣\ud800\x9b",
        *(
            "```",
            "](",
            "Dr.",
            "St.",
            "No.",
            "3",
            "0",
            "12",
            "40",
            "4.50",
            "2027",
            "km",
            "m",
            "h",
            "pm",
            "e",
            "x",
        ),
        *(
            "word",
            " and ",
            " of ",
            "May",
            "II",
            "https://a.example/b",
            "🎉",
            "y" * 150,
            "9" * 40,
            "【",
            "†】",
        ),
        *("<think>", "</think>", "<b>", "<|end|>", "<!--", "-->", '{"name":', "[THINK]", "(sighs)", "i.e"),
    ]
)
OFFSETS = st.lists(st.integers(0, 300))


@settings(max_examples=150)
@given(
    st.text() | st.lists(FRAGMENTS, min_size=10, max_size=90).map("".join),
    OFFSETS,
    st.sampled_from(["en", "de"]),
)
def test_any_text_gives_the_same_markup_free_clauses_for_any_split(text, offsets, language):
    clauses = list_clauses(split_at(text, offsets), language)
    assert clauses == list_clauses([text], language)
    for clause in clauses:
        assert any(map(str.isalnum, clause))
        assert not set(clause) & set("*_`[]#|<>\n🎉\x9b\ud800")


CURRENCY_NAMES = {
    "$": "dollar|cent",
    "€": "euro",
    "£": "pound|pen",
    "₩": "won",
    "₸": "tenge",
    "C$": "Canadian dollar",
}
QUANTITIES = st.tuples(
    st.sampled_from(
        ["It is", "Call", "by", "in", "the", "March", "Dr. Lee paid", "and", "a", "at", "Score:", "\n"]
    ),
    st.sampled_from(
        ["{}", "{}", "**{}**", "({})", "`{}`", '"{}"', "_{}_", "<b>{}</b>", "| {} |", "~{}", "<{}"]
    ),
    st.sampled_from(["", "", "-", "–", "−", "+", "±"]),
    st.sampled_from(["", "", "", *CURRENCY_NAMES]),
    st.from_regex(r"[1-9]{1,11}|[1-9]{0,3}\.[1-9]{1,3}|[1-9]{1,3},[1-9]{3}", fullmatch=True),
    st.sampled_from(
        ["", "", ".", ",", "%", "°C", " km", "m", "k", "s", " in", " people", "pm", "/h", "x", "!"]
    ),
)


@settings(max_examples=150)
@given(st.lists(QUANTITIES, min_size=1, max_size=4), OFFSETS, st.booleans())
def test_no_digit_sign_or_currency_is_dropped(quantities, offsets, split_early):
    text = "So " + " ".join(
        f"{prefix} {wrapper.format(sign + currency + number + suffix)} then"
        for prefix, wrapper, sign, currency, number, suffix in quantities
    )
    spoken = " ".join(list_clauses(split_at(text, offsets), split_early=split_early))
    spoken_digits = re.sub(r"\D", "", spoken)
    for _, _, _, currency, number, _ in quantities:
        digits = re.sub(r"\D", "", number)
        assert digits in spoken_digits or spell_number(digits, "year") in spoken, (text, spoken)
        assert re.search(CURRENCY_NAMES.get(currency, ""), spoken), (text, spoken)
    signs = [quantity[2] for quantity in quantities]
    assert spoken.count("minus") == sum(sign in ("-", "–", "−", "±") for sign in signs), (text, spoken)
    assert spoken.count("plus") == sum(sign in ("+", "±") for sign in signs), (text, spoken)
