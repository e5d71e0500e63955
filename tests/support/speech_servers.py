"""Speech servers on loopback: the real Wyoming servers, and a fake OpenAI-compatible endpoint."""

import io
import json
import os
import socket
import threading
import wave
from contextlib import contextmanager
from email import message_from_bytes
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np

from tests.support.processes import find_free_port, run_process
from tests.support.server_environments import install_server

_HTTP_CHUNK_BYTES = 4001  # odd, so that chunks split samples


def generate_tone(sample_rate=24_000):
    """Return 0.5 s at 440 Hz."""
    return (8000 * np.sin(np.arange(sample_rate // 2) * 2 * np.pi * 440 / sample_rate)).astype(np.int16)


def encode_wav(pcm, sample_rate=24_000, channel_count=1):
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as file:
        file.setparams((channel_count, 2, sample_rate, 0, "NONE", ""))
        file.writeframes(np.repeat(pcm, channel_count).tobytes())
    return buffer.getvalue()


@contextmanager
def run_wyoming_server(name, data_directory, *arguments):
    """Yield the server's URL."""
    port = find_free_port()
    url = f"tcp://127.0.0.1:{port}"

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    executable = install_server(name) / "venv/bin" / name
    command = [executable, "--uri", url, "--data-dir", data_directory, "--local-files-only", *arguments]
    environment = {**os.environ, "HF_HUB_OFFLINE": "1"}
    with run_process(command, data_directory / f"{name}.log", is_listening, env=environment):
        yield url


@contextmanager
def serve_openai_endpoint():
    """Synthesizes `generate_tone(state.sample_rate)`, and transcribes everything as "Hello there.".

    Set `state.response` to (status, content type, body) to override that, or to "hang" to send nothing.
    """
    state = SimpleNamespace(requests=[], response=None, sample_rate=24_000)
    is_closing = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if self.path == "/v1/audio/speech":
                fields, tone = json.loads(body), generate_tone(state.sample_rate)
                if fields.get("response_format") == "pcm":
                    response = (200, "audio/pcm", tone.tobytes())
                else:
                    response = (200, "audio/wav", encode_wav(tone, state.sample_rate))
            else:
                form = message_from_bytes(f"Content-Type: {self.headers['Content-Type']}\n\n".encode() + body)
                fields = {
                    part.get_param("name", header="content-disposition"): part.get_payload(decode=True)
                    for part in form.get_payload()
                }
                response = (200, "application/json", b'{"text": " Hello there. "}')
            state.requests.append({"path": self.path, "key": self.headers["Authorization"], **fields})
            if state.response == "hang":
                is_closing.wait()
                return
            status, content_type, data = state.response or response
            self.protocol_version = "HTTP/1.1"
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Transfer-Encoding", "chunked")
            self.send_header("Connection", "close")
            self.end_headers()
            chunks = [
                data[start : start + _HTTP_CHUNK_BYTES] for start in range(0, len(data), _HTTP_CHUNK_BYTES)
            ]
            for chunk in [*chunks, b""]:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        state.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield state
        finally:
            is_closing.set()
            server.shutdown()
