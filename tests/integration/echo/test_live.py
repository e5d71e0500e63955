"""The real daemon on the virtual sound card, with its loudspeaker returning to its microphone."""

import numpy as np
from scipy.signal import correlate

from tests.support.acoustics import SAMPLE_RATE, Acoustics, measure_level_db
from tests.support.acoustics_live import LiveRoom
from tests.support.acoustics_offline import REPLY_TEXT, create_reply_audio
from tests.support.daemon import Daemon
from tests.support.speech import synthesize_speech
from tests.support.tools import wait_until


def test_live_room_returns_the_echo_and_locates_the_talker(sound_card):
    noise = np.random.default_rng(0).normal(0, 3000, SAMPLE_RATE).astype(np.int16)
    with LiveRoom(sound_card, Acoustics(delay_ms=200)) as room:
        sound_card.play_audio(noise, device="speaker")
        room.wait_for_silence(1.5)
        capture, render = room.recording.read_from(0)
        assert correlate(capture * 1.0, render * 1.0).argmax() - len(render) > 0.2 * SAMPLE_RATE
        start = room.play_near_end_speech(noise)
        room.wait_for_position(start + 2 * SAMPLE_RATE)
        capture = room.recording.room
    assert (
        measure_level_db(capture[start : start + SAMPLE_RATE])
        > measure_level_db(capture[start - SAMPLE_RATE // 4 : start]) + 15
    )


def test_daemon_ignores_its_echo_until_barge_in(sound_card, letta, tmp_path):
    agent = letta.create_agent()
    agent.script.queue_replies("Hey Jarvis is my name. Say stop, or say yes. " + REPLY_TEXT * 20)
    settings = {"letta": agent.settings, "wake": {"word": "none"}}
    with (
        LiveRoom(sound_card, voice=create_reply_audio()) as room,
        Daemon(tmp_path, env=sound_card.env, **settings) as daemon,
    ):
        wait_until(sound_card.is_microphone_open, "the microphone")
        room.wait_for_playback(0)
        room.wait_for_silence(1, timeout_seconds=30)
        assert not agent.script.requests, "the ready earcon started a turn"
        request_position = room.play_near_end_speech(synthesize_speech("Tell me about the weather."))
        room.wait_for_position(room.wait_for_playback(request_position) + 6 * SAMPLE_RATE)
        assert len(agent.script.requests) == 1
        room.play_near_end_speech(synthesize_speech("Tell me about the garden instead.", "kristin"))
        assert daemon.wait_for_turns(1)[0]["outcome"] == "interrupted"
