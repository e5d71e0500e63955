import pytest

from roomside.audio import frames
from roomside.audio.enums import Earcon
from roomside.audio.output.speech_handle import SpeechOutcome
from roomside.bridge.agent import Failure, ToolCall, ToolResult, TurnFinished
from roomside.daemon.agent.frames import (
    AnswerEndFrame,
    AnswerStartFrame,
    CancelRunFrame,
    DraftTextFrame,
    PrepareAgentFrame,
)
from roomside.daemon.conversation import actions, events
from roomside.daemon.conversation.limits import ConversationLimits
from tests.support.state_machine_harness import StateMachineHarness, format_notice


def list_types(emitted):
    return [type(action) for action in emitted]


def test_turn_runs_from_wake_word_to_idle():
    harness = StateMachineHarness()
    assert (harness.state, harness.listening_mode) == ("idle", "wake")
    assert PrepareAgentFrame in list_types(harness.say_wake_word())
    assert harness.advance_time(3).state == "listening"
    harness.say_text("What is the score?")
    assert (harness.state, harness.sent_texts) == ("thinking", ["What is the score?"])
    assert harness.send_answer().state == "speaking"
    assert harness.finish_playback().state == "listening"
    assert harness.advance_time(7.9).listening_mode == "open"
    harness.advance_time(0.2)
    assert (harness.state, harness.listening_mode, harness.outcomes) == ("idle", "wake", ["answered"])
    assert harness.earcons == [Earcon.WAKE, Earcon.SLEEP]
    assert not harness.list_actions(actions.RecordDetection)


def test_noise_after_wake_word_sends_nothing_and_does_not_extend_the_window():
    harness = StateMachineHarness()
    harness.say_wake_word()
    for noise in ["", "um", "", "Hmm."]:
        harness.say_text(noise, seconds=1.6)
    assert (harness.state, harness.sent_texts) == ("idle", [])
    assert [action.detection.word for action in harness.list_actions(actions.RecordDetection)] == [
        "hey_jarvis"
    ]


@pytest.mark.parametrize("word", ["Yes.", "No.", "Okay.", "Details"])
def test_follow_up_needs_no_wake_word(word):
    harness = StateMachineHarness().start_turn().send_answer().finish_playback().advance_time(7)
    harness.say_text(word, seconds=3)
    assert harness.sent_texts[-1] == word
    assert [turn.trigger for turn in harness.sent_turns] == ["wake_word", "follow_up"]


def test_barge_in_pauses_at_once_and_next_request_waits_for_the_cancelled_run():
    harness = StateMachineHarness().start_turn().advance_time(3).send_answer(finish=False)
    assert frames.PauseSpeechFrame in list_types(harness.post_event(frames.SpeechStartedFrame()))
    assert harness.state == "interrupted"
    emitted = list_types(harness.end_utterance("No, the other match."))
    assert frames.CancelSpeechFrame in emitted and CancelRunFrame in emitted
    assert len(harness.report_playback_cancelled("It is three").advance_time(4).sent_turns) == 1
    turn = harness.report_run_cancelled().sent_turns[-1]
    assert (turn.interrupted_reply, turn.trigger) == ("It is three", "barge_in")
    assert turn.resend_texts == ("What is the score?",)
    assert harness.outcomes == ["interrupted"]


def test_stored_text_is_not_resent():
    harness = StateMachineHarness().start_turn()
    harness.say_text("I mean yesterday's.")
    assert harness.report_run_cancelled(is_stored=True).sent_turns[-1].resend_texts == ()


def test_answer_of_a_cancelled_run_is_never_played():
    harness = StateMachineHarness().start_turn()
    cancelled_generation = harness.generation
    harness.say_text("I mean yesterday's.")
    harness.report_run_cancelled().send_answer(generation=cancelled_generation)
    assert (harness.state, harness.played_texts) == ("thinking", [])


@pytest.mark.parametrize(
    "text", ["", "Mm-hmm.", "Uh-huh", "Ha ha ha!", "Yeah.", "Okay, right.", "Thank you."]
)
def test_reply_resumes_after_a_filler(text):
    harness = StateMachineHarness().start_turn().send_answer()
    assert list_types(harness.say_text(text)) == [frames.PlaySpeechFrame]
    assert harness.finish_playback().outcomes == ["answered"]


@pytest.mark.parametrize(
    "word", ["Stop.", "Never mind.", "No, stop it, please", "Stop speaking", "Cancel it"]
)
@pytest.mark.parametrize("delay_seconds", [0, 6])
def test_stop_is_local_and_cancels_the_run(word, delay_seconds):
    harness = StateMachineHarness().start_turn().advance_time(delay_seconds)
    assert CancelRunFrame in list_types(harness.say_text(word))
    harness.report_run_cancelled()
    assert (harness.state, len(harness.sent_turns)) == ("idle", 1)


