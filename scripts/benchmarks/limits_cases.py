"""The two kinds of case of the `limits` benchmark, and a command runner with its caps."""

import subprocess
import sys
from collections.abc import Callable
from typing import NamedTuple

from tests.support.daemon import ROOMSIDE_EXECUTABLE

TIMEOUT_SECONDS = 10
CAPPED_COMMAND = ("prlimit", f"--data={2**30}", ROOMSIDE_EXECUTABLE)

# A child inherits its parent's peak memory, so a small process starts the command and reports its usage.
_LAUNCHER = """
import resource, subprocess, sys
exit_status = subprocess.call(sys.argv[2:], stdout=sys.stderr, timeout=float(sys.argv[1]))
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(exit_status, usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""


class Usage(NamedTuple):
    cpu_seconds: float
    megabytes: float


class Refusal(NamedTuple):
    """`attempt` returns the product's message, which must contain `expected`."""

    name: str
    expected: str
    attempt: Callable[[], str]
    timeout_seconds: float = TIMEOUT_SECONDS


class Growth(NamedTuple):
    name: str
    usual_size: int
    measure: Callable[[int], Usage]


def _run_command(arguments, stdin):
    command = [sys.executable, "-ISc", _LAUNCHER, TIMEOUT_SECONDS, *CAPPED_COMMAND, *arguments]
    result = subprocess.run(list(map(str, command)), stdin=stdin, capture_output=True, errors="replace")
    if result.returncode:
        raise TimeoutError(f"the command ran for over {TIMEOUT_SECONDS} s")
    exit_status, cpu_seconds, kilobytes = map(float, result.stdout.split())
    return exit_status, result.stderr, Usage(cpu_seconds, kilobytes / 1024)


def get_command_error(*arguments, stdin=subprocess.DEVNULL):
    exit_status, output, _ = _run_command(arguments, stdin)
    return output if exit_status else "accepted"


def measure_command(*arguments, expected="", stdin=subprocess.DEVNULL):
    """Return the command's usage. It must succeed, or else print `expected`."""
    exit_status, output, usage = _run_command(arguments, stdin)
    if (expected not in output) if expected else exit_status:
        raise RuntimeError(output[-300:])
    return usage
