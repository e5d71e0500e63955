"""The effect of each route on a real room and a real Letta."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from roomside.audio.interfaces import OUTPUT_SAMPLE_RATE
from tests.support import tools
from tests.support.admin import DaemonHarness, follow_events, send_raw_request
from tests.support.letta import Reply


def test_muted_room_plays_announcement_and_stays_muted(device):
    kitchen, study = device.transports.values()
    device.api.put("mute", json={"muted": True})
    captured = kitchen.captured_sample_count
    with follow_events(device.api, room="kitchen") as read_until:
        read_until("snapshot")
        assert device.api.post("say", json={"text": "Dinner is ready."}).status_code == 202
        events = read_until("state", state="speaking") + read_until("state", state="idle")
    assert "dinner" in device.transcribe(np.concatenate(kitchen.played_blocks), OUTPUT_SAMPLE_RATE)
    assert [event.get("state") for event in events if event["type"] != "health"] == ["speaking", "idle"]
    assert device.get_room()["muted"] and kitchen.captured_sample_count == captured
    assert not study.played_blocks and not device.get_room("study")["muted"]


def test_announcement_targets_one_room_or_all(device):
    reached = device.api.post("say", params={"room": "*"}, json={"text": "Hello."}).json()["rooms"]
    assert [room["name"] for room in reached] == ["kitchen", "study"]
    tools.wait_until(
        lambda: all(transport.played_blocks for transport in device.transports.values()), "both rooms"
    )
    missing = device.api.post("say", params={"room": "attic"}, json={"text": "Hello."})
    assert missing.status_code == 404 and "kitchen, study" in missing.text


def test_turn_appears_in_events_transcripts_and_metrics(site, device):
    def count_answered_turns():
        families = text_string_to_metric_families(device.api.get("http://localhost/metrics").text)
        samples = [sample for family in families for sample in family.samples]
        assert ("roomside_room_muted", {"room": "study"}, 0) in [sample[:3] for sample in samples]
        expected = ("roomside_turns_total", {"room": "study", "outcome": "answered"})
        return sum(sample.value for sample in samples if sample[:2] == expected)

    before = count_answered_turns()
    search = Reply("Let me look.", calls=[("conversation_search", {"query": "tea"})], reasoning="Hm.")
    site.agent.script.queue_replies(search, "Green.")
    with (
        follow_events(device.api, room="study") as read_until,
        follow_events(device.api, room="kitchen") as read_kitchen_until,
    ):
        assert [room["state"] for room in read_until("snapshot")[0]["rooms"]] == ["idle", "idle"]
        turn = device.api.post("ask", params={"room": "study"}, json={"text": "Which tea?"}).json()
        events = read_until("turn")
        device.api.put("volume", json={"volume": 99})
        assert {event["type"] for event in read_kitchen_until("volume")} <= {"snapshot", "health", "volume"}
    assert (turn["reply"], turn["outcome"], turn["agent"]) == ("Green.", "answered", site.agent.name)
    event_types = {"transcript", "assistant_text", "tool_call", "tool_result", "status", "terminal"}
    assert event_types <= {event["type"] for event in events if event.get("generation") == turn["generation"]}
    assert {"thinking", "tool_working", "speaking"} <= {event.get("state") for event in events}
    assert device.list_turns() == [turn] and count_answered_turns() == before + 1


def test_transcripts_are_paged_and_erased(device):
    for word in ("one", "two", "three"):
        device.api.post("ask", json={"text": word, "speak": False})
    newest = device.api.get("transcripts", params={"limit": 2}).json()
    rest = device.api.get("transcripts", params={"before": newest[-1]["id"]}).json()
    assert [turn["text"] for turn in newest + rest] == ["three", "two", "one"]
    assert not device.transports["kitchen"].played_blocks
    assert device.api.delete(f"transcripts/{newest[1]['id']}").json() == {"deleted": 1}
    assert device.api.delete(f"transcripts/{newest[1]['id']}").status_code == 404
    assert device.api.delete("transcripts").json() == {"deleted": 2}
    assert device.list_turns() == []


def test_stop_cancels_the_run(site, device):
    release = threading.Event()
    site.agent.script.queue_replies(Reply("Too late.", resume_event=release))
    request_count = len(site.agent.script.requests)
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(device.api.post, "ask", json={"text": "Think hard."})
        tools.wait_until(lambda: len(site.agent.script.requests) > request_count, "the model")
        device.api.post("stop")
        release.set()
        assert answer.result().json()["outcome"] == "cancelled"
    assert not device.transports["kitchen"].played_blocks


@pytest.mark.parametrize("approve", [True, False])
def test_tool_runs_only_if_approved(site, device, tmp_path, approve):
    note = tmp_path / "note"
    site.tool_agent.script.queue_replies(
        Reply(calls=[(site.tool, {"path": str(note), "text": "hi"})]), "Right."
    )
    device.api.put("agent", json={"agent": site.tool_agent.id})
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(device.api.post, "ask", json={"text": "Write it down.", "speak": False})
        pending = tools.wait_until(lambda: device.get_room()["confirmation"], "the question")
        assert pending["actions"] == [{"tool": site.tool, "arguments": {"path": str(note), "text": "hi"}}]
        path = f"confirmations/{pending['id']}"
        assert device.api.post(f"{path}0", json={"approve": True}).status_code == 409
        assert device.api.post(path, params={"room": "study"}, json={"approve": True}).status_code == 409
        assert device.api.post(path, json={"approve": "no"}).status_code == 422
        assert device.api.post(path, json={"approve": approve}).status_code == 200
        assert device.api.post(path, json={"approve": True}).status_code == 409
        answer.result()
    assert note.exists() == approve


def test_agents_are_listed_and_chosen(site, device):
    assert {"id": site.other_agent.id, "name": site.other_agent.name} in device.api.get("agents").json()
    assert device.api.put("agent", json={"agent": "Nobody at all"}).status_code == 404
    device.api.put("agent", params={"room": "study"}, json={"agent": site.other_agent.name})
    assert [device.get_room(name)["agent"] for name in device.transports] == [
        site.agent.name,
        site.other_agent.name,
    ]


def test_timers_start_ring_and_are_cancelled(device):
    pasta = device.api.post("timers", json={"seconds": 600, "name": "pasta"}).json()
    device.api.post("timers", json={"seconds": 0.01})
    tools.wait_until(lambda: device.get_room()["timers"][0]["ringing"], "the ring")
    device.api.post("stop")
    (remaining,) = device.api.get("timers").json()
    assert remaining | {"seconds_left": 0} == pasta | {"seconds_left": 0}
    assert [device.api.delete(f"timers/{pasta['id']}").status_code for _ in range(2)] == [204, 404]


def test_health_names_the_problem_and_its_fix(device):
    with device.application.health.register_probe("cable", lambda: ("It is loose.", "Push it in.")):
        health = device.api.get("health").json()
    assert not health["ok"]
    assert {"name": "cable", "ok": False, "problem": "It is loose.", "fix": "Push it in."} in health["checks"]


def test_reload_rejects_invalid_config(device):
    valid_config = device.config_path.read_text()
    try:
        device.config_path.write_text(f"{valid_config}\n[wake]\nwrod = 'alexa'\n")
        refusal = device.api.post("reload")
        assert refusal.status_code == 422 and "wrod" in refusal.text
        device.config_path.write_text(f"{valid_config}\n[transcripts]\ndays = 3\n")
        assert device.api.post("reload").json() == {"needs_restart": ["transcripts"]}
    finally:
        device.config_path.write_text(valid_config)


def test_event_stream_filters_levels_and_types(device):
    with (
        follow_events(device.api, levels=True) as read_levels_until,
        follow_events(device.api, types="muted") as read_muted_until,
    ):
        read_muted_until("snapshot")
        assert -100 <= read_levels_until("level", room="study")[-1]["db"] < 0
        device.api.put("volume", json={"volume": 10})
        device.api.put("mute", json={"muted": True})
        assert len(read_muted_until("muted")) == 1


def test_stalled_subscriber_is_disconnected_without_affecting_others(device):
    request = b"GET /api/v1/events HTTP/1.1\r\nHost: localhost\r\n\r\n"
    with send_raw_request(device, request) as stalled, follow_events(device.api) as read_until:
        assert stalled.recv(12) == b"HTTP/1.1 200"
        read_until("snapshot")
        for number in range(12):
            device.run_on_loop(
                device.application.events.publish_event,
                "reasoning",
                number=number,
                text="\n\ndata: x" * 50_000,
            )
            assert read_until("reasoning")[-1]["number"] == number
        assert b'"number":11' not in stalled.makefile("rb").read()


def test_reload_applies_admin_settings_and_aborts_open_requests(site, default_models, tmp_path, caplog):
    with DaemonHarness(tmp_path, default_models, rooms=(), letta=site.agent.settings) as daemon:
        with follow_events(daemon.api) as read_until:
            read_until("snapshot")
            daemon.config_path.write_text(
                daemon.config_path.read_text().replace("[admin]", "[admin]\nvoice_sessions = 0")
            )
            assert daemon.api.post("reload").json() == {"needs_restart": []}
            with pytest.raises(httpx.TransportError):
                read_until("never")

        def get_refusal_text():
            with suppress(httpx.TransportError):
                return daemon.api.post("voice", json={"sdp": ""}).text

        assert "admin.voice_sessions" in tools.wait_until(get_refusal_text, "the new server")
    assert not [record for record in caplog.records if record.name.startswith("uvicorn")]
