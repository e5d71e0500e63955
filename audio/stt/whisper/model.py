"""Transcribes with Whisper through a short encoder window, and filters its hallucinations.

Whisper was trained on 30 s windows. With a shorter one it is accurate but repeats itself, because the decoder
stops only after attending to a long silence. The encoding of that silence barely depends on the speech, so
only the speech is encoded, and a precomputed encoding of silence is appended.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from roomside.audio.interfaces import INPUT_SAMPLE_RATE, SpeechError
from roomside.audio.stt.hallucination_filters import (
    are_hints_confirmed,
    get_token_limit,
    is_repetition,
    split_words,
    strip_captions,
    truncate_repetition,
)
from roomside.audio.stt.local import FloatArray
from roomside.audio.stt.whisper.features import FULL_WINDOW_SECONDS
from roomside.audio.stt.whisper.model_files import SILENCE_FILE, VOCABULARY_FILE, OnnxModelFiles
from roomside.audio.stt.whisper.runtime import WhisperRuntime
from roomside.audio.stt.whisper.tokenizer import PROMPT_SUFFIX, WhisperTokenizer

MAX_OUTPUT_TOKENS = 224
PADDING_SECONDS = 1.5
MIN_WINDOW_SECONDS = 3.5
RETRY_PADDING_SECONDS = 9.0
"""For the second attempt, after a repetition loop."""
_SILENCE_FRAMES = slice(300, None, 4)

NO_SPEECH_THRESHOLD = 0.55
UNCERTAIN_NO_SPEECH_THRESHOLD = 0.2
"""Above this no-speech probability, a transcript must also exceed CONFIDENT_LOG_PROBABILITY."""
CONFIDENT_LOG_PROBABILITY = -0.7
MIN_LOG_PROBABILITY = -2.2
"""Whisper classifies a knock or a click as speech, but the word that it outputs scores below this."""
_SAFE_TRANSCRIPTS = (["stop"], ["no"])
"""Accepted at any score, because a false positive only stops or denies."""
MIN_TERMINATOR_PROBABILITY, MIN_PROMPTED_TERMINATOR_PROBABILITY = 0.35, 0.65
"""A less probable sentence terminator is removed, which lengthens the endpointing delay."""


def encode_silence(runtime: WhisperRuntime) -> FloatArray:
    """A modulated tone comes first, because the features are normalised by the window's maximum."""
    phase = 2 * np.pi * np.arange(2 * INPUT_SAMPLE_RATE) / INPUT_SAMPLE_RATE
    tone = (0.5 * np.sin(220 * phase) * np.sin(2 * phase)).astype(np.float32)
    return runtime.encode(tone, FULL_WINDOW_SECONDS)[..., _SILENCE_FRAMES, :]


def is_noise_transcript(
    text: str, no_speech_probability: float, mean_log_probability: float, *, has_loop: bool = False
) -> bool:
    """Whether Whisper's scores show that `text` was hallucinated from non-speech audio."""
    if no_speech_probability > NO_SPEECH_THRESHOLD:
        return True
    # A repetition loop has a high log probability, which is therefore no evidence of speech.
    is_uncertain = has_loop or mean_log_probability <= CONFIDENT_LOG_PROBABILITY
    return split_words(text) not in _SAFE_TRANSCRIPTS and (
        mean_log_probability < MIN_LOG_PROBABILITY
        or (no_speech_probability > UNCERTAIN_NO_SPEECH_THRESHOLD and is_uncertain)
    )


@dataclass(frozen=True)
class _Transcript:
    text: str
    is_confident: bool = False
    has_loop: bool = False


