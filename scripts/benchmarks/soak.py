"""Thousands of spoken turns with injected faults, monitoring memory, threads and file descriptors.

Real: the wake word, echo canceller, VAD, end of turn, Whisper, conversation, Piper, store and admin server,
in a process of their own, and a Letta server. Fakes: an array transport, with a plain delayed
echo; a scripted language model behind Letta; synthetic speech for the user.

To save CPU time, it runs Whisper and Piper on one turn in seven, and Letta on each faulty turn and the next.
Other turns reuse the models' output, and replay Letta's answers at the wire. `--all-real` does neither.
"""

import argparse
import json
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil

from roomside.daemon.admin.client import AdminClient
from scripts.benchmarks.soak_replay import ReplayProxy
from tests.support.daemon import write_config
from tests.support.letta import Reply, rest_server
from tests.support.letta_proxy import Proxy
from tests.support.speech import synthesize_speech

REQUESTS = ("who won?", "what score?", "which court?", "who is next?")
LONG_ANSWER = "The first set went to a tie break, and then the second set took nearly an hour. " * 4
FAULT_INTERVAL_TURNS = 10
SAMPLE_INTERVAL_TURNS = 10
MODEL_INTERVAL_TURNS = 7
MIN_FAILURE_AUDIO_SECONDS = 0.8
"""Longer than the earcons of a failed turn, so the failure must have been spoken."""


class SoakController:
    """Drives the daemon process. Each of FAULTS is a generator that yields while its turn runs."""

    def __init__(self, directory, letta, agent, proxy, model_interval_turns):
        self._directory, self._letta, self._agent, self._proxy = directory, letta, agent, proxy
        self._rng = random.Random(1)
        self._recording_paths = []
        for number, request in enumerate(REQUESTS):
            self._recording_paths.append(str(directory / f"{number}.npy"))
            np.save(self._recording_paths[-1], synthesize_speech(f"Hey Jarvis, {request}"))
        agent.script.default_reply = lambda _: f"It is {self._rng.randrange(10)}."
        config = write_config(
            directory,
            letta=agent.settings | {"url": proxy.url, "quiet_seconds": 3, "request_timeout_seconds": 4},
            audio={"transport": "none"},
            stt={"threads": 1},
            transcripts={"max_turns": 100},
        )
        with (directory / "log").open(
            "w"
        ) as log:  # Through a pipe, so that a full disk does not truncate it.
            self._log = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=log)
        command = [sys.executable, "-m", "scripts.benchmarks.soak_daemon", config, str(model_interval_turns)]
        self.daemon = psutil.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log.stdin, text=True
        )
        self._log.stdin.close()
        self._options = {}

    def _send_command(self, name, **arguments):
        print(json.dumps([name, arguments]), file=self.daemon.stdin, flush=True)
        if not (response := self.daemon.stdout.readline()):
            raise SystemExit(f"The daemon exited:\n{(self._directory / 'log').read_text()[-4000:]}")
        return json.loads(response)

    def run_turn(self):
        return self._send_command(
            "run_turn", recording_path=self._rng.choice(self._recording_paths), **self._options
        )

    def reset_history(self):
        """Letta slows as its history grows, which is not what is measured here."""
        self._letta.client.agents.messages.reset(self._agent.id)
        self._agent.script.requests.clear()

    def close(self):
        self.daemon.stdin.close()
        try:
            return self.daemon.wait(60)
        finally:
            if self.daemon.poll() is None:
                self.daemon.kill()

    def inject_model_error(self):
        self._agent.script.queue_replies(Reply(status=400))
        yield

    def inject_empty_reply(self):
        self._agent.script.queue_replies(Reply(""))
        yield

    def inject_tool_call(self):
        self._agent.script.queue_replies(
            Reply("Let me look.", calls=[("conversation_search", {"query": "score"})])
        )
        yield

    def inject_server_down(self):
        self._proxy.refuse_connections()
        yield

    def inject_server_silent(self):
        self._proxy.drop_traffic()
        yield
        self._proxy.close_connections()

    def inject_stream_cut(self):
        def close_on_reply(data, request):
            return None if b"assistant_message" in data and request.startswith(b"POST") else data

        self._proxy.transform_response = close_on_reply
        yield

    def inject_wrong_token(self):
        token = self._letta.token.encode()
        self._proxy.transform_request = lambda data: data.replace(token, b"x" * len(token))
        yield

    def inject_barge_in(self):
        self._agent.script.queue_replies(LONG_ANSWER)
        self._options = {"barge_in_path": self._recording_paths[0]}
        yield
        self._options = {}

    def inject_full_disk(self):
        self.daemon.rlimit(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
        yield
        self.daemon.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))

    def inject_damaged_database(self):
        (self._directory / "state/roomside.db").write_bytes(self._rng.randbytes(8192))
        yield

    def inject_clock_jump(self):
        self._send_command("offset_clock", seconds=self._rng.choice((-1, 1)) * 10 * 365 * 86_400)
        yield
        self._send_command("offset_clock", seconds=0)

    def inject_admin_activity(self):
        self._send_command("reload_config")
        self._send_command("open_and_close_room")
        AdminClient.for_state_directory(self._directory / "state").get("/status")
        yield

    FAULTS = (
        inject_model_error,
        inject_empty_reply,
        inject_tool_call,
        inject_server_down,
        inject_server_silent,
        inject_stream_cut,
        inject_wrong_token,
        inject_barge_in,
        inject_full_disk,
        inject_damaged_database,
        inject_clock_jump,
        inject_admin_activity,
    )

    def run_turn_with_fault(self, fault):
        with contextmanager(fault)(self):
            result = self.run_turn()
        self._proxy.restore_traffic()
        return result


