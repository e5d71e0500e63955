"""Regenerate docs/console.png from a spoken conversation with a real Letta and a scripted model.

Run it as root on an idle machine, because the image shows measured latencies:

    .venv/bin/python -m scripts.capture_console
"""

import tempfile
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

from playwright.sync_api import expect

from roomside.daemon.speech_models import load_speech_models
from tests.support.admin import DaemonHarness
from tests.support.admin_browser import launch_browser
from tests.support.daemon import make_config
from tests.support.letta import Reply, rest_server
from tests.support.tailscale_network import Tailnet

OUTPUT_PATH = Path(__file__).parents[1] / "docs/console.png"
VIEWPORT = {"width": 1280, "height": 920}
REQUESTS = ("Hey Jarvis. What's the weather like this evening?", "Can we play tennis before that?")
REPLIES = (
    "It will stay dry until about seven.",
    Reply(calls=[("conversation_search", {"query": "court"})]),
    "Court two is free from five to half past six.",
)


def main():
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="console-")))
        letta = stack.enter_context(rest_server())
        net = stack.enter_context(Tailnet(directory / "tailscaled.sock"))
        net.relay_port(urlsplit(letta.url).port)
        agent, laptop = letta.create_agent("Marlow"), net.add_peer("laptop")
        sections = {"letta": agent.settings, "admin": {"tailscale_socket": str(net.api.path)}}
        models = load_speech_models(make_config(directory, **sections))
        device = stack.enter_context(DaemonHarness(directory, models, net.device, **sections))
        device.api.post("ask", json={"text": "Warm up."})
        device.reset()
        device.api.put("mute?room=study", json={"muted": True})
        device.api.put("volume", json={"volume": 80})
        device.api.post("timers", json={"seconds": 540, "name": "Pasta"})
        device.api.post("timers", json={"seconds": 2700, "name": "Laundry"})
        device.api.post("alarms", json={"time": "7:00", "repeat": "weekdays"})
        agent.script.queue_replies(*REPLIES)
        browser = stack.enter_context(launch_browser(net, laptop, directory))
        for ordinal, text in enumerate(REQUESTS, 1):
            device.transports["kitchen"].capture_speech(text)
            device.wait_for_turn(ordinal)
            device.wait_for_room(state="listening")
        with browser.open_page(f"http://{net.device.address}:8484", viewport=VIEWPORT) as page:
            expect(page.locator(".reply")).to_have_count(len(REQUESTS))
            page.screenshot(path=OUTPUT_PATH)


if __name__ == "__main__":
    main()
