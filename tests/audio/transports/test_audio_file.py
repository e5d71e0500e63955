import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile

from roomside.audio.interfaces import INPUT_SAMPLE_RATE
from roomside.audio.transports.audio_file import AudioFileError, read_audio_file
from tests.support.audio_callbacks import create_tone, measure_peak_frequency

BURSTS = np.tile(np.pad(create_tone(440, 0.3), (0, 4800)), 3)
"""Stands for speech, which also alternates with pauses."""
NOISE = np.random.default_rng(0).normal(0, 8000, len(BURSTS)).clip(-32768, 32767).astype(np.int16)


@pytest.mark.parametrize(
    ("name", "subtype", "rate", "channels"),
    [
        ("a.wav", "PCM_16", 16_000, 1),
        ("a.wav", "PCM_U8", 8_000, 1),
        ("a.wav", "FLOAT", 44_100, 2),
        ("a.flac", "PCM_24", 96_000, 6),
        ("a.ogg", "VORBIS", 48_000, 2),
    ],
)
def test_any_format_decodes_to_mono_at_the_input_rate(tmp_path, name, subtype, rate, channels):
    soundfile.write(
        tmp_path / name, np.tile(create_tone(440, 1, rate)[:, None] / 32768, channels), rate, subtype
    )
    pcm = read_audio_file(tmp_path / name)
    assert (len(pcm), measure_peak_frequency(pcm)) == (INPUT_SAMPLE_RATE, 440)
    assert np.abs(pcm[1000:-1000]).max() == pytest.approx(8000, rel=0.1)


def test_pipe_is_read_to_its_end(tmp_path):
    soundfile.write(tmp_path / "a.wav", create_tone(440, 3), INPUT_SAMPLE_RATE)
    with subprocess.Popen(["cat", tmp_path / "a.wav"], stdout=subprocess.PIPE) as source:
        assert np.array_equal(read_audio_file(Path(f"/dev/fd/{source.stdout.fileno()}")), create_tone(440, 3))


@pytest.mark.parametrize(
    "channels",
    [(BURSTS, -BURSTS), (BURSTS, NOISE), (NOISE, BURSTS), (0 * BURSTS, BURSTS)],
    ids=["inverted", "noisy right", "noisy left", "silent left"],
)
def test_speech_survives_a_bad_channel(tmp_path, channels):
    soundfile.write(tmp_path / "a.wav", np.column_stack(channels), INPUT_SAMPLE_RATE)
    assert np.array_equal(read_audio_file(tmp_path / "a.wav"), BURSTS)


def test_speech_on_alternating_channels_is_mixed(tmp_path):
    channels = np.pad(BURSTS, (0, len(BURSTS))), np.pad(BURSTS, (len(BURSTS), 0))
    soundfile.write(tmp_path / "a.wav", np.column_stack(channels), INPUT_SAMPLE_RATE)
    assert np.abs(read_audio_file(tmp_path / "a.wav")) == pytest.approx(np.abs(np.tile(BURSTS, 2)) / 2, abs=1)


@pytest.mark.parametrize("riff_size", [0, 36, None])
def test_data_size_of_zero_reads_to_the_end(tmp_path, riff_size):
    soundfile.write(path := tmp_path / "a.wav", BURSTS, INPUT_SAMPLE_RATE)
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, data.index(b"data") + 4, 0)
    if riff_size is not None:
        struct.pack_into("<I", data, 4, riff_size)
    path.write_bytes(data)
    assert np.array_equal(read_audio_file(path), BURSTS)


@pytest.mark.parametrize("full_scale", [1, 2**15, 2**23, 2**31])
def test_floats_in_an_integer_range_are_scaled(tmp_path, full_scale):
    soundfile.write(tmp_path / "a.wav", BURSTS / 32768 * full_scale, INPUT_SAMPLE_RATE, "FLOAT")
    assert np.array_equal(read_audio_file(tmp_path / "a.wav"), BURSTS)


def test_too_many_channels_are_rejected(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros((10, 33)), INPUT_SAMPLE_RATE)
    with pytest.raises(AudioFileError, match="33 channels; the limit is 32"):
        read_audio_file(tmp_path / "a.wav")


@pytest.mark.parametrize(
    ("seconds", "channel_count", "cause"),
    [(601, 1, "10 minutes"), (151, 32, "150 s, the limit for 32 channels")],
)
def test_long_file_is_rejected(tmp_path, seconds, channel_count, cause):
    soundfile.write(tmp_path / "a.wav", np.zeros((seconds * 1000, channel_count), np.int16), 1000)
    with pytest.raises(AudioFileError, match=f"longer than {cause}"):
        read_audio_file(tmp_path / "a.wav")


def test_flac_of_unknown_length_is_read_to_its_end(tmp_path):
    """An encoder that writes to a pipe leaves the sample count at 0."""
    soundfile.write(path := tmp_path / "a.flac", BURSTS, INPUT_SAMPLE_RATE)
    path.write_bytes((data := path.read_bytes())[:22] + bytes(4) + data[26:])
    assert np.array_equal(read_audio_file(path), BURSTS)
