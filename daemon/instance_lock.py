"""An exclusive lock on a state directory, so that only one daemon uses it."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from roomside.bridge.database import create_private_file

LOCK_FILE_NAME = "daemon.lock"


class AlreadyRunningError(Exception):
    """Another process holds the lock. The message names its process id."""


@contextmanager
def lock_state_directory(state_dir: Path) -> Iterator[None]:
    """Hold the lock, or raise AlreadyRunningError. The kernel releases it when the process dies.

    If the lock file cannot be opened, proceed without it: the daemon must start on a read-only disk.
    """
    path = state_dir / LOCK_FILE_NAME
    with ExitStack() as stack:
        with suppress(OSError):
            state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            create_private_file(path)
            file = stack.enter_context(path.open("rb"))
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                process_id = file.read(20).decode(errors="replace").strip() or "unknown"
                raise AlreadyRunningError(
                    f"Roomside is already running on state_dir {state_dir}, as process {process_id}"
                ) from None
            path.write_text(f"{os.getpid()}\n")
        yield
