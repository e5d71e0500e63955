"""What `LettaAgentProcessor` releases for speech with the default settings, on the real REST server."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from pipecat.frames.frames import EndFrame, LLMTextFrame, TranscriptionFrame
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.workers.runner import WorkerRunner

from roomside.daemon import LettaAgentProcessor
from tests.support.letta import Reply
from tests.support.letta_bridge import ScriptedApprover, wait_until


@pytest.fixture
def server(letta):
    return letta


@asynccontextmanager
async def run_voice_turn(backend, agent, text, **options):
    """Yield the list that receives the released text. The turn has ended when the block exits."""
    processor, texts = LettaAgentProcessor(backend.get_conversation, agent.name, **options), []

    @processor.event_handler("on_before_push_frame")
    def record_text(_, frame):
        if isinstance(frame, LLMTextFrame):
            texts.append(frame.text)

    worker, runner = PipelineWorker(Pipeline([processor])), WorkerRunner(handle_sigint=False)
    await runner.add_workers(worker)
    pipeline = asyncio.create_task(runner.run())
    await worker.queue_frames([TranscriptionFrame(text, "user", ""), EndFrame()])
    yield texts
    await pipeline


async def test_text_before_tool_call_is_never_released_up_to_twice_its_length_in_history(
    server, agent, create_backend, resume_event
):
    backend, calls = await create_backend(agent), [server.read_only_call]
    conversation, preamble = backend.get_conversation(agent.name), "Let me look that up."
    agent.script.queue_replies(Reply(preamble, calls=calls), "Found.")
    async with run_voice_turn(backend, agent, "a new agent") as texts:
        pass
    assert "".join(texts) == "Found."

    await asyncio.to_thread(agent.seed_history, 18)
    await conversation.prepare_turn()
    await wait_until(lambda: conversation.get_release_threshold() is not None)
    agent.script.queue_replies(Reply(preamble * 2, calls=calls), "Found again.")
    async with run_voice_turn(backend, agent, "twice as long") as texts:
        pass
    assert "".join(texts) == "Found again."

    answer = "word " * 30
    agent.script.queue_replies(Reply(answer, resume_event=resume_event, pause_after_tokens=20))
    async with run_voice_turn(backend, agent, "a long answer") as texts:
        await wait_until(lambda: texts)  # The model has not finished.
        resume_event.set()
    assert "".join(texts).split() == answer.split()


@pytest.mark.parametrize(
    ("agent_type", "is_read_back"), [("letta_v1_agent", False), ("memgpt_v2_agent", True)]
)
async def test_small_talk_is_read_back_only_if_tools_cannot_be_intercepted(
    server, create_backend, agent_type, is_read_back
):
    agent = server.create_agent(tools=[server.create_file_tool()], agent_type=agent_type)
    approver = ScriptedApprover(False)
    options = {"approve": lambda request: approver([request.read_back_text])}
    async with run_voice_turn(await create_backend(agent), agent, "Nice day.", **options):
        pass
    assert approver.questions == [["Nice day."]] * is_read_back
    assert len(agent.script.requests) == (not is_read_back)
