"""Real PyAudio on the virtual card."""

import subprocess
import sys

import numpy as np
import pytest

from tests.support.audio_callbacks import create_tone
from tests.support.raw_cards import RawCards
from tests.support.sound_card_process import SoundCardProcess
from tests.support.tools import wait_until


@pytest.fixture
def raw_cards(sound_card, tmp_path):
    return RawCards(sound_card, tmp_path / "cards")


def test_default_device_captures_plays_and_survives_a_sound_server_restart(sound_card):
    with SoundCardProcess(sound_card) as process:
        assert process.send_command()["issue"] is None
        process.assert_captures_tone(440)
        sound_card.kill_server()
        process.wait_for_health_issue("microphone")
        sound_card.start_server()
        process.assert_captures_tone(600)
        process.assert_plays_tone(880)
        process.wait_until_healthy()


def test_missing_card_drains_playback_and_is_opened_when_it_appears(sound_card):
    sound_card.kill_server()
    with SoundCardProcess(sound_card) as process:
        assert "no microphone named 'default'" in process.send_command(tone_hz=500)["issue"]
        wait_until(lambda: not process.send_command()["pending_count"], "the reply to run out")
        sound_card.start_server()
        process.assert_captures_tone(440)


@pytest.mark.parametrize(("rate", "channels"), [(48_000, 2), (44_100, 4), (11_025, 1)])
def test_raw_card_with_one_configuration_captures_and_plays(sound_card, raw_cards, rate, channels):
    raw_cards.plug_card(1, "Jabra Speak", rate=rate, channels=channels)
    with SoundCardProcess(sound_card, raw_cards.env, input="jabra", output="hw:1") as process:
        process.assert_captures_tone(440)
        process.assert_plays_tone(880)


def test_replugged_microphone_is_found_under_a_new_card_index(sound_card, raw_cards):
    raw_cards.plug_card(0, "Headphones", "loudspeaker", 44_100)
    raw_cards.plug_card(1, "Snowball", "microphone")
    with SoundCardProcess(
        sound_card, raw_cards.env, input="Snowball: USB Audio", output="hw:CARD=Headphones,DEV=0"
    ) as process:
        process.assert_captures_tone(440)
        raw_cards.unplug_card(1)
        process.wait_for_health_issue("no microphone named 'Snowball: USB Audio'")
        process.assert_plays_tone(880)
        raw_cards.plug_card(1, "Webcam", "microphone")
        raw_cards.plug_card(3, "Snowball", "microphone", 32_000, 1)
        process.assert_captures_tone(600)
        process.wait_until_healthy()


def test_stalled_or_all_zero_microphone_is_reported(sound_card, raw_cards):
    raw_cards.plug_card(1, "Snowball", "microphone")
    with SoundCardProcess(
        sound_card, raw_cards.env, input="Snowball", dead_microphone_timeout_seconds=0.5
    ) as process:
        process.wait_for_health_issue("only zeros")
        raw_cards.set_stalled(1)
        process.wait_for_health_issue("stopped streaming audio")
        raw_cards.set_stalled(1, False)
        process.assert_captures_tone(440)


def test_keepalive_tone_replaces_digital_silence(sound_card):
    with SoundCardProcess(sound_card) as process, sound_card.record_audio() as recording:
        wait_until(lambda: recording.seconds > 1, "a second of idling")
        idle = recording.speaker[:16_000]
        process.assert_plays_tone(880)
    assert np.abs(idle).max() <= 32
    assert (np.abs(idle).reshape(10, -1).max(axis=1) >= 12).sum() >= 5


def test_mute_stops_capture_but_not_playback(sound_card):
    with SoundCardProcess(sound_card) as process:
        rendered_count = process.send_command(muted=True)["rendered_count"]
        wait_until(
            lambda: process.send_command()["rendered_count"] > rendered_count + 1600,
            "a block in progress to end",
        )
        captured_count = process.send_command()["captured_count"]
        process.assert_plays_tone(880)
        assert process.send_command(muted=False)["captured_count"] <= captured_count + 512
        process.assert_captures_tone(440)


