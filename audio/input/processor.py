"""The input's Pipecat STT service: it runs transcription requests and pushes events as frames."""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncGenerator, Callable, Sequence
from typing import Protocol, assert_never, override

import numpy as np
from pipecat.frames.frames import Frame, StartFrame, TranscriptionFrame
from pipecat.processors.frame_processor import FrameDirection
from pipecat.services.settings import STTSettings
from pipecat.services.stt_service import STTService
from pipecat.utils.time import time_now_iso8601

from roomside.audio.enums import ListeningMode
from roomside.audio.frames import (
    IgnoredSpeechFrame,
    ListeningModeFrame,
    ResetCallerFrame,
    SpeechStartedFrame,
    UtteranceFrame,
    WakeWordFrame,
)
from roomside.audio.input.events import (
    InputEvent,
    SpeechIgnored,
    SpeechStarted,
    TranscriptionCancelled,
    TranscriptionRequested,
    UtteranceEnded,
    WakeWordDetected,
)
from roomside.audio.input.near_miss import ListNearMisses
from roomside.audio.input.transcript_correction import correct_transcript
from roomside.audio.interfaces import INPUT_SAMPLE_RATE, SpeechError, Transcriber
from roomside.audio.stt.local import LocalTranscriber

log = logging.getLogger(__name__)


class RecognitionWorker(Protocol):
    """The thread that runs `AudioRecognition`. None of these methods blocks."""

    def start(self) -> None: ...
    def stop(self) -> None: ...
    def set_listening_mode(self, mode: ListeningMode) -> None: ...
    def reset_caller(self) -> None: ...
    def submit_transcript(self, job_id: int, text: str | None) -> None: ...


class RecognitionProcessor(STTService):
    def __init__(
        self,
        transcriber: Transcriber,
        hints: Sequence[str],
        worker: RecognitionWorker,
        clock: Callable[[], float],
    ) -> None:
        super().__init__(sample_rate=INPUT_SAMPLE_RATE, settings=STTSettings(model=None, language=None))
        self._transcriber, self._hints = transcriber, tuple(hints)
        self._recognition_worker, self._get_time = worker, clock
        self._pending_events: deque[tuple[InputEvent, float]] = deque()
        self._events_available = asyncio.Event()
        self._dispatch_task: asyncio.Task[None] | None = None
        self._transcription_task: asyncio.Task[None] | None = None
        self._transcribed_at = 0.0
        self._is_addressed = True
        self.transcribing_seconds = 0.0
        """The duration of the audio that is being transcribed."""
        self.list_near_misses: ListNearMisses = lambda *_: ()

    @property
    @override
    def supports_ttfs(self) -> bool:
        return False

    @property
    def is_busy(self) -> bool:
        return bool(self._pending_events or self.transcribing_seconds)

    def submit_events(self, events: Sequence[InputEvent], captured_at: float) -> None:
        """Thread-safe. `captured_at` is the capture time of the end of the latest processed block."""
        self._pending_events.extend((event, captured_at) for event in events)
        self.get_event_loop().call_soon_threadsafe(self._events_available.set)

    @override
    async def start(self, frame: StartFrame) -> None:
        await super().start(frame)
        self._dispatch_task = self.create_task(self._dispatch_events())
        self._recognition_worker.start()

    @override
    async def cleanup(self) -> None:
        self._recognition_worker.stop()
        if self._dispatch_task:
            await self.cancel_task(self._dispatch_task)
        await self._cancel_transcription()
        await super().cleanup()  # type: ignore[no-untyped-call]

    @override
    async def process_frame(self, frame: Frame, direction: FrameDirection) -> None:
        if isinstance(frame, ListeningModeFrame):
            self._is_addressed = frame.is_addressed
            self._recognition_worker.set_listening_mode(frame.mode)
        elif isinstance(frame, ResetCallerFrame):
            self._recognition_worker.reset_caller()
        else:
            await super().process_frame(frame, direction)

    @override
    async def run_stt(self, audio: bytes, hints: Sequence[str] = ()) -> AsyncGenerator[Frame | None]:
        pcm = np.frombuffer(audio, np.int16)
        text = await self._transcriber.transcribe(pcm, (*self._hints, *hints), self._is_addressed)
        yield TranscriptionFrame(text.strip(), "", time_now_iso8601())

    async def _dispatch_events(self) -> None:
        while True:
            await self._events_available.wait()
            self._events_available.clear()
            while self._pending_events:
                await self._dispatch_event(*self._pending_events[0])
                self._pending_events.popleft()  # only now, so that `is_busy` covers the dispatch

    async def _dispatch_event(self, event: InputEvent, captured_at: float) -> None:
        match event:
            case WakeWordDetected():
                self._is_addressed = True
                await self.push_frame(WakeWordFrame(event.word, event.level_db, event.score))
            case SpeechIgnored():
                await self.push_frame(IgnoredSpeechFrame(event.level_db, event.score))
            case SpeechStarted():
                await self.push_frame(SpeechStartedFrame())
            case TranscriptionRequested():
                await self._cancel_transcription()
                self.transcribing_seconds = len(event.pcm) / INPUT_SAMPLE_RATE
                self._transcription_task = self.create_task(self._run_transcription(event))
            case TranscriptionCancelled():
                await self._cancel_transcription()
            case UtteranceEnded():
                ended_at = captured_at - event.silence_seconds
                await self.push_frame(
                    UtteranceFrame(
                        event.text,
                        ended_at,
                        max(self._transcribed_at, ended_at),
                        event.over_playback,
                        event.suspected_echo,
                        event.transcription_failed,
                        event.is_caller_ambiguous,
                        event.speaker,
                        event.level_db,
                    )
                )
            case _:
                assert_never(event)

    async def _run_transcription(self, request: TranscriptionRequested) -> None:
        text = None
        try:
            async for frame in self.run_stt(request.pcm.tobytes(), request.hints):
                if isinstance(frame, TranscriptionFrame):
                    text = frame.text
            if text and isinstance(self._transcriber, LocalTranscriber):
                text = await correct_transcript(
                    text, request, self._transcriber, self.list_near_misses, self._hints
                )
        except Exception as error:  # the utterance must end, whatever a provider raises
            log.error(
                "speech to text failed",
                extra={"cause": str(error)},
                exc_info=not isinstance(error, SpeechError),
            )
        self._transcribed_at = self._get_time()
        self._recognition_worker.submit_transcript(request.job_id, text)
        self.transcribing_seconds = 0.0

    async def _cancel_transcription(self) -> None:
        if self._transcription_task:
            await self.cancel_task(self._transcription_task)
        self._transcription_task, self.transcribing_seconds = None, 0.0
