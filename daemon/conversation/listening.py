"""When speech is addressed to a room: its input state, its listening window, and the limits on follow-ups."""

from dataclasses import dataclass

from roomside.audio.enums import ListeningMode
from roomside.audio.frames import ListeningModeFrame, ResetCallerFrame, WakeWordFrame
from roomside.daemon.conversation.actions import EmitAction, FinishAnnouncement, RecordDetection
from roomside.daemon.conversation.events import Announcement
from roomside.daemon.conversation.policy import ConversationPolicy
from roomside.daemon.conversation.states import INPUT_TRANSITIONS, InputState, InputTrigger, TimedStateMachine


@dataclass(frozen=True)
class Window:
    """A period in which speech is addressed to the room. Noise inside it does not extend it."""

    trigger: InputTrigger
    deadline: float
    announcement: Announcement | None = None
    """The announcement that the next utterance answers."""
    has_interrupted: bool = False
    """Its wake word silenced a speech or an alarm, so a "stop" refers to that."""


@dataclass
class Exchange:
    """The state of one conversation, from a wake word to the next."""

    follow_up_count: int = 0
    barge_in_count: int = 0
    request_started_at: float = 0.0
    last_reply: str | None = None
    was_refusal_signalled: bool = False
    is_caller_ambiguous: bool = False
    has_chosen_agent: bool = False
    unused_wake: WakeWordFrame | None = None
    """The wake word, until words follow it."""


class Listening:
    def __init__(self, emit: EmitAction, policy: ConversationPolicy) -> None:
        self._emit = emit
        self._policy = policy
        self._limits = policy.limits
        self._is_in_conversation = False
        self.input = TimedStateMachine(INPUT_TRANSITIONS, self._limits.input_timeouts)
        self.window: Window | None = None
        self.exchange = Exchange()
        self.mode: ListeningMode | None = None
        self.is_muted = False

    @property
    def is_in_utterance(self) -> bool:
        return self.input.state in (InputState.ADDRESSED_SPEECH, InputState.UNADDRESSED_SPEECH)

    @property
    def is_addressed(self) -> bool:
        return self.input.state is InputState.ADDRESSED_SPEECH

    @property
    def is_users_turn(self) -> bool:
        """While this is true, no request is sent and no speech plays."""
        return self.input.state in (InputState.ADDRESSED_SPEECH, InputState.WAKE_WINDOW)

    @property
    def is_just_woken(self) -> bool:
        return self.window is not None and self.window.trigger is InputTrigger.WAKE

    @property
    def may_follow_up(self) -> bool:
        return (
            self.exchange.follow_up_count <= self._limits.max_follow_up_count
            and self.exchange.barge_in_count < self._limits.max_barge_in_count
            and (self._policy.is_microphone_open or not self.exchange.is_caller_ambiguous)
        )

    def start_exchange(self, exchange: Exchange) -> None:
        if self.exchange.unused_wake:
            self._emit(RecordDetection(self.exchange.unused_wake))
        self.exchange = exchange

    def count_follow_up(self) -> None:
        if self._policy.is_microphone_open:
            self.exchange.barge_in_count = 0
        else:
            self.exchange.follow_up_count += 1

    def set_window(self, window: Window | None, answer: str | None = None) -> None:
        """Replace the window. `answer` goes to the announcement that the previous one listened for."""
        if self.window and self.window.announcement:
            self._emit(FinishAnnouncement(self.window.announcement, was_played=True, answer=answer))
        self.window = window

    def open_follow_up_window(self, now: float) -> None:
        seconds = self._limits.follow_up_seconds if self.may_follow_up and not self.is_muted else 0.0
        self.set_window(Window(InputTrigger.FOLLOW_UP, now + seconds))

    def open_continuation_window(self, speech_ended_at: float, now: float) -> None:
        """A request that has already lasted too long gets no window."""
        limits = self._limits
        deadline = max(
            speech_ended_at + limits.continuation_seconds, now + limits.min_continuation_window_seconds
        )
        is_allowed = now - self.exchange.request_started_at < limits.max_continued_request_seconds
        self.set_window(Window(InputTrigger.CONTINUATION, deadline) if is_allowed else None)

    def update_mode(self, now: float, *, needs_stop_word: bool, has_listening_turn: bool) -> None:
        """Open the input if speech could have an effect, and otherwise leave only the wake word active."""
        is_always_open = self._policy.is_microphone_open or self._policy.do_names_wake
        is_open = is_always_open or self.window is not None or self.is_addressed or needs_stop_word
        in_conversation = (
            self.window is not None or has_listening_turn or (self.is_addressed and self._is_in_conversation)
        )
        self.set_mode(
            ListeningMode.OPEN if is_open else ListeningMode.WAKE, now, in_conversation=in_conversation
        )

    def set_mode(self, mode: ListeningMode, now: float, *, in_conversation: bool) -> None:
        """Outside a conversation, speech is transcribed only on the device, and has no caller to match."""
        mode = ListeningMode.MUTED if self.is_muted else mode
        if (mode, in_conversation) == (self.mode, self._is_in_conversation):
            return
        if self._is_in_conversation and not in_conversation:
            self._emit(ResetCallerFrame())
        self.mode, self._is_in_conversation = mode, in_conversation
        self._emit(ListeningModeFrame(mode, in_conversation or self._policy.is_all_speech_addressed))
        if mode is not ListeningMode.OPEN:
            self.input.apply_trigger(InputTrigger.RESET, now)
