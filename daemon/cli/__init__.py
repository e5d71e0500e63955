"""The `roomside` command. Each subcommand defers its heavy imports, to keep startup fast."""

import atexit
import gc
import io
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperArgument, TyperGroup

from roomside.daemon.cli import (
    admin,
    appliance,
    ask,
    backup,
    letta,
    memory,
    models,
    phone,
    replay,
    run,
    speakers,
)


class _RootGroup(TyperGroup):
    """Adjusts Typer's help pages: whole summaries, and no Python type after an argument's name."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        commands = list(self.commands.values())
        for command in commands:
            command.short_help = (command.help or "").partition("\n\n")[0]
            for parameter in command.params:
                if isinstance(parameter, TyperArgument):
                    vars(parameter)["display_type_rich"] = lambda ctx: ""
            commands.extend(getattr(command, "commands", {}).values())


app = typer.Typer(
    cls=_RootGroup,
    help="Roomside puts a Letta agent in a room.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _module in (run, ask, appliance, letta, models, admin, phone, backup, replay):
    app.add_typer(_module.app)
app.add_typer(memory.app, name="memory")
app.add_typer(speakers.app, name="speakers")


def _print_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        print(f"roomside {version('roomside')}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def _skip_final_collection() -> None:
    """It takes a sixth of a short command's time. soxr needs it, or reports its objects as leaked."""
    if "soxr" not in sys.modules:
        gc.freeze()


def main() -> None:
    atexit.register(_skip_final_collection)
    if isinstance(sys.stdout, io.TextIOWrapper):  # The locale's encoding may lack a name's characters.
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="roomside")
