"""One host's latency and memory with one room, and with eight of which two are in conversation.

The host is `roomside run` with a real Letta. The satellites are the real client with a fake audio
device, in this process, and the six idle ones capture unaddressed speech throughout. Latency runs from the
end of speech to the first audio of the answer, both at the satellite, less Letta's time.
"""

import argparse
import asyncio
import random
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path

import numpy as np
import psutil

from scripts.benchmarks.letta_monitor import monitor_letta
from scripts.benchmarks.speech_clips import trim_clip
from scripts.benchmarks.speech_live import AUDIBLE_AMPLITUDE
from tests.support.daemon import Daemon
from tests.support.letta import rest_server
from tests.support.satellite import create_host_sections, run_fake_satellite, wait_until_async
from tests.support.speech import synthesize_speech
from tests.support.tailscale import FakeLocalApi

# Two wake words, because wake arbitration answers one word in only one room at a time.
WAKE_WORDS_BY_ROOM = {"room-0": ("hey_jarvis", "Hey Jarvis"), "room-1": ("alexa", "Alexa")}
QUESTIONS = (
    "what is the weather like today?",
    "how long does the train to the coast take?",
    "when does the library close on Saturday?",
    "what should I cook tonight?",
)
UNADDRESSED_SPEECH = "The ferry left the harbour at nine, and the crossing took a little under two hours."


async def measure_turns(device, agent, clips, monitor, turn_count, seed):
    def list_audible_times():
        return [
            played_at
            for played_at, block in device.played_blocks
            if np.abs(np.frombuffer(block, np.int16)).max() > AUDIBLE_AMPLITUDE
        ]

    rng, latencies = random.Random(seed), []
    for index in range(turn_count):
        await asyncio.sleep(rng.uniform(0, 1))
        device.played_blocks.clear()
        clip = clips[index % len(clips)]
        device.queue_capture_audio(clip.pcm[: clip.speech_end_index])
        try:
            first_audio_at = (await wait_until_async(list_audible_times, 20))[0]
        except TimeoutError:
            continue
        request = next(each for each in reversed(monitor.requests) if each.target_id == agent.id)
        latencies.append(
            first_audio_at - device.capture_finished_at - (request.completed_at - request.sent_at)
        )
        await wait_until_async(lambda: time.monotonic() - list_audible_times()[-1] > 0.5)
    return latencies


async def measure_host(daemon, local_api, port, agents, monitor, options):
    host = psutil.Process(daemon.pid)
    clips = [
        [trim_clip("", "", synthesize_speech(f"{phrase}, {question}")) for question in QUESTIONS]
        for _, phrase in WAKE_WORDS_BY_ROOM.values()
    ]
    unaddressed_speech, devices, rows = synthesize_speech(UNADDRESSED_SPEECH, "kristin") // 2, [], []

    async def measure_latencies_ms(active_count, turn_count):
        jobs = (
            measure_turns(devices[i], agents[i], clips[i], monitor, turn_count, i)
            for i in range(active_count)
        )
        return np.concatenate(await asyncio.gather(*jobs)) * 1000

    print(
        "| rooms | talking | answered | median ms | 95th ms | host MB | host's % of a core, all listening |"
    )
    print("|---|---|---|---|---|---|---|")
    async with AsyncExitStack() as stack:
        for room_count, active_count in ((1, 1), (options.rooms, 2)):
            while len(devices) < room_count:
                satellite = run_fake_satellite(local_api, port, f"room-{len(devices)}")
                devices.append(await stack.enter_async_context(satellite))
                await wait_until_async(lambda: daemon.log.count("A satellite connected") >= len(devices))
            for device in devices[active_count:]:
                device.queue_capture_audio(np.tile(unaddressed_speech, 3 + 2 * options.turns))
            host.cpu_percent()
            await asyncio.sleep(4)
            idle_cpu_percent = host.cpu_percent()
            await measure_latencies_ms(active_count, 1)  # An agent's first turn includes its look-up.
            latencies = await measure_latencies_ms(active_count, options.turns)
            rows.append((np.median(latencies), host.memory_info().rss / 1e6))
            print(
                f"| {room_count} | {active_count} | {len(latencies)} of {active_count * options.turns} "
                f"| {rows[-1][0]:.0f} | {np.percentile(latencies, 95):.0f} "
                f"| {rows[-1][1]:.0f} | {idle_cpu_percent:.1f} |",
                flush=True,
            )
    (one_ms, one_mb), (many_ms, many_mb) = rows
    print(f"\nMedian latency: {many_ms / one_ms:.2f} times one room's (target: at most 1.5).")
    print(f"Memory: {(many_mb - one_mb) / (options.rooms - 1):.1f} MB for each further room (under 25).")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rooms", type=int, default=8, choices=range(2, 17), metavar="2..16")
    parser.add_argument("--turns", type=int, default=8, help="in each active room")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as directory,
        FakeLocalApi(Path(directory, "tailscaled.sock")) as local_api,
        rest_server() as letta,
        monitor_letta(letta.url) as monitor,
    ):
        agents = [letta.create_agent() for _ in WAKE_WORDS_BY_ROOM]
        for agent in agents:
            agent.script.default_reply = "It is sunny."
        sections = create_host_sections(
            local_api,
            # With `final`, speech never starts before Letta finishes, so all of its time can be subtracted.
            letta=agents[0].settings | {"url": monitor.url, "speak": "final"},
            audio={"transport": "none", "earcons": False},
            rooms={
                room: {"agent": agent.name, "wake_word": wake_word}
                for (room, (wake_word, _)), agent in zip(WAKE_WORDS_BY_ROOM.items(), agents, strict=True)
            },
        )
        with Daemon(directory, **sections) as daemon:
            port = sections["satellites"]["port"]
            asyncio.run(measure_host(daemon, local_api, port, agents, monitor, options))


if __name__ == "__main__":
    main()
