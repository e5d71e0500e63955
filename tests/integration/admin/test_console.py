"""The console in headless Chromium, on the owner's laptop, with two rooms and a real Letta."""

import json
import re
import threading
import time
from contextlib import contextmanager
from functools import partial
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect
from typer.testing import CliRunner

from roomside.audio.frames import IgnoredSpeechFrame, SpeechStartedFrame, UtteranceFrame, WakeWordFrame
from roomside.daemon.cli import app
from roomside.daemon.turn_record import TurnRecord
from tests.support import tools
from tests.support.admin import DaemonHarness
from tests.support.admin_browser import DESKTOP, PHONE, save_screenshot, send_message
from tests.support.daemon import run_roomside
from tests.support.letta import Reply
from tests.support.speaker_model import ENROLLMENT_TEXT, install_speaker_model

MARKUP = '<img src=x onerror="window.ran=1"><b>bold</b>'

both_widths = pytest.mark.parametrize("screen", [DESKTOP, PHONE], ids=["desktop", "phone"])


@contextmanager
def open_console(site, browser, screen=DESKTOP):
    with browser.open_page(site.url, **screen) as page:
        expect(page.locator("#connection")).to_have_text("Live")
        yield page


def open_second_tab(page):
    tab = page.context.new_page()
    tab.goto(page.url)
    expect(tab.locator("#connection")).to_have_text("Live")
    return tab


def double_tap(page, control, screen):
    """Activate one screen position twice, whatever is there after the first time."""
    control.hover()
    box = control.bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    if screen is not PHONE:
        return page.mouse.dblclick(x, y, delay=60)
    # With explicit timestamps, the interval between the taps does not depend on the machine's load.
    session, started_at = page.context.new_cdp_session(page), page.evaluate("Date.now() / 1000")
    for index, (event_type, points) in enumerate([("touchStart", [{"x": x, "y": y}]), ("touchEnd", [])] * 2):
        event = {"type": event_type, "touchPoints": points, "timestamp": started_at + 0.06 * index}
        session.send("Input.dispatchTouchEvent", event)
    return None


def post_utterance(device, text):
    """Deliver `text` to the kitchen as if its audio input had transcribed it."""
    room, now = device.application.rooms["kitchen"], time.monotonic()
    for frame in (SpeechStartedFrame(), UtteranceFrame(text, now, now)):
        device.run_on_loop(room.post_event, frame)


def save_turn(device, turn_id, **fields):
    defaults = {"room": "kitchen", "agent": "Marlow", "text": f"Request {turn_id}", "reply": "Done."}
    record = TurnRecord(id=turn_id, generation=0, started_at=0, source="voice", **defaults | fields)
    device.run_on_loop(device.application.store.save_turn, record)


def test_approval_is_in_view_on_a_phone_and_its_timeout_is_explained(site, device, browser, tmp_path):
    note = tmp_path / "note"
    call = Reply(calls=[(site.tool, {"path": str(note), "text": "milk\u202e"})])
    site.tool_agent.script.queue_replies(call, "Not written.")
    request = {"text": "Note it.", "agent": site.tool_agent.name, "speak": False, "wait": False}
    with device.open_temporary_room("porch") as advance_clock, open_console(site, browser, PHONE) as page:
        tab = open_second_tab(page)
        page.locator("footer").scroll_into_view_if_needed()
        device.api.post("ask?room=porch", json=request)
        expect(page.get_by_role("button", name="Approve")).to_be_in_viewport(ratio=1)
        expect(page.locator(".approval h2")).to_be_in_viewport(ratio=1)
        expect(page.locator(".approval dd").last).to_have_text(r"milk\u{202e}")
        expect(page.locator(".approval").get_by_role("timer")).to_have_text(re.compile(r"in \d:\d\d"))
        save_screenshot(page, "approval-phone")
        advance_clock(61)
        for each in (page, tab):
            expect(each.locator(".notice")).to_contain_text(f"in time, so {site.tool} did not run")
            expect(each.locator(".approval")).to_have_count(0)
        assert device.wait_for_turn(1)["tool_calls"] == [{"name": site.tool, "outcome": "denied"}]
        expect(page.locator(".tools .denied")).to_contain_text(site.tool)
        page.get_by_role("button", name="Dismiss").click()
        expect(page.locator("#approvals")).to_be_hidden()
    assert not note.exists()


