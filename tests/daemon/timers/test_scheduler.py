"""The scheduler and the ringer, on virtual clocks."""

import json
import random
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import pytest

from roomside.daemon.clock import Clock
from roomside.daemon.timers.items import Alarm
from roomside.daemon.timers.ringer import Ringer
from roomside.daemon.timers.scheduler import Scheduler
from roomside.daemon.timers.settings import TimerSettings
from roomside.daemon.timers.tools import create_timer_tools
from tests.support.virtual_home import MemoryStore

LONDON, MOSCOW, NEW_YORK = map(ZoneInfo, ("Europe/London", "Europe/Moscow", "America/New_York"))
HOUR, DAY = 3600, 86_400


class Device:
    """A board with one room. Its clock is `clock_error` seconds ahead of `true_time`."""

    def __init__(self, start=datetime(2027, 1, 15, 22, tzinfo=LONDON), clock_error=0.0, store=None):
        self.true_time, self.clock_error, self.zone = start.timestamp(), clock_error, LONDON
        self.monotonic, self.boot_count, self.store = 0.0, 0, store or MemoryStore()
        self.rung, self.missed, self.ring_volumes, self.is_ringing = [], [], [], False
        self.restart_daemon()

    def restart_daemon(self):
        clock = Clock(
            lambda: self.monotonic,
            lambda: self.true_time + self.clock_error,
            lambda: self.zone,
            str(self.boot_count),
        )
        self.scheduler = Scheduler(self.store, clock, lambda room: "kitchen", lambda room: None)
        self.ringer = Ringer(self.scheduler, lambda: {"kitchen": self}, TimerSettings)

    def reboot_board(self, off_seconds, *, is_clock_stale=False):
        self.true_time, self.monotonic, self.boot_count = (
            self.true_time + off_seconds,
            0.0,
            self.boot_count + 1,
        )
        self.clock_error = self.clock_error - off_seconds if is_clock_stale else 0.0
        self.restart_daemon()

    def advance_time(self, seconds, *, dismiss=True):
        """Far from any deadline the clock is polled less often than in the daemon, to save test time."""
        end, poll_count = self.monotonic + seconds, 0
        while True:
            wait_seconds = self.ringer.update_rooms()
            if self.is_ringing and dismiss:
                self.ringer.silence_room("kitchen", is_provisional=False)
                continue
            if self.monotonic >= end:
                return
            if (poll_count := poll_count + 1) > 3 and not self.is_ringing:
                now = self.scheduler.get_instant()
                remaining = [
                    item.get_remaining_seconds(now)
                    for item in self.scheduler.items
                    if not getattr(item, "paused_seconds", None)
                ]
                wait_seconds = max(wait_seconds, min(remaining, default=0))
            step = min(max(wait_seconds, 1e-3), end - self.monotonic)
            self.monotonic, self.true_time = self.monotonic + step, self.true_time + step

    def set_ringing(self, is_ringing):
        self.is_ringing = is_ringing

    def play_ring(self, volume_percent):
        self.ring_volumes.append(volume_percent)

    def announce_item(self, item, *, was_missed):
        (self.missed if was_missed else self.rung).append(
            (item.name, datetime.fromtimestamp(round(self.true_time), self.zone))
        )

    def list_ring_times(self, pattern="%a %H:%M"):
        return [f"{at:{pattern}}" for _, at in self.rung]


def test_timer_rings_until_it_is_silenced_and_the_others_continue():
    device = Device()
    device.scheduler.start_timer("kitchen", 600, "pasta")
    device.scheduler.start_timer("kitchen", 900, "cake")
    device.advance_time(599, dismiss=False)
    assert device.rung == []
    device.advance_time(11, dismiss=False)
    assert [name for name, _ in device.rung] == ["pasta"] and len(device.ring_volumes) > 3
    device.ringer.silence_room("kitchen", is_provisional=False)
    device.restart_daemon()
    assert [timer.name for timer in device.scheduler.timers] == ["cake"]


def test_ring_ends_after_five_minutes():
    device = Device()
    device.scheduler.start_timer("kitchen", 1)
    device.advance_time(400, dismiss=False)
    assert device.scheduler.timers == [] and len(device.ring_volumes) < 130


def test_paused_timer_keeps_its_time_across_a_reboot():
    device = Device()
    timer = device.scheduler.start_timer("kitchen", 600)
    device.advance_time(60)
    device.scheduler.set_timer_paused(timer, True)
    device.reboot_board(2 * HOUR)
    device.advance_time(HOUR)
    device.scheduler.set_timer_paused(device.scheduler.timers[0], False)
    device.advance_time(600)
    assert device.list_ring_times() == ["Sat 01:10"]


