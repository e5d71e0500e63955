"""The systemd units, checked by systemd-analyze."""

import shutil
import subprocess
from pathlib import Path

import pytest

from roomside.daemon.config.sources import CREDENTIALS
from tests.support.tools import require_program

UNIT_DIRECTORY = Path(__file__).parents[3] / "systemd"
UNIT_NAMES = ("roomside.service", "roomside-satellite.service")


@pytest.fixture(params=["default", "scoreboard drop-in"])
def unit_path(request, unit_name, tmp_path):
    path = tmp_path / unit_name
    # `systemd-analyze verify` requires ExecStart to exist.
    executable = f"/opt/roomside/current/bin/{path.stem}"
    path.write_text((UNIT_DIRECTORY / unit_name).read_text().replace(executable, "/bin/true"))
    if request.param != "default":
        (tmp_path / f"{unit_name}.d").mkdir()
        shutil.copy(UNIT_DIRECTORY / "scoreboard.conf", tmp_path / f"{unit_name}.d")
    return path


def run_systemd_analyze(*arguments):
    return subprocess.run([require_program("systemd-analyze"), *arguments], capture_output=True, text=True)


@pytest.mark.parametrize("unit_name", UNIT_NAMES)
def test_unit_verifies_without_warnings(unit_path):
    result = run_systemd_analyze("verify", "--recursive-errors=no", unit_path)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


@pytest.mark.parametrize("unit_name", UNIT_NAMES)
def test_sandbox_exposure_is_at_most_two(unit_path):
    result = run_systemd_analyze("security", "--offline=true", "--threshold=20", unit_path)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize("unit_name", UNIT_NAMES)
def test_snd_module_is_loaded_before_the_device_group_is_resolved(unit_name):
    lines = set((UNIT_DIRECTORY / unit_name).read_text().splitlines())
    assert {"DeviceAllow=char-alsa rw", "Wants=modprobe@snd.service", "After=modprobe@snd.service"} <= lines


def test_unit_loads_every_credential_that_the_config_reads():
    text = (UNIT_DIRECTORY / "roomside.service").read_text()
    for name in CREDENTIALS:
        assert f"LoadCredential={name}:" in text and f"SetCredential={name}:" in text
