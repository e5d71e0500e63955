"""`roomside run`."""

import typer

from roomside.daemon.cli.common import (
    ConfigOption,
    LogLevelOption,
    load_config_or_exit,
    require_agent_or_exit,
)

app = typer.Typer()


@app.command("run")
def run_in_foreground(config_path: ConfigOption = None, log_level: LogLevelOption = "info") -> None:
    """Run the daemon in the foreground."""
    from roomside.daemon.cli.serve import run_until_stopped
    from roomside.daemon.logs import setup_logging

    setup_logging(log_level)
    config = load_config_or_exit(config_path)
    require_agent_or_exit(config)
    raise typer.Exit(run_until_stopped(config, config_path))
