"""Behaviour that is specific to the App Server."""

import asyncio
import json
import random
from pathlib import Path

import pytest

from roomside.bridge.agent import AssistantText, Failure, PendingToolCall, Phase, Request, Status, Trust
from roomside.bridge.letta.app_server.connection import Connection
from roomside.bridge.letta.app_server.runtime import Runtime
from roomside.bridge.letta.settings import LettaSettings
from tests.support.letta import Reply
from tests.support.letta_bridge import LONG_TIMEOUTS, EventRecorder, ScriptedApprover, send_text, wait_until

FAULT_COUNT = 15
NOTE = "---\nname: note\ndescription: A note\n---\nText\n"


@pytest.fixture(params=["letta_app", "letta_app_npm"], ids=["pypi", "npm"])
def server(request):
    return request.getfixturevalue(request.param)


def create_write_reply(path):
    return Reply(calls=[("Write", {"file_path": str(path), "content": NOTE})])


def create_patch_reply(*paths):
    added_lines = "".join(f"+{line}\n" for line in NOTE.splitlines())
    hunks = "".join(f"*** Add File: {path}\n{added_lines}" for path in paths)
    return Reply(calls=[("ApplyPatch", {"input": f"*** Begin Patch\n{hunks}*** End Patch"})])


def get_memory_directory(agent):
    return Path(agent.server.get_device_status(agent.id)["memory_directory"])


async def wait_for_frame(frames, predicate):
    return await asyncio.to_thread(lambda: next(filter(predicate, frames)))


def is_assistant_text(frame):
    return frame.get("delta", {}).get("message_type") == "assistant_message"


def record_server_turns(backend, approver):
    """Attach to each server turn, and return a list that receives (ServerTurn, EventRecorder) pairs."""
    turns = []
    backend.set_server_turn_handler(
        lambda turn: turns.append(
            (turn, EventRecorder(turn.attach_request(Request(9, "", approve=approver))))
        )
    )
    return turns


@pytest.mark.parametrize("mode", ["unrestricted", "standard"])
async def test_voice_turn_asks_in_any_mode_and_restores_it(server, agent, open_conversation, tmp_path, mode):
    conversation = await open_conversation(agent)
    await send_text(conversation, "hello")
    with server.open_socket() as socket:
        server.send_request("runtime_start", socket, agent_id=agent.id, conversation_id="default", mode=mode)
        agent.script.queue_replies(create_write_reply(tmp_path / "out"), "Not allowed.")
        assert (await send_text(conversation, "write")).answer == "Not allowed."
    assert not (tmp_path / "out").exists()
    assert server.get_device_status(agent.id)["current_permission_mode"] == mode


async def test_only_memory_access_and_trusted_tools_need_no_approval(agent, open_conversation, tmp_path):
    approver, note_path = ScriptedApprover(False, False), get_memory_directory(agent) / "note.md"
    (tmp_path / "secret").write_text("hunter2")
    calls = [("Read", {"file_path": str(path)}) for path in (note_path, tmp_path / "secret")]
    calls.append(("Wake", {"action": "list"}))
    agent.script.queue_replies(
        create_write_reply(note_path), *(Reply(calls=[call]) for call in calls), "Done."
    )
    turn = await send_text(await open_conversation(agent), "remember", approve=approver)
    assert turn.outcomes == ["succeeded", "succeeded", "denied", "denied"]
    assert approver.questions == [[PendingToolCall(*call)] for call in calls[1:]]
    assert "hunter2" not in json.dumps(agent.script.requests[-1].body)
    agent.script.queue_replies(create_write_reply(tmp_path / "out"), "Done.")
    await send_text(await open_conversation(agent, trusted_tools=["Write"]), "write")
    assert (tmp_path / "out").exists()


async def test_patch_needs_no_approval_only_if_every_path_is_memory(
    server, agent, open_conversation, tmp_path
):
    runtime = {"agent_id": agent.id, "conversation_id": "default"}
    server.send_request("update_toolset", runtime=runtime, toolset_preference="codex")
    approver, memory_directory = ScriptedApprover(False), get_memory_directory(agent)
    paths = [
        memory_directory / "a.md",
        memory_directory / "b.md",
        memory_directory / "c.md",
        tmp_path / "d.md",
    ]
    agent.script.queue_replies(create_patch_reply(*paths[:2]), create_patch_reply(*paths[2:]), "Done.")
    turn = await send_text(await open_conversation(agent), "remember", approve=approver)
    assert (turn.outcomes, len(approver.questions)) == (["succeeded", "denied"], 1)
    assert [path.exists() for path in paths] == [True, True, False, False]


