"""The conversation state machine.

Theory of operation. `process_event` takes one event and the time, and returns the actions to execute. It
does no I/O and reads no clock. Each call has three steps:

1. `_handle_timeouts` applies every deadline that has passed.
2. `_handle_event` applies the event.
3. `_run_state_triggered_transitions` starts whatever the new state allows: it records finished turns,
   opens or closes the listening window, sends the next request and plays the next speech.

The caller posts a TimeAdvanced at `deadline`. This file dispatches the events, and `VoiceInputHandler`
decides what wake words and utterances do. Both change one `Conversation`. `states.py` has the transition
tables, `Listening` tracks when speech is addressed to the room, and `TurnQueue` and `SpeechQueue` order the
turns and the speeches.
"""

import math
from typing import assert_never

from roomside.audio import frames
from roomside.audio.enums import Earcon, ListeningMode
from roomside.audio.output.speech_handle import SpeechHandle, SpeechOutcome
from roomside.bridge import agent
from roomside.daemon.agent import frames as agent_frames
from roomside.daemon.agent.approval import ApprovalRequest
from roomside.daemon.conversation import actions, events
from roomside.daemon.conversation.confirmations import APPROVED, DENIED
from roomside.daemon.conversation.conversation import Conversation
from roomside.daemon.conversation.listening import Exchange, Window
from roomside.daemon.conversation.policy import ConversationPolicy
from roomside.daemon.conversation.speech_queue import QueuedSpeech
from roomside.daemon.conversation.states import (
    REPORTED_STATES,
    InputTrigger,
    RunState,
    RunTrigger,
    State,
)
from roomside.daemon.conversation.turn_handle import (
    ResolutionReason,
    TurnHandle,
    TurnOutcome,
)
from roomside.daemon.conversation.voice_input import VoiceInputHandler
from roomside.daemon.turn_record import TurnTrigger


