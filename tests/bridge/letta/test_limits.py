import json

import pytest

from roomside.bridge.agent import AgentError
from roomside.bridge.letta.agent_resolver import MAX_AGENT_COUNT, AgentResolver
from roomside.bridge.letta.errors import MessageLimitError
from roomside.bridge.letta.messages import MAX_JSON_DEPTH, MAX_MESSAGE_BYTES, parse_json
from roomside.bridge.letta.rest.event_stream import iterate_events


class FakeAgentServer:
    def __init__(self, agent_count):
        self.agents = [{"id": str(index), "name": f"Agent {index}"} for index in range(agent_count)]

    async def list_agents(self, query):
        if "name" in query:
            return [agent for agent in self.agents if agent["name"] == query["name"]]
        start = int(query.get("after", -1)) + 1
        return self.agents[start : start + query["limit"]]


async def decode_events(data, chunk_bytes):
    async def generate_chunks():
        for start in range(0, len(data), chunk_bytes):
            yield data[start : start + chunk_bytes]

    return [event async for event in iterate_events(generate_chunks())]


async def test_events_do_not_depend_on_chunk_boundaries():
    data = b": comment\r\n\r\nevent: error\r\ndata: a\r\ndata:b: c\r\n\r\ndata: \xc3\xa9\n\ndata: truncated"
    for chunk_bytes in range(1, len(data)):
        assert await decode_events(data, chunk_bytes) == [(b"error", b"a\nb: c"), (b"", "é".encode())]


@pytest.mark.timeout(20)
async def test_event_size_limit_applies_to_each_event():
    event = b"data: " + b"x" * (MAX_MESSAGE_BYTES - 6) + b"\n\n"
    assert len(await decode_events(event * 2, 4096)) == 2
    with pytest.raises(MessageLimitError, match="size limit of 16 MiB"):
        await decode_events(b" " + event, 4096)


def test_json_nesting_limit_ignores_brackets_in_strings():
    assert parse_json(b"[" * MAX_JSON_DEPTH + b"]" * MAX_JSON_DEPTH) is not None
    assert parse_json(json.dumps('\\"' + "[" * 1000).encode()).endswith("[")
    for depth in (MAX_JSON_DEPTH + 1, 100_000):
        with pytest.raises(MessageLimitError, match="nesting limit of 200 levels"):
            parse_json(b"[" * depth)


async def test_agent_list_is_complete_or_refused():
    assert len(await AgentResolver(FakeAgentServer(MAX_AGENT_COUNT)).list_agents()) == MAX_AGENT_COUNT
    for agent_count in (MAX_AGENT_COUNT + 1, 30_000):
        resolver = AgentResolver(FakeAgentServer(agent_count))
        with pytest.raises(AgentError, match="over 10,000 agents"):
            await resolver.list_agents()
        assert await resolver.resolve_id(f"Agent {agent_count - 1}") == str(agent_count - 1)
