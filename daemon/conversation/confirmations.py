"""The life of a turn's confirmation: request, question, answer."""

from roomside.audio.output.speech_handle import SpeechHandle
from roomside.bridge.agent import ApprovalDecision
from roomside.daemon.agent.approval import ApprovalRequest
from roomside.daemon.conversation.actions import EmitAction, PublishConfirmation, ResolveApproval
from roomside.daemon.conversation.policy import ConversationPolicy
from roomside.daemon.conversation.questions import format_question
from roomside.daemon.conversation.speech_queue import QueuedSpeech, SpeechQueue
from roomside.daemon.conversation.states import ConfirmationState, ConfirmationTrigger
from roomside.daemon.conversation.turn_handle import Confirmation, ResolutionReason, TurnHandle, TurnOutcome

DENIED = ApprovalDecision(approved=False)
APPROVED = ApprovalDecision(approved=True)


class Confirmations:
    """Moves a turn's confirmation through its states. The state itself is in the TurnHandle."""

    def __init__(self, emit: EmitAction, speeches: SpeechQueue, policy: ConversationPolicy) -> None:
        self._emit = emit
        self._speeches = speeches
        self._policy = policy

    def queue_request(self, turn: TurnHandle | None, request: ApprovalRequest, now: float) -> None:
        """Deny `request` at once if `turn` is not running, is abandoned, or already has a confirmation."""
        if turn is None or turn.confirmation or turn.is_abandoned:
            self._emit(ResolveApproval(request, DENIED, ResolutionReason.CANCELLED))
            return
        phrases, templates = self._policy.phrases, self._policy.question_templates
        turn.confirmation = Confirmation(
            self._policy.create_confirmation_id(),
            format_question(request, phrases, templates),
            format_question(request, phrases, templates, is_detailed=True),
            request,
        )
        turn.confirmation_state.apply_trigger(ConfirmationTrigger.REQUEST, now)

    def ask_queued_question(self, turn: TurnHandle, now: float) -> None:
        if turn.confirmation is None or turn.confirmation_state.state is not ConfirmationState.QUEUED:
            return
        self._emit(PublishConfirmation(turn.confirmation))
        if turn.should_speak:
            self.speak_question(turn, turn.confirmation.question, now)
        else:
            self.await_answer(turn, now, now + self._policy.limits.silent_confirmation_seconds)

    def speak_question(self, turn: TurnHandle, question: str, now: float) -> None:
        self._cancel_question_speech(turn, now)
        turn.confirmation_state.apply_trigger(ConfirmationTrigger.ASK, now)
        is_verbatim = turn.confirmation is not None and turn.confirmation.request.read_back_text is None
        voice = self._policy.voices.get(turn.agent)
        turn.question_speech = SpeechHandle(question, voice=voice, is_verbatim=is_verbatim)
        self._speeches.pending.append(QueuedSpeech(turn.question_speech, turn))

    def await_answer(self, turn: TurnHandle, now: float, deadline: float | None = None) -> None:
        if turn.confirmation:
            turn.confirmation_state.apply_trigger(ConfirmationTrigger.LISTEN, now, deadline)
            self._emit(PublishConfirmation(turn.confirmation, turn.confirmation_state.deadline))

    def resolve_confirmation(
        self, turn: TurnHandle, decision: ApprovalDecision, reason: ResolutionReason, now: float
    ) -> None:
        """End the turn's confirmation, if it has one. A denied read-back ends the turn as declined."""
        if (confirmation := turn.confirmation) is None:
            return
        published_id = confirmation.id if turn.is_confirming else None
        turn.confirmation = None
        turn.confirmation_state.apply_trigger(ConfirmationTrigger.RESOLVE, now)
        turn.background_at = now + self._policy.limits.background_after_seconds
        turn.cue_at = now + self._policy.limits.first_cue_seconds
        if reason in (ResolutionReason.VOICE, ResolutionReason.OPERATOR):
            turn.last_interaction_at = now
        self._cancel_question_speech(turn, now)
        self._emit(ResolveApproval(confirmation.request, decision, reason, published_id))
        is_read_back = confirmation.request.read_back_text is not None
        if is_read_back and not decision.approved and reason is not ResolutionReason.CANCELLED:
            turn.outcome = TurnOutcome.DECLINED
            text, voice = self._policy.phrases.format_phrase("declined"), self._policy.voices.get(turn.agent)
            self._speeches.pending.append(QueuedSpeech(SpeechHandle(text, voice=voice), turn))

    def handle_timeout(self, turn: TurnHandle, now: float) -> None:
        if turn.confirmation_state.state is ConfirmationState.AWAITING_RETRACTION:
            self.resolve_confirmation(turn, APPROVED, ResolutionReason.VOICE, now)
        else:
            self.resolve_confirmation(turn, DENIED, ResolutionReason.TIMEOUT, now)

    def _cancel_question_speech(self, turn: TurnHandle, now: float) -> None:
        self._speeches.cancel_matching(now, lambda entry: entry.speech is turn.question_speech)
        turn.question_speech = None
