"""A Letta agent in the position of an LLM service in a Pipecat pipeline."""

import asyncio
import itertools
import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, override

from pipecat.frames.frames import (
    EndFrame,
    Frame,
    InterruptionFrame,
    LLMContextFrame,
    StartFrame,
    TranscriptionFrame,
    UserStartedSpeakingFrame,
)
from pipecat.processors.frame_processor import FrameDirection, FrameProcessor

from roomside.bridge.agent import (
    AgentError,
    AgentEvent,
    ApprovalDecision,
    Backend,
    ClientTool,
    Conversation,
    Failure,
    KeyValueStore,
    PendingToolCall,
    Request,
    ServerTurn,
    ToolInfo,
    Trust,
    Turn,
    TurnFinished,
)
from roomside.bridge.letta import create_backend
from roomside.bridge.letta.settings import LettaSettings
from roomside.daemon.agent.approval import ApprovalHandler, ApprovalRequest, deny_request
from roomside.daemon.agent.frames import AgentEventFrame, AgentRequestFrame, CancelRunFrame, PrepareAgentFrame
from roomside.daemon.agent.notes import ContextNoteBuilder
from roomside.daemon.agent.response_aggregator import ResponseAggregator, SpeakMode
from roomside.daemon.agent.tool_cache import ToolCache

log = logging.getLogger(__name__)

MAX_RESEND_TEXT_COUNT = 8


@dataclass
class _Run:
    generation: int
    agent: str
    is_cancelled: bool = False
    clearance: asyncio.Task[bool] | None = None
    """The tool check and the read-back, which precede the request."""
    turn: Turn | None = None
    task: asyncio.Task[Any] | None = None


