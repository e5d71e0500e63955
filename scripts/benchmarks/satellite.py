"""A satellite's memory and CPU, on Debian's own Python and the virtual sound card.

With --arm it runs instead on Debian 13's 32-bit Arm Python under qemu, and must carry sound both ways.
"""

import argparse
import asyncio
import tempfile
import time
from pathlib import Path

import psutil

from roomside.daemon.config.schema import Config
from roomside.daemon.speech_models import load_speech_models
from tests.support.audio_callbacks import measure_active_seconds
from tests.support.emulator import Emulator
from tests.support.satellite import DelayProxy, run_host, run_satellite_process, wait_until_async
from tests.support.soundcard import SoundCard
from tests.support.speech import synthesize_speech
from tests.support.tailscale import FakeLocalApi

SENTENCE = "The ferry leaves the harbour at nine, and the crossing takes a little under two hours. "


def _read_thread_cpu_seconds(pid):
    """Return CPU time by thread name, from schedstat, which is exact and not tick-based."""
    totals = {}
    for thread in Path(f"/proc/{pid}/task").iterdir():
        name = (thread / "comm").read_text().strip()
        totals[name] = totals.get(name, 0) + int((thread / "schedstat").read_text().split()[0]) / 1e9
    return totals


async def _measure_footprint(process, room, seconds):
    async def print_row(state):
        await asyncio.sleep(2)
        before, started_at = _read_thread_cpu_seconds(process.pid), time.monotonic()
        await asyncio.sleep(seconds)
        after, elapsed = _read_thread_cpu_seconds(process.pid), time.monotonic() - started_at
        shares = {name: 100 * (after[name] - before[name]) / elapsed for name in after}
        megabytes = psutil.Process(process.pid).memory_info().rss / 1e6
        print(f"| {state} | {megabytes:.1f} | {sum(shares.values()):.2f} | {shares['threaded-ml']:.2f} |")

    print("| state | resident MB | % of a core | of which PulseAudio's client threads |\n|---|---|---|---|")
    await print_row("listening")
    room.controls.set_muted(True)
    await print_row("muted")
    room.controls.set_muted(False)
    room.announce_text(SENTENCE * int(seconds))
    await print_row("speaking")
    print("\nTarget: under 40 MB and 3% of a core.")


async def _check_audio_both_ways(card, application, room):
    with card.record_audio() as recording:
        room.announce_text(SENTENCE)
        await wait_until_async(lambda: measure_active_seconds(recording.speaker) > 3 and not room.is_busy)
    await asyncio.sleep(1)
    card.play_audio(synthesize_speech("Hey Jarvis."), wait=False)
    await wait_until_async(lambda: any(event["type"] == "wake" for event in application.recorded_events))
    print("On 32-bit Arm under qemu: connected, played an announcement, and carried a wake word to the host.")


async def _run(arguments, directory):
    models = load_speech_models(Config())
    with SoundCard() as card, FakeLocalApi(directory / "tailscaled.sock") as api:
        python, env = None, card.env
        if arguments.arm:
            board = Emulator("armhf", ["python3-pyaudio", "python3-websockets", "libasound2-plugins"])
            python, env = board.python_command, board.create_environment(env=card.env)
        async with run_host(directory / "host", api, models) as application:
            with (
                DelayProxy(api.address, application.port, api.add_node("den")) as proxy,
                run_satellite_process(directory, f"127.0.0.1:{proxy.port}", env, python) as process,
            ):
                await wait_until_async(lambda: "den" in application.rooms or process.poll() is not None)
                if process.poll() is not None:
                    raise SystemExit((directory / "log").read_text())
                if arguments.arm:
                    await _check_audio_both_ways(card, application, application.rooms["den"])
                else:
                    await _measure_footprint(process, application.rooms["den"], arguments.seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=15, help="for each state")
    parser.add_argument("--arm", action="store_true")
    with tempfile.TemporaryDirectory() as directory:
        asyncio.run(_run(parser.parse_args(), Path(directory)))


if __name__ == "__main__":
    main()
