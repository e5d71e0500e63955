"""The admin server's overhead: turn latency under many event subscribers, and idle CPU and memory.

The real daemon on the virtual sound card, and a real Letta with a scripted model. Latency runs from the end
of speech to the first audio, on the card's clock. Turns with and without the load alternate.
"""

import argparse
import asyncio
import http.client
import multiprocessing
import socket
import statistics
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import psutil

from roomside.daemon.admin.client import AdminClient
from tests.support.daemon import Daemon
from tests.support.letta import rest_server
from tests.support.processes import find_free_port
from tests.support.soundcard import SAMPLE_RATE, SoundCard
from tests.support.speech import synthesize_speech
from tests.support.tailscale import FakeLocalApi

QUESTION = "When does the match begin?"
ANSWER = "It begins at noon."
SUBSCRIBER_COUNT = 50
STATUS_CALLS_PER_SECOND = 20
AUDIBLE_AMPLITUDE = 300


async def generate_load(address, ready, stop, results):
    """One subscriber is stalled, and five also request microphone levels, as consoles do."""
    received, latencies = 0, []

    async def read(stream):
        nonlocal received
        while data := await stream.read(65536):
            received += data.count(b"data: ")

    def format_request(query):
        return f"GET /api/v1/events{query} HTTP/1.1\r\nHost: {address[0]}\r\n\r\n".encode()

    def poll_status():
        connection, due = http.client.HTTPConnection(*address), time.monotonic()
        ready.set()
        while not stop.wait(max(0, (due := due + 1 / STATUS_CALLS_PER_SECOND) - time.monotonic())):
            started_at = time.monotonic()
            connection.request("GET", "/api/v1/status")
            response = connection.getresponse()
            assert response.read() and response.status == 200
            latencies.append(time.monotonic() - started_at)

    stalled = socket.socket()
    stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
    stalled.connect(address)
    stalled.sendall(format_request("?levels=true"))
    subscribers = []
    for number in range(SUBSCRIBER_COUNT - 1):
        stream, writer = await asyncio.open_connection(*address)
        writer.write(format_request("?levels=true" if number < 5 else ""))
        assert b" 200 " in await stream.readline()
        subscribers.append((writer, asyncio.create_task(read(stream))))
    await asyncio.to_thread(poll_status)
    assert not any(task.done() for _, task in subscribers)
    results.put((received, latencies))


def run_load_generator(*arguments):
    asyncio.run(generate_load(*arguments))


@contextmanager
def apply_load(address, totals):
    """The load generator is a separate process on this machine, so it also competes with the room for CPU."""
    context = multiprocessing.get_context("fork")
    ready, stop, results = context.Event(), context.Event(), context.Queue()
    process = context.Process(target=run_load_generator, args=(address, ready, stop, results), daemon=True)
    process.start()
    assert ready.wait(60)
    yield
    stop.set()
    totals.append(results.get(timeout=60))
    process.join()


def measure_turn_ms(daemon, card, recording, question):
    start, count = recording.sample_count, len(daemon.read_turns())
    card.play_audio(question)
    assert daemon.wait_for_turns(count + 1)[-1]["outcome"] == "answered"
    time.sleep(0.3)
    room, speaker = (
        np.flatnonzero(np.abs(side.astype(int)) > AUDIBLE_AMPLITUDE) for side in recording.read_from(start)
    )
    return (speaker[0] - room[-1]) * 1000 / SAMPLE_RATE


def measure_latency(directory, letta, admin, address, turns):
    unloaded_ms, loaded_ms, totals = [], [], []
    sections = {"letta": letta, "admin": admin, "wake": {"word": "none"}, "audio": {"earcons": False}}
    with (
        SoundCard() as card,
        Daemon(directory, env=card.env, **sections) as daemon,
        card.record_audio() as recording,
    ):
        question = synthesize_speech(QUESTION)
        measure_turn_ms(daemon, card, recording, question)
        AdminClient.for_state_directory(directory / "state").get("/status")
        for _ in range(turns):
            unloaded_ms.append(measure_turn_ms(daemon, card, recording, question))
            with apply_load(address, totals):
                loaded_ms.append(measure_turn_ms(daemon, card, recording, question))
    print(f"{'end of speech to first audio':<44}{'turns':>6}{'median':>10}{'range':>16}")
    load_label = f"{SUBSCRIBER_COUNT} subscribers, 1 stalled, {STATUS_CALLS_PER_SECOND} status calls/s"
    for name, times in (("no clients", unloaded_ms), (load_label, loaded_ms)):
        spread = f"{min(times):.0f}-{max(times):.0f} ms"
        print(f"{name:<44}{len(times):>6}{statistics.median(times):>7.0f} ms{spread:>16}")
    growth = statistics.median(loaded_ms) / statistics.median(unloaded_ms) - 1
    latencies = [latency for _, each in totals for latency in each]
    print(
        f"growth {growth:+.1%} (target: under 10%); {sum(events for events, _ in totals)} events delivered;"
    )
    print(f"{len(latencies)} status calls, median {statistics.median(latencies) * 1000:.1f} ms\n")


def measure_idle_cost(directory, letta, admin, seconds):
    """Three daemons side by side, each waiting for its wake word."""
    cases = {"admin off": {"enabled": False}, "admin on, never called": {}, "admin on, after a call": {}}
    with ExitStack() as stack:
        processes = []
        for number, changes in enumerate(cases.values()):
            card = stack.enter_context(SoundCard())
            case_settings = {**admin, **changes, "port": find_free_port()}
            daemon = stack.enter_context(
                Daemon(directory / str(number), env=card.env, letta=letta, admin=case_settings)
            )
            processes.append(psutil.Process(daemon.pid))
        time.sleep(3)
        AdminClient.for_state_directory(daemon.directory / "state").get("/status")
        before, started_at = [sum(process.cpu_times()[:2]) for process in processes], time.monotonic()
        time.sleep(seconds)
        print(f"{f'idle for {seconds} s':<44}{'CPU':>6}{'resident':>12}")
        for name, process, used in zip(cases, processes, before, strict=True):
            share = (sum(process.cpu_times()[:2]) - used) / (time.monotonic() - started_at)
            print(f"{name:<44}{share:>6.1%}{process.memory_info().rss / 1e6:>9.0f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=10, help="with the load, and as many without")
    parser.add_argument("--idle-seconds", type=int, default=15)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, rest_server() as letta:
        directory, agent = Path(name), letta.create_agent()
        agent.script.default_reply = lambda request: ANSWER
        with FakeLocalApi(directory / "tailscaled.sock") as tailscaled:
            tailscaled.add_node("laptop", "127.0.0.1")
            admin = {"tailscale_socket": str(tailscaled.path), "port": find_free_port()}
            if options.turns:
                measure_latency(
                    directory / "talk",
                    agent.settings,
                    admin,
                    (tailscaled.address, admin["port"]),
                    options.turns,
                )
            if options.idle_seconds:
                measure_idle_cost(directory, agent.settings, admin, options.idle_seconds)


if __name__ == "__main__":
    main()
