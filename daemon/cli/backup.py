"""`roomside backup` and `roomside restore`."""

from pathlib import Path
from typing import Annotated

import typer

from roomside.daemon.cli.common import EXIT_BAD_CONFIG, ConfigOption, exit_with_error, sanitize_text

app = typer.Typer()


@app.command("backup")
def back_up_device(
    archive_path: Annotated[Path, typer.Argument(metavar="FILE", help="Write the backup to this file.")],
    include_secrets: Annotated[
        bool, typer.Option("--include-secrets", help="Also store the passwords and API keys, unencrypted.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace FILE even if it is not a backup.")] = False,
    config_path: ConfigOption = None,
) -> None:
    """Copy the config and the state to a file.

    The daemon can keep running. The backup holds transcripts, so keep it private.
    """
    from roomside.daemon.backup.archive import BackupError
    from roomside.daemon.backup.create import create_backup
    from roomside.daemon.config.schema import ConfigError

    try:
        manifest = create_backup(archive_path, config_path, include_secrets=include_secrets, force=force)
    except ConfigError as error:
        exit_with_error(str(error), EXIT_BAD_CONFIG)
    except (BackupError, OSError) as error:
        exit_with_error(str(error))
    print(sanitize_text(f"Wrote {archive_path}"))
    _print_omissions(manifest.omitted)


@app.command("restore")
def restore_device(
    archive_path: Annotated[Path, typer.Argument(metavar="FILE", help="Read the backup from this file.")],
    force: Annotated[bool, typer.Option("--force", help="Replace an existing config and state.")] = False,
    config_path: ConfigOption = None,
) -> None:
    """Restore the config and the state from a backup.

    The systemd service is stopped first, and started afterwards.
    """
    from roomside.daemon.backup.archive import BackupError
    from roomside.daemon.backup.restore import restore_backup
    from roomside.daemon.config.files import find_config, get_user_config_path
    from roomside.daemon.instance_lock import AlreadyRunningError
    from roomside.daemon.systemctl import ServiceError, get_service_properties, restart_service

    config_path = find_config(config_path) or get_user_config_path()
    unit = get_service_properties(config_path)
    try:
        manifest, state_dir = restore_backup(archive_path, config_path, unit, force=force)
        print(sanitize_text(f"Restored {config_path} and {state_dir}"))
        _print_omissions(manifest.omitted)
        if unit:
            restart_service()
            print("Roomside is running.")
    except AlreadyRunningError as error:
        exit_with_error(f"{error}; stop it first")
    except (BackupError, ServiceError, OSError) as error:
        exit_with_error(str(error))


def _print_omissions(omitted: list[str]) -> None:
    if omitted:
        print(sanitize_text(f"Not in the backup, so set them again after a restore: {', '.join(omitted)}"))
