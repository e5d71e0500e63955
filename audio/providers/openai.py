"""A client for OpenAI's two audio endpoints, which many self-hosted speech servers implement."""

import asyncio
import io
import json
import wave
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

import httpx

from roomside.audio.interfaces import INPUT_SAMPLE_RATE, Pcm, SpeechError
from roomside.audio.providers.client import CONNECT_TIMEOUT_SECONDS, RawAudioChunk, translate_client_errors
from roomside.audio.providers.settings import RemoteSettings
from roomside.audio.providers.wav_stream import parse_wav_stream

MAX_JSON_BYTES = 2**20


class OpenAIClient:
    def __init__(self, settings: RemoteSettings, model: str | None) -> None:
        self._settings = settings
        self._model = model
        api_key = settings.api_key.get_secret_value().strip() if settings.api_key else ""
        self._client = httpx.AsyncClient(
            base_url=settings.url or "",
            headers={b"Authorization": f"Bearer {api_key}".encode()} if api_key else {},
            timeout=httpx.Timeout(
                settings.timeout_seconds, connect=min(settings.timeout_seconds, CONNECT_TIMEOUT_SECONDS)
            ),
            trust_env=False,
        )

    async def transcribe(self, pcm: Pcm, language: str, hints: Sequence[str]) -> str:
        wav_buffer = io.BytesIO()
        with wave.open(wav_buffer, "wb") as file:
            file.setparams((1, 2, INPUT_SAMPLE_RATE, len(pcm), "NONE", ""))
            file.writeframes(pcm.tobytes())
        form = {"model": self._model or "whisper-1", "language": language, "response_format": "json"}
        if hints:
            form["prompt"] = ", ".join(hints)
        files, body = {"file": ("speech.wav", wav_buffer.getvalue(), "audio/wav")}, bytearray()
        with translate_client_errors(self._settings):
            async with (
                asyncio.timeout(self._settings.timeout_seconds),
                self._client.stream("POST", "audio/transcriptions", data=form, files=files) as response,
            ):
                _check_status(response)
                async for data in response.aiter_bytes():
                    body += data
                    if len(body) > MAX_JSON_BYTES:
                        raise SpeechError(f"sent a response of over {MAX_JSON_BYTES >> 20} MiB")
            return str(json.loads(body)["text"].strip())

    async def synthesize(self, text: str, voice: str | None, speed: float) -> AsyncGenerator[RawAudioChunk]:
        request = {
            "model": self._model or "tts-1",
            "input": text,
            "voice": voice or "alloy",
            "speed": speed,
            "response_format": "wav",  # "pcm" has no header, and servers differ in its sample rate
        }
        with translate_client_errors(self._settings):
            async with self._client.stream("POST", "audio/speech", json=request) as response:
                _check_status(response)
                async with aclosing(parse_wav_stream(response.aiter_bytes())) as chunks:
                    async for chunk in chunks:
                        yield chunk


def _check_status(response: httpx.Response) -> None:
    """Raise SpeechError for an error status. The body is omitted, because it may contain the API key."""
    if response.status_code in (401, 403):
        raise SpeechError(f"rejected the api_key ({response.status_code})")
    if not response.is_success:
        raise SpeechError(
            f"returned {response.status_code} {httpx.codes.get_reason_phrase(response.status_code)}"
        )
