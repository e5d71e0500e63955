"""`/ask` and `/say`: disconnected clients, `agent`, `listen`, `wait`, and background runs."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from typer.testing import CliRunner

from roomside.daemon.cli import app
from tests.support import tools
from tests.support.admin import follow_events, send_raw_request
from tests.support.letta import Reply


def list_run_texts(device):
    return [run["text"] for run in device.get_room()["runs"]]


def test_queued_request_is_withdrawn_when_its_client_disconnects(site, device):
    resume_event = threading.Event()
    site.agent.script.queue_replies(Reply("Done.", resume_event=resume_event))
    with follow_events(device.api, types="runs") as read_until:
        assert (
            device.api.post("ask", json={"text": "First.", "speak": False, "wait": False}).status_code == 202
        )
        assert read_until("runs")[-1]["runs"][0].keys() == device.get_room()["runs"][0].keys()
    body = json.dumps({"text": "Abandoned.", "speak": False})
    head = "POST /api/v1/ask HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    with send_raw_request(device, f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode()):
        tools.wait_until(lambda: list_run_texts(device) == ["First.", "Abandoned."], "the queued request")
    tools.wait_until(lambda: list_run_texts(device) == ["First."], "the withdrawal")
    resume_event.set()
    assert device.api.post("ask", json={"text": "Last.", "speak": False}).json()["outcome"] == "answered"
    assert not any("Abandoned" in text for _, text in site.agent.get_history())


def test_agent_applies_to_one_turn(site, device):
    turn = device.api.post("ask", json={"text": "Hello.", "speak": False, "agent": "juniper"}).json()
    assert (turn["agent"], turn["trigger"]) == (site.other_agent.name, "typed")
    device.wait_for_room(agent=site.agent.name)
    assert device.api.post("ask", json={"text": "Hello.", "agent": "Nobody at all"}).status_code == 404


def test_say_with_listen_returns_the_answer_and_no_agent_receives_it(site, device):
    request_count = len(site.agent.script.requests)
    arguments = ["say", "--listen", "Tea?", "--config", str(device.config_path)]
    with ThreadPoolExecutor() as pool:
        result = pool.submit(CliRunner().invoke, app, arguments)
        device.wait_for_room(state="listening")
        device.transports["kitchen"].capture_speech("Green tea would be lovely.")
        assert "green tea" in result.result().stdout.lower()
    assert len(site.agent.script.requests) == request_count


def test_ask_with_listen_takes_a_follow_up(site, device):
    site.agent.script.queue_replies("Which?", "Good.")
    device.api.post("ask", json={"text": "Ask me about tea.", "listen": True})
    device.wait_for_room(state="listening")
    device.transports["kitchen"].capture_speech("Green tea would be lovely.")
    turn = device.wait_for_turn(2)
    assert "green tea" in turn["text"].lower() and turn["trigger"] == "follow_up"


@pytest.mark.parametrize(
    ("path", "fields", "status_code", "detail"),
    [
        ("say?room=*", {}, 422, "listen needs one room, not all of them"),
        ("ask", {"speak": False}, 422, "listen needs speak to be true"),
        ("say", {}, 409, "listen needs the microphone, but kitchen is muted"),
        ("ask", {}, 409, "listen needs the microphone, but kitchen is muted"),
        ("ask", {"text": " "}, 422, "text must not be blank"),
        ("ask", {"text": "a" * 20_001}, 422, "text must have at most 20,000 characters"),
    ],
)
def test_invalid_request_names_the_cause(device, path, fields, status_code, detail):
    device.api.put("mute", json={"muted": True})
    response = device.api.post(path, json={"text": "Tea?", "listen": True, **fields})
    assert (response.status_code, response.json()) == (status_code, {"detail": detail})


def test_request_past_its_deadline_is_not_executed(device):
    now = device.api.get("status").json()["time"]
    for deadline, status_code in ((now - 1, 408), ("soon", 400), (now + 600, 200)):
        assert not device.get_room()["muted"]
        response = device.api.put("mute", json={"muted": True}, headers={"Roomside-Deadline": str(deadline)})
        assert response.status_code == status_code
