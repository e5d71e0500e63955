"""The agent interface: everything that the daemon uses of Letta, for both server protocols."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Literal, Protocol


class Failure(StrEnum):
    """Why a turn or a call failed. The values are turn outcomes in the API and keys of `phrases.toml`."""

    OFFLINE = "offline"
    UNAUTHORISED = "unauthorised"
    NO_AGENT = "no_agent"
    BUSY = "busy"
    EMPTY = "empty"
    MODEL_ERROR = "model_error"
    TIMEOUT = "timeout"


class AgentError(Exception):
    """A call outside a turn failed. The message names the cause and contains no secret."""

    def __init__(self, failure: Failure, detail: str) -> None:
        super().__init__(detail)
        self.failure = failure


@dataclass(frozen=True)
class AssistantText:
    """A text delta. It belongs to the final answer unless a `ToolCall` follows it."""

    generation: int
    text: str


@dataclass(frozen=True)
class Reasoning:
    """A reasoning delta, which is never spoken."""

    generation: int
    text: str


@dataclass(frozen=True)
class ToolCall:
    """Emitted once for each call, as soon as its name is known. `send_message` yields `AssistantText`."""

    generation: int
    name: str


@dataclass(frozen=True)
class ToolResult:
    """A call returned. `ok` is false if it failed or was denied."""

    generation: int
    name: str
    ok: bool


class Phase(StrEnum):
    WAITING = "waiting"
    """Another run holds the conversation."""
    SENT = "sent"
    ANSWERED = "answered"
    """The last step ended with no tool call. Optional: it only saves waiting for `TurnFinished`."""


@dataclass(frozen=True)
class Status:
    generation: int
    phase: Phase


type ToolOutcomeKind = Literal["succeeded", "failed", "denied", "unknown"]


@dataclass(frozen=True)
class ToolOutcome:
    """The final state of one tool call. `unknown` means that the server reported no result."""

    name: str
    outcome: ToolOutcomeKind


@dataclass(frozen=True)
class TurnFinished:
    """A turn's last event, emitted once the server has stopped working on the turn."""

    generation: int
    cancelled: bool = False
    failure: Failure | None = None
    detail: str = ""
    is_stored: bool = True
    """The server has, or may have, `resend_texts` and `text`. If false, they are safe to send again."""
    tool_outcomes: Sequence[ToolOutcome] = ()
    """Every tool call of the turn in call order, including those of a cancelled turn."""


AgentEvent = AssistantText | Reasoning | ToolCall | ToolResult | Status | TurnFinished


@dataclass(frozen=True)
class PendingToolCall:
    """A tool call that waits for the user's approval."""

    tool: str
    arguments: Mapping[str, Any]


@dataclass(frozen=True)
class ApprovalDecision:
    """The user's answer to all pending calls of one step."""

    approved: bool
    correction: str | None = None
    """The user's words, such as "No, make it five". Sent with a denial, and the same turn continues."""


@dataclass(frozen=True)
class ClientTool:
    """A device tool, offered for one request. `run` raises `ValueError` for invalid arguments."""

    name: str
    description: str
    parameters: Mapping[str, Any]
    run: Callable[[Mapping[str, Any]], Awaitable[str]]


async def deny_tool_calls(calls: Sequence[PendingToolCall]) -> ApprovalDecision:
    """The default for `Request.approve`."""
    return ApprovalDecision(approved=False)


@dataclass(frozen=True)
class Request:
    """One user message. Its parts are sent in the order `notes`, `resend_texts`, `text`."""

    generation: int
    text: str
    """The user's words, sent unaltered."""
    notes: Sequence[str] = ()
    tools: Sequence[ClientTool] = ()
    approve: Callable[[Sequence[PendingToolCall]], Awaitable[ApprovalDecision]] = deny_tool_calls
    """Called once for the calls of one step. Cancelling the turn cancels it and denies the calls."""
    resend_texts: Sequence[str] = ()
    """The user's words from earlier turns that finished with `is_stored` false."""
    trusted_tools: frozenset[str] = frozenset()
    """Tools that need no approval in this turn, in addition to `letta.trusted_tools`."""


