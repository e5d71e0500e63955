"""Text to speech. Importing this package is cheap: a provider is imported only when it is selected."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from roomside.audio.interfaces import Synthesizer
    from roomside.audio.tts.settings import TtsSettings


def load_synthesizer(settings: TtsSettings, language: str, voices: Iterable[str | None] = ()) -> Synthesizer:
    """Load and warm up the provider, with its default voice and `voices`. Blocks. Raises SpeechError."""
    from roomside.audio.tts.providers import create_synthesizer

    return create_synthesizer(settings, language, [voice for voice in voices if voice])
