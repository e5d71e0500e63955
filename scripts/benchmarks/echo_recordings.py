"""Barge-in detection on recordings of real devices, or of simulated ones, through `roomside replay`'s room.

Each recording is played twice, as a reply that is never paused. A talker starts 2 s into the second pass.
"""

import argparse
import asyncio
import multiprocessing
from pathlib import Path

from roomside.audio.aec import BLOCK_SAMPLES, DcBlocker, EchoCanceller  # Before NumPy: it limits BLAS.

# isort: split
import numpy as np
import soundfile
from scipy.signal import fftconvolve

from roomside.audio.stt import load_transcriber
from roomside.daemon.config.schema import Config
from roomside.daemon.replay import ReplayRoom
from scripts.benchmarks.echo_scene import find_onset_index, load_acoustics, load_interruptions
from scripts.benchmarks.speex_canceller import cancel_echo_with_speex
from tests.support.acoustics import (
    SAMPLE_RATE,
    Acoustics,
    RoomSimulator,
    create_impulse_response,
    measure_level_db,
    measure_speech_level_db,
)
from tests.support.acoustics_offline import create_reply_audio
from tests.support.device_model import create_random_profile

TALKER_START_SAMPLES = 63 * BLOCK_SAMPLES
DETECTION_TIMEOUT_SECONDS = 1.0


def load_recordings(directory):
    """Yield (name, frames), with the microphone in column 0 and the loudspeaker in column 1."""
    for path in sorted(Path(directory, "echo").glob("*.flac")):
        yield path.stem, soundfile.read(path, dtype="int16")[0]


def simulate_recordings(count):
    render = create_reply_audio(10.24)
    for seed in range(count):
        acoustics = Acoustics(
            seed=seed, speaker_response=create_impulse_response(seed), device=create_random_profile(seed)
        )
        yield (
            f"seed {seed}",
            np.column_stack([RoomSimulator(acoustics, render).capture_audio(render), render]),
        )


def load_talkers(directory, half, count):
    """Return (reverberant samples, onset index) for `count` recorded interruptions."""
    rooms, clips = load_acoustics(directory, half), load_interruptions(directory, half, count)
    return [
        (fftconvolve(clip.pcm, rooms[index % len(rooms)].talker_response), find_onset_index(clip.pcm))
        for index, clip in enumerate(clips)
    ]


class NullTranscriber:
    """Detection needs no transcript, and a real transcriber's threads do not survive a fork."""

    async def transcribe(self, *_):
        return ""


