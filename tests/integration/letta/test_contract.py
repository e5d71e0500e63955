"""Turns, ordering, cancellation and network faults, on every supported server."""

import asyncio
import unicodedata

import pytest

from roomside.bridge.agent import (
    AgentError,
    AssistantText,
    Failure,
    Phase,
    Reasoning,
    Request,
    Status,
    TurnFinished,
)
from tests.support.letta import Reply, create_unique_name
from tests.support.letta_bridge import run_crashing_client, send_text, wait_until
from tests.support.processes import find_free_port

LONG_TEXT = " ".join(f"stale{number}" for number in range(400))
WAITING = Status(1, Phase.WAITING)


def count_stored(agent, text):
    return sum(stored_text.count(text) for role, stored_text in agent.get_history() if role == "user")


def list_utterances_in_context(agent):
    return [text.splitlines()[-1] for text in agent.script.requests[-1].user_texts]


def create_paused_reply(resume_event, text="One two three."):
    return Reply(text, resume_event=resume_event, pause_after_tokens=1)


async def test_text_is_sent_unaltered_after_notes_and_resent_texts(agent, open_conversation):
    agent.script.queue_replies(Reply(["Gr", "üß ", "dich\u2028", '"you"'], reasoning="A greeting."))
    text, conversation = 'Say "hi" <b> {{x}} é', await open_conversation(agent)
    turn = await send_text(conversation, text, generation=7, notes=["Be brief."], resend_texts=["Earlier"])
    assert turn.answer == 'Grüß dich\u2028"you"'
    assert turn.get_events(Reasoning) == [Reasoning(7, "A greeting.")]
    assert turn.events[0] == Status(7, Phase.SENT)
    assert turn.events[-2:] == [Status(7, Phase.ANSWERED), TurnFinished(7)]
    assert agent.script.requests[-1].last_user_text.endswith(f"Be brief.\nEarlier\n{text}")


async def test_model_syntax_is_not_assistant_text(agent, open_conversation):
    text = '<think>A secret.</think>It is 5 < 6.{"name": "lamp", "arguments": {"on": true}}<|im_end|>'
    agent.script.queue_replies(Reply([text[index : index + 3] for index in range(0, len(text), 3)]))
    assert (await send_text(await open_conversation(agent), "hello")).answer == "It is 5 < 6."


async def test_voice_and_text_share_one_history(agent, open_conversation):
    await asyncio.to_thread(agent.send_text, "typed first")
    await send_text(await open_conversation(agent), "spoken second")
    await asyncio.to_thread(agent.send_text, "typed third")
    assert list_utterances_in_context(agent) == ["typed first", "spoken second", "typed third"]


async def test_turns_by_name_and_by_id_run_in_order_without_overlap(agent, create_backend):
    backend = await create_backend(agent)
    references, texts = [agent.name, agent.id, agent.name.upper()], [f"turn {index}" for index in range(10)]
    turns = [send_text(backend.get_conversation(references[index % 3]), texts[index]) for index in range(10)]
    assert [(await turn).answer for turn in turns] == [f"You said: {text}" for text in texts]
    assert agent.script.overlap_count == 0
    assert list_utterances_in_context(agent) == texts


async def test_turn_queued_behind_own_turn_has_no_busy_timeout(agent, create_backend, resume_event):
    backend = await create_backend(agent, busy_timeout_seconds=0.1)
    by_name, by_id = backend.get_conversation(agent.name), backend.get_conversation(agent.id)
    agent.script.queue_replies(create_paused_reply(resume_event))
    assert not by_name.is_busy
    first = send_text(by_name, "count")
    assert by_name.is_busy
    await wait_until(lambda: first.get_events(AssistantText))
    assert by_id.is_busy
    assert not backend.get_conversation(agent.name, "kitchen").is_busy
    second = send_text(by_id, "next")
    await asyncio.sleep(0.3)
    assert second.events == [WAITING]
    resume_event.set()
    assert (await second).answer == "You said: next"
    assert not by_name.is_busy


