"""Restores a backup. The archive is fully validated before any existing file is replaced."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from roomside.bridge.database import DatabaseError, create_private_file, open_database
from roomside.daemon.backup.archive import (
    CONFIG_NAME,
    DATABASE_MIGRATIONS,
    MODELS_DIRECTORY_NAME,
    STATE_DIRECTORY_NAME,
    STATE_FILE_NAMES,
    BackupError,
    Manifest,
    extract_archive,
)
from roomside.daemon.config.editing import (
    DEFAULT_CONFIG_MODE,
    PRIVATE_MODE,
    update_config_file,
    write_file_atomically,
)
from roomside.daemon.config.files import CREDENTIALS_DIRECTORY_NAME, SERVICE_GROUP
from roomside.daemon.config.schema import ConfigError, load_config
from roomside.daemon.config.sources import CREDENTIALS, read_text_file
from roomside.daemon.instance_lock import lock_state_directory
from roomside.daemon.systemctl import UnitProperties, suspend_service


def restore_backup(
    archive_path: Path, config_path: Path, unit: UnitProperties | None, *, force: bool
) -> tuple[Manifest, Path]:
    """Restore the backup, and return its manifest and the state directory. `unit` is left stopped."""
    config_directory = config_path.absolute().parent
    config_directory.mkdir(parents=True, exist_ok=True)
    if not os.access(config_directory, os.W_OK):
        raise BackupError(f"you may not write {config_path}: use sudo")
    with tempfile.TemporaryDirectory(dir=config_directory, prefix=".roomside-restore-") as directory_name:
        staging_directory = Path(directory_name)
        manifest = extract_archive(archive_path, staging_directory)
        try:
            state_dir = load_config(staging_directory / CONFIG_NAME, relative_to=config_directory).state_dir
        except ConfigError as error:
            cause = str(error).removeprefix(f"{staging_directory}/")
            raise BackupError(f"{archive_path} holds an invalid config: {cause}") from None
        staged_state = staging_directory / STATE_DIRECTORY_NAME
        for name, migrations in DATABASE_MIGRATIONS.items():
            if (staged_state / name).exists():
                _validate_database(staged_state / name, migrations, archive_path)
        destinations = [config_path, *(state_dir / name for name in STATE_FILE_NAMES)]
        if not force and (existing := [str(path) for path in destinations if path.exists()]):
            raise BackupError(f"this would replace {', '.join(existing)}; pass --force to do that")
        with suspend_service(unit), lock_state_directory(state_dir):
            _install_state_files(staged_state, state_dir)
            _install_models(staging_directory / MODELS_DIRECTORY_NAME, config_directory)
            _install_config(read_text_file(staging_directory / CONFIG_NAME), manifest, config_path, unit)
    return manifest, state_dir


def _validate_database(path: Path, migrations: Sequence[str], archive_path: Path) -> None:
    try:
        with closing(open_database(path, migrations)) as database:
            if database.quarantined_path:
                raise BackupError(f"{archive_path} holds a corrupt {path.name}")
    except DatabaseError as error:
        raise BackupError(f"{archive_path}: {str(error).replace(f'{path.parent}/', '')}") from None


def _install_state_files(staged_state: Path, state_dir: Path) -> None:
    """Copy every file to the destination's file system first, so that a full disk replaces none."""
    temporary_paths = {name: state_dir / f"{name}.restoring" for name in STATE_FILE_NAMES}
    try:
        for name, temporary_path in temporary_paths.items():
            if (staged_state / name).exists():
                create_private_file(temporary_path)
                shutil.copyfile(staged_state / name, temporary_path)
                with temporary_path.open("rb") as file:
                    os.fsync(file.fileno())
        for name, temporary_path in temporary_paths.items():
            # SQLite would roll an old journal back into the new file.
            (state_dir / f"{name}-journal").unlink(missing_ok=True)
            if (staged_state / name).exists():
                temporary_path.replace(state_dir / name)
            else:
                (state_dir / name).unlink(missing_ok=True)
    finally:
        for temporary_path in temporary_paths.values():
            temporary_path.unlink(missing_ok=True)


def _install_models(staged_models: Path, config_directory: Path) -> None:
    for path in sorted(staged_models.rglob("*")):
        if path.is_file():
            destination = config_directory / path.relative_to(staged_models)
            destination.parent.mkdir(parents=True, exist_ok=True)
            path.chmod(0o644)
            path.replace(destination)


def _install_config(text: str, manifest: Manifest, config_path: Path, unit: UnitProperties | None) -> None:
    """The service receives its secrets as credentials. Otherwise they go in the config, with mode 0600."""
    config_path = config_path.resolve()
    credentials = {name: secret for name, secret in manifest.credentials.items() if name in CREDENTIALS}
    if unit:
        for name, secret in credentials.items():
            write_file_atomically(
                config_path.parent / CREDENTIALS_DIRECTORY_NAME / name, secret, PRIVATE_MODE
            )
        write_file_atomically(config_path, text, DEFAULT_CONFIG_MODE, SERVICE_GROUP)
        return
    write_file_atomically(config_path, text, PRIVATE_MODE)
    for name, secret in credentials.items():
        *table_path, key = CREDENTIALS[name].split(".")
        update_config_file(config_path, {tuple(table_path): {key: secret}})
