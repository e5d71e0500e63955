"""Confirmation of tool calls, and device tools, on every supported server."""

import asyncio

import pytest

from roomside.bridge.agent import (
    ApprovalDecision,
    ClientTool,
    Failure,
    PendingToolCall,
    ToolCall,
    ToolOutcome,
    ToolResult,
    Trust,
)
from tests.support.letta import Reply
from tests.support.letta_bridge import ScriptedApprover, run_crashing_client, send_text, wait_until


async def test_tool_runs_only_after_approval_and_then_once(writer, open_conversation):
    approver, call = ScriptedApprover(False, True), writer.create_call()

    async def approve_calls(calls):
        assert writer.count_lines() == 0
        return await approver(calls)

    conversation = await open_conversation(writer.agent)
    assert (await send_text(conversation, "thanks", approve=approve_calls)).answer == "You said: thanks"
    assert approver.questions == []
    writer.agent.script.queue_replies(
        Reply("On it.", calls=[call]), "Left alone.", Reply(calls=[call]), "Done."
    )
    denied = await send_text(conversation, "write it", approve=approve_calls)
    assert (denied.answer, denied.get_events(ToolResult)) == (
        "Left alone.",
        [ToolResult(1, writer.tool, False)],
    )
    assert (denied.finished.tool_outcomes, writer.count_lines()) == ((ToolOutcome(writer.tool, "denied"),), 0)
    approved = await send_text(conversation, "do write it", approve=approve_calls)
    assert (approved.answer, approved.get_events(ToolCall)) == ("Done.", [ToolCall(1, writer.tool)])
    assert approved.get_events(ToolResult) == [ToolResult(1, writer.tool, True)]
    assert (approved.outcomes, writer.count_lines()) == (["succeeded"], 1)
    assert approver.questions == [[PendingToolCall(*call)]] * 2
    trust = {tool.name: tool.trust for tool in await conversation.prepare_turn()}[writer.tool]
    assert trust is (Trust.NEEDS_APPROVAL if writer.tool == "Bash" else Trust.INTERCEPTED)


async def test_correction_is_sent_with_denial_and_later_step_is_confirmed_too(writer, open_conversation):
    approver = ScriptedApprover(ApprovalDecision(False, "No, make it five"), True)
    first_call, second_call = writer.create_call("four"), writer.create_call("five")
    writer.agent.script.queue_replies(Reply(calls=[first_call]), Reply(calls=[second_call]), "Five it is.")
    turn = await send_text(await open_conversation(writer.agent), "write four", approve=approver)
    assert (turn.answer, turn.outcomes) == ("Five it is.", ["denied", "succeeded"])
    assert approver.questions == [[PendingToolCall(*first_call)], [PendingToolCall(*second_call)]]
    assert (writer.count_lines("four"), writer.count_lines("five")) == (0, 1)
    assert len(writer.agent.script.requests) == 3
    assert "No, make it five" in writer.agent.script.requests[1].tool_results[0]


@pytest.mark.parametrize("approved", [False, True])
async def test_parallel_calls_share_one_question(server, writer, open_conversation, approved):
    approver, calls = ScriptedApprover(approved), [writer.create_call("out"), writer.create_call("other")]
    writer.agent.script.queue_replies(Reply(calls=[*calls, server.read_only_call]), "Over.")
    turn = await send_text(await open_conversation(writer.agent), "write both", approve=approver)
    assert turn.answer == "Over."
    assert approver.questions == [[PendingToolCall(*call) for call in calls]]
    assert (writer.count_lines("out"), writer.count_lines("other")) == (approved, approved)
    assert turn.outcomes == ["succeeded" if approved else "denied"] * 2 + ["succeeded"]
    assert len(writer.agent.script.requests[-1].tool_results) == 3


