"""Satellites from end to end."""

import asyncio
import sys

import numpy as np
import pytest
import soxr

from roomside.audio.satellite import client
from tests.support.audio_callbacks import measure_active_seconds
from tests.support.satellite import (
    DelayProxy,
    get_debian_python,
    run_fake_satellite,
    run_satellite_process,
    wait_until_async,
)
from tests.support.speech import create_silence, synthesize_speech


def filter_events(application, event_type):
    return [event for event in application.recorded_events if event["type"] == event_type]


async def wait_for_ready_earcon(*devices):
    """Wait until each device has finished playing it."""
    await wait_until_async(
        lambda: all(
            measure_active_seconds(c.played_audio, 24_000) > 0.5 and c.silent_block_count > 25
            for c in devices
        )
    )


async def test_only_the_room_with_the_higher_wake_snr_answers(start_host, localapi, letta):
    agents = {name: letta.create_agent() for name in ("den", "hall")}
    rooms = {name: {"agent": agent.name} for name, agent in agents.items()}
    request = np.concatenate(
        [
            synthesize_speech("Hey Jarvis."),
            create_silence(0.2),
            synthesize_speech("What is the weather like today?"),
        ]
    )
    async with (
        start_host(letta=agents["den"].settings, rooms=rooms) as application,
        run_fake_satellite(localapi, application.port, "den") as den,
        run_fake_satellite(localapi, application.port, "hall", delay=0.03) as hall,
    ):
        await wait_for_ready_earcon(den, hall)
        den.played_blocks.clear()
        den.queue_capture_audio(request // 6)
        hall.queue_capture_audio(request // 2)
        (turn,) = await wait_until_async(lambda: filter_events(application, "turn"))
        assert (turn["room"], turn["outcome"]) == ("hall", "answered")
        assert [event["room"] for event in filter_events(application, "wake")] == ["hall"]
        assert not measure_active_seconds(den.played_audio)
        assert "weather" in agents["hall"].script.requests[0].utterance
        assert not agents["den"].script.requests


async def test_satellite_plays_the_disconnect_notice_and_reconnects(
    start_host, localapi, default_models, monkeypatch, caplog
):
    monkeypatch.setattr(client, "NOTICE_DELAY_SECONDS", 0)
    caplog.set_level("INFO", client.__name__)
    async with (
        start_host(audio={"earcons": False}) as application,
        run_fake_satellite(localapi, application.port, "den") as den,
    ):
        await wait_until_async(
            lambda: den.proxy.bytes_from_host > 48_000
        )  # With no earcon, this is the Notice.
        transport = application.rooms["den"].audio.transport
        application.rooms["den"].controls.set_muted(True)
        await wait_until_async(lambda: "Muted" in caplog.messages)  # It follows the Notice.
        den.proxy.drop_connections()
        await wait_until_async(lambda: den.played_blocks and den.silent_block_count > 5)
        assert "connection" in await default_models[0].transcribe(
            soxr.resample(den.played_audio, 24_000, 16_000)
        )
        await wait_until_async(transport.get_health_issue)
        den.proxy.is_up = True
        await wait_until_async(lambda: not transport.get_health_issue())


@pytest.mark.parametrize("packages", ["Debian's", "the newest"])
async def test_satellite_program_completes_a_turn_on_a_sound_card(
    start_host, localapi, letta, sound_card, tmp_path, packages
):
    agent = letta.create_agent()
    agent.script.queue_replies("It is sunny.")
    python = [get_debian_python() if packages == "Debian's" else sys.executable]
    async with start_host(
        letta=agent.settings, wake={"word": "none"}, audio={"earcons": False}
    ) as application:
        with (
            DelayProxy(localapi.address, application.port, localapi.add_node("den"), 0.03, 0.01) as proxy,
            run_satellite_process(tmp_path, f"127.0.0.1:{proxy.port}", sound_card.env, python) as process,
            sound_card.record_audio() as recording,
        ):
            await wait_until_async(lambda: "Listening" in (tmp_path / "log").read_text())
            await asyncio.sleep(2)
            before = recording.sample_count
            sound_card.play_audio(synthesize_speech("What is the weather like today?"), wait=False)
            await wait_until_async(
                lambda: (
                    filter_events(application, "turn")
                    and measure_active_seconds(recording.read_from(before)[1]) > 0.3
                )
            )
            assert "weather" in agent.script.requests[0].utterance

            application.rooms["den"].controls.set_muted(True)
            await wait_until_async(lambda: "Muted" in (tmp_path / "log").read_text())
            for _ in range(20):  # Audio in flight arrives first.
                sent = proxy.bytes_to_host
                await asyncio.sleep(0.5)
                if is_idle := proxy.bytes_to_host - sent < 1000:  # 0.5 s of audio is 16,000 bytes.
                    break
            assert is_idle
            process.terminate()
            assert await asyncio.to_thread(process.wait) == 0
    assert "Traceback" not in (tmp_path / "log").read_text()
