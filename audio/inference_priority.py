"""Gives transcription priority over synthesis when both compete for the CPU. Thread-safe."""

from collections.abc import Iterator
from contextlib import contextmanager

_active_transcriptions: set[object] = set()


@contextmanager
def prioritize_transcription() -> Iterator[None]:
    """While the block runs, defer all synthesis that playback does not need immediately."""
    token = object()
    _active_transcriptions.add(token)
    try:
        yield
    finally:
        _active_transcriptions.discard(token)


def is_transcription_active() -> bool:
    return bool(_active_transcriptions)