def test_unrelated_speech_does_not_affect_a_typed_requests_approval(site, device, browser, tmp_path):
    note = tmp_path / "note"
    site.tool_agent.script.queue_replies(
        Reply(calls=[(site.tool, {"text": "x", "path": str(note)})]), "Done."
    )
    device.api.put("agent", json={"agent": site.tool_agent.name})
    with open_console(site, browser) as page:
        send_message(page, "Note it.")
        expect(page.locator(".approval").get_by_role("timer")).to_be_visible()
        confirmation_id = device.get_room()["confirmation"]["id"]
        post_utterance(device, "Could you pass me the salt?")
        assert device.get_room()["confirmation"]["id"] == confirmation_id
        with page.expect_response(f"**/confirmations/{confirmation_id}?*") as decision:
            page.get_by_role("button", name="Deny").click()
        assert decision.value.status == 200


def test_background_run_and_its_waiting_answer_appear_in_console_and_cli(site, device, browser):
    def run_cli(*arguments):
        return CliRunner().invoke(app, ["runs", *arguments, "--config", str(device.config_path)]).stdout

    resume_event, request_count = threading.Event(), len(site.agent.script.requests)
    site.agent.script.queue_replies(Reply("Court two is free at five.", resume_event=resume_event))
    with device.open_temporary_room("porch") as advance_clock, open_console(site, browser) as page:
        page.get_by_role("button", name="porch").click()
        send_message(page, "Find me a court.")
        tools.wait_until(lambda: len(site.agent.script.requests) > request_count, "the model request")
        advance_clock(11)
        expect(page.locator(".unfinished .pill")).to_have_text("Working in the background")
        assert f"porch  {site.agent.name}  background for" in run_cli()
        advance_clock(120)
        resume_event.set()
        expect(page.locator("#answers p")).to_have_text("Court two is free at five.")
        assert f"{site.agent.name}: Court two is free at five." in run_cli()
        save_screenshot(page, "waiting-answer")
        page.locator("#waiting").get_by_role("button", name="Dismiss").click()
        expect(page.locator("#waiting")).to_be_hidden()
    assert json.loads(run_cli("--json")) == {"runs": [], "waiting_answers": []}


def test_detections_appear_in_console_and_cli(site, device, browser):
    add_detection = device.application.rooms.detections.add_detection
    device.run_on_loop(add_detection, "study", WakeWordFrame("hey_jarvis", 21.3, 0.98))
    device.run_on_loop(add_detection, "kitchen", IgnoredSpeechFrame(-14.2))
    with open_console(site, browser, PHONE) as page:
        page.get_by_role("button", name="Why did it wake?").click()
        expect(page.locator("#detections tr").nth(1)).to_contain_text("Ignored speech-14 dB")
        expect(page.locator("#detections tr").nth(2)).to_contain_text("hey_jarvis; no request0.98+21 dB")
        save_screenshot(page, "detections")
    output = CliRunner().invoke(app, ["wakes", "--room", "study", "--config", str(device.config_path)]).stdout
    assert output.endswith("study  woke on hey_jarvis, no request: +21 dB over the noise, score 0.98\n")
    assert "kitchen" not in output


def test_speaker_is_enrolled_in_the_selected_room_and_deleted(site, device, browser, monkeypatch):
    service = device.application.speakers
    monkeypatch.setattr(
        service, "settings", service.settings.model_copy(update={"model": str(install_speaker_model())})
    )
    with open_console(site, browser, PHONE) as page:
        page.on("dialog", lambda dialog: dialog.accept())
        page.get_by_role("button", name="study").click()
        page.get_by_role("button", name="Speakers").click()
        page.get_by_label("Speaker name").fill("Zoë")
        page.keyboard.press("Enter")
        expect(page.locator("#speakers [role=status]")).to_contain_text("read aloud in study")
        tools.wait_until(lambda: device.application.rooms["study"].audio.input._is_recording, "the recording")
        device.transports["study"].capture_speech(f"{ENROLLMENT_TEXT} {ENROLLMENT_TEXT}", blocks_per_tick=4)
        expect(page.locator("#speakers li")).to_contain_text("Zoë")
        save_screenshot(page, "speakers")
        assert [speaker["is_usable"] for speaker in device.api.get("speakers").json()["speakers"]] == [True]
        page.get_by_role("button", name="Delete").click()
        expect(page.locator("#speakers li")).to_have_count(0)
    assert device.api.delete("speakers/Zoë").status_code == 404


