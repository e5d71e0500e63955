"""The frames of LettaAgentProcessor.

Its input and its answer are subclasses of Pipecat's standard frames. They add the `generation` that
identifies a run, for callers that have several runs at once.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pipecat.frames.frames import (
    DataFrame,
    LLMFullResponseEndFrame,
    LLMFullResponseStartFrame,
    LLMTextFrame,
    TranscriptionFrame,
)

from roomside.bridge.agent import AgentEvent


@dataclass(kw_only=True)
class AgentRequestFrame(TranscriptionFrame):
    """A final transcript whose sender chooses the agent, and tracks the text to resend."""

    generation: int
    agent: str
    resend_texts: Sequence[str] = ()
    context_notes: Mapping[str, str] = field(default_factory=dict)
    """By topic. Each is sent only if it differs from the conversation's previous note on that topic."""
    event_notes: Sequence[str] = ()
    """Always sent."""
    is_typed: bool = False
    """Typed text cannot have been misrecognized, so it is never read back."""
    will_be_spoken: bool = True


@dataclass
class PrepareAgentFrame(DataFrame):
    """The user has started to speak to `agent`: do the conversation's housekeeping meanwhile."""

    agent: str


@dataclass
class CancelRunFrame(DataFrame):
    """Cancel one run, as an InterruptionFrame cancels all. Only its TurnFinished follows."""

    generation: int


@dataclass
class AgentEventFrame(DataFrame):
    """An event of a run. Each run ends with exactly one TurnFinished."""

    event: AgentEvent


@dataclass
class DraftTextFrame(DataFrame):
    """Text that is not yet known to be the answer. `is_first` discards the run's previous draft."""

    generation: int
    text: str
    is_first: bool


@dataclass
class AnswerStartFrame(LLMFullResponseStartFrame):
    """The current draft may be spoken."""

    generation: int


@dataclass
class AnswerTextFrame(LLMTextFrame):
    generation: int
    was_drafted: bool = False
    """`text` repeats the current draft."""


@dataclass
class AnswerEndFrame(LLMFullResponseEndFrame):
    generation: int
    is_retracted: bool = False
    """A tool call followed text that `speak = "auto"` had released, so that text was not the answer."""


type AnswerFrame = DraftTextFrame | AnswerStartFrame | AnswerTextFrame | AnswerEndFrame
