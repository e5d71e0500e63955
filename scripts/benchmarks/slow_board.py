"""Roomside on a slow board: gaps in a 30 s reply, the time to stop it, and first audio against stock Pipecat.

Each system runs on two cores, in a cgroup whose quota is a quarter of each. The quota's period is shorter
than an audio buffer, so audio callbacks keep running. Letta and the sound server are not limited. Needs root.
"""

import argparse
import os
import shlex
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from scipy.signal import correlate

from roomside.audio.interfaces import INPUT_SAMPLE_RATE
from scripts.benchmarks import speech_live
from scripts.benchmarks.speech import print_table, run_turns, select_clips, summarize_turns
from scripts.benchmarks.speech_clips import load_recordings, trim_clip
from tests.support.daemon import ROOMSIDE_EXECUTABLE
from tests.support.letta import rest_server
from tests.support.letta_model import create_paced_reply
from tests.support.tools import wait_until

CORE_COUNT = 2
PERIOD_MICROSECONDS = 8000
LONG_ANSWER = " ".join(speech_live.PACED_ANSWERS[:2])
ANSWER_TIMEOUT_SECONDS = 40
STOP_OBSERVATION_SECONDS = 5
"""Long enough for a reply that was only paused to resume."""
MAX_PAUSE_SECONDS = 0.8
"""A longer silence is a gap, even between two sentences."""


@contextmanager
def create_cpu_cgroup(core_share):
    """Yield the `cgroup.procs` file of a new cgroup with a quota of `core_share` of each core.

    It has the highest weight, so that other processes do not reduce its share below the quota.
    """
    root, name = Path("/sys/fs/cgroup"), f"roomside-benchmark-{os.getpid()}"
    quota = round(core_share * CORE_COUNT * PERIOD_MICROSECONDS)
    if (root / "cgroup.controllers").exists():
        directory, limits = root / name, {"cpu.max": f"{quota} {PERIOD_MICROSECONDS}", "cpu.weight": 10_000}
    else:
        directory = root / "cpu" / name
        limits = {"cpu.cfs_period_us": PERIOD_MICROSECONDS, "cpu.cfs_quota_us": quota, "cpu.shares": 262_144}
    directory.mkdir()
    try:
        for filename, value in limits.items():
            (directory / filename).write_text(str(value))
        yield directory / "cgroup.procs"
    finally:
        directory.rmdir()


def write_limited_executable(directory, procs_file):
    """Return a `roomside` that joins the cgroup first, so that it selects its models under the limit."""
    path = directory / "roomside"
    path.write_text(f'#!/bin/sh\necho $$ > {procs_file}\nexec {shlex.quote(ROOMSIDE_EXECUTABLE)} "$@"\n')
    path.chmod(0o755)
    return path


def find_audible_indices(loudspeaker):
    return np.flatnonzero(np.abs(loudspeaker) > speech_live.AUDIBLE_AMPLITUDE)


def find_clip_index(microphone, clip):
    return int(correlate(microphone.astype(float), clip.pcm.astype(float), "valid").argmax())


def start_long_reply(session, recording, request):
    session.monitor.buffers_replies = False
    session.agent.script.default_reply = create_paced_reply(
        LONG_ANSWER, speech_live.FIRST_TOKEN_DELAY_SECONDS, speech_live.WORDS_PER_SECOND
    )
    session.card.play_audio(request.pcm)
    wait_until(lambda: len(find_audible_indices(recording.speaker)), "the reply", ANSWER_TIMEOUT_SECONDS)


def measure_long_reply(session, request):
    """Return the reply's duration in seconds, its gap count, and its longest silence in seconds."""
    turn_count = len(session.daemon.read_turns())
    with session.card.record_audio() as recording:
        start_long_reply(session, recording, request)
        while recording.sample_count - find_audible_indices(recording.speaker)[-1] < 3 * INPUT_SAMPLE_RATE:
            time.sleep(1)
        session.daemon.wait_for_turns(turn_count + 1)
    audible_seconds = find_audible_indices(recording.speaker) / INPUT_SAMPLE_RATE
    silences = np.diff(audible_seconds)
    gap_count = speech_live.count_gaps(recording.speaker) + int((silences > MAX_PAUSE_SECONDS).sum())
    return np.ptp(audible_seconds), gap_count, silences.max()