@pytest.mark.parametrize("clock_step_seconds", [-DAY, 7 * DAY])
def test_countdown_ignores_a_clock_step_after_a_restart(clock_step_seconds):
    device = Device()
    device.scheduler.start_timer("kitchen", 600)
    device.restart_daemon()
    device.clock_error += clock_step_seconds
    device.advance_time(700)
    assert (device.list_ring_times(), device.missed) == (["Fri 22:10"], [])


def test_timer_rings_on_time_once_a_stale_clock_is_corrected_after_a_reboot():
    device = Device()
    device.scheduler.start_timer("kitchen", 600)
    device.reboot_board(300, is_clock_stale=True)
    device.advance_time(30)
    device.clock_error = 0
    device.advance_time(600)
    assert device.list_ring_times() == ["Fri 22:10"]


def test_alarm_set_under_a_stale_clock_rings_at_the_next_true_time():
    device = Device(clock_error=-8 * DAY - 5 * HOUR)
    device.scheduler.set_alarm("kitchen", time(7))
    device.clock_error = 0
    device.advance_time(2 * DAY)
    assert (device.list_ring_times(), device.missed) == (["Sat 07:00"], [])


def test_one_second_of_a_wrong_date_changes_nothing():
    device = Device()
    device.scheduler.set_alarm("kitchen", time(7))
    device.reboot_board(10)
    device.clock_error = 3000 * DAY
    device.advance_time(1)
    device.clock_error = 0
    device.advance_time(DAY)
    assert (device.list_ring_times(), device.missed) == (["Sat 07:00"], [])


def test_missed_items_are_announced_and_recent_ones_ring():
    device = Device()
    device.scheduler.set_alarm("kitchen", time(23), name="early", weekdays=range(7))
    device.scheduler.set_alarm("kitchen", time(7), name="recent")
    device.scheduler.start_timer("kitchen", 60, "pasta")
    device.reboot_board(9.5 * HOUR)
    device.advance_time(DAY)
    assert sorted(name for name, _ in device.missed) == ["early", "pasta"]
    assert device.list_ring_times() == ["Sat 07:30", "Sat 23:00"]


def test_alarm_follows_a_new_time_zone():
    device = Device()
    device.scheduler.set_alarm("kitchen", time(7))
    device.zone = MOSCOW
    device.advance_time(DAY)
    assert device.list_ring_times() == ["Sat 07:00"]


@pytest.mark.parametrize(
    ("start", "expected"),
    [(date(2027, 3, 26), ["01:30", "02:30", "01:30"]), (date(2027, 10, 29), ["01:30", "01:30", "01:30"])],
)
def test_daily_alarm_rings_once_on_a_daylight_saving_day(start, expected):
    device = Device(datetime.combine(start, time(12), LONDON))
    device.scheduler.set_alarm("kitchen", time(1, 30), weekdays=range(7))
    device.advance_time(3 * DAY)
    assert device.list_ring_times("%H:%M") == expected


def test_weekday_alarm_can_be_skipped_and_snoozed_and_its_volume_rises():
    device = Device()
    alarm = device.scheduler.set_alarm("kitchen", time(7), weekdays=range(5))
    device.scheduler.skip_alarm(alarm)
    device.advance_time(3 * DAY + 9 * HOUR + 40, dismiss=False)
    assert device.ring_volumes[0] == 50 and device.ring_volumes[-1] == 100
    device.scheduler.snooze_alarm(alarm, 540)
    device.advance_time(DAY)
    assert device.list_ring_times() == ["Tue 07:00", "Tue 07:09", "Wed 07:00"]


def test_timers_of_version_1_are_migrated():
    store, due_at = MemoryStore(), datetime(2027, 1, 16, 7, tzinfo=LONDON).timestamp()
    store.save_value("timers/old name", [{"id": "0a1b2c3d", "name": "wake up", "due_at": due_at}])
    device = Device(store=store)
    assert [(each.id, each.due_at) for each in device.scheduler.list_timers("kitchen")] == [
        ("0a1b2c3d", due_at)
    ]
    device.restart_daemon()
    device.advance_time(DAY)
    assert device.list_ring_times() == ["Sat 07:00"] and store.list_keys("timers/") == []


