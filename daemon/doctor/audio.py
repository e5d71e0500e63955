"""Checks the microphone, the loudspeaker and the echo path between them."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from roomside.audio.aec import EchoStats
from roomside.audio.device.discovery import DeviceError, Role, list_devices, select_device
from roomside.audio.enums import Earcon
from roomside.audio.interfaces import OUTPUT_SAMPLE_RATE, Pcm
from roomside.audio.output import earcons
from roomside.audio.transports.channel_probe import find_input_channel
from roomside.audio.transports.settings import AudioSettings
from roomside.daemon.config.schema import Config
from roomside.daemon.doctor.audio_probe import (
    MAX_ECHO_DELAY_SECONDS,
    SILENCE_DB,
    measure_ac_level_db,
    open_audio_probe,
)
from roomside.daemon.doctor.card_owners import list_card_owners
from roomside.daemon.doctor.findings import Finding, Verdict

MAX_NOISE_FLOOR_DB = -30.0
CLIPPING_AMPLITUDE = 32_700
MAX_CLIPPED_FRACTION = 0.001
MIN_ERLE_DB = 10.0


def check_audio(settings: AudioSettings) -> Iterator[Finding]:
    device_findings = list(_check_devices(settings))
    yield from device_findings
    if any(finding.verdict is Verdict.FAILED for finding in device_findings):
        return
    try:
        idle_capture, playback_capture, echo_stats = asyncio.run(_measure_audio(settings))
    except DeviceError as error:
        yield Finding("level", Verdict.FAILED, str(error), get_device_fix())
        return
    yield evaluate_level(idle_capture, playback_capture)
    yield evaluate_echo(echo_stats, settings)
    if echo_stats.delay_ms is None:
        yield from _check_input_channels(settings)


def _check_input_channels(settings: AudioSettings) -> Iterator[Finding]:
    """Search the microphone's other channels for the test signal."""
    with suppress(DeviceError):  # The other findings report a device fault.
        if select_device(list_devices(), settings.input, "microphone").input_channel_count < 2:
            return
        signal = create_test_signal(settings.volume)
        duration_seconds = len(signal) / OUTPUT_SAMPLE_RATE + MAX_ECHO_DELAY_SECONDS
        channel = asyncio.run(find_input_channel(settings, duration_seconds, signal))
        if channel and channel != settings.input_channel:
            detail = f"the test signal is captured on input channel {channel}"
            yield Finding("input channel", Verdict.WARNING, detail, f"Set audio.input_channel = {channel}.")


def _check_devices(settings: AudioSettings) -> Iterator[Finding]:
    devices = list_devices()
    configured_names: dict[Role, str] = {"microphone": settings.input, "loudspeaker": settings.output}
    for role, name in configured_names.items():
        try:
            yield Finding(role, Verdict.OK, select_device(devices, name, role).name)
        except DeviceError as error:
            yield Finding(role, Verdict.FAILED, str(error), get_device_fix())


def get_device_fix() -> str:
    if owners := list_card_owners():
        return f"A card is held by {', '.join(owners)}. Stop that program, or share the card through dmix."
    return (
        "Plug it in, and name one of `roomside devices` in [audio]. On DietPi, turn sound on in"
        " dietpi-config. The user must be in the group audio."
    )


def create_test_signal(volume_percent: int) -> Pcm:
    return (np.tile(earcons.generate_earcon(Earcon.READY), 3) * (volume_percent / 100)).astype(np.int16)


async def _measure_audio(settings: AudioSettings) -> tuple[Pcm, Pcm, EchoStats]:
    async with open_audio_probe(settings) as probe:
        idle_capture = await probe.record_audio(1.0)
        playback_capture = await probe.play_audio(create_test_signal(settings.volume))
    return idle_capture, playback_capture, probe.measure_echo()


