"""Tries each limit of docs/limits.md just past its value, and measures growth to ten times a usual size.

Every command, and the daemon, runs with 1 GiB of data memory, and every attempt has 10 s. Growth is linear if
ten times the input costs at most 15 times the CPU time and memory. Costs are counted above that of the
smallest input, and the usual one is increased by its measurement error. Servers are fakes on loopback.
Exits with status 1 on a miss.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from scripts.benchmarks import limits_commands, limits_daemon, limits_servers
from scripts.benchmarks.limits_cases import TIMEOUT_SECONDS, Refusal

GROUPS = {"commands": limits_commands, "servers": limits_servers, "daemon": limits_daemon}
MAX_GROWTH_RATIO = 15


def check_refusal(case):
    started_at = time.monotonic()
    message = " ".join(case.attempt().split())
    seconds = time.monotonic() - started_at
    offset = max(0, message.find(case.expected) - 50)
    is_ok = case.expected in message and "Traceback" not in message and seconds <= case.timeout_seconds
    return is_ok, f"{seconds:.1f} s: {message[offset : offset + 130] if is_ok else message[-300:]}"


def check_growth(case):
    smallest, usual, large = (case.measure(size) for size in (1, case.usual_size, 10 * case.usual_size))
    # Start-up time varies by about 15% between runs, and the daemon's CPU time is counted in 10 ms ticks.
    errors = (0.02 + 0.15 * smallest.cpu_seconds, 2)
    is_ok = large.cpu_seconds <= TIMEOUT_SECONDS and all(
        large[index] - smallest[index] <= MAX_GROWTH_RATIO * (max(0, usual[index] - smallest[index]) + error)
        for index, error in enumerate(errors)
    )
    costs = "; ".join(
        f"{each.cpu_seconds:.2f} s, {each.megabytes:.0f} MB" for each in (smallest, usual, large)
    )
    return is_ok, f"at 1, {case.usual_size:,} and {10 * case.usual_size:,}: {costs}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--match", default="", help="Run only the cases whose name contains this text.")
    arguments = parser.parse_args()
    results = {"limits": [], "growth measurements": []}
    print("| case | verdict | result |\n|---|---|---|")
    for group in arguments.groups:
        with tempfile.TemporaryDirectory(prefix="limits-") as directory:
            for case in GROUPS[group].generate_cases(Path(directory)):
                if arguments.match not in case.name:
                    continue
                is_refusal = isinstance(case, Refusal)
                try:
                    is_ok, detail = check_refusal(case) if is_refusal else check_growth(case)
                except Exception as error:
                    is_ok, detail = False, repr(error)[-300:]
                results["limits" if is_refusal else "growth measurements"].append(is_ok)
                print(f"| {case.name} | {'ok' if is_ok else 'MISS'} | {detail} |", flush=True)
    print(", ".join(f"{sum(verdicts)} of {len(verdicts)} {kind}" for kind, verdicts in results.items()))
    sys.exit(0 if all(map(all, results.values())) else 1)


if __name__ == "__main__":
    main()
