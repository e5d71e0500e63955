"""Each feature through the API, the CLI and the library, on a small and a large input.

The real daemon on the virtual sound card, a real Letta with a scripted model, Kamailio and the fake Zep.
Times are medians, and a command's include starting Python.
"""

import argparse
import asyncio
import itertools
import json
import statistics
import tempfile
import time
from datetime import UTC, date, datetime, timedelta
from functools import partial
from pathlib import Path

import numpy as np

from roomside.bridge import StigmemLettaAdapter, StigmemZepAdapter
from roomside.daemon.admin.client import AdminClient
from roomside.daemon.room.limits import MAX_TEXT_CHARS
from roomside.daemon.speakers.service import MAX_SPEAKERS
from roomside.daemon.speakers.storage import FILE_NAME, StoredSpeaker, write_speakers
from roomside.daemon.store import Store
from roomside.daemon.store_settings import TranscriptSettings
from roomside.daemon.timers.limits import MAX_ITEM_COUNT
from roomside.daemon.turn_record import TurnRecord
from scripts.benchmarks.echo_scene import create_reply_text
from scripts.benchmarks.phone_line import CALLER_NUMBER, create_sip_settings, open_blocking_softphone
from tests.support.daemon import Daemon, run_roomside, write_config
from tests.support.kamailio import Kamailio
from tests.support.letta import rest_server
from tests.support.memory import make_fact_record
from tests.support.softphone import isolate_network
from tests.support.soundcard import SoundCard
from tests.support.speaker_model import install_speaker_model
from tests.support.speech import synthesize_speech, write_wav
from tests.support.spoken_room import open_spoken_room
from tests.support.zep import run_fake_zep

TEXTS = ("Dinner is ready.", create_reply_text(400)[:MAX_TEXT_CHARS])
TURN_COUNTS = (10, TranscriptSettings().max_turns)
FACT_COUNTS = (10, 500)
TIMER_COUNTS = (1, MAX_ITEM_COUNT - 1)
SPEAKER_COUNTS = (1, MAX_SPEAKERS)
SENTENCE_COUNTS = (1, 24)
FUTURE_DATE = str(date.today() + timedelta(days=30))
WRITE_INTERVAL_SECONDS = 0.11
"""The API accepts 10 writes a second."""


def measure_seconds(operation, run_count=3, clean_up=lambda: None):
    seconds = []
    for _ in range(run_count):
        started_at = time.monotonic()
        operation()
        seconds.append(time.monotonic() - started_at)
        clean_up()
    return statistics.median(seconds)


def run_cli(config, *arguments):
    result = run_roomside(*arguments, "--config", config)
    assert result.returncode == 0, result.stderr


async def store_turns(state_directory, count):
    store = Store(state_directory, TranscriptSettings())
    for number in range(count):
        store.save_turn(
            TurnRecord(str(number), "den", "Frita", number, 1e9, "voice", TEXTS[0], create_reply_text(2))
        )
    await store.close()


def store_speakers(state_directory, count):
    speakers = (
        StoredSpeaker(
            name=f"Speaker {number}",
            enrolled_at=datetime.now(UTC),
            model_sha256="",
            embedding=np.random.default_rng(number).normal(size=512).tolist(),
            target_similarity=0.7,
            impostor_similarity=0.1,
        )
        for number in range(count)
    )
    write_speakers(state_directory / FILE_NAME, speakers)


def measure_timers(api, bind_cli, count):
    """Each measurement starts with `count` timers and as many alarms."""

    def send_write(method, path, body=None):
        time.sleep(WRITE_INTERVAL_SECONDS)
        api.send_request(method, path, body)

    for number in range(count):
        send_write("POST", "/timers", {"seconds": 9000 + number, "name": f"timer {number}"})
        send_write("POST", "/alarms", {"time": f"7:{number:02}", "date": FUTURE_DATE})
    for path, body, arguments in (
        ("/timers", {"seconds": 600}, ("timers", "start", "10m")),
        (
            "/alarms",
            {"time": "9:00", "repeat": "weekdays"},
            ("alarms", "set", "9:00", "--repeat", "weekdays"),
        ),
    ):
        delete_item = partial(send_write, "DELETE", f"{path}/last")
        add_item = partial(api.send_request, "POST", path, body | {"name": "last"})
        yield "API", f"add to {path[1:]}", measure_seconds(add_item, clean_up=delete_item)
        add_item = bind_cli(*arguments, "--name", "last")
        yield "CLI", f"add to {path[1:]}", measure_seconds(add_item, clean_up=delete_item)


