"""Generates the earcons. They are bell-like decaying notes, which the VAD does not classify as speech."""

import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from roomside.audio.enums import Earcon
from roomside.audio.interfaces import OUTPUT_SAMPLE_RATE, Pcm

_C5_HZ, _E5_HZ, _G5_HZ, _A5_HZ, _C6_HZ, _E6_HZ = 523.25, 659.26, 783.99, 880.0, 1046.5, 1318.5
_ATTACK_SECONDS, _RELEASE_SECONDS = 0.004, 0.04


class _EarconSpec(NamedTuple):
    duration_seconds: float
    peak_amplitude: float
    decay_seconds: float
    notes: list[tuple[float, float]]
    """The onset in seconds and the frequency in Hz of each note."""


_SPECS = {
    Earcon.READY: _EarconSpec(
        1.3, 0.6, 0.25, [(0.15, _C5_HZ), (0.35, _E5_HZ), (0.55, _G5_HZ), (0.75, _C6_HZ)]
    ),
    Earcon.WAKE: _EarconSpec(0.2, 0.3, 0.04, [(0, _A5_HZ), (0.07, _E6_HZ)]),
    Earcon.SLEEP: _EarconSpec(0.26, 0.18, 0.05, [(0, _A5_HZ), (0.09, _E5_HZ)]),
    Earcon.WORKING: _EarconSpec(0.25, 0.07, 0.03, [(0, _G5_HZ), (0.13, _G5_HZ)]),
    Earcon.ERROR: _EarconSpec(0.45, 0.3, 0.08, [(0, 440.0), (0.16, 311.13)]),
    # The VAD takes the echo of a note in the pitch range of a voice, below about 350 Hz, for speech.
    Earcon.REFUSED: _EarconSpec(0.18, 0.25, 0.05, [(0, 392.0)]),
    Earcon.ALARM: _EarconSpec(1.0, 0.7, 0.09, [(0, _C6_HZ), (0.14, _E6_HZ), (0.42, _C6_HZ), (0.56, _E6_HZ)]),
}


@functools.cache
def generate_earcon(earcon: Earcon) -> Pcm:
    """Return the samples of `earcon` at OUTPUT_SAMPLE_RATE."""
    spec = _SPECS[earcon]
    times = np.arange(round(spec.duration_seconds * OUTPUT_SAMPLE_RATE)) / OUTPUT_SAMPLE_RATE
    samples = np.zeros_like(times)
    for onset, frequency in spec.notes:
        elapsed = np.maximum(times - onset, 0)
        envelope = np.minimum(elapsed / _ATTACK_SECONDS, 1) * np.exp(-elapsed / spec.decay_seconds)
        phase = 2 * np.pi * frequency * elapsed
        samples += envelope * (np.sin(phase) + 0.2 * envelope * np.sin(4 * phase))
    if earcon is Earcon.READY:
        samples += 0.4 * _generate_pink_noise(len(times))
    samples *= np.minimum((spec.duration_seconds - times) / _RELEASE_SECONDS, 1)
    return np.asarray(samples * (spec.peak_amplitude * 32767 / np.abs(samples).max()), np.int16)


def _generate_pink_noise(sample_count: int) -> NDArray[np.float64]:
    """Return a burst with a smooth envelope, which excites the echo path from 80 to 7800 Hz."""
    frequencies = np.fft.rfftfreq(sample_count, 1 / OUTPUT_SAMPLE_RATE)
    magnitudes = ((frequencies > 80) & (frequencies < 7800)) / np.sqrt(np.maximum(frequencies, 300))
    phases = 2 * np.pi * np.random.default_rng(1).random(len(frequencies))
    noise = np.fft.irfft(magnitudes * np.exp(1j * phases), sample_count)
    envelope = np.minimum(2 * np.sin(np.linspace(0, np.pi, sample_count)), 1)
    return np.asarray(noise / noise.std() * envelope)
