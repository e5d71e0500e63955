"""A client for Wyoming, the protocol of Home Assistant's speech servers. One connection per request."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import override
from urllib.parse import urlsplit

from wyoming.asr import Transcribe, Transcript
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.error import Error
from wyoming.event import Event, Eventable, async_read_event, async_write_event
from wyoming.tts import Synthesize, SynthesizeVoice

from roomside.audio.interfaces import INPUT_SAMPLE_RATE, Pcm, SpeechError
from roomside.audio.providers.client import CONNECT_TIMEOUT_SECONDS, RawAudioChunk, translate_client_errors
from roomside.audio.providers.settings import RemoteSettings

MAX_EVENT_BYTES = 16 * 2**20
MAX_EVENT_COUNT = 100_000
"""In one response."""


class _BoundedReader(asyncio.StreamReader):
    """`async_read_event` reads as many bytes as an event's header declares."""

    @override
    async def readexactly(self, n: int) -> bytes:
        if n > MAX_EVENT_BYTES:
            raise SpeechError(f"sent an event of over {MAX_EVENT_BYTES >> 20} MiB")
        return await super().readexactly(n)


class WyomingClient:
    def __init__(self, settings: RemoteSettings, model: str | None) -> None:
        self._settings = settings
        self._model = model

    async def transcribe(self, pcm: Pcm, language: str, hints: Sequence[str]) -> str:
        request = [
            Transcribe(name=self._model, language=language, transcript_names=list(hints) or None),
            AudioStart(INPUT_SAMPLE_RATE, 2, 1),
            *(
                AudioChunk(INPUT_SAMPLE_RATE, 2, 1, pcm[start : start + INPUT_SAMPLE_RATE].tobytes())
                for start in range(0, len(pcm), INPUT_SAMPLE_RATE)
            ),
            AudioStop(),
        ]
        with translate_client_errors(self._settings):
            async with (
                asyncio.timeout(self._settings.timeout_seconds),
                aclosing(self._send_request(request)) as events,
            ):
                while not Transcript.is_type((event := await anext(events)).type):
                    pass
            return Transcript.from_event(event).text.strip()

    async def synthesize(self, text: str, voice: str | None, speed: float) -> AsyncGenerator[RawAudioChunk]:
        name, _, speaker = (voice or "").partition("#")
        request = Synthesize(text, SynthesizeVoice(name, speaker=speaker or None) if name else None)
        with translate_client_errors(self._settings):
            async with aclosing(self._send_request([request])) as events:
                while not AudioStop.is_type((event := await anext(events)).type):
                    if AudioChunk.is_type(event.type):
                        chunk = AudioChunk.from_event(event)
                        if chunk.width != 2:
                            raise SpeechError(f"sent {8 * chunk.width}-bit audio, expected 16-bit")
                        yield RawAudioChunk(chunk.audio, chunk.rate, chunk.channels)

    async def _send_request(self, request: Sequence[Eventable]) -> AsyncGenerator[Event]:
        """Send `request`, and yield the server's events until the caller closes the generator."""
        address, timeout_seconds = urlsplit(self._settings.url or ""), self._settings.timeout_seconds
        loop, reader = asyncio.get_running_loop(), _BoundedReader()
        async with asyncio.timeout(min(timeout_seconds, CONNECT_TIMEOUT_SECONDS)):
            transport, protocol = await loop.create_connection(
                lambda: asyncio.StreamReaderProtocol(reader), address.hostname or "", address.port or 0
            )
        writer = asyncio.StreamWriter(transport, protocol, reader, loop)
        try:
            for message in request:
                await async_write_event(message.event(), writer)
            for _ in range(MAX_EVENT_COUNT):
                if not (event := await asyncio.wait_for(async_read_event(reader), timeout_seconds)):
                    raise SpeechError("closed the connection without a response")
                if Error.is_type(event.type):
                    raise SpeechError(f"reported {Error.from_event(event).text[:200]!r}")
                yield event
            raise SpeechError(f"sent over {MAX_EVENT_COUNT:,} events in one response")
        finally:
            writer.transport.abort()
