"""The real wake word, VAD, echo canceller and Whisper, in a simulated room."""

import numpy as np
import pytest
from scipy.signal import lfilter

from roomside.audio.enums import Earcon, ListeningMode
from roomside.audio.input.blocks import BLOCK_SAMPLES
from roomside.audio.input.events import SpeechIgnored, SpeechStarted, UtteranceEnded, WakeWordDetected
from roomside.audio.input.worker import QUIET_BATCH_BLOCKS
from roomside.audio.interfaces import INPUT_SAMPLE_RATE
from roomside.audio.stt.hallucination_filters import split_words
from tests.support.acoustics import Acoustics
from tests.support.acoustics_offline import OfflineRoom
from tests.support.offline_recognition import OfflineRecognition
from tests.support.speech import create_silence, synthesize_speech

COMMAND = "Turn on the kitchen lights."


def create_kitchen_noise():
    """Low-pass noise with decaying tones, like a fan and dishes."""
    random = np.random.default_rng(0)
    samples = lfilter([0.2], [1, -0.9], random.standard_normal(8 * INPUT_SAMPLE_RATE))
    time = np.arange(3000) / INPUT_SAMPLE_RATE
    for start in random.integers(0, len(samples) - len(time), 25):
        samples[start : start + len(time)] += (
            6 * np.sin(2 * np.pi * random.uniform(1500, 5000) * time) * np.exp(-40 * time)
        )
    return samples


class SpeechScene(OfflineRoom):
    def capture_speech(self, pcm, seconds=2.0):
        """Return the events during `pcm` and the next `seconds`. A wake word triggers the earcon."""
        self.simulator.add_near_end_speech(pcm)
        events = []
        for _ in range(round((len(pcm) / INPUT_SAMPLE_RATE + seconds) / 0.032)):
            for _, event in self.advance_time(0.032):
                events.append(event)
                if isinstance(event, WakeWordDetected):
                    self.play_earcon(Earcon.WAKE)
        return events


@pytest.fixture
def create_room(default_models):
    def create_scene(word="hey_jarvis", **acoustics):
        scene = SpeechScene(
            Acoustics(**acoustics),
            synthesize_speech(COMMAND, "assistant"),
            default_models[0].transcribe_blocking,
            word,
        )
        scene.play_earcon(Earcon.READY)
        scene.advance_time(2.5)
        return scene

    return create_scene


def get_types(events):
    return [type(event) for event in events]


def synthesize_wake_word(voice="john"):
    pcm = synthesize_speech("Hey Jarvis.", voice)
    return pcm[: np.flatnonzero(np.abs(pcm) > 300)[-1]]


@pytest.mark.parametrize("gap", [0, 0.3, 3])
def test_wake_word_and_command_are_one_utterance_at_any_gap(create_room, gap):
    events = create_room().capture_speech(
        np.concatenate([synthesize_wake_word(), create_silence(gap), synthesize_speech(COMMAND)])
    )
    assert get_types(events) == [WakeWordDetected, SpeechStarted, UtteranceEnded]
    assert split_words(events[2].text) == split_words(COMMAND)
    assert not events[2].over_playback


def test_wake_word_and_short_command_without_a_gap(create_room):
    room = create_room()
    room.capture_speech(np.concatenate([synthesize_wake_word(), synthesize_speech("Stop.")]))
    assert [split_words(text) for text in room.harness.texts] == [["stop"]]


@pytest.mark.parametrize(
    "noise", [{}, {"noise": create_kitchen_noise(), "noise_db": -48}], ids=["silence", "kitchen"]
)
def test_wake_word_alone_yields_no_text(create_room, noise):
    room = create_room(**noise)
    assert WakeWordDetected in get_types(room.capture_speech(synthesize_wake_word(), seconds=6))
    assert room.harness.texts == []


def test_wake_mode_transcribes_nothing(create_room):
    room = create_room()
    assert room.capture_speech(synthesize_speech(COMMAND)) == []
    assert room.harness.job_count == 0


def test_muted_mode_ignores_the_wake_word(create_room):
    room = create_room()
    room.harness.recognition.set_listening_mode(ListeningMode.MUTED)
    assert room.capture_speech(synthesize_wake_word()) == []


@pytest.mark.parametrize("word", ["stop", "yes", "no"])
def test_single_word_is_transcribed(create_room, word):
    room = create_room("none")
    room.capture_speech(synthesize_speech(f"{word.title()}.", "kristin"), seconds=1)
    assert [split_words(text) for text in room.harness.texts] == [[word]]


def test_low_gain_microphone_is_transcribed(create_room):
    room = create_room("none", talker_db=-55, noise_db=-80)
    room.capture_speech(synthesize_speech(COMMAND))
    assert [split_words(text) for text in room.harness.texts] == [split_words(COMMAND)]


