"""Databases that 0.1.0 wrote open with all of their data."""

import json
import shutil
import sqlite3
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest

from tests.contract.installation import get_json, run_cli, run_cli_json, run_satellite_host
from tests.contract.satellite_v1 import connect_satellite
from tests.support.daemon import write_config
from tests.support.letta import Reply
from tests.support.processes import find_free_port
from tests.support.tools import wait_until

FIXTURE_DIRECTORY = Path(__file__).with_name("fixtures")


def install_fixture(name, directory):
    """Copy the database to `directory/state`, and return its path and its expected contents."""
    (directory / "state").mkdir()
    path = shutil.copyfile(FIXTURE_DIRECTORY / name, directory / "state" / name)
    return path, json.loads((FIXTURE_DIRECTORY / f"{name}.json").read_text())


def rebase_notes(path, replacements, offset_seconds):
    """Point the notes at this test's server and agent, and move the timers forward by `offset_seconds`."""
    with closing(sqlite3.connect(path)) as database, database:
        for old, new in replacements.items():
            query = "UPDATE notes SET key = replace(key, :old, :new), value = replace(value, :old, :new)"
            database.execute(query, {"old": old, "new": new})
        (value,) = database.execute("SELECT value FROM notes WHERE key = 'timers/den'").fetchone()
        timers = [timer | {"due_at": timer["due_at"] + offset_seconds} for timer in json.loads(value)]
        database.execute("UPDATE notes SET value = ? WHERE key = 'timers/den'", (json.dumps(timers),))


def test_roomside_database_keeps_turns_timers_settings_and_the_run_in_flight(tmp_path, letta, localapi):
    path, expected = install_fixture("roomside.db", tmp_path)
    agent, port, resume_event = letta.create_agent(), find_free_port(), threading.Event()
    offset_seconds = time.time() - expected["recorded_at"]
    rebase_notes(path, {expected["letta_url"]: letta.url, expected["agent_id"]: agent.id}, offset_seconds)
    agent.script.queue_replies(Reply("Never finished.", resume_event=resume_event))
    run = letta.client.agents.messages.create_async(
        agent.id, input="This run is in flight.", include_return_message_types=expected["run_message_types"]
    )
    try:
        with (
            run_satellite_host(tmp_path, localapi, port, letta=agent.settings | {"quiet_seconds": 0.5}) as (
                _,
                api,
            ),
            connect_satellite(localapi, port),
        ):
            (room,) = get_json(api, "/status")["rooms"]
            turns = get_json(api, "/transcripts")
            wait_until(
                lambda: letta.client.runs.retrieve(run.id).status == "cancelled", "the run's cancellation"
            )
    finally:
        resume_event.set()

    assert (room["muted"], room["volume"]) == (True, 35)
    assert [(timer["id"], timer["name"], timer["due_at"] - offset_seconds) for timer in room["timers"]] == [
        (timer["id"], timer["name"], pytest.approx(timer["due_at"], abs=1)) for timer in expected["timers"]
    ]
    assert [{field: turn[field] for field in expected["turns"][0]} for turn in turns] == expected["turns"]
    assert not list(path.parent.glob("*.damaged-*"))


def test_memory_database_delivers_only_its_queued_facts(tmp_path, zep):
    _, expected = install_fixture("memory.db", tmp_path)
    vars(zep).update(expected["zep"])
    memory = {"zep": zep.settings, "letta": {"agents": []}, "settle_seconds": 1}
    config_path = write_config(tmp_path, memory=memory)

    def get_counts(status):
        (worker,) = (worker for worker in status["workers"] if worker["name"] == "zep")
        return status["facts"], worker["sent"], worker["pending"], worker["withheld"]

    assert get_counts(run_cli_json("memory", "status", "-c", config_path)) == get_counts(expected["status"])
    result = run_cli("memory", "sync", "-c", config_path)
    assert result.returncode == 0, result.stdout + result.stderr
    values = sorted(message["content"].split(": ")[1].partition(" (")[0] for message in zep.messages)
    assert values == ["queued 1", "queued 2", "sent 1", "sent 2"]
