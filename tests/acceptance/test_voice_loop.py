"""The owner's acceptance criteria: speech in, a real Letta, speech out."""

import asyncio
import itertools
import threading

import pytest

from tests.support.letta import Reply
from tests.support.letta_proxy import Proxy

LONG_REPLY = "The old lighthouse stood on a rock in the sea. " * 12 + "Elephants came at last."


async def test_voice_and_text_clients_share_history_and_memory(letta, open_room):
    agent = letta.create_agent(memory={"human": "Lives in Bristol."})

    def create_recall_reply(word):
        return lambda model_request: (
            f"It is {word}." if word in " ".join(model_request.user_texts[:-1]).lower() else "No idea."
        )

    note = ("memory_insert", {"label": "human", "new_string": "Favourite fruit: bananas.", "insert_line": -1})
    agent.script.queue_replies(
        "Noted.", create_recall_reply("purple"), Reply(calls=[note]), "Noted.", create_recall_reply("bananas")
    )
    before = letta.client.agents.retrieve(agent.id)
    await asyncio.to_thread(agent.send_text, "My car is purple.")
    async with open_room(letta=agent.settings) as harness:
        await harness.wait_for_turn("What colour is my car?")
        assert "purple" in await harness.transcribe_output()
        await harness.wait_for_turn("My favourite fruit is bananas.")
    assert await asyncio.to_thread(agent.send_text, "What fruit do I like?") == "It is bananas."
    assert "Favourite fruit: bananas." in agent.script.requests[-1].system_prompt
    after = letta.client.agents.retrieve(agent.id)
    assert (after.system, after.llm_config, after.tags) == (before.system, before.llm_config, before.tags)


@pytest.mark.parametrize("speak", ["final", "eager"])
async def test_no_stale_continuation_is_played_after_a_barge_in(letta, open_room, speak):
    agent, resume_event = letta.create_agent(), threading.Event()
    agent.script.queue_replies(
        Reply(LONG_REPLY, resume_event=resume_event if speak == "eager" else None, pause_after_tokens=100),
        "It is half past four.",
    )
    async with open_room(letta=agent.settings | {"speak": speak}) as harness:
        await harness.speak_text("Tell me a story.")
        await harness.wait_until(lambda: sum(block.any() for block in harness.played_blocks) > 50)
        await harness.speak_text("Who won the match today?")
        await harness.wait_until(lambda: len(harness.list_events("transcript")) == 2)
        harness.played_blocks.clear()
        resume_event.set()
        await harness.wait_until(lambda: len(harness.list_events("turn")) == 2)
        transcript = await harness.transcribe_output()
    first, second = harness.list_events("turn")
    assert (first["outcome"], second["outcome"]) == ("interrupted", "answered")
    assert "half past" in transcript and "lighthouse" not in transcript and "elephant" not in transcript
    assert first["heard"].startswith("The old lighthouse") and len(first["heard"]) < len(LONG_REPLY) / 2
    model_request = agent.script.requests[-1]
    assert first["heard"][-20:] in model_request.last_user_text and model_request.utterance == second["text"]
    assert " ".join(model_request.user_texts).count(first["text"]) == 1


async def test_tools_run_in_letta_and_only_the_final_answer_is_spoken(letta, open_room, tmp_path):
    tool, output_path = letta.create_file_tool(), tmp_path / "list.txt"
    agent = letta.create_agent(tools=[tool])
    call = (tool, {"path": str(output_path), "text": "milk"})
    agent.script.queue_replies(
        Reply("Let me check.", [call], reasoning="Secret thoughts."), "Milk is on the list."
    )
    async with open_room(letta=agent.settings | {"trusted_tools": [tool]}) as harness:
        turn = await harness.wait_for_turn("Put milk on my shopping list.")
        transcript = await harness.transcribe_output()
    assert output_path.read_text() == "milk\n"
    assert turn["heard"] == turn["reply"] == "Milk is on the list."
    assert "on the list" in transcript and not any(
        word in transcript for word in ("check", "secret", "written")
    )
    assert "tool_working" in [event["state"] for event in harness.list_events("state")]


async def test_ten_consecutive_turns_never_overlap(letta, open_room):
    agent = letta.create_agent()
    agent.script.default_reply = "Done."
    async with open_room(letta=agent.settings) as harness:
        for text in itertools.islice(itertools.cycle(["Who won the match?", "Turn on the light."]), 10):
            turn = await harness.wait_for_turn(text)
            assert turn["outcome"] == "answered"
            assert (
                turn["transcript_ms"]
                <= turn["request_ms"]
                <= turn["first_token_ms"]
                <= turn["first_audio_ms"]
            )
        assert len(await harness.application.store.list_turns()) == 10
    assert agent.script.overlap_count == 0 and len(agent.script.requests[-1].user_texts) == 10
    assert [role for role, _ in agent.get_history()] == ["user", "assistant"] * 10


async def test_connection_loss_during_a_reply_leaves_the_history_consistent(letta, open_room):
    agent, resume_event = letta.create_agent(), threading.Event()
    agent.script.queue_replies(
        Reply("The first answer is here.", resume_event=resume_event, pause_after_tokens=2),
        "The second answer.",
    )
    with Proxy(letta.url) as proxy:
        async with open_room(letta=agent.settings | {"url": proxy.url}) as harness:
            proxy.refuse_connections()
            assert (await harness.wait_for_turn("Is anybody there?"))["outcome"] == "offline"
            assert "can't reach" in await harness.transcribe_output()
            proxy.restore_traffic()
            await harness.speak_text("Tell me a story.")
            await harness.wait_until(lambda: harness.list_events("assistant_text"))
            proxy.close_connections()
            resume_event.set()
            await harness.wait_until(lambda: len(harness.list_events("turn")) == 2)
            assert (await harness.wait_for_turn("Who won the match?"))["heard"] == "The second answer."
    history = agent.get_history()
    assert [role for role, _ in history] == ["user", "assistant"] * 2
    assert history[1][1] == "The first answer is here." and len(agent.script.requests[-1].user_texts) == 2


async def test_each_failure_has_a_distinct_spoken_message_and_log_entry(letta, open_room, caplog):
    agent = letta.create_agent()
    agent.script.queue_replies(Reply(""), Reply(status=400))
    cases = {
        "empty": {},
        "model_error": {},
        "unauthorised": {"token": "wrong"},
        "no_agent": {"agent": "Nobody"},
    }
    transcripts = set()
    for outcome, change in cases.items():
        async with open_room(letta=agent.settings | change) as harness:
            assert (await harness.wait_for_turn("Who won the match?"))["outcome"] == outcome
            transcripts.add(await harness.transcribe_output())
        assert f"The turn failed: {outcome}" in caplog.messages
    assert len(transcripts - {""}) == 4 and len(agent.script.requests) == 2


async def test_continuation_before_the_answer_is_merged_into_the_request(letta, open_room):
    agent, resume_event = letta.create_agent(), threading.Event()
    agent.script.queue_replies(Reply("Too early.", resume_event=resume_event), "Booked for two.")
    async with open_room(letta=agent.settings) as harness:
        await harness.speak_text("Book a table for tonight.")
        await harness.wait_until(lambda: agent.script.requests)
        await harness.speak_text("Make it for two people.")
        await harness.wait_until(lambda: len(harness.list_events("transcript")) == 2)
        resume_event.set()
        await harness.wait_until(lambda: len(harness.list_events("turn")) == 2)
        assert "early" not in await harness.transcribe_output()
    context = " ".join(agent.script.requests[-1].user_texts)
    assert [context.count(event["text"]) for event in harness.list_events("transcript")] == [1, 1]
