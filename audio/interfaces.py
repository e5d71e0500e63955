"""The interfaces that transports and speech providers implement."""

from collections.abc import AsyncGenerator, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Pcm = NDArray[np.int16]
"""Mono 16-bit samples."""

INPUT_SAMPLE_RATE = 16_000
OUTPUT_SAMPLE_RATE = 24_000

HealthIssue = tuple[str, str]
"""A description of a fault, and the action that fixes it."""


def is_silent(pcm: Pcm) -> bool:
    """Return whether every sample is zero.

    Compares bytes: in an audio callback, with cold CPU caches, `pcm.any()` takes several times as long.
    """
    return pcm.tobytes() == bytes(pcm.nbytes)


class SpeechError(Exception):
    """A speech model or server failed. The message names the cause."""


class AudioCallbacks(Protocol):
    """The room's side of a transport. The methods are thread-safe and never block."""

    def render(self, sample_count: int, /) -> Pcm:
        """Return the next `sample_count` output samples at OUTPUT_SAMPLE_RATE, padded with silence."""

    def push_render_audio(self, pcm: Pcm) -> None:
        """Supply the AEC reference: all samples played, including silence, at INPUT_SAMPLE_RATE."""

    def push_capture_audio(self, pcm: Pcm) -> None:
        """Supply microphone samples at INPUT_SAMPLE_RATE, in blocks of any size."""


class Transport(Protocol):
    """Moves a room's audio on its own clock: a sound card, a WAV file, a browser or a satellite."""

    @property
    def has_loudspeaker(self) -> bool:
        """False while rendered audio reaches no output device."""

    async def run(self, callbacks: AudioCallbacks, /) -> None:
        """Transfer audio until cancelled. Returning closes the room, so a sound card retries instead."""

    def clear_output_buffer(self) -> int:
        """Discard the audio that was rendered but not yet played, after a pause or a cancellation.

        Returns:
            An upper bound of the samples discarded, at OUTPUT_SAMPLE_RATE. A resumed speech replays them.
        """

    def set_muted(self, muted: bool) -> None:
        """While `muted`, discard captured audio as close to the microphone as possible."""

    def get_health_issue(self) -> HealthIssue | None: ...


class Transcriber(Protocol):
    """Speech to text. One instance serves every room and never blocks the event loop."""

    async def transcribe(self, pcm: Pcm, hints: Sequence[str] = (), is_addressed: bool = True) -> str:
        """Return the transcript of `pcm` (INPUT_SAMPLE_RATE), or "" for noise. `hints` are likely names.

        Unless `is_addressed`, the audio leaves the device only with `stt.send_unaddressed`.
        """

    def get_health_issue(self) -> HealthIssue | None: ...


class Synthesizer(Protocol):
    """Text to speech. One instance serves every room and never blocks the event loop."""

    def synthesize(self, text: str, voice: str | None = None) -> AsyncGenerator[Pcm]:
        """Yield the audio of one normalized clause at OUTPUT_SAMPLE_RATE, each chunk as soon as it exists."""

    def get_health_issue(self) -> HealthIssue | None: ...
