"""Subprocesses and cached build directories, for the tests and the demo."""

import fcntl
import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from tests.support.tools import CACHE_DIRECTORY, POLL_INTERVAL_SECONDS

STARTUP_TIMEOUT_SECONDS = 600


def run_command(*command, **options):
    """Run `command` to completion and return its stdout. Raise RuntimeError on a non-zero exit status."""
    result = subprocess.run([str(part) for part in command], capture_output=True, text=True, **options)
    if result.returncode:
        raise RuntimeError(
            f"{command[0]} exited with status {result.returncode}:\n"
            f"{result.stdout[-2000:]}\n{result.stderr[-4000:]}"
        )
    return result.stdout


def build_cached(name, build, cache_directory=CACHE_DIRECTORY):
    """Return `cache_directory/name`, calling `build(directory)` under a file lock if it is incomplete."""
    directory = cache_directory / name
    cache_directory.mkdir(parents=True, exist_ok=True)
    with open(cache_directory / f"{name}.lock", "w") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        if not (directory / ".complete").exists():
            shutil.rmtree(directory, ignore_errors=True)
            build(directory)
            (directory / ".complete").touch()
    return directory


@contextmanager
def run_process(command, log_path, is_ready, stop_signal=signal.SIGKILL, **options):
    """Start `command` and yield it once `is_ready()` is true. On exit, signal its process group."""
    with open(log_path, "a") as log_file:
        process = subprocess.Popen(
            [str(part) for part in command],
            stdin=subprocess.DEVNULL,
            stdout=log_file,
            stderr=log_file,
            process_group=0,
            **options,
        )
    try:
        deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
        while not is_ready():
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command[0]} did not start:\n{Path(log_path).read_text()[-4000:]}")
            time.sleep(POLL_INTERVAL_SECONDS)
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, stop_signal)
        process.wait()


def is_url_healthy(url):
    with suppress(httpx.TransportError):
        return httpx.get(url, verify=False, trust_env=False).is_success
    return False


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
