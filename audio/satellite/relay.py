"""The satellite's jitter buffer and capture batching, between the device's threads and the connection."""

import math
import threading
import time
from array import array
from collections import deque
from collections.abc import Callable

from roomside.audio.satellite.protocol import (
    MAX_REPORTED_BLOCKS,
    SILENCE_SEQUENCE_NUMBER,
    Blocks,
    Discard,
    Listen,
    Message,
    Notice,
    ProtocolError,
    Report,
)

PREFILL_BLOCKS = 3
"""Playback starts once this many blocks are buffered, or after as many block periods."""
MAX_BUFFERED_BLOCKS = 100
CAPTURE_TIMEOUT_SECONDS = 0.5
CAPTURE_BLOCKS_PER_REPORT = 2
"""Sending a report costs more than all other work on a block."""


def create_disconnect_tones(sample_rate: int) -> bytes:
    """Return three falling tones, the fallback for a satellite that has received no Notice."""
    length = sample_rate // 4
    return array(
        "h",
        (
            round(8_000 * math.sin(math.pi * i / length) * math.sin(math.tau * hertz * i / sample_rate))
            for hertz in (660, 523, 392)
            for i in range(length)
        ),
    ).tobytes()


class AudioRelay:
    def __init__(self, send: Callable[[Report], object]) -> None:
        """`send` is called on the device's threads and must not block."""
        self._send = send
        self._lock = threading.Lock()
        self._is_capture_enabled = False
        self._last_capture_at = -math.inf
        self._jitter_buffer: deque[tuple[int, bytes]] = deque(maxlen=MAX_BUFFERED_BLOCKS)
        self._prefill_wait_blocks = 0
        self._played_numbers: deque[int] = deque(maxlen=MAX_REPORTED_BLOCKS)
        self._capture_blocks: list[bytes] = []
        self._capture_rate = 0
        self._notice: Notice | None = None
        self._local_audio = memoryview(b"")

    def handle_message(self, message: Message) -> None:
        with self._lock:
            match message:
                case Blocks(first_number, block_count, pcm):
                    size = len(pcm) // max(block_count, 1)
                    self._jitter_buffer.extend(
                        (first_number + i, pcm[i * size : (i + 1) * size]) for i in range(block_count)
                    )
                case Discard():
                    self._jitter_buffer.clear()
                case Listen(enabled):
                    self._is_capture_enabled = enabled
                    self._capture_blocks.clear()
                    self._local_audio = memoryview(b"")
                case Notice():
                    self._notice = message
                case _:
                    raise ProtocolError(f"a host does not send {type(message).__name__}")

    def reset(self) -> None:
        """Drop the state of a closed connection."""
        with self._lock:
            self._is_capture_enabled = False
            self._jitter_buffer.clear()
            self._played_numbers.clear()
            self._capture_blocks.clear()

    def play_disconnect_notice(self, sample_rate: int) -> None:
        notice = self._notice
        pcm = (
            notice.pcm
            if notice and notice.sample_rate == sample_rate
            else create_disconnect_tones(sample_rate)
        )
        with self._lock:
            self._local_audio = memoryview(pcm)

    def push_capture_audio(self, pcm: bytes, sample_rate: int) -> None:
        with self._lock:
            self._last_capture_at = time.monotonic()
            if sample_rate != self._capture_rate:
                self._capture_blocks, self._capture_rate = [], sample_rate
            if self._is_capture_enabled:
                self._capture_blocks.append(pcm)
            if len(self._capture_blocks) >= CAPTURE_BLOCKS_PER_REPORT:
                self._send_report(b"".join(self._capture_blocks), sample_rate)
                self._capture_blocks.clear()

    def render_block(self, frame_count: int, sample_rate: int) -> bytes | None:
        size = 2 * frame_count
        with self._lock:
            if self._local_audio:
                pcm, self._local_audio = self._local_audio[:size], self._local_audio[size:]
                return bytes(pcm).ljust(size, b"\0")
            number, block = self._pop_block()
            # With no capture audio, the host needs no reference for silence, only acknowledgements.
            is_capturing = (
                self._is_capture_enabled
                and time.monotonic() - self._last_capture_at <= CAPTURE_TIMEOUT_SECONDS
            )
            if number != SILENCE_SEQUENCE_NUMBER or is_capturing:
                self._played_numbers.append(number)
            if not is_capturing and self._played_numbers:
                self._send_report(b"", sample_rate)
            return block if len(block) == size else None

    def _pop_block(self) -> tuple[int, bytes]:
        if not self._jitter_buffer:
            self._prefill_wait_blocks = 0
            return SILENCE_SEQUENCE_NUMBER, b""
        if self._prefill_wait_blocks + len(self._jitter_buffer) < PREFILL_BLOCKS:
            self._prefill_wait_blocks += 1
            return SILENCE_SEQUENCE_NUMBER, b""
        self._prefill_wait_blocks = PREFILL_BLOCKS
        return self._jitter_buffer.popleft()

    def _send_report(self, pcm: bytes, sample_rate: int) -> None:
        self._send(Report(tuple(self._played_numbers), sample_rate, pcm))
        self._played_numbers.clear()
