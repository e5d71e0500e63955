"""The local replica of Stigmem: which facts are active, retracted, expired or tombstoned."""

import json
import sqlite3
import time

from roomside.bridge.memory.facts import Fact, format_assertion_time
from roomside.bridge.memory.storage.database import SyncDatabase

_SAME_KEY = "entity = :entity AND relation = :relation AND scope = :scope"
_IS_COVERED = "tombstones.entity IN (facts.entity, facts.ref) AND tombstones.scope IN ('*', facts.scope)"
_COLUMN_FIELDS = {"id", "entity", "relation", "scope", "value"}


def convert_row_to_fact(row: sqlite3.Row) -> Fact:
    """Convert a row of `facts`. A value that a tombstone erased becomes null."""
    fields = {name: row[name] for name in _COLUMN_FIELDS}
    fields |= {
        "value": json.loads(row["value"] or "null"),
        "timestamp": format_assertion_time(row["stated_at"]),
    }
    return Fact.model_validate(json.loads(row["rest"]) | fields)


class FactRepository:
    def __init__(self, database: SyncDatabase) -> None:
        self._database = database

    def count_facts(self) -> int:
        return int(self._database.fetch_rows("SELECT count(*) FROM facts")[0][0])

    def has_fact(self, fact_id: str) -> bool:
        return bool(self._database.fetch_rows("SELECT 1 FROM facts WHERE id = ?", fact_id))

    def find_replicated_fact(self, entity: str, *, is_retraction: bool) -> Fact | None:
        """Return an assertion or a retraction about `entity` that was read from Stigmem."""
        rows = self._database.fetch_rows(
            "SELECT * FROM facts WHERE entity = ? AND cid NOT NULL AND (ending IS 'retraction') = ? LIMIT 1",
            *(entity, is_retraction),
        )
        return convert_row_to_fact(rows[0]) if rows else None

    def add_fact(self, fact: Fact, asserted_at: float, content_id: str | None = None) -> bool:
        """Return False if the id or `content_id` is known. The order of calls does not affect the result."""
        with self._database.open_transaction() as connection:
            is_tombstoned = self.is_tombstoned(fact)
            row = {
                **fact.model_dump(include=_COLUMN_FIELDS),
                "cid": content_id,
                "value": None if is_tombstoned else fact.value.model_dump_json(),
                "ref": _get_referenced_entity(fact),
                "stated_at": asserted_at,
                "expires_at": fact.expires_at,
                "ending": "retraction" if fact.confidence == 0 else "tombstoned" if is_tombstoned else None,
                "rest": json.dumps(fact.model_dump(exclude={*_COLUMN_FIELDS, "timestamp"})),
            }
            insert = f"INSERT OR IGNORE INTO facts ({', '.join(row)}) VALUES (:{', :'.join(row)})"
            if not connection.execute(insert, row).rowcount:
                return False
            query = (
                f"SELECT * FROM facts WHERE {_SAME_KEY} AND ending = 'retraction' AND stated_at >= :stated_at"
            )
            for retraction in connection.execute(query, row).fetchall():
                _apply_retraction(connection, dict(retraction))
            return True

    def advance_watermark(self) -> None:
        """Allow the export of all known facts. Call it at the feed's end: a later entry may end a fact."""
        (max_sequence,) = self._database.fetch_rows("SELECT max(seq) FROM facts")[0]
        self._database.set_bookmark("stigmem", "released", max_sequence)

    def get_watermark(self) -> int:
        """Return the highest sequence number that may be exported."""
        return int(self._database.get_bookmark("stigmem", "released") or 0)

    def expire_due_facts(self) -> None:
        is_due, now = "expires_at <= ? AND ending IS NULL", time.time()
        if self._database.fetch_rows(f"SELECT 1 FROM facts WHERE {is_due} LIMIT 1", now):
            with self._database.open_transaction() as connection:
                connection.execute(f"UPDATE facts SET ending = 'expired' WHERE {is_due}", (now,))

    def get_end_time(self, fact_id: str) -> float | None:
        """Return when a fact expired or was retracted. A tombstone's time is not stored."""
        rows = self._database.fetch_rows(
            "SELECT CASE ending WHEN 'expired' THEN expires_at WHEN 'retracted' THEN"
            " (SELECT min(stated_at) FROM facts AS later WHERE later.ending = 'retraction'"
            " AND (later.entity, later.relation, later.scope) = (facts.entity, facts.relation, facts.scope)"
            " AND later.stated_at >= facts.stated_at) END FROM facts WHERE id = ?",
            fact_id,
        )
        return rows[0][0] if rows else None

    def list_active_facts(self) -> list[sqlite3.Row]:
        """Return the id, scope, confidence and expiry of the active facts in Stigmem, oldest first."""
        return self._database.fetch_rows(
            "SELECT id, scope, json_extract(rest, '$.confidence'), expires_at FROM facts"
            " WHERE ending IS NULL AND cid IS NOT NULL ORDER BY stated_at"
        )

    def set_expiry(self, fact_id: str, expires_at: float) -> None:
        """`valid_until` stays as it was exported, because the fingerprint covers it."""
        with self._database.open_transaction() as connection:
            connection.execute("UPDATE facts SET expires_at = ? WHERE id = ?", (expires_at, fact_id))

    def clear_content_id(self, fact_id: str) -> None:
        """Record that Stigmem no longer serves the fact."""
        with self._database.open_transaction() as connection:
            connection.execute("UPDATE facts SET cid = NULL WHERE id = ?", (fact_id,))

    def is_tombstoned(self, fact: Fact) -> bool:
        query = "SELECT 1 FROM tombstones WHERE entity IN (?, ?) AND scope IN ('*', ?) AND NOT revoked"
        return bool(self._database.fetch_rows(query, fact.entity, _get_referenced_entity(fact), fact.scope))

    def count_revoked_tombstones(self, fact_id: str) -> int:
        query = f"SELECT count(*) FROM facts, tombstones WHERE facts.id = ? AND revoked AND {_IS_COVERED}"
        return int(self._database.fetch_rows(query, fact_id)[0][0])

    def add_tombstone(self, tombstone_id: str, entity: str, scope: str) -> None:
        """End the facts about `entity` and those that refer to it, and erase their values."""
        parameters = {"id": tombstone_id, "entity": _normalize_entity(entity), "scope": scope}
        is_covered = "(entity = :entity OR ref = :entity) AND :scope IN ('*', scope)"
        with self._database.open_transaction() as connection:
            insert = "INSERT OR IGNORE INTO tombstones VALUES (:id, :entity, :scope, 0)"
            if not connection.execute(insert, parameters).rowcount:
                return
            for statement in (
                f"UPDATE facts SET value = NULL WHERE {is_covered}",
                f"UPDATE facts SET ending = 'tombstoned' WHERE {is_covered} AND ending IS NOT 'retraction'",
                "UPDATE outbox SET body = NULL WHERE worker = 'imports' AND kind IN ('import', 'notice')"
                " AND key = :entity AND :scope IN ('*', json_extract(body, '$.scope'))",
            ):
                connection.execute(statement, parameters)

    def revoke_tombstone(self, tombstone_id: str) -> bool:
        """Delete the rows whose values the tombstone erased. Return whether the feed must be read again."""
        with self._database.open_transaction() as connection:
            rows = connection.execute(
                "UPDATE tombstones SET revoked = 1 WHERE id = ? AND NOT revoked RETURNING entity",
                (tombstone_id,),
            ).fetchall()
            for (entity,) in rows:
                connection.execute(
                    "DELETE FROM facts WHERE ? IN (entity, ref) AND value IS NULL"
                    f" AND NOT EXISTS (SELECT 1 FROM tombstones WHERE {_IS_COVERED} AND NOT revoked)"
                    " AND NOT EXISTS (SELECT 1 FROM outbox WHERE fact = seq AND state = 'unsure')",
                    (entity,),
                )
            return bool(rows)


def _apply_retraction(connection: sqlite3.Connection, retraction: dict[str, object]) -> None:
    """End the earlier facts with the retraction's value or, if none, all earlier facts of its key."""
    is_earlier = f"{_SAME_KEY} AND stated_at <= :stated_at AND ending IS NOT 'retraction'"
    has_match = connection.execute(
        f"SELECT 1 FROM facts WHERE {is_earlier} AND value = :value", retraction
    ).fetchone()
    value_filter = "AND value = :value" if has_match else ""
    connection.execute(
        f"UPDATE facts SET ending = 'retracted' WHERE {is_earlier} AND ending IS NULL {value_filter}",
        retraction,
    )


def _get_referenced_entity(fact: Fact) -> str | None:
    return _normalize_entity(fact.value.v) if fact.value.type == "ref" and fact.value.v else None


def _normalize_entity(entity: str) -> str:
    """Apply Stigmem's normalization."""
    return "-".join(entity.lower().split())
