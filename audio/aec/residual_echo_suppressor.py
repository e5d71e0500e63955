"""Attenuates the bands in which the near-end detector finds little near-end speech."""

import numpy as np
from numpy.fft import irfft, rfft

from roomside.audio.aec.constants import BLOCK_SAMPLES, Samples
from roomside.audio.aec.residual_echo_estimator import BAND_EDGE_BINS

MIN_GAIN = 0.03
GAIN_EXPONENT = 0.5
_BAND_CENTER_BINS = BAND_EDGE_BINS[:-1] + BAND_EDGE_BINS[1:]
_BINS = np.arange(BLOCK_SAMPLES + 1)
_CROSSFADE = np.minimum(np.arange(BLOCK_SAMPLES, dtype=np.float32) / (BLOCK_SAMPLES / 4), 1)
_MARGIN_SAMPLES = BLOCK_SAMPLES // 2


class ResidualEchoSuppressor:
    """A zero-phase filter with no delay: the samples after the block are taken to mirror its end."""

    def __init__(self) -> None:
        self._gains = np.ones((2, len(_BINS)), np.float32)
        """For the previous block and the current one."""
        self._previous_error: Samples = np.zeros(BLOCK_SAMPLES, np.float32)

    def suppress_echo(self, error: Samples, near_end_ratios: Samples) -> Samples:
        """Filter the next block. `near_end_ratios` is near-end power over error power in each band."""
        band_gains = np.maximum(near_end_ratios**GAIN_EXPONENT, MIN_GAIN)
        self._gains[:] = self._gains[1], np.interp(_BINS, _BAND_CENTER_BINS, band_gains)
        frame = np.concatenate(
            [self._previous_error[-_MARGIN_SAMPLES:], error, error[: -_MARGIN_SAMPLES - 1 : -1]]
        )
        self._previous_error = error
        previous, current = irfft(rfft(frame) * self._gains)[:, _MARGIN_SAMPLES:-_MARGIN_SAMPLES]
        suppressed: Samples = previous + (current - previous) * _CROSSFADE
        return suppressed
