"""Lists agents, and resolves an agent's name or id to its id."""

import re
import unicodedata
from difflib import get_close_matches

from roomside.bridge.agent import AgentError, AgentInfo, Failure
from roomside.bridge.letta.conversation import Server

AGENT_ID_PATTERN = re.compile(r"agent-(local-)?[0-9a-f-]{36}")
PAGE_SIZE = 100
MAX_AGENT_COUNT = 10_000

_APOSTROPHES = str.maketrans(dict.fromkeys("\u2018\u2019\u02bc", "'"))


def normalize_name(name: str) -> str:
    """Return a key that ignores case, Unicode normalisation form and the style of apostrophes."""
    return unicodedata.normalize("NFKC", name.translate(_APOSTROPHES)).casefold().strip()


class AgentResolver:
    """A reference is a name or an id. Methods raise `AgentError`."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._agents: dict[str, AgentInfo] = {}

    def get_cached_id(self, reference: str) -> str | None:
        if agent := self._agents.get(reference):
            return agent.id
        return reference if AGENT_ID_PATTERN.fullmatch(reference) else None

    def get_reference(self, agent_id: str) -> str:
        """Return a reference that has resolved to `agent_id`, or else the id."""
        return next(
            (reference for reference, agent in self._agents.items() if agent.id == agent_id), agent_id
        )

    def forget_reference(self, reference: str) -> None:
        self._agents.pop(reference, None)

    async def resolve_id(self, reference: str) -> str:
        if reference not in self._agents:
            await self.verify_reference(reference)
        return self._agents[reference].id

    async def verify_reference(self, reference: str) -> None:
        """Check on the server that `reference` matches exactly one agent, and cache that agent."""
        if AGENT_ID_PATTERN.fullmatch(reference):
            agent = await self._server.get_agent(reference)
            self._agents[reference] = AgentInfo(agent["id"], agent.get("name") or "")
            return
        cached_agent = self._agents.get(reference)
        matches = await self._find_by_name(cached_agent.name if cached_agent else reference)
        if len(matches) > 1:
            agent_ids = ", ".join(agent.id for agent in matches[:5])
            detail = f"{len(matches)} agents are named {reference!r}; use an id: {agent_ids}"
            raise AgentError(Failure.NO_AGENT, detail)
        self._agents[reference] = matches[0]

    async def list_agents(self) -> list[AgentInfo]:
        """Return every agent, sorted by name."""
        agents: dict[str, AgentInfo] = {}
        while len(agents) <= MAX_AGENT_COUNT:
            previous_count = len(agents)
            cursor = {"after": next(reversed(agents))} if agents else {}
            page = await self._server.list_agents({"limit": PAGE_SIZE, **cursor})
            agents |= {agent["id"]: AgentInfo(agent["id"], agent.get("name") or "") for agent in page}
            if len(agents) - previous_count < PAGE_SIZE and len(agents) <= MAX_AGENT_COUNT:
                return sorted(agents.values(), key=lambda agent: agent.name.casefold())
        detail = (
            f"the server has over {MAX_AGENT_COUNT:,} agents, too many to list; give an exact name or an id"
        )
        raise AgentError(Failure.NO_AGENT, detail)

    async def _find_by_name(self, name: str) -> list[AgentInfo]:
        """Return one or more agents. Exact matches take precedence over normalised ones."""
        page = await self._server.list_agents({"name": name})
        if matches := [AgentInfo(agent["id"], name) for agent in page if agent["name"] == name]:
            return matches
        agents, key = await self.list_agents(), normalize_name(name)
        if matches := [agent for agent in agents if normalize_name(agent.name) == key]:
            return matches
        similar_names = get_close_matches(name[:100], [agent.name for agent in agents], n=1)
        hint = f"; did you mean {similar_names[0]!r}?" if similar_names else ""
        raise AgentError(Failure.NO_AGENT, f"there is no agent named {name!r:.100}{hint}")
