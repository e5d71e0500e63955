"""Test satellites: the real program on the virtual card, or its client on a fake device."""

import asyncio
import random
import select
import shutil
import socket
import subprocess
import threading
import time
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

import numpy as np

from tests.support import tools
from tests.support.daemon import make_config
from tests.support.processes import find_free_port

REPOSITORY_ROOT = Path(__file__).parents[2]
DEBIAN_PYTHON = "/usr/bin/python3"


def copy_satellite_package(directory):
    """Copy only the modules that a satellite may import to `directory`."""
    package = Path(directory, "roomside/audio")
    shutil.copytree(
        REPOSITORY_ROOT / "audio/satellite",
        package / "satellite",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    shutil.copytree(
        REPOSITORY_ROOT / "audio/device", package / "device", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("__init__.py", "allocator.py"):
        shutil.copy(REPOSITORY_ROOT / "audio" / name, package)
    return directory


def get_debian_python():
    if subprocess.run([DEBIAN_PYTHON, "-c", "import pyaudio, websockets"], capture_output=True).returncode:
        tools.skip_or_fail("the satellite needs Debian's python3-pyaudio and python3-websockets")
    return DEBIAN_PYTHON


@contextmanager
def run_satellite_process(directory, host, env, python=None):
    """Run the program as a board does: from a source copy, on Debian's Python. It logs to `directory/log`."""
    copy_satellite_package(directory)
    with Path(directory, "log").open("w") as log:
        command = [*(python or [get_debian_python()]), "-m", "roomside.audio.satellite", host]
        process = subprocess.Popen(command, env=env, cwd=directory, stderr=log)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(30)
        finally:
            process.kill()


class DelayProxy:
    """A threaded TCP proxy on loopback that connects to the host from a node's address.

    Each chunk is delayed by `delay` seconds, plus or minus up to `jitter`, and stays in order.
    """

    def __init__(self, host, port, source, delay=0.0, jitter=0.0):
        self._target, self._source = (host, port), source
        self._delay, self._jitter = delay, jitter
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = []
        self.port = self._listener.getsockname()[1]
        self.is_up = True
        self.bytes_to_host = self.bytes_from_host = 0

    def __enter__(self):
        threading.Thread(target=self._accept_connections, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._sockets.append(self._listener)
        self.drop_connections()

    def drop_connections(self):
        """Drop the connections, and refuse others until `is_up` is set again."""
        self.is_up = False
        while self._sockets:
            with self._sockets.pop() as sock, suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)

    def _accept_connections(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                try:
                    if not self.is_up:
                        raise ConnectionRefusedError
                    server = socket.create_connection(self._target, source_address=(self._source, 0))
                except OSError:
                    client.close()
                    continue
                self._sockets += (client, server)
                for ends in ((client, server, True), (server, client, False)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._forward_data, args=ends, daemon=True).start()

    def _forward_data(self, source, sink, to_host):
        rng, queue = random.Random(to_host), []
        with suppress(OSError, ValueError):
            while True:
                while queue and queue[0][0] <= time.monotonic():
                    sink.sendall(queue.pop(0)[1])
                timeout = max(queue[0][0] - time.monotonic(), 0) if queue else 1
                if not select.select([source], [], [], timeout)[0]:
                    continue
                if not (chunk := source.recv(65536)):
                    break
                if to_host:
                    self.bytes_to_host += len(chunk)
                else:
                    self.bytes_from_host += len(chunk)
                queue.append((time.monotonic() + self._delay + rng.uniform(-1, 1) * self._jitter, chunk))
            sink.sendall(b"".join(chunk for _, chunk in queue))
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


class FakeAudioDevice:
    """A DuplexAudioDevice on the event loop's clock, which captures queued audio plus low-level noise."""

    is_initialized = has_loudspeaker = True
    output_sample_rate = 24_000

    def __init__(self):
        self.played_blocks = []
        """(monotonic time, bytes) for each block that was not silence."""
        self.silent_block_count = 0
        self.capture_finished_at = 0.0
        self._pending_capture = np.zeros(0, np.int16)
        self._rng = np.random.default_rng(0)

    def __call__(self, on_capture, on_render, _rates):
        self._on_capture, self._on_render = on_capture, on_render
        return self

    def start(self):
        self._task = asyncio.create_task(self._run())

    def close(self):
        self._task.get_loop().call_soon_threadsafe(self._task.cancel)

    def get_health_issue(self):
        return None

    def queue_capture_audio(self, pcm):
        self._pending_capture = np.concatenate([self._pending_capture, pcm])

    @property
    def played_audio(self):
        return np.frombuffer(b"".join(block for _, block in self.played_blocks), np.int16)

    async def _run(self):
        due = time.monotonic()
        while True:
            due = max(due + 0.02, time.monotonic() - 0.2)
            await asyncio.sleep(due - time.monotonic())
            if block := self._on_render(480, self.output_sample_rate):
                self.played_blocks.append((time.monotonic(), block))
            self.silent_block_count = 0 if block else self.silent_block_count + 1
            pcm, self._pending_capture = self._pending_capture[:320], self._pending_capture[320:]
            if len(pcm):
                self.capture_finished_at = time.monotonic()
            noisy = self._rng.integers(-30, 31, 320)
            noisy[: len(pcm)] += pcm
            self._on_capture(noisy.clip(-32768, 32767).astype(np.int16).tobytes(), 16_000)


@asynccontextmanager
async def run_in_background(coroutine):
    task = asyncio.create_task(coroutine)
    try:
        yield task
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


@asynccontextmanager
async def run_fake_satellite(localapi, port, name, delay=0.0, jitter=0.0):
    """Add a tailnet node and run a satellite on it. Yields its device, which has a `.proxy`."""
    from roomside.audio.satellite.client import SatelliteClient

    device = FakeAudioDevice()
    with DelayProxy(localapi.address, port, localapi.add_node(name), delay, jitter) as device.proxy:
        async with run_in_background(SatelliteClient("127.0.0.1", device.proxy.port, device).run()):
            yield device


def create_host_sections(localapi, satellites=(), **sections):
    """Return a host's config sections. The default `letta` URL is an unused loopback port."""
    return {
        "letta": {"url": f"http://127.0.0.1:{find_free_port()}", "agent": "Frita"},
        "satellites": {"enabled": True, "port": find_free_port(), **dict(satellites)},
        "admin": {"tailscale_socket": str(localapi.path), "tailnet": False},
        **sections,
    }


@asynccontextmanager
async def run_host(directory, localapi, models, satellites=(), **sections):
    """Run an Application that serves satellites on its `.port` and logs events in `.recorded_events`."""
    from roomside.daemon.application import open_application
    from roomside.daemon.intents.phrases import Phrases
    from roomside.daemon.satellites.server import serve_satellites

    config = make_config(directory, **create_host_sections(localapi, satellites, **sections))
    async with (
        open_application(config, speech=lambda: models) as application,
        run_in_background(
            serve_satellites(
                get_config=lambda: application.config,
                rooms=application.rooms,
                health=application.health,
                synthesizer=application.synthesizer,
                get_disconnect_notice=lambda: Phrases().format_phrase("host_gone"),
            )
        ),
    ):
        application.port, application.recorded_events = config.satellites.port, []
        await wait_until_async(
            lambda: f":{application.port:04X} 00000000:0000 0A" in Path("/proc/net/tcp").read_text()
        )
        with application.events.add_listener(application.recorded_events.append):
            yield application


async def wait_until_async(condition, timeout_seconds=60):
    """Poll until `condition()` is true and return its value. The timeout only guards against a hang."""
    async with asyncio.timeout(timeout_seconds):
        while not (value := condition()):
            await asyncio.sleep(0.01)
    return value
