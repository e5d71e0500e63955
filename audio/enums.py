"""Enums shared by the conversation state machine and the audio path. This module has no heavy imports."""

from enum import StrEnum


class ListeningMode(StrEnum):
    MUTED = "muted"
    WAKE = "wake"
    """Detect only the wake word. Transcription does not run."""
    OPEN = "open"
    """Detect any speech, and the wake word."""


class Earcon(StrEnum):
    READY = "ready"
    """Played at start-up: a broadband signal on which the echo canceller converges."""
    WAKE = "wake"
    SLEEP = "sleep"
    WORKING = "working"
    """A quiet cue during a long run."""
    ERROR = "error"
    REFUSED = "refused"
    """A short low tone: the input was understood, but is not acted on."""
    ALARM = "alarm"
    """One ring of a timer or alarm, about 1 s long."""
