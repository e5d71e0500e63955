"""The state that the state machine's event handlers share, and the operations that several of them need."""

import itertools

from roomside.audio import frames
from roomside.audio.enums import Earcon
from roomside.daemon.conversation import actions
from roomside.daemon.conversation.confirmations import DENIED
from roomside.daemon.conversation.listening import Exchange, Listening
from roomside.daemon.conversation.policy import ConversationPolicy
from roomside.daemon.conversation.speech_queue import SpeechQueue
from roomside.daemon.conversation.states import (
    CONFIRMATION_TRANSITIONS,
    RUN_TRANSITIONS,
    InputTrigger,
    TimedStateMachine,
)
from roomside.daemon.conversation.turn_handle import (
    ResolutionReason,
    TurnHandle,
)
from roomside.daemon.conversation.turn_queue import TurnQueue
from roomside.daemon.turn_record import TurnTrigger


class Conversation:
    def __init__(self, emit: actions.EmitAction, policy: ConversationPolicy) -> None:
        self._limits = policy.limits
        self.emit = emit
        self.listening = Listening(emit, policy)
        self.speeches = SpeechQueue(emit, policy.limits)
        self.turns = TurnQueue(emit, self.speeches, policy)
        self.local_turns: dict[int, TurnHandle] = {}
        """The turns whose local command is executing, by generation."""
        self.generations = itertools.count(1)
        self.now = 0.0
        """The monotonic time of the event in progress."""
        self.is_ringing = False
        self.default_agent = policy.default_agent
        self.agent = policy.default_agent
        """The agent that receives a request which names none."""

    @property
    def is_occupied(self) -> bool:
        return bool(self.turns.foreground_turns or self.speeches.entries or self.local_turns)

    @property
    def is_turn_audible(self) -> bool:
        return self.speeches.is_turn_speech_active or self.turns.confirming_turn is not None

    def create_turn(
        self, generation: int, agent_name: str | None, text: str, trigger: TurnTrigger
    ) -> TurnHandle:
        return TurnHandle(
            generation,
            agent_name or self.agent,
            text,
            trigger,
            speech_ended_at=self.now,
            transcribed_at=self.now,
            last_interaction_at=self.now,
            run=TimedStateMachine(RUN_TRANSITIONS, self._limits.run_timeouts),
            confirmation_state=TimedStateMachine(
                CONFIRMATION_TRANSITIONS, self._limits.confirmation_timeouts
            ),
        )

    def stop_room(self, turns: list[TurnHandle]) -> None:
        """While an alarm rings, a stop refers to the alarm, and a run that is not speaking continues."""
        if not self.is_ringing or self.is_turn_audible:
            self.turns.cancel_turns(turns, self.now)
        self.silence_alarm(by_wake_word=False)
        self.speeches.cancel_matching(self.now, lambda entry: entry.turn is None)
        self.stop_listening()

    def silence_alarm(self, *, by_wake_word: bool) -> None:
        if self.is_ringing:
            self.is_ringing = False
            self.emit(actions.SilenceAlarm(by_wake_word))

    def stop_listening(self) -> None:
        """An utterance in progress is lost. It may have been "wait, no", so a confirmation is denied."""
        if self.listening.is_addressed and (turn := self.turns.confirming_turn):
            self.turns.confirmations.resolve_confirmation(turn, DENIED, ResolutionReason.CANCELLED, self.now)
        self.listening.set_window(None)
        self.listening.input.apply_trigger(InputTrigger.RESET, self.now)

    def end_conversation(self) -> None:
        self.stop_listening()
        self.listening.start_exchange(Exchange())
        self.agent = self.default_agent
        if not self.listening.is_muted:
            self.emit(frames.EarconFrame(Earcon.SLEEP))
