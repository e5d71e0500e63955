"""The installer's checks, and how the shell scripts choose their Python."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
BASE_PYTHON = os.path.realpath(sys._base_executable)


def write_executable(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path.parent


def run_install_check(tmp_path, *arguments, architecture="arm64", memory_mib=2000):
    """Run `scripts/install --check` with a fake `dpkg` and `getconf` that describe the board."""
    write_executable(tmp_path / "dpkg", f"echo {architecture}")
    write_executable(tmp_path / "getconf", f'[ "$1" = PAGE_SIZE ] && echo 4096 || echo {memory_mib * 256}')
    return subprocess.run(
        [ROOT / "scripts/install", "--check", *arguments],
        env=os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"},
        capture_output=True,
        text=True,
    )


def run_setup_function(command, path_directories, cwd=ROOT):
    return subprocess.run(
        ["/bin/bash", "-euc", f'. "$0"; {command}', ROOT / "scripts/_setup.sh"],
        env={"PATH": os.pathsep.join(map(str, path_directories))},
        cwd=cwd,
        capture_output=True,
        text=True,
    )


def test_board_with_one_gigabyte_is_accepted(tmp_path):
    assert run_install_check(tmp_path, memory_mib=906).returncode == 0


@pytest.mark.parametrize(
    ("board", "reason"), [({"architecture": "armhf"}, "is armhf"), ({"memory_mib": 410}, "has 410 MiB")]
)
def test_unsupported_board_is_rejected_with_the_reason_and_the_satellite_option(tmp_path, board, reason):
    result = run_install_check(tmp_path, **board)
    assert result.returncode == 1
    assert reason in result.stderr and "--satellite HOST" in result.stderr


@pytest.mark.parametrize("arguments", [["--unistall"], ["--satellite"], ["--scoreboard", "USB Audio/1"]])
def test_invalid_option_is_named_in_the_error(tmp_path, arguments):
    result = run_install_check(tmp_path, *arguments)
    assert result.returncode == 1 and arguments[0] in result.stderr.splitlines()[-1]


def test_find_python_skips_an_inactive_shim_and_resolves_an_active_one(tmp_path):
    inactive = write_executable(tmp_path / "inactive/python3.14", "echo 'command not found' >&2; exit 127")
    active = write_executable(tmp_path / "active/python3.14", f'exec {sys.executable} "$@"')
    assert run_setup_function("find_python", [inactive, active]).stdout == f"{BASE_PYTHON}\n"
    assert run_setup_function("find_python", [inactive]).returncode == 1
    rejected = run_setup_function("find_python false", [active])
    assert (rejected.returncode, rejected.stdout) == (1, "")


def test_virtual_environment_of_an_older_python_is_recreated(tmp_path):
    write_executable(tmp_path / ".venv/bin/python", "echo Python 3.11.2")
    (tmp_path / "pyproject.toml").touch()
    (tmp_path / "lock").touch()
    # The fake interpreter records its arguments and fails, which stops the script before any download.
    fake_python = write_executable(tmp_path / "bin/python", 'echo "$@"; exit 9') / "python"
    command = f"find_python() {{ echo {fake_python}; }}; activate_environment lock"
    result = run_setup_function(command, ["/usr/bin", "/bin"], cwd=tmp_path)
    assert (result.returncode, result.stdout) == (9, "-m venv --clear .venv\n")
