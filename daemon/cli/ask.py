"""`roomside ask`: one turn, in a running daemon if there is one, and otherwise in this process."""

import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from roomside.daemon.cli.admin_client import HostOption, RoomOption
from roomside.daemon.cli.common import (
    EXIT_USAGE,
    ConfigOption,
    JsonOption,
    LogLevelOption,
    exit_with_error,
    load_config_or_exit,
    require_agent_or_exit,
    sanitize_text,
)

if TYPE_CHECKING:
    from roomside.daemon.config.schema import Config

app = typer.Typer()

SUCCESSFUL_OUTCOMES = ("answered", "local")


@app.command("ask")
def ask_agent(
    text: Annotated[str | None, typer.Argument(metavar="TEXT", help="Send this text to the agent.")] = None,
    input_path: Annotated[
        Path | None, typer.Option("--wav", metavar="FILE", help="Transcribe this recording instead of TEXT.")
    ] = None,
    output_path: Annotated[
        Path | None, typer.Option("--out", metavar="FILE", help="Write the spoken answer to this WAV file.")
    ] = None,
    agent: Annotated[
        str | None, typer.Option("--agent", metavar="NAME", help="Ask this agent instead of the default one.")
    ] = None,
    speak: Annotated[bool, typer.Option("--speak", help="Also speak the answer in the room.")] = False,
    listen: Annotated[
        bool, typer.Option("--listen", help="Speak the answer in the room, and then open its microphone.")
    ] = False,
    standalone: Annotated[
        bool, typer.Option("--standalone", help="Run the turn in this process, even if a daemon is running.")
    ] = False,
    assume_yes: Annotated[bool, typer.Option("--yes", help="Approve every tool call of this turn.")] = False,
    room: RoomOption = None,
    host: HostOption = None,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
    log_level: LogLevelOption = "error",
) -> None:
    """Send one request to the agent, and print its answer.

    If a daemon is running, the turn runs in its room, where the agent can use the timers and the volume.
    Otherwise, and with --wav or --out, it runs in this process, with no sound card.
    """
    if (text is None) == (input_path is None):
        exit_with_error("give either TEXT or --wav", EXIT_USAGE)
    standalone = standalone or bool(input_path or output_path)
    requires_daemon = bool(speak or listen or room or host)
    if standalone and requires_daemon:
        exit_with_error(
            "--speak, --listen, --room and --host need a daemon, so they cannot be combined with "
            "--wav, --out or --standalone",
            EXIT_USAGE,
        )

    from roomside.daemon.admin.client import AdminClient, ClientError
    from roomside.daemon.cli.remote_turn import find_default_room, run_remote_turn
    from roomside.daemon.logs import setup_logging

    setup_logging(log_level)
    confirm = partial(_confirm_tool_calls, assume_yes=assume_yes)
    try:
        if host:
            client, use_daemon = AdminClient.for_host(host), True
        else:
            config = _load_config_with_agent(config_path, agent)
            client = AdminClient.for_state_directory(config.state_dir)
            default_room = None if standalone or room else find_default_room(client, config.name)
            use_daemon = requires_daemon or default_room is not None
            if default_room:
                # The config selects the agent, as it does with no daemon. The daemon needs Letta to resolve
                # a name, so omit the room's own agent: local commands then work offline.
                agent = None if config.require_agent() == default_room["agent"] else config.require_agent()
        if use_daemon:
            # An older daemon rejects `listen` and `agent`, so send them only if they are set.
            options = {key: value for key, value in (("listen", listen), ("agent", agent)) if value}
            request = {"text": text, "speak": speak or listen, **options}
            turn = run_remote_turn(client, room, request, confirm)
        else:
            turn = _run_standalone_turn(config, text, input_path, output_path, confirm)
    except ClientError as error:
        exit_with_error(str(error))

    if as_json:
        print(json.dumps(turn))
    else:
        if input_path:
            print(f"You: {sanitize_text(turn['text'])}", file=sys.stderr)
        if turn["reply"]:
            print(sanitize_text(turn["reply"]))
    if turn["outcome"] not in SUCCESSFUL_OUTCOMES:
        exit_with_error(f"{turn['outcome']}: {turn['detail']}" if turn.get("detail") else turn["outcome"])


def _load_config_with_agent(config_path: Path | None, agent: str | None) -> Config:
    config = load_config_or_exit(config_path)
    if agent:
        config = config.model_copy(update={"letta": config.letta.model_copy(update={"agent": agent})})
    require_agent_or_exit(config)
    return config


def _confirm_tool_calls(question: str, *, assume_yes: bool) -> bool:
    if assume_yes or not sys.stdin.isatty():
        print(sanitize_text(question), "Yes." if assume_yes else "No: pass --yes to agree.", file=sys.stderr)
        return assume_yes
    return typer.confirm(sanitize_text(question), err=True)


def _run_standalone_turn(
    config: Config,
    text: str | None,
    input_path: Path | None,
    output_path: Path | None,
    confirm: Callable[[str], bool],
) -> dict[str, Any]:
    import asyncio

    from roomside.audio.interfaces import SpeechError
    from roomside.bridge.agent import AgentError
    from roomside.daemon.footprint import import_libraries_without_extras

    import_libraries_without_extras()
    from roomside.daemon.single_turn import NoAnswerError, run_single_turn

    try:
        record = asyncio.run(run_single_turn(config, text, input_path, output_path, confirm))
    except (NoAnswerError, AgentError, SpeechError, ValueError, OSError) as error:
        exit_with_error(str(error))
    return record.to_json()
