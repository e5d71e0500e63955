"""The satellite protocol: binary WebSocket messages, each starting with a type byte.

Integers are little-endian and audio is 16-bit mono. The host gives each 20 ms block a sequence number. The
satellite reports the numbers it has played together with its capture audio, so the host can rebuild a
sample-exact AEC reference regardless of network jitter.
"""

import struct
from dataclasses import dataclass

PROTOCOL_VERSION = 1
PATH = f"/satellite/v{PROTOCOL_VERSION}"
DEFAULT_PORT = 8485

REFUSED_CLOSE_CODE = 1008
"""The host refuses this satellite. The close reason gives the cause."""

SILENCE_SEQUENCE_NUMBER = 0
"""Reported for a block period in which no host audio was played."""

BLOCK_SECONDS = 0.02
SAMPLE_RATES = range(8_000, 192_001)
MAX_UPLINK_BYTES = 32_768
MAX_DOWNLINK_BYTES = 2_000_000
MAX_REPORTED_BLOCKS = 100
PING_INTERVAL_SECONDS = 2.0
PING_TIMEOUT_SECONDS = 6.0


class ProtocolError(ValueError):
    pass


@dataclass(frozen=True)
class Status:
    """From a satellite: its first message, repeated whenever a field changes."""

    output_rate: int
    """0 while there is no loudspeaker."""
    health_issue: tuple[str, str] | None


@dataclass(frozen=True)
class Report:
    """From a satellite: the blocks played since its last report, and its capture audio."""

    sequence_numbers: tuple[int, ...]
    sample_rate: int
    pcm: bytes


@dataclass(frozen=True)
class Listen:
    """From the host. A satellite sends capture audio only while this is enabled."""

    enabled: bool


@dataclass(frozen=True)
class Blocks:
    """From the host: consecutively numbered 20 ms blocks at the satellite's output rate."""

    first_sequence_number: int
    block_count: int
    pcm: bytes


@dataclass(frozen=True)
class Discard:
    """From the host: clear the jitter buffer."""


@dataclass(frozen=True)
class Notice:
    """From the host: the audio to play after losing the connection."""

    sample_rate: int
    pcm: bytes


Message = Status | Report | Listen | Blocks | Discard | Notice

_HEADER = struct.Struct("<cI")
_COUNTED_HEADER = struct.Struct("<cIH")


def encode(message: Message) -> bytes:
    match message:
        case Report(numbers, sample_rate, pcm):
            header = _COUNTED_HEADER.pack(b"R", sample_rate, len(numbers))
            return header + struct.pack(f"<{len(numbers)}I", *numbers) + pcm
        case Blocks(first_number, block_count, pcm):
            return _COUNTED_HEADER.pack(b"B", first_number, block_count) + pcm
        case Status(sample_rate, health_issue):
            return _HEADER.pack(b"S", sample_rate) + "\0".join(health_issue or ()).encode(errors="replace")
        case Notice(sample_rate, pcm):
            return _HEADER.pack(b"N", sample_rate) + pcm
        case Listen(enabled):
            return _HEADER.pack(b"L", enabled)
        case Discard():
            return _HEADER.pack(b"D", 0)


def decode(data: bytes | str) -> Message:
    if isinstance(data, str):
        raise ProtocolError("the message is text, not binary")
    try:
        message_type, value = _HEADER.unpack_from(data)
        payload = data[_HEADER.size :]
        match message_type:
            case b"R":
                count = _COUNTED_HEADER.unpack_from(data)[2]
                if count > MAX_REPORTED_BLOCKS:
                    raise ProtocolError(f"a report lists {count} blocks, more than {MAX_REPORTED_BLOCKS}")
                numbers = struct.unpack_from(f"<{count}I", data, _COUNTED_HEADER.size)
                pcm = data[_COUNTED_HEADER.size + 4 * count :]
                return Report(numbers, _validate_sample_rate(value), _validate_pcm(pcm))
            case b"B":
                count = _COUNTED_HEADER.unpack_from(data)[2]
                return Blocks(value, count, _validate_pcm(data[_COUNTED_HEADER.size :]))
            case b"S":
                cause, _, fix = payload.decode(errors="replace").partition("\0")
                return Status(value and _validate_sample_rate(value), (cause, fix) if cause else None)
            case b"N":
                return Notice(_validate_sample_rate(value), _validate_pcm(payload))
            case b"L":
                return Listen(bool(value))
            case b"D":
                return Discard()
    except struct.error:
        raise ProtocolError(f"the message is truncated at {len(data)} bytes") from None
    raise ProtocolError(f"unknown message type {message_type!r}")


def _validate_sample_rate(sample_rate: int) -> int:
    if sample_rate not in SAMPLE_RATES:
        raise ProtocolError(
            f"the sample rate must be {SAMPLE_RATES[0]} to {SAMPLE_RATES[-1]} Hz, got {sample_rate} Hz"
        )
    return sample_rate


def _validate_pcm(data: bytes) -> bytes:
    if len(data) % 2:
        raise ProtocolError(f"16-bit audio has an odd length of {len(data)} bytes")
    return data
