"""Opens SQLite files with private permissions, schema migrations and durable commits."""

import fcntl
import itertools
import logging
import os
import sqlite3
from collections.abc import Sequence
from pathlib import Path

log = logging.getLogger(__name__)

BUSY_TIMEOUT_SECONDS = 5.0
_QUARANTINE_SUFFIX = ".damaged-"
_OVERWRITE_CHUNK_BYTES = 1 << 20


class DatabaseError(Exception):
    """The database cannot be used. The message names the file and the cause."""


class NewerDatabaseError(DatabaseError):
    """The file's schema version is newer than this release supports. The file is not modified."""


class Database(sqlite3.Connection):
    quarantined_path: Path | None = None
    """The new path of the previous file, if opening this connection found it corrupt."""


class _CorruptionError(Exception):
    pass


def open_database(path: Path, migrations: Sequence[str]) -> Database:
    """Open or create `path`. `migrations[n]` is the SQL script that upgrades version n to n + 1.

    This call blocks. The connection may be used from any thread, but not concurrently. A corrupt file is
    renamed to `NAME.damaged-N` and replaced by an empty database, so close and reopen after a
    `sqlite3.Error`.
    """
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        directory_fd = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
        try:
            # Serializes migration and quarantine across processes.
            fcntl.flock(directory_fd, fcntl.LOCK_EX)
            try:
                return _connect_database(path, migrations)
            except _CorruptionError as error:
                quarantined_path = _quarantine_file(path)
                log.error(
                    "Quarantined a corrupt database", extra={"path": quarantined_path, "cause": str(error)}
                )
                database = _connect_database(path, migrations)
                database.quarantined_path = quarantined_path
                return database
        finally:
            os.close(directory_fd)
    except (OSError, sqlite3.Error, _CorruptionError) as error:
        raise DatabaseError(f"cannot open {path}: {getattr(error, 'strerror', None) or error}") from error


def list_quarantined_files(path: Path) -> list[Path]:
    """Return the corrupt predecessors of the database at `path`, and their rollback journals."""
    return sorted(path.parent.glob(f"{path.name}{_QUARANTINE_SUFFIX}*"))


def erase_file(path: Path) -> None:
    """Overwrite `path` with zeros, as `PRAGMA secure_delete` does for rows, and unlink it."""
    with path.open("r+b") as file:
        size = os.fstat(file.fileno()).st_size
        for offset in range(0, size, _OVERWRITE_CHUNK_BYTES):
            file.write(bytes(min(_OVERWRITE_CHUNK_BYTES, size - offset)))
        file.flush()
        os.fsync(file.fileno())
    path.unlink()


def create_private_file(path: Path) -> None:
    """Create `path` with mode 0600, unless it exists."""
    if not path.exists():
        path.touch(mode=0o600)
        if os.geteuid() == 0:  # A command run as root must leave the file accessible to the service user.
            directory_stat = path.parent.stat()
            os.chown(path, directory_stat.st_uid, directory_stat.st_gid)


def _connect_database(path: Path, migrations: Sequence[str]) -> Database:
    create_private_file(path)
    database = sqlite3.connect(path, timeout=BUSY_TIMEOUT_SECONDS, check_same_thread=False, factory=Database)
    try:
        _verify_and_migrate(database, path, migrations)
    except BaseException as error:
        database.close()
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise _CorruptionError(str(error)) from error
        raise
    database.row_factory = sqlite3.Row
    return database


def _verify_and_migrate(database: Database, path: Path, migrations: Sequence[str]) -> None:
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version > len(migrations):
        raise NewerDatabaseError(f"{path} has format {version}, and this Roomside reads {len(migrations)}")
    (integrity_result,) = database.execute("PRAGMA integrity_check(1)").fetchone()
    if integrity_result != "ok":
        raise _CorruptionError(integrity_result)
    # With a rollback journal, unlike WAL, reads cause no writes and deleted rows remain in no second file.
    database.executescript("PRAGMA synchronous = EXTRA; PRAGMA secure_delete = ON; PRAGMA foreign_keys = ON")
    for next_version, script in enumerate(migrations[version:], start=version + 1):
        database.executescript(f"BEGIN IMMEDIATE; {script}\n; PRAGMA user_version = {next_version}; COMMIT")


def _quarantine_file(path: Path) -> Path:
    candidates = (path.with_name(f"{path.name}{_QUARANTINE_SUFFIX}{index}") for index in itertools.count(1))
    quarantined_path = next(candidate for candidate in candidates if not candidate.exists())
    journal_path = Path(f"{path}-journal")
    if journal_path.exists():
        journal_path.rename(f"{quarantined_path}-journal")
    return path.rename(quarantined_path)