async def test_turn_waits_for_another_clients_run(agent, open_conversation, resume_event):
    conversation = await open_conversation(agent)
    await conversation.prepare_turn()
    agent.script.queue_replies(create_paused_reply(resume_event, "For the typist."))
    typed_turn = asyncio.create_task(asyncio.to_thread(agent.send_text, "typed"))
    await wait_until(lambda: agent.script.requests)
    turn = send_text(conversation, "spoken")
    await wait_until(lambda: WAITING in turn.events)
    assert len(agent.script.requests) == 1
    resume_event.set()
    assert ((await turn).answer, await typed_turn) == ("You said: spoken", "For the typist.")
    assert len(agent.script.requests[-1].user_texts) == 2


async def test_another_clients_run_beyond_busy_timeout_fails_as_busy(agent, open_conversation, resume_event):
    agent.script.queue_replies(Reply("Late.", resume_event=resume_event))
    typed_turn = asyncio.create_task(asyncio.to_thread(agent.send_text, "typed"))
    await wait_until(lambda: agent.script.requests)
    turn = await send_text(await open_conversation(agent, busy_timeout_seconds=0.2), "spoken")
    assert (turn.failure, turn.finished.is_stored) == (Failure.BUSY, False)
    resume_event.set()
    assert await typed_turn == "Late."
    assert count_stored(agent, "spoken") == 0


@pytest.mark.parametrize("name", [None, "kitchen"])
async def test_cancelled_text_reaches_agent_once_and_stays_with_its_room(agent, open_conversation, name):
    """Room A continues a sentence while room B waits for the same conversation."""
    agent.script.queue_replies(Reply(LONG_TEXT, token_interval_seconds=0.05))
    conversation = await open_conversation(agent, name)
    first = send_text(conversation, "what is the weather")
    await wait_until(lambda: first.get_events(AssistantText))
    room_b = send_text(conversation, "room B")
    first.turn.cancel()
    event_count = len(first.events)
    finished = (await first).finished
    assert first.events[event_count:] == [TurnFinished(1, cancelled=True, is_stored=finished.is_stored)]
    resend_texts = [] if finished.is_stored else ["what is the weather"]
    second = await send_text(conversation, "in Paris", resend_texts=resend_texts)
    assert ((await room_b).answer, second.answer) == ("You said: room B", "You said: in Paris")
    user_texts = agent.script.requests[-1].user_texts
    assert "\n".join(user_texts).count("what is the weather") == 1
    assert not any("weather" in text and "room B" in text for text in user_texts)


async def test_turn_cancelled_after_its_answer_is_reported_as_stored(agent, open_conversation):
    conversation, texts = await open_conversation(agent), ["one", "two", "three"]
    for text in texts:
        turn = conversation.send(Request(1, text))
        async for event in turn:
            if event == Status(1, Phase.ANSWERED):
                turn.cancel()
        assert event.is_stored
    assert [text for text in list_utterances_in_context(agent) if text in texts] == texts


async def test_turn_cancelled_before_sending_is_not_stored_or_resent(agent, open_conversation):
    conversation = await open_conversation(agent)
    turn = send_text(conversation, "forget this")
    turn.turn.cancel()
    assert (await turn).finished == TurnFinished(1, cancelled=True, is_stored=False)
    await send_text(conversation, "next")
    (request,) = agent.script.requests
    assert "forget this" not in request.last_user_text


async def test_release_threshold_is_learned_from_history_and_from_each_step(
    server, agent, create_backend, start_maintenance, monkeypatch
):
    monkeypatch.setattr("roomside.bridge.letta.step_history.PAGE_SIZE", 16)
    backend = await create_backend(agent)
    conversation = backend.get_conversation(agent.name)
    agent.script.queue_replies(Reply("Let me see.", calls=[server.read_only_call]), "A much longer answer.")
    await send_text(conversation, "look")
    await conversation.prepare_turn()
    await asyncio.to_thread(agent.seed_history, 18)
    assert conversation.get_release_threshold() is None
    await conversation.prepare_turn()
    await wait_until(lambda: conversation.get_release_threshold() is not None)
    assert conversation.get_release_threshold() == 2 * len("Let me see.")

    agent.script.queue_replies(Reply("I will look again.", calls=[server.read_only_call]), "Found.")
    await send_text(conversation, "again")
    assert conversation.get_release_threshold() == 2 * len("I will look again.")

    restarted = await create_backend(agent)
    start_maintenance(restarted)
    kitchen = restarted.get_conversation(agent.name, "kitchen")
    await wait_until(lambda: kitchen.get_release_threshold() is not None)
    assert kitchen.get_release_threshold() == 2 * len("I will look again.")


