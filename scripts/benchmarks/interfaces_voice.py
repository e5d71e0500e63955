"""A spoken turn in the room, through a satellite, from a browser and on a call, with short and long texts.

Times are the daemon's own, from the end of speech to the first audio. They include Letta, whose model answers
at once, and leave out the sound card and the network. A local command's time ends when its reply is queued.
"""

import argparse
import math
import re
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

from playwright.sync_api import expect

from roomside.audio.interfaces import INPUT_SAMPLE_RATE
from roomside.daemon.admin.client import AdminClient
from scripts.benchmarks.echo_scene import create_reply_text
from scripts.benchmarks.phone_line import create_sip_settings, open_blocking_softphone
from scripts.benchmarks.satellite_echo import run_host_and_satellite
from tests.support import admin_browser
from tests.support.daemon import Daemon
from tests.support.kamailio import Kamailio
from tests.support.letta import rest_server
from tests.support.softphone import isolate_network
from tests.support.soundcard import SoundCard
from tests.support.speech import synthesize_speech
from tests.support.tailscale_network import Tailnet
from tests.support.tailscale_serve import run_fake_serve
from tests.support.tools import wait_until

SHORT_REQUEST = "When does the bakery open?"
LONG_REQUEST = (
    "I would like to know whether the bakery on the corner of the market square opens early on Saturday "
    "so I can buy two loaves and a box of pastries before I drive my parents to the station and whether I "
    "should order them the day before so that they are ready and paid for when I get there with the car."
)
CASES = {
    "short": (SHORT_REQUEST, create_reply_text(1)),
    f"a request of {len(LONG_REQUEST.split())} words": (LONG_REQUEST, create_reply_text(1)),
    "a reply of 120 sentences": (SHORT_REQUEST, create_reply_text(120)),
    "a local command": ("What time is it?", ""),
}


@contextmanager
def run_on_sound_card(run_daemon, agent, directory):
    settings = {"letta": agent.settings, "wake": {"word": "none"}, "audio": {"earcons": False}}
    with SoundCard() as card, run_daemon(directory, card.env, **settings):
        yield lambda text: card.play_audio(synthesize_speech(text))


def open_local_room(letta, agent, directory):
    return run_on_sound_card(Daemon, agent, directory)


def open_satellite_room(letta, agent, directory):
    link = SimpleNamespace(delay_ms=30, jitter_ms=10)
    return run_on_sound_card(
        lambda *arguments, **settings: run_host_and_satellite(link, *arguments, **settings), agent, directory
    )


@contextmanager
def open_browser_room(letta, agent, directory):
    with ExitStack() as stack:
        enter = stack.enter_context
        net = enter(Tailnet(directory / "tailscaled.sock"))
        net.relay_port(urlsplit(letta.url).port)
        sections = {
            "letta": agent.settings,
            "audio": {"transport": "none", "earcons": False},
            "admin": {"tailscale_socket": str(net.api.path)},
        }
        with net.device.enter_namespace():
            enter(Daemon(directory, **sections))
        socket_path, api = (
            directory / "state/admin.sock",
            AdminClient.for_state_directory(directory / "state"),
        )
        url = enter(run_fake_serve(net, socket_path, directory))
        wait_until(lambda: socket_path.exists() and api.get("/status")["console"], "the tailnet listener")
        chromium = enter(admin_browser.launch_browser(net, net.add_peer("laptop"), directory))
        page = enter(chromium.open_page(url, scripted_microphone=True))
        page.get_by_role("button", name="Talk from this browser").click()
        expect(page.locator("roomside-voice")).to_have_attribute("state", re.compile("idle|listening"))

        def speak_text(text):
            chromium.speak_text(page, text)
            time.sleep(0.3 + len(synthesize_speech(text)) / INPUT_SAMPLE_RATE)

        yield speak_text


@contextmanager
def open_phone_room(letta, agent, directory):
    sections = {"letta": agent.settings, "audio": {"transport": "none", "earcons": False}}
    with (
        isolate_network(directory, letta.url),
        Kamailio(directory) as server,
        Daemon(directory, **sections, sip=create_sip_settings(server)),
        open_blocking_softphone(server) as (run_async, softphone),
    ):
        handset = run_async(softphone.place_call)
        run_async(handset.record_speech)
        yield lambda text: run_async(handset.speak_text, text)


def measure_first_audio_ms(api, speak_text, text):
    with closing(api.stream_events(types="state")) as events:
        next(events)
        speak_text(text)
        speaking_event = next(event for event in events if event["state"] == "speaking")
    time.sleep(1)
    api.send_request("POST", "/stop", room=speaking_event["room"])
    time.sleep(1)
    (turn,) = api.get("/transcripts", limit=1)
    print({key: turn[key] for key in turn if key == "text" or key.endswith("_ms")}, file=sys.stderr)
    if turn["outcome"] == "local":
        return (speaking_event["time"] - turn["started_at"]) * 1000
    return turn["first_audio_ms"] or math.nan  # NaN if the stop preceded the first audio.


def main():
    room_factories = {
        "room": open_local_room,
        "satellite": open_satellite_room,
        "browser": open_browser_room,
        "phone": open_phone_room,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=room_factories, default=list(room_factories))
    parser.add_argument("--turns", type=int, default=3, help="for each median")
    options = parser.parse_args()
    print("| interface |", " | ".join(CASES), "|\n" + "|---" * (len(CASES) + 1) + "|")
    with rest_server() as letta:
        for name in options.parts:
            agent, cells = letta.create_agent(), []
            agent.send_text("Hello.")  # Letta's first turn is slow
            with (
                tempfile.TemporaryDirectory() as directory,
                room_factories[name](letta, agent, Path(directory)) as speak_text,
            ):
                time.sleep(3)
                api = AdminClient.for_state_directory(Path(directory, "state"))
                for text, agent.script.default_reply in CASES.values():
                    times = [measure_first_audio_ms(api, speak_text, text) for _ in range(options.turns)]
                    cells.append(f"{statistics.median(times):.0f} ms")
            print(f"| {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
