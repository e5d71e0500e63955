"""Alignment of the capture signal with the render signal by cross-correlation."""

from dataclasses import dataclass

import numpy as np
from numpy.fft import irfft, rfft

from roomside.audio.aec.constants import EPSILON, Samples, Spectra, apply_pre_emphasis, compute_energy

MIN_PEAK_TO_RMS_RATIO = 6


@dataclass(frozen=True, slots=True)
class Match:
    offset: float
    """The fractional index, in the searched signal, of the first capture sample."""
    similarity: float
    """The squared normalised correlation: the fraction of the capture energy that is explained."""
    gain: float


def estimate_delay(capture: Samples, render: Samples) -> int | None:
    """Return the offset of `capture` in the longer `render` by GCC-PHAT, or None with no distinct peak."""
    cross_spectrum = _compute_cross_spectrum(capture, render)
    magnitude = np.abs(cross_spectrum)
    whitened = cross_spectrum / (magnitude + 0.1 * np.median(magnitude) + EPSILON)
    correlation = np.abs(irfft(whitened)[: len(render) - len(capture) + 1])
    peak_index = int(correlation.argmax())
    threshold = MIN_PEAK_TO_RMS_RATIO**2 * compute_energy(correlation) / len(correlation)
    return peak_index if correlation[peak_index] ** 2 > threshold else None


def find_best_match(capture: Samples, signal: Samples) -> Match:
    """Return the segment of the longer `signal` with the highest normalised correlation with `capture`."""
    capture, signal = apply_pre_emphasis(capture), apply_pre_emphasis(signal)
    products = irfft(_compute_cross_spectrum(capture, signal))[: len(signal) - len(capture) + 1]
    cumulative_energy = np.concatenate([[0], np.cumsum(signal * signal, dtype=np.float64)])
    energies = cumulative_energy[len(capture) :] - cumulative_energy[: -len(capture)]
    energies += 1e-5 * energies.max() + EPSILON
    scores = products / np.sqrt(energies * compute_energy(capture))
    index = int(scores[1:-1].argmax()) + 1
    # Parabolic interpolation of the peak.
    before, peak, after = scores[index - 1 : index + 2].tolist()
    fraction = min(max(0.5 * (after - before) / max(2 * peak - before - after, EPSILON), -0.5), 0.5)
    peak += 0.25 * (after - before) * fraction
    gain = float(peak * np.sqrt(compute_energy(capture) / energies[index]))
    return Match(index + fraction, min(peak, 1.0) ** 2, gain)


def _compute_cross_spectrum(capture: Samples, signal: Samples) -> Spectra:
    fft_size = 4096 * -(-len(signal) // 4096)
    return rfft(signal, fft_size) * rfft(capture, fft_size).conj()
