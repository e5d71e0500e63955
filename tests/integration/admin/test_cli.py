import json
import os
import signal
import stat
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from typer.testing import CliRunner

from roomside.daemon.admin.routes import device as device_routes
from roomside.daemon.cli import app
from tests.support import tools
from tests.support.admin import DaemonHarness
from tests.support.daemon import ROOMSIDE_EXECUTABLE, write_config

MARKUP = "[bold red]a[/] :smile: \x1b]0;title\x07 {name}"


def invoke_cli(*arguments, **options):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, **options)


def test_verbs_act_on_the_local_daemon(device):
    def run(*arguments, **options):
        return invoke_cli(*arguments, "--config", device.config_path, **options).stdout

    assert run("mute", "--all") == "kitchen: muted\nstudy: muted\n"
    assert run("unmute", "--room", "study") == "study: unmuted\n"
    assert run("volume", 30) == "kitchen: volume 30\n"
    assert run("volume") == "kitchen: volume 30\nstudy: volume 100\n"
    rooms = json.loads(run("status", "--json"))["rooms"]
    assert [(room["muted"], room["volume"]) for room in rooms] == [(True, 30), (False, 100)]

    run("say", "-", input="This is a long announcement. " * 50)
    device.wait_for_room(state="speaking")
    assert json.loads(run("stop", "--json"))["rooms"][0]["name"] == "kitchen"
    device.wait_for_room(state="idle")


def test_status_shows_several_devices_in_one_table(site, device):
    address = site.net.device.address
    with site.hosts["owner"].enter_namespace():
        result = invoke_cli(
            "status",
            "--host",
            address,
            "--host",
            f"{address}:8484",
            "--host",
            f"{address}:9",
            env={"COLUMNS": "200"},
        )
    assert result.exit_code == 1
    assert result.stdout.count("study") == 2 and result.stdout.count("Device") == 1
    assert f"No Roomside is running at {address}:9" in result.stdout


def test_refusal_names_the_cause(site, device):
    with site.hosts["viewer"].enter_namespace():
        result = invoke_cli("mute", "--host", site.net.device.address)
    assert result.exit_code == 1 and "is a viewer" in result.stderr
    assert "20,000 characters" in invoke_cli("say", "a" * 300_000, "--config", device.config_path).stderr


@pytest.mark.parametrize("host", ["", "a b", "a:port", "ftp://a", "[", "a..b"])
def test_invalid_host_is_named_in_the_error(host):
    result = invoke_cli("stop", "--host", host)
    assert result.exit_code == 1 and "is not a host name" in result.stderr


def test_missing_daemon_error_names_the_socket(tmp_path):
    result = invoke_cli("stop", "--config", write_config(tmp_path))
    assert result.exit_code == 1 and f"No Roomside is running at {tmp_path}/state/admin.sock" in result.stderr


def test_agent_text_is_not_interpreted_as_markup(site, device):
    site.agent.script.queue_replies(MARKUP)
    command = [ROOMSIDE_EXECUTABLE, "watch", "--config", device.config_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watch:
        try:
            assert "kitchen is idle" in watch.stdout.readline()
            turn = device.api.post("ask", json={"text": MARKUP, "speak": False}).json()
            watched = "".join(
                iter(lambda: "" if "answered" in (line := watch.stdout.readline()) else line, "")
            )
        finally:
            watch.send_signal(signal.SIGINT)
    assert watch.returncode == 0
    listed = invoke_cli("transcripts", "--config", device.config_path).stdout
    for shown in (watched, listed):
        assert "[bold red]a[/] :smile: \\u001b]0;title\\u0007 {name}" in shown and "\x1b" not in shown
    assert json.loads(invoke_cli("transcripts", "--json", "--config", device.config_path).stdout) == [turn]

    assert invoke_cli("transcripts", "--delete", "", "--config", device.config_path).exit_code == 1
    assert (
        invoke_cli("transcripts", "--delete", turn["id"], "--config", device.config_path).stdout
        == "Turns erased: 1\n"
    )


def test_systemd_socket_is_in_the_runtime_directory(site, default_models, tmp_path, monkeypatch):
    (runtime := tmp_path / "run").mkdir()
    (runtime / "admin.sock").write_text("left by a crash")
    monkeypatch.setenv("RUNTIME_DIRECTORY", str(runtime))
    with DaemonHarness(tmp_path / "first", default_models, rooms=(), letta=site.agent.settings) as first:
        assert stat.S_IMODE((runtime / "admin.sock").stat().st_mode) == 0o660

        with DaemonHarness(
            tmp_path / "second", default_models, rooms=(), letta=site.agent.settings, expect_socket=False
        ) as second:

            def list_admin_problems():
                return [
                    check.problem for check in second.application.health.run_checks() if check.name == "admin"
                ]

            assert "another Roomside" in tools.wait_until(list_admin_problems, "the second daemon")[0]

        monkeypatch.delenv("RUNTIME_DIRECTORY")
        status = json.loads(invoke_cli("status", "--json", "--config", first.config_path).stdout)
        assert status["rooms"] == [] and status["console"] is None
    assert os.listdir(runtime) == []


def test_scoreboard_example_follows_room_state(site, device):
    example = Path(__file__).parents[3] / "docs/examples/scoreboard.py"
    command = [*site.hosts["viewer"].command_prefix, sys.executable, "-S", example, site.url, "study"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as panel:
        try:
            shown = [panel.stdout.readline()]
            device.api.put("mute", params={"room": "study"}, json={"muted": True})
            device.api.post("say", params={"room": "*"}, json={"text": "Deuce."})
            shown += [panel.stdout.readline() for _ in range(3)]
        finally:
            panel.kill()
    assert [line.split()[-1] for line in shown] == ["idle", "muted", "speaking", "muted"]


def test_agent_is_shown_listed_and_selected(site, device):
    run = partial(invoke_cli, "agent", "--config", device.config_path)
    assert f"{site.other_agent.id}  Juniper\n" in run("--list").stdout
    assert run("juniper", "--room", "study").stdout == "study: Juniper\n"
    assert run().stdout == "kitchen: Marlow\nstudy: Juniper\n"
    result = run("Junipr")
    assert result.exit_code == 1 and "did you mean 'Juniper'" in result.stderr


def test_reload_reports_restart_sections_and_invalid_config(device):
    valid_config = device.config_path.read_text()
    run = partial(invoke_cli, "reload", "--config", device.config_path)
    try:
        assert run().stdout == "Config reloaded.\n"
        device.config_path.write_text(f"{valid_config}\n[transcripts]\ndays = 3\n")
        assert run().stdout == "Config reloaded. A restart is needed for: transcripts\n"
        device.config_path.write_text(f"{valid_config}\n[wake]\nwrod = 'alexa'\n")
        result = run()
        assert result.exit_code != 0 and "wrod" in result.stderr
    finally:
        device.config_path.write_text(valid_config)


def test_logs_prints_the_latest_records_as_text(device, monkeypatch):
    record = {
        "time": 0.0,
        "level": "warning",
        "logger": "roomside",
        "message": MARKUP,
        "fields": {"room": "a b"},
    }
    monkeypatch.setattr(device_routes, "get_recent_records", lambda: [record | {"message": "Older"}, record])
    run = partial(invoke_cli, "logs", "-n", 1, "--config", device.config_path)
    assert run().stdout.endswith('warning [bold red]a[/] :smile: \\u001b]0;title\\u0007 {name} room="a b"\n')
    assert json.loads(run("--json").stdout) == [record]
