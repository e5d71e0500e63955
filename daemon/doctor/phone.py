"""Checks the SIP registration. It asks the daemon, as a second registration could displace the daemon's."""

from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

from roomside.daemon.doctor.findings import Finding, Verdict
from roomside.daemon.phone.errors import MISSING_EXTRA_ISSUE
from roomside.daemon.phone.settings import NO_PIN, SipSettings


def check_phone(settings: SipSettings, health_checks: list[dict[str, Any]]) -> Iterator[Finding]:
    """`health_checks` are the running daemon's, or empty."""
    if not settings.server:
        return
    check = next((check for check in health_checks if check["name"] == "phone"), None)
    if not find_spec("baresip"):
        yield Finding("phone", Verdict.FAILED, *MISSING_EXTRA_ISSUE)
    elif not check:
        yield Finding("phone", Verdict.SKIPPED, "no daemon is running with [sip], so nothing is registered")
    elif not check["ok"]:
        yield Finding("phone", Verdict.FAILED, check["problem"], check["fix"])
    else:
        yield Finding("phone", Verdict.OK, f"registered as {settings.username} with {settings.server}")
    if not settings.allow:
        yield Finding("phone: callers", Verdict.WARNING, "every call is refused", "Add numbers to sip.allow.")
    elif settings.pin == NO_PIN:
        detail = "anyone who forges a listed caller ID reaches your agents"
        yield Finding("phone: callers", Verdict.WARNING, detail, "Set sip.pin.")
