"""Addresses of the admin API. The CLI imports this module, so it uses only the standard library."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

SOCKET_NAME = "admin.sock"
SERVICE_SOCKET_PATH = Path("/run/roomside") / SOCKET_NAME
DEFAULT_PORT = 8484
API_PREFIX = "/api/v1"
ALL_ROOMS = "*"


def get_socket_path(state_directory: Path) -> Path:
    """Return the path to bind. Under systemd, `state_directory` holds a symbolic link to it."""
    runtime_directory = os.environ.get("RUNTIME_DIRECTORY", "")
    return (Path(runtime_directory) if os.path.isdir(runtime_directory) else state_directory) / SOCKET_NAME


@contextmanager
def open_short_path(path: Path) -> Iterator[str]:
    """Yield an alias of `path` that fits in a unix socket address (107 bytes)."""
    directory_fd = os.open(path.parent, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{directory_fd}/{path.name}"
    finally:
        os.close(directory_fd)
