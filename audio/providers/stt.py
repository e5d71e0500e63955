"""A Transcriber that uses a remote provider, with a local fallback."""

from collections.abc import Callable, Sequence

import numpy as np

from roomside.audio.interfaces import INPUT_SAMPLE_RATE, HealthIssue, Pcm, SpeechError, Transcriber
from roomside.audio.providers.client import TranscriptionClient
from roomside.audio.providers.fallback import FallbackAdapter

MAX_TRANSCRIPT_CHARS = 20_000

_NO_LOCAL_MODEL: HealthIssue = (
    "speech outside a conversation stays on this device, which has no model to transcribe it",
    "run `roomside models pull` with stt.fallback on and restart, or set stt.send_unaddressed = true",
)


class RemoteTranscriber:
    """`load_fallback` loads the local model, and is None if that is disabled or not installed."""

    def __init__(
        self,
        client: TranscriptionClient,
        language: str,
        load_fallback: Callable[[], Transcriber] | None,
        *,
        send_unaddressed: bool = False,
    ) -> None:
        self._client = client
        self._language = language
        self._send_unaddressed = send_unaddressed
        self._has_refused_unaddressed = False
        self._fallback_adapter = FallbackAdapter("stt", load_fallback, self._probe_provider)

    async def transcribe(self, pcm: Pcm, hints: Sequence[str] = (), is_addressed: bool = True) -> str:
        if not (is_addressed or self._send_unaddressed):
            if local_model := await self._fallback_adapter.get_local_model():
                return await local_model.transcribe(pcm, hints)
            self._has_refused_unaddressed = True
            raise SpeechError(": ".join(_NO_LOCAL_MODEL))
        fallback = await self._fallback_adapter.get_active_fallback()
        if fallback is None:
            try:
                text = await self._client.transcribe(pcm, self._language, hints)
                if len(text) > MAX_TRANSCRIPT_CHARS:
                    raise SpeechError(
                        f"the speech to text provider sent over {MAX_TRANSCRIPT_CHARS:,} characters"
                    )
            except SpeechError as error:
                fallback = await self._fallback_adapter.activate_fallback(error)
            else:
                self._fallback_adapter.record_success()
                return text
        return await fallback.transcribe(pcm, hints)

    def get_health_issue(self) -> HealthIssue | None:
        if self._has_refused_unaddressed:
            return _NO_LOCAL_MODEL
        return self._fallback_adapter.get_health_issue()

    async def _probe_provider(self) -> None:
        await self._client.transcribe(np.zeros(INPUT_SAMPLE_RATE // 2, np.int16), self._language, ())
