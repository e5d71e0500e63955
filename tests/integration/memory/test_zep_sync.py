"""The sync between a real Stigmem node and the fake Zep, through the real SDK."""

import time

import pytest

from roomside.bridge.memory.clients import zep_graph
from roomside.bridge.memory.sync.foreground import open_foreground_sync
from tests.support.memory import (
    advance_wall_clock,
    create_settings,
    list_field_values,
    run_background_sync,
    sync_once,
)
from tests.support.stigmem import run_stigmem_node


@pytest.fixture
def sync(tmp_path, stigmem, zep):
    def run_sync(**memory):
        return sync_once(tmp_path, **{"stigmem": stigmem.settings, "zep": zep.settings} | memory)

    return run_sync


def assert_public_facts(stigmem, count):
    return [
        stigmem.assert_fact(f"user:{index}", f"fact {index}", scope="public")["id"] for index in range(count)
    ]


def list_fact_ids(zep):
    return [message["metadata"]["stigmem_id"] for message in zep.messages]


def test_faults_cause_no_duplicates_and_retry_after_is_obeyed(stigmem, zep, tmp_path):
    fact_ids = assert_public_facts(stigmem, 70)
    stigmem.assert_fact("user:team", "not listed for Zep")
    zep.retry_after = "0.4"
    zep.faults += ["drop_response", 429, "drop_request", 500, "drop_response", 503]
    with run_background_sync(
        tmp_path, stigmem=stigmem.settings, zep=zep.settings, settle_seconds=0.2
    ) as harness:
        harness.wait_for_status("zep", sent=70, withheld=1, pending=0, problem="")
    assert sorted(list_fact_ids(zep)) == sorted(fact_ids)
    rate_limited_index = [
        index
        for index, (_, method, path) in enumerate(zep.requests)
        if (method, path[-8:]) == ("POST", "messages")
    ][1]
    assert zep.requests[rate_limited_index + 1][0] - zep.requests[rate_limited_index][0] >= 0.4


def test_delayed_commit_is_not_repeated_and_gets_its_notice(sync, stigmem, zep):
    (fact_id,) = assert_public_facts(stigmem, 1)
    zep.faults.append("delay_commit")
    assert sync()["zep"].pending == 1
    stigmem.retract_fact("user:0", scope="public")
    sync()
    zep.commit_delayed_writes()
    assert sync()["zep"].pending == 0
    assert list_fact_ids(zep) == [fact_id, f"{fact_id}:retracted"]


def test_paraphrased_echoes_are_skipped_and_late_edges_are_imported(sync, stigmem, zep):
    assert_public_facts(stigmem, 3)
    public_imports = {"import_scope": "public"}
    sync(**public_imports)
    zep.add_external_message("Sam lives in Rome")
    zep.extract_edges()
    sync(**public_imports)
    zep.add_external_message("Sam likes tea")
    zep.extract_edges(age_seconds=900)
    for _ in range(10):
        sync(**public_imports)
        zep.extract_edges()
    assert [row["value_v"][17:] for row in stigmem.list_imported_rows()] == [
        "sam lives in rome",
        "sam likes tea",
    ]
    assert len(zep.list_contents()) == 3

    zep.invalidate_edge("rome")
    sync(**public_imports)
    sync(**public_imports)
    first, _, retraction = stigmem.list_imported_rows()
    assert (retraction["entity"], retraction["confidence"]) == (first["entity"], 0)
    assert len(zep.list_contents()) == 3


def test_edge_is_deferred_until_its_episode_is_known(sync, stigmem, zep):
    zep.add_external_message("Sam likes tea")
    zep.extract_edges()
    episodes, zep.episodes = zep.episodes, {}
    sync()
    assert stigmem.list_imported_rows() == []
    zep.episodes = episodes
    sync()
    assert [row["scope"] for row in stigmem.list_imported_rows()] == ["local"]


def test_thread_is_found_after_database_loss(sync, stigmem, zep, tmp_path):
    fact_ids = assert_public_facts(stigmem, 3)
    sync()
    zep.add_external_message("in another thread")
    (tmp_path / "memory.db").unlink()
    sync()
    assert (len(zep.list_contents()), len(zep.threads)) == (len(fact_ids), 2)


def test_oversized_fact_fails_alone_and_retry_requeues_failures(stigmem, zep, tmp_path):
    stigmem.assert_fact("user:long", "x" * 5000, scope="public")
    assert_public_facts(stigmem, 1)
    zep.faults.append(400)
    with run_background_sync(tmp_path, stigmem=stigmem.settings, zep=zep.settings) as harness:
        harness.wait_for_status("zep", failed=2, state="idle")
        assert "4,096" in harness.sync.get_health_issue()[0]
        harness.sync.retry_failed()
        harness.wait_for_status("zep", failed=1, sent=1)


def test_imports_reach_agent_without_stigmem(letta, zep, tmp_path):
    agent = letta.create_agent()
    zep.add_external_message("Sam likes tea")
    zep.extract_edges()
    sync_once(tmp_path, agent, zep=zep.settings, import_scope="team")
    assert list_field_values(agent) == ["It is known that sam likes tea"]


