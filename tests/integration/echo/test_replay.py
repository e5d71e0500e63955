"""`roomside replay` with the real models, and `roomside doctor --record` on the virtual card."""

import json
import stat
import sys

import numpy as np
import pytest
import soundfile
from scipy.signal import correlate

from roomside.audio.aec import BLOCK_SAMPLES
from roomside.daemon.config.schema import Config
from roomside.daemon.replay import replay_file
from tests.support.acoustics import SAMPLE_RATE, Acoustics, RoomSimulator
from tests.support.acoustics_live import LiveRoom
from tests.support.acoustics_offline import create_reply_audio
from tests.support.daemon import run_roomside
from tests.support.speech import create_silence, synthesize_speech, write_wav

SHORT_RECORDING_MAIN = """
from roomside.daemon.cli import main
from roomside.daemon.doctor import recording
recording.TEST_SENTENCES, recording.TRAILING_SECONDS = ["This is a test."], 0.1
main()
"""


@pytest.fixture
def replay_audio(tmp_path, default_models):
    async def replay_audio(frames, **config):
        soundfile.write(tmp_path / "room.wav", frames, SAMPLE_RATE)
        events = replay_file(tmp_path / "room.wav", Config(**config), default_models[0])
        return [event async for event in events]

    return replay_audio


def join_phrases(*phrases):
    """A string is spoken, and a number is that many seconds of silence."""
    parts = [synthesize_speech(each) if isinstance(each, str) else create_silence(each) for each in phrases]
    pcm = np.concatenate(parts)
    return pcm + np.random.default_rng(0).integers(-20, 21, len(pcm)).astype(np.int16)


def simulate_barge_in(text, acoustics=None):
    """Return 9 s of capture and render, in which the talker starts at 5 s."""
    render = create_reply_audio(9)
    simulator = RoomSimulator(acoustics, render)
    before = simulator.capture_audio(render[: 5 * SAMPLE_RATE])
    simulator.add_near_end_speech(synthesize_speech(text, "kristin"))
    return np.column_stack(
        [np.concatenate([before, simulator.capture_audio(render[5 * SAMPLE_RATE :])]), render]
    )


async def test_only_speech_after_the_wake_word_is_reported(replay_audio):
    events = await replay_audio(
        join_phrases(
            1, "The bins go out on Tuesday.", 1, "Hey Jarvis.", 0.6, "What is the weather like today?"
        )
    )
    assert [event.type for event in events] == ["wake", "speech_started", "utterance"]
    assert events[2].text == "What is the weather like today?"


async def test_room_sleeps_again_after_the_wake_window(replay_audio):
    events = await replay_audio(join_phrases(1, "Hey Jarvis.", 7, "The bins go out on Tuesday."))
    assert [event.type for event in events] == ["wake"]


async def test_agent_name_is_the_only_trigger_with_wake_names(replay_audio):
    events = await replay_audio(
        join_phrases(1, "The bins go out on Tuesday.", 2, "Duke what is the weather like today?"),
        wake={"word": "none", "names": True},
        agents={"Duke": {}},
    )
    assert [(event.type, event.text[:4]) for event in events] == [("utterance", "Duke")]


@pytest.mark.parametrize("dc_offset", [0, 1638])
async def test_barge_in_is_reported_with_or_without_a_dc_offset(replay_audio, dc_offset):
    frames = simulate_barge_in("Tell me about the garden instead.")
    frames[:, 0] += dc_offset
    started, utterance = await replay_audio(frames)
    assert started.type == "speech_started"
    assert 5 < started.seconds < 5.5
    assert utterance.text.lower().strip(".") == "tell me about the garden instead"


async def test_quiet_speech_is_recognised_despite_a_dc_offset(replay_audio):
    simulator = RoomSimulator(Acoustics(echo_db=None, talker_db=-56, noise_db=-80))
    lead_in = simulator.capture_audio(create_silence(2))
    simulator.add_near_end_speech(synthesize_speech("Turn on the kitchen light."))
    capture = np.concatenate([lead_in, simulator.capture_audio(create_silence(3))]) + 1638
    events = await replay_audio(capture, wake={"word": "none"})
    assert [event.text.lower().strip(".") for event in events if event.text] == ["turn on the kitchen light"]


def test_command_prints_json_lines_and_names_an_unreadable_file(tmp_path):
    (tmp_path / "roomside.toml").write_text('[wake]\nword = "none"\n')
    path = write_wav(tmp_path / "a.wav", join_phrases(1, "Turn on the kitchen light."))
    result = run_roomside("replay", "--json", "-c", tmp_path / "roomside.toml", tmp_path / "absent.wav", path)
    started, utterance = map(json.loads, result.stdout.splitlines())
    assert started == {"type": "speech_started", "seconds": pytest.approx(1.2, abs=0.2), "file": str(path)}
    assert (utterance["type"], utterance["text"].lower().strip(".")) == (
        "utterance",
        "turn on the kitchen light",
    )
    assert result.returncode == 1
    assert "absent.wav: No such file" in result.stderr


def test_doctor_records_a_private_file_in_which_the_echo_follows_the_playback(sound_card, tmp_path):
    (tmp_path / "roomside.toml").write_text("")
    with LiveRoom(sound_card):
        arguments = ("doctor", "--record", tmp_path / "room.flac", "-c", tmp_path / "roomside.toml")
        result = run_roomside(
            "-c", SHORT_RECORDING_MAIN, *arguments, env=sound_card.env, command=sys.executable
        )
    assert result.returncode == 0, result.stderr
    assert "will now record" in result.stdout + result.stderr
    assert stat.S_IMODE((tmp_path / "room.flac").stat().st_mode) == 0o600
    frames, sample_rate = soundfile.read(tmp_path / "room.flac")
    assert (sample_rate, frames.shape[1]) == (SAMPLE_RATE, 2)
    delay_samples = np.abs(correlate(frames[:, 0], frames[:, 1])).argmax() - len(frames) + 1
    assert BLOCK_SAMPLES < delay_samples < 0.8 * SAMPLE_RATE
