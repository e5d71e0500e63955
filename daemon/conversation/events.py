"""The input of the conversation state machine.

`Event` is the complete set. The audio frames, the agent's events and the answer frames are used as their
sources define them; this module defines the rest.
"""

from collections.abc import Callable
from dataclasses import dataclass

from roomside.audio.enums import Earcon
from roomside.audio.frames import AudioEvent
from roomside.bridge.agent import AgentEvent
from roomside.daemon.agent.approval import ApprovalRequest
from roomside.daemon.agent.frames import AnswerFrame


@dataclass(frozen=True)
class TimeAdvanced:
    pass


@dataclass(frozen=True)
class WakeArbitrationLost:
    """A nearer room detected the same wake word."""


@dataclass(frozen=True)
class TextRequested:
    """A typed request. `agent` is None for the room's current agent."""

    generation: int
    text: str
    agent: str | None = None
    should_speak: bool = True
    should_listen: bool = False


@dataclass(frozen=True)
class RequestWithdrawn:
    """The client of a typed request has disconnected. The request is dropped unless it was sent."""

    generation: int


@dataclass(frozen=True)
class ServerTurnStarted:
    """The server started a run of `agent` with no request."""

    generation: int
    agent: str


@dataclass(frozen=True, eq=False)
class Announcement:
    """Speak `text` with no agent. With `should_listen`, the next utterance is its answer."""

    text: str
    should_listen: bool = False
    volume: float | None = None


@dataclass(frozen=True)
class CommandReply:
    text: str
    agent: str | None = None
    """The agent whose words these are. It speaks them, and receives the follow-up."""
    on_played: Callable[[], object] | None = None
    """Invoked once `text` has been played, or the user has cut it short."""


@dataclass(frozen=True)
class CommandFinished:
    """The local command of turn `generation` was executed."""

    generation: int
    reply: CommandReply


@dataclass(frozen=True)
class EarconRequested:
    earcon: Earcon
    volume: float | None = None


@dataclass(frozen=True)
class StopRequested:
    """An operator's stop, which also cancels background runs."""


@dataclass(frozen=True)
class ConfirmationAnswered:
    """An operator's answer. It has no effect unless `confirmation_id` is pending."""

    confirmation_id: int
    approved: bool


@dataclass(frozen=True)
class AgentSelected:
    """Make `agent` the room's default."""

    agent: str


@dataclass(frozen=True)
class MuteChanged:
    is_muted: bool


@dataclass(frozen=True)
class RingingChanged:
    is_ringing: bool


@dataclass(frozen=True)
class CallerHungUp:
    """Nobody is left to listen. Background runs continue, and their answers are deferred."""


@dataclass(frozen=True)
class RoomClosed:
    pass


type Event = (
    AudioEvent
    | AgentEvent
    | AnswerFrame
    | ApprovalRequest
    | TimeAdvanced
    | WakeArbitrationLost
    | TextRequested
    | RequestWithdrawn
    | ServerTurnStarted
    | Announcement
    | CommandFinished
    | EarconRequested
    | StopRequested
    | ConfirmationAnswered
    | AgentSelected
    | MuteChanged
    | RingingChanged
    | CallerHungUp
    | RoomClosed
)
