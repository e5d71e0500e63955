"""The real daemon and its admin server on a thread of this process, for synchronous tests."""

import asyncio
import inspect
import json
import socket
import threading
import time
from concurrent.futures import Future
from contextlib import AsyncExitStack, ExitStack, contextmanager, nullcontext

import httpx
import numpy as np

from roomside.audio.interfaces import INPUT_SAMPLE_RATE, OUTPUT_SAMPLE_RATE
from roomside.daemon.admin import addresses
from roomside.daemon.clock import Clock
from roomside.daemon.config.schema import load_config
from roomside.daemon.conversation.events import TimeAdvanced
from tests.support import tools
from tests.support.daemon import write_config
from tests.support.speech import synthesize_speech
from tests.support.transport import FakeTransport

BLOCKS_PER_SECOND = 20
TIMEOUT_SECONDS = 120
WEBRTC_OFFER = (
    "v=0\r\no=- 1 1 IN IP4 127.0.0.1\r\ns=-\r\nt=0 0\r\n"
    "m=audio 9 UDP/TLS/RTP/SAVPF 111\r\nc=IN IP4 0.0.0.0\r\n"
    f"a=ice-ufrag:abcd\r\na=ice-pwd:{'a' * 24}\r\na=fingerprint:sha-256 {':'.join(['AB'] * 32)}\r\n"
    "a=setup:actpass\r\na=mid:0\r\na=sendrecv\r\na=rtcp-mux\r\na=rtpmap:111 opus/48000/2\r\n"
)


