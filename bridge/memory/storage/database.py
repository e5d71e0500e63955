"""`memory.db`, which holds all of the sync's state, so that any process can resume from any point."""

import json
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from roomside.bridge.database import Database, DatabaseError, open_database

DATABASE_FILE_NAME = "memory.db"

MIGRATIONS = (
    """
    CREATE TABLE bookmarks (
        worker TEXT, name TEXT, value TEXT NOT NULL, PRIMARY KEY (worker, name)
    ) WITHOUT ROWID;

    -- A replica of Stigmem. `ending` is NULL for an active fact, and 'retraction' for one that ends others.
    CREATE TABLE facts (
        seq INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, cid TEXT UNIQUE,
        entity TEXT NOT NULL, relation TEXT NOT NULL, scope TEXT NOT NULL, value TEXT, ref TEXT,
        stated_at REAL NOT NULL, expires_at REAL, ending TEXT, rest TEXT NOT NULL
    );
    CREATE INDEX facts_by_key ON facts (entity, relation, scope, ending);
    CREATE INDEX facts_by_ref ON facts (ref) WHERE ref IS NOT NULL;
    CREATE INDEX facts_by_expiry ON facts (expires_at) WHERE expires_at IS NOT NULL AND ending IS NULL;

    CREATE TABLE tombstones (
        id TEXT PRIMARY KEY, entity TEXT NOT NULL, scope TEXT NOT NULL, revoked INTEGER NOT NULL DEFAULT 0
    );
    CREATE INDEX tombstones_by_entity ON tombstones (entity);

    -- kind: fact, notice, import or turn. state: pending, unsure (unconfirmed), sent, withheld, skipped or
    -- failed. mark: the payload's fingerprint.
    CREATE TABLE outbox (
        id INTEGER PRIMARY KEY, worker TEXT NOT NULL, kind TEXT NOT NULL, key TEXT NOT NULL,
        fact INTEGER REFERENCES facts ON DELETE CASCADE, body TEXT, learned_by TEXT,
        state TEXT NOT NULL DEFAULT 'pending', mark TEXT, attempts INTEGER NOT NULL DEFAULT 0,
        tried_at REAL NOT NULL DEFAULT 0, due_at REAL NOT NULL DEFAULT 0, note TEXT NOT NULL DEFAULT '',
        UNIQUE (worker, kind, key)
    );
    CREATE INDEX outbox_by_state ON outbox (worker, state);
    CREATE INDEX outbox_by_fact ON outbox (fact) WHERE fact IS NOT NULL;
    CREATE INDEX outbox_by_learner ON outbox (learned_by) WHERE learned_by IS NOT NULL;

    -- The fingerprints and ids that each store is known to contain.
    CREATE TABLE present (worker TEXT, mark TEXT, PRIMARY KEY (worker, mark)) WITHOUT ROWID;

    -- Enqueue a notice for each store that has an ended fact, whichever of delivery and end comes first.
    CREATE TRIGGER fact_ended AFTER UPDATE OF ending ON facts BEGIN
        INSERT OR IGNORE INTO outbox (worker, kind, key, fact)
            SELECT worker, 'notice', new.seq || new.ending, new.seq FROM outbox
            WHERE fact = new.seq AND kind = 'fact' AND state = 'sent';
        UPDATE outbox SET state = 'skipped', note = ''
            WHERE fact = new.seq AND kind = 'fact' AND state IN ('withheld', 'failed');
    END;
    CREATE TRIGGER fact_arrived AFTER UPDATE OF state ON outbox WHEN new.kind = 'fact' AND new.state = 'sent'
    BEGIN
        INSERT OR IGNORE INTO outbox (worker, kind, key, fact)
            SELECT new.worker, 'notice', seq || ending, seq FROM facts
            WHERE seq = new.fact AND ending IS NOT NULL;
    END
    """,
)


class SyncDatabase:
    """A thread-safe connection, which is opened on first use and reopened after an error."""

    def __init__(self, state_directory: Path) -> None:
        self.path = state_directory / DATABASE_FILE_NAME
        self._lock = threading.RLock()
        self._connection: Database | None = None

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
                self._connection = None

    def fetch_rows(self, query: str, *parameters: object) -> list[sqlite3.Row]:
        with self._acquire_connection() as connection:
            return connection.execute(query, parameters).fetchall()

    @contextmanager
    def open_transaction(self) -> Iterator[Database]:
        """A nested transaction joins the outer one."""
        with self._acquire_connection() as connection:
            if connection.in_transaction:
                yield connection
                return
            connection.execute("BEGIN IMMEDIATE")
            with connection:
                yield connection

    def get_change_token(self) -> object:
        """Return a value that differs after any write, by this process or another."""
        with self._acquire_connection() as connection:
            (data_version,) = connection.execute("PRAGMA data_version").fetchone()
            return id(connection), connection.total_changes, data_version

    def get_bookmark(self, job_name: str, key: str) -> Any:
        rows = self.fetch_rows("SELECT value FROM bookmarks WHERE worker = ? AND name = ?", job_name, key)
        return json.loads(rows[0][0]) if rows else None

    def set_bookmark(self, job_name: str, key: str, value: object) -> None:
        """Store `value` as JSON. An unchanged value is not written, so an idle sync causes no flash wear."""
        if self.get_bookmark(job_name, key) != value:
            with self.open_transaction() as connection:
                connection.execute(
                    "REPLACE INTO bookmarks VALUES (?, ?, ?)", (job_name, key, json.dumps(value))
                )

    def copy_to(self, state_directory: Path) -> None:
        """Write a consistent snapshot to `state_directory`, if the database exists."""
        if self.path.exists():
            with (
                self._acquire_connection() as connection,
                closing(sqlite3.connect(state_directory / DATABASE_FILE_NAME)) as snapshot,
            ):
                connection.backup(snapshot)

    @contextmanager
    def _acquire_connection(self) -> Iterator[Database]:
        with self._lock:
            self._connection = self._connection or open_database(self.path, MIGRATIONS)
            try:
                yield self._connection
            except sqlite3.Error as error:
                self.close()
                raise DatabaseError(f"cannot use {self.path}: {error}") from error
