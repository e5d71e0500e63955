"""Per-band estimates of stationary noise and of residual echo."""

from collections import deque

import numpy as np
from numpy.fft import rfft

from roomside.audio.aec.constants import BLOCK_SAMPLES, EPSILON, Samples, seconds_to_blocks

BAND_EDGE_BINS = np.array([3, 6, 9, 12, 16, 20, 25, 31, 38, 46, 55, 66, 79, 94, 112, 134, 162, 198, 244])
"""Bands from 100 Hz to 7.6 kHz, in bins of one block's spectrum."""
BAND_COUNT = len(BAND_EDGE_BINS) - 1
OUTLIER_MARGIN_RATIO = 6.0
"""A band counts towards an outlier above this multiple of its expected power."""
OUTLIER_THRESHOLD_NEPERS = 2.0
"""The threshold on the sum, over bands, of the natural logarithm of the power over the margin."""
DEFERRAL_TIMEOUT_BLOCKS = seconds_to_blocks(1.5)
"""A barge-in pauses playback sooner, so an outlier that playback outlasts by this long was echo."""
FORGETTING_FACTOR = 0.98

_SPREADING_KERNEL = np.array([0.15, 1, 0.15], np.float32)
_WINDOW = np.sqrt(np.hanning(BLOCK_SAMPLES + 2)[1:-1]).astype(np.float32)
_MIN_NOISE_POWERS = np.diff(BAND_EDGE_BINS).astype(np.float32) * np.float32(
    BLOCK_SAMPLES / 2 * 10 ** (-78 / 10)
)


def compute_band_powers(block: Samples) -> Samples:
    """Return the power in each band, of a block or of each row."""
    spectrum = rfft(block * _WINDOW)
    return sum_bins_by_band(spectrum.real**2 + spectrum.imag**2)


def band_powers_to_energy(band_powers: Samples) -> float:
    return float(band_powers.sum()) * 4 / BLOCK_SAMPLES


def sum_bins_by_band(bin_powers: Samples) -> Samples:
    return np.add.reduceat(bin_powers, BAND_EDGE_BINS, axis=-1)[..., :-1]


def spread_band_powers(band_powers: Samples) -> Samples:
    """Model distortion and spectral leakage: spread power to adjacent bands, and 2% of the mean to all."""
    spread: Samples = (
        np.convolve(band_powers, _SPREADING_KERNEL, "same") + np.float32(0.02) * band_powers.mean()
    )
    return spread


class NoiseFloorEstimator:
    """Estimates stationary noise from the 20th percentile of the last 64 blocks added."""

    def __init__(self) -> None:
        self._history: deque[Samples] = deque(maxlen=64)
        self._estimate: Samples | None = _MIN_NOISE_POWERS

    def add_block(self, band_powers: Samples) -> None:
        self._history.append(band_powers)
        self._estimate = None

    @property
    def band_powers(self) -> Samples:
        if self._estimate is None:
            self._estimate = 2 * np.sort(self._history, axis=0)[len(self._history) // 5] + _MIN_NOISE_POWERS
        return self._estimate


class ResidualEchoEstimator:
    """Tracks the ratio of residual echo to a predictor in each band, ignoring outliers such as speech.

    All array arguments are band powers.
    """

    def __init__(self) -> None:
        self._residual_sum: Samples = np.zeros(BAND_COUNT, np.float32)
        self._predictor_sum: Samples = np.full(BAND_COUNT, EPSILON, np.float32)
        self._deferred_updates: deque[tuple[int, Samples, Samples]] = deque()
        """The index of the last outlier, the error and the predictor of each block held back."""
        self._block_index = self._far_end_silence_blocks = 0

    def estimate_residual(self, predictor: Samples) -> Samples:
        return self._residual_sum / self._predictor_sum * predictor

    def add_block(
        self, error: Samples, predictor: Samples, noise: Samples, far_end_active: bool, headroom: Samples
    ) -> None:
        """Adapt to `error`, or defer that if it is far above residual echo plus `noise` and `headroom`."""
        self._block_index += 1
        expected = self.estimate_residual(predictor) + noise + headroom
        log_excess = np.log(error / (OUTLIER_MARGIN_RATIO * expected) + EPSILON)
        is_outlier = float(log_excess.clip(0, 2).sum()) > OUTLIER_THRESHOLD_NEPERS
        self._far_end_silence_blocks = 0 if far_end_active else self._far_end_silence_blocks + 1
        deferred = self._deferred_updates
        if self._far_end_silence_blocks > seconds_to_blocks(0.45):
            deferred.clear()
        elif is_outlier or (deferred and self._block_index - deferred[-1][0] < 3):
            deferred.append((self._block_index if is_outlier else deferred[-1][0], error, predictor))
        elif far_end_active:
            self.update(error, predictor, noise)
        while far_end_active and deferred and self._block_index - deferred[0][0] > DEFERRAL_TIMEOUT_BLOCKS:
            self.update(*deferred.popleft()[1:], noise)

    def update(self, error: Samples, predictor: Samples, noise: Samples) -> None:
        self._residual_sum = FORGETTING_FACTOR * self._residual_sum + np.maximum(error - noise, 0)
        self._predictor_sum = FORGETTING_FACTOR * self._predictor_sum + predictor + EPSILON

    def discard_deferred_updates(self) -> None:
        self._deferred_updates.clear()
