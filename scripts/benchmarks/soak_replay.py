"""A proxy to a real Letta that can replay recorded responses, which saves the server's CPU time."""

import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import override

import httpx


class ReplayProxy(ThreadingHTTPServer):
    """`mode` is "record", "replay" or "live". A request that was never recorded goes to Letta."""

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.letta = httpx.Client(base_url=url, timeout=120, trust_env=False)
        self.mode = "record"
        self.responses = {}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
        self.letta.close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    @override
    def handle(self):
        with suppress(OSError, httpx.HTTPError):  # The soak closes connections deliberately.
            super().handle()

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        server, key = self.server, (self.command, self.path)
        if server.mode == "replay" and key in server.responses:
            self._send_response(*server.responses[key])
            return
        is_recording = server.mode == "record"
        with server.letta.stream(*key, content=body, headers=dict(self.headers)) as response:
            head = (response.status_code, response.headers["content-type"])
            chunks = self._send_response(*head, response.iter_bytes())
        if is_recording:
            server.responses[key] = (*head, chunks)

    do_POST = do_GET

    def _send_response(self, status, content_type, chunks):
        self.send_response_only(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        sent_chunks = []
        for chunk in chunks:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            sent_chunks.append(chunk)
        self.wfile.write(b"0\r\n\r\n")
        return sent_chunks
