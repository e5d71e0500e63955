"""One direction of a sound card: a PortAudio callback stream and its fault state."""

import ctypes
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pyaudio

from roomside.audio.device.channels import ChannelSelector, InputChannel
from roomside.audio.device.discovery import DeviceError, PortAudioSession, Role, select_device

log = logging.getLogger(__name__)

STALL_TIMEOUT_SECONDS = 3.0
"""A stream can stop without an error, so one with no callback for this long is reopened."""


class _CallbackThreadState:
    """Retains the Python thread state of a callback's thread.

    PyAudio otherwise creates and frees one for each call, which costs more than the rest of an idle callback.
    If the thread dies with its device, a few kilobytes leak.
    """

    def __init__(self) -> None:
        self._should_retain = True
        self._gil_state: int | None = None

    def update(self) -> None:
        """Call from each callback."""
        if self._should_retain and self._gil_state is None:
            self._gil_state = ctypes.pythonapi.PyGILState_Ensure()
        elif not self._should_retain and self._gil_state is not None:
            ctypes.pythonapi.PyGILState_Release(self._gil_state)
            self._gil_state = None

    def request_release(self) -> None:
        """Wait up to 0.2 s for the next callback to release the state."""
        self._should_retain = False
        for _ in range(20):
            if self._gil_state is not None:
                time.sleep(0.01)


class DeviceStream:
    """Calls `process_block(pcm, frame_count)` on PortAudio's thread. `pcm` is None for a loudspeaker."""

    def __init__(
        self,
        role: Role,
        name: str,
        sample_rate: int,
        process_block: Callable[[Any, int], bytes | None],
        input_channel: InputChannel = "auto",
    ) -> None:
        self.role, self.name = role, name
        self.sample_rate = self._preferred_rate = sample_rate
        self.fault: str | None = None
        self.last_callback_at = 0.0
        self._stream: pyaudio.Stream | None = None
        self._process_block = process_block
        self._input_channel = input_channel
        self._selector: ChannelSelector | None = None
        self._started_at = 0.0
        self._has_logged_exception = False
        self._thread_state = _CallbackThreadState()

    @property
    def is_open(self) -> bool:
        return self._stream is not None

    @property
    def channel_count(self) -> int:
        return self._selector.channel_count if self._selector else 1

    def open_device(self, session: PortAudioSession) -> None:
        self._thread_state = _CallbackThreadState()
        try:
            device = select_device(session.devices, self.name, self.role)
            if self.role == "microphone":
                self._selector = ChannelSelector(device, self._input_channel)
            self._stream, self.sample_rate = session.open_stream(
                device, self.role, self._preferred_rate, self.channel_count, self._handle_callback
            )
        except DeviceError as error:
            self.set_fault(str(error))

    def start(self) -> None:
        if not self._stream:
            return
        self._started_at = time.monotonic()
        try:
            self._stream.start_stream()
        except OSError as error:
            self.set_fault(f"the {self.role} {self.name!r} will not start: {error.strerror}")

    def _handle_callback(
        self, pcm: bytes | None, frame_count: int, _time_info: Any, _status_flags: int
    ) -> tuple[bytes | None, int]:
        self.last_callback_at = time.monotonic()
        self._thread_state.update()
        try:
            if pcm and self._selector:
                pcm = self._selector.extract_channel(pcm)
            return self._process_block(pcm, frame_count), pyaudio.paContinue
        except Exception:  # PyAudio would abort the stream and raise this in another thread.
            if not self._has_logged_exception:
                log.exception("An audio callback failed", extra={"role": self.role})
            self._has_logged_exception = True
            return bytes(2 * frame_count), pyaudio.paContinue

    def update_fault(self) -> None:
        """Set `fault` if the stream has stalled, and clear it once a reopened stream runs."""
        if not self._stream:
            return
        idle_seconds = time.monotonic() - max(self.last_callback_at, self._started_at)
        if idle_seconds > STALL_TIMEOUT_SECONDS or not self._stream.is_active():
            self.set_fault(f"the {self.role} {self.name!r} has stopped streaming audio")
        elif self.fault and self.last_callback_at > self._started_at:
            log.info("A sound device has recovered", extra={"role": self.role, "rate": self.sample_rate})
            self.fault = None

    def set_fault(self, fault: str) -> None:
        if fault != self.fault:
            log.warning("A sound device is unavailable", extra={"role": self.role, "cause": fault})
        self.fault = fault
        self._stream = None  # The session closes it. Stopping a stalled stream can block indefinitely.

    def stop(self) -> None:
        """Let the callback return: closing a running stream cancels its thread, even inside Python."""
        if self._stream:
            self._thread_state.request_release()
            with suppress(OSError):
                self._stream.stop_stream()
        self._stream = None
