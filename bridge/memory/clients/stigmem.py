"""A Stigmem client on plain HTTP. The SDK has no audit feed, and one redacted fact fails its whole page."""

import csv
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote

from roomside.bridge.memory.clients.http import HttpClientFactory, ReadHook
from roomside.bridge.memory.errors import ResponseTooLargeError, StoreError
from roomside.bridge.memory.facts import Fact

PAGE_SIZE = 500
MAX_EXPORTED_AUDIT_ENTRIES = 50_000
MAX_CSV_FIELD_CHARS = 2**20
AUDIT_KEY_FIX = "Set STIGMEM_API_KEY to a key with audit.read."

_HTTP = HttpClientFactory("Stigmem", "STIGMEM_URL", "STIGMEM_API_KEY (keys expire after 90 days by default)")
_INCLUDE_ALL_FACTS = {"include_contradicted": True, "include_expired": True, "include_low_trust": True}
_SERVER_ASSIGNED_FIELDS = ("id", "contradicted", "timestamp")

type Record = dict[str, Any]


class StigmemClient:
    def __init__(
        self, url: str, api_key: str | None, timeout_seconds: float, before_read: ReadHook | None = None
    ) -> None:
        self._http_client = _HTTP.create_client(timeout_seconds, before_read)
        self._http_client.base_url = url
        if api_key:
            self._http_client.headers["Authorization"] = f"Bearer {api_key}"

    def close(self) -> None:
        self._http_client.close()

    def assert_fact(self, fact: Fact) -> Record:
        """It is idempotent: Stigmem deduplicates by content id."""
        body = {
            name: value for name, value in fact.to_record().items() if name not in _SERVER_ASSIGNED_FIELDS
        }
        with _HTTP.translate_errors():
            return dict(self._http_client.post("/v1/facts", json=body).json())

    def get_fact(self, fact_id: str) -> Record | None:
        """Return None for a hidden fact: tombstoned, quarantined, corrupt or in an inaccessible garden."""
        try:
            with _HTTP.translate_errors():
                return dict(self._http_client.get(f"/v1/facts/{quote(fact_id, safe='')}").json())
        except StoreError as error:
            if error.status_code in (404, 409) or (error.status_code == 403 and "garden" in str(error)):
                return None
            raise

    def query_newest_facts(
        self, filters: Mapping[str, str], limit: int | None = None
    ) -> tuple[list[Record], bool]:
        """Return the first page and whether it is complete. Stigmem's cursor is unusable: it skips facts."""
        limit = limit or PAGE_SIZE
        try:
            with _HTTP.translate_errors():
                parameters: dict[str, Any] = {"limit": limit, **_INCLUDE_ALL_FACTS, **filters}
                page = self._http_client.get("/v1/facts", params=parameters).json()
                return list(page["facts"]), page["cursor"] is None
        except ResponseTooLargeError:
            if limit < 8:
                raise
        return self.query_newest_facts(filters, limit // 8)

    def get_audit_page(self, after_sequence: int, limit: int = PAGE_SIZE) -> tuple[list[Record], bool] | None:
        """Return entries oldest first and whether the page is the last, or None without `audit.read`."""
        try:
            with _HTTP.translate_errors():
                parameters = {"cursor": after_sequence, "limit": limit}
                page = self._http_client.get("/v1/admin/audit", params=parameters).json()
                return list(page["entries"]), page["next_cursor"] is None
        except StoreError as error:
            if error.status_code != 403:
                raise
            return None

    def iterate_audit_export(self) -> Iterator[Mapping[str, str]]:
        """Yield up to MAX_EXPORTED_AUDIT_ENTRIES. It needs only `read`, and omits a tombstone's entity."""
        csv.field_size_limit(max(csv.field_size_limit(), MAX_CSV_FIELD_CHARS))
        parameters = {"limit": MAX_EXPORTED_AUDIT_ENTRIES}
        with (
            _HTTP.translate_errors(),
            self._http_client.stream("GET", "/v1/audit/export", params=parameters) as response,
        ):
            yield from csv.DictReader(_split_lines(response.iter_text()))


def _split_lines(chunks: Iterator[str]) -> Iterator[str]:
    """Split at LF only. httpx's `iter_lines` also splits at U+2028, which CSV leaves unquoted."""
    partial_line = ""
    for chunk in chunks:
        *lines, partial_line = (partial_line + chunk).split("\n")
        yield from lines
    yield partial_line
