"""The nonlinear and time-varying behaviour of a cheap loudspeaker and microphone, for the room simulator.

Samples are floats in [-1, 1]. Each model keeps its state between calls, so blocks may have any size.
"""

from dataclasses import dataclass

import numpy as np
from scipy.signal import butter, lfilter

SAMPLE_RATE = 16_000


@dataclass(frozen=True)
class DeviceProfile:
    """The defaults are an ideal device, apart from the loudspeaker's low cut-off."""

    resonance_hz: float = 150
    """The loudspeaker's high-pass corner. Cone excursion is the signal below it."""
    excursion_distortion: float = 0
    """The depth by which excursion modulates the signal: distortion with memory."""
    clip_amplitude: float = 10
    """The amplifier saturates here."""
    compression_exponent: float = 0
    """1 - 1/ratio of a two-band compressor; 0 is off."""
    compression_seconds: float = 0.03
    rattle_gain: float = 0
    """The level of the noise that excursion peaks excite."""
    path_movement: float = 0
    """The amplitude of a second echo path, relative to the first, whose gain varies over time."""
    movement_hz: float = 0.3
    agc_exponent: float = 0
    """The strength of the microphone's automatic gain control; 0 is off."""
    noise_gate_db: float | None = None
    """The microphone is attenuated below this level in dBFS."""
    microphone_clip_amplitude: float = 1
    dc_offset: float = 0


def create_random_profile(seed):
    rng = np.random.default_rng([seed, 1])

    def draw_log_uniform(low, high, probability=1.0, default=0):
        value = float(np.exp(rng.uniform(np.log(low), np.log(high))))
        return value if rng.random() < probability else default

    severity = draw_log_uniform(0.3, 1.6)  # Faults go together: a cheap device has all of them.
    return DeviceProfile(
        resonance_hz=draw_log_uniform(150, 800),
        excursion_distortion=severity * draw_log_uniform(0.05, 0.7),
        clip_amplitude=draw_log_uniform(0.12, 0.8, 0.6, default=10),
        compression_exponent=min(severity, 1) * draw_log_uniform(0.2, 0.85, 0.65),
        compression_seconds=draw_log_uniform(0.005, 0.2),
        rattle_gain=severity * draw_log_uniform(0.03, 0.6, 0.5),
        path_movement=severity * draw_log_uniform(0.04, 0.6, 0.8),
        movement_hz=draw_log_uniform(0.1, 1.5),
        agc_exponent=draw_log_uniform(0.15, 0.7, 0.3),
        noise_gate_db=rng.uniform(-62, -48) if rng.random() < 0.2 else None,
        microphone_clip_amplitude=draw_log_uniform(0.15, 0.7, 0.25, default=1),
        dc_offset=draw_log_uniform(0.002, 0.06, 0.4),
    )


class _Filter:
    def __init__(self, numerator, denominator):
        self._coefficients = numerator, denominator
        self._state = np.zeros(max(len(numerator), len(denominator)) - 1)

    def __call__(self, samples):
        output, self._state = lfilter(*self._coefficients, samples, zi=self._state)
        return output


def _create_butterworth(order, hertz, band_type):
    return _Filter(*butter(order, hertz, band_type, fs=SAMPLE_RATE))


def _create_smoother(seconds):
    pole = np.exp(-1 / (seconds * SAMPLE_RATE))
    return _Filter([1 - pole], [1, -pole])


class LoudspeakerModel:
    def __init__(self, profile, seed=0):
        self._profile = profile
        self._rng = np.random.default_rng([seed, 2])
        self._crossover = _create_butterworth(1, 1000, "low")
        self._envelopes = [_create_smoother(profile.compression_seconds) for _ in range(2)]
        self._excursion_filter = _create_butterworth(2, 1.5 * profile.resonance_hz, "low")
        self._radiation_filter = _create_butterworth(2, profile.resonance_hz, "high")
        rattle_hz = self._rng.uniform(800, 3500)
        self._rattle_filter = _create_butterworth(1, [rattle_hz, 2 * rattle_hz], "band")

    def process_audio(self, samples):
        profile = self._profile
        low_band = self._crossover(samples)
        compressed = sum(
            band * (1 + envelope(band**2) / 0.03**2) ** (-profile.compression_exponent / 2)
            for band, envelope in zip((low_band, samples - low_band), self._envelopes, strict=True)
        ) * 4 ** profile.compression_exponent  # fmt: skip
        voltage = compressed / (1 + (compressed / profile.clip_amplitude) ** 4) ** 0.25
        excursion = np.tanh(self._excursion_filter(voltage) / 0.2)
        force = voltage * (1 + profile.excursion_distortion * (excursion - excursion**2))
        impacts = np.maximum(np.abs(excursion) - 0.4, 0) * self._rng.standard_normal(len(samples))
        return self._radiation_filter(force) + profile.rattle_gain * self._rattle_filter(impacts)


class MicrophoneModel:
    def __init__(self, profile):
        self._profile = profile
        self._agc_envelope, self._gate_envelope = _create_smoother(0.4), _create_smoother(0.03)

    def process_audio(self, samples):
        profile = self._profile
        power = samples**2
        output = samples * (1 + self._agc_envelope(power) / 0.02**2) ** (-profile.agc_exponent / 2)
        if profile.noise_gate_db is not None:
            envelope = self._gate_envelope(power)
            output *= envelope / (envelope + 10 ** (profile.noise_gate_db / 10))
        limit = profile.microphone_clip_amplitude
        return output.clip(-limit, limit) + profile.dc_offset


def compute_movement_gain(profile, start_index, sample_count):
    """Return the gain of the second echo path: a quasi-periodic function of the sample index."""
    phase = 2 * np.pi * profile.movement_hz * np.arange(start_index, start_index + sample_count) / SAMPLE_RATE
    return profile.path_movement * (np.sin(phase) + 0.5 * np.sin(2.7 * phase + 1))
