"""Decides whether speech is addressed to the room, and what a wake word or an utterance does."""

from dataclasses import dataclass

from roomside.audio import frames
from roomside.audio.enums import Earcon, ListeningMode
from roomside.bridge import agent
from roomside.daemon.agent import frames as agent_frames
from roomside.daemon.conversation import actions
from roomside.daemon.conversation.confirmations import DENIED
from roomside.daemon.conversation.conversation import Conversation
from roomside.daemon.conversation.listening import Exchange, Window
from roomside.daemon.conversation.policy import ConversationPolicy
from roomside.daemon.conversation.states import (
    ConfirmationState,
    ConfirmationTrigger,
    InputTrigger,
)
from roomside.daemon.conversation.turn_handle import (
    Confirmation,
    ResolutionReason,
    TurnHandle,
    TurnOutcome,
)
from roomside.daemon.intents.classifier import Classification, Intent
from roomside.daemon.intents.commands import RepeatSpeech, is_about_ringing
from roomside.daemon.turn_record import TurnTrigger


@dataclass(frozen=True)
class _Onset:
    """The circumstances in which the current utterance started."""

    trigger: TurnTrigger = TurnTrigger.WAKE_WORD
    is_continuation: bool = False
    answerable_confirmation: Confirmation | None = None
    """The confirmation whose question had been played to its end."""


