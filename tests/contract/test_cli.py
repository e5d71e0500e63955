import os
import re

import pytest

from tests.contract.installation import run_cli, run_cli_json, run_probe
from tests.contract.snapshot import assert_compatible, flatten_shape
from tests.support.daemon import write_config
from tests.support.processes import find_free_port


def parse_help_page(command, page):
    """Return the command's options, their choices and defaults, and its positional arguments."""
    properties = {command: True}
    for entry in re.split(r"\n(?=  -)", page.partition("\nCommands:")[0])[1:]:
        declaration = re.split(r"\s{2,}|\n", entry.strip())[0]
        names = re.findall(r"(?:^|, )(--?[\w-]+)", declaration)
        metavar = declaration.rpartition(names[-1])[2].strip()
        for name in names:
            properties[f"{command} {name} takes a value"] = bool(metavar)
        for choice in re.findall(r"\w+(?=\|)|(?<=\|)\w+", metavar):
            properties[f"{command} {names[-1]} enum {choice}"] = True
        if default := re.search(r"\[default: ([^];]+)", " ".join(entry.split())):
            properties[f"{command} {names[-1]} default"] = default[1]
    if usage := re.search(r"\[OPTIONS\](.*)", page):
        arguments = usage[1].split()
        properties[f"{command} arguments minimum"] = sum(not word.startswith("[") for word in arguments)
        properties |= {f"{command} argument {index}": True for index in range(len(arguments))}
    return properties


def test_verbs_options_and_arguments():
    pages = run_probe("help_pages")
    assert_compatible(
        "cli", {key: value for item in pages.items() for key, value in parse_help_page(*item).items()}
    )


@pytest.mark.parametrize(
    ("arguments", "expected_status"),
    [
        ("--version", 0),
        ("no-such-verb", 2),
        ("run -c {invalid}", 78),
        ("agents -c {empty}", 78),
        ("agents -c {offline}", 1),
        ("ask -c {offline}", 2),
        ("doctor --only disk -c {invalid}", 1),
        ("doctor --only everything -c {offline}", 2),
        ("status -c {offline}", 1),
        ("mute --all --room den -c {offline}", 2),
        ("volume 101 -c {offline}", 2),
    ],
)
def test_exit_status(tmp_path, arguments, expected_status):
    offline_letta = {"url": f"http://127.0.0.1:{find_free_port()}", "agent": "Frita"}
    paths = {
        "empty": write_config(tmp_path / "empty"),
        "invalid": write_config(tmp_path / "invalid", wake={"wrod": "none"}),
        "offline": write_config(tmp_path / "offline", letta=offline_letta),
    }
    result = run_cli(*(word.format_map(paths) for word in arguments.split()))
    assert result.returncode == expected_status and "Traceback" not in result.stderr, result.stderr


@pytest.mark.parametrize(("arguments", "host"), [([], ""), (["http://host"], ""), ([], "a b:c")])
def test_satellite_exits_78_without_a_valid_host(arguments, host):
    result = run_cli(*arguments, program="roomside-satellite", env=os.environ | {"ROOMSIDE_HOST": host})
    assert result.returncode == 78, result.stderr


def test_json_output_of_commands_that_need_no_daemon(tmp_path, letta, sound_card):
    agent = letta.create_agent(tools=[letta.create_file_tool(requires_approval=True)])
    config_path = write_config(tmp_path, letta=agent.settings)
    outputs = {
        verb: run_cli_json(verb, *arguments, "-c", config_path)
        for verb, *arguments in (["agents"], ["tools"], ["ask", "Hello"], ["doctor", "--only", "disk"])
    }
    outputs["devices"] = run_cli_json("devices", env=sound_card.env)
    properties = flatten_shape(outputs, "roomside")
    properties["tools trust"] = [tool["trust"] for tool in outputs["tools"] if "write_file" in tool["name"]]
    properties["ask result"] = [outputs["ask"][field] for field in ("source", "text", "reply", "outcome")]
    assert_compatible("cli_output", properties)