class WhisperModel:
    def __init__(self, files: OnnxModelFiles, language: str, threads: int) -> None:
        try:
            self._runtime = WhisperRuntime(files.model_directory, threads)
            self._silence_path = files.extras_directory / SILENCE_FILE
            self._map_silence_encoding()
            vocabulary = (files.extras_directory / VOCABULARY_FILE).read_text("utf-8")
            self._tokenizer = WhisperTokenizer(vocabulary, language, self._runtime.is_multilingual)
        except SpeechError:
            raise
        except Exception as error:  # onnxruntime's errors have no common base class
            raise SpeechError(f"the Whisper model in {files.model_directory} is damaged: {error}") from error
        self._language = language

    def transcribe_audio(
        self, samples: FloatArray, hints: Sequence[str], is_cancelled: Callable[[], bool]
    ) -> str:
        seconds = len(samples) / INPUT_SAMPLE_RATE
        token_limit = min(get_token_limit(seconds, self._language), MAX_OUTPUT_TOKENS)
        prompt = self._tokenizer.encode_prompt(*hints)
        prompt_words = (*hints, PROMPT_SUFFIX) if hints else ()
        for padding_seconds in (PADDING_SECONDS, RETRY_PADDING_SECONDS):
            encoding = self._encode(samples, padding_seconds)
            if is_cancelled():
                return ""
            transcript = self._decode(encoding, prompt, token_limit, is_cancelled)
            if _may_leak_prompt(transcript, prompt_words):
                unprompted = self._decode(encoding, self._tokenizer.start_tokens, token_limit, is_cancelled)
                if not are_hints_confirmed(transcript.text, unprompted.text, prompt_words):
                    transcript = unprompted
            if not transcript.has_loop or is_cancelled():
                break
        return transcript.text

    def score_transcripts(
        self, samples: FloatArray, texts: Sequence[str], hints: Sequence[str]
    ) -> list[float]:
        tokenizer, encoding = self._tokenizer, self._encode(samples, PADDING_SECONDS)
        prompt, final_tokens = (
            tokenizer.encode_prompt(*hints),
            [*tokenizer.terminator_tokens, tokenizer.end_token],
        )
        return [
            self._runtime.score_tokens(
                encoding, prompt, tokenizer.encode(f" {text.rstrip('.?!')}")[:MAX_OUTPUT_TOKENS], final_tokens
            )
            for text in texts
        ]

    def _encode(self, samples: FloatArray, padding_seconds: float) -> FloatArray:
        window_seconds = max(len(samples) / INPUT_SAMPLE_RATE + padding_seconds, MIN_WINDOW_SECONDS)
        return np.concatenate(
            [self._runtime.encode(samples, window_seconds), self._map_silence_encoding()], axis=-2
        )

    def _map_silence_encoding(self) -> FloatArray:
        """Mapped for each use, so that its 7 MB are reclaimable page cache in between."""
        encoding: FloatArray = np.load(self._silence_path, mmap_mode="r")
        return encoding

    def _decode(
        self, encoding: FloatArray, prompt: Sequence[int], token_limit: int, is_cancelled: Callable[[], bool]
    ) -> _Transcript:
        result = self._runtime.decode(encoding, prompt, token_limit, is_cancelled)
        if result.last_probabilities is None:
            return _Transcript("")
        tokens, terminators = result.tokens, self._tokenizer.terminator_tokens
        has_loop = len(tokens) >= token_limit
        is_prompted = prompt != self._tokenizer.start_tokens
        threshold = MIN_PROMPTED_TERMINATOR_PROBABILITY if is_prompted else MIN_TERMINATOR_PROBABILITY
        if has_loop:
            tokens = truncate_repetition(tokens)
        elif tokens[-1] in terminators and result.last_probabilities[terminators].sum() < threshold:
            tokens = tokens[:-1]
        text, score = strip_captions(self._tokenizer.decode(tokens)), result.mean_log_probability
        if is_noise_transcript(text, result.no_speech_probability, score, has_loop=has_loop):
            return _Transcript("")
        return _Transcript(text, score > CONFIDENT_LOG_PROBABILITY, has_loop or is_repetition(text))


def _may_leak_prompt(transcript: _Transcript, hints: Sequence[str]) -> bool:
    """Whisper outputs words of its prompt for audio that it cannot recognise."""
    words, hint_words = set(split_words(transcript.text)), set(split_words(" ".join(hints)))
    return bool(words & hint_words) and (words <= hint_words or not transcript.is_confident)
