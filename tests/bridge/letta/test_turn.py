import pytest

from roomside.bridge.agent import ApprovalDecision, Failure, PendingToolCall, Request
from roomside.bridge.letta.messages import parse_arguments
from roomside.bridge.letta.step_history import Step
from roomside.bridge.letta.turn import LettaTurn
from tests.support.letta_bridge import EventRecorder, ScriptedApprover


def create_text(step_id, text):
    return {"message_type": "assistant_message", "step_id": step_id, "content": text}


def create_call(step_id, call_id):
    return {
        "message_type": "tool_call_message",
        "step_id": step_id,
        "tool_call": {"tool_call_id": call_id, "name": "lamp"},
    }


async def test_each_step_is_recorded_once_with_its_filtered_text_length():
    turn, steps = LettaTurn(Request(1, "hello")), []
    turn.on_step = steps.append
    for message in (
        create_text("a", "<think>Hm.</think>Wait <"),
        create_call("a", "1"),
        create_call("a", "2"),
        create_text("b", "\n"),
        create_call("b", "3"),
        create_text("c", "Hm.</think>Done."),
    ):
        turn.process_message(message)
    turn.emit_finished(None)
    assert steps == [Step(len("Wait <")), Step(0), Step(0, has_unopened_reasoning=True)]
    assert (await EventRecorder(turn)).answer == "Done."


async def test_stored_messages_complete_a_stream_that_broke_inside_a_marker():
    turn = LettaTurn(Request(1, "hello"))
    turn.process_message(create_text("a", "Yes.<thi"))
    turn.process_stored_messages([create_text("a", "Yes.<think>No.</think> Really.")])
    turn.emit_finished(None)
    assert (await EventRecorder(turn)).answer == "Yes. Really."


async def test_reply_with_only_model_syntax_is_empty():
    turn = LettaTurn(Request(1, "hello"))
    turn.process_message(create_text("a", '{"name": "lamp", "arguments": {}}\n'))
    turn.emit_finished(None)
    assert (await EventRecorder(turn)).failure is Failure.EMPTY


@pytest.mark.parametrize(
    "decision", [ApprovalDecision(True, "Yes, but five"), ApprovalDecision("yes"), "yes"]
)
async def test_anything_but_a_plain_approval_is_a_denial(decision):
    turn = LettaTurn(Request(1, "hello", approve=ScriptedApprover(decision)))
    assert not (await turn.request_approval([PendingToolCall("lamp", {})])).approved


async def test_lone_surrogates_never_leave_the_bridge():
    turn = LettaTurn(Request(1, "hello"))
    turn.process_message({"message_type": "reasoning_message", "reasoning": "a\ud83d\x9b"})
    turn.emit_finished(None)
    assert (await EventRecorder(turn)).events[0].text == "a"
    assert parse_arguments('{"a": ["\\ud83d", "\ud83d\\n"]}') == {"a": ["\ufffd", "\ufffd\n"]}
    assert parse_arguments("\ud83d") == {"arguments": "\ufffd"}
