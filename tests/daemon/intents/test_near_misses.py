import pytest
from hypothesis import given
from hypothesis import strategies as st

from roomside.daemon.intents.commands import ChangeItems
from roomside.daemon.intents.near_misses import (
    DESTRUCTIVE_LOG_PRIOR,
    LOG_PRIOR,
    MAX_NEAR_MISS_COUNT,
    list_playback_near_misses,
)
from roomside.daemon.intents.phrases import Phrases
from roomside.daemon.intents.recognizer import CommandRecognizer

RECOGNIZER = CommandRecognizer(Phrases())


def has_target(command):
    return not isinstance(command, ChangeItems) or command.selector.name in (None, "pasta")


def list_near_misses(text, is_plausible=has_target, recognizer=RECOGNIZER):
    return dict(recognizer.list_near_misses(text, ["kitchen"], ["pasta"], is_plausible))


@pytest.mark.parametrize(
    ("transcript", "expected", "log_prior"),
    [
        ("Assume the timer.", "Resume the timer.", LOG_PRIOR),
        ("at five minutes to the timer", "add five minutes to the timer", LOG_PRIOR),
        ("Till everyone that dinner is ready.", "Tell everyone that dinner is ready.", LOG_PRIOR),
        ("caused the past to timer.", "pause the pasta timer.", LOG_PRIOR),
        ("Save that again.", "Say that again.", LOG_PRIOR),
        ("but for 20 minutes", "mute for 20 minutes", LOG_PRIOR),
        ("Delete them along.", "Delete the alarm.", LOG_PRIOR),
        ("Cancel the past, your timer.", "Cancel the pasta timer.", LOG_PRIOR),
        ("We'll move 10 minutes from the timer.", "Remove 10 minutes from the timer.", DESTRUCTIVE_LOG_PRIOR),
    ],
)
def test_misrecognised_phrase_has_the_command_as_a_near_miss(transcript, expected, log_prior):
    assert list_near_misses(transcript)[expected] == log_prior


@pytest.mark.parametrize(
    "text", ["Pause the timer.", "What's the weather like in Lisbon?", "Add basil to my shopping list.", ""]
)
def test_command_or_unrelated_request_has_no_near_miss(text):
    assert list_near_misses(text) == {}


def test_command_with_no_effect_is_not_a_near_miss():
    assert list_near_misses("Delete them along.", lambda command: not isinstance(command, ChangeItems)) == {}


def test_digits_are_never_replaced():
    near_misses = list_near_misses("Said a timer for 15 minutes.")
    assert "Set a timer for 15 minutes." in near_misses
    assert all("15" in text for text in near_misses)


def test_language_with_no_keywords_has_no_near_miss():
    assert list_near_misses("Assume the timer.", recognizer=CommandRecognizer(Phrases("de"))) == {}


@given(
    st.lists(st.sampled_from(["timer", "the", "Said", "5", "7.15", "İ", "’", ",", "alarm?", "_"]), max_size=6)
)
def test_every_near_miss_is_a_command(words):
    near_misses = list_near_misses(" ".join(words))
    assert len(near_misses) <= MAX_NEAR_MISS_COUNT
    assert all(RECOGNIZER.recognize_command(text, ["kitchen"]) for text in near_misses)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a mammal", True),
        ("Stop.", False),
        ("No.", False),
        ("Um.", False),
        ("What about next Tuesday?", False),
    ],
)
def test_only_a_few_unexpected_words_over_playback_may_be_a_filler(text, expected):
    assert ("Hmm." in dict(list_playback_near_misses(text, Phrases()))) == expected
