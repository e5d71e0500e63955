"""Agent selection, local commands and config reloads in a whole room."""

import pytest

from roomside.daemon.config.schema import ConfigError
from tests.support.daemon import write_config
from tests.support.letta import Reply
from tests.support.processes import find_free_port
from tests.support.speech import create_silence


def get_unreachable_letta_settings():
    return {"url": f"http://127.0.0.1:{find_free_port()}", "agent": "Frita"}


async def test_agent_name_wakes_the_room_and_selects_the_agent_and_its_voice(letta, open_room, monkeypatch):
    frita, oscar = letta.create_agent("Frita"), letta.create_agent("Oscar")
    agents = {"Frita": {}, "Oscar": {"voice": "en_US-john-medium"}}
    async with open_room(
        letta=frita.settings, agents=agents, wake={"word": "none", "names": True}
    ) as harness:
        voices, synthesize = [], harness.application.synthesizer.synthesize
        monkeypatch.setattr(
            harness.application.synthesizer,
            "synthesize",
            lambda text, voice=None: voices.append(voice) or synthesize(text, voice),
        )
        await harness.speak_text("Please pass me the salt.", "kristin")
        harness.queue_audio(create_silence(3))
        await harness.speak_text("Oscar, who won the match?", "kristin")
        assert (await harness.wait_for_turn())["agent"] == "Oscar"
        assert (await harness.wait_for_turn("And what is the weather like?"))["agent"] == "Oscar"
        assert set(voices) == {"en_US-john-medium"}
        assert (await harness.wait_for_turn("Frita, what is the score?"))["agent"] == "Frita"
    assert (len(oscar.script.requests), len(frita.script.requests)) == (2, 1)
    assert "salt" not in " ".join(oscar.script.requests[-1].user_texts)


async def test_timer_set_by_the_agent_survives_a_restart_and_timers_ring_offline(letta, open_room):
    agent = letta.create_agent()
    agent.script.queue_replies(
        Reply(calls=[("device_set_timer", {"seconds": 3600, "name": "pasta"})]), "Set."
    )
    async with open_room(letta=agent.settings) as harness:
        assert (await harness.wait_for_turn("Remind me when the pasta is done."))["heard"] == "Set."
        harness.application.rooms.scheduler.start_timer("local", 0.01, "eggs")
    async with open_room(letta=get_unreachable_letta_settings(), wake={"word": "hey_jarvis"}) as harness:
        await harness.wait_until(lambda: harness.room.state == "speaking")
        await harness.wait_until(lambda: harness.room.state == "idle")
        assert any(block.any() for block in harness.played_blocks)
        assert [
            (timer.name, timer.ringing) for timer in harness.application.rooms.scheduler.list_timers()
        ] == [
            ("eggs", True),
            ("pasta", False),
        ]
        assert (await harness.wait_for_turn("Stop, please."))["outcome"] == "local"
        assert [timer.name for timer in harness.application.rooms.scheduler.list_timers()] == ["pasta"]


async def test_volume_and_timer_commands_work_offline_and_mute_persists(open_room):
    async with open_room(letta=get_unreachable_letta_settings()) as harness:
        harness.application.rooms.scheduler.start_timer("local", 3600, "pasta")
        assert (await harness.wait_for_turn("Set the volume to forty."))["outcome"] == "local"
        await harness.wait_until(lambda: not harness.room.is_busy)
        assert (await harness.wait_for_turn("Cancel the timer."))["outcome"] == "local"
        assert harness.application.rooms.scheduler.list_timers() == []
        harness.room.controls.set_muted(True)
    async with open_room(letta=get_unreachable_letta_settings()) as harness:
        assert (harness.room.controls.volume, harness.room.is_muted) == (40, True)


async def test_reload_applies_live_sections_and_rejects_an_invalid_file(open_room, tmp_path):
    async with open_room(letta=get_unreachable_letta_settings()) as harness:
        write_config(tmp_path, letta=get_unreachable_letta_settings() | {"agent": "Oscar"}, language="de")
        assert await harness.application.reload_config() == ["language"]
        write_config(tmp_path, letta={"agnet": "Frita"})
        with pytest.raises(ConfigError):
            await harness.application.reload_config()
        assert (harness.application.config.letta.agent, harness.application.config.language) == (
            "Oscar",
            "en",
        )
