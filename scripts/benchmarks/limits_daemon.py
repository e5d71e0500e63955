"""Cases of the `limits` benchmark for the API and the satellite server of one running daemon."""

import asyncio
import json
import socket
import time
from contextlib import ExitStack, closing, suppress
from datetime import date, timedelta
from functools import partial
from pathlib import Path

import psutil
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from roomside.audio.satellite import protocol
from scripts.benchmarks.interfaces import store_turns
from scripts.benchmarks.limits_cases import CAPPED_COMMAND, TIMEOUT_SECONDS, Growth, Refusal, Usage
from tests.support.admin import WEBRTC_OFFER, create_api_client
from tests.support.daemon import Daemon
from tests.support.processes import find_free_port
from tests.support.satellite import create_host_sections
from tests.support.tailscale import FakeLocalApi
from tests.support.tools import wait_until

ROOM = {"room": "den"}
REQUEST_TEMPLATE = "GET /api/v1/{} HTTP/1.1\r\nHost: localhost\r\n{}\r\n"


class Host(ExitStack):
    """A capped daemon with no Letta. Its room `den` is a satellite that never plays its queued speech."""

    def __init__(self, directory):
        super().__init__()
        self.localapi = self.enter_context(FakeLocalApi(directory / "tailscaled.sock"))
        self.admin_port = find_free_port()
        sections = create_host_sections(self.localapi, audio={"transport": "none"})
        sections["admin"] |= {"tailnet": True, "port": self.admin_port}
        self.satellite_port = sections["satellites"]["port"]
        self.daemon = self.enter_context(Daemon(directory, command=CAPPED_COMMAND, **sections))
        self.state_directory = directory / "state"
        self.socket_path = str(self.state_directory / "admin.sock")
        wait_until(Path(self.socket_path).exists, "the admin socket")
        self.api = self.enter_context(create_api_client("http://localhost", uds=self.socket_path))
        wait_until(lambda: self.api.get("status").json()["console"], "the tailnet listener")
        self.addresses = {}
        self.connect_satellite(self, "den")

    def get_address(self, name):
        if name not in self.addresses:
            self.addresses[name] = self.localapi.add_node(name)
        return self.addresses[name]

    def connect_satellite(self, stack, name):
        address = (self.localapi.address, self.satellite_port)
        sock = socket.create_connection(address, source_address=(self.get_address(name), 0))
        url = f"ws://{address[0]}:{address[1]}{protocol.PATH}"
        websocket = stack.enter_context(connect(url, sock=sock, max_queue=None))
        websocket.send(protocol.encode(protocol.Status(24_000, None)))
        websocket.recv(TIMEOUT_SECONDS)
        return websocket

    def open_socket(self, stack, request="", peer=None):
        sock = stack.enter_context(closing(socket.socket(socket.AF_INET if peer else socket.AF_UNIX)))
        if peer:
            sock.bind((self.get_address(peer), 0))
        sock.connect((self.localapi.address, self.admin_port) if peer else self.socket_path)
        sock.settimeout(TIMEOUT_SECONDS + 2)
        with suppress(ConnectionError):
            sock.sendall(request.encode())
        return sock

    def send_request(self, method, path, body=None, **query):
        """Send a request, and repeat it while the rate limit refuses it."""
        while "retry-after" in (response := self.api.request(method, path, json=body, params=query)).headers:
            time.sleep(0.1)
        return response

    def wait_until_idle(self):
        """Return the daemon's CPU time, once work in the background has ended."""
        process, previous_seconds = psutil.Process(self.daemon.pid), 0.0
        while (seconds := sum(process.cpu_times()[:2])) > previous_seconds + 0.02:
            previous_seconds = seconds
            time.sleep(0.3)
        return seconds

    def measure_usage(self, operation, size):
        process_directory, initial_seconds = Path(f"/proc/{self.daemon.pid}"), self.wait_until_idle()
        (process_directory / "clear_refs").write_text("5")  # Resets the peak of resident memory.
        with ExitStack() as stack:
            operation(stack, size)
            cpu_seconds = self.wait_until_idle() - initial_seconds
            peak_kilobytes = (process_directory / "status").read_text().split("VmHWM:")[1].split()[0]
        return Usage(cpu_seconds, int(peak_kilobytes) / 1024)