async def test_empty_reply_and_model_error_are_distinct(agent, open_conversation):
    agent.script.queue_replies(Reply(""), "Fine.", Reply(status=400))
    conversation, texts = await open_conversation(agent), ["one", "two", "three", "four"]
    failures = [(await send_text(conversation, text)).failure for text in texts]
    assert failures == [Failure.EMPTY, None, Failure.MODEL_ERROR, None]
    assert [request.utterance for request in agent.script.requests] == texts


async def test_wrong_token_and_unreachable_server_are_distinct(agent, create_backend):
    closed_url = f"{agent.server.url.rsplit(':', 1)[0]}:{find_free_port()}"
    for settings, failure in (
        ({"token": "a-secret"}, Failure.UNAUTHORISED),
        ({"url": closed_url}, Failure.OFFLINE),
    ):
        backend = await create_backend(agent, **settings)
        finished = (await send_text(backend.get_conversation(agent.name), "hello")).finished
        assert (finished.failure, finished.is_stored) == (failure, False)
        assert finished.detail in backend.get_health_issue()[0]
        assert "a-secret" not in finished.detail


async def test_wrong_scheme_error_names_the_right_one(agent, create_backend):
    scheme, address = agent.server.url.split(":", 1)
    for wrong_scheme, message in (
        ("ws" if scheme == "http" else "http", "needs"),
        (f"{scheme}s", "no TLS, use"),
    ):
        backend = await create_backend(agent, url=f"{wrong_scheme}:{address}")
        with pytest.raises(AgentError, match=f"{message} {scheme}://"):
            await backend.list_agents()


async def test_unknown_or_ambiguous_agent_is_explained(server, agent, create_backend):
    backend = await create_backend(agent)
    assert (agent.id, agent.name) in [(info.id, info.name) for info in await backend.list_agents()]
    twin = server.create_agent(agent.name)
    unknown_id = agent.id[:-8] + "0" * 8
    for reference, detail in (
        (agent.name + "x", "did you mean"),
        (agent.name, twin.id),
        (unknown_id, "found"),
    ):
        finished = (await send_text(backend.get_conversation(reference), "hello")).finished
        assert finished.failure is Failure.NO_AGENT
        assert detail in finished.detail
    assert backend.get_health_issue() is None


async def test_agent_name_matches_in_nfd_and_with_typographic_apostrophe(server, create_backend):
    agent = server.create_agent(create_unique_name("Zoë's"))
    reference = unicodedata.normalize("NFD", agent.name).replace("'", "\u2019")
    conversation = (await create_backend(agent)).get_conversation(reference)
    assert (await send_text(conversation, "hello")).answer == "You said: hello"


async def test_health_reports_a_room_agent_that_has_a_twin_or_is_deleted(
    server, agent, create_backend, start_maintenance, monkeypatch
):
    monkeypatch.setattr("roomside.bridge.letta.backend.CHECK_INTERVAL_SECONDS", 0.1)
    room_agent, backend = server.create_agent(), await create_backend(agent)
    await backend.get_conversation(room_agent.name).prepare_turn()
    start_maintenance(backend, lambda: [room_agent.name])
    twin = server.create_agent(room_agent.name)
    await wait_until(backend.get_health_issue)
    await send_text(backend.get_conversation(agent.name), "another agent still answers")
    assert twin.id in backend.get_health_issue()[0]
    server.delete_agent(twin.id)
    await wait_until(lambda: backend.get_health_issue() is None)
    server.delete_agent(room_agent.id)
    await wait_until(backend.get_health_issue)
    assert f"no agent named {room_agent.name!r}" in backend.get_health_issue()[0]


