"""Runs the checks in display order."""

import asyncio
import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from roomside.daemon.admin.client import AdminClient, ClientError
from roomside.daemon.config.schema import Config, ConfigError, find_config, load_config
from roomside.daemon.doctor import phone, servers, system, systemd_unit, tailnet
from roomside.daemon.doctor.findings import Finding, Verdict
from roomside.daemon.systemctl import UnitProperties, get_service_properties


def run_checks(config_path: Path | None, parts: Collection[str]) -> Iterator[Finding]:
    """Yield the findings for `parts`, which are values of `--only`. The config is always checked."""
    os.environ["HF_HUB_OFFLINE"] = "1"  # Report a missing model instead of downloading it.
    try:
        config = load_config(config_path)
    except ConfigError as error:
        yield Finding("config", Verdict.FAILED, str(error), "Correct it, or run `roomside setup`.")
        return
    config_path = find_config(config_path)
    yield Finding("config", Verdict.OK, str(config_path or "no file: defaults and the environment"))

    daemon_status: dict[str, Any] | None = None
    with suppress(ClientError):
        daemon_status = AdminClient.for_state_directory(config.state_dir).get("/status")
    unit = get_service_properties(config_path)
    if "service" in parts:
        yield from systemd_unit.check_service(unit, daemon_status)
    if "sound" in parts:
        yield from _check_audio(config, unit, daemon_status)
    if "speech" in parts:
        from roomside.daemon.doctor.speech import check_speech_models

        yield from check_speech_models(config)
    if "letta" in parts:
        yield from asyncio.run(servers.check_letta(config))
    if "memory" in parts:
        yield from servers.check_memory(config)
    if "tailscale" in parts:
        yield from asyncio.run(tailnet.check_tailscale(config))
    if "phone" in parts:
        yield from phone.check_phone(config.sip, daemon_status["health"]["checks"] if daemon_status else [])
    if "clock" in parts:
        yield system.check_clock(config.letta.url)
    if "disk" in parts:
        yield system.check_disk(config.state_dir)


def _check_audio(
    config: Config, unit: UnitProperties | None, daemon_status: dict[str, Any] | None
) -> Iterator[Finding]:
    if config.audio.transport == "none":
        yield Finding("sound", Verdict.SKIPPED, 'audio.transport is "none"')
        return
    from roomside.daemon.doctor import audio

    if daemon_status and audio.is_room_healthy(config.name, daemon_status):
        # The daemon holds the device, and would capture a test signal.
        yield from audio.report_daemon_audio(config, daemon_status)
        return
    findings = list(audio.check_audio(config.audio))
    yield from findings
    if unit and all(finding.verdict is not Verdict.FAILED for finding in findings):
        yield from systemd_unit.check_audio_access(unit, service_audio_failed=daemon_status is not None)