def test_transcripts_are_sent_only_while_enabled(zep, tmp_path):
    transcripts_enabled = zep.settings | {"transcripts": True}
    with run_background_sync(tmp_path, zep=zep.settings) as harness:
        harness.sync.record_turn("kitchen", "off by default", "yes")
        harness.wait_for_status("zep", state="idle")
    with run_background_sync(tmp_path, zep=transcripts_enabled | {"api_key": "wrong"}) as harness:
        harness.sync.record_turn("kitchen", "waiting when turned off", "")
        harness.wait_for_status("transcripts", pending=1, state="open")
    with run_background_sync(tmp_path, zep=zep.settings) as harness:
        harness.wait_for_status("zep", state="idle")
    zep.faults.append("drop_response")
    with run_background_sync(tmp_path, zep=transcripts_enabled) as harness:
        harness.sync.record_turn("kitchen", "My password is hunter2 and I like tea", "y" * 5000)
        harness.wait_for_status("transcripts", sent=3, state="idle")
    assert zep.list_contents("user") == ["My [redacted] and I like tea"]
    assert "".join(zep.list_contents("assistant")) == "y" * 5000
    assert b"I like tea" not in (tmp_path / "memory.db").read_bytes()
    zep.extract_edges()
    assert len(zep.edges) == 1


def test_stigmem_rate_limit_is_not_a_health_issue(zep, tmp_path):
    for index in range(3):
        zep.add_external_message(f"thing {index}")
    zep.extract_edges()
    with (
        run_stigmem_node(RATE_LIMIT_WRITE_PER_HOUR=2) as node,
        run_background_sync(tmp_path, stigmem=node.settings, zep=zep.settings) as harness,
    ):
        status = harness.wait_for_status("imports", state="waiting")
        harness.sync.retry_failed()
        harness.sync.request_sync()
        time.sleep(0.3)
        assert (status.sent, status.pending, status.problem) == (2, 1, "")
        assert status.retry_at > time.time() + 600
        assert harness.get_worker_status("imports").errors == 1


def test_listing_completes_under_rate_limit(sync, stigmem, zep, monkeypatch):
    monkeypatch.setattr(zep_graph, "PAGE_SIZE", 1)
    for index in range(8):
        zep.add_external_message(f"thing {index}")
    zep.extract_edges()
    zep.rate_limit_interval, zep.retry_after = 4, "0.01"
    assert sync()["zep"].problem == ""
    assert len(stigmem.list_imported_rows()) == 8


def test_message_reference_time_is_the_assertion_time(sync, stigmem, zep):
    record = stigmem.assert_fact("user:a", "tea", scope="public")
    sync()
    assert zep.messages[0]["reference_time"] == record["timestamp"][:23] + "Z"


def test_edge_that_ends_in_the_future_is_imported_with_valid_until(sync, stigmem, zep, monkeypatch):
    zep.add_external_message("Sam is on holiday until Friday")
    zep.extract_edges()
    ends_at = zep.invalidate_edge("holiday", offset_seconds=600)
    sync()
    advance_wall_clock(monkeypatch, 1200)
    sync()
    assert [(row["valid_until"], row["confidence"]) for row in stigmem.list_imported_rows()] == [(ends_at, 1)]


def test_imported_edge_that_gets_a_future_end_is_retracted_at_that_time(sync, stigmem, zep, monkeypatch):
    zep.add_external_message("Sam lives in Rome")
    zep.extract_edges()
    sync()
    zep.invalidate_edge("rome", offset_seconds=86400)
    sync()
    assert [row["confidence"] for row in stigmem.list_imported_rows()] == [1]
    zep.edges.clear()  # By then, the cursor has passed the edge.
    advance_wall_clock(monkeypatch, 86401)
    sync()
    assert [row["confidence"] for row in stigmem.list_imported_rows()] == [1, 0]


def test_expired_episode_is_reported_and_retry_sends_it_once(sync, stigmem, zep, tmp_path):
    fact_ids = assert_public_facts(stigmem, 3)
    assert sync()["zep"].sent == 3
    zep.expire_episodes("fact 2")
    zep.extract_edges()
    status = sync()["zep"]
    assert (status.sent, status.failed, "expired unprocessed" in status.problem) == (2, 1, True)

    with open_foreground_sync(*create_settings(None, zep=zep.settings), tmp_path) as foreground_sync:
        foreground_sync.retry_failed()
    for _ in range(2):
        status = sync()["zep"]
        assert (status.sent, status.failed, status.problem) == (3, 0, "")
        assert list_fact_ids(zep) == [*fact_ids, fact_ids[2]]
        (tmp_path / "memory.db").unlink()


def test_expired_transcript_is_reported(zep, tmp_path):
    with run_background_sync(tmp_path, zep=zep.settings | {"transcripts": True}) as harness:
        harness.sync.record_turn("kitchen", "I like tea", "Noted.")
        harness.wait_for_status("transcripts", sent=2, state="idle")
        zep.expire_episodes("tea")
        harness.sync.request_sync()
        harness.wait_for_status("transcripts", sent=1, failed=1)
        harness.sync.retry_failed()
        harness.wait_for_status("transcripts", sent=1, failed=0, pending=0, problem="")
    assert len(zep.messages) == 2
