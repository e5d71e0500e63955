"""Runs a real Stigmem node on loopback."""

import os
import secrets
import sqlite3
import tempfile
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import httpx

from tests.support.processes import find_free_port, is_url_healthy, run_command, run_process
from tests.support.server_environments import install_server

NO_RATE_LIMITS = {
    "RATE_LIMIT_WRITE_PER_HOUR": "0",
    "RATE_LIMIT_READ_PER_HOUR": "0",
    "RATE_LIMIT_DISABLED_ACK": "1",
}


def get_bin_directory():
    return install_server("stigmem") / "venv/bin"


class StigmemNode:
    """`key` has admin permission. Callers with no key may read and write, but cannot read the audit feed."""

    def __init__(self, directory, **variables):
        self.directory, self.key = directory, secrets.token_hex(32)
        port = find_free_port()
        self.url = f"http://127.0.0.1:{port}"
        variables = {
            "HOST": "127.0.0.1",
            "PORT": port,
            "NODE_URL": self.url,
            "AUTH_REQUIRED": "false",
            "NODE_PRIVATE_KEY": secrets.token_urlsafe(32),
        } | variables
        self.environment = {"PATH": os.defpath, "HOME": str(directory)} | {
            f"STIGMEM_{name}": str(value) for name, value in variables.items()
        }
        self.http_client = httpx.Client(base_url=self.url, timeout=120, trust_env=False)
        self._process_stack = ExitStack()

    @property
    def settings(self):
        """The config's `[memory.stigmem]` section."""
        return {"url": self.url, "api_key": self.key}

    def start(self):
        process = run_process(
            [get_bin_directory() / "stigmem-node"],
            self.directory / "log",
            lambda: is_url_healthy(f"{self.url}/healthz"),
            env=self.environment,
            cwd=self.directory,
        )
        self._process_stack.enter_context(process)

    def kill_process(self):
        self._process_stack.close()

    def bootstrap_key(self):
        environment = self.environment | {"STIGMEM_BOOTSTRAP_KEY": self.key}
        arguments = ["auth", "bootstrap-key", "--permissions", "admin,read,write,audit.read"]
        run_command(get_bin_directory() / "stigmem", *arguments, env=environment, cwd=self.directory)

    def assert_fact(self, entity, value, relation="memory:note", scope="team", **fields):
        if not isinstance(value, dict):
            value = {"type": "string", "v": value}
        record = {
            "entity": entity,
            "relation": relation,
            "value": value,
            "scope": scope,
            "source": "agent:test",
        }
        return self.http_client.post("/v1/facts", json=record | fields).raise_for_status().json()

    def retract_fact(self, entity, value="retracted", **fields):
        return self.assert_fact(entity, value, confidence=0, **fields)

    def post_as_admin(self, path, **body):
        headers = {"Authorization": f"Bearer {self.key}"}
        return self.http_client.post(path, json=body, headers=headers).raise_for_status().json()

    def create_tombstone(self, entity):
        return self.post_as_admin("/v1/tombstones", entity_uri=entity, scope="*", reason="requested")["id"]

    def revoke_tombstone(self, tombstone_id):
        self.post_as_admin(f"/v1/tombstones/{tombstone_id}/revoke", reason="created in error")

    def open_database(self):
        return closing(sqlite3.connect(self.directory / "stigmem.db", timeout=60))

    def list_rows(self):
        """Read the facts from the node's database, because its pagination skips some."""
        with self.open_database() as database:
            database.row_factory = sqlite3.Row
            query = "SELECT * FROM facts WHERE source != 'system:stigmem' ORDER BY timestamp"
            return [dict(row) for row in database.execute(query)]

    def list_imported_rows(self):
        return [row for row in self.list_rows() if row["source"] == "agent:roomside"]

    def save_snapshot(self):
        with self.open_database() as database:
            self._snapshot = sqlite3.connect(":memory:")
            database.backup(self._snapshot)

    def restore_snapshot(self):
        with self.open_database() as database:
            self._snapshot.backup(database)


@contextmanager
def run_stigmem_node(**variables):
    """`variables` are the node's environment variables, without the STIGMEM_ prefix."""
    rate_limits = {} if any(name.startswith("RATE_LIMIT") for name in variables) else NO_RATE_LIMITS
    with tempfile.TemporaryDirectory(prefix="roomside-stigmem-") as directory:
        node = StigmemNode(Path(directory), **rate_limits, **variables)
        try:
            node.start()
            node.bootstrap_key()
            yield node
        finally:
            node.kill_process()
            node.http_client.close()
