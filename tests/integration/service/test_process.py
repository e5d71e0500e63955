import asyncio
import json
import os
import re
import signal
import subprocess
import threading
import time
from contextlib import suppress

import psutil
import pytest

from roomside.daemon.admin.client import AdminClient, ClientError
from roomside.daemon.systemd_notify import SystemdNotifier
from tests.support.daemon import ROOMSIDE_EXECUTABLE, Daemon, run_roomside, write_config
from tests.support.letta import Reply
from tests.support.notify import NotifySocket
from tests.support.processes import find_free_port
from tests.support.tools import wait_until

INVALID_TABLES = {
    "[wak]": "unknown key wak",
    "[wake]\nword = 'missing.json'": "wake.word",
    "[memory]\nredact = ['a{99999999999}']": "memory.redact",
    f"[audio]\nvolume = {'9' * 5000}": "4,300 digits",
}


def create_offline_settings():
    return {"url": f"http://127.0.0.1:{find_free_port()}", "agent": "Frita"}


def send_ask_request(client):
    with suppress(ClientError):
        client.send_request("POST", "/ask", {"text": "Hello"})


def test_lifecycle_under_systemd(tmp_path, sound_card, letta):
    agent, resume_event = letta.create_agent(), threading.Event()
    sound_card.kill_server()
    with NotifySocket() as systemd:
        env = sound_card.env | systemd.environment
        with Daemon(tmp_path, env=env, letta=agent.settings, admin={"tailnet": False}) as daemon:
            # With no microphone the daemon is ready and degraded. It pings the watchdog, and recovers.
            systemd.wait_for_line("READY=1")
            systemd.wait_for_line("WATCHDOG=1", systemd.wait_for_line("degraded (room local: no microphone"))
            sound_card.start_server()
            systemd.wait_for_line("STATUS=local: idle | healthy")

            second_daemon = run_roomside("run", "--config", daemon.config, env=sound_card.env)
            assert second_daemon.returncode == 1 and f"process {daemon.pid}" in second_daemon.stderr

            valid_config = daemon.config.read_text()
            for table, cause in INVALID_TABLES.items():
                daemon.config.write_text(f"{valid_config}\n{table}")
                sent_at = time.monotonic()
                daemon.process.send_signal(signal.SIGHUP)
                systemd.wait_for_line("READY=1", systemd.wait_for_line("RELOADING=1", sent_at))
                systemd.wait_for_line("local: idle | healthy | reload refused", sent_at)
                systemd.wait_for_line(cause, sent_at)
            daemon.config.write_text(f"{valid_config}\n[transcripts]\ndays = 2")
            daemon.process.send_signal(signal.SIGHUP)
            systemd.wait_for_line("healthy | restart to apply transcripts")

            agent.script.queue_replies(Reply("Never finished.", resume_event=resume_event))
            client = AdminClient.for_state_directory(tmp_path / "state")
            wait_until((tmp_path / "state/admin.sock").exists, "the admin socket")
            threading.Thread(target=send_ask_request, args=(client,), daemon=True).start()
            wait_until(lambda: agent.script.requests, "the run")
            systemd.wait_for_line("local: thinking")
            daemon.process.terminate()
            systemd.wait_for_line("STOPPING=1")
            wait_until(lambda: not letta.client.runs.list(agent_id=agent.id, active=True).items, "the cancel")
            resume_event.set()
            assert daemon.process.wait(60) == 0


def test_confirmation_id_is_not_reused_after_sigkill(tmp_path, sound_card, letta):
    tool, note_path = letta.create_file_tool(), tmp_path / "note"
    agent, client = letta.create_agent(tools=[tool]), AdminClient.for_state_directory(tmp_path / "state")

    def get_confirmation():
        return client.get("/status")["rooms"][0]["confirmation"]

    def is_serving():
        with suppress(ClientError):
            return client.get("/status")["rooms"]

    def request_confirmation(text):
        agent.script.queue_replies(Reply(calls=[(tool, {"path": str(note_path), "text": text})]))
        wait_until(is_serving, "the admin socket")
        client.send_request("POST", "/ask", {"text": "Note it", "speak": False, "wait": False})
        return wait_until(get_confirmation, "a confirmation")["id"]

    with Daemon(tmp_path, env=sound_card.env, letta=agent.settings, admin={"tailnet": False}) as daemon:
        stale_id = request_confirmation("first")
        daemon.kill_process()
        daemon.start()
        pending_id = request_confirmation("second")
        with pytest.raises(ClientError, match="pending"):
            client.send_request("POST", f"/confirmations/{stale_id}", {"approve": True})
        assert get_confirmation()["id"] == pending_id and not note_path.exists()
        client.send_request("POST", f"/confirmations/{pending_id}", {"approve": True})
        assert daemon.wait_for_turns(1)[-1]["outcome"] == "answered"
    assert note_path.read_text() == "second\n"


