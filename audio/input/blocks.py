"""The 32 ms block, which is the unit of processing and of time in the input chain."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from roomside.audio.interfaces import INPUT_SAMPLE_RATE, Pcm

BLOCK_SAMPLES = 512
BLOCK_SECONDS = BLOCK_SAMPLES / INPUT_SAMPLE_RATE
SILENCE_DB = -96.0
VAD_ACTIVATION_THRESHOLD = 0.45
_ACTIVE_RANGE_DB = 20.0


def seconds_to_blocks(seconds: float) -> int:
    return round(seconds / BLOCK_SECONDS)


WAKE_WORD_BLOCKS = seconds_to_blocks(1.0)
"""The duration of a wake word and of the delay until its detection."""


def measure_level_db(pcm: Pcm) -> float:
    """The RMS level in dBFS, at least SILENCE_DB."""
    samples = pcm.astype(np.float32)
    power = float(samples @ samples) / (len(samples) * 32768**2)
    return max(10 * math.log10(power), SILENCE_DB) if power else SILENCE_DB


def measure_active_level_db(levels_db: Sequence[float]) -> float:
    """The active speech level: the mean power of the block levels within 20 dB of the highest."""
    threshold_db = max(levels_db) - _ACTIVE_RANGE_DB
    powers = [10 ** (level_db / 10) for level_db in levels_db if level_db > threshold_db]
    return 10 * math.log10(sum(powers) / len(powers))


@dataclass(frozen=True, slots=True)
class AnalyzedBlock:
    """A block after echo cancellation and voice activity detection."""

    pcm: Pcm
    level_db: float
    speech_probability: float = 0.0
    over_playback: bool = False
    onset_blocks: int | None = None
    """During echo: the double-talk detector has confirmed speech, which started this many blocks ago."""
    suspected_echo: bool = False
    suspected_earcon: bool = False
    """The block may contain only an earcon's echo. It can continue an utterance, but not start one."""
    is_near_end_confirmed: bool = False
    """During echo: with hindsight, the double-talk detector is sure of speech shortly before this block."""

    @property
    def is_speech(self) -> bool:
        return self.speech_probability >= VAD_ACTIVATION_THRESHOLD
