"""Authorization on every route, directly and through `tailscale serve`."""

import logging
import os
import re
import socket
import stat
from contextlib import contextmanager

import pytest

from roomside.daemon import tailscale
from roomside.daemon.admin import access
from roomside.daemon.admin.api import CONSOLE_DIRECTORY
from roomside.daemon.admin.connections import ConnectionInfo
from roomside.daemon.admin.settings import AdminSettings
from tests.support import tools
from tests.support.admin import create_api_client, follow_events
from tests.support.tailscale import OWNER

FOREIGN_ORIGIN = {"Origin": "https://elsewhere.example"}


@pytest.fixture(autouse=True)
def disable_identity_cache(device, monkeypatch):
    # The cache then holds one response, and each authorization needs two.
    monkeypatch.setattr(tailscale, "MAX_CACHE_ENTRIES", 0)
    monkeypatch.setattr(access, "REAUTHORIZATION_INTERVAL_SECONDS", 0.1)


@contextmanager
def open_client(site, host_name, via_serve=False, headers=None):
    origin = f"https://{site.net.device.address}" if via_serve else site.url
    with site.hosts[host_name].enter_namespace(), create_api_client(origin, headers) as api:
        yield api


def get_status_code(site, host_name, method="GET", path="status", **options):
    with open_client(site, host_name, **options) as api:
        return api.request(method, path).status_code


def list_routes(device):
    paths = device.api.get("openapi.json").json()["paths"]
    routes = [(method.upper(), re.sub(r"{\w+}", "0", path)) for path in paths for method in paths[path]]
    pages = ["/" if file.name == "index.html" else f"/{file.name}" for file in CONSOLE_DIRECTORY.iterdir()]
    return routes + [("GET", path) for path in (*pages, "/api/v1/openapi.json")]


@pytest.mark.parametrize("via_serve", [False, True], ids=["direct", "serve"])
@pytest.mark.parametrize(
    "host_name", ["owner", "viewer", "stranger", "tagged node", "LAN host", "local process", "foreign origin"]
)
def test_route_access_by_identity(site, device, host_name, via_serve):
    routes = list_routes(device)
    assert {("GET", "/api/v1/events"), ("POST", "/api/v1/voice"), ("GET", "/metrics"), ("GET", "/")} < {
        *routes
    }
    host, headers = ("owner", FOREIGN_ORIGIN) if host_name == "foreign origin" else (host_name, None)
    with open_client(site, host, via_serve, headers) as api:
        for method, path in routes:
            with api.stream(method, api.base_url.join(path)) as response:
                if host_name == "owner" or (
                    host_name == "viewer" and method == "GET" and path != "/api/v1/logs"
                ):
                    # A write with no body or an unknown id is authorized, then rejected by its route.
                    assert response.status_code in ({200} if method == "GET" else {200, 404, 409, 422}), path
                else:
                    assert response.status_code == 403, (method, path)
                    assert "access-control-allow-origin" not in response.headers


def test_lan_and_loopback_addresses_are_not_bound(site):
    for host_name, address in (("LAN host", "192.168.77.1"), ("local process", "127.0.0.1")):
        with site.hosts[host_name].enter_namespace(), pytest.raises(ConnectionRefusedError):
            socket.create_connection((address, 8484), timeout=30)


@pytest.mark.parametrize("via_serve", [False, True])
@pytest.mark.parametrize("host_name", ["stranger", "LAN host", "local process"])
def test_serve_headers_from_the_network_are_ignored(site, host_name, via_serve):
    forged_headers = {"Tailscale-User-Login": OWNER, "X-Forwarded-For": site.hosts["owner"].address}
    assert get_status_code(site, host_name, via_serve=via_serve, headers=forged_headers) == 403


def test_proxy_header_on_unix_socket_removes_local_privileges(site, device):
    assert device.api.get("status").json()["you"]["role"] == "operator"
    for header in ("Tailscale-User-Login", "X-Forwarded-For", "X-Forwarded-Host", "Forwarded"):
        assert device.api.get("status", headers={header: OWNER}).status_code == 403


async def test_only_root_or_the_daemons_own_user_may_forward(localapi):
    headers = {"x-forwarded-for": localapi.add_node("laptop"), "x-forwarded-host": localapi.dns_name}
    async with tailscale.TailscaleClient(localapi.path) as client:
        authorizer = access.Authorizer(client, AdminSettings)
        assert (
            await authorizer.authorize_request(access.RequestContext(ConnectionInfo(None, 0, print), headers))
        ).name == f"{OWNER} on laptop"
        with pytest.raises(access.RequestRefusedError, match="Only tailscaled"):
            await authorizer.authorize_request(
                access.RequestContext(ConnectionInfo(None, os.geteuid() + 1, print), headers)
            )


def test_funnel_is_refused_even_from_the_owner(site, device):
    headers = {"X-Forwarded-For": site.hosts["owner"].address, "X-Forwarded-Host": site.net.api.dns_name}
    assert device.api.get("status", headers=headers).status_code == 200
    refusal = device.api.get("status", headers={**headers, "Tailscale-Funnel-Request": "?1"})
    assert refusal.status_code == 403 and "Funnel" in refusal.text


