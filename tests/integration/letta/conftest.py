import asyncio
import threading
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.letta import Agent
from tests.support.letta_bridge import FileKeyValueStore, open_backend
from tests.support.letta_proxy import Proxy


@pytest.fixture(params=["letta", "letta_app", "letta_app_npm"], ids=["rest", "app", "app-npm"])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def agent(server):
    return server.create_agent()


@pytest.fixture
def proxy(server):
    with Proxy(server.url) as proxy:
        yield proxy


@pytest.fixture
def resume_event():
    event = threading.Event()
    yield event
    event.set()


@pytest.fixture
def store(tmp_path):
    return FileKeyValueStore(tmp_path / "store.json")


@pytest.fixture
async def create_backend(store):
    async with AsyncExitStack() as stack:

        async def create_backend(agent, **settings):
            return await stack.enter_async_context(open_backend(agent.settings | settings, store))

        yield create_backend


@pytest.fixture
def open_conversation(create_backend):
    async def open_conversation(agent, name=None, **settings):
        return (await create_backend(agent, **settings)).get_conversation(agent.name, name)

    return open_conversation


@pytest.fixture
async def start_maintenance():
    """Runs `backend.maintain_connection` until the test ends."""
    tasks = []

    def start_maintenance(backend, *arguments):
        tasks.append(asyncio.create_task(backend.maintain_connection(*arguments)))
        return tasks[-1]

    yield start_maintenance
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


@dataclass
class FileWriter:
    """An agent with a tool that appends a line to a file."""

    agent: Agent
    tool: str
    directory: Path

    def create_call(self, file_name="out"):
        path = self.directory / file_name
        if self.tool == "Bash":
            return self.tool, {"command": f"echo line >> {path}", "description": "Write"}
        return self.tool, {"path": str(path), "text": "line"}

    def count_lines(self, file_name="out"):
        path = self.directory / file_name
        return len(path.read_text().splitlines()) if path.exists() else 0


@pytest.fixture
def writer(server, tmp_path):
    """On the REST server, the tool is not marked as needing approval."""
    if server.url.startswith("ws"):
        return FileWriter(server.create_agent(), "Bash", tmp_path)
    tool = server.create_file_tool()
    return FileWriter(server.create_agent(tools=[tool], parallel=True), tool, tmp_path)