class Turn(Protocol):
    """One request and all of its runs. Failures are reported as events, never raised."""

    def __aiter__(self) -> AsyncIterator[AgentEvent]:
        """Yield events up to and including exactly one `TurnFinished`."""

    def cancel(self) -> None:
        """Stop the run. `TurnFinished` is the only event after this call."""


class ServerTurn(Protocol):
    """A turn that the App Server started without a client, for a schedule or a background task."""

    @property
    def agent(self) -> str:
        """The `agent` argument of `Backend.get_conversation` in the conversation's latest turn."""

    @property
    def conversation(self) -> str | None:
        """The `name` argument of `Backend.get_conversation`."""

    def attach_request(self, request: Request) -> Turn:
        """Receive the turn's events and approvals. Valid only during the handler call.

        `request.text`, `request.notes` and `request.resend_texts` are ignored.
        """


type ServerTurnHandler = Callable[[ServerTurn], None]


class Trust(StrEnum):
    """How a tool is confirmed. The values appear in `roomside tools --json`."""

    BUILT_IN = "built_in"
    """Letta's own memory and search tools, which need no confirmation."""
    NEEDS_APPROVAL = "needs_approval"
    """The agent's configuration makes Letta stop before the call."""
    TRUSTED = "trusted"
    """Listed in `trusted_tools`."""
    INTERCEPTED = "intercepted"
    """Roomside makes Letta stop before the call, without changing the agent."""
    UNGUARDED = "unguarded"
    """Letta cannot be made to stop before the call, so each request must be read back first."""


@dataclass(frozen=True)
class ToolInfo:
    name: str
    trust: Trust
    description: str = ""


@dataclass(frozen=True)
class AgentInfo:
    id: str
    name: str


class Conversation(Protocol):
    """One history on the server. Its turns run strictly in sequence, whichever client sends them."""

    @property
    def is_busy(self) -> bool:
        """Whether a turn of this process holds the conversation or waits for it."""

    async def prepare_turn(self, trusted_tools: frozenset[str] = frozenset()) -> Sequence[ToolInfo]:
        """Do housekeeping while the user speaks, and return the agent's current tools.

        Raises `AgentError`.
        """

    def send(self, request: Request) -> Turn:
        """Start a turn.

        Behind a turn of this process it reports `Phase.WAITING` at once and waits in order, with no
        timeout. Behind another client's run it waits for `letta.busy_timeout_seconds`.
        """

    def get_release_threshold(self) -> int | None:
        """Return the character count above which a step's text is safe to speak. Does no I/O.

        `None` means that text must be held to the end of the step.
        """


class KeyValueStore(Protocol):
    """Small JSON values that persist across restarts. Neither method raises."""

    def get(self, key: str) -> Any: ...

    async def put(self, key: str, value: Any) -> None:
        """Store `value` durably. `None` deletes the key."""


class Backend(Protocol):
    async def list_agents(self) -> Sequence[AgentInfo]:
        """Return the server's agents, sorted by name. Raises `AgentError`."""

    def get_conversation(self, agent: str, name: str | None = None) -> Conversation:
        """Return conversation `name` (`None` for the default) of `agent`, a name or id. Does no I/O."""

    def set_server_turn_handler(self, handler: ServerTurnHandler | None) -> None:
        """Call `handler` for each `ServerTurn`. Approvals of a turn that it does not attach to are denied."""

    async def maintain_connection(self, list_room_agents: Callable[[], Iterable[str]] = tuple) -> None:
        """Until cancelled, reconnect with backoff and clean up runs orphaned by a crash or a disconnect.

        `letta.agent` and each agent from `list_room_agents` must resolve to exactly one agent on the
        server. Otherwise `get_health_issue` reports it.
        """

    def get_health_issue(self) -> tuple[str, str] | None:
        """Return the current fault and its fix, or `None` if there is no fault."""

    async def close(self) -> None:
        """Cancel this process's runs, leave no conversation blocked, and disconnect."""
