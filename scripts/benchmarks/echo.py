"""Echo and barge-in, live: `roomside run` and a real Letta in a simulated room on the virtual sound card."""

import argparse
import itertools
import time
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from roomside.audio.stt import load_transcriber
from roomside.audio.stt.settings import SttSettings
from scripts.benchmarks import echo_scene
from scripts.benchmarks.echo_scene import GAP_SECONDS, create_reply_text, find_onset_index
from scripts.benchmarks.speech_clips import compute_word_error_rate
from tests.support.acoustics import SAMPLE_RATE, RoomSimulator, measure_speech_level_db
from tests.support.device_model import create_random_profile
from tests.support.letta import rest_server
from tests.support.offline_recognition import OfflineRecognition
from tests.support.tools import wait_until

LONG_REPLY_SENTENCES = 16
"""About a minute and a half."""


@cache
def get_transcriber():
    return load_transcriber(SttSettings(), "en")


def load_rooms(options):
    """Each recorded room has two cheap devices. The echo is at -24 dBFS, and the talker below it."""
    rooms = echo_scene.load_acoustics(
        options.speech, options.half, echo_db=options.echo_db, talker_db=-24 - options.echo_db
    )
    if options.ideal_devices:
        return rooms
    return [replace(room, device=create_random_profile(seed)) for seed, room in enumerate(rooms * 2)]


def measure_self_interruptions(letta, options):
    """Replies with nobody talking. Each room has a daemon with earcons, and one with none and drift."""
    rooms = load_rooms(options)
    runs = [(room, True) for room in rooms] + [(replace(room, drift_ppm=-100), False) for room in rooms]
    run_seconds = options.minutes * 60 / len(runs)
    played_seconds = pause_count = turns = 0
    for acoustics, earcons in runs:
        with echo_scene.open_roomside_scene(letta, acoustics, earcons=earcons) as scene:
            seconds = question_count = 0
            while seconds < run_seconds:
                scene.agent.script.queue_replies(
                    create_reply_text(
                        min(LONG_REPLY_SENTENCES, int((run_seconds - seconds) / 5) + 1), question_count
                    )
                )
                start = scene.ask_question()
                question_count += 1
                scene.room.wait_for_silence(2)
                scene.wait_until_idle()
                seconds += (scene.room.find_playback_positions(start)[-1] - start) / SAMPLE_RATE
            level = measure_speech_level_db(scene.room.recording.read_from(start)[0]) - acoustics.talker_db
            texts = [turn["text"] for turn in scene.daemon.read_turns()]
            print_detail(
                f"earcons {earcons}: {seconds:.0f} s at {level:+.1f} dB, "
                f"{scene.states.count('interrupted')} pauses, asked {question_count}, heard {texts}"
            )
            played_seconds += seconds
            pause_count += scene.states.count("interrupted")
            turns += max(len(texts) - question_count, 0)
    return [
        (f"echo at {options.echo_db:+g} dB, user silent: minutes of replies", f"{played_seconds / 60:.1f}"),
        ("  self-interruptions", pause_count),
        ("  turns from its own voice", turns),
    ]


def measure_barge_in(letta, options):
    """The user talks over a reply. Times run from the voice at the microphone to the last sample played."""
    rooms = load_rooms(options)
    clips = echo_scene.load_interruptions(options.speech, options.half, options.interruptions)
    rng = np.random.default_rng(0)
    latencies, pairs, echo_free_pairs = [], [], []
    for index, acoustics in enumerate(rooms):
        with echo_scene.open_roomside_scene(letta, acoustics) as scene:
            replies = (create_reply_text(4, first) for first in itertools.count())
            scene.agent.script.default_reply = lambda request, replies=replies: next(replies)
            for clip in clips[index :: len(rooms)]:
                latency, text = run_barge_in(scene, clip, rng.uniform(0.6, 2.0))
                latencies.append(latency)
                pairs.append((clip.text, text))
                print_detail(
                    f"{clip.name}: stopped in {latency * 1000:.0f} ms, heard {text!r} for {clip.text!r}"
                )
        echo_free_pairs += [
            (clip.text, transcribe_without_echo(clip, acoustics)) for clip in clips[index :: len(rooms)]
        ]
    return [
        (
            f"echo at {options.echo_db:+g} dB, user interrupts: stops within 1 s",
            format_pass_count(np.array(latencies) <= 1),
        ),
        (
            "  median time to stop",
            f"{np.median([latency for latency in latencies if latency]) * 1000:.0f} ms",
        ),
        ("  left out of the median: no sound after the voice's measured start", latencies.count(0)),
        ("  word errors", f"{compute_word_error_rate(pairs):.1%}"),
        (
            "  word errors, same clips and rooms with no reply (offline)",
            f"{compute_word_error_rate(echo_free_pairs):.1%}",
        ),
    ]


