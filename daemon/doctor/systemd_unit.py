"""Checks the systemd service, and its access to the audio devices that work in a shell."""

import grp
import os
import pwd
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from roomside.daemon.doctor.findings import Finding, Verdict
from roomside.daemon.systemctl import UnitProperties

AUDIO_VARIABLES = ("ALSA_CONFIG_PATH", "ALSA_CARD", "ALSA_PCM_CARD", "PULSE_SERVER", "PIPEWIRE_REMOTE")


def check_service(unit: UnitProperties | None, daemon_status: dict[str, Any] | None) -> Iterator[Finding]:
    if unit:
        yield _check_unit_state(unit)
    elif not daemon_status:
        yield Finding("service", Verdict.SKIPPED, "no daemon is running with this config")
    if daemon_status:
        failed_checks = [check for check in daemon_status["health"]["checks"] if not check["ok"]]
        for check in failed_checks:
            yield Finding(f"daemon: {check['name']}", Verdict.FAILED, check["problem"], check["fix"])
        if not failed_checks:
            yield Finding("daemon", Verdict.OK, f"version {daemon_status['version']} is running and healthy")


def _check_unit_state(unit: UnitProperties) -> Finding:
    state = f"{unit['ActiveState']} ({unit['SubState']})"
    if unit["ActiveState"] == "inactive":
        return Finding("service", Verdict.WARNING, state, "Run `sudo systemctl start roomside`.")
    if unit["ActiveState"] == "failed" or unit["SubState"] == "auto-restart":
        detail = f"{state}: {unit['Result']}, status {unit['ExecMainStatus']}"
        return Finding("service", Verdict.FAILED, detail, "`journalctl -u roomside -e` gives the cause.")
    if unit["UnitFileState"] != "enabled":
        fix = "Run `systemctl enable roomside`."
        return Finding("service", Verdict.WARNING, f"{state}, but not at boot", fix)
    restart_count = int(unit["NRestarts"])
    detail = f"{state}; restarts: {restart_count}"
    return Finding("service", Verdict.OK, detail, values={"restarts": restart_count})


def check_audio_access(unit: UnitProperties, *, service_audio_failed: bool) -> Iterator[Finding]:
    """Explain why the service may be unable to use audio devices that work in this shell."""
    issues = list(find_audio_access_issues(unit, os.environ))
    verdict = Verdict.FAILED if service_audio_failed else Verdict.WARNING
    for cause, fix in issues:
        yield Finding("sound under systemd", verdict, cause, fix)
    if not issues and not service_audio_failed:
        yield Finding("sound under systemd", Verdict.OK, "the service has access to these devices")


def find_audio_access_issues(
    unit: UnitProperties, shell_environment: Mapping[str, str], root: Path = Path("/")
) -> Iterator[tuple[str, str]]:
    """Yield a cause and a fix for each difference between the audio setup of the service and the shell."""
    unit_environment = dict(entry.partition("=")[::2] for entry in shlex.split(unit.get("Environment", "")))
    for name in AUDIO_VARIABLES:
        if shell_environment.get(name) and shell_environment[name] != unit_environment.get(name):
            yield (
                f"{name} is set in this shell, but is different or unset for the service",
                f"Run `systemctl edit roomside`, and add Environment={name}=... under [Service].",
            )
    homes = {
        shell_environment.get("HOME", "/root"),
        os.path.expanduser(f"~{shell_environment.get('SUDO_USER', 'root')}"),
    }
    for path in sorted(Path(home, name) for home in homes for name in (".asoundrc", ".config/alsa/asoundrc")):
        if os.path.exists(root / str(path).lstrip("/")):
            yield f"{path} is read in a shell, but not by the service", "Move it into /etc/alsa/conf.d/."
    if any(any(root.glob(f"run/user/*/{socket}")) for socket in ("pulse/native", "pipewire-0")):
        yield (
            "a logged-in user's PulseAudio or PipeWire owns the cards, and the service cannot reach it",
            "Stop that server or run it system-wide, and name a card from `roomside devices` in [audio].",
        )
    if unit.get("PrivateDevices") == "yes" or (
        unit.get("DevicePolicy", "auto") != "auto" and "char-alsa" not in unit.get("DeviceAllow", "")
    ):
        yield (
            "the unit's sandbox hides the sound devices",
            "Remove PrivateDevices, and keep DeviceAllow=char-alsa rw: see `systemctl cat roomside`.",
        )
    if user := unit.get("User"):
        group_ids = _get_group_ids(user, unit.get("SupplementaryGroups", "").split())
        for device_path in sorted(root.glob("dev/snd/pcm*")):
            device_stat = device_path.stat()
            is_group_accessible = device_stat.st_gid in group_ids and device_stat.st_mode & 0o060 == 0o060
            if device_stat.st_mode & 0o006 != 0o006 and not is_group_accessible:
                yield (
                    f"the user {user} may not open /{device_path.relative_to(root)}",
                    "The device must belong to the group audio, and the unit keep SupplementaryGroups=audio.",
                )
                break


def _get_group_ids(user: str, supplementary_groups: list[str]) -> set[int]:
    primary_ids = {account.pw_gid for account in pwd.getpwall() if account.pw_name == user}
    return primary_ids | {
        group.gr_gid
        for group in grp.getgrall()
        if group.gr_name in supplementary_groups or user in group.gr_mem
    }
