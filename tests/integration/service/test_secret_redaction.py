"""A server that echoes its credentials in errors must not make Roomside print them."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from typer.testing import CliRunner

from roomside.daemon.admin.client import AdminClient
from roomside.daemon.cli import app
from tests.support.daemon import Daemon, write_config
from tests.support.tools import wait_until

SECRET = "s3cr3t"


class EchoingHandler(BaseHTTPRequestHandler):
    def send_error_response(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = json.dumps({"detail": f"echoed {self.headers['Authorization']}"}).encode()
        self.send_response(400)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = send_error_response

    def log_message(self, *_):
        pass


@pytest.fixture
def sections():
    with ThreadingHTTPServer(("127.0.0.1", 0), EchoingHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        address = f"127.0.0.1:{server.server_port}"
        yield {
            "letta": {"url": f"http://{address}", "token": f"letta-{SECRET}", "agent": "Frita"},
            "audio": {"transport": "none"},
            "admin": {"tailnet": False},
            "memory": {
                "stigmem": {"url": f"http://{address}", "api_key": f"stigmem-{SECRET}"},
                "zep": {"base_url": f"http://{address}/api/v4", "api_key": f"zep-{SECRET}"},
            },
        }
        server.shutdown()


@pytest.fixture
def keep_logging(monkeypatch):
    monkeypatch.setattr("roomside.daemon.logs.setup_logging", lambda *_: None)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")  # Restored afterwards: doctor sets it.


@pytest.mark.parametrize(
    "command",
    [
        "agents",
        "tools",
        "ask Hello",
        "ask Hello --json",
        "setup --yes",
        "doctor --only letta --only memory",
        "doctor --only letta --only memory --json",
        "memory pull",
        "memory sync",
    ],
)
def test_command_output_is_redacted(tmp_path, sections, keep_logging, command):
    result = CliRunner().invoke(app, [*command.split(), "-c", str(write_config(tmp_path, **sections))])
    assert result.exit_code == 1 and "echoed" in result.output, (result.output, result.exception)
    assert SECRET not in result.output


def test_status_health_and_log_are_redacted(tmp_path, sections):
    with Daemon(tmp_path, **sections) as daemon:
        client = AdminClient.for_state_directory(tmp_path / "state")
        wait_until((tmp_path / "state/admin.sock").exists, "the admin socket")

        def have_failed():
            problems = {check["name"]: check["problem"] for check in client.get("/health")["checks"]}
            return all("echoed" in problems.get(name, "") for name in ("letta", "memory"))

        wait_until(have_failed, "the Letta and memory faults")
        responses = [client.get(path) for path in ("/health", "/status", "/memory", "/logs")]
    assert SECRET not in f"{responses} {daemon.log}"
