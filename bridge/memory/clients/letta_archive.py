"""A client for one agent's archival memory on Letta's REST API. It only reads and appends."""

import json
import re
import time
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, Any

from roomside.bridge.memory.clients.http import HttpClientFactory, ReadHook, parse_http_date
from roomside.bridge.memory.errors import StoreError
from roomside.bridge.memory.facts import Fact, create_imported_fact, parse_iso_time
from roomside.bridge.memory.formats import PASSAGE_TAG, format_passage, parse_passage
from roomside.bridge.memory.settings import Scope

if TYPE_CHECKING:
    from letta_client import Letta

PAGE_SIZE = 32
MAX_BATCH_SIZE = 32
MAX_BATCHED_PASSAGE_CHARS = 4000
"""A longer passage is sent alone, because only the single-passage route validates the token count."""
MAX_SEARCH_CHARS = 200

NO_ARCHIVE_MESSAGE = "Letta's App Server has no archive, so facts cannot reach the agent"
NO_ARCHIVE_FIX = "Use a REST server (an http:// URL), or set memory.letta.agents = [] to sync without Letta."

_HTTP = HttpClientFactory("Letta", "LETTA_URL", "LETTA_TOKEN")
# Each passage has 4,096 floats, whose parsing would hold the GIL. Text cannot match: quotes are escaped.
_EMBEDDING_FIELD = re.compile(rb'"embedding": ?\[[^\]]*\]')


@dataclass(frozen=True)
class Passage:
    id: str
    text: str
    age_seconds: float
    """By the server's clock."""


def create_letta_client(
    url: str | None, token: str | None, timeout_seconds: float, before_read: ReadHook | None = None
) -> Letta:
    if not url:
        raise StoreError("Letta's URL is not set", "Set letta.url or LETTA_URL.")
    if is_app_server_url(url):
        raise StoreError(NO_ARCHIVE_MESSAGE, NO_ARCHIVE_FIX)
    from letta_client import Letta

    http_client = _HTTP.create_client(timeout_seconds, before_read)
    base_url = url.rstrip("/").removesuffix("/v1")
    # By default the SDK retries writes, and sends a Letta Cloud key from the environment to any server.
    client = Letta(base_url=base_url, http_client=http_client, timeout=http_client.timeout, max_retries=0)
    client.api_key = token or None
    return client


def is_app_server_url(url: str | None) -> bool:
    return bool(url and url.startswith(("ws://", "wss://")))


class LettaArchive:
    def __init__(self, client: Letta, agent: str) -> None:
        """Resolve `agent`, an id or a name. Raises StoreError unless exactly one agent matches."""
        self._client = client
        self._bulk_archive_id: str | None = None
        self._is_bulk_support_known = False
        with _HTTP.translate_errors():
            matches = self._find_agents(agent)
            agent_ids = [str(match["id"]) for match in matches]
            tool_names = {tool["name"] for match in matches for tool in match["tools"]}
        if len(agent_ids) != 1:
            raise StoreError(
                f"Letta has {'several agents' if agent_ids else 'no agent'} named {agent!r}",
                "Give the agent's exact name, or its id.",
            )
        self.agent_id = agent_ids[0]
        self.has_search_tool = "archival_memory_search" in tool_names

    def iterate_pages(self, after: str | None = None, search: str | None = None) -> Iterator[list[Passage]]:
        """Yield passages oldest first. If the passage with the id `after` was deleted, it yields nothing."""
        while True:
            query = {name: text for name, text in (("after", after), ("search", search)) if text}
            with _HTTP.translate_errors():
                response = self._client.agents.passages.with_raw_response.list(
                    self.agent_id, ascending=True, limit=PAGE_SIZE, extra_query=query
                )
                server_time = parse_http_date(response.headers.get("date", "")) or time.time()
                page = [
                    Passage(item["id"], item["text"], server_time - parse_iso_time(item["created_at"]))
                    for item in json.loads(_EMBEDDING_FIELD.sub(b'"embedding":null', response.read()))
                ]
            if page:
                yield page
            if len(page) < PAGE_SIZE:
                return
            after = page[-1].id

    def list_fingerprints(self, similar_to: Fact | None = None) -> set[str]:
        """Return those of all stored facts, or at least of those with `similar_to`'s entity and relation."""
        search = PASSAGE_TAG
        if similar_to:
            # Letta uses the text in an unescaped SQL LIKE, where a backslash is the escape character.
            search = format_passage(similar_to).partition("\nvalue:")[0][:MAX_SEARCH_CHARS].replace("\\", "_")
        passages = chain.from_iterable(self.iterate_pages(search=search))
        return {fact.fingerprint for passage in passages if (fact := parse_passage(passage.text))}

    def convert_to_fact(self, passage: Passage, *, source: str, scope: Scope) -> Fact:
        """Convert a passage that the agent wrote."""
        return create_imported_fact(
            "letta", self.agent_id, passage.id, passage.text, source=source, scope=scope
        )

    def get_batch_size(self, texts: Sequence[str]) -> int:
        """Return how many leading `texts` one `add_passages` call can store."""
        short_count = next(
            (index for index, text in enumerate(texts) if len(text) > MAX_BATCHED_PASSAGE_CHARS), len(texts)
        )
        if short_count > 1 and not self._is_bulk_support_known:
            with _HTTP.translate_errors():
                archives = json.loads(
                    self._client.archives.with_raw_response.list(agent_id=self.agent_id).read()
                )
                # The first passage creates the archive, and the bulk route requires an embedding model.
                self._is_bulk_support_known = bool(archives)
                if len(archives) == 1 and archives[0]["embedding_config"]:
                    self._bulk_archive_id = archives[0]["id"]
        return max(1, min(short_count, MAX_BATCH_SIZE)) if self._bulk_archive_id else 1

    def add_passages(self, texts: Sequence[str]) -> None:
        """Store `texts` in one atomic request."""
        with _HTTP.translate_errors():
            if len(texts) == 1:
                self._client.agents.passages.with_raw_response.create(self.agent_id, text=texts[0])
            else:
                assert self._bulk_archive_id
                self._client.archives.passages.with_raw_response.create_many(
                    self._bulk_archive_id, passages=[{"text": text} for text in texts]
                )

    def _find_agents(self, agent: str) -> list[dict[str, Any]]:
        agents = self._client.agents.with_raw_response
        if re.fullmatch(r"agent-[0-9a-f-]{36}", agent):
            return [json.loads(agents.retrieve(agent, include=["agent.tools"]).read())]
        # Letta compares names by code point, and editors differ in normalization form and apostrophe.
        spellings = (
            unicodedata.normalize(form, name)
            for name in (agent, agent.replace("’", "'"), agent.replace("'", "’"))
            for form in ("NFC", "NFD")
        )
        for name in dict.fromkeys([agent, *spellings]):
            if matches := json.loads(agents.list(name=name, limit=2, include=["agent.tools"]).read()):
                return list(matches)
        return []
