"""The lock that allows one writer for each store, across threads and processes."""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

POLL_INTERVAL_SECONDS = 0.1


@contextmanager
def acquire_store_lock(
    state_directory: Path, lock_name: str, on_contention: Callable[[], None]
) -> Iterator[None]:
    """Hold a file lock, which the kernel releases after a crash. `on_contention` runs before each retry."""
    state_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = state_directory / f"memory-{lock_name}.lock"
    descriptor = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o644)
    try:
        if os.geteuid() == 0:  # The service's user must be able to open the file, whatever root's umask is.
            os.fchmod(descriptor, 0o644)
        while True:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                on_contention()
                time.sleep(POLL_INTERVAL_SECONDS)
        yield
    finally:
        os.close(descriptor)
