"""Endpointing, on patterns in which "#" is a block of speech and "." is a block of silence."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from roomside.audio.input.blocks import seconds_to_blocks
from roomside.audio.input.end_of_utterance import UtteranceCompleteness
from roomside.audio.input.events import SpeechStarted, TranscriptionCancelled, UtteranceEnded
from roomside.audio.input.turn_detector import ENDPOINTING_DELAY_SECONDS
from tests.support.turn_detector_harness import SPEECH, TurnDetectorHarness


@pytest.mark.parametrize("pace", ENDPOINTING_DELAY_SECONDS)
@pytest.mark.parametrize(
    ("text", "completeness"),
    [
        ("Turn the kitchen lights on.", UtteranceCompleteness.COMPLETE),
        ("Stop", UtteranceCompleteness.COMPLETE),
        ("", UtteranceCompleteness.COMPLETE),
        ("Turn on the kitchen", UtteranceCompleteness.UNCERTAIN),
        ("Turn on the.", UtteranceCompleteness.INCOMPLETE),
    ],
)
def test_transcript_sets_the_endpointing_delay(pace, text, completeness):
    harness, pause = (
        TurnDetectorHarness(pace=pace),
        seconds_to_blocks(ENDPOINTING_DELAY_SECONDS[pace][completeness]),
    )
    assert harness.process_pattern(SPEECH + "..") == [SpeechStarted()]
    assert harness.submit_transcript(text) + harness.process_pattern("." * (pause - 3)) == []
    assert harness.process_pattern(".") == [UtteranceEnded(text, pytest.approx(pause * 0.032))]


def test_slow_speech_has_a_longer_endpointing_delay():
    harness = TurnDetectorHarness()
    harness.process_pattern("#" * seconds_to_blocks(2.5) + "..")
    assert (
        harness.submit_transcript("He pushed the idea.")
        + harness.process_pattern("." * seconds_to_blocks(0.4))
        == []
    )


def test_late_transcript_ends_the_utterance_immediately():
    harness = TurnDetectorHarness()
    harness.process_pattern(SPEECH + "." * 50)
    assert harness.submit_transcript("Hello there.") == [UtteranceEnded("Hello there.", pytest.approx(1.6))]


def test_resumed_speech_cancels_the_job_and_extends_the_utterance():
    harness = TurnDetectorHarness()
    harness.process_pattern("." * 30 + SPEECH + "....")
    first = harness.request
    assert harness.process_pattern(SPEECH + "..") == [TranscriptionCancelled()]
    assert harness.detector.process_transcript(first.job_id, "Stale.") == []
    assert harness.requested_indices == list(range(harness.requested_indices[0], 76))
    assert harness.requested_indices[0] < 30 - 10


def test_distant_speech_does_not_extend_the_utterance():
    harness = TurnDetectorHarness()
    harness.process_pattern(SPEECH + "..")
    harness.submit_transcript("Hello there.")
    assert isinstance(harness.process_pattern("#" * 6, level_db=-60)[0], UtteranceEnded)


def test_utterance_is_closed_at_max_utterance_seconds():
    harness = TurnDetectorHarness(max_utterance_seconds=5)
    harness.process_pattern("#" * seconds_to_blocks(20))
    assert len(harness.requested_indices) < seconds_to_blocks(5.2)
    assert [event.text for event in harness.submit_transcript("And so the")] == ["And so the"]


def test_final_segment_is_not_transcribed_again():
    harness = TurnDetectorHarness()
    harness.process_pattern("#" * seconds_to_blocks(7) + "." * 8)
    harness.submit_transcript("First part and")
    harness.process_pattern(SPEECH + "." * 60)
    assert len(harness.requested_indices) < 40
    assert harness.submit_transcript("the rest.")[0].text == "First part and the rest."


def test_failed_transcription_ends_the_utterance():
    harness = TurnDetectorHarness()
    harness.process_pattern(SPEECH + "." * 10)
    assert harness.submit_transcript(None)[0].transcription_failed


def test_wake_word_alone_is_not_transcribed():
    harness = TurnDetectorHarness()
    harness.process_pattern(SPEECH)
    harness.process_wake_word()
    assert harness.process_pattern("##" + "." * 12) == []
    assert harness.request is None
    harness.process_pattern(SPEECH + "..")
    assert harness.requested_indices[0] == 22


def test_unrecognised_wake_phrase_is_removed_from_the_audio():
    harness = TurnDetectorHarness()
    harness.process_pattern(SPEECH)
    harness.process_wake_word()
    assert harness.process_pattern(SPEECH + "." * 10) == [SpeechStarted()]
    assert harness.requested_indices[0] == 0
    assert harness.submit_transcript("A tourist, lights out.") == []
    assert 14 < harness.requested_indices[0] < 20
    assert harness.submit_transcript("Lights out.")[0].text == "Lights out."


def test_onset_during_echo_starts_immediately_with_a_short_pre_roll():
    harness = TurnDetectorHarness()
    harness.process_pattern("." * 30)
    assert harness.process_pattern("#", onset_blocks=3, over_playback=True) == [SpeechStarted()]
    harness.process_pattern("." * 10)
    assert harness.requested_indices[0] == 24
    assert harness.submit_transcript("Stop.")[0].over_playback


@pytest.mark.parametrize(
    ("pattern", "block_fields", "expected_text"),
    [
        (".", {"onset_blocks": 0}, ""),
        (".", {}, ""),
        (".", {"onset_blocks": 0, "is_near_end_confirmed": True}, "Say that."),
        ("#", {}, "Say that."),
    ],
    ids=["echo continues", "echo ends", "detector confirms", "speech outlasts the echo"],
)
def test_barge_in_has_text_only_if_it_is_confirmed(pattern, block_fields, expected_text):
    harness = TurnDetectorHarness()
    assert harness.process_pattern(SPEECH, onset_blocks=1) == [SpeechStarted()]
    harness.process_pattern(pattern, **block_fields)
    harness.process_pattern("." * 50)
    assert [event.text for event in harness.submit_transcript("Say that.")] == [expected_text]


def test_suspected_echo_emits_no_start_and_closes_when_the_echo_ends():
    harness = TurnDetectorHarness()
    assert harness.process_pattern(SPEECH, suspected_echo=True) + harness.process_pattern("#") == []
    assert harness.submit_transcript("Our own")[0].suspected_echo
    assert harness.process_pattern("#") == [SpeechStarted()]


STEPS = st.one_of(
    st.tuples(
        st.sampled_from("#."), st.integers(1, 120), st.booleans(), st.sampled_from([-20, -30, -39, -45])
    ),
    st.sampled_from(
        [
            "process_wake_word",
            "discard_utterance",
            "close_utterance",
            "Hey Jarvis",
            "reset_caller",
            "Go on and",
            "Done now.",
            "",
            None,
        ]
    ),
)


@given(st.lists(STEPS, max_size=40))
def test_every_start_has_one_end_and_jobs_are_bounded(script):
    harness, is_started = TurnDetectorHarness(max_utterance_seconds=3), False
    harness.process_pattern(".")
    for step in [*script, "close_utterance", "", ""]:
        if isinstance(step, tuple):
            events = harness.process_pattern(step[0] * step[1], step[3], suspected_echo=step[2])
        elif step == "process_wake_word":
            events, is_started = harness.process_wake_word(), False
        elif step in ("discard_utterance", "close_utterance", "reset_caller"):
            events = harness.record_events(getattr(harness.detector, step)())
            is_started = is_started and step != "discard_utterance"
        else:
            events = harness.submit_transcript(step) if harness.request else []
        for event in events:
            if isinstance(event, SpeechStarted | UtteranceEnded):
                assert is_started == (isinstance(event, UtteranceEnded) and not event.suspected_echo)
                is_started = isinstance(event, SpeechStarted)
        assert not harness.request or 0 < len(harness.requested_indices) < seconds_to_blocks(4.5)
    assert not is_started
    assert not harness.detector.has_utterance


def test_pause_is_backdated_to_the_decay_of_the_last_word():
    harness = TurnDetectorHarness()
    harness.process_pattern(SPEECH)
    harness.process_pattern("##", level_db=-70)
    assert harness.request is None
    harness.process_pattern(".")
    assert harness.submit_transcript("Hello there.") + harness.process_pattern("..") == []
    assert harness.process_pattern(".") == [UtteranceEnded("Hello there.", pytest.approx(6 * 0.032))]
