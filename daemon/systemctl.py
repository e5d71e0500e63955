"""Queries and controls `roomside.service`, for the commands that an administrator runs."""

import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from roomside.daemon.config.files import SERVICE_CONFIG_PATH

type UnitProperties = Mapping[str, str]
"""The output of `systemctl show`."""

UNIT_NAME = "roomside.service"


class ServiceError(Exception):
    """A `systemctl` command failed."""


def get_service_properties(config_path: Path | None) -> UnitProperties | None:
    """Return the unit's properties if it is installed and reads `config_path`, and otherwise None."""
    is_service_config = config_path and config_path.resolve() == SERVICE_CONFIG_PATH.resolve()
    if not (is_service_config and shutil.which("systemctl")):
        return None
    output = subprocess.run(["systemctl", "show", UNIT_NAME], capture_output=True, text=True).stdout
    properties: dict[str, str] = {}
    for key, _, value in (line.partition("=") for line in output.splitlines()):
        properties[key] = f"{properties[key]} {value}" if key in properties else value
    return properties if properties.get("LoadState") == "loaded" else None


def restart_service() -> None:
    if subprocess.run(["systemctl", "restart", UNIT_NAME]).returncode:
        raise ServiceError("the service did not start: `journalctl -u roomside -e` gives the cause")


@contextmanager
def suspend_service(unit: UnitProperties | None) -> Iterator[None]:
    """Stop the service if it is running. Start it again only if the block raises."""
    is_running = unit is not None and unit["ActiveState"] in ("active", "activating", "reloading")
    if is_running and subprocess.run(["systemctl", "stop", UNIT_NAME]).returncode:
        raise ServiceError("the service cannot be stopped: use sudo")
    try:
        yield
    except BaseException:
        if is_running:
            subprocess.run(["systemctl", "start", "--no-block", UNIT_NAME])
        raise
