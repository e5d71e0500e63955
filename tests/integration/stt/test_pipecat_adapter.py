import asyncio
import sys
from types import ModuleType

import pytest
from pipecat.frames.frames import TranscriptionFrame
from pipecat.services.settings import STTSettings
from pipecat.services.stt_service import STTService

from roomside.audio.interfaces import INPUT_SAMPLE_RATE, SpeechError
from roomside.audio.stt import load_transcriber
from roomside.audio.stt.settings import SttSettings
from tests.support.speech import create_silence, synthesize_speech
from tests.support.speech_servers import serve_openai_endpoint

COMMAND = "Turn on the kitchen lights."


@pytest.fixture
def create_transcriber():
    """The daemon keeps its adapter until it exits, so only a test has to stop the service."""
    adapters = []

    def load_and_track(settings, language):
        transcriber = load_transcriber(settings, language)
        adapters.append(transcriber._client)
        return transcriber

    yield load_and_track
    for adapter in adapters:
        asyncio.run_coroutine_threadsafe(adapter._stack.aclose(), adapter._factory.loop).result()


async def test_segmented_service_transcribes_after_a_failure(create_transcriber):
    with serve_openai_endpoint() as endpoint:
        settings = SttSettings(
            provider="pipecat",
            service="pipecat.services.openai.stt.OpenAISTTService",
            api_key="secret",
            options={"base_url": endpoint.url},
            fallback=False,
            timeout_seconds=120,
        )
        transcriber = create_transcriber(settings, "de-AT")
        endpoint.response = (400, "application/json", b'{"error": {"message": "bad key: secret"}}')
        with pytest.raises(SpeechError, match=r"bad key: (?!secret)"):
            await transcriber.transcribe(synthesize_speech(COMMAND))
        endpoint.response = None
        assert await transcriber.transcribe(synthesize_speech(COMMAND)) == "Hello there."
        assert endpoint.requests[-1]["language"] == b"de"


class FakeStreamingService(STTService):
    """A fake streaming service, whose transcript is the duration of its input in seconds."""

    Settings = STTSettings

    def __init__(self, settings):
        super().__init__(settings=settings, ttfs_p99_latency=120)
        self.received_seconds = 0

    async def run_stt(self, audio):
        self.received_seconds += len(audio) / 2 / INPUT_SAMPLE_RATE
        yield None

    async def _handle_vad_user_stopped_speaking(self, frame):
        await self.push_frame(TranscriptionFrame(f"{self.received_seconds:.1f}", "", "", finalized=True))
        self.received_seconds = 0


async def test_streaming_service_keeps_utterances_separate(monkeypatch, create_transcriber):
    module = ModuleType("pipecat.services.streaming.stt")
    module.Streaming = FakeStreamingService
    monkeypatch.setitem(sys.modules, module.__name__, module)
    settings = SttSettings(
        provider="pipecat", service=f"{module.__name__}.Streaming", model="any", fallback=False
    )
    transcriber = create_transcriber(settings, "en")
    assert await asyncio.gather(*(transcriber.transcribe(create_silence(n)) for n in (1, 2))) == [
        "1.5",
        "2.5",
    ]
