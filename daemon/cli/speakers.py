"""`roomside speakers`."""

import json
import sys
from typing import Annotated
from urllib.parse import quote

import typer

from roomside.daemon.cli.admin_client import HostOption, RoomOption, open_admin_client
from roomside.daemon.cli.common import ConfigOption, JsonOption, sanitize_text

NameArgument = Annotated[str, typer.Argument(metavar="NAME", help="The person's name, as the agent gets it.")]

app = typer.Typer(help="Manage the voices that a running daemon recognizes.", no_args_is_help=True)


@app.command("enroll")
def enroll_speaker(
    name: NameArgument, room: RoomOption = None, host: HostOption = None, config: ConfigOption = None
) -> None:
    """Record a voice through a room's microphone. An embedding is stored, and the audio is not."""
    with open_admin_client(config, host) as client:
        client.get("/speakers")  # Fails before the prompt if the daemon is unreachable.
        print("Recording. Talk or read aloud from your usual position, until this ends.", file=sys.stderr)
        speaker = client.send_request("POST", "/speakers", {"name": name, "room": room}, blocking=True)
    print(sanitize_text(f"Enrolled {speaker['name']}"))


@app.command("list")
def list_speakers(host: HostOption = None, config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """List the enrolled speakers."""
    with open_admin_client(config, host) as client:
        response = client.get("/speakers")
    if as_json:
        print(json.dumps(response))
        return
    for speaker in response["speakers"]:
        agent = f", agent {speaker['agent']}" if speaker["agent"] else ""
        warning = "" if speaker["is_usable"] else ", not usable with the current model"
        print(sanitize_text(f"{speaker['name']}: enrolled {speaker['enrolled_at'][:10]}{agent}{warning}"))
    if not response["speakers"]:
        print("Nobody is enrolled")


@app.command("delete")
def delete_speaker(name: NameArgument, host: HostOption = None, config: ConfigOption = None) -> None:
    """Erase a speaker's embedding."""
    with open_admin_client(config, host) as client:
        client.send_request("DELETE", f"/speakers/{quote(name, safe='')}")
    print(sanitize_text(f"Deleted {name}"))
