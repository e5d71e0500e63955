"""Speech servers that send too much. Each is a fake on loopback."""

import asyncio
import json

import pytest

from roomside.audio.interfaces import SpeechError
from roomside.audio.providers import wyoming
from roomside.audio.stt import load_transcriber
from roomside.audio.stt.settings import SttSettings
from roomside.audio.tts import load_synthesizer
from roomside.audio.tts.settings import TtsSettings
from tests.support.speech_servers import encode_wav, generate_tone, serve_openai_endpoint


async def transcribe_tone(provider, url):
    settings = SttSettings(provider=provider, url=url, fallback=False)
    return await load_transcriber(settings, "en").transcribe(generate_tone())


@pytest.mark.parametrize(("length", "cause"), [(20_001, "over 20,000 characters"), (2**20, "over 1 MiB")])
async def test_oversized_transcription_is_refused(length, cause):
    with serve_openai_endpoint() as endpoint, pytest.raises(SpeechError, match=cause):
        endpoint.response = (200, "application/json", json.dumps({"text": "a" * length}).encode())
        await transcribe_tone("openai", endpoint.url)


async def test_overlong_synthesis_is_refused():
    with serve_openai_endpoint() as endpoint, pytest.raises(SpeechError, match="over 300 s"):
        endpoint.response = (200, "audio/wav", encode_wav(generate_tone(4000).repeat(602), 4000))
        synthesizer = load_synthesizer(TtsSettings(provider="openai", url=endpoint.url, fallback=False), "en")
        async for _ in synthesizer.synthesize("Hello."):
            pass


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        ([{"type": "transcript", "data_length": 2**24 + 1}], "over 16 MiB"),
        ([{"type": "transcript", "payload_length": 2**24 + 1}], "over 16 MiB"),
        ([{"type": "info"}] * 4, "over 3 events"),
    ],
)
async def test_oversized_wyoming_response_is_refused(monkeypatch, events, cause):
    async def send_events(reader, writer):
        writer.writelines(json.dumps(event).encode() + b"\n" for event in events)
        await asyncio.gather(reader.read(), return_exceptions=True)
        writer.close()

    monkeypatch.setattr(wyoming, "MAX_EVENT_COUNT", 3)
    async with await asyncio.start_server(send_events, "127.0.0.1", 0) as server:
        with pytest.raises(SpeechError, match=cause):
            await transcribe_tone("wyoming", f"tcp://127.0.0.1:{server.sockets[0].getsockname()[1]}")