def test_stop_withdraws_text_that_was_to_be_resent():
    harness = StateMachineHarness().start_turn("Delete my notes")
    harness.say_text("from last week")
    harness.say_text("never mind")
    harness.report_run_cancelled().start_turn("Hello")
    assert harness.sent_texts == ["Delete my notes", "Hello"]
    assert harness.sent_turns[-1].resend_texts == ()


def test_answer_waits_while_the_user_speaks_and_is_replaced_by_their_words():
    harness = StateMachineHarness().start_turn("Book a table")
    harness.post_event(frames.SpeechStartedFrame())
    harness.send_answer().end_utterance("for two.")
    assert harness.sent_texts == ["Book a table", "for two."]
    assert harness.sent_turns[-1].interrupted_reply == ""
    assert harness.played_texts == []


def test_speech_during_a_tool_is_queued_and_merged_behind_the_answer():
    harness = StateMachineHarness().start_turn()
    harness.post_event(ToolCall(harness.generation, "search"))
    assert harness.state == "tool_working"
    harness.say_text("And the time?")
    harness.say_text("And the date?")
    harness.post_event(ToolResult(harness.generation, "search", ok=True))
    assert not harness.list_actions(CancelRunFrame)
    assert len(harness.send_answer().sent_turns) == 1
    assert harness.finish_playback().sent_texts[-1] == "And the time? And the date?"


@pytest.mark.parametrize("failure", Failure)
def test_each_failure_is_spoken(failure):
    harness = StateMachineHarness().start_turn()
    harness.post_event(TurnFinished(harness.generation, failure=failure))
    assert harness.speech.text == format_notice(failure.value)
    assert harness.finish_playback().outcomes == [failure]


def test_answer_with_no_speakable_text_is_reported_as_empty():
    harness = StateMachineHarness().start_turn().send_answer().finish_playback("")
    assert harness.speech.text == format_notice("empty")


def test_synthesis_failure_of_a_held_answer_is_unspoken_at_once():
    harness = StateMachineHarness().start_turn()
    harness.post_event(DraftTextFrame(harness.generation, "Three all.", is_first=True))
    draft = harness.list_actions(frames.SynthesizeSpeechFrame)[-1].speech
    draft.set_outcome(SpeechOutcome.FAILED)
    harness.post_event(frames.PlaybackFinishedFrame(draft))
    harness.post_event(AnswerStartFrame(harness.generation))
    harness.post_event(TurnFinished(harness.generation))
    assert (harness.outcomes, harness.played_texts, harness.earcons[-1]) == (["unspoken"], [], Earcon.ERROR)


def test_retracted_text_stops_at_the_end_of_its_clause_and_the_answer_follows():
    harness = (
        StateMachineHarness().start_turn().send_answer("Let me look, it may take a while.", finish=False)
    )
    harness.post_event(AnswerEndFrame(harness.generation, is_retracted=True))
    assert harness.speech.is_truncated
    harness.finish_playback("Let me look,").send_answer("Three all.").finish_playback()
    assert (harness.outcomes, harness.sent_turns[0].reply) == (["answered"], "Three all.")


def test_repeated_barge_ins_end_the_conversation():
    harness = StateMachineHarness().start_turn("and in other news")
    for _ in range(10):
        harness.advance_time(3).send_answer().say_text("the markets rose again today", seconds=4)
        if harness.state == "interrupted":
            harness.report_playback_cancelled()
    assert len(harness.sent_turns) == 4 and harness.finish_playback().state == "idle"


def test_follow_ups_are_limited_until_the_next_wake_word():
    harness = StateMachineHarness(ConversationLimits(max_follow_up_count=2)).start_turn()
    for _ in range(2):
        harness.send_answer().finish_playback().say_text("And then?")
    assert (harness.send_answer().finish_playback().state, len(harness.sent_turns)) == ("idle", 3)
    assert len(harness.start_turn().sent_turns) == 4


def test_open_microphone_never_becomes_idle():
    harness = StateMachineHarness(is_microphone_open=True)
    for _ in range(30):
        harness.advance_time(100).say_text("And then?")
        harness.send_answer().finish_playback()
    assert len(harness.sent_turns) == 30 and harness.state == "listening"
    assert harness.sent_turns[-1].trigger == "open_microphone"


def test_wake_word_during_a_reply_starts_a_new_turn():
    harness = StateMachineHarness().start_turn().send_answer()
    assert frames.CancelSpeechFrame in list_types(harness.say_wake_word())
    assert harness.report_playback_cancelled("It is").state == "listening"
    harness.say_text("What time is it?")
    assert harness.sent_texts[-1] == "What time is it?"


