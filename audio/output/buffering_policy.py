"""Decides how much audio a speech must buffer before it plays, so that slow synthesis causes no underrun."""

from roomside.audio.interfaces import OUTPUT_SAMPLE_RATE
from roomside.audio.tts.real_time_factor import RealTimeFactorEstimator

MAX_BUFFERING_SECONDS = 20
"""A speech plays after this wait even if a gap will follow. The room abandons one that is silent for 60 s."""
_MAX_REQUIRED_SECONDS = 60

# Below this real-time factor, every chunk is ready before the previous one ends.
_MAX_UNBUFFERED_REAL_TIME_FACTOR = 0.35
# The longest early step of synthesis takes about as long as this much audio does on average.
_STEP_AUDIO_SECONDS = 0.8
_SAFETY_FACTOR = 1.25
# Offsets the fixed cost in the very first chunk, which would otherwise make a fast CPU look slow.
_PRIOR_AUDIO_SECONDS = 0.3


class BufferingPolicy:
    """Learns the synthesizer's speed, as one room experiences it, from the chunks of all its speeches."""

    def __init__(self) -> None:
        self._real_time_factor = RealTimeFactorEstimator(_PRIOR_AUDIO_SECONDS)

    def record_chunk(self, elapsed_seconds: float, sample_count: int) -> None:
        self._real_time_factor.add_chunk(elapsed_seconds, sample_count / OUTPUT_SAMPLE_RATE)

    def get_required_sample_count(self, remaining_sample_count: int) -> int:
        """Return the buffer level that outlasts the synthesis of `remaining_sample_count` more samples.

        At a real-time factor r > 1, the buffer loses r - 1 samples for each one not yet synthesized.
        """
        real_time_factor = self._real_time_factor.value
        if real_time_factor < _MAX_UNBUFFERED_REAL_TIME_FACTOR:
            return 0
        deficit = max(0.0, _SAFETY_FACTOR * real_time_factor - 1) * remaining_sample_count
        step_reserve = real_time_factor * _STEP_AUDIO_SECONDS * OUTPUT_SAMPLE_RATE
        return round(min(deficit + step_reserve, _MAX_REQUIRED_SECONDS * OUTPUT_SAMPLE_RATE))
