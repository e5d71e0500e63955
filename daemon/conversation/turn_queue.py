"""A room's unfinished turns: one in the foreground, and the rest queued or in the background."""

import math
from typing import assert_never

from roomside.audio.enums import Earcon
from roomside.audio.frames import EarconFrame
from roomside.audio.output.speech_handle import SpeechHandle, SpeechOutcome
from roomside.bridge import agent
from roomside.daemon.agent.frames import CancelRunFrame
from roomside.daemon.conversation.actions import EmitAction, PublishTranscript, RecordTurn, SendRequest
from roomside.daemon.conversation.answers import AnswerSpeeches
from roomside.daemon.conversation.confirmations import DENIED, Confirmations
from roomside.daemon.conversation.policy import ConversationPolicy
from roomside.daemon.conversation.speech_queue import QueuedSpeech, SpeechQueue
from roomside.daemon.conversation.states import RunState, RunTrigger
from roomside.daemon.conversation.turn_handle import ResolutionReason, TurnHandle, TurnOutcome

_CUT_SHORT_OUTCOMES = (TurnOutcome.INTERRUPTED, TurnOutcome.CANCELLED, TurnOutcome.UNSPOKEN)


class TurnQueue:
    """Runs one turn at a time for each agent. Only the foreground turn speaks or asks a question."""

    def __init__(self, emit: EmitAction, speeches: SpeechQueue, policy: ConversationPolicy) -> None:
        self._emit = emit
        self._speeches = speeches
        self._policy = policy
        self._limits = policy.limits
        self._interrupted_by_agent: dict[str, TurnHandle] = {}
        self.confirmations = Confirmations(emit, speeches, policy)
        self.answers = AnswerSpeeches(emit, speeches, policy)
        self.turns: list[TurnHandle] = []
        self.foreground: TurnHandle | None = None

    @property
    def foreground_turns(self) -> list[TurnHandle]:
        """The foreground turn, and the queued turns that will follow it."""
        return [turn for turn in self.turns if not turn.is_background]

    @property
    def confirming_turn(self) -> TurnHandle | None:
        return self.foreground if self.foreground and self.foreground.is_confirming else None

    def find_turn(self, generation: int) -> TurnHandle | None:
        return next((turn for turn in self.turns if turn.generation == generation), None)

    def find_running_turn(self, generation: int) -> TurnHandle | None:
        turn = self.find_turn(generation)
        return turn if turn and turn.is_running else None

    def queue_turn(self, turn: TurnHandle) -> None:
        """Add `turn`. A spoken request merges with the previous one if that is queued for the same agent."""
        last = self.turns[-1] if self.turns else None
        if (
            last
            and last.run.state is RunState.QUEUED
            and (last.is_spoken_request and turn.is_spoken_request and last.agent == turn.agent)
            and len(last.text) < self._limits.max_merged_characters
        ):
            last.text = f"{last.text} {turn.text}"
            last.speech_ended_at, last.transcribed_at = turn.speech_ended_at, turn.transcribed_at
            last.last_interaction_at = turn.last_interaction_at
            if turn.trigger is not last.trigger:
                last.was_background_announced = False
            self._emit(PublishTranscript(last.generation, turn.text))
            return
        self.turns.append(turn)
        if turn.is_spoken_request:
            self._emit(PublishTranscript(turn.generation, turn.text))

    def cancel_turn(
        self, turn: TurnHandle, outcome: TurnOutcome | agent.Failure, now: float, *, resend: bool = False
    ) -> None:
        """End the turn's run, confirmation and speeches. With `resend`, unstored text is sent again."""
        turn.outcome = turn.outcome or outcome
        turn.should_resend = resend and turn.is_spoken_request
        self.confirmations.resolve_confirmation(turn, DENIED, ResolutionReason.CANCELLED, now)
        self.answers.discard_draft(turn)
        self._speeches.cancel_matching(now, lambda entry: entry.turn is turn)
        if turn.is_running:
            turn.run.apply_trigger(RunTrigger.CANCEL, now)
            self._emit(CancelRunFrame(turn.generation))
        elif turn.run.state is RunState.QUEUED:
            turn.run.apply_trigger(RunTrigger.FINISH, now)

    def cancel_turns(self, turns: list[TurnHandle], now: float) -> None:
        """Cancel `turns`, and withdraw all text that was to be resent."""
        for turn in turns:
            self.cancel_turn(turn, TurnOutcome.CANCELLED, now)
        for turn in self._interrupted_by_agent.values():
            turn.should_resend = False

    def move_to_background(self, turn: TurnHandle) -> None:
        turn.is_background = True
        if turn is self.foreground:
            self.foreground = None

    def queue_notice(self, key: str, agent_name: str, turn: TurnHandle | None = None) -> None:
        text = self._policy.phrases.format_phrase(key, agent=agent_name)
        speech = SpeechHandle(text, voice=self._policy.voices.get(agent_name))
        self._speeches.pending.append(QueuedSpeech(speech, turn))

    def handle_agent_event(self, event: agent.AgentEvent, now: float) -> None:
        turn = self.find_turn(event.generation)
        if turn is None or not (turn.is_running or turn.run.state is RunState.CANCELLING):
            return
        match event:
            case agent.TurnFinished():
                self._finish_run(turn, event, now)
            case _ if not turn.is_running:
                pass
            case agent.Status():
                self._handle_status(turn, event.phase, now)
            case agent.AssistantText() | agent.Reasoning():
                turn.first_token_at = turn.first_token_at or now
            case agent.ToolCall():
                turn.first_token_at = turn.first_token_at or now
                turn.tool_names.append(event.name)
                turn.run.apply_trigger(RunTrigger.TOOL_CALL, now)
            case agent.ToolResult():
                turn.run.apply_trigger(RunTrigger.TOOL_RESULT, now)
            case _:
                assert_never(event)

    def handle_speech_finished(self, turn: TurnHandle, speech: SpeechHandle, now: float) -> None:
        """A speech of `turn` ended, and the state machine had not cancelled it."""
        is_completed = speech.outcome is SpeechOutcome.COMPLETED
        is_tool_working = turn.run.state is RunState.TOOL_WORKING
        if speech is turn.question_speech:
            if is_completed:
                self.confirmations.await_answer(turn, now)
            else:
                self.confirmations.resolve_confirmation(turn, DENIED, ResolutionReason.UNSPOKEN, now)
        elif speech in turn.answer_speeches:
            if not is_completed:
                turn.outcome = turn.outcome or TurnOutcome.UNSPOKEN
            elif not (turn.played_text or turn.outcome or speech.is_truncated or is_tool_working):
                self._fail_turn(turn, agent.Failure.EMPTY)

    def get_deadline(self, *, is_user_speaking: bool) -> float:
        deadlines = [turn.run.deadline for turn in self.turns]
        if not is_user_speaking:
            deadlines += [turn.confirmation_state.deadline for turn in self.turns]
            if turn := self._get_silent_foreground():
                deadlines += [turn.background_at, turn.cue_at]
        return min(deadlines, default=math.inf)

    def handle_timeouts(self, now: float, *, is_user_speaking: bool) -> None:
        for turn in self.turns:
            if now >= turn.confirmation_state.deadline and not is_user_speaking:
                self.confirmations.handle_timeout(turn, now)
            if now < turn.run.deadline:
                continue
            if turn.is_running:
                self.cancel_turn(turn, agent.Failure.TIMEOUT, now)
                self._fail_turn(turn, agent.Failure.TIMEOUT)
            else:
                turn.run.apply_trigger(RunTrigger.FINISH, now)

    def remove_finished_turns(self, now: float) -> TurnHandle | None:
        """Record each turn whose run and speeches have ended. Returns the foreground turn, if it is one."""
        finished_foreground = None
        for turn in self.turns.copy():
            if turn.run.state is not RunState.FINISHED or self._speeches.has_speech_of(turn):
                continue
            if turn is self.foreground:
                finished_foreground, self.foreground = turn, None
            self.record_turn(turn, now)
        return finished_foreground

    def record_turn(self, turn: TurnHandle, now: float) -> None:
        self.turns.remove(turn)
        turn.finished_at = now
        if turn.outcome is None and turn.is_answer_deferred:
            turn.outcome = TurnOutcome.DEFERRED
            self.queue_notice("answer_waiting", turn.agent)
        turn.outcome = turn.outcome or TurnOutcome.ANSWERED
        if turn.outcome in _CUT_SHORT_OUTCOMES and turn.result:
            self._interrupted_by_agent[turn.agent] = turn
        self._emit(RecordTurn(turn))

    def update_background(self, now: float) -> None:
        """Play the cue of a silent foreground run, and move it to the background when its time is up."""
        turn = self._get_silent_foreground()
        if turn is None:
            return
        if now >= turn.background_at:
            self.move_to_background(turn)
            if turn.is_running:
                self._announce_background(
                    turn, "agent_busy" if turn.is_waiting_for_agent else "still_working"
                )
        elif now >= turn.cue_at:
            turn.cue_at = now + self._limits.cue_interval_seconds
            if turn.should_speak and turn.is_running and self._speeches.current is None:
                self._emit(EarconFrame(Earcon.WORKING))

    def start_next_turns(self, now: float) -> None:
        """Fill the foreground, and send each queued turn whose agent is free."""
        if self.foreground is None:
            turns = (turn for turn in self.turns if turn.confirmation or self._speeches.has_speech_of(turn))
            requests = (turn for turn in self.foreground_turns if not self._find_blocking_turn(turn))
            if turn := next(requests, None) or next(turns, None):
                self.foreground, turn.is_background = turn, False
        for turn in self.turns:
            if turn.run.state is not RunState.QUEUED:
                continue
            blocking_turn = self._find_blocking_turn(turn)
            if blocking_turn is None and (turn.is_background or turn is self.foreground):
                self._send_request(turn, now)
            elif blocking_turn and blocking_turn.is_background:
                turn.is_background = True
                self._announce_background(turn, "agent_busy")
        if self.foreground:
            self.confirmations.ask_queued_question(self.foreground, now)

    def _get_silent_foreground(self) -> TurnHandle | None:
        turn = self.foreground
        return turn if turn and not (turn.confirmation or self._speeches.has_speech_of(turn)) else None

    def _find_blocking_turn(self, turn: TurnHandle) -> TurnHandle | None:
        earlier_turns = self.turns[: self.turns.index(turn)]
        return next((earlier for earlier in earlier_turns if earlier.agent == turn.agent), None)

    def _announce_background(self, turn: TurnHandle, key: str) -> None:
        if turn.should_speak and not turn.was_background_announced:
            turn.was_background_announced = True
            self.queue_notice(key, turn.agent)

    def _send_request(self, turn: TurnHandle, now: float) -> None:
        if previous := self._interrupted_by_agent.pop(turn.agent, None):
            is_recent = now - previous.finished_at < self._limits.resend_seconds
            turn.inherit_from_interrupted(previous, may_resend=is_recent)
        turn.run.apply_trigger(RunTrigger.SEND, now)
        turn.background_at = now + self._limits.background_after_seconds
        turn.cue_at = now + self._limits.first_cue_seconds
        if not turn.is_spoken_request:
            self._emit(PublishTranscript(turn.generation, turn.text))
        self._emit(SendRequest(turn))

    def _handle_status(self, turn: TurnHandle, phase: agent.Phase, now: float) -> None:
        if turn.requested_at is not None or turn.run.state is not RunState.THINKING:
            return
        if phase is agent.Phase.WAITING and math.isfinite(turn.background_at):
            turn.is_waiting_for_agent = True
            turn.background_at = min(turn.background_at, now + self._limits.busy_notice_seconds)
        elif phase is agent.Phase.SENT:
            turn.requested_at, turn.is_waiting_for_agent = now, False
            turn.background_at = now + self._limits.background_after_seconds
            turn.run.apply_trigger(RunTrigger.SEND, now)

    def _finish_run(self, turn: TurnHandle, result: agent.TurnFinished, now: float) -> None:
        was_running = turn.is_running
        turn.result = result
        turn.run.apply_trigger(RunTrigger.FINISH, now)
        self.confirmations.resolve_confirmation(turn, DENIED, ResolutionReason.CANCELLED, now)
        self.answers.discard_draft(turn)
        for speech in turn.answer_speeches:
            speech.end_text()
        if result.failure is None and not result.cancelled:
            turn.has_agent_replied = True
        elif was_running and result.failure:
            self._fail_turn(turn, result.failure)
        elif was_running and turn.outcome is None:
            turn.outcome = TurnOutcome.CANCELLED
            if turn.should_speak:
                self.queue_notice("cancelled", turn.agent, turn)

    def _fail_turn(self, turn: TurnHandle, failure: agent.Failure) -> None:
        turn.outcome = failure
        is_expected_silence = failure is agent.Failure.EMPTY and not turn.text
        if turn.should_speak and not is_expected_silence:
            self.queue_notice(FAILURE_PHRASE_KEYS[failure], turn.agent, turn)


FAILURE_PHRASE_KEYS = {
    agent.Failure.OFFLINE: "offline",
    agent.Failure.UNAUTHORISED: "unauthorised",
    agent.Failure.NO_AGENT: "no_agent",
    agent.Failure.BUSY: "busy",
    agent.Failure.EMPTY: "empty",
    agent.Failure.MODEL_ERROR: "model_error",
    agent.Failure.TIMEOUT: "timeout",
}
