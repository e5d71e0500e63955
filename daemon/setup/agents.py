"""Connects to Letta, selects the agents, and reviews their tools."""

from collections import Counter
from collections.abc import Sequence

import typer

from roomside.bridge.agent import AgentError, AgentInfo, Failure, ToolInfo, Trust
from roomside.daemon.letta_inspection import (
    TRUST_LABELS,
    call_backend,
    describe_unknown_tool,
    list_agent_tools,
)
from roomside.daemon.setup.draft import ConfigDraft, SetupError, SetupOptions
from roomside.daemon.setup.prompts import print_line, prompt_for_choice, prompt_for_choices

MAX_LISTED_AGENTS = 20
MAX_DESCRIPTION_CHARS = 200
_TRUST_CHOICE = "Trust it. Anyone in the room may run it."
_TOOL_CHOICES = {
    Trust.INTERCEPTED: ("Leave it. Each call needs a spoken yes.", _TRUST_CHOICE),
    Trust.UNGUARDED: (
        "Leave it. Every spoken request is read back for a yes before it is sent.",
        _TRUST_CHOICE,
        "Guard it. This changes the agent: Letta asks before running it, in every client.",
    ),
}


def configure_agents(draft: ConfigDraft, options: SetupOptions) -> None:
    if options.is_interactive and not options.url:
        _prompt_for_url(draft)
    if not draft.config.letta.url:
        raise SetupError("give Letta's address with --url")
    if options.tools_to_guard and not options.run_checks:
        raise SetupError("--guard changes the agent, so it cannot be combined with --no-check")
    configured_agents = list(dict.fromkeys(filter(None, (draft.config.letta.agent, *draft.config.agents))))
    agents = list(options.agents) or configured_agents[: None if options.is_interactive else 1]
    if options.run_checks:
        server_agents = _list_server_agents(draft, options)
        agents = _select_agents(server_agents, agents, prompt=options.is_interactive and not options.agents)
    if not agents:
        raise SetupError("name the agent with --agent")
    draft.set_values("letta", agent=agents[0])
    if len(agents) > 1:
        for agent in agents:
            draft.set_values("agents", agent)
    if options.run_checks:
        _review_tools(draft, options, agents)
    _trust_tools(draft, options.tools_to_trust)


def _prompt_for_url(draft: ConfigDraft) -> None:
    while True:
        try:
            url = typer.prompt("Letta's address, such as http://letta-host:8283", draft.config.letta.url)
            return draft.set_values("letta", url=url.strip())
        except SetupError as error:
            print_line(str(error))


def _list_server_agents(draft: ConfigDraft, options: SetupOptions) -> Sequence[AgentInfo]:
    while True:
        try:
            return call_backend(draft.config.letta, lambda backend: backend.list_agents())
        except AgentError as error:
            if not options.is_interactive:
                raise
            if error.failure is Failure.UNAUTHORISED:
                _prompt_for_token(draft)
            else:
                print_line(str(error))
                _prompt_for_url(draft)


def _prompt_for_token(draft: ConfigDraft) -> None:
    if draft.config.letta.token:
        print_line("Letta rejected that password or API key.")
    while True:
        try:
            return draft.set_token(typer.prompt("Letta's password or API key", hide_input=True).strip())
        except SetupError as error:
            print_line(str(error))


def _select_agents(server_agents: Sequence[AgentInfo], defaults: list[str], *, prompt: bool) -> list[str]:
    """Return names, or ids for agents whose name is not unique. The first is the default agent."""
    if not server_agents:
        raise SetupError("this Letta has no agents: create one there first")
    name_counts = Counter(agent.name for agent in server_agents)
    keys = [
        agent.name if agent.name and name_counts[agent.name] == 1 else agent.id for agent in server_agents
    ]
    if prompt:
        labels = [
            key if key == agent.name else f"{agent.name} ({key})"
            for key, agent in zip(keys, server_agents, strict=True)
        ]
        question = "Which agents? The first answers by default, and the others when called by name"
        default_indexes = [keys.index(key) for key in defaults if key in keys] or [0]
        indexes = prompt_for_choices(question if len(keys) > 1 else "Which agent?", labels, default_indexes)
        return [keys[index] for index in indexes]
    if not defaults and len(keys) > 1:
        raise SetupError(f"name the agent with --agent: {', '.join(keys[:MAX_LISTED_AGENTS])}")
    return defaults or keys


def _review_tools(draft: ConfigDraft, options: SetupOptions, agents: Sequence[str]) -> None:
    tools_by_agent = {agent: _list_tools(draft, agent) for agent in agents}
    named_tools = [*options.tools_to_trust, *options.tools_to_guard]
    all_tools = [tool for tools in tools_by_agent.values() for tool in tools]
    if error_message := describe_unknown_tool(" or ".join(agents), named_tools, all_tools):
        raise SetupError(error_message)
    for agent, tools in tools_by_agent.items():
        print_line(f"{agent}'s tools:" if tools else f"{agent} has no tools.")
        for tool in tools:
            print_line(f"  {tool.name}: {TRUST_LABELS[tool.trust]}")
        trusted: list[str] = []
        guarded = [tool.name for tool in tools if tool.name in options.tools_to_guard]
        for tool in tools:
            if options.is_interactive and tool.trust in _TOOL_CHOICES and tool.name not in named_tools:
                print_line(f"{tool.name}: {tool.description[:MAX_DESCRIPTION_CHARS]}")
                ([], trusted, guarded)[prompt_for_choice("Which?", _TOOL_CHOICES[tool.trust])].append(
                    tool.name
                )
        _trust_tools(draft, trusted, agent if agent in draft.config.agents else None)
        for name in guarded:
            _guard_tool(draft, agent, name)
        resolved = {*named_tools, *trusted, *guarded}
        if any(tool.trust is Trust.UNGUARDED and tool.name not in resolved for tool in tools):
            print_line(f"Every spoken request for {agent} will be read back before it is sent.")


def _list_tools(draft: ConfigDraft, agent: str) -> Sequence[ToolInfo]:
    config = draft.config
    return call_backend(config.letta, lambda backend: list_agent_tools(backend, config, agent, config.name))


def _guard_tool(draft: ConfigDraft, agent: str, tool: str) -> None:
    call_backend(draft.config.letta, lambda backend: backend.require_approval(agent, tool))
    print_line(f"Letta now asks before {agent} runs {tool}.")


def _trust_tools(draft: ConfigDraft, tools: Sequence[str], agent: str | None = None) -> None:
    """Add `tools` to `trusted_tools` under `[agents.AGENT]`, or under `[letta]` if `agent` is None."""
    if tools:
        table_path = ("agents", agent) if agent else ("letta",)
        settings = draft.config.agents[agent] if agent else draft.config.letta
        draft.set_values(*table_path, trusted_tools=sorted({*settings.trusted_tools, *tools}))