@pytest.mark.parametrize("via_serve", [False, True])
def test_host_header_must_name_the_device(site, device, via_serve):
    for host in ("kitchen", "KITCHEN.example.ts.net.:8484"):
        assert get_status_code(site, "owner", via_serve=via_serve, headers={"Host": host}) == 200
    for host in ("rebound.example", "kitchen.example.ts.net.rebound.example", "localhost", "[oops"):
        assert get_status_code(site, "owner", via_serve=via_serve, headers={"Host": host}) == 403
    assert device.api.get("status", headers={"Host": "rebound.example"}).status_code == 403


def test_only_own_and_listed_origins_are_accepted(site):
    with open_client(site, "owner") as api:
        for origin in (site.url, site.dashboard_origin):
            assert (
                api.post("stop", headers={"Origin": origin}).headers["access-control-allow-origin"] == origin
            )
        for origin in ("null", f"{site.dashboard_origin}0", site.url.replace("8484", "80")):
            assert api.post("stop", headers={"Origin": origin}).status_code == 403
        preflight_headers = {"Access-Control-Request-Method": "PUT"}
        preflight = api.options("mute", headers={"Origin": site.dashboard_origin, **preflight_headers})
        assert "PUT" in preflight.headers["access-control-allow-methods"]
        assert api.options("mute", headers={**FOREIGN_ORIGIN, **preflight_headers}).status_code == 403
    assert get_status_code(site, "stranger", headers={"Origin": site.dashboard_origin}) == 403


def wait_until_status(site, host_name, expected, **request):
    tools.wait_until(
        lambda: get_status_code(site, host_name, **request) == expected, f"{host_name} to get {expected}"
    )


def get_role(site, host_name):
    with open_client(site, host_name) as api:
        return api.get("status").json().get("you", {}).get("role")


def test_principal_lists_and_grants_assign_roles(site, device, monkeypatch):
    with device.override_admin_settings(
        operators=("tag:server",), viewers=("Other@example.com",), owner=False
    ):
        assert [get_role(site, host_name) for host_name in ("tagged node", "stranger", "owner")] == [
            "operator",
            "viewer",
            None,
        ]
    with device.override_admin_settings(tailnet=False):
        assert get_status_code(site, "owner", via_serve=True) == 403

    node, grant = site.net.api.nodes[site.hosts["stranger"].address], device.application.config.admin.grant
    for capabilities, expected in (
        ({grant: [{"role": "viewer"}]}, "viewer"),
        ({grant: ["operator", {"role": "root"}], "example.com/cap/other": [{"role": "operator"}]}, None),
        ({grant: [{"role": "viewer"}, {"role": "operator"}]}, "operator"),
        ({grant: None}, None),
    ):
        monkeypatch.setitem(node, "CapMap", capabilities)
        tools.wait_until(
            lambda expected=expected: get_role(site, "stranger") == expected, f"the role {expected}"
        )


def test_tagged_device_without_principals_refuses_all_peers(site, device):
    site.net.api.tag_self("tag:server")
    try:
        with device.override_admin_settings(viewers=()):
            for host_name in site.hosts:
                wait_until_status(site, host_name, 403)
        assert device.api.get("status").status_code == 200
    finally:
        site.net.api.tag_self()
        wait_until_status(site, "owner", 200)


def test_tailscaled_outage_refuses_peers_and_ends_streams(site, device):
    with open_client(site, "owner") as api, follow_events(api) as read_until:
        read_until("snapshot")
        site.net.api.stop()
        try:
            with pytest.raises(EOFError):
                read_until("never")
            wait_until_status(site, "owner", 503)
            wait_until_status(site, "owner", 503, via_serve=True)
            assert device.api.get("status").status_code == 200
        finally:
            site.net.api.start()
    wait_until_status(site, "owner", 200)


def test_audit_log_has_user_and_omits_text(site, caplog):
    caplog.set_level(logging.INFO, "roomside.audit")
    with open_client(site, "owner", via_serve=True) as api:
        api.get("status")
        api.put("volume", params={"room": "study"}, json={"volume": 40})
        api.post("say", json={"text": "A private matter."})
    assert get_status_code(site, "viewer", "POST", "stop") == 403

    def list_audit_records():
        """A write is logged after its response, so the previous test may also have left a record."""
        records = [vars(record) for record in caplog.records if record.name == "roomside.audit"]
        return [
            r
            for r in records
            if r["action"] in ("PUT /api/v1/volume", "POST /api/v1/say") and r["status"] < 300
        ]

    tools.wait_until(lambda: len(list_audit_records()) == 2, "the audit records")
    expected = {"who": f"{OWNER} on laptop", "action": "PUT /api/v1/volume", "room": "study", "volume": 40}
    assert expected.items() <= list_audit_records()[0].items()
    assert "private" not in str(list_audit_records())
    assert any(getattr(record, "who", "") == "guest@example.com on tablet" for record in caplog.records)


def test_unix_socket_mode_is_owner_only(device):
    assert stat.S_IMODE(device.socket_path.stat().st_mode) == 0o600
