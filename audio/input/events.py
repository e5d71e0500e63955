"""The events that `AudioRecognition` returns to its caller."""

from dataclasses import dataclass, field

from roomside.audio.interfaces import Pcm


@dataclass(frozen=True)
class WakeWordDetected:
    word: str
    level_db: float
    score: float


@dataclass(frozen=True)
class SpeechStarted:
    pass


@dataclass(frozen=True, eq=False)
class TranscriptionRequested:
    """Respond with `process_transcript(job_id, text)`. A request supersedes any earlier one."""

    job_id: int
    pcm: Pcm
    hints: tuple[str, ...] = ()
    """Added to the room's hints: the wake phrase, if `pcm` contains it."""
    over_playback: bool = False


@dataclass(frozen=True)
class TranscriptionCancelled:
    """The result of the pending request is no longer needed."""


@dataclass(frozen=True)
class UtteranceEnded:
    text: str
    silence_seconds: float
    """The time from the end of speech to the end of the latest block."""
    over_playback: bool = False
    suspected_echo: bool = False
    transcription_failed: bool = False
    is_caller_ambiguous: bool = False
    speaker: str | None = None
    level_db: float = field(default=0.0, compare=False)
    """The active speech level above the noise floor."""


@dataclass(frozen=True)
class SpeechIgnored:
    level_db: float
    """Relative to the caller's level."""
    score: float | None = None
    """The similarity of the voice to the caller's, or None if the level decided."""


type InputEvent = (
    WakeWordDetected
    | SpeechStarted
    | TranscriptionRequested
    | TranscriptionCancelled
    | UtteranceEnded
    | SpeechIgnored
)
