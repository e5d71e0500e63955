"""A microphone and a loudspeaker that are reopened after any fault."""

import math
import threading
import time
from array import array
from collections.abc import Callable
from functools import cache

from roomside.audio.device.channels import InputChannel, has_signal
from roomside.audio.device.discovery import BLOCK_SECONDS, PortAudioSession, Role, probe_device_presence
from roomside.audio.device.stream import STALL_TIMEOUT_SECONDS, DeviceStream

POLL_INTERVAL_SECONDS = 0.5
DEAD_MICROPHONE_TIMEOUT_SECONDS = 30
MAX_BACKOFF_SECONDS = 60.0


@cache
def _create_keepalive_tone(frame_count: int) -> tuple[bytes, ...]:
    """Return two blocks that form one inaudible cycle of 25 Hz at -66 dBFS.

    It replaces digital silence, on which some USB speakerphones suspend and then drop the next onset.
    """
    return tuple(
        array("h", (round(peak * math.sin(math.pi * i / frame_count)) for i in range(frame_count))).tobytes()
        for peak in (16, -16)
    )


class DuplexAudioDevice:
    """Calls `on_capture(pcm, sample_rate)` every 32 ms and `on_render(frame_count, sample_rate)` every 20 ms.

    Each runs on its own thread. Audio is 16-bit mono, and `on_render` returns None for silence. The sample
    rates are `preferred_rates` (capture, render) where those are native, and can change after replugging.
    """

    def __init__(
        self,
        microphone: str,
        loudspeaker: str,
        on_capture: Callable[[bytes, int], None],
        on_render: Callable[[int, int], bytes | None],
        preferred_rates: tuple[int, int],
        input_channel: InputChannel = "auto",
    ) -> None:
        self._on_capture, self._on_render = on_capture, on_render
        self._microphone = DeviceStream(
            "microphone", microphone, preferred_rates[0], self._process_input, input_channel
        )
        self._loudspeaker = DeviceStream("loudspeaker", loudspeaker, preferred_rates[1], self._process_output)
        self._streams = (self._microphone, self._loudspeaker)
        self._dead_block_count = 0
        self._last_playback_at = 0.0
        self._keepalive_phase = self._last_sample = 0
        self._fingerprints: dict[Role, tuple[int, ...]] = {}
        self._started_at = math.inf
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._supervise_streams, name="sound-card", daemon=True)

    def start(self) -> None:
        self._started_at = time.monotonic()
        self._thread.start()

    def close(self) -> None:
        """Block until the streams close, or abandon a hung driver after STALL_TIMEOUT_SECONDS."""
        self._closing.set()
        self._thread.join(STALL_TIMEOUT_SECONDS)

    @property
    def is_initialized(self) -> bool:
        """The microphone has delivered its first block or has failed."""
        return bool(self._microphone.last_callback_at or self._microphone.fault or self._is_hung)

    @property
    def _is_hung(self) -> bool:
        has_responded = self._microphone.last_callback_at or self._microphone.fault
        return not has_responded and time.monotonic() - self._started_at > 2 * STALL_TIMEOUT_SECONDS

    @property
    def has_loudspeaker(self) -> bool:
        """The loudspeaker is open, or is being opened with no known fault."""
        return self._loudspeaker.is_open or not (self._loudspeaker.fault or self._is_hung)

    @property
    def input_channel_count(self) -> int:
        """The channels that are open, which `on_capture` receives interleaved if `input_channel` is `all`."""
        return self._microphone.channel_count

    @property
    def output_sample_rate(self) -> int:
        return self._loudspeaker.sample_rate

    def get_health_issue(self) -> tuple[str, str] | None:
        if faults := {stream.role: fault for stream in self._streams if (fault := stream.fault)}:
            keys = " and ".join("input" if role == "microphone" else "output" for role in faults)
            return (
                "; ".join(faults.values()),
                f"Plug it in, or name another {keys}; it is retried. The user must be in the group audio.",
            )
        if self._is_hung:
            return (
                "the sound system does not answer, so there is no microphone or loudspeaker",
                "Restart the sound server, or plug the card in again.",
            )
        if self._dead_block_count * BLOCK_SECONDS["microphone"] >= DEAD_MICROPHONE_TIMEOUT_SECONDS:
            return (
                f"the microphone {self._microphone.name!r} delivers only zeros",
                "Check its mute switch and the input channel, and raise its capture level with alsamixer.",
            )
        return None

    def _process_input(self, pcm: bytes, _frame_count: int) -> None:
        self._dead_block_count = 0 if has_signal(memoryview(pcm).cast("h")) else self._dead_block_count + 1
        self._on_capture(pcm, self._microphone.sample_rate)

    def _process_output(self, _pcm: None, frame_count: int) -> bytes:
        if pcm := self._on_render(frame_count, self._loudspeaker.sample_rate):
            self._last_playback_at = self._loudspeaker.last_callback_at
            self._last_sample = array("h", pcm[-2:])[0]
            return pcm
        if last_sample := self._last_sample:  # Playback was cut off, and a step to zero would click.
            self._last_sample, step_count = 0, frame_count // 4
            ramp = array("h", (last_sample * step // step_count for step in range(step_count, 0, -1)))
            return ramp.tobytes().ljust(2 * frame_count, b"\0")
        self._keepalive_phase ^= 1
        return _create_keepalive_tone(frame_count)[self._keepalive_phase]

    def _supervise_streams(self) -> None:
        backoff_seconds = 0.0
        use_plughw = any(stream.name.startswith("plughw:") for stream in self._streams)
        while not self._closing.is_set():
            try:
                with PortAudioSession(use_plughw=use_plughw) as session:
                    try:
                        # Open both before starting either. Beside a running stream, PortAudio occasionally
                        # accepts a sample rate that the card lacks, and audio runs at the wrong speed.
                        for stream in reversed(self._streams):
                            stream.open_device(session)
                        for stream in reversed(self._streams):
                            stream.start()
                        backoff_seconds = self._wait_until_rescan(backoff_seconds)
                    finally:
                        for stream in self._streams:
                            stream.stop()
            except Exception as error:  # Nothing restarts this thread.
                for stream in self._streams:
                    stream.set_fault(f"the {stream.role} is not usable: {error}")
                self._closing.wait(STALL_TIMEOUT_SECONDS)

    def _wait_until_rescan(self, backoff_seconds: float) -> float:
        """Monitor the streams until a rescan is due, and return the next `backoff_seconds`.

        A rescan interrupts the working stream, so it waits for a pause in playback and backs off
        exponentially until a device is plugged in.
        """
        started_at = time.monotonic()
        self._fingerprints = self._fingerprints or self._probe_missing_devices()
        while not self._closing.wait(POLL_INTERVAL_SECONDS):
            for stream in self._streams:
                stream.update_fault()
            if not any(stream.fault for stream in self._streams):
                backoff_seconds, self._fingerprints = 0.0, {}
                continue
            now, missing = time.monotonic(), self._probe_missing_devices()
            if any(self._fingerprints.get(role, value) != value for role, value in missing.items()):
                backoff_seconds = 0.0
            self._fingerprints = missing
            is_playback_idle = now - self._last_playback_at > POLL_INTERVAL_SECONDS
            if missing and now - started_at >= backoff_seconds and is_playback_idle:
                break
        return min(max(2 * backoff_seconds, 1.0), MAX_BACKOFF_SECONDS)

    def _probe_missing_devices(self) -> dict[Role, tuple[int, ...]]:
        return {
            stream.role: probe_device_presence(stream.name, stream.role)
            for stream in self._streams
            if not stream.is_open
        }