def measure_stop_seconds(session, request, stop_clip):
    """Return the time from the onset of "stop", spoken while synthesis runs, to the last audible sample."""
    with session.card.record_audio() as recording:
        start_long_reply(session, recording, request)
        time.sleep(1)
        session.card.play_audio(stop_clip.pcm)
        time.sleep(STOP_OBSERVATION_SECONDS)
    session.stop_speech()
    magnitudes = np.abs(stop_clip.pcm.astype(int))
    onset_index = find_clip_index(recording.room, stop_clip) + np.argmax(magnitudes > magnitudes.max() / 10)
    return (find_audible_indices(recording.speaker)[-1] - onset_index) / INPUT_SAMPLE_RATE


def measure_first_audio(session, clips):
    session.answer_timeout_seconds = ANSWER_TIMEOUT_SECONDS
    return summarize_turns({"instant": run_turns(session, clips, "instant")})


def measure_roomside(letta, directory, procs_file, clips, stop_clips):
    agent, _ = speech_live.create_agent(letta)
    executable = write_limited_executable(directory, procs_file)
    with speech_live.run_roomside(agent, directory / "daemon", executable=executable) as session:
        try:
            result = measure_first_audio(session, clips)
            reply_seconds, gap_count, max_silence_seconds = measure_long_reply(session, clips[-1])
            stop_seconds = [measure_stop_seconds(session, clips[-1], clip) for clip in stop_clips]
            memory_mb = session.measure_memory_mb()
        finally:
            print(log := session.daemon.log, file=sys.stderr)
    return result, [
        (f"gaps in a reply of {reply_seconds:.0f} s", str(gap_count)),
        ("its longest silence", f"{max_silence_seconds:.2f} s"),
        ('from the onset of "stop" to silence', ", ".join(f"{seconds:.2f} s" for seconds in stop_seconds)),
        ("capture overruns that the daemon logged", str(log.count("microphone audio was dropped"))),
        ("resident memory afterwards", f"{memory_mb:.0f} MB"),
    ]


def measure_stock(letta, directory, procs_file, clips):
    agent, _ = speech_live.create_agent(letta)
    with speech_live.run_stock_pipeline(agent, directory / "stock") as session:
        procs_file.write_text(str(session.pid))
        return measure_first_audio(session, clips)


def parse_options():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--speech", type=Path, required=True, help="the directory of recordings")
    parser.add_argument("--turns", type=int, default=4, help="for each system's first audio")
    parser.add_argument("--stops", type=int, default=2, help='how many recordings of "stop" to use')
    parser.add_argument("--core-share", type=float, default=0.25, help="the quota of each of the two cores")
    parser.add_argument("--skip-stock", action="store_true", help="measure only Roomside")
    options = parser.parse_args()
    if options.turns < 1 or not 0.0625 <= options.core_share <= 1:
        parser.error("--turns must be at least 1, and --core-share in [0.0625, 1]")
    if os.geteuid():
        parser.error("creating a cgroup needs root")
    return options


def main():
    options = parse_options()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORE_COUNT])
    clips = select_clips(options.speech, "even")[: options.turns]
    stops = [each for each in load_recordings(options.speech, "words", "even") if each[1] == "stop"]
    stop_clips = [trim_clip(*each) for each in stops[: options.stops]]
    with (
        rest_server() as letta,
        tempfile.TemporaryDirectory() as directory,
        create_cpu_cgroup(options.core_share) as procs_file,
    ):
        roomside, rows = measure_roomside(letta, Path(directory), procs_file, clips, stop_clips)
        results = {"Roomside": roomside}
        if not options.skip_stock:
            results["stock"] = measure_stock(letta, Path(directory), procs_file, clips)
    medians = {name: result.get("instant_median", np.nan) for name, result in results.items()}
    for name, result in results.items():
        answered = f"{len(clips) - result['unanswered_count']} of {len(clips)} answered"
        rows.append((f"first audio without Letta's time, {name}", f"{medians[name]:.2f} s; {answered}"))
    if "stock" in medians:
        rows.append(("ratio of those medians", f"{medians['Roomside'] / medians['stock']:.2f}"))
    print_table(f"{options.core_share:.0%} of each of {CORE_COUNT} cores", ("", "result"), rows)


if __name__ == "__main__":
    main()
