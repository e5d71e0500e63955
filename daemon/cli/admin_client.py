"""Options and helpers shared by the commands that call a running daemon."""

import json
import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from roomside.daemon.admin.addresses import ALL_ROOMS, SERVICE_SOCKET_PATH
from roomside.daemon.cli.common import EXIT_USAGE, exit_with_error, load_config_or_exit, sanitize_text

if TYPE_CHECKING:
    from roomside.daemon.admin.client import AdminClient

HOST_HELP = "Use another device, given as its tailnet name, name:port or https URL."
DURATION_HELP = "Give a duration such as 90s, 10m or 1h30m. A plain number is in minutes."
DURATION_UNITS = {"d": 86_400, "h": 3600, "m(?:in)?": 60, "s": 1}
"""Seconds, by the pattern of the unit's suffix."""
NUMBER_PATTERN = r"\d+(?:\.\d+)?|\.\d+"

HostOption = Annotated[str | None, typer.Option("--host", metavar="NAME", help=HOST_HELP)]
RoomOption = Annotated[
    str | None, typer.Option("--room", metavar="NAME", help="Use this room of the device.")
]
AllRoomsOption = Annotated[bool, typer.Option("--all", help="Use every room of the device.")]


def create_admin_client(config_path: Path | None, host: str | None = None) -> AdminClient:
    from roomside.daemon.admin.client import AdminClient

    if host is not None:
        return AdminClient.for_host(host)
    if config_path is None and os.path.isdir(SERVICE_SOCKET_PATH.parent):
        return AdminClient.for_state_directory(None)
    return AdminClient.for_state_directory(load_config_or_exit(config_path).state_dir)


@contextmanager
def open_admin_client(config_path: Path | None, host: str | None) -> Iterator[AdminClient]:
    """Yield a client, and exit with status 1 if a request fails."""
    from roomside.daemon.admin.client import ClientError

    try:
        yield create_admin_client(config_path, host)
    except ClientError as error:
        exit_with_error(str(error))


def get_room_query(room: str | None, all_rooms: bool) -> str | None:
    if all_rooms and room:
        exit_with_error("Give --room or --all, not both", EXIT_USAGE)
    return ALL_ROOMS if all_rooms else room


def parse_duration(text: str) -> float:
    """Return the seconds in `text`, which has the format that DURATION_HELP describes."""
    normalized = text.strip().lower()
    if re.fullmatch(NUMBER_PATTERN, normalized):
        normalized += "m"
    match = re.fullmatch("".join(f"(?:({NUMBER_PATTERN}) ?{unit} ?)?" for unit in DURATION_UNITS), normalized)
    amounts = match.groups("0") if match else ()
    seconds = math.fsum(
        float(amount) * size for amount, size in zip(amounts, DURATION_UNITS.values(), strict=False)
    )
    if not 0 < seconds < math.inf:
        raise typer.BadParameter(f"expected a positive duration such as 90s, 10m or 1h30m, got {text!r:.40}")
    return seconds


def fetch_rooms(client: AdminClient, room_name: str | None) -> dict[str, Any]:
    """Return `{"rooms": [...]}` with the status of the room `room_name`, or of every room if None."""
    rooms = [room for room in client.get("/status")["rooms"] if room_name in (None, room["name"])]
    if room_name and not rooms:
        exit_with_error(f"No room is named {room_name!r}")
    return {"rooms": rooms}


def print_rooms(response: dict[str, Any], as_json: bool, template: str) -> None:
    """Print a line for each of `response["rooms"]`, with `template` formatted from the room's fields."""
    if as_json:
        print(json.dumps(response))
    else:
        for room in response["rooms"]:
            print(sanitize_text(f"{room['name']}: {template.format_map(room)}"))
