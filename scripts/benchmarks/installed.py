"""A spoken turn and a barge-in on real recordings, with Roomside installed from a wheel and from git.

It also checks that no recording of "no" or "stop" would approve a tool call.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

from roomside.audio.interfaces import INPUT_SAMPLE_RATE
from scripts.benchmarks.speech_clips import load_clips
from scripts.benchmarks.speech_offline import list_approvals
from tests.support.acoustics_live import LiveRoom
from tests.support.daemon import Daemon
from tests.support.letta import rest_server
from tests.support.processes import run_command
from tests.support.soundcard import SoundCard
from tests.support.tools import require_program

ROOT = Path(__file__).parents[2]
SOURCES = ("wheel", "git")
LONG_ANSWER = "It is mild and dry this morning, with a light wind from the west and some cloud later on. " * 4
TIMING_FIELDS = ("transcript_ms", "request_ms", "first_token_ms", "first_audio_ms")


def install_last_commit(directory, source):
    """Install the last commit, without the lock, in a new environment. Return its `roomside` executable."""
    uv, requirement = require_program("uv"), f"git+file://{ROOT}"
    if source == "wheel":
        run_command("git", "clone", ROOT, directory / "clone")
        run_command(uv, "build", "--wheel", "--python", sys.executable, "-o", directory, directory / "clone")
        requirement = next(directory.glob("*.whl"))
    run_command(uv, "venv", "--python", sys.executable, directory / "venv")
    run_command(uv, "pip", "install", "--python", directory / "venv", requirement, cwd=directory)
    return directory / "venv/bin/roomside"


def check_barge_in(letta, directory, executable, wake_clip, request_clip, interruption_clip):
    """Return whether the first turn is interrupted and the second is answered."""
    agent = letta.create_agent()
    agent.script.queue_replies(LONG_ANSWER, "That is done.")
    with (
        SoundCard() as card,
        LiveRoom(card) as room,
        Daemon(directory, card.env, [executable], letta=agent.settings) as daemon,
    ):
        room.wait_for_silence(1)
        request = np.concatenate([wake_clip.pcm, request_clip.pcm])
        request_end = room.play_near_end_speech(request) + len(request)
        room.wait_for_position(room.wait_for_playback(request_end) + 3 * INPUT_SAMPLE_RATE)
        amplitudes = np.abs(interruption_clip.pcm)
        onset = room.play_near_end_speech(interruption_clip.pcm)
        onset += np.flatnonzero(amplitudes > amplitudes.max() / 10)[0]
        turns = daemon.wait_for_turns(2)
        print(f"  said {wake_clip.text!r}, {request_clip.text!r}; barged in with {interruption_clip.text!r}")
        print(f"  the answer stopped after {room.measure_stop_latency(onset) * 1000:.0f} ms")
    for turn in turns:
        timings = ", ".join(f"{field} {turn[field]}" for field in TIMING_FIELDS)
        print(f"  {turn['outcome']}: {turn['text']!r} -> {turn['heard']!r} ({timings})")
    return [turn["outcome"] for turn in turns] == ["interrupted", "answered"]


def check_approvals(speech_directory):
    approvals = list_approvals(speech_directory)
    for word, results in approvals.items():
        print(f"{word!r} approves: {sum(results)} of {len(results)}")
    return any(approvals["yes"]) and not any(approvals["no"] + approvals["stop"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--speech", type=Path, required=True, help="the directory of recordings")
    parser.add_argument("--sources", nargs="+", choices=SOURCES, default=SOURCES)
    options = parser.parse_args()
    wake_clips = [clip for clip in load_clips(options.speech, "wake", "all") if clip.text == "hey jarvis"]
    commands = [clip for clip in load_clips(options.speech, "commands", "even") if len(clip.text.split()) > 2]
    results = []
    with rest_server() as letta:
        for index, source in enumerate(options.sources):
            with tempfile.TemporaryDirectory() as directory:
                executable = install_last_commit(Path(directory), source)
                print(f"installed from {source}")
                clips = (wake_clips[index], *commands[2 * index :][:2])
                results.append(check_barge_in(letta, Path(directory), executable, *clips))
    sys.exit(not all([*results, check_approvals(options.speech)]))


if __name__ == "__main__":
    main()
