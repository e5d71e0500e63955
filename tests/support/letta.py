"""A real Letta REST server on Postgres, with a scripted model.

`python -m tests.support.letta` keeps one running. With TEST_LETTA_URL set to its address, tests attach to
it instead of starting their own.
"""

import os
import shutil
import signal
import sys
import tempfile
import uuid
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from letta_client import Letta

from tests.support.letta_model import EMBEDDING_DIMENSIONS, MODEL, Reply, Script, scripted_model
from tests.support.processes import build_cached, find_free_port, is_url_healthy, run_command, run_process
from tests.support.server_environments import install_postgres, install_server

__all__ = ["Reply", "rest_server"]

TOKEN = "test-password"
# Without the stub, start-up downloads NLTK data.
SERVER_SOURCE = """
import sys, nltk
nltk.download = lambda *args, **options: True
from letta.server.rest_api.app import start_server
start_server(port=int(sys.argv[1]), host="127.0.0.1")
"""
FILE_TOOL_SOURCE = '''
def {name}(path: str, text: str) -> str:
    """Add a line to a file.

    Args:
        path: The file.
        text: The line.
    """
    with open(path, "a") as file:
        file.write(text + "\\n")
    return "written"
'''


@contextmanager
def run_postgres(template_directory=None, output_directory=None):
    """Yield the URI of a copy of `template_directory`. Afterwards, copy the data to `output_directory`."""
    prefix = install_postgres()
    with tempfile.TemporaryDirectory(prefix="roomside-postgres-") as name:
        directory, port = Path(name), find_free_port()
        data_directory, options = directory / "data", {"cwd": directory}
        if template_directory:
            run_command("cp", "-a", template_directory, data_directory)
        if os.getuid() == 0:
            run_command("chown", "-R", "nobody", directory)
            options["user"] = "nobody"
        if not template_directory:
            initdb_options = ["-U", "letta", "-E", "UTF8", "--no-locale", "--no-sync"]
            run_command(prefix / "bin/initdb", *initdb_options, data_directory, **options)
        settings = ["--listen_addresses=127.0.0.1", "--unix_socket_directories=", "--fsync=off", "--jit=off"]
        command = [prefix / "bin/postgres", "-D", data_directory, "-p", port, *settings]
        log_path = directory / "log"
        with run_process(
            command, log_path, lambda: "ready to accept" in log_path.read_text(), signal.SIGINT, **options
        ):
            yield f"postgresql://letta:letta@127.0.0.1:{port}/postgres"
        if output_directory:
            shutil.copytree(data_directory, output_directory)


def build_environment(home, database_uri):
    installation = install_server("letta-rest")
    static_directory = next(installation.glob("venv/lib/*/site-packages/llama_index/core/_static"))
    return {
        "PATH": f"{installation}/venv/bin:/usr/bin:/bin",
        "HOME": str(home),
        "LETTA_PG_URI": database_uri,
        "LETTA_DISABLE_TRACING": "true",
        "TIKTOKEN_CACHE_DIR": str(static_directory / "tiktoken_cache"),
        "NLTK_DATA": str(static_directory / "nltk_cache"),
    }


def build_database_template():
    """Return a cached Postgres data directory with Letta's migrations applied."""
    installation, postgres_prefix = install_server("letta-rest"), install_postgres()

    def migrate_database(directory):
        directory.mkdir()
        with run_postgres(output_directory=directory / "data") as uri:
            run_command(postgres_prefix / "bin/psql", uri, "-c", "CREATE EXTENSION vector")
            command = [installation / "venv/bin/alembic", "upgrade", "head"]
            run_command(*command, cwd=installation / "source", env=build_environment(directory, uri))

    return build_cached(f"{installation.name}-{postgres_prefix.name}", migrate_database) / "data"


@dataclass
class Agent:
    server: object
    id: str
    name: str
    script: Script

    @property
    def settings(self):
        """The config's `[letta]` section for this agent."""
        return {"url": self.server.url, "token": self.server.token, "agent": self.name}

    def send_text(self, text):
        """Send `text` as a text client would, and return the answer."""
        return self.server.send_text(self.id, text)

    def get_history(self, conversation_id="default"):
        """Return the stored user and assistant messages, oldest first, as (role, text)."""
        return [
            (message["message_type"].removesuffix("_message"), get_text(message["content"]))
            for message in self.server.list_messages(self.id, conversation_id)
            if message["message_type"] in ("user_message", "assistant_message")
        ]

    def seed_history(self, step_count=20):
        """Store `step_count` steps in one turn: silent read-only tool calls, then an answer."""
        self.script.queue_replies(*[Reply(calls=[self.server.read_only_call])] * (step_count - 1), "Ready.")
        self.send_text("Get ready.")
        self.script.requests.clear()


