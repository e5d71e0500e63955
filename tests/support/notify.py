"""A fake of systemd's notification socket."""

import shutil
import socket
import tempfile
import threading
import time

from tests.support.tools import wait_until


class NotifySocket:
    """Pass `environment` to a child process. `lines` collects a (monotonic time, line) pair per line."""

    def __enter__(self):
        self._directory = tempfile.mkdtemp(prefix="notify-")
        self.environment = {"NOTIFY_SOCKET": f"{self._directory}/socket", "WATCHDOG_USEC": "1000000"}
        self.lines = []
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.bind(self.environment["NOTIFY_SOCKET"])
        self._thread = threading.Thread(target=self._receive_messages, daemon=True)
        self._thread.start()
        return self

    def _receive_messages(self):
        while message := self._socket.recv(65536):
            self.lines += [(time.monotonic(), line) for line in message.decode().splitlines()]

    def wait_for_line(self, substring, after=0.0):
        """Return the arrival time of the first line that contains `substring` and arrived after `after`."""
        return wait_until(
            lambda: next((at for at, line in self.lines if at > after and substring in line), None), substring
        )

    def __exit__(self, *_):
        self._socket.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._socket.close()
        shutil.rmtree(self._directory)
