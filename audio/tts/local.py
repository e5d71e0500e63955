"""A Synthesizer that runs Piper on this device."""

import asyncio
import math
import threading
import time
from collections.abc import AsyncGenerator, Iterable, Iterator

from roomside.audio.allocator import release_memory
from roomside.audio.interfaces import OUTPUT_SAMPLE_RATE, HealthIssue, Pcm, SpeechError
from roomside.audio.tts.engine import StreamingPiperVoice
from roomside.audio.tts.real_time_factor import RealTimeFactorEstimator
from roomside.audio.tts.scheduler import DeadlineScheduler, buffered_seconds


class PiperSynthesizer:
    def __init__(self, default_voice: str, other_voices: Iterable[str] = (), speed: float = 1.0) -> None:
        self._default_voice = default_voice
        self._speed = speed
        self._loaded_voices: dict[str, StreamingPiperVoice] = {}
        self._load_lock = threading.Lock()
        self._scheduler = DeadlineScheduler()
        self._failure: HealthIssue | None = None
        # The prior keeps one slow step from raising a health issue.
        self._real_time_factor = RealTimeFactorEstimator(prior_audio_seconds=2.0)
        for name in (default_voice, *other_voices):
            self._load_voice(name)

    async def synthesize(self, text: str, voice: str | None = None) -> AsyncGenerator[Pcm]:
        name = voice or self._default_voice
        deadline = time.monotonic() + buffered_seconds.get()
        try:
            piper_voice = self._loaded_voices.get(name) or await asyncio.to_thread(self._load_voice, name)
            chunks = piper_voice.synthesize_chunks(text)
            while (
                pcm := await self._scheduler.submit(deadline, lambda: self._compute_chunk(chunks))
            ) is not None:
                deadline += len(pcm) / OUTPUT_SAMPLE_RATE
                yield pcm
        except asyncio.CancelledError, GeneratorExit:
            # An interrupted synthesis never reaches the release after its last chunk.
            self._scheduler.submit(math.inf, release_memory)
            raise
        except Exception as error:
            self._failure = (
                f"Piper failed: {error}",
                "Check the voice's name, and run `roomside models pull`.",
            )
            raise SpeechError(self._failure[0]) from error
        self._failure = None

    def get_health_issue(self) -> HealthIssue | None:
        if not self._failure and self._real_time_factor.value > 1:
            return (
                "speech synthesis is slower than real time, so replies start late",
                "Free a core, choose a `low` voice, or move text to speech to a server.",
            )
        return self._failure

    def _load_voice(self, name: str) -> StreamingPiperVoice:
        with self._load_lock:
            if name not in self._loaded_voices:
                self._loaded_voices[name] = StreamingPiperVoice(name, self._speed)
                release_memory()
            return self._loaded_voices[name]

    def _compute_chunk(self, chunks: Iterator[Pcm]) -> Pcm | None:
        started_at = time.monotonic()
        pcm = next(chunks, None)
        if pcm is None:
            release_memory()
        else:
            self._real_time_factor.add_chunk(time.monotonic() - started_at, len(pcm) / OUTPUT_SAMPLE_RATE)
        return pcm
