import json

import pytest
from typer.testing import CliRunner

from roomside.daemon.cli.memory import app
from tests.support.daemon import Daemon, run_roomside, write_config
from tests.support.letta_proxy import Proxy
from tests.support.memory import (
    count_delivery_errors,
    insert_passage,
    list_field_values,
    list_passages,
    list_write_requests,
    make_fact_record,
    run_crash_scenario,
)
from tests.support.processes import find_free_port
from tests.support.tools import wait_until


@pytest.fixture
def run_memory(tmp_path):
    def run(*arguments, **options):
        arguments = [*map(str, arguments), "--config", str(tmp_path / "config.toml")]
        return CliRunner().invoke(app, arguments, catch_exceptions=False, **options)

    return run


def test_push_and_pull_need_only_letta(run_memory, letta, tmp_path):
    agent, other = letta.create_agent(), letta.create_agent()
    write_config(tmp_path, letta=agent.settings)
    records = [
        make_fact_record(1, value="two\nlines \x1b[2J"),
        make_fact_record(2, scope="local"),
        make_fact_record(3),
        make_fact_record(3, id=""),
    ]
    file = tmp_path / "facts.jsonl"
    file.write_text("{broken\n" + "\n".join(map(json.dumps, records)))

    first, second = run_memory("push", file), run_memory("push", file)
    assert (first.exit_code, first.stdout) == (1, "2 stored, 1 already there, 1 withheld, 1 bad\n")
    assert "line 1: not valid JSON" in first.stderr
    assert "line 3: withheld: scope local" in first.stderr
    assert second.stdout.startswith("0 stored, 3 already there")

    pulled = run_memory("pull", "--json").stdout
    assert [json.loads(line)["value"]["v"] for line in pulled.splitlines()] == [
        "two\nlines \x1b[2J",
        "cook number 3",
    ]
    assert run_memory("push", "-", "--agent", other.name, input=pulled).exit_code == 0
    assert list_passages(other) == list_passages(agent)
    insert_passage(agent, "native")
    assert run_memory("pull").stdout.splitlines()[0].endswith(r"two\nlines \u001b[2J (team)")
    assert "letta:archival_memory: native" in run_memory("pull").stdout
    assert "native" not in run_memory("pull", "--stigmem-only").stdout


def test_dry_run_sync_status_and_retry(run_memory, letta, stigmem, zep, tmp_path):
    agent = letta.create_agent()
    write_config(
        tmp_path,
        letta=agent.settings,
        memory={"stigmem": stigmem.settings, "zep": zep.settings, "letta": {"learn": True}},
    )
    record = stigmem.assert_fact("user:a", "tea", scope="public")
    stigmem.assert_fact("user:b", "private", scope="local")
    insert_passage(agent, "native")

    dry_run_output = run_memory("sync", "--dry-run").stdout
    assert "zep <- [STIGMEM] user:a | memory:note: tea" in dry_run_output
    assert "Dry run: 3 would be sent" in dry_run_output
    assert (
        list_field_values(agent),
        zep.users,
        stigmem.list_imported_rows(),
        (tmp_path / "state").exists(),
    ) == ([], {}, [], False)

    assert run_memory("push", "-", input=json.dumps(record)).exit_code == 0
    zep.faults.append(400)
    assert run_memory("sync").exit_code == 1
    assert f"zep: 1 failed, such as {record['id']}: Zep answered 400" in run_memory("status").stdout
    assert zep.settings["api_key"].encode() not in (tmp_path / "state/memory.db").read_bytes()
    assert run_memory("retry").exit_code == 0
    workers = json.loads(run_memory("status", "--json").stdout)["workers"]
    assert [item["sent"] for item in workers] == [0, 1, 1, 1]
    assert (list_field_values(agent), len(zep.messages), len(stigmem.list_imported_rows())) == (["tea"], 1, 1)


def test_commands_name_missing_settings(run_memory, tmp_path):
    write_config(tmp_path)
    assert "The sync is off" in run_memory("status").stdout
    assert "STIGMEM_URL" in run_memory("sync").stderr
    assert "--agent" in run_memory("pull").stderr
    assert "LETTA_URL" in run_memory("pull", "--agent", "Frita").stderr
    assert "holds no facts" in run_memory("push", "-", input="").stderr
    write_config(tmp_path, memory={"stigmem": {"url": f"http://127.0.0.1:{find_free_port()}"}})
    down = run_memory("sync")
    assert (down.exit_code, "Stigmem cannot be reached" in down.stderr) == (1, True)


def test_push_of_csv_prints_one_error(run_memory, tmp_path):
    write_config(tmp_path)
    result = run_memory("push", "-", input="entity,relation,value\n" + "a,b,c\n" * 10_000)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert "CSV is not supported" in result.stderr


def test_push_limits_printed_record_errors(run_memory, tmp_path):
    write_config(tmp_path)
    result = run_memory("push", "-", input="{}\n" * 1500)
    assert (result.exit_code, result.stdout) == (1, "0 stored, 0 already there, 1500 bad\n")
    assert result.stderr.count("\n") == 1001
    assert "500 more errors" in result.stderr


def test_delivery_is_exactly_once_across_daemon_kills(letta, stigmem, zep, tmp_path):
    agent = letta.create_agent()
    memory = {
        "stigmem": stigmem.settings,
        "zep": zep.settings,
        "poll_seconds": 0.2,
        "settle_seconds": 8,
        "letta": {"learn": True},
    }
    with Proxy(letta.url) as proxy:
        daemon = Daemon(
            tmp_path, letta=agent.settings | {"url": proxy.url}, audio={"transport": "none"}, memory=memory
        )
        try:
            fact_ids = run_crash_scenario(
                daemon,
                stigmem,
                agent,
                proxy,
                zep,
                fact_count=90,
                kill_count=3,
                restart_letta=proxy.close_connections,
            )
            wait_until(
                lambda: run_roomside("memory", "sync", "-c", daemon.config).returncode == 0, "the sync", 200
            )
        finally:
            daemon.kill_process()
        assert count_delivery_errors(fact_ids, agent, zep) == {"Letta": (0, 0), "Zep": (0, 0)}
        assert len(stigmem.list_imported_rows()) == 3

        before = len(list_write_requests(proxy)), len(zep.messages), len(stigmem.list_rows())
        zep.extract_edges()
        assert run_roomside("memory", "sync", "-c", daemon.config).returncode == 0
        assert (len(list_write_requests(proxy)), len(zep.messages), len(stigmem.list_rows())) == before
