"""Latency and word errors of a G.711 call with packet loss and jitter, beside a room on the virtual card.

The call's latency is measured at the handset. The room's is the daemon's own, without the card's buffers.
"""

import argparse
import asyncio
import random
import statistics
import tempfile
import time
from pathlib import Path
from typing import override

from roomside.audio.interfaces import INPUT_SAMPLE_RATE
from scripts.benchmarks.phone_line import create_sip_settings
from scripts.benchmarks.speech_clips import compute_word_error_rate, load_clips
from tests.support.kamailio import Kamailio
from tests.support.letta import rest_server
from tests.support.letta_model import create_paced_reply
from tests.support.satellite import wait_until_async
from tests.support.softphone import isolate_network, open_softphone
from tests.support.soundcard import SoundCard
from tests.support.spoken_room import open_spoken_room

RELAY_PORT = 50000
TURN_TIMEOUT_SECONDS = 20


class LossyRelay(asyncio.DatagramProtocol):
    """Forwards each of two peers' packets to the other, with random loss and a uniform random delay."""

    def __init__(self, loss_rate, jitter_seconds):
        self._loss_rate, self._jitter_seconds = loss_rate, jitter_seconds
        self._random = random.Random(0)
        self._peers = set()

    @override
    def connection_made(self, transport):
        self._transport = transport

    @override
    def datagram_received(self, data, addr):
        self._peers.add(addr)
        for peer in self._peers - {addr}:
            if self._random.random() >= self._loss_rate:
                delay_seconds = self._random.uniform(0, self._jitter_seconds)
                asyncio.get_running_loop().call_later(delay_seconds, self._transport.sendto, data, peer)


async def _collect_turns(room, turn_count):
    """Return the transcript of the turns after `turn_count`, and the last of them, once all have ended."""
    deadline = time.monotonic() + TURN_TIMEOUT_SECONDS
    await wait_until_async(
        lambda: (
            time.monotonic() > deadline
            or any(turn["outcome"] == "answered" for turn in room.daemon.read_turns()[turn_count:])
        )
    )
    await wait_until_async(lambda: not any(each["runs"] for each in room.api.get("/status")["rooms"]))
    turns = [turn for turn in room.daemon.read_turns()[turn_count:] if turn["outcome"] == "answered"]
    return " ".join(turn["text"] for turn in turns), turns[-1] if turns else None


async def _measure_room(room, clips):
    for clip in clips:
        turn_count = len(room.daemon.read_turns())
        room.card.play_audio(clip.pcm)
        text, turn = await _collect_turns(room, turn_count)
        yield clip.text, text, turn and turn["first_audio_ms"]


async def _measure_call(room, server, clips, relay):
    await asyncio.get_running_loop().create_datagram_endpoint(lambda: relay, ("127.0.0.1", RELAY_PORT))
    async with open_softphone(server) as softphone:
        handset = await softphone.place_call()
        await handset.record_speech()
        for clip in clips:
            turn_count = len(room.daemon.read_turns())
            await handset.send_audio(clip.pcm)
            speech_ends_at = time.monotonic() + clip.speech_end_index / INPUT_SAMPLE_RATE
            await asyncio.sleep(speech_ends_at - time.monotonic())
            handset.clear_recording()
            speech_start = asyncio.create_task(handset.wait_for_speech_start())
            is_heard, _ = await asyncio.wait([speech_start], timeout=TURN_TIMEOUT_SECONDS)
            speech_start.cancel()
            latency_ms = (time.monotonic() - speech_ends_at) * 1000 if is_heard else None
            text, _ = await _collect_turns(room, turn_count)
            yield clip.text, text, latency_ms
            await asyncio.sleep(0.5)


async def _print_row(name, measurements):
    rows = [row async for row in measurements]
    error_rate = compute_word_error_rate([row[:2] for row in rows])
    latencies = [row[2] for row in rows if row[2]]
    print(
        f"| {name} | {len(latencies)}/{len(rows)} | {statistics.median(latencies):.0f} | {error_rate:.1%} |"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--speech", type=Path, required=True, help="a speech directory")
    parser.add_argument("--kind", default="commands", help="its subdirectory")
    parser.add_argument("--count", type=int, default=20)
    parser.add_argument("--loss", type=float, default=0.02)
    parser.add_argument("--jitter-ms", type=float, default=30)
    options = parser.parse_args()
    clips = [clip for clip in load_clips(options.speech, options.kind, "odd") if clip.text][: options.count]
    redirect_media = f'subst_body("/m=audio [0-9]+/m=audio {RELAY_PORT}/");'
    with (
        tempfile.TemporaryDirectory() as name,
        rest_server() as letta,
        SoundCard() as card,
        isolate_network(directory := Path(name), letta.url),
        Kamailio(directory, redirect_media) as server,
    ):
        agent = letta.create_agent()
        agent.script.default_reply = lambda request: create_paced_reply("All right.")
        sections = {
            "letta": agent.settings,
            "sip": create_sip_settings(server),
            "conversation": {"local_intents": False},
        }
        with open_spoken_room(directory, card, **sections) as room:
            print("| path | answered | median latency, ms | word errors |\n|---|---|---|---|")
            asyncio.run(_print_row("room", _measure_room(room, clips)))
            relay = LossyRelay(options.loss, options.jitter_ms / 1000)
            asyncio.run(_print_row("G.711 call", _measure_call(room, server, clips, relay)))


if __name__ == "__main__":
    main()
