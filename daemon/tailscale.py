"""A client of Tailscale's LocalAPI, and a listener on the node's tailnet addresses."""

import asyncio
import ipaddress
import logging
import re
import shutil
import socket
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple, Self
from urllib.parse import quote

import httpx

log = logging.getLogger(__name__)

CACHE_TTL_SECONDS = 2.0
"""Also the longest time for which a removed peer or a stopped tailscaled is not detected."""
MAX_CACHE_ENTRIES = 1024
REQUEST_TIMEOUT_SECONDS = 3.0
POLL_INTERVAL_SECONDS = 30.0
INITIAL_BACKOFF_SECONDS = 0.25

type SocketServer = Callable[[socket.socket], AbstractAsyncContextManager[object]]


class TailscaleError(Exception):
    """tailscaled is unreachable or not connected to a tailnet. Callers must deny access."""


@dataclass(frozen=True)
class Node:
    """The local Tailscale node."""

    id: str
    dns_name: str
    addresses: tuple[str, ...]
    owner_id: int | None
    """None on a tagged node, which has no owner."""
    tags: tuple[str, ...]
    has_https: bool
    """The tailnet issues certificates, which `tailscale serve` needs."""
    has_tun: bool = True
    """False in userspace networking mode, where no interface has the tailnet addresses."""
    key_expires_at: float | None = None
    """Unix time, or None if key expiry is disabled."""
    version: tuple[int, ...] = ()
    """tailscaled's version, such as (1, 94, 2). Empty if unknown."""

    @property
    def host_names(self) -> set[str]:
        """Every host name and address by which a peer may address this node."""
        return {self.dns_name, self.dns_name.partition(".")[0], *self.addresses} - {""}


@dataclass(frozen=True)
class Peer:
    id: str
    dns_name: str
    login: str | None
    """None on a tagged node, whose identity is its tags."""
    user_id: int | None
    tags: tuple[str, ...]
    capabilities: Mapping[str, list[Any] | None]

    @property
    def name(self) -> str:
        return self.dns_name.partition(".")[0]

    def owns_node(self, node: Node) -> bool:
        return self.user_id is not None and self.user_id == node.owner_id

    def matches_principals(self, principals: Collection[str]) -> bool:
        """Return whether `principals`, a list of logins and `tag:` names, includes this peer."""
        identities = {name.lower() for name in (self.login, *self.tags) if name}
        return any(principal.lower() in identities for principal in principals)

    def __str__(self) -> str:
        return f"{self.login or ','.join(self.tags)} on {self.name}"


class _CacheEntry(NamedTuple):
    created_at: float
    request: asyncio.Task[Any]


