import pytest

from roomside.audio.input.wake_verification import WakeVerification, is_word_over_background
from roomside.audio.input.wake_word import WakeWordMatch


@pytest.mark.parametrize(
    ("phrase", "score", "transcript", "expected"),
    [
        ("Alexa", 0.5, "Why? Alexa.", True),
        ("Alexa", 0.5, "I like so", False),
        ("Hey Jarvis", 0.95, "Kay Jarvis", True),
        ("Hey Jarvis", 0.5, "Kay Jarvis", False),
        ("Hey Jarvis", 0.95, "Jarvis.", False),
    ],
)
def test_required_similarity_depends_on_the_score(phrase, score, transcript, expected):
    assert WakeVerification(WakeWordMatch("", phrase, score), -1, 0).is_confirmed(transcript) == expected


@pytest.mark.parametrize(
    ("background_db", "expected"),
    [([-42, -47, -55], True), ([-28, -33, -41], False), ([-45, -45, -45], False), ([-60, -66, -70], False)],
    ids=["radio", "same talker", "stationary noise", "quiet"],
)
def test_word_over_background(background_db, expected):
    assert is_word_over_background(background_db * 30 + [-30] * 30) == expected
