"""Target-speaker tracking by level. The caller speaks at -30 dBFS."""

import numpy as np
import pytest

from roomside.audio.input.blocks import BLOCK_SAMPLES, seconds_to_blocks
from roomside.audio.input.events import SpeechIgnored, SpeechStarted, UtteranceEnded
from tests.support.turn_detector_harness import SPEECH, TurnDetectorHarness

SENTENCE, PAUSE, TEXT = "#" * 50, "." * 30, "These are the words of a whole sentence."


def wake_harness(background_db=None, background_seconds=4):
    harness = TurnDetectorHarness()
    if background_db:
        harness.process_pattern("#" * seconds_to_blocks(background_seconds), background_db)
    harness.process_pattern(SPEECH * 2)
    harness.process_wake_word()
    return harness


def speak_sentence(harness, level_db=-30, text=TEXT):
    events = harness.process_pattern(SENTENCE + PAUSE, level_db)
    return events + (harness.submit_transcript(text) if harness.request else [])


def select_texts(events):
    return [event.text for event in events if isinstance(event, UtteranceEnded)]


@pytest.fixture
def conversation():
    harness = wake_harness()
    harness.process_pattern(PAUSE)
    assert select_texts(speak_sentence(harness)) == [TEXT]
    return harness


@pytest.mark.parametrize("level_db", [-24, -30, -36])
def test_callers_follow_up_is_accepted(conversation, level_db):
    assert select_texts(speak_sentence(conversation, level_db)) == [TEXT]


@pytest.mark.parametrize("level_db", [-40, -50])
def test_quieter_talker_is_reported_once_and_never_transcribed(conversation, level_db):
    request = conversation.request
    assert speak_sentence(conversation, level_db) == [SpeechIgnored(pytest.approx(level_db + 30, abs=0.1))]
    assert conversation.request is request


def test_quieter_talker_with_a_loud_onset_yields_no_text(conversation):
    assert conversation.process_pattern("###", -33) == [SpeechStarted()]
    ended, ignored = speak_sentence(conversation, -41)
    assert (ended.text, type(ignored)) == ("", SpeechIgnored)


def test_talker_before_the_caller_is_cut_from_the_transcription(conversation):
    assert conversation.process_pattern("#" * 100, -40) == []
    assert select_texts(speak_sentence(conversation, -28)) == [TEXT]
    assert len(SENTENCE) < len(conversation.requested_indices) <= len(SENTENCE) + 10


def test_request_may_be_much_quieter_than_the_wake_word():
    harness = wake_harness()
    harness.process_pattern(PAUSE)
    assert select_texts(speak_sentence(harness, -45) + speak_sentence(harness, -46)) == [TEXT, TEXT]


def test_radio_neither_starts_nor_extends_the_request():
    harness = wake_harness(background_db=-45)
    assert harness.process_pattern("#" * 60, -45) == []
    assert harness.process_pattern(SENTENCE) == [SpeechStarted()]
    end_index = harness.block_count
    harness.process_pattern("#" * 20, -45)
    (ended,) = harness.submit_transcript(TEXT)
    assert (ended.text, ended.is_caller_ambiguous) == (TEXT, False)
    assert len(harness.request.pcm) < (len(SENTENCE) + 30) * BLOCK_SAMPLES
    assert end_index < max(harness.requested_indices) <= end_index + 12


def test_radio_before_the_wake_word_is_attenuated():
    harness = TurnDetectorHarness()
    harness.process_pattern("#" * 100, -45)
    harness.process_pattern(SPEECH)
    harness.process_wake_word()
    harness.process_pattern(SENTENCE + "..")
    gains = harness.request.pcm[BLOCK_SAMPLES // 2 :: BLOCK_SAMPLES] / np.arange(80, harness.block_count + 1)
    assert gains[:10].max() <= 0.1 and gains[20:].min() == 1


def test_background_that_starts_after_the_request_does_not_extend_it(conversation):
    conversation.process_pattern(SENTENCE)
    end_index = conversation.block_count
    conversation.process_pattern("#" * 30, -45)
    assert select_texts(conversation.submit_transcript(TEXT)) == [TEXT]
    assert max(conversation.requested_indices) <= end_index + 12


@pytest.mark.parametrize(("seconds", "expected"), [(4, True), (0.8, False)])
def test_sustained_background_at_the_callers_level_is_ambiguous(seconds, expected):
    harness = wake_harness(-31, seconds)
    harness.process_pattern(PAUSE)
    assert speak_sentence(harness)[-1].is_caller_ambiguous == expected


def test_wake_word_transfers_the_conversation_to_a_quieter_talker(conversation):
    conversation.process_pattern(PAUSE + SPEECH * 2, -45)
    conversation.process_wake_word()
    conversation.process_pattern(PAUSE)
    assert select_texts(speak_sentence(conversation, -45)) == [TEXT]


def test_first_utterance_with_words_sets_the_caller_until_a_reset():
    harness = TurnDetectorHarness()
    assert select_texts(speak_sentence(harness, -10, "") + speak_sentence(harness)) == ["", TEXT]
    assert select_texts(speak_sentence(harness, -45)) == []
    harness.detector.reset_caller()
    assert select_texts(speak_sentence(harness, -45)) == [TEXT]
