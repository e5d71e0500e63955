"""Selects and tests the microphone and the loudspeaker."""

import asyncio
from collections.abc import Collection, Sequence

import typer

from roomside.audio.device.discovery import DeviceError, Role, list_devices, select_device
from roomside.audio.enums import Earcon
from roomside.audio.output import earcons
from roomside.audio.transports.channel_probe import find_input_channel
from roomside.audio.transports.settings import AudioSettings
from roomside.daemon.doctor.audio_probe import measure_ac_level_db, open_audio_probe
from roomside.daemon.setup.draft import ConfigDraft, SetupError, SetupOptions
from roomside.daemon.setup.prompts import print_line, prompt_for_choice

METER_DURATION_SECONDS = 4.0
METER_INTERVAL_SECONDS = 0.1
METER_FLOOR_DB = -70
METER_WIDTH_CHARS = 40
MIN_SPEECH_RANGE_DB = 6.0
"""The minimum difference between the loudest and the quietest meter reading while someone speaks."""

_KEYS_BY_ROLE: dict[Role, str] = {"microphone": "input", "loudspeaker": "output"}


def configure_audio(draft: ConfigDraft, options: SetupOptions) -> None:
    if not options.is_interactive:
        try:
            _select_devices(draft, prompted_roles=())
        except DeviceError as error:
            raise SetupError(f"{error}. Pass --no-check to write the config anyway") from None
        return
    given_names = {"microphone": options.microphone, "loudspeaker": options.loudspeaker}
    prompted_roles = [role for role in _KEYS_BY_ROLE if given_names[role] is None]
    while True:
        try:
            _select_devices(draft, prompted_roles)
            levels_db = asyncio.run(_run_audio_test(draft.config.audio))
            if is_meter_flat(levels_db) and _select_input_channel(draft):
                levels_db = asyncio.run(_run_audio_test(draft.config.audio))
            if confirm_audio_test(levels_db):
                return
            print_line("A card's levels are set with alsamixer.")
        except DeviceError as error:
            print_line(f"No sound: {error}")
        if not typer.confirm("Choose again?", default=True):
            return
        prompted_roles = list(_KEYS_BY_ROLE)


def is_meter_flat(levels_db: Sequence[float]) -> bool:
    return max(levels_db) - min(levels_db) < MIN_SPEECH_RANGE_DB or max(levels_db) < METER_FLOOR_DB


def _select_input_channel(draft: ConfigDraft) -> bool:
    """Search the microphone's other channels for speech, and return whether one was selected."""
    settings = draft.config.audio
    if select_device(list_devices(), settings.input, "microphone").input_channel_count < 2:
        return False
    print_line("The meter did not move. Keep talking while the other input channels are tested.")
    if channel := asyncio.run(find_input_channel(settings, METER_DURATION_SECONDS)):
        print_line(f"Speech is on input channel {channel}.")
        draft.set_values("audio", input_channel=channel)
    return channel is not None


def confirm_audio_test(levels_db: Sequence[float]) -> bool:
    """Ask whether the test worked. After a flat meter, the default answer is no."""
    if is_meter_flat(levels_db):
        print_line(f"The microphone picked up no speech: its level stayed near {max(levels_db):.0f} dB.")
        return typer.confirm("Use these devices anyway?", default=False)
    return typer.confirm("Did the meter follow your voice, and did you hear a chime?", default=True)


def _select_devices(draft: ConfigDraft, prompted_roles: Collection[Role]) -> None:
    devices = list_devices()
    for role, key in _KEYS_BY_ROLE.items():
        name = getattr(draft.config.audio, key)
        names = [device.config_name for device in devices if device.supports_role(role)]
        if names and role in prompted_roles:
            name = names[
                prompt_for_choice(f"Which {role}?", names, names.index(name) if name in names else 0)
            ]
            draft.set_values("audio", **{key: name})
        select_device(devices, name, role)


async def _run_audio_test(settings: AudioSettings) -> list[float]:
    """Show a level meter, play an earcon, and return the meter's readings."""
    levels_db = []
    async with open_audio_probe(settings) as probe:
        print_line("Say something from where you would usually speak.")
        await probe.record_audio(METER_INTERVAL_SECONDS)  # A device that has just opened may deliver zeros.
        for _ in range(round(METER_DURATION_SECONDS / METER_INTERVAL_SECONDS)):
            levels_db.append(
                level_db := measure_ac_level_db(await probe.record_audio(METER_INTERVAL_SECONDS))
            )
            bar = "#" * round((1 - level_db / METER_FLOOR_DB) * METER_WIDTH_CHARS)
            typer.echo(f"\r  [{bar:<{METER_WIDTH_CHARS}}] {level_db:4.0f} dB", nl=False)
        typer.echo("\nPlaying a chime.")
        await probe.play_audio(earcons.generate_earcon(Earcon.READY))
    return levels_db
