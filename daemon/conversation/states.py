"""Every state, trigger and transition of a conversation.

Four state machines run side by side. A room has one for its input and one for its playback; each turn has
one for its run and one for its confirmation. A trigger that a table does not list for the current state is
a programming error, and raises. `State` is the summary that the API reports.
"""

import math
from collections.abc import Mapping
from enum import Enum, StrEnum, auto


class State(StrEnum):
    IDLE = "idle"
    LISTENING = "listening"
    THINKING = "thinking"
    TOOL_WORKING = "tool_working"
    CONFIRMING = "confirming"
    SPEAKING = "speaking"
    INTERRUPTED = "interrupted"
    CLOSED = "closed"


class InputState(Enum):
    IDLE = auto()
    WAKE_WINDOW = auto()
    FOLLOW_UP_WINDOW = auto()
    CONTINUATION_WINDOW = auto()
    """Speech that starts now extends the previous request."""
    ADDRESSED_SPEECH = auto()
    UNADDRESSED_SPEECH = auto()
    """Only a stop word or an agent's name has an effect."""


class InputTrigger(Enum):
    WAKE = auto()
    FOLLOW_UP = auto()
    CONTINUATION = auto()
    ADDRESSED_SPEECH = auto()
    UNADDRESSED_SPEECH = auto()
    RESET = auto()


class PlaybackState(Enum):
    IDLE = auto()
    STARTING = auto()
    PLAYING = auto()
    PAUSED = auto()
    CANCELLING = auto()


class PlaybackTrigger(Enum):
    PLAY = auto()
    START = auto()
    PAUSE = auto()
    CANCEL = auto()
    FINISH = auto()


class RunState(Enum):
    QUEUED = auto()
    THINKING = auto()
    TOOL_WORKING = auto()
    CANCELLING = auto()
    FINISHED = auto()


class RunTrigger(Enum):
    SEND = auto()
    TOOL_CALL = auto()
    TOOL_RESULT = auto()
    CANCEL = auto()
    FINISH = auto()


class ConfirmationState(Enum):
    IDLE = auto()
    QUEUED = auto()
    """The turn waits to become the foreground turn."""
    ASKING = auto()
    AWAITING_ANSWER = auto()
    AWAITING_RETRACTION = auto()
    """The user said yes, and may still say "wait, no"."""


class ConfirmationTrigger(Enum):
    REQUEST = auto()
    ASK = auto()
    LISTEN = auto()
    ACCEPT = auto()
    RESOLVE = auto()


type TransitionTable[S, T] = Mapping[S, Mapping[T, S]]
"""Maps a state and a trigger to the next state. The first key is the initial state."""

_FROM_WINDOW = {
    InputTrigger.WAKE: InputState.WAKE_WINDOW,
    InputTrigger.FOLLOW_UP: InputState.FOLLOW_UP_WINDOW,
    InputTrigger.CONTINUATION: InputState.CONTINUATION_WINDOW,
    InputTrigger.ADDRESSED_SPEECH: InputState.ADDRESSED_SPEECH,
    InputTrigger.RESET: InputState.IDLE,
}
_FROM_SPEECH = {InputTrigger.WAKE: InputState.WAKE_WINDOW, InputTrigger.RESET: InputState.IDLE}