def read_response(sock):
    """Return the status and body of a response that closes the connection."""
    data = b""
    with suppress(ConnectionError):
        while b"}" not in data and (chunk := sock.recv(65_536)):
            data += chunk
    head, _, body = data.decode().partition("\r\n\r\n")
    return f"{head[9:12]} {body}" if data else "closed with no response"


def generate_request_cases(host):
    def get_error(method, path, body=None, count=1, **query):
        for _ in range(count):
            response = host.send_request(method, path, body, **query)
        return f"{response.status_code} {response.text}" if response.is_error else "accepted"

    def get_speaker_error():
        speaker = {"enrolled_at": "2027-01-01T00:00:00Z", "model_sha256": "", "embedding": [1.0]}
        speaker |= {"target_similarity": 0.7, "impostor_similarity": 0.1}
        speakers = [speaker | {"name": f"Name{index}"} for index in range(100)]
        (host.state_directory / "speakers.json").write_text(json.dumps({"version": 1, "speakers": speakers}))
        return get_error("POST", "speakers", {"name": "Ada"}, **ROOM)

    too_late = str(date.today() + timedelta(days=368))
    for name, expected, request in (
        ("body", "256 KiB", ("POST", "say", {"text": "a" * 2**18})),
        ("text", "20,000 characters", ("POST", "say", {"text": "a" * 20_001})),
        ("agent name", "200 characters", ("PUT", "agent", {"agent": "a" * 201})),
        ("timer duration", "31,622,400", ("POST", "timers", {"seconds": 31_622_401})),
        ("timer name", "100 characters", ("POST", "timers", {"seconds": 600, "name": "a" * 101})),
        ("alarm date", "next year", ("POST", "alarms", {"time": "07:00", "date": too_late})),
        ("mute duration", "31,622,400", ("PUT", "mute", {"muted": True, "seconds": 31_622_401})),
        ("speaker name", "64 characters", ("POST", "speakers", {"name": "a" * 65})),
        ("telephone number", "100 characters", ("POST", "calls", {"number": "1" * 101, "text": "Hello"})),
        ("WebRTC offer", "20,000 characters", ("POST", "voice", {"sdp": WEBRTC_OFFER.ljust(20_001)})),
        ("timers", "at most 50", ("POST", "timers", {"seconds": 600}, 51)),
        ("alarms", "at most 50", ("POST", "alarms", {"time": "07:00", "repeat": "daily"}, 51)),
        ("browser calls", "At most 4", ("POST", "voice", {"sdp": WEBRTC_OFFER}, 5)),
        ("announcements", "32 requests", ("POST", "say", {"text": "Dinner is ready. " * 1170}, 34)),
    ):
        yield Refusal(f"API: {name}", expected, partial(get_error, *request, **ROOM))
    host.send_request("POST", "stop", **ROOM)
    yield Refusal("API: page size", "at most 500", partial(get_error, "GET", "transcripts", limit=501))
    yield Refusal("API: room name", "200 characters", partial(get_error, "POST", "stop", room="a" * 201))
    yield Refusal("API: speakers", "at most 100", get_speaker_error)


def generate_connection_cases(host):
    def get_error(request, count=1, peer=None):
        """Return the response on the last of `count` connections."""
        with ExitStack() as stack:
            for _ in range(count - 1):
                sock = host.open_socket(stack, request, peer)
                if request:
                    sock.recv(1)
            return read_response(host.open_socket(stack, request, peer))

    def get_rate_error(method, path):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while (response := host.api.request(method, path)).status_code != 429 and time.monotonic() < deadline:
            pass
        return response.text

    def get_backlog_error():
        with ExitStack() as stack:
            host.open_socket(stack, REQUEST_TEMPLATE.format("events", ""))
            for _ in range(50):
                if "stopped reading" in host.daemon.log:
                    break
                body = {"text": "\N{GRINNING FACE}" * 20_000, "speak": False, "wait": False}
                host.send_request("POST", "ask", body, **ROOM).raise_for_status()
        return "".join(line for line in host.daemon.log.splitlines() if "stopped reading" in line)

    long_request = REQUEST_TEMPLATE.format("health", f"Cookie: {'a' * 2**14}\r\n")
    yield Refusal("API: headers", "16 KiB", partial(get_error, long_request))
    yield Refusal("API: incomplete headers", "16 KiB", partial(get_error, long_request[:-2]))
    yield Refusal("API: a slow request", "10 s", partial(get_error, "GET /"), TIMEOUT_SECONDS + 1)
    yield Refusal(
        "API: event streams", "At most 100", partial(get_error, REQUEST_TEMPLATE.format("events", ""), 101)
    )
    yield Refusal("API: event backlog", "stopped reading", get_backlog_error)
    yield Refusal("API: connections", "256 connections", partial(get_error, "", 257))
    yield Refusal("API: connections from one address", "128", partial(get_error, "", 129, "laptop"))
    yield Refusal("API: write rate", "10 a second", partial(get_rate_error, "PUT", "volume"))
    yield Refusal("API: read rate", "100 a second", partial(get_rate_error, "GET", "none"))


