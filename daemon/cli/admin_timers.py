"""`roomside timers` and `roomside alarms`."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import typer

from roomside.daemon.admin.addresses import ALL_ROOMS
from roomside.daemon.cli.admin_client import (
    DURATION_HELP,
    HostOption,
    RoomOption,
    open_admin_client,
    parse_duration,
)
from roomside.daemon.cli.common import EXIT_USAGE, ConfigOption, JsonOption, exit_with_error, sanitize_text

type JsonObject = dict[str, Any]

ItemArgument = Annotated[str, typer.Argument(metavar="NAME", help="Give its name or its id.")]
DurationArgument = Annotated[
    float, typer.Argument(metavar="DURATION", parser=parse_duration, help=DURATION_HELP)
]
NameOption = Annotated[
    str, typer.Option("--name", metavar="NAME", help="Give it this name.", show_default=False)
]

timers_app, alarms_app = typer.Typer(), typer.Typer()


def _format_remaining(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


def _format_timer(timer: JsonObject) -> str:
    # A remote 0.1.0 daemon sends no seconds_left, paused or room.
    seconds_left = timer.get("seconds_left", max(0, timer["due_at"] - time.time()))
    state = "ringing" if timer["ringing"] else f"{_format_remaining(seconds_left)} left"
    return f"{state}, paused" if timer.get("paused") else state


def _format_alarm(alarm: JsonObject) -> str:
    from roomside.daemon.cli.admin_views import format_timestamp

    days = ",".join(alarm["weekdays"]) or alarm["date"]
    state = "snoozed until" if alarm["snoozed"] else "next"
    return f"{alarm['time']} {days}, " + (
        "ringing" if alarm["ringing"] else f"{state} {format_timestamp(alarm['due_at'])}"
    )


def _print_response(
    response: Any, as_json: bool, format_item: Callable[[JsonObject], str], empty_text: str
) -> None:
    """Print an item, a list of items, or `empty_text` if the response has none."""
    items = [response] if isinstance(response, dict) else response or []
    lines = [
        sanitize_text(
            "  ".join(filter(None, (item["id"], item.get("room"), item["name"], format_item(item))))
        )
        for item in items
    ]
    print(json.dumps(response) if as_json else "\n".join(lines) or empty_text)


def _send_request(
    method: str,
    path: str,
    body: object,
    *,
    room: str | None,
    host: str | None,
    config: Path | None,
    as_json: bool,
    empty_text: str = "",
    **query: object,
) -> None:
    with open_admin_client(config, host) as client:
        response = client.send_request(method, path, body, room=room, **query)  # type: ignore[arg-type]
    if (method, path) == ("GET", "/timers"):
        response = [item for item in response if item.get("kind") != "alarm"]
    _print_response(
        response, as_json, _format_timer if path.startswith("/timers") else _format_alarm, empty_text
    )


def _add_listing(app: typer.Typer, kind: str, help_text: str) -> None:
    @app.callback(invoke_without_command=True, help=help_text)
    def list_items(
        context: typer.Context,
        room: RoomOption = None,
        host: HostOption = None,
        config: ConfigOption = None,
        as_json: JsonOption = False,
    ) -> None:
        if context.invoked_subcommand is None:
            empty_text = f"No {kind} are set."
            _send_request(
                "GET",
                f"/{kind}",
                None,
                room=room or ALL_ROOMS,
                host=host,
                config=config,
                as_json=as_json,
                empty_text=empty_text,
            )
        elif room or host or config or as_json:
            exit_with_error(f"Put the options after `{context.invoked_subcommand}`", EXIT_USAGE)


def _add_item_command(
    app: typer.Typer,
    name: str,
    help_text: str,
    method: str,
    path: str,
    body: object = None,
    result_text: str = "",
) -> None:
    """Register a command that sends a fixed request for one item. `path` has a placeholder for its id."""

    @app.command(name, help=help_text)
    def send_item_request(
        item: ItemArgument,
        room: RoomOption = None,
        host: HostOption = None,
        config: ConfigOption = None,
        as_json: JsonOption = False,
    ) -> None:
        _send_request(
            method,
            path.format(quote(item, "")),
            body,
            room=room or ALL_ROOMS,
            host=host,
            config=config,
            as_json=as_json,
            empty_text=result_text,
        )


def _add_extension_command(name: str, help_text: str, sign: int) -> None:
    @timers_app.command(name, help=help_text)
    def extend_timer(
        item: ItemArgument,
        seconds: DurationArgument,
        room: RoomOption = None,
        host: HostOption = None,
        config: ConfigOption = None,
        as_json: JsonOption = False,
    ) -> None:
        path, body = f"/timers/{quote(item, '')}", {"add_seconds": sign * seconds}
        _send_request("PATCH", path, body, room=room or ALL_ROOMS, host=host, config=config, as_json=as_json)


@timers_app.command("start")
def start_timer(
    seconds: DurationArgument,
    name: NameOption = "",
    room: RoomOption = None,
    host: HostOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Start a timer."""
    body = {"seconds": seconds, "name": name}
    _send_request("POST", "/timers", body, room=room, host=host, config=config, as_json=as_json)


@alarms_app.command("set")
def set_alarm(
    time_of_day: Annotated[
        str,
        typer.Argument(metavar="TIME", help="Ring at this time on the device's 24-hour clock, such as 7:30."),
    ],
    on_date: Annotated[
        str | None, typer.Option("--date", metavar="YYYY-MM-DD", help="Ring on this date.")
    ] = None,
    repeat: Annotated[
        str | None,
        typer.Option(
            "--repeat",
            metavar="DAYS",
            help="Repeat it daily, on weekdays, on weekends, or on days such as mon,thu.",
        ),
    ] = None,
    name: NameOption = "",
    room: RoomOption = None,
    host: HostOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Set an alarm."""
    body = {"time": time_of_day, "date": on_date, "repeat": repeat or "", "name": name}
    _send_request("POST", "/alarms", body, room=room, host=host, config=config, as_json=as_json)


@alarms_app.command("snooze")
def snooze_alarm(
    item: ItemArgument,
    seconds: Annotated[
        float | None, typer.Option("--for", metavar="DURATION", parser=parse_duration, help=DURATION_HELP)
    ] = None,
    room: RoomOption = None,
    host: HostOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Snooze a ringing alarm."""
    path = f"/alarms/{quote(item, '')}/snooze"
    _send_request(
        "POST", path, None, room=room or ALL_ROOMS, host=host, config=config, as_json=as_json, seconds=seconds
    )


_add_listing(timers_app, "timers", "List the timers of every room, or change them.")
_add_item_command(timers_app, "pause", "Pause a timer.", "PATCH", "/timers/{}", {"paused": True})
_add_item_command(timers_app, "resume", "Resume a timer.", "PATCH", "/timers/{}", {"paused": False})
_add_extension_command("add", "Add time to a timer.", 1)
_add_extension_command("subtract", "Remove time from a timer.", -1)
_add_item_command(
    timers_app, "cancel", "Cancel a timer.", "DELETE", "/timers/{}", result_text="Timer cancelled."
)
_add_listing(alarms_app, "alarms", "List the alarms of every room, or change them.")
_add_item_command(
    alarms_app,
    "stop",
    "End an alarm's ring or snooze.",
    "POST",
    "/alarms/{}/stop",
    result_text="Alarm stopped.",
)
_add_item_command(alarms_app, "skip", "Skip a repeating alarm's next ring.", "POST", "/alarms/{}/skip")
_add_item_command(
    alarms_app, "cancel", "Cancel an alarm.", "DELETE", "/alarms/{}", result_text="Alarm cancelled."
)