def measure_running_daemon(letta, directory, size_index):
    agent, text, turns = letta.create_agent(), TEXTS[size_index], TURN_COUNTS[size_index]
    agent.script.default_reply = "Noted."
    asyncio.run(store_turns(directory / "state", turns))
    store_speakers(directory / "state", SPEAKER_COUNTS[size_index])
    sections = {"letta": agent.settings, "speakers": {"model": str(install_speaker_model())}}
    with SoundCard() as card, open_spoken_room(directory, card, wake={}, **sections) as room:
        api, daemon = room.api, room.daemon
        events = api.stream_events(types="state")
        next(events)

        def bind_cli(*arguments):
            return lambda: run_cli(daemon.config, *arguments)

        def wait_for_state(state):
            next(event for event in events if event["state"] == state)

        def stop_speech():
            api.send_request("POST", "/stop")
            wait_for_state("idle")

        def announce_text():
            api.send_request("POST", "/say", {"text": text})
            wait_for_state("speaking")

        yield from measure_timers(api, bind_cli, TIMER_COUNTS[size_index])
        for name in ("status", "timers", "alarms", "speakers", "logs"):
            yield "API", name, measure_seconds(partial(api.get, f"/{name}"))
            arguments = (name, "list") if name == "speakers" else (name,)
            yield "CLI", name, measure_seconds(bind_cli(*arguments))
        yield "API", "reload", measure_seconds(lambda: api.send_request("POST", "/reload"))
        yield "CLI", "reload", measure_seconds(bind_cli("reload"))
        archive = directory / "backup.tar.gz"
        yield "CLI", "backup", measure_seconds(bind_cli("backup", archive), 1)
        yield "API", "the latest 50 turns", measure_seconds(lambda: api.get("/transcripts"))
        yield (
            "API",
            "the turns of a room that has none",
            measure_seconds(lambda: api.get("/transcripts", room="hall")),
        )
        yield "CLI", "every turn", measure_seconds(bind_cli("transcripts", "-n", turns), 1)
        yield "CLI", "every turn, as JSON", measure_seconds(bind_cli("transcripts", "-n", turns, "--json"), 1)
        yield "API", "say, until it plays", measure_seconds(announce_text, clean_up=stop_speech)
        yield "CLI", "say", measure_seconds(bind_cli("say", text), clean_up=stop_speech)
        announce_text()
        yield "API", "stop", measure_seconds(stop_speech, 1)
        yield (
            "API",
            "ask",
            measure_seconds(lambda: api.send_request("POST", "/ask", {"text": text, "speak": False}), 3),
        )
        yield (
            "API",
            "erase every turn",
            measure_seconds(lambda: api.send_request("DELETE", "/transcripts"), 1),
        )
    yield "CLI", "restore", measure_seconds(lambda: run_cli(daemon.config, "restore", archive, "--force"), 1)


def measure_outgoing_calls(letta, directory, size_index):
    """The times run until the callee, who answers at once, hears the message."""
    sections = {"letta": letta.create_agent().settings, "audio": {"transport": "none"}}
    body, handsets = {"number": CALLER_NUMBER, "text": TEXTS[size_index]}, []
    directory.mkdir()
    with (
        isolate_network(directory, letta.url),
        Kamailio(directory) as server,
        Daemon(directory, **sections, sip=create_sip_settings(server) | {"pin": "4821"}) as daemon,
        open_blocking_softphone(server) as (run_async, softphone),
    ):
        api = AdminClient.for_state_directory(directory / "state")
        run_async(softphone.register_number)

        async def wait_for_message(place_call):
            _, handset = await asyncio.gather(asyncio.to_thread(place_call), softphone.answer_call())
            handsets.append(handset)
            await handset.wait_for_speech_start()

        for interface, place_call in (
            ("API", lambda: api.send_request("POST", "/calls", body)),
            ("CLI", lambda: run_cli(daemon.config, "call", *body.values())),
        ):
            operation = partial(run_async, wait_for_message, place_call)
            seconds = measure_seconds(operation, clean_up=lambda: run_async(handsets.pop().call.hangup))
            yield interface, "call, until it is heard", seconds


