"""Creates the client for the configured protocol, importing only that protocol's libraries."""

from typing import Protocol

from roomside.audio.providers.client import SynthesisClient, TranscriptionClient
from roomside.audio.providers.settings import RemoteSettings


class SpeechClient(TranscriptionClient, SynthesisClient, Protocol): ...


def create_speech_client(settings: RemoteSettings, model: str | None) -> SpeechClient:
    """Return a client for `settings.provider`, "wyoming" or "openai". Performs no I/O."""
    if settings.provider == "wyoming":
        from roomside.audio.providers.wyoming import WyomingClient

        return WyomingClient(settings, model)
    from roomside.audio.providers.openai import OpenAIClient

    return OpenAIClient(settings, model)
