"""A Synthesizer that uses a remote provider, with a local fallback."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

import numpy as np
import soxr
from numpy.typing import NDArray

from roomside.audio.interfaces import OUTPUT_SAMPLE_RATE, HealthIssue, Pcm, SpeechError, Synthesizer
from roomside.audio.providers.client import SynthesisClient
from roomside.audio.providers.fallback import FallbackAdapter

MAX_RESPONSE_SECONDS = 300


class RemoteSynthesizer:
    """`load_fallback` loads the local voice, and is None if that is disabled or not installed."""

    def __init__(
        self,
        client: SynthesisClient,
        default_voice: str | None,
        speed: float,
        load_fallback: Callable[[], Synthesizer] | None,
    ) -> None:
        self._client = client
        self._default_voice = default_voice
        self._speed = speed
        self._fallback_adapter = FallbackAdapter("tts", load_fallback, self._probe_provider)

    async def synthesize(self, text: str, voice: str | None = None) -> AsyncGenerator[Pcm]:
        fallback = await self._fallback_adapter.get_active_fallback()
        if fallback is None:
            try:
                async with aclosing(self._synthesize_remotely(text, voice)) as chunks:
                    async for pcm in chunks:
                        yield pcm
            except SpeechError as error:
                fallback = await self._fallback_adapter.activate_fallback(error)
            else:
                self._fallback_adapter.record_success()
                return
        # An interrupted clause restarts from its beginning. `voice` is valid only for the provider.
        async with aclosing(fallback.synthesize(text)) as chunks:
            async for pcm in chunks:
                yield pcm

    def get_health_issue(self) -> HealthIssue | None:
        return self._fallback_adapter.get_health_issue()

    async def _probe_provider(self) -> None:
        async for _ in self._synthesize_remotely("1.", None):
            pass

    async def _synthesize_remotely(self, text: str, voice: str | None) -> AsyncGenerator[Pcm]:
        """Yield the provider's audio, downmixed to mono and resampled to OUTPUT_SAMPLE_RATE."""
        resampler, remainder, seconds = None, b"", 0.0
        async with aclosing(
            self._client.synthesize(text, voice or self._default_voice, self._speed)
        ) as chunks:
            async for data, sample_rate, channel_count in chunks:
                if not (4_000 <= sample_rate <= 384_000 and 1 <= channel_count <= 8):
                    raise SpeechError(
                        f"the text to speech provider sent {channel_count} channels at {sample_rate} Hz, "
                        "expected 1 to 8 channels at 4000 to 384000 Hz"
                    )
                if (
                    seconds := seconds + len(data) / (2 * channel_count * sample_rate)
                ) > MAX_RESPONSE_SECONDS:
                    raise SpeechError(
                        f"the text to speech provider sent over {MAX_RESPONSE_SECONDS} s for one clause"
                    )
                resampler = resampler or soxr.ResampleStream(sample_rate, OUTPUT_SAMPLE_RATE, 1)
                data = remainder + data
                aligned_length = len(data) - len(data) % (2 * channel_count)
                frames = np.frombuffer(data[:aligned_length], "<i2").reshape(-1, channel_count)
                remainder = data[aligned_length:]
                yield _convert_to_pcm(resampler.resample_chunk(frames.mean(axis=1, dtype=np.float32)))
        if not resampler:
            raise SpeechError("the text to speech provider sent no audio")
        yield _convert_to_pcm(resampler.resample_chunk(np.zeros(0, np.float32), last=True))


def _convert_to_pcm(samples: NDArray[np.float32]) -> Pcm:
    return samples.round().clip(-32768, 32767).astype(np.int16)
