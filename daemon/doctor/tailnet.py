"""Checks Tailscale through its LocalAPI."""

import time
from collections.abc import Iterator

from roomside.daemon.config.schema import Config
from roomside.daemon.doctor.findings import Finding, Verdict
from roomside.daemon.tailscale import Node, TailscaleClient, TailscaleError

KEY_EXPIRY_WARNING_DAYS = 30
MIN_UNIX_SERVE_VERSION = (1, 94)
"""The first release in which `tailscale serve` can proxy to a Unix socket."""


async def check_tailscale(config: Config) -> list[Finding]:
    admin = config.admin
    if not (config.satellites.enabled or (admin.enabled and admin.tailnet)):
        return [Finding("tailscale", Verdict.SKIPPED, "nothing is served on the tailnet")]
    async with TailscaleClient(admin.tailscale_socket) as client:
        try:
            node = await client.get_node()
        except TailscaleError as error:
            if client.is_installed:
                verdict, detail, fix = Verdict.FAILED, str(error), "Start tailscaled; run `tailscale up`."
            else:
                verdict = Verdict.FAILED if config.satellites.enabled else Verdict.WARNING
                detail = "not installed, so there is no console and no satellite can connect"
                fix = "Install it (`dietpi-software install 58`), or set admin.tailnet = false."
            return [Finding("tailscale", verdict, detail, fix)]
    return [_check_node(node, config), *_check_key_expiry(node), *_check_serve_version(node, config)]


def _check_node(node: Node, config: Config) -> Finding:
    admin, detail = config.admin, f"{node.dns_name} at {node.addresses[0]}"
    if not node.has_tun:
        detail += " is in userspace networking mode, so Roomside cannot listen on that address"
        fix = "Remove --tun=userspace-networking from /etc/default/tailscaled, and restart tailscaled."
        return Finding("tailscale", Verdict.FAILED, detail, fix)
    if node.tags and not (admin.operators or admin.viewers or admin.grant):
        fix = "Name who may use the console in admin.operators."
        return Finding("tailscale", Verdict.WARNING, f"{detail} is tagged, so it has no owner to admit", fix)
    return Finding("tailscale", Verdict.OK, detail)


def _check_key_expiry(node: Node) -> Iterator[Finding]:
    if node.key_expires_at is None:
        return
    remaining_days = (node.key_expires_at - time.time()) / 86_400
    if remaining_days <= KEY_EXPIRY_WARNING_DAYS:
        date = time.strftime("%Y-%m-%d", time.localtime(node.key_expires_at))
        yield Finding(
            "tailscale key",
            Verdict.WARNING if remaining_days > 0 else Verdict.FAILED,
            f"the node key {'expires' if remaining_days > 0 else 'expired'} on {date}",
            "Disable key expiry for this machine in Tailscale's admin console, or run "
            "`tailscale up --force-reauth`.",
            {"remaining_days": round(remaining_days, 1)},
        )


def _check_serve_version(node: Node, config: Config) -> Iterator[Finding]:
    if (
        config.admin.enabled
        and config.admin.tailnet
        and node.version
        and node.version < MIN_UNIX_SERVE_VERSION
    ):
        actual, required = (".".join(map(str, version)) for version in (node.version, MIN_UNIX_SERVE_VERSION))
        detail = f"version {actual} cannot serve a Unix socket, so the console has no HTTPS or browser voice"
        yield Finding(
            "tailscale serve", Verdict.WARNING, detail, f"Upgrade Tailscale to {required} or later."
        )