def measure_standalone_commands(letta, directory, size_index):
    agent = letta.create_agent()
    agent.script.default_reply = "Noted."
    config = write_config(directory, letta=agent.settings)
    wav = write_wav(
        directory / "in.wav",
        np.concatenate(
            [synthesize_speech(create_reply_text(1, n)) for n in range(SENTENCE_COUNTS[size_index])]
        ),
    )
    yield "CLI", "ask", measure_seconds(lambda: run_cli(config, "ask", TEXTS[size_index]), 3)
    yield "CLI", "ask --wav", measure_seconds(lambda: run_cli(config, "ask", "--wav", wav), 1)
    agent.script.default_reply = create_reply_text(SENTENCE_COUNTS[size_index])
    yield (
        "CLI",
        "ask --out",
        measure_seconds(lambda: run_cli(config, "ask", "Hello", "--out", directory / "out.wav"), 1),
    )
    yield "CLI", "replay", measure_seconds(lambda: run_cli(config, "replay", wav), 1)
    yield (
        "CLI",
        "say --dry-run",
        measure_seconds(lambda: run_cli(config, "say", "--dry-run", TEXTS[size_index])),
    )
    yield "CLI", "tools", measure_seconds(lambda: run_cli(config, "tools"), 3)


def measure_memory(letta, directory, size_index):
    count, agent = FACT_COUNTS[size_index], letta.create_agent()
    facts, new_facts = (
        [make_fact_record(number) for number in range(count)],
        map(make_fact_record, itertools.count(count)),
    )
    config, file = write_config(directory, letta=agent.settings), directory / "facts.json"
    file.write_text(json.dumps(facts))
    yield "CLI", "memory push", measure_seconds(lambda: run_cli(config, "memory", "push", file), 1)
    yield (
        "CLI",
        "memory push, all present",
        measure_seconds(lambda: run_cli(config, "memory", "push", file), 1),
    )
    yield "CLI", "memory pull", measure_seconds(lambda: run_cli(config, "memory", "pull"), 1)
    with StigmemLettaAdapter(letta.url, letta.token) as adapter:
        other = letta.create_agent().id
        yield (
            "library",
            "batch push",
            measure_seconds(lambda: adapter.batch_push_to_letta(facts, agent_id=other), 1),
        )
        yield (
            "library",
            "push one more",
            measure_seconds(lambda: adapter.push_to_letta(next(new_facts), agent_id=other)),
        )
        yield "library", "pull", measure_seconds(lambda: adapter.pull_from_letta(other), 1)
    with run_fake_zep() as zep, StigmemZepAdapter(**zep.settings) as adapter:
        remaining_facts = iter(facts)
        yield (
            "library",
            "assert to Zep, each",
            measure_seconds(lambda: adapter.assert_to_zep(next(remaining_facts), "sam"), count),
        )
        zep.extract_edges()
        yield "library", "query Zep", measure_seconds(lambda: adapter.query_from_zep("team", "sam"), 3)


def main():
    parts = {
        "running": measure_running_daemon,
        "phone": measure_outgoing_calls,
        "alone": measure_standalone_commands,
        "memory": measure_memory,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    print(
        f"Small and large: {len(TEXTS[0])} and {len(TEXTS[1]):,} characters; "
        f"{TURN_COUNTS[0]} and {TURN_COUNTS[1]:,} "
        f"stored turns; {FACT_COUNTS[0]} and {FACT_COUNTS[1]:,} facts; "
        f"{TIMER_COUNTS[0]} and {TIMER_COUNTS[1]} timers and alarms; "
        f"{SPEAKER_COUNTS[0]} and {SPEAKER_COUNTS[1]} speakers; "
        f"{SENTENCE_COUNTS[0]} and {SENTENCE_COUNTS[1]} spoken sentences.\n"
    )
    print("| interface | feature | small | large |\n|---|---|---|---|")
    with rest_server() as letta, tempfile.TemporaryDirectory() as directory:
        for name in parser.parse_args().parts:
            small, large = (list(parts[name](letta, Path(directory, f"{name}{n}"), n)) for n in (0, 1))
            for (interface, feature, first), (*_, second) in zip(small, large, strict=True):
                print(f"| {interface} | {feature} | {first:.3f} s | {second:.3f} s |", flush=True)


if __name__ == "__main__":
    main()