def evaluate_level(idle_capture: Pcm, playback_capture: Pcm) -> Finding:
    """Evaluate the audio captured without playback and during playback."""
    idle_db, playback_db = measure_ac_level_db(idle_capture), measure_ac_level_db(playback_capture)
    values = {"room_db": round(idle_db, 1), "playing_db": round(playback_db, 1)}
    detail = f"{idle_db:.0f} dBFS idle, {playback_db:.0f} dBFS during playback"
    if max(idle_db, playback_db) == SILENCE_DB:
        fix = "Check its mute switch, and raise its capture level with alsamixer."
        return Finding("level", Verdict.FAILED, "the microphone delivers only zeros", fix, values)
    if np.mean(np.abs(playback_capture.astype(np.int32)) >= CLIPPING_AMPLITUDE) > MAX_CLIPPED_FRACTION:
        fix = "Lower the capture or playback level with alsamixer: clipped echo cannot be cancelled."
        return Finding("level", Verdict.WARNING, f"{detail}, and it clips", fix, values)
    if idle_db > MAX_NOISE_FLOOR_DB:
        fix = "If the room was quiet, lower the capture level or turn Auto Gain off in alsamixer."
        return Finding("level", Verdict.WARNING, f"{detail}: the noise floor is high", fix, values)
    return Finding("level", Verdict.OK, detail, values=values)


def evaluate_echo(stats: EchoStats, settings: AudioSettings) -> Finding:
    values = {"delay_ms": stats.delay_ms, "cancelled_db": stats.erle_db}
    if stats.delay_ms is None:
        detail = "the microphone captures no echo of the loudspeaker"
        if not settings.echo_cancellation:
            return Finding("echo", Verdict.OK, detail, values=values)
        fix = "That is right for a headset or speakerphone. If no chime was audible, check alsamixer."
        return Finding("echo", Verdict.WARNING, detail, fix, values)
    detail = f"delay {stats.delay_ms:.0f} ms"
    if not settings.echo_cancellation:
        fix = "Set audio.echo_cancellation = true, or Roomside will interrupt itself."
        return Finding("echo", Verdict.FAILED, f"{detail}, and not cancelled", fix, values)
    if stats.erle_db is not None:
        detail += f", ERLE {stats.erle_db:.0f} dB"
    if stats.cancellation_failed or (stats.erle_db is not None and stats.erle_db < MIN_ERLE_DB):
        fix = "Measure in a quiet room. Lower the volume, move the two apart, and turn Auto Gain off."
        return Finding("echo", Verdict.WARNING, f"{detail}: barge-in may not work", fix, values)
    return Finding("echo", Verdict.OK, detail, values=values)


def is_room_healthy(room_name: str, daemon_status: dict[str, Any]) -> bool:
    checks = daemon_status["health"]["checks"]
    return any(check["name"] == f"room {room_name}" and check["ok"] for check in checks)


def report_daemon_audio(config: Config, daemon_status: dict[str, Any]) -> Iterator[Finding]:
    """Yield the audio findings from a running daemon's `/status`, without opening the device."""
    yield Finding("microphone", Verdict.OK, f"{config.audio.input}, in use by the daemon")
    yield Finding("loudspeaker", Verdict.OK, f"{config.audio.output}, in use by the daemon")
    room = next(room for room in daemon_status["rooms"] if room["name"] == config.name)
    if room["muted"]:
        yield Finding("level", Verdict.WARNING, "the microphone is muted", "Run `roomside unmute`.")
    else:
        level_db = round(room["level_db"], 1)
        yield Finding("level", Verdict.OK, f"{level_db:.0f} dBFS now", values={"room_db": level_db})
    if (echo := room["echo"]) and echo["delay_ms"] is not None:
        stats = EchoStats(echo["delay_ms"], erle_db=echo["cancelled_db"], cancellation_failed=echo["unruly"])
        yield evaluate_echo(stats, config.audio)
    else:
        fix = "To measure it, run `roomside say Hello` or stop the daemon, and then run this again."
        yield Finding("echo", Verdict.SKIPPED, "the daemon holds the card, and has measured no echo yet", fix)
