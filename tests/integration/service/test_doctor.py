import json
import time
from datetime import UTC, datetime, timedelta

import pytest

from roomside.daemon.doctor.servers import check_letta
from roomside.daemon.doctor.system import check_clock
from roomside.daemon.doctor.tailnet import check_tailscale
from tests.support.acoustics_live import LiveRoom
from tests.support.daemon import make_config, run_roomside, write_config
from tests.support.processes import find_free_port


def run_doctor(directory, *parts, env=None, **sections):
    arguments = [word for part in parts for word in ("--only", part)]
    result = run_roomside("doctor", "--json", "-c", write_config(directory, **sections), *arguments, env=env)
    report = json.loads(result.stdout)
    assert result.returncode == (not report["ok"])
    assert all(check["fix"] for check in report["checks"] if check["verdict"] in ("failed", "warning"))
    return {check["name"]: check for check in report["checks"]}


def get_verdicts(checks):
    return {name: check["verdict"] for name, check in checks.items()}


def test_working_room_passes_every_check(tmp_path, sound_card, letta, localapi, default_models):
    agent = letta.create_agent()
    with LiveRoom(sound_card):
        admin = {"tailscale_socket": str(localapi.path)}
        checks = run_doctor(tmp_path, env=sound_card.env, letta=agent.settings, admin=admin)
    expected_ok = (
        "config",
        "microphone",
        "loudspeaker",
        "level",
        "models",
        "letta",
        "tailscale",
        "clock",
        "disk",
    )
    assert {get_verdicts(checks)[name] for name in (*expected_ok, f"agent {agent.settings['agent']}")} == {
        "ok"
    }, checks
    assert checks["level"]["values"]["playing_db"] > -40
    assert checks["speed"]["values"]["transcribe_seconds"] > 0
    assert not agent.script.requests and not (tmp_path / "state").exists()


def test_each_fault_gets_a_fix(tmp_path, sound_card):
    (tmp_path / "state").touch()
    checks = run_doctor(
        tmp_path,
        env=sound_card.env | {"ROOMSIDE_MODELS_DIR": str(tmp_path / "no-models")},
        letta={"url": f"http://127.0.0.1:{find_free_port()}", "agent": "Frita"},
        audio={"input": "Yeti"},
    )
    assert [name for name, verdict in get_verdicts(checks).items() if verdict == "failed"] == [
        *("microphone", "models", "letta", "disk")
    ]
    assert "models pull" in checks["models"]["fix"]
    assert not list(tmp_path.rglob("*.onnx"))


def test_invalid_config_is_a_finding(tmp_path):
    result = run_roomside("doctor", "-c", write_config(tmp_path, wak={}))
    assert result.returncode == 1 and result.stdout.startswith("failed  config: ")


async def test_wrong_token_and_unknown_agent_fail(tmp_path, letta):
    settings = letta.create_agent(tools=[letta.create_file_tool()]).settings
    (rejected,) = await check_letta(make_config(tmp_path, letta=settings | {"token": "wrong-password"}))
    assert rejected.verdict == "failed" and "LETTA_TOKEN" in rejected.fix
    findings = await check_letta(make_config(tmp_path, letta=settings, agents={"Nobody": {}}))
    assert [finding.verdict for finding in findings] == ["ok", "ok", "failed"]
    assert "1 need a yes" in findings[1].detail


def test_memory_sync_with_an_app_server_reports_the_missing_archive(tmp_path):
    letta = {"url": f"ws://127.0.0.1:{find_free_port()}", "agent": "Frita"}
    memory = {"stigmem": {"url": f"http://127.0.0.1:{find_free_port()}", "source_entity": "agent:roomside"}}
    archive = run_doctor(tmp_path, "memory", letta=letta, memory=memory)["memory: Archive of Frita"]
    assert "App Server has no archive" in archive["detail"]


async def test_tailscale_logged_out_or_tagged(tmp_path, localapi):
    config = make_config(tmp_path, admin={"tailscale_socket": str(localapi.path)})
    localapi.tag_self("tag:room")
    assert "admin.operators" in (await check_tailscale(config))[0].fix
    localapi.backend_state = "NeedsLogin"
    assert "tailscale up" in (await check_tailscale(config))[0].fix


@pytest.mark.parametrize(("skew_seconds", "verdict"), [(0, "ok"), (3600, "warning"), (-3e8, "failed")])
def test_clock_is_compared_with_the_letta_server(letta_rest, monkeypatch, skew_seconds, verdict):
    monkeypatch.setattr(time, "time", lambda: time.time_ns() / 1e9 + skew_seconds)
    assert check_clock(letta_rest.url).verdict == verdict


@pytest.mark.parametrize(
    ("attributes", "expected_verdicts"),
    [
        ({}, {"tailscale": "ok"}),
        ({"has_tun": False}, {"tailscale": "failed"}),
        ({"key_expiry": 90}, {"tailscale": "ok"}),
        ({"key_expiry": 5}, {"tailscale": "ok", "tailscale key": "warning"}),
        ({"key_expiry": -1}, {"tailscale": "ok", "tailscale key": "failed"}),
        ({"version": "1.94.0-t123"}, {"tailscale": "ok"}),
        ({"version": "1.92.5-t123"}, {"tailscale": "ok", "tailscale serve": "warning"}),
    ],
)
async def test_tailscale_mode_key_expiry_and_version(tmp_path, localapi, attributes, expected_verdicts):
    vars(localapi).update(attributes)
    if days := attributes.get("key_expiry"):
        localapi.key_expiry = (datetime.now(UTC) + timedelta(days)).strftime("%Y-%m-%dT%H:%M:%SZ")
    findings = await check_tailscale(make_config(tmp_path, admin={"tailscale_socket": str(localapi.path)}))
    assert {finding.name: finding.verdict for finding in findings} == expected_verdicts
    assert all(finding.fix for finding in findings if finding.verdict != "ok")


async def test_read_back_is_reported_unless_the_tool_is_trusted(tmp_path, letta):
    tool = letta.create_file_tool()
    agent = letta.create_agent(tools=[tool], agent_type="memgpt_v2_agent")
    trusted = {"trusted_tools": [tool]}

    async def check_agent(**sections):
        return (await check_letta(make_config(tmp_path, letta=agent.settings, **sections)))[1]

    finding = await check_agent(rooms={"study": trusted})
    assert finding.verdict == "warning" and "read back first, except in study" in finding.detail
    assert tool in finding.detail
    assert (await check_agent(agents={agent.name: trusted})).verdict == "ok"