@both_widths
def test_double_tap_acts_once_and_erasing_can_be_undone(site, device, browser, screen):
    for turn_id in "abc":
        save_turn(device, turn_id)
    with open_console(site, browser, screen) as page:
        page.get_by_label("Minutes").fill("5")
        double_tap(page, page.get_by_role("button", name="Start"), screen)
        expect(page.locator("#timers li")).to_have_count(1)
        expect(page.locator("#toast")).to_be_empty()

        double_tap(page, page.locator("[data-id=b]").get_by_label("Erase this turn"), screen)
        expect(page.locator(".erasing .request p")).to_have_text(["Request b"])
        page.keyboard.press("Enter")  # Undo has the focus.
        expect(page.locator(".erasing")).to_have_count(0)
        tab = open_second_tab(page)
        expect(tab.locator("#turns li")).to_have_count(3)
        page.locator("[data-id=a]").get_by_label("Erase this turn").click()
        save_screenshot(page, f"erase-{screen['viewport']['width']}")
        page.goto(f"{site.url}/icon.svg")  # Leaving the page ends the undo window.
        expect(tab.locator(".request p")).to_have_text(["Request b", "Request c"])
    assert [turn["id"] for turn in device.list_turns()] == ["b", "c"]
    assert len(device.get_room()["timers"]) == 1


def test_silent_link_is_shown_as_lost_and_a_delayed_click_is_refused(site, device, browser):
    with open_console(site, browser) as page:
        expect(page.locator("#health-summary")).not_to_have_text("Unknown")
        with site.net.drop_packets(site.hosts["owner"]):
            with page.expect_request(lambda request: request.method == "PUT") as click:
                page.get_by_role("button", name="Mute").click()
            expect(page.locator("#toast")).to_contain_text("did not answer within 8 seconds")
            expect(page.locator("#connection")).to_have_text("Reconnecting")
            expect(page.locator("#health-summary")).to_have_text("Unknown")
            expect(page.get_by_role("button", name="Mute")).to_be_disabled()
            save_screenshot(page, "lost")
        # The kernel may retransmit the request after the browser has given up. Deliver it now.
        headers = {"Roomside-Deadline": click.value.headers["roomside-deadline"]}
        assert device.api.put("mute", json=click.value.post_data_json, headers=headers).status_code == 408
        expect(page.locator("#connection")).to_have_text("Live")
    assert not device.get_room()["muted"]


def test_event_stream_without_heartbeats_is_reconnected(site, device, browser):
    with browser.open_page(f"{site.url}/icon.svg") as page:
        page.clock.install()
        script = """async () => {
            const api = new (await import('/api-client.js')).ApiClient();
            window.log = [];
            const [onEvent, onDisconnect] = [(event) => log.push(event.type), () => log.push('lost')];
            const { signal } = new AbortController();
            api.followEvents({ types: 'none' }, { onEvent, onDisconnect, signal });
        }"""
        page.evaluate(script)
        for expected, seconds in ((["snapshot"], 16), (["snapshot", "lost"], 2)):
            tools.wait_until(
                lambda expected=expected: page.evaluate("log")[: len(expected)] == expected, "the log"
            )
            page.clock.fast_forward(seconds * 1000)
        tools.wait_until(
            lambda: page.evaluate("log")[:3] == ["snapshot", "lost", "snapshot"], "a new snapshot"
        )


def test_new_duplicate_and_deleted_agents_are_shown(site, device, browser, letta_rest):
    with open_console(site, browser) as page:
        selector = page.get_by_label("Agent")
        expect(selector).to_contain_text(site.other_agent.name)
        first = letta_rest.create_agent("Castor")
        selector.focus()
        selector.select_option("Castor")
        device.wait_for_room(agent="Castor")
        second = letta_rest.create_agent("Castor")
        device.run_on_loop(device.application.backend._health.check_requested.set)  # Skips the interval.
        expect(page.locator("#health .failed")).to_contain_text("Castor")
        expect(selector.locator("option:checked")).to_have_text("Castor (ambiguous)")
        selector.select_option(label=f"Castor (…{second.id[-6:]})")
        device.wait_for_room(agent=second.id)
        second.script.queue_replies("The second.")
        send_message(page, "Which one?")
        assert device.wait_for_turn(1)["reply"] == "The second." and not first.script.requests
        expect(page.locator("[data-id] .response .meta b")).to_have_text("Castor")

        for agent in (first, second):
            letta_rest.client.agents.delete(agent.id)
        send_message(page, "Still there?")
        expect(page.locator(".response .pill").last).to_have_text("No such agent")
        expect(page.locator("#health .failed")).to_contain_text(second.id)
        expect(selector.locator("option:checked")).to_contain_text("(not found)")
        save_screenshot(page, "deleted-agent")


