"""The speech that has the loudspeaker, and those that wait for it."""

from collections.abc import Callable
from dataclasses import dataclass

from roomside.audio.frames import CancelSpeechFrame, PauseSpeechFrame, PlaySpeechFrame
from roomside.audio.output.speech_handle import SpeechHandle
from roomside.daemon.conversation.actions import EmitAction, FinishAnnouncement
from roomside.daemon.conversation.events import Announcement, CommandReply
from roomside.daemon.conversation.limits import ConversationLimits
from roomside.daemon.conversation.states import (
    PLAYBACK_TRANSITIONS,
    PlaybackState,
    PlaybackTrigger,
    TimedStateMachine,
)
from roomside.daemon.conversation.turn_handle import TurnHandle

MAX_ECHO_TEXT_CHARACTERS = 20_000


@dataclass(eq=False)
class QueuedSpeech:
    """A speech of `turn`, `announcement` or `command`, or, with none of them, a notice from the device."""

    speech: SpeechHandle
    turn: TurnHandle | None = None
    announcement: Announcement | None = None
    command: CommandReply | None = None
    is_cancelled: bool = False


class SpeechQueue:
    """Plays one speech at a time. A speech is synthesized only once it plays, unless it is a draft."""

    def __init__(self, emit: EmitAction, limits: ConversationLimits) -> None:
        self._emit = emit
        self._previous_speech: SpeechHandle | None = None
        self.playback = TimedStateMachine(PLAYBACK_TRANSITIONS, limits.playback_timeouts)
        self.current: QueuedSpeech | None = None
        self.pending: list[QueuedSpeech] = []
        self.last_started: QueuedSpeech | None = None

    @property
    def entries(self) -> list[QueuedSpeech]:
        return [self.current, *self.pending] if self.current else list(self.pending)

    @property
    def is_turn_speech_active(self) -> bool:
        return self.current is not None and self.current.turn is not None

    @property
    def recent_text(self) -> str:
        """The text whose echo can still reach the microphone."""
        speeches = (self._previous_speech, self.current.speech if self.current else None)
        return " ".join(speech.text[:MAX_ECHO_TEXT_CHARACTERS] for speech in speeches if speech)

    def has_speech_of(self, turn: TurnHandle) -> bool:
        return any(entry.turn is turn for entry in self.entries)

    def play_next(self, now: float, foreground: TurnHandle | None) -> None:
        """Resume or start a speech: the foreground turn's first, then notices, then announcements."""
        if self.current is None:
            candidates = [entry for entry in self.pending if foreground and entry.turn is foreground]
            if not (foreground and foreground.is_confirming):
                others = (entry for entry in self.pending if entry.turn is None)
                candidates += sorted(others, key=lambda entry: entry.announcement is not None)
            if not candidates:
                return
            self.current = candidates[0]
            self.pending.remove(self.current)
        if self.playback.accepts_trigger(PlaybackTrigger.PLAY):
            self.playback.apply_trigger(PlaybackTrigger.PLAY, now)
            self._emit(PlaySpeechFrame(self.current.speech))

    def mark_started(self, speech: SpeechHandle, now: float) -> None:
        if self.current and self.current.speech is speech:
            self.last_started = self.current
            if self.playback.state is PlaybackState.STARTING:
                self.playback.apply_trigger(PlaybackTrigger.START, now)
            if (turn := self.current.turn) and turn.first_audio_at is None:
                turn.first_audio_at = speech.started_at

    def pause_current(self, now: float) -> None:
        if self.current and self.playback.accepts_trigger(PlaybackTrigger.PAUSE):
            self.playback.apply_trigger(PlaybackTrigger.PAUSE, now)
            self._emit(PauseSpeechFrame(self.current.speech))

    def cancel_current(self, now: float) -> None:
        self.cancel_matching(now, lambda entry: entry is self.current)

    def cancel_matching(self, now: float, predicate: Callable[[QueuedSpeech], bool]) -> None:
        """The current speech keeps the loudspeaker until the output reports its played text."""
        for entry in self.entries:
            if entry.is_cancelled or not predicate(entry):
                continue
            entry.is_cancelled = True
            if entry is self.current:
                self.playback.apply_trigger(PlaybackTrigger.CANCEL, now)
            else:
                self.pending.remove(entry)
            self._emit(CancelSpeechFrame(entry.speech))
            if entry.announcement:
                self._emit(FinishAnnouncement(entry.announcement, entry.speech.started_at is not None))

    def release_speech(self, speech: SpeechHandle, now: float) -> QueuedSpeech | None:
        """Remove a finished speech. Returns its entry, or None if it was not queued."""
        entry = next((entry for entry in self.entries if entry.speech is speech), None)
        if entry is None:
            return None
        if entry is self.current:
            self.current, self._previous_speech = None, speech
            self.playback.apply_trigger(PlaybackTrigger.FINISH, now)
        else:
            self.pending.remove(entry)
        return entry
