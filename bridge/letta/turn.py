"""One turn: converts Letta's messages to agent events, and holds the turn's tool calls and stop state."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass

from roomside.bridge.agent import (
    AgentError,
    AgentEvent,
    ApprovalDecision,
    AssistantText,
    Failure,
    PendingToolCall,
    Phase,
    Reasoning,
    Request,
    Status,
    ToolCall,
    ToolOutcome,
    ToolOutcomeKind,
    ToolResult,
    TurnFinished,
)
from roomside.bridge.letta.messages import (
    SEND_MESSAGE_TOOL,
    TOOL_CALL_MESSAGE_TYPES,
    Json,
    get_text,
    get_tool_calls,
    parse_arguments,
)
from roomside.bridge.letta.step_history import Step
from roomside.bridge.letta.text_filter import ModelTextFilter, Segment, remove_unprintable

log = logging.getLogger(__name__)

NORMAL_STOP_REASONS = ("end_turn", "tool_rule", "no_tool_call", "max_tokens_exceeded")


@dataclass
class TrackedToolCall:
    name: str
    argument_fragments: list[str]
    outcome: ToolOutcomeKind = "unknown"


class LettaTurn:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.client_tools = {tool.name: tool for tool in request.tools}
        self.tool_calls: dict[str, TrackedToolCall] = {}
        """By call id, in call order."""
        self.is_stored = False
        """The server has, or may have, the user message."""
        self.stop_requested = asyncio.Event()
        self.expects_unopened_reasoning = False
        self.on_step: Callable[[Step], None] = lambda step: None
        self._is_cancelled = False
        self._is_timed_out = False
        self._events: asyncio.Queue[AgentEvent] = asyncio.Queue()
        self._reported_phases: set[Phase] = set()
        self._raw_char_counts: dict[str, int] = {}
        """The length of each step's text before filtering."""
        self._text_filter: ModelTextFilter | None = None
        self._step_id: str | None = None
        self._step_has_call = False
        self._step_has_unopened_reasoning = False
        self._separator = ""
        self._char_count_since_call = 0
        self._has_text_since_call = False
        self._has_text = False

    async def __aiter__(self) -> AsyncIterator[AgentEvent]:
        while not isinstance(event := await self._events.get(), TurnFinished):
            if not self.stop_requested.is_set():
                yield event
        yield event

    @property
    def message_content(self) -> list[Json]:
        """The parts of the user message. `request.text` is the last."""
        texts = (*self.request.notes, *self.request.resend_texts, self.request.text)
        return [{"type": "text", "text": text} for text in texts if text]

    @property
    def has_raw_text(self) -> bool:
        """Whether the server sent any assistant text, before filtering."""
        return bool(self._raw_char_counts)

    def cancel(self) -> None:
        self._is_cancelled = True
        self.stop_requested.set()

    def time_out(self) -> None:
        self._is_timed_out = True
        self.stop_requested.set()

    def report_phase(self, phase: Phase) -> None:
        if phase not in self._reported_phases:
            self._reported_phases.add(phase)
            self._events.put_nowait(Status(self.request.generation, phase))

    def report_answered(self) -> None:
        """Handle the stop reason `end_turn`."""
        self._flush_text()
        if self._has_text:
            self.report_phase(Phase.ANSWERED)

    def process_message(self, message: Json) -> None:
        """Process a streamed fragment or a whole message. Unknown types are ignored."""
        message_type = message.get("message_type")
        if message_type == "assistant_message":
            self._process_text(message, get_text(message.get("content")))
        elif message_type == "reasoning_message" and message.get("reasoning"):
            self._events.put_nowait(
                Reasoning(self.request.generation, remove_unprintable(message["reasoning"]))
            )
        elif message_type in TOOL_CALL_MESSAGE_TYPES:
            for call in get_tool_calls(message):
                self._process_tool_call(message, call)
        elif message_type == "tool_return_message":
            for result in message.get("tool_returns") or [message]:
                outcome: ToolOutcomeKind = "succeeded" if result["status"] == "success" else "failed"
                self.record_outcome(result.get("tool_call_id") or "", outcome)

    def process_stored_messages(self, messages: Sequence[Json]) -> None:
        """Process a run's stored messages, skipping the text that its stream already delivered."""
        streamed_char_counts = dict(self._raw_char_counts)
        for message in messages:
            if message["message_type"] == "assistant_message":
                streamed_char_count = streamed_char_counts.pop(_get_step_id(message), 0)
                self._process_text(message, get_text(message["content"])[streamed_char_count:])
            elif message["message_type"] != "reasoning_message":
                self.process_message(message)

    def record_outcome(self, call_id: str, outcome: ToolOutcomeKind) -> None:
        """Record and report the first outcome of a call. Later ones are ignored."""
        call = self.tool_calls.get(call_id)
        if call and call.name != SEND_MESSAGE_TOOL and call.outcome == "unknown":
            call.outcome = outcome
            self._events.put_nowait(ToolResult(self.request.generation, call.name, outcome == "succeeded"))

    def list_tool_outcomes(self) -> tuple[ToolOutcome, ...]:
        calls = self.tool_calls.values()
        return tuple(ToolOutcome(call.name, call.outcome) for call in calls if call.name != SEND_MESSAGE_TOOL)

    async def run_until_stopped[T](self, awaitable: Awaitable[T]) -> T | None:
        """Return the result of `awaitable`, or cancel it and return None when a stop is requested."""
        task, stop_task = asyncio.ensure_future(awaitable), asyncio.create_task(self.stop_requested.wait())
        try:
            await asyncio.wait([task, stop_task], return_when=asyncio.FIRST_COMPLETED)
        finally:
            task.cancel()
            stop_task.cancel()
            await asyncio.wait([task, stop_task])
        return None if task.cancelled() else task.result()

    async def request_approval(self, calls: Sequence[PendingToolCall]) -> ApprovalDecision:
        """Ask `request.approve`. A stop, an exception, or a yes with a correction is a denial."""
        decision = None
        if not self.stop_requested.is_set():
            try:
                decision = await self.run_until_stopped(self.request.approve(calls))
            except Exception:
                log.exception("The approval callback failed, so the calls are denied")
        if not isinstance(decision, ApprovalDecision) or self.stop_requested.is_set():
            return ApprovalDecision(approved=False)
        return ApprovalDecision(decision.approved is True and not decision.correction, decision.correction)

    async def run_client_tool(self, call_id: str, name: str, arguments: Json) -> tuple[bool, str]:
        """Run a device tool. Return whether it succeeded, and the result for the agent."""
        succeeded = False
        try:
            result, succeeded = await self.client_tools[name].run(arguments), True
        except ValueError as error:
            result = str(error)
        except Exception:
            log.exception("A device tool failed", extra={"tool": name})
            result = "The device could not do that."
        self.record_outcome(call_id, "succeeded" if succeeded else "failed")
        return succeeded, result

    def emit_finished(self, error: AgentError | None) -> None:
        """Emit `TurnFinished`."""
        if not error:
            self._flush_text()
            if self._has_text_since_call and not self.stop_requested.is_set():
                self.on_step(Step(0, self._step_has_unopened_reasoning))
        if self._is_cancelled:
            error = None
        elif self._is_timed_out:
            error = AgentError(
                Failure.TIMEOUT, "the run exceeded letta.run_timeout_seconds and was cancelled"
            )
        elif not error and not self._has_text:
            error = AgentError(Failure.EMPTY, "the agent's reply had no text")
        self._events.put_nowait(
            TurnFinished(
                self.request.generation,
                cancelled=self._is_cancelled,
                failure=error.failure if error else None,
                detail=str(error or ""),
                is_stored=self.is_stored,
                tool_outcomes=self.list_tool_outcomes() if self.is_stored else (),
            )
        )

    def _enter_step(self, message: Json) -> str:
        if (step_id := _get_step_id(message)) != self._step_id:
            self._flush_text()
            self._step_id, self._step_has_call, self._step_has_unopened_reasoning = step_id, False, False
            self._separator = "\n" if self._char_count_since_call else ""
        return step_id

    def _process_text(self, message: Json, text: str) -> None:
        if not text:
            return
        step_id = self._enter_step(message)
        self._raw_char_counts[step_id] = self._raw_char_counts.get(step_id, 0) + len(text)
        if self._text_filter is None:
            self._text_filter = ModelTextFilter(expects_unopened_reasoning=self.expects_unopened_reasoning)
        self._emit_segments(self._text_filter.feed(text))

    def _flush_text(self) -> None:
        if text_filter := self._text_filter:
            self._text_filter = None
            self._emit_segments(text_filter.flush())
            if text_filter.found_unopened_reasoning:
                self._step_has_unopened_reasoning = self.expects_unopened_reasoning = True

    def _emit_segments(self, segments: Iterable[Segment]) -> None:
        for segment in segments:
            if segment.is_reasoning:
                self._events.put_nowait(Reasoning(self.request.generation, segment.text))
                continue
            text, self._separator = self._separator + segment.text, ""
            self._char_count_since_call += len(text)
            if not text.isspace():
                self._has_text = self._has_text_since_call = True
            self._events.put_nowait(AssistantText(self.request.generation, text))

    def _process_tool_call(self, message: Json, call: Json) -> None:
        arguments = call.get("arguments") or ""
        if known_call := self.tool_calls.get(call.get("tool_call_id") or ""):
            known_call.argument_fragments.append(arguments)
        elif name := remove_unprintable(call.get("name") or ""):
            self.tool_calls[call["tool_call_id"]] = TrackedToolCall(name, [arguments])
            if name == SEND_MESSAGE_TOOL:
                self._process_text(message, str(parse_arguments(arguments).get("message") or ""))
                return
            self._enter_step(message)
            self._flush_text()
            if not self._step_has_call:
                char_count = self._char_count_since_call if self._has_text_since_call else 0
                self.on_step(Step(char_count, self._step_has_unopened_reasoning))
            self._step_has_call, self._has_text_since_call = True, False
            self._char_count_since_call, self._separator = 0, ""
            self._events.put_nowait(ToolCall(self.request.generation, name))


def raise_for_stop_reason(stop_reason: str | None, detail: str) -> None:
    """Raise `AgentError` unless `stop_reason` is a normal end. `detail` is the summarised server error."""
    if stop_reason == "cancelled":
        raise AgentError(Failure.BUSY, "another client cancelled the run")
    if stop_reason not in NORMAL_STOP_REASONS:
        raise AgentError(Failure.MODEL_ERROR, f"the run stopped with {stop_reason!s:.50}. {detail}".rstrip())


def _get_step_id(message: Json) -> str:
    """On the App Server, each step is a separate run and has no `step_id`."""
    return message.get("step_id") or message.get("run_id") or ""
