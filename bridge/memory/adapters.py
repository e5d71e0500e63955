"""The public Letta and Zep adapters. They apply no export policy and no redaction."""

import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, Self

from roomside.bridge.memory.clients.letta_archive import LettaArchive, create_letta_client
from roomside.bridge.memory.clients.stigmem import Record, StigmemClient
from roomside.bridge.memory.clients.zep_graph import ZepGraph, ZepMessage, open_zep_client
from roomside.bridge.memory.errors import StoreError
from roomside.bridge.memory.facts import Fact
from roomside.bridge.memory.formats import has_passage_tag
from roomside.bridge.memory.settings import Scope
from roomside.bridge.memory.transfer import PushResult, pull_facts, push_facts

if TYPE_CHECKING:
    from letta_client import Letta
    from zep_cloud.client import Zep


class _BaseAdapter:
    def __init__(
        self, source_entity: str, stigmem_url: str | None, stigmem_api_key: str | None, timeout_seconds: float
    ) -> None:
        self.source_entity = source_entity
        self._stigmem_url = stigmem_url
        self._stigmem_api_key = stigmem_api_key
        self._timeout_seconds = timeout_seconds
        self._exit_stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def close(self) -> None:
        self._exit_stack.close()

    def _assert_facts(self, facts: Iterable[Fact]) -> list[Record]:
        if not self._stigmem_url:
            raise StoreError("Stigmem's URL is not set", "Set STIGMEM_URL.")
        with closing(
            StigmemClient(self._stigmem_url, self._stigmem_api_key, self._timeout_seconds)
        ) as client:
            return [client.assert_fact(fact) for fact in facts]


def _read_environment(**variable_by_parameter: str) -> dict[str, Any]:
    variable_by_parameter |= {
        "stigmem_url": "STIGMEM_URL",
        "stigmem_api_key": "STIGMEM_API_KEY",
        "source_entity": "STIGMEM_SOURCE_ENTITY",
    }
    return {
        name: text for name, variable in variable_by_parameter.items() if (text := os.environ.get(variable))
    }


class StigmemLettaAdapter(_BaseAdapter):
    """Copies Stigmem facts to and from a Letta agent's archive. `agent_id` may also be the agent's name."""

    def __init__(
        self,
        letta_url: str = "http://localhost:8283",
        letta_token: str | None = None,
        *,
        source_entity: str = "agent:stigmem-letta",
        stigmem_url: str | None = None,
        stigmem_api_key: str | None = None,
        timeout: float = 60,
    ) -> None:
        super().__init__(source_entity, stigmem_url, stigmem_api_key, timeout)
        self._url = letta_url
        self._token = letta_token
        self._client: Letta | None = None

    @classmethod
    def from_env(cls) -> Self:
        return cls(**_read_environment(letta_url="LETTA_URL", letta_token="LETTA_TOKEN"))

    def push_to_letta(self, fact: Mapping[str, Any], *, agent_id: str) -> PushResult:
        """Store `fact` unless it is present. Raises ValueError if it is invalid or Letta rejects it."""
        (result,) = self.batch_push_to_letta([fact], agent_id=agent_id)
        if result.error:
            raise ValueError(result.error)
        return result

    def batch_push_to_letta(self, facts: Iterable[Mapping[str, Any]], *, agent_id: str) -> list[PushResult]:
        """Return one result for each fact, in order. An invalid fact does not stop the others."""
        results = []
        valid_facts = []
        for index, record in enumerate(facts):
            try:
                valid_facts.append((index, Fact.from_record(record)))
            except ValueError as error:
                results.append(PushResult(index, "refused", str(error)))
        if valid_facts:
            results += push_facts(self._open_archive(agent_id), valid_facts)
        return sorted(results, key=lambda result: result.index)

    def pull_from_letta(
        self, agent_id: str, scope: Scope = "local", *, stigmem_only: bool = False, limit: int | None = None
    ) -> list[Record]:
        """Return passages oldest first. The agent's own are `letta:archival_memory` records in `scope`."""
        facts = pull_facts(self._open_archive(agent_id), scope, self.source_entity, stigmem_only=stigmem_only)
        return [fact.to_record() for fact in islice(facts, limit)]

    def import_to_stigmem(self, agent_id: str, scope: Scope = "local") -> list[Record]:
        """Assert the agent's own passages in Stigmem. It is idempotent."""
        archive = self._open_archive(agent_id)
        return self._assert_facts(
            archive.convert_to_fact(passage, source=self.source_entity, scope=scope)
            for passage in chain.from_iterable(archive.iterate_pages())
            if not has_passage_tag(passage.text)
        )

    def _open_archive(self, agent: str) -> LettaArchive:
        if self._client is None:
            client = create_letta_client(self._url, self._token, self._timeout_seconds)
            self._client = self._exit_stack.enter_context(client)
        return LettaArchive(self._client, agent)


