"""`roomside agents` and `roomside tools`."""

import json

from typer.testing import CliRunner

from roomside.daemon.cli import app
from tests.support.daemon import write_config
from tests.support.letta_bridge import LONG_TIMEOUTS


def run_cli(config_path, *arguments):
    return CliRunner().invoke(app, [*arguments, "--config", str(config_path)])


def test_agents_lists_names_and_ids(agent, tmp_path):
    config_path = write_config(tmp_path, letta=agent.settings | LONG_TIMEOUTS)
    assert {"id": agent.id, "name": agent.name} in json.loads(run_cli(config_path, "agents", "--json").stdout)
    rows = [line.split() for line in run_cli(config_path, "agents").stdout.splitlines()]
    assert [agent.name, agent.id, "answers", "here"] in rows


def test_failure_is_one_line_that_names_its_cause(letta, tmp_path):
    for settings, cause in (({}, "letta.url"), ({"url": letta.url, "token": "wrong"}, "LETTA_TOKEN")):
        result = run_cli(write_config(tmp_path, letta=settings | LONG_TIMEOUTS), "agents")
        assert result.exit_code != 0
        assert cause in result.stderr
        assert len(result.stderr.splitlines()) == 1


def test_trust_edits_config_and_guard_needs_consent(letta, tmp_path):
    lamp, door = letta.create_file_tool(), letta.create_file_tool()
    agent = letta.create_agent(tools=[lamp, door], agent_type="memgpt_v2_agent")
    config_path = write_config(tmp_path, letta=agent.settings | LONG_TIMEOUTS)
    config_path.write_text(f"# The kitchen.\n{config_path.read_text()}")

    def get_trust(*arguments):
        tools = json.loads(run_cli(config_path, "tools", "--json", *arguments).stdout)
        trust_by_tool = {tool["name"]: tool["trust"] for tool in tools}
        return trust_by_tool[lamp], trust_by_tool[door]

    assert "read back" in run_cli(config_path, "tools").stdout
    assert f"did you mean {lamp!r}" in run_cli(config_path, "tools", "--trust", lamp + "s").stderr
    assert "--yes" in run_cli(config_path, "tools", "--guard", door).stderr
    assert get_trust("--trust", lamp) == ("trusted", "unguarded")
    assert get_trust("--guard", door, "--yes") == ("trusted", "needs_approval")
    assert get_trust("--distrust", lamp) == ("unguarded", "needs_approval")
    assert config_path.read_text().startswith("# The kitchen.")