async def test_request_can_trust_a_tool_for_one_turn(writer, open_conversation):
    conversation, trusted_tools = await open_conversation(writer.agent), frozenset([writer.tool])
    writer.agent.script.queue_replies(*[Reply(calls=[writer.create_call()]), "Over."] * 2)
    assert (await send_text(conversation, "write", trusted_tools=trusted_tools)).outcomes == ["succeeded"]
    assert {tool.name: tool.trust for tool in await conversation.prepare_turn(trusted_tools)}[
        writer.tool
    ] is Trust.TRUSTED
    assert (await send_text(conversation, "write")).outcomes == ["denied"]
    assert writer.count_lines() == 1


@pytest.mark.parametrize("name", [None, "kitchen"])
async def test_cancelling_during_question_denies_call_and_blocks_nothing(writer, open_conversation, name):
    is_asking = asyncio.Event()

    async def approve_too_late(calls):
        is_asking.set()
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            return ApprovalDecision(approved=True)

    conversation, script = await open_conversation(writer.agent, name), writer.agent.script
    script.queue_replies(Reply(calls=[writer.create_call()]))
    turn = send_text(conversation, "write it", approve=approve_too_late)
    await is_asking.wait()
    turn.turn.cancel()
    finished = (await turn).finished
    assert (finished.cancelled, finished.is_stored, turn.outcomes) == (True, True, ["denied"])
    assert len(script.requests) == 1
    assert (await send_text(conversation, "never mind")).answer == "You said: never mind"
    assert "\n".join(script.requests[-1].user_texts).count("write it") == 1
    assert writer.count_lines() == 0


async def test_closing_during_question_leaves_conversation_usable(writer, create_backend):
    backend, approver = await create_backend(writer.agent), ScriptedApprover()
    writer.agent.script.queue_replies(Reply(calls=[writer.create_call()]))
    turn = send_text(backend.get_conversation(writer.agent.name), "write it", approve=approver)
    await wait_until(lambda: approver.questions)
    await backend.close()
    assert (await turn).finished.cancelled
    assert await asyncio.to_thread(writer.agent.send_text, "typed") == "You said: typed"
    assert writer.count_lines() == 0


@pytest.mark.parametrize("name", [None, "kitchen"])
async def test_question_orphaned_by_sigkill_is_denied(writer, open_conversation, store, name):
    approver = ScriptedApprover(True, True)
    writer.agent.script.queue_replies(Reply(calls=[writer.create_call()]))
    async with run_crashing_client(writer.agent.settings, store, "write it", name) as wait_for_event:
        await wait_for_event("question")
        concurrent = await send_text(
            await open_conversation(writer.agent, name), "meanwhile", approve=approver
        )
        assert concurrent.failure is Failure.BUSY
        assert writer.tool in concurrent.finished.detail
    conversation = await open_conversation(writer.agent, name)
    assert (await send_text(conversation, "hello", approve=approver)).answer == "You said: hello"
    assert (approver.questions, writer.count_lines()) == ([], 0)


async def test_device_tools_run_without_question_and_are_not_left_attached(agent, open_conversation):
    volumes = []

    async def set_volume(arguments):
        if arguments["level"] > 100:
            raise ValueError("level must be at most 100")
        volumes.append(arguments["level"])
        return "set"

    schema = {"type": "object", "properties": {"level": {"type": "integer"}}}
    tool = ClientTool("set_volume", "Sets the volume.", schema, set_volume)
    agent.script.queue_replies(
        *(Reply(calls=[("set_volume", {"level": level})]) for level in (500, 50)), "Half."
    )
    conversation = await open_conversation(agent)
    turn = await send_text(conversation, "louder", tools=[tool])
    assert (turn.answer, volumes, turn.outcomes) == ("Half.", [50], ["failed", "succeeded"])
    assert [result.ok for result in turn.get_events(ToolResult)] == [False, True]
    assert "level must be at most 100" in agent.script.requests[1].tool_results[0]
    assert "set_volume" not in [tool.name for tool in await conversation.prepare_turn()]
    await asyncio.to_thread(agent.send_text, "typed")
    assert "set_volume" not in agent.script.requests[-1].tool_names
