"""Short-lived Letta calls for `setup`, `doctor`, `agents` and `tools`."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager

from roomside.bridge.agent import ToolInfo, Trust
from roomside.bridge.letta import create_backend
from roomside.bridge.letta.backend import LettaBackend
from roomside.bridge.letta.settings import LettaSettings
from roomside.daemon.config.errors import find_closest_match
from roomside.daemon.config.schema import Config

TRUST_LABELS = {
    Trust.BUILT_IN: "Letta's own",
    Trust.NEEDS_APPROVAL: "asks for a spoken yes",
    Trust.INTERCEPTED: "asks for a spoken yes (Roomside only)",
    Trust.TRUSTED: "trusted",
    Trust.UNGUARDED: "would run unasked",
}


@asynccontextmanager
async def open_backend(settings: LettaSettings) -> AsyncIterator[LettaBackend]:
    backend = create_backend(settings)
    try:
        yield backend
    finally:
        await backend.close()


def call_backend[T](settings: LettaSettings, operation: Callable[[LettaBackend], Awaitable[T]]) -> T:
    """Run `operation` on a new connection and event loop. Raises AgentError."""

    async def run_operation() -> T:
        async with open_backend(settings) as backend:
            return await operation(backend)

    return asyncio.run(run_operation())


async def list_agent_tools(
    backend: LettaBackend, config: Config, agent: str, room: str | None = None
) -> Sequence[ToolInfo]:
    """Return the tools of `agent`, classified with the `trusted_tools` that apply in `room`."""
    return await backend.list_tools(agent, config.get_trusted_tools(agent, room))


def describe_unknown_tool(agent: str, requested: Sequence[str], tools: Sequence[ToolInfo]) -> str | None:
    """Return an error message for the first name in `requested` that is not in `tools`, if any."""
    names = [tool.name for tool in tools]
    for name in requested:
        if name not in names:
            hint = f"; did you mean {find_closest_match(name, names)!r}?" if names else ""
            return f"{agent} has no tool {name!r}{hint}"
    return None
