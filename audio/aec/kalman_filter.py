"""The adaptive model of the echo path.

The render signal is read at a fractional position that tracks clock drift, passed through a polynomial
loudspeaker nonlinearity and convolved with the room's impulse response. The response is a partitioned
frequency-domain Kalman filter (Kuech, Mabande and Enzner, 2014), whose step size falls during double-talk.
A second Kalman filter tracks the broadband parameters: gain, nonlinearity, delay and drift.
"""

from dataclasses import dataclass

import numpy as np
from numpy.fft import irfft, rfft

from roomside.audio.aec.constants import BLOCK_SAMPLES, EPSILON, Samples, Spectra, compute_energy
from roomside.audio.aec.render_buffer import RenderBuffer

PARTITION_COUNT = 14
"""The impulse response's length in blocks: 448 ms."""
PRECURSOR_TAPS = 96
"""Taps before the direct path."""
BIN_COUNT = BLOCK_SAMPLES + 1
SINC_HALF_WIDTH_TAPS = 24
"""Half the length of the fractional-delay interpolator."""
BASIS_COUNT = 4
"""The render signal and three nonlinear functions of it."""
GAIN_INDEX, DELAY_INDEX, DRIFT_INDEX = 0, BASIS_COUNT, BASIS_COUNT + 1
"""Indices in the broadband state. The nonlinear coefficients lie between GAIN_INDEX and DELAY_INDEX."""

MAX_DRIFT_SAMPLES_PER_BLOCK = 500e-6 * BLOCK_SAMPLES
INITIAL_BROADBAND_VARIANCES = np.array([1e-3, 0.03, 0.1, 0.003, 0.01, (100e-6 * BLOCK_SAMPLES) ** 2])
BROADBAND_PROCESS_NOISE = np.diag([1e-7, 1e-7, 1e-7, 1e-8, 1e-6, 1e-10])
RESPONSE_PROCESS_NOISE_RATIO = 2e-5
"""The process noise of one block, as a fraction of the response's power."""
POWER_DELAY_PRIOR = np.array([1.0, *(0.08 * 0.5 ** np.arange(PARTITION_COUNT - 1))], np.float32)[:, None]
"""The expected relative power of each partition."""
OBSERVATION_NOISE_WEIGHT = 0.6
VARIANCE_UPDATE_WEIGHT = 0.2
"""Scales the standard variance update, which ignores the correlation between speech blocks."""
CLIPPING_AMPLITUDE = 0.999

_LEAKAGE_KERNEL = np.array([0.01, 0, 0.025, 0, 0.2, 0.53, 0.2, 0, 0.025, 0, 0.01], np.float32)
_SINC_OFFSETS = np.arange(-SINC_HALF_WIDTH_TAPS + 1, SINC_HALF_WIDTH_TAPS + 1)
_DIFFERENTIATOR = (1j * np.pi * np.arange(BIN_COUNT) / BLOCK_SAMPLES).astype(np.complex64)


@dataclass(frozen=True, slots=True)
class EchoPrediction:
    echo: Samples
    error_variance: Samples
    """The variance of each frequency bin of `echo`."""
    render_spectra: Spectra
    jacobian: Samples
    """The derivatives of `echo` by gain, by each nonlinear coefficient and by delay."""

    def subtract_from(self, capture: Samples) -> Samples:
        """Return the error signal, with zeros at clipped capture samples, where it is unknown."""
        return np.where(np.abs(capture) < CLIPPING_AMPLITUDE, capture - self.echo, np.float32(0))


