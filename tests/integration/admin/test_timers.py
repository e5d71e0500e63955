"""Timers and alarms through the API, the CLI and the console."""

import json
import re
from datetime import datetime, timedelta

import pytest
from playwright.sync_api import expect
from typer.testing import CliRunner

from roomside.bridge.database import DatabaseError
from roomside.daemon.cli import app
from tests.support.admin_browser import PHONE, save_screenshot

ALARM_TIME = f"{datetime.now() + timedelta(hours=6):%H:%M}"
DAY_SECONDS = 86_400


@pytest.fixture
def run_cli(device):
    return lambda *arguments: CliRunner().invoke(app, [*arguments, "--config", str(device.config_path)])


def ring_alarm(device, alarm_id):
    scheduler = device.application.rooms.scheduler
    device.run_on_loop(scheduler.snooze_alarm, scheduler.find_item(alarm_id), 0.01)


def test_cli_starts_changes_and_cancels_timers_in_any_room(device, run_cli):
    assert run_cli("timers").stdout == "No timers are set.\n"
    assert re.search(
        r"study  pasta  1:(30:00|29:\d\d) left",
        run_cli("timers", "start", "1h30m", "--name", "pasta", "--room", "study").stdout,
    )
    run_cli("timers", "start", "5", "--name", "pasta sauce")
    paused = json.loads(run_cli("timers", "pause", "Pasta", "--json").stdout)
    run_cli("timers", "add", "pasta", "10m")
    changed = json.loads(run_cli("timers", "subtract", paused["id"], "90s", "--json").stdout)
    assert changed["paused"] and changed["seconds_left"] == pytest.approx(paused["seconds_left"] + 510)
    assert "seconds left" in run_cli("timers", "subtract", "pasta", "1d").stderr
    assert "paused" not in run_cli("timers", "resume", "pasta").stdout

    run_cli("timers", "start", "1h", "--name", "pasta")
    assert "Several timers" in run_cli("timers", "cancel", "pasta").stderr
    assert run_cli("timers", "cancel", "pasta", "--room", "study").stdout == "Timer cancelled.\n"
    assert [timer["name"] for timer in json.loads(run_cli("timers", "--json").stdout)] == [
        "pasta sauce",
        "pasta",
    ]
    assert run_cli("timers", "--host", "court", "cancel", "pasta").exit_code == 2


def test_cli_sets_skips_snoozes_and_cancels_alarms(device, run_cli):
    alarm = json.loads(
        run_cli("alarms", "set", ALARM_TIME, "--repeat", "daily", "--name", "gym", "--json").stdout
    )
    assert (alarm["time"], len(alarm["weekdays"])) == (ALARM_TIME, 7)
    assert "No timer" in run_cli("timers", "cancel", "gym").stderr
    assert [(item["kind"], item["id"]) for item in device.api.get("timers").json()] == [
        ("alarm", alarm["id"])
    ]
    assert run_cli("timers").stdout == "No timers are set.\n"
    assert "neither ringing" in run_cli("alarms", "snooze", "gym").stderr
    skipped = json.loads(run_cli("alarms", "skip", "gym", "--json").stdout)
    assert skipped["due_at"] - alarm["due_at"] == pytest.approx(DAY_SECONDS, abs=3601)
    ring_alarm(device, alarm["id"])
    assert "snoozed until" in run_cli("alarms", "snooze", "gym", "--for", "5m").stdout
    assert run_cli("alarms", "stop", "gym").stdout == "Alarm stopped.\n"
    assert f"gym  {ALARM_TIME} mon,tue,wed,thu,fri,sat,sun, next" in run_cli("alarms").stdout
    run_cli("alarms", "cancel", "gym")
    assert device.get_room()["alarms"] == []


@pytest.mark.parametrize(
    ("fields", "detail"),
    [
        ({"time": "25:00"}, "time must be HH:MM"),
        ({"date": "tomorrow"}, "date must be YYYY-MM-DD"),
        ({"date": "2001-01-01"}, "in the next year"),
        ({"repeat": "sometimes"}, "repeat must be daily"),
    ],
)
def test_invalid_alarm_names_the_cause(device, fields, detail):
    response = device.api.post("alarms", json={"time": "7:00", **fields})
    assert response.status_code == 422 and detail in response.json()["detail"]


def test_change_that_is_not_on_disk_is_not_acknowledged(device, monkeypatch):
    async def raise_disk_full(key, value):
        raise DatabaseError("database or disk is full")

    with monkeypatch.context() as patch:
        patch.setattr(device.application.store, "commit_value", raise_disk_full)
        for response in (
            device.api.post("timers", json={"seconds": 600}),
            device.api.post("alarms", json={"time": ALARM_TIME}),
            device.api.put("mute", params={"room": "*"}, json={"muted": True}),
            device.api.put("volume", json={"volume": 5}),
        ):
            assert response.status_code == 507 and "disk is full" in response.json()["detail"]
    assert all(room["muted"] for room in device.list_rooms())


def test_timed_mute_ends_and_urgent_reaches_the_room(device, run_cli, monkeypatch):
    assert json.loads(run_cli("mute", "--for", "0.2s", "--json").stdout)["rooms"][0]["name"] == "kitchen"
    device.wait_for_room(muted=False)
    assert device.api.put("mute", json={"muted": False, "seconds": 5}).status_code == 422
    calls = []
    monkeypatch.setattr(
        device.application.rooms["kitchen"],
        "announce_text",
        lambda *text, **options: calls.append((*text, options)),
    )
    run_cli("say", "--urgent", "Smoke!")
    assert calls == [("Smoke!", {"is_urgent": True})]


def test_console_changes_timers_and_alarms(site, device, browser):
    device.api.post("timers", json={"seconds": 600, "name": "Pasta"})
    with browser.open_page(site.url, **PHONE) as page:
        page.get_by_label("Pause Pasta timer").click()
        expect(page.get_by_label("Resume Pasta timer")).to_be_visible()
        seconds_left = device.get_room()["timers"][0]["seconds_left"]
        with page.expect_response("**/timers/*"):
            page.get_by_label("Add a minute to Pasta timer").click()
        assert device.get_room()["timers"][0]["seconds_left"] == pytest.approx(seconds_left + 60)

        page.get_by_role("button", name="Add alarm").click()
        page.get_by_label("Alarm time").fill(ALARM_TIME)
        for day in ("Mon", "Thu"):
            page.get_by_label(day, exact=True).check()
        save_screenshot(page, "new-alarm")
        page.get_by_role("button", name="Set", exact=True).click()
        expect(page.locator("#alarms")).to_contain_text(f"{ALARM_TIME} Mon, Thu · in")
        ring_alarm(device, device.get_room()["alarms"][0]["id"])
        expect(page.locator("#state")).to_have_text("Alarm ringing")
        save_screenshot(page, "alarm-ringing")
        page.get_by_role("button", name="Snooze").click()
        expect(page.locator("#alarms")).to_contain_text("snoozed, rings in")
        page.get_by_label(f"Cancel the {ALARM_TIME} alarm").click()
        device.wait_for_room(alarms=[])