async def test_tool_with_saved_allow_rule_needs_read_back(server, writer, open_conversation, tmp_path):
    agent, settings_path = writer.agent, tmp_path / ".letta/settings.local.json"
    server.send_request("runtime_start", agent_id=agent.id, conversation_id="default", cwd=str(tmp_path))
    settings_path.parent.mkdir()
    settings_path.write_text(json.dumps({"permissions": {"allow": ["Bash(echo:*)"]}}))
    conversation = await open_conversation(agent)
    for tools in await asyncio.gather(*(conversation.prepare_turn() for _ in range(4))):
        assert {tool.name: tool.trust for tool in tools}["Bash"] is Trust.UNGUARDED

    settings_path.write_text(json.dumps({"permissions": {"allow": ["Bash(echo:*)"], "alwaysAsk": ["Bash"]}}))
    agent.script.queue_replies(Reply(calls=[writer.create_call()]), "Over.")
    assert ((await send_text(conversation, "write")).outcomes, writer.count_lines()) == (["denied"], 0)
    assert {tool.name: tool.trust for tool in await conversation.prepare_turn()}[
        "Bash"
    ] is Trust.NEEDS_APPROVAL


async def test_server_turn_is_streamed_and_its_call_is_confirmed(server, writer, create_backend):
    agent, call = writer.agent, writer.create_call()
    backend, approver = await create_backend(agent), ScriptedApprover(True)
    turns, conversation = record_server_turns(backend, approver), backend.get_conversation(agent.name.upper())
    server.send_request("runtime_start", agent_id=agent.id, conversation_id="default", mode="standard")
    await send_text(conversation, "hello")
    await asyncio.to_thread(agent.send_text, "typed")
    assert turns == []
    agent.script.queue_replies(Reply(calls=[call]), "The tea is ready.")
    await asyncio.to_thread(server.trigger_schedule, agent.id)
    await wait_until(lambda: turns)
    ((server_turn, recorder),) = turns
    assert (server_turn.agent, server_turn.conversation) == (agent.name.upper(), None)
    assert ((await recorder).answer, recorder.failure) == ("The tea is ready.", None)
    assert (approver.questions, writer.count_lines()) == ([[PendingToolCall(*call)]], 1)
    assert (await send_text(conversation, "thanks")).answer == "You said: thanks"
    assert len(turns) == 1


async def test_unattached_server_turn_is_denied_before_voice_turn_times_out(server, writer, create_backend):
    agent, server_turns = writer.agent, []
    backend = await create_backend(agent, busy_timeout_seconds=1)
    backend.set_server_turn_handler(server_turns.append)
    conversation = backend.get_conversation(agent.name)
    server.send_request("runtime_start", agent_id=agent.id, conversation_id="default", mode="standard")
    await conversation.prepare_turn()
    agent.script.queue_replies(Reply(calls=[writer.create_call()]), "Not allowed.")
    await asyncio.to_thread(server.trigger_schedule, agent.id)
    await wait_until(lambda: server_turns)
    assert (await send_text(conversation, "hello")).answer == "You said: hello"
    assert writer.count_lines() == 0


async def test_server_turn_question_from_before_restart_is_asked(
    server, writer, create_backend, start_maintenance
):
    agent, first_approver = writer.agent, ScriptedApprover()
    backend = await create_backend(agent)
    record_server_turns(backend, first_approver)
    server.send_request("runtime_start", agent_id=agent.id, conversation_id="default", mode="standard")
    await backend.get_conversation(agent.name).prepare_turn()
    agent.script.queue_replies(Reply(calls=[writer.create_call()]), "Written.")
    with server.open_socket() as socket:  # Another client keeps the server's turn alive.
        server.send_request("runtime_start", socket, agent_id=agent.id, conversation_id="default")
        await asyncio.to_thread(server.trigger_schedule, agent.id)
        await wait_until(lambda: first_approver.questions)
        await backend.close()
        restarted = await create_backend(agent)
        turns = record_server_turns(restarted, ScriptedApprover(True))
        start_maintenance(restarted)
        await wait_until(lambda: turns)
        assert ((await turns[0][1]).answer, writer.count_lines()) == ("Written.", 1)
    assert turns[0][0].agent == agent.name


