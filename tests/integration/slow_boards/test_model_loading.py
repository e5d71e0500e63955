"""Model selection with the real measurement and the real models."""

import asyncio
import logging
import threading
from contextlib import aclosing

import pytest

from roomside.audio.stt.whisper import model_files
from roomside.daemon import model_selection
from roomside.daemon.speech_models import load_speech_models
from tests.support.daemon import make_config
from tests.support.speech import synthesize_speech


@pytest.mark.parametrize(("cores", "expected_model"), [(2, "base"), (0.005, "tiny")])
async def test_model_that_fits_the_quota_is_loaded(tmp_path, monkeypatch, caplog, cores, expected_model):
    config = make_config(tmp_path)
    model_selection.install_light_model(config)
    loaded_names, install_onnx_model = [], model_files.install_onnx_model

    def record_model_name(name, language):
        loaded_names.append(name)
        return install_onnx_model(name, language)

    monkeypatch.setattr(model_files, "install_onnx_model", record_model_name)
    monkeypatch.setattr(model_selection, "get_available_cores", lambda: cores)
    with caplog.at_level(logging.INFO):
        transcriber, _ = load_speech_models(config, needs_synthesizer=False)
    assert loaded_names == [expected_model]
    assert ("Selected a model" in caplog.text) == (expected_model == "tiny")
    assert "weather" in await transcriber.transcribe(synthesize_speech("What is the weather like today?"))


async def test_interrupted_synthesis_releases_its_memory(tmp_path, monkeypatch):
    _, synthesizer = load_speech_models(make_config(tmp_path), needs_transcriber=False)
    released = threading.Event()
    monkeypatch.setattr("roomside.audio.tts.local.release_memory", released.set)
    async with aclosing(synthesizer.synthesize("This sentence is interrupted at its start.")) as chunks:
        await anext(chunks)
        assert not released.is_set()
    assert await asyncio.to_thread(released.wait, 60)
