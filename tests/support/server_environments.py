"""Locked environments for the servers that the tests and the demo run.

`locks/NAME.txt` pins every package of the server NAME, and `scripts/lock` regenerates it from SERVERS.
A cached environment is named after the digest of its lock, so a changed lock builds a new one.
"""

import hashlib
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from tests.support.processes import build_cached, run_command
from tests.support.tools import CACHE_DIRECTORY, require_program

LOCK_DIRECTORY = Path(__file__).with_name("locks")


@dataclass(frozen=True)
class ServerPackage:
    """A server's distribution on PyPI.

    `source_sha256` is set if the source archive is needed, because the wheel lacks the database migrations.
    `is_editable` runs the server from that source instead of the wheel.
    """

    distribution: str
    version: str
    extras: tuple[str, ...] = ()
    extra_requirements: tuple[str, ...] = ()
    python_version: str = "3.14"
    source_sha256: str | None = None
    is_editable: bool = False


SERVERS = {
    "letta-rest": ServerPackage(
        "letta",
        "0.16.8",
        extras=("postgres", "server"),
        python_version="3.11",
        source_sha256="363e26989e552c859ce2e7961d484acee6fccfc1e7b16e8f644b1ae1ccd754a3",
    ),
    "letta-app-server": ServerPackage("letta", "0.34.12"),
    "stigmem": ServerPackage(
        "stigmem-node",
        "0.9.0a12",
        source_sha256="5ff259a71c66d98867dd9d1bd7e66104faa4bb0fdfee108f9fbae9339e0f1054",
        is_editable=True,
    ),
    "wyoming-piper": ServerPackage("wyoming-piper", "2.5.2"),
    # faster-whisper 1.2.1 passes `metadata_errors` to av.open, which av 19 rejects.
    "wyoming-faster-whisper": ServerPackage(
        "wyoming-faster-whisper", "3.15.0", extra_requirements=("av<19",)
    ),
}
NPM_APP_SERVER_DEPENDENCIES = {"@letta-ai/letta-code": "0.34.98"}
NPM_APP_SERVER_LOCK_DIRECTORY = LOCK_DIRECTORY / "letta-app-server-npm"
POSTGRES_PACKAGES = ("postgresql=18.6", "pgvector=0.8.1")


def install_server(name, cache_directory=CACHE_DIRECTORY):
    """Install SERVERS[name] from its lock, once. Return a directory with `venv/` and, if set, `source/`."""
    server, lock_path = SERVERS[name], LOCK_DIRECTORY / f"{name}.txt"

    def build_environment(directory):
        uv, python = require_program("uv"), directory / "venv/bin/python"
        run_command(uv, "venv", "--no-project", "--python", server.python_version, directory / "venv")
        run_command(uv, "pip", "sync", "--python", python, lock_path)
        if server.source_sha256:
            source_directory = download_source(server, python, directory)
            if server.is_editable:
                options = ["--python", python, "--no-deps", "--no-build-isolation"]
                run_command(uv, "pip", "install", *options, "--editable", source_directory)

    return build_cached(f"{name}-{_hash_text(lock_path.read_text())}", build_environment, cache_directory)


def download_source(server, python, directory):
    """Verify and unpack the source archive as `directory/source`. `python` needs pip and hatchling."""
    options = ["--no-deps", "--no-build-isolation", "--no-binary", server.distribution, "--dest", directory]
    run_command(python, "-m", "pip", "download", *options, f"{server.distribution}=={server.version}")
    (archive_path,) = directory.glob("*.tar.gz")
    digest = hashlib.sha256(archive_path.read_bytes()).hexdigest()
    if digest != server.source_sha256:
        raise RuntimeError(f"{archive_path.name} has SHA-256 {digest}, expected {server.source_sha256}")
    source_directory = directory / "source"
    source_directory.mkdir()
    run_command("tar", "-xf", archive_path, "--no-same-owner", "--strip-components=1", cwd=source_directory)
    archive_path.unlink()
    return source_directory


def install_npm_app_server(cache_directory=CACHE_DIRECTORY):
    """Install the App Server's npm release from its lock, once. Return the command that runs it."""

    def build_environment(directory):
        shutil.copytree(NPM_APP_SERVER_LOCK_DIRECTORY, directory)
        run_command(
            require_program("npm"), "ci", "--ignore-scripts", "--no-audit", "--no-fund", cwd=directory
        )

    digest = _hash_text((NPM_APP_SERVER_LOCK_DIRECTORY / "package-lock.json").read_text())
    directory = build_cached(f"letta-app-server-npm-{digest}", build_environment, cache_directory)
    # The server runs with a minimal environment, in which a version manager's shim would fail.
    node = run_command(require_program("node"), "--print", "process.execPath").strip()
    return [node, directory / "node_modules/@letta-ai/letta-code/letta.js"]


def install_postgres():
    """Install POSTGRES_PACKAGES from conda-forge, once. Return the prefix, which contains `bin/`."""
    # Postgres refuses to run as root, and no other user can read root's cache directory.
    cache_directory = CACHE_DIRECTORY if os.getuid() else Path("/var/cache") / CACHE_DIRECTORY.name
    return install_conda_packages("postgres", POSTGRES_PACKAGES, cache_directory)


def install_conda_packages(name, arguments, cache_directory=CACHE_DIRECTORY):
    """Create a conda-forge environment, once, with these `micromamba create` arguments. Return its prefix."""

    def build_environment(directory):
        options = ["--yes", "--prefix", directory, "--channel", "conda-forge"]
        run_command(require_program("micromamba"), "create", *options, *arguments)

    return build_cached(f"{name}-{_hash_text(' '.join(arguments))}", build_environment, cache_directory)


def _hash_text(text):
    return hashlib.sha256(text.encode()).hexdigest()[:12]
