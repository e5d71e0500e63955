"""Checks the system clock and the disk."""

import os
import shutil
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from pathlib import Path

import httpx

from roomside.daemon.doctor.findings import Finding, Verdict

MAX_SKEW_SECONDS = 60
MIN_FREE_MB = 100
_CLOCK_FIX = "Turn time sync on: in dietpi-config, or with `timedatectl set-ntp true`."


def check_clock(letta_url: str | None) -> Finding:
    now = time.strftime("%Y-%m-%d %H:%M:%S %Z")
    if time.time() < Path(__file__).stat().st_mtime - MAX_SKEW_SECONDS:
        return Finding("clock", Verdict.FAILED, f"{now} is before Roomside was installed", _CLOCK_FIX)
    skew_seconds = _measure_skew_seconds(letta_url) if letta_url else None
    if skew_seconds is None:
        return Finding("clock", Verdict.OK, f"{now}, with no server to compare it with")
    values = {"skew_seconds": round(skew_seconds)}
    if abs(skew_seconds) > MAX_SKEW_SECONDS:
        direction = "ahead of" if skew_seconds > 0 else "behind"
        detail = f"{now} is {abs(skew_seconds):.0f} s {direction} Letta's server"
        return Finding("clock", Verdict.WARNING, detail, _CLOCK_FIX, values)
    return Finding("clock", Verdict.OK, f"{now}, in sync with Letta's server", values=values)


def _measure_skew_seconds(url: str) -> float | None:
    with suppress(httpx.HTTPError, httpx.InvalidURL, KeyError, ValueError):
        response = httpx.head("http" + url[2:] if url.startswith("ws") else url, timeout=3)
        return time.time() - parsedate_to_datetime(response.headers["date"]).timestamp()
    return None


def check_disk(state_dir: Path) -> Finding:
    directory = next(path for path in (state_dir, *state_dir.absolute().parents) if os.path.exists(path))
    if not (directory.is_dir() and os.access(directory, os.W_OK)):
        fix = "Run this as the service's user or root. If the disk has become read-only, see `dmesg`."
        return Finding("disk", Verdict.FAILED, f"{directory} is not a writable directory", fix)
    values = {"free_mb": shutil.disk_usage(directory).free // 1_000_000}
    detail = f"{values['free_mb']:,} MB free for {state_dir}"
    if values["free_mb"] < MIN_FREE_MB:
        return Finding("disk", Verdict.FAILED, detail, "Free some space, or turns will not be saved.", values)
    if corrupt_names := sorted(path.name for path in state_dir.glob("*.damaged-*")):
        fix = "Delete them if you need nothing from them. If more appear, replace the card or power supply."
        detail += f"; corrupt databases: {', '.join(corrupt_names)}"
        return Finding("disk", Verdict.WARNING, detail, fix, values)
    return Finding("disk", Verdict.OK, detail, values=values)
