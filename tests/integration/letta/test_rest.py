"""Behaviour that is specific to the REST server."""

import asyncio

import pytest

from roomside.bridge.agent import AssistantText, Failure, ToolCall, Trust
from tests.support.letta import Reply, RestServer, create_unique_name
from tests.support.letta_bridge import ScriptedApprover, run_crashing_client, send_text, wait_until

SEARCH_NEEDS_APPROVAL = [{"type": "requires_approval", "tool_name": "conversation_search"}]
SEARCH_REPLY = Reply(calls=[RestServer.read_only_call])
BLOCKING_TOOL_SOURCE = '''
def {name}(directory: str) -> str:
    """Append a line to `started`, then wait until `resume` exists.

    Args:
        directory: The directory of both files.
    """
    import os, time
    with open(directory + "/started", "a") as file:
        file.write("line\\n")
    while not os.path.exists(directory + "/resume"):
        time.sleep(0.02)
    return "done"
'''


@pytest.fixture
def server(letta):
    return letta


@pytest.fixture
def blocking_agent(server, tmp_path):
    """An agent whose first reply calls a tool that blocks until `tmp_path / "resume"` exists."""
    source = BLOCKING_TOOL_SOURCE.format(name=create_unique_name("block"))
    tool = server.client.tools.create(source_code=source).name
    agent = server.create_agent(tools=[tool])
    agent.script.queue_replies(Reply(calls=[(tool, {"directory": str(tmp_path)})]))
    yield agent, tool
    (tmp_path / "resume").touch()


def count_requests(proxy, suffix):
    return sum(line.startswith("POST") and line.endswith(suffix) for line in proxy.requests)


async def get_trust_by_tool(conversation):
    return {tool.name: tool.trust for tool in await conversation.prepare_turn()}


@pytest.mark.parametrize(("name", "streaming"), [(None, False), ("kitchen", True), ("kitchen", False)])
async def test_confirmed_call_leaves_agent_configuration_identical(
    server, writer, open_conversation, name, streaming
):
    def get_configuration():
        state = server.client.agents.retrieve(writer.agent.id).to_dict(warnings=False)
        state["tools"].sort(key=lambda tool: tool["name"])
        return {
            key: state.get(key) for key in ("system", "tools", "tool_rules", "tags", "llm_config", "blocks")
        }

    configuration, script = get_configuration(), writer.agent.script
    conversation = await open_conversation(writer.agent, name, streaming=streaming)
    await conversation.prepare_turn()
    script.queue_replies(SEARCH_REPLY, *[Reply(calls=[writer.create_call()])] * 2, "Over.")
    turn = await send_text(conversation, "write", notes=["Be brief."], approve=ScriptedApprover(False, True))
    assert (turn.answer, turn.outcomes) == ("Over.", ["succeeded", "denied", "succeeded"])
    assert writer.count_lines() == 1
    assert get_configuration() == configuration


async def test_model_sees_same_tool_schema_in_voice_and_text_turns(writer, open_conversation):
    await send_text(await open_conversation(writer.agent), "spoken")
    await asyncio.to_thread(writer.agent.send_text, "typed")
    spoken, typed = (
        {
            function["name"]: (function["description"], function["parameters"]["properties"])
            for function in (tool["function"] for tool in request.body["tools"])
        }
        for request in writer.agent.script.requests
    )
    assert spoken == typed


async def test_tool_attached_since_previous_turn_is_intercepted(server, agent, open_conversation, tmp_path):
    conversation = await open_conversation(agent)
    await conversation.prepare_turn()
    await send_text(conversation, "hello")
    tool = server.create_file_tool()
    server.client.agents.tools.attach(server.client.tools.list(name=tool).items[0].id, agent_id=agent.id)
    agent.script.queue_replies(
        Reply(calls=[(tool, {"path": str(tmp_path / "out"), "text": "line"})]), "Over."
    )
    assert (await send_text(conversation, "write")).outcomes == ["denied"]
    assert not (tmp_path / "out").exists()


async def test_approved_tool_runs_once_across_sigkill(blocking_agent, open_conversation, store, tmp_path):
    agent, _ = blocking_agent
    async with run_crashing_client(agent.settings, store, "work", approves=True):
        await wait_until((tmp_path / "started").exists)
    turn = send_text(await open_conversation(agent), "next", approve=ScriptedApprover(True))
    await wait_until(lambda: turn.events)
    (tmp_path / "resume").touch()
    assert (await turn).answer == "You said: next"
    assert (tmp_path / "started").read_text() == "line\n"


