"""Regenerate tests/support/locks from SERVERS. `scripts/lock` runs this; arguments go to `uv pip compile`."""

import json
import sys
import tempfile
from pathlib import Path

from tests.support.processes import run_command
from tests.support.server_environments import (
    LOCK_DIRECTORY,
    NPM_APP_SERVER_DEPENDENCIES,
    NPM_APP_SERVER_LOCK_DIRECTORY,
    SERVERS,
    download_source,
)

SOURCE_BUILD_REQUIREMENTS = ("pip", "hatchling", "editables")


def export_upstream_pins(server, directory):
    """Return the versions in the `uv.lock` of the server's source archive, or "" if it has none."""
    python = directory / "venv/bin/python"
    run_command("uv", "venv", "--no-project", "--python", server.python_version, directory / "venv")
    run_command("uv", "pip", "install", "--python", python, *SOURCE_BUILD_REQUIREMENTS)
    source_directory = download_source(server, python, directory)
    if not (source_directory / "uv.lock").exists():
        return ""
    options = ["--frozen", "--no-hashes", "--no-dev", "--no-emit-project", "--python", python]
    extras = [f"--extra={extra}" for extra in server.extras]
    return run_command("uv", "export", *options, *extras, cwd=source_directory)


def write_lock(name, server, uv_arguments):
    requirements = [f"{server.distribution}[{','.join(server.extras)}]=={server.version}"]
    requirements += server.extra_requirements
    with tempfile.TemporaryDirectory(prefix="roomside-lock-") as directory:
        options = ["--python-platform", "x86_64-manylinux_2_36", "--python-version", server.python_version]
        options += ["--no-header", "--no-annotate"]
        if server.source_sha256:
            requirements += SOURCE_BUILD_REQUIREMENTS
            constraints_path = Path(directory) / "constraints.txt"
            constraints_path.write_text(export_upstream_pins(server, Path(directory)))
            options += ["--constraints", constraints_path]
        options += ["--output-file", LOCK_DIRECTORY / f"{name}.txt", *uv_arguments]
        run_command("uv", "pip", "compile", "-", *options, input="\n".join(requirements), cwd=directory)


def write_npm_lock():
    manifest = {"name": "letta-app-server", "private": True, "dependencies": NPM_APP_SERVER_DEPENDENCIES}
    NPM_APP_SERVER_LOCK_DIRECTORY.mkdir(exist_ok=True)
    (NPM_APP_SERVER_LOCK_DIRECTORY / "package.json").write_text(json.dumps(manifest, indent=2) + "\n")
    options = ["--package-lock-only", "--omit-lockfile-registry-resolved", "--ignore-scripts", "--no-audit"]
    run_command("npm", "install", *options, cwd=NPM_APP_SERVER_LOCK_DIRECTORY)
    lock_path = NPM_APP_SERVER_LOCK_DIRECTORY / "package-lock.json"
    lock = json.loads(lock_path.read_text())
    for package in lock["packages"].values():
        for key in ("funding", "deprecated"):  # Their URLs and prose are not needed to install.
            package.pop(key, None)
    lock_path.write_text(json.dumps(lock, indent=2) + "\n")


if __name__ == "__main__":
    for name, server in SERVERS.items():
        write_lock(name, server, sys.argv[1:])
    write_npm_lock()
