"""The canceller echo_free, in the room simulator."""

from dataclasses import replace

import numpy as np
import pytest

from roomside.audio.aec import BLOCK_SAMPLES, EchoCanceller
from tests.support.acoustics import SAMPLE_RATE, Acoustics, RoomSimulator, measure_level_db
from tests.support.acoustics_offline import create_reply_audio
from tests.support.speech import create_silence, synthesize_speech


def run_canceller(
    canceller, simulator, render, *, push_render=True, process_capture=True, chunk_size=BLOCK_SAMPLES
):
    """Return the capture and the canceller's output. Either stream can be withheld from the canceller."""
    capture, output = [], []
    for start in range(0, len(render) - chunk_size + 1, chunk_size):
        capture.append(simulator.capture_audio(render[start : start + chunk_size]))
        if push_render:
            canceller.push_render_audio(render[start : start + chunk_size])
        if process_capture:
            output += [
                canceller.process_capture_block(block).pcm for block in capture[-1].reshape(-1, BLOCK_SAMPLES)
            ]
    return np.concatenate(capture), np.concatenate(output or capture)


def measure_erle_db(capture, output, last_seconds=2):
    return measure_level_db(capture[-last_seconds * SAMPLE_RATE :]) - measure_level_db(
        output[-last_seconds * SAMPLE_RATE :]
    )


def create_converged_canceller(acoustics=None):
    canceller, simulator = EchoCanceller(), RoomSimulator(acoustics, create_reply_audio())
    run_canceller(canceller, simulator, create_reply_audio(5))
    return canceller, simulator


@pytest.mark.parametrize(("delay_ms", "drift_ppm"), [(20, 0), (170, -100), (500, 100)])
def test_delay_and_drift_are_estimated(delay_ms, drift_ppm):
    canceller = EchoCanceller()
    simulator = RoomSimulator(
        Acoustics(delay_ms=delay_ms, drift_ppm=drift_ppm, drive=2), create_reply_audio()
    )
    assert measure_erle_db(*run_canceller(canceller, simulator, create_reply_audio(8))) > 25
    assert canceller.stats.delay_ms == pytest.approx(delay_ms, abs=3)
    assert canceller.stats.drift_ppm == pytest.approx(drift_ppm, abs=5)
    assert canceller.stats.erle_db > 25
    assert canceller.get_health_issue() is None


def test_near_end_speech_is_preserved():
    canceller, simulator = create_converged_canceller()
    echo_free = RoomSimulator(Acoustics(echo_db=None, noise_db=-120))
    for target in (simulator, echo_free):
        target.add_near_end_speech(synthesize_speech("Wait, that is not what I asked you to do."))
    _, output = run_canceller(canceller, simulator, create_reply_audio(2))
    voice = echo_free.capture_audio(create_silence(2))[: len(output)]
    assert measure_level_db(voice) - measure_level_db(output - voice) > 15


def test_drift_is_tracked_through_long_silence():
    canceller, simulator = create_converged_canceller(Acoustics(drift_ppm=-100))
    run_canceller(canceller, simulator, create_silence(60))
    assert measure_erle_db(*run_canceller(canceller, simulator, create_reply_audio(2))) > 20


@pytest.mark.parametrize("stopped", ["push_render", "process_capture"])
@pytest.mark.parametrize("seconds", [0.3, 10])
def test_either_stream_may_be_suspended(stopped, seconds):
    canceller, simulator = create_converged_canceller()
    run_canceller(canceller, simulator, create_silence(1))
    run_canceller(canceller, simulator, create_silence(seconds), **{stopped: False})
    assert measure_erle_db(*run_canceller(canceller, simulator, create_reply_audio(2))) > 20


def test_audio_may_arrive_in_long_bursts():
    canceller, simulator = EchoCanceller(), RoomSimulator(voice=create_reply_audio())
    assert (
        measure_erle_db(
            *run_canceller(canceller, simulator, create_reply_audio(7), chunk_size=16 * BLOCK_SAMPLES)
        )
        > 25
    )


def test_backlog_is_aligned_by_render_position():
    canceller, simulator = create_converged_canceller()
    backlog = []
    for block in create_reply_audio(3)[: 90 * BLOCK_SAMPLES].reshape(-1, BLOCK_SAMPLES):
        canceller.push_render_audio(block)
        backlog.append((simulator.capture_audio(block), canceller.render_position))
    output = [canceller.process_capture_block(*entry).pcm for entry in backlog]
    assert measure_erle_db(np.concatenate([block for block, _ in backlog]), np.concatenate(output)) > 25


def test_capture_is_unmodified_without_echo():
    canceller, simulator = EchoCanceller(), RoomSimulator(Acoustics(echo_db=None))
    simulator.add_near_end_speech(
        synthesize_speech("I am talking all the while, and none of it should be taken away from me.")
    )
    assert np.array_equal(*run_canceller(canceller, simulator, create_reply_audio(5)))
    assert canceller.stats.delay_ms is None


def test_vanished_echo_is_not_subtracted():
    canceller, simulator = create_converged_canceller()
    simulator.echo_gain = 0
    capture, output = run_canceller(canceller, simulator, create_reply_audio(4))
    assert measure_level_db(output[SAMPLE_RATE:]) < measure_level_db(capture[SAMPLE_RATE:]) + 1
    assert canceller.stats.delay_ms is None


def test_clipped_capture_is_still_cancelled():
    capture, output = run_canceller(
        EchoCanceller(),
        RoomSimulator(replace(Acoustics(), echo_db=24), create_reply_audio()),
        create_reply_audio(6),
    )
    assert capture.max() == 32767
    assert measure_erle_db(capture, output) > 20


@pytest.mark.filterwarnings("error")
def test_canceller_recovers_from_extreme_signals():
    canceller, simulator = create_converged_canceller()
    square = np.where(np.arange(BLOCK_SAMPLES) % 64 < 32, 32767, -32768).astype(np.int16)
    signals = [square, np.zeros(BLOCK_SAMPLES, np.int16), np.full(BLOCK_SAMPLES, -32768, np.int16)]
    for render in signals:
        for capture in signals:
            for _ in range(20):
                canceller.push_render_audio(render)
                canceller.process_capture_block(capture)
    assert measure_erle_db(*run_canceller(canceller, simulator, create_reply_audio(8))) > 20


def test_wrong_block_size_raises():
    with pytest.raises(ValueError, match="512 samples, got 100"):
        EchoCanceller().process_capture_block(np.zeros(100, np.int16))
