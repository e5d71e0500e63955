import os
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from roomside.bridge.database import DatabaseError, NewerDatabaseError, open_database

CREATE_TABLE = "CREATE TABLE things (name TEXT)"
ADD_COLUMN = "ALTER TABLE things ADD COLUMN size INTEGER DEFAULT 7; -- with a comment"


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "state" / "things.db"
    with closing(open_database(path, [CREATE_TABLE])) as database, database:
        database.executemany("INSERT INTO things VALUES (?)", [(f"thing {n}",) for n in range(2000)])
    return path


def read_rows(path, migrations=(CREATE_TABLE,)):
    with closing(open_database(path, migrations)) as database:
        return [tuple(row) for row in database.execute("SELECT * FROM things")]


def test_file_and_directory_are_private(path):
    assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o600, 0o700)


def test_migration_keeps_rows_and_runs_once_under_concurrent_opens(path):
    with ThreadPoolExecutor(4) as pool:
        first_rows = list(pool.map(lambda _: read_rows(path, [CREATE_TABLE, ADD_COLUMN])[0], range(4)))
    assert first_rows == [("thing 0", 7)] * 4


def test_failed_migration_rolls_back(path):
    with pytest.raises(DatabaseError, match="no such table"):
        open_database(path, [CREATE_TABLE, "DELETE FROM things; DROP TABLE missing"])
    assert len(read_rows(path)) == 2000


def test_newer_format_is_rejected_without_modification(path):
    read_rows(path, [CREATE_TABLE, ADD_COLUMN])
    original_bytes = path.read_bytes()
    with pytest.raises(NewerDatabaseError, match="format 2"):
        open_database(path, [CREATE_TABLE])
    assert path.read_bytes() == original_bytes
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    "corrupt_data",
    [
        pytest.param(lambda data: b"not a database" * 100, id="overwritten"),
        pytest.param(lambda data: data[: len(data) // 2], id="truncated"),
        pytest.param(lambda data: data[:8192] + b"\xff" * 4096 + data[12288:], id="one bad page"),
    ],
)
def test_corrupt_file_is_quarantined_unchanged(path, corrupt_data):
    corrupted = corrupt_data(path.read_bytes())
    for number in (1, 2):
        path.write_bytes(corrupted)
        with closing(open_database(path, [CREATE_TABLE])) as database:
            assert database.quarantined_path.name == f"things.db.damaged-{number}"
        assert read_rows(path) == []
    assert [file.read_bytes() for file in path.parent.glob("*.damaged-*")] == [corrupted] * 2


def test_killed_writer_loses_only_its_own_transaction(path):
    original_bytes = path.read_bytes()
    script = f"""
import os, pathlib
from roomside.bridge.database import open_database
database = open_database(pathlib.Path({str(path)!r}), [{CREATE_TABLE!r}])
database.execute("PRAGMA cache_size = 1")
database.execute("UPDATE things SET name = name || zeroblob(500)")
os.kill(os.getpid(), 9)
"""
    subprocess.run([sys.executable, "-c", script])
    assert path.read_bytes() != original_bytes, "the file should be half written"
    assert read_rows(path) == [(f"thing {n}",) for n in range(2000)]


def test_locked_file_is_not_treated_as_corrupt(path, monkeypatch):
    monkeypatch.setattr("roomside.bridge.database.BUSY_TIMEOUT_SECONDS", 0.01)
    with closing(sqlite3.connect(path)) as other_connection:
        other_connection.execute("BEGIN EXCLUSIVE")
        with pytest.raises(DatabaseError, match="locked"):
            open_database(path, [CREATE_TABLE])
    assert len(read_rows(path)) == 2000


@pytest.mark.skipif(os.geteuid() != 0, reason="chown needs root")
def test_file_created_by_root_belongs_to_the_directory_owner(tmp_path):
    os.chown(tmp_path, 4321, 4321)
    read_rows(tmp_path / "things.db")
    assert (tmp_path / "things.db").stat().st_uid == 4321
