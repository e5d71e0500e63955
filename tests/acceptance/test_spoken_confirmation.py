"""A tool that writes a file runs exactly once with a spoken yes, and never without."""

import pytest

from tests.support.letta import Reply


@pytest.fixture(params=["marked", "unmarked", "app server"])
def writing_agent(request, tmp_path):
    """An agent that tries to add a line to a file whenever it is asked to write."""
    output_path = tmp_path / "n"
    if request.param == "app server":
        agent = request.getfixturevalue("letta_app").create_agent()
        call = ("Bash", {"command": f"echo milk >> {output_path}", "description": "Add"})
    else:
        letta = request.getfixturevalue("letta")
        tool = letta.create_file_tool(requires_approval=request.param == "marked")
        agent, call = letta.create_agent(tools=[tool]), (tool, {"text": "milk", "path": str(output_path)})
    agent.script.default_reply = lambda model_request: (
        Reply(calls=[call])
        if "milk" in model_request.utterance.lower() and not model_request.tool_results
        else "Fine."
    )
    return agent, output_path


async def test_only_a_spoken_yes_runs_the_tool(writing_agent, open_room):
    agent, output_path = writing_agent
    async with open_room(letta=agent.settings) as harness:
        await harness.speak_text("Put milk on my shopping list.")
        assert "milk" in (await harness.wait_for_question()).lower()
        await harness.wait_for_turn("No, thank you.")
        assert not output_path.exists()

        await harness.speak_text("Put milk on my shopping list.")
        await harness.wait_for_question()
        assert (await harness.wait_for_turn("Yes, please."))["outcome"] == "answered"
    assert output_path.read_text() == "milk\n"
    assert [event["approved"] for event in harness.list_events("confirmed")] == [False, True]


async def test_barge_in_or_restart_denies_the_call_without_blocking_the_agent(writing_agent, open_room):
    agent, output_path = writing_agent
    async with open_room(letta=agent.settings) as harness:
        await harness.speak_text("Put milk on my shopping list.")
        await harness.wait_for_question_start()
        await harness.wait_for_turn("Yes, please.")
        await harness.speak_text("Put milk on my shopping list.")
        await harness.wait_until(lambda: len(harness.list_events("confirmation")) == 2)
    assert [event["approved"] for event in harness.list_events("confirmed")] == [False, False]
    async with open_room(letta=agent.settings) as harness:
        assert (await harness.room.ask_agent("Are you there?", speak=False)).reply == "Fine."
    assert not output_path.exists()
