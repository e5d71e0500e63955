import tempfile
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from roomside.daemon.admin import middleware
from tests.support import tools
from tests.support.admin import DaemonHarness
from tests.support.admin_browser import launch_browser
from tests.support.tailscale_network import Tailnet
from tests.support.tailscale_serve import run_fake_serve

DASHBOARD_ORIGIN = "http://localhost:8000"
GRANT = "example.com/cap/roomside"


@pytest.fixture(scope="package")
def site(letta_rest, default_models):
    """A device with two rooms and a real Letta, on a tailnet of namespaces, behind `tailscale serve`."""
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="admin-")))
        net = stack.enter_context(Tailnet(directory / "tailscaled.sock"))
        net.relay_port(urlsplit(letta_rest.url).port)
        tool = letta_rest.create_file_tool(requires_approval=True)
        site = SimpleNamespace(net=net, tool=tool, directory=directory, dashboard_origin=DASHBOARD_ORIGIN)
        site.agent, site.other_agent, site.tool_agent = (
            letta_rest.create_agent(name, tools=tools)
            for name, tools in (("Marlow", []), ("Juniper", []), ("Scribe", [tool]))
        )
        site.hosts = {
            "owner": net.add_peer("laptop"),
            "viewer": net.add_peer("tablet", login="guest@example.com"),
            "stranger": net.add_peer("neighbour", login="other@example.com"),
            "tagged node": net.add_peer("server", tags=["tag:server"]),
            "LAN host": net.add_lan_host(),
            "local process": net.device,
        }
        admin = {
            "tailscale_socket": str(net.api.path),
            "viewers": ["guest@example.com"],
            "origins": [DASHBOARD_ORIGIN],
            "grant": GRANT,
        }
        # This path exceeds the length limit of a unix socket address.
        home = directory / ("deep" * 30)
        site.device = stack.enter_context(
            DaemonHarness(home, default_models, net.device, letta=site.agent.settings, admin=admin)
        )
        site.url = f"http://{net.device.address}:8484"
        site.https_url = stack.enter_context(run_fake_serve(net, site.device.socket_path, directory))
        tools.wait_until(lambda: site.device.api.get("status").json()["console"], "the tailnet listener")
        yield site


@pytest.fixture
def device(site, monkeypatch):
    """The site's daemon, with no rate limit. It is reset after the test."""
    with monkeypatch.context() as patch:
        patch.setattr(middleware.TokenBucket, "try_acquire", lambda *_: True)
        yield site.device
        site.device.reset()


@pytest.fixture(scope="module")
def browser(site, tmp_path_factory):
    """Chromium on the owner's laptop. Module scope: Playwright's event loop blocks asynchronous tests."""
    with launch_browser(site.net, site.hosts["owner"], tmp_path_factory.mktemp("browser")) as chromium:
        yield chromium