class TailscaleClient:
    def __init__(self, socket_path: Path) -> None:
        self.socket_path = socket_path
        self._http = httpx.AsyncClient(
            # The LocalAPI is plain HTTP on a unix socket; verify=False skips loading the CA bundle.
            transport=httpx.AsyncHTTPTransport(uds=str(socket_path), verify=False),
            base_url="http://local-tailscaled.sock/localapi/v0/",
            timeout=REQUEST_TIMEOUT_SECONDS,
            trust_env=False,
        )
        self._cache: dict[str, _CacheEntry] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        cancelled = [entry.request for entry in self._cache.values() if entry.request.cancel()]
        await asyncio.gather(*cancelled, return_exceptions=True)
        await self._http.aclose()

    @property
    def is_installed(self) -> bool:
        return self.socket_path.exists() or shutil.which("tailscaled") is not None

    async def get_node(self) -> Node:
        status = await self._get_cached("status?peers=false") or {}
        if status.get("BackendState") != "Running" or not status.get("TailscaleIPs"):
            raise TailscaleError(f"Tailscale is not connected (its state is {status.get('BackendState')})")
        node = status["Self"]
        tags, key_expiry = tuple(node.get("Tags") or ()), node.get("KeyExpiry")
        version = re.match(r"\d+(\.\d+)*", status.get("Version") or "")
        return Node(
            id=node["ID"],
            dns_name=node.get("DNSName", "").rstrip(".").lower(),
            addresses=tuple(status["TailscaleIPs"]),
            owner_id=None if tags else node["UserID"],
            tags=tags,
            has_https=bool(status.get("CertDomains")),
            has_tun=status.get("TUN", True),
            key_expires_at=datetime.fromisoformat(key_expiry).timestamp() if key_expiry else None,
            version=tuple(map(int, version[0].split("."))) if version else (),
        )

    async def look_up_peer(self, address: str) -> Peer | None:
        """Return the node with the IP `address`, which may be the local node. None if unknown or expired."""
        try:
            ip = ipaddress.ip_address(address)
        except ValueError:
            return None
        whois = await self._get_cached(f"whois?addr={quote(str(ip))}")
        if whois is None:
            return None
        node, user = whois["Node"], whois.get("UserProfile") or {}
        # whois resolves a host behind a subnet router to the router, whose identity it must not inherit.
        node_addresses = {ipaddress.ip_interface(prefix).ip for prefix in node.get("Addresses") or ()}
        if node.get("Expired") or ip not in node_addresses:
            return None
        tags = tuple(node.get("Tags") or ())
        return Peer(
            id=node["StableID"],
            dns_name=node["Name"].rstrip(".").lower(),
            login=None if tags else user.get("LoginName"),
            user_id=None if tags else user.get("ID"),
            tags=tags,
            capabilities=whois.get("CapMap") or {},
        )

    async def identify_peer(self, address: str) -> Peer | None:
        """Like `look_up_peer`, but None for the local node, whose address any local process can use."""
        node, peer = await self.get_node(), await self.look_up_peer(address)
        return None if peer is None or peer.id == node.id else peer

    async def _get_cached(self, path: str) -> Any:
        """Concurrent callers share one request, and its result or failure is cached."""
        entry = self._cache.get(path)
        if entry is None or (
            entry.request.done() and time.monotonic() - entry.created_at >= CACHE_TTL_SECONDS
        ):
            if len(self._cache) >= MAX_CACHE_ENTRIES:
                self._cache = {
                    key: cached for key, cached in self._cache.items() if not cached.request.done()
                }
            entry = self._cache[path] = _CacheEntry(
                time.monotonic(), asyncio.create_task(self._fetch_json(path))
            )
        result = await asyncio.shield(entry.request)
        if isinstance(result, Exception):
            raise TailscaleError(f"tailscaled does not answer on {self.socket_path}") from result
        return result

    async def _fetch_json(self, path: str) -> Any:
        """Return the response body, None for status 404, or the exception on failure."""
        try:
            response = await self._http.get(path)
            return None if response.status_code == 404 else response.raise_for_status().json()
        except (httpx.HTTPError, ValueError) as error:
            return error


class TailnetListener:
    """Binds the node's tailnet addresses once it has them, and binds again when they change.

    A LAN host with a route to such an address can still connect, so authenticate with `identify_peer`.
    """

    def __init__(self, tailscale: TailscaleClient, port: int) -> None:
        self.node: Node | None = None
        """Set while listening."""
        self.port = port
        self._tailscale = tailscale
        self._health_issue: tuple[str, str] | None = None

    def get_health_issue(self) -> tuple[str, str] | None:
        return self._health_issue

    async def run(self, serve_socket: SocketServer) -> None:
        """Until cancelled, keep the context `serve_socket(sock)` open for a socket on each address."""
        delay_seconds = INITIAL_BACKOFF_SECONDS
        async with AsyncExitStack() as servers:
            while True:
                try:
                    node = await self._tailscale.get_node()
                    if self.node is None or node.addresses != self.node.addresses:
                        self.node = None
                        await servers.aclose()
                        await self._bind_addresses(node, serve_socket, servers)
                    self.node, self._health_issue, delay_seconds = node, None, POLL_INTERVAL_SECONDS
                except TailscaleError as error:
                    self._health_issue = (str(error), "Start tailscaled and run `tailscale up`.")
                except OSError as error:
                    self._health_issue = (
                        f"Cannot listen on tailnet port {self.port}: {error.strerror}",
                        "Stop the program that uses the port, or choose another port.",
                    )
                await asyncio.sleep(delay_seconds)
                delay_seconds = min(delay_seconds * 1.5, POLL_INTERVAL_SECONDS)

    async def _bind_addresses(self, node: Node, serve_socket: SocketServer, servers: AsyncExitStack) -> None:
        for address in node.addresses:
            if ":" in address and not Path("/proc/net/if_inet6").exists():
                continue  # Tailscale reports an IPv6 address even if the kernel has IPv6 disabled.
            family = socket.AF_INET6 if ":" in address else socket.AF_INET
            sock = servers.enter_context(socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP))
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            # tailscaled reports an address before the interface has it. The option applies to IPv6 too.
            sock.setsockopt(socket.IPPROTO_IP, socket.IP_FREEBIND, 1)
            sock.bind((address, self.port))
            await servers.enter_async_context(serve_socket(sock))
        log.info("Listening on the tailnet", extra={"addresses": node.addresses, "port": self.port})
