import threading
import time
from concurrent.futures import ThreadPoolExecutor

from roomside.daemon.admin.client import AdminClient
from tests.support.daemon import Daemon, run_roomside
from tests.support.letta import Reply
from tests.support.memory import list_passages
from tests.support.tools import wait_until


def connect_client(daemon):
    wait_until((daemon.directory / "state/admin.sock").exists, "the admin socket")
    return AdminClient.for_state_directory(daemon.directory / "state")


def get_room_state(client):
    (room,) = client.get("/status")["rooms"]
    timers = [(timer["id"], timer["name"]) for timer in room["timers"]]
    return room["muted"], room["volume"], room["agent"], timers


def test_backup_during_a_conversation_restores_everything_and_syncs_nothing_twice(
    tmp_path, sound_card, letta, stigmem, zep
):
    default_agent, agent, resume_event = letta.create_agent(), letta.create_agent(), threading.Event()
    sections = {
        "state_dir": "state",
        "letta": default_agent.settings,
        "admin": {"tailnet": False},
        "memory": {"stigmem": stigmem.settings, "zep": zep.settings, "poll_seconds": 0.1},
    }
    archive_path = tmp_path / "roomside.tar.gz"

    def sync_fact(count):
        stigmem.assert_fact(f"user:person-{count}", f"fact {count}", scope="public")
        wait_until(lambda: len(zep.messages) == len(list_passages(default_agent)) == count, "the sync")

    with Daemon(tmp_path / "old", env=sound_card.env, **sections) as old_daemon, ThreadPoolExecutor() as pool:
        client = connect_client(old_daemon)
        sync_fact(1)
        client.send_request("PUT", "/agent", {"agent": agent.name})
        client.send_request("PUT", "/mute", {"muted": True})
        client.send_request("PUT", "/volume", {"volume": 35})
        client.send_request("POST", "/timers", {"seconds": 7200, "name": "bread"})
        alarm = {"time": time.strftime("%H:%M", time.localtime(time.time() + 36_000)), "name": "work"}
        agent.script.queue_replies(Reply(calls=[("device_set_alarm", alarm)]), "The alarm is set.")
        client.send_request("POST", "/ask", {"text": "Wake me later.", "speak": False})
        expected_turns, expected_state = client.get("/transcripts"), get_room_state(client)

        agent.script.queue_replies(Reply("Done.", resume_event=resume_event))
        turn = pool.submit(
            client.send_request, "POST", "/ask", {"text": "Think.", "speak": False}, blocking=True
        )
        try:
            wait_until(lambda: agent.script.requests[-1].utterance == "Think.", "the run")
            result = run_roomside("backup", archive_path, "--include-secrets", "-c", old_daemon.config)
        finally:
            resume_event.set()
        assert result.returncode == 0 and turn.result()["outcome"] == "answered", result.stderr
        sync_fact(2)  # The backup does not know that this fact has been delivered.

    new_daemon = Daemon(tmp_path / "new", env=sound_card.env)
    new_daemon.config.unlink()
    assert run_roomside("restore", archive_path, "-c", new_daemon.config).returncode == 0
    with new_daemon:
        client = connect_client(new_daemon)
        assert (client.get("/transcripts"), get_room_state(client)) == (expected_turns, expected_state)
        assert len(expected_state[-1]) == 2 and expected_state[:3] == (True, 35, agent.name)
        stigmem.assert_fact("user:person-3", "fact 3", scope="public")
        assert run_roomside("memory", "sync", "-c", new_daemon.config).returncode == 0
    assert len(zep.messages) == len(list_passages(default_agent)) == 3
