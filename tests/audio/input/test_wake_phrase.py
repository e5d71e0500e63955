import pytest

from roomside.audio.input.wake_phrase import strip_wake_phrase


@pytest.mark.parametrize(
    ("text", "phrase", "was_detected", "expected"),
    [
        ("Hey Jarvis, turn it on.", "Hey Jarvis", True, "Turn it on."),
        ("Hey, Jervis. Who is Jarvis Cocker?", "Hey Jarvis", True, "Who is Jarvis Cocker?"),
        ("A Jarvis, is it on?", "Hey Jarvis", True, "Is it on?"),
        ("and then hey Jarvis stop", "Hey Jarvis", True, "Stop"),
        ("OK, Naboo, a timer.", "Okay Nabu", True, "A timer."),
        ("Alexa a timer please", "Alexa", True, "A timer please"),
        ("Alexa.", "Alexa", True, ""),
        ("Turn it on.", "Alexa", True, None),
        ("Alexa, stop.", "Alexa", False, "Stop."),
        ("Who made Alexa?", "Alexa", False, None),
        ("Alex is late.", "Alexa", False, None),
    ],
)
def test_strip_wake_phrase(text, phrase, was_detected, expected):
    assert strip_wake_phrase(text, phrase, was_detected=was_detected) == expected
