"""The events that a room's audio reports and the actions that it executes, as Pipecat frames.

The conversation state machine consumes and emits these same classes. Times are monotonic seconds.
"""

from dataclasses import dataclass

from pipecat.frames.frames import DataFrame

from roomside.audio.enums import Earcon, ListeningMode
from roomside.audio.output.speech_handle import SpeechHandle

# Events from the audio input.


@dataclass
class WakeWordFrame(DataFrame):
    """A wake word was detected. The input is already OPEN, and has discarded any earlier utterance."""

    word: str
    level_db: float
    """The word's level above the noise floor, which is highest in the nearest room."""
    score: float = 1.0
    """The wake word model's probability."""


@dataclass
class SpeechStartedFrame(DataFrame):
    """Near-end speech started.

    One UtteranceFrame follows, unless a WakeWordFrame comes first or the listening mode leaves OPEN.
    """


@dataclass
class UtteranceFrame(DataFrame):
    """An utterance ended. `text` excludes the wake word, and is empty if the audio contained no words."""

    text: str
    speech_ended_at: float
    transcribed_at: float
    over_playback: bool = False
    """It started during the playback of a speech, or of its echo. Earcons do not count."""
    suspected_echo: bool = False
    """Captured while echo cancellation had failed, with no SpeechStartedFrame: it may be our own speech."""
    transcription_failed: bool = False
    is_caller_ambiguous: bool = False
    """Background speech is about as loud as the caller, so a follow-up could be either."""
    speaker: str | None = None
    """The enrolled speaker whose voice it matches, if speaker recognition is enabled."""
    level_db: float = 0.0
    """Its active speech level above the noise floor, which is highest in the nearest room."""


@dataclass
class IgnoredSpeechFrame(DataFrame):
    """Speech was not the caller's. If it caused a SpeechStartedFrame, its UtteranceFrame has no text."""

    level_db: float
    """Its level relative to the caller's."""
    score: float | None = None
    """The similarity of its voice to the caller's. None if the level alone decided."""


# Events from the speech output.


@dataclass
class PlaybackStartedFrame(DataFrame):
    """The first sample of `speech` went to the transport."""

    speech: SpeechHandle


@dataclass
class PlaybackFinishedFrame(DataFrame):
    """`speech` has its outcome. Sent exactly once for each speech that was named in an action."""

    speech: SpeechHandle


# Actions for the audio input.


@dataclass
class ListeningModeFrame(DataFrame):
    """Set what the input detects. Any mode but OPEN discards the utterance in progress."""

    mode: ListeningMode
    is_addressed: bool = True
    """False while an open microphone waits for a conversation, whose speech must stay on the device."""


@dataclass
class ResetCallerFrame(DataFrame):
    """Forget the caller: the next wake word or utterance sets one. Any mode but OPEN implies this."""


# Actions for the speech output. One that names a finished speech has no effect.


@dataclass
class SynthesizeSpeechFrame(DataFrame):
    """Synthesize the start of `speech` ahead of its playback."""

    speech: SpeechHandle


@dataclass
class PlaySpeechFrame(DataFrame):
    """Play `speech`, synthesizing it if necessary, or resume it shortly before its pause position."""

    speech: SpeechHandle


@dataclass
class PauseSpeechFrame(DataFrame):
    speech: SpeechHandle


@dataclass
class CancelSpeechFrame(DataFrame):
    """Stop the synthesis and playback of `speech`, and finish it as CANCELLED."""

    speech: SpeechHandle


@dataclass
class EarconFrame(DataFrame):
    """Mix an earcon into the output."""

    earcon: Earcon
    volume: float | None = None
    """From 0 to 1, in place of the room's volume."""


type AudioEvent = (
    WakeWordFrame
    | SpeechStartedFrame
    | UtteranceFrame
    | IgnoredSpeechFrame
    | PlaybackStartedFrame
    | PlaybackFinishedFrame
)
type SpeechAction = SynthesizeSpeechFrame | PlaySpeechFrame | PauseSpeechFrame | CancelSpeechFrame
type AudioAction = ListeningModeFrame | ResetCallerFrame | SpeechAction | EarconFrame
