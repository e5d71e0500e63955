"""Which speech joins a request, and how a conversation ends."""

import pytest

from roomside.audio.enums import Earcon
from roomside.daemon.agent.frames import CancelRunFrame
from roomside.daemon.conversation import events
from tests.support.state_machine_harness import StateMachineHarness


def continue_request(harness, text, pause_seconds, seconds=2):
    """Speak `text` after a pause, and finish the run that it cancels."""
    cancel_count = len(harness.list_actions(CancelRunFrame))
    harness.advance_time(pause_seconds).say_text(text, seconds)
    if len(harness.list_actions(CancelRunFrame)) > cancel_count:
        harness.report_run_cancelled()


def test_speech_after_the_continuation_window_is_refused_with_one_earcon():
    harness = StateMachineHarness().start_turn().advance_time(2.5)
    harness.say_text("Pass the salt, would you?")
    harness.say_text("And the pepper.")
    assert not harness.list_actions(CancelRunFrame) and harness.earcons.count(Earcon.REFUSED) == 1
    assert harness.send_answer().finish_playback().sent_texts == ["What is the score?"]


@pytest.mark.parametrize("pause_seconds", [0.3, 0.5, 1.5])
def test_five_sentences_become_one_request(pause_seconds):
    sentences = [f"This is sentence {number}." for number in range(5)]
    harness = StateMachineHarness().start_turn(sentences[0])
    for sentence in sentences[1:]:
        continue_request(harness, sentence, pause_seconds)
    turn = harness.sent_turns[-1]
    assert [*turn.resend_texts, turn.text] == sentences and turn.trigger == "wake_word"
    assert harness.send_answer().finish_playback().state == "listening"


def test_continuations_are_bounded_by_total_time():
    harness = StateMachineHarness().start_turn("and in other news")
    for _ in range(14):
        continue_request(harness, "the markets rose again today", 1, seconds=4)
    assert len(harness.sent_turns) == 13 and Earcon.REFUSED in harness.earcons


@pytest.mark.parametrize("text", ["Thank you.", "That's all.", "Goodbye!", "Okay, thanks, Jarvis."])
def test_closing_phrase_ends_the_conversation_locally(text):
    harness = StateMachineHarness().start_turn().send_answer().finish_playback()
    harness.say_text(text)
    assert (harness.state, harness.outcomes, len(harness.sent_turns)) == ("idle", ["answered", "local"], 1)


def test_closing_phrase_is_sent_if_the_agent_asked_a_question():
    harness = StateMachineHarness().start_turn().send_answer("Anything else?").finish_playback()
    harness.say_text("That's all.")
    assert harness.sent_texts[-1] == "That's all."


def test_named_agent_receives_follow_ups_and_the_next_wake_goes_to_the_default():
    harness = StateMachineHarness().start_turn("Duke, who is serving?").send_answer().finish_playback()
    harness.say_text("And the score?")
    harness.send_answer().finish_playback().start_turn()
    assert [turn.agent for turn in harness.sent_turns] == ["Duke", "Duke", "Frita"]


def test_selected_agent_is_the_default():
    harness = StateMachineHarness()
    harness.post_event(events.AgentSelected("Duke"))
    assert harness.start_turn().sent_turns[-1].agent == "Duke"


def test_wake_word_selects_its_agent():
    harness = StateMachineHarness(get_wake_word_agent={"alexa": "Duke"}.get)
    harness.say_wake_word("alexa")
    harness.say_text("Who is serving?")
    assert harness.sent_turns[-1].agent == "Duke"


@pytest.mark.parametrize(("text", "expected"), [("The score?", "Duke"), ("Frita, the score?", "Frita")])
def test_enrolled_speaker_has_a_default_agent(text, expected):
    harness = StateMachineHarness(speaker_agents={"Ana": "Duke"}).start_turn(text, speaker="Ana")
    assert harness.sent_turns[-1].agent == expected


def test_ambiguous_caller_gets_no_follow_up_window():
    harness = StateMachineHarness().start_turn(is_caller_ambiguous=True).advance_time(3).send_answer()
    harness.say_text("and in other news")
    assert (harness.finish_playback().state, len(harness.sent_turns)) == ("idle", 1)


def test_choice_repeated_over_the_question_is_a_barge_in():
    harness = StateMachineHarness().start_turn().send_answer("Do you want the red one or the blue one?")
    harness.say_text("The blue one.", over_playback=True)
    assert harness.report_playback_cancelled().sent_texts[-1] == "The blue one."
