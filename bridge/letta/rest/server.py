"""The `Server` implementation for the REST API."""

from urllib.parse import quote

from roomside.bridge.letta.messages import DEFAULT_CONVERSATION_ID, Json
from roomside.bridge.letta.recovery_state import ConversationRecord
from roomside.bridge.letta.rest.api import RestApi
from roomside.bridge.letta.rest.circuit_breaker import StreamingCircuitBreaker
from roomside.bridge.letta.rest.conversation import RestConversationClient
from roomside.bridge.letta.settings import LettaSettings
from roomside.bridge.letta.step_history import MESSAGE_TYPES

MINIMAL_INCLUDE = ["agent.tags"]
"""With an empty `include`, the server loads all of an agent's relationships."""


class RestServer:
    def __init__(self, settings: LettaSettings) -> None:
        self._settings = settings
        self._api = RestApi(settings)
        self._circuit_breaker = StreamingCircuitBreaker(settings.streaming)

    async def list_agents(self, query: Json) -> list[Json]:
        return list(await self._api.get("/v1/agents/", include=MINIMAL_INCLUDE, **query))

    async def get_agent(self, agent_id: str) -> Json:
        return dict(await self._api.get(f"/v1/agents/{agent_id}", include=MINIMAL_INCLUDE))

    async def list_messages(self, agent_id: str, conversation_id: str, query: Json) -> list[Json]:
        is_default = conversation_id == DEFAULT_CONVERSATION_ID
        scope = {"agent_id": agent_id} if is_default else {}
        path = f"/v1/conversations/{conversation_id}/messages"
        page = list(await self._api.get(path, include_return_message_types=MESSAGE_TYPES, **scope, **query))
        # The default conversation selects its newest messages, but returns them oldest first.
        return page[::-1] if is_default and page and page[0]["date"] <= page[-1]["date"] else page

    async def require_approval(self, agent_id: str, tool: str) -> None:
        path = f"/v1/agents/{agent_id}/tools/approval/{quote(tool, safe='')}"
        await self._api.send("patch", path, {"requires_approval": True})

    def create_client(self, record: ConversationRecord) -> RestConversationClient:
        return RestConversationClient(self._settings, record, self._api, self._circuit_breaker)

    async def close(self) -> None:
        await self._api.close()
