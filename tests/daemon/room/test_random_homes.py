"""Seeded random events across several whole rooms, in virtual time."""

import asyncio
import itertools
import logging
import random
from contextlib import suppress

import pytest

from roomside.bridge.agent import AgentError, Failure, PendingToolCall
from tests.support.fake_backend import FakeBackend
from tests.support.virtual_home import open_home
from tests.support.virtual_time import run_in_virtual_time

ROOM_NAMES = ("kitchen", "hall", "den")
SHORT_UTTERANCES = ("", "Yes.", "Yes.", "No.", "Stop.", "Thank you.", "Are you done?", "What's the answer?")


class RandomHousehold:
    """Each request names its room and a serial number, and so does its answer."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.serial_numbers = itertools.count()
        self.approved_count = 0
        self.typed_requests = []

    async def run_agent_turn(self, turn):
        rng = self.rng
        await asyncio.sleep(rng.choice([0.1, 1, 1, 4, 14]))
        if rng.random() < 0.3:
            await turn.stream_text("preamble")
            await turn.call_tool("search", rng.choice([0.1, 3, 70]))
        if rng.random() < 0.3:
            decision = await turn.request.approve([PendingToolCall("send_email", {"to": "Sam"})])
            self.approved_count += decision.approved
        if rng.random() < 0.1:
            raise AgentError(Failure.MODEL_ERROR, "scripted")
        await turn.stream_text(f"Reply for {turn.request.text}")

    async def use_room(self, name, room):
        rng, session = self.rng, room.session
        for _ in range(25):
            request = f"{rng.choice(['', '', 'Duke, '])}{name} request x{next(self.serial_numbers)}x."
            roll = rng.random()
            if roll < 0.4:
                await room.say_text(request, wake=rng.random() < 0.6)
            elif roll < 0.7:
                await room.say_text(rng.choice(SHORT_UTTERANCES), wake=rng.random() < 0.2)
            elif roll < 0.8:
                self.typed_requests.append(
                    asyncio.create_task(session.ask_agent(request, speak=rng.random() < 0.7))
                )
            elif roll < 0.85:
                session.announce_text("Dinner is ready.")
            elif roll < 0.87:
                session.stop()
            elif session.confirmation:
                session.resolve_confirmation(session.confirmation.id, approved=rng.random() < 0.7)
            await asyncio.sleep(rng.choice([0, 0.5, 2, 5, 12]))


@pytest.mark.parametrize("seed", range(6))
@run_in_virtual_time
async def test_random_events_keep_rooms_and_turns_apart(seed, caplog):
    household = RandomHousehold(seed)
    async with open_home(*ROOM_NAMES, backend=FakeBackend(household.run_agent_turn)) as home:
        await asyncio.gather(*itertools.starmap(household.use_room, home.rooms.items()))
        with suppress(TimeoutError):
            async with asyncio.timeout(3000):
                while home.registry.list_runs() or home.registry.is_busy:
                    await asyncio.sleep(5)
        assert not home.registry.list_runs() and not home.registry.is_busy
        assert all(request.done() for request in household.typed_requests)
    assert not [record for record in caplog.records if record.levelno >= logging.ERROR]

    stored = [
        [*turn.request.resend_texts, turn.request.text] for turn in home.backend.turns if turn.is_stored
    ]
    requests = [text for texts in stored for text in texts if "request" in text]
    assert len(requests) == len(set(requests)) > 3, "a request was stored twice"
    assert all(sum(name in " ".join(texts) for name in ROOM_NAMES) <= 1 for texts in stored)
    records = home.store.turns
    assert len({(record.room, record.generation) for record in records}) == len(records)
    for record in records:
        if record.outcome in ("answered", "deferred"):
            assert record.text.startswith(record.reply.removeprefix("Reply for "))
    assert not any("preamble" in text for room in home.rooms.values() for text in room.played_texts)
    approvals = [event for event in home.events if event["type"] == "confirmed" and event["approved"]]
    assert household.approved_count <= len(approvals)
    assert {event["reason"] for event in approvals} <= {"voice", "operator"}