@pytest.mark.parametrize(("do_names_wake", "expected"), [(True, ["Frita, the score?"]), (False, [])])
def test_name_wakes_only_if_enabled(do_names_wake, expected):
    harness = StateMachineHarness(do_names_wake=do_names_wake)
    harness.say_text("Pass the salt.")
    harness.say_text("Frita, the score?")
    assert harness.sent_texts == expected


def test_speech_is_marked_as_addressed_only_during_a_conversation():
    harness = StateMachineHarness(do_names_wake=True)
    harness.say_text("Frita, the score?")
    harness.send_answer().finish_playback().advance_time(9)
    assert [frame.is_addressed for frame in harness.list_actions(frames.ListeningModeFrame)] == [
        False,
        True,
        False,
    ]


def test_room_that_loses_the_arbitration_ignores_the_request():
    harness = StateMachineHarness().start_turn().send_answer().finish_playback()
    harness.post_event(events.WakeArbitrationLost())
    harness.say_text("Turn on the lights.")
    assert len(harness.sent_turns) == 1


def test_muted_room_speaks_an_announcement_and_stays_muted():
    harness = StateMachineHarness()
    harness.post_event(events.MuteChanged(True))
    harness.post_event(events.Announcement("Dinner is ready.", should_listen=True))
    harness.say_wake_word()
    assert (harness.state, harness.listening_mode) == ("speaking", "muted")
    assert (harness.finish_playback().state, harness.listening_mode) == ("idle", "muted")
    assert harness.list_actions(actions.FinishAnnouncement)[0].answer is None


def test_queued_announcements_are_not_synthesized():
    harness = StateMachineHarness()
    for index in range(33):
        harness.post_event(events.Announcement(f"Announcement {index}."))
    assert len(harness.played_texts) == 1 and not harness.list_actions(frames.SynthesizeSpeechFrame)


def test_speech_during_an_announcement_or_a_typed_request_is_not_sent():
    harness = StateMachineHarness()
    harness.post_event(events.Announcement("Dinner is ready."))
    harness.say_text("Oh good, I am starving.")
    harness.finish_playback().type_text("Score?")
    harness.send_answer().say_text("Who asked for that?")
    harness.finish_playback().say_text("Anyway.")
    assert harness.sent_texts == ["Score?"]


@pytest.mark.parametrize(("answer", "expected"), [("Yes, in a minute.", "Yes, in a minute."), ("", None)])
def test_announcement_that_listens_returns_the_answer_and_sends_nothing(answer, expected):
    harness = StateMachineHarness()
    harness.post_event(events.Announcement("Are you coming?", should_listen=True))
    assert harness.finish_playback().state == "listening"
    harness.say_text(answer)
    harness.advance_time(9)
    assert [action.answer for action in harness.list_actions(actions.FinishAnnouncement)] == [expected]
    assert (harness.sent_texts, harness.state) == ([], "idle")


def test_typed_request_that_listens_sends_the_follow_up_to_its_agent():
    harness = StateMachineHarness()
    harness.type_text("Ask me about lunch.", agent="Duke", should_listen=True)
    harness.send_answer("Soup?").finish_playback().say_text("Yes.")
    assert [(turn.agent, turn.trigger) for turn in harness.sent_turns] == [
        ("Duke", "typed"),
        ("Duke", "follow_up"),
    ]


def test_withdrawn_request_is_dropped_only_while_queued():
    harness = StateMachineHarness()
    for generation in [harness.type_text("First"), harness.type_text("Second")]:
        harness.post_event(events.RequestWithdrawn(generation))
    harness.send_answer().finish_playback()
    assert (harness.sent_texts, harness.outcomes) == (["First"], ["cancelled", "answered"])


def test_stop_while_ringing_silences_the_alarm_and_keeps_the_run():
    harness = StateMachineHarness().start_turn().advance_time(4)
    harness.post_event(events.RingingChanged(True))
    assert actions.SilenceAlarm in list_types(harness.say_text("Stop!"))
    assert harness.state == "thinking"


def test_only_stop_is_accepted_from_suspected_echo():
    harness = StateMachineHarness().start_turn().send_answer()
    assert harness.end_utterance("The score is three all", suspected_echo=True) == []
    assert frames.CancelSpeechFrame in list_types(harness.end_utterance("stop", suspected_echo=True))


def test_reply_resumes_after_a_local_command():
    harness = StateMachineHarness().start_turn().send_answer()
    assert actions.ExecuteCommand in list_types(harness.say_text("Volume up."))
    assert harness.state == "speaking" and len(harness.sent_turns) == 1