class LettaAgentProcessor(FrameProcessor):
    """Sends each final transcript to a Letta agent, and pushes its answer as `LLMTextFrame`s.

    It takes a `TranscriptionFrame`, or the last user message of an `LLMContextFrame`; Letta keeps the
    history. An `InterruptionFrame` cancels the runs and suppresses their late tokens. Reasoning, tool calls
    and the text before a tool call are never part of the answer. Runs of one agent are sequential.

    Args:
        get_conversation: Returns the conversation of an agent, given the agent's name.
        agent: The agent for frames that name none.
        speak: When text is released; see `letta.speak`.
        approve: Decides on tool calls and read-backs. The default denies them all.
        tools: Client tools offered with each request.
        get_trusted_tools: Returns the tools of an agent that need no approval.
        note_builder: Shared by the processors that use one conversation.
        send_voice_note: Tell the agent from time to time that its answers are spoken.
    """

    def __init__(
        self,
        get_conversation: Callable[[str], Conversation],
        agent: str,
        *,
        speak: SpeakMode = "auto",
        approve: ApprovalHandler = deny_request,
        tools: Sequence[ClientTool] = (),
        get_trusted_tools: Callable[[str], frozenset[str]] = lambda agent: frozenset(),
        note_builder: ContextNoteBuilder | None = None,
        send_voice_note: bool = True,
    ) -> None:
        super().__init__()
        self._get_conversation = get_conversation
        self._agent = agent
        self._speak = speak
        self._approve = approve
        self._tools = tools
        self._get_trusted_tools = get_trusted_tools
        self._note_builder = note_builder or ContextNoteBuilder()
        self._send_voice_note = send_voice_note
        self._owned_backend: Backend | None = None
        self._maintenance: asyncio.Task[Any] | None = None
        self._tool_cache = ToolCache(self._prepare_conversation)
        self._agent_locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._runs: dict[int, _Run] = {}
        self._generations = itertools.count(-1, -1)
        """For standard frames. Negative, so that they never equal an AgentRequestFrame's."""
        self._resend_texts: list[str] = []
        self._last_context_message: object = None

    @classmethod
    def from_settings(
        cls, settings: LettaSettings, *, store: KeyValueStore | None = None, **options: Any
    ) -> Self:
        """Create a processor with its own connection, which is closed when the pipeline ends.

        `store` persists the id of a named conversation and the run in flight. `options` are the
        constructor's keyword arguments.
        """
        if not settings.agent:
            raise ValueError("settings.agent must name a Letta agent")
        backend = create_backend(settings, store)
        get_conversation = partial(backend.get_conversation, name=settings.conversation)
        processor = cls(get_conversation, settings.agent, **{"speak": settings.speak, **options})
        processor._owned_backend = backend
        return processor

    def attach_server_turn(self, server_turn: ServerTurn, generation: int) -> None:
        """Treat a turn that the server started as the run `generation`."""
        run = _Run(generation, server_turn.agent)
        run.turn = server_turn.attach_request(self._create_request(run, ""))
        self._start_run(run, None)

    @override
    async def process_frame(self, frame: Frame, direction: FrameDirection) -> None:
        await super().process_frame(frame, direction)
        match frame:
            case AgentRequestFrame():
                self._start_run(_Run(frame.generation, frame.agent), frame)
            case TranscriptionFrame():
                self._start_standard_run(frame.text)
            case LLMContextFrame():
                self._handle_context(frame)
            case PrepareAgentFrame():
                self._tool_cache.prefetch_tools(frame.agent)
            case CancelRunFrame():
                if run := self._runs.get(frame.generation):
                    self._cancel_run(run)
            case _:
                await self._observe_frame(frame)
                await self.push_frame(frame, direction)

    @override
    async def cleanup(self) -> None:
        """The backend follows a cancelled run to its end, with or without a reader."""
        self._tool_cache.clear()
        for run in self._runs.values():
            self._cancel_run(run)
        for task in [self._maintenance, *(run.task for run in self._runs.values())]:
            if task:
                await self.cancel_task(task)
        if self._owned_backend:
            await self._owned_backend.close()
        await super().cleanup()  # type: ignore[no-untyped-call]

    async def _observe_frame(self, frame: Frame) -> None:
        match frame:
            case StartFrame() if self._owned_backend:
                self._maintenance = self.create_task(self._owned_backend.maintain_connection())
            case UserStartedSpeakingFrame():
                self._tool_cache.prefetch_tools(self._agent)
            case InterruptionFrame():
                for run in self._runs.values():
                    self._cancel_run(run)
            case EndFrame() if tasks := [run.task for run in self._runs.values() if run.task]:
                await asyncio.wait(tasks)

    def _handle_context(self, frame: LLMContextFrame) -> None:
        """A speculative context is ignored, because a sent turn can run tools."""
        message = next(reversed(frame.context.get_messages()), None)
        is_new = message is not self._last_context_message and not frame.speculation
        if is_new and isinstance(message, dict) and message["role"] == "user":
            self._last_context_message, content = message, message["content"]
            parts = [content] if isinstance(content, str) else [str(part.get("text", "")) for part in content]
            self._start_standard_run(" ".join(parts))

    def _start_standard_run(self, text: str) -> None:
        if text.strip():
            frame = AgentRequestFrame(text, "", "", generation=next(self._generations), agent=self._agent)
            self._start_run(_Run(frame.generation, frame.agent), frame)

    def _start_run(self, run: _Run, frame: AgentRequestFrame | None) -> None:
        self._runs[run.generation] = run
        run.task = self.create_task(self._execute_run(run, frame))

    def _cancel_run(self, run: _Run) -> None:
        if not run.is_cancelled:
            run.is_cancelled = True
            if run.turn:
                run.turn.cancel()
            elif run.clearance:
                run.clearance.cancel()

    async def _execute_run(self, run: _Run, frame: AgentRequestFrame | None) -> None:
        """Push the run's frames, ending with exactly one TurnFinished."""
        conversation = self._get_conversation(run.agent)
        aggregator = ResponseAggregator(run.generation, self._speak, conversation.get_release_threshold)
        # A server turn already holds the conversation, so it must not wait behind a request that it blocks.
        async with self._agent_locks[run.agent] if frame else asyncio.Lock():
            if frame and run.generation < 0:
                frame.resend_texts, self._resend_texts = self._resend_texts, []
            try:
                if frame:
                    await self._send_request(run, frame, conversation)
                result = await self._stream_events(run, aggregator)
            except AgentError as error:
                result = TurnFinished(run.generation, False, error.failure, str(error), is_stored=False)
            except Exception as error:
                log.exception("The agent backend raised an unexpected error")
                result = TurnFinished(run.generation, failure=Failure.OFFLINE, detail=type(error).__name__)
            if result.cancelled or result.failure:
                self._note_builder.reset_agent(run.agent)
            if frame and run.generation < 0 and run.is_cancelled and not result.is_stored:
                self._resend_texts = [*frame.resend_texts, frame.text][-MAX_RESEND_TEXT_COUNT:]
            await self._push_event(run, aggregator, result)
            del self._runs[run.generation]
            if result.failure and run.generation < 0:
                await self.push_error(f"The Letta run failed ({result.failure}): {result.detail}")

    async def _send_request(self, run: _Run, frame: AgentRequestFrame, conversation: Conversation) -> None:
        """Set `run.turn`, unless the run is cancelled or its read-back is denied."""
        if not (run.is_cancelled or frame.is_typed):
            text = " ".join([*frame.resend_texts, frame.text])
            run.clearance = asyncio.create_task(self._clear_text(run, text))
            await asyncio.wait([run.clearance])
            if run.clearance.cancelled() or not run.clearance.result():
                return
        if not run.is_cancelled:
            notes = self._note_builder.build_notes(
                run.agent,
                frame.context_notes,
                asyncio.get_running_loop().time(),
                needs_voice_note=self._send_voice_note and frame.will_be_spoken,
            )
            request = self._create_request(run, frame.text, [*notes, *frame.event_notes], frame.resend_texts)
            run.turn = conversation.send(request)

    async def _clear_text(self, run: _Run, text: str) -> bool:
        """Return whether `text` may be sent. It is read back if a tool of the agent cannot be confirmed."""
        tools = await self._tool_cache.take_tools(run.agent)
        if all(tool.trust is not Trust.UNGUARDED for tool in tools):
            return True
        return (await self._approve(ApprovalRequest(run.generation, run.agent, read_back_text=text))).approved

    async def _prepare_conversation(self, agent: str) -> Sequence[ToolInfo]:
        return await self._get_conversation(agent).prepare_turn(self._get_trusted_tools(agent))

    def _create_request(
        self, run: _Run, text: str, notes: Sequence[str] = (), resend_texts: Sequence[str] = ()
    ) -> Request:
        async def approve_calls(calls: Sequence[PendingToolCall]) -> ApprovalDecision:
            return await self._approve(ApprovalRequest(run.generation, run.agent, calls))

        trusted_tools = self._get_trusted_tools(run.agent)
        return Request(run.generation, text, notes, self._tools, approve_calls, resend_texts, trusted_tools)

    async def _stream_events(self, run: _Run, aggregator: ResponseAggregator) -> TurnFinished:
        if run.turn is None:
            return TurnFinished(run.generation, cancelled=True, is_stored=False)
        async for event in run.turn:
            if event.generation != run.generation:
                continue
            if isinstance(event, TurnFinished):
                return event
            await self._push_event(run, aggregator, event)
        raise RuntimeError("the turn ended with no TurnFinished event")

    async def _push_event(self, run: _Run, aggregator: ResponseAggregator, event: AgentEvent) -> None:
        for frame in aggregator.process_event(event):
            if not run.is_cancelled:
                await self.push_frame(frame)
        if not run.is_cancelled or isinstance(event, TurnFinished):
            await self.push_frame(AgentEventFrame(event))
