"""Creates the transcriber that `[stt]` configures."""

from functools import partial

from roomside.audio.cpu_limits import get_inference_thread_count
from roomside.audio.interfaces import Transcriber
from roomside.audio.stt.local import LocalTranscriber
from roomside.audio.stt.settings import SttSettings
from roomside.audio.stt.whisper import model_files
from roomside.audio.stt.whisper.model import WhisperModel


def create_transcriber(settings: SttSettings, language: str) -> Transcriber:
    language = _get_primary_subtag(language)
    threads = settings.threads or get_inference_thread_count()
    if _uses_faster_whisper(settings):
        from roomside.audio.stt.faster_whisper_model import FasterWhisperModel

        directory = model_files.install_ctranslate2_model(settings.model, language)
        return LocalTranscriber(FasterWhisperModel(directory, language, threads))
    if settings.provider == "whisper":
        return _load_whisper(settings.model, language, threads)

    from roomside.audio.providers.client import TranscriptionClient
    from roomside.audio.providers.client_factory import create_speech_client
    from roomside.audio.providers.stt import RemoteTranscriber

    has_fallback = settings.fallback and model_files.is_default_model_installed(language)
    load_fallback = partial(_load_whisper, None, language, threads) if has_fallback else None
    client: TranscriptionClient
    if settings.provider == "pipecat":
        from roomside.audio.stt.pipecat_adapter import PipecatSttAdapter

        client = PipecatSttAdapter(settings)
    else:
        client = create_speech_client(settings, settings.model)
    return RemoteTranscriber(client, language, load_fallback, send_unaddressed=settings.send_unaddressed)


def install_models(settings: SttSettings, language: str) -> None:
    language = _get_primary_subtag(language)
    if _uses_faster_whisper(settings):
        model_files.install_ctranslate2_model(settings.model, language)
    elif settings.provider == "whisper":
        model_files.install_onnx_model(settings.model, language)
    elif settings.fallback:
        model_files.install_onnx_model(None, language)


def _uses_faster_whisper(settings: SttSettings) -> bool:
    """Only OpenAI's checkpoints convert to ONNX, so `whisper` runs any other model on faster-whisper."""
    return settings.provider == "faster-whisper" or (
        settings.provider == "whisper" and not model_files.is_openai_checkpoint(settings.model)
    )


def _load_whisper(name: str | None, language: str, threads: int) -> Transcriber:
    return LocalTranscriber(WhisperModel(model_files.install_onnx_model(name, language), language, threads))


def _get_primary_subtag(language: str) -> str:
    return language.replace("_", "-").partition("-")[0].lower()
