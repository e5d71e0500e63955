"""Measures the speed of one core at speech to text, and caches the result in the state directory."""

import platform
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from roomside.audio.interfaces import SpeechError
from roomside.audio.stt.runtime import create_onnx_session
from roomside.audio.stt.whisper.model_files import install_onnx_model
from roomside.audio.stt.whisper.runtime import ENCODER_FILE

CACHE_FILE = "cpu-speed.json"
_PROBE_FEATURE_SHAPE = (1, 80, 200)
_PROBE_RUN_COUNT = 2
_SENTENCE_TO_PROBE_RATIO = 4.0
"""The CPU time of transcribing a 3 s sentence, over that of encoding the probe's 2 s. Measured on x86_64."""


class _CachedSpeed(BaseModel):
    version: Literal[1] = 1
    cpu: str
    sentence_cpu_seconds: float = Field(gt=0, allow_inf_nan=False)


def measure_sentence_cpu_seconds(language: str) -> float:
    """Estimate the CPU time in which Whisper `base` transcribes a sentence. Raises SpeechError.

    The encoder runs on the calling thread alone. Its CPU time then excludes other processes, the loading of
    the voice, and the spinning of a thread that waits for a preempted one.
    """
    path = install_onnx_model("base", language).model_directory / ENCODER_FILE
    durations = []
    try:
        session = create_onnx_session(path, threads=1)
        for _ in range(_PROBE_RUN_COUNT):
            started_at = time.thread_time()
            session.run(None, {"features": np.zeros(_PROBE_FEATURE_SHAPE, np.float32)})
            durations.append(time.thread_time() - started_at)
    except Exception as error:  # onnxruntime's errors have no common base class
        raise SpeechError(f"the Whisper model in {path.parent} is damaged: {error}") from error
    return min(durations) * _SENTENCE_TO_PROBE_RATIO


def read_cached_cpu_seconds(state_directory: Path) -> float | None:
    """Return None if the cache is missing, invalid, or from another model of CPU."""
    with suppress(OSError, ValidationError):
        cached = _CachedSpeed.model_validate_json((state_directory / CACHE_FILE).read_bytes())
        if cached.cpu == _identify_cpu():
            return cached.sentence_cpu_seconds
    return None


def write_cached_cpu_seconds(state_directory: Path, seconds: float) -> None:
    """A failed or partial write costs only another measurement."""
    cached = _CachedSpeed(cpu=_identify_cpu(), sentence_cpu_seconds=seconds)
    with suppress(OSError):
        (state_directory / CACHE_FILE).unlink(missing_ok=True)  # `sudo roomside doctor` may own it
        with (state_directory / CACHE_FILE).open("x", encoding="utf-8") as file:
            file.write(cached.model_dump_json())


def _identify_cpu() -> str:
    cpu_info = Path("/proc/cpuinfo").read_text(errors="replace")
    models = re.findall(r"^(?:model name|CPU part|Model)\s*: (.*)", cpu_info, re.MULTILINE)
    return " ".join([platform.machine(), *sorted(set(models))])
