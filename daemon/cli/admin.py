"""Commands that inspect or reload a running daemon, on this device or another."""

import json
import sys
import time
from contextlib import suppress
from typing import Annotated, Any
from urllib.parse import quote

import typer

from roomside.daemon.cli import admin_rooms, admin_timers
from roomside.daemon.cli.admin_client import (
    HOST_HELP,
    HostOption,
    RoomOption,
    create_admin_client,
    open_admin_client,
)
from roomside.daemon.cli.common import EXIT_USAGE, ConfigOption, JsonOption, exit_with_error, sanitize_text

MAX_PAGE_SIZE = 500
MAX_CONCURRENT_HOSTS = 32
RECONNECT_DELAY_SECONDS = 1.0

LimitOption = Annotated[
    int,
    typer.Option(
        "--limit", "-n", min=1, max=MAX_PAGE_SIZE, metavar="COUNT", help="Show this many of the latest."
    ),
]

app = typer.Typer()
app.add_typer(admin_rooms.app)
app.add_typer(admin_timers.timers_app, name="timers")
app.add_typer(admin_timers.alarms_app, name="alarms")


@app.command("status")
def show_status(
    hosts: Annotated[
        list[str] | None, typer.Option("--host", metavar="NAME", help=f"{HOST_HELP} Repeat it for more.")
    ] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the rooms and health of one device or several. It exits 1 if one is unreachable."""
    from concurrent.futures import ThreadPoolExecutor

    from roomside.daemon.admin.client import ClientError

    def fetch_status(host: str | None) -> dict[str, Any]:
        try:
            return {"host": host, **create_admin_client(config, host).get("/status")}
        except ClientError as error:
            return {"host": host, "error": str(error)}

    requested_hosts: list[str | None] = [*([None] if config or not hosts else []), *(hosts or ())]
    with ThreadPoolExecutor(MAX_CONCURRENT_HOSTS) as pool:
        devices = list(pool.map(fetch_status, requested_hosts))
    if as_json:
        print(*map(json.dumps, devices), sep="\n")
    else:
        from roomside.daemon.cli.admin_views import print_status

        print_status(devices)
    if any("error" in device for device in devices):
        raise typer.Exit(1)


@app.command("watch")
def watch_events(
    room: RoomOption = None, host: HostOption = None, config: ConfigOption = None, as_json: JsonOption = False
) -> None:
    """Follow the live events until Ctrl-C, across restarts of the daemon."""
    from roomside.daemon.admin.client import DaemonUnreachableError
    from roomside.daemon.cli.admin_views import print_event

    with open_admin_client(config, host) as client, suppress(KeyboardInterrupt):
        client.get("/health")
        while True:
            was_connected = False
            with suppress(DaemonUnreachableError):
                for event in client.stream_events(room=room):
                    was_connected = True
                    if as_json:
                        print(json.dumps(event), flush=True)
                    else:
                        print_event(event)
            if was_connected:
                print("roomside: the stream ended; reconnecting", file=sys.stderr)
            time.sleep(RECONNECT_DELAY_SECONDS)


@app.command("transcripts")
def show_or_delete_transcripts(
    limit: Annotated[
        int, typer.Option("--limit", "-n", min=1, metavar="COUNT", help="Show this many of the latest turns.")
    ] = 20,
    delete_id: Annotated[str | None, typer.Option("--delete", metavar="ID", help="Erase one turn.")] = None,
    delete_all: Annotated[bool, typer.Option("--delete-all", help="Erase every turn of every room.")] = False,
    room: RoomOption = None,
    host: HostOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the stored turns, oldest first, or erase them from the device."""
    if delete_all and (room or delete_id is not None):
        message = "--delete-all erases every room's turns, so it takes neither --room nor --delete"
        exit_with_error(message, EXIT_USAGE)
    with open_admin_client(config, host) as client:
        if delete_all or delete_id is not None:
            path = "/transcripts" if delete_id is None else f"/transcripts/{quote(delete_id, '')}"
            response = client.send_request("DELETE", path)
            print(json.dumps(response) if as_json else f"Turns erased: {response['deleted']}")
            return
        turns: list[dict[str, Any]] = []
        while len(turns) < limit:
            page_size, before = min(limit - len(turns), MAX_PAGE_SIZE), turns[-1]["id"] if turns else None
            page = client.get("/transcripts", limit=page_size, before=before, room=room)
            turns += page
            if len(page) < page_size:
                break
    if as_json:
        print(json.dumps(turns[::-1]))
    else:
        from roomside.daemon.cli.admin_views import print_turns

        print_turns(turns[::-1])


@app.command("runs")
def show_runs(
    dismiss_id: Annotated[
        str | None, typer.Option("--dismiss", metavar="ID", help="Stop offering this waiting answer.")
    ] = None,
    host: HostOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the unfinished turns, and the answers that wait to be heard."""
    with open_admin_client(config, host) as client:
        if dismiss_id is not None:
            client.send_request("DELETE", f"/answers/{quote(dismiss_id, '')}")
        answers, status = client.get("/answers"), client.get("/status")
    runs = [{"room": room["name"], **run} for room in status["rooms"] for run in room["runs"]]
    if as_json:
        print(json.dumps({"runs": runs, "waiting_answers": answers}))
    else:
        from roomside.daemon.cli.admin_views import print_runs

        print_runs(runs, answers, status["time"])


@app.command("wakes")
def show_detections(
    limit: LimitOption = 20,
    room: RoomOption = None,
    host: HostOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the wakes that no request followed, and ignored speech, oldest first."""
    with open_admin_client(config, host) as client:
        detections = client.get("/detections", limit=limit, room=room)[::-1]
    if as_json:
        print(json.dumps(detections))
    else:
        from roomside.daemon.cli.admin_views import print_detections

        print_detections(detections)


@app.command("reload")
def reload_config(host: HostOption = None, config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Make the daemon reload its config file. An invalid file changes nothing."""
    with open_admin_client(config, host) as client:
        response = client.send_request("POST", "/reload")
    if as_json:
        print(json.dumps(response))
    elif sections := response["needs_restart"]:
        print(sanitize_text(f"Config reloaded. A restart is needed for: {', '.join(sections)}"))
    else:
        print("Config reloaded.")


@app.command("logs")
def show_logs(
    limit: LimitOption = 100,
    host: HostOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the daemon's latest log records, oldest first."""
    with open_admin_client(config, host) as client:
        records = client.get("/logs", limit=limit)
    if as_json:
        print(json.dumps(records))
    else:
        from roomside.daemon.cli.admin_views import print_log_records

        print_log_records(records)
