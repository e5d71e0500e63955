"""Generates the near-end detector's training data: Piper speech in simulated rooms, through the real AEC."""

import argparse
import multiprocessing
from dataclasses import replace
from functools import partial
from pathlib import Path

from roomside.audio.aec import BLOCK_SAMPLES, DcBlocker, EchoCanceller  # Before NumPy: it limits BLAS.

# isort: split
import numpy as np
from scipy.signal import fftconvolve

from roomside.audio.aec.near_end_detector import NearEndEstimate
from roomside.audio.aec.near_end_features import compute_long_spectra, sum_long_bins_by_band
from scripts.near_end_detector.effects import (
    apply_capture_effects,
    apply_echo_suppressor,
    apply_playback_effects,
)
from scripts.near_end_detector.sources import draw_log_uniform, draw_noise, draw_render, draw_voice
from tests.support.acoustics import (
    FULL_SCALE,
    SAMPLE_RATE,
    Acoustics,
    RoomSimulator,
    create_impulse_response,
    measure_speech_level_db,
)
from tests.support.device_model import create_random_profile

SCENE_BLOCKS = 448
SCENE_SAMPLES = SCENE_BLOCKS * BLOCK_SAMPLES


class FeatureRecorder:
    """Replaces the detector in the canceller, and keeps its latest input."""

    features = None

    def detect_near_end(self, features):
        self.features = features
        return NearEndEstimate(0.0, 0.0, np.ones(len(features)))


def draw_acoustics(rng, seed):
    """Return cheap hardware (70%), an almost linear room (20%), or headphones or a speakerphone (10%)."""
    echo_level_db, echo_db = rng.uniform(-46, -12), rng.triangular(-14, 12, 25)
    talker_db = min(echo_level_db - echo_db, -18)
    responses = [
        create_impulse_response(rng.integers(2**31), draw_log_uniform(rng, 0.12, 0.9), direct_db)
        for direct_db in (rng.uniform(-2, 20), rng.uniform(-3, 16))
    ]
    acoustics = Acoustics(
        echo_db=echo_db,
        talker_db=talker_db,
        delay_ms=draw_log_uniform(rng, 22, 550),
        drive=0,
        drift_ppm=rng.choice([0, rng.uniform(-150, 150), rng.uniform(-3000, 800)], p=[0.87, 0.07, 0.06]),
        noise_db=talker_db - (rng.uniform(6, 50) if rng.random() < 0.88 else rng.uniform(-10, 6)),
        noise=draw_noise(rng, SCENE_SAMPLES),
        speaker_response=responses[0],
        talker_response=responses[1],
        seed=seed,
    )
    category = rng.random()
    if category < 0.7:
        return replace(acoustics, device=create_random_profile(seed))
    if category < 0.9:
        return replace(acoustics, drive=rng.uniform(0.5, 3))
    return replace(acoustics, echo_db=None if category < 0.95 else rng.uniform(-30, -5), drive=20)