async def test_tools_are_classified_on_each_prepare(server, create_backend):
    marked, trusted, other = (
        server.create_file_tool(requires_approval=flag) for flag in (True, False, False)
    )
    agent = server.create_agent(tools=[marked, trusted, other, "web_search", "run_code"])
    backend = await create_backend(agent, trusted_tools=[trusted])
    conversation = backend.get_conversation(agent.name)
    assert await get_trust_by_tool(conversation) == {
        **dict.fromkeys(
            ["conversation_search", "memory_insert", "memory_replace", "web_search"], Trust.BUILT_IN
        ),
        **dict.fromkeys([other, "run_code"], Trust.INTERCEPTED),
        marked: Trust.NEEDS_APPROVAL,
        trusted: Trust.TRUSTED,
    }
    await backend.require_approval(agent.name, other)
    server.client.agents.tools.update_approval(marked, agent_id=agent.id, body_requires_approval=False)
    trust_by_tool = await get_trust_by_tool(conversation)
    assert (trust_by_tool[other], trust_by_tool[marked]) == (Trust.NEEDS_APPROVAL, Trust.INTERCEPTED)


@pytest.mark.parametrize(
    "options",
    [
        {"agent_type": "memgpt_v2_agent"},
        {"tool_rules": [{"type": "run_first", "tool_name": "conversation_search"}]},
        {"message_buffer_autoclear": True},
    ],
    ids=["memgpt_v2_agent", "run_first", "autoclear"],
)
async def test_agent_that_cannot_be_intercepted_needs_read_back(server, open_conversation, options):
    tool = server.create_file_tool()
    conversation = await open_conversation(server.create_agent(tools=[tool], **options))
    assert (await get_trust_by_tool(conversation))[tool] is Trust.UNGUARDED


async def test_older_server_needs_read_back(writer, open_conversation, proxy):
    proxy.transform_response = lambda data, request: data.replace(
        b'"version":"0.16.8"', b'"version":"0.12.1"'
    )
    conversation = await open_conversation(writer.agent, url=proxy.url)
    assert (await get_trust_by_tool(conversation))[writer.tool] is Trust.UNGUARDED


@pytest.mark.parametrize("streaming", [True, False])
async def test_send_message_is_text_and_not_a_tool_call(server, open_conversation, streaming):
    agent = server.create_agent(agent_type="memgpt_v2_agent")
    text = 'She said "déjà vu",\nand then she left the room.'
    agent.script.queue_replies(Reply(calls=[("send_message", {"thinking": "A secret.", "message": text})]))
    turn = await send_text(await open_conversation(agent, streaming=streaming), "hello")
    assert (turn.answer, turn.get_events(ToolCall), turn.failure, turn.outcomes) == (text, [], None, [])


@pytest.mark.parametrize("is_prepared", [True, False])
async def test_named_conversation_sees_edited_memory_block(server, open_conversation, is_prepared):
    agent = server.create_agent(memory={"human": "Name: Sam"})
    conversation = await open_conversation(agent, "kitchen")
    await conversation.prepare_turn()
    await send_text(conversation, "hello")
    server.client.agents.blocks.update("human", agent_id=agent.id, value="Name: Alex")
    if is_prepared:
        await conversation.prepare_turn()
    await send_text(conversation, "who am I")
    assert "Name: Alex" in agent.script.requests[-1].system_prompt


async def test_deleted_conversation_or_recreated_agent_is_resolved_again(server, agent, open_conversation):
    conversation = await open_conversation(agent, "kitchen")
    await send_text(conversation, "hello")
    server.client.conversations.delete(server.client.conversations.list(agent_id=agent.id)[0].id)
    assert (await send_text(conversation, "again")).answer == "You said: again"
    server.delete_agent(agent.id)
    recreated_agent = server.create_agent(agent.name)
    assert (await send_text(conversation, "once more")).answer == "You said: once more"
    assert len(recreated_agent.script.requests) == 1


@pytest.mark.parametrize("disconnects", [False, True])
async def test_next_turn_waits_for_cancelled_runs_tool(
    blocking_agent, open_conversation, proxy, tmp_path, disconnects
):
    agent, tool = blocking_agent
    conversation = await open_conversation(agent, url=proxy.url, quiet_seconds=0.2, trusted_tools=[tool])
    first = send_text(conversation, "work")
    await wait_until((tmp_path / "started").exists)
    if disconnects:
        proxy.close_connections()
    first.turn.cancel()
    second = send_text(conversation, "next")
    await wait_until(lambda: count_requests(proxy, "/cancel"))
    request_count = len(proxy.requests)
    await wait_until(lambda: len(proxy.requests) > request_count + 5)
    assert count_requests(proxy, "/messages") == 1
    (tmp_path / "resume").touch()
    assert ((await first).finished.cancelled, (await second).answer) == (True, "You said: next")
    assert first.outcomes == ["unknown" if disconnects else "succeeded"]
    assert agent.script.requests[-1].user_texts == ["work", "next"]


