"""Estimates the real-time factor of synthesis: seconds of computation per second of audio."""

_DECAY_PER_CHUNK = 0.95


class RealTimeFactorEstimator:
    """A ratio of exponentially decaying sums. It starts as if `prior_audio_seconds` had taken no time."""

    def __init__(self, prior_audio_seconds: float = 0.0) -> None:
        self._elapsed_seconds = 0.0
        self._audio_seconds = prior_audio_seconds

    @property
    def value(self) -> float:
        return self._elapsed_seconds / self._audio_seconds if self._audio_seconds else 0.0

    def add_chunk(self, elapsed_seconds: float, audio_seconds: float) -> None:
        self._elapsed_seconds = _DECAY_PER_CHUNK * self._elapsed_seconds + elapsed_seconds
        self._audio_seconds = _DECAY_PER_CHUNK * self._audio_seconds + audio_seconds
