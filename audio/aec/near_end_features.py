"""The input features of the near-end detector. Changing them requires retraining it."""

import numpy as np
from numpy.fft import irfft, rfft

from roomside.audio.aec.constants import BLOCK_SAMPLES, EPSILON, MAX_DELAY_SAMPLES, Samples, Spectra
from roomside.audio.aec.kalman_filter import PRECURSOR_TAPS
from roomside.audio.aec.render_buffer import RenderBuffer
from roomside.audio.aec.residual_echo_estimator import BAND_COUNT, BAND_EDGE_BINS, compute_band_powers
from roomside.audio.aec.subtractor import EchoSubtractor

FEATURE_COUNT = 32
_LAG_COUNT = MAX_DELAY_SAMPLES // BLOCK_SAMPLES + 1
_MIN_BIN_POWER = np.float32(BLOCK_SAMPLES / 4 * 10 ** (-85 / 10))
_BAND_BIN_COUNTS = 2 * np.diff(BAND_EDGE_BINS).astype(np.float32)
_MIN_POWERS = _BAND_BIN_COUNTS * _MIN_BIN_POWER
_MIN_EXCITATION_POWER = BLOCK_SAMPLES**2 / 4 * 10 ** (-55 / 10)
_CORRELATION_DECAY = np.float32(0.995)
_MIN_PITCH_SAMPLES, _MAX_PITCH_SAMPLES = 36, 230
"""Pitch periods from 444 Hz to 70 Hz."""
_BIN_PHASES = np.linspace(0, np.pi, BLOCK_SAMPLES + 1, dtype=np.float32)
_PITCH_WEIGHTS = np.interp(np.arange(BLOCK_SAMPLES + 1), [3, 8, 64, 256], [0, 1, 1, 0]).astype(np.float32)
"""The weight of each bin in the pitch search: 125 Hz to 1 kHz, falling to 0 at 4 kHz."""
# Two blocks resolve pitch harmonics. The window peaks late, so that an onset shows in its own block.
_WINDOW = np.concatenate([np.hanning(1664)[:832], np.hanning(384)[192:]]).astype(np.float32)
_WINDOW *= np.sqrt(BLOCK_SAMPLES / 4 / (_WINDOW @ _WINDOW))


def compute_long_spectra(signals: Samples) -> Spectra:
    """Return the spectrum of each row of `signals`, which are two blocks long."""
    spectra: Spectra = rfft(signals * _WINDOW)
    return spectra


def sum_long_bins_by_band(values: Samples) -> Samples:
    return np.add.reduceat(values, 2 * BAND_EDGE_BINS, axis=-1)[..., :-1]


