"""Speech to text. A provider's modules are imported on first use, so importing this package is cheap."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from roomside.audio.interfaces import Transcriber
    from roomside.audio.stt.settings import SttSettings


def load_transcriber(settings: SttSettings, language: str) -> Transcriber:
    """Load and warm up the configured provider. Blocks, and raises SpeechError."""
    from roomside.audio.stt.providers import create_transcriber

    return create_transcriber(settings, language)


def download_model(settings: SttSettings, language: str) -> None:
    """Download and convert every local model that `settings` uses. Raises SpeechError."""
    from roomside.audio.stt.providers import install_models

    install_models(settings, language)