class KalmanFilter:
    def __init__(self, render_buffer: RenderBuffer, position: float, power_ratio: float) -> None:
        """`position` is the render position that the next block's first tap reads.

        `power_ratio` is the initial estimate of echo power over render power.
        """
        self._render_buffer = render_buffer
        self._response = np.zeros((PARTITION_COUNT, BIN_COUNT), np.complex64)
        self._response_variance = np.tile(POWER_DELAY_PRIOR * np.float32(power_ratio), BIN_COUNT)
        self._observation_noise = np.zeros(BIN_COUNT, np.float32)
        self._basis_weights = np.eye(BASIS_COUNT, dtype=np.float32)[0]
        self._error_covariance = np.diag(INITIAL_BROADBAND_VARIANCES)
        self._history = np.zeros((BASIS_COUNT, PARTITION_COUNT, BIN_COUNT), np.complex64)
        self._window = np.zeros((BASIS_COUNT, 2 * BLOCK_SAMPLES), np.float32)
        self._update_count = 0
        self._is_history_stale = True
        self.drift_samples = 0.0
        """Render samples in excess of BLOCK_SAMPLES for each capture block."""
        self.position = position

    def seek(self, position: float, gain: float = 1.0) -> None:
        """Continue from render `position` with the same impulse response, scaled by `gain`."""
        self.position, self._is_history_stale = position, True
        covariance = self._error_covariance
        covariance[DELAY_INDEX, :] = covariance[:, DELAY_INDEX] = 0
        covariance[DELAY_INDEX, DELAY_INDEX] = 0.1
        covariance[GAIN_INDEX, GAIN_INDEX] += 0.01 * (gain - 1) ** 2
        self._response *= np.float32(gain)
        self._response_variance *= np.float32(gain**2)

    def skip_block(self) -> None:
        """Advance by one block without adapting."""
        self.position += BLOCK_SAMPLES + self.drift_samples
        covariance = self._error_covariance
        covariance[DELAY_INDEX, DELAY_INDEX] = min(1.0, covariance[DELAY_INDEX, DELAY_INDEX] + 1e-3)
        self._is_history_stale = True

    def synthesize_echo(self, start: int, end: int) -> Samples:
        """Return the filter's output for render positions [`start`, `end`)."""
        taps = irfft(self._response)[:, :BLOCK_SAMPLES].ravel()
        render = self._basis_weights @ _expand_basis(self._render_buffer.read(start - len(taps), end))
        fft_size = 4096 * -(-len(render) // 4096)
        return irfft(rfft(render, fft_size) * rfft(taps, fft_size))[len(taps) : len(render)]

    def predict_echo(self) -> EchoPrediction:
        """Predict the next block. Follow with `adapt_to_error`, or with `seek` to predict it again."""
        if self._is_history_stale:
            for age in range(PARTITION_COUNT, 0, -1):
                self._append_render_block(self.position - age * (BLOCK_SAMPLES + self.drift_samples))
            self._is_history_stale = False
        self._append_render_block(self.position)
        weights = self._basis_weights.astype(np.complex64)
        spectra = (weights @ self._history.reshape(BASIS_COUNT, -1)).reshape(PARTITION_COUNT, BIN_COUNT)
        components = (self._history * self._response).sum(axis=1)
        components[GAIN_INDEX] = weights @ components
        jacobian = irfft(np.vstack([components, components[GAIN_INDEX] * _DIFFERENTIATOR]))[:, BLOCK_SAMPLES:]
        error_variance = (self._response_variance * _compute_power(spectra)).sum(axis=0)
        return EchoPrediction(jacobian[GAIN_INDEX], error_variance, spectra, jacobian)

    def adapt_to_error(self, prediction: EchoPrediction, error: Samples) -> None:
        """Update the model from the `error` signal of `prediction`, and advance by one block."""
        self._update_count += 1
        jacobian = _compute_padded_spectrum(prediction.jacobian)
        innovation = _compute_padded_spectrum(error)
        power = _compute_power(innovation)
        self._observation_noise = np.maximum(0.6 * self._observation_noise + 0.4 * power, 0.7 * power)
        if self._update_count > 8 and compute_energy(prediction.echo) > 1e-7:
            noise = self._observation_noise + 0.25 * prediction.error_variance + EPSILON
            innovation = self._adapt_broadband_state(jacobian, innovation, noise)
        self._adapt_response(prediction, innovation)
        self.position += BLOCK_SAMPLES + self.drift_samples
        covariance = self._error_covariance
        covariance[DELAY_INDEX, :] += covariance[DRIFT_INDEX, :]
        covariance[:, DELAY_INDEX] += covariance[:, DRIFT_INDEX]
        covariance += BROADBAND_PROCESS_NOISE * (covariance.diagonal() < INITIAL_BROADBAND_VARIANCES)

    def _adapt_broadband_state(self, jacobian: Spectra, innovation: Spectra, noise: Samples) -> Spectra:
        """Update gain, nonlinearity, delay and drift. Return the innovation that they do not explain."""
        weighted = jacobian.conj() * (0.25 / noise)
        prior = self._error_covariance
        information, gradient = np.zeros_like(prior), np.zeros(len(prior))
        information[:DRIFT_INDEX, :DRIFT_INDEX] = (weighted.astype(np.complex128) @ jacobian.T).real
        gradient[:DRIFT_INDEX] = (weighted @ innovation).real
        posterior = np.linalg.solve(np.eye(len(gradient)) + prior @ information, prior)
        self._error_covariance = (posterior + posterior.T) / 2
        step = self._error_covariance @ gradient
        # The linearisation holds up to 0.5 samples of delay and 30% of gain.
        step /= max(1.0, abs(step[DELAY_INDEX]) / 0.5, abs(step[GAIN_INDEX]) / 0.3)
        self._response *= np.float32(1 + step[GAIN_INDEX])
        self._basis_weights[1:] += step[1:BASIS_COUNT]
        self.position += float(step[DELAY_INDEX])
        drift = self.drift_samples + float(step[DRIFT_INDEX])
        self.drift_samples = min(max(drift, -MAX_DRIFT_SAMPLES_PER_BLOCK), MAX_DRIFT_SAMPLES_PER_BLOCK)
        remainder: Spectra = innovation - step[:DRIFT_INDEX].astype(np.complex64) @ jacobian
        return remainder

    def _adapt_response(self, prediction: EchoPrediction, innovation: Spectra) -> None:
        # Windowing the prediction to one block leaks each bin's error into its neighbours.
        leaked_variance = np.convolve(prediction.error_variance, _LEAKAGE_KERNEL, "same")
        kalman_gain = self._response_variance / (
            leaked_variance + OBSERVATION_NOISE_WEIGHT * self._observation_noise + EPSILON
        )
        taps = irfft(kalman_gain * prediction.render_spectra.conj() * innovation)
        taps[:, BLOCK_SAMPLES:] = 0
        self._response += rfft(taps)
        self._response_variance *= np.maximum(
            1 - VARIANCE_UPDATE_WEIGHT * kalman_gain * _compute_power(prediction.render_spectra), 0.3
        )
        self._response_variance += RESPONSE_PROCESS_NOISE_RATIO * _compute_power(self._response)

    def _append_render_block(self, position: float) -> None:
        """Append the spectra of the render block at the fractional `position` to the history."""
        index, half_width = int(position // 1), SINC_HALF_WIDTH_TAPS
        offsets = _SINC_OFFSETS - (position - index)
        kernel = (np.sinc(offsets) * np.cos(offsets * (np.pi / 2 / half_width)) ** 2).astype(np.float32)
        render = self._render_buffer.read(index - half_width + 1, index + BLOCK_SAMPLES + half_width)
        self._window[:, :BLOCK_SAMPLES] = self._window[:, BLOCK_SAMPLES:]
        for row, basis_signal in zip(self._window, _expand_basis(render), strict=True):
            row[BLOCK_SAMPLES:] = np.correlate(basis_signal, kernel)
        self._history[:, 1:] = self._history[:, :-1]
        self._history[:, 0] = rfft(self._window)


def _compute_padded_spectrum(block: Samples) -> Spectra:
    """Return the spectrum of a block (or of each row) in the second half of the overlap-save window."""
    padded = np.zeros((*block.shape[:-1], 2 * BLOCK_SAMPLES), np.float32)
    padded[..., BLOCK_SAMPLES:] = block
    return rfft(padded)


def _compute_power(spectra: Spectra) -> Samples:
    return spectra.real**2 + spectra.imag**2


def _expand_basis(samples: Samples) -> Samples:
    square = samples * samples
    return np.stack([samples, samples * np.abs(samples), samples * square, square])
