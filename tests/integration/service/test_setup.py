import json
import os
import tomllib

import pytest
from typer.testing import CliRunner

from roomside.daemon.cli import app
from tests.support.daemon import run_roomside, write_config
from tests.support.processes import find_free_port
from tests.support.raw_cards import RawCards


@pytest.fixture
def cards(sound_card, tmp_path):
    cards = RawCards(sound_card, tmp_path / "cards")
    cards.plug_card(0, "Desk Mic", "microphone")
    cards.plug_card(1, "Shelf Speaker", "loudspeaker")
    return cards


def run_setup(path, *arguments, answers="", env=None):
    # A new session has no controlling terminal, so the password is read from stdin too.
    return run_roomside(
        "setup", "-c", path, *arguments, stdin=None, input=answers, env=env, start_new_session=True
    )


def test_devices_lists_cards_by_config_name(cards):
    devices = json.loads(run_roomside("devices", "--json", env=cards.env).stdout)
    microphone = next(device for device in devices if "Desk Mic" in device["name"])
    assert (microphone["outputs"], microphone["rate"]) == (0, 48_000)
    assert "hw:" not in microphone["setting"]
    assert microphone["setting"] in run_roomside("devices", env=cards.env).stdout


def test_interactive_run(tmp_path, sound_card, cards, letta):
    tool = letta.create_file_tool()
    agent, path = letta.create_agent(tools=[tool]), tmp_path / "new/config.toml"
    wrong_address = f"http://127.0.0.1:{find_free_port()}"
    device_answers = ["99", "desk", "1", "y"]
    server_answers = ["letta-host", wrong_address, letta.url, "wrong-password", letta.token]
    answers = [*device_answers, *server_answers, "trust"]
    with sound_card.record_audio() as recording:
        result = run_setup(path, "--agent", agent.name, answers="\n".join([*answers, ""]), env=cards.env)
    assert result.returncode == 0, result.stdout + result.stderr
    config = tomllib.loads(path.read_text())
    assert config["letta"] == {**agent.settings, "agent": agent.name, "trusted_tools": [tool]}
    assert "Desk Mic" in config["audio"]["input"] and "Shelf Speaker" in config["audio"]["output"]
    assert path.stat().st_mode & 0o777 == 0o600
    assert " dB" in result.stdout and recording.speaker.max() > 5000
    assert letta.token not in result.stdout
    assert "picked up no speech" in result.stdout and result.stdout.count("Letta rejected") == 1


def test_agents_are_selected_by_number_or_name(tmp_path, letta):
    first, path = letta.create_agent(name=f"000 first {os.getpid()}"), tmp_path / "config.toml"
    second = letta.create_agent(name=f"Zo\u00eb {os.getpid()}", tools=[tool := letta.create_file_tool()])
    path.write_text('[audio]\ntransport = "none"\n')
    answers = f"Nobody\nzoe\u0308 {os.getpid()}, 1\n2\n"
    result = run_setup(
        path, "--url", letta.url, answers=answers, env=os.environ | {"LETTA_TOKEN": letta.token}
    )
    assert f"1. {first.name}" in result.stdout and "Give a name or a number" in result.stdout
    config = tomllib.loads(path.read_text())
    assert config["letta"] == {"url": letta.url, "agent": second.name}
    assert config["agents"] == {second.name: {"trusted_tools": [tool]}, first.name: {}}


def test_scripted_run_preserves_the_file_and_guards_a_tool(tmp_path, letta):
    tool = letta.create_file_tool()
    agent, path = letta.create_agent(tools=[tool]), tmp_path / "config.toml"
    path.write_text('# Mine.\nname = "den"\n\n[audio]\ntransport = "none"  # for now\n')
    options = ("--yes", "--url", letta.url, "--agent", agent.name, "--token-file", "-", "--wake-word", "none")
    assert run_setup(path, *options, "--guard", tool, answers=letta.token).returncode == 0
    assert path.read_text().startswith('# Mine.\nname = "den"\n\n[audio]\ntransport = "none"  # for now\n')
    assert tomllib.loads(path.read_text())["wake"] == {"word": "none"}
    assert f"{tool}: asks for a spoken yes\n" in run_setup(path, "--yes").stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--yes", "--no-check", "--agent", "Frita"], "--url"),
        (["--yes", "--no-check", "--url", "letta-host"], "http://"),
        (["--yes", "--wake-word", "hey_jarvas"], "hey_jarvis"),
        (["--yes", "--input", "Yeti"], "no microphone named 'Yeti'"),
        (["--no-check"], "--yes"),
    ],
)
def test_failed_run_names_the_cause_and_writes_nothing(tmp_path, sound_card, arguments, cause):
    result = run_setup(tmp_path / "config.toml", *arguments, env=sound_card.env)
    assert result.returncode == 1 and cause in result.stderr, result.stderr
    assert not (tmp_path / "config.toml").exists()


def test_tools_trusts_and_distrusts_by_room_and_agent(tmp_path, letta):
    tool = letta.create_file_tool()
    agent = letta.create_agent(tools=[tool])
    path = write_config(tmp_path, letta=agent.settings, agents={agent.name: {"trusted_tools": [tool]}})

    def get_trust(*arguments):
        result = CliRunner().invoke(app, ["tools", "--json", "-c", str(path), *arguments])
        return {row["name"]: row["trust"] for row in json.loads(result.stdout)}[tool]

    assert get_trust() == "trusted"
    assert get_trust("--distrust", tool) == "intercepted"
    assert get_trust("--room", "study", "--trust", tool) == "trusted"
    assert get_trust() == "intercepted"
    assert tomllib.loads(path.read_text())["rooms"] == {"study": {"trusted_tools": [tool]}}