def test_sip_is_not_loaded_or_started_unless_it_is_configured(tmp_path):
    sections = {
        "letta": create_offline_settings(),
        "audio": {"transport": "none"},
        "admin": {"tailnet": False},
    }
    with Daemon(tmp_path, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}, **sections) as daemon:
        client = AdminClient.for_state_directory(tmp_path / "state")
        wait_until((tmp_path / "state/admin.sock").exists, "the admin socket")
        with pytest.raises(ClientError, match=r"set sip\.server"):
            client.send_request("POST", "/calls", {"number": "101", "text": "Hello"})
        assert "phone" not in [check["name"] for check in client.get("/health")["checks"]]
        assert psutil.Process(daemon.pid).net_connections("udp") == []
    modules = set(re.findall(r"\| +(\S*(?:baresip|\.phone\.|\.sip\b)\S*)$", daemon.log, re.MULTILINE))
    assert modules == {"roomside.daemon.phone.errors", "roomside.daemon.phone.settings"}


def test_output_is_escaped_in_an_ascii_locale(tmp_path):
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    config_path = write_config(tmp_path, tts={"pronunciations": {"Zoe": "Zo\u00eb"}})
    result = run_roomside("say", "--dry-run", "Zoe", "-c", config_path, env=environment)
    assert result.stdout.startswith("Zo\\xeb"), result.stderr


def test_sigterm_while_models_load_exits_cleanly(tmp_path, sound_card):
    with NotifySocket() as systemd:
        command = [ROOMSIDE_EXECUTABLE, "run", "-c", write_config(tmp_path, letta=create_offline_settings())]
        with subprocess.Popen(command, env=sound_card.env | systemd.environment) as process:
            systemd.wait_for_line("Loading models")
            process.terminate()
            assert process.wait(60) == 0


@pytest.mark.parametrize(("sections", "key"), [({"wake": {"wrod": "none"}}, "wake.word"), ({}, "letta.url")])
def test_invalid_config_exits_78_with_one_line(tmp_path, sections, key):
    result = run_roomside("run", "--config", write_config(tmp_path, **sections))
    assert result.returncode == 78 and key in result.stderr and len(result.stderr.splitlines()) == 1


async def test_watchdog_is_not_pinged_while_the_input_worker_is_stalled(open_room, monkeypatch):
    monkeypatch.setattr("roomside.daemon.room.audio.INPUT_STALL_SECONDS", 0.2)
    messages, resume_event = [], threading.Event()
    async with open_room(letta=create_offline_settings()) as harness:
        application = harness.application
        notifier = SystemdNotifier(
            rooms=application.rooms,
            health=application.health,
            events=application.events,
            is_responsive=application.rooms.is_responsive,
            reload_config=application.reload_config,
            watchdog_timeout_seconds=0.04,
            send=messages.append,
        )
        notifier.notify_ready()
        heartbeat_task = asyncio.create_task(notifier.send_heartbeats())
        await harness.wait_until(lambda: "WATCHDOG=1" in messages)
        with monkeypatch.context() as patch:
            target = "roomside.audio.input.recognition.AudioRecognition.process_block"
            patch.setattr(target, lambda *_: resume_event.wait() and [])
            await harness.wait_until(lambda: time.monotonic() - harness.room.audio.input.last_progress_at > 1)
            messages.clear()
            await asyncio.sleep(0.1)
            assert "WATCHDOG=1" not in messages
        resume_event.set()
        await harness.wait_until(lambda: "WATCHDOG=1" in messages)
        heartbeat_task.cancel()


def test_ask_runs_in_the_daemon_and_a_reload_keeps_the_selected_agent(tmp_path, sound_card, letta):
    tool, note_path = letta.create_file_tool(), tmp_path / "note"
    agent, other_agent = letta.create_agent(tools=[tool]), letta.create_agent()
    with Daemon(tmp_path, env=sound_card.env, letta=agent.settings, admin={"tailnet": False}) as daemon:
        client = AdminClient.for_state_directory(tmp_path / "state")
        wait_until((tmp_path / "state/admin.sock").exists, "the admin socket")

        def ask_agent(*arguments):
            result = run_roomside("ask", "--json", "-c", daemon.config, *arguments)
            assert result.returncode == 0, result.stderr
            return json.loads(result.stdout)

        agent.script.queue_replies(
            Reply(calls=[("device_set_timer", {"seconds": 600, "name": "tea"})]), "Set."
        )
        assert ask_agent("Remind me about the tea")["room"] == "local"
        assert [timer["name"] for timer in client.get("/timers")] == ["tea"]

        for arguments, outcome in (([], "denied"), (["--yes"], "succeeded")):
            agent.script.queue_replies(
                Reply(calls=[(tool, {"path": str(note_path), "text": "milk"})]), "Done."
            )
            assert ask_agent("Note it", *arguments)["tool_calls"] == [{"name": tool, "outcome": outcome}]
        assert note_path.read_text() == "milk\n"

        turn = ask_agent("Hello.", "--agent", other_agent.name, "--listen")
        assert (turn["agent"], turn["heard"]) == (other_agent.name, "You said: Hello.")
        assert client.get("/status")["rooms"][0]["state"] == "listening"
        ask_agent("Hello again")
        assert agent.script.requests[-1].utterance == "Hello again"

        # This reload reopens the room, and does not change its configured agent.
        client.send_request("PUT", "/agent", {"agent": other_agent.name})
        daemon.config.write_text(f"{daemon.config.read_text()}\n[listening]\npace = 'quick'")
        client.send_request("POST", "/reload")
        wait_until(lambda: [room["state"] for room in client.get("/status")["rooms"]] == ["idle"], "the room")
        assert client.get("/status")["rooms"][0]["agent"] == other_agent.name
