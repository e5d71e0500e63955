"""LettaAgentProcessor in a stock Pipecat pipeline, against the real Letta."""

import asyncio
import os
import subprocess
import sys
import threading
from pathlib import Path

from pipecat.frames.frames import EndFrame, InterruptionFrame, LLMTextFrame, TranscriptionFrame
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import LLMAssistantAggregator
from pipecat.workers.runner import WorkerRunner

from roomside.bridge.letta.settings import LettaSettings
from roomside.daemon import LettaAgentProcessor
from tests.support.letta_model import Reply

EXAMPLE_PATH = Path(__file__).parents[3] / "docs/examples/pipecat_pipeline.py"


async def test_interruption_cancels_the_run_and_suppresses_its_late_tokens(letta):
    agent, resume_model, first_text = letta.create_agent(), threading.Event(), asyncio.Event()
    agent.script.queue_replies(
        Reply("Early words " + "stale " * 30, resume_event=resume_model, pause_after_tokens=2),
        "For two, then.",
    )
    processor = LettaAgentProcessor.from_settings(LettaSettings(**agent.settings, speak="eager"))
    context, texts, interrupted = LLMContext(), [], asyncio.Event()

    @processor.event_handler("on_before_push_frame")
    def record_frame(_, frame):
        if isinstance(frame, LLMTextFrame):
            texts.append(frame.text)
            first_text.set()
        elif isinstance(frame, InterruptionFrame):
            interrupted.set()

    worker = PipelineWorker(Pipeline([processor, LLMAssistantAggregator(context)]))
    runner = WorkerRunner(handle_sigint=False)
    await runner.add_workers(worker)
    pipeline = asyncio.create_task(runner.run())
    await worker.queue_frame(TranscriptionFrame("Book a table", "user", ""))
    await first_text.wait()
    await worker.queue_frame(InterruptionFrame())
    await interrupted.wait()
    resume_model.set()
    await worker.queue_frames([TranscriptionFrame("for two.", "user", ""), EndFrame()])
    await pipeline

    assert "stale" not in "".join(texts) and "".join(texts).endswith("For two, then.")
    assert context.get_messages()[-1] == {"role": "assistant", "content": "For two, then."}
    assert agent.script.overlap_count == 0
    assert " ".join(agent.script.requests[-1].user_texts).count("Book a table") == 1


def test_example_prints_the_answer(letta):
    agent = letta.create_agent()
    agent.script.queue_replies("It is three all.")
    variables = {f"LETTA_{key.upper()}": value for key, value in agent.settings.items()}
    command = [sys.executable, EXAMPLE_PATH, "What is the score?"]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=True)
    assert result.stdout == "It is three all.\n"
