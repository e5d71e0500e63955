"""`roomside setup`, `roomside doctor` and `roomside devices`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from roomside.daemon.cli.common import (
    EXIT_BAD_CONFIG,
    EXIT_USAGE,
    ConfigOption,
    GuardOption,
    JsonOption,
    TrustOption,
    exit_with_error,
    load_config_or_exit,
    sanitize_text,
)

app = typer.Typer()

DOCTOR_PARTS = (
    "config",
    "service",
    "sound",
    "speech",
    "letta",
    "memory",
    "tailscale",
    "phone",
    "clock",
    "disk",
)
MAX_TOKEN_CHARS = 10_000
_VERDICT_COLORS = {"ok": "green", "warning": "yellow", "failed": "red"}


@app.command("setup")
def set_up_device(
    url: Annotated[str | None, typer.Option("--url", metavar="URL", help="Use this Letta server.")] = None,
    token_file: Annotated[
        typer.FileText | None,
        typer.Option(
            "--token-file",
            metavar="FILE",
            encoding="utf-8-sig",
            help="Read Letta's password or API key from this file, or from standard input if it is -.",
        ),
    ] = None,
    agents: Annotated[
        list[str] | None,
        typer.Option(
            "--agent",
            metavar="NAME",
            help="Use the agent with this name or id. Repeat it for several: the first is the default.",
        ),
    ] = None,
    microphone: Annotated[
        str | None, typer.Option("--input", metavar="NAME", help="Use this microphone.")
    ] = None,
    loudspeaker: Annotated[
        str | None, typer.Option("--output", metavar="NAME", help="Use this loudspeaker.")
    ] = None,
    wake_word: Annotated[
        str | None,
        typer.Option(
            "--wake-word", metavar="WORD", help="Use this wake word, or none for an open microphone."
        ),
    ] = None,
    tools_to_trust: TrustOption = None,
    tools_to_guard: GuardOption = None,
    assume_yes: Annotated[bool, typer.Option("--yes", "-y", help="Ask nothing, and play nothing.")] = False,
    skip_checks: Annotated[
        bool, typer.Option("--no-check", help="Test neither the devices nor Letta.")
    ] = False,
    config_path: ConfigOption = None,
) -> None:
    """Choose the devices and agents, and write the config."""
    from roomside.bridge.agent import AgentError
    from roomside.daemon.config.schema import ConfigError
    from roomside.daemon.logs import setup_logging
    from roomside.daemon.setup.draft import SetupError, SetupOptions
    from roomside.daemon.setup.wizard import run_setup
    from roomside.daemon.systemctl import ServiceError

    setup_logging("critical")
    try:
        token = token_file.read(MAX_TOKEN_CHARS + 1) if token_file else None
        if token and len(token) > MAX_TOKEN_CHARS:
            raise SetupError(f"--token-file must have at most {MAX_TOKEN_CHARS:,} characters")
        options = SetupOptions(
            url=url,
            token=token and token.strip(),
            agents=agents or (),
            microphone=microphone,
            loudspeaker=loudspeaker,
            wake_word=wake_word,
            tools_to_trust=tools_to_trust or (),
            tools_to_guard=tools_to_guard or (),
            is_interactive=not assume_yes,
            run_checks=not skip_checks,
        )
        run_setup(config_path, options)
    except ConfigError as error:
        exit_with_error(str(error), EXIT_BAD_CONFIG)
    except (SetupError, ServiceError, AgentError, OSError, UnicodeError) as error:
        exit_with_error(str(error))
    except typer.Abort:
        exit_with_error("stopped; the config was not written. In a script, pass --yes.")


@app.command("doctor")
def run_doctor(
    parts: Annotated[
        list[str] | None,
        typer.Option(
            "--only",
            metavar=f"<{'|'.join(DOCTOR_PARTS)}>",
            help="Check only this part. Repeat it for several.",
        ),
    ] = None,
    recording_path: Annotated[
        Path | None,
        typer.Option(
            "--record",
            metavar="FILE",
            help="Record the microphone and the loudspeaker to FILE for roomside replay. Run no check.",
        ),
    ] = None,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check everything that Roomside needs.

    Each fault is shown with its fix. The sound check may play a chime.
    """
    if unknown_parts := [part for part in parts or () if part not in DOCTOR_PARTS]:
        exit_with_error(
            f"--only must be one of {', '.join(DOCTOR_PARTS)}, got {unknown_parts[0]!r}", EXIT_USAGE
        )

    from roomside.daemon.doctor.runner import run_checks
    from roomside.daemon.logs import escape_control_characters, redact_secrets, setup_logging

    setup_logging("critical")
    if recording_path:
        _record_room(config_path, recording_path)
        return
    findings = []
    for finding in run_checks(config_path, parts or DOCTOR_PARTS):
        findings.append(finding)
        if not as_json:
            verdict = typer.style(f"{finding.verdict:<8}", fg=_VERDICT_COLORS.get(finding.verdict))
            typer.echo(
                verdict + escape_control_characters(redact_secrets(f"{finding.name}: {finding.detail}"))
            )
            if finding.fix:
                typer.echo(sanitize_text(f"        {finding.fix}"))
    is_ok = all(finding.verdict != "failed" for finding in findings)
    if as_json:
        print(json.dumps({"ok": is_ok, "checks": [finding.to_json() for finding in findings]}, indent=2))
    raise typer.Exit(0 if is_ok else 1)


def _record_room(config_path: Path | None, recording_path: Path) -> None:
    from roomside.audio.device.discovery import DeviceError
    from roomside.audio.interfaces import SpeechError
    from roomside.audio.transports.audio_file import AudioFileError
    from roomside.daemon.doctor.audio import get_device_fix
    from roomside.daemon.doctor.recording import record_room

    config = load_config_or_exit(config_path)
    try:
        record_room(config, recording_path, notify=lambda message: typer.echo(message, err=True))
    except DeviceError as error:
        exit_with_error(f"{error}. {get_device_fix()}")
    except (AudioFileError, SpeechError, OSError) as error:
        exit_with_error(str(error))


@app.command("devices")
def print_devices(as_json: JsonOption = False) -> None:
    """List the microphones and loudspeakers.

    The config accepts the names that are shown.
    """
    from roomside.audio.device.discovery import list_devices
    from roomside.daemon.doctor.card_owners import list_card_owners

    rows = [
        {
            "setting": device.config_name,
            "index": device.index,
            "name": device.name,
            "inputs": device.input_channel_count,
            "outputs": device.output_channel_count,
            "rate": device.default_sample_rate,
        }
        for device in list_devices()
    ]
    if as_json:
        print(json.dumps(rows, indent=2))
    elif rows:
        print("Inputs  Outputs   Rate  Name")
        for row in rows:
            print(sanitize_text("{inputs:6}  {outputs:7}  {rate:5}  {setting}".format_map(row)))
    if owners := list_card_owners():
        typer.echo(
            sanitize_text(f"Cards in use are not listed; they are held by {', '.join(owners)}."), err=True
        )
    elif not rows and not as_json:
        exit_with_error("no sound devices. Plug a card in; on DietPi, turn sound on in dietpi-config.")
