"""Decides how each of an agent's server-side tools is confirmed, and what the agent is told of a denial."""

from collections.abc import Collection

from roomside.bridge.agent import ApprovalDecision, ClientTool, ToolInfo, Trust
from roomside.bridge.letta.messages import Json

INTERRUPTED_REASON = "Not done: the voice request was interrupted."

_MEMORY_AND_SEARCH_TOOL_TYPES = {
    "letta_core",
    "letta_memory_core",
    "letta_sleeptime_core",
    "letta_voice_sleeptime_core",
    "letta_files_core",
}
_CLIENT_TOOL_AGENT_TYPES = {"letta_v1_agent", "sleeptime_agent"}
_STATELESS_RULE_TYPES = {"exit_loop", "continue_loop", "requires_approval"}


def describe_client_tool(tool: ClientTool) -> Json:
    """Return the definition of `tool` in the format that both protocols take."""
    return {"name": tool.name, "description": tool.description, "parameters": dict(tool.parameters)}


def get_denial_reason(decision: ApprovalDecision) -> str:
    """Return the tool result for a denied call. A correction is its last part, unaltered."""
    if decision.correction:
        return f"The user did not approve this, and said instead:\n{decision.correction}"
    return "The user did not approve this."


def supports_interception(agent: Json) -> bool:
    """Return whether a client tool with a server-side tool's name safely stops `agent` before the call.

    Other agent types ignore client tools. A client tool is offered whatever the tool rules allow, and the
    run after an approval starts with an empty call history, which defeats rules about order or count.
    Arguments that a rule fills in would differ from those that the user approved. With
    `message_buffer_autoclear`, the server forgets the pending call.
    """
    return (
        agent.get("agent_type") in _CLIENT_TOOL_AGENT_TYPES
        and not agent.get("message_buffer_autoclear")
        and all(
            rule["type"] in _STATELESS_RULE_TYPES and not rule.get("args")
            for rule in agent.get("tool_rules") or ()
        )
    )


def is_memory_tool(tool: Json) -> bool:
    return tool.get("tool_type") in _MEMORY_AND_SEARCH_TOOL_TYPES


def classify_tools(agent: Json, trusted_tools: Collection[str], *, can_intercept: bool) -> list[ToolInfo]:
    """Return the agent's server-side tools, sorted by name.

    Only the agent's tool rules make Letta ask. A tool's `default_requires_approval` does not.
    """
    rules = agent.get("tool_rules") or ()
    marked_tools = {rule["tool_name"] for rule in rules if rule["type"] == "requires_approval"}

    def get_trust(tool: Json) -> Trust:
        name = tool["name"]
        if name in marked_tools:
            return Trust.NEEDS_APPROVAL
        if is_memory_tool(tool) or (tool.get("tool_type"), name) == ("letta_builtin", "web_search"):
            return Trust.BUILT_IN
        if name in trusted_tools:
            return Trust.TRUSTED
        return Trust.INTERCEPTED if can_intercept else Trust.UNGUARDED

    tools = sorted(agent["tools"], key=lambda tool: tool["name"])
    return [ToolInfo(tool["name"], get_trust(tool), tool.get("description") or "") for tool in tools]