async def test_without_streaming_tool_call_is_reported_while_it_runs(
    blocking_agent, open_conversation, tmp_path
):
    agent, tool = blocking_agent
    agent.script.queue_replies("Finished.")
    turn = send_text(await open_conversation(agent, streaming=False, trusted_tools=[tool]), "work")
    await wait_until((tmp_path / "started").exists)
    assert turn.get_events(ToolCall) == [ToolCall(1, tool)]
    (tmp_path / "resume").touch()
    assert ((await turn).answer, turn.outcomes) == ("Finished.", ["succeeded"])


async def test_text_clients_approval_is_never_answered(server, open_conversation):
    agent = server.create_agent(tool_rules=SEARCH_NEEDS_APPROVAL)
    default, kitchen = await open_conversation(agent), await open_conversation(agent, "kitchen")
    await send_text(default, "hello")
    agent.script.queue_replies(SEARCH_REPLY, Reply("word " * 20, token_interval_seconds=0.05))
    await asyncio.to_thread(agent.send_text, "typed")
    for _ in range(2):
        finished = (await send_text(default, "spoken")).finished
        assert (finished.failure, finished.is_stored) == (Failure.BUSY, False)
        assert "another client is waiting for an approval" in finished.detail
    # Letta denies it when any run of the agent is cancelled, even in another conversation.
    interrupted = send_text(kitchen, "talk")
    await wait_until(lambda: interrupted.get_events(AssistantText))
    interrupted.turn.cancel()
    await interrupted
    assert server.client.agents.retrieve(agent.id, include=["agent.pending_approval"]).pending_approval


async def test_maintenance_denies_orphaned_question(server, create_backend, start_maintenance, store):
    agent = server.create_agent(tool_rules=SEARCH_NEEDS_APPROVAL)
    agent.script.queue_replies(SEARCH_REPLY)
    async with run_crashing_client(agent.settings, store, "search") as wait_for_event:
        await wait_for_event("question")
    start_maintenance(await create_backend(agent))
    while (await asyncio.to_thread(server.list_messages, agent.id))[-1][
        "message_type"
    ] != "tool_return_message":
        await asyncio.sleep(0.1)
    assert len(agent.script.requests) == 1
    assert await asyncio.to_thread(agent.send_text, "typed") == "You said: typed"


@pytest.mark.parametrize("name", [None, "kitchen"])
async def test_without_streaming_turn_can_be_cancelled(
    server, agent, open_conversation, proxy, resume_event, name
):
    agent.script.queue_replies(
        Reply("Looking.", calls=SEARCH_REPLY.calls, resume_event=resume_event), "Found it."
    )
    conversation = await open_conversation(agent, name, url=proxy.url, streaming=False)
    first = send_text(conversation, "search")
    await wait_until(lambda: agent.script.requests)
    first.turn.cancel()
    await wait_until(lambda: count_requests(proxy, "/cancel"))
    await wait_until(lambda: server.client.runs.list(agent_id=agent.id).items[0].status == "cancelled")
    resume_event.set()
    assert ((await first).finished.cancelled, first.finished.is_stored) == (True, True)
    assert first.outcomes == ["succeeded"]
    assert (await send_text(conversation, "well?")).answer == "Found it."
    assert [request.user_texts for request in agent.script.requests] == [["search"], ["search", "well?"]]
    assert (await send_text(await open_conversation(agent, name), "from another process")).failure is None


async def test_url_may_end_in_v1(agent, open_conversation):
    conversation = await open_conversation(agent, url=f"{agent.server.url}/v1/")
    assert (await send_text(conversation, "hello")).answer == "You said: hello"


async def test_sdk_environment_variables_are_ignored(agent, open_conversation, proxy, monkeypatch):
    monkeypatch.setenv("LETTA_API_KEY", agent.server.token)
    monkeypatch.setenv("LETTA_BASE_URL", proxy.url)
    for settings, failure in (({"token": None}, Failure.UNAUTHORISED), ({"url": None}, Failure.OFFLINE)):
        assert (await send_text(await open_conversation(agent, **settings), "hello")).failure is failure
    assert proxy.requests == []