class StigmemZepAdapter(_BaseAdapter):
    """Copies Stigmem facts to and from Zep. `session_id` is a user's id or an existing thread's UUID."""

    def __init__(
        self,
        api_key: str | None = None,
        base_url: str | None = None,
        source_entity: str = "agent:stigmem-zep",
        *,
        stigmem_url: str | None = None,
        stigmem_api_key: str | None = None,
        timeout: float = 60,
    ) -> None:
        super().__init__(source_entity, stigmem_url, stigmem_api_key, timeout)
        self._api_key = api_key
        self._base_url = base_url
        self._client: Zep | None = None
        self._sessions: dict[str, tuple[ZepGraph, set[str], float | None]] = {}
        """Each session's graph, the fingerprints in its thread, and the time of its newest message."""

    @classmethod
    def from_env(cls) -> Self:
        return cls(**_read_environment(api_key="ZEP_API_KEY", base_url="ZEP_BASE_URL"))

    def assert_to_zep(self, fact: Mapping[str, Any], session_id: str) -> dict[str, Any]:
        """Add `fact` as a system message unless it is present. Creates the user and thread if necessary."""
        message = ZepMessage.from_fact(Fact.from_record(fact))
        graph, present, cursor = self._sessions.get(session_id) or (self._open_graph(session_id), set(), None)
        graph.find_thread()
        for stored in graph.iterate_messages(since=cursor):
            present.add(stored.fingerprint)
            cursor = max(cursor or 0, stored.created_at)
        self._sessions[session_id] = graph, present, cursor
        if message.fingerprint not in present:
            graph.add_messages([message])
        return {"session_id": session_id, "content": message.content, "ok": True}

    def query_from_zep(self, scope: Scope, session_id: str, *, limit: int | None = None) -> list[Record]:
        """Return the user's valid edges as records in `scope`. An outage raises StoreError."""
        edges = (edge for edge in self._open_graph(session_id).iterate_edges() if edge.is_valid)
        return [
            {
                "id": f"zep:{session_id}:{edge.uuid}",
                "entity": f"session:{session_id}",
                "relation": "zep:episodic_fact",
                "value": {"type": "text", "v": edge.text},
                "source": f"zep:{session_id}",
                "scope": scope,
                "confidence": 1.0,
                "contradicted": False,
                "valid_until": edge.valid_until,
                "warnings": [],
            }
            | dict.fromkeys(("timestamp", "hlc", "received_from", "attested_key_id"))
            for edge in islice(edges, limit)
        ]

    def import_to_stigmem(self, session_id: str, scope: Scope = "local") -> list[Record]:
        """Assert in Stigmem the edges that did not come from Stigmem. It is idempotent."""
        graph = self._open_graph(session_id)
        return self._assert_facts(
            graph.convert_to_fact(edge, source=self.source_entity, scope=scope)
            for edge in graph.iterate_edges()
            if edge.is_valid
            and (not edge.episode_uuids or False in map(graph.is_episode_from_stigmem, edge.episode_uuids))
        )

    def _open_graph(self, session_id: str) -> ZepGraph:
        if self._client is None:
            client = open_zep_client(self._api_key, self._base_url, self._timeout_seconds)
            self._client = self._exit_stack.enter_context(client)
        return ZepGraph(self._client, session_id)
