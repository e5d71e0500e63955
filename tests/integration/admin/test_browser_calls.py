"""Browser calls in headless Chromium, on the owner's laptop, with a real Letta."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

from roomside.bridge.agent import AgentError, Failure
from tests.support import tools
from tests.support.admin_browser import DESKTOP, PHONE, save_screenshot, send_message
from tests.support.letta import Reply

EXAMPLES_DIRECTORY = Path(__file__).parents[3] / "docs/examples"
LONG_REPLY = (
    "Once upon a time a small dragon lived by the sea. " + "Every morning it flew over the hills. " * 40
)


LONG_ARGUMENT = "Buy milk and eggs. " * 13 + "Then wire the savings"


@pytest.fixture(scope="module")
def example_url(site):
    with site.hosts["owner"].enter_namespace():
        server = ThreadingHTTPServer(
            ("127.0.0.1", 8000), partial(SimpleHTTPRequestHandler, directory=EXAMPLES_DIRECTORY)
        )
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    with server:
        yield f"{site.dashboard_origin}/agents.html"
        server.shutdown()


def start_call(page):
    page.get_by_role("button", name="Talk from this browser").click()
    expect(page.locator("roomside-voice")).to_have_attribute("state", re.compile("idle|listening"))


def test_call_supports_barge_in_agent_change_and_reconnection(site, device, browser):
    site.agent.script.queue_replies("The weather is sunny today.", LONG_REPLY, "Seven.")
    site.other_agent.script.queue_replies("Hello there.", LONG_REPLY)
    with browser.open_page(site.https_url, scripted_microphone=True) as page:
        voice = page.locator("roomside-voice")
        expect(voice).to_have_attribute("agent", site.agent.name)
        start_call(page)
        page.evaluate("startRecording()")

        browser.speak_text(page, "What is the weather like today?")
        first = device.wait_for_turn(1)
        assert (
            "weather" in first["text"].lower() and first["text"] == site.agent.script.requests[-1].utterance
        )
        assert "weather" in device.transcribe(np.trim_zeros(browser.take_recorded_audio(page)))

        message_count = len(site.agent.script.requests[-1].user_texts)
        browser.speak_text(page, "Tell me a long story.")
        tools.wait_until(
            lambda: len(site.agent.script.requests[-1].user_texts) > message_count, "the request"
        )
        expect(voice).to_have_attribute("state", "speaking")
        tools.wait_until(
            lambda: page.evaluate("recordedSamples.filter((x) => Math.abs(x) > 0.02).length") > 8000,
            "the long reply",
        )
        browser.speak_text(page, "Actually, what is three plus four?")
        interrupted_turn, next_turn = device.wait_for_turn(2), device.wait_for_turn(3)
        assert interrupted_turn["outcome"] == "interrupted" and interrupted_turn["heard"].startswith("Once")
        assert (next_turn["reply"], next_turn["outcome"]) == ("Seven.", "answered")
        expect(page.locator(".reply del")).to_contain_text("flew over the hills")
        expect(page.locator(".reply del")).not_to_contain_text("Once upon")
        expect(page.locator("details[open] .waterfall .track")).to_have_count(4)

        page.get_by_label("Agent").select_option(site.other_agent.name)
        tools.wait_until(
            lambda: device.list_rooms("browser")[0]["agent"] == site.other_agent.name, "the other agent"
        )

        # The daemon ends the call, as a restart would.
        device.api.delete(f"voice/{first['room']}")
        expect(voice).not_to_have_js_property("room", first["room"])
        expect(voice).to_have_attribute("state", re.compile("idle|listening"))
        browser.speak_text(page, "Good morning, who is this?")
        greeting = device.wait_for_turn(4)
        assert (greeting["agent"], greeting["reply"]) == (site.other_agent.name, "Hello there.")
        assert greeting["room"] != first["room"]

        browser.speak_text(page, "Tell me another story.")
        # The page may still show the last reply as speaking.
        tools.wait_until(lambda: len(site.other_agent.get_history()) >= 4, "the second story")
        expect(voice).to_have_attribute("state", "speaking")
    tools.wait_until(lambda: not device.list_rooms("browser"), "the closed tab's room to close")

    assert device.get_room()["agent"] == site.agent.name
    assert not any(transport.played_blocks for transport in device.transports.values())
    # A dropout in the browser's audio may split an utterance, so the count of turns is not fixed.
    history = site.other_agent.get_history()
    assert [role for role, _ in history] == ["user", "assistant"] * (len(history) // 2)
    assert len(set(history[::2])) == len(history[::2]) >= 2, history
    device.api.put("agent", json={"agent": site.other_agent.name})
    assert (
        device.api.post("ask", json={"text": "There?", "speak": False}).json()["reply"] == "You said: There?"
    )


def test_example_page_confirms_tool_call_while_room_request_waits(
    site, device, browser, example_url, tmp_path
):
    note = tmp_path / "note"
    site.tool_agent.script.queue_replies(
        Reply(calls=[(site.tool, {"path": str(note), "text": LONG_ARGUMENT})]), "Noted.", "Hi."
    )
    device.api.put("agent", json={"agent": site.tool_agent.name})
    with (
        browser.open_page(example_url, scripted_microphone=True) as page,
        ThreadPoolExecutor() as pool,
    ):
        page.get_by_label("Agent").select_option(site.tool_agent.name)
        start_call(page)
        with site.net.device.enter_namespace():
            bound = [
                line.split()[1][:8] for line in Path("/proc/thread-self/net/udp").read_text().splitlines()[1:]
            ]
        assert bound == [bytes(map(int, site.net.device.address.split(".")))[::-1].hex().upper()]

        browser.speak_text(page, "Please add milk to my list.")
        expect(page.locator("#state")).to_have_text("confirming")
        expect(page.locator("[part=question] dd")).to_have_text([str(note), LONG_ARGUMENT])
        save_screenshot(page, "example-approval")
        request_count = len(site.tool_agent.script.requests)
        room_response = pool.submit(device.api.post, "ask", json={"text": "Hello from the kitchen."})
        device.wait_for_room(state="thinking")
        assert len(site.tool_agent.script.requests) == request_count and not note.exists()
        page.get_by_role("button", name="Approve").click()

        assert room_response.result().json()["heard"] == "Hi."
        device.wait_for_turn(2)
        assert {each["room"][:7]: each["reply"] for each in device.list_turns()} == {
            "browser": "Noted.",
            "kitchen": "Hi.",
        }
        assert note.read_text() == f"{LONG_ARGUMENT}\n" and site.tool_agent.script.overlap_count == 0

        with device.override_admin_settings(voice_sessions=0):
            page.get_by_role("button", name="Talk from this browser").click()
            tools.wait_until(lambda: not device.list_rooms("browser"), "the hang-up")
            page.get_by_role("button", name="Talk from this browser").click()
            expect(page.get_by_role("alert")).to_contain_text("admin.voice_sessions")


@pytest.mark.parametrize("screen", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_console_controls_act_on_the_call(site, device, browser, tmp_path, screen):
    note = tmp_path / "note"
    site.tool_agent.script.queue_replies(
        Reply(calls=[(site.tool, {"path": str(note), "text": LONG_ARGUMENT})]), LONG_REPLY
    )
    with browser.open_page(site.https_url, scripted_microphone=True, **screen) as page:
        expect(page.locator("roomside-voice")).to_have_attribute("agent", site.agent.name)
        start_call(page)
        call = page.locator("roomside-voice").evaluate("(element) => element.room")
        page.get_by_label("Agent").select_option(site.tool_agent.name)
        device.wait_for_room(call, agent=site.tool_agent.name)

        page.get_by_role("button", name="Mute", exact=True).click()
        device.wait_for_room(call, muted=True)
        expect(page.locator("#decibels")).to_have_text("mic off")
        assert page.evaluate("microphoneStream.getAudioTracks()[0].enabled") is False

        send_message(page, "Write my list.")
        expect(page.locator(".approval dd").last).to_have_text(LONG_ARGUMENT)
        expect(page.locator(".approval dd").last).to_be_in_viewport(ratio=1)
        save_screenshot(page, f"call-approval-{screen['viewport']['width']}")
        page.get_by_role("button", name="Deny").click()
        expect(page.locator(".reply")).to_contain_text("flew over the hills")
        device.wait_for_room(call, state="speaking")
        page.get_by_role("button", name="Stop").click()
        turn = device.wait_for_turn(1)
        assert (turn["room"], turn["agent"], turn["outcome"]) == (call, site.tool_agent.name, "cancelled")

        page.get_by_role("button", name="kitchen").click()
        expect(page.get_by_role("button", name="Mute", exact=True)).to_be_enabled()
        expect(page.get_by_label("Agent")).to_have_value(site.agent.name)
        assert device.get_room(call)["agent"] == site.tool_agent.name
    assert not any(room["muted"] for room in device.list_rooms() if room["name"] != call)
    tools.wait_until(lambda: not device.list_rooms("browser"), "the call's room to close")


def test_example_page_reports_that_letta_is_offline(device, browser, example_url, monkeypatch):
    async def raise_offline():
        raise AgentError(Failure.OFFLINE, "Letta refused the connection")

    monkeypatch.setattr(device.application.backend, "list_agents", raise_offline)
    with browser.open_page(example_url) as page:
        expect(page.locator("#error")).to_have_text(
            "The agents cannot be listed: Letta refused the connection"
        )
