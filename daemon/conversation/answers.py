"""Converts a run's answer frames into the speeches of its turn."""

from typing import assert_never

from roomside.audio.frames import CancelSpeechFrame, SynthesizeSpeechFrame
from roomside.audio.output.speech_handle import SpeechHandle
from roomside.daemon.agent.frames import (
    AnswerEndFrame,
    AnswerFrame,
    AnswerStartFrame,
    AnswerTextFrame,
    DraftTextFrame,
)
from roomside.daemon.conversation.actions import EmitAction
from roomside.daemon.conversation.policy import ConversationPolicy
from roomside.daemon.conversation.speech_queue import QueuedSpeech, SpeechQueue
from roomside.daemon.conversation.turn_handle import TurnHandle, TurnOutcome
from roomside.daemon.turn_record import TurnTrigger


class AnswerSpeeches:
    """Synthesizes held text ahead of its release, and queues it for playback once it is released."""

    def __init__(self, emit: EmitAction, speeches: SpeechQueue, policy: ConversationPolicy) -> None:
        self._emit = emit
        self._speeches = speeches
        self._policy = policy

    def handle_frame(self, turn: TurnHandle, frame: AnswerFrame, now: float) -> None:
        match frame:
            case DraftTextFrame():
                self._add_draft_text(turn, frame, now)
            case AnswerStartFrame():
                self._start_answer(turn, now)
            case AnswerTextFrame():
                if not frame.was_drafted:
                    turn.reply += frame.text
                    if turn.answer_speeches:
                        turn.answer_speeches[-1].push_text(frame.text)
            case AnswerEndFrame():
                if turn.answer_speeches:
                    self._end_answer(turn.answer_speeches[-1], frame, now)
            case _:
                assert_never(frame)

    def discard_draft(self, turn: TurnHandle) -> None:
        if turn.draft_speech:
            self._emit(CancelSpeechFrame(turn.draft_speech))
            turn.draft_speech = None

    def _add_draft_text(self, turn: TurnHandle, frame: DraftTextFrame, now: float) -> None:
        turn.background_at = max(turn.background_at, now + self._policy.limits.text_activity_seconds)
        if frame.is_first:
            self.discard_draft(turn)
            turn.reply = ""
            if turn.should_speak:
                turn.draft_speech = SpeechHandle(voice=self._policy.voices.get(turn.agent))
                if not turn.is_background:
                    self._emit(SynthesizeSpeechFrame(turn.draft_speech))
        turn.reply += frame.text
        if turn.draft_speech:
            turn.draft_speech.push_text(frame.text)

    def _start_answer(self, turn: TurnHandle, now: float) -> None:
        turn.has_agent_replied = True
        if (speech := turn.draft_speech) is None:
            return
        is_late = now - turn.last_interaction_at > self._policy.limits.defer_answer_after_seconds
        is_late = is_late and turn.is_background and turn.trigger is not TurnTrigger.AGENT
        turn.is_answer_deferred = is_late or turn.is_abandoned
        if turn.is_answer_deferred:
            self.discard_draft(turn)
            return
        turn.draft_speech = None
        turn.answer_speeches.append(speech)
        if speech.outcome is None:
            self._speeches.pending.append(QueuedSpeech(speech, turn))
        else:
            turn.outcome = turn.outcome or TurnOutcome.UNSPOKEN

    def _end_answer(self, speech: SpeechHandle, frame: AnswerEndFrame, now: float) -> None:
        if not frame.is_retracted:
            speech.end_text()
        elif speech.started_at is None:
            self._speeches.cancel_matching(now, lambda entry: entry.speech is speech)
        elif not speech.is_text_complete:
            speech.truncate_at_clause_end()
