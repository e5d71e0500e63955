"""Listing, selecting and opening ALSA devices through PyAudio."""

import ctypes
import os
import re
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import pyaudio

from roomside.audio.device import alsa

Role = Literal["microphone", "loudspeaker"]
StreamCallback = Callable[[bytes | None, int, Any, int], tuple[bytes | None, int]]

BLOCK_SECONDS: dict[Role, float] = {"microphone": 0.032, "loudspeaker": 0.02}
"""The capture block equals the VAD's block, so a shorter one would only add callbacks."""
COMMON_SAMPLE_RATES = (48_000, 44_100, 32_000, 16_000, 96_000, 22_050, 8_000)

_BUFFER_SECONDS: dict[Role, float] = {"microphone": 0.3, "loudspeaker": 0.04}
"""How late a callback may run before an xrun. It adds latency to playback, but not to capture."""
_MAX_PERIOD_COUNT = 16
_HW_NAME_PATTERN = re.compile(r"(?:plug)?hw:(?:CARD=)?([\w-]+)(?:,(?:DEV=)?(\d+))?")
_ADDRESS_SUFFIX_PATTERN = re.compile(r" \(((?:plug)?hw:(\d+),(\d+))\)$")

_portaudio = ctypes.CDLL("libportaudio.so.2")
_lock = threading.RLock()


class _PaDeviceInfo(ctypes.Structure):
    """The leading fields of PortAudio's struct. PyAudio reads a stream's latency only from here."""

    _fields_ = (
        ("version", ctypes.c_int),
        ("name", ctypes.c_char_p),
        ("host_api", ctypes.c_int),
        ("channels", ctypes.c_int * 2),
        ("input_latency", ctypes.c_double),
        ("output_latency", ctypes.c_double),
    )


_portaudio.Pa_GetDeviceInfo.restype = ctypes.POINTER(_PaDeviceInfo)


class DeviceError(Exception):
    """A device is absent or fails to open. The message names the cause."""


@dataclass(frozen=True)
class Device:
    index: int
    name: str
    """PortAudio's name, such as `USB PnP Sound Device: Audio (hw:1,0)`."""
    input_channel_count: int
    output_channel_count: int
    default_sample_rate: int
    card_id: str | None = None
    """ALSA's id of the card. Set only if another card has the same name."""

    @property
    def address(self) -> tuple[int, int] | None:
        """The card index and device index; None for a PCM from the ALSA config."""
        match = _ADDRESS_SUFFIX_PATTERN.search(self.name)
        return (int(match[2]), int(match[3])) if match else None

    @property
    def pcm_name(self) -> str:
        """The name that PortAudio passes to ALSA."""
        match = _ADDRESS_SUFFIX_PATTERN.search(self.name)
        return match[1] if match else self.name

    @property
    def is_raw(self) -> bool:
        """No ALSA plugin converts the channels or the format."""
        return self.pcm_name.startswith("hw:")

    @property
    def config_name(self) -> str:
        """A name that selects this device and omits the card index, which changes on replugging."""
        if self.card_id and self.address:
            return f"hw:CARD={self.card_id},DEV={self.address[1]}"
        return _ADDRESS_SUFFIX_PATTERN.sub("", self.name)

    def supports_role(self, role: Role) -> bool:
        return (self.input_channel_count if role == "microphone" else self.output_channel_count) > 0


