"""Loads the speech models that a config names, or that fit this machine."""

import logging
from collections.abc import AsyncGenerator, Sequence
from concurrent.futures import ThreadPoolExecutor

from roomside.audio.interfaces import Pcm, SpeechError, Synthesizer, Transcriber
from roomside.daemon.config.schema import Config

log = logging.getLogger(__name__)


class UnloadedModel:
    """Replaces a model that a command does not use, so that it is not loaded."""

    async def transcribe(self, pcm: Pcm, hints: Sequence[str] = (), is_addressed: bool = True) -> str:
        raise SpeechError("speech to text is not loaded")

    def synthesize(self, text: str, voice: str | None = None) -> AsyncGenerator[Pcm]:
        raise SpeechError("text to speech is not loaded")

    def get_health_issue(self) -> None:
        return None


def load_speech_models(
    config: Config, *, needs_transcriber: bool = True, needs_synthesizer: bool = True
) -> tuple[Transcriber, Synthesizer]:
    """Load both models in parallel. This call blocks."""

    def create_transcriber() -> Transcriber:
        from roomside.audio.stt import load_transcriber
        from roomside.daemon.model_selection import is_model_selected_by_speed, select_model

        settings = config.stt
        if is_model_selected_by_speed(config):
            selection = select_model(config)
            settings = settings.model_copy(update={"model": selection.model})
            details = {"model": selection.model, "reason": selection.reason}
            log.log(logging.INFO if selection.is_slow else logging.DEBUG, "Selected a model", extra=details)
        return load_transcriber(settings, config.language)

    def create_synthesizer() -> Synthesizer:
        from roomside.audio.tts import load_synthesizer

        voices = [agent.voice for agent in config.agents.values() if agent.voice]
        return load_synthesizer(config.tts, config.language, voices)

    with ThreadPoolExecutor(1) as pool:
        transcriber = pool.submit(create_transcriber if needs_transcriber else UnloadedModel)
        synthesizer = create_synthesizer() if needs_synthesizer else UnloadedModel()
        return transcriber.result(), synthesizer
