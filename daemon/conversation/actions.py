"""The output of the conversation state machine.

`Action` is the complete set. The audio frames are used as `audio/frames.py` defines them.
"""

from collections.abc import Callable
from dataclasses import dataclass

from roomside.audio.frames import AudioAction, IgnoredSpeechFrame, WakeWordFrame
from roomside.bridge.agent import ApprovalDecision
from roomside.daemon.agent.approval import ApprovalRequest
from roomside.daemon.agent.frames import CancelRunFrame, PrepareAgentFrame
from roomside.daemon.conversation.events import Announcement
from roomside.daemon.conversation.turn_handle import Confirmation, ResolutionReason, TurnHandle
from roomside.daemon.intents.commands import Command


@dataclass(frozen=True)
class PublishTranscript:
    """`text` was accepted as the user's words in turn `generation`."""

    generation: int
    text: str


@dataclass(frozen=True)
class SendRequest:
    turn: TurnHandle


@dataclass(frozen=True)
class PublishConfirmation:
    """The question is being asked, or, with a `deadline`, awaits its answer."""

    confirmation: Confirmation
    deadline: float | None = None


@dataclass(frozen=True)
class ResolveApproval:
    """`confirmation_id` is None if the question was never put to the user."""

    request: ApprovalRequest
    decision: ApprovalDecision
    reason: ResolutionReason
    confirmation_id: int | None = None


@dataclass(frozen=True)
class ExecuteCommand:
    """Execute `command` on the device, then post a CommandFinished."""

    generation: int
    command: Command


@dataclass(frozen=True)
class SilenceAlarm:
    by_wake_word: bool


@dataclass(frozen=True)
class FinishAnnouncement:
    """`answer` is what the user said in reply, if the announcement listened for that."""

    announcement: Announcement
    was_played: bool
    answer: str | None = None


@dataclass(frozen=True)
class RecordTurn:
    turn: TurnHandle


@dataclass(frozen=True)
class RecordDetection:
    """`detection` led to no request."""

    detection: WakeWordFrame | IgnoredSpeechFrame


@dataclass(frozen=True)
class InvokeCallback:
    callback: Callable[[], object]


type Action = (
    AudioAction
    | PrepareAgentFrame
    | CancelRunFrame
    | PublishTranscript
    | SendRequest
    | PublishConfirmation
    | ResolveApproval
    | ExecuteCommand
    | SilenceAlarm
    | FinishAnnouncement
    | RecordTurn
    | RecordDetection
    | InvokeCallback
)
type EmitAction = Callable[[Action], None]