def test_missing_loudspeaker_is_reported_until_it_is_plugged_in(sound_card, raw_cards):
    with SoundCardProcess(sound_card, raw_cards.env, input="Snowball", output="Jabra") as process:
        state = process.send_command()
        assert not state["has_loudspeaker"]
        assert "no microphone named 'Snowball'" in state["issue"]
        assert "no loudspeaker named 'Jabra'" in state["issue"]
        raw_cards.plug_card(0, "Jabra", "loudspeaker")
        wait_until(lambda: process.send_command()["has_loudspeaker"], "the loudspeaker")


@pytest.mark.parametrize(
    "settings",
    [
        {"input": "Array"},
        {"input": "Array", "input_channel": 2},
        {"input": "stereo_microphone", "input_channel": 2},
    ],
    ids=["raw card, auto", "raw card", "PCM"],
)
def test_signal_on_the_second_channel_is_captured(sound_card, raw_cards, settings):
    sound_card.add_second_channel_microphone()
    raw_cards.plug_card(1, "Array", "stereo_microphone")
    with SoundCardProcess(sound_card, raw_cards.env, **settings) as process:
        process.assert_captures_tone(440)
        wait_until(lambda: process.send_command()["captured_peak"] > 7000, "the tone at its full level")


def test_channel_probe_finds_the_second_channel(sound_card, raw_cards):
    sound_card.add_second_channel_microphone()
    raw_cards.plug_card(1, "Array", "stereo_microphone")
    bursts = np.tile(np.pad(create_tone(440, 0.3), (0, 4800)), 100)
    with SoundCardProcess(sound_card, raw_cards.env, input="Array", input_channel=3) as process:
        assert "has 2 channels, but input channel 3" in process.send_command()["issue"]
        sound_card.play_audio(bursts, wait=False)
        assert process.send_command(find_channel=True)["channel"] == 2


def test_cards_with_one_name_are_selected_by_id(sound_card, raw_cards):
    sound_card.add_second_channel_microphone()
    raw_cards.plug_card(1, "Mic", "stereo_microphone", card_id="Mic")
    raw_cards.plug_card(2, "Mic", "microphone", card_id="Mic_1")
    with SoundCardProcess(sound_card, raw_cards.env, input="Mic: USB Audio") as process:
        assert "use one of 'hw:CARD=Mic,DEV=0', 'hw:CARD=Mic_1,DEV=0'" in process.send_command()["issue"]
    # Only the second card has a signal on channel 1.
    with SoundCardProcess(sound_card, raw_cards.env, input="hw:CARD=Mic_1,DEV=0", input_channel=1) as process:
        process.assert_captures_tone(440)


def test_plughw_opens_a_format_that_portaudio_lacks(sound_card, raw_cards):
    raw_cards.plug_card(1, "Codec", "microphone", sample_format="S24_LE")
    with SoundCardProcess(sound_card, raw_cards.env, input="hw:1,0") as process:
        assert "will not open" in process.send_command()["issue"]
    with SoundCardProcess(sound_card, raw_cards.env, input="plughw:1,0") as process:
        process.assert_captures_tone(440)


@pytest.mark.parametrize("sample_format", ["S24_3LE", "S32_LE"])
def test_dead_microphone_is_reported_despite_dither(sound_card, raw_cards, sample_format):
    raw_cards.plug_card(1, "I2S", "microphone", sample_format=sample_format)
    with SoundCardProcess(
        sound_card, raw_cards.env, input="I2S", dead_microphone_timeout_seconds=0.3
    ) as process:
        process.wait_for_health_issue("only zeros")
        assert process.send_command()["captured_peak"] < 3


def test_plug_pcm_is_opened_at_its_native_rate(sound_card):
    """ALSA's linear converter would otherwise decimate with no anti-aliasing filter."""
    sound_card.add_alsa_config(
        "pcm.converted { type plug  rate_converter linear"
        "  slave { pcm default  rate 48000  channels 1  format S16_LE } }\n"
    )
    program = """
from roomside.audio.device.discovery import PortAudioSession, select_device
with PortAudioSession() as session:
    for role in ("microphone", "loudspeaker"):
        for name in ("converted", "default"):
            device = select_device(session.devices, name, role)
            print(session.open_stream(device, role, 16_000, 1, lambda *_: (None, 0))[1])
"""
    output = subprocess.check_output([sys.executable, "-c", program], env=sound_card.env, text=True)
    assert output.split() == ["48000", "16000"] * 2
