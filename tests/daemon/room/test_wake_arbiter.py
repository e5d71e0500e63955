import asyncio

from roomside.daemon.room.wake_arbiter import WakeArbiter
from tests.support.virtual_time import run_in_virtual_time


@run_in_virtual_time
async def test_room_with_the_highest_level_wins_for_each_word():
    arbiter = WakeArbiter()
    wakes = [("hall", "alexa", 12), ("kitchen", "alexa", 30), ("den", "hey_jarvis", 5)]
    assert await asyncio.gather(*(arbiter.arbitrate_wake(*wake) for wake in wakes)) == [False, True, True]
