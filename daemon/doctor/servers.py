"""Checks Letta and the memory stores. No message is sent to an agent."""

from collections.abc import Iterator

from roomside.bridge.agent import AgentError, Trust
from roomside.bridge.letta.backend import FAILURE_FIXES, LettaBackend
from roomside.daemon.config.schema import Config, ConfigError
from roomside.daemon.doctor.findings import Finding, Verdict
from roomside.daemon.letta_inspection import list_agent_tools, open_backend


async def check_letta(config: Config) -> list[Finding]:
    try:
        agents = [config.require_agent(), *config.agents, *(room.agent for room in config.rooms.values())]
    except ConfigError as error:
        return [Finding("letta", Verdict.FAILED, str(error), "Run `roomside setup`.")]
    try:
        async with open_backend(config.letta) as backend:
            agent_count = len(await backend.list_agents())
            return [
                Finding("letta", Verdict.OK, f"{config.letta.url} responds; agents: {agent_count}"),
                *[await _check_agent(backend, config, agent) for agent in dict.fromkeys(agents) if agent],
            ]
    except AgentError as error:
        return [_describe_failure("letta", error)]


async def _check_agent(backend: LettaBackend, config: Config, agent: str) -> Finding:
    name = f"agent {agent}"
    try:
        tools = await list_agent_tools(backend, config, agent)
    except AgentError as error:
        return _describe_failure(name, error)
    unguarded = {tool.name for tool in tools if tool.trust is Trust.UNGUARDED}
    # An agent can be called by name from any room, and satellites and browsers need no `[rooms]` table.
    if unguarded:
        exempt_rooms = [room for room in config.rooms if unguarded <= config.get_trusted_tools(agent, room)]
        exception = f", except in {', '.join(exempt_rooms)}" if exempt_rooms else ""
        detail = (
            f"every spoken request is read back first{exception}, because Letta cannot be made to "
            f"stop before these tools: {', '.join(sorted(unguarded))}"
        )
        return Finding(name, Verdict.WARNING, detail, "Trust or guard each of them with `roomside tools`.")
    confirmed_count = sum(tool.trust in (Trust.NEEDS_APPROVAL, Trust.INTERCEPTED) for tool in tools)
    return Finding(name, Verdict.OK, f"found; tools: {len(tools)}, of which {confirmed_count} need a yes")


def _describe_failure(name: str, error: AgentError) -> Finding:
    fix = FAILURE_FIXES.get(error.failure, "See the Letta server's log.")
    return Finding(name, Verdict.FAILED, str(error), fix)


def check_memory(config: Config) -> Iterator[Finding]:
    if not config.memory.enabled:
        return
    from roomside.bridge.memory.diagnostics import check_stores

    letta = config.letta.model_copy(update={"agent": config.letta.agent or next(iter(config.agents), None)})
    for result in check_stores(config.memory, letta):
        verdict = Verdict.FAILED if not result.ok else Verdict.WARNING if result.fix else Verdict.OK
        yield Finding(f"memory: {result.name}", verdict, result.detail, result.fix)
