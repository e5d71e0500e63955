import tempfile
from pathlib import Path

import pytest


@pytest.fixture
def tailscale_socket():
    """A path for the fake LocalAPI socket, short enough for a unix socket address."""
    with tempfile.TemporaryDirectory(prefix="ts-") as directory:
        yield Path(directory) / "tailscaled.sock"


@pytest.fixture
def localapi(tailscale_socket):
    from tests.support.tailscale import FakeLocalApi

    with FakeLocalApi(tailscale_socket) as api:
        yield api


@pytest.fixture
def tailnet(tailscale_socket):
    from tests.support.tailscale_network import Tailnet

    with Tailnet(tailscale_socket) as net:
        yield net