def test_utterance_ends_in_kitchen_noise(create_room):
    room = create_room("none", noise=create_kitchen_noise(), noise_db=-48)
    assert get_types(room.capture_speech(synthesize_speech(COMMAND), seconds=1.5)) == [
        SpeechStarted,
        UtteranceEnded,
    ]
    assert "lights" in split_words(room.harness.texts[0])


def test_pause_in_an_incomplete_sentence_does_not_end_the_utterance(create_room):
    room = create_room("none")
    room.capture_speech(
        np.concatenate(
            [
                synthesize_speech("Turn on the lights and,"),
                create_silence(0.6),
                synthesize_speech("close the door."),
            ]
        )
    )
    (text,) = room.harness.texts
    assert split_words(text)[:2] + split_words(text)[-2:] == ["turn", "on", "the", "door"]


def test_wake_word_in_open_mode_restarts_the_utterance(create_room):
    room = create_room()
    room.harness.recognition.set_listening_mode(ListeningMode.OPEN)
    events = room.capture_speech(np.concatenate([synthesize_wake_word(), synthesize_speech(COMMAND)]))
    assert get_types(events) == [SpeechStarted, WakeWordDetected, SpeechStarted, UtteranceEnded]
    assert split_words(events[-1].text) == split_words(COMMAND)


def test_wake_word_is_ignored_in_echo_and_detected_in_double_talk(create_room):
    room = create_room()
    room.harness.recognition.set_listening_mode(ListeningMode.OPEN)
    reply = synthesize_speech(
        "The weather tomorrow will be bright and cold, with a light wind from the north.", "assistant"
    )
    assert (
        room.play_reply(
            np.concatenate(
                [
                    reply,
                    synthesize_wake_word(),
                    create_silence(0.2),
                    synthesize_speech("Stop."),
                    synthesize_speech("Yes."),
                ]
            )
        )
        == []
    )
    room.pending_reply = reply
    room.advance_time(1)
    assert WakeWordDetected in get_types(room.capture_speech(synthesize_wake_word()))


@pytest.mark.parametrize(("after", "over_playback"), [(-0.6, True), (0.3, False)])
def test_over_playback_is_set_only_if_speech_starts_before_playback_ends(create_room, after, over_playback):
    room = create_room("none")
    room.pending_reply = question = synthesize_speech(
        "Shall I delete all of the files in that folder?", "assistant"
    )
    room.advance_time(len(question) / INPUT_SAMPLE_RATE + room.simulator.acoustics.delay_ms / 1000 + after)
    ended = room.capture_speech(synthesize_speech("Yes.", "kristin"), 1)[-1]
    assert (split_words(ended.text), ended.over_playback) == (["yes"], over_playback)


def test_nearer_room_reports_a_higher_wake_level(create_room):
    near, far = (
        create_room(talker_db=level).capture_speech(synthesize_wake_word(), 1)[0].level_db
        for level in (-28, -40)
    )
    assert near > far + 8


def test_nearer_room_reports_a_higher_utterance_level(create_room):
    rooms = (create_room("none", talker_db=level) for level in (-28, -40))
    near, far = (room.capture_speech(synthesize_speech(COMMAND), 1)[-1].level_db for room in rooms)
    assert near == pytest.approx(far + 12, abs=2)


def test_request_over_a_radio_ends_in_time_and_excludes_its_words(create_room):
    radio = synthesize_speech(
        "Markets closed higher today as traders waited for news of the harvest", "kristin"
    )
    room = create_room(noise=radio[1000:-3000], noise_db=Acoustics.talker_db - 15)
    room.advance_time(2)
    request = np.concatenate([synthesize_wake_word(), create_silence(1), synthesize_speech(COMMAND)])
    assert get_types(room.capture_speech(request, 1))[-2:] == [SpeechStarted, UtteranceEnded]
    assert {type(event) for _, event in room.advance_time(11)} == {SpeechIgnored}
    assert list(map(split_words, room.harness.texts)) == [split_words(COMMAND)]


def test_quiet_batching_ends_before_the_wake_word_does():
    harness, word = OfflineRecognition(lambda *_: "", "hey_jarvis"), synthesize_wake_word()
    noise = np.random.default_rng(0).normal(0, 30, 3 * INPUT_SAMPLE_RATE).astype(np.int16)
    harness.process_audio(noise)
    assert harness.recognition.is_quiet
    harness.process_audio(
        word[: -QUIET_BATCH_BLOCKS * BLOCK_SAMPLES] // 8
        + noise[: len(word) - QUIET_BATCH_BLOCKS * BLOCK_SAMPLES]
    )
    assert not harness.recognition.is_quiet
    harness.process_audio(noise)
    assert harness.recognition.is_quiet
