"""The sync between a real Stigmem node and a real Letta."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from roomside.bridge.memory.clients import stigmem as stigmem_client
from roomside.bridge.memory.diagnostics import check_stores
from roomside.bridge.memory.formats import parse_passage
from roomside.bridge.memory.sync import letta_mirror
from tests.support.letta_proxy import Proxy
from tests.support.memory import (
    advance_wall_clock,
    create_settings,
    insert_passage,
    list_field_values,
    list_passage_fields,
    list_passages,
    list_write_requests,
    run_background_sync,
    sync_once,
)
from tests.support.processes import find_free_port


@pytest.fixture
def agent(letta):
    return letta.create_agent()


@pytest.fixture
def proxy(letta):
    with Proxy(letta.url) as proxy:
        yield proxy


@pytest.fixture
def sync(tmp_path, agent, stigmem, proxy):
    def run_sync(**memory):
        return sync_once(
            tmp_path, agent.settings | {"url": proxy.url}, **{"stigmem": stigmem.settings} | memory
        )

    return run_sync


def test_initial_sync_exports_only_active_and_permitted_facts(sync, agent, stigmem, proxy, tmp_path):
    stigmem.assert_fact("user:a", "likes tea")
    stigmem.assert_fact("user:a", "likes coffee")
    stigmem.assert_fact("user:b", "private", scope="local")
    stigmem.assert_fact("user:c", "taken back")
    stigmem.retract_fact("user:c")
    stigmem.assert_fact("user:d", "stale", valid_until="2020-01-01T00:00:00Z")
    stigmem.assert_fact("user:e", "forget me")
    stigmem.assert_fact("user:f", {"type": "ref", "v": "user:nulled-by-stigmem"})
    stigmem.create_tombstone("user:e")
    stigmem.assert_fact("user:g", "the password is hunter2")
    status = sync()["letta"]
    assert list_field_values(agent) == ["likes coffee", "likes tea", "the [redacted]"]
    assert (status.sent, status.withheld, status.pending, status.problem) == (3, 2, 0, "")

    write_count, database_bytes = len(list_write_requests(proxy)), (tmp_path / "memory.db").read_bytes()
    assert b"forget me" not in database_bytes
    sync()
    assert len(list_write_requests(proxy)) == write_count

    sync(letta={"scopes": ["local", "team"]})
    assert list_field_values(agent) == ["likes coffee", "likes tea", "private", "the [redacted]"]


def test_every_value_type_is_exported(sync, agent, stigmem):
    values = {"number": 3.5, "boolean": False, "datetime": "2027-01-02T10:00:00Z", "null": None, "string": ""}
    values |= {"ref": "stigmem://home/user/bob", "text": " two\nlines, 日本語 "}
    for kind, value in values.items():
        stigmem.assert_fact(f"user:{kind}", {"type": kind, "v": value})
    sync()
    assert {fact.value.type: fact.value.v for fact in map(parse_passage, list_passages(agent))} == values


def test_notices_are_sent_for_exported_facts_only(sync, agent, stigmem, monkeypatch):
    soon = datetime.now(UTC) + timedelta(hours=1)
    stigmem.assert_fact("user:a", "tea")
    stigmem.assert_fact("user:a", "coffee")
    stigmem.assert_fact("user:b", "on holiday", valid_until=soon.isoformat())
    stigmem.assert_fact("stigmem://home/user/c", "secret address")
    stigmem.assert_fact("user:d", {"type": "ref", "v": "stigmem://home/user/c"})
    stigmem.assert_fact("user:e", "never sent", scope="local")
    sync()
    before = set(list_passages(agent))
    stigmem.retract_fact("user:a", "tea")
    stigmem.retract_fact("user:e", scope="local")
    tombstone = stigmem.create_tombstone("stigmem://home/user/c")
    stigmem.assert_fact("stigmem://home/user/c", "newer", relation="memory:other")
    advance_wall_clock(monkeypatch, 7200)
    sync()
    notices = set(list_passages(agent)) - before
    assert sorted(text.split("\n")[3][6:34] for text in notices) == [
        "No longer true (expired): on",
        "No longer true (retracted): ",
        *["Withdrawn: forget what you w"] * 2,
    ]
    assert all("\nconfidence:0.0\n" in text and "\nretracts:" in text for text in notices)
    assert not any(word in "".join(notices) for word in ("coffee", "secret address", "never sent"))

    stigmem.revoke_tombstone(tombstone)
    sync()
    released = sorted(text.split("\n")[3] for text in set(list_passages(agent)) - before - notices)
    assert released == ["value:newer", "value:secret address", "value:stigmem://home/user/c"]


def test_import_reaches_other_agent_only_with_listed_import_scope(sync, letta, agent, stigmem):
    other = letta.create_agent()
    letta_section = {"agents": [agent.name, other.id], "learn": True}
    insert_passage(agent, "Sam's birthday is in May")
    sync(letta=letta_section)
    assert [(row["scope"], row["value_v"]) for row in stigmem.list_imported_rows()] == [
        ("local", "Sam's birthday is in May")
    ]
    assert list_passages(other) == []

    insert_passage(agent, "The boiler is serviced in June")
    for _ in range(3):
        sync(letta=letta_section, import_scope="team", redact=["[0-9a-f]{4}"])
    assert list_field_values(other) == ["The boiler is serviced in June"]
    assert (len(list_passages(agent)), len(stigmem.list_rows())) == (2, 2)


def test_import_is_off_by_default_and_survives_deleted_cursor(sync, letta, agent, stigmem, monkeypatch):
    monkeypatch.setattr(letta_mirror, "CURSOR_LAG_SECONDS", -5)
    ids = [insert_passage(agent, f"note {index}") for index in range(3)]
    stigmem.assert_fact("user:a", "tea")
    sync()
    assert stigmem.list_imported_rows() == []
    sync(letta={"learn": True})
    letta.client.agents.passages.delete(ids[2], agent_id=agent.id)
    insert_passage(agent, "note 3")
    sync(letta={"learn": True})
    assert [row["value_v"] for row in stigmem.list_imported_rows()] == [f"note {index}" for index in range(4)]


def test_write_with_lost_response_is_not_repeated(sync, agent, stigmem, proxy):
    stigmem.assert_fact("user:a", "tea")
    proxy.transform_response = lambda data, request: None if request.startswith(b"POST") else data
    assert sync(settle_seconds=0)["letta"].sent == 1
    assert (list_field_values(agent), len(list_write_requests(proxy))) == (["tea"], 1)


def test_lost_write_is_repeated_after_commit_timeout(sync, agent, stigmem, proxy, monkeypatch):
    stigmem.assert_fact("user:a", "tea")
    proxy.transform_request = lambda data: None if data.startswith(b"POST") else data
    sync()
    proxy.restore_traffic()
    assert sync()["letta"].pending == 1
    assert list_field_values(agent) == []
    advance_wall_clock(monkeypatch, 121)
    assert sync()["letta"].pending == 0
    assert list_field_values(agent) == ["tea"]


def test_corrupt_database_causes_no_duplicates(sync, agent, stigmem, tmp_path):
    stigmem.assert_fact("user:a", "tea")
    stigmem.assert_fact("user:b", "coffee")
    insert_passage(agent, "native")
    sync(letta={"learn": True})
    (tmp_path / "memory.db").write_bytes(b"not a database" * 1000)
    stigmem.retract_fact("user:b")
    sync(letta={"learn": True})
    assert list_field_values(agent) == ["No longer true (retracted): coffee", "coffee", "tea"]
    assert len(stigmem.list_imported_rows()) == 1


def test_replaced_stigmem_and_agent_are_detected(sync, letta, agent, stigmem):
    for name in "abc":
        stigmem.assert_fact(f"user:{name}", name)
    sync()
    stigmem.restore_snapshot()
    stigmem.assert_fact("user:d", "d")
    letta.client.agents.delete(agent.id)
    new_agent = letta.create_agent(agent.name)
    sync()
    assert list_field_values(new_agent) == list("abcd")


def test_key_without_audit_permission_reads_beyond_one_page(sync, agent, stigmem, monkeypatch):
    monkeypatch.setattr(stigmem_client, "PAGE_SIZE", 5)
    keyless = {"url": stigmem.url}
    for count in (12, 14, 30):
        for index in range(len(stigmem.list_rows()), count):
            stigmem.assert_fact(f"user:{index}", (f'"{index}",\nand more', "a\u2028b")[index % 2])
        assert sync(stigmem=keyless)["letta"].sent == count
    assert len(list_passages(agent)) == 30
    assert "audit.read" in check_stores(*create_settings(None, stigmem=keyless))[0].fix


def test_rejected_fact_blocks_no_other(sync, agent, stigmem):
    huge = stigmem.assert_fact("user:a", "many different words " * 3000)
    stigmem.assert_fact("user:b", "tea")
    status = sync()["letta"]
    assert (status.failed, list_field_values(agent)) == (1, ["tea"])
    assert "token limit" in status.problem
    stigmem.retract_fact(huge["entity"])
    assert sync()["letta"].problem == ""


def test_foreground_syncs_concurrent_with_daemon_cause_no_duplicates(sync, agent, stigmem, tmp_path):
    fact_ids = [stigmem.assert_fact(f"user:{index}", f"fact {index}")["id"] for index in range(40)]
    with run_background_sync(tmp_path, agent, stigmem=stigmem.settings), ThreadPoolExecutor() as pool:
        for command in [pool.submit(sync), pool.submit(sync)]:
            assert command.result()["letta"].sent == 40
    assert list_field_values(agent, "stigmem_id") == sorted(fact_ids)


def test_background_sync_follows_feed_pauses_and_recovers(agent, stigmem, proxy, tmp_path):
    stigmem.assert_fact("user:a", "seeded")
    with run_background_sync(
        tmp_path,
        agent.settings | {"url": proxy.url},
        is_busy=True,
        letta={"learn": True},
        stigmem=stigmem.settings,
    ) as harness:
        time.sleep(0.5)
        assert (proxy.requests, harness.sync.get_status().facts) == ([], 0)
        harness.is_busy = False
        harness.wait_for_status("letta", sent=1, state="idle")

        proxy.refuse_connections()
        stigmem.assert_fact("user:b", "followed")
        harness.wait_for_status("letta", state="open", pending=1)
        assert "Letta" in harness.sync.get_health_issue()[0]
        proxy.restore_traffic()
        harness.sync.retry_failed()
        harness.wait_for_status("letta", sent=2, problem="")

        insert_passage(agent, "native")
        harness.sync.request_sync()
        harness.wait_for_status("imports", sent=1)
        harness.wait_for_status("letta", learned=1, pending=0)
    assert list_field_values(agent) == ["followed", "seeded"]


def test_queued_passage_is_withheld_while_import_is_disabled(sync, agent, stigmem):
    insert_passage(agent, "private")
    # A refused connection cannot have delivered the write, so the entry is pending and not unconfirmed.
    sync(stigmem=stigmem.settings | {"url": f"http://127.0.0.1:{find_free_port()}"}, letta={"learn": True})
    status = sync()["imports"]
    assert (status.withheld, status.pending, stigmem.list_rows()) == (1, 0, [])
    sync(letta={"learn": True})
    assert [row["value_v"] for row in stigmem.list_imported_rows()] == ["private"]


def test_passages_and_notices_carry_assertion_times(sync, agent, stigmem):
    records = [stigmem.assert_fact("home:bins", f"Bin day is {day}") for day in ("Tuesday", "Thursday")]
    sync()
    records.append(stigmem.retract_fact("home:bins", "Bin day is Tuesday"))
    sync()
    values = "Bin day is Tuesday", "Bin day is Thursday", "No longer true (retracted): Bin day is Tuesday"
    assert {fields["value"]: fields["asserted_at"] for fields in list_passage_fields(agent)} == {
        value: record["timestamp"][:23] + "Z" for value, record in zip(values, records, strict=True)
    }


def test_revoked_tombstone_reinstates_fact_and_next_tombstone_withdraws_it(sync, agent, stigmem, tmp_path):
    entity = "stigmem://home/user/a"
    fact_id = stigmem.assert_fact(entity, "tea")["id"]
    sync()
    tombstone_id = stigmem.create_tombstone(entity)
    sync()
    stigmem.revoke_tombstone(tombstone_id)
    sync()
    (tmp_path / "memory.db").unlink()
    sync()
    stigmem.create_tombstone(entity)
    sync()
    id_suffixes = [fields["stigmem_id"].removeprefix(fact_id) for fields in list_passage_fields(agent)]
    assert id_suffixes == ["", ":tombstoned", ":reinstated", ":reinstated:tombstoned"]


def test_decay_sweep_expires_exported_facts(sync, agent, stigmem):
    stigmem.assert_fact("user:a", "old", scope="company")
    stigmem.assert_fact("user:b", "confident")
    stigmem.assert_fact("user:c", "uncertain", confidence=0.2)
    sync()
    for criteria in ({"ttl_seconds": 0, "scope": "company"}, {"min_confidence": 0.5}):
        stigmem.http_client.post("/v1/decay/sweep", params=criteria).raise_for_status()
    stigmem.assert_fact("user:d", "newer than the sweep", confidence=0.1)
    sync()
    notices = [value for value in list_field_values(agent) if value.startswith("No longer")]
    assert notices == ["No longer true (expired): old", "No longer true (expired): uncertain"]


def test_fact_without_audit_entry_is_exported(sync, agent, stigmem):
    sync()
    with stigmem.open_database() as database, database:  # The insert of Stigmem's federation ingest.
        database.execute(
            "INSERT INTO facts (id, entity, relation, value_type, value_v, source, timestamp, confidence,"
            " scope, received_from) VALUES ('f1', 'user:a', 'memory:note', 'string', 'federated',"
            " 'agent:peer', ?, 1.0, 'public', 'stigmem://peer')",
            (datetime.now(UTC).isoformat(),),
        )
    sync()
    assert list_field_values(agent) == ["federated"]


@pytest.mark.parametrize("backup_state", ["before_first_write", "with_pending_facts", "without_database"])
def test_sync_after_restoring_stale_backup_writes_nothing(backup_state, agent, stigmem, zep, proxy, tmp_path):
    original, restored = tmp_path / "original", tmp_path / "restored"
    with Proxy(stigmem.url) as stigmem_proxy:

        def run_sync(state_directory, **overrides):
            memory = {"stigmem": stigmem.settings | {"url": stigmem_proxy.url}, "zep": zep.settings}
            memory |= {"letta": {"learn": True}} | overrides
            return sync_once(state_directory, agent.settings | {"url": proxy.url}, **memory)

        def count_writes():
            return len(list_write_requests(proxy)), len(list_write_requests(stigmem_proxy)), len(zep.messages)

        stigmem.assert_fact("user:a", "before the backup", scope="public")
        if backup_state != "before_first_write":
            run_sync(original)
        stigmem.assert_fact("user:b", "pending in the backup", scope="public")
        proxy.refuse_connections()
        run_sync(original, zep=zep.settings | {"api_key": "wrong"})
        proxy.restore_traffic()
        if backup_state != "without_database":
            shutil.copytree(original, restored)

        stigmem.assert_fact("user:c", "after the backup", scope="public")
        insert_passage(agent, "native")
        zep.add_external_message("Sam lives in Rome")
        zep.extract_edges()
        run_sync(original)
        stigmem.retract_fact("user:a", scope="public")
        stigmem.retract_fact("user:c", scope="public")
        zep.invalidate_edge("rome")
        run_sync(original)
        write_counts = count_writes()
        assert (len(list_field_values(agent)), len(zep.list_contents())) == (5, 5)
        assert len(stigmem.list_imported_rows()) == 3

        statuses = run_sync(restored)
        assert count_writes() == write_counts
        assert not any(status.pending or status.problem for status in statuses.values())


def test_doctor_checks_each_store(agent, stigmem, zep):
    checks = check_stores(*create_settings(agent, stigmem=stigmem.settings, zep=zep.settings))
    assert [item.ok for item in checks] == [True] * 3
    assert "archival_memory_search" in checks[1].fix
    app_server = {"url": agent.server.url.replace("http", "ws"), "agent": "Frita"}
    wrong = check_stores(*create_settings(app_server, zep=zep.settings | {"api_key": "wrong"}))
    assert [item.ok for item in wrong] == [False] * 2
    assert "ZEP_API_KEY" in wrong[1].fix
    assert "App Server has no archive" in wrong[0].detail
