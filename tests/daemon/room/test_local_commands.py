"""Spoken local commands in whole rooms, in virtual time. It starts on a Friday at 08:00."""

import asyncio
import random
from datetime import time

import pytest

from roomside.audio.enums import Earcon
from tests.support.virtual_home import MemoryStore, open_home
from tests.support.virtual_time import run_in_virtual_time


async def speak_command(room, text):
    """Returns the text of the reply."""
    speech_count = len(room.speeches)
    await room.say_text(text, wait_seconds=5)
    return " ".join(speech.text for speech in room.speeches[speech_count:]).strip()


def list_names(home):
    return [item.name for item in home.registry.scheduler.items]


@pytest.mark.parametrize(
    "dialogue",
    [
        {
            "Set a pasta timer for ten minutes.": "Pasta timer, 10 minutes.",
            "Add 2 minutes.": "Pasta timer: 11 minutes and 54 seconds left.",
            "Pause the timer.": "Pasta timer: paused, with 11 minutes and 48 seconds left.",
            "Take an hour off the timer.": (
                "I can't change it by that much. Pasta timer: paused, with 11 minutes and 48 seconds left."
            ),
            "Resume the pasta timer.": "Pasta timer: 11 minutes and 48 seconds left.",
            "Turn off the alarm.": "There are no alarms.",
            "Cancel the timer.": "Pasta timer: Cancelled.",
            "How long is left on the timer?": "There are no timers.",
        },
        {
            "Wake me up at 6:30 on weekdays.": "Alarm at 6:30 AM on weekdays.",
            "Cancel the timer.": "There are no timers.",
            "Set a timer for 90 seconds.": "Timer, 1 minute and 30 seconds.",
            "Cancel all timers.": "Timer for 1 minute and 30 seconds: Cancelled.",
            "Skip the next alarm.": "6:30 AM alarm: skipped on Monday, January 18.",
            "Set an alarm for 9 pm.": "Alarm at 9 PM today.",
            "Cancel the alarm.": "There are several alarms. Say which one, or cancel all alarms.",
            "Cancel my 9 pm alarm.": "9 PM alarm: Cancelled.",
            "What alarms do I have?": "Alarm at 6:30 AM on weekdays.",
            "Set an alarm for 7 am today.": "I can't do that: it is in the past, or over a limit.",
        },
        {
            "Set a pasta sauce timer for 20 minutes.": "Pasta sauce timer, 20 minutes.",
            "Set a pasta timer for 10 minutes.": "Pasta timer, 10 minutes.",
            "Set a tea timer for 3 minutes.": "Tea timer, 3 minutes.",
            "Cancel the pasta timer.": "Pasta timer: Cancelled.",
            "Cancel the timer.": "There are several timers. Say which one, or cancel all timers.",
            "The tea one.": "Tea timer: Cancelled.",
        },
        {
            "What time is it?": "It's 8 AM.",
            "What's the date?": "It's Friday, January 15.",
            "Say that again.": "It's Friday, January 15.",
            "Volume five.": "Volume 50.",
            "Volume zero.": "Volume 10.",
        },
    ],
)
@run_in_virtual_time
async def test_each_command_says_what_it_did_and_reaches_no_agent(dialogue):
    async with open_home("kitchen") as home:
        assert {text: await speak_command(home.rooms["kitchen"], text) for text in dialogue} == dialogue
        assert home.backend.requests == [] and {record.outcome for record in home.store.turns} == {"local"}


@pytest.mark.parametrize(
    ("text", "sections"),
    [
        ("Frita, set a timer for 5 minutes.", {}),
        ("Turn off the burglar alarm.", {}),
        ("How long is left?", {}),
        ("Snooze.", {}),
        ("Set a timer for 5 minutes.", {"conversation": {"local_intents": False}}),
    ],
)
@run_in_virtual_time
async def test_request_goes_to_the_agent(text, sections):
    async with open_home("kitchen", **sections) as home:
        await speak_command(home.rooms["kitchen"], text)
        assert [request.text for request in home.backend.requests] == [text]


@run_in_virtual_time
async def test_language_with_no_phrase_table_gets_the_packages_replies():
    async with open_home("kitchen", language="nl") as home:
        texts = ["Zet een timer voor 5 minuten", "Hoe laat is het?", "Timer status", "Annuleer alle timers"]
        replies = [await speak_command(home.rooms["kitchen"], text) for text in texts]
        assert "5 minuten" in replies[0] and "4 minuten" in replies[2]
        assert replies[1::2] == ["Het is 08:00", "1 timer geannuleerd."]


@run_in_virtual_time
async def test_repeat_replays_the_agents_answer_and_the_agent_learns_of_local_changes():
    async with open_home("kitchen") as home:
        kitchen = home.rooms["kitchen"]
        await speak_command(kitchen, "Set a pasta timer for ten minutes.")
        await speak_command(kitchen, "What is the score?")
        assert await speak_command(kitchen, "Repeat that.") == "Three all."
        assert (
            len(home.backend.requests) == 1
            and "Pasta timer, 10 minutes." in home.backend.requests[0].notes[-1]
        )


@run_in_virtual_time
async def test_stop_the_timer_stops_only_the_one_that_rings():
    async with open_home("kitchen") as home:
        home.registry.scheduler.start_timer("kitchen", 1, "eggs")
        home.registry.scheduler.start_timer("kitchen", 900, "roast")
        await asyncio.sleep(5)
        assert await speak_command(home.rooms["kitchen"], "Stop the timer.") == "Eggs timer stopped."
        assert list_names(home) == ["roast"]