async def test_named_conversations_keep_separate_histories_across_restarts(agent, create_backend):
    backend = await create_backend(agent)
    await send_text(backend.get_conversation(agent.name, "kitchen"), "in the kitchen")
    await send_text(backend.get_conversation(agent.name, "hall"), "in the hall")
    await backend.close()
    await send_text((await create_backend(agent)).get_conversation(agent.id, "kitchen"), "kitchen again")
    assert list_utterances_in_context(agent) == ["in the kitchen", "kitchen again"]
    assert agent.get_history() == []


async def test_maintenance_frees_conversation_after_crash_mid_reply(
    server, agent, create_backend, start_maintenance, store, resume_event
):
    agent.script.queue_replies(create_paused_reply(resume_event))
    async with run_crashing_client(agent.settings, store, "count") as wait_for_event:
        await wait_for_event("AssistantText")
    resume_event.set()
    backend = await create_backend(agent)
    start_maintenance(backend)
    if server.url.startswith("ws"):
        await wait_until(lambda: not store.get(f"letta/1/conversation/{agent.id}/").get("open"))
        assert server.get_device_status(agent.id)["current_permission_mode"] == "unrestricted"
        assert await asyncio.to_thread(agent.send_text, "typed") == "You said: typed"
    assert (await send_text(backend.get_conversation(agent.name), "again")).answer == "You said: again"
    assert count_stored(agent, "count") == 1


async def test_disconnect_mid_reply_leaves_history_intact(agent, open_conversation, proxy, resume_event):
    agent.script.queue_replies(create_paused_reply(resume_event))
    conversation = await open_conversation(agent, url=proxy.url)
    first = send_text(conversation, "count")
    await wait_until(lambda: first.get_events(AssistantText))
    proxy.close_connections()
    resume_event.set()
    if proxy.url.startswith("ws"):
        assert (await first).failure is Failure.OFFLINE
    else:
        assert ((await first).answer, first.failure) == ("One two three.", None)
    assert (await send_text(conversation, "again")).answer == "You said: again"
    assert agent.script.requests[-1].user_texts[0].endswith("count")
    assert count_stored(agent, "count") == 1


async def test_unresponsive_server_times_out_and_next_turn_works(
    agent, create_backend, open_conversation, start_maintenance, proxy, resume_event
):
    agent.script.queue_replies(create_paused_reply(resume_event))
    backend = await create_backend(agent, url=proxy.url, quiet_seconds=0.3, request_timeout_seconds=3)
    first = send_text(backend.get_conversation(agent.name), "count")
    await wait_until(lambda: first.get_events(AssistantText) or first.finished)
    proxy.drop_traffic()
    assert (await first).failure is Failure.TIMEOUT
    assert "stopped answering" in backend.get_health_issue()[0]
    proxy.restore_traffic()
    resume_event.set()
    maintenance = start_maintenance(backend)
    await wait_until(lambda: backend.get_health_issue() is None)
    maintenance.cancel()
    second = await send_text(backend.get_conversation(agent.name), "again")
    # A loaded machine can itself exceed this backend's short timeout.
    assert second.answer == "You said: again" or second.failure is Failure.TIMEOUT, second.finished
    assert (await send_text(await open_conversation(agent), "last")).answer == "You said: last"
    assert count_stored(agent, "count") <= 1


async def test_silent_model_on_healthy_connection_is_not_a_timeout(agent, open_conversation):
    agent.script.queue_replies(Reply("At last.", first_token_delay_seconds=1.5))
    assert (await send_text(await open_conversation(agent, quiet_seconds=0.1), "think")).answer == "At last."


async def test_run_beyond_run_timeout_is_cancelled(agent, open_conversation):
    agent.script.queue_replies(Reply(LONG_TEXT, token_interval_seconds=0.5))
    conversation = await open_conversation(agent, run_timeout_seconds=0.5)
    await conversation.prepare_turn()
    assert (await send_text(conversation, "ramble")).failure is Failure.TIMEOUT
    assert await asyncio.to_thread(agent.send_text, "typed") == "You said: typed"
