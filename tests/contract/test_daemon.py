"""One session with a running daemon, and the interfaces that it exposes."""

import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.contract.installation import get_json, run_cli_json, run_satellite_host, send_json
from tests.contract.satellite_v1 import COUNTED_HEADER, HEADER, OUTPUT_RATE, connect_satellite
from tests.contract.snapshot import assert_compatible, flatten_schema, flatten_shape
from tests.support.letta import Reply
from tests.support.processes import find_free_port
from tests.support.speech import synthesize_speech
from tests.support.tailscale import FakeLocalApi
from tests.support.tools import wait_until
from tests.support.zep import run_fake_zep

DEVICE_TOOL_CALLS = [
    ("device_volume", {"percent": 40}),
    ("device_set_timer", {"seconds": 3600, "name": "bread"}),
    ("device_set_alarm", {"time": "07:30", "name": "work"}),
    ("device_cancel_timer", {"name": "work"}),
    ("device_list_timers", {}),
]


class EventLog(list):
    def follow_stream(self, api):
        with suppress(httpx.HTTPError), api.stream("GET", "/events", params={"levels": True}) as response:
            for line in response.iter_lines():
                if line.startswith("data:"):
                    self.append(json.loads(line[5:]))

    def wait_for_event(self, event_type, **fields):
        expected = (fields | {"type": event_type}).items()
        return wait_until(
            lambda: next((event for event in self if expected <= event.items()), None), event_type
        )


def run_conversation(session, api, config_path, agent, tool_call):
    """Hold a spoken turn, a turn with a confirmation, and a turn that calls the device tools."""
    events, outputs = session.events, session.cli_outputs
    agent.script.queue_replies(Reply("Noon.", reasoning="Thinking."))
    session.satellite.capture_queue.extend(
        synthesize_speech("Hey Jarvis, when does the match begin?").tolist()
    )
    events.wait_for_event("turn", source="voice")
    outputs["stop"] = run_cli_json("stop", "-c", config_path)
    outputs["mute"] = run_cli_json("mute", "--all", "-c", config_path)

    agent.script.queue_replies(Reply(calls=[tool_call]), "Done.")
    with ThreadPoolExecutor() as pool:
        turn = pool.submit(send_json, api, "POST", "/ask", text="Write it down.", speak=False)
        confirmation = events.wait_for_event("confirmation")
        session.responses["status"] = get_json(api, "/status")
        send_json(api, "POST", f"/confirmations/{confirmation['id']}", approve=True)
        session.responses["ask"] = turn.result()
    session.error_statuses["stale confirmation"] = api.post(
        f"/confirmations/{confirmation['id']}", json={"approve": True}
    ).status_code

    agent.script.queue_replies(*(Reply(calls=[call]) for call in DEVICE_TOOL_CALLS), "Set.")
    send_json(api, "POST", "/ask", text="Set things up.", speak=False)
    session.model_request = agent.script.requests[-1]


def call_remaining_routes(session, api, config_path, agent):
    for arguments in (["status"], ["volume"], ["transcripts"], ["say", "Hello."], ["memory", "status"]):
        session.cli_outputs[" ".join(arguments)] = run_cli_json(*arguments, "-c", config_path)
    send_json(api, "PUT", "/agent", agent=agent.server.create_agent().name)
    send_json(api, "PUT", "/mute", muted=False)
    send_json(api, "POST", "/reload")
    send_json(api, "DELETE", f"/transcripts/{session.responses['ask']['id']}")
    session.responses |= {
        path: get_json(api, f"/{path}") for path in ("health", "agents", "timers", "memory")
    }
    for name, response in {
        "unknown room": api.post("/stop", params={"room": "attic"}),
        "unknown agent": api.put("/agent", json={"agent": "Nobody at all"}),
        "unknown timer": api.delete("/timers/0"),
        "invalid volume": api.put("/volume", json={"volume": 101}),
    }.items():
        session.error_statuses[name] = response.status_code
        session.responses[name] = response.json()
    session.openapi = get_json(api, "/openapi.json")
    session.metrics = api.get("http://localhost/metrics").raise_for_status().text


