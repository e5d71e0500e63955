"""The owner of a room's conversation: one state machine, one event queue and one dispatcher."""

import asyncio
import logging
import math
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import assert_never

from pipecat.frames.frames import Frame
from pipecat.processors.frame_processor import FrameDirection

from roomside.audio import frames
from roomside.audio.enums import Earcon
from roomside.audio.output.speech_handle import SpeechOutcome
from roomside.bridge.agent import ApprovalDecision, ServerTurn, TurnFinished
from roomside.daemon.agent import frames as agent_frames
from roomside.daemon.agent.approval import ApprovalHandler, ApprovalRequest
from roomside.daemon.agent.processor import LettaAgentProcessor
from roomside.daemon.clock import Clock
from roomside.daemon.conversation import actions, events
from roomside.daemon.conversation.machine import ConversationStateMachine
from roomside.daemon.conversation.policy import ConversationPolicy
from roomside.daemon.conversation.states import State
from roomside.daemon.events import PublishEvent
from roomside.daemon.room.audio import RoomAudio
from roomside.daemon.room.commands import LocalCommands
from roomside.daemon.room.context import RoomContext, quote_text
from roomside.daemon.room.controls import RoomControls
from roomside.daemon.room.limits import MAX_BACKLOG_COUNT, MAX_TEXT_CHARS
from roomside.daemon.room.pipeline import FrameTap
from roomside.daemon.room.status import PendingConfirmation, RoomKind, RunStatus
from roomside.daemon.room.turn_recorder import TurnRecorder, get_run_phase
from roomside.daemon.turn_record import TurnRecord

log = logging.getLogger(__name__)

SILENCE_LEVEL_DB = -96.0