class RecordingTransport(FakeTransport):
    """A real-time transport that records playback, and captures queued audio over a noise floor."""

    def __init__(self):
        super().__init__()
        self.played_blocks = []
        self.silent_block_count = 0
        self.captured_sample_count = 0
        self.pending_capture = np.zeros(0, np.int16)
        self._blocks_per_tick = 1

    async def run(self, callbacks):
        block_samples = INPUT_SAMPLE_RATE // BLOCKS_PER_SECOND
        noise = np.random.default_rng(0).normal(0, 30, block_samples).astype(np.int16)
        while True:
            await asyncio.sleep(1 / BLOCKS_PER_SECOND)
            if (pcm := callbacks.render(OUTPUT_SAMPLE_RATE // BLOCKS_PER_SECOND)).any():
                self.played_blocks.append(pcm)
            self.silent_block_count = 0 if pcm.any() else self.silent_block_count + 1
            for _ in range(0 if self.muted else self._blocks_per_tick if len(self.pending_capture) else 1):
                block = noise.copy()
                if len(queued := self.pending_capture[:block_samples]):
                    block[: len(queued)], self.pending_capture = queued, self.pending_capture[block_samples:]
                self.captured_sample_count += block_samples
                callbacks.push_capture_audio(block)

    def capture_speech(self, text, blocks_per_tick=1):
        """`blocks_per_tick` above 1 captures it faster than real time."""
        self._blocks_per_tick, self.pending_capture = blocks_per_tick, synthesize_speech(text)

    def clear_recording(self):
        """Wait for silence first: an alarm earcon continues for a second after its room is idle."""
        self.silent_block_count = 0
        tools.wait_until(
            lambda: self.silent_block_count >= (10 if self.played_blocks else 2), "playback to end"
        )
        self.played_blocks.clear()


def _is_listening(socket_address):
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(socket_address) == 0


class DaemonHarness:
    """`roomside run` with fake transports, in the network namespace of `host`."""

    def __init__(
        self, directory, speech_models, host=None, rooms=("kitchen", "study"), expect_socket=True, **sections
    ):
        self.directory = directory
        self.sections = {
            "name": "kitchen",
            "audio": {"transport": "none", "earcons": False},
            "listening": {"pace": "patient"},
            **sections,
        }
        self.config_path = write_config(directory, **self.sections)
        self.socket_path = directory / "state" / addresses.SOCKET_NAME
        self.transports = {name: RecordingTransport() for name in rooms}
        self._speech_models = speech_models
        self._host = host
        self._expect_socket = expect_socket
        self._stack = ExitStack()

    def __enter__(self):
        started = Future()
        with self._host.enter_namespace() if self._host else nullcontext():
            self._thread = threading.Thread(target=lambda: asyncio.run(self._run(started)), daemon=True)
            self._thread.start()
        started.result(240)
        self.socket_path.parent.mkdir(exist_ok=True)
        short_path = self._stack.enter_context(addresses.open_short_path(self.socket_path))
        tools.wait_until(lambda: not self._expect_socket or _is_listening(short_path), "the admin socket")
        self.api = self._stack.enter_context(create_api_client("http://localhost", uds=short_path))
        return self

    def __exit__(self, *_):
        self._stack.close()
        self._loop.call_soon_threadsafe(self._stop_event.set)
        self._thread.join(60)
        assert not self._thread.is_alive()

    async def _run(self, started):
        from roomside.daemon.application import open_application
        from roomside.daemon.supervisor import run_daemon

        self._loop, self._stop_event = asyncio.get_running_loop(), asyncio.Event()
        try:
            async with AsyncExitStack() as stack:
                self.application = await stack.enter_async_context(
                    open_application(
                        load_config(self.config_path), self.config_path, lambda: self._speech_models
                    )
                )
                for name, transport in self.transports.items():
                    kind = "local" if name == "kitchen" else "satellite"
                    await stack.enter_async_context(self.application.rooms.open_room(name, transport, kind))
                await run_daemon(self.application, self._stop_event, lambda: started.set_result(None))
        except Exception as error:
            if started.done():
                raise
            started.set_exception(error)

    def run_on_loop(self, function, *arguments, **options):
        """Call a synchronous or asynchronous function on the daemon's event loop, and return its result."""

        async def call_function():
            result = function(*arguments, **options)
            return await result if inspect.isawaitable(result) else result

        return asyncio.run_coroutine_threadsafe(call_function(), self._loop).result(TIMEOUT_SECONDS)

    @contextmanager
    def open_temporary_room(self, name):
        """Open a satellite room for the block, and yield `advance_clock(seconds)` for its clock."""
        opened, offset_seconds = Future(), 0.0

        async def run_room():
            async with self.application.rooms.open_room(name, self.transports[name], "satellite") as room:
                room._clock = Clock(lambda: time.monotonic() + offset_seconds)
                opened.set_result(room)
                await room.wait_closed()

        def advance_clock(seconds):
            nonlocal offset_seconds
            offset_seconds += seconds
            self.run_on_loop(room.post_event, TimeAdvanced())

        self.transports[name] = RecordingTransport()
        closed = asyncio.run_coroutine_threadsafe(run_room(), self._loop)
        room = opened.result(TIMEOUT_SECONDS)
        try:
            yield advance_clock
        finally:
            del self.transports[name]
            self.run_on_loop(room.close)
            closed.result(TIMEOUT_SECONDS)

    def transcribe(self, pcm, sample_rate=INPUT_SAMPLE_RATE):
        import soxr

        resampled = soxr.resample(pcm, sample_rate, INPUT_SAMPLE_RATE)
        return self.run_on_loop(self.application.transcriber.transcribe, resampled).lower()

    def get_room(self, name="kitchen"):
        return next(room for room in self.list_rooms() if room["name"] == name)

    def list_rooms(self, kind=None):
        return [room for room in self.api.get("status").json()["rooms"] if kind in (None, room["kind"])]

    def wait_for_room(self, name="kitchen", **fields):
        tools.wait_until(lambda: fields.items() <= self.get_room(name).items(), f"{name} to have {fields}")

    def list_turns(self):
        """Return the stored turns, oldest first."""
        return self.api.get("transcripts").json()[::-1]

    def wait_for_turn(self, ordinal):
        tools.wait_until(lambda: len(self.list_turns()) >= ordinal, f"turn {ordinal}", TIMEOUT_SECONDS)
        return self.list_turns()[ordinal - 1]

    def reset(self):
        """Restore the rooms' initial state, and erase the stored turns."""
        all_rooms = {"room": addresses.ALL_ROOMS}
        self.api.post("stop", params=all_rooms)
        self.api.put("mute", params=all_rooms, json={"muted": False})
        self.api.put("volume", params=all_rooms, json={"volume": 100})
        for name, transport in self.transports.items():
            room, agent = self.get_room(name), self.sections["letta"]["agent"]
            if room["agent"] != agent:
                self.api.put("agent", params={"room": name}, json={"agent": agent}).raise_for_status()
            for item in room["timers"]:
                self.api.delete(f"timers/{item['id']}")
            self.wait_for_room(name, state="idle")
            transport.clear_recording()
        self.api.delete("transcripts")

    @contextmanager
    def override_admin_settings(self, **changes):
        """Change `[admin]` settings for the block, without the server restart that a reload causes."""
        original = self.application.config
        self.application.config = original.model_copy(
            update={"admin": original.admin.model_copy(update=changes)}
        )
        try:
            yield
        finally:
            self.application.config = original


def create_api_client(origin, headers=None, **transport_options):
    return httpx.Client(
        base_url=f"{origin}{addresses.API_PREFIX}/",
        headers=headers,
        transport=httpx.HTTPTransport(verify=False, **transport_options),
        timeout=TIMEOUT_SECONDS,
        trust_env=False,
    )


@contextmanager
def follow_events(api, **query):
    """Yield `read_until(event_type, **fields)`, which returns the events up to the first that matches."""
    with api.stream("GET", "events", params=query) as response:
        response.raise_for_status()
        lines = response.iter_lines()

        def read_until(event_type, **fields):
            events, deadline = [], time.monotonic() + TIMEOUT_SECONDS
            for line in lines:
                assert time.monotonic() < deadline, f"no {event_type} event among {events}"
                if line.startswith("data:"):
                    events.append(json.loads(line[5:]))
                    if {"type": event_type, **fields}.items() <= events[-1].items():
                        return events
            raise EOFError

        yield read_until


@contextmanager
def send_raw_request(device, data):
    """Yield a connection to the unix socket that has sent `data` and read nothing."""
    with socket.socket(socket.AF_UNIX) as sock, addresses.open_short_path(device.socket_path) as short_path:
        sock.settimeout(TIMEOUT_SECONDS)
        sock.connect(short_path)
        sock.sendall(data)
        yield sock