@pytest.fixture(scope="module")
def session(tmp_path_factory, letta_rest):
    directory, port = tmp_path_factory.mktemp("contract"), find_free_port()
    tool = letta_rest.create_file_tool(requires_approval=True)
    agent = letta_rest.create_agent(tools=[tool])
    session = SimpleNamespace(events=EventLog(), responses={}, error_statuses={}, cli_outputs={})
    with FakeLocalApi(directory / "ts.sock") as localapi, run_fake_zep() as zep:
        sections = {
            "letta": agent.settings,
            "memory": {"zep": zep.settings},
            "conversation": {"confirm_seconds": 120},
        }
        with run_satellite_host(directory, localapi, port, **sections) as (daemon, api):
            threading.Thread(target=session.events.follow_stream, args=(api,), daemon=True).start()
            session.events.wait_for_event("snapshot")
            with connect_satellite(localapi, port) as session.satellite:
                wait_until(lambda: session.satellite.list_messages(b"N"), "a Notice message")
                tool_call = (tool, {"path": str(directory / "file"), "text": "milk"})
                run_conversation(session, api, daemon.config, agent, tool_call)
                call_remaining_routes(session, api, daemon.config, agent)
                session.events.wait_for_event("deleted")
            wait_until(
                lambda: any(not check["ok"] for event in session.events for check in event.get("checks", ())),
                "a health event for the disconnected satellite",
            )
    return session


def test_openapi_document(session):
    components = session.openapi["components"]["schemas"]
    properties = {f"schema {name}": True for name in components}

    def add_schema(schema, path, is_input):
        properties.update(
            flatten_schema(schema, path, lambda name: components[name.rpartition("/")[2]], is_input=is_input)
        )

    for path, operations in session.openapi["paths"].items():
        for method, operation in operations.items():
            route = f"{method.upper()} {path}"
            parameters = operation.get("parameters", ())
            properties[f"{route} operationId"] = operation["operationId"]
            properties[f"{route} required"] = sorted(each["name"] for each in parameters if each["required"])
            for parameter in parameters:
                add_schema(parameter["schema"], f"{route} {parameter['in']} {parameter['name']}", True)
            for content in operation.get("requestBody", {}).get("content", {}).values():
                add_schema(content["schema"], f"{route} body", True)
            for status, response in operation["responses"].items():
                properties[f"{route} {status}"] = True
                for media_type, content in response.get("content", {}).items():
                    properties[f"{route} {status} {media_type}"] = True
                    add_schema(content.get("schema", {}), f"{route} {status} body", False)
    assert_compatible("openapi", properties)


def test_events_and_their_fields(session):
    properties = {}
    for event in session.events:
        # A snapshot's contents depend on which parts have started; `/status` has the same fields.
        fields = dict.fromkeys(event) if event["type"] == "snapshot" else event
        properties |= flatten_shape(fields, event["type"])
        for field in ("state", "source", "outcome"):
            if field in event:
                properties[f"{event['type']}.{field} enum {event[field]}"] = True
    assert_compatible("events", properties)


def test_responses_and_cli_output(session):
    properties = flatten_shape(session.responses, "api") | flatten_shape(session.cli_outputs, "roomside")
    # These are null or not depending on timing. The OpenAPI snapshot has their types.
    timing_dependent = re.compile(r"\.echo\.\w+ type|\.last_ok type|\.retry_at type")
    properties = {key: value for key, value in properties.items() if not timing_dependent.search(key)}
    assert_compatible("responses", properties | session.error_statuses)


def test_metrics_and_their_labels(session):
    properties = {}
    for family in text_string_to_metric_families(session.metrics):
        properties[family.name] = family.type
        for sample in family.samples:
            if not sample.name.endswith("_created"):
                properties[f"{sample.name} labels"] = sorted(sample.labels)
            for label in sample.labels.keys() & {"stage", "state", "fate", "le", "ok", "outcome", "check"}:
                properties[f"{family.name} {label} enum {sample.labels[label]}"] = True
    assert_compatible("metrics", properties)


def test_device_tools(session):
    properties = {}
    for tool in session.model_request.body["tools"]:
        if (name := tool["function"]["name"]).startswith("device_"):
            properties |= flatten_schema(tool["function"]["parameters"], name, None, is_input=True)
    assert_compatible("device_tools", properties)
    (room,) = session.cli_outputs["status"]["rooms"]
    assert (room["volume"], [timer["name"] for timer in room["timers"]]) == (40, ["bread"])


def test_host_serves_a_version_1_satellite(session):
    satellite = session.satellite
    assert {message[:1] for message in satellite.messages} <= {b"L", b"B", b"D", b"N"}
    listen_flags = [HEADER.unpack(message)[1] for message in satellite.list_messages(b"L")]
    assert (listen_flags[0], 0 in listen_flags, listen_flags[-1]) == (1, True, 1)
    assert HEADER.unpack_from(satellite.list_messages(b"N")[0])[1] == OUTPUT_RATE
    expected_number = 1
    for message in satellite.list_messages(b"B"):
        _, first_number, block_count = COUNTED_HEADER.unpack_from(message)
        assert (first_number, len(message)) == (expected_number, COUNTED_HEADER.size + block_count * 960)
        expected_number += block_count
    voice_turn = session.events.wait_for_event("turn", source="voice")
    assert (voice_turn["room"], voice_turn["heard"]) == ("den", "Noon.")