class RoomSession:
    """Passes every event of a room to its state machine, and executes the resulting actions.

    Args:
        audio: None for a room that takes only typed requests.
        create_agent_processor: Is given the handler through which the processor asks for approval.
        silence_alarm: Is given whether the wake word, and not a stop, silenced it.
        arbitrate_wake: Returns whether this room is the nearest to a wake word or name, given its level.
    """

    def __init__(
        self,
        name: str,
        kind: RoomKind,
        *,
        policy: ConversationPolicy,
        clock: Clock,
        audio: RoomAudio | None,
        are_earcons_enabled: bool,
        create_agent_processor: Callable[[ApprovalHandler], LettaAgentProcessor],
        controls: RoomControls,
        commands: LocalCommands,
        context: RoomContext,
        recorder: TurnRecorder,
        record_detection: Callable[[frames.WakeWordFrame | frames.IgnoredSpeechFrame], None],
        silence_alarm: Callable[[bool], None],
        publish: PublishEvent,
        arbitrate_wake: Callable[[str, float], Awaitable[bool]],
    ) -> None:
        self.name = name
        self.kind = kind
        self.audio = audio
        self.controls = controls
        self.state = State.IDLE
        self.agent = policy.default_agent
        self.confirmation: PendingConfirmation | None = None
        self.last_request_at_by_agent: dict[str, float] = {}
        self._policy = policy
        self._machine = ConversationStateMachine(policy)
        self._clock = clock
        self._are_earcons_enabled = are_earcons_enabled
        self._commands = commands
        self._context = context
        self._recorder = recorder
        self._record_detection = record_detection
        self._silence_alarm = silence_alarm
        self._publish = publish
        self._arbitrate_wake = arbitrate_wake
        self._events: deque[events.Event] = deque()
        self._deadline = math.inf
        self._deadline_timer: asyncio.TimerHandle | None = None
        self._run_phases: list[tuple[int, str]] = []
        self._record_futures: dict[int, asyncio.Future[TurnRecord]] = {}
        self._answer_futures: dict[events.Announcement, asyncio.Future[str | None]] = {}
        self._command_tasks: list[asyncio.Task[None]] = []
        self._closed = asyncio.Event()
        self._has_no_turns = asyncio.Event()
        self._has_no_turns.set()

        self._agent_processor = create_agent_processor(self._request_approval)
        self.audio_tap = FrameTap(self._consume_audio_frame, is_direct=False)
        # Direct, so that the agent's frames and its approval requests reach the event queue in order.
        self._agent_tap = FrameTap(self._consume_agent_frame, is_direct=True)
        self.processors = [self.audio_tap, self._agent_processor, self._agent_tap]
        """Each tap consumes the frames of its neighbours, so audio and agent frames never meet."""
        if audio:
            self.processors[:1] = [audio.input.processor, self.audio_tap, audio.output]

    @property
    def is_persistent(self) -> bool:
        """It is a physical room, which has a wake word and keeps its settings and timers."""
        return self.kind in ("local", "satellite")

    @property
    def is_muted(self) -> bool:
        return self._machine.is_muted

    @property
    def is_busy(self) -> bool:
        return self._machine.is_busy

    @property
    def default_agent(self) -> str:
        return self._machine.default_agent

    @property
    def last_speech(self) -> events.CommandReply | None:
        return self._machine.last_speech

    @property
    def level_db(self) -> float:
        return self.audio.input.level_db if self.audio else SILENCE_LEVEL_DB

    def list_runs(self) -> list[RunStatus]:
        """Return the unfinished turns, oldest first."""
        return [self._recorder.describe_run(turn) for turn in self._machine.turns]

    def announce_text(self, text: str, *, is_urgent: bool = False) -> None:
        """Quiet hours do not lower an urgent announcement."""
        self.post_event(self._create_announcement(text, should_listen=False, is_urgent=is_urgent))

    def note_announcement(self, text: str) -> None:
        """Tell the agents of `text`, which the user heard before the room opened."""
        self._context.add_event(f"the room announced {quote_text(text)}.")

    async def announce_and_listen(self, text: str, *, is_urgent: bool = False) -> str | None:
        """Speak `text`, then return the next utterance, or None if nobody answers. No agent receives it."""
        announcement = self._create_announcement(text, should_listen=True, is_urgent=is_urgent)
        future = self._answer_futures[announcement] = asyncio.Future[str | None]()
        self.post_event(announcement)
        return await asyncio.shield(future)

    async def ask_agent(
        self, text: str, *, speak: bool = True, listen: bool = False, agent: str | None = None
    ) -> TurnRecord:
        """Send `text`, and return when its turn ends. Cancellation withdraws a queued request."""
        self._validate_text(text)
        generation, speak = next(self._machine.generations), speak and self.audio is not None
        future = self._record_futures[generation] = asyncio.Future[TurnRecord]()
        self.post_event(events.TextRequested(generation, text, agent, speak, listen and speak))
        try:
            return await asyncio.shield(future)
        except asyncio.CancelledError:
            self.post_event(events.RequestWithdrawn(generation))
            raise

    def attach_server_turn(self, server_turn: ServerTurn) -> None:
        generation = next(self._machine.generations)
        self.post_event(events.ServerTurnStarted(generation, server_turn.agent))
        self._agent_processor.attach_server_turn(server_turn, generation)

    def stop(self) -> None:
        self.post_event(events.StopRequested())

    def resolve_confirmation(self, confirmation_id: int, *, approved: bool) -> bool:
        """Returns False, and decides nothing, unless `confirmation_id` is the pending confirmation."""
        self.post_event(events.TimeAdvanced())
        if is_pending := self.confirmation is not None and self.confirmation.id == confirmation_id:
            self.post_event(events.ConfirmationAnswered(confirmation_id, approved))
        return is_pending

    def select_agent(self, agent: str) -> None:
        """Make `agent`, a name or id that Letta knows, the room's default."""
        self.controls.select_agent(agent)

    def hang_up(self) -> None:
        """Cancel the foreground turn and deny every question. Background answers become waiting answers."""
        self.post_event(events.CallerHungUp())

    async def wait_for_background_runs(self) -> None:
        """Return once the room has no unfinished turn."""
        await self._has_no_turns.wait()

    async def wait_closed(self) -> None:
        await self._closed.wait()

    def close(self) -> None:
        self.controls.close()
        self.post_event(events.RoomClosed())
        self._closed.set()

    def post_event(self, event: events.Event) -> None:
        """Process `event` now, or, if an action posted it, after the current event's other actions."""
        self._events.append(event)
        if len(self._events) > 1:
            return
        while self._events:
            try:
                self._process_event(self._events[0])
            except Exception:  # A fault in one event must not leave the room unresponsive.
                log.exception("A room event failed", extra={"room": self.name})
            self._events.popleft()

    def _process_event(self, event: events.Event) -> None:
        machine = self._machine
        emitted = machine.process_event(event, self._clock.get_monotonic_time())
        self._schedule_deadline(machine.deadline)
        if machine.state is not self.state:
            self.state = machine.state
            self._publish("state", state=self.state.value)
        if machine.agent != self.agent:
            self.agent = machine.agent
            self._publish("agent", agent=self.agent)
        for action in emitted:
            self._dispatch_action(action)
        if (
            run_phases := [(turn.generation, get_run_phase(turn)) for turn in machine.turns]
        ) != self._run_phases:
            self._run_phases = list(run_phases)
            self._has_no_turns.clear() if run_phases else self._has_no_turns.set()
            self._publish("runs")

    def _dispatch_action(self, action: actions.Action) -> None:
        match action:
            case frames.ListeningModeFrame() | frames.ResetCallerFrame():
                if self.audio:
                    self.audio_tap.send_frame(action, FrameDirection.UPSTREAM)
            case frames.EarconFrame():
                if self._are_earcons_enabled or action.earcon is Earcon.ALARM:
                    self._send_to_output(action)
            case frames.PlaySpeechFrame():
                if self.audio and self.audio.transport.has_loudspeaker:
                    self._send_to_output(action)
                elif self.audio:
                    self._send_to_output(frames.CancelSpeechFrame(action.speech))
                else:
                    action.speech.set_outcome(SpeechOutcome.CANCELLED)
                    self.post_event(frames.PlaybackFinishedFrame(action.speech))
            case frames.SynthesizeSpeechFrame() | frames.PauseSpeechFrame() | frames.CancelSpeechFrame():
                self._send_to_output(action)
            case agent_frames.PrepareAgentFrame() | agent_frames.CancelRunFrame():
                self._agent_tap.send_frame(action, FrameDirection.UPSTREAM)
            case actions.SendRequest(turn=turn):
                self.last_request_at_by_agent[turn.agent] = self._clock.get_monotonic_time()
                self._agent_tap.send_frame(self._context.build_request_frame(turn), FrameDirection.UPSTREAM)
            case actions.PublishTranscript():
                self._publish("transcript", generation=action.generation, text=action.text)
            case actions.PublishConfirmation():
                self._publish_confirmation(action)
            case actions.ResolveApproval():
                self._resolve_approval(action)
            case actions.ExecuteCommand():
                self._command_tasks = [task for task in self._command_tasks if not task.done()]
                self._command_tasks.append(asyncio.create_task(self._execute_command(action)))
            case actions.SilenceAlarm():
                self._silence_alarm(action.by_wake_word)
            case actions.FinishAnnouncement():
                self._finish_announcement(action)
            case actions.RecordTurn(turn=turn):
                self._context.mark_finished(turn)
                record = self._recorder.record_turn(turn)
                if future := self._record_futures.pop(turn.generation, None):
                    future.set_result(record)
            case actions.RecordDetection():
                self._record_detection(action.detection)
            case actions.InvokeCallback():
                action.callback()
            case _:
                assert_never(action)

    def _send_to_output(self, frame: Frame) -> None:
        if self.audio:
            self.controls.update_output_volume()
            self.audio_tap.send_frame(frame, FrameDirection.DOWNSTREAM)

    def _publish_confirmation(self, action: actions.PublishConfirmation) -> None:
        confirmation, request = action.confirmation, action.confirmation.request
        expires_at = None if action.deadline is None else self._clock.convert_to_unix_time(action.deadline)
        is_new = self.confirmation is None or self.confirmation.id != confirmation.id
        self.confirmation = PendingConfirmation(
            confirmation.id, confirmation.question, request.tool_calls, expires_at
        )
        fields = {"generation": request.generation, "id": confirmation.id, "expires_at": expires_at}
        if is_new:
            calls = [{"tool": call.tool, "arguments": call.arguments} for call in request.tool_calls]
            self._publish("confirmation", **fields, question=confirmation.question, actions=calls)
        else:
            self._publish("confirmation_deadline", **fields)

    def _resolve_approval(self, action: actions.ResolveApproval) -> None:
        action.request.set_decision(action.decision)
        if action.confirmation_id is not None:
            self.confirmation = None
            self._publish(
                "confirmed",
                generation=action.request.generation,
                id=action.confirmation_id,
                approved=action.decision.approved,
                reason=action.reason.value,
            )

    def _finish_announcement(self, action: actions.FinishAnnouncement) -> None:
        if action.was_played:
            answer = f" The user answered {quote_text(action.answer)}." if action.answer else ""
            self._context.add_event(f"the room announced {quote_text(action.announcement.text)}.{answer}")
        if future := self._answer_futures.pop(action.announcement, None):
            future.set_result(action.answer)

    async def _execute_command(self, action: actions.ExecuteCommand) -> None:
        reply = events.CommandReply("")
        try:
            reply = await self._commands.execute_command(action.command)
        except Exception:
            log.exception("A local command failed", extra={"room": self.name})
            self.post_event(events.EarconRequested(Earcon.ERROR))
        self.post_event(events.CommandFinished(action.generation, reply))

    async def _request_approval(self, request: ApprovalRequest) -> ApprovalDecision:
        self.post_event(request)
        return await request.wait_for_decision()

    async def _consume_audio_frame(self, frame: Frame) -> bool:
        match frame:
            case frames.WakeWordFrame():
                if is_nearest := await self._arbitrate_wake(frame.word, frame.level_db):
                    self._publish("wake", word=frame.word)
                self.post_event(frame if is_nearest else events.WakeArbitrationLost())
            case frames.UtteranceFrame() if self._policy.do_names_wake:
                mention = self._policy.match_agent_name(frame.text)
                is_nearest = mention is None or await self._arbitrate_wake(mention.agent, frame.level_db)
                self.post_event(frame if is_nearest else replace(frame, text=""))
            case (
                frames.SpeechStartedFrame()
                | frames.UtteranceFrame()
                | frames.IgnoredSpeechFrame()
                | frames.PlaybackStartedFrame()
                | frames.PlaybackFinishedFrame()
            ):
                self.post_event(frame)
            case _:
                return False
        return True

    async def _consume_agent_frame(self, frame: Frame) -> bool:
        match frame:
            case agent_frames.AgentEventFrame(event=event):
                is_running = any(
                    turn.generation == event.generation and turn.is_running for turn in self._machine.turns
                )
                if is_running or isinstance(event, TurnFinished):
                    self._recorder.publish_agent_event(event)
                self.post_event(event)
            case (
                agent_frames.DraftTextFrame()
                | agent_frames.AnswerStartFrame()
                | agent_frames.AnswerTextFrame()
                | agent_frames.AnswerEndFrame()
            ):
                if isinstance(frame, agent_frames.AnswerEndFrame) and frame.is_retracted:
                    self._publish("answer_retracted", generation=frame.generation)
                self.post_event(frame)
            case _:
                return False
        return True

    def _schedule_deadline(self, deadline: float) -> None:
        if deadline == self._deadline:
            return
        if self._deadline_timer:
            self._deadline_timer.cancel()
        self._deadline = deadline
        if deadline < math.inf:
            delay_seconds = deadline - self._clock.get_monotonic_time()
            self._deadline_timer = asyncio.get_running_loop().call_later(delay_seconds, self._handle_deadline)

    def _handle_deadline(self) -> None:
        self._deadline = math.inf
        self.post_event(events.TimeAdvanced())

    def _create_announcement(self, text: str, *, should_listen: bool, is_urgent: bool) -> events.Announcement:
        self._validate_text(text)
        return events.Announcement(text, should_listen, self.controls.volume / 100 if is_urgent else None)

    def _validate_text(self, text: str) -> None:
        if self.state is State.CLOSED:
            raise ValueError("the room has closed")
        if not text.strip() or len(text) > MAX_TEXT_CHARS:
            raise ValueError(f"the text must have between 1 and {MAX_TEXT_CHARS:,} characters")
        if self._machine.backlog_count >= MAX_BACKLOG_COUNT:
            raise ValueError(f"{MAX_BACKLOG_COUNT} requests and announcements are already waiting")
