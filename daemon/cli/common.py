"""Options, exit statuses and error reporting shared by all commands."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NoReturn

import typer

if TYPE_CHECKING:
    from roomside.daemon.config.schema import Config

EXIT_USAGE = 2
EXIT_BAD_CONFIG = 78
"""EX_CONFIG. The systemd unit does not restart after it."""

ConfigOption = Annotated[
    Path | None,
    typer.Option(
        "--config",
        "-c",
        metavar="FILE",
        help="Read this config file. The default is ./roomside.toml, or else config.toml in "
        "~/.config/roomside or /etc/roomside.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
TrustOption = Annotated[
    list[str] | None, typer.Option("--trust", metavar="TOOL", help="Let this tool run with no spoken yes.")
]
GuardOption = Annotated[
    list[str] | None,
    typer.Option("--guard", metavar="TOOL", help="Change the agent, so that Letta asks before this tool."),
]
LogLevelOption = Annotated[
    Literal["debug", "info", "warning", "error"],
    typer.Option("--log-level", help="Log records of this level and above."),
]


def sanitize_text(text: str) -> str:
    """Make untrusted `text` safe to print: redact secrets and escape control characters, except newlines."""
    from roomside.daemon.logs import escape_control_characters, redact_secrets

    return "\n".join(map(escape_control_characters, redact_secrets(text).splitlines()))


def exit_with_error(message: str, status: int = 1) -> NoReturn:
    """Print the sanitized `message` to stderr and exit with `status`."""
    print(f"roomside: {sanitize_text(message)}", file=sys.stderr)
    raise typer.Exit(status)


def load_config_or_exit(path: Path | None) -> Config:
    from roomside.daemon.config.schema import ConfigError, load_config

    try:
        return load_config(path)
    except ConfigError as error:
        exit_with_error(str(error), EXIT_BAD_CONFIG)


def require_agent_or_exit(config: Config) -> str:
    from roomside.daemon.config.schema import ConfigError

    try:
        return config.require_agent()
    except ConfigError as error:
        exit_with_error(str(error), EXIT_BAD_CONFIG)
