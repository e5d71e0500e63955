import numpy as np
import pytest
import soxr

from roomside.audio.interfaces import INPUT_SAMPLE_RATE, OUTPUT_SAMPLE_RATE
from roomside.audio.transports.resampling import CaptureResampler, PlaybackResampler
from tests.support.audio_callbacks import (
    FakeAudioCallbacks,
    create_tone,
    measure_active_seconds,
    measure_peak_frequency,
)

SAMPLE_RATES = [8_000, 11_025, 16_000, 22_050, 24_000, 44_100, 48_000, 96_000]


def render_blocks(playback, rate, block_count):
    frame_count = rate // 50
    pairs = [playback.render_block(frame_count, rate) for _ in range(block_count)]
    outputs = [np.zeros(frame_count, np.int16) if output is None else output for output, _ in pairs]
    return np.concatenate(outputs), np.concatenate([reference for _, reference in pairs])


@pytest.mark.parametrize("rate", SAMPLE_RATES)
def test_audio_starts_in_the_first_block_with_an_aligned_reference(rate):
    callbacks = FakeAudioCallbacks()
    playback = PlaybackResampler(callbacks)
    assert playback.render_block(rate // 50, rate)[0] is None
    for _ in range(2):
        callbacks.queue_tone(700, 0.5)
        output, reference = render_blocks(playback, rate, 70)
        assert measure_active_seconds(output[: rate // 50], rate) >= 0.015
        assert measure_active_seconds(reference) == pytest.approx(0.5, abs=0.011)
        assert len(reference) == pytest.approx(len(output) * INPUT_SAMPLE_RATE / rate, abs=1)
        error = soxr.resample(output, rate, INPUT_SAMPLE_RATE)[500:7000].astype(int) - reference[500:7000]
        assert np.abs(error).max() < 20
        assert playback.render_block(rate // 50, rate)[0] is None


def test_pause_inside_a_reply_keeps_its_duration():
    callbacks, beep = FakeAudioCallbacks(), create_tone(700, 0.1, OUTPUT_SAMPLE_RATE)
    callbacks.queue_audio(np.concatenate([beep, np.zeros(OUTPUT_SAMPLE_RATE // 2, np.int16), beep]))
    output, _ = render_blocks(PlaybackResampler(callbacks), 48_000, 50)
    assert np.flatnonzero(np.abs(output) > 2000)[-1] / 48_000 == pytest.approx(0.7, abs=0.005)


def test_clear_discards_and_counts_audio_rendered_ahead():
    callbacks = FakeAudioCallbacks()
    playback = PlaybackResampler(callbacks)
    callbacks.queue_tone(700, 1)
    render_blocks(playback, 48_000, 5)
    rendered_count = OUTPUT_SAMPLE_RATE - len(callbacks.pending)
    callbacks.clear_queue()
    assert playback.clear_output_buffer() == rendered_count - 5 * 480 > 0
    assert playback.clear_output_buffer() == 0
    output, reference = playback.render_block(960, 48_000)
    assert output is None
    assert not reference.any()


def test_capture_follows_a_sample_rate_change():
    callbacks = FakeAudioCallbacks()
    capture = CaptureResampler(callbacks)
    for rate in SAMPLE_RATES:
        before = len(callbacks.captured)
        for block in np.array_split(create_tone(1000, 1, rate), 50):
            capture(block.tobytes(), rate)
        assert measure_peak_frequency(callbacks.captured[before:]) == 1000
        assert len(callbacks.captured) - before > 0.85 * INPUT_SAMPLE_RATE


def test_capture_is_filtered_before_decimation():
    callbacks = FakeAudioCallbacks()
    CaptureResampler(callbacks)(create_tone(13_000, 1, 48_000).tobytes(), 48_000)
    assert np.abs(callbacks.captured[1000:]).max() < 8