async def test_aborting_an_active_turn_leaves_no_placeholder_queued(server, agent, resume_event):
    agent.script.queue_replies(Reply("One two three.", resume_event=resume_event, pause_after_tokens=1))
    connection = Connection(LettaSettings(**LONG_TIMEOUTS | agent.settings))
    with server.start_text_turn(agent.id, "count") as frames:
        await wait_for_frame(frames, is_assistant_text)
        runtime = Runtime(connection, agent.id, "default")
        await runtime.abort_orphaned_run()
        await runtime.refresh_state()
        await connection.close()
    assert runtime.queued_items == []


@pytest.mark.parametrize(
    ("server", "has_message_id"),
    [("letta_app", True), ("letta_app", False), ("letta_app_npm", True)],  # The npm release requires an id.
    indirect=["server"],
)
async def test_text_clients_question_is_never_answered(
    server, agent, create_backend, tmp_path, has_message_id
):
    backend = await create_backend(agent)
    server_turns = record_server_turns(backend, ScriptedApprover(True))
    agent.script.queue_replies(create_write_reply(tmp_path / "out"))
    with server.start_text_turn(agent.id, "write", has_message_id=has_message_id) as frames:
        await wait_for_frame(frames, lambda frame: frame["type"] == "control_request")
        finished = (await send_text(backend.get_conversation(agent.name), "spoken")).finished
        assert (finished.failure, len(agent.script.requests), server_turns) == (Failure.BUSY, 1, [])
        assert "Write" in finished.detail
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("is_same_agent", [True, False])
async def test_run_orphaned_by_text_client_is_aborted(server, agent, open_conversation, is_same_agent):
    typed_agent = agent if is_same_agent else server.create_agent()
    typed_agent.script.queue_replies(Reply("word " * 100, token_interval_seconds=0.05))
    with server.start_text_turn(typed_agent.id, "typed") as frames:
        await wait_for_frame(frames, is_assistant_text)
    assert (await send_text(await open_conversation(agent), "spoken")).answer == "You said: spoken"
    assert [text.splitlines()[-1] for role, text in agent.get_history() if role == "user"].count(
        "spoken"
    ) == 1


async def test_default_conversations_of_two_agents_both_answer(server, agent, create_backend, resume_event):
    other_agent, backend = server.create_agent(), await create_backend(agent)
    agent.script.queue_replies(Reply("One two.", resume_event=resume_event, pause_after_tokens=1))
    first = send_text(backend.get_conversation(agent.name), "count")
    await wait_until(lambda: first.get_events(AssistantText))
    second = send_text(backend.get_conversation(other_agent.name), "hello")
    await wait_until(lambda: Status(1, Phase.WAITING) in second.events or second.finished)
    resume_event.set()
    assert ((await first).answer, (await second).answer) == ("One two.", "You said: hello")
    assert len(other_agent.script.requests) == 1


async def test_random_cancels_and_disconnects_never_block_conversation(
    server, agent, open_conversation, proxy
):
    rng, conversation = random.Random(FAULT_COUNT), await open_conversation(agent, url=proxy.url)
    tool_reply, answer = (
        Reply("Looking.", calls=[server.read_only_call]),
        Reply("a b c", token_interval_seconds=0.01),
    )
    agent.script.default_reply = lambda request: answer if request.tool_results else tool_reply
    resend_texts = []
    for index in range(FAULT_COUNT):
        turn = send_text(conversation, f"<{index}>", resend_texts=resend_texts)
        await wait_until(lambda: len(turn.events) >= rng.randint(1, 8) or turn.finished)  # noqa: B023
        await asyncio.sleep(rng.uniform(0, 0.05))
        proxy.close_connections() if rng.random() < 0.3 else turn.turn.cancel()
        assert (await turn).failure in (None, Failure.OFFLINE), turn.finished
        resend_texts = [] if turn.finished.is_stored else [*resend_texts, f"<{index}>"]
    assert (await send_text(conversation, "last")).answer == "a b c"
    assert await asyncio.to_thread(agent.send_text, "typed") == "Looking.a b c"
    stored_text = "".join(text for role, text in agent.get_history() if role == "user")
    assert max(stored_text.count(f"<{index}>") for index in range(FAULT_COUNT)) == 1
