"""`roomside agents` and `roomside tools`."""

import json
import sys
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from roomside.daemon.cli.common import (
    EXIT_BAD_CONFIG,
    ConfigOption,
    GuardOption,
    JsonOption,
    TrustOption,
    exit_with_error,
    load_config_or_exit,
    require_agent_or_exit,
    sanitize_text,
)

if TYPE_CHECKING:
    from roomside.bridge.agent import ToolInfo
    from roomside.bridge.letta.backend import LettaBackend
    from roomside.daemon.config.schema import Config

app = typer.Typer()


@app.command("agents")
def print_agents(config_path: ConfigOption = None, as_json: JsonOption = False) -> None:
    """List the agents on the Letta server."""
    config = load_config_or_exit(config_path)
    agents = _call_backend_or_exit(config, lambda backend: backend.list_agents())
    if as_json:
        print(json.dumps([{"id": agent.id, "name": agent.name} for agent in agents]))
    elif agents:
        _print_table(
            [
                (agent.name, agent.id, "answers here" if config.letta.agent in (agent.id, agent.name) else "")
                for agent in agents
            ]
        )
    else:
        print("The server has no agents.")


@app.command("tools")
def review_tools(
    agent: Annotated[
        str | None, typer.Option("--agent", metavar="NAME", help="Use this agent instead of the default one.")
    ] = None,
    room: Annotated[
        str | None,
        typer.Option(
            "--room",
            metavar="NAME",
            help="Show what applies in this room instead of the device's own, and limit --trust to it.",
        ),
    ] = None,
    tools_to_trust: TrustOption = None,
    tools_to_distrust: Annotated[
        list[str] | None,
        typer.Option(
            "--distrust", metavar="TOOL", help="Remove this tool from each trusted list that applies."
        ),
    ] = None,
    tools_to_guard: GuardOption = None,
    assume_yes: Annotated[bool, typer.Option("--yes", help="Agree to --guard without being asked.")] = False,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show or change which tools need a spoken yes."""
    from roomside.bridge.agent import Trust
    from roomside.daemon.letta_inspection import TRUST_LABELS, describe_unknown_tool

    config = load_config_or_exit(config_path)
    agent = agent or require_agent_or_exit(config)
    trust, distrust, guard = tools_to_trust or [], tools_to_distrust or [], tools_to_guard or []
    tools = _list_tools(config, agent, room)
    # An App Server lists its own tools only after a first turn.
    is_app_server = str(config.letta.url).startswith("ws")
    if error_message := describe_unknown_tool(agent, guard if is_app_server else guard + trust, tools):
        exit_with_error(error_message)
    for name in guard:
        _guard_tool(config, agent, name, assume_yes)
    if trust or distrust:
        config = _save_trusted_tools(config, config_path, agent, room, set(trust), set(distrust))
    if guard or trust or distrust:
        tools = _list_tools(config, agent, room)

    if as_json:
        rows = [{"name": tool.name, "trust": tool.trust, "description": tool.description} for tool in tools]
        print(json.dumps(rows))
        return
    _print_table([(tool.name, TRUST_LABELS[tool.trust]) for tool in tools])
    if any(tool.trust is Trust.UNGUARDED for tool in tools):
        print(
            sanitize_text(
                f"\nSpoken requests for {agent} are read back first, until you --trust or --guard what "
                "would run unasked."
            )
        )
    elif is_app_server:
        print("\nAny other tool of the App Server needs a spoken yes, unless it only reads or keeps memory.")
    elif not tools:
        print("The agent has no tools.")


def _call_backend_or_exit[T](config: Config, operation: Callable[[LettaBackend], Awaitable[T]]) -> T:
    from roomside.bridge.agent import AgentError, Failure
    from roomside.bridge.letta.backend import FAILURE_FIXES
    from roomside.daemon.letta_inspection import call_backend

    try:
        return call_backend(config.letta, operation)
    except AgentError as error:
        hint = f". {FAILURE_FIXES[error.failure]}" if error.failure is Failure.UNAUTHORISED else ""
        exit_with_error(f"{error}{hint}", 1 if config.letta.url else EXIT_BAD_CONFIG)


def _list_tools(config: Config, agent: str, room: str | None) -> Sequence[ToolInfo]:
    from roomside.daemon.letta_inspection import list_agent_tools

    return _call_backend_or_exit(
        config, lambda backend: list_agent_tools(backend, config, agent, room or config.name)
    )


def _guard_tool(config: Config, agent: str, tool: str, assume_yes: bool) -> None:
    question = f"This changes {agent}: Letta will ask before running {tool}, in every client. Continue?"
    if not assume_yes and not sys.stdin.isatty():
        exit_with_error(f"--guard changes {agent} for every client; pass --yes to agree")
    if not assume_yes and not typer.confirm(sanitize_text(question), err=True):
        exit_with_error(f"{tool} was not changed")
    _call_backend_or_exit(config, lambda backend: backend.require_approval(agent, tool))


def _save_trusted_tools(
    config: Config, config_path: Path | None, agent: str, room: str | None, added: set[str], removed: set[str]
) -> Config:
    """Add to the list of `room` or `[letta]`, remove from each applicable list, and reload the config."""
    from roomside.daemon.config.editing import ConfigChanges, update_config_file
    from roomside.daemon.config.files import find_config

    path = find_config(config_path) or exit_with_error(
        "there is no config file to save that in; run `roomside setup`", EXIT_BAD_CONFIG
    )
    effective_room = room or config.name
    target_table = ("rooms", room) if room else ("letta",)
    changes: ConfigChanges = {}
    for table_path, settings in (
        (("letta",), config.letta),
        (("agents", agent), config.agents.get(agent)),
        (("rooms", effective_room), config.rooms.get(effective_room)),
    ):
        old_tools = set(settings.trusted_tools if settings else ())
        new_tools = (old_tools | added if table_path == target_table else old_tools) - removed
        if new_tools != old_tools:
            changes[table_path] = {"trusted_tools": sorted(new_tools)}
    try:
        update_config_file(path, changes)
    except OSError as error:
        exit_with_error(f"cannot write {path}: {error.strerror}")
    new_config = load_config_or_exit(path)
    trusted_tools = new_config.get_trusted_tools(agent, effective_room)
    if trusted_tools & removed or not added - removed <= trusted_tools:
        exit_with_error(f"saved in {path}, but a ROOMSIDE_*__TRUSTED_TOOLS variable overrides it")
    print(f"Saved in {path}. Run `roomside reload` to apply it to a running daemon.", file=sys.stderr)
    return new_config


def _print_table(rows: Sequence[Sequence[str]]) -> None:
    from roomside.daemon.logs import escape_control_characters

    cells = [[escape_control_characters(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
