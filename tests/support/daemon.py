"""The real daemon as a subprocess, and its config file, for tests and benchmarks."""

import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import tomlkit

from tests.support.tools import wait_until

ROOMSIDE_EXECUTABLE = str(Path(sys.executable).with_name("roomside"))
COMMAND_TIMEOUT_SECONDS = 240
SHUTDOWN_TIMEOUT_SECONDS = 60


def write_config(directory, **sections):
    """Write and return `directory/config.toml`. It keeps the daemon's state and sockets in `directory`."""
    directory = Path(directory)
    directory.mkdir(parents=True, exist_ok=True)
    values = {"state_dir": str(directory / "state"), **sections}
    values["admin"] = {"tailscale_socket": str(directory / "no-tailscale.sock"), **sections.get("admin", {})}
    path = directory / "config.toml"
    path.write_text(tomlkit.dumps(dict(sorted(values.items(), key=lambda item: isinstance(item[1], dict)))))
    return path


def make_config(directory, **sections):
    """Write a config file as `write_config` does, and return it loaded."""
    from roomside.daemon.config.schema import load_config

    return load_config(write_config(directory, **sections))


def run_roomside(*arguments, env=None, command=ROOMSIDE_EXECUTABLE, **options):
    """Run one CLI command to completion and return its CompletedProcess."""
    return subprocess.run(
        [command, *map(str, arguments)],
        env=env,
        capture_output=True,
        text=True,
        **({"stdin": subprocess.DEVNULL, "timeout": COMMAND_TIMEOUT_SECONDS} | options),
    )


class Daemon:
    """`with Daemon(directory, env=card.env, letta={...}) as daemon:` enters once it has logged Ready."""

    def __init__(self, directory, env=None, command=(ROOMSIDE_EXECUTABLE,), **sections):
        self.directory = Path(directory)
        self.config = write_config(directory, **sections)
        self.log_path = self.directory / "daemon.log"
        self.process = None
        self._command = [*command, "run", "--config", str(self.config)]
        self._env = dict(env or os.environ)

    @property
    def pid(self):
        return self.process.pid

    @property
    def log(self):
        return self.log_path.read_text()

    def start(self):
        with self.log_path.open("a") as log_file:
            log_offset = len(self.log)
            self.process = subprocess.Popen(
                self._command,
                env=self._env,
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=log_file,
                stderr=log_file,
            )
        try:
            wait_until(
                lambda: "Ready" in self.log[log_offset:] or self.process.poll() is not None,
                "the daemon to log Ready",
                COMMAND_TIMEOUT_SECONDS,
            )
            assert self.process.poll() is None, self.log[log_offset:]
        except BaseException:
            self.kill_process()
            raise
        return self

    def stop(self):
        """Send SIGTERM and return the exit status."""
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGTERM)
        try:
            return self.process.wait(SHUTDOWN_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            self.kill_process()
            raise

    def kill_process(self):
        self.process.kill()
        self.process.wait()

    def read_turns(self):
        """Return the rows of the `turns` table as dicts, oldest first."""
        path = self.directory / "state/roomside.db"
        if not path.exists():
            return []
        with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True, timeout=30)) as database:
            database.row_factory = sqlite3.Row
            return [dict(row) for row in database.execute("SELECT * FROM turns ORDER BY rowid")]

    def wait_for_turns(self, turn_count, timeout_seconds=60):
        """Wait until at least `turn_count` turns are stored, and return all of them."""
        wait_until(lambda: len(self.read_turns()) >= turn_count, f"{turn_count} turns", timeout_seconds)
        return self.read_turns()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