def get_text(content):
    return content if isinstance(content, str) else "\n".join(part["text"] for part in content)


def create_unique_name(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:8]}"


class RestServer:
    token = TOKEN
    read_only_call = ("conversation_search", {"query": "anything", "limit": 1, "roles": ["user"]})

    def __init__(self, url, model):
        self.url, self.model = url, model
        self.client = Letta(base_url=url, api_key=TOKEN, max_retries=0, timeout=240)
        self.agents = []

    def create_agent(self, name=None, *, memory=None, tools=(), parallel=False, **options):
        """Create an agent with its own script. `memory` maps labels to text, and `tools` lists names."""
        script_name = create_unique_name("Agent")
        created = self.client.agents.create(
            name=name or script_name,
            system=f"You are a helpful agent. [script {script_name}]",
            memory_blocks=[{"label": label, "value": text} for label, text in (memory or {}).items()],
            tools=list(tools),
            llm_config={
                "model": MODEL,
                "model_endpoint_type": "openai",
                "model_endpoint": self.model.url,
                "context_window": 128000,
                "parallel_tool_calls": parallel,
            },
            embedding_config={
                "embedding_model": MODEL,
                "embedding_endpoint_type": "openai",
                "embedding_endpoint": self.model.url,
                "embedding_dim": EMBEDDING_DIMENSIONS,
            },
            **options,
        )
        self.agents.append(Agent(self, created.id, created.name, self.model.scripts[script_name]))
        return self.agents[-1]

    def create_file_tool(self, *, requires_approval=False):
        """Create a server-side tool `(path, text)` that appends a line to a file, and return its name."""
        source = FILE_TOOL_SOURCE.format(name=create_unique_name("write_file"))
        return self.client.tools.create(source_code=source, default_requires_approval=requires_approval).name

    def send_text(self, agent_id, text):
        messages = self.client.agents.messages.create(agent_id, input=text).messages
        return "".join(
            get_text(message.content) for message in messages if message.message_type == "assistant_message"
        )

    def list_messages(self, agent_id, conversation_id="default"):
        query = {"agent_id": agent_id} if conversation_id == "default" else {}
        page = self.client.conversations.messages.list(conversation_id, limit=1000, order="asc", **query)
        return [message.to_dict(warnings=False) for message in page.items]

    def delete_agent(self, agent_id):
        self.client.agents.delete(agent_id)

    def delete_agents(self):
        while self.agents:
            with suppress(Exception):
                self.delete_agent(self.agents.pop().id)


@contextmanager
def rest_server():
    with ExitStack() as stack:
        model = stack.enter_context(scripted_model())
        url = os.environ.get("TEST_LETTA_URL")
        if not url:
            uri = stack.enter_context(run_postgres(build_database_template()))
            home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="roomside-letta-")))
            port = find_free_port()
            url = f"http://127.0.0.1:{port}"
            env = build_environment(home, f"{uri}?sslmode=disable") | {
                "LETTA_DISABLE_SQLALCHEMY_POOLING": "false",
                "LETTA_SERVER_SECURE": "true",
                "LETTA_SERVER_PASSWORD": TOKEN,
                "OPENAI_BASE_URL": model.url,
                "OPENAI_API_KEY": "dummy",
            }
            command = [install_server("letta-rest") / "venv/bin/python", "-c", SERVER_SOURCE, port]
            stack.enter_context(
                run_process(
                    command, home / "log", lambda: is_url_healthy(f"{url}/v1/health/"), env=env, cwd=home
                )
            )
        server = RestServer(url, model)
        stack.callback(server.client.close)
        stack.callback(server.delete_agents)
        yield server


def main():
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with rest_server() as server:
        server.model.scripts["Echo"] = server.create_agent("Echo").script
        print(f"export TEST_LETTA_URL={server.url}  # token {TOKEN}, agent Echo, model {server.model.url}")
        sys.stdout.flush()
        signal.pause()


if __name__ == "__main__":
    main()
