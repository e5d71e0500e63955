"""Drives the conversation state machine in virtual time, in the roles of the audio path and the agent."""

from roomside.audio import frames
from roomside.audio.output.speech_handle import SpeechOutcome
from roomside.bridge.agent import AssistantText, PendingToolCall, TurnFinished
from roomside.daemon.agent.approval import ApprovalRequest
from roomside.daemon.agent.response_aggregator import ResponseAggregator
from roomside.daemon.conversation import actions, events
from roomside.daemon.conversation.limits import ConversationLimits
from roomside.daemon.conversation.machine import ConversationStateMachine
from roomside.daemon.conversation.policy import ConversationPolicy
from roomside.daemon.intents.agent_names import AgentNameMatcher
from roomside.daemon.intents.classifier import UtteranceClassifier
from roomside.daemon.intents.commands import SetVolume
from roomside.daemon.intents.phrases import Phrases

PHRASES = Phrases()
AGENT_NAMES = AgentNameMatcher({"Frita": [], "Duke": []}, PHRASES)
CLASSIFIER = UtteranceClassifier(
    PHRASES,
    AGENT_NAMES,
    ["hey_jarvis"],
    lambda text, agent: SetVolume(50) if "volume" in text.lower() else None,
)


def format_notice(key, agent="Frita"):
    return PHRASES.format_phrase(key, agent=agent)


class StateMachineHarness:
    def __init__(self, limits=None, **policy):
        limits = limits or ConversationLimits()
        self.machine = ConversationStateMachine(
            ConversationPolicy("Frita", PHRASES, CLASSIFIER.classify_utterance, limits, **policy)
        )
        self.now = 0.0
        self.actions = []
        self.post_event(events.TimeAdvanced())

    @property
    def state(self):
        return self.machine.state

    @property
    def listening_mode(self):
        return self.list_actions(frames.ListeningModeFrame)[-1].mode

    @property
    def sent_turns(self):
        return [action.turn for action in self.list_actions(actions.SendRequest)]

    @property
    def sent_texts(self):
        return [turn.text for turn in self.sent_turns]

    @property
    def generation(self):
        return self.sent_turns[-1].generation

    @property
    def speech(self):
        """The speech that was played last."""
        return self.list_actions(frames.PlaySpeechFrame)[-1].speech

    @property
    def played_texts(self):
        speeches = dict.fromkeys(frame.speech for frame in self.list_actions(frames.PlaySpeechFrame))
        return [speech.text for speech in speeches]

    @property
    def earcons(self):
        return [frame.earcon for frame in self.list_actions(frames.EarconFrame)]

    @property
    def decisions(self):
        return [action.decision.approved for action in self.list_actions(actions.ResolveApproval)]

    @property
    def outcomes(self):
        return [action.turn.outcome for action in self.list_actions(actions.RecordTurn)]

    def list_actions(self, action_type):
        return [action for action in self.actions if isinstance(action, action_type)]

    def post_event(self, event):
        emitted = self.machine.process_event(event, self.now)
        self.actions += emitted
        return emitted

    def advance_time(self, seconds):
        end = self.now + seconds
        while self.machine.deadline <= end:
            self.now = max(self.now, self.machine.deadline)
            self.post_event(events.TimeAdvanced())
            assert self.machine.deadline > self.now
        self.now = end
        return self

    def say_wake_word(self, word="hey_jarvis"):
        return self.post_event(frames.WakeWordFrame(word, 20.0))

    def end_utterance(self, text, **flags):
        return self.post_event(frames.UtteranceFrame(text, self.now, self.now, **flags))

    def say_text(self, text, seconds=0.5, **flags):
        """Returns the actions that the end of the utterance caused."""
        self.post_event(frames.SpeechStartedFrame())
        self.advance_time(seconds)
        return self.end_utterance(text, **flags)

    def start_turn(self, text="What is the score?", **flags):
        self.say_wake_word()
        self.say_text(text, **flags)
        return self

    def type_text(self, text, **options):
        generation = next(self.machine.generations)
        self.post_event(events.TextRequested(generation, text, **options))
        return generation

    def send_answer(self, text="It is three all.", *, generation=None, finish=True):
        """Stream `text` as the answer, and report the start of its playback if it plays."""
        generation = generation or self.generation
        aggregator = ResponseAggregator(generation, "eager", lambda: None)
        for event in [AssistantText(generation, text), *([TurnFinished(generation)] if finish else [])]:
            for frame in aggregator.process_event(event):
                self.post_event(frame)
            self.post_event(event)
        return self.start_playback()

    def start_playback(self):
        if self.played_texts and self.speech.started_at is None:
            self.speech.started_at = self.now
            self.post_event(frames.PlaybackStartedFrame(self.speech))
        return self

    def finish_playback(self, played_text=None, outcome=SpeechOutcome.COMPLETED):
        speech = self.speech
        speech.set_outcome(outcome, speech.text if played_text is None else played_text)
        self.post_event(frames.PlaybackFinishedFrame(speech))
        return self

    def report_playback_cancelled(self, played_text=""):
        return self.finish_playback(played_text, SpeechOutcome.CANCELLED)

    def report_run_cancelled(self, *, is_stored=False):
        self.post_event(TurnFinished(self.generation, cancelled=True, is_stored=is_stored))
        return self

    def request_approval(self, *, read_back=False, generation=None):
        calls = [] if read_back else [PendingToolCall("send_email", {"to": "Sam", "body": "word " * 20})]
        text = "Email Sam" if read_back else None
        self.post_event(ApprovalRequest(generation or self.generation, "Frita", calls, text))
        return self.start_playback()

    def answer_as_operator(self, *, approved):
        confirmation = self.list_actions(actions.PublishConfirmation)[-1].confirmation
        self.post_event(events.ConfirmationAnswered(confirmation.id, approved))
