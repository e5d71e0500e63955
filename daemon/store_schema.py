"""The schema of `roomside.db`: its migrations, its row encoding and its retention clock."""

import json
import sqlite3
import time

from roomside.daemon.turn_record import TURN_FIELDS, TurnRecord

FILE_NAME = "roomside.db"
SECONDS_PER_DAY = 86_400
MAX_STORED_TEXT_CHARS = 50_000
"""Each text column of a turn is truncated to this length."""

MIGRATIONS = (
    """
    CREATE TABLE turns (
        position INTEGER PRIMARY KEY, stored_at REAL NOT NULL,
        id TEXT NOT NULL UNIQUE, room TEXT NOT NULL, agent TEXT NOT NULL, generation INTEGER NOT NULL,
        started_at REAL NOT NULL, source TEXT NOT NULL, text TEXT NOT NULL, reply TEXT NOT NULL,
        heard TEXT NOT NULL, outcome TEXT NOT NULL,
        transcript_ms REAL, request_ms REAL, first_token_ms REAL, first_audio_ms REAL
    );
    CREATE INDEX turns_by_age ON turns (stored_at);
    CREATE TABLE notes (key TEXT PRIMARY KEY, value TEXT NOT NULL);
    CREATE TABLE clock (id INTEGER PRIMARY KEY CHECK (id = 1), seconds REAL NOT NULL, unix REAL NOT NULL);
    """,
    """
    ALTER TABLE turns ADD COLUMN "trigger" TEXT;
    ALTER TABLE turns ADD COLUMN tool_calls TEXT NOT NULL DEFAULT '[]';
    ALTER TABLE turns ADD COLUMN detail TEXT NOT NULL DEFAULT '';
    UPDATE turns SET "trigger" = 'typed' WHERE source = 'text';
    """,
)

TURN_COLUMNS = ", ".join(f'"{name}"' for name in TURN_FIELDS)
_INSERT_TURN = (
    f"INSERT OR REPLACE INTO turns (stored_at, {TURN_COLUMNS})"
    f" VALUES (:stored_at, {', '.join(f':{name}' for name in TURN_FIELDS)})"
)


def insert_turn(database: sqlite3.Connection, record: TurnRecord, stored_at: float) -> None:
    """Insert or replace `record`. `stored_at` is a `RetentionClock` time."""
    fields = record.to_json()
    row = {name: sanitize_column(value) for name, value in fields.items()}
    database.execute(
        _INSERT_TURN, row | {"stored_at": stored_at, "tool_calls": json.dumps(fields["tool_calls"])}
    )


def decode_turn(row: sqlite3.Row) -> TurnRecord:
    return TurnRecord.from_json(dict(row) | {"tool_calls": json.loads(row["tool_calls"])})


def sanitize_column(value: object) -> object:
    """Truncate a string and replace its lone surrogates, which SQLite rejects."""
    if isinstance(value, str):
        return value[:MAX_STORED_TEXT_CHARS].encode(errors="replace").decode()
    return value


class RetentionClock:
    """Seconds since the database was created: uptime, plus at most one day for each period of downtime.

    A board has no real-time clock, and one wrong wall-clock date must not expire every transcript.
    """

    def __init__(self, database: sqlite3.Connection) -> None:
        row = database.execute("SELECT seconds, unix FROM clock").fetchone()
        self.is_new_database = row is None
        saved_seconds, saved_unix_time = row or (0.0, time.time())
        downtime_seconds = min(max(time.time() - saved_unix_time, 0.0), SECONDS_PER_DAY)
        self._saved_seconds: float = saved_seconds + downtime_seconds
        self._monotonic_offset = self._saved_seconds - time.monotonic()

    @property
    def elapsed_seconds(self) -> float:
        return self._monotonic_offset + time.monotonic()

    @property
    def unsaved_seconds(self) -> float:
        return self.elapsed_seconds - self._saved_seconds

    def save(self, database: sqlite3.Connection) -> None:
        self._saved_seconds = self.elapsed_seconds
        database.execute(
            "INSERT INTO clock VALUES (1, ?, ?)"
            " ON CONFLICT DO UPDATE SET seconds = max(seconds, excluded.seconds), unix = excluded.unix",
            (self._saved_seconds, time.time()),
        )