@both_widths
def test_queued_and_running_turns_survive_a_page_reload(site, device, browser, screen):
    resume_event = threading.Event()
    site.agent.script.queue_replies(Reply("It is raining.", resume_event=resume_event), "Yes.")
    with open_console(site, browser, screen) as page:
        for text in ("How is the weather?", "Do I need a coat?"):
            send_message(page, text)
            expect(page.locator(".unfinished .request p").last).to_have_text(text)
        page.reload()
        for tab in (page, open_second_tab(page)):
            expect(tab.locator(".unfinished .request p")).to_have_text(
                ["How is the weather?", "Do I need a coat?"]
            )
            expect(tab.locator(".unfinished .pill").last).to_have_text("Queued")
        save_screenshot(page, f"queued-{screen['viewport']['width']}")
        resume_event.set()
        expect(page.locator("[data-id] .reply")).to_have_text(["It is raining.", "Yes."])
        expect(page.locator(".unfinished")).to_have_count(0)


def test_announcement_with_listen_shows_the_answer(site, device, browser):
    with open_console(site, browser) as page:
        page.get_by_label("Then listen").check()
        page.get_by_label("Message").fill("Tea?")
        page.get_by_role("button", name="Announce").click()
        device.wait_for_room(state="listening")
        post_utterance(device, "Green, please.")
        expect(page.locator("#spoken-answer")).to_have_text("Answer: “Green, please.”")


def test_ringing_timer_is_shown_on_its_room(site, device, browser):
    with open_console(site, browser) as page:
        device.api.post("timers", params={"room": "study"}, json={"seconds": 0.01})
        study_tab = page.get_by_role("button", name="study")
        expect(study_tab).to_contain_text("Timer ringing")
        study_tab.click()
        expect(page.locator("#state")).to_have_text("Timer ringing")
        page.get_by_role("button", name="Stop").click()
        expect(page.locator("#state")).to_have_text("Idle")


def test_volume_slider_follows_the_room_after_a_drag_back_to_its_start(site, device, browser):
    with open_console(site, browser) as page:
        slider = page.get_by_label("Volume")
        box = slider.bounding_box()
        right, y = box["x"] + box["width"], box["y"] + box["height"] / 2
        page.mouse.move(right - 6, y)
        page.mouse.down()
        page.mouse.move(right - 100, y)
        page.mouse.move(right + 20, y)
        with page.expect_response(lambda response: response.request.post_data == '{"volume":100}'):
            page.mouse.move(right - 100, y)
            page.mouse.move(right + 20, y)
            page.mouse.up()
        device.api.put("volume", json={"volume": 35})
        expect(slider).to_have_value("35")


def test_invalid_input_and_model_errors_get_plain_messages(site, device, browser):
    site.other_agent.script.queue_replies(Reply(status=400))
    device.api.put("agent", json={"agent": site.other_agent.name})
    with open_console(site, browser) as page:
        send_message(page, "   ")
        expect(page.locator("#toast")).to_have_text("Type a message first.")
        page.get_by_label("Minutes").fill("999999")
        page.keyboard.press("Enter")
        expect(page.locator("#toast")).to_have_text("A timer lasts at most a year (527,040 minutes).")
        send_message(page, "Are you there?")
        expect(page.locator(".response .pill")).to_have_text("The model failed")
        page.reload()
        expect(page.locator(".cause")).to_contain_text("scripted failure")
        save_screenshot(page, "model-error")


def test_markup_is_rendered_as_text(site, device, browser):
    fields = dict.fromkeys(("room", "agent", "text", "reply"), MARKUP)
    save_turn(device, "1", heard="<img", outcome="interrupted", **fields)
    device.api.post("timers", json={"seconds": 600, "name": MARKUP})
    site.agent.script.queue_replies(MARKUP)
    # Letta allows no such name, but a name in the config is taken as it is.
    device.application.rooms["study"].agent = MARKUP
    with (
        device.application.health.register_probe(MARKUP, lambda: (MARKUP, MARKUP)),
        browser.open_page(site.https_url) as page,
    ):
        page.get_by_label("Message").fill(MARKUP)
        page.keyboard.press("Enter")
        expect(page.locator(".reply")).to_have_text([MARKUP, MARKUP])
        expect(page.locator(".request p")).to_have_text([MARKUP, MARKUP])
        for selector in ("#timers", "#health", ".response b >> nth=0"):
            expect(page.locator(selector)).to_contain_text(MARKUP)
        page.get_by_role("button", name="study").click()
        expect(page.get_by_label("Agent")).to_have_value(MARKUP)
        expect(page.locator("roomside-voice [part=state]")).to_have_text(f"Talk to {MARKUP}")
        assert page.locator("main img").count() == 0 and page.evaluate("window.ran") is None


