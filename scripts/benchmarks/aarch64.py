"""Resolves the pinned set for a 64-bit Arm board, and runs one `roomside ask --wav` turn under qemu.

It shows that the Arm wheels work, and nothing about their speed. PyAudio and systemd-python, which a board
compiles, are not loaded.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import soundfile

from tests.support.daemon import run_roomside, write_config
from tests.support.emulator import Emulator
from tests.support.letta import rest_server
from tests.support.server_environments import install_conda_packages
from tests.support.speech import synthesize_speech, write_wav
from tests.support.tools import CACHE_DIRECTORY, require_program

ROOT = Path(__file__).parents[2]
LOCK_PATH = ROOT / "requirements.lock"
PLATFORM = ("--python-version", "3.14", "--python-platform", "aarch64-manylinux_2_36")
"""Debian 12's glibc."""
COMPILED_ON_THE_BOARD = ("pyaudio", "systemd-python")
SOURCE_ONLY = (*COMPILED_ON_THE_BOARD, "docopt")
WHEELS = ("--only-binary=:all:", *(f"--no-binary={name}" for name in SOURCE_ONLY))


def run_uv_pip(*arguments, **options):
    return subprocess.check_output(
        [require_program("uv"), "pip", *arguments, "--quiet"], text=True, **options
    )


def resolve_pins():
    """Return the project's dependencies. The installer uses only the lock, so each must be pinned there."""
    target = (*PLATFORM, *WHEELS, "--no-header", "--no-annotate")
    resolved = run_uv_pip("compile", ROOT / "pyproject.toml", "--constraint", LOCK_PATH, *target).split()
    unpinned = set(resolved) - set(re.findall(r"^\S+==\S+", LOCK_PATH.read_text(), re.MULTILINE))
    assert not unpinned, f"not in the lock: {unpinned}"
    print(f"ok  {len(resolved)} pins resolve on Python 3.14; from source: {', '.join(SOURCE_ONLY)}")
    return resolved


def run_emulated_turn(pins):
    prefix = install_conda_packages("python-arm64", ["--platform=linux-aarch64", "python=3.14"])
    emulator = Emulator("arm64", ["libstdc++6", "libgomp1"], prefix / "bin/python3.14")
    packages = CACHE_DIRECTORY / "emulator/site-packages-arm64"
    requirements = "\n".join(pin for pin in pins if pin.partition("==")[0] not in COMPILED_ON_THE_BOARD)
    run_uv_pip("sync", "-", "--target", packages, *PLATFORM, input=requirements)
    with tempfile.TemporaryDirectory() as name, rest_server() as letta:
        directory, agent = Path(name), letta.create_agent()
        (directory / "roomside").mkdir()
        for part in ("audio", "bridge", "daemon"):
            (directory / "roomside" / part).symlink_to(ROOT / part)
        agent.script.queue_replies("It is sunny.")
        config = write_config(directory, letta=agent.settings | {"request_timeout_seconds": 120})
        run_roomside("models", "pull", "--config", config, check=True)
        write_wav(directory / "in.wav", synthesize_speech("What is the weather like?"))
        script = "import os, roomside.daemon.cli as cli; assert os.uname().machine == 'aarch64'; cli.main()"
        ask = (
            "ask",
            "--json",
            "--wav",
            directory / "in.wav",
            "--out",
            directory / "out.wav",
            "--config",
            config,
        )
        result = emulator.run_python(
            ["-c", script, *ask], [directory, packages], stdout=subprocess.PIPE, cwd=directory
        )
        if result.returncode:
            sys.exit(f"The turn ended with status {result.returncode}: {result.stdout}")
        turn, seconds = json.loads(result.stdout), soundfile.info(directory / "out.wav").duration
        assert "weather" in turn["text"] and turn["heard"] == "It is sunny." and seconds > 0.5, (
            turn,
            seconds,
        )
        print(
            f"ok  under qemu it transcribed {turn['text']!r}, and spoke {turn['heard']!r} in {seconds:.1f} s"
        )


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    run_emulated_turn(resolve_pins())


if __name__ == "__main__":
    main()
