"""The state machine's invariants hold for events in any order."""

import random

import pytest

from roomside.audio import frames
from roomside.audio.output.speech_handle import SpeechOutcome
from roomside.bridge.agent import Failure, Phase, Status, ToolCall, ToolResult, TurnFinished
from roomside.daemon.agent import frames as agent_frames
from roomside.daemon.agent.approval import ApprovalRequest
from roomside.daemon.conversation import actions, events, states
from roomside.daemon.conversation.limits import ConversationLimits
from tests.support.state_machine_harness import StateMachineHarness

UTTERANCES = [
    *("", "mm-hm", "yeah", "yes", "yes", "no", "stop", "volume up", "details", "thank you"),
    *("What is the score?", "And then?", "Duke, who is serving?", "Duke"),
]


class CheckedHarness(StateMachineHarness):
    """Checks each action as it is emitted."""

    def __init__(self, **policy):
        self.playing_speech = self.affirmed_confirmation_id = self.pending_confirmation_id = None
        self.running_by_agent, self.cancelled_turns, self.recorded_generations = {}, [], []
        self.open_speeches, self.open_requests, self.open_announcements = set(), set(), set()
        self.typed_generations, self.open_commands = [], set()
        super().__init__(**policy)

    def post_event(self, event):
        match event:
            case TurnFinished():
                self.running_by_agent = {
                    agent: generation
                    for agent, generation in self.running_by_agent.items()
                    if generation != event.generation
                }
            case frames.PlaybackFinishedFrame():
                self.release_speech(event.speech)
            case ApprovalRequest():
                self.open_requests.add(event)
            case events.Announcement():
                self.open_announcements.add(event)
            case events.ConfirmationAnswered(approved=True):
                if event.confirmation_id == self.pending_confirmation_id:
                    self.affirmed_confirmation_id = event.confirmation_id
            case frames.UtteranceFrame(text="yes" | "yeah", suspected_echo=False):
                self.affirmed_confirmation_id = self.pending_confirmation_id
        emitted = super().post_event(event)
        for action in emitted:
            self.check_action(action)
        if self.machine.is_muted and self.state != "closed":
            assert self.listening_mode == "muted"
        return emitted

    def release_speech(self, speech):
        self.open_speeches.discard(speech)
        self.playing_speech = None if speech is self.playing_speech else self.playing_speech

    def check_action(self, action):
        match action:
            case actions.SendRequest(turn=turn):
                running = self.running_by_agent.get(turn.agent)
                assert running is None or running in self.recorded_generations, "requests overlap"
                self.running_by_agent[turn.agent] = turn.generation
            case agent_frames.CancelRunFrame():
                self.cancelled_turns += [
                    turn for turn in self.sent_turns if turn.generation == action.generation
                ]
            case frames.SynthesizeSpeechFrame():
                self.open_speeches.add(action.speech)
            case frames.PlaySpeechFrame(speech=speech):
                assert self.playing_speech in (None, speech), "two speeches play at once"
                assert speech.outcome is None, "a finished speech plays"
                assert not any(speech in turn.answer_speeches for turn in self.cancelled_turns)
                self.open_speeches.add(speech)
                self.playing_speech = speech
            case frames.CancelSpeechFrame():
                action.speech.set_outcome(SpeechOutcome.CANCELLED)
                self.release_speech(action.speech)
            case actions.PublishConfirmation():
                self.pending_confirmation_id = action.confirmation.id
            case actions.ResolveApproval():
                self.open_requests.remove(action.request)
                if action.decision.approved:
                    assert action.confirmation_id == self.affirmed_confirmation_id is not None
            case actions.FinishAnnouncement():
                self.open_announcements.remove(action.announcement)
            case actions.ExecuteCommand():
                self.open_commands.add(action.generation)
            case actions.RecordTurn(turn=turn):
                assert turn.generation not in self.recorded_generations
                self.recorded_generations.append(turn.generation)

    def finish_commands(self):
        while self.open_commands:
            self.post_event(
                events.CommandFinished(self.open_commands.pop(), events.CommandReply("Volume 50."))
            )


