import asyncio
import socket
from contextlib import asynccontextmanager

import pytest

from roomside.daemon import tailscale as module
from roomside.daemon.tailscale import TailnetListener, TailscaleClient, TailscaleError
from tests.support import tools
from tests.support.tailscale import OWNER


@pytest.fixture
async def tailscale(tailscale_socket, monkeypatch):
    monkeypatch.setattr(module, "CACHE_TTL_SECONDS", 0)
    monkeypatch.setattr(module, "POLL_INTERVAL_SECONDS", 0.05)
    async with TailscaleClient(tailscale_socket) as client:
        yield client


@asynccontextmanager
async def run_listener(tailscale, port):
    @asynccontextmanager
    async def serve_greeting(sock):
        async with await asyncio.start_server(lambda _, out: (out.write(b"hi"), out.close()), sock=sock):
            yield

    listener = TailnetListener(tailscale, port)
    task = asyncio.create_task(listener.run(serve_greeting))
    try:
        yield listener
    finally:
        task.cancel()
        await asyncio.wait([task])


async def wait_until_async(condition):
    await asyncio.to_thread(tools.wait_until, condition, "the listener")


def read_greeting(address, port):
    with socket.create_connection((address, port), timeout=30) as sock:
        return sock.recv(2)


async def test_tagged_node_is_identified_by_tags_only(localapi, tailscale):
    node = await tailscale.get_node()
    laptop = await tailscale.identify_peer(localapi.add_node("laptop"))
    panel = await tailscale.identify_peer(localapi.add_node("panel", tags=["tag:panel"]))
    assert laptop.owns_node(node) and laptop.matches_principals([OWNER.upper()])
    assert (
        not panel.owns_node(node)
        and not panel.matches_principals([OWNER])
        and panel.matches_principals(["tag:panel"])
    )

    localapi.tag_self("tag:room")
    node = await tailscale.get_node()
    assert not laptop.owns_node(node) and not panel.owns_node(node)


async def test_own_expired_routed_and_unknown_addresses_have_no_identity(localapi, tailscale):
    localapi.nodes["127.9.9.9"] = localapi.nodes[localapi.add_node("router")]
    for address in (
        localapi.address,
        localapi.add_node("old", expired=True),
        "127.9.9.9",
        "127.1.1.1",
        "a&b",
    ):
        assert await tailscale.identify_peer(address) is None


async def test_concurrent_lookups_share_one_request(localapi, tailscale):
    laptop = localapi.add_node("laptop")
    peers = await asyncio.gather(*(tailscale.identify_peer(laptop) for _ in range(50)))
    assert {peer.name for peer in peers} == {"laptop"} and len(localapi.requests) == 2


async def test_stopped_or_absent_tailscaled_raises(localapi, tailscale):
    laptop = localapi.add_node("laptop")
    localapi.backend_state = "NeedsLogin"
    with pytest.raises(TailscaleError, match="NeedsLogin"):
        await tailscale.identify_peer(laptop)
    localapi.stop()
    with pytest.raises(TailscaleError, match="does not answer"):
        await tailscale.identify_peer(laptop)


async def test_listener_binds_when_tailscaled_and_its_address_start_late(tailnet, tailscale):
    laptop = tailnet.add_peer("laptop")
    tailnet.api.stop()
    tailnet.set_address(False)

    def connect_from_laptop():
        with laptop.enter_namespace():
            return read_greeting(tailnet.device.address, 8484)

    with tailnet.device.enter_namespace():
        async with run_listener(tailscale, 8484) as listener:
            await wait_until_async(listener.get_health_issue)
            tailnet.api.start()
            await wait_until_async(lambda: listener.node)
            tailnet.set_address(True)
            assert await asyncio.to_thread(connect_from_laptop) == b"hi"
            assert listener.get_health_issue() is None


async def test_listener_retries_occupied_port_and_follows_address_change(localapi, tailscale):
    occupying_socket = socket.create_server((localapi.address, 0))
    old_address, port = occupying_socket.getsockname()
    async with run_listener(tailscale, port) as listener:
        await wait_until_async(listener.get_health_issue)
        assert str(port) in listener.get_health_issue()[0]
        occupying_socket.close()
        await wait_until_async(lambda: listener.node)
        localapi.address = localapi.add_node("kitchen")
        await wait_until_async(lambda: listener.node and listener.node.addresses == (localapi.address,))
        assert await asyncio.to_thread(read_greeting, localapi.address, port) == b"hi"
        with pytest.raises(ConnectionRefusedError):
            read_greeting(old_address, port)


async def test_node_reports_userspace_mode_key_expiry_and_version(localapi, tailscale):
    node = await tailscale.get_node()
    assert (node.has_tun, node.key_expires_at, node.version) == (True, None, (1, 103, 0))
    localapi.has_tun, localapi.key_expiry, localapi.version = False, "2027-01-01T00:00:00Z", "unknown"
    node = await tailscale.get_node()
    assert (node.has_tun, node.key_expires_at, node.version) == (False, 1798761600, ())
