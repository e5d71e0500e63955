"""The client tools through which an agent uses the timers and alarms."""

import json
import re
from collections.abc import Callable
from datetime import date, datetime, time
from typing import Literal

from pydantic import Field

from roomside.bridge.agent import ClientTool
from roomside.daemon.agent.client_tools import ToolArguments, create_client_tool
from roomside.daemon.timers.items import Alarm, Timer
from roomside.daemon.timers.scheduler import Scheduler
from roomside.daemon.timers.settings import TimerSettings
from roomside.daemon.timers.weekdays import WEEKDAY_NAMES, parse_weekdays


class _TimerArguments(ToolArguments):
    seconds: float
    name: str | None = None


class _AlarmArguments(ToolArguments):
    time: str = Field(description="The device's local time: HH:MM for the next one, or YYYY-MM-DDTHH:MM.")
    name: str | None = None
    repeat: str | None = Field(None, description="daily, weekdays, weekends, or days such as mon,thu.")


class _ItemArguments(ToolArguments):
    name: str = Field(description="Its name or id.")


class _ChangeArguments(_ItemArguments):
    action: Literal["add_time", "pause", "resume", "snooze", "skip_next"]
    seconds: float | None = Field(None, description="For add_time (negative removes time) and snooze.")


def parse_time_argument(text: str) -> tuple[time, date | None]:
    """Parse a time of day, or a date and a time. A time with a UTC offset is converted to local time."""
    if match := re.fullmatch(r"(\d\d?):(\d\d)(?::00)?", text.strip()):
        return time(int(match[1]), int(match[2])), None
    if not re.match(r"\d{4}-\d\d-\d\d[T ]", text):
        raise ValueError(f"time must be HH:MM on the 24-hour clock, or YYYY-MM-DDTHH:MM, got {text!r:.40}")
    value = datetime.fromisoformat(text)
    value = value.astimezone() if value.tzinfo else value
    return value.time(), value.date()


def create_timer_tools(
    room: str, scheduler: Scheduler, get_settings: Callable[[], TimerSettings]
) -> list[ClientTool]:
    def list_items(_: object = None) -> str:
        now = scheduler.get_instant()

        def format_time(unix_time: float) -> str:
            return f"{datetime.fromtimestamp(unix_time, now.time_zone):%a %Y-%m-%d %H:%M}"

        timers = [
            {"id": each.id, "name": each.name, "room": each.room, "seconds_left": round(each.seconds_left)}
            | ({"paused": True} if each.paused else {"rings_at": format_time(each.due_at)})
            for each in scheduler.list_timers()
        ]
        alarms = [
            {"id": each.id, "name": each.name, "room": each.room, "rings_at": format_time(each.due_at)}
            | {"repeat": ",".join(WEEKDAY_NAMES[day] for day in each.weekdays)}
            for each in scheduler.list_alarms()
        ]
        return json.dumps(
            {"now": format_time(now.unix), "timers": timers, "alarms": alarms}, ensure_ascii=False
        )

    def find_item(id_or_name: str) -> Timer | Alarm:
        items = [item for item in scheduler.items if id_or_name.casefold() in (item.id, item.name.casefold())]
        items = [item for item in items if scheduler.resolve_room(item.room) == room] or items
        if len(items) != 1:
            raise ValueError(f"{len(items)} timers or alarms have that name; use an id from {list_items()}")
        return items[0]

    def start_timer(arguments: _TimerArguments) -> str:
        scheduler.start_timer(room, arguments.seconds, arguments.name or "")
        return list_items()

    def set_alarm(arguments: _AlarmArguments) -> str:
        time_of_day, on_date = parse_time_argument(arguments.time)
        weekdays = parse_weekdays(arguments.repeat or "")
        scheduler.set_alarm(room, time_of_day, on_date=on_date, weekdays=weekdays, name=arguments.name or "")
        return list_items()

    def cancel_item(arguments: _ItemArguments) -> str:
        scheduler.cancel_item(find_item(arguments.name))
        return list_items()

    def change_item(arguments: _ChangeArguments) -> str:
        match find_item(arguments.name), arguments.action:
            case Timer() as timer, "add_time" if arguments.seconds:
                scheduler.extend_timer(timer, arguments.seconds)
            case Timer() as timer, "pause" | "resume":
                scheduler.set_timer_paused(timer, arguments.action == "pause")
            case Alarm() as alarm, "snooze" if alarm.id in scheduler.ringing_since:
                scheduler.snooze_alarm(alarm, arguments.seconds or get_settings().snooze_minutes * 60)
            case Alarm() as alarm, "skip_next":
                scheduler.skip_alarm(alarm)
            case _:
                raise ValueError(
                    "add_time (with seconds), pause and resume apply to a timer, skip_next to an alarm, "
                    "and snooze to a ringing alarm"
                )
        return list_items()

    commit = scheduler.commit_changes
    return [
        create_client_tool(
            "device_set_timer",
            "Start a countdown that rings in the room.",
            _TimerArguments,
            start_timer,
            commit,
        ),
        create_client_tool(
            "device_set_alarm",
            "Set an alarm that rings in the room at a time of day.",
            _AlarmArguments,
            set_alarm,
            commit,
        ),
        create_client_tool(
            "device_list_timers", "The local time, and the timers and alarms.", ToolArguments, list_items
        ),
        create_client_tool(
            "device_cancel_timer", "Cancel a timer or an alarm.", _ItemArguments, cancel_item, commit
        ),
        create_client_tool(
            "device_change_timer", "Change a timer or an alarm.", _ChangeArguments, change_item, commit
        ),
    ]
