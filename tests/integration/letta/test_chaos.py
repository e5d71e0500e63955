"""A few of the random conversations of `scripts/benchmark chaos`."""

import os
import subprocess
import sys
from pathlib import Path


def test_interruptions_disconnects_and_kills_cause_no_violation(letta):
    result = subprocess.run(
        [sys.executable, "-m", "scripts.benchmarks.chaos", "--conversations", "6"],
        env=os.environ | {"TEST_LETTA_URL": letta.url},
        cwd=Path(__file__).parents[3],
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    for label in ("interrupt,", "disconnect,", "kill,", "turns with a background run"):
        assert f" {label}" in result.stdout
