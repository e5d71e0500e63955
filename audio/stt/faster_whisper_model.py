"""Whisper through the faster-whisper library, which also runs any CTranslate2 model of it."""

from collections.abc import Callable, Sequence
from pathlib import Path

from faster_whisper import WhisperModel

from roomside.audio.interfaces import INPUT_SAMPLE_RATE, SpeechError
from roomside.audio.stt.hallucination_filters import get_token_limit, strip_captions
from roomside.audio.stt.local import FloatArray
from roomside.audio.stt.whisper.model import MAX_OUTPUT_TOKENS, is_noise_transcript
from roomside.audio.stt.whisper.tokenizer import format_prompt


class FasterWhisperModel:
    def __init__(self, directory: Path, language: str, threads: int) -> None:
        try:
            self._model = WhisperModel(str(directory), "cpu", compute_type="int8", cpu_threads=threads)
        except Exception as error:  # the runtime's errors have no common base class
            raise SpeechError(f"the Whisper model in {directory} is damaged: {error}") from error
        if language not in self._model.supported_languages:
            raise SpeechError(f"stt.model does not support the language {language!r}")
        self._language = language

    def transcribe_audio(
        self, samples: FloatArray, hints: Sequence[str], is_cancelled: Callable[[], bool]
    ) -> str:
        """The library encodes a full 30 s window, and cannot abort a job."""
        token_limit = get_token_limit(len(samples) / INPUT_SAMPLE_RATE, self._language)
        segments, _ = self._model.transcribe(
            samples,
            self._language,
            beam_size=1,
            temperature=0,
            without_timestamps=True,
            initial_prompt=format_prompt(hints) if hints else None,
            max_new_tokens=min(2 * token_limit, MAX_OUTPUT_TOKENS),  # CTranslate2 halves a short limit
        )
        return strip_captions(
            "".join(
                segment.text
                for segment in segments
                if not is_noise_transcript(segment.text, segment.no_speech_prob, segment.avg_logprob)
            )
        )

    def score_transcripts(
        self, samples: FloatArray, texts: Sequence[str], hints: Sequence[str]
    ) -> list[float]:
        """Always empty, because the library scores only its own output."""
        return []
