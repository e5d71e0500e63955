import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from roomside.bridge.agent import PendingToolCall
from roomside.daemon.agent.approval import ApprovalRequest
from roomside.daemon.conversation.questions import format_question
from roomside.daemon.conversation.settings import ConversationSettings
from roomside.daemon.conversation.spoken_values import spell_value
from roomside.daemon.intents.classifier import Intent, classify_intent
from roomside.daemon.intents.phrases import Phrases, load_built_in_tables, split_words

PHRASES = Phrases()
CALENDAR_CALL = PendingToolCall(
    "create_event",
    {
        "title": "Dentist",
        "start": "2027-01-09T16:00:00-05:00",
        "end": "2027-01-09T17:00:00-05:00",
        "calendar_id": "3f2b8c1e-5d4a-4b6f-9a7e-1c2d3e4f5a6b",
    },
)


def ask_about(*calls, templates=None, phrases=PHRASES, **options):
    return format_question(ApprovalRequest(1, "Frita", calls), phrases, templates or {}, **options)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("2027-01-09T16:00:00-05:00", "January 9, 2027 at 4 PM UTC minus 5"),
        ("2027-01-09T00:05:30Z", "January 9, 2027 at 12 oh 5 AM and 30 seconds UTC"),
        ("2027-13-09", "2027 dash 13 dash 0 9"),
        ("5m", "5 M"),
        ("1234-5678", "1234 dash 5678"),
        ("$HOME", "dollar HOME"),
        (-2.05, "minus 2 point 0 5"),
        ("10.0.0.1", "10 dot 0 dot 0 dot 1"),
        ("15550100123", "1 5 5 5 0 1 0 0 1 2 3"),
        (
            "rm -rf /tmp/* `id` <a>",
            "rm dash rf slash tmp slash star backtick id backtick less than a greater than",
        ),
        ("sam@example.com", "sam at example dot com"),
        ("Hello, Sam. It's late!", "Hello, Sam, It's late"),
        ("3f2b8c1e-5d4a-4b6f-9a7e-1c2d3e4f5a6b", "an ID ending in 5 A 6 B"),
        ({"cc": ["kim", "lee"]}, "cc kim, lee"),
        ("/home/ana/documents/shopping/list.txt", "a path ending in list dot txt"),
        ("/etc/passwd", "slash etc slash passwd"),
        ("", "empty"),
        ("x" * 250, "x" * 200 + ", and 50 more characters"),
    ],
)
def test_values_are_spoken_exactly(value, expected):
    assert spell_value(value, PHRASES, 200, is_detailed=False) == expected


@given(st.text(max_size=60))
def test_no_digit_of_a_value_is_dropped(text):
    spoken = spell_value(f"x {text}", PHRASES, 200, is_detailed=True)
    assert re.findall(r"\d", spoken) == re.findall(r"\d", text)


def test_question_is_short_and_counts_the_omitted_arguments():
    expected = "Frita wants to create event, with title Dentist, and 3 more details. Should I allow that?"
    assert ask_about(CALENDAR_CALL) == expected


def test_agent_id_is_not_spoken():
    request = ApprovalRequest(1, "agent-3f2b8c1e-5d4a-4b6f-9a7e-1c2d3e4f5a6b", [PendingToolCall("sync", {})])
    assert format_question(request, PHRASES, {}) == "The agent wants to sync. Should I allow that?"


def test_detailed_question_has_every_call_and_argument():
    question = ask_about(CALENDAR_CALL, PendingToolCall("listFiles", {}), is_detailed=True)
    assert "end January 9, 2027 at 5 PM" in question and "dash 4 B 6 F dash" in question
    assert question.endswith(", and also to list files. Should I allow that?")


def test_template_is_used_only_if_the_call_has_its_arguments():
    assert "wants to book Dentist." in ask_about(CALENDAR_CALL, templates={"create_event": "book {title}"})
    assert ask_about(CALENDAR_CALL, templates={"create_event": "book {room}"}) == ask_about(CALENDAR_CALL)


@pytest.mark.parametrize("template", ["{to.__class__}", "{to!r}", "{}", "{to"])
def test_template_may_contain_only_argument_names(template):
    with pytest.raises(ValidationError):
        ConversationSettings(questions={"send_email": template})


@pytest.mark.parametrize("language", load_built_in_tables())
def test_no_suffix_of_a_question_is_a_yes(language):
    phrases = Phrases(language)
    yes = " ".join(phrases.get_entries("yes")[0])
    read_back = format_question(ApprovalRequest(1, "A", read_back_text=yes), phrases, {})
    for words in map(split_words, (read_back, ask_about(PendingToolCall(yes, {}), phrases=phrases))):
        assert Intent.YES not in {classify_intent(words[start:], phrases) for start in range(len(words))}


@pytest.mark.parametrize(("name", "expected"), [("path", "with a path"), ("target", "with target a path")])
def test_name_is_omitted_if_the_summary_of_its_value_repeats_it(name, expected):
    call = PendingToolCall("delete", {name: "/home/ana/documents/shopping/list.txt"})
    assert f"{expected} ending in list dot txt" in ask_about(call)
