"""Agents with custom tools and slow models, through `roomside run`, the virtual card and a real Letta."""

import threading
from concurrent.futures import ThreadPoolExecutor

from tests.support.daemon import run_roomside
from tests.support.letta import Reply
from tests.support.spoken_room import measure_audible_seconds, open_spoken_room
from tests.support.tools import wait_until

CONFIGURATION_FIELDS = ("system", "llm_config", "tags", "tool_rules")


def get_agent_configuration(letta, agent):
    state = letta.client.agents.retrieve(agent.id, include=["agent.tools", "agent.tags"])
    tools = {tool.name: tool.default_requires_approval for tool in state.tools}
    return tools, [getattr(state, field) for field in CONFIGURATION_FIELDS]


def test_unmarked_tool_runs_once_after_a_spoken_yes_and_never_after_sigkill(letta, sound_card, tmp_path):
    tool, output_path = letta.create_file_tool(), tmp_path / "list.txt"
    agent = letta.create_agent(tools=[tool])
    write_reply = Reply(
        "Let me write that down for you.", [(tool, {"path": str(output_path), "text": "milk"})]
    )
    agent.script.queue_replies("Fine.", write_reply, "Added.", write_reply, "Here.")
    agent.script.default_reply = "Here."
    configuration = get_agent_configuration(letta, agent)
    conversation = {
        "confirm_seconds": 120,
        "background_after_seconds": 600,
        "questions": {tool: "add {text}"},
    }
    with open_spoken_room(tmp_path, sound_card, letta=agent.settings, conversation=conversation) as room:
        assert room.run_turn("How are you today?")["heard"] == "Fine."

        room.speak_text("Put milk on my shopping list.")
        assert "add milk" in room.wait_for_question()
        assert not output_path.exists()
        room.speak_text("Yes, please.")
        turn = room.daemon.wait_for_turns(2)[1]
        assert (turn["outcome"], turn["heard"], output_path.read_text()) == ("answered", "Added.", "milk\n")

        room.speak_text("Put milk on my shopping list.")
        wait_until(lambda: room.get_status()["confirmation"], "a confirmation")
        room.restart_after_sigkill()
        result = run_roomside("ask", "Are you there?", "--config", room.daemon.config)
        assert (result.returncode, result.stdout) == (0, "Here.\n"), result.stderr
    assert output_path.read_text() == "milk\n"
    assert get_agent_configuration(letta, agent) == configuration


def test_answer_starts_while_the_model_writes_and_say_listen_returns_the_reply(letta, sound_card, tmp_path):
    agent, resume_event = letta.create_agent(tools=[letta.create_file_tool()]), threading.Event()
    agent.seed_history()
    answer = "The home team won in three sets. It was close."
    agent.script.queue_replies(Reply(answer, resume_event=resume_event, pause_after_tokens=9))
    conversation = {"background_after_seconds": 600, "follow_up_seconds": 60}
    with open_spoken_room(tmp_path, sound_card, letta=agent.settings, conversation=conversation) as room:
        with sound_card.record_audio() as recording:
            room.speak_text("Who won the match?")
            wait_until(lambda: measure_audible_seconds(recording.speaker) > 0.3, "the start of the answer")
        assert agent.script.requests[0].ended_at is None
        resume_event.set()
        assert room.daemon.wait_for_turns(1)[0]["heard"] == answer

        with ThreadPoolExecutor() as executor:
            command = executor.submit(
                run_roomside, "say", "Are you ready?", "--listen", "-c", room.daemon.config
            )
            room.wait_for_state("speaking")
            room.wait_for_state("listening")
            room.speak_text("I need five more minutes.")
            assert "minutes" in command.result().stdout
    assert len(agent.script.requests) == 1


def test_another_agent_answers_during_a_background_run_whose_answer_follows(letta, sound_card, tmp_path):
    frita, oscar, resume_event = letta.create_agent("Frita"), letta.create_agent("Oscar"), threading.Event()
    frita.script.queue_replies(Reply("The report is done.", resume_event=resume_event))
    oscar.script.queue_replies("Sunny.")
    sections = {"agents": {"Frita": {}, "Oscar": {}}, "conversation": {"background_after_seconds": 2}}
    with open_spoken_room(tmp_path, sound_card, letta=frita.settings, **sections) as room:
        room.speak_text("Write the report for me.")
        room.wait_for_state("speaking")  # The notice that the run continues in the background.
        turn = room.run_turn("Oscar, what is the weather like?")
        assert (turn["agent"], turn["heard"]) == ("Oscar", "Sunny.")
        assert frita.script.requests[0].ended_at is None
        resume_event.set()
        (turn,) = [turn for turn in room.daemon.wait_for_turns(2) if turn["agent"] == "Frita"]
    assert turn["outcome"] == "answered" and turn["heard"].endswith("The report is done.")
    assert (len(frita.script.requests), frita.script.overlap_count) == (1, 0)
