"""Creates the Synthesizer that the settings select."""

from collections.abc import Sequence

from roomside.audio.interfaces import Synthesizer
from roomside.audio.tts.settings import TtsSettings
from roomside.audio.tts.voices import DEFAULT_VOICES, get_default_voice, is_voice_installed


def list_piper_voices(settings: TtsSettings, language: str, voices: Sequence[str]) -> list[str]:
    """Return the Piper voices that `settings` use on this device, the default first."""
    if settings.provider == "piper":
        return list(dict.fromkeys([settings.voice or get_default_voice(language), *voices]))
    return [get_default_voice(language)] if settings.fallback and language in DEFAULT_VOICES else []


def create_synthesizer(settings: TtsSettings, language: str, voices: Sequence[str]) -> Synthesizer:
    piper_voices = list_piper_voices(settings, language, voices)

    def load_piper() -> Synthesizer:
        from roomside.audio.tts.local import PiperSynthesizer

        return PiperSynthesizer(piper_voices[0], piper_voices[1:], settings.speed)

    if settings.provider == "piper":
        return load_piper()

    from roomside.audio.providers.client import SynthesisClient
    from roomside.audio.providers.client_factory import create_speech_client
    from roomside.audio.providers.tts import RemoteSynthesizer

    client: SynthesisClient
    if settings.provider == "pipecat":
        from roomside.audio.tts.pipecat_adapter import PipecatTtsAdapter

        client = PipecatTtsAdapter(settings)
    else:
        client = create_speech_client(settings, settings.model)
    has_fallback = bool(piper_voices) and is_voice_installed(piper_voices[0])
    return RemoteSynthesizer(client, settings.voice, settings.speed, load_piper if has_fallback else None)
