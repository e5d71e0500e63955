"""The protocol-independent interface of a speech server's client."""

import os
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Protocol
from urllib.parse import urlsplit

from roomside.audio.interfaces import Pcm, SpeechError
from roomside.audio.providers.settings import RemoteSettings

CONNECT_TIMEOUT_SECONDS = 3.0


class RawAudioChunk(NamedTuple):
    """Interleaved 16-bit little-endian PCM. `data` may end in the middle of a sample."""

    data: bytes
    sample_rate: int
    channel_count: int = 1


class TranscriptionClient(Protocol):
    async def transcribe(self, pcm: Pcm, language: str, hints: Sequence[str]) -> str:
        """Return the transcript of `pcm`, or raise SpeechError."""


class SynthesisClient(Protocol):
    def synthesize(self, text: str, voice: str | None, speed: float) -> AsyncGenerator[RawAudioChunk]:
        """Yield the audio of `text`, or raise SpeechError."""


@contextmanager
def translate_client_errors(settings: RemoteSettings) -> Iterator[None]:
    """Convert any exception to a SpeechError that names the server and contains no request data."""
    try:
        yield
    except Exception as error:
        address = urlsplit(settings.url or "").netloc.rpartition("@")[2]
        raise SpeechError(f"the speech server at {address} {_describe_error(error)}") from None


def _describe_error(error: BaseException) -> str:
    if isinstance(error, SpeechError):
        return str(error)
    if "Timeout" in type(error).__name__:
        return "timed out"
    if isinstance(error, OSError) and error.errno:
        is_system_errno = error.errno > 0 and type(error).__module__ == "builtins"
        return f"cannot be reached: {os.strerror(error.errno) if is_system_errno else error.strerror}"
    if cause := error.__cause__ or error.__context__:
        return _describe_error(cause)
    return f"disconnected or sent an invalid response ({type(error).__name__})"
