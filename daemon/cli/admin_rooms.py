"""Commands that control the rooms of a running daemon."""

import json
import sys
from typing import Annotated

import typer

from roomside.daemon.cli.admin_client import (
    DURATION_HELP,
    AllRoomsOption,
    HostOption,
    RoomOption,
    fetch_rooms,
    get_room_query,
    open_admin_client,
    parse_duration,
    print_rooms,
)
from roomside.daemon.cli.common import EXIT_USAGE, ConfigOption, JsonOption, exit_with_error, sanitize_text
from roomside.daemon.room.limits import MAX_TEXT_CHARS

app = typer.Typer()


def _read_text_argument(words: list[str], max_chars: int) -> str:
    """Return `words` joined with spaces, or standard input for `-`."""
    text = sys.stdin.read(max_chars + 1) if words == ["-"] else " ".join(words)
    if len(text) > max_chars:
        exit_with_error(f"the text must have at most {max_chars:,} characters")
    return text


@app.command("say")
def announce_text(
    words: Annotated[
        list[str], typer.Argument(metavar="TEXT", help="Speak this text. A dash reads standard input.")
    ],
    listen: Annotated[
        bool, typer.Option("--listen", help="Then listen, and print the answer. It exits 1 if there is none.")
    ] = False,
    urgent: Annotated[bool, typer.Option("--urgent", help="Keep the full volume in quiet hours.")] = False,
    dry_run: Annotated[
        bool,
        typer.Option(
            "--dry-run", help="Print the words that would be spoken, and exit. This needs no daemon."
        ),
    ] = False,
    room: RoomOption = None,
    all_rooms: AllRoomsOption = False,
    host: HostOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make an announcement."""
    if dry_run:
        from roomside.audio.output.speech_handle import MAX_SPEECH_CHARACTERS
        from roomside.daemon.cli.speech_preview import print_spoken_text

        print_spoken_text(_read_text_argument(words, MAX_SPEECH_CHARACTERS), config)
        return
    # A 0.1.0 daemon refuses unknown fields, so a flag is sent only when it is set.
    body = {
        "text": _read_text_argument(words, MAX_TEXT_CHARS),
        **{name: True for name, is_set in (("listen", listen), ("urgent", urgent)) if is_set},
    }
    with open_admin_client(config, host) as client:
        response = client.send_request(
            "POST", "/say", body, blocking=listen, room=get_room_query(room, all_rooms)
        )
    if as_json or not listen:
        print_rooms(response, as_json, "announcing")
    elif response["answer"] is not None:
        print(sanitize_text(response["answer"]))
    if listen and response["answer"] is None:
        exit_with_error("Nobody answered")


def _add_room_command(
    name: str, help_text: str, result_text: str, method: str, path: str, body: object = None
) -> None:
    """Register a command that sends a fixed request to the selected rooms."""

    @app.command(name, help=help_text)
    def send_request(
        room: RoomOption = None,
        all_rooms: AllRoomsOption = False,
        host: HostOption = None,
        config: ConfigOption = None,
        as_json: JsonOption = False,
    ) -> None:
        with open_admin_client(config, host) as client:
            response = client.send_request(method, path, body, room=get_room_query(room, all_rooms))
        print_rooms(response, as_json, result_text)


@app.command("mute")
def mute_microphone(
    seconds: Annotated[
        float | None,
        typer.Option(
            "--for", metavar="DURATION", parser=parse_duration, help=f"Unmute later. {DURATION_HELP}"
        ),
    ] = None,
    room: RoomOption = None,
    all_rooms: AllRoomsOption = False,
    host: HostOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Turn the microphone off."""
    body = {"muted": True, **({"seconds": seconds} if seconds else {})}
    with open_admin_client(config, host) as client:
        response = client.send_request("PUT", "/mute", body, room=get_room_query(room, all_rooms))
    print_rooms(response, as_json, "muted")


_add_room_command("unmute", "Turn the microphone on.", "unmuted", "PUT", "/mute", {"muted": False})
_add_room_command(
    "stop", "Stop the reply, the agent's run or a ringing timer or alarm.", "stopped", "POST", "/stop"
)


@app.command("volume")
def show_or_set_volume(
    level: Annotated[
        int | None,
        typer.Argument(min=0, max=100, metavar="LEVEL", help="Set this volume. Omit it to show the volume."),
    ] = None,
    room: RoomOption = None,
    all_rooms: AllRoomsOption = False,
    host: HostOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show or set the volume, from 0 to 100."""
    room_query = get_room_query(room, all_rooms)
    with open_admin_client(config, host) as client:
        if level is None:
            response = fetch_rooms(client, room)
        else:
            response = client.send_request("PUT", "/volume", {"volume": level}, room=room_query)
    print_rooms(response, as_json, "volume {volume}")


@app.command("agent")
def show_or_select_agent(
    name: Annotated[
        str | None,
        typer.Argument(metavar="NAME", help="Select this agent, by name, alias or id. Omit it to show it."),
    ] = None,
    list_agents: Annotated[bool, typer.Option("--list", help="List the agents on the Letta server.")] = False,
    room: RoomOption = None,
    host: HostOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show or select a room's agent."""
    if list_agents and (name is not None or room):
        exit_with_error("--list takes neither NAME nor --room", EXIT_USAGE)
    with open_admin_client(config, host) as client:
        if list_agents:
            agents = client.get("/agents")
            lines = [sanitize_text(f"{agent['id']}  {agent['name']}") for agent in agents]
            print(json.dumps(agents) if as_json else "\n".join(lines) or "The Letta server has no agents.")
        elif name is None:
            print_rooms(fetch_rooms(client, room), as_json, "{agent}")
        else:
            print_rooms(client.send_request("PUT", "/agent", {"agent": name}, room=room), as_json, "{agent}")
