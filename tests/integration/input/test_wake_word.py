import statistics
from importlib.resources import files
from unittest.mock import patch

import numpy as np
import pytest

from roomside.audio.input import wake_word
from roomside.audio.input.events import SpeechStarted, UtteranceEnded, WakeWordDetected
from roomside.audio.input.settings import WakeSettings
from roomside.audio.input.wake_word import WakeWordDetector
from roomside.audio.interfaces import SpeechError
from roomside.audio.stt.hallucination_filters import split_words
from tests.support.offline_recognition import OfflineRecognition
from tests.support.speech import create_silence, synthesize_speech


def test_custom_model_is_loaded_and_validated(tmp_path):
    settings = WakeSettings(word=str(tmp_path / "alexa.tflite"))
    with pytest.raises(SpeechError, match=r"alexa\.json"):
        WakeWordDetector(settings)
    built_in = files("pymicro_wakeword") / "models"
    (tmp_path / "alexa.json").write_bytes((built_in / "alexa.json").read_bytes())
    for damage in (lambda: None, lambda: (tmp_path / "alexa.tflite").write_text("not a model")):
        damage()
        with pytest.raises(SpeechError, match="not a microWakeWord model"):
            WakeWordDetector(settings)
    (tmp_path / "alexa.tflite").write_bytes((built_in / "alexa.tflite").read_bytes())
    assert WakeWordDetector(settings).phrases == ["Alexa"]


def test_patched_library_does_not_average_with_exact_fractions():
    with patch.object(statistics, "mean", side_effect=AssertionError):
        assert not WakeWordDetector(WakeSettings()).detect_wake_word(create_silence(1))


COMMAND = "Turn on the kitchen lights."


def create_request(phrase="Hey Jarvis."):
    return np.concatenate(
        [create_silence(2), synthesize_speech(phrase), synthesize_speech(COMMAND), create_silence(2)]
    )


def test_each_of_several_words_wakes_and_is_removed_from_its_request(default_models):
    harness = OfflineRecognition(default_models[0].transcribe_blocking, "hey_jarvis", extra_words=["alexa"])
    events = harness.process_audio(np.append(create_request("Alexa."), create_request()))
    assert [event.word for event in events if isinstance(event, WakeWordDetected)] == ["alexa", "hey_jarvis"]
    assert list(map(split_words, harness.texts)) == [split_words(COMMAND)] * 2


class TestWakeVerification:
    @pytest.fixture(autouse=True)
    def unreachable_cutoff(self, monkeypatch):
        monkeypatch.setitem(wake_word.CUTOFFS, "hey_jarvis", 1)

    def test_confirmed_candidate_keeps_the_speech_captured_during_verification(self, default_models):
        transcribe = default_models[0].transcribe_blocking
        harness = OfflineRecognition(transcribe, "hey_jarvis", transcription_seconds=0.8)
        events = harness.process_audio(create_request())
        assert list(map(type, events)) == [WakeWordDetected, SpeechStarted, UtteranceEnded]
        assert split_words(events[-1].text) == split_words(COMMAND)

    @pytest.mark.parametrize(
        ("transcript", "seconds"), [("In terms.", 0.1), ("Jarvis.", 0.1), (None, 0.1), ("Hey Jarvis.", 1.5)]
    )
    def test_mismatched_failed_or_late_transcript_does_not_wake(self, transcript, seconds):
        harness = OfflineRecognition(lambda *_: transcript, "hey_jarvis", transcription_seconds=seconds)
        assert harness.process_audio(create_request()) == []
        assert harness.job_count == 1


def test_low_sensitivity_leaves_the_cutoff_reachable():
    detector = WakeWordDetector(WakeSettings(sensitivity="low"))
    match = detector.detect_wake_word(create_request())
    assert match and not match.needs_verification
