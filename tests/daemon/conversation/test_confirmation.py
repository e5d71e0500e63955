import pytest

from roomside.audio import frames
from roomside.daemon.agent.frames import CancelRunFrame
from roomside.daemon.conversation import actions, events
from tests.support.state_machine_harness import StateMachineHarness, format_notice


def ask_question(**options):
    return StateMachineHarness().start_turn("Email Sam").request_approval(**options).finish_playback()


@pytest.mark.parametrize(
    "answer",
    [
        *("Yes.", "Yeah, go ahead.", "Um, yes please", "Yes, that's right", "Yes, send that", "Correct"),
        *("Of course", "Go for it", "Yes, Jarvis", "Yes, Frita.", "Sure, you can."),
    ],
)
def test_yes_approves_once_no_retraction_follows(answer):
    harness = ask_question()
    assert harness.state == "confirming"
    harness.say_text(answer)
    assert harness.decisions == []
    assert (harness.advance_time(1).decisions, harness.state) == ([True], "thinking")


@pytest.mark.parametrize(
    "answer",
    [
        *("No.", "Yes, wait, no.", "Maybe.", "Okay.", "Yes?", "I guess", "Don't do it", "Stop", "Thank you."),
        *(
            "No way",
            "Don't allow it",
            "No, don't send that",
            "That's not correct",
            "Of course not",
            "Not sure",
        ),
    ],
)
def test_other_short_answer_denies_and_is_not_sent(answer):
    harness = ask_question()
    harness.say_text(answer)
    assert harness.advance_time(20).decisions == [False] and len(harness.sent_turns) == 1
    assert harness.list_actions(actions.ResolveApproval)[0].decision.correction is None


@pytest.mark.parametrize("answer", ["No, make it five", "Yes, but only to Kim.", "Send it to Kim instead."])
def test_correction_travels_with_the_denial_in_the_same_run(answer):
    harness = ask_question()
    harness.say_text(answer)
    decision = harness.list_actions(actions.ResolveApproval)[0].decision
    assert (decision.approved, decision.correction) == (False, answer)
    assert len(harness.sent_turns) == 1 and not harness.list_actions(CancelRunFrame)


def test_other_words_after_a_read_back_become_the_next_request():
    harness = ask_question(read_back=True)
    harness.say_text("Send it to Kim instead.")
    turn = harness.report_run_cancelled().sent_turns[-1]
    assert (harness.decisions, turn.text, turn.resend_texts) == ([False], "Send it to Kim instead.", ())


def test_details_speaks_every_argument_and_asks_again():
    harness = ask_question()
    assert "word" not in harness.speech.text
    harness.say_text("Details, please.")
    assert harness.speech.text.count("word") == 20 and harness.decisions == []
    harness.finish_playback().say_text("Yes.")
    assert harness.advance_time(1).decisions == [True]


def test_silence_and_coughs_deny():
    harness = ask_question()
    harness.say_text("")
    assert harness.advance_time(9.6).decisions == [False]
    assert harness.list_actions(actions.ResolveApproval)[0].reason == "timeout"


def test_retraction_after_a_pause_denies():
    harness = ask_question()
    harness.say_text("Yes.")
    harness.advance_time(0.6).say_text("Wait, no.", seconds=3)
    assert harness.decisions == [False]


def test_yes_before_the_end_of_the_question_or_its_echo_denies():
    over_question = StateMachineHarness().start_turn().request_approval()
    over_question.say_text("Yes.")
    over_echo = ask_question()
    over_echo.say_text("Yes.", over_playback=True)
    assert over_question.decisions == over_echo.decisions == [False]


def test_yes_that_started_before_the_request_does_not_approve_it():
    harness = StateMachineHarness().start_turn()
    harness.post_event(frames.SpeechStartedFrame())
    harness.request_approval().end_utterance("Yes.")
    assert harness.advance_time(400).decisions == [False]


def test_yes_from_suspected_echo_is_ignored():
    harness = ask_question()
    harness.end_utterance("Yes.", suspected_echo=True)
    assert harness.advance_time(11).decisions == [False]


def test_question_resumes_after_a_cough():
    harness = StateMachineHarness().start_turn().request_approval()
    harness.say_text("")
    harness.finish_playback().say_text("Yes")
    assert harness.advance_time(1).decisions == [True]


@pytest.mark.parametrize(
    "event", [frames.WakeWordFrame("hey_jarvis", 9), events.StopRequested(), events.RoomClosed()]
)
def test_wake_word_stop_and_shutdown_deny(event):
    harness = ask_question()
    harness.post_event(event)
    assert harness.decisions == [False]


def test_question_that_cannot_be_played_denies():
    harness = StateMachineHarness().start_turn().request_approval().report_playback_cancelled()
    assert harness.decisions == [False]


def test_declined_read_back_is_announced():
    harness = ask_question(read_back=True)
    harness.say_text("No")
    assert harness.report_run_cancelled().speech.text == format_notice("declined")
    assert harness.finish_playback().outcomes == ["declined"]


def test_speech_cannot_approve_a_question_that_was_not_spoken():
    harness = StateMachineHarness(is_microphone_open=True)
    harness.type_text("Email Sam", should_speak=False)
    harness.request_approval().say_text("Yes")
    assert harness.advance_time(30).decisions == []
    harness.answer_as_operator(approved=True)
    assert harness.decisions == [True]


def test_unrelated_speech_does_not_decide_a_typed_request():
    harness = StateMachineHarness()
    harness.type_text("Email Sam")
    harness.request_approval().finish_playback().say_text("Pass the salt.")
    assert harness.decisions == []
    harness.say_text("No, I don't think so.")
    assert harness.decisions == [False] and len(harness.sent_turns) == 1


def test_answer_to_an_expired_question_does_not_decide_the_next_one():
    harness = ask_question()
    expired = harness.list_actions(actions.PublishConfirmation)[-1].confirmation
    harness.advance_time(11).request_approval().finish_playback()
    harness.post_event(events.ConfirmationAnswered(expired.id, approved=True))
    assert (harness.decisions, harness.state) == ([False], "confirming")


def test_confirmation_ids_differ_between_state_machines():
    ids = {ask_question().list_actions(actions.PublishConfirmation)[0].confirmation.id for _ in range(20)}
    assert len(ids) == 20 and max(ids) < 2**53