@pytest.mark.parametrize("wake", [True, False])
@run_in_virtual_time
async def test_snooze_rings_again_at_the_alarms_own_volume(wake):
    async with open_home("kitchen", audio={"volume": 10}) as home:
        kitchen = home.rooms["kitchen"]
        home.registry.scheduler.set_alarm("kitchen", time(8, 1))
        await asyncio.sleep(65)
        await kitchen.say_text("Snooze.", wake=wake, wait_seconds=530)
        assert [speech.text for speech in kitchen.speeches] == [
            "This is your 8:01 AM alarm.",
            "Snoozed for 9 minutes.",
        ]
        await asyncio.sleep(15)
        assert len(kitchen.speeches) == 3
        assert min(frame.volume for frame in kitchen.earcons if frame.earcon is Earcon.ALARM) == 0.5


@run_in_virtual_time
async def test_timer_spreads_and_is_reported_and_stopped_from_another_room():
    async with open_home("kitchen", "hall") as home:
        kitchen, hall = home.rooms.values()
        await speak_command(kitchen, "Set a pasta timer for 1 minute.")
        assert await speak_command(hall, "How long is left?") == "Pasta timer in kitchen: 54 seconds left."
        await asyncio.sleep(100)
        assert len(hall.speeches) == 1
        await asyncio.sleep(15)
        assert hall.speeches[-1].text == "Time is up: pasta."
        await hall.say_text("Stop.", wake=False, wait_seconds=1)
        ring_count = len(kitchen.earcons)
        await asyncio.sleep(30)
        assert (list_names(home), len(kitchen.earcons)) == ([], ring_count)


@run_in_virtual_time
async def test_timer_of_a_room_that_is_gone_rings_in_the_devices_own():
    store = MemoryStore()
    async with open_home("kitchen", "hall", store=store) as home:
        await speak_command(home.rooms["hall"], "Set a pasta timer for 1 minute.")
    async with open_home("renamed", store=store) as home:
        await asyncio.sleep(60)
        assert home.rooms["renamed"].speeches[0].text == "Time is up: pasta."


@run_in_virtual_time
async def test_broadcast_reaches_one_room_or_all_others():
    async with open_home("kitchen", "hall", "den") as home:
        assert (
            await speak_command(home.rooms["den"], "Tell the kitchen that dinner is ready.")
            == "Announced in kitchen."
        )
        assert (
            await speak_command(home.rooms["den"], "Tell everyone we're leaving.")
            == "Announced in kitchen and hall."
        )
        assert home.rooms["kitchen"].played_texts == ["dinner is ready.", "we're leaving."]
        assert home.rooms["hall"].played_texts == ["we're leaving."]


@run_in_virtual_time
async def test_timed_mute_ends_on_time_after_a_restart():
    store = MemoryStore()
    async with open_home("kitchen", store=store) as home:
        assert (
            await speak_command(home.rooms["kitchen"], "Mute for ten minutes.")
            == "Microphone off for 10 minutes."
        )
    async with open_home("kitchen", store=store) as home:
        await asyncio.sleep(590)
        assert home.rooms["kitchen"].session.is_muted
        await asyncio.sleep(10)
        assert not home.rooms["kitchen"].session.is_muted


@pytest.mark.parametrize(
    "text", ["Set a timer for 5 minutes.", "Wake me at 7.", "Mute for an hour.", "Louder."]
)
@run_in_virtual_time
async def test_change_that_cannot_be_saved_is_reported(text):
    async with open_home("kitchen") as home:
        home.store.is_disk_full = True
        assert "couldn't save" in await speak_command(home.rooms["kitchen"], text)


@run_in_virtual_time
async def test_quiet_hours_lower_all_but_urgent_announcements():
    async with open_home("kitchen", quiet_hours={"start": "22:00", "end": "8:05", "volume": 30}) as home:
        kitchen = home.rooms["kitchen"]
        kitchen.session.announce_text("Smoke!", is_urgent=True)
        await asyncio.sleep(1)
        assert (kitchen.output.volume, kitchen.speeches[0].volume) == (0.3, 1.0)
        await asyncio.sleep(300)
        kitchen.session.announce_text("Good morning.")
        assert kitchen.output.volume == 1.0


@pytest.mark.parametrize("seed", range(3))
@run_in_virtual_time
async def test_random_commands_cancel_only_what_their_reply_names(seed):
    rng, names = random.Random(seed), ["pasta", "pasta sauce", "tea", "work"]
    templates = [
        *("Set a {} timer for 5 hours.", "Set a {} alarm for 7 am.") * 3,
        *(
            "Cancel the {} timer.",
            "Cancel the {} alarm.",
            "Pause the {} timer.",
            "Take 9 hours off the {} timer.",
        ),
        *(
            "Cancel the timer.",
            "Turn off the alarm.",
            "Cancel all timers.",
            "Stop.",
            "Snooze.",
            "The {} one.",
        ),
    ]
    async with open_home("kitchen", "hall") as home:
        for _ in range(40):
            before = home.registry.scheduler.items
            text = rng.choice(templates).format(rng.choice(names))
            reply = await speak_command(rng.choice(list(home.rooms.values())), text)
            await asyncio.sleep(10)
            for item in [item for item in before if item not in home.registry.scheduler.items]:
                kind = type(item).__name__.lower()
                assert f"{item.name} {kind}: cancelled" in reply.lower()
                assert text.endswith(" one.") or (kind in text and text.startswith(("Cancel", "Turn off")))
