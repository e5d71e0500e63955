"""A TCP proxy on loopback that injects network faults between a client and a server."""

import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit

CHUNK_BYTES = 65536
REQUEST_PREFIXES = (b"GET /", b"POST /", b"PATCH /", b"PUT /", b"DELETE /")


class Proxy:
    """Use as `with Proxy(server.url) as proxy:`, and connect to `proxy.url`.

    `transform_request(data)` and `transform_response(data, request)` receive each chunk. They return the
    bytes to forward, or None to close that connection. `request` is the first 64 KiB of the connection's
    latest HTTP request.
    """

    def __init__(self, url):
        target = urlsplit(url)
        self._target = (target.hostname, target.port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"{target.scheme}://127.0.0.1:{self._listener.getsockname()[1]}"
        self.requests = []
        """The method and target of each forwarded HTTP request."""
        self._sockets = set()
        self._silenced_sockets = set()
        self.restore_traffic()

    def __enter__(self):
        threading.Thread(target=self._accept_connections, daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._shut_down(self._listener)
        self._listener.close()
        self.close_connections()

    def close_connections(self):
        """Close every open connection. New connections work."""
        self._shut_down(*self._sockets)

    def refuse_connections(self):
        """Close every open connection, and each new one at once, until `restore_traffic`."""
        self._mode = "refuse"
        self.close_connections()

    def drop_traffic(self):
        """Discard all data without closing. Connections opened before `restore_traffic` never recover."""
        self._mode = "drop"
        self._silenced_sockets.update(self._sockets)

    def restore_traffic(self):
        self._mode = "forward"
        self.transform_request = lambda data: data
        self.transform_response = lambda data, request: data

    def _shut_down(self, *sockets):
        for connection in sockets:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _accept_connections(self):
        while True:
            try:
                client, _ = self._listener.accept()
            except OSError:
                return
            threading.Thread(target=self._serve_connection, args=(client,), daemon=True).start()

    def _serve_connection(self, client):
        request = b""

        def process_request(data):
            nonlocal request
            data = self.transform_request(data)
            if data and data.startswith(REQUEST_PREFIXES):
                request = data
                self.requests.append(data.split(b" HTTP/")[0].decode())
            elif data:
                request = (request + data)[:CHUNK_BYTES]
            return data

        def process_response(data):
            return self.transform_response(data, request)

        with client, suppress(OSError), socket.create_connection(self._target) as server:
            pair = (client, server)
            self._sockets.update(pair)
            if self._mode == "drop":
                self._silenced_sockets.update(pair)
            if self._mode != "refuse":
                response_thread = threading.Thread(
                    target=self._forward_data, args=(server, client, process_response), daemon=True
                )
                response_thread.start()
                self._forward_data(client, server, process_request)
                self._shut_down(*pair)
                response_thread.join()
            self._sockets.difference_update(pair)
            self._silenced_sockets.difference_update(pair)

    def _forward_data(self, source, sink, transform):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(CHUNK_BYTES):
                if source in self._silenced_sockets:
                    continue
                if (data := transform(data)) is None:
                    break
                sink.sendall(data)
        if source not in self._silenced_sockets:
            self._shut_down(source, sink)
