"""Invalid requests get a 4xx status, never a 5xx, and cannot tie up the server."""

import asyncio
import http.client
import json
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from roomside.daemon.admin import connections, event_stream, middleware
from tests.support import tools
from tests.support.admin import WEBRTC_OFFER, follow_events, send_raw_request
from tests.support.letta import Reply

REQUEST_HEAD = b"POST /api/v1/say HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("say", b"{"),
        ("say", b"[" * 100_000),
        ("say", b'{"text": "\xff"}'),
        ("say", b'{"text": "\\ud800"}'),
        ("say", b'{"text": " "}'),
        ("say", b'{"text": "hi", "\\ud800": 1}'),
        ("say", b'{"text": "hi", "rooms": "all"}'),
        ("ask", json.dumps({"text": "a" * 20_001}).encode()),
        ("timers", b'{"seconds": NaN}'),
        ("timers", b'{"seconds": 1e999}'),
        ("timers", b'{"seconds": ' + b"9" * 5000 + b"}"),
        ("voice", b'{"sdp": ""}'),
        ("voice", b'{"sdp": "m=audio nonsense"}'),
        ("voice", b'{"sdp": "v=0\\r\\nm=audio 9 UDP/TLS/RTP/SAVPF 111\\r\\n"}'),
    ],
    ids=lambda value: str(value)[:30],
)
def test_malformed_body_gets_short_client_error(device, path, body):
    response = device.api.post(path, content=body, headers={"Content-Type": "application/json"})
    assert response.status_code in (400, 422)
    assert 0 < len(response.json()["detail"]) < 500
    assert list(device.application.rooms) == ["kitchen", "study"]


def read_response(sock):
    response = http.client.HTTPResponse(sock)
    response.begin()
    return response.status, json.load(response)["detail"]


@pytest.mark.parametrize(
    ("sent", "status", "cause"),
    [
        (REQUEST_HEAD + b"Content-Length: 262145\r\n\r\n", 413, "256 KiB"),
        (REQUEST_HEAD + b"Transfer-Encoding: chunked\r\n\r\n100000\r\n" + b" " * 262_145, 413, "256 KiB"),
        (REQUEST_HEAD + b"Cookie: " + b"a" * 16_384, 400, "16 KiB"),
        (REQUEST_HEAD + b"Cookie: " + b"a" * 16_384 + b"\r\n\r\n", 400, "16 KiB"),
        (b"\x16\x03\x01 not HTTP\r\n\r\n", 400, "not valid HTTP"),
        (b"GET /api/v1/events?levels=perhaps HTTP/1.1\r\nHost: localhost\r\n\r\n", 422, "levels"),
        (b"GET /../settings.py HTTP/1.1\r\nHost: localhost\r\n\r\n", 404, "Not Found"),
    ],
    ids=["declared", "chunked", "incomplete_header", "header", "junk", "query", "file"],
)
def test_invalid_request_is_refused_before_it_is_complete(device, sent, status, cause):
    with send_raw_request(device, sent) as sock:
        actual_status, detail = read_response(sock)
    assert actual_status == status and cause in detail


@pytest.mark.parametrize("sent", [b"", REQUEST_HEAD, REQUEST_HEAD + b"Content-Length: 9\r\n\r\n{"])
def test_incomplete_request_times_out(device, monkeypatch, sent):
    with monkeypatch.context() as patch:
        patch.setattr(connections, "REQUEST_TIMEOUT_SECONDS", 0.5)
        with send_raw_request(device, sent) as sock:
            if sent:
                assert read_response(sock) == (408, "The request did not arrive within 0.5 s")
            assert sock.recv(1) == b""


@pytest.mark.parametrize(
    ("path", "body", "limit"),
    [
        ("timers", {"seconds": 600}, 50),
        ("alarms", {"time": "07:00", "repeat": "daily"}, 50),
        ("say", {"text": "Dinner is ready. " * 100}, 32),
    ],
    ids=["timers", "alarms", "announcements"],
)
def test_full_room_refuses_another_item(device, path, body, limit):
    # The announcement that is playing does not count as waiting.
    responses = [device.api.post(path, json=body) for _ in range(limit + 2)]
    assert all(response.is_success for response in responses[:limit])
    assert responses[-1].status_code == 422 and f"{limit} " in responses[-1].json()["detail"]


def test_speaker_above_the_limit_is_refused(device, monkeypatch):
    monkeypatch.setattr("roomside.daemon.speakers.service.MAX_SPEAKERS", 0)
    assert "at most 0 speakers" in device.api.post("speakers", json={"name": "Ada"}).json()["detail"]


def test_room_above_the_limit_is_refused(device, monkeypatch):
    monkeypatch.setattr("roomside.daemon.room.registry.MAX_ROOM_COUNT", 2)
    response = device.api.post("voice", json={"sdp": WEBRTC_OFFER})
    assert (response.status_code, response.json()["detail"]) == (409, "2 rooms are already open")


def test_turn_above_the_tool_step_limit_fails(site, device, monkeypatch):
    monkeypatch.setattr("roomside.bridge.letta.rest.conversation.MAX_APPROVAL_ROUNDS", 1)
    site.agent.script.queue_replies(*[Reply(calls=[("device_list_timers", {})])] * 2)
    turn = device.api.post("ask", json={"text": "Keep checking.", "speak": False}).json()
    assert turn["outcome"] == "model_error" and "called tools 1 times" in turn["detail"]


def test_write_rate_limit_does_not_affect_reads(site, monkeypatch):
    now = time.monotonic()
    monkeypatch.setattr(middleware, "time", SimpleNamespace(monotonic=lambda: now))
    codes = [site.device.api.put("volume").status_code for _ in range(60)]
    assert codes[0] == 422 and codes[-1] == 429
    assert site.device.api.get("status").status_code == 200


def test_subscriber_limit_counts_only_open_streams(device, monkeypatch):
    def get_stream_status_code():
        with device.api.stream("GET", "events") as response:
            return response.status_code

    with ExitStack() as subscribers:
        for _ in range(3):
            subscribers.enter_context(follow_events(device.api))("snapshot")
        monkeypatch.setattr(event_stream, "MAX_SUBSCRIBERS", 3)
        assert get_stream_status_code() == 429
    monkeypatch.setattr(event_stream, "MAX_SUBSCRIBERS", 1)
    tools.wait_until(lambda: get_stream_status_code() == 200, "the streams to close")


def test_schemathesis_finds_no_5xx(site, device, tmp_path, monkeypatch):
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{site.url}/api/v1/openapi.json"]
    command += ["--url", site.url, "--checks", "not_a_server_error,response_schema_conformance"]
    command += [
        "--phases",
        "coverage,fuzzing",
        "--max-examples",
        "8",
        "--seed",
        "1",
        "--request-timeout",
        "120",
    ]
    # The event stream never ends.
    command += ["--exclude-path", "/api/v1/events"]
    # Enrolment downloads a model and waits for speech.
    command += ["--exclude-operation-id", "enroll_speaker"]
    monkeypatch.setattr(site.agent.script, "default_reply", lambda request: "Fine.")

    def stop_speech(event):
        """Otherwise each `ask` waits behind announcements of 20,000 characters."""
        if event.get("state") == "speaking":
            asyncio.get_running_loop().call_soon(device.application.rooms[event["room"]].stop)

    with device.application.events.add_listener(stop_speech):
        run = subprocess.run(
            [*site.hosts["owner"].command_prefix, *command], cwd=tmp_path, capture_output=True, text=True
        )
    assert run.returncode == 0, run.stdout[-6000:]