def run_barge_in(scene, clip, after_seconds):
    room = scene.room
    if scene.states[-1:] != ["speaking"]:
        scene.ask_question()
    room.wait_for_position(room.position + int(after_seconds * SAMPLE_RATE))
    started_at = time.time()
    start = room.play_near_end_speech(clip.pcm)
    room.wait_for_position(start + len(clip.pcm) + SAMPLE_RATE // 2)
    wait_until(lambda: scene.states[-1] != "interrupted", "the utterance to end")
    room.wait_for_position(room.position + SAMPLE_RATE // 4)
    wait_until(lambda: scene.states[-1] in ("speaking", "listening"), "the next reply")
    latency = room.measure_stop_latency(start + find_onset_index(clip.pcm), GAP_SECONDS)
    texts = [request.utterance for request in scene.agent.script.requests if request.started_at > started_at]
    # A request that was cancelled and resent with more words counts once.
    kept = [text for text, later in itertools.pairwise([*texts, ""]) if not later.startswith(text)]
    local = [turn["text"] for turn in scene.daemon.read_turns() if turn["started_at"] > started_at]
    return np.inf if latency is None else latency, " ".join(kept or local)


def transcribe_without_echo(clip, acoustics):
    room, recognition = RoomSimulator(acoustics), OfflineRecognition(get_transcriber().transcribe_blocking)
    recognition.process_audio(room.capture_audio(np.zeros(SAMPLE_RATE, np.int16)))
    room.add_near_end_speech(clip.pcm)
    recognition.process_audio(room.capture_audio(np.zeros(len(clip.pcm) + 2 * SAMPLE_RATE, np.int16)))
    return " ".join(recognition.texts)


def measure_fillers(letta, options):
    """One cough, laugh or murmur in each reply."""
    sounds, finished = echo_scene.load_fillers(options.speech, get_transcriber().transcribe_blocking), []
    with echo_scene.open_roomside_scene(letta, load_rooms(options)[0]) as scene:
        for index, (name, pcm) in enumerate(sounds):
            scene.agent.script.queue_replies(create_reply_text(1, index))
            before = len(scene.daemon.read_turns())
            scene.room.wait_for_position(scene.ask_question() + SAMPLE_RATE // 2)
            scene.room.wait_for_position(scene.room.play_near_end_speech(pcm) + len(pcm))
            scene.room.wait_for_silence(1)
            scene.wait_until_idle()
            turns = scene.daemon.wait_for_turns(before + 1)[before:]
            finished.append([turn["outcome"] for turn in turns] == ["answered"])
            print_detail(f"{name}: {[(turn['text'], turn['outcome']) for turn in turns]}")
    return [("fillers and coughs: replies that finish", format_pass_count(finished))]


def measure_stock_pipecat(letta, options):
    """Stock Pipecat is asked one question, and then nobody talks."""
    acoustics = load_rooms(options)[0]
    with echo_scene.open_stock_scene(letta, acoustics) as (scene, requests):
        scene.room.wait_for_position(scene.ask_question() + 45 * SAMPLE_RATE)
        print_detail(f"stock heard {[request.text for request in requests]}")
        return [("stock Pipecat: turns from its own voice in 45 s", len(requests) - 1)]


def format_pass_count(passed):
    return f"{sum(passed)} of {len(passed)}"


def print_detail(text):
    print(f"  # {text}", flush=True)


def print_rows(rows):
    for measure, value in rows:
        print(f"{measure:<68}{value}", flush=True)


def create_parser(description, *parts):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--speech", type=Path, required=True, help="the directory of recordings")
    parser.add_argument("--half", choices=["odd", "even", "all"], default="even", help="odd was tuned on")
    parser.add_argument("--parts", nargs="+", choices=parts, default=["interrupt"])
    parser.add_argument("--minutes", type=float, default=30, help="of replies, for the part 'silent'")
    parser.add_argument("--interruptions", type=int, default=30)
    parser.add_argument("--echo-db", type=float, default=10, help="the echo's level over the user's")
    parser.add_argument("--ideal-devices", action="store_true", help="no distortion or gain control")
    return parser


PARTS = {
    "silent": measure_self_interruptions,
    "interrupt": measure_barge_in,
    "fillers": measure_fillers,
    "stock": measure_stock_pipecat,
}


def print_report(options):
    with rest_server() as letta:
        for name in options.parts:
            print_rows(PARTS[name](letta, options))


if __name__ == "__main__":
    print_report(create_parser(__doc__, *PARTS).parse_args())
