import pytest
from pydantic import ValidationError

from roomside.audio.input.settings import ListeningSettings, WakeSettings


def test_misspelt_wake_word_error_names_the_closest_match():
    with pytest.raises(ValidationError, match="did you mean 'hey_jarvis'"):
        WakeSettings(word="hey jarviss")


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("hey jarvis", "hey_jarvis"),
        (" Hey-Jarvis", "hey_jarvis"),
        ("OK, Nabu", "okay_nabu"),
        ("None", "none"),
    ],
)
def test_wake_word_spelling_is_normalized(word, expected):
    assert WakeSettings(word=word).word == expected


def test_extra_words_map_to_agents():
    extra_words = [
        "Alexa",
        {"word": "/models/duke.json", "agent": "Duke"},
        {"word": "hey jarvis", "agent": "J"},
    ]
    settings = WakeSettings(extra_words=extra_words)
    assert settings.active_words == ["hey_jarvis", "alexa", "/models/duke.json"]
    assert list(map(settings.get_agent, ["alexa", "duke", "hey_jarvis"])) == [None, "Duke", "J"]
    assert settings.model_copy(update={"word": "none"}).active_words == []


@pytest.mark.parametrize(
    ("extra_words", "message"),
    [
        (["none"], "only for wake.word"),
        (["/a/hey_jarvis.json"], "two wake words"),
        (["alexia"], "did you mean"),
    ],
)
def test_invalid_extra_words_are_rejected(extra_words, message):
    with pytest.raises(ValidationError, match=message):
        WakeSettings(extra_words=extra_words)


def test_vocabulary_that_exceeds_the_prompt_is_rejected():
    with pytest.raises(ValidationError, match="at most 500 characters in all, got 598"):
        ListeningSettings(vocabulary=["Anne"] * 100)
