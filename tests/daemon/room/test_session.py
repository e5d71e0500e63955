"""Whole rooms in virtual time."""

import asyncio
import threading
from types import SimpleNamespace

from roomside.bridge.agent import AgentError, Failure, PendingToolCall
from roomside.daemon.single_turn import wait_for_turn
from tests.support.fake_backend import FakeBackend, answer_after_one_second
from tests.support.virtual_home import MemoryStore, open_home
from tests.support.virtual_time import run_in_virtual_time


async def research_for_fifteen_minutes(turn):
    if "Research" in turn.request.text:
        await turn.call_tool("research", 900)
        await turn.stream_text("The draw is out.")
    else:
        await answer_after_one_second(turn)


def list_notes(request, topic):
    return [note for note in request.notes if topic in note]


@run_in_virtual_time
async def test_room_stays_usable_during_a_long_run_and_the_answer_survives_a_restart():
    backend, store = FakeBackend(research_for_fifteen_minutes), MemoryStore()
    async with open_home("kitchen", "hall", backend=backend, store=store) as home:
        kitchen, hall = home.rooms.values()
        await kitchen.say_text("Research the draw.", wait_seconds=30)
        await kitchen.say_text("Duke, what is the score?", wait_seconds=15)
        await kitchen.say_text("Set a pasta timer for 50 seconds.", wait_seconds=70)
        await kitchen.say_text("Stop.", wait_seconds=100)
        await hall.say_text("Are you still working on it?", wait_seconds=15)
        assert [run.phase for run in home.registry.list_runs()] == ["background"]
        await asyncio.sleep(700)
        expected = ["still working", "Three all", "Pasta timer", "Time is up", "has an answer"]
        assert all(part in text for part, text in zip(expected, kitchen.played_texts, strict=True))
        assert hall.played_texts == ["Frita has been working on it for 3 minutes."]
    async with open_home("kitchen", backend=backend, store=store) as home:
        await home.rooms["kitchen"].say_text("What's the answer?", wait_seconds=5)
        assert home.rooms["kitchen"].played_texts == ["The draw is out."]
        assert home.registry.waiting_answers.list_answers() == []
    assert [request.text for request in backend.requests] == [
        "Research the draw.",
        "Duke, what is the score?",
    ]
    deferred = next(record for record in store.turns if record.outcome == "deferred")
    assert (deferred.trigger, deferred.tool_calls[0].name) == ("wake_word", "research")


@run_in_virtual_time
async def test_request_from_another_room_is_told_that_the_agent_is_busy_and_is_sent_afterwards():
    async with open_home("kitchen", "hall", backend=FakeBackend(research_for_fifteen_minutes)) as home:
        await home.rooms["kitchen"].say_text("Research the draw.", wait_seconds=870)
        await home.rooms["hall"].say_text("What is the score?", wait_seconds=5)
        assert "busy" in home.rooms["hall"].played_texts[0] and len(home.backend.requests) == 1
        await asyncio.sleep(40)
        assert home.rooms["hall"].played_texts[1:] == ["Three all."]


@run_in_virtual_time
async def test_continued_request_stays_together_while_another_room_waits():
    async with open_home("kitchen", "hall") as home:
        await home.rooms["kitchen"].say_text("Book a table")
        hall_turn = asyncio.create_task(home.rooms["hall"].session.ask_agent("What is the score?"))
        await home.rooms["kitchen"].say_text("for two.", wake=False, wait_seconds=10)
        await hall_turn
        texts = [
            [*turn.request.resend_texts, turn.request.text] for turn in home.backend.turns if turn.is_stored
        ]
        assert texts == [["What is the score?"], ["Book a table", "for two."]]


