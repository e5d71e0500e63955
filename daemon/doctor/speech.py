"""Checks that the speech models load, pass a round trip, and are fast enough on this machine."""

import asyncio
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from difflib import SequenceMatcher

import numpy as np
import soxr

from roomside.audio.interfaces import (
    INPUT_SAMPLE_RATE,
    OUTPUT_SAMPLE_RATE,
    SpeechError,
    Synthesizer,
    Transcriber,
)
from roomside.daemon.config.schema import Config, ConfigError
from roomside.daemon.config.validation import validate_wake_words
from roomside.daemon.doctor.findings import Finding, Verdict
from roomside.daemon.model_selection import ModelSelection, is_model_selected_by_speed, select_model
from roomside.daemon.speech_models import load_speech_models

TEST_SENTENCE = "Please turn on the kitchen light and tell me about the weather."
MIN_TRANSCRIPT_SIMILARITY = 0.6
MAX_TRANSCRIPTION_SECONDS = 1.0
"""For TEST_SENTENCE. A longer time adds noticeable latency to every turn."""
MAX_LIGHT_PROFILE_SECONDS = 2.5
"""Up to this transcription time, the smallest model is likely to meet MAX_TRANSCRIPTION_SECONDS."""
MAX_SYNTHESIS_REAL_TIME_FACTOR = 0.8
"""Near 1, playback underruns."""


@dataclass(frozen=True)
class SpeechTimings:
    transcription_seconds: float
    first_audio_seconds: float
    synthesis_real_time_factor: float


def check_speech_models(config: Config) -> Iterator[Finding]:
    from roomside.audio.input.recognition import AudioRecognition

    try:
        validate_wake_words(config)
        transcriber, synthesizer = load_speech_models(config)
        AudioRecognition(config.wake, config.listening, config.language, echo_cancellation=False)
    except ConfigError as error:
        yield Finding("models", Verdict.FAILED, str(error), "Correct the path, or use a built-in wake word.")
        return
    except SpeechError as error:
        yield Finding("models", Verdict.FAILED, str(error), "Run `roomside models pull`.")
        return
    try:
        transcript, timings = asyncio.run(_measure_round_trip(transcriber, synthesizer))
    except SpeechError as error:
        yield Finding("models", Verdict.FAILED, str(error), "Check the [stt] and [tts] settings and servers.")
        return
    similarity = SequenceMatcher(None, transcript.lower(), TEST_SENTENCE.lower()).ratio()
    if issue := transcriber.get_health_issue() or synthesizer.get_health_issue():
        yield Finding("models", Verdict.FAILED, *issue)
    elif config.language == "en" and similarity < MIN_TRANSCRIPT_SIMILARITY:
        fix = "Check that stt.model and tts.voice are for this language."
        yield Finding("models", Verdict.FAILED, f"{TEST_SENTENCE!r} was transcribed as {transcript!r}", fix)
    else:
        detail = f"{config.stt.provider} transcribes what {config.tts.provider} synthesizes"
        yield Finding("models", Verdict.OK, detail)
    if is_model_selected_by_speed(config):
        yield explain_selection(timings, config, select_model(config))
    else:
        yield evaluate_speed(timings, config)


async def _measure_round_trip(
    transcriber: Transcriber, synthesizer: Synthesizer
) -> tuple[str, SpeechTimings]:
    started_at, first_audio_seconds, chunks = time.monotonic(), 0.0, []
    async for chunk in synthesizer.synthesize(TEST_SENTENCE):
        first_audio_seconds = first_audio_seconds or time.monotonic() - started_at
        chunks.append(chunk)
    if not sum(map(len, chunks)):
        raise SpeechError("text to speech returned no audio")
    pcm = np.concatenate(chunks)
    real_time_factor = (time.monotonic() - started_at) / (len(pcm) / OUTPUT_SAMPLE_RATE)
    resampled_pcm = soxr.resample(pcm, OUTPUT_SAMPLE_RATE, INPUT_SAMPLE_RATE)
    started_at = time.monotonic()
    transcript = await transcriber.transcribe(resampled_pcm)
    return transcript, SpeechTimings(time.monotonic() - started_at, first_audio_seconds, real_time_factor)


def explain_selection(timings: SpeechTimings, config: Config, selection: ModelSelection) -> Finding:
    """Return the `speed` finding for the selected model, with the reason for that model."""
    stt = config.stt.model_copy(update={"model": selection.model})
    finding = evaluate_speed(timings, config.model_copy(update={"stt": stt}))
    sentences = [f"{finding.detail}.", f"Whisper {selection.model} is selected: {selection.reason}."]
    if timings.transcription_seconds > max(MAX_TRANSCRIPTION_SECONDS, 3 * selection.sentence_seconds):
        sentences.append("It ran far slower than that, so check whether other programs are using the CPU.")
    elif finding.verdict is Verdict.OK or selection.is_slow:
        sentences.append(selection.suggestion)
    return replace(finding, detail=" ".join(filter(None, sentences)))


def evaluate_speed(timings: SpeechTimings, config: Config) -> Finding:
    """Recommend the profile `current`, `light` or `remote`."""
    stt, profile, fixes = config.stt, "current", []
    if timings.transcription_seconds > MAX_TRANSCRIPTION_SECONDS:
        if stt.provider not in ("whisper", "faster-whisper"):
            profile = "remote"
            fixes.append("Use a faster speech-to-text server, or a smaller model on it.")
        elif "tiny" not in (stt.model or "") and timings.transcription_seconds <= MAX_LIGHT_PROFILE_SECONDS:
            profile = "light"
            fixes.append('Set stt.model = "tiny".')
        else:
            profile = "remote"
            fixes.append('Transcribe on a server (stt.provider = "wyoming"), or make this a satellite.')
    if timings.synthesis_real_time_factor > MAX_SYNTHESIS_REAL_TIME_FACTOR:
        if config.tts.provider == "piper" and not (config.tts.voice or "").endswith("low"):
            profile = "light" if profile == "current" else profile
            fixes.append("Set tts.voice to a voice whose name ends in -low.")
        else:
            profile = "remote"
            fixes.append('Synthesize on a fast server (tts.provider = "wyoming"), or make this a satellite.')
    detail = (
        f"transcribes a sentence in {timings.transcription_seconds:.2f} s; synthesis starts in "
        f"{timings.first_audio_seconds:.2f} s, at a real-time factor of "
        f"{timings.synthesis_real_time_factor:.2f}; the {profile} profile fits"
    )
    values: dict[str, float | str] = {
        "transcribe_seconds": round(timings.transcription_seconds, 3),
        "first_sound_seconds": round(timings.first_audio_seconds, 3),
        "synthesis_load": round(timings.synthesis_real_time_factor, 3),
        "profile": profile,
    }
    return Finding("speed", Verdict.WARNING if fixes else Verdict.OK, detail, " ".join(fixes), values)