class PortAudioSession:
    """The devices present at construction. PortAudio rescans only after every session has been closed."""

    def __init__(self, *, use_plughw: bool = False) -> None:
        """With `use_plughw`, every card is opened through ALSA's `plug` conversion layer."""
        alsa.suppress_native_stderr()
        with _lock:
            if use_plughw:
                os.putenv("PA_ALSA_PLUGHW", "1")
            try:
                self._pyaudio = pyaudio.PyAudio()
            finally:
                if use_plughw:
                    os.unsetenv("PA_ALSA_PLUGHW")
        infos = map(self._pyaudio.get_device_info_by_index, range(self._pyaudio.get_device_count()))
        devices = [
            Device(
                index,
                str(info["name"]),
                int(info["maxInputChannels"]),
                int(info["maxOutputChannels"]),
                int(info["defaultSampleRate"]),
            )
            for index, info in enumerate(infos)
        ]
        names = [device.config_name for device in devices]
        self.devices = [
            replace(device, card_id=alsa.get_card_id(device.address[0]))
            if device.address and names.count(device.config_name) > 1
            else device
            for device in devices
        ]

    def open_stream(
        self, device: Device, role: Role, preferred_rate: int, channel_count: int, callback: StreamCallback
    ) -> tuple["pyaudio.Stream", int]:
        """Return a stopped 16-bit stream and its sample rate, which is `preferred_rate` if that is native.

        ALSA's built-in rate converter has no anti-aliasing filter, so native rates are tried first.
        """
        is_capture = role == "microphone"
        direction: dict[str, Any] = (
            {"input": True, "input_device_index": device.index}
            if is_capture
            else {"output": True, "output_device_index": device.index}
        )
        sample_rates = [preferred_rate, *COMMON_SAMPLE_RATES, device.default_sample_rate]
        with _lock:
            info = _portaudio.Pa_GetDeviceInfo(device.index).contents
            info.input_latency = _BUFFER_SECONDS["microphone"]
            info.output_latency = _BUFFER_SECONDS["loudspeaker"]
            _portaudio.PaAlsa_SetNumPeriods(_MAX_PERIOD_COUNT)
            native_rates = alsa.filter_native_rates(device.pcm_name, sample_rates, is_capture=is_capture)
            for sample_rate in dict.fromkeys(native_rates + sample_rates):
                try:
                    stream = self._pyaudio.open(
                        sample_rate,
                        channel_count,
                        pyaudio.paInt16,
                        frames_per_buffer=int(sample_rate * BLOCK_SECONDS[role]),
                        stream_callback=callback,
                        start=False,
                        **direction,
                    )
                except OSError as error:
                    cause = error.strerror
                else:
                    return stream, sample_rate
        raise DeviceError(f"the {role} {device.name!r} will not open: {cause}")

    def close(self) -> None:
        """Close the session and all of its streams."""
        with _lock:
            self._pyaudio.terminate()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def list_devices() -> list[Device]:
    """Return the devices that can be opened. A raw `hw` card is omitted while a program has it open."""
    with PortAudioSession() as session:
        return session.devices


def select_device(devices: Sequence[Device], name: str, role: Role) -> Device:
    """Return the device called `name`, or else the first device of the only card whose name contains it."""
    candidates = [device for device in devices if device.supports_role(role)]
    matches = [device for device in candidates if name in (device.name, device.config_name)]
    if not matches and (hw_name := _HW_NAME_PATTERN.fullmatch(name)):
        address = (alsa.get_card_index(hw_name[1]), int(hw_name[2] or 0))
        matches = [device for device in candidates if device.address == address]
    elif not matches and name != "default":  # "default" is a substring of "sysdefault".
        matches = [device for device in candidates if name.casefold() in device.name.casefold()]
    if not matches:
        available = ", ".join(repr(device.config_name) for device in candidates) or "none"
        raise DeviceError(f"no {role} named {name!r} is present and free; found: {available}")
    if len({device.address[0] if device.address else device.name for device in matches}) > 1:
        alternatives = ", ".join(repr(device.config_name) for device in matches)
        raise DeviceError(f"{name!r} matches more than one {role}; use one of {alternatives}")
    return matches[0]


def probe_device_presence(name: str, role: Role) -> tuple[int, ...]:
    """Return a fingerprint that changes when `name` may have reappeared. Open streams are not disturbed."""
    with _lock:
        return (*alsa.list_card_indices(), alsa.probe_pcm(name, is_capture=role == "microphone"))
