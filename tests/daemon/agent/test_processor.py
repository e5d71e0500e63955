"""LettaAgentProcessor in a real Pipecat pipeline, against a scripted backend, in virtual time."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from pipecat.frames.frames import (
    InterruptionFrame,
    LLMContextFrame,
    LLMFullResponseEndFrame,
    LLMFullResponseStartFrame,
    LLMTextFrame,
    TranscriptionFrame,
    UserStartedSpeakingFrame,
)
from pipecat.processors.aggregators.llm_context import LLMContext

from roomside.bridge import agent
from roomside.daemon import LettaAgentProcessor
from roomside.daemon.agent.frames import AgentEventFrame, AnswerEndFrame
from roomside.daemon.agent.notes import VOICE_NOTE
from roomside.daemon.room.pipeline import FrameTap, run_pipeline
from tests.support.fake_backend import FakeBackend, answer_after_one_second
from tests.support.virtual_time import run_in_virtual_time


class ProcessorHarness:
    def __init__(self, script, **options):
        self.backend, self.frames = FakeBackend(script), []
        self.processor = LettaAgentProcessor(self.backend.get_conversation, "Frita", **options)

    @property
    def answers(self):
        """The text between each pair of start and end frames."""
        answers = []
        for frame in self.frames:
            if isinstance(frame, LLMFullResponseStartFrame):
                answers.append("")
            elif isinstance(frame, LLMTextFrame):
                answers[-1] += frame.text
        return [answer.strip() for answer in answers]

    @property
    def results(self):
        events = (frame.event for frame in self.frames if isinstance(frame, AgentEventFrame))
        return [event for event in events if isinstance(event, agent.TurnFinished)]

    async def record_frame(self, frame):
        self.frames.append(frame)
        return False

    async def push_frame(self, frame, wait_seconds=0.01):
        await self.processor.queue_frame(frame)
        await asyncio.sleep(wait_seconds)

    async def push_transcript(self, text="Score?", wait_seconds=10):
        await self.push_frame(TranscriptionFrame(text, "user", ""), wait_seconds)


@asynccontextmanager
async def open_harness(script=answer_after_one_second, **options):
    harness = ProcessorHarness(script, **options)
    async with run_pipeline([harness.processor, FrameTap(harness.record_frame, is_direct=True)]):
        yield harness


async def answer_after_a_tool(turn):
    turn.emit(agent.Reasoning, "They want the score.")
    await turn.stream_text("Let me look.")
    await turn.call_tool("score", 1)
    await turn.stream_text("It is three all in the second set of the match.")
    await asyncio.sleep(5)


@pytest.mark.parametrize(
    ("speak", "release_threshold", "expected_early", "expected"),
    [
        ("final", 0, 0, ["It is"]),
        ("eager", None, 2, ["Let m", "It is"]),
        ("auto", None, 0, ["It is"]),
        ("auto", 13, 1, ["It is"]),
        ("auto", 12, 2, ["Let m", "It is"]),
    ],
)
@run_in_virtual_time
async def test_speak_mode_decides_which_text_is_released_and_when(
    speak, release_threshold, expected_early, expected
):
    async with open_harness(answer_after_a_tool, speak=speak) as harness:
        harness.backend.release_threshold = release_threshold
        await harness.push_transcript(wait_seconds=3)
        assert len(harness.answers) == expected_early
        await asyncio.sleep(5)
        assert [answer[:5] for answer in harness.answers] == expected
        assert harness.answers[-1] == "It is three all in the second set of the match."
        ends = [frame for frame in harness.frames if isinstance(frame, LLMFullResponseEndFrame)]
        assert len(ends) == len(expected) and isinstance(ends[0], AnswerEndFrame)
        assert ends[0].is_retracted == (release_threshold == 12)


@run_in_virtual_time
async def test_last_draft_is_the_answer_if_no_text_follows_the_tool():
    async def end_with_a_tool(turn):
        await turn.stream_text("Noted.")
        await turn.call_tool("memory_insert")
        turn.emit(agent.AssistantText, "\n")

    async with open_harness(end_with_a_tool) as harness:
        await harness.push_transcript()
        assert harness.answers == ["Noted."]


@run_in_virtual_time
async def test_partial_answer_is_not_released_after_a_failure():
    async def fail_in_mid_answer(turn):
        await turn.stream_text("It is")
        raise agent.AgentError(agent.Failure.MODEL_ERROR, "scripted")

    async with open_harness(fail_in_mid_answer) as harness:
        await harness.push_transcript()
        assert (harness.answers, harness.results[0].failure) == ([], "model_error")


@run_in_virtual_time
async def test_interruption_suppresses_late_tokens_and_the_next_request_waits():
    async def stream_after_cancellation(turn):
        try:
            await turn.stream_text("Fresh.")
            await asyncio.sleep(1)
        except asyncio.CancelledError:
            await turn.stream_text("stale " * 25)
            raise

    async with open_harness(stream_after_cancellation, speak="eager") as harness:
        await harness.push_transcript("Book a table", wait_seconds=0.5)
        await harness.push_frame(InterruptionFrame())
        await harness.push_transcript("for two.", wait_seconds=0.5)
        assert len(harness.backend.requests) == 1
        await asyncio.sleep(5)
        assert harness.answers == ["Fresh.", "Fresh."]
        assert [result.cancelled for result in harness.results] == [True, False]
        assert list(harness.backend.requests[1].resend_texts) == ["Book a table"]


@run_in_virtual_time
async def test_context_frame_sends_its_last_user_message_once_and_never_speculatively():
    context = LLMContext([{"role": "system", "content": "Ignored."}, {"role": "user", "content": "Score?"}])
    async with open_harness() as harness:
        await harness.push_frame(LLMContextFrame(context, speculation=True), 5)
        assert harness.backend.requests == []
        for _ in range(2):
            await harness.push_frame(LLMContextFrame(context), 5)
        assert [request.text for request in harness.backend.requests] == ["Score?"]


@run_in_virtual_time
async def test_voice_note_is_not_repeated_with_each_request():
    async with open_harness() as harness:
        for _ in range(3):
            await harness.push_transcript()
        assert [list(request.notes) for request in harness.backend.requests] == [[VOICE_NOTE], [], []]


@run_in_virtual_time
async def test_tools_are_fetched_while_the_user_speaks_once_for_each_turn():
    async with open_harness() as harness:
        for turn_count in (1, 2):
            await harness.push_frame(UserStartedSpeakingFrame())
            assert harness.backend.prepare_count == turn_count
            await harness.push_transcript()
        assert harness.backend.prepare_count == 2


@run_in_virtual_time
async def test_request_is_not_sent_if_the_tools_cannot_be_classified():
    async with open_harness() as harness:
        harness.backend.tools = agent.AgentError(agent.Failure.OFFLINE, "down")
        await harness.push_transcript()
        assert (harness.backend.requests, harness.results[0].failure) == ([], "offline")


@pytest.mark.parametrize(
    ("trust", "approved", "expected_read_backs", "expected_request_count"),
    [
        ("unguarded", True, ["Email Sam"], 1),
        ("unguarded", False, ["Email Sam"], 0),
        ("intercepted", False, [], 1),
    ],
)
@run_in_virtual_time
async def test_only_an_unguarded_tool_causes_a_read_back(
    trust, approved, expected_read_backs, expected_request_count
):
    read_backs = []

    async def approve_request(request):
        read_backs.append(request.read_back_text)
        return agent.ApprovalDecision(approved)

    async with open_harness(approve=approve_request) as harness:
        harness.backend.tools = [agent.ToolInfo("send_email", agent.Trust(trust))]
        await harness.push_transcript("Email Sam")
        assert (read_backs, len(harness.backend.requests)) == (expected_read_backs, expected_request_count)


@run_in_virtual_time
async def test_text_cancelled_during_its_read_back_is_read_back_with_the_next_request():
    read_backs = []

    async def wait_forever(request):
        read_backs.append(request.read_back_text)
        await asyncio.Event().wait()

    async with open_harness(approve=wait_forever) as harness:
        harness.backend.tools = [agent.ToolInfo("send_email", agent.Trust.UNGUARDED)]
        await harness.push_transcript("Email Sam")
        await harness.push_frame(InterruptionFrame())
        await harness.push_transcript("about lunch.")
        assert (read_backs[-1], harness.backend.requests) == ("Email Sam about lunch.", [])


@run_in_virtual_time
async def test_pipeline_survives_hours_of_silence():
    async with open_harness() as harness:
        await asyncio.sleep(3 * 3600)
        await harness.push_transcript()
        assert harness.answers == ["Three all."]
