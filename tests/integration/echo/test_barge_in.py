"""The real input chain in the room simulator. Time is simulated, so the machine's speed has no effect."""

import numpy as np
import pytest

from roomside.audio.enums import Earcon, ListeningMode
from roomside.audio.input.events import SpeechStarted, WakeWordDetected
from roomside.daemon.intents.classifier import Intent, classify_intent
from roomside.daemon.intents.phrases import Phrases, split_words
from tests.support.acoustics import Acoustics, create_impulse_response, synthesize_cough
from tests.support.acoustics_offline import OfflineRoom, create_barge_in_transcribe, create_reply_audio
from tests.support.speech import synthesize_speech

ROOMS = {
    "ordinary": Acoustics(),
    "half a second of lag": Acoustics(
        delay_ms=500, drift_ppm=100, speaker_response=create_impulse_response(2)
    ),
    "very loud": Acoustics(
        echo_db=20, talker_db=-40, drive=2, speaker_response=create_impulse_response(3, 0.7)
    ),
    "headphones": Acoustics(echo_db=None),
    "speakerphone": Acoustics(echo_db=-25, drive=20),
}


@pytest.fixture
def transcribe(default_models):
    return default_models[0].transcribe_blocking


def create_room_after_ready_earcon(acoustics=None, **options):
    room = OfflineRoom(acoustics, **options)
    room.play_earcon(Earcon.READY)
    assert room.advance_time(2.5) == []
    return room


def classify_text(text):
    return classify_intent(Phrases().remove_fillers(split_words(text)), Phrases())


def get_event_types(events):
    return [type(event) for _, event in events]


@pytest.mark.parametrize("acoustics", ROOMS.values(), ids=ROOMS)
def test_first_reply_without_an_earcon_plays_until_barge_in(acoustics):
    room = OfflineRoom(acoustics)
    room.pending_reply = create_reply_audio()
    assert room.advance_time(7) == []
    room.simulator.add_near_end_speech(synthesize_speech("What about tomorrow?"))
    assert get_event_types(room.advance_time(0.5)) == [SpeechStarted]


def test_first_replies_shorter_than_the_delay_are_not_near_end():
    room = OfflineRoom(Acoustics(delay_ms=500, speaker_response=create_impulse_response(4, 0.6, direct_db=0)))
    for text in ("Yes.", "No.", "Done.", "It is six o'clock."):
        assert room.play_reply(synthesize_speech(text, "assistant")) == []


def test_barge_in_transcript_has_its_first_word_and_no_echo(transcribe):
    room = create_room_after_ready_earcon(transcribe=transcribe)
    room.pending_reply = create_reply_audio()
    room.advance_time(2)
    room.simulator.add_near_end_speech(synthesize_speech("Tell me about the garden instead.", "kristin"))
    room.advance_time(3.5)
    assert [text.lower().strip(".") for text in room.harness.texts] == ["tell me about the garden instead"]


def test_delay_jumps_and_volume_changes_are_not_near_end():
    room = create_room_after_ready_earcon()
    room.pending_reply = create_reply_audio()
    for shift_ms in (20, -10, 1, 80, -64):
        assert room.advance_time(1.5) == []
        room.simulator.shift_delay(shift_ms)
    for factor in (2, 0.3):
        assert room.advance_time(1.5) == []
        room.simulator.echo_gain *= factor
    assert room.advance_time(2) == []
    assert room.canceller.stats.erle_db > 20


@pytest.mark.parametrize("seed", range(6))
def test_delay_jumps_before_convergence_are_not_near_end(seed):
    rng = np.random.default_rng(seed)
    room = OfflineRoom(Acoustics(delay_ms=160, speaker_response=create_impulse_response(seed)))
    room.pending_reply = np.roll(create_reply_audio(), -seed * 16_000)
    for shift_ms in rng.choice([20, 40, -20, 80, 100, -40], 3):
        assert room.advance_time(rng.uniform(0.25, 0.8)) == []
        room.simulator.shift_delay(shift_ms)
    assert room.advance_time(1.2) == []


@pytest.mark.parametrize("seed", [51, 221], ids=["in a pause", "first matched badly"])
def test_ambiguous_delay_jump_is_not_near_end(seed):
    rng = np.random.default_rng(seed)
    room = OfflineRoom(
        Acoustics(seed=seed, delay_ms=rng.uniform(140, 300), speaker_response=create_impulse_response(seed))
    )

    def shift_delay_randomly(count, duration_seconds):
        for seconds in np.diff([0, *np.sort(rng.uniform(0, duration_seconds, count))]):
            room.advance_time(seconds)
            room.simulator.shift_delay(rng.choice([20, 40, -20, -40, 80, 100, -80]))

    room.play_earcon(Earcon.READY)
    shift_delay_randomly(seed % 3, 1.5)
    room.advance_time(4 - room.seconds)
    sentences = [
        synthesize_speech(text, "assistant") for text in ("Hey Jarvis is my name.", "Say stop, or say yes.")
    ]
    room.pending_reply = (np.concatenate(sentences) * 1.9).astype(np.int16)
    shift_delay_randomly(seed % 4, 6)
    room.advance_time(1.5)
    assert room.harness.events == []


