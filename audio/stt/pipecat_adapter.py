"""Adapts any of Pipecat's STT services to transcribe one utterance at a time."""

import asyncio
import threading
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress

from pipecat.audio.utils import pcm_to_wav
from pipecat.frames.frames import (
    ErrorFrame,
    Frame,
    InputAudioRawFrame,
    STTMetadataFrame,
    TranscriptionFrame,
    VADUserStartedSpeakingFrame,
    VADUserStoppedSpeakingFrame,
)
from pipecat.services.stt_service import SegmentedSTTService, STTService

from roomside.audio.interfaces import INPUT_SAMPLE_RATE, Pcm, SpeechError
from roomside.audio.providers.pipecat_factory import PipecatServiceFactory, RunningService
from roomside.audio.stt.settings import SttSettings

_CHUNK_BYTES = 2 * INPUT_SAMPLE_RATE // 10
_TRAILING_SILENCE = bytes(INPUT_SAMPLE_RATE)


class PipecatSttAdapter:
    def __init__(self, settings: SttSettings) -> None:
        self._settings = settings
        self._factory = PipecatServiceFactory(settings, "stt", STTService)
        self._stack = AsyncExitStack()
        self._running: RunningService | None = None
        self._lock = asyncio.Lock()

    async def transcribe(self, pcm: Pcm, language: str, hints: Sequence[str]) -> str:
        cancelled = threading.Event()
        coroutine = self._process_request(pcm.tobytes() + _TRAILING_SILENCE, language, cancelled)
        future = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, self._factory.loop))
        try:
            # A started request must complete, or its transcript would be returned for the next one.
            result = await asyncio.shield(future)
        finally:
            cancelled.set()
        if isinstance(result, SpeechError):
            raise result
        return result

    async def _process_request(
        self, audio: bytes, language: str, cancelled: threading.Event
    ) -> str | SpeechError:
        """The service instance is reused until its first failure."""
        async with self._lock:
            if cancelled.is_set():
                return ""
            try:
                self._running = self._running or await self._start_service(language)
                return await self._transcribe_audio(self._running, audio)
            except Exception as error:
                self._running = None
                await self._stack.aclose()
                return self._factory.create_speech_error(error)

    async def _start_service(self, language: str) -> RunningService:
        language = self._settings.options.get("settings", {}).get("language", language)
        running = await self._factory.start_service(
            self._stack, (STTMetadataFrame, TranscriptionFrame), language=language
        )
        async with asyncio.timeout(self._settings.timeout_seconds):
            _extract_text(await running.frames.get())  # the metadata frame signals that it has started
        return running

    async def _transcribe_audio(self, running: RunningService, audio: bytes) -> str:
        service = running.service
        async with asyncio.timeout(self._settings.timeout_seconds):
            if isinstance(service, SegmentedSTTService):
                segment = pcm_to_wav(audio, INPUT_SAMPLE_RATE) if service.wants_wav_segments else audio
                texts = [_extract_text(frame) async for frame in service.run_stt(segment)]
            else:
                texts = await _transcribe_streaming(running, audio)
        return " ".join(" ".join(texts).split())


async def _transcribe_streaming(running: RunningService, audio: bytes) -> list[str]:
    """A streaming service emits no frame for noise, so the timeout follows its declared latency."""
    while not running.frames.empty():
        running.frames.get_nowait()
    chunks = [audio[offset : offset + _CHUNK_BYTES] for offset in range(0, len(audio), _CHUNK_BYTES)]
    await running.worker.queue_frames(
        [
            VADUserStartedSpeakingFrame(),
            *(InputAudioRawFrame(chunk, INPUT_SAMPLE_RATE, 1) for chunk in chunks),
            VADUserStoppedSpeakingFrame(),
        ]
    )
    # The last term allows for processing the whole utterance, which arrives at once.
    timeout_seconds = running.service.service_metadata_frame().ttfs_p99_latency + 0.5 + len(chunks) / 40
    texts = []
    with suppress(TimeoutError):
        while True:
            frame = await asyncio.wait_for(running.frames.get(), timeout_seconds)
            texts.append(_extract_text(frame))
            if isinstance(frame, TranscriptionFrame) and frame.finalized:
                break
    return texts


def _extract_text(frame: Frame | None) -> str:
    if isinstance(frame, ErrorFrame):
        raise SpeechError(frame.error)
    return frame.text if isinstance(frame, TranscriptionFrame) else ""