class VoiceInputHandler:
    def __init__(self, conversation: Conversation, policy: ConversationPolicy) -> None:
        self._conversation = conversation
        self._policy = policy
        self._limits = policy.limits
        self._emit = conversation.emit
        self._listening = conversation.listening
        self._input = conversation.listening.input
        self._speeches = conversation.speeches
        self._turns = conversation.turns
        self._onset = _Onset()

    def handle_wake(self, agent_name: str | None, wake: frames.WakeWordFrame | None = None) -> None:
        """Start a new conversation. Playback stops, and a run that is not speaking continues."""
        if self._listening.is_muted:
            return
        has_interrupted = self._conversation.is_ringing or self._speeches.current is not None
        self._conversation.silence_alarm(by_wake_word=True)
        if (turn := self._turns.foreground) and self._conversation.is_turn_audible:
            self._turns.cancel_turn(
                turn, TurnOutcome.INTERRUPTED, self._conversation.now, resend=not turn.is_confirming
            )
        self._speeches.cancel_current(self._conversation.now)
        self._listening.start_exchange(Exchange(unused_wake=wake, has_chosen_agent=agent_name is not None))
        self._conversation.agent = agent_name or self._conversation.default_agent
        deadline = self._conversation.now + self._limits.wake_window_seconds
        self._listening.set_window(Window(InputTrigger.WAKE, deadline, has_interrupted=has_interrupted))
        self._input.apply_trigger(InputTrigger.WAKE, self._conversation.now, deadline)
        self._emit(frames.EarconFrame(Earcon.WAKE))
        self._emit(agent_frames.PrepareAgentFrame(self._conversation.agent))

    def handle_speech_started(self) -> None:
        if self._listening.mode is not ListeningMode.OPEN or self._listening.is_addressed:
            return
        self._input.apply_trigger(InputTrigger.RESET, self._conversation.now)
        turn, confirming_turn = self._turns.foreground, self._turns.confirming_turn
        window = (
            self._listening.window.trigger
            if self._listening.window and self._conversation.now < self._listening.window.deadline
            else None
        )
        is_replying = turn is not None and turn.should_listen and self._speeches.is_turn_speech_active
        is_asking = confirming_turn is not None and confirming_turn.should_speak
        if not (
            self._policy.is_microphone_open
            or window
            or is_asking
            or (is_replying and self._listening.may_follow_up)
        ):
            self._input.apply_trigger(InputTrigger.UNADDRESSED_SPEECH, self._conversation.now)
            return
        if window is InputTrigger.WAKE:
            trigger = TurnTrigger.WAKE_WORD
        elif self._speeches.is_turn_speech_active:
            trigger = TurnTrigger.BARGE_IN
        elif window is InputTrigger.CONTINUATION and turn and turn.is_spoken_request:
            trigger = turn.trigger
        else:
            trigger = TurnTrigger.FOLLOW_UP if window else TurnTrigger.OPEN_MICROPHONE
        was_asked = turn and is_asking and turn.confirmation_state.state is not ConfirmationState.ASKING
        confirmation = turn.confirmation if turn and was_asked else None
        self._onset = _Onset(trigger, window is InputTrigger.CONTINUATION, confirmation)
        self._input.apply_trigger(InputTrigger.ADDRESSED_SPEECH, self._conversation.now)
        self._speeches.pause_current(self._conversation.now)
        if confirming_turn is None:
            self._emit(agent_frames.PrepareAgentFrame(self._conversation.agent))

    def handle_utterance(self, utterance: frames.UtteranceFrame) -> None:
        if self._listening.mode is not ListeningMode.OPEN:
            return
        classification = self._policy.classify_utterance(utterance, self._speeches.recent_text)
        intent = classification.intent
        if utterance.suspected_echo:
            if intent is Intent.STOP:
                self._stop_by_voice(utterance, classification, may_cancel_background=False)
            return
        is_addressed = self._listening.is_addressed
        if self._listening.is_in_utterance:
            self._input.apply_trigger(InputTrigger.RESET, self._conversation.now)
        is_called_by_name = classification.agent is not None and self._policy.do_names_wake
        if self._conversation.is_ringing and not is_addressed and is_about_ringing(classification.command):
            is_addressed, self._onset = True, _Onset()
        if is_called_by_name:
            self._listening.exchange.follow_up_count = self._listening.exchange.barge_in_count = 0
        if not is_addressed:
            self._onset = _Onset()
        if not (
            is_addressed or is_called_by_name or self._listening.window or self._conversation.is_occupied
        ):
            self._emit(frames.ResetCallerFrame())
        if intent is Intent.NONE:
            return
        if is_addressed or is_called_by_name:
            self._listening.exchange.unused_wake = None
            self._listening.exchange.is_caller_ambiguous = utterance.is_caller_ambiguous
        if intent is Intent.STOP:
            is_deliberate = self._onset.trigger in (TurnTrigger.WAKE_WORD, TurnTrigger.OPEN_MICROPHONE)
            may_cancel_background = is_called_by_name or (is_addressed and is_deliberate)
            if (
                may_cancel_background
                or is_addressed
                or self._conversation.is_occupied
                or self._conversation.is_ringing
            ):
                self._stop_by_voice(utterance, classification, may_cancel_background=may_cancel_background)
        elif not (is_addressed or is_called_by_name):
            self._signal_refusal(classification)
        elif (turn := self._turns.confirming_turn) and turn.should_speak:
            self._answer_confirmation(turn, utterance, classification)
        elif intent is Intent.TRANSCRIPTION_FAILED:
            self._turns.queue_notice("not_heard", self._conversation.agent)
        elif self._listening.window and self._listening.window.announcement:
            self._listening.set_window(None, answer=utterance.text)
        else:
            self._handle_addressed_utterance(utterance, classification)

    def _handle_addressed_utterance(
        self, utterance: frames.UtteranceFrame, classification: Classification
    ) -> None:
        is_just_woken = self._listening.is_just_woken
        last_reply = self._listening.exchange.last_reply
        is_closing = classification.intent is Intent.CLOSING and not is_just_woken
        if classification.intent is Intent.AGENT_NAME and classification.agent:
            self._emit(actions.PublishTranscript(next(self._conversation.generations), utterance.text))
            self.handle_wake(classification.agent)
        elif classification.command:
            turn = self._accept_local_turn(utterance, classification)
            self._conversation.local_turns[turn.generation] = turn
            self._speeches.cancel_matching(
                self._conversation.now,
                lambda entry: entry is self._speeches.current and entry.command is not None,
            )
            self._emit(actions.ExecuteCommand(turn.generation, classification.command))
            self._listening.count_follow_up()
            self._listening.open_follow_up_window(self._conversation.now)
        elif (
            (classification.is_backchannel or is_closing)
            and self._conversation.is_occupied
            and not is_just_woken
        ):
            pass
        elif is_closing and last_reply is not None and not last_reply.endswith(("?", "？")):
            self._emit(actions.RecordTurn(self._accept_local_turn(utterance, classification)))
            self._conversation.end_conversation()
        else:
            self._accept_request(utterance, classification)

    def _accept_request(self, utterance: frames.UtteranceFrame, classification: Classification) -> None:
        """The words replace a reply, join a run that has called no tool, or wait behind its tools."""
        now, exchange = self._conversation.now, self._listening.exchange
        speaker_agent = (
            None if exchange.has_chosen_agent else self._policy.speaker_agents.get(utterance.speaker or "")
        )
        self._conversation.agent, exchange.has_chosen_agent = (
            classification.agent or speaker_agent or self._conversation.agent,
            True,
        )
        if not self._onset.is_continuation:
            self._listening.count_follow_up()
            exchange.request_started_at, exchange.was_refusal_signalled = now, False
        if turn := self._turns.foreground:
            is_joinable = (
                turn.is_spoken_request and not turn.tool_names and turn.agent == self._conversation.agent
            )
            if is_joinable or self._speeches.is_turn_speech_active:
                exchange.barge_in_count += not self._onset.is_continuation
                self._turns.cancel_turn(turn, TurnOutcome.INTERRUPTED, now, resend=True)
            elif turn.agent != self._conversation.agent and not turn.is_confirming:
                self._turns.move_to_background(turn)
        self._speeches.cancel_current(now)
        self._turns.queue_turn(self._create_spoken_turn(utterance, classification))
        self._listening.open_continuation_window(utterance.speech_ended_at, now)

    def _answer_confirmation(
        self, turn: TurnHandle, utterance: frames.UtteranceFrame, classification: Classification
    ) -> None:
        """Only a yes that started after the question, and after its echo, approves."""
        confirmations, now, intent = self._turns.confirmations, self._conversation.now, classification.intent
        assert turn.confirmation
        is_request = intent in (Intent.REQUEST, Intent.COMMAND) and not classification.is_backchannel
        was_asked = self._onset.answerable_confirmation is turn.confirmation
        if intent is Intent.YES and was_asked and not utterance.over_playback:
            if turn.confirmation_state.state is ConfirmationState.AWAITING_ANSWER:
                turn.confirmation_state.apply_trigger(ConfirmationTrigger.ACCEPT, now)
        elif isinstance(classification.command, RepeatSpeech):
            confirmations.speak_question(turn, turn.confirmation.question, now)
        elif intent is Intent.DETAILS:
            confirmations.speak_question(turn, turn.confirmation.detailed_question, now)
        elif (
            not turn.is_spoken_request
            and intent not in (Intent.YES, Intent.NO)
            and turn.confirmation_state.state is not ConfirmationState.AWAITING_RETRACTION
            and not classification.starts_with_no
        ):
            pass  # Unrelated speech in the room does not decide a request that nobody made there.
        elif not (
            is_request
            and self._listening.may_follow_up
            and (turn.should_listen or self._policy.is_microphone_open)
        ):
            confirmations.resolve_confirmation(turn, DENIED, ResolutionReason.VOICE, now)
        elif (
            intent is Intent.REQUEST
            and turn.confirmation.request.read_back_text is None
            and classification.agent in (None, turn.agent)
        ):
            self._listening.count_follow_up()
            self._emit(actions.PublishTranscript(turn.generation, utterance.text))
            turn.text = f"{turn.text} {utterance.text}"
            decision = agent.ApprovalDecision(approved=False, correction=utterance.text)
            confirmations.resolve_confirmation(turn, decision, ResolutionReason.VOICE, now)
        else:
            self._turns.cancel_turn(turn, TurnOutcome.DECLINED, now)
            self._onset = _Onset(TurnTrigger.FOLLOW_UP)
            self._handle_addressed_utterance(utterance, classification)

    def _signal_refusal(self, classification: Classification) -> None:
        """Play one earcon for each request during which the user's further words are not accepted."""
        is_thinking = any(turn.is_spoken_request for turn in self._turns.foreground_turns)
        is_request = classification.intent is Intent.REQUEST and not classification.is_backchannel
        if is_thinking and is_request and not self._listening.exchange.was_refusal_signalled:
            self._listening.exchange.was_refusal_signalled = True
            self._emit(frames.EarconFrame(Earcon.REFUSED))

    def _stop_by_voice(
        self, utterance: frames.UtteranceFrame, classification: Classification, *, may_cancel_background: bool
    ) -> None:
        """A stop cancels a background run only if the room has nothing else to stop."""
        self._emit(actions.RecordTurn(self._accept_local_turn(utterance, classification)))
        has_interrupted = self._listening.window is not None and self._listening.window.has_interrupted
        has_other_target = self._conversation.is_occupied or self._conversation.is_ringing or has_interrupted
        running = [turn for turn in self._turns.turns if turn.is_background and turn.is_running]
        targets = [turn for turn in running if classification.agent in (None, turn.agent)]
        if targets and may_cancel_background and not has_other_target:
            agent_name = targets[-1].agent
            self._conversation.stop_room([turn for turn in self._turns.turns if turn.agent == agent_name])
            self._turns.queue_notice("run_cancelled", agent_name)
        else:
            self._conversation.stop_room(self._turns.foreground_turns)

    def _create_spoken_turn(
        self, utterance: frames.UtteranceFrame, classification: Classification
    ) -> TurnHandle:
        turn = self._conversation.create_turn(
            next(self._conversation.generations), classification.agent, utterance.text, self._onset.trigger
        )
        turn.speech_ended_at, turn.transcribed_at = utterance.speech_ended_at, utterance.transcribed_at
        turn.speaker = utterance.speaker
        return turn

    def _accept_local_turn(
        self, utterance: frames.UtteranceFrame, classification: Classification
    ) -> TurnHandle:
        turn = self._create_spoken_turn(utterance, classification)
        turn.outcome = TurnOutcome.LOCAL
        self._emit(actions.PublishTranscript(turn.generation, turn.text))
        return turn
