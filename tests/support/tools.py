"""Shared test utilities: the cache directory, program look-up, polling and the skip policy."""

import os
import shutil
import sys
import time
from pathlib import Path

CACHE_DIRECTORY = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "roomside-test"
POLL_INTERVAL_SECONDS = 0.05


def skip_or_fail(reason):
    """Skip the test on a developer's machine. Fail it in CI, where every dependency must be present."""
    import pytest  # The demo imports this module without the development dependencies.

    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require_program(name):
    """Return the path of the executable `name`, from this virtual environment or PATH, or skip the test."""
    search_path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    return shutil.which(name, path=search_path) or skip_or_fail(f"{name} is not on PATH")


def wait_until(condition, description, timeout_seconds=60):
    """Poll until `condition()` is truthy and return its value. The timeout only guards against a hang."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"timed out after {timeout_seconds} s waiting for {description}")
        time.sleep(POLL_INTERVAL_SECONDS)
    return value
