import asyncio
import json
import os
import re
import shutil

import numpy as np
import onnxruntime
import pytest
from piper_tts import PiperConfig, PiperVoice, SynthesisConfig

from roomside.audio.interfaces import OUTPUT_SAMPLE_RATE, SpeechError
from roomside.audio.output.speech_handle import SpeechHandle
from roomside.audio.tts import engine, load_synthesizer
from roomside.audio.tts.engine import StreamingPiperVoice
from roomside.audio.tts.scheduler import buffered_seconds
from roomside.audio.tts.settings import TtsSettings
from roomside.audio.tts.split_graph import split_voice_graph
from roomside.audio.tts.voices import DEFAULT_VOICES, get_model_file, prepare_voice
from tests.support.speech import VOICES
from tests.support.speech_output import open_speech_output, synthesize_audio, transcribe_output

SENTENCE = "It is sunny today, with a light breeze coming from the west."


@pytest.fixture(scope="module")
def synthesizer():
    return load_synthesizer(TtsSettings(), "en", [VOICES["john"]])


def test_chunks_equal_stock_piper_output(tmp_path, monkeypatch):
    model = get_model_file(DEFAULT_VOICES["en"])
    split_voice_graph(model, tmp_path, quantize=False)
    monkeypatch.setattr(engine, "prepare_voice", lambda voice: tmp_path)
    streaming_voice = StreamingPiperVoice(DEFAULT_VOICES["en"])
    config = PiperConfig.from_dict(json.loads(model.with_suffix(".onnx.json").read_text()))
    stock = PiperVoice(onnxruntime.InferenceSession(model), config)
    deterministic_config = SynthesisConfig(noise_scale=0, noise_w_scale=0, normalize_audio=False)
    for text in ("No.", SENTENCE, f"{SENTENCE[:-1]} and {SENTENCE}"):
        (whole,) = stock.synthesize(text, deterministic_config)
        chunks = list(streaming_voice.generate_waveform(text, is_deterministic=True))
        assert np.abs(np.concatenate(chunks) - whole.audio_float_array).max() < 0.01
        assert len(chunks[0]) < 0.4 * config.sample_rate


async def test_markdown_reply_is_intelligible(synthesizer, default_models):
    async with open_speech_output(synthesizer) as harness:
        pcm = await harness.play_speech(
            "**Dr. Smith** paid `$4.50` for [the tickets](https://a.example/b) 🎉"
        )
    words = await transcribe_output(default_models[0], pcm)
    assert re.search(r"smith .*(50|fifty) .*ticket\w*$", words)
    assert 0.4 < np.abs(pcm / 32768).max() < 1


async def test_second_voice_has_its_own_pitch_equal_loudness_and_no_leading_silence(synthesizer):
    def measure_low_band_ratio(pcm):
        return (
            np.abs(np.fft.rfft(pcm))[: len(pcm) * 150 // OUTPUT_SAMPLE_RATE].sum()
            / np.abs(np.fft.rfft(pcm)).sum()
        )

    async with open_speech_output(synthesizer) as harness:
        default_pcm, second_pcm = (
            await harness.play_speech(SENTENCE),
            await harness.play_speech(SpeechHandle(SENTENCE, voice=VOICES["john"])),
        )
    assert measure_low_band_ratio(second_pcm) > 2 * measure_low_band_ratio(default_pcm)
    assert 0.5 < second_pcm.std() / default_pcm.std() < 2
    assert np.abs(second_pcm[: OUTPUT_SAMPLE_RATE // 80]).max() > 100


async def test_speed_setting_shortens_the_audio(synthesizer):
    fast_synthesizer = load_synthesizer(TtsSettings(speed=2), "en")
    assert len(await synthesize_audio(fast_synthesizer, SENTENCE)) < 0.85 * len(
        await synthesize_audio(synthesizer, SENTENCE)
    )


async def test_first_chunk_has_priority_over_other_rooms_look_ahead(synthesizer):
    order = []

    async def run_room(name, text, lead_time):
        buffered_seconds.set(lead_time)
        async for _ in synthesizer.synthesize(text):
            order.append(name)

    await asyncio.gather(
        *(run_room("ahead", "Good morning.", 600) for _ in range(5)), run_room("new", "Yes.", 0)
    )
    assert order.index("new") < 5


async def test_invalid_voice_is_a_health_issue_until_synthesis_succeeds(synthesizer):
    with pytest.raises(SpeechError, match="neither a name"):
        await synthesize_audio(synthesizer, "Hi.", "../nobody")
    assert "nobody" in synthesizer.get_health_issue()[0]
    await synthesize_audio(synthesizer, "Hi.")
    assert "nobody" not in str(synthesizer.get_health_issue())


def test_missing_or_invalid_voice_file_raises(tmp_path, monkeypatch):
    monkeypatch.setenv("ROOMSIDE_MODELS_DIR", str(tmp_path / "models"))
    settings = TtsSettings(voice=str(tmp_path / "mine.onnx"))
    (tmp_path / "mine.onnx").write_text("not a model")
    with pytest.raises(SpeechError, match=r"mine.onnx.json does not exist"):
        load_synthesizer(settings, "en")
    (tmp_path / "mine.onnx.json").write_text("{}")
    with pytest.raises(SpeechError, match=r"cannot use .*mine.onnx as a Piper voice"):
        load_synthesizer(settings, "en")


def test_unknown_speaker_raises():
    with pytest.raises(SpeechError, match="no such speaker"):
        StreamingPiperVoice(f"{DEFAULT_VOICES['en']}#ann")


def test_character_voice_receives_capitals_and_digits(tmp_path, monkeypatch):
    """The default voice's alphabet includes a to z, so it can be configured as a character voice."""
    shutil.copytree(
        prepare_voice(DEFAULT_VOICES["en"]), tmp_path, copy_function=os.symlink, dirs_exist_ok=True
    )
    config = json.loads((tmp_path / "config.json").read_bytes())
    config["phoneme_type"] = "text"
    config["phoneme_id_map"] = {
        key: ids for key, ids in config["phoneme_id_map"].items() if not key.isdigit()
    }
    (tmp_path / "config.json").unlink()
    (tmp_path / "config.json").write_text(json.dumps(config))
    monkeypatch.setattr(engine, "prepare_voice", lambda voice: tmp_path)
    voice = StreamingPiperVoice("character-voice")
    written, spelled = (
        np.concatenate(list(voice.generate_waveform(text, is_deterministic=True)))
        for text in ("TAKE 7.", "take seven.")
    )
    assert np.array_equal(written, spelled)