def simulate_scene(seed):
    """Return the render, the capture, the talker alone, and the sample range of each utterance."""
    rng = np.random.default_rng(seed)
    render, acoustics = draw_render(rng, SCENE_SAMPLES), draw_acoustics(rng, seed)
    draw_sentence, emitted = draw_voice(rng), render.astype(float)
    if acoustics.device:
        emitted = apply_playback_effects(rng, render)
        if rng.random() < 0.2:
            emitted = apply_echo_suppressor(rng, emitted)
            response = create_impulse_response(seed, draw_log_uniform(rng, 0.05, 0.4), rng.uniform(5, 25))
            acoustics = replace(acoustics, speaker_response=response)
    simulator = RoomSimulator(acoustics, emitted)
    near_end, spans, actions = np.zeros(2 * SCENE_SAMPLES), [], []

    def pause_reply(start, sample_count):
        render[start : start + sample_count] = emitted[start : start + sample_count] = 0

    for _ in range(rng.choice([0, 0, 1, 2])):  # Without these, a pause would prove that there is a talker.
        pause_reply(rng.integers(SAMPLE_RATE, SCENE_SAMPLES), rng.integers(6000, 20_000))
    start = int(rng.uniform(0.9, 11) * SAMPLE_RATE) if rng.random() < 0.9 else SCENE_SAMPLES
    while start < SCENE_SAMPLES - SAMPLE_RATE // 2:
        clip = draw_sentence()
        clip = clip[: int(rng.uniform(0.35, 1.8) * SAMPLE_RATE) if rng.random() < 0.9 else None]
        clip[-800:] *= np.linspace(1, 0, 800)
        actions.append((start, lambda clip=clip: simulator.add_near_end_speech(clip)))
        wet = fftconvolve(clip, acoustics.talker_response)
        gain_db = acoustics.talker_db - measure_speech_level_db(wet)
        near_end[start : start + len(wet)] += wet * 10 ** (gain_db / 20)
        spans.append((start, start + len(clip)))
        if rng.random() < 0.3:  # The reply pauses, as it does after a barge-in.
            pause_reply(start + int(rng.uniform(0.1, 0.7) * SAMPLE_RATE), len(clip) + 6000)
        start += len(clip) + int(rng.uniform(1.2, 5) * SAMPLE_RATE)

    delay_ms = acoustics.delay_ms

    def change_volume():
        simulator.echo_gain *= draw_log_uniform(rng, 0.35, 2.5)

    def shift_delay():
        nonlocal delay_ms
        shift_ms = rng.choice([0.1, 0.3, 1, 5, 10, 20, 40, 80, 100, -0.1, -1, -10, -20, -40, -80])
        if 20 < delay_ms + shift_ms < 700:
            delay_ms += shift_ms
            simulator.shift_delay(shift_ms)

    def move_device():
        response = simulator.impulse_response
        other = create_impulse_response(rng.integers(2**31), len(response) / SAMPLE_RATE / 1.2, direct_db=0)
        response = response + draw_log_uniform(rng, 0.05, 1) * np.resize(other, len(response))
        simulator.impulse_response = response / np.linalg.norm(response)

    for action, counts in (
        (change_volume, [0, 0, 0, 0, 1, 2]),
        (shift_delay, [0, 0, 0, 0, 1, 2, 4, 8]),
        (move_device, [0, 0, 0, 0, 1, 2]),
    ):
        for _ in range(rng.choice(counts)):
            actions.append((int(rng.random() ** 1.5 * (SCENE_SAMPLES - 1)) + 1, action))
    chunks = []
    for index, action in [*sorted(actions, key=lambda entry: entry[0]), (SCENE_SAMPLES, lambda: None)]:
        if index > simulator.sample_count:
            chunks.append(simulator.capture_audio(emitted[simulator.sample_count : index]))
        action()
    noise_rms = FULL_SCALE * 10 ** (acoustics.noise_db / 20)
    signals = apply_capture_effects(rng, np.concatenate(chunks), near_end[:SCENE_SAMPLES], noise_rms)
    return render, *signals, spans


def compute_band_powers(samples):
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(samples, (BLOCK_SAMPLES, 0)), 2 * BLOCK_SAMPLES)
    return sum_long_bins_by_band(np.abs(compute_long_spectra(frames[::BLOCK_SAMPLES] / FULL_SCALE)) ** 2)


def create_example(seed):
    """Return arrays over the blocks in which the detector runs, zero-padded to SCENE_BLOCKS."""
    render, capture, near_end, spans = simulate_scene(seed)
    recorder, dc_blocker = FeatureRecorder(), DcBlocker()
    canceller = EchoCanceller(recorder)
    features, indices, errors = [], [], []
    period_samples = (512, 512, 512, 160, 320, 320, 480, 1024)[seed % 8]  # The sound card's.
    for index in range(SCENE_BLOCKS):
        block = slice(index * BLOCK_SAMPLES, (index + 1) * BLOCK_SAMPLES)
        render_end = -(-block.stop // period_samples) * period_samples
        canceller.push_render_audio(render[canceller.render_position : render_end])
        output = canceller.process_capture_block(dc_blocker.process_block(capture[block]))
        errors.append(output.pcm)
        if output.echo_possible:
            features.append(recorder.features)
            indices.append(index)
    # Blocks since the utterance's onset; -1 outside an utterance; -2 in its reverberation, which is unscored.
    onset_ages = np.full(2 * SCENE_BLOCKS, -1)
    for start, end in np.array(spans, int).reshape(-1, 2) // BLOCK_SAMPLES:
        onset_ages[start : end + 1] = np.arange(end + 1 - start)
        onset_ages[end + 1 : end + 9] = -2
    band_ratios = compute_band_powers(near_end) / (compute_band_powers(np.concatenate(errors)) + 1e-9)
    arrays = {
        "features": np.array(features, np.float16),
        "onset_ages": onset_ages[indices].astype(np.int16),
        "band_ratios": band_ratios[indices].clip(0, 1).astype(np.float16),
        "is_valid": np.ones(len(indices), bool),
    }
    padding = (0, SCENE_BLOCKS - len(indices))
    return {name: np.pad(array, [padding] + [(0, 0)] * (array.ndim - 1)) for name, array in arrays.items()}


def write_example(output_directory, seed):
    np.savez(output_directory / f"{seed}.npz", **create_example(seed))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--first-seed", type=int, default=1000, help="tests use the seeds below 1000")
    parser.add_argument("--count", type=int, default=900, help="scenes of 14 s")
    options = parser.parse_args()
    options.output_directory.mkdir(parents=True, exist_ok=True)
    seeds = range(options.first_seed, options.first_seed + options.count)
    with multiprocessing.Pool() as pool:
        pool.map(partial(write_example, options.output_directory), seeds, chunksize=10)


if __name__ == "__main__":
    main()
