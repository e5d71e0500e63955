"""The `Server` implementation for the App Server."""

from roomside.bridge.agent import AgentError, Failure
from roomside.bridge.letta.app_server.connection import Connection
from roomside.bridge.letta.app_server.conversation import AppConversationClient
from roomside.bridge.letta.app_server.runtime import RuntimeRegistry
from roomside.bridge.letta.messages import Json
from roomside.bridge.letta.recovery_state import ConversationRecord
from roomside.bridge.letta.settings import LettaSettings


class AppServer:
    def __init__(self, settings: LettaSettings) -> None:
        self._settings = settings
        self._connection = Connection(settings)
        self._runtimes = RuntimeRegistry(self._connection)

    async def list_agents(self, query: Json) -> list[Json]:
        return list((await self._connection.send_request("agent_list", query=query))["agents"])

    async def get_agent(self, agent_id: str) -> Json:
        return dict((await self._connection.send_request("agent_retrieve", agent_id=agent_id))["agent"])

    async def list_messages(self, agent_id: str, conversation_id: str, query: Json) -> list[Json]:
        return await self._connection.list_messages(agent_id, conversation_id, query)

    async def require_approval(self, agent_id: str, tool: str) -> None:
        raise AgentError(Failure.NO_AGENT, f"an App Server cannot mark {tool}; use the REST server behind it")

    def create_client(self, record: ConversationRecord) -> AppConversationClient:
        return AppConversationClient(self._settings, record, self._runtimes)

    async def close(self) -> None:
        await self._connection.close()
