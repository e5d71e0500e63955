import re

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from roomside.daemon.cli import app
from tests.support.daemon import write_config


def list_commands(command, path=()):
    yield pytest.param(path, command, id=" ".join(path))
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from list_commands(subcommand, (*path, name))


@pytest.mark.parametrize(("path", "command"), list(list_commands(get_command(app))))
def test_help_has_whole_sentences_and_no_python_types(path, command):
    for text in (command.help, *(parameter.help for parameter in command.params)):
        assert re.fullmatch(r"[A-Z].* .*\.", text.strip(), re.DOTALL), text
    context = command.make_context("roomside", [], resilient_parsing=True, terminal_width=78)
    page = command.get_help(context)
    assert not re.search(r"<[^|>]*>|\blist\[|\[\[|\.\.\.}", page), page
    assert "...\n" not in page.partition("\nCommands:")[2] + "\n", "a summary is truncated"


def test_version_is_printed():
    assert CliRunner().invoke(app, ["--version"]).stdout.startswith("roomside 0.")


def test_say_dry_run_needs_no_daemon_and_no_letta(tmp_path):
    config_path = write_config(tmp_path, tts={"pronunciations": {"Siobhan": "shiv-awn"}})
    result = CliRunner().invoke(app, ["say", "--dry-run", "-c", str(config_path), "**Siobhan** has $21."])
    assert (result.exit_code, result.stdout) == (0, "shiv-awn has 21 dollars.\n")


@pytest.mark.parametrize(
    ("arguments", "expected_status", "expected_message"),
    [(["--listen"], 1, "No Roomside is running"), (["--listen", "--standalone"], 2, "need a daemon")],
)
def test_ask_listen_needs_a_daemon(tmp_path, monkeypatch, arguments, expected_status, expected_message):
    monkeypatch.setattr("roomside.daemon.logs.setup_logging", lambda *_: None)
    config_path = write_config(tmp_path, letta={"url": "http://127.0.0.1:9", "agent": "Frita"})
    result = CliRunner().invoke(app, ["ask", "Hello", "-c", str(config_path), *arguments])
    assert result.exit_code == expected_status and expected_message in result.output


@pytest.mark.parametrize(
    ("command", "limit"), [("say -", 20_000), ("say --dry-run -", 200_000), ("setup --token-file -", 10_000)]
)
def test_standard_input_above_its_limit_is_refused(tmp_path, monkeypatch, command, limit):
    monkeypatch.setattr("roomside.daemon.logs.setup_logging", lambda *_: None)
    arguments = [*command.split(), "-c", str(write_config(tmp_path))]
    result = CliRunner().invoke(app, arguments, input="a" * (limit + 1))
    assert result.exit_code == 1 and f"at most {limit:,} characters" in result.output
