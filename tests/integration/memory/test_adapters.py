import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
import time
import uuid
from pathlib import Path

import pytest

from roomside.bridge import StigmemLettaAdapter, StigmemZepAdapter, StoreError
from tests.support.letta_proxy import Proxy
from tests.support.memory import insert_passage, list_passages, list_write_requests, make_fact_record
from tests.support.processes import find_free_port, run_command
from tests.support.stigmem import get_bin_directory
from tests.support.tools import require_program, wait_until

LIVE_KEY = os.environ.get("ROOMSIDE_TEST_ZEP_API_KEY")
LIVE_URL = os.environ.get("ROOMSIDE_TEST_ZEP_BASE_URL")


def test_constructing_adapters_imports_no_sdk():
    script = (
        "import sys, roomside.bridge; assert 'pydantic' not in sys.modules\n"
        "from roomside.bridge.memory import StigmemLettaAdapter as L, StigmemZepAdapter as Z\n"
        "L.from_env(), Z.from_env(); print({'letta_client', 'zep_cloud'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_letta_round_trip_and_import(letta, stigmem, monkeypatch):
    agent = letta.create_agent(memory={"human": "Name: Sam"})
    values = ["cook", " two\nlines\u2028entity:user:bob\0", "C:\\dir 100%_", 3.5, True, None, "naïve 日本語"]
    facts = [
        make_fact_record(index, value=value, entity=f"user:a\\b%{index}")
        for index, value in enumerate(values)
    ]
    with Proxy(letta.url) as proxy:
        variables = {"LETTA_URL": proxy.url, "LETTA_TOKEN": letta.token, "STIGMEM_URL": stigmem.url}
        variables |= {"STIGMEM_API_KEY": stigmem.key, "STIGMEM_SOURCE_ENTITY": "agent:roomside"}
        for name, text in variables.items():
            monkeypatch.setenv(name, text)
        with StigmemLettaAdapter.from_env() as adapter:
            assert adapter.push_to_letta(facts[0], agent_id=agent.id).outcome == "stored"
            results = adapter.batch_push_to_letta([*facts, {"entity": "x"}, facts[1]], agent_id=agent.name)
            assert [item.outcome for item in results] == ["present", *["stored"] * 6, "refused", "present"]
            assert {item.outcome for item in adapter.batch_push_to_letta(facts, agent_id=agent.id)} == {
                "present"
            }
            insert_passage(agent, "[stigmem] hello")

            tagged = sorted(
                adapter.pull_from_letta(agent.id, "public", stigmem_only=True),
                key=lambda record: record["id"],
            )
            assert [record["value"].get("v") for record in tagged] == values
            assert tagged[0] == facts[0] | {"value": {"type": "string", "v": "cook"}, "contradicted": False}
            native = adapter.pull_from_letta(agent.id, scope="public")[-1]
            assert (native["relation"], native["scope"]) == ("letta:archival_memory", "public")
            assert native["value"] == {"type": "text", "v": "[stigmem] hello"}
            assert len(adapter.pull_from_letta(agent.id, "public", limit=2)) == 2

            first, second = (adapter.import_to_stigmem(agent.id) for _ in range(2))
            assert first[0]["id"] == second[0]["id"]
        assert [(row["value_v"], row["scope"]) for row in stigmem.list_imported_rows()] == [
            ("[stigmem] hello", "local")
        ]
        assert all(
            request.startswith("POST") and "/archiv" in request for request in list_write_requests(proxy)
        )


def test_bulk_push_paginates_and_reports_rejected_fact(letta):
    agent = letta.create_agent()
    facts = [make_fact_record(index) for index in range(70)]
    facts[40] = make_fact_record(40, value="many different words " * 3000)
    with StigmemLettaAdapter(letta.url, letta.token) as adapter:
        results = adapter.batch_push_to_letta(facts, agent_id=agent.id)
        assert [item.index for item in results if item.outcome != "stored"] == [40]
        assert "token limit" in results[40].error
        again = adapter.batch_push_to_letta(facts[:40] + facts[41:], agent_id=agent.id)
    assert {item.outcome for item in again} == {"present"}
    assert len(list_passages(agent)) == 69


def test_batch_push_to_agent_without_embedding_model(letta):
    model = {
        "model": "m",
        "model_endpoint_type": "openai",
        "model_endpoint": letta.model.url,
        "context_window": 32000,
    }
    agent_id = letta.client.agents.create(llm_config=model).id
    try:
        with StigmemLettaAdapter(letta.url, letta.token) as adapter:
            adapter.batch_push_to_letta([make_fact_record(index) for index in range(3)], agent_id=agent_id)
            assert [record["id"] for record in adapter.pull_from_letta(agent_id)] == ["f0", "f1", "f2"]
    finally:
        letta.client.agents.delete(agent_id)


def test_agent_name_matches_in_any_normalization_form(letta):
    agent = letta.create_agent(f"Zo\u00eb-{uuid.uuid4().hex}")
    with StigmemLettaAdapter(f"{letta.url}/v1", letta.token) as adapter:
        adapter.push_to_letta(make_fact_record(), agent_id=agent.name.replace("\u00eb", "e\u0308"))
    assert len(list_passages(agent)) == 1


def test_letta_errors_name_their_cause(letta, monkeypatch):
    monkeypatch.setenv("LETTA_API_KEY", letta.token)  # A Letta Cloud key, which is not for this server.
    for url, token, cause in [
        (letta.url, None, "401"),
        (letta.url, letta.token, "no agent named 'Nobody'"),
        (f"http://127.0.0.1:{find_free_port()}", None, "cannot be reached"),
        (f"ws://127.0.0.1:{find_free_port()}", None, "App Server has no archive"),
    ]:
        with StigmemLettaAdapter(url, token) as adapter, pytest.raises(StoreError, match=cause):
            adapter.pull_from_letta("Nobody")


def test_zep_round_trip_and_import(zep, stigmem, monkeypatch):
    variables = {"ZEP_API_KEY": zep.settings["api_key"], "ZEP_BASE_URL": zep.url, "STIGMEM_URL": stigmem.url}
    for name, text in variables.items():
        monkeypatch.setenv(name, text)
    with StigmemZepAdapter.from_env() as adapter:
        assert adapter.query_from_zep("team", "kitchen") == []
        assert not zep.users
        assert adapter.assert_to_zep(make_fact_record(1), "kitchen") == {
            "session_id": "kitchen",
            "content": "[STIGMEM] user:person-1 | memory:role: cook number 1 (scope=team, confidence=1.00)",
            "ok": True,
        }
        zep.faults.append("drop_response")
        with pytest.raises(StoreError, match="did not answer"):
            adapter.assert_to_zep(make_fact_record(2, value="two\nlines"), "kitchen")
        assert adapter.query_from_zep("team", "kitchen") == []
    with StigmemZepAdapter.from_env() as adapter:
        adapter.assert_to_zep(make_fact_record(2, value="two\nlines"), "kitchen")
        _, second = zep.messages
        assert (second["role"], second["metadata"]["escaped"]) == ("system", "value")
        assert json.loads(second["content"].partition(": ")[2].rpartition(" (")[0]) == "two\nlines"

        for text in ("Sam likes tea", "Sam lives in Rome"):
            thread = zep.add_external_message(text, "kitchen")
        zep.extract_edges()
        zep.invalidate_edge("rome")
        records = adapter.query_from_zep("company", "kitchen")
        assert len({record["id"] for record in records}) == 3
        assert {(item["scope"], item["relation"]) for item in records} == {("company", "zep:episodic_fact")}
        adapter.import_to_stigmem("kitchen")
        assert [row["value_v"] for row in stigmem.list_rows()] == ["It is known that sam likes tea"]

        ends_at = zep.invalidate_edge("tea", offset_seconds=3600)
        assert adapter.query_from_zep("company", "kitchen")[-1]["valid_until"] == ends_at

        adapter.assert_to_zep(make_fact_record(3), thread)
        assert zep.messages[-1]["thread_uuid"] == thread


def test_zep_outage_raises(zep):
    with StigmemZepAdapter("hunter2", zep.url) as adapter, pytest.raises(StoreError, match="401") as raised:
        adapter.query_from_zep("team", "kitchen")
    assert "hunter2" not in str(raised.value)


@pytest.mark.skipif(not LIVE_KEY, reason="opt-in: set ROOMSIDE_TEST_ZEP_API_KEY to test the live service")
@pytest.mark.timeout(900)
def test_live_zep():
    from zep_cloud.client import Zep

    from roomside.bridge.memory.clients.zep_graph import ZepGraph

    client, user = Zep(api_key=LIVE_KEY, base_url=LIVE_URL), f"roomside-test-{uuid.uuid4().hex}"
    fact = make_fact_record(entity="user:alice", relation="memory:lives_in", value="Alice lives in Lisbon.")
    try:
        for _ in range(2):
            with StigmemZepAdapter(LIVE_KEY, LIVE_URL) as adapter:
                adapter.assert_to_zep(fact, user)
        graph = ZepGraph(client, user)
        graph.find_thread()
        assert len(list(client.thread.list_messages(graph.thread_uuid))) == 1
        edges = wait_until(lambda: time.sleep(10) or list(graph.iterate_edges(0)), "Zep's extraction", 600)
        assert graph.find_expired_messages(None)[0] == []
        assert any("lisbon" in edge.text.lower() for edge in edges)
        assert all(
            edge.episode_uuids and all(map(graph.is_episode_from_stigmem, edge.episode_uuids))
            for edge in edges
        )
    finally:
        client.user.delete(client.user.lookup(user_id=user).uuid_)


def test_stigmem_lists_adapters_only_with_plugin_distribution(tmp_path):
    source = shutil.copytree(Path(__file__).parents[3] / "bridge/stigmem-plugin", tmp_path / "source")
    bin_directory, site = get_bin_directory(), tmp_path / "site"
    run_command(
        require_program("uv"), "pip", "install", "-p", bin_directory / "python", "--target", site, source
    )
    env = {
        "PYTHONPATH": str(site),
        "STIGMEM_PLUGIN_SIGNING_REQUIRED": "false",
        "STIGMEM_PLUGIN_UNSIGNED_ACK": "i-understand-plugins-are-unsigned",
    }
    listed = run_command(bin_directory / "stigmem", "plugins", "list", env=env, cwd=tmp_path)
    assert "roomside-letta-adapter 0.1.0" in listed
    assert "roomside-zep-adapter 0.1.0" in listed
    assert not importlib.metadata.distribution("roomside").entry_points.select(group="stigmem.plugins")
