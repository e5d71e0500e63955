"""Runs the installation under test."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx

from tests.support.daemon import Daemon, run_roomside
from tests.support.tools import wait_until

_VENV = os.environ.get("TEST_CONTRACT_VENV")
BIN_DIRECTORY = Path(_VENV, "bin") if _VENV else Path(sys.executable).parent


def run_cli(*arguments, program="roomside", **options):
    return run_roomside(*arguments, command=BIN_DIRECTORY / program, **options)


def run_cli_json(*arguments, **options):
    result = run_cli(*arguments, "--json", **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return json.loads(result.stdout)


def run_probe(name, *arguments, env=None):
    """Run `probes/NAME.py` on the installation's interpreter, and return the JSON that it prints."""
    command = [BIN_DIRECTORY / "python", "-P", Path(__file__).with_name("probes") / f"{name}.py", *arguments]
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=240)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@contextmanager
def run_satellite_host(directory, localapi, satellite_port, **sections):
    """Yield a daemon that has no sound card, and an HTTP client on its admin socket."""
    sections = {
        "audio": {"transport": "none"},
        "admin": {"tailscale_socket": str(localapi.path), "tailnet": False},
        "satellites": {"enabled": True, "port": satellite_port, "rooms": {"den": "pi-zero"}},
        **sections,
    }
    socket_path = directory / "state/admin.sock"
    with Daemon(directory, command=[BIN_DIRECTORY / "roomside"], **sections) as daemon:
        wait_until(socket_path.exists, "the admin socket")
        transport = httpx.HTTPTransport(uds=str(socket_path), retries=5)
        with httpx.Client(transport=transport, base_url="http://localhost/api/v1", timeout=120) as api:
            yield daemon, api


def get_json(api, path, **query):
    return api.get(path, params=query).raise_for_status().json()


def send_json(api, method, path, **body):
    response = api.request(method, path, json=body or None)
    assert response.is_success, response.text
    return response.json() if response.content else None
