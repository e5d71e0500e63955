"""Spoken timers and alarms through `roomside run` and the virtual sound card, with Letta unreachable."""

from tests.support.processes import find_free_port
from tests.support.spoken_room import open_spoken_room


def test_spoken_timer_and_alarm_survive_sigkill_and_only_the_named_one_is_cancelled(sound_card, tmp_path):
    letta = {"url": f"http://127.0.0.1:{find_free_port()}", "agent": "Frita"}
    with open_spoken_room(tmp_path, sound_card, letta=letta) as room:
        assert room.run_turn("Set a timer for twenty minutes.")["reply"] == "Timer, 20 minutes."
        assert room.run_turn("Wake me up at seven on weekdays.")["reply"] == "Alarm at 7 AM on weekdays."
        room.restart_after_sigkill()
        assert sorted(item["kind"] for item in room.api.get("/timers")) == ["alarm", "timer"]

        assert room.run_turn("Cancel the timer.")["outcome"] == "local"
        (alarm,) = room.api.get("/alarms")
        assert (alarm["time"], alarm["weekdays"]) == ("07:00", ["mon", "tue", "wed", "thu", "fri"])
        assert [item["id"] for item in room.api.get("/timers")] == [alarm["id"]]
