"""Writes `fixtures/` with the 0.1.0 daemon. pytest collects this file only when it is named:

TEST_CONTRACT_VENV=/path/to/0.1.0/.venv pytest tests/contract/record_databases.py
"""

import json
import shutil
import threading
import time
from contextlib import suppress
from pathlib import Path

import httpx

from tests.contract.installation import get_json, run_cli, run_cli_json, run_satellite_host, send_json
from tests.contract.satellite_v1 import connect_satellite
from tests.support.daemon import write_config
from tests.support.letta import Reply
from tests.support.processes import find_free_port
from tests.support.speech import synthesize_speech
from tests.support.tools import wait_until

FIXTURE_DIRECTORY = Path(__file__).with_name("fixtures")


def save_fixture(database_path, expected):
    shutil.copyfile(database_path, FIXTURE_DIRECTORY / database_path.name)
    (FIXTURE_DIRECTORY / f"{database_path.name}.json").write_text(json.dumps(expected, indent=2) + "\n")


def test_record_roomside_database(tmp_path, letta, localapi):
    agent, port, resume_event = letta.create_agent("Frita"), find_free_port(), threading.Event()
    with (
        run_satellite_host(tmp_path, localapi, port, letta=agent.settings) as (daemon, api),
        connect_satellite(localapi, port) as satellite,
    ):
        satellite.capture_queue.extend(synthesize_speech("Hey Jarvis, what time is it?").tolist())
        daemon.wait_for_turns(1)
        send_json(api, "PUT", "/mute", muted=True)
        send_json(api, "PUT", "/volume", volume=35)
        send_json(api, "POST", "/timers", seconds=7200, name="bread")
        alarm_time = time.strftime("%Y-%m-%dT%H:%M", time.localtime(time.time() + 86_400))
        agent.script.queue_replies(Reply(calls=[("device_set_alarm", {"time": alarm_time, "name": "work"})]))
        agent.script.queue_replies("The alarm is set.", Reply(status=400))
        for text in ("Wake me tomorrow.", "This one fails.", "Ünïcode, 'quotes' and 🎾."):
            send_json(api, "POST", "/ask", text=text, speak=False)
        expected = {
            "recorded_at": time.time(),
            "letta_url": letta.url,
            "agent_id": agent.id,
            "turns": get_json(api, "/transcripts"),
            "timers": get_json(api, "/timers"),
        }

        def start_run():
            with suppress(httpx.HTTPError):
                api.post("/ask", json={"text": "This run is in flight.", "speak": False})

        agent.script.queue_replies(Reply("Never finished.", resume_event=resume_event))
        threading.Thread(target=start_run, daemon=True).start()
        wait_until(lambda: "in flight" in agent.script.requests[-1].utterance, "the run")
        (run,) = letta.client.runs.list(agent_id=agent.id, active=True).items
        expected["run_message_types"] = run.request_config.include_return_message_types
        daemon.kill_process()
        resume_event.set()
    save_fixture(tmp_path / "state/roomside.db", expected)


def test_record_memory_database(tmp_path, stigmem, zep):
    """Two facts have been delivered to Zep, two are queued, and one is withheld by its scope."""
    memory = {"stigmem": stigmem.settings, "zep": zep.settings, "letta": {"agents": []}}
    config_path = write_config(tmp_path, memory=memory)
    for value in ("sent 1", "sent 2"):
        stigmem.assert_fact(f"user:{value.replace(' ', '-')}", value, scope="public")
    stigmem.assert_fact("user:private", "withheld", scope="team")
    assert run_cli("memory", "sync", "-c", config_path).returncode == 0
    for value in ("queued 1", "queued 2"):
        stigmem.assert_fact(f"user:{value.replace(' ', '-')}", value, scope="public")
    zep.faults.extend([503] * 100)
    assert run_cli("memory", "sync", "-c", config_path).returncode == 1
    expected = {
        "status": run_cli_json("memory", "status", "-c", config_path),
        "zep_url": zep.url,
        "zep": {name: getattr(zep, name) for name in ("users", "threads", "messages", "episodes")},
    }
    save_fixture(tmp_path / "state/memory.db", expected)
