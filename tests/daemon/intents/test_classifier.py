import pytest
from hypothesis import given
from hypothesis import strategies as st

from roomside.audio.frames import UtteranceFrame
from roomside.daemon.intents.classifier import Intent, classify_intent
from roomside.daemon.intents.phrases import Phrases, PhraseSettings, load_built_in_tables, split_words
from tests.support.state_machine_harness import CLASSIFIER


def classify_text(text, played_text="", **flags):
    return CLASSIFIER.classify_utterance(UtteranceFrame(text, 0, 0, **flags), played_text).intent


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Ummm...", Intent.NONE),
        ("STOP! Stop!", Intent.STOP),
        ("Okay, stop.", Intent.STOP),
        ("That’s enough, thanks", Intent.STOP),
        ("Don't stop.", Intent.REQUEST),
        ("Stop the music.", Intent.REQUEST),
        ("Where is the bus stop?", Intent.REQUEST),
        ("Cancel my dentist appointment", Intent.REQUEST),
        ("Yes, but only the first one", Intent.REQUEST),
        ("No, thank you.", Intent.NO),
        ("Thank you.", Intent.CLOSING),
        ("Thank you for the recipe.", Intent.REQUEST),
        ("Duke", Intent.AGENT_NAME),
    ],
)
def test_intents(text, expected):
    assert classify_text(text) is expected


@pytest.mark.parametrize("language", load_built_in_tables())
def test_each_language_has_every_key(language):
    table, english = load_built_in_tables()[language], load_built_in_tables()["en"]
    assert {key: set(table[key]) for key in table} == {key: set(english[key]) for key in english}
    PhraseSettings(**table)
    for name in ("yes", "no", "stop", "details", "closing"):
        intents = {classify_intent(split_words(entry), Phrases(language)) for entry in table["hear"][name]}
        assert intents == {Intent[name.upper()]}


def test_config_extends_the_table():
    phrases = Phrases("nl", PhraseSettings(say={"offline": "Geen Letta."}, hear={"stop": ["hou op"]}))
    assert phrases.format_phrase("offline") == "Geen Letta."
    assert classify_intent(("hou", "op"), phrases) is classify_intent(("stop",), phrases) is Intent.STOP


@given(
    st.lists(st.sampled_from(["yes", "no", "wait", "um", "please", "stop", "okay", "not", "do it", "cat"]))
)
def test_yes_contains_no_other_statement(parts):
    if classify_text(", ".join(parts)) is Intent.YES:
        assert not {"no", "wait", "stop", "not", "cat"} & set(parts)


@given(st.text())
def test_any_text_is_classified_and_keeps_its_agent(text):
    assert CLASSIFIER.classify_utterance(UtteranceFrame(f"Duke, {text}", 0, 0), "").agent == "Duke"


@pytest.mark.parametrize(
    ("text", "flags", "expected"),
    [
        ("the next bus stop is", {"over_playback": True}, Intent.NONE),
        ("Stop.", {"suspected_echo": True}, Intent.NONE),
        ("Stop.", {"over_playback": True}, Intent.STOP),
        ("Never mind.", {"suspected_echo": True}, Intent.STOP),
        ("When is the next bus?", {"over_playback": True}, Intent.REQUEST),
        ("the next bus stop is", {}, Intent.REQUEST),
        ("walk or take the bus", {"over_playback": True}, Intent.NONE),
        ("Take the bus.", {"over_playback": True}, Intent.REQUEST),
    ],
)
def test_echo_of_the_played_text_is_discarded(text, flags, expected):
    played_text = "Yes, the next bus stop is on Elm Street. Will you walk or take the bus?"
    assert classify_text(text, played_text, **flags) is expected