class NearEndFeatureExtractor:
    """Describes each band of a block by log power ratios, and by the error's similarity to the far end."""

    def __init__(self, render_buffer: RenderBuffer) -> None:
        self._envelope_correlation = 0.0
        """Of the render and capture band levels, at the best lag. It is near 0 with no echo."""
        self._render_buffer = render_buffer
        self._signals = np.zeros((4, 2 * BLOCK_SAMPLES), np.float32)
        """The error, the echo estimate, the aligned render signal, and that signal one block later."""
        self._previous_error_levels = np.log10(_MIN_POWERS)
        self._render_levels = np.tile(self._previous_error_levels, (_LAG_COUNT, 1))
        self._render_deviations = np.zeros((_LAG_COUNT, BAND_COUNT), np.float32)
        self._mean_levels = np.zeros((2, BAND_COUNT), np.float32)
        self._lag_correlations = np.zeros(_LAG_COUNT, np.float32)
        self._variances = np.full(2, 1e-3, np.float32)
        self._block_count = self._excited_block_count = self._filter_age_blocks = self._lag_blocks = 0
        self._previous_pitch_samples = _MIN_PITCH_SAMPLES

    def extract_features(
        self,
        *,
        capture: Samples,
        error: Samples,
        render_position: int,
        noise_powers: Samples,
        subtractor: EchoSubtractor | None,
    ) -> Samples:
        """Return a (BAND_COUNT, FEATURE_COUNT) array for the next block.

        `render_position` is that of the latest sample played. `subtractor` is None with no echo path.
        """
        spectra = self._compute_spectra(capture, error, render_position, subtractor)
        magnitudes = np.abs(spectra)
        powers = magnitudes**2
        band_powers = sum_long_bins_by_band(powers)
        cross = spectra[0] * spectra[1].conj()
        products = sum_long_bins_by_band(np.vstack([cross.real, cross.imag, magnitudes[0] * magnitudes[1:3]]))
        latest_power = compute_band_powers(
            self._render_buffer.read(render_position - BLOCK_SAMPLES, render_position)
        )
        other_powers = [
            np.maximum(band_powers[0] + band_powers[1] + 2 * products[0], 0),
            latest_power,
            noise_powers,
            noise_powers + (subtractor.residual_powers if subtractor else 0),
        ]
        levels = np.log10(np.vstack([band_powers, *other_powers]) + _MIN_POWERS)
        error_level, echo_level, render_level, next_render_level = levels[:4]
        capture_level, latest_level, noise_level, residual_level = levels[4:]
        self._align_render_envelope(latest_level, capture_level)
        self._excited_block_count += float(latest_power.sum()) > _MIN_EXCITATION_POWER
        is_filter_new = subtractor is not None and subtractor.blocks_since_alignment <= 1
        self._filter_age_blocks = 0 if is_filter_new else self._filter_age_blocks + 1

        features = np.empty((FEATURE_COUNT, BAND_COUNT), np.float32)
        features[:10] = (
            error_level - noise_level,
            error_level - residual_level,
            capture_level - error_level,
            echo_level - error_level,
            echo_level - noise_level,
            error_level - self._previous_error_levels,
            error_level + 2,
            render_level + 1,
            next_render_level + 1,
            self._render_levels.max(axis=0) + 1,
        )
        features[:10] = features[:10].clip(-5, 5) / 2
        features[10:14] = products / (np.sqrt(band_powers[0] * band_powers[[1, 1, 1, 2]]) + _MIN_POWERS)
        features[11] = np.abs(features[11])
        # Spectral flatness: a second voice fills the valleys between the far end's harmonics.
        mean_levels = sum_long_bins_by_band(np.log10(powers[:3] + _MIN_BIN_POWER)) / _BAND_BIN_COUNTS
        features[14:17] = mean_levels - levels[:3] + np.log10(_BAND_BIN_COUNTS)
        features[17:21], pitch_features = self._measure_periodicity(magnitudes[[0, 2]])
        features[21] = np.linspace(-1, 1, BAND_COUNT)
        features[22:].T[:] = (
            *pitch_features,
            subtractor is not None,
            self._envelope_correlation,
            min(self._excited_block_count / (2 * _LAG_COUNT), 1.0),
            0.8**self._filter_age_blocks,
            0.98**self._filter_age_blocks,
            float(np.abs(capture).max()) > 0.99,
        )
        self._previous_error_levels = error_level
        return features.T

    def _compute_spectra(
        self, capture: Samples, error: Samples, render_position: int, subtractor: EchoSubtractor | None
    ) -> Spectra:
        end = render_position - self._lag_blocks * BLOCK_SAMPLES
        if subtractor:
            end = round(subtractor.filter.position) - PRECURSOR_TAPS
        render = self._render_buffer.read(end - 2 * BLOCK_SAMPLES, min(end, render_position) + BLOCK_SAMPLES)
        render = np.pad(render, (0, 3 * BLOCK_SAMPLES - len(render)))
        self._signals[:2, :BLOCK_SAMPLES] = self._signals[:2, BLOCK_SAMPLES:]
        self._signals[:2, BLOCK_SAMPLES:] = error, capture - error
        self._signals[2:] = render[:-BLOCK_SAMPLES], render[BLOCK_SAMPLES:]
        return compute_long_spectra(self._signals)

    def _measure_periodicity(self, magnitudes: Samples) -> tuple[Samples, tuple[float, ...]]:
        """Compare the pitch of the error and of the render signal, which are the rows of `magnitudes`.

        Returns each signal's periodicity in each band at each pitch, and four features of the whole block.
        """
        weighted = magnitudes * _PITCH_WEIGHTS
        autocorrelations = irfft(weighted)
        candidates = autocorrelations[:, _MIN_PITCH_SAMPLES:_MAX_PITCH_SAMPLES]
        strengths = 2 * candidates.max(axis=1) / (autocorrelations[:, 0] + 1e-5)
        periods = candidates.argmax(axis=1) + _MIN_PITCH_SAMPLES
        combs = np.cos(periods.astype(np.float32)[:, None] * _BIN_PHASES)
        periodicities = sum_long_bins_by_band(magnitudes[:, None] * combs) / (
            sum_long_bins_by_band(magnitudes)[:, None] + _MIN_POWERS
        )
        octaves = np.log2(periods[0] / np.array([self._previous_pitch_samples, periods[1]]))
        self._previous_pitch_samples = int(periods[0])
        pitch_matches = np.exp(-10 * np.abs(octaves - np.rint(octaves)))
        return 2 * periodicities.reshape(4, BAND_COUNT), (*strengths, *pitch_matches)

    def _align_render_envelope(self, render_level: Samples, capture_level: Samples) -> None:
        """Find the lag in blocks at which the band envelopes correlate best, and that correlation.

        Unlike the waveform's delay estimate, it survives heavy distortion and a device's own processing.
        """
        self._block_count += 1
        levels = np.stack([render_level, capture_level])
        self._mean_levels += (levels - self._mean_levels) * np.float32(max(1 / self._block_count, 0.2))
        deviations = (levels - self._mean_levels).clip(-1.5, 1.5)
        self._render_levels[1:] = self._render_levels[:-1]
        self._render_deviations[1:] = self._render_deviations[:-1]
        self._render_levels[0], self._render_deviations[0] = render_level, deviations[0]
        self._lag_correlations = (
            _CORRELATION_DECAY * self._lag_correlations + self._render_deviations @ deviations[1]
        )
        self._variances = _CORRELATION_DECAY * self._variances + (deviations**2).sum(axis=1)
        self._lag_blocks = int(self._lag_correlations.argmax())
        self._envelope_correlation = float(
            self._lag_correlations[self._lag_blocks] / (np.sqrt(self._variances.prod()) + EPSILON)
        )
