import numpy as np
import pytest

from roomside.audio.aec import BLOCK_SAMPLES
from roomside.audio.aec.residual_echo_estimator import BAND_COUNT
from roomside.audio.aec.residual_echo_suppressor import MIN_GAIN, ResidualEchoSuppressor

TIME_SECONDS = np.arange(8 * BLOCK_SAMPLES) / 16_000
LOW_TONE, HIGH_TONE = (np.sin(2 * np.pi * hertz * TIME_SECONDS) for hertz in (310, 4100))


def suppress_signal(signal, near_end_ratios):
    suppressor = ResidualEchoSuppressor()
    blocks = signal.reshape(-1, BLOCK_SAMPLES)
    return np.concatenate([suppressor.suppress_echo(block, near_end_ratios) for block in blocks])


def test_near_end_speech_passes_unchanged_and_without_delay():
    signal = LOW_TONE + HIGH_TONE
    assert suppress_signal(signal, np.ones(BAND_COUNT)) == pytest.approx(signal, abs=1e-5)


def test_bands_without_near_end_speech_are_attenuated():
    output = suppress_signal(LOW_TONE + HIGH_TONE, 1.0 * (np.arange(BAND_COUNT) < BAND_COUNT / 2))
    assert np.std((output - LOW_TONE - MIN_GAIN * HIGH_TONE)[BLOCK_SAMPLES:]) < 0.05
