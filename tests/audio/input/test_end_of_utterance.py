import pytest

from roomside.audio.input.end_of_utterance import UtteranceCompleteness, classify_end_of_utterance


@pytest.mark.parametrize(
    ("text", "language", "completeness"),
    [
        ("What is it for?", "en", UtteranceCompleteness.COMPLETE),
        ("Set a timer for", "en", UtteranceCompleteness.INCOMPLETE),
        ("I would like...", "en", UtteranceCompleteness.INCOMPLETE),
        ("Set it to 50.", "en", UtteranceCompleteness.COMPLETE),
        ("Actually.", "en", UtteranceCompleteness.INCOMPLETE),
        ("Mach das Licht an und.", "de", UtteranceCompleteness.INCOMPLETE),
        ("今天天气怎么样？", "zh", UtteranceCompleteness.COMPLETE),
    ],
)
def test_classify_end_of_utterance(text, language, completeness):
    assert classify_end_of_utterance(text, 1.0, language) is completeness
