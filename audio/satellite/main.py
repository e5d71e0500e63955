"""The `roomside-satellite` command."""

import argparse
import asyncio
import logging
import os
import signal
import sys
from contextlib import suppress
from functools import partial
from typing import Literal
from urllib.parse import urlsplit

from roomside.audio.satellite.protocol import DEFAULT_PORT

EXIT_BAD_CONFIG = 78
"""The unit does not restart after this status."""


class _Formatter(logging.Formatter):
    """Formats a record's message and its `extra` values, on one line."""

    _STANDARD_ATTRIBUTES = frozenset(vars(logging.makeLogRecord({}))) | {"message"}

    def formatMessage(self, record: logging.LogRecord) -> str:
        extra = (
            f"{key}={value!r}" for key, value in vars(record).items() if key not in self._STANDARD_ATTRIBUTES
        )
        return " ".join((record.message, *extra))


def parse_host(text: str) -> tuple[str, int]:
    """Parse `name`, `name:port`, `address` or `[IPv6 address]:port`."""
    try:
        parts = urlsplit(f"//{text}")
        if parts.hostname and parts.netloc == text and "@" not in text and parts.port != 0:
            return parts.hostname.encode("idna").decode(), parts.port or DEFAULT_PORT
    except ValueError:
        pass
    raise ValueError(f"the host must be a Tailscale name or address, with an optional :port, not {text!r}")


def parse_input_channel(text: str) -> int | Literal["auto"]:
    if text == "auto":
        return "auto"
    if not (text.isdecimal() and int(text) > 0):
        raise ValueError(f'the input channel must be "auto" or a number from 1, not {text!r}')
    return int(text)


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="roomside-satellite",
        description="Lend this board's microphone and loudspeaker to a Roomside on the tailnet. "
        "Unless the room is muted, all that the microphone hears goes to that host.",
    )
    parser.add_argument(
        "host",
        nargs="?",
        default=os.environ.get("ROOMSIDE_HOST"),
        help=f"its Tailscale name or address, and :port if that is not {DEFAULT_PORT} [ROOMSIDE_HOST]",
    )
    for direction, role in (("input", "microphone"), ("output", "loudspeaker")):
        variable = f"ROOMSIDE_{direction.upper()}"
        parser.add_argument(
            f"--{direction}",
            default=os.environ.get(variable) or "default",
            metavar="NAME",
            help=f"the {role}, if not ALSA's default [{variable}]",
        )
    parser.add_argument(
        "--input-channel",
        default=os.environ.get("ROOMSIDE_INPUT_CHANNEL") or "auto",
        metavar="N",
        help="the microphone's channel from 1, if not the first with a signal [ROOMSIDE_INPUT_CHANNEL]",
    )
    parser.add_argument("--devices", action="store_true", help="list the sound devices and exit")
    return parser.parse_args()


def _print_devices() -> None:
    from roomside.audio.device.discovery import list_devices

    devices = list_devices()
    for device in devices:
        input_label = "input" if device.input_channel_count else ""
        output_label = "output" if device.output_channel_count else ""
        print(f"{input_label:6}{output_label:8}{device.config_name}")
    if not devices:
        print("No sound device is present and free.")


async def _run(
    host: str, port: int, microphone: str, loudspeaker: str, input_channel: int | Literal["auto"]
) -> None:
    from roomside.audio.device.duplex_stream import DuplexAudioDevice
    from roomside.audio.satellite.client import SatelliteClient

    create_device = partial(DuplexAudioDevice, microphone, loudspeaker, input_channel=input_channel)
    task = asyncio.create_task(SatelliteClient(host, port, create_device).run())
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(signal_number, task.cancel)
    with suppress(asyncio.CancelledError):
        await task


def main() -> int:
    arguments = _parse_arguments()
    if arguments.devices:
        _print_devices()
        return 0
    try:
        if not arguments.host:
            raise ValueError("name the host, as an argument or in ROOMSIDE_HOST")
        host, port = parse_host(arguments.host)
        input_channel = parse_input_channel(arguments.input_channel)
    except ValueError as error:
        print(f"roomside-satellite: {error}", file=sys.stderr)
        return EXIT_BAD_CONFIG
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    asyncio.run(_run(host, port, arguments.input, arguments.output, input_channel))
    return 0
