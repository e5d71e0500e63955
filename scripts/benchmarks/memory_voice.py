"""Measures the sync's effect on turn latency: the real daemon on the virtual sound card, in three conditions.

The figure is the daemon's `first_audio_ms`. The microphone is open, which is the worst case: with a wake word
the sync pauses sooner.
"""

import argparse
import json
import signal
import socket
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from tests.support.daemon import Daemon, run_roomside, write_config
from tests.support.letta import rest_server
from tests.support.letta_proxy import Proxy
from tests.support.soundcard import SoundCard
from tests.support.speech import synthesize_speech
from tests.support.stigmem import run_stigmem_node
from tests.support.tools import wait_until
from tests.support.zep import run_fake_zep

QUESTIONS = ("What is the capital of France?", "How far away is the moon?", "Who wrote this book?")
OFF, SYNCING, HANGING = "sync off", "full sync", "every store hanging"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="each has three turns under each condition")
    parser.add_argument("--facts", type=int, default=1000)
    options = parser.parse_args()
    question_audio = [synthesize_speech(question) for question in QUESTIONS]
    turns, request_times, sent = {OFF: [], SYNCING: [], HANGING: []}, [], 0
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        letta, stigmem, zep, card = (
            stack.enter_context(run_server())
            for run_server in (rest_server, run_stigmem_node, run_fake_zep, SoundCard)
        )
        for index in range(options.facts):
            stigmem.assert_fact(
                f"user:{index}", f"fact {index}", scope="public", source=f"agent:{index // 400}"
            )
        agent, proxy = letta.create_agent(), stack.enter_context(Proxy(letta.url))
        agent.script.default_reply = "Certainly."
        unresponsive_url = (
            f"http://127.0.0.1:{stack.enter_context(socket.create_server(('127.0.0.1', 0))).getsockname()[1]}"
        )
        # Enough archives that the full sync outlasts the measurement.
        archives = [agent.id, *(letta.create_agent().id for _ in range(1 + options.rounds))][:16]
        memory = {
            OFF: {},
            SYNCING: {"stigmem": stigmem.settings, "zep": zep.settings, "letta": {"agents": archives}},
            HANGING: {
                "stigmem": {"url": unresponsive_url},
                "zep": zep.settings | {"base_url": unresponsive_url},
                "letta": {"agents": archives},
            },
        }
        sections = {
            "letta": agent.settings | {"url": proxy.url},
            "wake": {"word": "none"},
            "audio": {"earcons": False},
        }
        daemon = stack.enter_context(Daemon(directory, env=card.env, **sections))

        def run_turn(audio):
            count = len(daemon.read_turns())
            card.play_audio(audio)
            turn = daemon.wait_for_turns(count + 1)[-1]
            assert turn["outcome"] == "answered", turn
            time.sleep(0.5)
            return turn

        def sum_counter(name):
            status = json.loads(run_roomside("memory", "status", "--json", "-c", daemon.config).stdout)
            return sum(worker[name] for worker in status["workers"])

        def record_request(data, should_forward):
            if b"/archiv" not in data[:80]:
                return data
            request_times.append(time.time())
            return data if should_forward else b""

        wait_until(card.is_microphone_open, "the microphone")
        run_turn(question_audio[0])
        for _ in range(options.rounds):
            for condition, answered in turns.items():
                proxy.close_connections()  # Ends the requests that hang.
                proxy.transform_request = partial(record_request, should_forward=condition != HANGING)
                write_config(directory, **sections, memory=memory[condition])
                reload_count = daemon.log.count("Reloaded")
                daemon.process.send_signal(signal.SIGHUP)
                wait_until(lambda: daemon.log.count("Reloaded") > reload_count, "the reload")  # noqa: B023
                time.sleep(1)
                if condition == SYNCING:
                    wait_until(lambda: sum_counter("sent") > sent, "the sync to deliver facts", 300)  # noqa: B023
                answered += [run_turn(audio) for audio in question_audio]
                print(time.strftime("%X"), condition, "measured", file=sys.stderr, flush=True)
                if condition == SYNCING:
                    sent, pending = sum_counter("sent"), sum_counter("pending")

    print("| condition | turns | median | change | worst | archive requests while the user waited |")
    print("|---" * 6 + "|")
    latencies = {name: [turn["first_audio_ms"] for turn in answered] for name, answered in turns.items()}
    for condition, times in latencies.items():
        median = statistics.median(times)
        change = median / statistics.median(latencies[OFF]) - 1
        overlap_count = sum(
            0 <= at - turn["started_at"] <= turn["first_audio_ms"] / 1000
            for turn in turns[condition]
            for at in request_times
        )
        cells = [
            condition,
            len(times),
            f"{median:.0f} ms",
            f"{change:+.1%}",
            f"{max(times):.0f} ms",
            overlap_count,
        ]
        print("|", " | ".join(map(str, cells)), "|")
    print(f"\nThe full sync had delivered {sent:,} facts at its last turn, and had {pending:,} to go.")


if __name__ == "__main__":
    main()
