"""A tailnet made of network namespaces: a device, its peers on a bridge named tailscale0, and a LAN host.

The machine's own namespace is not modified, and no namespace has an external route.
"""

import os
import selectors
import shutil
import socket
import subprocess
import threading
import uuid
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from tests.support import tools
from tests.support.tailscale import FakeLocalApi

DEVICE_ADDRESS = "100.101.102.1"


@dataclass
class Host:
    namespace: str
    address: str

    @property
    def command_prefix(self):
        """The arguments that run a command in the host's namespace."""
        return ["nsenter", f"--net=/run/netns/{self.namespace}"]

    @property
    def bridge_port(self):
        """The name of the device's end of the link to this peer."""
        return f"peer{self.address.rpartition('.')[2]}"

    def run_ip_commands(self, *commands):
        script = "\n".join(commands)
        subprocess.run(["ip", "-n", self.namespace, "-batch", "-"], input=script, text=True, check=True)

    @contextmanager
    def enter_namespace(self):
        """Sockets, threads and processes that this thread creates in the block use the namespace."""
        with open("/proc/thread-self/ns/net") as original, open(f"/run/netns/{self.namespace}") as target:
            os.setns(target, os.CLONE_NEWNET)
            try:
                yield self
            finally:
                os.setns(original, os.CLONE_NEWNET)


class Tailnet(ExitStack):
    """`with Tailnet(socket_path) as net`: `net.api` is its FakeLocalApi, `net.device` the Roomside host."""

    def __init__(self, socket_path):
        super().__init__()
        self.api = FakeLocalApi(socket_path, DEVICE_ADDRESS)
        self._id = uuid.uuid4().hex[:8]

    def __enter__(self):
        if os.geteuid() != 0 or not shutil.which("ip"):
            tools.skip_or_fail("network namespaces need root and iproute2")
        self.device = self._create_host("device", DEVICE_ADDRESS)
        # By default a bridge takes one port's MAC address, and that port accepts packets even when detached.
        self.device.run_ip_commands(
            "link add tailscale0 address 02:00:00:00:00:01 type bridge", "link set tailscale0 up"
        )
        self.set_address(True)
        self.enter_context(self.api)
        return self

    def set_address(self, present):
        """Add the tailnet address to the device's interface, or remove it."""
        self.device.run_ip_commands(f"addr {'add' if present else 'del'} {DEVICE_ADDRESS}/24 dev tailscale0")

    def add_peer(self, name, **identity):
        """Add a tailnet host. `identity` goes to `FakeLocalApi.add_node`. Its interface is `eth0`."""
        host = self._create_host(name, self.api.add_node(name, **identity))
        link = host.bridge_port
        self.device.run_ip_commands(
            f"link add {link} type veth peer name eth0 netns {host.namespace}",
            f"link set {link} master tailscale0 arp off up",
        )
        host.run_ip_commands(
            f"addr add {host.address}/24 dev eth0",
            "link set eth0 up",
            f"route add default via {DEVICE_ADDRESS}",
        )
        return host

    @contextmanager
    def drop_packets(self, peer):
        """Discard all traffic between `peer` and the device, with no change to the peer's interface."""
        self.device.run_ip_commands(f"link set {peer.bridge_port} nomaster")
        try:
            yield
        finally:
            self.device.run_ip_commands(f"link set {peer.bridge_port} master tailscale0")

    def add_lan_host(self):
        """Add a host outside the tailnet that routes to the tailnet address through 192.168.77.1."""
        host = self._create_host("lan", "192.168.77.2")
        self.device.run_ip_commands(
            f"link add lan0 type veth peer name eth0 netns {host.namespace}",
            "addr add 192.168.77.1/24 dev lan0",
            "link set lan0 up",
        )
        host.run_ip_commands(
            "addr add 192.168.77.2/24 dev eth0", "link set eth0 up", "route add default via 192.168.77.1"
        )
        return host

    def relay_port(self, port):
        """Forward the device's 127.0.0.1:`port` to this machine's.

        Call it from outside the namespaces.
        """
        with self.device.enter_namespace():
            listener = socket.create_server(("127.0.0.1", port))

        def forward_connection(downstream):
            with socket.create_connection(("127.0.0.1", port)) as upstream:
                upstream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                splice_sockets(downstream, upstream)

        self.enter_context(accept_connections(listener, forward_connection))

    def _create_host(self, name, address):
        host = Host(f"roomside-{self._id}-{name}", address)
        subprocess.run(["ip", "netns", "add", host.namespace], check=True)
        self.callback(subprocess.run, ["ip", "netns", "del", host.namespace], check=True)
        host.run_ip_commands("link set lo up")
        return host


@contextmanager
def accept_connections(listener, handle_connection):
    """Call `handle_connection` with each connection, on a thread of its own, until the block ends."""

    def serve_connection(connection):
        with suppress(OSError), connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            handle_connection(connection)

    def run_accept_loop():
        with suppress(OSError):
            while True:
                threading.Thread(target=serve_connection, args=(listener.accept()[0],), daemon=True).start()

    with listener:
        threading.Thread(target=run_accept_loop, daemon=True).start()
        try:
            yield
        finally:
            listener.shutdown(socket.SHUT_RDWR)


def splice_sockets(downstream, upstream):
    """Copy each socket to the other until one closes."""
    with selectors.DefaultSelector() as selector:
        selector.register(downstream, selectors.EVENT_READ, upstream)
        selector.register(upstream, selectors.EVENT_READ, downstream)
        while True:
            for ready, _ in selector.select():
                if not (data := ready.fileobj.recv(65536)):
                    return
                ready.data.sendall(data)