def split_blocks(frames):
    """Return an array of (block, channel, sample). A final partial block is dropped."""
    whole = frames[: len(frames) // BLOCK_SAMPLES * BLOCK_SAMPLES]
    return whole.reshape(-1, BLOCK_SAMPLES, 2).swapaxes(1, 2).copy()


def replay_frames(room, frames):
    async def collect_events():
        return [event for block in split_blocks(frames) for event in await room.process_block(*block)]

    return asyncio.run(collect_events())


def measure_latency(room, frames, start_index, talker, level_db):
    """Return the seconds from the talker's onset to detection, or inf.

    `room` has replayed `frames` up to `start_index`. A fork leaves it unchanged.
    """
    samples, onset_index = talker
    block_count = int((onset_index + DETECTION_TIMEOUT_SECONDS * SAMPLE_RATE) // BLOCK_SAMPLES)
    mixed = frames[start_index:][: block_count * BLOCK_SAMPLES].astype(float)
    mixed[: len(samples), 0] += samples[: len(mixed)] * 10 ** (
        (level_db - measure_speech_level_db(samples)) / 20
    )
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    process = context.Process(
        target=lambda: results.put(replay_frames(room, mixed.clip(-32768, 32767).astype(np.int16)))
    )
    process.start()
    process.join()
    if process.exitcode:
        raise RuntimeError(f"the measurement process exited with status {process.exitcode}")
    start_times = [event.seconds for event in results.get() if event.type == "speech_started"]
    return max(min(start_times, default=np.inf) - (start_index + onset_index) / SAMPLE_RATE, 0)


def measure_latencies(frames, talkers, echo_dbs):
    """Return the latencies by echo level and talker."""
    room, both_passes = ReplayRoom(Config(), NullTranscriber()), np.tile(frames, (2, 1))
    start_index = (len(frames) + TALKER_START_SAMPLES) // BLOCK_SAMPLES * BLOCK_SAMPLES
    replay_frames(room, both_passes[:start_index])
    level_db = measure_speech_level_db(frames[:, 0] - frames[:, 0].mean())
    return [
        [measure_latency(room, both_passes, start_index, talker, level_db - echo_db) for talker in talkers]
        for echo_db in echo_dbs
    ]


def cancel_echo(capture, render):
    canceller, errors = EchoCanceller(), []
    for capture_block, render_block in split_blocks(np.column_stack([capture, render])):
        canceller.push_render_audio(render_block)
        errors.append(canceller.process_capture_block(capture_block).pcm)
    return np.concatenate(errors)


def measure_erle_db(frames, cancel):
    """Return the ERLE of the second pass, after the DC blocker."""
    blocks, dc_blocker = split_blocks(np.tile(frames, (2, 1))), DcBlocker()
    capture = np.concatenate([dc_blocker.process_block(block) for block in blocks[:, 0]])
    error = cancel(capture, blocks[:, 1].ravel())
    return measure_level_db(capture[len(frames) :]) - measure_level_db(error[len(frames) :])


def print_erle(recordings):
    for name, cancel in (("Roomside", cancel_echo), ("SpeexDSP", cancel_echo_with_speex)):
        erles_db = np.array([measure_erle_db(frames, cancel) for _, frames in recordings])
        print(f"{name}, ERLE in dB: median {np.median(erles_db):.1f}; each: {erles_db.round(1).tolist()}")


def print_false_barge_ins(recordings):
    transcriber, device_count, texts = load_transcriber(Config().stt, "en"), 0, []
    for name, frames in recordings:
        silence = np.full((2 * SAMPLE_RATE, 2), [frames[:, 0].mean(), 0]).astype(np.int16)
        padded = np.vstack([frames, frames, silence])
        events = replay_frames(ReplayRoom(Config(), transcriber), padded)
        device_count += any(event.type == "speech_started" for event in events)
        texts += [event.text for event in events if event.text]
        for event in events:
            print(f"  # {name}: {event.to_json()}", flush=True)
    print(f"devices with a false barge-in: {device_count} of {len(recordings)}")
    print(f"utterances with words: {len(texts)}")


def print_detections(recordings, talkers, echo_dbs):
    results = []
    for name, frames in recordings:
        results.append(measure_latencies(frames, talkers, echo_dbs))
        print(f"  # {name}: latencies {np.round(results[-1], 2).tolist()} s", flush=True)
    for echo_db, latencies in zip(echo_dbs, np.swapaxes(results, 0, 1), strict=True):
        is_found = np.isfinite(latencies)
        print(
            f"echo at {echo_db:+g} dB: talker found within 1 s in {is_found.sum()} of {is_found.size} trials "
            f"(devices, for each talker: {is_found.sum(axis=0).tolist()}), "
            f"median {np.median(latencies[is_found]) * 1000:.0f} ms"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--speech", type=Path, required=True, help="the directory of recordings")
    parser.add_argument("--half", choices=["odd", "even", "all"], default="even", help="of the talkers")
    parser.add_argument("--talkers", type=int, default=4, help="for each device and echo level")
    parser.add_argument("--echo-db", type=float, nargs="+", default=[10], help="echo level over the talker")
    parser.add_argument("--simulated", type=int, metavar="COUNT", help="use this many simulated devices")
    parser.add_argument("--erle", action="store_true", help="measure only ERLE, beside SpeexDSP's")
    options = parser.parse_args()
    recordings = list(
        simulate_recordings(options.simulated) if options.simulated else load_recordings(options.speech)
    )
    if options.erle:
        print_erle(recordings)
        return
    print_detections(recordings, load_talkers(options.speech, options.half, options.talkers), options.echo_db)
    print_false_barge_ins(recordings)


if __name__ == "__main__":
    main()