def was_audible(result):
    last = result["turns"][-1]
    if last["outcome"] == "answered":
        return bool(last["heard"]) and result["played_seconds"] > 0
    return last["outcome"] != "no_turn" and result["played_seconds"] >= MIN_FAILURE_AUDIO_SECONDS


def run_soak(soak, replay_proxy, turns, warm_up, all_real):
    outcomes, samples, lost = Counter(), [], []
    started_at = time.monotonic()
    for number in range(1, turns + 1):
        since_fault = (number - FAULT_INTERVAL_TURNS // 2) % FAULT_INTERVAL_TURNS
        replay_proxy.mode = "record" if number <= 2 else "live" if all_real or since_fault < 2 else "replay"
        if since_fault == 0:
            fault = soak.FAULTS[number // FAULT_INTERVAL_TURNS % len(soak.FAULTS)]
            name, result = fault.__name__.removeprefix("inject_"), soak.run_turn_with_fault(fault)
        else:
            name, result = "no fault", soak.run_turn()
        outcomes[name, " then ".join(turn["outcome"] for turn in result["turns"])] += 1
        if not (was_audible(result) and result["is_responsive"]):
            lost.append(number)
            print(f"Turn {number} ({name}) was lost: {result}", flush=True)
        if number % SAMPLE_INTERVAL_TURNS == 0:
            daemon = soak.daemon
            samples.append((daemon.memory_info().rss / 1e6, daemon.num_threads(), daemon.num_fds()))
        if number % 50 == 0 or number == turns:
            soak.reset_history()
            memory, threads, files = samples[-1]
            seconds = time.monotonic() - started_at
            print(
                f"{number:5} turns {seconds:5.0f} s {memory:6.1f} MB {threads} threads {files} files",
                flush=True,
            )

    for (name, outcome), count in sorted(outcomes.items()):
        print(f"{count:5}  {name}: {outcome}")
    # One round of the faults on each side, so that the samples are comparable.
    span = min(len(soak.FAULTS), warm_up // SAMPLE_INTERVAL_TURNS)
    early, late = samples[: warm_up // SAMPLE_INTERVAL_TURNS][-span:], samples[-span:]
    memory, threads, files = ([[s[column] for s in side] for side in (early, late)] for column in range(3))
    before, after = map(statistics.median, memory)
    speed = result["room_seconds"] / (time.monotonic() - started_at)
    return {
        f"{turns - len(lost)} of {turns} turns were answered or audibly failed": not lost,
        f"{speed:.1f} times real time": speed > 1,
        f"memory {before:.1f} to {after:.1f} MB ({after / before - 1:+.1%})": after < 1.05 * before,
        f"threads {max(threads[0])} to {max(threads[1])}": max(threads[1]) <= max(threads[0]),
        f"file descriptors {max(files[0])} to {max(files[1])}": max(files[1]) <= max(files[0]),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=2000)
    parser.add_argument("--warm-up", type=int, default=240, help="turns before the baseline is taken")
    parser.add_argument("--all-real", action="store_true", help="Whisper, Piper and Letta on every turn")
    parser.add_argument("--keep", type=Path, help="a new directory for the daemon's log and state")
    arguments = parser.parse_args()
    if not SAMPLE_INTERVAL_TURNS <= arguments.warm_up < arguments.turns:
        parser.error(f"--warm-up must be at least {SAMPLE_INTERVAL_TURNS}, and less than --turns")
    with (
        tempfile.TemporaryDirectory() as scratch,
        rest_server() as letta,
        ReplayProxy(letta.url) as replay_proxy,
        Proxy(replay_proxy.url) as proxy,
    ):
        directory = arguments.keep or Path(scratch)
        directory.mkdir(exist_ok=True)
        soak = SoakController(
            directory, letta, letta.create_agent(), proxy, 1 if arguments.all_real else MODEL_INTERVAL_TURNS
        )
        try:
            checks = run_soak(soak, replay_proxy, arguments.turns, arguments.warm_up, arguments.all_real)
        finally:
            status = soak.close()
    checks[f"the daemon exited with status {status}"] = status == 0
    for check, passed in checks.items():
        print("ok    " if passed else "FAILED", check)
    sys.exit(not all(checks.values()))


if __name__ == "__main__":
    main()
