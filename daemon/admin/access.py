"""Authentication and authorization. Identity comes from the kernel and tailscaled, never from the client."""

import os
import pwd
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from urllib.parse import urlsplit

from roomside.daemon.admin.connections import ConnectionInfo
from roomside.daemon.admin.settings import AdminSettings
from roomside.daemon.tailscale import Node, Peer, TailscaleClient, TailscaleError

LOCAL_HOST_NAMES = {"localhost", "127.0.0.1", "::1"}
PROXY_HEADER_PREFIXES = ("x-forwarded-", "tailscale-", "forwarded")
REAUTHORIZATION_INTERVAL_SECONDS = 10.0
"""How often an open event stream or voice session is authorized again."""


class Role(StrEnum):
    VIEWER = "viewer"
    OPERATOR = "operator"


class RequestRefusedError(Exception):
    def __init__(self, reason: str, status_code: int = 403) -> None:
        super().__init__(reason)
        self.status_code = status_code


@dataclass(frozen=True)
class RequestContext:
    """A request's untrusted headers, with the kernel's information on its connection."""

    connection: ConnectionInfo
    headers: Mapping[str, str]

    @property
    def is_proxied(self) -> bool:
        """The request came through `tailscale serve`. A forged proxy header can only reduce privileges."""
        return self.connection.peer_address is None and any(
            name.startswith(PROXY_HEADER_PREFIXES) for name in self.headers
        )

    @property
    def client_address(self) -> str | None:
        """The client's IP address, or None for a local user."""
        return self.headers.get("x-forwarded-for", "") if self.is_proxied else self.connection.peer_address

    @property
    def host(self) -> str:
        return self.headers.get("x-forwarded-host" if self.is_proxied else "host", "").lower()

    @property
    def server_origin(self) -> str:
        scheme = self.headers.get("x-forwarded-proto", "http") if self.is_proxied else "http"
        return f"{scheme}://{self.host}"


@dataclass(frozen=True)
class AuthenticatedUser:
    name: str
    role: Role
    request: RequestContext


def get_peer_role(peer: Peer, node: Node, settings: AdminSettings) -> Role | None:
    grants = peer.capabilities.get(settings.grant or "") or ()
    granted_roles = [grant.get("role") for grant in grants if isinstance(grant, dict)]
    is_owner = settings.owner and peer.owns_node(node)
    if is_owner or peer.matches_principals(settings.operators) or Role.OPERATOR in granted_roles:
        return Role.OPERATOR
    if peer.matches_principals(settings.viewers) or Role.VIEWER in granted_roles:
        return Role.VIEWER
    return None


class Authorizer:
    def __init__(self, tailscale: TailscaleClient, get_settings: Callable[[], AdminSettings]) -> None:
        self._tailscale = tailscale
        self._get_settings = get_settings

    async def authorize_request(self, request: RequestContext) -> AuthenticatedUser:
        """Identify the client and validate the Host and Origin headers. Raises RequestRefusedError."""
        if "tailscale-funnel-request" in request.headers:
            raise RequestRefusedError("Roomside does not accept requests through Funnel")
        if request.client_address is None:
            name = f"{_get_user_name(request.connection.peer_uid)} (local)"
            user, host_names = AuthenticatedUser(name, Role.OPERATOR, request), LOCAL_HOST_NAMES
        else:
            user, host_names = await self._authenticate_peer(request, request.client_address)
        if _parse_host_name(request.host) not in host_names:
            raise RequestRefusedError("The Host header does not name this device")
        if request.headers.get("origin") not in (None, request.server_origin, *self._get_settings().origins):
            raise RequestRefusedError("This origin is not in admin.origins")
        return user

    async def is_still_authorized(self, user: AuthenticatedUser, required_role: Role) -> bool:
        try:
            return (await self.authorize_request(user.request)).role in (required_role, Role.OPERATOR)
        except RequestRefusedError:
            return False

    async def _authenticate_peer(
        self, request: RequestContext, address: str
    ) -> tuple[AuthenticatedUser, set[str]]:
        """Return the user at `address`, and the host names valid for a tailnet request."""
        settings = self._get_settings()
        if not settings.tailnet:
            raise RequestRefusedError("This device accepts only local clients (admin.tailnet is false)")
        if request.is_proxied and request.connection.peer_uid not in (0, os.geteuid()):
            raise RequestRefusedError("Only tailscaled may forward requests")
        try:
            # Serve's Tailscale-User headers are ignored: they identify a local process as the owner.
            node, peer = await self._tailscale.get_node(), await self._tailscale.identify_peer(address)
        except TailscaleError as error:
            raise RequestRefusedError(
                "tailscaled is unavailable, so no client can be identified", 503
            ) from error
        if peer is None:
            raise RequestRefusedError(
                "Only other nodes of the tailnet are accepted; on the device, use its unix socket"
            )
        role = get_peer_role(peer, node, settings)
        if role is None:
            raise RequestRefusedError(f"{peer} is not in admin.operators or admin.viewers")
        return AuthenticatedUser(str(peer), role, request), node.host_names


def _parse_host_name(host: str) -> str | None:
    try:
        return (urlsplit(f"//{host}").hostname or "").rstrip(".")
    except ValueError:
        return None


def _get_user_name(uid: int | None) -> str:
    try:
        return pwd.getpwuid(-1 if uid is None else uid).pw_name
    except KeyError:
        return f"uid {uid}"