def test_console_works_by_keyboard_and_fits_a_phone(site, device, browser, tmp_path):
    def focus_and_press(control, key="Enter"):
        expect(control).to_be_enabled()
        for _ in range(60):
            if control.evaluate("(element) => element === document.activeElement"):
                return page.keyboard.press(key)
            page.keyboard.press("Tab")
        pytest.fail(f"Tab never reaches {control}")

    site.tool_agent.script.queue_replies(
        Reply(calls=[(site.tool, {"path": str(tmp_path / "no"), "text": "x" * 300})]), "No."
    )
    with browser.open_page(site.url, viewport={"width": 340, "height": 700}) as page:
        button = partial(page.get_by_role, "button")
        focus_and_press(button(name="study"))
        focus_and_press(button(name="Mute"))
        expect(page.locator("#state")).to_have_text("Muted")
        focus_and_press(page.get_by_label("Volume"), "ArrowLeft")
        device.wait_for_room("study", muted=True, volume=99)

        page.get_by_label("Minutes").fill("5")
        page.keyboard.press("Enter")
        focus_and_press(button(name="Cancel the timer"))
        device.wait_for_room("study", timers=[])

        page.get_by_label("Agent").select_option(site.tool_agent.name)
        device.wait_for_room("study", agent=site.tool_agent.name)
        page.get_by_label("Message").fill("y" * 300)
        page.keyboard.press("Enter")
        expect(button(name="Deny")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 340
        focus_and_press(button(name="Deny"))
        device.wait_for_turn(1)
        assert not (tmp_path / "no").exists()
        focus_and_press(button(name="Erase this turn"))
        expect(page.locator("#no-turns")).to_be_visible()

        # This is plain HTTP.
        button(name="Talk from this browser").click()
        expect(page.locator("roomside-voice [part=caption]")).to_contain_text("tailscale serve")

        with device.override_admin_settings(owner=False, viewers=("owner@example.com",)):
            page.reload()
            expect(page.locator("#connection")).to_have_text("Live")
            expect(button(name="Unmute")).to_be_disabled()
            expect(page.locator("#call")).to_be_hidden()


def test_played_length_ends_after_the_last_played_word(site, browser):
    cases = [
        ("One two| three.", "One two"),
        ("|One two three.", ""),
        ("**Ada** won `6-3`, then the| rain came.", "Ada won 6 to 3, then the"),
        ("It is $4.50 a day,| and a week is less.", "It is 4 dollars and 50 cents a day,"),
        ("Run:\n```\nmake all of it now please\n```\nThen wait| a bit.", "Run: Here is some code. Then wait"),
    ]
    with browser.open_page(f"{site.url}/") as page:
        script = "async (texts) => (await import('/turn-view.js')).getPlayedLength(...texts)"
        for marked, played_text in cases:
            assert page.evaluate(script, [marked.replace("|", ""), played_text]) == marked.index("|")


def test_memory_sync_appears_in_console_metrics_and_cli(
    site, device, browser, default_models, stigmem, tmp_path
):
    assert device.api.get("memory").json() is None and device.api.post("memory/sync").status_code == 409
    site.net.relay_port(urlsplit(stigmem.url).port)
    sections = {
        "letta": site.other_agent.settings,
        "admin": {"tailscale_socket": str(site.net.api.path), "port": 8485},
        "memory": {"stigmem": stigmem.settings, "poll_seconds": 3600},
    }
    with DaemonHarness(tmp_path, default_models, site.net.device, rooms=(), **sections) as synced:

        def is_first_pass_done():
            status = synced.api.get("status").json()
            workers = status["memory"]["workers"] if status["memory"] else []
            return status["console"] and {worker["state"] for worker in workers} == {"idle"}

        tools.wait_until(is_first_pass_done, "the first pass")
        stigmem.assert_fact("user:ada", "likes green tea")
        with browser.open_page(f"http://{site.net.api.dns_name}:8485/") as page:
            expect(page.locator("#state")).to_have_text("No room is open")
            page.get_by_role("button", name="Sync now").click()
            expect(page.locator("#memory")).to_contain_text("1 sent")
        assert re.search(
            r'memory_items\{fate="sent",worker="letta:\S+"\} 1',
            synced.api.get("http://localhost/metrics").text,
        )
        assert "memory: facts 1, pending 0" in run_roomside("status", "--config", synced.config_path).stdout
