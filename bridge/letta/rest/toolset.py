"""An agent's server-side tools, and the client tools that make the server stop before running them."""

from collections.abc import Collection
from dataclasses import dataclass

from roomside.bridge.agent import ToolInfo, Trust
from roomside.bridge.letta.messages import SEND_MESSAGE_TOOL, Json
from roomside.bridge.letta.rest.api import RestApi
from roomside.bridge.letta.tool_policy import classify_tools, is_memory_tool, supports_interception


@dataclass(frozen=True)
class Toolset:
    agent: Json
    can_intercept: bool

    @property
    def supports_token_streaming(self) -> bool:
        """Token by token, the server streams `send_message` text with its JSON escapes undecoded."""
        return all(tool["name"] != SEND_MESSAGE_TOOL for tool in self.agent["tools"])

    def classify_tools(self, trusted_tools: Collection[str]) -> list[ToolInfo]:
        return classify_tools(self.agent, trusted_tools, can_intercept=self.can_intercept)

    def list_preapproved_tools(self, trusted_tools: Collection[str]) -> set[str]:
        """Return the names of the tools that need no spoken yes."""
        tools = self.classify_tools(trusted_tools)
        return {tool.name for tool in tools if tool.trust in (Trust.BUILT_IN, Trust.TRUSTED)}

    def build_interceptors(self, trusted_tools: Collection[str], *, is_streaming: bool) -> list[Json]:
        """Return a client tool with the name and schema of each tool that the server must stop before.

        Without streaming, stopping is the only sign that a tool is about to run. So slow tools that need
        no yes are intercepted too, and approved without a question.
        """
        if not self.can_intercept:
            return []
        trust_by_name = {tool.name: tool.trust for tool in self.classify_tools(trusted_tools)}
        return [
            {
                "name": tool["name"],
                "description": (tool.get("json_schema") or tool).get("description"),
                "parameters": (tool.get("json_schema") or {}).get("parameters"),
            }
            for tool in sorted(self.agent["tools"], key=lambda tool: tool["name"])
            if trust_by_name[tool["name"]] is Trust.INTERCEPTED or not (is_streaming or is_memory_tool(tool))
        ]


async def fetch_toolset(api: RestApi, agent_id: str) -> Toolset:
    agent = await api.get(f"/v1/agents/{agent_id}", include=["agent.tools"])
    return Toolset(agent, supports_interception(agent) and await api.supports_client_tools())
