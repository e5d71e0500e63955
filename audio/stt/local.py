"""Runs a local speech model for all rooms, one job at a time, on a worker thread."""

import asyncio
import statistics
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from roomside.audio.allocator import release_memory
from roomside.audio.inference_priority import prioritize_transcription
from roomside.audio.interfaces import INPUT_SAMPLE_RATE, HealthIssue, Pcm, SpeechError

type FloatArray = NDArray[np.float32]

MAX_SEGMENT_SAMPLES = 26 * INPUT_SAMPLE_RATE
MIN_SEGMENT_SAMPLES = INPUT_SAMPLE_RATE // 10
SLOW_TRANSCRIPTION_SECONDS = 5.0
MEMORY_RELEASE_DELAY_SECONDS = 1.5
"""The next job, or the synthesis of the reply, can reuse freed memory for this long without page faults."""
_NORMALIZED_PEAK = 0.5


class SpeechModel(Protocol):
    def transcribe_audio(
        self, samples: FloatArray, hints: Sequence[str], is_cancelled: Callable[[], bool]
    ) -> str:
        """Transcribe up to MAX_SEGMENT_SAMPLES. May return early once `is_cancelled()` is true."""

    def score_transcripts(
        self, samples: FloatArray, texts: Sequence[str], hints: Sequence[str]
    ) -> list[float]:
        """The log probability of each of `texts`, or an empty list if the model cannot score a text."""


class LocalTranscriber:
    def __init__(self, model: SpeechModel, clock: Callable[[], float] = time.monotonic) -> None:
        self._model, self._clock = model, clock
        self._executor = ThreadPoolExecutor(1, thread_name_prefix="stt")
        self._recent_durations: deque[float] = deque(maxlen=5)
        self._release_timer: asyncio.TimerHandle | None = None
        tone = np.sin(np.arange(INPUT_SAMPLE_RATE, dtype=np.float32) / 10) * np.float32(_NORMALIZED_PEAK)
        self._executor.submit(model.transcribe_audio, tone, (), lambda: False).result()
        release_memory()

    async def transcribe(self, pcm: Pcm, hints: Sequence[str] = (), is_addressed: bool = True) -> str:
        """Cancellation skips a queued job and aborts a running one."""
        cancelled = threading.Event()
        try:
            return await self._run_job(lambda: self.transcribe_blocking(pcm, hints, cancelled.is_set))
        finally:
            cancelled.set()

    async def score_transcripts(
        self, pcm: Pcm, texts: Sequence[str], hints: Sequence[str] = ()
    ) -> list[float]:
        """The log probability of each of `texts`. Empty if the model or the length of `pcm` forbids it."""
        if len(pcm) > MAX_SEGMENT_SAMPLES or (samples := _normalize_samples(pcm)) is None:
            return []
        return await self._run_job(lambda: self._model.score_transcripts(samples, texts, hints))

    async def _run_job[Result](self, job: Callable[[], Result]) -> Result:
        try:
            with prioritize_transcription():
                return await asyncio.wrap_future(self._executor.submit(job))
        finally:
            if self._release_timer:
                self._release_timer.cancel()
            self._release_timer = asyncio.get_running_loop().call_later(
                MEMORY_RELEASE_DELAY_SECONDS, self._executor.submit, release_memory
            )

    def transcribe_blocking(
        self, pcm: Pcm, hints: Sequence[str] = (), is_cancelled: Callable[[], bool] = lambda: False
    ) -> str:
        """Transcribe on the calling thread."""
        texts = []
        for segment in split_segments(pcm):
            if (samples := _normalize_samples(segment)) is None or is_cancelled():
                continue
            started_at = self._clock()
            try:
                texts.append(self._model.transcribe_audio(samples, hints, is_cancelled))
            except Exception as error:  # the runtimes' errors have no common base class
                raise SpeechError(f"speech to text failed: {error}") from error
            self._recent_durations.append(self._clock() - started_at)
        return " ".join(filter(None, texts))

    def get_health_issue(self) -> HealthIssue | None:
        durations = list(self._recent_durations)
        if len(durations) < 3 or (median := statistics.median(durations)) < SLOW_TRANSCRIPTION_SECONDS:
            return None
        return (
            f"speech to text takes {median:.0f} s per utterance",
            'choose a smaller model (stt.model = "tiny"), or a speech server (stt.provider)',
        )


def _normalize_samples(pcm: Pcm) -> FloatArray | None:
    """Remove the offset and scale to _NORMALIZED_PEAK. None for digital silence."""
    samples = pcm.astype(np.float32)
    samples -= samples.mean()
    peak = float(np.abs(samples).max())
    return samples * np.float32(_NORMALIZED_PEAK / peak) if peak >= 2 else None


def split_segments(pcm: Pcm) -> list[Pcm]:
    """Split `pcm` at its lowest-energy frames into segments of at most MAX_SEGMENT_SAMPLES."""
    segments = []
    frame_samples, search_start = INPUT_SAMPLE_RATE // 10, MAX_SEGMENT_SAMPLES // 2
    while len(pcm) > MAX_SEGMENT_SAMPLES:
        magnitudes = np.abs(pcm[search_start:MAX_SEGMENT_SAMPLES].astype(np.float32))
        frame_index = int(magnitudes.reshape(-1, frame_samples).sum(axis=1).argmin())
        split_index = search_start + frame_index * frame_samples + frame_samples // 2
        segments.append(pcm[:split_index])
        pcm = pcm[split_index:]
    return [*segments, pcm] if len(pcm) >= MIN_SEGMENT_SAMPLES else segments