def test_filter_reconverges_after_an_echo_path_change():
    room = create_room_after_ready_earcon()
    room.play_reply(create_reply_audio(3))
    room.simulator.impulse_response = create_impulse_response(7)
    room.simulator.shift_delay(3)
    room.play_reply(create_reply_audio(6))
    assert room.play_reply(create_reply_audio(4)) == []
    assert room.canceller.stats.erle_db > 20


def test_continual_delay_jumps_start_no_speech():
    room = OfflineRoom(Acoustics(delay_ms=200))
    room.pending_reply, events = create_reply_audio(), []
    for shift_ms in np.random.default_rng(0).uniform(10, 25, 70) * np.resize([1, -1], 70):
        room.simulator.shift_delay(shift_ms)
        events += room.advance_time(0.1)
    assert events == []


def test_cancellation_failure_is_reported_and_starts_no_speech():
    """The loudspeaker plays other speech than the render signal, which no detector can tell from a talker."""
    room = OfflineRoom(Acoustics(echo_db=None, talker_db=-24))
    room.simulator.add_near_end_speech(create_reply_audio(12)[3 * 16_000 :])
    render = create_reply_audio(16.384).reshape(-1, 2 * 4096)

    def play_chunks(chunks):
        process_audio, capture_audio = room.harness.process_audio, room.simulator.capture_audio
        return [event for chunk in chunks for event in process_audio(capture_audio(chunk), chunk, True)]

    play_chunks(render[:10])
    assert "cannot be cancelled" in room.canceller.get_health_issue()[0]
    assert SpeechStarted() not in play_chunks(render[10:16])
    play_chunks(render[16:])
    assert room.canceller.get_health_issue() is None


@pytest.mark.parametrize("has_ready_earcon", [False, True])
def test_wake_word_is_detected_from_the_user_but_not_from_echo(has_ready_earcon):
    room = (
        create_room_after_ready_earcon(wake_word="hey_jarvis")
        if has_ready_earcon
        else OfflineRoom(wake_word="hey_jarvis")
    )
    wake_phrase = synthesize_speech("Hey Jarvis.", "kristin")
    room.simulator.add_near_end_speech(wake_phrase)
    assert WakeWordDetected in get_event_types(room.advance_time(3))
    room.harness.recognition.set_listening_mode(ListeningMode.OPEN)
    assert (
        room.play_reply(
            np.concatenate(
                [
                    wake_phrase,
                    synthesize_speech("Stop. Yes.", "assistant"),
                    wake_phrase,
                    create_reply_audio(2),
                ]
            )
        )
        == []
    )
    room.pending_reply = create_reply_audio()
    room.advance_time(1)
    room.simulator.add_near_end_speech(wake_phrase)
    assert WakeWordDetected in get_event_types(room.advance_time(2))


@pytest.mark.parametrize("earcon", Earcon)
def test_earcon_echo_is_not_near_end(earcon):
    for seed in range(40 if earcon in (Earcon.READY, Earcon.ERROR) else 8):
        rng = np.random.default_rng(seed)
        room = OfflineRoom(
            Acoustics(
                seed=seed, delay_ms=rng.uniform(20, 500), speaker_response=create_impulse_response(seed)
            ),
            voice=create_reply_audio(3),
        )
        room.play_earcon(earcon)
        assert room.advance_time(2.2) == [], seed


@pytest.mark.parametrize("acoustics", ROOMS.values(), ids=ROOMS)
def test_word_is_recognised_over_an_alarm(acoustics, transcribe):
    room = create_room_after_ready_earcon(acoustics, transcribe=transcribe)
    room.play_earcon(Earcon.ALARM)
    room.advance_time(0.2)
    room.simulator.add_near_end_speech(synthesize_speech("Stop.", "kristin"))
    room.advance_time(2.5)
    assert [classify_text(text) for text in room.harness.texts] == [Intent.STOP]


def test_earcon_over_a_command_adds_no_syllable(transcribe):
    room = create_room_after_ready_earcon(transcribe=transcribe)
    room.play_earcon(Earcon.WAKE)
    room.simulator.add_near_end_speech(synthesize_speech("Turn on the kitchen light."))
    room.advance_time(3)
    assert [text.lower().strip(".") for text in room.harness.texts] == ["turn on the kitchen light"]


def test_reply_resumes_after_coughs_and_fillers(default_models):
    room = create_room_after_ready_earcon(transcribe=create_barge_in_transcribe(default_models[0]))
    room.pending_reply = create_reply_audio()
    for pcm in (synthesize_cough(0), synthesize_cough(1), synthesize_speech("Hmm.")):
        room.advance_time(1)
        room.simulator.add_near_end_speech(pcm)
        room.advance_time(2.2)
        assert not room.is_paused
    assert [text for text in room.harness.texts if classify_text(text) is not Intent.NONE] == []
