import asyncio

import numpy as np
import pytest
import soundfile

from roomside.audio.interfaces import INPUT_SAMPLE_RATE, OUTPUT_SAMPLE_RATE
from roomside.audio.transports.audio_file import AudioFileError
from roomside.audio.transports.wav_file import WavTransport
from tests.support.audio_callbacks import (
    FakeAudioCallbacks,
    create_tone,
    measure_active_seconds,
)
from tests.support.satellite import run_in_background, wait_until_async


def test_bad_paths_raise_at_construction(tmp_path):
    (tmp_path / "text.wav").write_text("not sound")
    soundfile.write(tmp_path / "empty.wav", np.zeros(0), 16_000)
    soundfile.write(tmp_path / "long.wav", np.zeros(601 * 1000), 1000)
    soundfile.write(tmp_path / "slow.wav", np.zeros(10), 1)
    for name, cause in [
        ("absent.wav", "No such file"),
        ("text.wav", "as audio"),
        ("empty.wav", "no audio"),
        ("slow.wav", "1 Hz"),
        ("long.wav", "longer than 10 minutes"),
    ]:
        with pytest.raises(AudioFileError, match=f"{name}.*{cause}"):
            WavTransport(tmp_path / name, None)
    for name, cause in [("absent/out.wav", "directory"), ("out.txt", "suffix")]:
        with pytest.raises(AudioFileError, match=f"{name}.*{cause}"):
            WavTransport(None, tmp_path / name)


async def test_source_is_pushed_whole_and_throttled_by_the_backlog(tmp_path):
    soundfile.write(tmp_path / "in.wav", create_tone(440, 30), INPUT_SAMPLE_RATE)
    callbacks, transport, processed_seconds = FakeAudioCallbacks(), WavTransport(tmp_path / "in.wav", None), 2
    transport.get_backlog_seconds = lambda: len(callbacks.captured) / INPUT_SAMPLE_RATE - processed_seconds
    async with run_in_background(transport.run(callbacks)):
        await asyncio.sleep(0.1)
        assert len(callbacks.captured) < 3 * INPUT_SAMPLE_RATE
        processed_seconds = 1000
        await transport.wait_until_source_consumed()
    assert measure_active_seconds(callbacks.captured) == 30
    assert not callbacks.captured[-3 * INPUT_SAMPLE_RATE :].any()


async def test_sink_keeps_pauses_and_omits_underruns(tmp_path):
    callbacks, word = FakeAudioCallbacks(), create_tone(600, 1, OUTPUT_SAMPLE_RATE)
    sentence = np.concatenate([word, np.zeros(OUTPUT_SAMPLE_RATE // 4, np.int16), word])
    async with run_in_background(WavTransport(None, tmp_path / "out.wav").run(callbacks)):
        for _ in range(2):
            await asyncio.sleep(0.1)
            callbacks.queue_audio(sentence)
            await wait_until_async(lambda: not len(callbacks.pending))
    written, rate = soundfile.read(tmp_path / "out.wav", dtype="int16")
    assert rate == OUTPUT_SAMPLE_RATE
    assert np.array_equal(written, np.tile(sentence, 2))


async def test_existing_sink_is_untouched_without_a_reply(tmp_path):
    (tmp_path / "out.wav").write_text("older")
    async with run_in_background(WavTransport(None, tmp_path / "out.wav").run(FakeAudioCallbacks())):
        await asyncio.sleep(0.05)
    assert (tmp_path / "out.wav").read_text() == "older"


async def test_audio_is_drained_without_files():
    callbacks = FakeAudioCallbacks()
    callbacks.queue_tone(600, 0.2)
    async with run_in_background(WavTransport(None, None).run(callbacks)):
        await wait_until_async(lambda: not len(callbacks.pending))
    assert not len(callbacks.captured)