@run_in_virtual_time
async def test_context_notes_are_sent_only_when_they_change():
    async with open_home("kitchen", "hall") as home:
        kitchen, hall = (room.session for room in home.rooms.values())
        await kitchen.ask_agent("One.")
        kitchen.announce_text('Dinner is "ready".]')
        await asyncio.sleep(3)
        for room in (kitchen, kitchen, hall):
            await room.ask_agent("Again.")
        await asyncio.sleep(60)
        await hall.ask_agent("Later.")
        requests = home.backend.requests
        assert [len(list_notes(request, "in the room")) for request in requests] == [1, 0, 0, 1, 0]
        assert [len(list_notes(request, "it is")) for request in requests] == [1, 0, 0, 0, 1]
        assert [len(list_notes(request, r'"Dinner is \"ready\".]"')) for request in requests] == [
            0,
            1,
            0,
            0,
            0,
        ]


@run_in_virtual_time
async def test_answer_is_unspoken_with_no_loudspeaker():
    async with open_home("kitchen") as home:
        home.rooms["kitchen"].has_loudspeaker = False
        record = await home.rooms["kitchen"].session.ask_agent("What is the score?")
        assert (record.outcome, record.reply, record.heard) == ("unspoken", "Three all.", "")


@run_in_virtual_time
async def test_synthesis_failure_of_a_held_answer_ends_the_turn_with_the_run():
    async def stream_unspeakable_answer(turn):
        await turn.stream_text("It is broken. That is all there is to say.")
        await asyncio.sleep(1)

    async with open_home("kitchen", backend=FakeBackend(stream_unspeakable_answer)) as home:
        await home.rooms["kitchen"].say_text("What is the score?", wait_seconds=3)
        assert [record.outcome for record in home.store.turns] == ["unspoken"]


@run_in_virtual_time
async def test_request_is_sent_if_letta_recovers_while_the_user_speaks():
    async with open_home("kitchen") as home:
        home.backend.tools = AgentError(Failure.OFFLINE, "down")
        await home.rooms["kitchen"].say_wake_word()
        home.backend.tools = []
        await home.rooms["kitchen"].say_text("What is the score?", wake=False, wait_seconds=3)
        assert [record.outcome for record in home.store.turns] == ["answered"]


@run_in_virtual_time
async def test_queued_announcements_are_synthesized_one_at_a_time():
    async with open_home("kitchen") as home:
        for _ in range(33):
            home.rooms["kitchen"].session.announce_text("This is a long announcement of eight words.")
        await asyncio.sleep(1)
        assert len(home.rooms["kitchen"].synthesizer.requests) <= 2


@run_in_virtual_time
async def test_queued_request_is_dropped_when_its_caller_is_cancelled():
    async with open_home("kitchen") as home:
        session = home.rooms["kitchen"].session
        first, second = (asyncio.create_task(session.ask_agent(text)) for text in ("One.", "Two."))
        await asyncio.sleep(0.1)
        second.cancel()
        await first
        await asyncio.sleep(5)
        assert [request.text for request in home.backend.requests] == ["One."]


@run_in_virtual_time
async def test_announcement_returns_its_answer():
    async with open_home("kitchen") as home:
        answer = asyncio.create_task(home.rooms["kitchen"].session.announce_and_listen("Are you coming?"))
        await asyncio.sleep(2)
        await home.rooms["kitchen"].say_text("In a minute.", wake=False)
        assert (await answer, home.backend.requests) == ("In a minute.", [])


@run_in_virtual_time
async def test_selected_agent_persists_until_the_configured_agent_changes():
    store = MemoryStore()
    async with open_home("kitchen", store=store) as home:
        home.rooms["kitchen"].session.select_agent("Duke")
    async with open_home("kitchen", store=store) as home:
        assert home.rooms["kitchen"].session.agent == "Duke"
    async with open_home("kitchen", store=store, rooms={"kitchen": {"agent": "Mazda"}}) as home:
        assert home.rooms["kitchen"].session.agent == "Mazda"


@run_in_virtual_time
async def test_trusted_tools_combine_those_of_the_agent_and_the_room():
    sections = {"agents": {"Frita": {"trusted_tools": ["a"]}}, "rooms": {"hall": {"trusted_tools": ["b"]}}}
    async with open_home("kitchen", "hall", **sections) as home:
        for room in home.rooms.values():
            await room.session.ask_agent("Hello.")
        assert [request.trusted_tools for request in home.backend.requests] == [{"a"}, {"a", "b"}]