def generate_satellite_cases(host):
    def get_error(names, message=None):
        with ExitStack() as stack:
            try:
                for name in names:
                    websocket = host.connect_satellite(stack, name)
                for _ in range(40 if message else 0):
                    websocket.send(message)
                    websocket.ping(ack_on_close=True).wait(TIMEOUT_SECONDS)
            except ConnectionClosed as error:
                return str(error)
        return "accepted"

    one_second = protocol.encode(protocol.Report((), 16_000, bytes(32_000)))
    many_blocks = protocol.encode(protocol.Report((0,) * 101, 16_000, b""))
    yield Refusal("satellite: message size", "exceeds limit", partial(get_error, ["pi0"], bytes(32_769)))
    yield Refusal("satellite: reported blocks", "more than 100", partial(get_error, ["pi0"], many_blocks))
    yield Refusal("satellite: audio rate", "faster than real time", partial(get_error, ["pi0"], one_second))
    yield Refusal("satellite: reconnections", "too often", partial(get_error, ["pi1"] * 22))
    yield Refusal(
        "satellite: rooms", "max_rooms", partial(get_error, [f"pi{index}" for index in range(2, 18)])
    )


def generate_growth_cases(host):
    def set_timers(stack, count):
        for _ in range(count):
            timer = host.send_request("POST", "timers", {"seconds": 600}, **ROOM).raise_for_status().json()
            stack.callback(host.send_request, "DELETE", f"timers/{timer['id']}")

    def announce_text(stack, character_count):
        stack.callback(host.send_request, "POST", "stop", **ROOM)
        text = ("Dinner is ready. " * 1200)[:character_count]
        host.send_request("POST", "say", {"text": text}, **ROOM).raise_for_status()

    def open_streams(stack, count):
        for _ in range(count):
            assert b" 200 " in host.open_socket(stack, REQUEST_TEMPLATE.format("events", "")).recv(65_536)

    def open_call(stack, line_count):
        offer = {"sdp": WEBRTC_OFFER + "".join(f"a=ssrc:{index} cname:a\r\n" for index in range(line_count))}
        call = host.send_request("POST", "voice", offer).raise_for_status().json()
        stack.callback(host.send_request, "DELETE", f"voice/{call['room']}")

    def read_turns(_stack, count):
        asyncio.run(store_turns(host.state_directory, count))
        turns = host.send_request("GET", "transcripts").json()
        while page := host.send_request("GET", "transcripts", before=turns[-1]["id"]).json():
            turns += page
        assert len(turns) == count

    def open_rooms(stack, count):
        for index in range(count):
            host.connect_satellite(stack, f"pi{index}")

    for name, usual_size, operation in (
        ("API: timers", 5, set_timers),
        ("API: event streams", 10, open_streams),
        ("API: lines of a WebRTC offer", 90, open_call),
        ("API: turns, in pages of 50", 500, read_turns),
        ("API: characters of an announcement", 2000, announce_text),
        ("satellite: rooms", 1, open_rooms),
    ):
        yield Growth(name, usual_size, partial(host.measure_usage, operation))


def generate_cases(directory):
    with Host(directory) as host:
        # The first call imports the WebRTC libraries, which is no part of a measurement.
        call = host.send_request("POST", "voice", {"sdp": WEBRTC_OFFER}).json()
        host.send_request("DELETE", f"voice/{call['room']}")
        yield from generate_growth_cases(host)
        yield from generate_connection_cases(host)
        yield from generate_request_cases(host)
        yield from generate_satellite_cases(host)
