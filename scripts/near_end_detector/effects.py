"""What a driver or a speakerphone does to whole signals, unknown to the AEC. Each is drawn from `rng`."""

import numpy as np
from scipy.ndimage import gaussian_filter, maximum_filter1d
from scipy.signal import istft, lfilter, stft

from scripts.near_end_detector.sources import draw_band_filter, draw_log_uniform
from tests.support.acoustics import SAMPLE_RATE

FRAME_SAMPLES = 512


def smooth_samples(samples, seconds):
    weight = 1 / (seconds * SAMPLE_RATE)
    return lfilter([weight], [1, weight - 1], samples)


def apply_playback_effects(rng, render):
    """Return `render` with gain steps, levelling, an equaliser, modulation noise or dropouts."""
    output = render.astype(float)
    if rng.random() < 0.35:
        step_samples = int(draw_log_uniform(rng, 0.15, 3) * SAMPLE_RATE)
        gains_db = rng.normal(0, rng.uniform(0.5, 4), len(output) // step_samples + 1)
        output *= smooth_samples(np.repeat(10 ** (gains_db / 20), step_samples)[: len(output)], 0.006)
    if rng.random() < 0.35:
        envelope = smooth_samples(output**2, draw_log_uniform(rng, 0.02, 0.5)) / np.mean(output**2)
        output *= (envelope + draw_log_uniform(rng, 1e-4, 3e-2)) ** -rng.uniform(0.1, 0.35)
    for _ in range(rng.integers(3)):
        output += rng.uniform(-0.8, 4) * lfilter(*draw_band_filter(rng, 100, 5000, 3), output)
    if rng.random() < 0.15:
        noise = lfilter(*draw_band_filter(rng, 100, 3000, 20), rng.standard_normal(len(output)))
        envelope = smooth_samples(output**2, draw_log_uniform(rng, 0.005, 0.1))
        output += noise / noise.std() * np.sqrt(envelope) * draw_log_uniform(rng, 0.02, 0.3)
    for start in rng.integers(len(output), size=rng.choice([0, 0, 0, 0, 3, 20])):
        output[start : start + int(draw_log_uniform(rng, 8, 400))] = 0
    return output * render.std() / output.std()


def apply_echo_suppressor(rng, render):
    """Return what a device's own suppressor leaves of the echo: patches of its spectrum, in a wrong phase."""
    spectra = stft(render.astype(float), nperseg=FRAME_SAMPLES)[2]
    widths = draw_log_uniform(rng, 2, 25), draw_log_uniform(rng, 1.5, 10)
    field = gaussian_filter(rng.standard_normal(spectra.shape), widths)
    field /= field.std()
    if rng.random() < 0.5:
        gains = np.exp(rng.uniform(0.4, 1.5) * field)
    else:
        gains = 1 / (1 + np.exp(-rng.uniform(2, 8) * (field - rng.uniform(-0.5, 1.3))))
    powers = gaussian_filter(np.abs(spectra) ** 2, (6, 1))
    gains *= (powers / powers.mean() + draw_log_uniform(rng, 1e-4, 1e-1)) ** -rng.uniform(0, 0.35)
    phases = gaussian_filter(rng.standard_normal(spectra.shape), (rng.uniform(0, 6), rng.uniform(0, 3)))
    phases *= rng.uniform(0.3, 3) / phases.std()
    output = istft(spectra * gains * np.exp(1j * phases))[1][: len(render)]
    return output * render.std() / output.std()


def apply_capture_effects(rng, capture, near_end, noise_rms):
    """Return both signals after the noise suppressor or the gate that `capture` controls, if one is drawn."""
    signals, offset = np.stack([capture - capture.mean(), near_end]), capture.mean()
    floor_gain, category = 10 ** (rng.uniform(-35, -8) / 20), rng.random()
    if category < 0.2:
        spectra = stft(signals, nperseg=FRAME_SAMPLES)[2]
        decay = rng.uniform(0.2, 0.85)
        powers = gaussian_filter(np.abs(spectra[0]) ** 2, (draw_log_uniform(rng, 0.5, 15), 0))
        powers = lfilter([1 - decay], [1, -decay], powers)
        noise_powers = np.percentile(powers, 15, axis=1, keepdims=True) * draw_log_uniform(rng, 2, 12)
        gains = np.maximum(1 - noise_powers / (powers + 1e-9), floor_gain)
        signals = istft(spectra * gains)[1][:, : len(capture)]
    elif category < 0.32:
        is_above = smooth_samples(signals[0] ** 2, 0.01) > (noise_rms * draw_log_uniform(rng, 1.5, 6)) ** 2
        hold_samples = int(draw_log_uniform(rng, 0.03, 0.5) * SAMPLE_RATE)
        is_open = maximum_filter1d(is_above, hold_samples, origin=(hold_samples - 1) // 2)
        signals *= smooth_samples(np.where(is_open, 1, floor_gain), draw_log_uniform(rng, 0.003, 0.05))
    return np.rint(signals[0] + offset).clip(-32768, 32767).astype(np.int16), signals[1]