@run_in_virtual_time
async def test_server_turn_is_spoken_in_the_room_that_last_used_the_conversation():
    async with open_home("kitchen", "hall") as home:
        await home.rooms["hall"].session.ask_agent("Remind me.")
        attach = home.backend.get_conversation("Frita").send
        home.registry.route_server_turn(
            SimpleNamespace(agent="Frita", conversation=None, attach_request=attach)
        )
        await asyncio.sleep(5)
        assert [len(room.played_texts) for room in home.rooms.values()] == [0, 2]
        assert home.store.turns[-1].trigger == "agent"


@run_in_virtual_time
async def test_wake_with_no_request_is_recorded_and_only_in_the_nearest_room():
    async with open_home("kitchen", "hall") as home:
        await asyncio.gather(home.rooms["kitchen"].say_wake_word(10), home.rooms["hall"].say_wake_word(25))
        await asyncio.sleep(10)
        detections = home.registry.detections.list_detections()
        assert [(each.room, each.kind, each.level_db) for each in detections] == [
            ("hall", "wake_without_request", 25)
        ]


async def test_late_answer_at_the_terminal_does_not_decide_the_next_call():
    decisions, second_call_is_pending, answers = [], threading.Event(), iter([True, False])

    async def call_two_tools(turn):
        request = turn.request
        decisions.extend([(await request.approve([PendingToolCall(name, {})])).approved for name in "ab"])

    def answer_prompt(question):
        second_call_is_pending.wait()
        return next(answers)

    async with open_home("kitchen", backend=FakeBackend(call_two_tools)) as home:
        session = home.rooms["kitchen"].session
        with home.bus.open_reader() as events, home.bus.open_reader() as observer:
            tasks = asyncio.gather(
                session.ask_agent("Go.", speak=False), wait_for_turn(session, events, answer_prompt)
            )
            confirmation_ids = (event["id"] async for event in observer if event["type"] == "confirmation")
            first_id = await anext(confirmation_ids)
            await asyncio.sleep(0)
            session.resolve_confirmation(first_id, approved=False)  # As the expiry of its prompt does.
            await anext(confirmation_ids)
            second_call_is_pending.set()
            await tasks
    assert decisions == [False, False]


@run_in_virtual_time
async def test_hang_up_denies_later_questions_and_keeps_the_background_answer():
    decisions = []

    async def ask_after_a_slow_tool(turn):
        await turn.call_tool("research", 20)
        decisions.append((await turn.request.approve([PendingToolCall("send_email", {})])).approved)
        await turn.stream_text("The draw is out.")

    async with open_home("kitchen", backend=FakeBackend(ask_after_a_slow_tool)) as home:
        await home.rooms["kitchen"].say_text("Research the draw.", wait_seconds=15)
        home.rooms["kitchen"].session.hang_up()
        await home.rooms["kitchen"].session.wait_for_background_runs()
        assert decisions == [False]
        assert [answer.reply for answer in home.registry.waiting_answers.list_answers()] == [
            "The draw is out."
        ]


@run_in_virtual_time
async def test_only_the_nearest_room_answers_to_a_name():
    async with open_home("kitchen", "hall", wake={"names": True}) as home:
        await asyncio.gather(
            *(
                room.say_text("Duke, who is serving?", wake=False, wait_seconds=5, level_db=level_db)
                for room, level_db in zip(home.rooms.values(), (10, 25), strict=True)
            )
        )
        assert [record.room for record in home.store.turns] == ["hall"]


@run_in_virtual_time
async def test_played_text_has_no_comma_from_an_early_first_clause():
    answer = "The home team won in three sets after a long match."
    async with open_home("kitchen", backend=FakeBackend(lambda turn: turn.stream_text(answer))) as home:
        home.backend.release_threshold = 0
        record = await home.rooms["kitchen"].session.ask_agent("Who won?")
        assert home.rooms["kitchen"].synthesizer.requests[0][0].endswith(",") and record.heard == answer