def post_random_event(harness, rng):
    generations = [turn.generation for turn in harness.machine.turns] or [-1]
    generation = rng.choice(generations) if rng.random() < 0.9 else rng.randrange(1, 20)
    agent_events = [
        agent_frames.DraftTextFrame(generation, "Text. ", rng.random() < 0.7),
        agent_frames.AnswerStartFrame(generation),
        agent_frames.AnswerEndFrame(generation, rng.random() < 0.5),
        ApprovalRequest(generation, "Frita", read_back_text=rng.choice([None, None, "Text"])),
        Status(generation, rng.choice(list(Phase))),
        ToolCall(generation, "tool"),
        ToolResult(generation, "tool", True),
        TurnFinished(
            generation, rng.random() < 0.3, rng.choice([*[None] * 8, *Failure]), "", rng.random() < 0.5
        ),
    ]
    room_events = [
        events.StopRequested(),
        events.WakeArbitrationLost(),
        events.RequestWithdrawn(generation),
        events.Announcement("Hello.", should_listen=rng.random() < 0.5),
        events.ConfirmationAnswered(rng.choice([1, harness.pending_confirmation_id]), rng.random() < 0.5),
        events.MuteChanged(rng.random() < 0.3),
        events.RingingChanged(rng.random() < 0.5),
        events.ServerTurnStarted(next(harness.machine.generations), "Scheduler"),
    ]
    steps = {
        lambda: harness.post_event(rng.choice(agent_events)): 30,
        lambda: harness.post_event(rng.choice(room_events)): 8,
        harness.say_wake_word: 6,
        harness.start_playback: 4,
        harness.finish_commands: 4,
        lambda: harness.send_answer(generation=generation, finish=rng.random() < 0.5): 4,
        lambda: (
            harness.played_texts
            and harness.finish_playback(None, rng.choice([*[SpeechOutcome.COMPLETED] * 6, *SpeechOutcome]))
        ): 15,
        lambda: harness.post_event(frames.SpeechStartedFrame()): 3,
        lambda: harness.end_utterance(rng.choice(UTTERANCES), suspected_echo=rng.random() < 0.1): 6,
        lambda: harness.say_text(rng.choice(UTTERANCES)): 18,
        lambda: harness.typed_generations.append(
            harness.type_text("Typed.", should_speak=rng.random() < 0.5)
        ): 3,
        lambda: harness.advance_time(rng.choice([0.1, 1, 1, 9, 200])): 10,
    }
    rng.choices(list(steps), list(steps.values()))[0]()


@pytest.mark.parametrize("seed", range(4))
def test_random_conversations_keep_the_invariants(seed):
    rng = random.Random(seed)
    for _ in range(30):
        harness = CheckedHarness(is_microphone_open=rng.random() < 0.3, do_names_wake=rng.random() < 0.2)
        for _ in range(100):
            post_random_event(harness, rng)
        harness.finish_commands()
        if rng.random() < 0.5:
            harness.post_event(events.RoomClosed())
            assert harness.state == "closed" and harness.say_wake_word() == []
        else:
            harness.advance_time(200_000)
            assert not (harness.machine.is_busy or harness.machine.turns)
        assert not (harness.open_speeches or harness.open_requests or harness.open_announcements)
        sent_generations = [turn.generation for turn in harness.sent_turns]
        assert len(set(sent_generations)) == len(sent_generations)
        assert {*sent_generations, *harness.typed_generations} <= set(harness.recorded_generations)


@pytest.mark.parametrize("name", ["input", "playback", "run", "confirmation"])
def test_every_active_state_has_a_timeout_and_a_transition_to_an_idle_state(name):
    table = getattr(states, f"{name.upper()}_TRANSITIONS")
    idle_states = {next(iter(table)), states.RunState.FINISHED}
    timeouts = getattr(ConversationLimits(), f"{name}_timeouts")
    assert set(timeouts) == set(table) - idle_states
    assert all(idle_states & set(table[state].values()) for state in timeouts)


def test_illegal_trigger_raises():
    playback = states.TimedStateMachine(states.PLAYBACK_TRANSITIONS, {})
    with pytest.raises(states.IllegalTransitionError, match="PAUSE"):
        playback.apply_trigger(states.PlaybackTrigger.PAUSE, 0.0)
