"""Creates a backup. It only reads the state, so the daemon can keep running."""

import json
import os
import shutil
import sqlite3
import tarfile
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import reduce
from glob import escape
from importlib.metadata import version
from pathlib import Path

from pydantic import SecretStr

from roomside.daemon.backup.archive import (
    CONFIG_NAME,
    DATABASE_MIGRATIONS,
    FORMAT_VERSION,
    MANIFEST_NAME,
    MODELS_DIRECTORY_NAME,
    STATE_DIRECTORY_NAME,
    STATE_FILE_NAMES,
    BackupError,
    Manifest,
    read_manifest,
)
from roomside.daemon.config.schema import ENVIRONMENT_PREFIX, Config, find_config, load_config
from roomside.daemon.config.secrets import strip_secrets
from roomside.daemon.config.sources import (
    CREDENTIALS,
    ENVIRONMENT_VARIABLES,
    MODEL_SUFFIXES,
    list_model_paths,
    parse_config_file,
    read_text_file,
)

BUSY_TIMEOUT_SECONDS = 60.0


def create_backup(
    archive_path: Path, config_path: Path | None, *, include_secrets: bool, force: bool = False
) -> Manifest:
    """Write `archive_path` atomically, with mode 0600. Raises BackupError, ConfigError or OSError."""
    _check_destination(archive_path, force)
    config_path = find_config(config_path)
    config = load_config(config_path)
    config_text = read_text_file(config_path) if config_path else ""
    manifest = Manifest(format=FORMAT_VERSION, roomside_version=version("roomside"), created_at=time.time())
    credentials = _get_credentials(config)
    if include_secrets:
        manifest.credentials = credentials
    else:
        config_text, stripped_keys = strip_secrets(config_text)
        manifest.omitted += sorted({*stripped_keys, *(CREDENTIALS[name] for name in credentials)})
    manifest.omitted += _list_config_variables()

    # The destination's file system holds the copies: /tmp is in memory on DietPi.
    with tempfile.TemporaryDirectory(dir=archive_path.parent, prefix=".roomside-backup-") as directory_name:
        directory = Path(directory_name)
        members = {MANIFEST_NAME: directory / MANIFEST_NAME, CONFIG_NAME: directory / CONFIG_NAME}
        for name in STATE_FILE_NAMES:
            if _is_present(config.state_dir / name):
                copy_file = _copy_database if name in DATABASE_MIGRATIONS else shutil.copyfile
                copy_file(config.state_dir / name, directory / name)
                members[f"{STATE_DIRECTORY_NAME}/{name}"] = directory / name
        if config_path:
            config_directory = config_path.absolute().parent
            for path in _list_model_files(config_path):
                if path.is_relative_to(config_directory) and path.is_file():
                    members[f"{MODELS_DIRECTORY_NAME}/{path.relative_to(config_directory)}"] = path
                else:
                    manifest.omitted.append(str(path))
        members[CONFIG_NAME].write_text(config_text, encoding="utf-8")
        members[MANIFEST_NAME].write_text(manifest.model_dump_json(indent=2), encoding="utf-8")
        _write_archive(directory / "archive", members)
        (directory / "archive").replace(archive_path)
    return manifest


def _check_destination(archive_path: Path, force: bool) -> None:
    if not archive_path.parent.is_dir():
        raise BackupError(f"the directory {archive_path.parent} does not exist")
    if archive_path.exists() and not archive_path.is_file():
        raise BackupError(f"{archive_path} is not a regular file; give a name such as roomside.tar.gz")
    if archive_path.exists() and not force:
        try:
            read_manifest(archive_path)
        except BackupError:
            raise BackupError(
                f"{archive_path} exists and is not a backup; pass --force to replace it"
            ) from None


def _is_present(path: Path) -> bool:
    """Unlike `Path.exists`, raise if `path` is inaccessible: the backup would silently lack it."""
    try:
        path.stat()
    except FileNotFoundError:
        return False
    except PermissionError:
        raise BackupError(f"you may not read {path}: use sudo") from None
    return True


def _get_credentials(config: Config) -> dict[str, str]:
    secrets = {name: reduce(getattr, key.split("."), config) for name, key in CREDENTIALS.items()}
    return {
        name: secret.get_secret_value() for name, secret in secrets.items() if isinstance(secret, SecretStr)
    }


def _list_config_variables() -> list[str]:
    """Return the environment variables that set a config key other than a credential."""
    return sorted(
        name
        for name, value in os.environ.items()
        if value.strip()
        and (
            (name in ENVIRONMENT_VARIABLES and ENVIRONMENT_VARIABLES[name] not in CREDENTIALS.values())
            or (name.startswith(ENVIRONMENT_PREFIX) and "__" in name)
        )
    )


def _list_model_files(config_path: Path) -> Iterator[Path]:
    """Yield each custom model that the config names, with its companion files."""
    for name in list_model_paths(parse_config_file(config_path)):
        path = Path(
            os.path.normpath(config_path.absolute().parent / os.path.expanduser(name.partition("#")[0]))
        )
        companions = {*path.parent.glob(f"{escape(path.stem)}.*"), path}
        with suppress(OSError, ValueError, KeyError, TypeError):  # A wake word's manifest names its model.
            companions.add(path.parent / json.loads(path.with_suffix(".json").read_bytes())["model"])
        yield from sorted(file for file in companions if file == path or file.suffix in MODEL_SUFFIXES)


def _copy_database(source_path: Path, destination_path: Path) -> None:
    """Copy a consistent snapshot, with SQLite's online backup API."""
    try:
        with (
            closing(sqlite3.connect(source_path, timeout=BUSY_TIMEOUT_SECONDS)) as source,
            closing(sqlite3.connect(destination_path)) as destination,
        ):
            # The backup API retries a locked database for ever, but a query times out.
            source.execute("BEGIN")
            source.execute("SELECT count(*) FROM sqlite_schema")
            source.backup(destination)
            source.rollback()
            (integrity_result,) = destination.execute("PRAGMA integrity_check(1)").fetchone()
    except sqlite3.Error as error:
        raise BackupError(f"cannot copy {source_path}: {error}") from None
    if integrity_result != "ok":
        raise BackupError(f"{source_path} is corrupt: {integrity_result}")


def _write_archive(path: Path, members: dict[str, Path]) -> None:
    path.touch(mode=0o600)
    with path.open("wb") as file:
        with tarfile.open(fileobj=file, mode="w:gz", compresslevel=6, dereference=True) as archive:
            for name, member_path in members.items():
                archive.add(member_path, name, filter=lambda member: member.replace(mode=0o600, deep=False))
        file.flush()
        os.fsync(file.fileno())
