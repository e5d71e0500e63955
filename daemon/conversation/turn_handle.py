"""The handle that owns one request, from its text to its outcome."""

import math
from dataclasses import dataclass, field
from enum import StrEnum

from roomside.audio.output.speech_handle import SpeechHandle
from roomside.bridge.agent import Failure, TurnFinished
from roomside.daemon.agent.approval import ApprovalRequest
from roomside.daemon.conversation.states import (
    ConfirmationState,
    ConfirmationTrigger,
    RunState,
    RunTrigger,
    TimedStateMachine,
)
from roomside.daemon.turn_record import TurnTrigger


class TurnOutcome(StrEnum):
    """How a turn ended, unless it ended in a `Failure`. The values are stored, and reported by the API."""

    ANSWERED = "answered"
    DEFERRED = "deferred"
    INTERRUPTED = "interrupted"
    CANCELLED = "cancelled"
    DECLINED = "declined"
    LOCAL = "local"
    UNSPOKEN = "unspoken"


class ResolutionReason(StrEnum):
    """What ended a confirmation. The values are reported by the API."""

    VOICE = "voice"
    OPERATOR = "operator"
    TIMEOUT = "timeout"
    CANCELLED = "cancelled"
    UNSPOKEN = "unspoken"


@dataclass(frozen=True)
class Confirmation:
    """A question about one approval request. An answer applies only to the `id` that it names."""

    id: int
    question: str
    detailed_question: str
    request: ApprovalRequest


@dataclass(eq=False)
class TurnHandle:
    """All the state of one request. Its `generation` tags the agent's events. Times are monotonic."""

    generation: int
    agent: str
    text: str
    trigger: TurnTrigger
    speech_ended_at: float
    transcribed_at: float
    run: TimedStateMachine[RunState, RunTrigger]
    confirmation_state: TimedStateMachine[ConfirmationState, ConfirmationTrigger]
    should_speak: bool = True
    should_listen: bool = True
    """Open a follow-up window after the reply."""
    speaker: str | None = None

    resend_texts: tuple[str, ...] = ()
    """Texts of cancelled requests that the server never stored. They precede `text`."""
    should_resend: bool = False
    interrupted_reply: str | None = None
    """The played part of the agent's previous reply, if that reply was cut short."""

    is_background: bool = False
    was_background_announced: bool = False
    background_at: float = math.inf
    cue_at: float = math.inf
    last_interaction_at: float = 0.0
    is_abandoned: bool = False
    """Its caller has hung up."""
    is_waiting_for_agent: bool = False
    """Another room's or client's run holds the conversation."""

    confirmation: Confirmation | None = None
    question_speech: SpeechHandle | None = None
    tool_names: list[str] = field(default_factory=list)

    draft_speech: SpeechHandle | None = None
    """Text that is synthesized ahead, and played only if it proves to be the answer."""
    answer_speeches: list[SpeechHandle] = field(default_factory=list)
    is_answer_deferred: bool = False
    has_agent_replied: bool = False
    """The agent's history may contain a reply, whether or not the user heard it."""
    reply: str = ""

    requested_at: float | None = None
    first_token_at: float | None = None
    first_audio_at: float | None = None
    finished_at: float = math.inf
    result: TurnFinished | None = None
    outcome: TurnOutcome | Failure | None = None

    @property
    def is_spoken_request(self) -> bool:
        return self.trigger not in (TurnTrigger.TYPED, TurnTrigger.AGENT)

    @property
    def is_running(self) -> bool:
        return self.run.state in (RunState.THINKING, RunState.TOOL_WORKING)

    @property
    def is_confirming(self) -> bool:
        """The question has been put to the user."""
        return self.confirmation_state.state not in (ConfirmationState.IDLE, ConfirmationState.QUEUED)

    @property
    def played_text(self) -> str:
        return " ".join(speech.played_text for speech in self.answer_speeches if speech.played_text)

    def inherit_from_interrupted(self, previous: TurnHandle, *, may_resend: bool) -> None:
        """Take over what the agent has not been told about `previous`, its last turn in this room."""
        is_stored = previous.result is not None and previous.result.is_stored
        if previous.has_agent_replied and previous.should_speak:
            self.interrupted_reply = previous.played_text
        elif not is_stored:
            self.interrupted_reply = previous.interrupted_reply
        if may_resend and previous.should_resend and self.is_spoken_request and not is_stored:
            self.resend_texts = (*previous.resend_texts, previous.text)