@pytest.mark.parametrize("seed", range(12))
def test_no_item_is_lost_or_rung_twice(seed):
    rng, device, cancelled, one_time_names, daily_names = random.Random(seed), Device(), set(), set(), set()
    for index in range(40):
        scheduler, name = device.scheduler, f"item {index}"
        time_of_day = time(rng.randrange(24), rng.randrange(60))
        match rng.choice(
            ["timer", "alarm", "daily", "cancel", "restart", "reboot", "step", "glitch", "zone"]
        ):
            case "timer":
                one_time_names.add(
                    scheduler.start_timer("kitchen", rng.choice([30, 900, 5 * HOUR]), name).name
                )
            case "alarm":
                one_time_names.add(scheduler.set_alarm("kitchen", time_of_day, name=name).name)
            case "daily":
                daily_names.add(
                    scheduler.set_alarm("kitchen", time_of_day, weekdays=range(7), name=name).name
                )
            case "cancel" if scheduler.items:
                scheduler.cancel_item(item := rng.choice(scheduler.items))
                cancelled.add(item.name)
            case "restart":
                device.restart_daemon()
            case "reboot":
                device.reboot_board(rng.choice([20, HOUR, DAY]), is_clock_stale=rng.random() < 0.5)
            case "step":
                device.clock_error = rng.choice([0, 0, -HOUR, 2 * HOUR, -3 * DAY, 3 * DAY])
            case "glitch":
                device.clock_error += 900 * DAY
                device.advance_time(1)
                device.clock_error -= 900 * DAY
            case "zone":
                device.zone = rng.choice([LONDON, MOSCOW, NEW_YORK])
        device.advance_time(rng.choice([40, 600, 3 * HOUR]))
    device.clock_error = 0
    device.advance_time(12 * DAY)
    reports = [name for name, _ in device.rung + device.missed]
    assert {name: reports.count(name) for name in one_time_names} == {
        name: int(name not in cancelled) for name in one_time_names
    }
    assert {item.name for item in device.scheduler.items} == daily_names - cancelled
    last_days = datetime.fromtimestamp(device.true_time, device.zone) - timedelta(days=3)
    for name in daily_names - cancelled:
        assert sum(rung_name == name and at > last_days for rung_name, at in device.rung) == 3


def test_alarm_does_not_ring_again_when_the_clock_steps_back():
    device = Device()
    device.scheduler.set_alarm("kitchen", time(23), weekdays=range(7))
    device.advance_time(HOUR + 600)
    device.clock_error = -HOUR
    device.advance_time(3 * HOUR)
    assert len(device.rung) == 1


async def run_tool(device, name, /, **arguments):
    tools = create_timer_tools("kitchen", device.scheduler, TimerSettings)
    return await next(tool for tool in tools if tool.name == name).run(arguments)


@pytest.mark.parametrize(
    ("arguments", "rings_at"),
    [
        ({"time": "23:00"}, "Fri 2027-01-15 23:00"),
        ({"time": "07:30:00"}, "Sat 2027-01-16 07:30"),
        ({"time": "2027-01-17T22:00"}, "Sun 2027-01-17 22:00"),
        ({"time": "7:30", "repeat": "weekdays"}, "Mon 2027-01-18 07:30"),
        ({"time": "7:30", "repeat": "Tuesday, thu"}, "Tue 2027-01-19 07:30"),
    ],
)
async def test_alarm_tool(arguments, rings_at):
    assert (
        json.loads(await run_tool(Device(), "device_set_alarm", **arguments))["alarms"][0]["rings_at"]
        == rings_at
    )


async def test_change_tool_extends_a_timer_and_skips_an_alarm():
    device = Device()
    device.scheduler.start_timer("kitchen", 60, "tea")
    device.scheduler.set_alarm("kitchen", time(7), weekdays=range(7), name="work")
    await run_tool(device, "device_change_timer", name="Tea", action="add_time", seconds=30)
    listing = json.loads(await run_tool(device, "device_change_timer", name="work", action="skip_next"))
    assert (listing["timers"][0]["seconds_left"], listing["alarms"][0]["rings_at"]) == (
        90,
        "Sun 2027-01-17 07:00",
    )
    assert isinstance(device.scheduler.items[1], Alarm)


async def test_tool_reports_a_change_that_could_not_be_saved():
    device = Device()
    device.store.is_disk_full = True
    assert "could not be saved" in await run_tool(device, "device_set_timer", seconds=60)
    assert len(device.scheduler.timers) == 1


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("device_set_timer", {}),
        ("device_set_timer", {"seconds": "soon"}),
        ("device_set_timer", {"seconds": float("nan")}),
        ("device_set_timer", {"seconds": -5}),
        ("device_set_timer", {"seconds": 5, "repeat": "daily"}),
        ("device_set_alarm", {"time": "7:30 pm"}),
        ("device_set_alarm", {"time": "2020-01-01T07:00"}),
        ("device_set_alarm", {"time": "07:00", "repeat": "monthly"}),
        ("device_set_alarm", {"time": "07:00", "snooze": True}),
        ("device_cancel_timer", {"name": "pasta"}),
    ],
)
async def test_invalid_tool_arguments_are_refused(name, arguments):
    device = Device()
    with pytest.raises(ValueError):
        await run_tool(device, name, **arguments)
    assert device.scheduler.items == []