INPUT_TRANSITIONS: TransitionTable[InputState, InputTrigger] = {
    InputState.IDLE: _FROM_WINDOW | {InputTrigger.UNADDRESSED_SPEECH: InputState.UNADDRESSED_SPEECH},
    InputState.WAKE_WINDOW: _FROM_WINDOW,
    InputState.FOLLOW_UP_WINDOW: _FROM_WINDOW,
    InputState.CONTINUATION_WINDOW: _FROM_WINDOW,
    InputState.ADDRESSED_SPEECH: _FROM_SPEECH,
    InputState.UNADDRESSED_SPEECH: _FROM_SPEECH,
}
PLAYBACK_TRANSITIONS: TransitionTable[PlaybackState, PlaybackTrigger] = {
    PlaybackState.IDLE: {PlaybackTrigger.PLAY: PlaybackState.STARTING},
    PlaybackState.STARTING: {
        PlaybackTrigger.START: PlaybackState.PLAYING,
        PlaybackTrigger.PAUSE: PlaybackState.PAUSED,
        PlaybackTrigger.CANCEL: PlaybackState.CANCELLING,
        PlaybackTrigger.FINISH: PlaybackState.IDLE,
    },
    PlaybackState.PLAYING: {
        PlaybackTrigger.PAUSE: PlaybackState.PAUSED,
        PlaybackTrigger.CANCEL: PlaybackState.CANCELLING,
        PlaybackTrigger.FINISH: PlaybackState.IDLE,
    },
    PlaybackState.PAUSED: {
        PlaybackTrigger.PLAY: PlaybackState.PLAYING,
        PlaybackTrigger.CANCEL: PlaybackState.CANCELLING,
        PlaybackTrigger.FINISH: PlaybackState.IDLE,
    },
    PlaybackState.CANCELLING: {PlaybackTrigger.FINISH: PlaybackState.IDLE},
}
_FROM_ACTIVE_RUN = {
    RunTrigger.TOOL_CALL: RunState.TOOL_WORKING,
    RunTrigger.TOOL_RESULT: RunState.THINKING,
    RunTrigger.CANCEL: RunState.CANCELLING,
    RunTrigger.FINISH: RunState.FINISHED,
}
RUN_TRANSITIONS: TransitionTable[RunState, RunTrigger] = {
    RunState.QUEUED: {RunTrigger.SEND: RunState.THINKING, RunTrigger.FINISH: RunState.FINISHED},
    RunState.THINKING: _FROM_ACTIVE_RUN | {RunTrigger.SEND: RunState.THINKING},
    RunState.TOOL_WORKING: _FROM_ACTIVE_RUN,
    RunState.CANCELLING: {RunTrigger.FINISH: RunState.FINISHED},
    RunState.FINISHED: {},
}
_RESOLVE = {ConfirmationTrigger.RESOLVE: ConfirmationState.IDLE}
_REPEAT = {ConfirmationTrigger.ASK: ConfirmationState.ASKING}
_LISTEN = {ConfirmationTrigger.LISTEN: ConfirmationState.AWAITING_ANSWER}
CONFIRMATION_TRANSITIONS: TransitionTable[ConfirmationState, ConfirmationTrigger] = {
    ConfirmationState.IDLE: {ConfirmationTrigger.REQUEST: ConfirmationState.QUEUED},
    ConfirmationState.QUEUED: _REPEAT | _LISTEN | _RESOLVE,
    ConfirmationState.ASKING: _REPEAT | _LISTEN | _RESOLVE,
    ConfirmationState.AWAITING_ANSWER: (
        _REPEAT | {ConfirmationTrigger.ACCEPT: ConfirmationState.AWAITING_RETRACTION} | _RESOLVE
    ),
    ConfirmationState.AWAITING_RETRACTION: _REPEAT | _RESOLVE,
}

REPORTED_STATES: Mapping[Enum, State] = {
    ConfirmationState.ASKING: State.CONFIRMING,
    ConfirmationState.AWAITING_ANSWER: State.CONFIRMING,
    ConfirmationState.AWAITING_RETRACTION: State.CONFIRMING,
    PlaybackState.PAUSED: State.INTERRUPTED,
    PlaybackState.CANCELLING: State.INTERRUPTED,
    PlaybackState.STARTING: State.SPEAKING,
    PlaybackState.PLAYING: State.SPEAKING,
    InputState.ADDRESSED_SPEECH: State.LISTENING,
    InputState.WAKE_WINDOW: State.LISTENING,
    RunState.TOOL_WORKING: State.TOOL_WORKING,
    RunState.THINKING: State.THINKING,
    RunState.QUEUED: State.THINKING,
    InputState.FOLLOW_UP_WINDOW: State.LISTENING,
    InputState.CONTINUATION_WINDOW: State.LISTENING,
}
"""The first key that is a current state gives the reported state. Background turns do not count."""


class IllegalTransitionError(Exception):
    """A trigger was applied in a state whose table does not list it."""


class TimedStateMachine[S: Enum, T: Enum]:
    """A state, and the deadline by which it must be left. A state that `timeouts` omits has no deadline."""

    def __init__(self, transitions: TransitionTable[S, T], timeouts: Mapping[S, float]) -> None:
        self._transitions = transitions
        self._timeouts = timeouts
        self.state = next(iter(transitions))
        self.deadline = math.inf

    def accepts_trigger(self, trigger: T) -> bool:
        return trigger in self._transitions[self.state]

    def apply_trigger(self, trigger: T, now: float, deadline: float | None = None) -> None:
        """Make the transition. `deadline` replaces the new state's timeout."""
        if not self.accepts_trigger(trigger):
            raise IllegalTransitionError(f"{trigger} is not allowed in {self.state}")
        self.state = self._transitions[self.state][trigger]
        self.deadline = now + self._timeouts.get(self.state, math.inf) if deadline is None else deadline