class ConversationStateMachine:
    def __init__(self, policy: ConversationPolicy) -> None:
        self._policy = policy
        self._limits = policy.limits
        self._actions: list[actions.Action] = []
        self._emit = self._actions.append
        self._conversation = Conversation(self._emit, policy)
        self._voice_input = VoiceInputHandler(self._conversation, policy)
        self._listening = self._conversation.listening
        self._input = self._listening.input
        self._speeches = self._conversation.speeches
        self._turns = self._conversation.turns
        self._is_closed = False
        self.generations = self._conversation.generations

    @property
    def state(self) -> State:
        if self._is_closed:
            return State.CLOSED
        current: set[object] = {self._input.state, self._speeches.playback.state}
        for turn in self._turns.foreground_turns:
            current |= {turn.run.state, turn.confirmation_state.state}
        is_listening = self._policy.is_microphone_open and not self.is_muted
        default = State.LISTENING if is_listening else State.IDLE
        return next((reported for state, reported in REPORTED_STATES.items() if state in current), default)

    @property
    def agent(self) -> str:
        """The agent that receives a request which names none."""
        return self._conversation.agent

    @property
    def default_agent(self) -> str:
        return self._conversation.default_agent

    @property
    def is_muted(self) -> bool:
        return self._listening.is_muted

    @property
    def turns(self) -> list[TurnHandle]:
        return self._turns.turns

    @property
    def last_speech(self) -> events.CommandReply | None:
        """The speech that started to play most recently, as a reply that repeats it."""
        entry = self._speeches.last_started
        if entry is None:
            return None
        return events.CommandReply(entry.speech.text, entry.turn.agent if entry.turn else None)

    @property
    def is_busy(self) -> bool:
        """Background runs do not count."""
        return self._conversation.is_occupied or self._listening.is_users_turn

    @property
    def backlog_count(self) -> int:
        """The number of queued requests and speeches."""
        return sum(turn.run.state is RunState.QUEUED for turn in self.turns) + len(self._speeches.pending)

    @property
    def deadline(self) -> float:
        if self._is_closed:
            return math.inf
        turn_deadline = self._turns.get_deadline(is_user_speaking=self._listening.is_users_turn)
        return min(self._input.deadline, self._speeches.playback.deadline, turn_deadline)

    def process_event(self, event: events.Event, now: float) -> list[actions.Action]:
        if self._is_closed:
            return []
        self._conversation.now = now
        self._handle_timeouts()
        self._handle_event(event)
        if not self._is_closed:
            self._run_state_triggered_transitions()
        emitted = self._actions.copy()
        self._actions.clear()
        return emitted

    def _handle_event(self, event: events.Event) -> None:
        now, turns = self._conversation.now, self._turns
        match event:
            case events.TimeAdvanced():
                pass
            case frames.WakeWordFrame():
                self._voice_input.handle_wake(self._policy.get_wake_word_agent(event.word), event)
            case frames.IgnoredSpeechFrame():
                self._emit(actions.RecordDetection(event))
            case events.WakeArbitrationLost():
                self._conversation.stop_listening()
                self._listening.mode = None  # The input opened itself when it detected the wake word.
                self._listening.set_mode(ListeningMode.WAKE, now, in_conversation=False)
            case frames.SpeechStartedFrame():
                self._voice_input.handle_speech_started()
            case frames.UtteranceFrame():
                self._voice_input.handle_utterance(event)
            case frames.PlaybackStartedFrame():
                self._speeches.mark_started(event.speech, now)
            case frames.PlaybackFinishedFrame():
                self._handle_playback_finished(event.speech)
            case (
                agent.AssistantText()
                | agent.Reasoning()
                | agent.ToolCall()
                | agent.ToolResult()
                | agent.Status()
                | agent.TurnFinished()
            ):
                turns.handle_agent_event(event, now)
            case (
                agent_frames.DraftTextFrame()
                | agent_frames.AnswerStartFrame()
                | agent_frames.AnswerTextFrame()
                | agent_frames.AnswerEndFrame()
            ):
                if turn := turns.find_running_turn(event.generation):
                    turns.answers.handle_frame(turn, event, now)
            case ApprovalRequest():
                turns.confirmations.queue_request(turns.find_running_turn(event.generation), event, now)
            case events.ConfirmationAnswered():
                turn = turns.confirming_turn
                if turn and turn.confirmation and turn.confirmation.id == event.confirmation_id:
                    decision = APPROVED if event.approved else DENIED
                    turns.confirmations.resolve_confirmation(turn, decision, ResolutionReason.OPERATOR, now)
            case events.TextRequested():
                turn = self._conversation.create_turn(
                    event.generation, event.agent, event.text, TurnTrigger.TYPED
                )
                turn.should_speak, turn.should_listen = event.should_speak, event.should_listen
                turns.queue_turn(turn)
            case events.RequestWithdrawn():
                turn = turns.find_turn(event.generation)
                if turn and (turn.run.state is RunState.QUEUED or turn.is_waiting_for_agent):
                    turns.cancel_turn(turn, TurnOutcome.CANCELLED, now)
            case events.ServerTurnStarted():
                turn = self._conversation.create_turn(event.generation, event.agent, "", TurnTrigger.AGENT)
                turn.should_listen, turn.is_background, turn.was_background_announced = False, True, True
                turn.run.apply_trigger(RunTrigger.SEND, now)
                turn.background_at = now
                turns.queue_turn(turn)
            case events.Announcement():
                speech = SpeechHandle(event.text, voice=self._policy.voices.get(self._conversation.agent))
                speech.volume = event.volume
                self._speeches.pending.append(QueuedSpeech(speech, announcement=event))
            case events.CommandFinished():
                self._finish_command(event)
            case events.EarconRequested():
                self._emit(frames.EarconFrame(event.earcon, event.volume))
            case events.StopRequested():
                self._conversation.stop_room(turns.turns)
            case events.AgentSelected():
                self._conversation.agent = self._conversation.default_agent = event.agent
            case events.MuteChanged():
                self._listening.is_muted = event.is_muted
                if event.is_muted:
                    self._conversation.stop_listening()
            case events.RingingChanged():
                self._conversation.is_ringing = event.is_ringing
            case events.CallerHungUp():
                self._conversation.stop_room(turns.foreground_turns)
                self._listening.is_muted = True
                for turn in turns.turns:
                    turn.is_abandoned = True
                    turns.confirmations.resolve_confirmation(turn, DENIED, ResolutionReason.CANCELLED, now)
            case events.RoomClosed():
                self._close_room()
            case _:
                assert_never(event)

    def _close_room(self) -> None:
        self._conversation.is_ringing = False
        self._conversation.stop_room(self.turns)
        for turn in self.turns.copy():
            self._turns.record_turn(turn, self._conversation.now)
        self._is_closed = True

    def _finish_command(self, event: events.CommandFinished) -> None:
        turn = self._conversation.local_turns.pop(event.generation)
        reply, turn.reply = event.reply, event.reply.text
        self._emit(actions.RecordTurn(turn))
        if reply.text:
            self._conversation.agent = reply.agent or self._conversation.agent
            speech = SpeechHandle(reply.text, voice=self._policy.voices.get(self._conversation.agent))
            self._speeches.pending.append(QueuedSpeech(speech, command=reply))

    def _handle_playback_finished(self, speech: SpeechHandle) -> None:
        if speech.outcome is SpeechOutcome.FAILED:
            self._emit(frames.EarconFrame(Earcon.ERROR))
        entry = self._speeches.release_speech(speech, self._conversation.now)
        if entry is None:
            return
        if entry.command and entry.command.on_played and speech.played_text:
            self._emit(actions.InvokeCallback(entry.command.on_played))
        if entry.is_cancelled:
            return
        is_completed = speech.outcome is SpeechOutcome.COMPLETED
        if entry.turn:
            self._turns.handle_speech_finished(entry.turn, speech, self._conversation.now)
        elif entry.announcement and entry.announcement.should_listen and is_completed and not self.is_muted:
            deadline = self._conversation.now + max(
                self._limits.follow_up_seconds, self._limits.wake_window_seconds
            )
            self._listening.set_window(
                Window(InputTrigger.WAKE, deadline, entry.announcement, has_interrupted=True)
            )
        elif entry.announcement:
            self._emit(actions.FinishAnnouncement(entry.announcement, is_completed))
        elif entry.command:
            self._listening.exchange.last_reply = speech.text
            if not self._listening.is_just_woken:
                self._listening.open_follow_up_window(self._conversation.now)

    def _update_window(self) -> None:
        if self._listening.is_in_utterance:
            return
        if self._listening.window and self._conversation.now < self._listening.window.deadline:
            self._input.apply_trigger(
                self._listening.window.trigger, self._conversation.now, self._listening.window.deadline
            )
        elif self._listening.window and not (
            self._conversation.is_occupied or self._policy.is_microphone_open
        ):
            self._conversation.end_conversation()
        else:
            self._conversation.stop_listening()

    # The steps before and after each event.

    def _handle_timeouts(self) -> None:
        now, speeches = self._conversation.now, self._speeches
        if now >= self._input.deadline and self._listening.is_in_utterance:
            self._conversation.stop_listening()
        if now >= speeches.playback.deadline and (entry := speeches.current):
            if not entry.is_cancelled:
                self._emit(frames.CancelSpeechFrame(entry.speech))
            self._handle_playback_finished(entry.speech)
        self._turns.handle_timeouts(now, is_user_speaking=self._listening.is_users_turn)

    def _run_state_triggered_transitions(self) -> None:
        now, turns = self._conversation.now, self._turns
        turn = turns.remove_finished_turns(now)
        if (
            turn
            and turn.should_listen
            and turn.outcome not in (TurnOutcome.INTERRUPTED, TurnOutcome.CANCELLED)
        ):
            if self._listening.may_follow_up:
                self._listening.exchange.barge_in_count = 0
            if not self._listening.is_just_woken:
                if not turn.is_spoken_request:
                    self._listening.start_exchange(Exchange(has_chosen_agent=True))
                if not turns.foreground_turns:
                    self._conversation.agent = turn.agent
                self._listening.exchange.last_reply = turn.reply.strip()
                self._listening.open_follow_up_window(self._conversation.now)
        self._update_window()
        if not self._listening.is_users_turn:
            turns.update_background(now)
            turns.start_next_turns(now)
            self._speeches.play_next(now, turns.foreground)
        self._listening.update_mode(
            now,
            needs_stop_word=self._conversation.is_occupied or self._conversation.is_ringing,
            has_listening_turn=any(turn.should_listen for turn in turns.foreground_turns),
        )
