"""The time for `roomside --help`, for the daemon to be ready, and for capture to recover.

Ready is from starting the process, with the default models cached, to its READY=1. Recovery is from
restarting a killed sound server to the daemon capturing from it.
Letta is unreachable: neither waits for it.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
import timeit
from pathlib import Path

from tests.support.daemon import ROOMSIDE_EXECUTABLE, Daemon
from tests.support.notify import NotifySocket
from tests.support.processes import find_free_port
from tests.support.soundcard import SoundCard
from tests.support.tools import wait_until

OUTAGE_DURATIONS_SECONDS = (1, 4, 9, 18)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    runs = parser.parse_args().runs
    help_seconds = timeit.repeat(
        lambda: subprocess.check_output([ROOMSIDE_EXECUTABLE, "--help"]), number=1, repeat=4 * runs + 1
    )[1:]
    ready_seconds, recovery_seconds = [], []
    with tempfile.TemporaryDirectory() as directory, SoundCard() as card, NotifySocket() as systemd:
        letta = {"url": f"http://127.0.0.1:{find_free_port()}", "agent": "Frita"}
        daemon = Daemon(Path(directory), env=card.env | systemd.environment, letta=letta)
        for _ in range(runs + 1):  # The first fetches the models.
            started_at = time.monotonic()
            with daemon:
                assert card.is_microphone_open()
                ready_seconds.append(systemd.wait_for_line("READY=1", after=started_at) - started_at)
        with daemon:
            for seconds in OUTAGE_DURATIONS_SECONDS:
                card.kill_server()
                time.sleep(seconds)
                started_at = time.monotonic()
                card.start_server()
                wait_until(card.is_microphone_open, "listening")
                recovery_seconds.append(time.monotonic() - started_at)
    print("| Measure | Runs | Median | Slowest | Limit |\n|---|---|---|---|---|")
    for name, seconds, limit in (
        ("`roomside --help`", help_seconds, 0.3),
        ("Ready", ready_seconds[1:], 5),
        ("Listening after the sound server's return", recovery_seconds, 5),
    ):
        median = statistics.median(seconds)
        print(f"| {name} | {len(seconds)} | {median:.2f} s | {max(seconds):.2f} s | {limit} s |")


if __name__ == "__main__":
    main()
