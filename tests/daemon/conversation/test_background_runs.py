import pytest

from roomside.audio.enums import Earcon
from roomside.bridge.agent import Failure, Phase, Status, ToolCall, TurnFinished
from roomside.daemon.agent.frames import CancelRunFrame, DraftTextFrame
from roomside.daemon.conversation import events
from tests.support.state_machine_harness import StateMachineHarness, format_notice


def start_background_run(**policy):
    harness = StateMachineHarness(**policy).start_turn("Research the draw.")
    harness.post_event(ToolCall(harness.generation, "research"))
    return harness.advance_time(10).finish_playback()


def test_run_releases_the_room_after_ten_seconds_and_says_so_once():
    harness = start_background_run().advance_time(600)
    assert (harness.state, harness.listening_mode, harness.machine.is_busy) == ("idle", "wake", False)
    assert harness.played_texts == [format_notice("still_working")]
    assert harness.earcons.count(Earcon.WORKING) == 1


def test_run_that_is_writing_text_stays_in_the_foreground():
    harness = StateMachineHarness().start_turn().advance_time(9)
    for index in range(10):
        harness.post_event(DraftTextFrame(harness.generation, "word ", is_first=index == 0))
        harness.advance_time(1)
    assert (harness.state, harness.played_texts) == ("thinking", [])


def test_answer_within_a_minute_is_spoken_and_opens_a_follow_up_window():
    harness = start_background_run().advance_time(30).send_answer("Done.").finish_playback()
    assert (harness.played_texts[-1], harness.outcomes, harness.state) == ("Done.", ["answered"], "listening")


def test_later_answer_is_announced_and_not_spoken():
    harness = start_background_run().advance_time(120).send_answer("Done.")
    assert harness.played_texts[1:] == [format_notice("answer_waiting")]
    assert (harness.finish_playback().outcomes, harness.state) == (["deferred"], "idle")
    assert harness.sent_turns[0].reply == "Done."


def test_answer_waits_for_the_reply_of_another_agent():
    harness = start_background_run()
    background_generation = harness.generation
    harness.start_turn("Duke, who is serving?").send_answer("Ana is.")
    assert harness.send_answer("Done.", generation=background_generation).speech.text == "Ana is."
    assert harness.finish_playback().speech.text == "Done."


def test_request_for_another_agent_does_not_wait_for_the_foreground_run():
    harness = StateMachineHarness().start_turn().advance_time(3).start_turn("Duke, who is serving?")
    assert [turn.agent for turn in harness.sent_turns] == ["Frita", "Duke"]
    assert not harness.list_actions(CancelRunFrame)


def test_request_for_the_busy_agent_is_told_at_once_and_queued():
    harness = start_background_run().start_turn("And the weather?")
    assert (harness.speech.text, len(harness.sent_turns)) == (format_notice("agent_busy"), 1)
    harness.finish_playback().send_answer("Done.").finish_playback()
    assert harness.sent_texts[-1] == "And the weather?"
    assert harness.send_answer("Sunny.").speech.text == "Sunny."


def test_request_behind_another_rooms_run_is_told_so():
    harness = StateMachineHarness().start_turn()
    harness.post_event(Status(harness.generation, Phase.WAITING))
    assert harness.advance_time(1).speech.text == format_notice("agent_busy")


def test_stop_without_the_wake_word_does_not_cancel():
    harness = start_background_run(do_names_wake=True)
    harness.say_text("Stop it!")
    harness.start_turn("Duke, who is serving?").send_answer().finish_playback().say_text("Stop.")
    assert not harness.list_actions(CancelRunFrame)


def test_stop_after_the_wake_word_cancels_and_says_so():
    harness = start_background_run().start_turn("Stop.")
    assert len(harness.list_actions(CancelRunFrame)) == 1
    assert harness.speech.text == format_notice("run_cancelled")


@pytest.mark.parametrize("event", [events.RingingChanged(True), events.Announcement("Dinner is ready.")])
def test_stop_after_the_wake_word_refers_to_the_sound_that_it_interrupted(event):
    harness = start_background_run()
    harness.post_event(event)
    assert not harness.start_turn("Stop.").list_actions(CancelRunFrame)


def test_operator_stop_cancels():
    harness = start_background_run()
    harness.post_event(events.StopRequested())
    assert harness.report_run_cancelled().outcomes == ["cancelled"]


def test_question_waits_until_the_room_is_free():
    harness = start_background_run()
    background_generation = harness.generation
    harness.start_turn("Duke, who is serving?").request_approval(generation=background_generation)
    harness.say_text("Yes.")
    assert harness.decisions == [] and harness.state == "thinking"
    harness.report_run_cancelled().send_answer("Ana is.").finish_playback()
    assert harness.state == "confirming"
    harness.finish_playback().say_text("Yes.")
    assert harness.advance_time(1).decisions == [True]


def test_run_that_never_ends_times_out_aloud():
    harness = start_background_run().advance_time(1191)
    assert harness.speech.text == format_notice("timeout") and harness.list_actions(CancelRunFrame)
    assert (harness.advance_time(1300).state, harness.outcomes) == ("idle", ["timeout"])


def test_server_turn_is_spoken_however_late_and_opens_no_window():
    harness = StateMachineHarness()
    harness.post_event(events.ServerTurnStarted(7, "Duke"))
    harness.advance_time(300).send_answer("The match has started.", generation=7).finish_playback()
    assert (harness.played_texts, harness.state) == (["The match has started."], "idle")


def test_server_turn_with_no_text_is_silent():
    harness = StateMachineHarness()
    harness.post_event(events.ServerTurnStarted(7, "Duke"))
    harness.post_event(TurnFinished(7, failure=Failure.EMPTY))
    assert (harness.played_texts, harness.outcomes) == ([], ["empty"])
