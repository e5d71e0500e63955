"""A private Letta App Server on loopback, for the demo and the tests. Its state is deleted on exit."""

import json
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

from websockets.sync.client import connect

from tests.support.processes import find_free_port, is_url_healthy, run_process
from tests.support.server_environments import install_npm_app_server, install_server

RESPONSE_TIMEOUT_SECONDS = 240


class AppServerClient:
    """A synchronous client for the App Server's WebSocket protocol."""

    def __init__(self, url, token):
        self.url, self.token = url, token

    def open_socket(self):
        headers = {"Authorization": f"Bearer {self.token}"}
        return connect(
            f"{self.url}/ws", additional_headers=headers, proxy=None, max_size=None, max_queue=None
        )

    def send_request(self, request_type, socket=None, **fields):
        """Send one request, on `socket` or on a new connection, and return the response frame."""
        if socket is None:
            with self.open_socket() as socket:
                return self.send_request(request_type, socket, **fields)
        request_id = uuid.uuid4().hex
        socket.send(json.dumps({"type": request_type, "request_id": request_id, **fields}))
        while (frame := json.loads(socket.recv(RESPONSE_TIMEOUT_SECONDS))).get("request_id") != request_id:
            pass
        if frame.get("error"):
            raise RuntimeError(f"the App Server rejected {request_type}: {frame['error']}")
        return frame


@contextmanager
def run_app_server(cache_directory, token, model_url, api_key="none", distribution="pypi"):
    """Yield the server's URL. It offers the models of the OpenAI-compatible endpoint at `model_url`.

    `distribution` selects the release on "pypi" or the newer one on "npm".
    """
    if distribution == "npm":
        program = install_npm_app_server(cache_directory)
    else:
        program = [install_server("letta-app-server", cache_directory) / "venv/bin/letta"]
    with tempfile.TemporaryDirectory(prefix="roomside-app-") as directory:
        home, port = Path(directory), find_free_port()
        (home / "token").write_text(token)
        (home / "work").mkdir()
        env = {
            "PATH": "/usr/bin:/bin",
            "HOME": directory,
            "LETTA_BASE_URL": "http://127.0.0.1:9",
            "LETTA_CODE_TELEM": "0",
            "DO_NOT_TRACK": "1",
            "DISABLE_AUTOUPDATER": "1",
        }
        url, health_url = f"ws://127.0.0.1:{port}", f"http://127.0.0.1:{port}/readyz"
        auth_options = ["--ws-auth", "capability-token", "--ws-token-file", home / "token"]
        command = [*program, "server", "--backend", "local", "--listen", url, *auth_options]
        with run_process(
            command, home / "log", lambda: is_url_healthy(health_url), env=env, cwd=home / "work"
        ):
            fields = {"baseUrl": model_url, "apiKey": api_key}
            AppServerClient(url, token).send_request(
                "connect_provider", target="local", provider_id="openai-compatible", fields=fields
            )
            yield url
