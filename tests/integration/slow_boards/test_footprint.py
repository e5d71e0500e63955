import subprocess
import sys

PROGRAM = """
import sys
from roomside.daemon.footprint import import_libraries_without_extras

import_libraries_without_extras()
import httpx
import letta_client
import roomside.daemon.application

client = letta_client.AsyncLetta(base_url="http://127.0.0.1:9", api_key="unused")
assert not {"aiohttp", "PIL.Image", "rich", "pygments", "letta_client.types.agent_state"} & sys.modules.keys()
assert client.agents.messages and letta_client.types.AgentState.model_fields

from pipecat.transports import base_output
from pipecat.utils import file_resolver

assert base_output.Image.new("RGB", (2, 3)).size == (2, 3)
assert file_resolver.aiohttp.ClientTimeout(total=1).total == 1

import aiohttp.web

assert aiohttp.ClientError is file_resolver.aiohttp.ClientError
"""


def test_unused_dependencies_are_imported_only_on_first_use():
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)
